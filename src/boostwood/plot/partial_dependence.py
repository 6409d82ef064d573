"""Partial dependence of the prediction on one column or two."""

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import is_classifier, is_outlier_detector

from boostwood import BoostClassifier, BoostRegressor
from boostwood.data.types import ColumnKey, TableLike
from boostwood.estimators.base import Estimator
from boostwood.plot import style
from boostwood.plot.grids import ColumnGrid, compute_mean_outputs
from boostwood.plot.heatmap import draw_heatmap
from boostwood.plot.inputs import (
    InputSample,
    find_output,
    get_schema,
    select_largest,
)
from boostwood.plot.text import shorten_label

_GRID_SIZES, _MAX_OUTPUTS = {1: 30, 2: 18}, 5  # The size depends on the number of columns.


def effect(
    model: Estimator,
    X: TableLike,
    column: ColumnKey | tuple[ColumnKey, ColumnKey] | list[ColumnKey],
    *,
    output: object = None,
    max_rows: int | None = 500,
    ax: Axes | None = None,
) -> Axes:
    """Plot the partial dependence of the prediction on one column or two.

    Each point is the mean prediction when `column` is set to the same value in every row. The
    values are the 12 most frequent categories, or up to 40 numbers between the 1st and 99th
    percentiles, and a missing value if the column has one. Free text is ordered by its text score.
    Two columns give a heatmap, with up to 24 numbers of each.

    Parameters
    ----------
    model : estimator
        A fitted boostwood estimator.
    X : table
        The rows to average over, in any format that `model` accepts.
    column : str or int, or a pair of them
        The name or index of the column, or those of the columns on the x and y axes.
    output : class label or output name, optional
        The output to show. The default is the second class of a binary classifier, or else the
        five outputs that vary most, or for two columns the one.
    max_rows : int or None, default=500
        The size of the deterministic random sample of `X`. None uses all rows.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.

    Examples
    --------
    >>> import boostwood as bw
    >>> X = {"rooms": [1, 2, 3]}
    >>> model = bw.DecisionTreeRegressor().fit(X, [10, 30, 40])
    >>> bw.plot.effect(model, X, "rooms").lines[0].get_ydata()
    array([10., 30., 40.])
    """
    keys = column if isinstance(column, list | tuple) else [column]
    indices = get_schema(model).resolve_columns(keys)
    if len(keys) not in _GRID_SIZES or len(set(indices)) != len(keys):
        raise ValueError(f"column={column!r} must be one column, or a pair of different columns.")
    # The grid uses more rows than the mean, so that it includes rare categories and missing values.
    sample = InputSample(model, X, max_rows and 20 * max_rows)
    grid, *others = (ColumnGrid(sample, j, _GRID_SIZES[len(indices)]) for j in indices)
    fixed_rows = [{other.index: row} for other in others for row in other.rows] or [{}]
    means = np.array([compute_mean_outputs(sample, grid, max_rows, rows) for rows in fixed_rows])
    selected, names = _select_outputs(model, means, output, 1 if others else _MAX_OUTPUTS)
    label = "mean probability" if is_classifier(model) else "mean prediction"
    if is_outlier_detector(model):
        label = "mean score (lower is more anomalous)"
    elif len(names) == 1 and names != ["prediction"]:
        label += f" of {names[0]}"
    ax = style.resolve_axes(ax)
    if others:
        draw_heatmap(ax, grid, others[0], means[..., selected[0]], label)
    else:
        _draw_outputs(ax, grid, means[0][:, selected], names, label)
    return ax


def _select_outputs(
    model: Estimator, means: np.ndarray, output: object, max_outputs: int
) -> tuple[list[int], list[str]]:
    """Return the indices and the labels of the outputs to draw. They are the last axis."""
    names = _get_output_names(model, means.shape[-1])
    is_multilabel = isinstance(model, BoostClassifier) and model.multilabel_
    if output is not None:
        selected = [find_output(names, output)]
    elif is_classifier(model) and len(names) == 2 and not is_multilabel:
        selected = [1]
    else:
        selected = sorted(select_largest(np.ptp(means, axis=(0, 1)), max_outputs).tolist())
    return selected, [shorten_label(names[k], 20) for k in selected]


def _draw_outputs(
    ax: Axes, grid: ColumnGrid, means: np.ndarray, names: list[str], label: str
) -> None:
    if grid.is_categorical:
        _draw_categories(ax, grid.get_labels(22), means)
        style.set_label(ax.yaxis, shorten_label(grid.name, 36))
    else:
        style.configure_column_axis(ax.xaxis, grid.name, grid.column)
        _draw_curves(ax, grid.get_coordinates(), grid.rows, means)
    if len(names) > 1:
        ncols = 5 if max(map(len, names)) < 5 else 3 if max(map(len, names)) < 10 else 2
        location = {"loc": "lower right", "bbox_to_anchor": (1, 1.06), "borderaxespad": 0}
        lines = ax.lines[-len(names) :]
        style.add_legend(ax, lines, names, ncols=ncols, handlelength=1, columnspacing=1, **location)
    style.configure_numeric_axis(ax.xaxis if grid.is_categorical else ax.yaxis, label)


def _get_output_names(model: Estimator, n_outputs: int) -> list[str]:
    if is_classifier(model) and isinstance(model.classes_, list):
        return model.to_model().output_names
    if is_classifier(model):
        return [*map(str, model.classes_.tolist())]
    if isinstance(model, BoostRegressor):
        return model.to_model().output_names
    return ["prediction"] if n_outputs == 1 else [f"y{i}" for i in range(n_outputs)]


def _draw_categories(ax: Axes, labels: list[str], means: np.ndarray) -> None:
    order = np.argsort(-means[:, np.ptp(means, axis=0).argmax()], kind="stable")
    style.set_row_labels(ax, [labels[i] for i in order])
    ax.grid(axis="y", color=style.LIGHT_GRAY, linewidth=0.5)
    ax.margins(x=0.08)
    for values, color in zip(means[order].T, style.COLORS, strict=False):
        ax.plot(values, range(len(order)), "o", color=color)


def _draw_curves(ax: Axes, x: np.ndarray, grid_rows: np.ndarray, means: np.ndarray) -> None:
    is_present = ~np.isnan(x[grid_rows])
    grid = x[grid_rows[is_present]]
    for values, color in zip(means.T, style.COLORS, strict=False):
        ax.plot(grid, values[is_present], color=color, marker="o" if len(grid) < 12 else "")
    if not is_present.all():
        _draw_missing_value(ax, grid, means[-1])
    if len(grid):
        deciles = np.nanquantile(x, np.linspace(0.1, 0.9, 9))
        ax.vlines(deciles, 0, 0.03, style.GRAY, linewidth=1, transform=ax.get_xaxis_transform())


def _draw_missing_value(ax: Axes, grid: np.ndarray, means: np.ndarray) -> None:
    """Draw the outputs for a missing value in a separate band to the right of `grid`."""
    end, span = (grid[-1], np.ptp(grid) or 1.0) if len(grid) else (0.0, 1.0)
    x, margin, transform = end + 0.14 * span, 0.08 * span, ax.get_xaxis_transform()
    ax.axvspan(x - margin, x + margin, color=style.LIGHT_GRAY, alpha=0.3, linewidth=0)
    ax.scatter([x] * len(means), means, c=style.COLORS[: len(means)], marker="D", zorder=3)
    text = ax.text(x, 1.0, "missing", fontsize="small", color=style.GRAY, transform=transform)
    text.set(ha="center", va="bottom")
    ax.set_xticks([tick for tick in ax.get_xticks() if ax.get_xlim()[0] <= tick < x - margin])
