"""Leaf values that need another pass over the rows: quantiles, Huber steps and vector leaves.

All use exact sums by leaf. A weighted quantile is found by radix selection: each pass sums the
weights by the next few bits of the residuals, and fixes those bits of the result.
"""

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.math import get_bits, get_float, order_bits
from boostwood._jit.vector import load, reduce_sum, splat, store
from boostwood.boosting.cpu.iteration import apply_shrinkage, average_children, constrain_node
from boostwood.boosting.cpu.line_search import FIXED_RANGE, compute_residual, quantize_huber_term
from boostwood.boosting.cpu.vector_leaves import compute_leaf_values, quantize_leaf_terms
from boostwood.boosting.cuda.intrinsics import (
    atomic_add,
    atomic_max,
    get_block_index,
    get_block_size,
    get_grid_index,
    get_grid_size,
    get_shared_array,
    get_thread_index,
    sync_block,
    sync_grid,
)
from boostwood.boosting.cuda.state import N_LEAVES, VECTOR_LEAVES, TrainingState
from boostwood.boosting.state import HUBER_UPDATE, get_weight

MIN_DIGIT_BITS, MAX_DIGIT_BITS = 4, 8
SIGN_BIT = -(1 << 63)

# The columns of `leaf_searches`: the quantile's bits so far, the weight that is still to be passed
# among the rows with those bits, the leaf's weight, and the bits of its greatest deviation.
PREFIX, REMAINING_WEIGHT, TOTAL_WEIGHT, MAX_DEVIATION, SEARCH_SIZE = range(5)

# What `_sum_by_leaf` sums.
DIGIT_WEIGHTS, HUBER_TERMS, CLASS_TERMS = range(3)

Digit = tuple[int, int, int]
"""The shift and the bit count of a radix digit, and the mask of the bits that are already fixed."""


@inline
def _add_to_window(window: np.ndarray, index: int, value: int) -> None:
    """Add to a 64-bit sum of two words in shared memory, if `index` is within the window."""
    if 0 <= 2 * index < len(window):
        low = value & 0xFFFFFFFF
        carry = (np.int64(atomic_add(window, 2 * index, low)) + low) >> 32
        atomic_add(window, 2 * index + 1, (value >> 32) + carry)


@inline
def _get_quantile(state: TrainingState, leaf: int) -> float:
    return get_float(order_bits(state.leaf_searches[leaf, PREFIX] ^ SIGN_BIT))


@inline
def _get_huber_reach(state: TrainingState, leaf: int) -> float:
    return min(get_float(state.leaf_searches[leaf, MAX_DEVIATION]), state.booster.loss_parameter)


@inline
def _get_leaf_index(state: TrainingState, row: int) -> int:
    return state.leaf_indices[state.leaf_nodes[state.row_nodes[row] >> 1]]


@inline
def _add_row_terms(
    state: TrainingState, terms: int, digit: Digit, row: int, window: np.ndarray, first: int
) -> None:
    booster, leaf = state.booster, _get_leaf_index(state, row)
    if terms == CLASS_TERMS:
        n_classes = booster.tree_buffer.values.shape[1]
        for k in range(n_classes):
            gradient, hessian = quantize_leaf_terms(
                booster, row, load(booster.scratch_buffer[row], k, 1)
            )
            _add_to_window(window, 2 * (leaf * n_classes + k) - first, reduce_sum(gradient))
            _add_to_window(window, 2 * (leaf * n_classes + k) + 1 - first, reduce_sum(hessian))
        return
    residual, weight = compute_residual(booster, row), get_weight(booster, row)
    if terms == DIGIT_WEIGHTS:
        key, (shift, n_bits, fixed_mask) = order_bits(get_bits(residual)) ^ SIGN_BIT, digit
        if (key ^ state.leaf_searches[leaf, PREFIX]) & fixed_mask == 0:
            index = (leaf << n_bits) + ((key >> shift) & ((1 << n_bits) - 1))
            _add_to_window(window, index - first, int(weight * state.weight_scale))
    elif _get_huber_reach(state, leaf):
        reach = _get_huber_reach(state, leaf)
        weight_sum = state.leaf_searches[leaf, TOTAL_WEIGHT] / state.weight_scale
        term = quantize_huber_term(residual - _get_quantile(state, leaf), weight, reach, weight_sum)
        _add_to_window(window, leaf - first, term)


@inline
def _sum_by_leaf(state: TrainingState, terms: int, digit: Digit, size: int) -> None:
    """Fill `leaf_sums[:size]` from the in-bag rows, as much at a time as shared memory holds."""
    first, thread = 0, get_thread_index()
    while first < size:
        n_sums = min(state.shared_bytes >> 3, size - first)
        window, row = get_shared_array(np.uint32, 0, 2 * n_sums), get_grid_index()
        for index in range(thread, 2 * n_sums, get_block_size()):
            window[index] = 0
        sync_block()
        while row < state.booster.grower.bins.n_rows:
            if state.row_nodes[row] & 1 == 0:
                _add_row_terms(state, terms, digit, row, window, first)
            row += get_grid_size()
        sync_block()
        for index in range(thread, n_sums, get_block_size()):
            value = np.int64(window[2 * index]) | (np.int64(window[2 * index + 1]) << 32)
            if value:
                atomic_add(state.leaf_sums, first + index, value)
        sync_block()
        first += n_sums
    sync_grid()


