"""The passes over all rows: losses, gradients and score updates.

A thread takes eight consecutive rows at a time, the same ones in every pass, so no barrier is
needed between the passes.
"""

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.native import allocate_local
from boostwood._jit.shuffles import interleave_vectors
from boostwood._jit.vector import Vector, convert, iota, load, reduce_max, splat, store, where
from boostwood.boosting.cpu.gradients import accumulate_losses, compute_gradients, compute_losses
from boostwood.boosting.cpu.iteration import record_loss_sums
from boostwood.boosting.cpu.vector_leaves import (
    compute_residuals,
    draw_directions,
    project_residuals,
)
from boostwood.boosting.cuda.intrinsics import (
    atomic_add,
    atomic_max,
    gather_elements,
    get_grid_index,
    get_grid_size,
    get_lane_index,
    max_warp,
    sum_warp,
    sync_grid,
)
from boostwood.boosting.cuda.state import (
    LOSSES_VALID,
    MAX_GRADIENT,
    MAX_HESSIAN,
    VECTOR_LEAVES,
    TrainingState,
)
from boostwood.boosting.state import LOSS_MAXIMA, LOSS_SUMS
from boostwood.tree.cpu.gradients import get_abs_bits


@inline
def _merge_maximum(maxima: np.ndarray, index: int, value: int) -> None:
    value = max_warp(value)
    if get_lane_index() == 0 and value:
        atomic_max(maxima, index, value)


@inline
def _sum_losses(state: TrainingState) -> None:
    booster, n_rows = state.booster, state.booster.grower.bins.n_rows
    sums = allocate_local(np.int64, 4)
    losses, scratch = allocate_local(np.float64, 8), allocate_local(np.float64, 8)
    store(sums, 0, splat(0, 4))
    row = 8 * get_grid_index()
    while row < n_rows:
        count = min(8, n_rows - row)
        if state.leaf_method == VECTOR_LEAVES:
            compute_residuals(booster, row, count, losses, scratch)
        else:
            store(losses, 0, compute_losses(booster, row))
        accumulate_losses(booster, sums, row, count, losses)
        row += 8 * get_grid_size()
    for side in range(2):
        warp_sum = sum_warp(sums[LOSS_SUMS + side])
        if get_lane_index() == 0 and warp_sum:
            atomic_add(booster.loss_sums, LOSS_SUMS + side, warp_sum)
        _merge_maximum(booster.loss_sums, LOSS_MAXIMA + side, sums[LOSS_MAXIMA + side])


@inline
def record_losses(state: TrainingState) -> None:
    """Write this iteration's `booster.loss_history`, and what softmax gradients depend on."""
    booster = state.booster
    while True:
        _sum_losses(state)
        sync_grid()
        if get_grid_index() == 0:
            state.control[LOSSES_VALID] = len(booster.loss_history) == 0 or record_loss_sums(
                booster
            )
            store(booster.loss_sums, 0, splat(0, 4))
            if state.leaf_method == VECTOR_LEAVES:
                draw_directions(booster, booster.sketch_directions[0])
        sync_grid()
        if state.control[LOSSES_VALID]:
            return


@inline
def _compute_row_gradients(state: TrainingState, row: int, count: int) -> tuple[Vector, Vector]:
    if state.leaf_method != VECTOR_LEAVES:
        return compute_gradients(state.booster, row)
    gradients, hessians = allocate_local(np.float64, 8), allocate_local(np.float64, 8)
    project_residuals(
        state.booster, state.booster.sketch_directions[0], row, count, gradients, hessians
    )
    return load(gradients, 0, 8), load(hessians, 0, 8)


@inline
def record_gradients(state: TrainingState, root: int) -> None:
    """Store each row's gradient and hessian, record their maxima, and put every row in `root`."""
    n_rows, row = state.booster.grower.bins.n_rows, 8 * get_grid_index()
    max_gradient = max_hessian = 0
    while row < n_rows:
        gradients, hessians = _compute_row_gradients(state, row, min(8, n_rows - row))
        hessians = where(iota(np.int64, 8) < n_rows - row, hessians, -1.0)
        out_of_bag = hessians < 0.0
        store(state.gradients, 2 * row, interleave_vectors(gradients, hessians))
        store(state.row_nodes, row, convert(out_of_bag, np.int32) + 2 * root)
        max_gradient = max(max_gradient, reduce_max(where(out_of_bag, 0, get_abs_bits(gradients))))
        max_hessian = max(max_hessian, reduce_max(where(out_of_bag, 0, get_abs_bits(hessians))))
        row += 8 * get_grid_size()
    _merge_maximum(state.control, MAX_GRADIENT, max_gradient)
    _merge_maximum(state.control, MAX_HESSIAN, max_hessian)


@inline
def update_scores(state: TrainingState) -> None:
    """Add the finished tree's leaf values to the raw scores."""
    booster, n_rows = state.booster, state.booster.grower.bins.n_rows
    values, scores, row = booster.tree_buffer.leaf_values, booster.raw_scores, 8 * get_grid_index()
    while row < n_rows:
        if state.leaf_method == VECTOR_LEAVES:
            for index in range(row, min(row + 8, n_rows)):
                leaf = state.leaf_nodes[state.row_nodes[index] >> 1]
                for k in range(0, scores.shape[1], 8):
                    store(scores[index], k, load(scores[index], k, 8) + load(values[leaf], k, 8))
        else:
            nodes, all_lanes = load(state.row_nodes, row, 8) >> 1, splat(True, 8)
            leaves = gather_elements(state.leaf_nodes, nodes, all_lanes)
            steps = gather_elements(values, leaves, all_lanes)
            store(scores[booster.output], row, load(scores[booster.output], row, 8) + steps)
        row += 8 * get_grid_size()
