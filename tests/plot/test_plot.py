"""The plot functions, checked by inspecting the artists of their axes."""

import datetime as dt
import io
import subprocess
import sys
import warnings

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import log_loss

import boostwood as bw
from boostwood.plot import text
from boostwood.plot.adaboost import recompute_weights

matplotlib.use("Agg")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FIVE_POINTS = np.array([[1, 2.1], [2, 1.1], [1.3, 1], [1, 1], [2, 1]]), np.array([1, 1, -1, -1, 1])


@pytest.fixture(autouse=True)
def close_figures():
    pyplot.close("all")
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def table():
    """X and y = 10 * the first column (5 if missing) + 4 if the second is "$x^$"."""
    rng = np.random.default_rng(0)
    size, color = rng.integers(0, 4, 300).astype(float), rng.choice(["$x^$", "_blue"], 300)
    size[::10] = np.nan
    days = [dt.date(2020, 1, 1) + dt.timedelta(int(day)) for day in rng.integers(0, 900, 300)]
    X = pl.DataFrame({"a$b$": size, "<b>x</b>": color, "day": days})
    return X, 10 * np.nan_to_num(size, nan=5) + 4 * (color == "$x^$")


@pytest.fixture(scope="module")
def model(table):
    return bw.GradientBoostingRegressor(n_estimators=40, learning_rate=0.5).fit(*table)


def get_tick_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def get_bar_widths(ax):
    return [bar.get_width() for bar in ax.patches]


def test_learning_curve_matches_recorded_and_computed_losses(table):
    X, y = table[0], table[1] > 22
    model = bw.BoostClassifier().fit(X, y)
    training, validation, *_ = bw.plot.learning_curve(model).lines
    assert_allclose(training.get_ydata(), model.train_loss_)
    assert_allclose(validation.get_ydata(), model.validation_loss_)
    fixed = bw.BoostClassifier(n_estimators=5).fit(X, y)
    (line,) = bw.plot.learning_curve(fixed, X, y).lines
    assert line.get_xydata()[-1] == pytest.approx([5, log_loss(y, fixed.predict_proba(X))])
    with pytest.raises(ValueError, match="Pass X and y"):
        bw.plot.learning_curve(fixed)
    with pytest.raises(TypeError, match="no learning curve"):
        bw.plot.learning_curve(bw.DecisionTreeClassifier().fit(X, y))


def test_importances_match_gain_shap_and_permutation(model, table):
    by_gain, by_shap, by_permutation = (bw.plot.importances(model, *table[:n]) for n in range(3))
    assert (
        get_tick_labels(by_gain)
        == get_tick_labels(by_shap)
        == get_tick_labels(by_permutation)
        == ["a$b$", "<b>x</b>", "day"]
    )
    assert_allclose(get_bar_widths(by_gain), model.feature_importances_)
    assert_allclose(get_bar_widths(by_shap), np.abs(model.explain(table[0]).values).mean(axis=0))
    assert get_bar_widths(by_permutation)[1] == pytest.approx(np.sqrt(4**2 / 2), rel=0.1)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X,
        lambda X: X.select(reversed(X.columns)).with_columns(unused=1),
        lambda X: X.to_pandas().set_index(np.arange(300)[::-1]).astype({"<b>x</b>": "category"}),
        pl.DataFrame.to_arrow,
        pl.DataFrame.to_dicts,
        lambda X: X.to_dict(as_series=False),
        pl.DataFrame.rows,
    ],
)
def test_effect_accepts_every_table_type(model, table, convert):
    if convert is pl.DataFrame.rows:  # Tuples have no column names.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
    X = convert(table[0])
    ax = bw.plot.effect(model, X, "a$b$")
    x, y = ax.lines[0].get_data()
    assert x.tolist() == [0, 1, 2, 3]
    assert_allclose(y - y[0], [0, 10, 20, 30], atol=0.05)
    assert ax.collections[0].get_offsets()[0, 1] - y[0] == pytest.approx(50, abs=0.05)
    ax = bw.plot.effect(model, X, "<b>x</b>")
    assert get_tick_labels(ax) == ["$x^$", "_blue"]
    assert np.diff(ax.lines[0].get_xdata()) == pytest.approx(-4, abs=0.05)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_matrix, pd.DataFrame])
def test_effect_accepts_unnamed_columns(convert):
    X = np.array([[a, b] for a in (0.0, 1.0) for b in range(3)])
    model = bw.DecisionTreeRegressor().fit(convert(X), 3 * X[:, 1])
    assert_allclose(bw.plot.effect(model, convert(X), 1).lines[0].get_ydata(), [0, 3, 6])


@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_matrix, pd.DataFrame])
def test_two_way_effect_shows_interaction(convert):
    X = np.array([[a, 0.0, b] for a in range(3) for b in range(4)])
    model = bw.DecisionTreeRegressor().fit(convert(X), X[:, 0] * X[:, 2])
    mesh = bw.plot.effect(model, convert(X), (2, 0)).collections[0]
    assert_allclose(mesh.get_array(), np.outer(range(3), range(4)))
    assert_allclose(mesh.get_coordinates()[0, :, 0], np.arange(5) - 0.5)
    with pytest.raises(ValueError, match="pair of different columns"):
        bw.plot.effect(model, convert(X), (2, 2))


