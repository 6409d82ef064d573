"""The loss of a boosting model at each iteration."""

from collections.abc import Iterator
from typing import Protocol, runtime_checkable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.base import is_classifier

import boostwood as bw
from boostwood.data.survival_target import encode_survival_target
from boostwood.data.types import TableLike, TargetLike
from boostwood.estimators.base import Estimator
from boostwood.estimators.boost_base import BaseBoost
from boostwood.estimators.boost_ranker import BoostRanker
from boostwood.estimators.boost_survival import BoostSurvival
from boostwood.metrics.concordance import compute_concordance
from boostwood.plot import style
from boostwood.plot.inputs import InputSample, compute_log_loss, get_schema

type Curves = dict[str, tuple[np.ndarray, np.ndarray]]  # Iterations and values, by legend label.


@runtime_checkable
class SupportsStagedPredict(Protocol):
    def staged_predict(self, X: TableLike) -> Iterator[np.ndarray]: ...


def learning_curve(
    model: Estimator,
    X: TableLike | None = None,
    y: TargetLike | None = None,
    *,
    label: str = "evaluation data",
    ax: Axes | None = None,
) -> Axes:
    """Plot the loss after each boosting iteration.

    Without `X` and `y`, the curves are the training and validation losses that `fit` recorded.
    With them, the curve is their RMSE or log loss; for AdaBoost and MultiBoost classifiers, their
    error rate; for `BoostSurvival`, their concordance. To add another curve, call the function
    again with the returned axes.

    Parameters
    ----------
    model : estimator
        A fitted boostwood estimator that has `staged_predict`.
    X : table, optional
        The rows to evaluate, in any format that `model` accepts.
    y : array-like of shape (n_rows,), optional
        The target values of `X`.
    label : str, default="evaluation data"
        The legend label of the curve for `X` and `y`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.
    """
    get_schema(model)
    name = type(model).__name__
    if (X is None) != (y is None):
        raise ValueError("Pass both X and y, or neither.")
    if not isinstance(model, SupportsStagedPredict):
        raise TypeError(f"{name} has no staged_predict, so it has no learning curve.")
    if X is None or y is None:
        metric, curves = get_recorded_curves(model)
    else:
        metric, losses = _compute_staged_losses(model, X, y)
        curves = {label: (np.arange(1, len(losses) + 1), np.array(losses))}
    if not curves:
        raise ValueError(f"This {name} recorded no loss during fit. Pass X and y.")
    ax = style.resolve_axes(ax)
    for key, (iterations, values) in curves.items():
        color = style.COLORS[len(ax.lines) % len(style.COLORS)]
        ax.plot(iterations, values, color=color, label=key, marker="o" if len(values) < 20 else "")
    if len(curves) > 1 and model.n_iter_ < iterations[-1]:
        ax.axvline(model.n_iter_, color=style.GRAY, linestyle=":", label="selected iteration")
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    ax.set(xlabel="iteration", ylabel=metric)
    style.add_legend(ax, *ax.get_legend_handles_labels())
    return ax


def get_recorded_curves(model: Estimator) -> tuple[str, Curves]:
    """Return the name of the metric that `fit` recorded, and its non-empty curves."""
    metric, start, history = "loss", 0, []
    if isinstance(model, BoostRanker):
        metric, history = "NDCG", [-model.train_loss_, -model.validation_loss_]
    elif isinstance(model, BaseBoost):
        history = [model.train_loss_, model.validation_loss_]
    elif isinstance(model, bw.GradientBoostingClassifier | bw.GradientBoostingRegressor):
        start, history = 1, [model.train_score_]
    elif isinstance(model, bw.HistGradientBoostingClassifier | bw.HistGradientBoostingRegressor):
        metric, sign = ("loss", -1) if model.scoring == "loss" else ("score", 1)  # Score = -loss.
        history = [sign * model.train_score_, sign * model.validation_score_]
    pairs = zip(("training", "validation"), history, strict=False)
    return metric, {key: (start + np.arange(len(v)), v) for key, v in pairs if len(v)}


def _compute_staged_losses(
    model: Estimator, X: TableLike, y: TargetLike
) -> tuple[str, list[float]]:
    if isinstance(model, BoostRanker):
        raise TypeError("A ranker's curve needs queries. Pass no X and y, or use validation_sets.")
    if isinstance(model, BoostSurvival):
        target = encode_survival_target(y, len(InputSample(model, X)))
        return "concordance", [compute_concordance(target, x) for x in model.staged_predict(X)]
    y_true = InputSample(model, X).encode_target(y)
    if not is_classifier(model):
        return "RMSE", [np.sqrt(np.mean((p.T - y_true) ** 2)) for p in model.staged_predict(X)]
    if isinstance(model, bw.AdaBoostClassifier | bw.MultiBoostClassifier):
        labels = model.classes_[y_true]  # Their probabilities are rescaled votes, not calibrated.
        return "error rate", [np.mean(p != labels) for p in model.staged_predict(X)]
    return "log loss", [compute_log_loss(y_true, p) for p in model.staged_predict_proba(X)]
