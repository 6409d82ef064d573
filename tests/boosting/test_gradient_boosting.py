"""Friedman's gradient boosting, against scikit-learn and against its definition."""

import numpy as np
import pytest
from boosting_tables import create_grid_table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression

import boostwood as bw

CLASS_NAMES = {0: "GradientBoostingRegressor", 2: "GradientBoostingClassifier"}
CLASS_NAMES[3] = CLASS_NAMES[2]


def create_model_pair(n_classes, **params):
    params = {"n_estimators": 8, "random_state": 0} | params
    return [getattr(module, CLASS_NAMES[n_classes])(**params) for module in (bw, ensemble)]


def predict_raw(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("n_classes", "params"),
    [
        (0, {}),
        (0, {"loss": "huber"}),
        (0, {"loss": "absolute_error", "max_depth": 1}),
        (0, {"loss": "quantile", "alpha": 0.73, "max_depth": 1}),
        (0, {"init": "zero", "max_leaf_nodes": 5, "min_samples_leaf": 0.1}),
        (0, {"init": LinearRegression(), "min_impurity_decrease": 0.005}),
        (0, {"ccp_alpha": 0.02, "max_depth": 5}),
        (0, {"min_weight_fraction_leaf": 0.15}),
        (0, {"n_iter_no_change": 2, "tol": 0.05, "n_estimators": 60, "min_samples_leaf": 30}),
        (2, {}),
        (2, {"ccp_alpha": 0.003, "max_depth": 4}),
        (2, {"loss": "exponential"}),
        (2, {"init": DummyClassifier()}),
        (3, {"min_samples_leaf": 15}),
    ],
)
def test_training_scores_match_sklearn(n_classes, params, weighted):
    X, y, weights = create_grid_table(600, n_classes)
    actual, expected = (
        m.fit(X, y, weights if weighted else None) for m in create_model_pair(n_classes, **params)
    )
    assert actual.n_estimators_ == expected.n_estimators_
    assert_allclose(predict_raw(actual, X), predict_raw(expected, X), atol=1e-5)
    assert_allclose(actual.train_score_, expected.train_score_, atol=1e-5)
    if n_classes:
        assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-5)


def test_tree_views_match_sklearn():
    X, y, _ = create_grid_table(600, 3)
    actual, expected = (m.fit(X, y) for m in create_model_pair(3, max_depth=2, min_samples_leaf=30))
    assert_array_equal(actual.apply(X), expected.apply(X))
    assert_allclose(actual.feature_importances_, expected.feature_importances_, atol=1e-9)
    assert_allclose(actual[4, 2].predict(X), expected[4, 2].predict(X), atol=1e-9)
    assert_allclose(actual.init_.predict_proba(X), expected.init_.predict_proba(X))


def test_iterations_fit_trees_to_successive_residuals():
    rng = np.random.default_rng(0)
    X = rng.uniform(-0.5, 0.5, (100, 1))
    y = 3 * X[:, 0] ** 2 + 0.05 * rng.standard_normal(100)
    expected = np.zeros(100)
    for _ in range(3):
        expected += bw.DecisionTreeRegressor(max_depth=2).fit(X, y - expected).predict(X)
    model = bw.GradientBoostingRegressor(n_estimators=3, max_depth=2, learning_rate=1.0)
    assert_allclose(model.fit(X, y).predict(X), expected, atol=1e-12)


def test_squared_error_matches_hist_gradient_boosting():
    X, y, _ = create_grid_table(400, 0)
    friedman = bw.GradientBoostingRegressor(n_estimators=10).fit(X, y)
    newton = bw.HistGradientBoostingRegressor(max_iter=10, max_depth=3, min_samples_leaf=1)
    assert_allclose(newton.fit(X, y).predict(X), friedman.predict(X), atol=1e-10)


@pytest.mark.parametrize("n_iter_no_change", [None, 50])
def test_subsample_size_and_out_of_bag_scores_are_exact(n_iter_no_change):
    X, y, weights = create_grid_table(500, 0)
    expected_losses = []

    def record_losses(iteration, model, variables):
        in_bag, row_weights = variables["sample_mask"], variables["sample_weight"]
        errors = (variables["y"] - variables["raw_predictions"][:, 0]) ** 2
        assert in_bag.sum() == int(0.4 * len(in_bag)) == model[iteration, 0].tree_.n_node_samples[0]
        expected_losses.append(
            [np.average(errors[mask], weights=row_weights[mask]) for mask in (in_bag, ~in_bag)]
        )
        return iteration == 5

    model = bw.GradientBoostingRegressor(
        subsample=0.4, n_iter_no_change=n_iter_no_change, random_state=0
    )
    model.fit(X, y, weights, record_losses)
    assert_allclose(np.column_stack([model.train_score_, model.oob_scores_]), expected_losses)
    assert_allclose(model.oob_improvement_[1:], -np.diff(model.oob_scores_))
    assert model.n_estimators_ == 6


def test_warm_start_matches_single_fit():
    X, y, _ = create_grid_table(300, 3)
    params = {"subsample": 0.7, "max_features": 2, "random_state": 1}
    expected = bw.GradientBoostingClassifier(n_estimators=9, **params).fit(X, y)
    resumed = bw.GradientBoostingClassifier(n_estimators=4, warm_start=True, **params).fit(X, y)
    resumed.set_params(n_estimators=9).fit(X, y)
    assert_array_equal(resumed.decision_function(X), expected.decision_function(X))
    assert_allclose(resumed.oob_improvement_, expected.oob_improvement_)


def test_deviance_alias_fits_xor():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [-1.0, 1.0, 1.0, -1.0]
    assert bw.GradientBoostingClassifier(loss="deviance").fit(X, y).predict(X).tolist() == y


@pytest.mark.parametrize("n_classes", [2, 3])
def test_saturated_scores_stay_finite(n_classes):
    X, y, _ = create_grid_table(200, n_classes)
    model = bw.GradientBoostingClassifier(n_estimators=30, learning_rate=50.0).fit(X, y)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1.0)


def test_verbose_prints_header_and_thinned_iterations(capsys):
    X, y, _ = create_grid_table(100, 0)
    model = bw.GradientBoostingRegressor(n_estimators=25, subsample=0.5, verbose=1).fit(X, y)
    header, *lines = (line.split() for line in capsys.readouterr().out.splitlines())
    assert header[:5] == ["Iter", "Train", "Loss", "OOB", "Improve"]
    assert [int(line[0]) for line in lines] == [*range(1, 11), 20]
    assert lines[-1][1:3] == [f"{model.train_score_[19]:.4f}", f"{model.oob_improvement_[19]:.4f}"]
