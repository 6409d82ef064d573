"""The rule by which a binary classifier selects a label, if not by the greater probability."""

import numpy as np

from boostwood.data.types import Array

# The index of the positive class, and the probability from which it is predicted.
type DecisionThreshold = tuple[int, float]


def apply_threshold(probabilities: Array, threshold: DecisionThreshold) -> Array:
    """Return the predicted class index of each row of `probabilities`, which has two columns."""
    positive_index, min_probability = threshold
    is_positive = probabilities[:, positive_index] >= min_probability
    return np.where(is_positive, positive_index, 1 - positive_index)
