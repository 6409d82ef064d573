"""The largest SHAP contributions of each row, for `predict --explain` and the report."""

import numpy as np
import polars as pl
from sklearn.base import is_classifier, is_outlier_detector

from boostwood.cli.series import strip_name
from boostwood.estimators.base import Estimator
from boostwood.explain.formatting import format_value

N_CONTRIBUTIONS = 3
_BATCH_SHAP_VALUES = 4_000_000


def check_explainable(estimator: Estimator) -> None:
    """Raise ValueError unless `estimator` has SHAP values and a single target."""
    try:
        model = estimator._to_additive_model()
    except TypeError as error:
        raise ValueError(f"--explain is not supported. {error}") from None
    if model.n_targets > 1 or (model.sorts_outputs and model.n_outputs > 1):
        raise ValueError("--explain does not support multiple targets. Use explain() in Python.")


def compute_contributions(
    estimator: Estimator, features: pl.DataFrame, predictions: pl.Series
) -> pl.DataFrame:
    """Return the columns `reason_N` and `effect_N` for the largest SHAP values of each row.

    `reason_N` is a feature and its value. `effect_N` is its contribution to the prediction, or to
    the raw score of the predicted class. Both are null where the contribution is zero.
    """
    shape = features.height, min(N_CONTRIBUTIONS, features.width)
    feature_indices, effects = np.empty(shape, np.intp), np.empty(shape)
    n_outputs = len(estimator.classes_) if is_classifier(estimator) else 1
    batch_size = max(1, _BATCH_SHAP_VALUES // (features.width * n_outputs))
    for start in range(0, features.height, batch_size):
        rows = slice(start, start + batch_size)
        values = _compute_shap_values(estimator, features[rows], predictions[rows])
        feature_indices[rows] = np.argsort(-np.abs(values), axis=1, kind="stable")[:, : shape[1]]
        effects[rows] = np.take_along_axis(values, feature_indices[rows], axis=1)
    feature_indices[effects == 0], effects[effects == 0] = -1, np.nan
    columns = {}
    for rank in range(shape[1]):
        columns[f"reason_{rank + 1}"] = _format_feature_values(features, feature_indices[:, rank])
        columns[f"effect_{rank + 1}"] = pl.Series(effects[:, rank], nan_to_null=True)
    return pl.DataFrame(columns)


def _compute_shap_values(
    estimator: Estimator, features: pl.DataFrame, predictions: pl.Series
) -> np.ndarray:
    """Return SHAP values of shape [row, feature]; for a classifier, of the predicted class."""
    values = estimator.explain(features).values
    if is_outlier_detector(estimator):  # A longer path lowers the anomaly score.
        return -values
    if not is_classifier(estimator):
        return values.reshape(features.shape)
    classes = estimator.classes_.tolist()
    class_indices = predictions.replace_strict(classes, range(len(classes))).to_numpy()
    if values.ndim == 2:  # A binary classifier explains the raw score of its second class.
        return np.where(class_indices[:, None] == 1, values, -values)
    return values[np.arange(len(values)), :, class_indices]


def _format_feature_values(features: pl.DataFrame, feature_indices: np.ndarray) -> pl.Series:
    """Return "name = value" for one feature per row, and null where its index is -1."""
    labels = np.full(len(feature_indices), None, object)
    for index in np.unique(feature_indices[feature_indices >= 0]).tolist():
        rows = np.flatnonzero(feature_indices == index)
        values = strip_name(features.to_series(index)).gather(rows)
        name, digits = features.columns[index], 7 if values.dtype == pl.Float32 else 15
        values = values.fill_nan(None) if values.dtype.is_float() else values
        labels[rows] = [
            f"{name} is missing" if value is None else f"{name} = {format_value(value, digits)}"
            for value in values.to_list()
        ]
    return pl.Series(labels.tolist(), dtype=pl.String)
