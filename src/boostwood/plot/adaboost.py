"""The sample weights and decision regions of AdaBoost at each iteration."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgba_array
from matplotlib.lines import Line2D
from scipy.special import softmax

from boostwood.data.columns import Column
from boostwood.data.types import ColumnKey, TableLike, TargetLike, VectorLike
from boostwood.estimators.adaboost import AdaBoostClassifier
from boostwood.explain.formatting import decode_value
from boostwood.plot import stages, style
from boostwood.plot.inputs import InputSample, get_schema, select_rows
from boostwood.plot.text import shorten_label

_GRID_SIZE, _MARKERS = 200, "os^Dv"


def adaboost_rounds(
    model: AdaBoostClassifier,
    X: TableLike,
    y: TargetLike,
    rounds: int | Sequence[int] = 3,
    *,
    columns: Sequence[ColumnKey] | None = None,
    sample_weight: VectorLike | None = None,
    ax: style.AxesGrid | None = None,
) -> np.ndarray:
    """Plot iterations of AdaBoost on its training data.

    Each column of subplots shows one iteration. The upper subplot has the decision regions of the
    new base estimator, with marker areas proportional to its sample weights. The lower one has the
    decision regions of the ensemble so far. Misclassified rows are outlined.

    Parameters
    ----------
    model : AdaBoostClassifier
        A fitted classifier.
    X : table
        The training rows, from which the sample weights are recomputed.
    y : array-like of shape (n_rows,)
        The training labels.
    rounds : int or sequence of int, default=3
        The number of initial iterations to show, or the iterations to show, starting at 1.
    columns : sequence of two str or int, optional
        The columns on the axes. The default is the two most important. For the decision regions,
        each other column is fixed at its median or most frequent category.
    sample_weight : array-like of shape (n_rows,), optional
        The weights that were passed to `fit`.
    ax : array-like of matplotlib.axes.Axes, optional
        Two axes per iteration to draw on. By default, a new figure is created.

    Returns
    -------
    ndarray of matplotlib.axes.Axes of shape (2, n_iterations)
        The subplots.
    """
    schema = get_schema(model)
    if not isinstance(model, AdaBoostClassifier):
        raise TypeError(f"model must be an AdaBoostClassifier, not {type(model).__name__}.")
    pair = (
        stages.select_top_features(model, 2) if columns is None else schema.resolve_columns(columns)
    )
    if len(pair) != 2 or pair[0] == pair[1] or schema.n_columns < 2:
        raise ValueError(f"columns={columns!r} must select two different columns of the model.")
    sample, iterations = InputSample(model, X), stages.resolve_iterations(rounds, "rounds")
    y_true, plane = sample.encode_target(y), _FeaturePlane(sample, pair)
    weights, grid_predictions, predictions = (
        stages.collect_iterations(staged, iterations)
        for staged in (
            recompute_weights(model, sample.table, y_true, sample_weight),
            model.staged_predict(plane.table),
            model.staged_predict(sample.table),
        )
    )
    grid_votes, votes = map(model._predict_members, (plane.table, sample.table))
    grid = style.resolve_grid(ax, 2, len(iterations), 3.1, 2.9)
    for n, upper, lower in zip(iterations, *grid, strict=True):
        is_error = predictions[n] != model.classes_[y_true]
        regions = (grid_predictions[n][:, None] == model.classes_).argmax(axis=1)
        plane.draw_subplot(
            upper, grid_votes[:, n - 1], y_true, weights[n], votes[:, n - 1] != y_true
        )
        plane.draw_subplot(lower, regions, y_true, np.full(len(sample), 1 / len(sample)), is_error)
        error, weight = model.estimator_errors_[n - 1], model.estimator_weights_[n - 1]
        style.set_title(upper, f"Iteration {n}: error {error:.3f},\nestimator weight {weight:.2f}")
        style.set_title(
            lower, f"Ensemble of {n}:\n{is_error.sum():,} of {len(sample):,} misclassified"
        )
    plane.add_legend(grid)
    return grid


def recompute_weights(
    model: AdaBoostClassifier, X: TableLike, y_true: np.ndarray, sample_weight: VectorLike | None
) -> Iterator[np.ndarray]:
    """Yield the normalized sample weights at the start of each iteration. `fit` stores none."""
    with np.errstate(divide="ignore"):
        weights = np.ones(len(y_true)) if sample_weight is None else sample_weight
        log_weights = np.log(np.asarray(weights, np.float64))
    yield softmax(log_weights)
    if model.algorithm_ == "SAMME":
        member_votes = model._predict_members(X).T[:-1]
        for weight, votes in zip(model.estimator_weights_, member_votes, strict=False):
            log_weights = log_weights + weight * (votes != y_true)
            yield softmax(log_weights)
        return
    for n, scores in enumerate(islice(model.staged_decision_function(X), len(model) - 1), 1):
        if scores.ndim == 1:
            margins = scores * (y_true - 0.5)
        else:
            margins = scores[np.arange(len(y_true)), y_true] / (scores.shape[1] - 1)
        yield softmax(log_weights - model.learning_rate * n * margins)


class _FeaturePlane:
    """A grid over the features `pair`, as a `table` for the model, and the sample's coordinates."""

    def __init__(self, sample: InputSample, pair: list[int]) -> None:
        self.schema, self.pair, self.classes = sample.schema, pair, sample.model.classes_
        grids, self.grid_coordinates, self.points = {}, [], []
        for seed, j in enumerate(pair):
            column, values = self.schema.columns[j], sample.get_values(j)
            grids[j] = _create_grid(column, values)
            self.grid_coordinates.append(style.get_coordinates(column, grids[j]))
            jitter = np.random.default_rng(seed).uniform(-0.35, 0.35, len(values))
            coordinates = style.get_coordinates(column, values)
            self.points.append(coordinates + jitter * (column.kind == "category"))
        finite_rows = np.flatnonzero(~np.isnan(self.points).any(axis=0))
        self.visible_rows = finite_rows[select_rows(len(finite_rows), stages.MAX_POINTS)]
        self.table = self._create_table(sample, grids)
        self.colors = to_rgba_array(style.COLORS)[: len(self.classes)]
        if len(self.classes) > len(style.COLORS):
            self.colors = colormaps["turbo"](np.linspace(0.05, 0.95, len(self.classes)))

    def _create_table(self, sample: InputSample, grids: dict[int, np.ndarray]) -> TableLike:
        mesh = np.meshgrid(*(np.arange(len(grid)) for grid in grids.values()))
        table = {}
        for j, column in enumerate(self.schema.columns):
            if j in grids:
                values, indices = grids[j], mesh[self.pair.index(j)].ravel()
            else:
                values = _compute_typical_value(column, sample.get_values(j))
                indices = np.zeros(mesh[0].size, np.intp)
            if not column.is_passthrough:
                values = np.array([decode_value(column, value) for value in values], object)
            table[self.schema.labels[j]] = values[indices]
        return table

    def draw_subplot(
        self, ax: Axes, regions: np.ndarray, y: np.ndarray, weights: np.ndarray, errors: np.ndarray
    ) -> None:
        """Draw the class index of each grid point in `regions`, and the rows with classes `y`."""
        regions = regions.reshape(len(self.grid_coordinates[1]), -1)
        colormap = ListedColormap(1 - 0.18 * (1 - self.colors))
        mesh = ax.pcolormesh(*self.grid_coordinates, regions, cmap=colormap, shading="nearest")
        mesh.set(clim=(-0.5, len(self.classes) - 0.5), rasterized=True)
        # The marker area of a uniform weight decreases with the number of markers.
        areas = weights * len(weights) * np.clip(4000 / (len(self.visible_rows) + 1), 8, 130)
        for k in np.unique(y[self.visible_rows]):
            rows = self.visible_rows[y[self.visible_rows] == k]
            outlines = errors[rows] * np.clip(np.sqrt(areas[rows]) / 8, 0.3, 1.5)
            x0, x1, marker = self.points[0][rows], self.points[1][rows], _MARKERS[k % len(_MARKERS)]
            markers = ax.scatter(x0, x1, areas[rows], marker=marker, color=self.colors[k])
            markers.set(edgecolor="black", linewidth=outlines, alpha=0.85)
        for axis, j in zip((ax.xaxis, ax.yaxis), self.pair, strict=True):
            name = shorten_label(self.schema.labels[j], 28)
            style.configure_column_axis(axis, name, self.schema.columns[j])

    def add_legend(self, grid: np.ndarray) -> None:
        """Add the legend of the classes, and remove the axis labels of the inner subplots."""
        for subplot in grid[0]:
            subplot.set_xlabel("")
            subplot.tick_params(labelbottom=False)
        for subplot in grid[:, 1:].flat:
            subplot.set_ylabel("")
            subplot.tick_params(labelleft=False)
        handles = [
            Line2D([], [], linestyle="", marker=_MARKERS[k % len(_MARKERS)], color=color)
            for k, color in enumerate(self.colors)
        ]
        handles.append(Line2D([], [], linestyle="", marker="o", color="black", fillstyle="none"))
        labels = [*(shorten_label(label, 16) for label in self.classes.tolist()), "misclassified"]
        layout = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": len(handles) // 12 + 1}
        style.add_legend(grid[0, -1], handles, labels, handletextpad=0, **layout)


def _create_grid(column: Column, values: np.ndarray) -> np.ndarray:
    """Return all category codes, or equally spaced numbers that cover `values` with a margin."""
    if column.kind == "category" and column.levels:
        return column.category_codes
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    margin = 0.12 * (np.ptp(finite) or 1.0)
    return np.linspace(finite.min() - margin, finite.max() + margin, _GRID_SIZE)


def _compute_typical_value(column: Column, values: np.ndarray) -> np.ndarray:
    """Return the median, or code 0 for the most frequent category, as an array of length 1."""
    if np.isnan(values).all():
        return values[:1]
    return np.array([0.0 if column.kind == "category" else np.nanmedian(values)])
