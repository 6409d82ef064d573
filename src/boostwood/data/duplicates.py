"""Detecting groups of rows that must be assigned to the same fold.

Validation rows must relate to the training rows as future rows will. Duplicates, or the rows of one
customer, leak the target if they are in different folds. The exception is a table that repeats a
small population of distinct rows, such as a price list: future rows will repeat them too.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy
from scipy import sparse

from boostwood._jit.decorators import kernel
from boostwood.data.dataset import Dataset
from boostwood.data.encoded import count_features, count_rows, get_column
from boostwood.data.matrix_view import find_lower_bound
from boostwood.data.sampling import SAMPLE_ROWS, sample_rows
from boostwood.data.series import renumber_by_appearance
from boostwood.data.types import Array, Encoded
from boostwood.parallel.blas import limit_blas_threads
from boostwood.parallel.mapping import CELLS_PER_THREAD, map_items, resolve_thread_count

MIN_GROUPS = 30
MIN_POPULATION_REPEATS = 20  # per distinct row on average; joins and oversampling produce fewer
# The same for a narrow table with a categorical column, which rarely identifies a customer.
MAX_NARROW_COLUMNS, MIN_NARROW_REPEATS = 2, 3
MAX_UNSEEN_FRACTION = 0.05  # of future rows, estimated by the fraction of rows that occur once
MIN_GRID_FRACTION = 0.1  # of all combinations of the columns' distinct values
MAX_GROUP_ROWS = 50
MAX_DISAGREEMENT = 0.2  # of targets within groups, relative to that between neighboring groups
MIN_NEIGHBOR_DISAGREEMENT = 0.5  # relative to that between random rows
MIN_DISTANCE_RATIO = 2.0  # of the nearest unrelated row to the farthest near-duplicate
MAX_DISTANCE_COLUMNS = 48


class DuplicateGroups(NamedTuple):
    indices: Array | None = None  # the group index of each local row
    identifier: int | None = None  # the index of the column that defines the groups
    is_population: bool = False  # whether future rows will repeat the table's distinct rows


class _TargetComparer:
    """Compares the targets, of shape (n_rows, n_targets), of pairs of rows."""

    def __init__(self, target: Array) -> None:
        self._target = target
        self.shuffled_rows = np.random.default_rng(0).permutation(len(target))

    def find_disagreements(self, rows: Array, other_rows: Array) -> Array:
        return np.asarray((self._target[rows] != self._target[other_rows]).any(axis=1))

    def estimate_random_disagreement(self, rows: Array) -> float:
        """Return the probability that one of `rows` and a random row differ in their targets."""
        size = max(len(rows), 4096)
        rows, other_rows = np.resize(rows, size), np.resize(self.shuffled_rows, size)
        return float(self.find_disagreements(rows, other_rows).mean())


def find_duplicate_groups(
    train_set: Dataset, hash_rows: Callable[[Encoded], Array], n_jobs: int | None
) -> DuplicateGroups:
    """Return the groups of rows that share an identifier, are nearly equal, or are equal.

    The first two kinds are detected only in a dense table of at most `SAMPLE_ROWS` rows.
    """
    collective, n_categories = train_set.collective, train_set.n_categories
    n_rows = collective.n_rows
    partition_hashes = train_set.map_partitions(lambda features, _: hash_rows(features))
    hashes = np.concatenate([np.zeros(0, np.int64), *partition_hashes])
    # Sampling by hash retains all copies of a row, so a very frequent row needs further thinning.
    stride = -(-n_rows // SAMPLE_ROWS)
    rows = np.flatnonzero(hashes >> 31 < (1 << 32) // stride)
    if (thinning := collective.allreduce_sum(len(rows)) // SAMPLE_ROWS) > 1:
        rows = rows[collective.global_indices[rows] % thinning == 0]
    keys = collective.allgather_rows(hashes, rows)
    n_distinct, n_singletons = _count_distinct(keys)
    is_narrow = len(n_categories) <= MAX_NARROW_COLUMNS and n_categories.any()
    min_repeats = MIN_NARROW_REPEATS if is_narrow else MIN_POPULATION_REPEATS
    if len(keys) >= min_repeats * n_distinct and n_singletons < MAX_UNSEEN_FRACTION * len(keys):
        return DuplicateGroups(is_population=True)
    has_repeats, n_groups = len(keys) - n_distinct >= 0.01 * len(keys) > 0, n_distinct * stride
    if has_repeats and (n_groups < MIN_GROUPS or _is_grid(train_set.sample_features(), n_groups)):
        return DuplicateGroups()
    targets = _TargetComparer(collective.allgather_rows(train_set.target, rows))
    if stride == 1 and n_rows >= 2 * MIN_GROUPS:
        features = train_set.sample_features() if train_set.cluster else train_set.features
        if isinstance(features, list | np.ndarray):
            n_threads = resolve_thread_count(n_jobs, n_rows * len(n_categories) / CELLS_PER_THREAD)
            groups = _find_similar_rows(features, n_categories, targets, n_threads)
            indices, identifier, _ = collective.broadcast_value(groups)
            if indices is not None:
                return DuplicateGroups(indices[collective.global_indices], identifier)
    if not (has_repeats and _has_constant_target(keys, targets, are_keys_ordered=False)):
        return DuplicateGroups()
    if stride > 1:
        return DuplicateGroups(hashes % SAMPLE_ROWS)
    return DuplicateGroups(renumber_by_appearance(keys)[collective.global_indices])


def find_copied_values(codes: Array, target: Array) -> Array | None:
    """Return a group index for each row if rows with equal `codes` have one target.

    A row with a negative code is a group of its own.
    """
    keys = np.where(codes < 0, np.nan, codes)
    n_distinct = _count_distinct(keys)[0]
    if n_distinct < MIN_GROUPS or len(keys) - n_distinct < 0.01 * len(keys):
        return None
    is_copied = _has_constant_target(keys, _TargetComparer(target), are_keys_ordered=False)
    return renumber_by_appearance(keys) if is_copied else None


def _count_distinct(keys: Array) -> tuple[int, int]:
    """Return the number of distinct keys, and of those that occur once. Each NaN is distinct."""
    sorted_keys = np.sort(keys)
    is_boundary = np.concatenate([[True], sorted_keys[1:] != sorted_keys[:-1], [True]])
    return int(is_boundary.sum()) - 1, int((is_boundary[1:] & is_boundary[:-1]).sum())


def _is_grid(features: Encoded, n_distinct_rows: int) -> bool:
    """Return whether the columns have so few distinct values that rows are equal at random."""
    n_combinations, n_varying = 1, 0
    for index in range(count_features(features)):
        n_values = len(np.unique(get_column(features, index)))
        n_combinations, n_varying = n_combinations * n_values, n_varying + (n_values > 1)
        if MIN_GRID_FRACTION * n_combinations > n_distinct_rows:
            return False
    return n_varying > 1


def _argsort_stably(keys: Array) -> Array:
    """Return a stable order from two of NumPy's vectorized sorts, which beat its stable sort."""
    order = np.argsort(keys)
    ranks = np.cumsum(np.append(False, keys[order[1:]] != keys[order[:-1]]))
    ranks[keys[order] != keys[order]] = len(keys)  # NaN
    return np.asarray(np.sort(ranks * len(keys) + order) % len(keys))


