"""The steps of softmax boosting with one tree per iteration and a value per class in each leaf.

The tree is grown on a sketch: the residuals (negative gradients) projected on a few random
directions, drawn in each iteration. Each leaf then takes one Newton step per class, so an iteration
costs little more than for two classes. `raw_scores` and the residuals in `scratch_buffer` are
indexed by [row, class], and padded to a multiple of 8 classes.
"""

import numpy as np

from boostwood._jit.decorators import inline, kernel
from boostwood._jit.math import compute_abs, exp, log, mix_seed
from boostwood._jit.native import allocate_local
from boostwood._jit.vector import (
    Vector,
    convert,
    iota,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    splat,
    store,
    where,
)
from boostwood.boosting.cpu.gradients import accumulate_losses
from boostwood.boosting.state import BoosterState, get_weight, is_out_of_bag, load_weights
from boostwood.tree.cpu.gain import apply_soft_threshold
from boostwood.tree.cpu.gradients import BLOCK, IN_BAG, quantize_gradients, reset_shard

MAX_SKETCH_SIZE = 32
SKETCH_BUFFER_SIZE = BLOCK * MAX_SKETCH_SIZE
SUM_BITS = 62  # including those of the row count. Weights average 1, and residuals are below 1.
MIN_REGULARIZATION = 1e-30
PADDING_SCORE = -1e300  # the raw score of the padding classes, whose probability is negligible


@inline
def compute_residuals(
    booster: BoosterState, start: int, n_rows: int, losses: np.ndarray, scratch: np.ndarray
) -> None:
    """Store the residuals of `n_rows` rows from `start`, and write their losses to `losses`."""
    scores, residuals = booster.raw_scores, booster.scratch_buffer
    width, true_scores = scores.shape[1], scratch
    max_scores = exp_sums = losses  # Each replaces the previous content.
    # Separate short loops let the processor overlap the computations of many rows.
    for i in range(n_rows):
        maxima = splat(-np.inf, 8)
        for k in range(0, width, 8):
            maxima = maximum(maxima, load(scores[start + i], k, 8))
        max_scores[i] = reduce_max(maxima)
        true_scores[i] = scores[start + i, np.int64(booster.target[start + i])] - max_scores[i]
    for i in range(n_rows):
        for k in range(0, width, 8):
            score = maximum(load(scores[start + i], k, 8) - max_scores[i], -100.0)
            store(residuals[start + i], k, exp(score))
    for i in range(n_rows):
        sums, true_class = splat(0.0, 8), np.int64(booster.target[start + i])
        for k in range(0, width, 8):
            sums += load(residuals[start + i], k, 8)
        exp_sums[i] = reduce_sum(sums)
        for k in range(0, width, 8):
            probability = load(residuals[start + i], k, 8) * (1.0 / exp_sums[i])
            one_hot = where(iota(np.int64, 8) + k == true_class, 1.0, 0.0)
            store(residuals[start + i], k, one_hot - probability)
    for i in range(0, n_rows, 8):
        store(losses, i, log(load(exp_sums, i, 8)) - load(true_scores, i, 8))


@kernel
def compute_loss_sums(booster: BoosterState, rank: int) -> None:
    """Store the residuals of a shard, and add its losses to `loss_sums[rank]`."""
    shard = booster.grower.shards[rank]
    losses, scratch = allocate_local(np.float64, BLOCK), allocate_local(np.float64, BLOCK)
    for start in range(shard.start, shard.stop, BLOCK):
        n_rows = min(BLOCK, shard.stop - start)
        compute_residuals(booster, start, n_rows, losses, scratch)
        accumulate_losses(booster, booster.loss_sums[rank], start, n_rows, losses)


@inline
def draw_directions(booster: BoosterState, directions: np.ndarray) -> None:
    """Fill `directions`, by [direction, padded class], with approximately normal values.

    With at least as many directions as classes, they are the unit vectors.
    """
    n_directions, width = booster.grower.gradients.n_outputs, booster.scratch_buffer.shape[1]
    n_classes = booster.tree_buffer.values.shape[1]
    seed = mix_seed(mix_seed(booster.seed, booster.iteration), -1)
    for d in range(n_directions):
        for k in range(n_classes):
            bits = mix_seed(seed, d * width + k)
            uniform_sum = (bits & 0xFFFFF) + ((bits >> 20) & 0xFFFFF) + ((bits >> 40) & 0xFFFFF)
            value = uniform_sum / 2.0**19 - 3
            directions[d * width + k] = value if n_directions < n_classes else 1.0 * (d == k)


