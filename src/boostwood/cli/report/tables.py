"""The data of the report's tables."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from boostwood.cli.contributions import check_explainable, compute_contributions
from boostwood.cli.report.sampling import RowSubset
from boostwood.cli.scoring import (
    BELOW_PREFIX,
    LabeledOutput,
    compute_scores,
    format_score,
    get_metric,
)
from boostwood.estimators.base import Estimator
from boostwood.explain.formatting import format_value
from boostwood.plot.importance import compute_permutation_importances
from boostwood.plot.inputs import InputSample, select_largest
from boostwood.plot.text import format_number

_THRESHOLDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, *(k / 10 for k in range(1, 10)), 0.95, 0.99)
_MAX_CLASSES, _MAX_CLASS_PAIRS, _MAX_IMPORTANCES = 30, 6, 12
_MAX_PERMUTED_FEATURES, _MAX_PERMUTED_ROWS = 300, 60_000  # The rows are summed over the features.


class Score(NamedTuple):
    name: str
    value: str
    reference: str  # The baseline's score or the ideal value, with a word that says which.
    fails_baseline: bool  # Whether it is no better than the baseline.
    description: str


def build_scores(target: LabeledOutput, metric: str | None) -> list[Score]:
    """Return each metric with its baseline: the score of the best constant for the same rows."""
    output, baselines = target.output, compute_scores(target.create_baseline(), metric)
    if output.classes is None and not (
        output.quantiles or output.ndcg_params or output.survival_curves
    ):
        baselines["mae"] = compute_scores(target.create_baseline(quantile=0.5))["mae"]
    elif output.is_binary:  # Predicting that every row is positive is the best constant for these.
        rate = target.compute_mean(target.y_true == output.positive_index, target.y_true >= 0)
        baselines |= {"precision": rate, "f1": 2 * rate / (1 + rate), "recall": math.nan}
        baselines["accuracy"] = max(target.compute_mean(target.y_true == k) for k in (0, 1))
    nominal = {f"{BELOW_PREFIX}{q}": q for q in output.quantiles}
    nominal |= {"coverage": output.nominal_coverage or 0.0, "total_ratio": 1.0}
    scores = []
    for name, value in compute_scores(target, metric).items():
        label, description, sign, _ = get_metric(name)
        reference, baseline = "", baselines.get(name, math.nan)
        if name in nominal:
            reference = f"ideal {nominal[name]:g}"
        elif sign and not math.isnan(baseline):
            reference = (
                f"baseline {_format_score(round(baseline, 12) + 0.0 if sign > 0 else baseline)}"
            )
        description += {1: " Higher is better.", -1: " Lower is better.", 0: ""}[sign]
        fails_baseline = bool(sign) and sign * value <= sign * baseline
        label = {"R2": "R²", "D2": "D²"}.get(label, label)
        scores.append(Score(label, _format_score(value), reference, fails_baseline, description))
    return scores


def _format_score(value: float) -> str:
    return format_number(value) if abs(value) >= 1000 else format_score(value)


def build_confusion_matrix(target: LabeledOutput) -> dict[str, object]:
    """Return the confusion matrix of the most frequent classes, and the most frequent errors."""
    names, is_known = target.output.class_names, target.y_true >= 0
    y_true, y_pred, weights = (
        x[is_known] for x in (target.y_true, target.output.y_pred, target.weights)
    )
    pairs, pair_indices = np.unique(y_true * len(names) + y_pred, return_inverse=True)
    sizes = np.bincount(pair_indices, weights).tolist()
    counts = {divmod(pair, len(names)): n for pair, n in zip(pairs, sizes, strict=True)}
    totals = np.bincount(y_true, weights, len(names))
    selected = sorted(select_largest(totals, _MAX_CLASSES))
    rows = [
        {"name": names[i], "total": totals[i], "counts": [counts.get((i, j), 0) for j in selected]}
        for i in selected
    ]
    errors = [(names[i], names[j], n, n / totals[i]) for (i, j), n in counts.items() if i != j]
    return {
        "rows": rows,
        "is_numbered": len(names) > 2 and max(len(names[i]) for i in selected) * len(rows) > 60,
        "errors": sorted(errors, key=lambda error: -error[2])[:_MAX_CLASS_PAIRS],
    }


def build_threshold_table(target: LabeledOutput) -> list[dict[str, float]]:
    """Return the metrics at the model's threshold, and at round ones that select different rows."""
    if (counts := target.threshold_counts) is None or not target.output.has_probabilities:
        return []
    current, rows = target.output.threshold or 0.5, []
    totals = counts.true_positives + counts.false_positives
    previous_index = -1
    for threshold in sorted({*_THRESHOLDS, current}, reverse=True):
        index = int(np.searchsorted(-counts.thresholds, -threshold, side="right")) - 1
        is_redundant = index == previous_index or totals[index] > 0.98 * totals[-1]
        previous_index = index
        if index >= 0 and (threshold == current or not is_redundant):
            precision, recall = counts.precision[index], counts.recall[index]
            rows.append(
                {
                    "threshold": threshold,
                    "is_current": threshold == current,
                    "selected": totals[index] / totals[-1],
                    "precision": precision,
                    "recall": recall,
                    "false_positive_rate": counts.false_positive_rate[index],
                    "f1": 2 * precision * recall / (precision + recall) if recall else 0.0,
                    "lift": precision / counts.precision[-1],
                }
            )
    return rows


