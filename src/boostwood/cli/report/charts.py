"""The charts of the report. Each is an inline SVG that fits the width of a phone."""

import io
import warnings
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import NamedTuple

import matplotlib.style
import numpy as np
import polars as pl
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import PredictionErrorDisplay

from boostwood import plot
from boostwood.cli.predictions import Output
from boostwood.cli.report.sampling import RowSubset
from boostwood.cli.scoring import (
    LabeledOutput,
    ThresholdCounts,
    compute_deviances,
    compute_pinball_losses,
)
from boostwood.cli.series import strip_name
from boostwood.data.columns import Column
from boostwood.data.survival_target import decode_survival_target
from boostwood.estimators.base import Estimator
from boostwood.plot import style
from boostwood.plot.inputs import predict_matrix
from boostwood.plot.learning_curves import SupportsStagedPredict, get_recorded_curves
from boostwood.plot.text import shorten_label

_RC_PARAMS = {
    "svg.fonttype": "none",  # The browser renders the text, with fonts that Matplotlib may lack.
    "svg.hashsalt": "boostwood",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": style.LIGHT_GRAY,
    "axes.formatter.limits": (-4, 7),
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], "#39424b"),
}
REFERENCE_LINE = {"color": style.GRAY, "linestyle": "--", "linewidth": 1}
_MAX_EFFECTS, _EFFECT_ROWS, _MAX_STAGED_OUTPUTS, _MAX_PERIODS = 6, 200, 12_000, 200
_CYCLES: dict[str, tuple[Callable[[pl.Series], pl.Series], timedelta]] = {
    "hour": (lambda times: times.dt.hour(), timedelta(hours=1)),
    "weekday": (lambda times: times.dt.weekday(), timedelta(days=1)),
}


class Chart(NamedTuple):
    title: str
    caption: str
    svg: Markup


