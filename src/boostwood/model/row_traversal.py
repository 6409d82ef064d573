"""Traversal that reads each row where it is, for numeric trees with one output.

It suits one row, and wide rows of which the trees read only a few values: the other predictors
first copy or bin every feature that the model uses. The trees advance in turn, without branches,
for as many levels as most rows need. The few that are not at a leaf then finish one at a time.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated

import numpy as np

from boostwood._jit.decorators import compile_for_types, helper, inline, kernel
from boostwood._jit.native import (
    CACHE_LINE_BYTES,
    allocate_local,
    prefetch_address,
    prevent_vectorization,
)
from boostwood._jit.shuffles import read_vector
from boostwood._jit.struct import Bytes, Floats, Floats2D, Struct, create_array_type
from boostwood._jit.vector import count_set_bits, load, splat, store
from boostwood.data.matrix_view import ADDRESS, IS_FLOAT32, STRIDE, MatrixView, read_float
from boostwood.model.trees import LEAF, Trees
from boostwood.parallel.mapping import resolve_thread_count
from boostwood.parallel.thread_pool import ThreadPool, create_thread_pool, run_row_ranges

MAX_CURSORS = 256
MAX_NODES = 1 << 18  # Larger models are limited by cache misses, which `traversal.py` hides better.
SERIAL_STEP_COST = 12  # of a step that waits for the previous one, relative to an interleaved one
STEPS_PER_THREAD = 500_000
PREFETCHED_ROWS = 2
MAX_VALUES_PER_STEP = 32  # Beyond this, a row is not prefetched or scanned for missing values.

LINK = np.dtype([("feature", "u4"), ("left", "u4")])  # A leaf is its own left child.

# The address of a later row, and how many of its lines to prefetch for every four steps. All at
# once, they would stall the traversal.
_Prefetch = tuple[int, int]


class RowLayout(Struct):
    thresholds: Floats  # [node]; infinity in a leaf
    links: Annotated[np.ndarray, create_array_type(LINK)]
    missing_right: Bytes
    values: Floats
    roots: Annotated[np.ndarray, create_array_type(np.uint32)]  # padded with the last one
    n_trees: int
    init_score: float
    n_levels: int  # that all trees advance in turn
    n_scanned_values: int  # from the start of a row to its last used feature, or 0


class _RowTraversalState(Struct):
    layout: RowLayout
    thread_pool: ThreadPool
    table: MatrixView
    sums: Floats2D


def has_row_layout(trees: Trees) -> bool:
    is_numeric = len(trees.category_bitsets) == 0
    return is_numeric and len(trees.init_score) == 1 and 0 < len(trees.nodes) <= MAX_NODES


def create_row_layout(trees: Trees) -> RowLayout:
    nodes, left_children = trees.nodes, trees.find_left_children()
    is_split, links = nodes["feature_index"] != LEAF, np.empty(len(nodes), LINK)
    links["feature"] = np.maximum(nodes["feature_index"], 0)
    links["left"] = np.where(is_split, left_children, np.arange(len(nodes)))
    # Of the rows, by the training counts, the fraction that takes a step from each level.
    counts = np.maximum(nodes["count"], 1)
    n_rows = counts[trees.roots[:-1]].sum()
    step_fractions = [counts[splits].sum() / n_rows for splits in trees.list_splits_by_depth()]
    n_levels = sum(fraction * SERIAL_STEP_COST > 1 for fraction in step_fractions)
    n_values = int(links["feature"].max()) + 1
    return RowLayout(
        thresholds=np.where(is_split, nodes["threshold"], math.inf),
        links=links,
        missing_right=(is_split & ~nodes["missing_left"]).astype(np.uint8),
        values=np.ascontiguousarray(trees.values[:, 0]),
        roots=np.pad(trees.roots[:-1], (0, 8), "edge").astype(np.uint32),
        n_trees=len(trees),
        init_score=trees.init_score[0],
        n_levels=n_levels,
        n_scanned_values=n_values * (n_values <= MAX_VALUES_PER_STEP * n_levels * len(trees)),
    )


def count_row_steps(trees: Trees) -> int:
    return len(trees) * trees.get_cached(create_row_layout).n_levels


def predict_by_row_traversal(
    trees: Trees, table: MatrixView, sums: np.ndarray, n_jobs: int | None
) -> None:
    """Write the sums of `trees` to `sums`. `table` must be row-major."""
    layout, n_steps = trees.get_cached(create_row_layout), count_row_steps(trees)
    n_threads = resolve_thread_count(n_jobs, table.n_rows * n_steps / STEPS_PER_THREAD)
    with create_thread_pool(n_threads) as thread_pool:
        state = _RowTraversalState(layout=layout, thread_pool=thread_pool, table=table, sums=sums)
        run_row_ranges(thread_pool, _predict_row_range, state, table.n_rows, n_steps)


def bind_row_kernel(layout: RowLayout, dtype: np.dtype) -> Callable[[np.ndarray], float]:
    """Return a function from a matrix of `dtype`, with any strides, to its first row's sum."""
    strided = np.empty((2, 4), dtype)[:, ::2]
    return partial(compile_for_types(_predict_first_row, layout, strided), layout)


