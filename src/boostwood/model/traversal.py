"""Prediction by tree traversal, for deep trees, few rows and sparse rows.

A cursor is one row's position in one tree. Many cursors advance in turn, by one branch-free step
each, so that their memory loads overlap.

A row is buffered as two values for each used feature. A number is stored in both, and a missing
value as -inf and NaN. A category is stored as -inf and CATEGORY_BIAS + bin, whose low byte is the
bin. A row goes right unless the value at `value_index` is at most the threshold, or if its bin is
in the node's bitset.
"""

from typing import Annotated

import numpy as np

from boostwood._jit.decorators import helper, inline, kernel
from boostwood._jit.native import allocate_local, prevent_vectorization
from boostwood._jit.struct import (
    UNSET,
    Bytes,
    Floats,
    Floats2D,
    Int32s,
    Int32s2D,
    Int64s,
    Struct,
    create_array_type,
)
from boostwood._jit.vector import load, prefetch, reduce_sum, reinterpret, slice_from
from boostwood.binning.thresholds import find_category_bin
from boostwood.data.matrix_view import MatrixView, read_dense_value
from boostwood.model.trees import LEAF, NO_BITSET, Trees
from boostwood.parallel.mapping import resolve_thread_count
from boostwood.parallel.thread_pool import ThreadPool, create_thread_pool, run_row_ranges

NUMERIC, CATEGORICAL = 1, 2
CATEGORY_BIAS = 2.0**52
MAX_CURSORS = 1024
ROW_BUFFER_SIZE = 2 * MAX_CURSORS
BATCH_ROWS = 256  # Their buffered values fit in the L1 cache.
BLOCK_VALUES = 1 << 18  # Each tree processes a whole block of rows while it is in cache.
STEPS_PER_PASS = 3  # Between two checks for cursors that have reached a leaf.
WORK_PER_THREAD = 50_000  # The pairs of row and tree that justify a thread.

PACKED_NODE = np.dtype(
    [("threshold", "f8"), ("value_index", "u4"), ("left", "u4"), ("bitset_offset", "u4")]
)
CURSOR = np.dtype([("node", "u4"), ("row_offset", "u4"), ("result_index", "u8")])


class TraversalLayout(Struct):
    nodes: Annotated[np.ndarray, create_array_type(PACKED_NODE)]  # A leaf is its own left child.
    right_bitsets: Bytes  # The bins that go right. The first bitset is empty.
    used_features: Int64s  # The feature of each slot, which is a pair of buffered values.
    is_categorical: Bytes  # [slot]
    feature_slots: Int32s  # The slot of each feature up to the last used one, or -1.
    roots: Int64s
    outputs: Int64s
    values: Floats2D
    init_score: Floats


class TraversalState(Struct):
    layout: TraversalLayout
    thread_pool: ThreadPool
    table: MatrixView
    row_buffers: Floats2D  # For each thread: [row, slot, 2].
    first_tree: int
    last_tree: int
    sums: Floats2D = UNSET  # Either this is added to,
    leaves: Int32s2D = UNSET  # or this is filled in, by [row, tree].


def predict_by_traversal(
    trees: Trees, table: MatrixView, tree_range: range, n_jobs: int | None, **output: np.ndarray
) -> None:
    """Traverse the trees in `tree_range`. `output` is `sums` or `leaves` of `TraversalState`."""
    if not 0 <= tree_range.start <= tree_range.stop <= len(trees):
        raise ValueError(f"The model has {len(trees)} trees, so {tree_range} is out of bounds.")
    layout, n_trees = trees.get_cached(create_traversal_layout), len(tree_range)
    n_threads = resolve_thread_count(n_jobs, table.n_rows * n_trees / WORK_PER_THREAD)
    with create_thread_pool(n_threads) as thread_pool:
        state = TraversalState(
            layout=layout,
            thread_pool=thread_pool,
            table=table,
            row_buffers=_allocate_row_buffers(layout, thread_pool.size, table, n_trees),
            first_tree=tree_range.start,
            last_tree=tree_range.stop,
            **output,
        )
        run_row_ranges(thread_pool, _traverse_rows, state, table.n_rows, 5 * n_trees)


