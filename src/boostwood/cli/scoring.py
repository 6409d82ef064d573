"""The evaluation metrics that the commands print.

They are computed without `sklearn.metrics`, whose import would add a third to the training time
of a small table. Only a `--metric` that is not in `METRICS` uses it.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import sklearn
from scipy.special import xlogy
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from boostwood.boosting.baseline_hazard import fit_proportional_hazards
from boostwood.cli.predictions import Output
from boostwood.cli.terminal import format_count, quote_value
from boostwood.losses.ndcg import QueryNdcg, compute_ndcg
from boostwood.metrics.brier_score import compute_integrated_brier_score
from boostwood.metrics.concordance import compute_concordance
from boostwood.model.survival_curves import SurvivalCurves

type Scores = dict[str, float]


class MetricInfo(NamedTuple):
    label: str
    description: str
    sign: int  # 1 if greater is better, -1 if less is better, and 0 if neither is.
    scorer: str | None = None  # scikit-learn's name.


# By the name that `--metric` and `--json` use.
METRICS = {
    "accuracy": MetricInfo("accuracy", "The fraction of rows classified correctly.", 1, "accuracy"),
    "auc": MetricInfo(
        "AUC", "The probability that a positive row is ranked above a negative row.", 1, "roc_auc"
    ),
    "log_loss": MetricInfo(
        "log loss", "The mean negative log probability of the true class.", -1, "neg_log_loss"
    ),
    "average_precision": MetricInfo(
        "average precision", "The area under the precision-recall curve.", 1
    ),
    "precision": MetricInfo(
        "precision", "The fraction of predicted positives that are correct.", 1
    ),
    "recall": MetricInfo("recall", "The fraction of positive rows that are predicted positive.", 1),
    "f1": MetricInfo("F1", "The harmonic mean of precision and recall.", 1),
    "deviance": MetricInfo("deviance", "The mean deviance of the model's loss.", -1),
    "d2": MetricInfo("D2", "The fraction of the baseline's deviance that is explained.", 1),
    "total_ratio": MetricInfo(
        "actual / predicted", "The ratio of the totals, which is ideally 1.", sign=0
    ),
    "pinball": MetricInfo("pinball loss", "The quantile loss, averaged over the quantiles.", -1),
    "coverage": MetricInfo("coverage", "The fraction of rows inside the predicted interval.", 0),
    "width": MetricInfo("interval width", "The mean width of the predicted intervals.", 0),
    "rmse": MetricInfo("RMSE", "The root mean squared error.", -1, "neg_root_mean_squared_error"),
    "mae": MetricInfo("MAE", "The mean absolute error.", -1, "neg_mean_absolute_error"),
    "r2": MetricInfo("R2", "The fraction of the variance that is explained.", 1, "r2"),
    "ndcg": MetricInfo("NDCG", "The gain of a query's first rows, relative to the ideal order.", 1),
    "concordance": MetricInfo(
        "concordance", "The fraction of pairs whose earlier event has the higher risk.", 1
    ),
    "brier_score": MetricInfo(
        "Brier score", "The squared error of the survival curves, averaged over time.", -1
    ),
}
BELOW_PREFIX = "below_"  # Followed by a quantile, it names the fraction of rows below it.
_DEVIANCES = {1.0: "Poisson", 2.0: "gamma"}


def get_metric(name: str) -> MetricInfo:
    """Return the metric of a key of `Scores`."""
    if name.startswith(BELOW_PREFIX):
        quantile = name.removeprefix(BELOW_PREFIX)
        description = "The fraction of rows at or below this predicted quantile."
        return MetricInfo(f"below quantile {quantile}", description, 0)
    return METRICS.get(name) or MetricInfo(name, "The scikit-learn scorer of this name.", 1, name)


def resolve_metric_name(text: str) -> str:
    """Return the key in `METRICS`, or else the scikit-learn scorer, that `--metric` names."""
    key = text.lower().replace("-", "_").replace(" ", "_")
    names = [name for name, metric in METRICS.items() if metric.sign]
    for name in names:
        if key in (name, METRICS[name].scorer):
            return name
    if key not in sklearn.metrics.get_scorer_names():
        raise ValueError(
            f"Unknown --metric {text!r}. Valid values are {', '.join(names)}, "
            "and the names of scikit-learn's scorers."
        )
    return key


class ThresholdCounts(NamedTuple):
    """The weight of the rows with a probability of at least each of the descending `thresholds`."""

    thresholds: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        return np.asarray(self.true_positives / (self.true_positives + self.false_positives))

    @property
    def recall(self) -> np.ndarray:
        return np.asarray(self.true_positives / self.true_positives[-1])

    @property
    def false_positive_rate(self) -> np.ndarray:
        return np.asarray(self.false_positives / self.false_positives[-1])


@dataclass(frozen=True)
class LabeledOutput:
    """An `Output` with the true values of its rows. `weights` are positive."""

    name: str  # of the target
    output: Output
    y_true: np.ndarray  # The result of `Output.encode_target`.
    weights: np.ndarray
    offsets: np.ndarray | None = None
    groups: np.ndarray | None = None  # The group index of each row. A ranker's output needs them.

    def compute_ndcg(self, top_k: int | None = None) -> QueryNdcg:
        """Return the NDCG of a ranker's output, by default with the ranker's `top_k`."""
        assert self.groups is not None and self.output.ndcg_params is not None
        top_k, gain = top_k or self.output.ndcg_params.top_k, self.output.ndcg_params.gain
        return compute_ndcg(self.y_true, self.output.y_pred, self.groups, self.weights, top_k, gain)

    def compute_mean(self, values: np.ndarray, mask: np.ndarray | None = None) -> float:
        """Return the weighted mean of `values`, over the rows in `mask` if it is given."""
        weights = self.weights if mask is None else self.weights * mask
        return float((values * weights).sum() / weights.sum())

    @cached_property
    def threshold_counts(self) -> ThresholdCounts | None:
        """The counts at each distinct probability, or None unless exactly two classes occur."""
        is_known, positive_index = self.y_true >= 0, self.output.positive_index
        is_positive, weights = self.y_true[is_known] == positive_index, self.weights[is_known]
        if not (self.output.is_binary and 0 < is_positive.sum() < len(is_positive)):
            return None
        probabilities = self.output.values[is_known, positive_index]
        order = np.argsort(-probabilities)
        probabilities, is_positive, weights = (
            values[order] for values in (probabilities, is_positive, weights)
        )
        is_last = np.append(probabilities[1:] != probabilities[:-1], True)
        sums = (np.cumsum(weights * mask)[is_last] for mask in (is_positive, ~is_positive))
        return ThresholdCounts(probabilities[is_last], *sums)

    def create_baseline(self, quantile: float | None = None) -> "LabeledOutput":
        """Return these rows with the best constant prediction, to which any offsets are added.

        It minimizes the model's loss, or the pinball loss of `quantile` if that is given.
        """
        output, y_true, weights = self.output, self.y_true, self.weights
        offsets = np.zeros(len(y_true)) if self.offsets is None else self.offsets
        quantiles = output.quantiles if quantile is None else [quantile]
        if output.survival_curves is not None:
            curves = fit_proportional_hazards(y_true, weights, offsets)
            values, output = offsets[:, None], replace(output, survival_curves=curves)
        elif output.classes is not None:
            counts = np.bincount(y_true[y_true >= 0], weights[y_true >= 0], len(output.classes))
            values = np.broadcast_to(counts / counts.sum(), output.values.shape)
        elif output.power is not None and (quantile is None or self.offsets is not None):
            scales = np.exp(offsets)
            rate = np.average(y_true / scales, weights=weights * scales ** (2 - output.power))
            values = rate * scales[:, None]
        elif quantiles:
            residuals = y_true - offsets
            constants = np.quantile(residuals, quantiles, weights=weights, method="inverted_cdf")
            values = offsets[:, None] + constants
        else:
            values = offsets[:, None] + self.compute_mean(y_true - offsets)
        return replace(self, output=replace(output, values=values, bounds=None))


def compute_scores(labeled: LabeledOutput, metric: str | None = None) -> Scores:
    """Return the metrics that fit the model's loss, and `metric` first. Omit undefined ones."""
    if labeled.output.ndcg_params is not None:  # No scikit-learn scorer applies.
        return {"ndcg": value} if math.isfinite(value := labeled.compute_ndcg().mean) else {}
    if labeled.output.survival_curves is not None:
        return _score_survival(labeled, labeled.output.survival_curves, metric)
    with np.errstate(all="ignore"):
        if labeled.output.classes is not None:
            scores = _score_classes(labeled)
        elif labeled.output.quantiles:
            scores = _score_quantiles(labeled)
            scores |= {k: v for k, v in _score_errors(labeled).items() if k == metric}
        else:
            scores = _score_deviance(labeled) | _score_errors(labeled)
        if (bounds := labeled.output.bounds) is not None:
            scores |= _score_intervals(labeled, *bounds.T)
    if metric is not None:
        is_builtin = metric in METRICS
        value = scores.get(metric, math.nan) if is_builtin else _call_scorer(labeled, metric)
        scores = {metric: value} | scores
    return {name: value for name, value in scores.items() if math.isfinite(value)}


