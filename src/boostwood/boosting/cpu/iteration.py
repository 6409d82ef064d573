"""The compiled boosting loop: gradients, tree growth, leaf values and raw score updates.

A step is a kernel `(booster, rank)` that every thread of the pool runs on its shard of rows.
The loop calls steps by address, so that a fit compiles only those that it uses.
"""

import numpy as np

from boostwood._jit.decorators import inline, kernel
from boostwood._jit.math import mix_seed
from boostwood._jit.native import call_address, clear_range, get_address
from boostwood.boosting.state import LOSS_MAXIMA, LOSS_SUMS, BoosterState
from boostwood.data.matrix_view import find_lower_bound
from boostwood.parallel.thread_pool import LEAVES, LOSSES, TOTALS, allreduce_buffers, run_on_threads
from boostwood.tree.cpu.gradients import compute_scale, is_finite_bits, update_quantization_scales

UPDATE_CHUNK_ROWS = 1 << 16  # their raw scores fit in the cache


@kernel
def run_iterations(booster: BoosterState, last_iteration: int) -> None:
    """Boost up to `last_iteration`. The loss step runs before each iteration and after the last."""
    thread_pool, address = booster.grower.thread_pool, get_address(booster)
    while True:
        is_valid = booster.loss_step == 0
        while not is_valid:
            clear_range(booster.loss_sums, 0, booster.loss_sums.size)
            run_on_threads(thread_pool, booster.loss_step, address)
            if len(booster.loss_history):
                allreduce_buffers(thread_pool, LOSSES)
            is_valid = len(booster.loss_history) == 0 or record_loss_sums(booster)
        if booster.iteration >= last_iteration:
            return
        if len(booster.thread_states):
            run_on_threads(thread_pool, booster.class_step, address)
        else:
            _grow_trees(booster)
        booster.iteration += 1


@kernel
def grow_class_trees(booster: BoosterState, rank: int) -> None:
    """Grow this iteration's trees for the classes of thread `rank`."""
    call_address(booster.iterations_step, booster.thread_states[rank], booster.iteration + 1)


@inline
def set_threshold_sampling(booster: BoosterState) -> None:
    interval = booster.full_scan_interval
    if interval:
        booster.grower.params.random_bins = (booster.iteration + 1) % interval != 0


@inline
def compute_tree_seed(booster: BoosterState) -> int:
    return mix_seed(mix_seed(booster.seed, booster.iteration), -2 - booster.output)


@inline
def _grow_trees(booster: BoosterState) -> None:
    grower, thread_pool, address = booster.grower, booster.grower.thread_pool, get_address(booster)
    gradients, scales = grower.gradients, booster.quantization_scales
    set_threshold_sampling(booster)
    for output in range(booster.first_output, booster.n_trees_per_iteration, booster.output_stride):
        booster.output, is_valid = output, False
        gradients.gradient_scale, gradients.hessian_scale = scales[output, 0], scales[output, 1]
        while not is_valid:
            run_on_threads(thread_pool, booster.gradient_step, address)
            allreduce_buffers(thread_pool, TOTALS)
            is_valid = update_quantization_scales(gradients, grower.shards)
        scales[output, 0], scales[output, 1] = gradients.gradient_scale, gradients.hessian_scale
        call_address(booster.grow_step, get_address(grower), compute_tree_seed(booster))
        if booster.leaf_step:
            run_on_threads(thread_pool, booster.leaf_step, address)
            allreduce_buffers(thread_pool, LEAVES)
            for node in range(grower.n_nodes - 1, -1, -1):
                average_children(booster, node)
            for node in range(grower.n_nodes if len(grower.params.monotonic) else 0):
                constrain_node(booster, node)
        for node in range(grower.n_nodes):
            apply_shrinkage(booster, node)
        run_on_threads(thread_pool, booster.update_step, address)
        call_address(booster.append_step, get_address(booster.tree_buffer), np.int64(output))