def create_traversal_layout(trees: Trees) -> TraversalLayout:
    kinds = np.zeros(max(int(trees.nodes["feature_index"].max(initial=0)), 0) + 1, np.uint8)
    kinds[0] = NUMERIC  # A leaf reads this feature, with no effect.
    _find_feature_kinds(trees.nodes, kinds)
    used_features, empty_bitset = np.flatnonzero(kinds), np.zeros((1, 32), np.uint8)
    layout = TraversalLayout(
        nodes=np.empty(len(trees.nodes), PACKED_NODE),
        right_bitsets=np.concatenate([empty_bitset, ~trees.category_bitsets]).ravel(),
        used_features=used_features,
        is_categorical=kinds[used_features] & CATEGORICAL,
        feature_slots=np.where(kinds, np.cumsum(kinds > 0) - 1, -1).astype(np.int32),
        roots=np.ascontiguousarray(trees.roots),
        outputs=np.ascontiguousarray(trees.outputs),
        values=np.ascontiguousarray(trees.values),
        init_score=np.ascontiguousarray(trees.init_score),
    )
    _pack_nodes(trees.nodes, layout)
    return layout


@kernel
def _find_feature_kinds(nodes: np.ndarray, kinds: np.ndarray) -> None:
    for i in range(len(nodes)):
        kind = NUMERIC if nodes[i].bitset_index == NO_BITSET else CATEGORICAL
        kinds[max(nodes[i].feature_index, 0)] |= kind


@kernel
def _pack_nodes(nodes: np.ndarray, layout: TraversalLayout) -> None:
    for tree in range(len(layout.outputs)):
        for i in range(layout.roots[tree], layout.roots[tree + 1]):
            node, packed = nodes[i], layout.nodes[i]
            is_leaf, is_categorical = node.feature_index == LEAF, node.bitset_index != NO_BITSET
            packed.threshold = np.inf if is_leaf | is_categorical else node.threshold
            missing_right = not (node.missing_left | is_leaf | is_categorical)
            slot = layout.feature_slots[max(node.feature_index, 0)]
            packed.value_index = 2 * slot + missing_right
            packed.left = i if is_leaf else layout.roots[tree] + node.left
            packed.bitset_offset = 32 * (node.bitset_index + 1)