@inline
def project_residuals(
    booster: BoosterState,
    directions: np.ndarray,
    start: int,
    n_rows: int,
    gradients: np.ndarray,
    hessians: np.ndarray,
) -> None:
    """Fill in the weighted sketch of `n_rows` rows, in the layout of `quantize_gradients`.

    A row's hessian is the mean, over the directions, of the second derivative along them.
    """
    n_directions, residuals = booster.grower.gradients.n_outputs, booster.scratch_buffer
    width = residuals.shape[1]
    for i in range(n_rows):
        true_class, hessian = np.int64(booster.target[start + i]), 0.0
        for d in range(n_directions):
            first_moments = second_moments = splat(0.0, 8)
            for k in range(0, width, 8):
                direction = load(directions, d * width + k, 8) - directions[d * width + true_class]
                terms = load(residuals[start + i], k, 8) * direction
                first_moments += terms
                second_moments += terms * direction
            gradients[d * BLOCK + i] = gradient = reduce_sum(first_moments)
            hessian -= reduce_sum(second_moments) + gradient * gradient
        hessians[i] = max(hessian, 0.0) / n_directions
    for i in range(0, n_rows, 8):
        weight, out_of_bag = load_weights(booster, start + i), is_out_of_bag(booster, start + i)
        for d in range(n_directions):
            store(gradients, d * BLOCK + i, load(gradients, d * BLOCK + i, 8) * weight)
        store(hessians, i, where(out_of_bag, -1.0, load(hessians, i, 8) * weight))


@kernel
def quantize_shard_gradients(booster: BoosterState, rank: int) -> None:
    """Compute and quantize the sketch of a shard."""
    shard, directions = booster.grower.shards[rank], booster.sketch_directions[rank]
    gradients = allocate_local(np.float64, SKETCH_BUFFER_SIZE)
    hessians = allocate_local(np.float64, BLOCK)
    draw_directions(booster, directions)
    reset_shard(shard)
    for start in range(shard.start, shard.stop, BLOCK):
        n_rows = min(BLOCK, shard.stop - start)
        project_residuals(booster, directions, start, n_rows, gradients, hessians)
        quantize_gradients(booster.grower.gradients, shard, start, n_rows, gradients, hessians)


@inline
def _get_sum_scale(booster: BoosterState) -> float:
    return np.float64(1 << (SUM_BITS - booster.grower.gradients.count_bits))


@inline
def quantize_leaf_terms(booster: BoosterState, row: int, residual: Vector) -> tuple[Vector, Vector]:
    """Return a row's terms of its leaf's gradient sums and hessian sums."""
    gradient = residual * (get_weight(booster, row) * _get_sum_scale(booster))
    hessian = compute_abs(gradient) * (1.0 - compute_abs(residual))
    return convert(gradient, np.int64), convert(hessian, np.int64)


@inline
def compute_leaf_values(booster: BoosterState, gradient_sum: Vector, hessian_sum: Vector) -> Vector:
    params, scale = booster.grower.params, _get_sum_scale(booster)
    l1, l2 = params.l1_regularization, params.l2_regularization + MIN_REGULARIZATION
    numerator = apply_soft_threshold(convert(gradient_sum, np.float64), l1 * scale)
    return numerator / (convert(hessian_sum, np.float64) + l2 * scale)


@kernel
def set_leaf_values(booster: BoosterState, rank: int) -> None:
    """Set each leaf to its Newton steps, from fixed-point sums. Each leaf has one thread."""
    grower, values = booster.grower, booster.tree_buffer.leaf_values
    residuals, width, n_leaves = booster.scratch_buffer, values.shape[1], 0
    for node in range(grower.n_nodes):
        n_leaves += grower.nodes[node].left == 0
        if grower.nodes[node].left or n_leaves % grower.thread_pool.size != rank:
            continue
        for k in range(0, width, 8):
            gradient_sum = hessian_sum = splat(0, 8)
            for shard_index in range(len(grower.shards)):
                shard = grower.shards[shard_index]
                for i in range(shard.ranges[node, 0], shard.ranges[node, 1]):
                    row = shard.rows[IN_BAG, i]
                    terms = quantize_leaf_terms(booster, row, load(residuals[row], k, 8))
                    gradient_sum += terms[0]
                    hessian_sum += terms[1]
            store(booster.leaf_sums[node], k, gradient_sum)
            store(booster.leaf_sums[node], width + k, hessian_sum)
            store(values[node], k, compute_leaf_values(booster, gradient_sum, hessian_sum))


@kernel
def update_raw_scores(booster: BoosterState, rank: int) -> None:
    """Add the leaf values of the new tree to the raw scores of a shard."""
    grower, values = booster.grower, booster.tree_buffer.leaf_values
    shard = grower.shards[rank]
    for node in range(grower.n_nodes):
        for bag in range(0 if grower.nodes[node].left else 2):
            for i in range(shard.ranges[node, 2 * bag], shard.ranges[node, 2 * bag + 1]):
                scores = booster.raw_scores[shard.rows[bag, i]]
                for k in range(0, len(scores), 8):
                    store(scores, k, load(scores, k, 8) + load(values[node], k, 8))
