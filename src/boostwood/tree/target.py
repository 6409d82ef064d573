"""The target of a decision tree, in one representation for classification and regression."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.utils import compute_sample_weight

from boostwood.data.types import Array, ClassWeightLike


@dataclass(frozen=True)
class TreeTarget:
    """A leaf holds `n_values` values: the mean of each output, or its class fractions."""

    # int32, equal for rows with equal targets. For single-output classification, the class index.
    labels: Array
    values: Array  # [value, row]; empty for single-output classification
    n_values: int
    n_outputs: int
    is_classification: bool

    def get_class_indices(self, classes: Sequence[Array]) -> Array:
        """Return the class indices as [output, row], given the class labels of each output."""
        if self.n_outputs == 1:
            return self.labels[None]
        indicators = np.split(self.values, np.cumsum([len(labels) for labels in classes[:-1]]))
        return np.array([indicator.argmax(axis=0) for indicator in indicators])

    def compute_class_weights(
        self, class_weight: ClassWeightLike, classes: Sequence[Array]
    ) -> Array:
        """Return the weight that `class_weight` gives each row."""
        y = list(map(np.take, classes, self.get_class_indices(classes)))
        if len({labels.dtype for labels in classes}) > 1:
            y = [column.astype(object) for column in y]
        weights: Array = compute_sample_weight(class_weight, np.column_stack(y))
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise ValueError(
                f"class_weight must be finite, non-negative and not all zero, got {class_weight!r}."
            )
        return weights


def create_class_target(class_indices: Sequence[Array], n_classes: Sequence[int]) -> TreeTarget:
    """Create a target from the class indices and the class count of each output."""
    if len(class_indices) == 1:
        labels = np.ascontiguousarray(class_indices[0], np.int32)
        return TreeTarget(labels, np.empty((0, 0)), int(n_classes[0]), 1, True)
    outputs = zip(class_indices, n_classes, strict=True)
    indicators = [indices == np.arange(count)[:, None] for indices, count in outputs]
    values = np.concatenate(indicators).astype(np.float64)
    return TreeTarget(_label_rows(class_indices), values, len(values), len(class_indices), True)


def create_regression_target(y: Array) -> TreeTarget:
    """Create a target from values of shape [row] or [row, output]."""
    values = np.ascontiguousarray(y.reshape(len(y), -1).T, np.float64)
    return TreeTarget(_label_rows(list(values)), values, len(values), len(values), False)


def _label_rows(columns: Sequence[Array]) -> Array:
    labels = np.unique(columns[0], return_inverse=True)[1]
    for column in columns[1:]:
        values, codes = np.unique(column, return_inverse=True)
        labels = np.unique(labels * len(values) + codes, return_inverse=True)[1]
    return labels.astype(np.int32)