def _score_classes(labeled: LabeledOutput) -> Scores:
    output, y_true, y_pred = labeled.output, labeled.y_true, labeled.output.y_pred
    likelihoods = np.maximum(output.values[np.arange(len(y_true)), y_true], 1e-15)
    scores = {"accuracy": labeled.compute_mean(y_pred == y_true)}
    log_loss = labeled.compute_mean(-np.log(likelihoods), y_true >= 0)
    if output.is_anomaly_score:  # It is not a probability.
        log_loss = math.nan
    if (counts := labeled.threshold_counts) is None:
        return scores | {"log_loss": log_loss}
    recalls, rates = (np.append(0, x) for x in (counts.recall, counts.false_positive_rate))
    is_positive, is_predicted = (y == output.positive_index for y in (y_true, y_pred))
    precision = labeled.compute_mean(is_positive, is_predicted & (y_true >= 0))
    recall = labeled.compute_mean(is_predicted, is_positive)
    return scores | {
        "auc": float(np.trapezoid(recalls, rates)),
        "log_loss": log_loss,
        "average_precision": float((np.diff(recalls) * counts.precision).sum()),
        "precision": precision if recall else 0.0,
        "recall": recall,
        "f1": 2 * precision * recall / (precision + recall) if recall else 0.0,
    }


