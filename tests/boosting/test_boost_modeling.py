"""Losses, offsets, multiple outputs, intervals, constraints and derived features of `Boost*`."""

import naive
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

import boostwood
from boostwood import BoostClassifier, BoostRegressor

LOSSES = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]


def create_heteroscedastic_data(n_rows=3000, seed=0):
    """Return rows whose noise increases with the second column."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 3))
    return X, 4 * X[:, 0] + rng.normal(size=n_rows) * (0.1 + X[:, 1])


def create_estimator(loss, **parameters):
    if loss == "log_loss":
        return BoostClassifier(**parameters)
    return BoostRegressor(loss, quantile=[0.2, 0.7] if loss == "quantile" else None, **parameters)


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_log_offset_acts_as_exposure(loss):
    rng = np.random.default_rng(0)
    X, exposure = rng.integers(2, size=(4000, 1)), rng.uniform(0.1, 10, 4000)
    y = rng.poisson(exposure * (1 + 2 * X[:, 0]))
    model = BoostRegressor(loss).fit(X, y, offset=np.log(exposure))
    assert model.predict([[0], [1]]) == pytest.approx([1, 3], rel=0.05)
    assert model.predict([[1]], offset=[np.log(10)]) == pytest.approx(10 * model.predict([[1]]))


@pytest.mark.parametrize("loss", LOSSES)
def test_predictions_scale_with_target(loss):
    X, y = create_heteroscedastic_data(500)
    small, large = (
        create_estimator(loss).fit(X, np.exp(y) * k).predict(X) / k for k in (2.0**-30, 2.0**40)
    )
    assert np.median(abs(small / large - 1)) < 0.03


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_robust_losses_ignore_outliers(loss):
    X, y = create_heteroscedastic_data()
    y[::25] = 1e6
    assert np.median(abs(BoostRegressor(loss).fit(X, y).predict(X) - 4 * X[:, 0])) < 0.2


def compute_poisson_gradients(y, raw_scores):
    return np.exp(raw_scores) - y, np.exp(raw_scores)


def compute_logistic_gradients(y, raw_scores):
    return expit(raw_scores) - y, expit(raw_scores) * expit(-raw_scores)


def compute_multinomial_gradients(y, raw_scores):
    p = softmax(raw_scores, axis=1)
    return p - np.eye(raw_scores.shape[1])[y.astype(int)], p * (1 - p)


@pytest.mark.parametrize(
    ("function", "thresholds"),
    [(compute_logistic_gradients, [2]), (compute_multinomial_gradients, [1, 3])],
)
def test_custom_classification_loss_matches_builtin_loss(function, thresholds):
    (X, y), weights = create_heteroscedastic_data(400), np.linspace(1, 2, 400) ** 0.5
    custom, builtin = (
        BoostClassifier(loss, n_estimators=6)
        .fit(X, np.digitize(y, thresholds), weights)
        .predict_proba(X)
        for loss in (function, "log_loss")
    )
    assert custom == pytest.approx(builtin, abs=1e-8)


def test_custom_regression_loss_supports_init_score_early_stopping_and_save(tmp_path):
    X, _ = create_heteroscedastic_data()
    model = BoostRegressor(compute_poisson_gradients).fit(
        X, np.random.default_rng(0).poisson(np.exp(6 + X[:, 0]))
    )
    assert model.n_iter_ < 600 and abs(model.predict(X) - 6 - X[:, 0]).mean() < 0.02
    model.save(tmp_path / "model.bw")
    assert (boostwood.load(tmp_path / "model.bw").predict(X) == model.predict(X)).all()


def test_fit_supports_multioutput_and_multilabel_targets():
    X, _ = create_heteroscedastic_data(600)
    Y = X[:, :2] * [1, 1000]
    assert (abs(BoostRegressor().fit(X, Y).predict(X) - Y).mean(axis=0) < [0.01, 10]).all()
    indicators = (X > 0.5).astype(int)
    model = BoostClassifier().fit(X, pd.DataFrame(indicators))
    assert (model.predict(X) == indicators).mean() > 0.99
    assert model.predict_proba(X).shape == (600, 3)


def test_quantiles_are_ordered_and_calibrated():
    quantiles = [0.1, 0.5, 0.51, 0.9]
    X, y = create_heteroscedastic_data(seed=1)
    model = BoostRegressor("quantile", quantile=quantiles).fit(*create_heteroscedastic_data())
    predictions = model.predict(X)
    assert (np.diff(predictions) >= 0).all()
    assert (y[:, None] < predictions).mean(axis=0) == pytest.approx(quantiles, abs=0.04)


@pytest.mark.parametrize("n_estimators", ["auto", 60])
def test_intervals_reach_coverage_and_scale_with_noise(n_estimators, tmp_path):
    model = BoostRegressor(intervals=True, n_estimators=n_estimators)
    model.fit(*create_heteroscedastic_data()).save(tmp_path / "m.bw")
    model, (X, y) = boostwood.load(tmp_path / "m.bw"), create_heteroscedastic_data(10_000, seed=1)
    for coverage in (0.5, 0.9):
        low, high = model.predict_interval(X, coverage).T
        assert ((low <= y) & (y <= high)).mean() == pytest.approx(coverage, abs=0.025)
    assert (high - low)[X[:, 1] > 0.8].mean() > 2.5 * (high - low)[X[:, 1] < 0.2].mean()
    with pytest.raises(ValueError, match="99999 exceeds"):
        model.predict_interval(X, 0.99999)
    with pytest.raises(ValueError, match="intervals=True"):
        BoostRegressor(n_estimators=1).fit(X, y).predict_interval(X)


def create_constraint_data(seed, loss):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.choice([80, 1600]), 4))
    y = np.exp(np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] / 3 + X[:, 0] * X[:, 3] / 3)
    X[rng.random(X.shape) < 0.05] = np.nan
    return pd.DataFrame(X, columns=[*"abcd"]), y > 1 if loss == "log_loss" else y


@pytest.mark.parametrize("loss", [*LOSSES, "log_loss", compute_poisson_gradients])
@settings(max_examples=8)
@given(
    seed=st.integers(0, 10**6),
    n_estimators=st.sampled_from(["auto", 20]),
    sign=st.sampled_from([-1, 1]),
)
def test_monotonic_constraints_hold(loss, seed, n_estimators, sign):
    X, y = create_constraint_data(seed, loss)
    model = create_estimator(
        loss, n_estimators=n_estimators, monotonic_cst={"a": sign, 1: -sign}, learning_rate=0.3
    )
    predict = getattr(model.fit(X, y), "decision_function", model.predict)
    for column, direction in (("a", sign), ("b", -sign)):
        grid = pd.concat([X[:30].assign(**{column: value}) for value in np.linspace(-4, 4, 40)])
        assert (direction * np.diff(predict(grid).reshape(40, -1), axis=0) >= -1e-12).all()


@pytest.mark.parametrize("loss", [*LOSSES, "log_loss"])
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6), n_estimators=st.sampled_from(["auto", 10]))
def test_interaction_constraints_hold(loss, seed, n_estimators):
    X, y = create_constraint_data(seed, loss)
    model = create_estimator(
        loss, n_estimators=n_estimators, interaction_cst=[["a", "b"], [1, 2]], learning_rate=0.5
    )
    trees = model.fit(X, y).trees_
    table = np.column_stack(model.transforms_.append_features(model.schema_.encode_table(X)))
    sources = [{j} for j in range(4)] + [
        set(columns) for columns in model.transforms_.get_source_columns()
    ]
    for tree in range(0, len(trees), 3):
        for row in table[:15]:
            columns = trees.nodes["feature_index"][naive.find_path(trees, tree, row)[:-1]]
            used = set().union(*(sources[j] for j in columns))
            assert any(used <= group for group in ({0, 1}, {1, 2}, {3}))


@pytest.mark.parametrize("relationship", ["slope", "ratio", "categories"])
def test_derived_features_reduce_test_error(relationship):
    rng = np.random.default_rng(0)
    X, categories = rng.uniform(1, 3, (9000, 8)), rng.integers(700, size=9000)
    y = {"slope": X.sum(axis=1), "ratio": np.sin(6 * X[:, 0] / X[:, 1])}.get(relationship)
    y = rng.normal(size=700)[categories] if y is None else y
    X = pd.DataFrame(X).assign(
        category=pd.Categorical(categories) if relationship == "categories" else 0
    )
    y += rng.normal(size=9000) / 10
    error_with, error_without = (
        np.std(
            BoostRegressor(derived_columns=is_enabled).fit(X[:5000], y[:5000]).predict(X[5000:])
            - y[5000:]
        )
        for is_enabled in ("auto", False)
    )
    assert error_with < 0.9 * error_without


def compute_calibration_errors(seed):
    """Return the observed minus the predicted frequency, for each decile of the predictions."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(24_000, 5))
    y = rng.random(24_000) < expit(2 * X[:, 0] * X[:, 1] + X[:, 2] - 2)
    p = BoostClassifier().fit(X[:4000], y[:4000]).predict_proba(X[4000:])[:, 1]
    return [(y[4000:] - p)[rows].mean() for rows in np.array_split(np.argsort(p), 10)]


def test_probabilities_are_calibrated():
    """The error varies by about 0.03 between training sets of this size, so it is averaged."""
    assert (
        np.abs(np.mean([compute_calibration_errors(seed) for seed in range(8)], axis=0)).max()
        < 0.035
    )
