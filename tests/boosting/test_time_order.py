import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import root_mean_squared_error

import boostwood as bw
from boostwood.data.dataset import Dataset
from boostwood.data.schema import Schema
from boostwood.data.time_order import find_time_order
from boostwood.io.archive import read_archive, write_archive

FAST = {"learning_rate": 0.3, "patience": 8, "random_state": 0, "n_jobs": 1}
ZONE, N_ROWS, N_TRAIN = "Europe/Berlin", 2400, 1800


def create_table():
    """Return a target of the local hour, the weekday, `x`, and a random level per 12 hours."""
    rng = np.random.default_rng(0)
    time = pd.Series(pd.date_range("2024-01-08", periods=N_ROWS, freq="h", tz=ZONE))
    X = pd.DataFrame({"time": time, "x": rng.normal(size=N_ROWS), "z": rng.normal(size=N_ROWS)})
    signal = 8.0 * (time.dt.hour == 8) + 4 * (time.dt.day_of_week > 4) + X["x"]
    return X, signal, signal + rng.normal(size=N_ROWS // 12).repeat(12) + rng.normal(0, 0.2, N_ROWS)


X, SIGNAL, Y = create_table()


@pytest.fixture(scope="module")
def model():
    shuffled = X[:N_TRAIN].sample(frac=1, random_state=0)
    return bw.BoostRegressor(intervals=True, **FAST).fit(shuffled, Y[shuffled.index])


def find_order(table, time_column="auto", target=None):
    schema, features = Schema.infer_columns(table)
    y = np.zeros(len(features[0]), int) if target is None else target
    return find_time_order([Dataset(schema, features, y[:, None])], time_column, target is not None)


def draw_dates(start, n_days, n_rows=2000):
    return np.datetime64(start, "D") + np.random.default_rng(n_days).integers(n_days, size=n_rows)


def test_forecast_uses_local_hour_after_daylight_saving_change(model):
    later = X["time"] > "2024-04-01"
    assert model.time_column_ == "time"
    assert root_mean_squared_error(SIGNAL[later], model.predict(X[later])) < 1.1


def test_validation_rows_are_latest_of_unsorted_table(model):
    rows = X[:N_TRAIN].sample(frac=1, random_state=0).index[model.held_out_.rows]
    assert sorted(rows) == list(range(N_TRAIN * 4 // 5, N_TRAIN))


def test_random_split_is_as_accurate_as_without_time_order():
    train = np.random.default_rng(0).random(N_ROWS) < 0.75
    models = {
        time_column: bw.BoostRegressor(time_column=time_column, intervals=True, **FAST)
        for time_column in ("auto", None, "time")
    }
    errors, widths = {}, {}
    for key, estimator in models.items():
        estimator.fit(X[train], Y[train])
        errors[key] = root_mean_squared_error(Y[~train], estimator.predict(X[~train]))
        widths[key] = np.diff(estimator.predict_interval(X[~train])).mean()
    assert errors["auto"] < 1.1 * errors[None]
    assert errors["time"] > 1.1 * errors["auto"]
    assert widths["auto"] < 1.2 * widths[None] < widths["time"]
    later = X.assign(time=X["time"] + pd.Timedelta(days=140))
    assert_allclose(models["auto"].predict(later), models["time"].predict(later))
    assert models[None].time_column_ is None


@pytest.mark.parametrize("outlier", ["1900-01-01", "2025-12-31"])
def test_outlier_changes_neither_training_period_nor_calendar(model, outlier):
    table = X[:N_TRAIN].copy()
    table.loc[5, "time"] = pd.Timestamp(outlier, tz=ZONE)
    assert find_order(table).end == X["time"][N_TRAIN - 1].timestamp()
    calendar = bw.BoostRegressor(**FAST).fit(table, Y[:N_TRAIN]).transforms_.calendar
    parts_and_lengths = np.s_[:, [1, 3]]
    expected = model.transforms_.calendar.definitions[parts_and_lengths]
    assert_array_equal(calendar.definitions[parts_and_lengths], expected)


def test_intervals_cover_later_rows(model):
    low, high = model.predict_interval(X[N_TRAIN:], 0.9).T
    assert ((low <= Y[N_TRAIN:]) & (Y[N_TRAIN:] <= high)).mean() > 0.75


def test_all_prediction_paths_agree(model, tmp_path):
    rows = X[::20].copy()
    rows.loc[20, "time"] = pd.NaT
    expected = model.predict(rows)
    assert_array_equal([model.predict(row)[0] for row in rows.to_dict("records")], expected)
    assert_array_equal(model.predict(rows.assign(time=rows["time"].dt.tz_localize(None))), expected)
    assert_allclose(list(model.staged_predict(rows))[-1], expected)
    model.save(tmp_path / "model.bw")
    loaded = bw.load(tmp_path / "model.bw")
    assert loaded.time_column_ == "time"
    assert_array_equal(loaded.predict(rows), expected)
    assert_array_equal(loaded.predict_interval(rows), model.predict_interval(rows))


def test_onnx_matches_predict(model):
    runtime = pytest.importorskip("onnxruntime")
    rows = X.copy()
    rows.loc[20, "time"] = pd.NaT
    columns = model.schema_.encode_table(rows)
    inputs = {name: values[:, None] for name, values in zip(rows, columns, strict=True)}
    session = runtime.InferenceSession(model.to_onnx().SerializeToString())
    assert_allclose(session.run(None, inputs)[0], model.predict(rows), atol=1e-9)


@pytest.mark.parametrize("interactions", [False, True])
def test_shap_values_are_credited_to_time_column(model, interactions):
    rows = X[8::240]
    explanation = model.explain(rows, interactions=interactions)
    values = explanation.values.reshape(len(rows), 3, -1).sum(axis=2)
    assert_allclose(values.sum(axis=1) + explanation.base_values, model.predict(rows))
    assert values[:, 0].mean() > 5
    assert np.corrcoef(values[:, 1], rows["x"])[0, 1] > 0.9


def test_importances_and_listing_name_time_column(model):
    assert model.feature_importances_[0] > 0.7
    assert {"hour of time", "weekday of time"} <= set(model.to_frame()["column"])
    assert "time <= 2024-03-22 23:00:00+01:00" in model.to_text()


@pytest.mark.parametrize(("column", "value"), [(0, 1), (0, 9), (1, 7), (3, 0)])
def test_load_rejects_invalid_calendar(model, tmp_path, column, value):
    model.save(path := tmp_path / "model.bw")
    document = read_archive(path)
    calendar = document["state"]["derived_"]["state"]["calendar"]["state"]
    calendar["definitions"] = calendar["definitions"].copy()
    calendar["definitions"][0, column] = value
    write_archive(path, document, 3)
    with pytest.raises(ValueError, match="calendar"):
        bw.load(path)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({"a": draw_dates("1940", 24_000)}, None),
        ({"a": draw_dates("1940", 24_000, 200_000)}, None),
        ({"DateOfBirth": draw_dates("2015", 2000)}, None),
        ({"出生日期": draw_dates("2015", 2000)}, None),
        ({"发生时间": draw_dates("2015", 2000)}, 0),
        ({"child_dob": draw_dates("2015", 2000)}, None),
        ({"a": draw_dates("2015", 3)}, None),
        (
            {
                "a": np.where(
                    np.arange(2000) % 3, draw_dates("2015", 900), np.datetime64("NaT", "D")
                )
            },
            None,
        ),
        ({"a": np.arange("1950", "2020", dtype="M8[M]").astype("M8[D]")[::-1]}, 0),
        ({"a": pd.Series(pd.bdate_range("1970", "2020"))}, 0),
        ({"a": draw_dates("2020", 700).astype(str)}, 0),
        ({"signup": draw_dates("2010", 4000), "order": draw_dates("2021", 400)}, 1),
        ({"due": draw_dates("2021-02", 400), "order": draw_dates("2021", 400)}, 1),
    ],
)
def test_find_time_order_detects_time_axis(table, expected):
    time_order = find_order(table)
    assert (time_order and time_order.column) == expected


def test_find_time_order_keeps_equal_times_and_new_classes_out_of_validation():
    days = np.arange(1000) // 10
    classes = np.where(days > 95, 2, np.arange(1000) % 2)
    mask = find_order({"day": days}, "day", classes).validation_mask
    assert_array_equal(mask, (days >= 80) & (days <= 95))
    assert find_order({"day": days.astype("M8[D]")}, target=1 * (days < 50)) is None


@pytest.mark.parametrize(
    ("time_column", "message"),
    [("text", "must hold dates or numbers"), ("constant", "leaves no rows"), ("day", "'day'")],
)
def test_invalid_time_column_raises(time_column, message):
    with pytest.raises(ValueError, match=message):
        bw.BoostRegressor(time_column=time_column).fit(X.assign(text="a", constant=1), Y)


@pytest.mark.parametrize(
    ("params", "arguments", "expected"),
    [
        ({}, {"groups": np.arange(600) % 40}, None),
        ({"n_estimators": 9}, {}, None),
        ({"n_estimators": 9, "time_column": "z"}, {}, "z"),
        ({}, {"X_val": X[600:800], "y_val": Y[600:800]}, "time"),
        ({}, {"X_val": X[:600:7], "y_val": Y[:600:7]}, None),
        ({"derived_columns": False, "scoring": "r2"}, {}, "time"),
        ({"interaction_cst": "pairwise"}, {}, "time"),
    ],
)
def test_time_order_depends_on_mode_and_validation_arguments(params, arguments, expected):
    estimator = bw.BoostRegressor(**FAST, **params).fit(X[:600], Y[:600], **arguments)
    assert estimator.time_column_ == expected


def test_monotonic_constraint_on_time_holds_beyond_training_period():
    estimator = bw.BoostRegressor(monotonic_cst={"time": 1}, **FAST).fit(X[:600], Y[:600])
    assert (np.diff(estimator.predict(X.assign(x=0.0, z=0.0))) >= 0).all()


def test_multiclass_forecast_and_warm_start():
    labels = np.digitize(SIGNAL, [2, 6.5])
    estimator = bw.BoostClassifier(**FAST).fit(X[:N_TRAIN], labels[:N_TRAIN])
    assert estimator.score(X[N_TRAIN:], labels[N_TRAIN:]) > 0.9
    estimator.set_params(warm_start=True, n_estimators=estimator.n_iter_ + 3).fit(X, labels)
    assert_allclose(
        list(estimator.staged_predict_proba(X[::50]))[-1], estimator.predict_proba(X[::50])
    )


def test_difference_of_date_columns_is_learned():
    start, days = draw_dates("2020", 1500, 600), np.random.default_rng(0).integers(30, size=600)
    table = pd.DataFrame({"ordered": start, "shipped": start + days})
    estimator = bw.BoostRegressor(**FAST).fit(table, days)
    assert estimator.score(table + pd.Timedelta(days=2000), days) > 0.98


@pytest.mark.parametrize("time_column", ["auto", "time"])
def test_forecast_predicts_class_that_first_occurs_in_latest_rows(time_column):
    y = np.where(X.index < N_ROWS * 0.93, np.where(X["x"] > 0, "a", "b"), "new")
    model = bw.BoostClassifier(time_column=time_column, n_jobs=1).fit(X, y)
    later = X[-100:].assign(time=X["time"][-100:] + pd.Timedelta(days=7))
    assert (model.predict(later) == "new").all()


def test_forecast_follows_late_level_shift_on_any_thread_count(many_cores):
    y = 10.0 * (X.index >= N_ROWS * 0.9) + np.random.default_rng(1).normal(size=N_ROWS)
    later = X[-100:].assign(time=X["time"][-100:] + pd.Timedelta(days=7))
    models = (bw.BoostRegressor(time_column="time", n_jobs=n).fit(X, y) for n in (1, 8))
    serial, concurrent = (model.predict(later) for model in models)
    assert serial.mean() > 7  # The training mean is 1.
    assert_array_equal(serial, concurrent)
