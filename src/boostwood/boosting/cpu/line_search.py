"""Leaf values from quantiles of the residuals, for the quantile and Huber losses.

Leaves are assigned to threads round-robin. The rows of a leaf are gathered in row order into its
own range of `scratch_buffer`, so the values do not depend on the number of threads.
"""

from boostwood._jit.decorators import helper, inline, kernel
from boostwood.boosting.state import HUBER_UPDATE, BoosterState, get_weight
from boostwood.model.aggregation import select_by_weight
from boostwood.tree.cpu.gradients import IN_BAG

RESIDUALS, WEIGHTS = 0, 1  # rows of `scratch_buffer`
FIXED_RANGE = 2.0**62


@kernel
def search_leaf_values(booster: BoosterState, rank: int) -> None:
    """Set the leaf values. In distributed training the allreduce of the leaves does it instead."""
    grower, start, leaf_index = booster.grower, 0, 0
    for node in range(0 if grower.thread_pool.allreduce_address else grower.n_nodes):
        if grower.nodes[node].left == 0 and grower.nodes[node].count:
            if leaf_index % grower.thread_pool.size == rank:
                booster.tree_buffer.leaf_values[node, 0] = _search_leaf_value(booster, node, start)
            start += grower.nodes[node].count
            leaf_index += 1


@inline
def compute_residual(booster: BoosterState, row: int) -> float:
    return booster.target[row] - booster.raw_scores[0, row] + 0.0  # never -0.0


@inline
def quantize_huber_term(deviation: float, weight: float, bound: float, weight_sum: float) -> int:
    """Return a row's term of the mean clipped deviation, in units of `bound / FIXED_RANGE`."""
    return int(min(max(deviation, -bound), bound) / bound * weight * (FIXED_RANGE / weight_sum))


@helper
def _search_leaf_value(booster: BoosterState, node: int, start: int) -> float:
    residuals, weights = booster.scratch_buffer[RESIDUALS], booster.scratch_buffer[WEIGHTS]
    stop, weight_sum = start, 0.0
    for rank in range(len(booster.grower.shards)):
        shard = booster.grower.shards[rank]
        for i in range(shard.ranges[node, 0], shard.ranges[node, 1]):
            row = shard.rows[IN_BAG, i]
            residuals[stop] = compute_residual(booster, row)
            weights[stop] = get_weight(booster, row)
            weight_sum += weights[stop]
            stop += 1
    if booster.leaf_update != HUBER_UPDATE:
        quantile_weight = booster.loss_parameter * weight_sum
        return select_by_weight(residuals, weights, start, stop, quantile_weight)
    median = select_by_weight(residuals, weights, start, stop, weight_sum / 2)
    bound, fixed_mean = 0.0, 0
    for i in range(start, stop):
        bound = max(bound, abs(residuals[i] - median))
    bound = min(bound, booster.loss_parameter)
    for i in range(start, stop if bound else start):
        fixed_mean += quantize_huber_term(residuals[i] - median, weights[i], bound, weight_sum)
    return median + fixed_mean / FIXED_RANGE * bound
