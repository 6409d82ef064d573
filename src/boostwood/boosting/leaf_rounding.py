"""Rounding of vector leaves, whose values would otherwise be most of a saved model."""

from dataclasses import replace

import numpy as np

from boostwood.model.trees import Trees

# The low five bytes become 0, which a model file compresses to nothing. The relative error, at
# most 1.3e-4, is far below the sampling error of a leaf.
DROPPED_BITS = 40


def round_leaf_values(trees: Trees) -> Trees:
    """Return `trees` with rounded leaves, and with each split at the weighted mean of its children.

    The mean has the operation order of `io.tree_encoding`, which then stores no residual for it.
    """
    bits = trees.values.view(np.int64) + (1 << DROPPED_BITS - 1)
    bits &= -1 << DROPPED_BITS
    values, weights = bits.view(np.float64), trees.nodes["weight"]
    left_children = trees.find_left_children()
    for splits in reversed(trees.list_splits_by_depth()):
        left, right = left_children[splits], left_children[splits] + 1
        fractions = weights[right] / (weights[left] + weights[right])
        values[splits] = values[left] + fractions[:, None] * (values[right] - values[left])
    return replace(trees, values=values)