@inline
def record_loss_sums(booster: BoosterState) -> bool:
    """Write this iteration's row of `loss_history`, and return whether `loss_scales` were valid.

    If not, they are updated and the losses must be summed again. A scale is valid within a factor
    of 64 of its maximum, so that it rarely changes.
    """
    sums, scales, is_valid = booster.loss_sums, booster.loss_scales, True
    for set_index in range(2):
        fixed_sum = max_bits = 0
        for rank in range(len(sums)):
            fixed_sum += sums[rank, LOSS_SUMS + set_index]
            max_bits = max(max_bits, sums[rank, LOSS_MAXIMA + set_index])
        booster.loss_history[booster.iteration, set_index] = fixed_sum / scales[set_index]
        max_scale = compute_scale(max_bits, 63 - booster.grower.gradients.count_bits)
        if not is_finite_bits(max_bits):
            booster.loss_history[booster.iteration, set_index] = np.inf
        elif max_bits and not max_scale / 64 <= scales[set_index] <= max_scale:
            scales[set_index], is_valid = max_scale / 4, False
    return is_valid


@inline
def apply_shrinkage(booster: BoosterState, node: int) -> None:
    """Clip the values of `node` to `max_delta_step`, and multiply them by the learning rate."""
    values, limit = booster.tree_buffer.leaf_values, booster.max_delta_step
    rate = booster.learning_rate + booster.learning_rate_increment * booster.iteration
    rate = min(rate, booster.max_learning_rate)
    for k in range(values.shape[1]):
        values[node, k] = min(max(values[node, k], -limit), limit) * rate


@inline
def average_children(booster: BoosterState, node: int) -> None:
    """Set the values of an internal node to the weighted mean of its children's."""
    nodes, values = booster.grower.nodes, booster.tree_buffer.leaf_values
    left = nodes[node].left
    for k in range(values.shape[1] if left else 0):
        fraction = nodes[left].weight / nodes[node].weight
        values[node, k] = fraction * values[left, k] + (1 - fraction) * values[left + 1, k]


@inline
def constrain_node(booster: BoosterState, node: int) -> None:
    """Clip the value of `node` to its monotonic bounds, and set the bounds of its children."""
    grower, values, nodes = booster.grower, booster.tree_buffer.leaf_values, booster.grower.nodes
    lower, upper, left = nodes[node].lower, nodes[node].upper, nodes[node].left
    values[node, 0] = min(max(values[node, 0], lower), upper)
    if left:
        nodes[left].lower = nodes[left + 1].lower = lower
        nodes[left].upper = nodes[left + 1].upper = upper
        direction = grower.params.monotonic[grower.splits.records[node].feature_index]
        middle = min(max((values[left, 0] + values[left + 1, 0]) / 2, lower), upper)
        if direction:
            nodes[left + (direction < 0)].upper = nodes[left + (direction > 0)].lower = middle


@kernel
def update_raw_scores(booster: BoosterState, rank: int) -> None:
    """Add the leaf values of the new tree to the raw scores of a shard."""
    grower, shard = booster.grower, booster.grower.shards[rank]
    values, raw_scores = booster.tree_buffer.leaf_values, booster.raw_scores[booster.output]
    # The rows of a leaf are sorted, so all leaves can update one chunk of rows before the next.
    for chunk_start in range(shard.start, shard.stop, UPDATE_CHUNK_ROWS):
        chunk_stop = chunk_start + UPDATE_CHUNK_ROWS
        for node in range(grower.n_nodes):
            for bag in range(0 if grower.nodes[node].left else 2):
                rows, value, ranges = shard.rows[bag], values[node, 0], shard.ranges[node]
                start, stop = ranges[2 * bag], ranges[2 * bag + 1]
                if chunk_stop < shard.stop:
                    stop = find_lower_bound(rows, start, stop, chunk_stop)
                    ranges[2 * bag] = stop
                for i in range(start, stop):
                    raw_scores[rows[i]] += value
