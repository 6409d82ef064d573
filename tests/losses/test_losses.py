"""The compiled losses against their formulas, and their derivatives against finite differences."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal
from onnx_running import assert_onnx_matches
from scipy.special import softmax

from boostwood import BoostClassifier, BoostRegressor
from boostwood import load as load_model
from boostwood._jit.math import exp, log
from boostwood._jit.vector import load, store
from boostwood.data.dataset import Dataset
from boostwood.data.schema import Schema
from boostwood.losses.classification import ExponentialLoss, LogisticLoss, SoftmaxLoss
from boostwood.losses.cross_entropy import CrossEntropyLoss
from boostwood.losses.dispatch import compute_loss_terms, get_loss_index
from boostwood.losses.huber import HuberLoss
from boostwood.losses.log_cosh import LogCoshLoss
from boostwood.losses.quantile import AbsoluteErrorLoss, QuantileLoss
from boostwood.losses.registry import LOSSES, REGRESSION_LOSSES
from boostwood.losses.squared_error import SquaredErrorLoss
from boostwood.losses.tweedie import GammaLoss, PoissonLoss, TweedieLoss
from boostwood.model.predict import find_leaves

FORMULAS = {
    SquaredErrorLoss(): lambda y, f: (y - f) ** 2 / 2,
    AbsoluteErrorLoss(): lambda y, f: abs(y - f) / 2,
    QuantileLoss(0.8): lambda y, f: np.where(y > f, 0.8, -0.2) * (y - f),
    HuberLoss(0.5): lambda y, f: np.where(abs(y - f) < 0.5, (y - f) ** 2, abs(y - f) - 0.25) / 2,
    LogCoshLoss(0.7): lambda y, f: 0.49 * np.log(np.cosh((y - f) / 0.7)),
    PoissonLoss(): lambda y, f: np.exp(f) - y * f,
    TweedieLoss(1.3): lambda y, f: np.exp(0.7 * f) / 0.7 + y * np.exp(-0.3 * f) / 0.3,
    GammaLoss(): lambda y, f: f + y * np.exp(-f),
    LogisticLoss(): lambda y, f: np.logaddexp(0, f) - y * f,
    CrossEntropyLoss(): lambda y, f: np.logaddexp(0, f) - y * f,
    ExponentialLoss(): lambda y, f: np.exp((1 - 2 * y) * f),
}


@njit
def run_loss_kernel(index, parameter, y, raw_scores):
    terms = np.empty((3, 8))
    loss, negative_gradient, hessian = compute_loss_terms(
        index, parameter, load(y, 0, 8), load(raw_scores, 0, 8)
    )
    store(terms, 0, loss)
    store(terms, 8, negative_gradient)
    store(terms, 16, hessian)
    return terms


def compute_terms(loss, y, raw_scores):
    return run_loss_kernel(get_loss_index(loss), loss.parameter, y, raw_scores)


@njit
def compute_exp_and_log(x, positive):
    store(x, 0, exp(load(x, 0, 8)))
    store(positive, 0, log(load(positive, 0, 8)))
    return x, positive


def draw_vectors(low, high):
    return st.lists(st.floats(low, high), min_size=8, max_size=8).map(np.array)


@given(draw_vectors(-700, 700), draw_vectors(1e-300, 1e300))
def test_exp_and_log_match_numpy(x, positive):
    actual = compute_exp_and_log(x.copy(), positive.copy())
    assert actual[0] == pytest.approx(np.exp(x), rel=1e-13, abs=0)
    assert actual[1] == pytest.approx(np.log(positive), rel=1e-13, abs=0)


def test_formulas_cover_registry():
    assert {*map(type, FORMULAS), SoftmaxLoss} == set(LOSSES)


@pytest.mark.parametrize("loss", FORMULAS, ids=str)
@given(seed=st.integers(0, 10**6))
def test_loss_terms_match_finite_differences(loss, seed):
    rng, formula, step = np.random.default_rng(seed), FORMULAS[loss], 1e-4
    y = rng.integers(2, size=8) + rng.random(8) * (loss.link != "logistic")
    f = rng.normal(size=8) * 2
    value, negative_gradient, hessian = compute_terms(loss, y, f)
    below, center, above = (formula(y, f + shift) for shift in (-step, 0, step))
    is_smooth = np.minimum(abs(y - f), abs(abs(y - f) - 0.5)) > step
    expected = (below - above) / (2 * step)
    assert value == pytest.approx(center, rel=1e-11, abs=1e-13)
    assert negative_gradient[is_smooth] == pytest.approx(expected[is_smooth], 1e-6, 1e-7)
    if isinstance(loss, LogCoshLoss):  # Its hessian is that of a quadratic upper bound.
        steps = rng.normal(size=8) * 3
        bound = value - negative_gradient * steps + hessian * steps**2 / 2
        assert (formula(y, f + steps) <= bound + 1e-9).all()
        assert hessian * (y - f) == pytest.approx(negative_gradient)
    elif loss.leaf_update == "newton":
        assert hessian == pytest.approx((below - 2 * center + above) / step**2, 1e-4, 1e-5)


@pytest.mark.parametrize("loss", FORMULAS, ids=str)
def test_init_score_minimizes_loss(loss):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=99) + rng.random(99) * (loss.link != "logistic")
    weights, offset = rng.random(99), rng.normal(size=(99, 1)) * (loss.link != "logistic")
    formula = FORMULAS[AbsoluteErrorLoss() if isinstance(loss, HuberLoss) else loss]
    dataset = Dataset(*Schema.infer_columns(np.zeros((99, 1))), y, weights, offset)
    raw_scores = loss.compute_init_score(dataset) + offset[:, 0]
    below, center, above = (weights @ formula(y, raw_scores + shift) for shift in (-1e-4, 0, 1e-4))
    assert center <= min(below, above)


@pytest.mark.parametrize("name", REGRESSION_LOSSES)
def test_regression_loss_supports_save_and_onnx(name, tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 3))
    model = BoostRegressor(name, quantile=0.3 if name == "quantile" else None, n_estimators=5)
    model.fit(X, np.exp(-(X[:, 0] ** 2))).save(tmp_path / "model.bw")
    assert_array_equal(load_model(tmp_path / "model.bw").predict(X), model.predict(X))
    assert_onnx_matches(model, X)


def test_log_cosh_terms_are_accurate_for_extreme_residuals():
    residuals = np.array([0.0, 1e-150, -1e-8, 0.00999, 0.01001, -800.0, 1e100, -1e300])
    value, negative_gradient, hessian = compute_terms(LogCoshLoss(1.0), residuals, np.zeros(8))
    assert_allclose(value[:5], np.log1p(2 * np.sinh(residuals[:5] / 2) ** 2), rtol=1e-9)
    assert_allclose(value[5:], abs(residuals[5:]) - np.log(2), rtol=1e-13)
    assert_allclose(negative_gradient, np.tanh(residuals), rtol=1e-11)
    assert_allclose(hessian, [1.0, *(np.tanh(residuals[1:]) / residuals[1:])], rtol=1e-11)


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
@pytest.mark.parametrize("n_estimators", [100, "auto"])
def test_log_cosh_ignores_outliers_at_any_scale(scale, n_estimators):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 3))
    expected = X[:, 0] + np.sin(2 * X[:, 1])
    y = expected + rng.normal(size=1000) / 4 + 1e4 * (rng.random(1000) < 0.05)
    model = BoostRegressor("log_cosh", n_estimators=n_estimators).fit(X, y * scale)
    assert np.abs(model.predict(X) / scale - expected).mean() < 0.25


def test_log_cosh_fits_constant_target():
    X = np.random.default_rng(0).normal(size=(50, 2))
    assert_allclose(BoostRegressor("log_cosh").fit(X, np.full(50, 7.0)).predict(X), 7.0)


@given(st.integers(0, 10**6), st.sampled_from([0.1, 0.5, 0.93]))
def test_quantile_leaf_equals_weighted_quantile(seed, alpha):
    rng = np.random.default_rng(seed)
    X, y, weights = rng.normal(size=(90, 2)), rng.normal(size=90).round(1), rng.random(90)
    model = BoostRegressor("quantile", quantile=alpha, n_estimators=1, learning_rate=1, max_depth=2)
    predictions = model.fit(X, y, weights).predict(X)
    leaves = find_leaves(model.trees_, X)[:, 0]
    for rows in (leaves == leaf for leaf in set(leaves)):
        assert predictions[rows] == pytest.approx(
            naive.compute_weighted_quantile(y[rows], weights[rows], alpha)
        )


@pytest.mark.parametrize("n_classes", [3, 8, 11])
@pytest.mark.parametrize("n_estimators", [3, "auto"], ids=["scalar leaves", "vector leaves"])
def test_softmax_leaves_equal_newton_steps(n_classes, n_estimators):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(29, 3)), np.arange(29) % n_classes, rng.uniform(1, 2, 29)
    settings = {"learning_rate": 0.5, "l2_regularization": 2.0, "subsample": 1.0}
    model = BoostClassifier(n_estimators=n_estimators, derived_columns=False, **settings)
    trees = model.fit(X, y, weights).trees_
    leaves, weights = find_leaves(trees, X) + trees.roots[:-1], weights / weights.mean()
    first_tree = n_classes // trees.values.shape[1]
    p = softmax(next(model.staged_decision_function(X)), axis=1)
    step = 1e-6 * np.eye(n_classes)
    log_p = [np.log(softmax(np.log(p) + shift, axis=1)[np.arange(29), y]) for shift in (*step, 0)]
    residual = (np.array(log_p[:-1]) - log_p[-1]).T / 1e-6
    for tree in range(first_tree, 2 * first_tree):
        rows = leaves[:, tree] == leaves[0, tree]
        newton = weights[rows] @ residual[rows] / (weights[rows] @ (p * (1 - p))[rows] + 2.0)
        expected = 0.5 * newton[trees.outputs[tree] :][: trees.values.shape[1]]
        assert trees.values[leaves[0, tree]] == pytest.approx(expected, abs=1e-5)
