"""`explain` on fitted estimators: additivity, names, attribution and unsupported models."""

import copy
import pickle

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import boostwood as bw

rng = np.random.default_rng(0)
N_ROWS = 400
size, noise = rng.normal(size=(2, N_ROWS))
colour = rng.choice(["red", "green", "blue"], N_ROWS)
days = rng.integers(0, 300, N_ROWS)
FRAME = pl.DataFrame(
    {
        "size": np.where(rng.random(N_ROWS) < 0.1, np.nan, size),
        "colour": colour,
        "day": np.datetime64("2020-01-01") + days.astype("m8[D]"),
        "noise": noise,
    }
)
TARGET = size + (colour == "red") * (1 + size) + days / 100 + 0.1 * rng.normal(size=N_ROWS)
BINARY = np.where(TARGET > 2, "yes", "no")
MULTICLASS = np.array(["low", "mid", "top"])[np.digitize(TARGET, [1, 2.5])]
SMALL = {"n_estimators": 6, "random_state": 0}


def create_members(task):
    families = ["RandomForest", "ExtraTrees"]
    return [(family, getattr(bw, family + task)(**SMALL)) for family in families]


def create_booster_with_transforms():
    return bw.BoostRegressor(n_estimators=20, derived_columns=True)


def sum_values(explanation):
    axes = tuple(i for i, axis in enumerate(explanation.axes) if axis in ("column", "partner"))
    return explanation.base_values + explanation.values.sum(axis=axes)


def assert_values_sum_to(model, X, expected):
    explanation, interactions = model.explain(X), model.explain(X, interactions=True)
    np.testing.assert_allclose(sum_values(explanation), expected, atol=1e-9)
    np.testing.assert_allclose(interactions.values.sum(axis=2), explanation.values, atol=1e-9)
    np.testing.assert_allclose(interactions.values, interactions.values.swapaxes(1, 2), atol=1e-12)


def get_case_id(value):
    return type(value).__name__ if hasattr(value, "fit") else None


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize(
    "model",
    [
        create_booster_with_transforms(),
        bw.BoostRegressor(),
        bw.DecisionTreeRegressor(),
        bw.RandomForestRegressor(**SMALL),
        bw.ExtraTreesRegressor(**SMALL),
        bw.BaggingRegressor(max_features=0.7, **SMALL),
        bw.IteratedBaggingRegressor(**SMALL),
        bw.GradientBoostingRegressor(**SMALL),
        bw.HistGradientBoostingRegressor(max_iter=6),
        bw.VotingRegressor(
            [("a", create_booster_with_transforms()), ("b", bw.BoostRegressor())], weights=[1, 3]
        ),
        bw.StackingRegressor(
            [("boost", create_booster_with_transforms()), *create_members("Regressor")], cv=2
        ),
        bw.BlendingRegressor(create_members("Regressor")),
    ],
    ids=get_case_id,
)
def test_values_sum_to_prediction(model):
    assert_values_sum_to(model.fit(FRAME, TARGET), FRAME, model.predict(FRAME))


@pytest.mark.parametrize("y", [BINARY, MULTICLASS], ids=["two", "three"])
@pytest.mark.parametrize(
    "model",
    [
        bw.BoostClassifier(),
        bw.BoostClassifier(n_estimators=6, derived_columns=True),
        bw.AdaBoostClassifier(**SMALL),
        bw.AdaBoostClassifier(algorithm="SAMME.R", **SMALL),
        bw.MultiBoostClassifier(**SMALL),
        bw.GradientBoostingClassifier(**SMALL),
        bw.HistGradientBoostingClassifier(max_iter=6),
        bw.DecisionTreeClassifier(),
        bw.RandomForestClassifier(**SMALL),
        bw.ExtraTreesClassifier(**SMALL),
        bw.BaggingClassifier(**SMALL),
        bw.VotingClassifier(create_members("Classifier"), voting="soft"),
    ],
    ids=get_case_id,
)
def test_values_sum_to_raw_scores_or_probabilities(model, y):
    model.fit(FRAME, y)
    expected = getattr(model, "decision_function", model.predict_proba)(FRAME)
    assert_values_sum_to(model, FRAME, expected)
    classes = model.classes_.tolist()
    assert model.explain(FRAME[:1]).output_names == (classes if expected.ndim > 1 else ["yes"])


