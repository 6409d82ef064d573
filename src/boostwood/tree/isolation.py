"""Isolation trees (Liu et al. 2008): random splits of a small row sample.

They read the table in place. Binning all rows would take far longer than growing the trees, and a
threshold must be uniform between the node's extreme values, not between quantiles.

A node's value is the mean path length of its rows, divided by that of an average row. A split's
gain is the sum of squares of the path lengths that it explains.

A column with more categories than a bitset holds is split by thresholds on its codes, which are
frequency ranks. A missing value then ranks after the rarest category.
"""

from typing import Annotated

import numpy as np

from boostwood._jit.decorators import helper, inline, kernel
from boostwood._jit.math import mix_seed
from boostwood._jit.native import allocate_local
from boostwood._jit.struct import Bytes2D, Floats, Int64s, Int64s2D, Struct, create_array_type
from boostwood.binning.thresholds import MAX_CATEGORY_BINS, find_category_bin
from boostwood.data.matrix_view import MatrixView, find_lower_bound, read_dense_value
from boostwood.data.types import Array
from boostwood.model.trees import LEAF, NO_BITSET, NODE, Trees

N_BINS = MAX_CATEGORY_BINS + 1
MAX_FLOAT = float(np.finfo(np.float64).max)
MAX_INTEGER = 2**63 - 1
N_FEATURE_DRAWS = 8  # After this many constant features, a node searches all features.
# The indices of a node's random streams. Lower indices are its feature draws.
PRIORITY, THRESHOLD, MISSING_SIDE, CATEGORY_POSITION = range(N_FEATURE_DRAWS, N_FEATURE_DRAWS + 4)
START, DEPTH = range(2)


class IsolationState(Struct):
    table: MatrixView
    n_categories: Int64s
    seeds: Int64s  # [tree]
    rows: Int64s2D  # [tree, draw], ascending. A repeated row counts once.
    features: Int64s2D  # [tree, draw]
    max_depth: int
    path_lengths: Floats  # `compute_average_path_lengths`, by row count
    # Outputs.
    nodes: Annotated[np.ndarray, create_array_type(NODE)]
    node_values: Floats
    roots: Int64s
    bitsets: Bytes2D
    n_bitsets: int = 0
    # Workspace.
    tree_rows: Int64s  # partitioned, so that each node has a range
    row_values: Floats  # of the feature that was read last, aligned with `tree_rows`
    node_ranges: Int64s2D  # [node of one tree, START or DEPTH]
    last_visits: Int64s  # For each feature, the last node that read it. MAX_INTEGER if excluded.
    low: float = 0.0  # the extremes of `row_values`
    high: float = 0.0
    has_missing: bool = False


def compute_max_depth(n_rows: int) -> int:
    """Return the depth of a balanced tree. Rows that need more splits are not anomalies."""
    return max(n_rows - 1, 1).bit_length()


def compute_average_path_lengths(max_rows: int) -> Array:
    """Return the mean depth of a random tree that isolates n rows, for n from 0 to `max_rows`."""
    counts = np.arange(3, max_rows + 1)
    lengths = 2 * (np.log(counts - 1) + np.euler_gamma) - 2 * (counts - 1) / counts
    return np.concatenate([[0.0, 0.0, 1.0], lengths])[: max_rows + 1]


