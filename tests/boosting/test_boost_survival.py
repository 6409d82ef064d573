"""`BoostSurvival`, on tables whose true survival curves are known."""

import dataclasses
import functools
from datetime import timedelta

import dask.array
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_running import assert_onnx_matches
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from survival_tables import create_patients, create_survival_target
from text_tables import create_reviews

import boostwood as bw

TIMES = np.array([0, 100, 400, 900])
X, Y, _ = create_patients(1400)
X_TEST, Y_TEST, TEST_LOG_HAZARDS = create_patients(500, seed=1)
parametrize_losses = pytest.mark.parametrize("loss", ["cox", "aft"])


@functools.cache
def fit_default_model(loss):
    return bw.BoostSurvival(loss, distribution="weibull" if loss == "aft" else "auto").fit(X, Y)


def create_small_model(loss="cox", **parameters):
    return bw.BoostSurvival(loss, **{"n_estimators": 6, "max_depth": 2} | parameters)


@parametrize_losses
def test_defaults_recover_true_curves(loss):
    model = fit_default_model(loss)
    expected = np.exp(-np.outer(np.exp(TEST_LOG_HAZARDS), TIMES))
    assert np.abs(model.predict_survival(X_TEST, TIMES) - expected).mean() < 0.035
    assert np.corrcoef(model.predict(X_TEST), TEST_LOG_HAZARDS)[0, 1] > 0.95
    assert model.score(X_TEST, Y_TEST) > 0.69
    assert model.time_column_ is None


@pytest.mark.parametrize("distribution", ["lognormal", "loglogistic", "weibull"])
def test_aft_recovers_scale_and_median_under_heavy_censoring(distribution):
    rng = np.random.default_rng(0)
    x = rng.integers(4, size=(4000, 1)) / 4
    noise = {"lognormal": rng.normal, "loglogistic": rng.logistic, "weibull": rng.gumbel}
    times = np.exp(5 + x[:, 0] - 0.3 * noise[distribution](size=4000))
    y = create_survival_target(times, rng.uniform(0, 350, 4000))
    model = bw.BoostSurvival("aft", distribution=distribution).fit(x, y)
    assert model.survival_curves_.scale == pytest.approx(0.3, rel=0.1)
    expected = [np.median(times[x[:, 0] == value]) for value in (0, 0.75)]
    assert_allclose(model.predict_median_time([[0], [0.75]]), expected, rtol=0.1)


@parametrize_losses
def test_curves_decrease_and_cross_half_at_median(loss):
    model, rows = fit_default_model(loss), X_TEST[:40]
    curves = model.predict_survival(rows, np.linspace(0, 3000, 200))[model.predict(rows).argsort()]
    assert (curves[:, 0] == 1).all()
    assert (np.diff(curves, axis=0) <= 0).all() and (np.diff(curves, axis=1) <= 0).all()
    medians = model.predict_median_time(rows)
    is_finite = np.isfinite(medians)
    assert_allclose(model.predict_survival(rows[is_finite], medians[is_finite]).diagonal(), 0.5)
    assert (model.predict_survival(rows, 1e9)[~is_finite] > 0.5).all()
    assert is_finite.all() == (loss == "aft")


@parametrize_losses
def test_saved_explained_exported_and_single_row_predictions_agree(loss, tmp_path):
    model = fit_default_model(loss)
    model.save(tmp_path / "model.bw")
    risks, curves = model.predict(X_TEST), model.predict_survival(X_TEST, TIMES)
    assert_array_equal(bw.load(tmp_path / "model.bw").predict_survival(X_TEST, TIMES), curves)
    assert_array_equal(model.predict_survival(X_TEST.iloc[3].to_dict(), TIMES), curves[3:4])
    explanation = model.explain(X_TEST[:20])
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), risks[:20], atol=1e-9)
    assert_allclose(list(model.staged_predict(X_TEST))[-1], risks, atol=1e-9)
    assert_onnx_matches(model, X_TEST)


@pytest.mark.parametrize(
    ("loss", "field", "value"),
    [
        ("cox", "times", np.zeros(1)),
        ("cox", "cumulative_hazards", None),
        ("cox", "center", np.nan),
        ("aft", "scale", 0.0),
        ("aft", "distribution", "gamma"),
    ],
)
def test_load_rejects_invalid_curves(loss, field, value, tmp_path):
    model = create_small_model(loss).fit(X, Y)
    model.survival_curves_ = dataclasses.replace(model.survival_curves_, **{field: value})
    model.save(tmp_path / "model.bw")
    with pytest.raises(ValueError, match="survival curves"):
        bw.load(tmp_path / "model.bw")


