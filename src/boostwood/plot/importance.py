"""Feature importances by split gain, SHAP values or permutation."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import is_classifier

from boostwood.data.types import TableLike, TargetLike
from boostwood.estimators.base import Estimator
from boostwood.estimators.boost_ranker import BoostRanker
from boostwood.estimators.boost_survival import BoostSurvival
from boostwood.plot import style
from boostwood.plot.inputs import InputSample, get_schema, predict_matrix, select_largest
from boostwood.plot.text import format_number, shorten_label


def importances(
    model: Estimator,
    X: TableLike | None = None,
    y: TargetLike | None = None,
    *,
    top: int = 15,
    max_rows: int | None = 2000,
    ax: Axes | None = None,
) -> Axes:
    """Plot feature importances as a bar chart.

    Without `X`, the bars show `feature_importances_`. With `X`, they show mean absolute SHAP
    values. With `X` and `y`, they show permutation importances, for any classifier or regressor:
    the increase in RMSE or Brier score when one column is shuffled.

    Parameters
    ----------
    model : estimator
        A fitted boostwood estimator.
    X : table, optional
        The rows to measure the importances on, in any format that `model` accepts.
    y : array-like of shape (n_rows,), optional
        The target values of `X`.
    top : int, default=15
        The maximum number of columns to show.
    max_rows : int or None, default=2000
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
    >>> model = bw.DecisionTreeRegressor().fit({"floor": [0, 0], "rooms": [1, 2]}, [10, 30])
    >>> [label.get_text() for label in bw.plot.importances(model).get_yticklabels()]
    ['rooms', 'floor']
    """
    names = get_schema(model).labels
    if X is None:
        if (gains := getattr(model, "feature_importances_", None)) is None:
            raise TypeError(
                f"{type(model).__name__} has no feature_importances_. "
                "Pass X and y to compute permutation importances."
            )
        return draw_bars(names, gains, "fraction of total split gain", top, ax)
    sample = InputSample(model, X, max_rows)
    if y is None:
        values = np.abs(model.explain(sample.table).values).reshape(len(sample), len(names), -1)
        return draw_bars(names, values.mean(axis=(0, 2)), "mean absolute SHAP value", top, ax)
    if isinstance(model, BoostSurvival):
        raise TypeError("For a survival model, omit y or use sklearn's permutation_importance.")
    metric, values = compute_permutation_importances(sample, sample.encode_target(y))
    return draw_bars(names, values, f"permutation importance (increase in {metric})", top, ax)


def compute_permutation_importances(
    sample: InputSample, y_true: np.ndarray
) -> tuple[str, np.ndarray]:
    """Return the name of a loss, and its increase when each column is permuted.

    Classifiers use the Brier score, which unlike log loss is finite for a probability of 0.
    """
    model, has_classes = sample.model, is_classifier(sample.model)
    if isinstance(model, BoostRanker):
        raise TypeError("A ranker's permutation importances need queries. Omit y for SHAP values.")
    expected = y_true[:, None] == np.arange(len(model.classes_)) if has_classes else y_true[:, None]

    def compute_loss(table: TableLike) -> float:
        squares = (predict_matrix(model, table) - expected) ** 2
        return float(squares.sum(axis=1).mean() if has_classes else np.sqrt(squares.mean()))

    rows, permuted = np.arange(len(sample)), np.random.default_rng(0).permutation(len(sample))
    tables = (sample.replace_values(rows, {j: permuted}) for j in range(sample.schema.n_columns))
    increases = np.array([*map(compute_loss, tables)]) - compute_loss(sample.table)
    return "Brier score" if has_classes else "RMSE", increases


def draw_bars(
    names: Sequence[str], values: np.ndarray, label: str, top: int, ax: Axes | None
) -> Axes:
    """Draw the `top` largest `values` as horizontal bars, with the x axis label `label`."""
    order = select_largest(values, top)
    ax = style.resolve_axes(ax, height=1 + 0.28 * len(order))
    bars = ax.barh(range(len(order)), values[order], 0.7, color=style.BLUE)
    ax.bar_label(bars, [*map(format_number, values[order])], padding=3, fontsize="small")
    ax.margins(x=0.14)
    style.set_row_labels(ax, [shorten_label(names[j]) for j in order])
    style.configure_numeric_axis(ax.xaxis, label)
    return ax
