"""The line search for leaves whose rows are on several workers. It is bit-identical to the kernel.

Quantiles use radix selection: one allreduce, of the weight below 255 candidate values in
each leaf, determines one byte of the result.
"""

from typing import NamedTuple

import numpy as np

from boostwood.boosting.cpu.line_search import FIXED_RANGE
from boostwood.boosting.state import HUBER_UPDATE, BoosterState
from boostwood.dask.communicator import Communicator
from boostwood.tree.cpu.gradients import IN_BAG

_SIGN_BIT = np.uint64(1 << 63)


class LeafRows(NamedTuple):
    """The local in-bag rows of a leaf, sorted by residual."""

    residuals: np.ndarray
    weights: np.ndarray


def search_leaf_values(
    communicator: Communicator, booster: BoosterState, nodes: np.ndarray
) -> np.ndarray:
    """Return the residual quantile, or the Huber step, of each leaf in `nodes`."""
    allreduce = communicator.allreduce_value
    leaves = [_read_leaf_rows(booster, node) for node in nodes.tolist()]
    weight_sums = allreduce(np.array([leaf.weights.sum() for leaf in leaves]), np.add)
    if not weight_sums.all():  # Subsampling selected no row in this iteration.
        return np.asarray(booster.tree_buffer.leaf_values[nodes, 0])
    if booster.leaf_update != HUBER_UPDATE:
        return _select_quantiles(communicator, leaves, booster.loss_parameter * weight_sums)
    medians = _select_quantiles(communicator, leaves, weight_sums / 2)
    deviations = [leaf.residuals - median for leaf, median in zip(leaves, medians, strict=True)]
    max_deviations = np.array([np.abs(values).max(initial=0.0) for values in deviations])
    bounds = np.minimum(allreduce(max_deviations, np.maximum), booster.loss_parameter)
    quantized_means = np.zeros(len(leaves), np.int64)
    for index in np.flatnonzero(bounds).tolist():
        clipped = np.clip(deviations[index], -bounds[index], bounds[index]) / bounds[index]
        terms = clipped * leaves[index].weights * (FIXED_RANGE / weight_sums[index])
        quantized_means[index] = terms.astype(np.int64).sum()
    return np.asarray(medians + allreduce(quantized_means, np.add) / FIXED_RANGE * bounds)


def _read_leaf_rows(booster: BoosterState, node: int) -> LeafRows:
    shards = booster.grower.shards
    rows = np.concatenate([shard.rows[IN_BAG, slice(*shard.ranges[node, :2])] for shard in shards])
    residuals = booster.target[rows] - booster.raw_scores[0, rows] + 0.0  # Turns -0.0 into 0.0.
    if "weights" not in booster:
        return LeafRows(np.sort(residuals), np.ones(len(rows)))
    order = np.argsort(residuals)
    return LeafRows(residuals[order], booster.weights[rows[order]])


def _select_quantiles(
    communicator: Communicator, leaves: list[LeafRows], target_weights: np.ndarray
) -> np.ndarray:
    """Return each leaf's smallest residual at which the cumulative weight reaches its target."""
    keys = [_convert_to_sort_keys(leaf.residuals) for leaf in leaves]
    cumulative_weights = [np.append(0.0, np.cumsum(leaf.weights)) for leaf in leaves]
    prefixes = np.zeros(len(leaves), np.uint64)
    for shift in np.arange(56, -1, -8).astype(np.uint64):
        candidates = prefixes[:, None] + (np.arange(1, 256, dtype=np.uint64) << shift)
        local_weights = [
            cumulative_weights[index][keys[index].searchsorted(candidates[index])]
            for index in range(len(leaves))
        ]
        weights_below = communicator.allreduce_value(np.array(local_weights), np.add)
        prefixes += (weights_below < target_weights[:, None]).sum(axis=1).astype(np.uint64) << shift
    return np.where(prefixes & _SIGN_BIT, prefixes ^ _SIGN_BIT, ~prefixes).view(np.float64)


def _convert_to_sort_keys(values: np.ndarray) -> np.ndarray:
    """Return unsigned integers with the same order as the float64 `values`."""
    bits = values.view(np.uint64)
    return np.where(bits & _SIGN_BIT, ~bits, bits | _SIGN_BIT)
