"""The objective, the stacking weights, the linear model and the budget of `Auto*`."""

import numpy as np
import pytest
from numba.core import event
from numpy.testing import assert_allclose
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import boostwood as bw
from boostwood.auto import linear, search
from boostwood.auto.budget import Budget
from boostwood.auto.objective import Objective
from boostwood.auto.stacking import MIN_WEIGHT, fit_weights
from boostwood.model.predict import find_leaves


@pytest.mark.parametrize(("link", "width"), [("identity", 1), ("logistic", 1), ("softmax", 3)])
def test_objective_matches_reference_loss_and_numerical_gradient(link, width):
    rng = np.random.default_rng(0)
    y, weight = np.arange(12) % max(width, 2), rng.uniform(0.5, 2, 12)
    init_score, scores = rng.normal(size=width), rng.normal(size=(width, 12))
    objective, raw = Objective(link, init_score, y, weight), scores.T + init_score
    expected = np.sqrt(np.average((raw[:, 0] - y) ** 2, weights=weight))
    if link != "identity":
        probabilities = special.softmax(raw, axis=1) if width > 1 else special.expit(raw)
        expected = log_loss(y, probabilities, sample_weight=weight)
    assert objective.compute_mean_loss(scores) == pytest.approx(expected)
    numerical = optimize.approx_fprime(
        scores.ravel(), lambda x: objective.compute_terms(x.reshape(width, -1))[0].sum()
    )
    assert_allclose(objective.compute_terms(scores)[1].ravel(), numerical, atol=1e-5)


def test_fit_weights_favors_first_member_if_losses_differ_by_noise():
    signal, *errors = np.random.default_rng(0).normal(size=(5, 1, 40))
    objective = Objective("identity", np.zeros(1), signal[0], np.ones(40))
    weights = fit_weights(objective, signal + np.array(errors) / 10)
    assert weights.argmax() == 0
    assert weights.min() > 0.1


def test_fit_weights_combines_independent_errors_and_drops_noise():
    signal, first, second, noise = np.random.default_rng(0).normal(size=(4, 1, 5000))
    objective = Objective("identity", np.zeros(1), signal[0], np.ones(5000))
    weights = fit_weights(objective, np.array([signal + first / 10, signal + second / 5, noise]))
    assert_allclose(weights, [0.8, 0.2, 0], atol=0.03)  # inversely proportional to the variances
    assert weights[2] == 0
    assert fit_weights(objective, -signal[None]).tolist() == [MIN_WEIGHT]


@pytest.mark.parametrize("is_categorical", [False, True])
def test_linear_term_tree_routes_rows_to_their_bins(is_categorical):
    values = np.random.default_rng(0).exponential(30, 2000).round(0 if is_categorical else 2)
    values[:4] = [np.nan, np.nan, 300, 255] if is_categorical else [np.nan, np.inf, -np.inf, 1e300]
    term = linear._bin_codes(values) if is_categorical else linear._bin_values(values, 3)
    tree, averaging = linear._create_template(0, term)
    leaves = find_leaves(tree, [values])[:, 0]
    assert_allclose(averaging[leaves], np.eye(len(term.basis))[term.row_bins])
    assert np.isfinite(term.basis).all()


def test_linear_candidate_approximates_logistic_regression(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    y = rng.random(2000) < special.expit(X @ [2, -1, 0] + 1)
    monkeypatch.setitem(search.PORTFOLIO, "boost", search.PORTFOLIO["linear"])
    actual = bw.AutoClassifier(candidates=[], verbose=0).fit(X, y).predict_proba(X)
    assert np.abs(actual - LogisticRegression().fit(X, y).predict_proba(X)).mean() < 0.015


def test_budget_excludes_compilation(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("boostwood.auto.budget.time.perf_counter", lambda: now[0])
    monkeypatch.setattr(event, "timer", lambda: now[0])
    budget = Budget(10)
    with budget.exclude_compilation():
        with event.trigger_event("numba:compile"):
            now[0] += 100
        now[0] += 3
    assert budget.elapsed == 3