def _has_constant_target(keys: Array, targets: _TargetComparer, are_keys_ordered: bool) -> bool:
    """Return whether rows with equal `keys` disagree in target far less than reference pairs.

    With `are_keys_ordered`, the reference pairs have adjacent keys, and must disagree nearly as
    often as random pairs. Otherwise they are random pairs.
    """
    shuffled_rows = targets.shuffled_rows  # the table may be sorted by target
    order = shuffled_rows[_argsort_stably(keys[shuffled_rows])]
    is_repeat = keys[order[1:]] == keys[order[:-1]]
    disagreements = targets.find_disagreements(order[1:], order[:-1])
    random_rate = targets.estimate_random_disagreement(order[1:][is_repeat])
    reference_rate = disagreements[~is_repeat].mean() if are_keys_ordered else random_rate
    is_noisy = reference_rate >= MIN_NEIGHBOR_DISAGREEMENT * random_rate
    # Add-one smoothing requires enough pairs for a low rate, which matters for a rare class.
    max_rate = MAX_DISAGREEMENT * reference_rate
    return bool(is_noisy and (disagreements[is_repeat].sum() + 1) / is_repeat.sum() < max_rate)


def _find_similar_rows(
    features: Encoded, n_categories: Array, targets: _TargetComparer, n_threads: int
) -> DuplicateGroups:
    """Group the rows of dense `features` by an identifier column, or else by distance."""
    rows = np.arange(count_rows(features))
    columns = [get_column(features, index) for index in range(count_features(features))]
    # Indexing a column in GPU memory copies it to the host.
    columns = [x if isinstance(x, np.ndarray) else x[rows] for x in columns]
    embedded = sample_rows(len(n_categories), MAX_DISTANCE_COLUMNS)
    points = _embed_rows([columns[j] for j in embedded], n_categories[embedded], n_threads)
    groups = _find_identifier(columns, embedded, points, targets, n_threads)
    return groups or DuplicateGroups(_find_near_duplicates(points, targets, n_threads))


