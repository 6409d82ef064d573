"""Offsets, the intercept shift of log-link models, and targets tied at the initial score."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_running import assert_onnx_matches
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.model_selection import cross_val_score

import boostwood as bw

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(1600, 3)), columns=list("abc"))
OFFSET = np.log(RNG.uniform(0.05, 3, len(X)))
COUNTS = RNG.poisson(np.exp(OFFSET + X.a))
TABLE = X.assign(log_exposure=OFFSET)


def test_offset_column_equals_offset_argument(tmp_path):
    expected = bw.BoostRegressor("poisson", n_estimators=9).fit(X, COUNTS, offset=OFFSET)
    model = bw.BoostRegressor("poisson", n_estimators=9, offset_column="log_exposure")
    model.fit(TABLE, COUNTS).save(tmp_path / "model.bw")
    predictions = expected.predict(X, OFFSET)
    assert_array_equal(bw.load(tmp_path / "model.bw").predict(TABLE), predictions)
    assert_array_equal(model.predict(TABLE.iloc[0].to_dict()), predictions[:1])
    assert_allclose(list(model.staged_predict(TABLE))[-1], predictions)
    assert_allclose(list(expected.staged_predict(X, OFFSET))[-1], predictions)
    assert expected.score(X, COUNTS, offset=OFFSET) == r2_score(COUNTS, predictions)
    assert_onnx_matches(model, TABLE)


def test_offset_column_is_excluded_from_features_and_supports_cross_validation():
    model = bw.BoostRegressor("poisson", offset_column="log_exposure", intervals=True)
    assert cross_val_score(model, TABLE, COUNTS, cv=2).min() > 0.6
    doubled = TABLE.assign(log_exposure=OFFSET + np.log(2))
    assert_allclose(model.fit(TABLE, COUNTS).predict(doubled), 2 * model.predict(TABLE))
    assert model.predict_interval(doubled).mean() > 1.5 * model.predict_interval(TABLE).mean()


def test_classifier_takes_offset_in_staged_methods_and_score():
    y = COUNTS > 1
    model = bw.BoostClassifier(n_estimators=5).fit(X, y, offset=OFFSET)
    for name in ("predict", "predict_proba", "decision_function"):
        *_, last_stage = getattr(model, f"staged_{name}")(X, offset=OFFSET)
        assert_allclose(last_stage, getattr(model, name)(X, offset=OFFSET))
    assert model.score(X, y, offset=OFFSET) == (model.predict(X, OFFSET) == y).mean()


@pytest.mark.parametrize("table", [X, X.iloc[0].to_dict()], ids=["frame", "row"])
def test_missing_offset_warns(table):
    model = bw.BoostRegressor(n_estimators=2).fit(X, COUNTS, offset=OFFSET)
    with pytest.warns(UserWarning, match="fitted with an offset"):
        predictions = model.predict(table)
    assert_array_equal(predictions, model.predict(table, offset=0))


@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        (TABLE, {"offset": OFFSET}, "not both"),
        (TABLE.assign(log_exposure=np.nan), {}, "'log_exposure' must"),
        (TABLE.assign(log_exposure="long"), {}, "must hold numbers"),
        (X, {}, "log_exposure"),
    ],
)
def test_invalid_offset_column_raises(table, arguments, message):
    with pytest.raises(ValueError, match=message):
        bw.BoostRegressor(offset_column="log_exposure").fit(table, COUNTS, **arguments)


@pytest.mark.parametrize("n_estimators", ["auto", 100])
@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma"])
def test_log_link_model_matches_training_total(loss, n_estimators):
    rng = np.random.default_rng(0)
    claims = rng.lognormal(X.a, 1.5) * (rng.random(len(X)) < 0.2) + 0.01 * (loss == "gamma")
    weights = rng.uniform(0.5, 2, len(X))
    model = bw.BoostRegressor(loss, n_estimators=n_estimators).fit(X, claims, weights)
    assert model.predict(X) @ weights == pytest.approx(claims @ weights, rel=0.0101)


def test_histogram_boosting_matches_training_total():
    y = np.random.default_rng(0).lognormal(X.a, 1.5)
    model = bw.HistGradientBoostingRegressor(loss="gamma").fit(X, y)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.0101)


@pytest.mark.parametrize(
    ("estimator", "name"),
    [(bw.BoostRegressor, "n_estimators"), (bw.HistGradientBoostingRegressor, "max_iter")],
)
def test_warm_start_of_log_link_model_equals_single_fit(estimator, name):
    model = estimator("gamma", warm_start=True, **{name: 3}).fit(X, COUNTS + 1)
    expected = estimator("gamma", **{name: 7}).fit(X, COUNTS + 1).predict(X)
    assert_allclose(model.set_params(**{name: 7}).fit(X, COUNTS + 1).predict(X), expected)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "model",
    [
        bw.BoostRegressor("absolute_error"),
        bw.BoostRegressor("quantile", quantile=0.4, n_estimators=60),
        bw.GradientBoostingRegressor(loss="absolute_error"),
        bw.HistGradientBoostingRegressor(loss="absolute_error"),
    ],
    ids=str,
)
def test_quantile_losses_fit_targets_tied_at_init_score(model, sign):
    y = sign * 100.0 * (X.a > 1)
    assert mean_absolute_error(y, model.fit(X, y).predict(X)) < 1.5