def _score_survival(labeled: LabeledOutput, curves: SurvivalCurves, metric: str | None) -> Scores:
    y_true, risks, weights = labeled.y_true, labeled.output.y_pred, labeled.weights
    scores = {
        "concordance": compute_concordance(y_true, risks, weights),
        "brier_score": compute_integrated_brier_score(
            y_true, weights, partial(curves.predict_survival, risks)
        ),
    }
    names = sorted(scores, key=lambda name: name != metric)
    return {name: scores[name] for name in names if math.isfinite(scores[name])}


def _score_errors(labeled: LabeledOutput) -> Scores:
    y_true, errors = labeled.y_true, labeled.output.y_pred - labeled.y_true
    squared_error = labeled.compute_mean(errors**2)
    variance = labeled.compute_mean((y_true - labeled.compute_mean(y_true)) ** 2)
    return {
        "rmse": math.sqrt(squared_error),
        "mae": labeled.compute_mean(np.abs(errors)),
        "r2": 1 - squared_error / variance if variance and np.ptp(y_true) else math.nan,
    }


def _score_deviance(labeled: LabeledOutput) -> Scores:
    if (power := labeled.output.power) is None:
        return {}
    y_true, y_pred = labeled.y_true, labeled.output.y_pred
    deviance, baseline = (
        labeled.compute_mean(compute_deviances(y_true, values, power))
        for values in (y_pred, labeled.create_baseline().output.y_pred)
    )
    return {
        "deviance": deviance,
        "d2": float(1 - np.divide(deviance, baseline)),
        "total_ratio": float(np.divide(labeled.compute_mean(y_true), labeled.compute_mean(y_pred))),
    }


