"""The steps that compute the gradients and the loss sums of a booster with scalar leaves."""

import numpy as np

from boostwood._jit.decorators import helper, inline, kernel
from boostwood._jit.math import exp, log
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
from boostwood.boosting.state import (
    LOSS_MAXIMA,
    LOSS_SUMS,
    BoosterState,
    is_out_of_bag,
    load_validation_mask,
    load_weights,
)
from boostwood.losses.dispatch import compute_loss_terms
from boostwood.tree.cpu.gradients import BLOCK, get_abs_bits, quantize_gradients, reset_shard


@inline
def compute_gradients(booster: BoosterState, row: int) -> tuple[Vector, Vector]:
    """Return eight rows' weighted negative gradients and hessians for the current output.

    An out-of-bag row has a hessian of -1.
    """
    output, external = booster.output, booster.external_gradients
    if len(external):
        negative_gradient = load(external[output], row, 8)
        hessian = load(external[len(booster.raw_scores) + output], row, 8)
    else:
        y_true, raw_score = load(booster.target, row, 8), load(booster.raw_scores[output], row, 8)
        if len(booster.log_sum_exp):
            y_true = where(y_true == output, 1.0, 0.0)
            raw_score = raw_score - load(booster.log_sum_exp, row, 8)
        _, negative_gradient, hessian = compute_loss_terms(
            booster.loss_index, booster.loss_parameter, y_true, raw_score
        )
    weight = load_weights(booster, row)
    weighted_hessian = hessian * weight if booster.uses_hessian else weight
    return negative_gradient * weight, where(is_out_of_bag(booster, row), -1.0, weighted_hessian)


@kernel
def quantize_shard_gradients(booster: BoosterState, rank: int) -> None:
    """Compute and quantize the gradients of a shard for the current output."""
    shard = booster.grower.shards[rank]
    gradients, hessians = allocate_local(np.float64, BLOCK), allocate_local(np.float64, BLOCK)
    reset_shard(shard)
    for start in range(shard.start, shard.stop, BLOCK):
        n_rows = min(BLOCK, shard.stop - start)
        for i in range(0, n_rows, 8):
            negative_gradient, hessian = compute_gradients(booster, start + i)
            store(gradients, i, negative_gradient)
            store(hessians, i, hessian)
        quantize_gradients(booster.grower.gradients, shard, start, n_rows, gradients, hessians)


@helper
def _normalize_scores(booster: BoosterState, row: int) -> Vector:
    """Set `log_sum_exp` for eight rows, and return the log-probabilities of their true classes."""
    raw_scores, y_true = booster.raw_scores, load(booster.target, row, 8)
    max_score = true_score = load(raw_scores[0], row, 8)
    for k in range(1, len(raw_scores)):
        score = load(raw_scores[k], row, 8)
        max_score, true_score = maximum(max_score, score), where(y_true == k, score, true_score)
    exp_sum = splat(0.0, 8)
    for k in range(len(raw_scores)):
        exp_sum += exp(load(raw_scores[k], row, 8) - max_score)
    log_sum_exp = max_score + log(exp_sum)
    store(booster.log_sum_exp, row, log_sum_exp)
    return true_score - log_sum_exp


@inline
def compute_losses(booster: BoosterState, row: int) -> Vector:
    """Return the unweighted losses of eight rows."""
    is_softmax, y_true = len(booster.log_sum_exp) > 0, load(booster.target, row, 8)
    score = _normalize_scores(booster, row) if is_softmax else load(booster.raw_scores[0], row, 8)
    return compute_loss_terms(booster.loss_index, booster.loss_parameter, y_true, score)[0]


@helper
def accumulate_losses(
    booster: BoosterState, sums: np.ndarray, start: int, n_rows: int, losses: np.ndarray
) -> None:
    """Add the weighted `losses` of a block to `sums`, which has the layout of `loss_sums[0]`."""
    train_scale, validation_scale = booster.loss_scales[0], booster.loss_scales[1]
    total_sum = validation_sum = train_max = validation_max = splat(0, 8)
    for i in range(0, n_rows, 8):
        loss = load(losses, i, 8) * load_weights(booster, start + i)
        loss = where(iota(np.int64, 8) < n_rows - i, loss, 0.0)
        is_validation = load_validation_mask(booster, start + i)
        fixed = convert(where(is_validation, loss * validation_scale, loss * train_scale), np.int64)
        total_sum += fixed
        validation_sum += where(is_validation, fixed, 0)
        train_max = maximum(train_max, where(is_validation, 0, get_abs_bits(loss)))
        validation_max = maximum(validation_max, where(is_validation, get_abs_bits(loss), 0))
    sums[LOSS_SUMS] += reduce_sum(total_sum - validation_sum)
    sums[LOSS_SUMS + 1] += reduce_sum(validation_sum)
    sums[LOSS_MAXIMA] = max(sums[LOSS_MAXIMA], reduce_max(train_max))
    sums[LOSS_MAXIMA + 1] = max(sums[LOSS_MAXIMA + 1], reduce_max(validation_max))


@kernel
def compute_loss_sums(booster: BoosterState, rank: int) -> None:
    """Add the losses of a shard to `loss_sums[rank]`."""
    shard, losses = booster.grower.shards[rank], allocate_local(np.float64, BLOCK)
    for start in range(shard.start, shard.stop, BLOCK):
        n_rows = min(BLOCK, shard.stop - start)
        for row in range(start, start + n_rows, 8):
            store(losses, row - start, compute_losses(booster, row))
        accumulate_losses(booster, booster.loss_sums[rank], start, n_rows, losses)
