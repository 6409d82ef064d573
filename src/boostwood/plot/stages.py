"""The first trees of a gradient boosting model, and the residuals that they fit."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import is_classifier, is_regressor

from boostwood.data.types import ColumnKey, TableLike, TargetLike
from boostwood.estimators.additive import AdditiveEstimator
from boostwood.estimators.base import Estimator
from boostwood.estimators.boost_base import BaseBoost
from boostwood.estimators.gradient_base import BaseGradientBoosting
from boostwood.estimators.hist_fitting import BaseHistGradientBoosting
from boostwood.plot import style
from boostwood.plot.inputs import InputSample, compute_log_loss, find_output, select_largest
from boostwood.plot.text import format_number, shorten_label

MAX_POINTS = 1000


def boosting_stages(
    model: Estimator,
    X: TableLike,
    y: TargetLike,
    stages: int | Sequence[int] = 3,
    *,
    column: ColumnKey | None = None,
    output: object = None,
    ax: style.AxesGrid | None = None,
) -> np.ndarray:
    """Plot iterations of a gradient boosting model.

    Each row of subplots shows one iteration. The left subplot has the new tree, scaled by the
    learning rate, and the residuals before it. The right one has the cumulative prediction.

    For a classifier, the prediction is the probability of one class, a residual is that class's
    indicator minus its probability, and the tree is drawn as the change in the probability.

    Parameters
    ----------
    model : GradientBoosting*, HistGradientBoosting* or Boost* estimator
        A fitted classifier with one target, or regressor with one output.
    X : table
        The rows to show, in any format that `model` accepts. At most 1,000 are drawn.
    y : array-like of shape (n_rows,)
        The target values of `X`.
    stages : int or sequence of int, default=3
        The number of initial iterations to show, or the iterations to show, starting at 1.
    column : str or int, optional
        The name or index of the column on the x axis. The default is the most important column.
    output : class label, optional
        The class to show. The default is the last one.
    ax : array-like of matplotlib.axes.Axes, optional
        Two axes per iteration to draw on. By default, a new figure is created.

    Returns
    -------
    ndarray of matplotlib.axes.Axes of shape (n_iterations, 2)
        The subplots.
    """
    sample = InputSample(model, X, MAX_POINTS)
    if not isinstance(model, AdditiveEstimator) or not _is_supported(model):
        raise TypeError(
            "model must be a GradientBoosting*, HistGradientBoosting* or Boost* classifier with "
            f"one target or regressor with one output, not this {type(model).__name__}."
        )
    schema, iterations = sample.schema, resolve_iterations(stages, "stages")
    j = select_top_features(model, 1)[0] if column is None else schema.resolve_columns([column])[0]
    x = style.get_coordinates(schema.columns[j], sample.get_values(j))
    y_true, y_label = sample.encode_target(y), getattr(y, "name", None) or "y"
    predict = model.staged_predict_proba if is_classifier(model) else model.staged_predict
    staged = chain([_predict_initial(model, sample)], predict(sample.table))
    predictions = collect_iterations(staged, iterations, start=0)
    scores = {n: _format_score(y_true, predictions[n]) for n in iterations}
    if is_classifier(model):
        names = [*map(str, model.classes_.tolist())]
        k = find_output(names, names[-1] if output is None else output)
        y_true, y_label = 1.0 * (y_true == k), f"P({shorten_label(names[k], 20)})"
        predictions = {n: probabilities[:, k] for n, probabilities in predictions.items()}
    grid = style.resolve_grid(ax, len(iterations), 2, 4.2, 2.3)
    is_curve = schema.n_columns == 1 and schema.columns[j].kind != "category"
    for n, (left, right) in zip(iterations, grid, strict=True):
        previous, current = predictions[n - 1], predictions[n]
        left.axhline(0, color=style.LIGHT_GRAY, linewidth=1, zorder=0)
        _draw_fit(left, x, y_true - previous, current - previous, style.GREEN, is_curve)
        _draw_fit(right, x, y_true, current, style.ORANGE, is_curve)
        style.set_title(left, f"Tree {n}, fitted to the residuals")
        style.set_title(right, f"Prediction after {n} tree{'s' * (n > 1)}: {scores[n]}")
        left.set_ylabel("residual")
        style.set_label(right.yaxis, shorten_label(y_label, 24))
    limits = np.array([subplot.get_ylim() for subplot in grid[:, 0]])
    for subplot in grid[:, 0]:  # A common scale shows how the residuals decrease.
        subplot.set_ylim(limits.min(), limits.max())
    for subplot in grid.flat:
        style.configure_column_axis(subplot.xaxis, schema.labels[j], schema.columns[j])
    for subplot in grid[:-1].flat:
        subplot.set_xlabel("")
    return grid


def _is_supported(model: AdditiveEstimator) -> bool:
    fitted = model._get_model()
    if not isinstance(model, BaseGradientBoosting | BaseBoost):
        return False
    if is_classifier(model):
        return not fitted.is_multilabel
    return is_regressor(model) and fitted.n_outputs == 1


def _format_score(y_true: np.ndarray, predictions: np.ndarray) -> str:
    """Return the log loss of probabilities by [row, class], or the RMSE of predicted values."""
    if predictions.ndim == 1:
        return f"RMSE {format_number(np.sqrt(np.mean((y_true - predictions) ** 2)))}"
    return f"log loss {format_number(compute_log_loss(y_true, predictions))}"


def _predict_initial(model: AdditiveEstimator, sample: InputSample) -> np.ndarray:
    """Return the prediction before the first iteration."""
    fitted = model._get_model()
    raw_scores = np.tile(fitted.get_trees().init_score, (len(sample), 1))
    if model._get_external_estimator() is not None:  # Add the scores of the `init` estimator.
        raw_scores += model._compute_raw_scores(fitted, sample.table)
        raw_scores -= fitted.compute_raw_scores(model._encode_input(sample.table))
    return fitted.apply_inverse_link(raw_scores)


def _draw_fit(
    ax: Axes, x: np.ndarray, y_true: np.ndarray, fitted: np.ndarray, color: str, is_curve: bool
) -> None:
    """Draw `fitted` as a step function if `is_curve`, that is, if it depends only on `x`."""
    order = np.argsort(x, kind="stable")
    ax.scatter(x, y_true, 9, style.GRAY, alpha=0.55, linewidths=0)
    (line,) = ax.plot(x[order], fitted[order], color=color, linewidth=2)
    line.set(**{"drawstyle": "steps-mid"} if is_curve else {"ls": "", "marker": ".", "ms": 3})


def resolve_iterations(value: int | Sequence[int], parameter: str) -> list[int]:
    """Return the 1-based iterations that `value` selects: a count, or the iterations themselves."""
    iterations = list(range(1, int(value) + 1) if isinstance(value, int | np.integer) else value)
    if not iterations or min(iterations) < 1:
        raise ValueError(f"{parameter} must be one or more positive integers, not {value!r}.")
    return iterations


def collect_iterations(
    staged: Iterable[np.ndarray], iterations: list[int], start: int = 1
) -> dict[int, np.ndarray]:
    """Return `iterations` and their predecessors from `staged`, which begins at `start`."""
    arrays, n, last = {}, 0, max(iterations)
    for n, array in enumerate(islice(staged, last + 1 - start), start):
        if n in iterations or n + 1 in iterations:
            arrays[n] = array.copy()
    if n < last:
        raise ValueError(f"Cannot plot iteration {last}: the model has {n} iterations.")
    return arrays


def select_top_features(model: Estimator, count: int) -> list[int]:
    """Return the sorted indices of the `count` most important, or else the first, features."""
    gains = getattr(model, "feature_importances_", None)
    if isinstance(model, BaseHistGradientBoosting):
        gains = model.trees_.sum_gains(model.n_features_in_)
    return list(range(count)) if gains is None else sorted(select_largest(gains, count).tolist())
