"""Leaf values and pruning as in scikit-learn's gradient boosting.

Leaves are assigned to threads, and gathered into `scratch_buffer`, as in `line_search`.
"""

import numpy as np

from boostwood._jit.decorators import helper, kernel
from boostwood._jit.native import call_address, get_address
from boostwood._jit.vector import iota, load, reduce_sum, splat, where
from boostwood.boosting.state import QUANTILE_UPDATE, BoosterState, get_weight
from boostwood.losses.dispatch import compute_loss_terms
from boostwood.model.aggregation import select_by_weight
from boostwood.tree.cpu.gradients import IN_BAG
from boostwood.tree.cpu.rollback import roll_back_splits
from boostwood.tree.cpu.state import NONE

TARGETS, RAW_SCORES, WEIGHTS = range(3)  # rows of `scratch_buffer`
MIN_HESSIAN_SUM = 1e-150  # up to this, a leaf's value is 0


@kernel
def set_leaf_values(booster: BoosterState, rank: int) -> None:
    """Set each leaf to one Newton step, or to the interpolated quantile of unweighted residuals."""
    grower, start, leaf_index = booster.grower, 0, 0
    for node in range(grower.n_nodes):
        if grower.nodes[node].left == 0 and grower.nodes[node].count:
            if leaf_index % grower.thread_pool.size == rank:
                stop = _gather_rows(booster, node, start)
                booster.tree_buffer.leaf_values[node, 0] = (
                    _interpolate_quantile(booster, start, stop)
                    if booster.leaf_update == QUANTILE_UPDATE
                    else _compute_newton_step(booster, start, stop)
                )
            start += grower.nodes[node].count
            leaf_index += 1


@helper
def _gather_rows(booster: BoosterState, node: int, offset: int) -> int:
    """Copy the in-bag rows of `node` to `scratch_buffer` at `offset`, and return their end."""
    buffer, raw_scores = booster.scratch_buffer, booster.raw_scores[booster.output]
    for rank in range(len(booster.grower.shards)):
        shard = booster.grower.shards[rank]
        for i in range(shard.ranges[node, 0], shard.ranges[node, 1]):
            row = shard.rows[IN_BAG, i]
            log_sum_exp = booster.log_sum_exp[row] if len(booster.log_sum_exp) else 0.0
            buffer[TARGETS, offset] = booster.target[row]
            buffer[RAW_SCORES, offset] = raw_scores[row] - log_sum_exp
            buffer[WEIGHTS, offset] = get_weight(booster, row)
            offset += 1
    return offset


@helper
def _compute_newton_step(booster: BoosterState, start: int, stop: int) -> float:
    buffer, n_outputs = booster.scratch_buffer, len(booster.raw_scores)
    gradient_sums = hessian_sums = splat(0.0, 8)
    for i in range(start, stop, 8):
        is_in_leaf = iota(np.int64, 8) < stop - i
        y_true, weight = load(buffer[TARGETS], i, 8), load(buffer[WEIGHTS], i, 8)
        if n_outputs > 1:
            y_true = where(y_true == booster.output, 1.0, 0.0)
        _, negative_gradient, hessian = compute_loss_terms(
            booster.loss_index, booster.loss_parameter, y_true, load(buffer[RAW_SCORES], i, 8)
        )
        gradient_sums += where(is_in_leaf, negative_gradient * weight, 0.0)
        hessian_sums += where(is_in_leaf, hessian * weight, 0.0)
    factor = (n_outputs - 1) / n_outputs if n_outputs > 1 else 1.0
    gradient_sum, hessian_sum = reduce_sum(gradient_sums), reduce_sum(hessian_sums)
    return factor * gradient_sum / hessian_sum if hessian_sum > MIN_HESSIAN_SUM else 0.0


@helper
def _interpolate_quantile(booster: BoosterState, start: int, stop: int) -> float:
    residuals, ones = booster.scratch_buffer[TARGETS], booster.scratch_buffer[WEIGHTS]
    for i in range(start, stop):
        residuals[i] -= booster.scratch_buffer[RAW_SCORES, i]
    position = booster.loss_parameter * (stop - start - 1)
    lower_rank = np.floor(position)
    lower = select_by_weight(residuals, ones, start, stop, lower_rank + 1)
    if position == lower_rank:
        return lower
    upper = select_by_weight(residuals, ones, start, stop, lower_rank + 2)
    return lower + (position - lower_rank) * (upper - lower)


@kernel
def prune_tree(booster: BoosterState, rank: int) -> None:
    """Apply minimal cost-complexity pruning, then `pruned_leaf_step`, both on one thread."""
    if rank:
        return
    grower, net_gains = booster.grower, booster.scratch_buffer[0]  # of each node's best subtree
    leaf_cost = booster.ccp_alpha * grower.nodes[0].weight
    for node in range(grower.n_nodes - 1, -1, -1):
        left, net_gains[node] = grower.nodes[node].left, 0.0
        if left:
            gain = grower.splits.records[node].gain + net_gains[left] + net_gains[left + 1]
            net_gains[node] = max(gain - leaf_cost, 0.0)
            if gain <= leaf_cost:
                grower.splits.records[node].feature_index = NONE
    roll_back_splits(grower, 0)
    for step_rank in range(grower.thread_pool.size if booster.pruned_leaf_step else 0):
        call_address(booster.pruned_leaf_step, get_address(booster), step_rank)