def render_chart(title: str, caption: str, draw: Callable[..., object]) -> Chart:
    buffer = io.StringIO()
    with matplotlib.style.context(["default", _RC_PARAMS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((4.1, 3.1), layout="constrained")
        draw(ax=figure.add_subplot())
        metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(buffer, format="svg", dpi=200, metadata=metadata)
    # Matplotlib has escaped all text in the SVG.
    return Chart(title, caption, Markup("<svg" + buffer.getvalue().partition("<svg")[2]))


def _format_sample_size(target: LabeledOutput, n_rows: int) -> str:
    return f"Computed on a sample of {n_rows:,} rows." if n_rows < len(target.y_true) else ""


def render_error_charts(target: LabeledOutput, sample: RowSubset) -> list[Chart]:
    """Return calibration and threshold curves for a classifier, or else residual plots."""
    output = target.output
    if output.classes is not None:
        return _render_probability_charts(target) if output.has_probabilities else []
    y_true, y_pred, rows = target.y_true, output.y_pred, sample.indices
    display = PredictionErrorDisplay(y_true=y_true[rows], y_pred=y_pred[rows])
    sample_size = _format_sample_size(target, len(rows))
    if output.quantiles:
        quantile = min(output.quantiles, key=lambda q: abs(q - 0.5))
        sample_size += f" The prediction is quantile {quantile}."
        calibration = render_chart(
            "Quantile calibration",
            "On the dashed line, the fraction of rows below each prediction equals its quantile.",
            partial(_draw_quantile_calibration, target),
        )
    else:
        calibration = render_chart(
            "Lift by decile",
            "Rows are sorted by prediction. A good model is steep, and matches the actual means.",
            partial(_draw_deciles, target),
        )
    return [
        calibration,
        render_chart(
            "Actual vs. predicted",
            f"Points on the line have zero error. {sample_size}",
            partial(_draw_errors, display, "actual_vs_predicted", "actual"),
        ),
        render_chart(
            "Residuals",
            f"Points above the line are underpredicted. {sample_size}",
            partial(_draw_errors, display, "residual_vs_predicted", "actual minus predicted"),
        ),
        render_chart(
            "Residual distribution",
            "Computed on all rows, and clipped to the central 99%.",
            partial(_draw_histogram, y_true - y_pred),
        ),
    ]


def _draw_quantile_calibration(target: LabeledOutput, ax: Axes) -> None:
    fractions = [target.compute_mean(target.y_true <= values) for values in target.output.values.T]
    labels = "quantile", "fraction of rows below"
    draw_unit_curve(np.array(target.output.quantiles), np.array(fractions), labels, ax)
    ax.lines[-1].set_marker("o")


def _draw_deciles(target: LabeledOutput, ax: Axes) -> None:
    """Draw mean values by decile. With a log link and an offset, they are per unit of exposure."""
    y_pred, exposures, label = target.output.y_pred, np.ones(len(target.y_true)), "mean"
    if target.offsets is not None and target.output.power is not None:
        exposures, label = np.exp(target.offsets), "mean per unit of exposure"
    bins = assign_bins(y_pred / exposures, target.weights * exposures, 10)
    totals = np.bincount(bins, target.weights * exposures)
    means = [np.bincount(bins, target.weights * y) / totals for y in (target.y_true, y_pred)]
    _draw_comparison(np.arange(1, len(totals) + 1), means, "o", ax)
    ax.set(xticks=range(1, len(totals) + 1), xlabel="decile of the prediction")
    style.configure_numeric_axis(ax.yaxis, label)


def assign_bins(keys: np.ndarray, weights: np.ndarray, max_bins: int) -> np.ndarray:
    """Return the bin index of each row. Bins have similar weights, and hold equal keys together."""
    ranks = np.unique(keys, return_inverse=True)[1]
    sums = np.bincount(ranks, weights)
    bins = ((sums.cumsum() - sums / 2) / sums.sum() * max_bins).astype(np.intp)
    return np.unique(np.minimum(bins, max_bins - 1), return_inverse=True)[1][ranks]


def _draw_comparison(x: np.ndarray, means: list[np.ndarray], marker: str, ax: Axes) -> None:
    pairs = zip(means, (style.GRAY, style.BLUE), strict=True)
    lines = [ax.plot(x, y, color=color, marker=marker, markersize=4)[0] for y, color in pairs]
    location = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
    style.add_legend(ax, lines, ["actual", "predicted"], ncols=2, **location)


def render_time_chart(target: LabeledOutput, times: pl.Series) -> Chart | None:
    """Return the actual and predicted means by period, unless there are several classes."""
    name, times = times.name, strip_name(times)
    numbers = times.dt.epoch("us") / 86_400e6 if times.dtype == pl.Datetime else times.to_physical()
    x = numbers.cast(pl.Float64).to_numpy()
    output, mask = target.output, np.isfinite(x)
    columns = [target.y_true, output.y_pred]
    if output.classes is not None:
        if not output.is_binary:
            return None
        mask &= target.y_true >= 0
        columns = [target.y_true == output.positive_index, output.values[:, output.positive_index]]
    elif output.nominal_coverage is not None:
        columns += [*(output.values if output.bounds is None else output.bounds).T[[0, -1]]]
    if len(np.unique(x[mask])) < 2:
        return None
    max_bins = _MAX_PERIODS if output.classes is None else 20
    bins, weights = assign_bins(x[mask], np.ones(mask.sum()), max_bins), target.weights[mask]
    periods, *means = (
        np.bincount(bins, weights * y[mask]) / np.bincount(bins, weights) for y in (x, *columns)
    )

    def draw_periods(ax: Axes) -> None:
        ax.figure.set(size_inches=(8.6, 3.1))
        if len(means) > 2:
            ax.fill_between(periods, means[2], means[3], color=style.BLUE, alpha=0.15, linewidth=0)
        _draw_comparison(periods, means[:2], "", ax)
        column = Column("datetime" if times.dtype == pl.Datetime else "number")
        style.configure_column_axis(ax.xaxis, name, column)
        style.configure_numeric_axis(
            ax.yaxis, "mean" if output.classes is None else "positive rate"
        )

    caption = f"The means of {len(periods)} consecutive periods."
    caption += " The band joins the mean bounds of the interval." * (len(means) > 2)
    return render_chart("Over time", caption, draw_periods)


def _draw_errors(display: PredictionErrorDisplay, kind: str, y_label: str, ax: Axes) -> None:
    points = {"color": style.BLUE, "s": 9, "alpha": 0.45, "linewidths": 0, "rasterized": True}
    display.plot(ax, kind=kind, scatter_kwargs=points, line_kwargs=REFERENCE_LINE)
    ax.set_aspect("auto")
    ax.autoscale()
    style.configure_numeric_axis(ax.xaxis, "predicted")
    style.configure_numeric_axis(ax.yaxis, y_label)


def _draw_histogram(residuals: np.ndarray, ax: Axes) -> None:
    clipped = np.clip(residuals, *np.quantile(residuals, [0.005, 0.995]))
    is_constant = np.ptp(clipped) <= 1e-9 * np.abs(clipped).max()
    ax.hist(clipped, 1 if is_constant else 40, color=style.BLUE)
    ax.axvline(0).set(**REFERENCE_LINE)
    ax.set_ylabel("rows")
    style.configure_numeric_axis(ax.xaxis, "actual minus predicted")


def _render_probability_charts(target: LabeledOutput) -> list[Chart]:
    output, is_known = target.output, target.y_true >= 0
    y_true, values = target.y_true[is_known], output.values[is_known]
    if output.is_binary:
        is_positive = y_true == output.positive_index
        probabilities = values[:, output.positive_index]
        name = shorten_label(output.class_names[output.positive_index], 20)
        labels = f"predicted probability of {name}", f"observed frequency of {name}"
    else:
        is_positive, probabilities = values.argmax(axis=1) == y_true, values.max(axis=1)
        labels = "probability of the predicted class", "accuracy"
    caption = "The dashed line is perfect calibration. Larger markers represent more rows."
    draw = partial(_draw_calibration, is_positive, probabilities, target.weights[is_known], labels)
    charts = [] if output.is_anomaly_score else [render_chart("Calibration", caption, draw)]
    if (counts := target.threshold_counts) is None:
        return charts
    caption = "Each point is a threshold. The dashed line is a random classifier."
    rates, recalls = np.append(0, counts.false_positive_rate), np.append(0, counts.recall)
    draw = partial(draw_unit_curve, rates, recalls, ("false positive rate", f"recall of {name}"))
    lift_caption = f"The frequency of {name} in the highest-ranked rows, relative to all rows."
    return [
        *charts,
        render_chart("ROC curve", caption, draw),
        render_chart("Precision-recall curve", caption, partial(_draw_precision, counts, name)),
        render_chart("Lift", lift_caption, partial(_draw_lift, counts)),
    ]


def _draw_precision(counts: ThresholdCounts, name: str, ax: Axes) -> None:
    precisions = np.append(counts.precision[0], counts.precision)
    ax.step(np.append(0, counts.recall), precisions, where="pre", color=style.BLUE)
    ax.axhline(precisions[-1]).set(**REFERENCE_LINE)
    ax.set(ylim=(0, 1.05), ylabel="precision")
    style.set_label(ax.xaxis, f"recall of {name}")


def _draw_lift(counts: ThresholdCounts, ax: Axes) -> None:
    totals, fractions = counts.true_positives + counts.false_positives, np.linspace(0.02, 1, 50)
    recalls = np.interp(fractions, np.append(0, totals / totals[-1]), np.append(0, counts.recall))
    ax.plot(fractions, recalls / fractions, color=style.BLUE)
    ax.axhline(1).set(**REFERENCE_LINE)
    ax.set(ylim=(0, None), xlabel="fraction of rows selected", ylabel="lift")


def _draw_calibration(
    is_positive: np.ndarray,
    probabilities: np.ndarray,
    weights: np.ndarray,
    labels: tuple[str, str],
    ax: Axes,
) -> None:
    bins = np.unique(np.minimum(probabilities * 10, 9).astype(np.intp), return_inverse=True)[1]
    counts = np.bincount(bins, weights)
    x, y = (np.bincount(bins, weights * values) / counts for values in (probabilities, is_positive))
    draw_unit_curve(x, y, labels, ax)
    ax.scatter(x, y, 8 + 110 * counts / counts.max(), style.BLUE, zorder=3, clip_on=False)


def draw_unit_curve(x: np.ndarray, y: np.ndarray, labels: tuple[str, str], ax: Axes) -> None:
    """Draw a curve in the unit square, with the diagonal as a reference."""
    ax.plot([0, 1], [0, 1])[0].set(**REFERENCE_LINE)
    ax.plot(x, y, color=style.BLUE)
    style.set_label(ax.xaxis, labels[0])
    style.set_label(ax.yaxis, labels[1])


def render_learning_curves(
    estimator: Estimator, targets: Sequence[LabeledOutput], sample: RowSubset
) -> list[Chart]:
    """Return the curves that `fit` recorded and the curve on `sample`, where they exist."""
    target, classes, charts = targets[0], targets[0].output.class_names, []
    if get_recorded_curves(estimator)[1]:
        recorded = partial(plot.learning_curve, estimator)
        charts.append(
            render_chart(
                "During training",
                "The loss that the fit recorded, which may omit a constant term.",
                recorded,
            )
        )
    has_offset_argument = vars(estimator).get("has_offset_")
    if (
        isinstance(estimator, SupportsStagedPredict)
        and len(targets) == 1
        and not has_offset_argument
        and target.output.ndcg_params is None  # The sample does not keep queries whole.
    ):
        sample = sample.select_first(max(200, _MAX_STAGED_OUTPUTS // max(len(classes), 1)))
        y_true = target.y_true[sample.indices]
        y = estimator.classes_[y_true] if classes else y_true
        if target.output.survival_curves is not None:
            y = np.column_stack(decode_survival_target(y))
        draw: Callable[..., object]
        draw = partial(plot.learning_curve, estimator, sample.features, y, label="this file")
        if target.output.quantiles or target.output.power is not None:
            draw = partial(_draw_staged_losses, estimator, sample.features, y_true, target.output)
        caption = (
            f"The unweighted metric after each iteration. {_format_sample_size(target, len(y))}"
        )
        charts.append(render_chart("On this file", caption, draw))
    return charts


def _draw_staged_losses(
    estimator: SupportsStagedPredict,
    features: pl.DataFrame,
    y_true: np.ndarray,
    output: Output,
    ax: Axes,
) -> None:
    """Draw the pinball loss or the deviance, whichever `output` is trained on."""
    losses = []
    for values in estimator.staged_predict(features):
        values = values.reshape(len(y_true), -1)
        if output.power is None:
            losses.append(compute_pinball_losses(y_true, values, output.quantiles).mean())
        else:
            with np.errstate(all="ignore"):
                losses.append(compute_deviances(y_true, values[:, 0], output.power).mean())
    ax.plot(range(1, len(losses) + 1), losses, color=style.BLUE)
    ax.set(xlabel="iteration", ylabel="pinball loss" if output.power is None else "deviance")


def render_partial_dependence(
    estimator: Estimator,
    targets: Sequence[LabeledOutput],
    sample: RowSubset,
    feature_indices: list[int],
    time_column: str | None,
) -> list[Chart]:
    """Return charts for the first `feature_indices` whose values are not all infinite."""
    charts: list[Chart] = []
    output, label, index = targets[0].output, None, None
    if output.is_anomaly_score:
        index = 0
    elif len(targets) == 1 and output.is_binary:
        label, index = output.class_names[output.positive_index], output.positive_index
    elif len(targets) == 1 and output.values.shape[1] == 1:
        index = 0
    for j in feature_indices:
        if len(charts) >= _MAX_EFFECTS:
            break
        name, values = sample.features.columns[j], strip_name(sample.features.to_series(j))
        is_infinite = values.dtype.is_float() and values.is_infinite().sum() == len(values)
        if name == time_column and values.dtype == pl.Datetime and index is not None:
            # A grid of timestamps would alias the daily and weekly cycles.
            for title, (extract_part, step) in _CYCLES.items():
                if (parts := extract_part(values)).drop_nulls().n_unique() > 1:
                    means = _compute_cycle_means(estimator, sample, name, parts, step)
                    draw_cycle = partial(_draw_cycle, means, index, title, label)
                    charts.append(render_chart(f"{name}: {title}", "", draw_cycle))
        elif not is_infinite:
            draw = partial(_draw_partial_dependence, estimator, sample, j, label)
            charts.append(render_chart(name, "", draw))
    return charts


def _compute_cycle_means(
    estimator: Estimator, sample: RowSubset, name: str, parts: pl.Series, step: timedelta
) -> dict[int, np.ndarray]:
    """Return the mean outputs when each timestamp is moved, in `step`s, to each of its `parts`."""
    features, current = sample.features.head(_EFFECT_ROWS), parts.head(_EFFECT_ROWS).cast(pl.Int64)
    means = {}
    for part in parts.drop_nulls().unique().sort():
        times = (pl.lit(strip_name(features[name])) + (part - pl.lit(current)) * step).alias(name)
        means[part] = predict_matrix(estimator, features.with_columns(times)).mean(axis=0)
    return means


def _draw_cycle(
    means: dict[int, np.ndarray], index: int, title: str, label: str | None, ax: Axes
) -> None:
    ax.plot(list(means), [x[index] for x in means.values()], color=style.BLUE, marker=".")
    style.configure_numeric_axis(ax.xaxis, title)
    if title == "weekday":
        ax.set_xticks(range(1, 8), ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
    name = "prediction" if label is None else f"probability of {shorten_label(label, 20)}"
    style.configure_numeric_axis(ax.yaxis, f"mean {name}")


def _draw_partial_dependence(
    estimator: Estimator, sample: RowSubset, j: int, label: str | None, ax: Axes
) -> None:
    plot.effect(estimator, sample.features, j, output=label, max_rows=_EFFECT_ROWS, ax=ax)
    if estimator.schema_.columns[j].kind == "category":
        ax.set_ylabel("")  # The title names the column, and the category labels need the space.
