"""Grouping in columns with more categories than a split supports."""

import numpy as np
import pandas as pd
import pytest
from every_estimator import (
    SLOW_ESTIMATORS,
    create_small_estimator,
    create_target,
    parametrize_estimators,
    predict_is_high,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import boostwood as bw
from boostwood.data.columns import NO_GROUP

pytestmark = pytest.mark.filterwarnings("error::boostwood.errors.InputWarning")
N_CATEGORIES, TRAIN = 600, slice(12_000)
TEST = slice(TRAIN.stop, None)


def create_table(row_count=14_000):
    """Return a frame, each row's category, that category's effect, and standard normal noise."""
    generator = np.random.default_rng(0)
    codes = generator.integers(N_CATEGORIES, size=row_count)
    x, noise = generator.normal(size=(2, row_count))
    frame = pd.DataFrame({"product": [f"p{code}" for code in codes], "x": x})
    return frame, codes, generator.normal(size=N_CATEGORIES)[codes], noise


X, CODES, EFFECTS, NOISE = create_table()
Y = EFFECTS + 0.3 * X["x"].to_numpy() + 0.3 * NOISE


def fit_groups(X, y, **fit_parameters):
    return (
        bw.DecisionTreeRegressor(max_depth=1).fit(X, y, **fit_parameters).schema_.columns[0].groups
    )


@parametrize_estimators(exclude=SLOW_ESTIMATORS)
def test_estimator_learns_all_frequent_categories(name):
    labels = 1.0 * (CODES % 2)
    model = create_small_estimator(name).fit(X[TRAIN], create_target(name, labels[TRAIN]))
    assert np.mean(predict_is_high(model, X[TEST]) == labels[TEST]) > 0.97


@pytest.mark.parametrize("parameters", [{"n_estimators": 60}, {"derived_columns": False}])
@pytest.mark.parametrize("coefficient", [0, 10])
def test_boosting_learns_categories_with_dominant_numeric_column(parameters, coefficient):
    y = Y + coefficient * X["x"].to_numpy()
    model = bw.BoostRegressor(random_state=0, **parameters).fit(X[TRAIN], y[TRAIN])
    assert np.mean((model.predict(X[TEST]) - y[TEST]) ** 2) < 0.3  # 0.65 with 255 categories


def test_automatic_boosting_uses_target_encoding_instead_of_groups():
    model = bw.BoostRegressor(learning_rate=0.5).fit(X, Y)
    assert not model.schema_.columns[
        0
    ].groups and model.transforms_.target_encoding.columns.tolist() == [0]


@pytest.mark.parametrize("n_classes", [5, 40])
def test_multiclass_grouping_uses_all_classes(n_classes):
    y = CODES % n_classes
    assert bw.DecisionTreeClassifier().fit(X[TRAIN], y[TRAIN]).score(X[TEST], y[TEST]) > 0.98


def test_uninformative_categories_are_not_grouped():
    assert not fit_groups(X, NOISE)
    assert not fit_groups(X, NOISE > 2.5)
    assert not fit_groups(X.assign(x=EFFECTS), EFFECTS + NOISE)  # x explains them
    assert not fit_groups(X[:3000], Y[:3000])  # five rows per category


def test_identifier_column_is_not_grouped():
    customers = np.arange(7200) % N_CATEGORIES
    income, noise = np.random.default_rng(0).normal(size=(2, N_CATEGORIES))[:, customers]
    frame = pd.DataFrame({"customer": [f"c{number}" for number in customers], "income": income})
    assert not fit_groups(frame, income + noise > 0)
    assert fit_groups(frame[["customer"]], income + noise > 0)  # a price list


def test_frequent_category_gets_separate_group_and_rare_category_gets_none():
    frame = X.copy()
    frame.loc[:999, "product"], frame.loc[1000:1002, "product"] = "frequent", "rare"
    column = bw.DecisionTreeRegressor(max_depth=1).fit(frame, Y).schema_.columns[0]
    groups = dict(zip(column.levels, column.groups, strict=True))
    assert column.groups.count(groups["frequent"]) == 1 and groups["rare"] == NO_GROUP


def test_grouping_is_robust_to_outliers_weight_scale_and_zero_weights():
    assert fit_groups(X, np.where(np.arange(len(Y)) == 0, 1e9, Y))
    assert fit_groups(X, Y, sample_weight=np.full(len(Y), 1e-9)) == fit_groups(X, Y)
    weights = 1.0 * (NOISE < 1)
    expected = fit_groups(X, Y, sample_weight=weights)
    assert expected and fit_groups(X, np.where(weights, Y, 50), sample_weight=weights) == expected


def test_validation_targets_do_not_affect_groups():
    model = bw.HistGradientBoostingRegressor(max_iter=2)
    model.fit(X[TRAIN], Y[TRAIN], X_val=X[TEST], y_val=-Y[TEST])
    assert model.schema_.columns[0].groups == fit_groups(X[TRAIN], Y[TRAIN])


def test_sparse_and_dense_inputs_give_equal_models():
    matrix = np.column_stack([CODES, X["x"]])
    model = bw.BoostRegressor(n_estimators=40, categorical_features=[0], random_state=0)
    expected = model.fit(matrix, Y).predict(matrix)
    assert model.score(matrix, Y) > 0.85
    assert_array_equal(model.fit(table := sparse.csr_array(matrix), Y).predict(table), expected)


def test_sklearn_fallback_tree_splits_whole_groups():
    model = bw.DecisionTreeRegressor(criterion="absolute_error").fit(X[["product"]], CODES % 2)
    assert model.schema_.columns[0].groups and model.score(X, CODES % 2) > 0.98


@pytest.mark.parametrize(
    "model",
    [
        bw.BoostRegressor(n_estimators=20),
        bw.RandomForestRegressor(3, max_depth=4),
        bw.VotingRegressor(
            [
                ("boost", bw.BoostRegressor(learning_rate=0.5)),
                ("tree", bw.DecisionTreeRegressor(max_depth=4)),
            ]
        ),
    ],
    ids=["boost", "forest", "voting"],
)
def test_grouped_model_supports_row_prediction_saving_and_explanation(model, tmp_path):
    expected = model.fit(X, Y).predict(X)
    rows = X[:30]
    assert_array_equal([model.predict(row)[0] for row in rows.to_dict("records")], expected[:30])
    model.save(tmp_path / "model.bw")
    assert_array_equal(bw.load(tmp_path / "model.bw").predict(X), expected)
    explanation = model.explain(rows)
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), expected[:30])
    assert explanation.display_data[:, 0].tolist() == rows["product"].tolist()


@pytest.mark.parametrize("y", [Y, NOISE], ids=["grouped", "not grouped"])
def test_to_frame_lists_left_categories(y):
    model = bw.DecisionTreeRegressor(max_depth=1).fit(X[["product"]], y)
    assert set(model.to_frame()["levels"][0]) == set(X["product"][model.apply(X) == 1])


def test_warm_start_preserves_groups():
    model = bw.RandomForestRegressor(1, max_depth=3, warm_start=True).fit(X, Y)
    expected = model.predict(X)
    model.set_params(n_estimators=2).fit(X, NOISE)
    assert_array_equal(model.estimators_[0].predict(X), expected)
