"""The out-of-bag error of a forest as trees are added."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.base import is_classifier, is_regressor

from boostwood.data.types import TableLike, TargetLike
from boostwood.ensemble.resampling import iterate_out_of_bag
from boostwood.estimators.bagged_trees import BaseBaggedTrees
from boostwood.estimators.base import Estimator
from boostwood.plot import style
from boostwood.plot.inputs import InputSample, get_schema


def oob_curve(
    model: Estimator,
    X: TableLike,
    y: TargetLike,
    *,
    label: str = "out of bag",
    ax: Axes | None = None,
) -> Axes:
    """Plot the out-of-bag error rate or RMSE against the number of trees.

    Each row is predicted by the trees whose resample lacks it, and is left out until there is such
    a tree. To compare models, call the function again with the returned axes.

    Parameters
    ----------
    model : RandomForest*, ExtraTrees* or Bagging* estimator
        A fitted ensemble of trees on resamples, with one target. It does not need `oob_score`.
    X : table
        The training rows, in their order at fit.
    y : array-like of shape (n_rows,)
        The training target.
    label : str, default="out of bag"
        The legend label of the curve.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.
    """
    get_schema(model)
    name, is_supervised = type(model).__name__, is_classifier(model) or is_regressor(model)
    if not (isinstance(model, BaseBaggedTrees) and model._has_trees and is_supervised):
        raise TypeError(f"model must be a forest or a bagging ensemble of trees, not this {name}.")
    sample = InputSample(model, X)
    if len(sample) != model.sampler_.n_rows:
        raise ValueError(
            f"X must be the {model.sampler_.n_rows:,} training rows, but it has {len(sample):,}."
        )
    errors = _compute_errors(model, sample, sample.encode_target(y))
    if np.isnan(errors).all():
        raise ValueError(f"This {name} has no out-of-bag rows. Fit it with bootstrap=True.")
    ax = style.resolve_axes(ax)
    color, marker = style.COLORS[len(ax.lines) % len(style.COLORS)], "o" * (len(errors) < 20)
    ax.plot(np.arange(1, len(errors) + 1), errors, color=color, label=label, marker=marker)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    ax.set(xlabel="number of trees", ylabel="error rate" if is_classifier(model) else "RMSE")
    style.add_legend(ax, *ax.get_legend_handles_labels())
    return ax


def _compute_errors(model: BaseBaggedTrees, sample: InputSample, y_true: np.ndarray) -> list[float]:
    """Return the error after each tree, which is NaN until a row is out of bag."""
    errors, is_classification = [], is_classifier(model)
    stages = iterate_out_of_bag(
        model.trees_, sample.encoded, model.sampler_, model.seeds_, model.n_jobs
    )
    for sums, counts in stages:
        if not (oob_mask := counts > 0).any():
            errors.append(np.nan)
        elif is_classification:
            errors.append((sums.argmax(axis=1) != y_true)[oob_mask].mean())
        else:
            residuals = sums[oob_mask, 0] / counts[oob_mask] - y_true[oob_mask]
            errors.append(np.sqrt(np.mean(residuals**2)))
    return errors
