"""Histogram gradient boosting, against scikit-learn's."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from boosting_tables import create_grid_table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn._loss.loss import HalfTweedieLoss

import boostwood as bw

STOPPING = {"early_stopping": True, "n_iter_no_change": 3, "tol": 0.02, "max_iter": 60}


@pytest.mark.parametrize(
    ("n_classes", "params"),
    [
        (0, {}),
        (0, {"loss": "poisson"}),
        (0, {"loss": "gamma", "l2_regularization": 3.0}),
        (0, {"loss": "absolute_error", "max_depth": 1}),
        (0, {"loss": "quantile", "quantile": 0.73, "max_depth": 1}),
        (0, {"loss": HalfTweedieLoss(power=1.5), **STOPPING}),
        (0, {"interaction_cst": [[0, 1]], "max_leaf_nodes": 6}),
        (0, {"monotonic_cst": [1, 0, 0, 0, 0], "max_depth": 2}),
        (0, {"validation_fraction": None, **STOPPING}),
        (0, {"scoring": "r2", **STOPPING}),
        (2, {"class_weight": "balanced", "max_depth": 2}),
        (2, {"scoring": lambda model, X, y: model.score(X, y), **STOPPING}),
        (2, STOPPING),
        (3, {"max_depth": 2}),
    ],
)
def test_scores_match_sklearn(n_classes, params):
    X, y, _ = create_grid_table(800, n_classes)
    y = y if n_classes else np.exp(y / 2)
    name = "HistGradientBoosting" + ("Classifier" if n_classes else "Regressor")
    params = {"max_iter": 8, "max_leaf_nodes": 5, "random_state": 0} | params
    actual, expected = (getattr(module, name)(**params).fit(X, y) for module in (bw, ensemble))
    assert actual.n_iter_ == expected.n_iter_
    assert_allclose(actual.train_score_, expected.train_score_, atol=1e-5)
    # Our thresholds are midpoints, so values absent from a node may be routed differently.
    assert_allclose(actual.validation_score_, expected.validation_score_, atol=0.02)
    if actual.link_ == "exp":  # scikit-learn does not shift its intercept to match the total
        actual.trees_ = replace(actual.trees_, init_score=actual.init_score_)
    if not len(actual.validation_score_):
        method = "predict_proba" if n_classes else "predict"
        assert_allclose(getattr(actual, method)(X), getattr(expected, method)(X), atol=1e-5)


def test_warm_start_matches_single_fit():
    X, y, weights = create_grid_table(500, 3)
    params = {"max_features": 0.5, "early_stopping": True, "random_state": 1}
    expected = bw.HistGradientBoostingClassifier(max_iter=9, **params).fit(X, y, weights)
    resumed = bw.HistGradientBoostingClassifier(max_iter=4, warm_start=True, **params)
    resumed.fit(X, y, weights).set_params(max_iter=9).fit(X, y, weights)
    assert_array_equal(resumed.decision_function(X), expected.decision_function(X))
    assert_array_equal(resumed.validation_score_, expected.validation_score_)


def test_scorer_and_class_weight_accept_strings():
    X = pd.DataFrame({"colour": ["red", "blue", "green"] * 60})
    y = np.where(X["colour"] == "red", "stop", "go")
    model = bw.HistGradientBoostingClassifier(
        scoring=lambda model, X, y, **_: model.score(X, y), class_weight={"stop": 2.0}, **STOPPING
    )
    model.fit(X, y, X_val=X[:30], y_val=y[:30])
    assert model.validation_score_[-1] == model.score(X, y) == 1.0
    assert model.trees_.init_score == pytest.approx(0.0, abs=1e-12)


def test_early_stopping_trains_on_singleton_class():
    X, y, _ = create_grid_table(200, 2)
    y[7] = 2
    model = bw.HistGradientBoostingClassifier(max_iter=3, early_stopping=True).fit(X, y)
    assert model.predict_proba(X)[:, 2].mean() == pytest.approx(1 / 180, rel=0.9)


def test_verbose_prints_scores_of_each_iteration(capsys):
    X, y, _ = create_grid_table(200, 0)
    model = bw.HistGradientBoostingRegressor(max_iter=2, early_stopping=True, verbose=2).fit(X, y)
    train, validation = model.train_score_[2], model.validation_score_[2]
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 3
    assert lines[1] == f"[2/2] train score {train:.5f} validation score {validation:.5f}"
