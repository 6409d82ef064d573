"""Path-dependent SHAP values by Gauss-Legendre quadrature, for a block of rows at a time.

Let each feature be known with probability t. At a split on an unknown feature, a row goes to both
children in proportion to their cover. A feature's Shapley value is the integral over t of the
derivative of the expected prediction by that feature's probability (Owen, 1972), and an interaction
is the integral of the second derivative. Both integrands are polynomials whose degree is below the
number of distinct features on a path, so half as many points integrate them exactly.

A row that has reached a split goes left with probability `left_fraction + known * deviation`:

    known       t / (t + (1 - t) * path_fraction), the posterior probability that it is known
    deviation   1 - left_fraction if the row's value goes left, -left_fraction if it goes right,
                and 0 if the value left the path at an earlier split on the feature

The downward pass multiplies these into each node's `reach`, and the upward pass averages the leaves
into its `mean`. A split adds reach * deviation * d known / dt * (left mean - right mean) to its
feature. Every step is a weighted mean or a product of probabilities, so depth costs no precision.

In the kernels, `n` is the number of quadrature points, and `pairs` enables interactions.
"""

import numpy as np

from boostwood._jit.decorators import helper, inline, kernel
from boostwood._jit.native import clear_range
from boostwood._jit.struct import (
    UNSET,
    Floats,
    Floats2D,
    Int32s2D,
    Int64s,
    Int64s2D,
    Struct,
)
from boostwood._jit.vector import Vector, load, maximum, splat, store, where
from boostwood.binning.thresholds import find_category_bin
from boostwood.data.matrix_view import MatrixView, read_dense_value
from boostwood.explain.splits import NONE, SplitTable
from boostwood.model.trees import NO_BITSET
from boostwood.parallel.thread_pool import ThreadPool

LANES = 32
MIN_PROBABILITY = 1e-30  # Interactions divide by a branch's probability.


class ThreadWorkspace(Struct):
    """The buffers of one thread. Each entry of a float array is a vector of LANES rows."""

    path: Int64s  # [depth]: the split on the stack.
    feature_values: Floats  # [used feature]
    followed: Floats  # [slot]: 1 if the value of the parent's feature leads here, otherwise 0.
    deviation: Floats  # [depth]
    reach: Floats  # [slot, point]
    means: Floats  # [slot, leaf value, point]
    log_derivatives: Floats  # [slot, point]: of the probability of the last branch.
    terms: Floats  # [point]
    sums: Floats  # [target, output]


class ShapState(Struct):
    split_table: SplitTable
    thread_pool: ThreadPool
    table: MatrixView
    workspaces: list[ThreadWorkspace]
    points: Floats2D  # Row n holds the quadrature rule of n points.
    weights: Floats2D
    n_outputs: int
    target_features: Int64s2D  # [target, 2]. Targets are the used features, then their pairs.
    pair_indices: Int32s2D = UNSET  # The target of two used features. Only for interactions.
    n_features: int
    result: Floats2D  # By row, then [feature, output] or [feature, feature, output].


@inline
def _load_entry(array: np.ndarray, entry: int) -> Vector:
    return load(array, entry * LANES, LANES)


@inline
def _store_entry(array: np.ndarray, entry: int, vector: Vector) -> None:
    store(array, entry * LANES, vector)


@inline
def _compute_known_probability(t: float, path_fraction: float) -> tuple[float, float]:
    """Return the probability that a feature is known, and its derivative by `t`."""
    scale = 1.0 / (t + (1.0 - t) * path_fraction)
    return t * scale, path_fraction * scale * scale


@inline
def _evaluate_split(table: SplitTable, work: ThreadWorkspace, index: int) -> Vector:
    """Return 1 in the lanes of the rows that go left, and 0 in the others."""
    split = table.splits[index]
    if split.bitset_index != NO_BITSET:
        for lane in range(LANES):
            bit = find_category_bin(work.feature_values[split.used_index * LANES + lane])
            work.terms[lane] = table.category_bitsets[split.bitset_index, bit >> 3] >> (bit & 7) & 1
        return _load_entry(work.terms, 0)
    values = _load_entry(work.feature_values, split.used_index)
    if split.missing_left:
        return where(values > split.threshold, 0.0, 1.0)
    return where(values <= split.threshold, 1.0, 0.0)


@inline
def _propagate_down(
    state: ShapState, work: ThreadWorkspace, index: int, n: int, pairs: bool
) -> None:
    split = state.split_table.splits[index]
    slot, child, previous = split.slot, (split.slot | 1) + 1, split.previous_slot
    left_fraction, path_fraction = split.left_fraction, split.path_fraction
    followed = splat(1.0, LANES) if previous == NONE else _load_entry(work.followed, previous)
    goes_left = followed * _evaluate_split(state.split_table, work, index)
    deviation = goes_left - followed * left_fraction
    _store_entry(work.deviation, slot >> 1, deviation)
    if split.left_leaf != NONE and split.right_leaf != NONE:
        return
    _store_entry(work.followed, child, goes_left)
    _store_entry(work.followed, child + 1, followed - goes_left)
    for q in range(n):
        known, derivative = _compute_known_probability(state.points[n, q], path_fraction)
        reach, left = _load_entry(work.reach, slot * n + q), left_fraction + known * deviation
        right = 1.0 - left
        if pairs:
            left, right = maximum(left, MIN_PROBABILITY), maximum(right, MIN_PROBABILITY)
            _store_entry(work.log_derivatives, child * n + q, derivative * deviation / left)
            _store_entry(work.log_derivatives, (child + 1) * n + q, -derivative * deviation / right)
        _store_entry(work.reach, child * n + q, reach * left)
        _store_entry(work.reach, (child + 1) * n + q, reach * right)