def test_crossing_quantiles_are_sorted_like_predictions():
    model = bw.BoostRegressor("quantile", quantile=[0.49, 0.5, 0.51], n_estimators=30)
    assert (np.diff(model.fit(FRAME, TARGET).to_model().predict_raw(FRAME)) < 0).any()
    assert_values_sum_to(model, FRAME, model.predict(FRAME))
    assert model.explain(FRAME).output_names == ["quantile 0.49", "quantile 0.5", "quantile 0.51"]


def test_log_link_values_sum_to_raw_score():
    model = bw.BoostRegressor("poisson", n_estimators=6).fit(FRAME, np.exp(TARGET / 3))
    assert_values_sum_to(model, FRAME, np.log(model.predict(FRAME)))


def test_multi_output_values_sum_to_probabilities():
    model = bw.RandomForestClassifier(**SMALL).fit(FRAME, np.column_stack([BINARY, MULTICLASS]))
    assert_values_sum_to(model, FRAME, np.hstack(model.predict_proba(FRAME)))
    assert model.explain(FRAME).output_names == ["y0=no", "y0=yes", "y1=low", "y1=mid", "y1=top"]


def test_base_value_equals_training_mean():
    boost = bw.BoostClassifier(n_estimators=20).fit(FRAME, BINARY)
    assert boost.explain(FRAME).base_values == pytest.approx(boost.decision_function(FRAME).mean())
    weights = 1.0 + days
    tree = bw.DecisionTreeRegressor(max_depth=3).fit(FRAME, TARGET, weights)
    assert tree.explain(FRAME).base_values == pytest.approx(np.average(TARGET, weights=weights))


def test_values_are_independent_of_sparsity_threads_and_batches():
    X = sparse.random_array((3000, 12), density=0.3, rng=0, format="csr")
    model = create_booster_with_transforms().fit(X, X.sum(axis=1))
    values = model.set_params(n_jobs=1).explain(X.toarray()).values
    np.testing.assert_array_equal(model.set_params(n_jobs=2).explain(X).values, values)
    np.testing.assert_array_equal(model.explain(X[[37]]).values[0], values[37])


def test_projection_attributes_each_term_to_source_column():
    X, slopes = np.random.default_rng(1).normal(size=(2000, 4)), np.array([3, -2, 1, 0])
    model = bw.BoostRegressor(n_estimators=100, derived_columns=True).fit(X, X @ slopes)
    assert len(model.transforms_.projection.weights) == 1
    error = model.explain(X).values - X * slopes
    assert error.std() < 0.1 * (X * slopes).std()


@pytest.mark.parametrize("has_background", [True, False], ids=["background", "older file"])
def test_attribution_keeps_opposing_effects_and_excludes_noise_columns(has_background):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 4))
    model = bw.BoostRegressor().fit(X, 2 * X[:, 0] + X[:, 1] + rng.normal(size=3000) / 3)
    if not has_background:
        del model.background_
    np.testing.assert_allclose(model.explain([[1, -2, 0, 0]]).values, [[2, -2, 0, 0]], atol=0.5)
    assert model.feature_importances_[2:].sum() < 0.02
    assert model.feature_importances_[0] == pytest.approx(0.8, abs=0.1)


def test_projection_of_collinear_columns_does_not_extrapolate_slope():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 1)) + rng.normal(size=(1000, 2)) / 20
    y = np.clip(20 * (X[:, 0] - X[:, 1]), -1, 1)
    model = bw.BoostRegressor(n_estimators=50, derived_columns=True).fit(X, y)
    # A Shapley value is a mean difference of two predictions, so their range bounds it.
    assert np.abs(model.explain(X[:200]).values).max() < np.ptp(y)


