"""L1, minimum hessian, minimum gain, DART and soft labels, by their definitions and the peers."""

import json
import zipfile

import numpy as np
import pytest
from boosting_tables import create_grid_table
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, xlogy

from boostwood import BoostClassifier, BoostRegressor, load
from boostwood.boosting import dart

X, Y, WEIGHTS = create_grid_table(600, 0)
# A mean of 0.5 gives an initial score of 0, which LightGBM's DART would otherwise drop.
SOFT_LABELS = 0.5 + (expit(Y) - expit(Y).mean()) * 0.9
SHARED = {"n_estimators": 10, "learning_rate": 0.3, "max_depth": 3, "n_jobs": 1}
DROPOUT = {"dropout_rate": 0.3, "dropout_skip_rate": 0.2}


def compute_squared_error_gradients(y_true, raw_scores):
    return raw_scores - y_true, 1.0


@pytest.mark.parametrize(
    ("name", "peer_name", "value"),
    [
        ("l1_regularization", "reg_alpha", 3.0),
        ("min_hessian_leaf", "min_child_weight", 12.0),
        ("min_split_gain", "gamma", 0.7),
    ],
)
def test_setting_matches_xgboost_on_soft_labels(name, peer_name, value):
    xgboost = pytest.importorskip("xgboost")
    peer = xgboost.XGBRegressor(objective="reg:logistic", min_child_weight=0, **SHARED)
    expected = peer.set_params(**{peer_name: value}).fit(X, SOFT_LABELS).predict(X)
    model = BoostRegressor("cross_entropy", min_samples_leaf=1, **SHARED)
    assert abs(model.fit(X, SOFT_LABELS).predict(X) - expected).max() > 1e-3
    model.set_params(**{name: value})
    assert_allclose(model.fit(X, SOFT_LABELS).predict(X), expected, atol=1e-6)


def test_dart_that_drops_every_tree_matches_lightgbm():
    lightgbm = pytest.importorskip("lightgbm")
    peer = lightgbm.LGBMRegressor(
        boosting_type="dart", objective="cross_entropy", reg_lambda=1, **SHARED
    )
    peer.set_params(drop_rate=1, skip_drop=0, uniform_drop=True, min_data_in_bin=1, verbose=-1)
    model = BoostRegressor("cross_entropy", min_samples_leaf=20, **SHARED)
    model.set_params(dropout_rate=1, dropout_skip_rate=0)
    expected = peer.fit(X, SOFT_LABELS).predict(X)
    assert_allclose(model.fit(X, SOFT_LABELS).predict(X), expected, atol=1e-6)


def test_l1_regularization_soft_thresholds_gradient_sums():
    model = BoostRegressor(n_estimators=1, learning_rate=1.0, max_depth=3, l1_regularization=20.0)
    leaves = model.fit(X, Y).apply(X)[:, 0]
    sums, counts = np.bincount(leaves, Y - Y.mean())[leaves], np.bincount(leaves)[leaves]
    expected = np.sign(sums) * np.maximum(abs(sums) - 20, 0) / (counts + 1)
    assert_allclose(model.predict(X), Y.mean() + expected, atol=1e-9)


def test_l1_regularization_applies_to_vector_leaves():
    X, y, _ = create_grid_table(300, 3)
    values = BoostClassifier(l1_regularization=2.0).fit(X, y).to_frame()["value"].drop_nulls()
    assert 0.2 < (values.to_numpy() == 0).mean() < 1


def test_l1_regularization_respects_monotonic_constraints():
    model = BoostRegressor(n_estimators=20, l1_regularization=2.0, monotonic_cst={3: 1}).fit(X, Y)
    rows = np.repeat(X[:20, None], 30, axis=1)
    rows[:, :, 3] = np.linspace(-2, 2, 30)
    differences = np.diff(model.predict(rows.reshape(-1, 5)).reshape(20, 30))
    assert differences.min() >= 0 < differences.max()


def test_splits_respect_min_split_gain_and_min_hessian_leaf():
    model = BoostClassifier(n_estimators=5, min_split_gain=2.0, min_hessian_leaf=9.0)
    nodes = model.fit(X, Y > 0).to_frame()
    assert 2 < nodes["gain"].min() < 3
    assert 9 <= nodes["weight"].min() < 10


def test_negligible_min_split_gain_keeps_penalty_of_categorical_splits():
    categories = {"category": np.random.default_rng(0).integers(30, size=len(X)).astype(str)}
    expected, actual = (
        BoostClassifier(n_estimators=10, min_split_gain=gain).fit(categories, Y > 0)
        for gain in (0, 1e-12)
    )
    assert actual.trees_.nodes.tolist() == expected.trees_.nodes.tolist()


def test_penalties_do_not_depend_on_scale_of_poisson_target():
    model = BoostRegressor("poisson", n_estimators=5, l1_regularization=2.0, min_split_gain=3.0)
    expected = model.fit(X, np.exp(Y / 2)).predict(X)
    assert_allclose(model.fit(X, 1024 * np.exp(Y / 2)).predict(X), 1024 * expected)


