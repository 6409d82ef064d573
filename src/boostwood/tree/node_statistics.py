"""Node weights, values and impurities, recomputed from the rows in float64.

Quantized sums are precise enough to select splits. They do not reproduce the target of a pure leaf
exactly, and they round very small weights.
"""

import numpy as np

from boostwood._jit.decorators import kernel
from boostwood.data.types import Array
from boostwood.model.trees import LEAF, Trees
from boostwood.tree.target import TreeTarget


def compute_node_statistics(
    tree: Trees, leaves: Array, node_indices: Array, target: TreeTarget, weights: Array
) -> Array:
    """Fill in the node weights and the zero-initialized values of `tree`.

    Renumbers `leaves`, the leaf of each row, in place by `node_indices`. Returns the weighted
    squared error that remains in each leaf, or that each split removes.
    """
    nodes, values = tree.nodes, tree.values
    weight_sums, errors = np.zeros((2, len(nodes)))
    if len(target.values):
        sums = np.zeros_like(values)
        _compute_leaf_means(
            leaves, node_indices, target.values, weights, values, sums, weight_sums, errors
        )
    else:
        _compute_class_fractions(
            nodes, leaves, node_indices, target.labels, weights, values, weight_sums, errors
        )
    _merge_children(nodes, values, weight_sums, errors)
    return errors


@kernel
def _compute_class_fractions(
    nodes: Array,
    leaves: Array,
    node_indices: Array,
    labels: Array,
    weights: Array,
    values: Array,
    weight_sums: Array,
    errors: Array,
) -> None:
    for row in range(len(leaves)):
        leaves[row] = leaf = node_indices[np.uint32(leaves[row])]
        values[np.uint32(leaf), np.uint32(labels[row])] += weights[row]
    for node in range(len(values)):
        if nodes[node].feature_index != LEAF:
            continue
        weight = impurity = 0.0
        for k in range(values.shape[1]):
            weight += values[node, k]
        for k in range(values.shape[1]):
            values[node, k] /= weight
        for k in range(values.shape[1]):
            impurity += values[node, k] * (1 - values[node, k])
        weight_sums[node], errors[node] = weight, impurity * weight


@kernel
def _compute_leaf_means(
    leaves: Array,
    node_indices: Array,
    targets: Array,
    weights: Array,
    values: Array,
    sums: Array,
    weight_sums: Array,
    errors: Array,
) -> None:
    """Sum the deviations from one target of each leaf, which `values` holds until the last pass."""
    for row in range(len(leaves)):
        leaves[row] = leaf = node_indices[np.uint32(leaves[row])]
        for k in range(len(targets)):
            values[leaf, k] = targets[k, row] if weights[row] else values[leaf, k]
    for row in range(len(leaves)):
        leaf = np.uint32(leaves[row])
        weight_sums[leaf] += weights[row]
        for k in range(len(targets)):
            deviation = targets[k, row] - values[leaf, k]
            sums[leaf, k] += weights[row] * deviation
            errors[leaf] += weights[row] * deviation * deviation
    for node in range(len(values)):
        for k in range(len(targets) if weight_sums[node] else 0):
            shift = sums[node, k] / weight_sums[node]
            values[node, k] += shift
            errors[node] = max(errors[node] - shift * sums[node, k], 0.0)


@kernel
def _merge_children(nodes: Array, values: Array, weight_sums: Array, errors: Array) -> None:
    """Derive each split's statistics from its children.

    The file format repeats these exact operations and stores only the differences from them.
    """
    for node in range(len(nodes) - 1, -1, -1):
        if nodes[node].feature_index != LEAF:
            left, right = nodes[node].left, nodes[node].left + 1
            weight_sums[node] = weight_sums[left] + weight_sums[right]
            fraction, squared_distance = weight_sums[right] / weight_sums[node], 0.0
            for k in range(values.shape[1]):
                difference = values[right, k] - values[left, k]
                values[node, k] = values[left, k] + fraction * difference
                squared_distance += difference * difference
            errors[node] = squared_distance * fraction * weight_sums[left]
        nodes[node].weight = weight_sums[node]
