"""Classification accuracy, of predicted labels and of raw scores."""

import numpy as np
import sklearn

from boostwood.data.dataset import Dataset
from boostwood.data.scalars import convert_scalar
from boostwood.data.targets import encode_labels
from boostwood.data.types import Array, TargetLike, VectorLike
from boostwood.metrics.base import Predictions


def compute_accuracy(
    y_true: TargetLike, y_pred: Array, *, sample_weight: VectorLike | None = None
) -> float:
    """Return `accuracy_score`, also for the dates, bytes and objects that it rejects as labels."""
    if isinstance(y_pred, np.ndarray) and _needs_encoding(y_true, y_pred):
        classes, y_true = encode_labels(y_true, len(y_pred))
        class_indices = {convert_scalar(label): index for index, label in enumerate(classes)}
        predicted_classes, codes = encode_labels(y_pred)
        indices = [class_indices.get(convert_scalar(label), -1) for label in predicted_classes]
        y_pred = np.array(indices).take(codes)
    return float(sklearn.metrics.accuracy_score(y_true, y_pred, sample_weight=sample_weight))


def _needs_encoding(y_true: TargetLike, y_pred: Array) -> bool:
    """Return whether the labels are neither numbers nor strings, or numbers stored as objects."""
    if y_pred.dtype.kind in "biuf":
        return getattr(y_true, "dtype", None) == np.dtype(object) and np.asarray(y_true).ndim == 1
    is_vector = y_pred.ndim == 1 and len(y_pred) > 0
    return is_vector and y_pred.dtype.kind in "OSmM" and not isinstance(y_pred[0], str)


class Accuracy:
    """The weighted fraction of rows whose class has the highest raw score."""

    greater_is_better = True

    def compute_metric(self, dataset: Dataset, predictions: Predictions) -> float:
        rows, raw_scores, _ = predictions
        y_pred = raw_scores.argmax(axis=1) if raw_scores.shape[1] > 1 else raw_scores[:, 0] > 0
        weights = dataset.take_weights(rows)
        return float(np.average(dataset.target[rows].ravel() == y_pred, weights=weights))