def compute_deviances(y_true: np.ndarray, y_pred: np.ndarray, power: float) -> np.ndarray:
    """Return the Tweedie deviance of each row, which is not finite outside its domain."""
    if power == 1:
        halves = xlogy(y_true, y_true) - xlogy(y_true, y_pred) - y_true + y_pred
    elif power == 2:
        halves = np.log(y_pred / y_true) + y_true / y_pred - 1
    else:
        low, high = 1 - power, 2 - power
        halves = y_true**high / (low * high) - y_true * y_pred**low / low + y_pred**high / high
    return np.asarray(2 * halves)


def compute_pinball_losses(
    y_true: np.ndarray, values: np.ndarray, quantiles: Sequence[float]
) -> np.ndarray:
    """Return the pinball loss of each row, averaged over `quantiles`: the columns of `values`."""
    residuals = y_true[:, None] - values
    return np.asarray((residuals * (np.array(quantiles) - (residuals < 0))).mean(axis=1))


def _score_quantiles(labeled: LabeledOutput) -> Scores:
    values, y_true = labeled.output.values, labeled.y_true
    scores = {
        "pinball": labeled.compute_mean(
            compute_pinball_losses(y_true, values, labeled.output.quantiles)
        )
    }
    if values.shape[1] > 1:
        scores |= _score_intervals(labeled, values[:, 0], values[:, -1])
    pairs = zip(labeled.output.quantiles, values.T, strict=True)
    return scores | {f"{BELOW_PREFIX}{q}": labeled.compute_mean(y_true <= v) for q, v in pairs}


def _score_intervals(labeled: LabeledOutput, lower: np.ndarray, upper: np.ndarray) -> Scores:
    is_inside = (lower <= labeled.y_true) & (labeled.y_true <= upper)
    return {
        "coverage": labeled.compute_mean(is_inside),
        "width": labeled.compute_mean(upper - lower),
    }


class _StoredRegressor(RegressorMixin, BaseEstimator):
    """Gives a scikit-learn scorer the stored predictions for the row indices that it passes."""

    def __init__(self, y_pred: np.ndarray) -> None:
        self.y_pred = y_pred

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.y_pred[rows])


class _StoredClassifier(ClassifierMixin, _StoredRegressor):
    def __init__(self, y_pred: np.ndarray, probabilities: np.ndarray) -> None:
        self.y_pred, self.probabilities = y_pred, probabilities
        self.classes_ = np.arange(probabilities.shape[1])

    def predict_proba(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.probabilities[rows])


def _call_scorer(labeled: LabeledOutput, name: str) -> float:
    """Return the value of a scikit-learn scorer, or NaN if it does not apply to the target."""
    output, y_true = labeled.output, labeled.y_true
    rows = np.flatnonzero((y_true >= 0) | (output.classes is None))
    if output.classes is None:
        estimator = _StoredRegressor(output.y_pred)
    elif output.positive_index == 1:
        estimator = _StoredClassifier(output.y_pred, output.values)
    else:  # For a scorer, the positive class is 1.
        estimator, y_true = _StoredClassifier(1 - output.y_pred, output.values[:, ::-1]), 1 - y_true
    weights = labeled.weights[rows]
    keywords = {"sample_weight": weights} if np.ptp(weights) else {}
    try:
        with warnings.catch_warnings(action="ignore"):
            return float(
                sklearn.metrics.get_scorer(name)(estimator, rows, y_true[rows], **keywords)
            )
    except (AttributeError, TypeError, ValueError):
        return math.nan


def format_score(value: float) -> str:
    """Format `value` with four decimals, unless its magnitude is below 0.001 or at least 1000."""
    if abs(value) >= 1000:
        return f"{value:.0f}"
    return f"{value:.4f}" if value == 0 or abs(value) >= 0.001 else f"{value:.3e}"


def describe_output(output: Output) -> str:
    """Return the settings that the scores depend on as a phrase, or an empty string."""
    if output.is_binary:
        threshold = 0.5 if output.threshold is None else output.threshold
        label = quote_value(output.class_names[output.positive_index])
        return f"positive class {label}, threshold {threshold:.4g}"
    if output.ndcg_params is not None:
        top_k, gain = output.ndcg_params
        return f"the first {format_count(top_k, 'position')}, {gain} gain"
    if output.nominal_coverage is not None:
        return f"nominal coverage {output.nominal_coverage:g}"
    return "" if output.power is None else _DEVIANCES.get(output.power, "Tweedie") + " deviance"