@kernel
def _predict_first_row(layout: RowLayout, X: np.ndarray) -> float:
    return _predict_row(
        layout, np.int64(X.ctypes.data).item(), X.strides[1], X.itemsize == 4, (0, 0)
    )


@kernel
def _predict_row_range(state: _RowTraversalState, rank: int) -> None:
    bounds, column = state.thread_pool.row_bounds, state.table.columns[0]
    layout, itemsize = state.layout, 4 if column[IS_FLOAT32] else 8
    n_quads = max(layout.n_levels * ((min(layout.n_trees, MAX_CURSORS) + 3) // 4), 1)
    n_lines = -(-layout.n_scanned_values * itemsize // (CACHE_LINE_BYTES * n_quads))
    for row in range(bounds[rank], bounds[rank + 1]):
        address = column[ADDRESS] + row * column[STRIDE]
        later_row = address + PREFETCHED_ROWS * column[STRIDE], n_lines
        state.sums[row, 0] = _predict_row(layout, address, itemsize, itemsize == 4, later_row)


@helper
def _predict_row(
    layout: RowLayout, address: int, stride: int, is_float32: bool, later_row: _Prefetch
) -> float:
    """Return the sum for the row at `address`, whose values are `stride` bytes apart."""
    n_values = layout.n_scanned_values  # Constant arguments specialize the traversal.
    if is_float32 and stride == 4 and _is_complete(address, n_values, np.float32, 4):
        return _sum_trees(layout, address, 4, True, False, later_row)
    if not is_float32 and stride == 8 and _is_complete(address, n_values, np.float64, 8):
        return _sum_trees(layout, address, 8, False, False, later_row)
    return _sum_trees(layout, address, stride, is_float32, True, later_row)


@inline
def _is_complete(address: int, n_values: int, dtype: type, itemsize: int) -> bool:
    """Return True only if `n_values` is at least 8, and none of that many values is NaN."""
    if n_values < 8:
        return False
    sums = read_vector(address + (n_values - 8) * itemsize, dtype, 8)
    other_sums = splat(dtype(0), 8)  # Two sums halve the latency.
    for i in range(0, n_values - 8, 8):
        sums, other_sums = other_sums, sums + read_vector(address + i * itemsize, dtype, 8)
    return count_set_bits((sums == sums) & (other_sums == other_sums)) == 8


@inline
def _find_child(
    layout: RowLayout, node: int, address: int, stride: int, is_float32: bool, has_missing: bool
) -> int:
    link = layout.links[node]
    x = read_float(address + link.feature * stride, is_float32)
    if has_missing:
        goes_right = (x > layout.thresholds[node]) | (x != x) & (layout.missing_right[node] != 0)
        return np.int64(link.left) + goes_right
    return link.left + np.int64(not layout.thresholds[node] >= x)  # one add with carry


@inline
def _sum_trees(
    layout: RowLayout,
    address: int,
    stride: int,
    is_float32: bool,
    has_missing: bool,
    later_row: _Prefetch,
) -> float:
    line_address, n_lines = later_row
    cursors, total = allocate_local(np.uint32, MAX_CURSORS), layout.init_score
    for first in range(0, layout.n_trees, MAX_CURSORS):
        n = min(MAX_CURSORS, layout.n_trees - first)
        for i in range(0, n, 8):
            store(cursors, i, load(layout.roots, first + i, 8))
        for _ in range(layout.n_levels):
            for start in range(0, n, 4):
                for _ in range(n_lines):
                    prefetch_address(line_address)
                    line_address += CACHE_LINE_BYTES
                for i in range(4):
                    node = cursors[start + i]
                    cursors[start + i] = _find_child(
                        layout, node, address, stride, is_float32, has_missing
                    )
                    prevent_vectorization()
        for i in range(n):
            node = cursors[i] + 0
            while layout.links[node].left != node:
                node = _find_child(layout, node, address, stride, is_float32, has_missing)
            total += layout.values[node]
    return total
