"""The penalty on splits of many categories.

Sorted by their means, n uninformative categories gain about n times the variance of a row, whereas
a numeric feature gains a few times that variance. Without a penalty of that size, such a feature
would displace informative ones.
"""

import numpy as np

from boostwood._jit.decorators import helper, inline
from boostwood._jit.native import clear_range
from boostwood.tree.cpu.classes import FIRST_CLASS
from boostwood.tree.cpu.gradients import IN_BAG
from boostwood.tree.cpu.state import Grower, Scratch
from boostwood.tree.params import SQUARED_ERROR

VARIANCE_ROWS = 2048  # a sample of a node's rows, to estimate its variance


@inline
def _add_squares(grower: Grower, scratch: Scratch, node: int, row: int) -> float:
    """Add the row's squared residuals to `scratch.squares`, and return its hessian."""
    gradients, current_node = grower.gradients, grower.nodes[node]
    hessian = np.float64(gradients.values[row, gradients.hessian_lane] >> gradients.hessian_shift)
    for k in range(current_node.n_outputs):
        if gradients.one_hot:
            label = k if grower.n_outputs else scratch.lane_classes[FIRST_CLASS + k]
            gradient = hessian * (gradients.labels[row] == label)
        else:
            gradient = np.float64(gradients.values[row, gradients.hessian_lane + 1 + k])
        scratch.squares[k] += (gradient - grower.values[current_node.value_row, k] * hessian) ** 2
    return hessian


@helper
def _estimate_variance(grower: Grower, scratch: Scratch, node: int) -> float:
    """Return the expected gain of a random split, in the output by which categories are sorted.

    With two classes, both outputs gain equally.
    """
    squares, n_outputs = scratch.squares, grower.nodes[node].n_outputs
    clear_range(squares, 0, n_outputs)
    step, skip, hessian = grower.nodes[node].count // VARIANCE_ROWS + 1, 0, 0.0
    for rank in range(len(grower.shards)):
        shard = grower.shards[rank]
        offset = shard.ranges[node, 0] + skip
        while offset < shard.ranges[node, 1]:
            hessian += _add_squares(grower, scratch, node, shard.rows[IN_BAG, offset])
            offset += step
        skip = offset - shard.ranges[node, 1]
    total = greatest = 0.0
    for k in range(n_outputs):
        if grower.params.criterion != SQUARED_ERROR and squares[k]:
            squares[k] /= 2 * grower.values[grower.nodes[node].value_row, k]
        total, greatest = total + squares[k], max(greatest, squares[k])
    return min(total, 2 * greatest) / hessian


@inline
def count_penalized_categories(grower: Grower, n_categories: int) -> int:
    return max(n_categories - grower.params.n_unpenalized_categories, 0)


@inline
def compute_penalty(
    grower: Grower, scratch: Scratch, node: int, split: np.record, n_categories: int
) -> float:
    """Return the penalty of a split. `split` caches the node's variance for its other features."""
    n_penalized = count_penalized_categories(grower, n_categories)
    if n_penalized and grower.params.variance_penalty and split.variance < 0:
        split.variance = _estimate_variance(grower, scratch, node)
    return n_penalized * (grower.fixed_penalty + grower.params.variance_penalty * split.variance)