@pytest.mark.parametrize(
    "y",
    [
        (Y["event"], Y["time"]),
        (pd.Series(Y["event"]), pd.to_timedelta(Y["time"], "D")),
        pd.DataFrame(Y),
        pl.DataFrame(Y),
        np.column_stack([Y["event"], Y["time"]]),
        Y.tolist(),
    ],
    ids=["tuple", "durations", "pandas", "polars", "matrix", "rows"],
)
def test_target_formats_give_one_model_and_drop_zero_weight_rows(y):
    weights = np.arange(len(X)) % 5 > 0
    model = create_small_model().fit(X, y, weights)
    expected = create_small_model().fit(X[weights], Y[weights])
    assert_allclose(
        model.predict_survival(X_TEST, [timedelta(days=100)]),
        expected.predict_survival(X_TEST, 100),
    )
    assert model.score(X, y, weights) == pytest.approx(expected.score(X[weights], Y[weights]))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, 2, 3], "1 column"),
        (([5, 7, 9], [1, 0, 1]), "first column of y contains 5"),
        (([1, 2, 1], [5, 7, 9]), "first column of y contains 2"),
        (([1, None, 1], [5, 7, 9]), "event column of y contains NaN"),
        (([1, 0, 1], [5, np.inf, 9]), "time column of y contains infinity"),
        (([1, 0, 1], [5, -7, 9]), "Negative values in the time column"),
        (([1, 0, 1], pd.date_range("2024", periods=3)), "not dates"),
        (([0, 0, 0], [5, 7, 9]), "no event"),
        (([1, 0, 1], [0, 0, 0]), "Every time in y is 0"),
        (([1, 0, 1], [5, 7]), "two vectors of equal length"),
        (([1, 0], [5, 7]), "inconsistent numbers of samples"),
    ],
)
def test_fit_rejects_invalid_target(y, message):
    with pytest.raises(ValueError, match=message):
        bw.BoostSurvival().fit([[0], [1], [2]], y)


def test_invalid_arguments_are_refused_by_name():
    for parameters in ({"distribution": "weibull"}, {"scoring": "r2"}):
        with pytest.raises(ValueError, match=next(iter(parameters))):
            bw.BoostSurvival(**parameters).fit(X, Y)
    for times in ([], [[1.0]], [-1], [np.nan]):
        with pytest.raises(ValueError, match="times"):
            fit_default_model("cox").predict_survival(X, times)
    with pytest.raises(ValueError, match="Concordance needs an event"):
        fit_default_model("cox").score(X[:2], ([0, 0], [1, 2]))
    with pytest.raises(NotFittedError):
        bw.BoostSurvival().predict_survival(X, 1)
    with pytest.raises(TypeError, match="BoostSurvival cannot train on a cluster"):
        bw.BoostSurvival().fit(dask.array.zeros((len(Y), 1)), Y)


@parametrize_losses
@pytest.mark.parametrize(
    "y",
    [([1], [3]), ([1] * 40, [3] * 40), ([0] * 39 + [1], range(40)), ([1] + [0] * 39, range(40))],
    ids=["one row", "one time", "last row's event", "event at 0"],
)
def test_degenerate_targets_give_valid_curves(loss, y):
    rows = np.arange(len(y[0]), dtype=float)[:, None]
    curves = bw.BoostSurvival(loss).fit(rows, y).predict_survival(rows, [0, 3, 100])
    assert ((curves >= 0) & (curves <= 1)).all()


@parametrize_losses
def test_model_is_independent_of_thread_count(loss, many_cores):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(6000, 10))
    y = create_survival_target(rng.exponential(np.exp(rows[:, 0])), rng.exponential(2, 6000))
    first, second = (
        create_small_model(loss, patience=3, n_jobs=n_jobs).fit(rows, y) for n_jobs in (1, 3)
    )
    assert_array_equal(first.predict_survival(rows, [1]), second.predict_survival(rows, [1]))


@parametrize_losses
def test_constant_offset_and_time_unit_do_not_change_curves(loss):
    expected = create_small_model(loss).fit(X, Y).predict_survival(X_TEST, TIMES)
    model = create_small_model(loss).fit(X, (Y["event"], Y["time"] * 1e6), offset=1000)
    assert_allclose(model.predict_survival(X_TEST, TIMES * 1e6, offset=1000), expected, atol=1e-6)


def test_warm_start_continues_trees_and_refits_baseline():
    model = bw.BoostSurvival(n_estimators=30, warm_start=True).fit(X, Y)
    assert model.tree_scale_ < 1
    model.set_params(n_estimators=40).fit(X, Y)
    expected = bw.BoostSurvival(n_estimators=40).fit(X, Y)
    assert_allclose(*(x.predict_survival(X_TEST, TIMES) for x in (model, expected)), atol=1e-6)


@pytest.mark.parametrize(("loss", "other_loss"), [("cox", "aft"), ("aft", "cox")])
def test_warm_start_rejects_other_loss(loss, other_loss):
    model = create_small_model(loss, warm_start=True).fit(X, Y)
    with pytest.raises(ValueError, match=f"loss must stay '{loss}'"):
        model.set_params(loss=other_loss, n_estimators=9).fit(X, Y)


def test_monitored_set_accepts_tuple_target_with_zero_weights():
    y, weights = tuple(Y_TEST[name] for name in Y_TEST.dtype.names), np.arange(len(Y_TEST)) % 3
    sets = {"test": {"X": X_TEST, "y": y, "sample_weight": weights}}
    model = create_small_model(scoring="concordance").fit(X, Y, validation_sets=sets)
    assert_allclose(model.history_["test_concordance"][-1], model.score(X_TEST, y, weights))