@inline
def _take_sum(state: TrainingState, index: int) -> int:
    value, state.leaf_sums[index] = state.leaf_sums[index], 0
    return value


@inline
def _select_digit(state: TrainingState, leaf: int, digit: Digit) -> None:
    (shift, n_bits, fixed_mask), search = digit, state.leaf_searches[leaf]
    if fixed_mask == 0:
        weight = 0
        for index in range(leaf << n_bits, (leaf + 1) << n_bits):
            weight += state.leaf_sums[index]
        quantile = (
            0.5 if state.booster.leaf_update == HUBER_UPDATE else state.booster.loss_parameter
        )
        search[REMAINING_WEIGHT] = np.int64(np.ceil(quantile * weight))
        search[PREFIX], search[TOTAL_WEIGHT], search[MAX_DEVIATION] = 0, weight, 0
    remaining, cumulative, lower_weight, value = search[REMAINING_WEIGHT], 0, 0, 0
    for index in range(leaf << n_bits, (leaf + 1) << n_bits):
        cumulative += state.leaf_sums[index]
        if cumulative < remaining:
            lower_weight, value = cumulative, value + 1
    for index in range(leaf << n_bits, (leaf + 1) << n_bits, 2):
        store(state.leaf_sums, index, splat(0, 2))
    search[PREFIX] |= value << shift
    search[REMAINING_WEIGHT] = remaining - lower_weight


@inline
def _find_quantiles(state: TrainingState, n_leaves: int) -> None:
    n_bits, shift = MAX_DIGIT_BITS, 64
    while n_bits > MIN_DIGIT_BITS and 8 * n_leaves << n_bits > state.shared_bytes:
        n_bits -= 1
    while shift:
        fixed_mask, shift = -1 << shift if shift < 64 else 0, max(shift - n_bits, 0)
        _sum_by_leaf(state, DIGIT_WEIGHTS, (shift, n_bits, fixed_mask), n_leaves << n_bits)
        for leaf in range(get_grid_index(), n_leaves, get_grid_size()):
            _select_digit(state, leaf, (shift, n_bits, fixed_mask))
        sync_grid()


@inline
def _find_max_deviations(state: TrainingState) -> None:
    row = get_grid_index()
    while row < state.booster.grower.bins.n_rows:
        if state.row_nodes[row] & 1 == 0:
            leaf = _get_leaf_index(state, row)
            deviation = abs(compute_residual(state.booster, row) - _get_quantile(state, leaf))
            bits = get_bits(min(deviation, state.booster.loss_parameter))
            if bits > state.leaf_searches[leaf, MAX_DEVIATION]:  # a stale value only costs time
                atomic_max(state.leaf_searches[leaf], MAX_DEVIATION, bits)
        row += get_grid_size()
    sync_grid()


@inline
def _set_leaf_value(state: TrainingState, node: int) -> None:
    booster, leaf, values = (
        state.booster,
        state.leaf_indices[node],
        state.booster.tree_buffer.leaf_values,
    )
    if state.leaf_method == VECTOR_LEAVES:
        n_classes = booster.tree_buffer.values.shape[1]
        for k in range(n_classes):
            index = 2 * (leaf * n_classes + k)
            sums = splat(_take_sum(state, index), 1), splat(_take_sum(state, index + 1), 1)
            values[node, k] = reduce_sum(compute_leaf_values(booster, sums[0], sums[1]))
    elif booster.grower.nodes[node].count:
        values[node, 0] = _get_quantile(state, leaf)
        if booster.leaf_update == HUBER_UPDATE:
            values[node, 0] += _take_sum(state, leaf) / FIXED_RANGE * _get_huber_reach(state, leaf)


@inline
def _set_node_values(state: TrainingState, root: int, n_nodes: int, max_depth: int) -> None:
    """Set the leaves, then the inner nodes level by level. Run by one block."""
    booster, nodes = state.booster, state.booster.grower.nodes
    thread_nodes = range(root + get_thread_index(), n_nodes, get_block_size())
    for node in thread_nodes:
        if nodes[node].left == 0 and state.leaf_nodes[node] == node:
            _set_leaf_value(state, node)
    for depth in range(max_depth, -1, -1):
        sync_block()
        for node in thread_nodes:
            if nodes[node].depth == depth:
                average_children(booster, node)
    for depth in range(max_depth + 1 if len(booster.grower.params.monotonic) else 0):
        sync_block()
        for node in thread_nodes:
            if nodes[node].depth == depth:
                constrain_node(booster, node)
    sync_block()
    for node in thread_nodes:
        apply_shrinkage(booster, node)


@inline
def compute_leaves(state: TrainingState, root: int, n_nodes: int, max_depth: int) -> None:
    """Replace the Newton values of the finished tree, which is at most `max_depth` deep."""
    n_leaves, no_digit = state.control[N_LEAVES], (0, 0, 0)
    if state.leaf_method == VECTOR_LEAVES:
        n_classes = state.booster.tree_buffer.values.shape[1]
        _sum_by_leaf(state, CLASS_TERMS, no_digit, 2 * n_leaves * n_classes)
    else:
        _find_quantiles(state, n_leaves)
        if state.booster.leaf_update == HUBER_UPDATE:
            _find_max_deviations(state)
            _sum_by_leaf(state, HUBER_TERMS, no_digit, n_leaves)
    if get_block_index() == 0:
        _set_node_values(state, root, n_nodes, max_depth)
    sync_grid()