def grow_isolation_trees(
    table: MatrixView, n_categories: Array, seeds: Array, rows: Array, features: Array
) -> Trees:
    """Grow one tree for each seed, on its `rows` and `features`, which are by [tree, draw]."""
    n_trees, n_draws = rows.shape
    n_nodes = n_trees * (2 * n_draws - 1)
    state = IsolationState(
        table=table,
        n_categories=n_categories,
        seeds=np.ascontiguousarray(seeds, np.int64),
        rows=np.sort(rows, axis=1),
        features=features,
        max_depth=compute_max_depth(n_draws),
        path_lengths=compute_average_path_lengths(n_draws),
        nodes=np.zeros(n_nodes, NODE),
        node_values=np.empty(n_nodes),
        roots=np.zeros(n_trees + 1, np.int64),
        bitsets=np.zeros((n_nodes // 2 * n_categories.any(), N_BINS // 8), np.uint8),
        tree_rows=np.empty(n_draws, np.int64),
        row_values=np.empty(n_draws),
        node_ranges=np.zeros((2 * n_draws - 1, 2), np.int64),
        last_visits=np.full(len(n_categories), MAX_INTEGER),
    )
    _grow_trees(state)
    nodes, values = state.nodes[: state.roots[-1]], state.node_values[: state.roots[-1], None]
    outputs, bitsets = np.zeros(n_trees, np.int64), state.bitsets[: state.n_bitsets]
    return Trees(nodes, values, state.roots, outputs, bitsets, np.zeros(1))


@kernel
def _grow_trees(state: IsolationState) -> None:
    for tree in range(len(state.seeds)):
        n_rows = 0
        for row in state.rows[tree]:
            if n_rows == 0 or row != state.tree_rows[n_rows - 1]:
                state.tree_rows[n_rows] = row
                n_rows += 1
        for feature in state.features[tree]:
            state.last_visits[feature] = -1
        root = state.roots[tree]
        state.nodes[root].count, index, n_nodes = n_rows, 0, 1
        while index < n_nodes:
            n_nodes += 2 * _split_node(state, tree, index, n_nodes)
            index += 1
        state.roots[tree + 1] = root + n_nodes
        _set_node_values(state, root, n_nodes)
        for feature in state.features[tree]:
            state.last_visits[feature] = MAX_INTEGER


@inline
def draw_fraction(seed: int, index: int) -> float:
    """Return the uniform number in [0, 1) for `index` of the stream `seed`."""
    return float(mix_seed(seed, index) >> 10) * 2.0**-53


@inline
def _split_node(state: IsolationState, tree: int, index: int, left: int) -> bool:
    """Split the node `index` into `left` and `left + 1`, and return whether that was possible."""
    root, seed = state.roots[tree], mix_seed(state.seeds[tree], index)
    node, ranges = state.nodes[root + index], state.node_ranges
    start, stop = ranges[index, START], ranges[index, START] + node.count
    node.feature_index, node.bitset_index, node.weight = LEAF, NO_BITSET, node.count
    if node.count > 1 and ranges[index, DEPTH] < state.max_depth:
        node.feature_index = _draw_feature(state, tree, index, seed, start, stop)
    if node.feature_index == LEAF:
        return False
    low, high, fraction = state.low, state.high, draw_fraction(seed, THRESHOLD)
    n_categories = state.n_categories[node.feature_index]
    if 0 < n_categories <= MAX_CATEGORY_BINS:
        node.bitset_index = state.n_bitsets
        n_left = _split_categories(state, seed, fraction, start, stop)
        node.missing_left = state.bitsets[node.bitset_index, 0] & 1
    else:
        threshold = low * (1 - fraction) + high * fraction
        node.threshold = threshold if low <= threshold < high else low
        # As in scikit-learn: to a random side, or to the larger one if the node has none.
        missing_left = low < high and mix_seed(seed, MISSING_SIDE) & 1 == 1
        n_left = _partition_rows(state, start, stop, node.threshold, missing_left)
        missing_left = missing_left if state.has_missing else 2 * n_left > node.count
        node.missing_left = missing_left and n_categories == 0
    node.left = left
    state.nodes[root + left].count, state.nodes[root + left + 1].count = n_left, node.count - n_left
    ranges[left, START], ranges[left + 1, START] = start, start + n_left
    ranges[left, DEPTH] = ranges[left + 1, DEPTH] = ranges[index, DEPTH] + 1
    return True


@inline
def _draw_feature(
    state: IsolationState, tree: int, index: int, seed: int, start: int, stop: int
) -> int:
    """Read a uniformly drawn feature that varies in the node. Return it, or LEAF if none varies."""
    features, table = state.features[tree], state.table
    for draw in range(N_FEATURE_DRAWS):
        feature = features[int(draw_fraction(seed, draw) * len(features))]
        if _read_new_feature(state, feature, index, start, stop):
            return int(feature)
    # Select by a random priority, so that a sparse table need only visit its stored entries.
    best, best_priority, priority_seed = LEAF, MAX_INTEGER, mix_seed(seed, PRIORITY)
    for row in state.tree_rows[start : stop if table.is_sparse else start + 1]:
        first, last = 0, len(features)
        if table.is_sparse:
            first, last = table.row_start[row], table.row_start[row + 1]
        for entry in range(first, last):
            feature = table.entry_column[entry] if table.is_sparse else features[entry]
            priority = mix_seed(priority_seed, feature)
            if priority < best_priority and _read_new_feature(state, feature, index, start, stop):
                best, best_priority = feature, priority
    if best != LEAF:
        _read_feature(state, best, start, stop)
    return best


@inline
def _read_new_feature(
    state: IsolationState, feature: int, index: int, start: int, stop: int
) -> bool:
    """Call `_read_feature`, unless the feature is excluded or the node `index` has read it."""
    if state.last_visits[feature] >= index:
        return False
    state.last_visits[feature] = index
    return _read_feature(state, feature, start, stop)


@helper
def _read_feature(state: IsolationState, feature: int, start: int, stop: int) -> bool:
    """Set `row_values` and their summary, and return whether they vary. A category is its bin."""
    table, n_categories = state.table, state.n_categories[feature]
    low, high, has_missing = np.inf, -np.inf, False
    for i in range(start, stop):
        row = state.tree_rows[i]
        if table.is_sparse:
            last = table.row_start[row + 1]
            entry = find_lower_bound(table.entry_column, table.row_start[row], last, feature)
            is_stored = entry < last and table.entry_column[entry] == feature
            value = read_dense_value(table, entry, 0) if is_stored else 0.0
        else:
            value = read_dense_value(table, row, feature)
        if n_categories > MAX_CATEGORY_BINS:
            value = value if value == value else n_categories
        elif n_categories:
            value = find_category_bin(value)
        state.row_values[i] = value
        low, high = value if value < low else low, value if value > high else high
        has_missing |= value != value
    state.low, state.high = max(low, -MAX_FLOAT), min(high, MAX_FLOAT)
    state.has_missing = has_missing
    return state.low < state.high or (has_missing and low <= high)


@helper
def _partition_rows(
    state: IsolationState, start: int, stop: int, threshold: float, missing_left: bool
) -> int:
    """Move the rows that go left by their `row_values` to the front, and return their count."""
    rows, middle = state.tree_rows, start
    for i in range(start, stop):
        value = state.row_values[i]
        rows[i], rows[middle] = rows[middle], rows[i]
        middle += (value <= threshold) | (missing_left & (value != value))
    return middle - start


@helper
def _split_categories(
    state: IsolationState, seed: int, fraction: float, start: int, stop: int
) -> int:
    """Split the node's categories at random positions. Append the bitset, and partition the rows.

    The categories that the node lacks are rare in it, so they go to the smaller side.
    """
    positions, position_seed = allocate_local(np.float64, N_BINS), mix_seed(seed, CATEGORY_POSITION)
    for category_bin in range(N_BINS):
        positions[category_bin] = np.nan
    low, high = 1.0, 0.0
    for i in range(start, stop):
        category_bin = int(state.row_values[i])
        position = draw_fraction(position_seed, category_bin)
        state.row_values[i] = positions[category_bin] = position
        low, high = min(low, position), max(high, position)
    threshold = low + (high - low) * fraction
    n_left = _partition_rows(state, start, stop, threshold if threshold < high else low, False)
    is_left_smaller = 2 * n_left < stop - start
    for category_bin in range(N_BINS):
        position = positions[category_bin]
        goes_left = position <= threshold and position < high
        goes_left |= is_left_smaller and position != position
        state.bitsets[state.n_bitsets, category_bin >> 3] |= goes_left << (category_bin & 7)
    state.n_bitsets += 1
    return n_left


@inline
def _set_node_values(state: IsolationState, root: int, n_nodes: int) -> None:
    nodes, values = state.nodes[root:], state.node_values[root:]
    average = state.path_lengths[state.rows.shape[1]]
    for index in range(n_nodes - 1, -1, -1):
        node, left = nodes[index], nodes[index].left
        if left:
            difference = values[left] - values[left + 1]
            left_fraction = nodes[left].weight / node.weight
            values[index] = values[left + 1] + left_fraction * difference
            node.gain = left_fraction * nodes[left + 1].weight * difference * difference
        else:
            length = state.node_ranges[index, DEPTH] + state.path_lengths[node.count]
            values[index] = length / average if average else 1.0