def test_concordance_stops_training_on_validation_set():
    model = create_small_model(n_estimators=40, patience=3, scoring="concordance")
    model.fit(X, Y, X_val=X_TEST, y_val=Y_TEST)
    assert model.validation_score_.max() == pytest.approx(model.score(X_TEST, Y_TEST))


@pytest.mark.parametrize("n_estimators", ["auto", 100])
def test_life_table_with_counts_as_weights_gives_true_curves(n_estimators):
    rng = np.random.default_rng(0)
    rates = rng.integers(1, 4, size=6000)
    years = np.ceil(rng.exponential(4 / rates))
    cases = pd.DataFrame({"rate": rates, "event": years <= 5, "time": np.minimum(years, 5)})
    table = cases.assign(sex=rng.integers(2, size=6000)).value_counts().reset_index()
    model = bw.BoostSurvival(n_estimators=n_estimators)
    model.fit(table[["rate", "sex"]], table[["event", "time"]], table["count"])
    expected = np.exp(-np.outer([1, 3], [0, 1, 3]) / 4)
    assert_allclose(
        model.predict_survival({"rate": [1, 3], "sex": [0, 1]}, [0.9, 1, 3]), expected, atol=0.03
    )


@functools.cache
def create_interaction_table():
    """Return 4,000 rows, their target, and their true probabilities of survival at time 1."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(4000, 10))
    hazards = np.exp(rows[:, 0] + rows[:, 1] * rows[:, 2])
    y = create_survival_target(rng.exponential(1 / hazards), rng.exponential(3, 4000))
    return rows, y, np.exp(-hazards)


@pytest.mark.parametrize(
    ("parameters", "has_validation_set"),
    [
        ({"max_leaf_nodes": 20}, False),
        ({"max_leaf_nodes": 20}, True),
        ({"n_estimators": 100}, False),
        ({"n_estimators": 100, "loss": "aft", "distribution": "weibull"}, False),
    ],
)
def test_curves_are_unbiased_although_trees_overfit_training_rows(parameters, has_validation_set):
    rows, y, expected = create_interaction_table()
    validation_set = {"X_val": rows[2000:2500], "y_val": y[2000:2500]} if has_validation_set else {}
    model = bw.BoostSurvival(**parameters).fit(rows[:2000], y[:2000], **validation_set)
    errors = model.predict_survival(rows[2500:], 1)[:, 0] - expected[2500:]
    assert abs(errors.mean()) < 0.025


def test_trees_fitted_to_noise_are_scaled_down_but_offsets_are_not():
    rows, y, _ = create_interaction_table()
    model = bw.BoostSurvival(n_estimators=50).fit(rows[:600, 3:], y[:600], offset=rows[:600, 0])
    risks = model.predict(rows[600:, 3:], offset=rows[600:, 0])
    assert model.tree_scale_ < 0.2
    assert np.abs(risks - rows[600:, 0]).mean() < 0.15


def test_load_rejects_invalid_tree_scale(tmp_path):
    model = create_small_model().fit(X, Y)
    model.tree_scale_ = 0.0
    model.save(tmp_path / "model.bw")
    with pytest.raises(ValueError, match="scale"):
        bw.load(tmp_path / "model.bw")


def test_warm_start_on_few_new_rows_retains_earlier_trees():
    rows, y, _ = create_interaction_table()
    model = bw.BoostSurvival(n_estimators=60, warm_start=True).fit(rows[:3700], y[:3700])
    first_scale = model.tree_scale_
    assert (
        model.set_params(n_estimators=62).fit(rows[3700:], y[3700:]).tree_scale_ > first_scale - 0.2
    )


def test_cross_validation_scores_concordance():
    assert cross_val_score(clone(create_small_model()), X, Y, cv=2).min() > 0.65


def test_unrelated_categories_text_and_follow_up_do_not_leak():
    rng = np.random.default_rng(0)
    follow_up = rng.integers(1, 2000, 2400)
    frame = pd.DataFrame(
        {
            "clinic": rng.integers(400, size=2400).astype(str).astype(object) + "x",
            "note": create_reviews(2400)[0]["review"],
            "enrolled": pd.Timestamp("2025-01-01") - pd.to_timedelta(follow_up, "D"),
        }
    )
    y = create_survival_target(rng.exponential(1500, 2400), follow_up)
    model = bw.BoostSurvival(text_features=["note"]).fit(frame[:2000], y[:2000])
    curves = model.predict_survival(frame[2000:], TIMES)
    assert np.abs(curves - np.exp(-TIMES / 1500)).mean() < 0.02


def test_text_predicts_risk():
    columns, signal = create_reviews(900)
    rng, frame = np.random.default_rng(0), pd.DataFrame(columns)[["review"]]
    log_hazards = (signal - signal.mean()) / signal.std()
    y = create_survival_target(rng.exponential(np.exp(-log_hazards)), rng.exponential(3, 900))
    assert bw.BoostSurvival().fit(frame[:700], y[:700]).score(frame[700:], y[700:]) > 0.62