def test_dart_matches_naive_implementation(monkeypatch):
    draws, draw = [], dart.DartBooster._draw_dropped_iterations

    def record_draw(booster):
        draws.append(draw(booster))
        return draws[-1]

    monkeypatch.setattr(dart.DartBooster, "_draw_dropped_iterations", record_draw)
    model = BoostRegressor(n_estimators=12, max_depth=3, **DROPOUT).fit(X, Y)

    def compute_gradients(y_true, _):
        return retained_sum - y_true, 1.0

    terms = np.zeros((0, len(X)))
    for dropped in draws:
        retained_sum = Y.mean() + np.delete(terms, dropped, axis=0).sum(axis=0)
        tree = BoostRegressor(compute_gradients, n_estimators=1, max_depth=3).fit(X, Y)
        terms[dropped] *= len(dropped) / (len(dropped) + 1)
        new_term = tree.predict(X) - tree.trees_.init_score
        terms = np.vstack([terms, new_term / (len(dropped) + 1)])
    assert {0, 1, 2} <= set(map(len, draws))
    assert_allclose(model.predict(X), Y.mean() + terms.sum(axis=0), atol=1e-9)


@pytest.mark.parametrize("loss", ["squared_error", compute_squared_error_gradients])
def test_dart_with_early_stopping_restores_best_model(loss):
    model = BoostRegressor(loss, n_estimators=200, learning_rate=0.7, patience=8, **DROPOUT)
    model.fit(X[:400], Y[:400], X_val=X[400:], y_val=Y[400:])
    losses, predictions = model.validation_loss_, model.predict(X)
    assert len(losses) == model.best_iteration_ + 9
    initial, best = (
        ((Y - x)[400:] ** 2).mean() / 2 for x in (model.trees_.init_score, predictions)
    )
    assert losses.min() - losses[0] == pytest.approx(best - initial)
    model.set_params(n_estimators=model.best_iteration_, patience="auto").fit(X[:400], Y[:400])
    assert_allclose(model.predict(X), predictions, atol=1e-9)


def test_dart_does_not_depend_on_thread_count(many_cores):
    X, y, weights = create_grid_table(12_000, 3)
    model = BoostClassifier(n_estimators=6, max_depth=3, **DROPOUT)
    expected = model.set_params(n_jobs=1).fit(X, y, weights).predict_proba(X)
    assert_array_equal(model.set_params(n_jobs=3).fit(X, y, weights).predict_proba(X), expected)


def test_dart_limits_number_of_dropped_iterations(monkeypatch):
    monkeypatch.setattr(dart, "MAX_EXPECTED_DROPS", 0)
    expected = BoostRegressor(n_estimators=5).fit(X, Y).predict(X)
    assert_array_equal(BoostRegressor(n_estimators=5, **DROPOUT).fit(X, Y).predict(X), expected)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, "dropout_rate needs an integer n_estimators"),
        ({"n_estimators": 5, "device": "cuda"}, 'device="cuda" does not support dropout_rate'),
    ],
)
def test_dart_rejects_unsupported_settings(params, message):
    with pytest.raises(ValueError, match=message):
        BoostRegressor(dropout_rate=0.1, **params).fit(X, Y)


def test_settings_survive_saving(tmp_path):
    model = BoostRegressor(n_estimators=5, l1_regularization=1, min_hessian_leaf=2, **DROPOUT)
    model.fit(X, Y).save(tmp_path / "model.bw")
    loaded = load(tmp_path / "model.bw")
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.predict(X), model.predict(X))


def test_soft_labels_equal_weighted_hard_labels():
    y, params = expit(Y), {"n_estimators": 10, "min_samples_leaf": 1, "max_depth": 3}
    soft = BoostRegressor("cross_entropy", l2_regularization=0, **params).fit(X, y)
    hard = BoostClassifier(l2_regularization=0, **params)
    hard.fit(np.vstack([X, X]), np.repeat([0, 1], len(X)), np.append(1 - y, y))
    assert_allclose(soft.predict(X), hard.predict_proba(X)[:, 1], atol=1e-8)


def test_soft_labels_are_calibrated_in_automatic_mode():
    y = expit(Y)
    predictions = BoostRegressor("cross_entropy").fit(X[:400], y[:400]).predict(X[400:])
    assert np.polyfit(predictions, y[400:], 1)[0] == pytest.approx(1, abs=0.1)
    assert -(xlogy(y[400:], predictions) + xlogy(1 - y[400:], 1 - predictions)).mean() < 0.55


def test_intervals_of_soft_labels_are_probabilities_with_nominal_coverage():
    y = expit(Y)
    model = BoostRegressor("cross_entropy", n_estimators=30, intervals=True).fit(X[:400], y[:400])
    lower, upper = model.predict_interval(X[400:], coverage=0.8).T
    assert ((lower >= 0) & (upper <= 1)).all()
    assert ((lower <= y[400:]) & (y[400:] <= upper)).mean() == pytest.approx(0.8, abs=0.1)
    assert (upper - lower).mean() < 0.8 * np.ptp(np.quantile(y, [0.1, 0.9]))


def test_soft_labels_must_be_probabilities():
    with pytest.raises(ValueError, match=r"needs a y from 0 to 1, not 1\.5"):
        BoostRegressor("cross_entropy").fit(X[:3], [0, 0.5, 1.5])


@pytest.mark.parametrize(
    ("params", "version"),
    [
        ({}, 1),
        ({"l1_regularization": 0}, 1),
        ({"min_split_gain": 1}, 3),
        ({"loss": "cross_entropy"}, 3),
    ],
)
def test_only_new_settings_need_format_3(params, version, tmp_path):
    BoostRegressor(n_estimators=1, **params).fit(X, SOFT_LABELS).save(tmp_path / "model.bw")
    with zipfile.ZipFile(tmp_path / "model.bw") as archive:
        assert json.loads(archive.read("boostwood.json"))["version"] == version
