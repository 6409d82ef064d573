"""The parts of the report that are specific to survival models."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from boostwood.cli.report.charts import Chart, assign_bins, draw_unit_curve, render_chart
from boostwood.cli.scoring import LabeledOutput
from boostwood.data.survival_target import decode_survival_target
from boostwood.metrics.kaplan_meier import fit_kaplan_meier
from boostwood.plot import style
from boostwood.plot.text import shorten_label

_N_TIMES = 200
_MAX_GROUP_ROWS = 1000  # A group's mean prediction is computed at this many quantiles of its risk.


def render_survival_charts(target: LabeledOutput) -> list[Chart]:
    """Return charts that compare the mean predicted curves with Kaplan-Meier estimates."""
    events, times = decode_survival_target(target.y_true)
    horizon = float(np.median(times[events] if events.any() else times))
    return [
        render_chart(
            "Survival by risk quartile",
            "Solid lines are Kaplan-Meier estimates, and dashed lines are mean predictions.",
            partial(_draw_risk_groups, target, np.linspace(0, times.max(), _N_TIMES)),
        ),
        render_chart(
            "Calibration",
            "Each point is a decile of the risk. The dashed line is perfect calibration.",
            partial(_draw_calibration, target, horizon),
        ),
    ]


def _compare_groups(target: LabeledOutput, n_groups: int, times: np.ndarray) -> np.ndarray:
    """Return survival probabilities by [risk group, predicted or observed, time].

    The observed ones are NaN after a group's follow-up, unless they have reached 0.
    """
    risks, curves, results = target.output.y_pred, target.output.survival_curves, []
    assert curves is not None
    groups = assign_bins(risks, target.weights, n_groups)
    fractions = (np.arange(_MAX_GROUP_ROWS) + 0.5) / _MAX_GROUP_ROWS
    for mask in (groups == group for group in range(groups.max() + 1)):
        weights = target.weights[mask]
        quantiles = np.quantile(risks[mask], fractions, weights=weights, method="inverted_cdf")
        estimate = fit_kaplan_meier(target.y_true[mask], weights)
        observed = estimate.survival[estimate.find_indices(times)]
        observed[(times > estimate.times[-1]) & (observed > 0)] = np.nan
        results.append([curves.predict_survival(quantiles[:, None], times).mean(axis=0), observed])
    return np.array(results)


def _draw_risk_groups(target: LabeledOutput, times: np.ndarray, ax: Axes) -> None:
    pairs = zip(_compare_groups(target, 4, times), style.COLORS, strict=False)
    for (predicted, observed), color in pairs:
        ax.step(times, observed, where="post", color=color)
        ax.plot(times, predicted, color=color, linestyle="--", linewidth=1)
    ax.set_ylabel("fraction without an event")
    style.configure_numeric_axis(ax.xaxis, shorten_label(target.name, 44))


def _draw_calibration(target: LabeledOutput, horizon: float, ax: Axes) -> None:
    predicted, observed = 1 - _compare_groups(target, 10, np.array([horizon]))[:, :, 0].T
    labels = f"predicted probability of an event by {horizon:.4g}", "Kaplan-Meier estimate"
    draw_unit_curve(predicted, observed, labels, ax)
    ax.lines[-1].set_marker("o")
