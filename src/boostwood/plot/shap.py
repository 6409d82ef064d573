"""SHAP values: a summary of many rows, and a waterfall chart of one row."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.lines import Line2D
from scipy.stats import rankdata

from boostwood.data.encoded import count_rows
from boostwood.data.types import TableLike
from boostwood.estimators.base import Estimator
from boostwood.explain.explanation import Explanation
from boostwood.explain.formatting import decode_value, format_value
from boostwood.plot import style
from boostwood.plot.importance import draw_bars
from boostwood.plot.inputs import (
    InputSample,
    find_output,
    get_schema,
    index_table,
    select_largest,
    select_rows,
)
from boostwood.plot.text import QUANTITY_NAMES, format_number, shorten_label

_COLORMAP = LinearSegmentedColormap.from_list("values", [style.BLUE, "#b9a3c4", style.ORANGE])
_UNORDERED_COLORS = {"category": style.GREEN, "missing": "#444444"}


def shap_summary(
    model: Estimator | Explanation,
    X: TableLike | None = None,
    *,
    output: object = None,
    top: int = 12,
    max_rows: int | None = 1000,
    ax: Axes | None = None,
) -> Axes:
    """Plot the SHAP values of many rows as a beeswarm, colored by feature value.

    Parameters
    ----------
    model : estimator or Explanation
        A fitted boostwood estimator, or the result of its `explain` method.
    X : table, optional
        The rows to explain. Required unless `model` is an Explanation.
    output : class label or output name, optional
        The output to show. The default is the last of one or two outputs. With more, the default
        is a bar chart of the mean absolute SHAP value over all outputs.
    top : int, default=12
        The maximum number of columns to show.
    max_rows : int or None, default=1000
        The size of the deterministic random sample of the rows. None uses all rows.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.
    """
    if isinstance(model, Explanation):
        explanation = model[select_rows(len(model), max_rows)] if "row" in model.axes else model
    else:
        table = InputSample(model, _require_input(model, X), max_rows).table
        explanation = model.explain(table)
    _check_axes(explanation, ("row", "column"), "shap_summary")
    names, output_names = explanation.feature_names, explanation.output_names
    if output is None and len(output_names) > 2:
        magnitudes = np.abs(explanation.values).mean(axis=(0, 2))
        return draw_bars(names, magnitudes, "mean absolute SHAP value", top, ax)
    explanation = _select_output(explanation, output_names[-1] if output is None else output)
    order = select_largest(np.abs(explanation.values).mean(axis=0), top)
    explanation = explanation[:, order.tolist()]
    ax = style.resolve_axes(ax, 7, max(2.6, 1.3 + 0.36 * len(order)))
    ax.axvline(0, color=style.LIGHT_GRAY, linewidth=1, zorder=0)
    for j, column in enumerate(explanation.columns):
        colors = _compute_colors(explanation.data[:, j], column.kind == "category")
        _draw_swarm(ax, j, explanation.values[:, j], colors)
    style.set_row_labels(ax, [shorten_label(names[j]) for j in order])
    label = f"SHAP value (contribution to the {_format_output(explanation)})"
    style.configure_numeric_axis(ax.xaxis, label)
    _add_color_legend(ax, explanation)
    return ax


def _require_input(model: Estimator, X: TableLike | None) -> TableLike:
    get_schema(model)
    if X is None:
        raise ValueError("X is required unless model is the result of explain().")
    return X


def _check_axes(explanation: Explanation, expected: tuple[str, ...], caller: str) -> None:
    if (axes := explanation.axes) not in (expected, (*expected, "output")):
        raise ValueError(f"{caller} requires an explanation with the axes {expected}, not {axes}.")


def _select_output(explanation: Explanation, output: object) -> Explanation:
    index = find_output(explanation.output_names, output)
    return explanation[..., index] if "output" in explanation.axes else explanation


def _format_output(explanation: Explanation) -> str:
    name = explanation.output_names[0]
    return name if name in QUANTITY_NAMES else f"score of {shorten_label(name, 24)}"


def _draw_swarm(ax: Axes, y: int, shap_values: np.ndarray, colors: np.ndarray) -> None:
    """Draw `shap_values` around `y`, with a vertical jitter that grows with their density."""
    counts, edges = np.histogram(shap_values, 40)
    density = np.interp(shap_values, (edges[1:] + edges[:-1]) / 2, counts / counts.max())
    jitter = 0.38 * np.sqrt(density) * np.random.default_rng(0).uniform(-1, 1, len(density))
    ax.scatter(shap_values, y + jitter, 9, colors, linewidths=0, rasterized=len(density) > 500)


def _compute_colors(values: np.ndarray, is_categorical: bool) -> np.ndarray:
    colors = np.tile(to_rgba(_UNORDERED_COLORS["missing"]), (len(values), 1))
    is_present = ~np.isnan(values)
    if is_categorical:
        colors[is_present] = to_rgba(_UNORDERED_COLORS["category"])
    elif is_present.any():
        ranks = rankdata(values[is_present])  # Ranks make the color scale robust to outliers.
        span = np.ptp(ranks)
        colors[is_present] = _COLORMAP((ranks - ranks.min()) / span if span else 0.5)
    return colors


def _add_color_legend(ax: Axes, explanation: Explanation) -> None:
    is_categorical = [column.kind == "category" for column in explanation.columns]
    if not all(is_categorical):
        scale = ScalarMappable(cmap=_COLORMAP)
        colorbar = ax.figure.colorbar(scale, ax=ax, aspect=40, pad=0.02, shrink=0.8)
        colorbar.set_ticks([0, 1], labels=["low", "high"])
        colorbar.set_label("feature value", labelpad=-14)
        colorbar.ax.spines[:].set_visible(False)
    is_used = {"category": any(is_categorical), "missing": np.isnan(explanation.data).any()}
    if labels := [label for label in is_used if is_used[label]]:
        handles = [Line2D([], [], marker="o", ls="", color=_UNORDERED_COLORS[k]) for k in labels]
        location = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
        style.add_legend(ax, handles, labels, ncols=2, handletextpad=0, **location)


def waterfall(
    model: Estimator | Explanation,
    X: TableLike | None = None,
    row: int = 0,
    *,
    output: object = None,
    top: int = 9,
    ax: Axes | None = None,
) -> Axes:
    """Plot the SHAP values of one row as steps from the base value to the row's output.

    Parameters
    ----------
    model : estimator or Explanation
        A fitted boostwood estimator, or the result of its `explain` method.
    X : table, optional
        The table that contains the row. Required unless `model` is an Explanation.
    row : int, default=0
        The index of the row.
    output : class label or output name, optional
        The output to show. The default is the largest, such as the predicted class.
    top : int, default=9
        The number of columns to show. If two or more remain, they are summed into one bar.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.

    Examples
    --------
    >>> import boostwood as bw
    >>> X = {"rooms": [1, 2]}
    >>> model = bw.DecisionTreeRegressor().fit(X, [10, 30])
    >>> [label.get_text() for label in bw.plot.waterfall(model, X, row=1).get_yticklabels()]
    ['base value: 20', 'rooms = 2', 'output: 30']
    """
    if isinstance(model, Explanation):
        explanation = model[row] if "row" in model.axes else model
    else:
        X = _require_input(model, X)
        rows = np.arange(count_rows(model._encode_input(X)))[[row]]
        explanation = model.explain(index_table(X, rows))[0]
    _check_axes(explanation, ("column",), "waterfall")
    if output is None:
        outputs = explanation.base_values + explanation.values.sum(axis=0)
        output = explanation.output_names[np.argmax(outputs)]
    explanation = _select_output(explanation, output)
    labels, steps = _select_steps(explanation, top)
    totals = float(explanation.base_values) + np.concatenate([[0], steps.cumsum()])
    ax = style.resolve_axes(ax, 7.4, 1.5 + 0.34 * len(steps))
    _draw_steps(ax, totals)
    first, last = f"base value: {format_number(totals[0])}", f"output: {format_number(totals[-1])}"
    style.set_row_labels(ax, [first, *labels, last])
    style.configure_numeric_axis(ax.xaxis, _format_output(explanation))
    return ax


def _select_steps(explanation: Explanation, top: int) -> tuple[list[str], np.ndarray]:
    """Return labels and the `top` largest SHAP values, followed by the sum of the others."""
    values, labels = explanation.values, []
    order = select_largest(np.abs(values), top + (len(values) == top + 1))
    for j in order:
        value = decode_value(explanation.columns[j], explanation.data[j])
        suffix = "is missing" if value is None else f"= {shorten_label(format_value(value), 20)}"
        labels.append(f"{shorten_label(explanation.feature_names[j], 28)} {suffix}")
    if len(others := np.delete(values, order)):
        return [*labels, f"{len(others):,} other columns"], np.append(values[order], others.sum())
    return labels, values[order]


def _draw_steps(ax: Axes, totals: np.ndarray) -> None:
    steps, y = np.diff(totals), np.arange(len(totals))
    colors = [style.ORANGE if step > 0 else style.BLUE for step in steps]
    ax.use_sticky_edges = False
    ax.barh(y[1:], steps, 0.66, left=totals[:-1], color=colors)
    ax.vlines(totals, y, y + 1, style.GRAY, linewidth=0.8, zorder=0)
    ax.scatter(totals[[0, -1]], [0, len(totals)], color=style.GRAY, zorder=3)
    for index, (step, color) in enumerate(zip(steps, colors, strict=True), 1):
        anchor = max(totals[index - 1], totals[index]), index
        text = ax.annotate(format_number(step, "+"), anchor, (4, 0), textcoords="offset points")
        text.set(color=color, va="center", fontsize="small")
    span = np.ptp(totals) or 1.0
    ax.set_xlim(totals.min() - 0.04 * span, totals.max() + 0.16 * span)
