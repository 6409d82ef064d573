"""The outputs of any estimator in one form: an `Output` for each target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from sklearn.base import is_classifier, is_outlier_detector

from boostwood.cli.job import JobOptions
from boostwood.cli.ranking import NdcgParams, get_ndcg_params
from boostwood.cli.readers.options import TaskName
from boostwood.cli.series import strip_name
from boostwood.cli.survival import create_survival_columns
from boostwood.cli.terminal import format_list, quote_value
from boostwood.estimators.base import Estimator
from boostwood.model.survival_curves import SurvivalCurves

DEFAULT_COVERAGE = 0.9
_TWEEDIE_POWERS = {"poisson": 1.0, "gamma": 2.0, "tweedie": 1.5}


@dataclass(frozen=True)
class Output:
    """The predictions for one target.

    `values` has a row for each input row. Its columns are the probabilities of `classes`, the
    predicted `quantiles`, or a single prediction. Without `has_probabilities`, the probabilities
    are one-hot. `bounds`, of shape (n_rows, 2), are intervals with the nominal `coverage`.
    """

    values: np.ndarray
    classes: pl.Series | None = None
    has_probabilities: bool = True
    positive_index: int = 1
    threshold: float | None = None  # The probability from which the positive class is predicted.
    quantiles: Sequence[float] = ()
    power: float | None = None  # The Tweedie power of the loss, if it is a deviance.
    bounds: np.ndarray | None = None
    coverage: float = DEFAULT_COVERAGE
    is_anomaly_score: bool = False  # If true, it replaces the positive class's probability.
    ndcg_params: NdcgParams | None = None  # Set if `values` are a ranker's scores.
    survival_curves: SurvivalCurves | None = None  # Set if `values` are risk scores.
    horizons: Sequence[float] = ()  # The times at which `to_columns` evaluates the curves.

    @property
    def class_names(self) -> list[str]:
        """The classes as strings, or an empty list for regression."""
        if self.is_anomaly_score:
            return ["inlier", "outlier"]
        return [] if self.classes is None else [*map(str, self.classes.to_list())]

    @property
    def is_binary(self) -> bool:
        return self.classes is not None and len(self.classes) == 2

    @property
    def nominal_coverage(self) -> float | None:
        """That of `bounds`, or of the interval between the outermost quantiles, or None."""
        if self.bounds is not None:
            return self.coverage
        return self.quantiles[-1] - self.quantiles[0] if len(self.quantiles) > 1 else None

    @property
    def y_pred(self) -> np.ndarray:
        """The predicted class indices or values. Of several quantiles, the most central."""
        if self.classes is None:
            return self.values[:, np.abs(np.subtract(self.quantiles or [0.5], 0.5)).argmin()]
        if self.threshold is None:
            return np.asarray(self.values.argmax(axis=1))
        is_positive = self.values[:, self.positive_index] >= self.threshold
        return np.where(is_positive, self.positive_index, 1 - self.positive_index)

    def encode_target(self, target: pl.Series) -> np.ndarray:
        """Return `target` as floats, or as indices into `classes` with -1 for an unknown label."""
        if self.classes is None:
            return target.cast(pl.Float64).to_numpy()
        return encode_labels(target, self.classes)

    def to_columns(self, suffix: str) -> list[pl.Series]:
        """Return the columns that `predict` writes. `suffix` identifies one of several targets."""
        if self.classes is not None:
            labels = self.classes.cast(pl.String).to_list() if self.has_probabilities else []
            names = [f"probability{suffix}_{label}" for label in labels]
            prediction = self.classes.gather(self.y_pred).alias(f"prediction{suffix}")
            if self.is_anomaly_score:
                return [prediction, pl.Series("anomaly_score", self.values[:, 1])]
            return [prediction, *map(pl.Series, names, self.values.T)]
        if self.survival_curves is not None:
            return create_survival_columns(self.y_pred, self.survival_curves, self.horizons)
        if len(self.quantiles) > 1:
            return [*map(pl.Series, (f"quantile_{q}" for q in self.quantiles), self.values.T)]
        bounds = [] if self.bounds is None else map(pl.Series, ("lower", "upper"), self.bounds.T)
        return [pl.Series(f"prediction{suffix}", self.y_pred), *bounds]


def concatenate_outputs(outputs: Sequence[Output]) -> Output:
    """Return the outputs for consecutive batches of one target as one."""
    bounds = [output.bounds for output in outputs if output.bounds is not None]
    values = np.concatenate([output.values for output in outputs])
    return replace(outputs[0], values=values, bounds=np.concatenate(bounds) if bounds else None)


def encode_labels(target: pl.Series, classes: pl.Series) -> np.ndarray:
    """Return the index of each label in `classes`, or -1."""
    # Numbers match by value, so that 1 equals 1.0, but two integers are never compared as floats.
    by_value = target.dtype.is_float() or (target.dtype.is_integer() and classes.dtype != pl.Int64)
    dtype, indices = pl.Float64 if by_value else pl.String, pl.Series(range(len(classes)))
    labels = strip_name(target).cast(dtype)
    return labels.replace_strict(classes.cast(dtype), indices, default=-1).to_numpy()


def find_positive_index(classes: pl.Series | TaskName, options: JobOptions) -> int:
    """Return the index of `--positive` in the sorted `classes`, which is 1 by default. For a task
    without classes, raise ValueError if an option requires them."""
    if options.positive is None and options.threshold is None:
        return 1
    if isinstance(classes, TaskName) or len(classes) != 2:
        option = "--positive" if options.threshold is None else "--threshold"
        task = f"is {classes}" if isinstance(classes, TaskName) else f"has {len(classes)} classes"
        raise ValueError(f"{option} requires two classes, but the task {task}.")
    if (label := options.positive) is None:
        return 1
    names = [*map(str, classes.to_list())]
    if label in names:
        return names.index(label)
    if (key := _normalize_label(label)) in (keys := [*map(_normalize_label, names)]):
        return keys.index(key)
    raise ValueError(f"--positive {quote_value(label)} is not among {format_list(names)}.")


def _normalize_label(label: str) -> str:
    return label.strip().casefold().removesuffix(".0")


def get_target_classes(estimator: Estimator) -> list[pl.Series]:
    """Return the classes of each target, or an empty list for a regressor."""
    if not is_classifier(estimator):
        return []
    if vars(estimator).get("multilabel_"):
        return [pl.Series([0, 1])] * len(estimator.classes_)
    classes = estimator.classes_
    return [pl.Series(x.tolist()) for x in (classes if isinstance(classes, list) else [classes])]


def get_tweedie_power(estimator: Estimator) -> float | None:
    """Return the Tweedie power of the estimator's loss, or None if that is not a deviance."""
    parameters = estimator.get_params(deep=False)
    if isinstance(power := parameters.get("tweedie_power"), int | float):
        return float(power)
    return _TWEEDIE_POWERS.get(str(parameters.get("loss", parameters.get("criterion"))))


