"""Isolation forests: isolation trees on samples of the rows and columns."""

import numpy as np

from boostwood._jit.decorators import helper, kernel
from boostwood._jit.math import mix_seed
from boostwood.data.matrix_view import create_matrix_view, find_lower_bound
from boostwood.data.types import Array, Encoded
from boostwood.ensemble.resampling import Sampler
from boostwood.model.trees import TreeAccumulator, Trees
from boostwood.parallel.mapping import map_items, resolve_thread_count
from boostwood.parallel.thread_pool import ThreadPool
from boostwood.tree.isolation import draw_fraction, grow_isolation_trees

DRAWS_PER_BATCH = 1 << 15  # The rows and columns that the trees of one kernel call draw.
ROWS_PER_REJECTION = 16  # Summing this many weights takes as long as one weighted draw.
ROW_STREAM, COLUMN_STREAM = -2, -3  # The streams from 0 belong to the nodes.


def fit_isolation_trees(
    features: Encoded, n_categories: Array, sampler: Sampler, seeds: Array, n_jobs: int | None
) -> Trees:
    """Return one tree for each seed."""
    table, n_draws = create_matrix_view(features), (sampler.n_draws or 0) + sampler.n_drawn_columns
    batch_size = -(-DRAWS_PER_BATCH // n_draws)
    batches = np.split(seeds, range(batch_size, len(seeds), batch_size))
    accumulator = TreeAccumulator(len(batches))

    def fit_batch(index: int, _: ThreadPool) -> None:
        batch = batches[index]
        rows, columns = draw_tree_rows(sampler, batch), draw_tree_columns(sampler, batch)
        trees = grow_isolation_trees(table, n_categories, batch, rows, columns)
        accumulator.add_trees(index, trees)

    map_items(fit_batch, range(len(batches)), resolve_thread_count(n_jobs, len(batches)))
    return accumulator.get_trees()


def draw_tree_rows(sampler: Sampler, seeds: Array) -> Array:
    """Return row indices by [tree, draw]. `Sampler` alone would take longer than the trees."""
    size, replace = sampler.n_draws or sampler.n_rows, bool(sampler.replace_rows)
    if sampler.weights is None:
        return _draw_indices(seeds, ROW_STREAM, sampler.n_rows, size, replace)
    weights, indices = np.array(sampler.weights, np.float64), np.empty((len(seeds), size), np.int64)
    if not (np.count_nonzero(weights) >= size and weights.min() >= 0 and weights.sum() < np.inf):
        raise ValueError(f"Cannot draw {size} rows in proportion to the sample weights.")
    workspace = np.zeros(len(weights), bool), weights.cumsum()
    _fill_weighted_indices(np.array(seeds, np.int64), weights, replace, *workspace, indices)
    return indices


def draw_tree_columns(sampler: Sampler, seeds: Array) -> Array:
    """Return distinct, ascending column indices by [tree, draw]."""
    columns = _draw_indices(seeds, COLUMN_STREAM, sampler.n_columns, sampler.n_drawn_columns, False)
    return np.sort(columns, axis=1)


def _draw_indices(seeds: Array, stream: int, stop: int, size: int, replace: bool) -> Array:
    if size > stop:
        raise ValueError(f"Cannot draw {size} of {stop} indices.")
    indices = np.empty((len(seeds), size), np.int64)
    _fill_indices(np.array(seeds, np.int64), stream, replace, np.zeros(stop, bool), indices)
    return indices


@kernel
def _fill_indices(
    seeds: Array, stream: int, replace: bool, is_drawn: Array, indices: Array
) -> None:
    """Draw uniformly below `len(is_drawn)`. Without replacement, this is Floyd's algorithm."""
    size, stop = indices.shape[1], len(is_drawn)
    for tree in range(len(seeds)):
        seed = mix_seed(seeds[tree], stream)
        for draw in range(size):
            last = stop - 1 if replace else stop - size + draw
            index = mix_seed(seed, draw) % (last + 1)
            indices[tree, draw] = index = last if is_drawn[index] else index
            is_drawn[index] = not replace
        for draw in range(size):
            is_drawn[indices[tree, draw]] = False


@kernel
def _fill_weighted_indices(
    seeds: Array, weights: Array, replace: bool, is_drawn: Array, cumulative: Array, indices: Array
) -> None:
    """Draw in proportion to `weights`. Without replacement, a repeated index is rejected.

    When the rejections have cost as much, `cumulative` is recomputed without the drawn rows.
    """
    size, stop = indices.shape[1], len(weights)
    for tree in range(len(seeds)):
        seed, draw, attempt, n_updates = mix_seed(seeds[tree], ROW_STREAM), 0, 0, 0
        while draw < size:
            position = (1 - draw_fraction(seed, attempt)) * cumulative[stop - 1]
            index = find_lower_bound(cumulative, 0, stop, position)
            attempt += 1
            if not is_drawn[index]:
                indices[tree, draw], is_drawn[index] = index, not replace
                draw += 1
            elif (attempt - draw) * ROWS_PER_REJECTION > (n_updates + 1) * stop:
                _accumulate_weights(weights, is_drawn, cumulative)
                n_updates += 1
        for draw in range(size):
            is_drawn[indices[tree, draw]] = False
        if n_updates:
            _accumulate_weights(weights, is_drawn, cumulative)


@helper
def _accumulate_weights(weights: Array, is_excluded: Array, cumulative: Array) -> None:
    total = 0.0
    for index in range(len(weights)):
        cumulative[index] = total = total + weights[index] * (not is_excluded[index])
