"""`BoosterState`, the argument of the boosting kernels on both devices, and its row accessors."""

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.math import mix_seed
from boostwood._jit.struct import UNSET, Bytes, Floats, Floats2D, Int32s, Int64s, Int64s2D, Struct
from boostwood._jit.vector import Vector, convert, iota, load, splat
from boostwood.tree.cpu.state import Grower
from boostwood.tree.cpu.tree_buffer import TreeBuffer

NEWTON_UPDATE, QUANTILE_UPDATE, HUBER_UPDATE = range(3)
LEAF_UPDATES = {"newton": NEWTON_UPDATE, "quantile": QUANTILE_UPDATE, "huber": HUBER_UPDATE}

# Offsets in a row of `loss_sums`. Each has an entry for the training rows, then one for the
# validation rows.
LOSS_SUMS, LOSS_MAXIMA = 0, 2


class BoosterState(Struct):
    """Per-row arrays are padded, so that a vector of eight rows can start at any row.

    `BoostConfig` describes the hyperparameters.
    """

    grower: Grower
    tree_buffer: TreeBuffer
    loss_index: int  # for `compute_loss_terms`
    loss_parameter: float
    leaf_update: int
    target: Floats
    raw_scores: Floats2D  # [output, row], or [row, output] with vector leaves
    weights: Floats = UNSET  # all 1 if empty
    validation_mask: Bytes = UNSET
    global_row_indices: Int32s = UNSET  # only in distributed training
    # Only for a loss that is not compiled: each output's negative gradients, then the hessians.
    external_gradients: Floats2D = UNSET
    log_sum_exp: Floats = UNSET  # only for a softmax with scalar leaves; set once per iteration
    uses_hessian: bool = True
    learning_rate: float = 1.0
    learning_rate_increment: float = 0.0
    max_learning_rate: float = np.inf
    full_scan_interval: int = 0
    subsample: float = 1.0
    max_delta_step: float = np.inf
    n_trees_per_iteration: int = 1
    seed: int = 0
    iteration: int = 0
    output: int = 0  # of the current tree
    quantization_scales: Floats2D  # [output, gradient or hessian], from the previous iteration
    # With class parallelism: the address of each thread's state, and the outputs of that state.
    thread_states: Int64s = UNSET
    first_output: int = 0
    output_stride: int = 1
    loss_history: Floats2D = UNSET  # weighted loss sums by [iteration, training or validation]
    loss_sums: Int64s2D = UNSET  # by shard, in fixed point
    loss_scales: Floats = UNSET  # of that fixed point
    scratch_buffer: Floats2D = UNSET  # for `leaf_step`; with vector leaves, the residuals
    # Only with vector leaves.
    sketch_directions: Floats2D = UNSET  # by thread
    leaf_sums: Int64s2D = UNSET  # by node: the gradient sums, then the hessian sums
    ccp_alpha: float = 0.0  # for `prune_tree`
    # The addresses of compiled steps.
    iterations_step: int = 0
    class_step: int = 0
    grow_step: int = 0
    append_step: int = 0
    gradient_step: int = 0
    loss_step: int = 0  # optional
    leaf_step: int = 0  # optional; replaces the grower's leaf values
    pruned_leaf_step: int = 0  # optional; the leaf step that `prune_tree` calls
    update_step: int = 0


@inline
def get_weight(booster: BoosterState, row: int) -> float:
    return booster.weights[row] if len(booster.weights) else 1.0


@inline
def load_weights(booster: BoosterState, row: int) -> Vector:
    return load(booster.weights, row, 8) if len(booster.weights) else splat(1.0, 8)


@inline
def load_validation_mask(booster: BoosterState, row: int) -> Vector:
    mask = booster.validation_mask
    return (load(mask, row, 8) if len(mask) else splat(np.uint8(0), 8)) > 0


@inline
def is_out_of_bag(booster: BoosterState, row: int) -> Vector:
    """Return which of eight rows are validation rows, or are not sampled in this iteration."""
    result = load_validation_mask(booster, row)
    if booster.subsample < 1.0:
        row_indices = iota(np.int64, 8) + row
        if len(booster.global_row_indices):
            row_indices = convert(load(booster.global_row_indices, row, 8), np.int64)
        random_bits = mix_seed(mix_seed(booster.seed, booster.iteration), row_indices)
        result |= random_bits >> 1 >= np.int64(booster.subsample * 2.0**62)
    return result