class Importances(NamedTuple):
    description: str
    feature_indices: list[int]  # In descending order of importance.
    values: list[float]
    labels: list[str]


def build_importances(
    estimator: Estimator, targets: Sequence[LabeledOutput], sample: RowSubset
) -> Importances | None:
    """Return gain importances, or else permutation importances, or None if neither applies."""
    values = gains = getattr(estimator, "feature_importances_", None)
    description = "Each column's fraction of the total split gain in training."
    if values is None:
        if sample.features.width > _MAX_PERMUTED_FEATURES or len(targets) > 1:
            return None
        sample = sample.select_first(_MAX_PERMUTED_ROWS // sample.features.width)
        y_true = targets[0].y_true[sample.indices]
        inputs = InputSample(estimator, sample.features)
        metric, values = compute_permutation_importances(inputs, y_true)
        description = f"The increase in {metric} on {len(y_true):,} rows when a column is shuffled."
    indices = [j for j in select_largest(values, _MAX_IMPORTANCES).tolist() if values[j] > 0]
    labels = [format_number(x) if gains is None else f"{x:.1%}" for x in values[indices]]
    return Importances(description, indices, values[indices].tolist(), labels)


def build_worst_rows(
    estimator: Estimator,
    target: LabeledOutput,
    worst: RowSubset,
    row_numbers: pl.Series,
    top_features: list[int],
) -> dict[str, object]:
    """Return the `worst` rows with their largest SHAP values, or else with their `top_features`."""
    features, rows = worst.features, []
    contributions = _format_contributions(estimator, target, worst) if len(worst.indices) else None
    y_pred = target.output.y_pred
    for i, index in enumerate(worst.indices.tolist()):
        values = [
            (f"{features.columns[j]} = {format_value(features[i, j])}", "")
            for j in top_features[:3]
        ]
        row = {"number": row_numbers[index], **_format_prediction(target, index, y_pred[index])}
        rows.append(row | {"features": contributions[i] if contributions else values})
    return {"rows": rows, "has_shap_values": contributions is not None}


def _format_prediction(target: LabeledOutput, index: int, y_pred: float) -> dict[str, str]:
    y_true, values = target.y_true[index], target.output.values[index]
    if names := target.output.class_names:
        detail = f"probability {values[int(y_pred)]:.1%}"
        if target.output.is_anomaly_score:
            detail = f"anomaly score {values[1]:.3f}"
        return {"actual": names[y_true], "predicted": names[int(y_pred)], "detail": detail}
    actual = format_number(y_true) if abs(y_true) >= 1e4 else format_value(float(y_true))
    if (curves := target.output.survival_curves) is not None:
        probability = 1 - curves.predict_survival(values, y_true)[0]
        predicted = f"risk {format_number(y_pred)}"
        detail = f"probability {probability:.2%} by then"
        return {"actual": f"event at {actual}", "predicted": predicted, "detail": detail}
    texts = [format_number(x) if abs(x) >= 1e4 else format_value(float(x), 5) for x in values]
    if len(texts) > 1:
        return {"actual": actual, "predicted": f"{texts[0]} to {texts[-1]}", "detail": ""}
    detail = f"error {format_number(y_pred - y_true, '+')}"
    return {"actual": actual, "predicted": texts[0], "detail": detail}


def _format_contributions(
    estimator: Estimator, target: LabeledOutput, subset: RowSubset
) -> list[list[tuple[str, str]]] | None:
    """Return (feature value, SHAP value) pairs for each row, or None if there are none."""
    try:
        check_explainable(estimator)
    except ValueError:
        return None
    predictions = target.output.to_columns("")[0][subset.indices]
    table = compute_contributions(estimator, subset.features, predictions)
    pairs = (zip(row[::2], row[1::2], strict=True) for row in table.rows())
    return [[(text, format_number(value, "+")) for text, value in row if text] for row in pairs]