def get_quantiles(estimator: Estimator) -> list[float]:
    """Return the quantiles that the estimator predicts, if its loss is the pinball loss."""
    parameters = estimator.get_params(deep=False)
    if parameters.get("loss") != "quantile":
        return []
    quantiles = parameters.get("quantile", parameters.get("alpha"))
    return [] if quantiles is None else [*map(float, np.ravel(quantiles))]


def has_intervals(estimator: Estimator) -> bool:
    """Return whether the estimator was fitted with `intervals=True`."""
    return "intervals_" in vars(estimator)


def predict_outputs(
    estimator: Estimator,
    features: pl.DataFrame,
    options: JobOptions,
    coverage: float | None = None,
    offset: np.ndarray | None = None,
) -> list[Output]:
    """Predict every target. `offset` is for an estimator that was fitted with that argument."""
    if not hasattr(estimator, "predict"):
        raise ValueError(f"A {type(estimator).__name__} has no predictions. Use it in Python.")
    if is_outlier_detector(estimator):
        scores = -estimator.score_samples(features)
        threshold = options.threshold or float(np.nextafter(-estimator.offset_, np.inf))
        values = np.column_stack([1 - scores, scores])
        return [Output(values, pl.Series([1, -1]), threshold=threshold, is_anomaly_score=True)]
    keywords = {} if offset is None else {"offset": offset}
    if not is_classifier(estimator):
        outputs = create_outputs(estimator, estimator.predict(features, **keywords), options)
        if not has_intervals(estimator):
            return outputs
        coverage = DEFAULT_COVERAGE if coverage is None else coverage
        bounds = estimator.predict_interval(features, coverage, **keywords)
        return [replace(outputs[0], bounds=bounds, coverage=coverage)]
    if not hasattr(estimator, "predict_proba"):  # Its availability can depend on the parameters.
        if options.threshold is not None:
            raise ValueError("--threshold requires a model that predicts probabilities.")
        labels = np.reshape(estimator.predict(features), (features.height, -1)).T
        pairs = zip(labels, get_target_classes(estimator), strict=True)
        one_hot = [1.0 * (y[:, None] == classes.to_numpy()) for y, classes in pairs]
        outputs = create_outputs(estimator, one_hot, options)
        return [replace(output, has_probabilities=False) for output in outputs]
    if isinstance(estimator.classes_, list) and "final_estimator_" in vars(estimator):
        # scikit-learn's multilabel stacking returns the probability that each label is absent.
        probabilities = estimator.final_estimator_.predict_proba(estimator.transform(features))
    else:
        probabilities = estimator.predict_proba(features, **keywords)
    return create_outputs(estimator, probabilities, options)


def create_outputs(
    estimator: Estimator, values: np.ndarray | list[np.ndarray], options: JobOptions
) -> list[Output]:
    """Split the result of a regressor's `predict` or a classifier's `predict_proba` by target."""
    if (curves := vars(estimator).get("survival_curves_")) is not None:
        options = replace(options, positive=None)  # It names the event, not a class.
        find_positive_index(TaskName.survival, options)
        return [Output(np.reshape(values, (-1, 1)), survival_curves=curves)]
    if not (target_classes := get_target_classes(estimator)):
        matrix, quantiles = np.reshape(values, (len(values), -1)), get_quantiles(estimator)
        parts = [matrix] if len(quantiles) > 1 else np.hsplit(matrix, matrix.shape[1])
        power, ndcg = get_tweedie_power(estimator), get_ndcg_params(estimator)
        find_positive_index(TaskName.regression if ndcg is None else TaskName.ranking, options)
        return [Output(part, quantiles=quantiles, power=power, ndcg_params=ndcg) for part in parts]
    if not isinstance(values, list):  # With several targets, it has a column for each label.
        is_single = len(target_classes) == 1
        values = [values] if is_single else [np.column_stack([1 - p, p]) for p in values.T]
    return [
        Output(part, classes, True, find_positive_index(classes, options), options.threshold)
        for part, classes in zip(values, target_classes, strict=True)
    ]