@inline
def _load_mean(table: SplitTable, work: ThreadWorkspace, leaf: int, k: int, entry: int) -> Vector:
    return _load_entry(work.means, entry) if leaf == NONE else splat(table.values[leaf, k], LANES)


@inline
def _propagate_up(
    state: ShapState, work: ThreadWorkspace, depth: int, n: int, first_output: int, pairs: bool
) -> None:
    table, deviation = state.split_table, _load_entry(work.deviation, depth)
    split, width = table.splits[work.path[depth]], table.values.shape[1]
    slot, child = split.slot, (split.slot | 1) + 1
    left_fraction, path_fraction = split.left_fraction, split.path_fraction
    left_leaf, right_leaf = split.left_leaf, split.right_leaf
    for k in range(width):
        total = splat(0.0, LANES)
        for q in range(n):
            known, derivative = _compute_known_probability(state.points[n, q], path_fraction)
            right = _load_mean(table, work, right_leaf, k, ((child + 1) * width + k) * n + q)
            difference = _load_mean(table, work, left_leaf, k, (child * width + k) * n + q) - right
            mean = right + (left_fraction + known * deviation) * difference
            _store_entry(work.means, (slot * width + k) * n + q, mean)
            reach = _load_entry(work.reach, slot * n + q)
            term = (derivative * state.weights[n, q]) * reach * difference
            total += term
            if pairs:
                _store_entry(work.terms, q, term * deviation)
        entry = split.used_index * state.n_outputs + first_output + k
        _store_entry(work.sums, entry, _load_entry(work.sums, entry) + total * deviation)
        if pairs:
            _add_interactions(state, work, depth, n, first_output + k)


@helper
def _add_interactions(state: ShapState, work: ThreadWorkspace, depth: int, n: int, k: int) -> None:
    """Differentiate a split's terms for output `k` again, by each other feature above it."""
    splits = state.split_table.splits
    feature = splits[work.path[depth]].used_index
    for above in range(depth):
        other, slot = splits[work.path[above]].used_index, splits[work.path[above + 1]].slot
        if other != feature:
            entry = state.pair_indices[feature, other] * state.n_outputs + k
            total = _load_entry(work.sums, entry)
            for q in range(n):
                total += _load_entry(work.terms, q) * _load_entry(
                    work.log_derivatives, slot * n + q
                )
            _store_entry(work.sums, entry, total)


@inline
def _add_tree(state: ShapState, work: ThreadWorkspace, tree: int, pairs: bool) -> None:
    splits, n, n_open = state.split_table, state.split_table.n_points[tree], 0
    stop = splits.starts[tree + 1]
    for q in range(n):
        _store_entry(work.reach, n + q, splat(1.0, LANES))  # The root has slot 1.
    for index in range(splits.starts[tree], stop + 1):
        depth = splits.splits[index].slot >> 1 if index < stop else 0
        while n_open > depth:
            n_open -= 1
            _propagate_up(state, work, n_open, n, splits.outputs[tree], pairs)
        if index < stop:
            work.path[depth], n_open = index, depth + 1
            _propagate_down(state, work, index, n, pairs)


@helper
def _read_rows(state: ShapState, work: ThreadWorkspace, start: int, n_rows: int) -> None:
    table, values = state.table, work.feature_values
    features, indices = state.split_table.used_features, state.split_table.used_indices
    clear_range(values, 0, len(values))
    for lane in range(n_rows):
        if not table.is_sparse:
            for i in range(len(features)):
                values[i * LANES + lane] = read_dense_value(table, start + lane, features[i])
            continue
        for entry in range(table.row_start[start + lane], table.row_start[start + lane + 1]):
            feature = table.entry_column[entry]
            if feature < len(indices) and indices[feature] != NONE:
                values[indices[feature] * LANES + lane] = read_dense_value(table, entry, 0)


@helper
def _write_row(
    state: ShapState, work: ThreadWorkspace, lane: int, result: np.ndarray, pairs: bool
) -> None:
    """Write one row. Half of each interaction moves from the diagonal to either side of it."""
    n_outputs, stride = state.n_outputs, state.n_features if pairs else 0
    for target in range(len(state.target_features)):
        i, j = state.target_features[target, 0], state.target_features[target, 1]
        for k in range(n_outputs):
            value = work.sums[(target * n_outputs + k) * LANES + lane]
            if i == j:
                result[(i * stride + i) * n_outputs + k] = value
                continue
            for a, b in ((i, j), (j, i)):
                result[(a * stride + b) * n_outputs + k] = value / 2
                result[(a * stride + a) * n_outputs + k] -= value / 2


@inline
def _explain_rows(state: ShapState, rank: int, pairs: bool) -> None:
    work, rows = state.workspaces[rank], state.thread_pool.row_bounds
    for start in range(rows[rank], rows[rank + 1], LANES):
        n_rows = min(LANES, rows[rank + 1] - start)
        _read_rows(state, work, start, n_rows)
        clear_range(work.sums, 0, len(work.sums))
        for tree in range(len(state.split_table.outputs)):
            _add_tree(state, work, tree, pairs)
        for lane in range(n_rows):
            _write_row(state, work, lane, state.result[start + lane], pairs)


@kernel
def explain_features(state: ShapState, rank: int) -> None:
    _explain_rows(state, rank, False)


@kernel
def explain_pairs(state: ShapState, rank: int) -> None:
    _explain_rows(state, rank, True)


@kernel
def mark_pairs(splits: SplitTable, path: np.ndarray, shares_path: np.ndarray) -> None:
    """Mark the used features that share a path, by [lower split, upper split]."""
    for index in range(len(splits.splits)):
        depth = splits.splits[index].slot >> 1
        path[depth] = splits.splits[index].used_index
        for above_depth in range(depth):
            shares_path[path[depth], path[above_depth]] = True