def _allocate_row_buffers(
    layout: TraversalLayout, n_threads: int, table: MatrixView, n_trees: int
) -> np.ndarray:
    n_slots = len(layout.used_features)
    n_rows = min(-(-table.n_rows // n_threads), BLOCK_VALUES // n_slots, BATCH_ROWS * n_trees)
    buffers = np.empty((n_threads, max(n_rows, 1), n_slots, 2))
    if table.is_sparse:  # A sparse row writes only its stored entries.
        buffers[:] = np.where(layout.is_categorical[:, None], [-np.inf, CATEGORY_BIAS + 1], 0.0)
    return buffers.reshape(n_threads, -1)


@inline
def _set_value(
    layout: TraversalLayout, buffer: np.ndarray, offset: int, slot: int, x: float
) -> None:
    is_categorical = layout.is_categorical[slot]
    buffer[2 * (offset + slot)] = -np.inf if is_categorical | (x != x) else x
    buffer[2 * (offset + slot) + 1] = CATEGORY_BIAS + find_category_bin(x) if is_categorical else x


@inline
def _find_child(layout: TraversalLayout, row: np.ndarray, index: int, has_bitsets: bool) -> int:
    node = layout.nodes[index]
    goes_right = not row[node.value_index] <= node.threshold
    if not has_bitsets:
        return int(np.int64(node.left) + goes_right)
    bin = reduce_sum(reinterpret(load(row, node.value_index | 1, 1), np.int64)) & 255
    in_bitset = layout.right_bitsets[node.bitset_offset + (bin >> 3)] >> (bin & 7) & 1
    return np.int64(node.left) + (goes_right | in_bitset)


@helper
def _find_batch_leaves(
    layout: TraversalLayout, buffer: np.ndarray, n_rows: int, first: int, last: int, out: np.ndarray
) -> None:
    """Write the leaf of each buffered row in the trees `first` to `last`, by [tree, row]."""
    cursors, n = allocate_local(CURSOR, MAX_CURSORS), 0
    for row in range(n_rows):
        row_offset = 2 * row * len(layout.used_features)
        for tree in range(last - first):
            cursors[n].node, cursors[n].row_offset = layout.roots[first + tree], row_offset
            cursors[n].result_index = tree * n_rows + row
            n += 1
    while n:
        if len(layout.right_bitsets) > 32:
            n = _advance_cursors(layout, buffer, cursors, n, out, True)
        else:
            n = _advance_cursors(layout, buffer, cursors, n, out, False)


@inline
def _advance_cursors(
    layout: TraversalLayout,
    buffer: np.ndarray,
    cursors: np.ndarray,
    n: int,
    out: np.ndarray,
    has_bitsets: bool,
) -> int:
    """Advance `n` cursors. Move those that are not at a leaf to the front, and count them."""
    for _ in range(STEPS_PER_PASS):
        for i in range(n):
            cursor = cursors[i]
            row = slice_from(buffer, cursor.row_offset)
            cursor.node = _find_child(layout, row, cursor.node, has_bitsets)
            prevent_vectorization()
    n_active = 0
    for i in range(n):
        node, row_offset, index = cursors[i].node, cursors[i].row_offset, cursors[i].result_index
        cursor = cursors[n_active]
        cursor.node, cursor.row_offset, cursor.result_index = node, row_offset, index
        out[index] = node
        n_active += layout.nodes[node].left != node
    return n_active


@inline
def _add_leaf(layout: TraversalLayout, tree: int, leaf: int, sums: np.ndarray) -> None:
    values, first = layout.values, layout.outputs[tree]
    if values.shape[1] == 1:
        sums[first] += values[leaf, 0]
        return
    for k in range(values.shape[1]):
        sums[first + k] += values[leaf, k]


@kernel
def traverse_row(
    layout: TraversalLayout, row: np.ndarray, sums: np.ndarray, divisor: float
) -> float:
    """Predict one float64 row, for a layout with at most MAX_CURSORS used features.

    Writes the sums, divided by `divisor`, to `sums`. If that is empty, returns the only output's.
    """
    buffer = allocate_local(np.float64, ROW_BUFFER_SIZE)
    leaves = allocate_local(np.int32, MAX_CURSORS)
    for slot in range(len(layout.used_features)):
        _set_value(layout, buffer, 0, slot, row[0, layout.used_features[slot]])
    total, is_vector = layout.init_score[0], sums.size > 1  # `total` stays in a register.
    for k in range(sums.shape[1]):
        sums[0, k] = layout.init_score[k]
    for first in range(0, len(layout.outputs), MAX_CURSORS):
        last = min(first + MAX_CURSORS, len(layout.outputs))
        _find_batch_leaves(layout, buffer, 1, first, last, leaves)
        for tree in range(first, last if is_vector else first):
            _add_leaf(layout, tree, leaves[tree - first], sums[0])
        for tree in range(first, first if is_vector else last):
            total += layout.values[leaves[tree - first], 0]
    for k in range(sums.shape[1]):
        sums[0, k] = (sums[0, k] if is_vector else total) / divisor
    return total / divisor


@helper
def _read_rows(state: TraversalState, buffer: np.ndarray, start: int, n: int, clear: bool) -> None:
    """Buffer `n` rows from `start`. With `clear`, reset the entries that sparse rows have set."""
    layout, table, n_slots = state.layout, state.table, len(state.layout.used_features)
    for i in range(n if table.is_sparse else 0):
        for entry in range(table.row_start[start + i], table.row_start[start + i + 1]):
            feature = table.entry_column[entry]
            if feature < len(layout.feature_slots) and layout.feature_slots[feature] >= 0:
                x = 0.0 if clear else read_dense_value(table, entry, 0)
                _set_value(layout, buffer, i * n_slots, layout.feature_slots[feature], x)
    for i in range(0 if table.is_sparse or clear else n):
        for slot in range(n_slots):
            x = read_dense_value(table, start + i, layout.used_features[slot])
            _set_value(layout, buffer, i * n_slots, slot, x)


@inline
def _traverse_batch(
    state: TraversalState, buffer: np.ndarray, start: int, n: int, first: int, last: int
) -> None:
    layout, leaves = state.layout, allocate_local(np.int32, MAX_CURSORS)
    _find_batch_leaves(layout, buffer, n, first, last, leaves)
    width = layout.values.shape[1]
    for i in range(0 if len(state.leaves) else n * (last - first)):
        for k in range(0, width, 8):
            prefetch(layout.values, leaves[i] * width + k)
    for tree in range(first, last):
        for i in range(n):
            leaf = leaves[(tree - first) * n + i]
            if len(state.leaves):
                state.leaves[start + i, tree - state.first_tree] = leaf - layout.roots[tree]
            else:
                _add_leaf(layout, tree, leaf, state.sums[start + i])


@kernel
def _traverse_rows(state: TraversalState, rank: int) -> None:
    bounds, buffer = state.thread_pool.row_bounds, state.row_buffers[rank]
    row_size = 2 * len(state.layout.used_features)
    for start in range(bounds[rank], bounds[rank + 1], len(buffer) // row_size):
        n = min(len(buffer) // row_size, bounds[rank + 1] - start)
        batch_size = min(n, BATCH_ROWS)
        _read_rows(state, buffer, start, n, False)
        for first in range(state.first_tree, state.last_tree, BATCH_ROWS // batch_size):
            last = min(first + BATCH_ROWS // batch_size, state.last_tree)
            for i in range(0, n, batch_size):
                batch = slice_from(buffer, i * row_size)
                _traverse_batch(state, batch, start + i, min(batch_size, n - i), first, last)
        _read_rows(state, buffer, start, n, True)