def _embed_rows(columns: list[Array], n_categories: Array, n_threads: int) -> Array:
    """Return coordinates of shape (n_columns, n_rows): quantiles, or hashes of category codes."""
    points = np.empty((len(columns), len(columns[0])), np.float32)
    rows = sample_rows(len(columns[0]), 64)

    def embed_column(index: int, _: object) -> None:
        column = columns[index].astype(np.float64)
        knots, counts = np.unique(column[rows][np.isfinite(column[rows])], return_counts=True)
        if n_categories[index] or not len(knots):
            values = np.where(np.isfinite(column), column, np.nan) * 0.618034 % 1
        else:
            quantiles = (counts.cumsum() - counts / 2) / counts.sum()
            interpolate_in_place(values := column, knots, quantiles)
        points[index] = np.where(values == values, values - 0.5, -0.75)

    map_items(embed_column, range(len(columns)), n_threads)
    return points


@kernel
def interpolate_in_place(x: Array, knots: Array, y: Array) -> None:
    """Set `x` to `np.interp(x, knots, y)`, whose search takes several times as long."""
    for i in range(len(x)):
        clipped = min(max(x[i], knots[0]), knots[-1])
        upper = find_lower_bound(knots, 0, len(knots) - 1, clipped)
        lower = max(upper - 1, 0)
        width = knots[upper] - knots[lower] if upper else 1.0
        x[i] = y[upper] - (knots[upper] - clipped) / width * (y[upper] - y[lower])


def _find_identifier(
    columns: list[Array], embedded: Array, points: Array, targets: _TargetComparer, n_threads: int
) -> DuplicateGroups | None:
    """Find a column whose values each have a few rows, with one target and similar features.

    If the other features cannot distinguish those groups, they cannot leak the target either.
    `points` has the coordinates of the columns at the indices `embedded`.
    """

    def count_groups(column: Array, _: object) -> int:
        n_distinct, n_singletons = _count_distinct(column)
        n_groups, n_grouped_rows = n_distinct - n_singletons, len(column) - n_singletons
        has_small_groups = 0.3 * len(column) <= n_grouped_rows < MIN_POPULATION_REPEATS * n_groups
        is_candidate = n_groups >= MIN_GROUPS and has_small_groups
        return n_groups if is_candidate and _has_constant_target(column, targets, True) else 0

    counts = map_items(count_groups, columns, n_threads)
    index = int(np.argmax(counts))
    if not counts[index]:
        return None
    indices = renumber_by_appearance(columns[index])
    order = np.argsort(indices, kind="stable")
    is_pair = indices[order[1:]] == indices[order[:-1]]
    squares = ((points[:, order[1:][is_pair]] - points[:, order[:-1][is_pair]]) ** 2).mean(axis=1)
    is_similar = squares < points.var(axis=1)  # half the expected value for unrelated rows
    similar_columns = np.setdiff1d(embedded[is_similar], index).tolist()
    n_combinations = math.prod(len(np.unique(columns[j])) for j in similar_columns)
    return DuplicateGroups(indices, index) if n_combinations >= counts[index] else None