@pytest.mark.parametrize("convert", [lambda X: X, pl.DataFrame.to_dicts])
def test_two_way_effect_labels_categories_and_missing_values(model, table, convert):
    ax = bw.plot.effect(model, convert(table[0]), ["a$b$", "<b>x</b>"], max_rows=30)
    means = ax.collections[0].get_array().filled(np.nan)
    expected = np.array([0, 10, 20, 30, np.nan, 50])  # A gap precedes the missing value.
    for label, row in zip(get_tick_labels(ax), means, strict=True):
        assert_allclose(row, expected + 4 * (label == "$x^$"), atol=0.1)
    assert [label.get_text() for label in ax.get_xticklabels(minor=True)] == ["missing"]


@pytest.mark.parametrize("name", ["RandomForestClassifier", "BaggingRegressor"])
def test_oob_curve_matches_oob_scores_of_smaller_ensembles(table, name):
    X, y = table[0], np.random.default_rng(0).integers(3, size=300)
    model = getattr(bw, name)(n_estimators=30, random_state=0).fit(X, y)
    errors = bw.plot.oob_curve(model, X, y).lines[0].get_ydata()
    for n_trees in (25, 30):
        score = model.set_params(n_estimators=n_trees, oob_score=True).fit(X, y).oob_score_
        expected = 1 - score if "Classifier" in name else np.sqrt((1 - score) * y.var())
        assert errors[n_trees - 1] == pytest.approx(expected)
    with pytest.raises(ValueError, match="300 training rows"):
        bw.plot.oob_curve(model, X[:100], y[:100])


def test_oob_curve_rejects_models_without_resamples(model, table):
    with pytest.raises(ValueError, match="bootstrap=True"):
        bw.plot.oob_curve(bw.ExtraTreesRegressor(2).fit(*table), *table)
    with pytest.raises(TypeError, match="not this GradientBoostingRegressor"):
        bw.plot.oob_curve(model, *table)


def test_waterfall_sums_to_prediction(model, table):
    X = table[0]
    for ax in (bw.plot.waterfall(model, X, 10, top=1), bw.plot.waterfall(model.explain(X)[10])):
        assert get_tick_labels(ax)[1] == "a$b$ is missing"
        assert ax.patches[0].get_x() + sum(get_bar_widths(ax)) == pytest.approx(
            model.predict(X)[10]
        )