def test_cross_attributes_shapley_values_to_source_columns():
    X = np.random.default_rng(0).normal(size=(4000, 3)) + np.array([0, 2, 0])
    model = bw.BoostRegressor().fit(X, X[:, 0] * X[:, 1])
    assert len(model.transforms_.cross.definitions)
    expected = np.c_[X[:, 0] * (X[:, 1] + 2), X[:, 0] * (X[:, 1] - 2), 0 * X[:, 2]] / 2
    assert np.abs(model.explain(X[:300]).values - expected[:300]).mean() < 0.08


def test_background_contains_no_training_row():
    X = np.random.default_rng(0).normal(size=(200, 3))
    _, values = bw.BoostRegressor().fit(X, X.sum(axis=1)).background_
    assert not (values.T[:, None] == X).all(axis=2).any()


def test_constant_model_has_zero_values():
    explanation = bw.DecisionTreeRegressor().fit(FRAME, np.full(N_ROWS, 7.0)).explain(FRAME)
    assert not explanation.values.any() and (explanation.base_values == 7).all()


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (bw.AdaBoostRegressor(**SMALL), TARGET),
        (bw.SchapireBoostClassifier(), BINARY),
        (bw.BaggingRegressor(Ridge(), **SMALL), TARGET),
        (bw.VotingClassifier(create_members("Classifier")), BINARY),
        (bw.StackingClassifier(create_members("Classifier"), cv=2), BINARY),
        (bw.VotingRegressor([("a", bw.BoostRegressor("poisson", n_estimators=2))]), days),
    ],
    ids=get_case_id,
)
def test_non_additive_model_error_suggests_permutation_importance(model, y):
    X = np.column_stack([size, noise])
    with pytest.raises(NotFittedError):
        model.explain(X)
    with pytest.raises(TypeError, match=r"sklearn\.inspection\.permutation_importance"):
        model.fit(X, y).explain(X)


@pytest.fixture(scope="module")
def explanation():
    return bw.BoostClassifier(n_estimators=6).fit(FRAME, MULTICLASS).explain(FRAME)


def test_explanation_supports_integer_and_name_indices(explanation):
    assert explanation.feature_names == FRAME.columns and explanation.shape == (N_ROWS, 4, 3)
    element = explanation[5, "colour", "top"]
    assert (element.values, element.base_values) == (
        explanation.values[5, 1, 2],
        explanation.base_values[5, 2],
    )
    assert element.display_data == colour[5] and element.output_names == ["top"]
    subset = explanation[[1, 2], ["day", "size"]][..., 0]
    np.testing.assert_array_equal(subset.values, explanation.values[1:3, [2, 0], 0])
    assert subset.display_data[0, 0] == str(FRAME["day"][1])
    with pytest.raises(KeyError, match="no column named 'weight'"):
        explanation[:, "weight"]


@pytest.mark.filterwarnings("ignore")
def test_shap_plots_accept_explanation(explanation):
    shap, pyplot = pytest.importorskip("shap"), pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    top = explanation[..., "top"]

    def get_tick_labels(plot, values, axis="y", **options):
        pyplot.close("all")
        plot(values, show=False, **options)
        labels = getattr(pyplot.gcf().axes[0], f"get_{axis}ticklabels")()
        return " ".join(label.get_text() for label in labels)

    assert "colour" in get_tick_labels(shap.plots.bar, top)
    assert "colour" in get_tick_labels(shap.plots.bar, top.abs.mean(0))
    assert "colour" in get_tick_labels(shap.plots.beeswarm, top)
    assert f"{colour[0]} = colour" in get_tick_labels(shap.plots.waterfall, top[0])
    assert "green" in get_tick_labels(shap.plots.scatter, top[:, "colour"], "x")
    assert get_tick_labels(shap.plots.scatter, top[:, "size"], "x", color=top)
    largest = np.abs(top.values).mean(axis=0).argmax()
    assert top[:, top.abs.mean(0).argsort[-1]].feature_names == FRAME.columns[largest]
    for duplicate in (pickle.loads(pickle.dumps(top)), copy.deepcopy(top)):
        assert type(duplicate) is type(top) and (duplicate.values == top.values).all()