def _find_neighbors(points: Array, queries: Array, n_threads: int) -> tuple[Array, Array]:
    """Return the nearest other rows of each query row and their distances, nearest first."""
    norms = np.einsum("ij,ij->j", points, points)
    n_neighbors = min(MAX_GROUP_ROWS, points.shape[1] // MIN_GROUPS + 1)

    def search_rows(rows: Array, _: object) -> Array:
        squares = norms - 2 * points[:, rows].T @ points
        squares[np.arange(len(rows)), rows] = np.inf
        return np.argpartition(squares, n_neighbors)[:, :n_neighbors].copy()

    with limit_blas_threads():
        batches = np.array_split(queries, -(-len(queries) // 16))
        neighbors = np.concatenate(map_items(search_rows, batches, n_threads))
    distances = np.linalg.norm(points[:, neighbors] - points[:, queries, None], axis=0)
    order = np.argsort(distances, kind="stable")
    return np.take_along_axis(neighbors, order, 1), np.take_along_axis(distances, order, 1)


def _find_near_duplicates(points: Array, targets: _TargetComparer, n_threads: int) -> Array | None:
    """Return group indices if a sample has tight clusters, with constant targets only inside."""
    queries = sample_rows(points.shape[1], 128)
    neighbors, distances = _find_neighbors(points, queries, n_threads)
    inner, outer = distances[:, :-1], distances[:, 1:]
    ratios = np.divide(outer, inner, out=np.zeros_like(inner), where=inner > 0)
    is_clustered = ratios.max(axis=1) >= MIN_DISTANCE_RATIO
    if is_clustered.mean() < 0.1:
        return None
    rows, last = queries[is_clustered], ratios.argmax(axis=1)[is_clustered]
    if is_clustered.mean() > 1 - MAX_UNSEEN_FRACTION and last.mean() + 2 >= MIN_POPULATION_REPEATS:
        return None
    n_within = targets.find_disagreements(rows, neighbors[is_clustered, last]).sum()
    n_between = targets.find_disagreements(rows, neighbors[is_clustered, last + 1]).sum()
    min_rate = MIN_NEIGHBOR_DISAGREEMENT * targets.estimate_random_disagreement(rows)
    if not (n_between >= min_rate * len(rows) and n_within + 1 < MAX_DISAGREEMENT * n_between):
        return None
    inner, outer = distances[is_clustered, last], distances[is_clustered, last + 1]
    radius = float(max(np.quantile(inner, 0.8), np.median(np.sqrt(inner * outer))))
    return _link_rows(points.T, radius, targets, n_threads)


def _link_rows(points: Array, radius: float, targets: _TargetComparer, n_threads: int) -> Array:
    """Return the connected components of rows that are within `radius` and agree in target."""
    n_rows, query = len(points), scipy.spatial.KDTree(points).query
    _, neighbors = query(points, 8, eps=1.0, distance_upper_bound=2 * radius, workers=n_threads)
    rows, ranks = np.nonzero(neighbors < n_rows)
    others = neighbors[rows, ranks]
    is_linked = np.linalg.norm(points[rows] - points[others], axis=1) <= radius
    is_linked &= ~targets.find_disagreements(rows, others)
    edges = rows[is_linked], others[is_linked]
    graph = sparse.coo_array((is_linked[is_linked], edges), (n_rows, n_rows))
    components = sparse.csgraph.connected_components(graph, directed=False)[1]
    is_oversized = np.bincount(components)[components] > max(n_rows // MIN_GROUPS, MAX_GROUP_ROWS)
    return renumber_by_appearance(np.where(is_oversized, n_rows + np.arange(n_rows), components))