def test_multiclass_plots_select_outputs(table):
    X, y = table[0], (table[1] // 20).astype(int) + 1
    model = bw.BoostClassifier(n_estimators=10).fit(X, y)
    assert bw.plot.waterfall(model, X).get_xlabel() == f"score of {y[0]}"
    assert len(bw.plot.effect(model, X, 0).lines) == 3
    assert len(bw.plot.shap_summary(model, X).patches) == 3
    points = bw.plot.shap_summary(model, X, output=1).collections[0].get_offsets()
    assert_allclose(points[:, 0], model.explain(X).values[:, 0, 0])
    with pytest.raises(ValueError, match=r"Unknown output 0\. Valid values are: 1, 2, 3"):
        bw.plot.effect(model, X, 0, output=0)


def test_tree_labels_splits_and_leaves():
    X = {"color": ["red", "blue", "blue", "blue"], "size": [1, 1, 2, 2]}
    model = bw.DecisionTreeRegressor().fit(X, [90, 1, 3, 3])
    boxes = {box.get_text() for box in bw.plot.tree(model).texts}
    assert {"size\n≤ 1.5", "90\n1 row", "1\n1 row", "3\n2 rows"} < boxes
    assert "more splits\n3 rows" in {b.get_text() for b in bw.plot.tree(model, max_depth=1).texts}
    with pytest.raises(IndexError, match="index=1 is out of range"):
        bw.plot.tree(model, 1)


def test_boosting_stages_match_staged_predictions(model, table):
    X, y = table
    predictions, order = (
        list(model.staged_predict(X)),
        np.argsort(X["a$b$"].to_numpy(), kind="stable"),
    )
    grid = bw.plot.boosting_stages(model, X, y, [1, 5])
    assert_allclose(grid[0, 0].lines[-1].get_ydata(), (predictions[0] - y.mean())[order])
    assert_allclose(grid[1, 0].lines[-1].get_ydata(), (predictions[4] - predictions[3])[order])
    assert_allclose(grid[1, 1].lines[-1].get_ydata(), predictions[4][order])
    with pytest.raises(ValueError, match="has 40 iterations"):
        bw.plot.boosting_stages(model, X, y, [41])


@pytest.mark.parametrize(
    ("model", "n_classes", "output"),
    [
        (bw.GradientBoostingClassifier(n_estimators=3), 2, None),
        (bw.HistGradientBoostingClassifier(max_iter=3), 3, 0),
        (bw.BoostClassifier(n_estimators=3), 3, None),
    ],
)
def test_boosting_stages_show_class_probability(table, model, n_classes, output):
    X, y = table[0], np.minimum(table[1] // 20, n_classes - 1).astype(int)
    k, order = n_classes - 1 if output is None else output, np.argsort(X["day"], kind="stable")
    staged = list(model.fit(X, y).staged_predict_proba(X))
    grid = bw.plot.boosting_stages(model, X, y, [1, 3], column="day", output=output)
    residuals = grid[0, 0].collections[0].get_offsets()[:, 1]
    assert_allclose(residuals, (y == k) - np.mean(y == k), atol=1e-9)
    assert_allclose(grid[1, 0].lines[-1].get_ydata(), (staged[2] - staged[1])[order, k])
    assert_allclose(grid[1, 1].lines[-1].get_ydata(), staged[2][order, k])
    assert grid[1, 1].get_title("left").endswith(f"log loss {log_loss(y, staged[2]):.3g}")
    with pytest.raises(TypeError, match="not this AdaBoostClassifier"):
        bw.plot.boosting_stages(bw.AdaBoostClassifier(n_estimators=1).fit(X, y), X, y)


def test_adaboost_marker_areas_equal_sample_weights():
    model = bw.AdaBoostClassifier(n_estimators=3, random_state=0).fit(*FIVE_POINTS)
    third = bw.plot.adaboost_rounds(model, *FIVE_POINTS)[0, 2]
    areas = np.concatenate([points.get_sizes() for points in third.collections[1:]])
    assert_allclose(np.sort(areas / areas.sum()), [1 / 14, 1 / 14, 1 / 14, 2 / 7, 1 / 2])


@pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_recomputed_weights_reproduce_estimator_errors(algorithm, n_classes):
    rng = np.random.default_rng(0)
    X, y, sample_weight = rng.random((200, 2)), rng.integers(0, n_classes, 200), rng.random(200)
    model = bw.AdaBoostClassifier(n_estimators=6, learning_rate=0.7, algorithm=algorithm)
    pairs = zip(
        recompute_weights(model.fit(X, y, sample_weight), X, y, sample_weight), model, strict=True
    )
    errors = [weights[member.predict(X) != y].sum() for weights, member in pairs]
    assert_allclose(errors, model.estimator_errors_, rtol=1e-5)


def test_labels_are_not_parsed_as_math_and_rcparams_are_unchanged(model, table):
    X, y = table
    labels = np.where(y > 22, "$y^$", "_no")
    classifier = bw.AdaBoostClassifier(n_estimators=1).fit(X, labels)
    before = dict(matplotlib.rcParams)
    axes = [
        bw.plot.importances(model),
        bw.plot.effect(model, X, "<b>x</b>"),
        bw.plot.effect(classifier, X, "day", output="$y^$"),
        bw.plot.effect(classifier, X, ("<b>x</b>", "a$b$"), output="$y^$", max_rows=9),
        bw.plot.shap_summary(model, X),
        bw.plot.waterfall(classifier, X),
        bw.plot.tree(model, 3),
        bw.plot.boosting_stages(model, X, y, 1, column="<b>x</b>")[0, 0],
        bw.plot.adaboost_rounds(classifier, X, labels, 1, columns=["<b>x</b>", "day"])[0, 0],
    ]
    for ax in axes:
        ax.figure.savefig(io.BytesIO(), format="svg")
        with_dollars = [item for item in ax.figure.findobj(Text) if "$" in item.get_text()]
        assert with_dollars and not any(item.get_parse_math() for item in with_dollars)
    assert dict(matplotlib.rcParams) == before


def test_plots_draw_on_axes_argument(model, table):
    _, (first, *others) = pyplot.subplots(3)
    assert bw.plot.importances(model, ax=first) is first
    assert bw.plot.boosting_stages(model, *table, 1, ax=others).tolist() == [others]
    assert len(pyplot.get_fignums()) == 1


def test_chinese_labels_use_fallback_font():
    if not text._find_fallback_fonts(frozenset(map(ord, "年龄"))):
        pytest.skip("No installed font has Chinese characters.")
    ax = bw.plot.importances(bw.DecisionTreeRegressor().fit({"年龄": [1, 2]}, [1, 2]))
    ax.figure.canvas.draw()  # A missing glyph would warn.
    assert get_tick_labels(ax) == ["年龄"]


def test_shorten_label_retains_prefix_and_suffix():
    assert text.shorten_label("measurement_of_the_sample_no_17", 15) == "measureme…no_17"
    assert text.shorten_label("一二三四五六七八九十", 12) == "一二三…九十"


def test_missing_matplotlib_error_names_extra():
    script = "import sys, boostwood; sys.modules['matplotlib'] = None; boostwood.plot"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install 'boostwood[plot]'" in result.stderr
