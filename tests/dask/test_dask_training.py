"""Distributed training gives a model that is bit-identical to that of local training."""

import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from clusters import FEATURES, assert_same_model, create_table, partition_frame, start_cluster
from column_tables import MONOTONIC, create_mixed_table
from sklearn.base import clone
from text_tables import create_reviews

import boostwood
from boostwood import BoostClassifier, BoostRegressor
from boostwood.errors import InputWarning

FRAME = create_table(2400)
FAST_PARAMS = {"learning_rate": 0.9, "patience": 1, "max_leaf_nodes": 4}
UNEVEN_BOUNDARIES = [0, 0.001, 0.2, 0.2, 0.7, 0.99]


@pytest.fixture(scope="module")
def client():
    with start_cluster(3, n_threads=2) as client:
        yield client


def assert_matches_local_fit(model, frame, target, boundaries=UNEVEN_BOUNDARIES, **columns):
    """Return the distributed and the local fit. `columns` maps parameters of `fit` to columns."""

    def fit_frame(rows):
        fit_params = {name: rows[column] for name, column in columns.items()}
        return clone(model).fit(rows[FEATURES], rows[target], **fit_params)

    actual, expected = fit_frame(partition_frame(frame, boundaries)), fit_frame(frame)
    assert_same_model(actual, expected)
    return actual, expected


def test_default_parameters_match_local_fit(client):
    actual, expected = assert_matches_local_fit(
        BoostClassifier(), create_table(120), "binary", [0.1]
    )
    np.testing.assert_array_equal(actual.classes_, expected.classes_, strict=True)
    assert actual.held_out_ is None


@pytest.mark.parametrize(
    "boundaries",
    [[], [0.5], UNEVEN_BOUNDARIES, [0, 0]],
    ids=["one", "two", "three", "two_without_rows"],
)
def test_model_is_independent_of_worker_count(client, boundaries):
    actual, _ = assert_matches_local_fit(
        BoostRegressor(**FAST_PARAMS), FRAME, "amount", boundaries, sample_weight="weight"
    )
    assert len(actual.transforms_.target_encoding.columns) and len(
        actual.transforms_.projection.weights
    )


@pytest.mark.parametrize(
    ("model", "target", "columns"),
    [
        (
            BoostClassifier(class_weight="balanced", l1_regularization=0.5, **FAST_PARAMS),
            "grade",
            {"sample_weight": "weight"},
        ),
        (
            BoostClassifier(n_estimators=3, subsample=0.7, categorical_features=["small_integer"]),
            "grade",
            {},
        ),
        (BoostRegressor("poisson", **FAST_PARAMS), "count", {"offset": "weight"}),
        (BoostRegressor("huber", n_estimators=4), "amount", {"sample_weight": "weight"}),
        (BoostRegressor("log_cosh", n_estimators=4), "amount", {"sample_weight": "weight"}),
        (BoostRegressor("quantile", quantile=[0.1, 0.8], n_estimators=3), "amount", {}),
        (BoostRegressor(n_estimators=4, monotonic_cst={"a": 1}), ["amount", "count"], {}),
    ],
)
def test_losses_and_parameters_match_local_fit(client, model, target, columns):
    assert_matches_local_fit(model, FRAME, target, **columns)


def test_verbose_fit_shows_progress_on_client(client, capsys):
    assert_matches_local_fit(BoostRegressor(n_estimators=12, verbose=1), FRAME, "amount")
    assert capsys.readouterr().err.count("12/12") == 2


def test_duplicate_rows_match_local_fit(client):
    frame = create_table(150).sample(500, replace=True, random_state=0)
    assert_matches_local_fit(BoostClassifier(**FAST_PARAMS), frame, "binary")


def test_dated_table_matches_local_fit(client):
    rng = np.random.default_rng(0)
    time = pd.date_range("2023-01-01", periods=900, freq="13h", tz="America/New_York")
    frame = pd.DataFrame({"time": time, "due": time + pd.to_timedelta(rng.random(900) * 9, "D")})
    frame["y"] = (time.hour > 11) ^ (rng.random(900) < 0.1)
    actual, expected = (
        BoostClassifier(**FAST_PARAMS, random_state=0).fit(rows[["time", "due"]], rows["y"])
        for rows in (partition_frame(frame, UNEVEN_BOUNDARIES), frame)
    )
    assert_same_model(actual, expected)
    assert actual.time_column_ == "time"
    assert actual.schema_.columns[0].time_zone == "America/New_York"


def test_intervals_match_local_fit(client):
    actual, expected = assert_matches_local_fit(
        BoostRegressor(intervals=True, n_estimators=3), FRAME, "amount"
    )
    X = FRAME[FEATURES]
    np.testing.assert_array_equal(actual.predict_interval(X), expected.predict_interval(X))


def test_table_larger_than_binning_sample_matches_local_fit(client):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, 4)).astype(np.float32)
    X = X[rng.integers(len(X), size=150_000)]
    y = X[:, 0] * X[:, 1] > X[:, 2]
    model, stop_early = BoostClassifier(**FAST_PARAMS), lambda progress: progress.round == 4
    lazy = da.from_array(X, (40_000, 3)), da.from_array(y, 40_000)
    assert_same_model(
        clone(model).fit(*lazy, callback=stop_early), model.fit(X, y, callback=stop_early)
    )


def test_projection_of_many_columns_matches_local_fit(client):
    X = np.random.default_rng(0).normal(size=(20_000, 30))
    model, y = BoostRegressor(n_estimators=1, derived_columns=True), X.sum(axis=1)
    actual = clone(model).fit(da.from_array(X, 7000), da.from_array(y, 7000))
    assert_same_model(actual, model.fit(X, y))


def test_validation_set_and_warm_start_match_local_fit(client):
    def fit_twice(train, validation):
        model = BoostClassifier(warm_start=True, **FAST_PARAMS)
        model.fit(
            train[FEATURES], train["grade"], X_val=validation[FEATURES], y_val=validation["grade"]
        )
        model.set_params(n_estimators=model.n_iter_ + 2, patience="auto")
        return model.fit(train[FEATURES], train["grade"])

    validation = create_table(500, seed=1)
    assert_same_model(
        fit_twice(partition_frame(FRAME, UNEVEN_BOUNDARIES), partition_frame(validation, [0.4])),
        fit_twice(FRAME, validation),
    )


def test_persisted_partitions_are_not_transferred(client):
    def count_incoming_transfers(dask_worker):
        return len(dask_worker.transfer_incoming_log)

    partitions = [FRAME.iloc[start : start + 400] for start in range(0, 2400, 400)]
    workers = sorted(client.nthreads()) * 2
    futures = [client.scatter(*pair) for pair in zip(partitions, workers, strict=True)]
    lazy = dd.from_delayed(futures, meta=FRAME.iloc[:0])
    model = BoostClassifier(**FAST_PARAMS)
    initial_counts = client.run(count_incoming_transfers)
    actual = clone(model).fit(lazy[FEATURES], lazy["grade"])
    assert_same_model(actual, model.fit(FRAME[FEATURES], FRAME["grade"]))
    assert client.run(count_incoming_transfers) == initial_counts


def test_parquet_and_shuffled_input_match_local_fit(client, tmp_path):
    partition_frame(FRAME, [0.2, 0.5, 0.7]).to_parquet(tmp_path)
    model = BoostRegressor(n_estimators=3)
    for lazy in (dd.read_parquet(tmp_path), dd.read_parquet(tmp_path).sort_values("a")):
        rows = lazy.compute()
        actual = clone(model).fit(lazy[FEATURES], lazy["amount"])
        assert_same_model(actual, model.fit(rows[FEATURES], rows["amount"]))


@pytest.mark.parametrize("boundaries", [[0.5], [0.3, 0.7]])
def test_fit_rejects_misaligned_partitions(client, boundaries):
    with pytest.raises(ValueError, match="X and y are not aligned"):
        BoostRegressor().fit(
            partition_frame(FRAME, [0.3, 0.6])[FEATURES],
            partition_frame(FRAME, boundaries)["amount"],
        )


def test_input_errors_propagate_to_client(client):
    lazy = partition_frame(FRAME, UNEVEN_BOUNDARIES)
    with pytest.raises(ValueError, match="y contains NaN"):
        BoostRegressor().fit(lazy[FEATURES], lazy["c"])
    with pytest.raises(ValueError, match="continuous"):
        BoostClassifier().fit(lazy[FEATURES], lazy["amount"])
    with pytest.raises(TypeError, match="y must be a Dask collection"):
        BoostRegressor().fit(lazy[FEATURES], FRAME["amount"])


@pytest.mark.parametrize(
    "params",
    [
        {"max_bins": 1000},
        {"scoring": "r2"},
        {"loss": lambda y, raw: (raw - y, 1.0)},
        {"dropout_rate": 0.1, "n_estimators": 2},
        {"checkpoint_directory": "unused"},
    ],
)
def test_fit_rejects_unsupported_parameter_by_name(params):
    lazy = partition_frame(FRAME, [0.5])
    with pytest.raises(ValueError, match=f"does not support .*{next(iter(params))}"):
        BoostRegressor(**params).fit(lazy[FEATURES], lazy["amount"])


def test_fit_rejects_frequency_table():
    columns = {"cell": np.arange(40) // 2, "won": np.arange(40) % 2, "count": 5 + np.arange(40)}
    lazy = partition_frame(pd.DataFrame(columns), [0.5])
    with pytest.raises(ValueError, match="table of counts"):
        BoostClassifier().fit(lazy[["cell"]], lazy["won"], lazy["count"])


ESTIMATORS = [name for name in boostwood.__all__ if name.endswith(("Classifier", "Regressor"))]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_predict_returns_lazy_array(name):
    frame, model = create_table(120), getattr(boostwood, name)()
    if name.startswith("Auto"):
        model.set_params(candidates=["linear"])
    target = "grade" if name.endswith("Classifier") else "amount"
    lazy = partition_frame(frame, UNEVEN_BOUNDARIES)
    if not name.startswith("Boost"):
        with pytest.raises(TypeError, match=f"{name} cannot train on a cluster"):
            model.fit(lazy[FEATURES], lazy[target])
    model.fit(frame[FEATURES], frame[target])
    for method in ("predict", "predict_proba"):
        if hasattr(model, method):
            actual = getattr(model, method)(lazy[FEATURES])
            assert dask.is_dask_collection(actual)
            expected = getattr(model, method)(frame[FEATURES])
            np.testing.assert_allclose(
                actual.compute(scheduler="sync"), expected, 1e-12, strict=True
            )


def test_lazy_prediction_accepts_arrays_and_offset(client):
    X, y = FRAME[["a", "b"]].to_numpy(), pd.Series(FRAME["amount"]).to_numpy()
    model = BoostRegressor(n_estimators=3).fit(X, y)
    actual = model.predict(da.from_array(X, 700), da.from_array(y, 700))
    assert actual.shape == y.shape
    np.testing.assert_array_equal(actual.compute(), model.predict(X, y))


def test_local_fit_does_not_import_dask():
    code = "import sys, boostwood; boostwood.BoostRegressor(n_estimators=1).fit([[0], [1]], [0, 1])"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'dask' not in sys.modules"], check=True)


@pytest.mark.parametrize("target", ["y", "class"])
def test_grouped_ordinal_and_parsed_columns_match_local_fit(client, target):
    frame, y = create_mixed_table()
    features = list(frame.columns)
    frame = frame.assign(**{"y": y, "class": np.digitize(y, [0, 2]), "weight": 1 + np.sin(y) / 3})
    frame.loc[0, "product"] = "ITEM 7"  # It is too rare for a category, so it matches another.
    model = (
        BoostRegressor(n_estimators=4, **MONOTONIC)
        if target == "y"
        else BoostClassifier(derived_columns=False, **FAST_PARAMS)
    )
    actual, expected = (
        clone(model).fit(rows[features], rows[target], rows["weight"])
        for rows in (partition_frame(frame, UNEVEN_BOUNDARIES), frame)
    )
    assert_same_model(actual, expected)
    product, grade, amount = actual.schema_.columns
    assert product.groups and grade.ordinal == (target == "y") and amount.from_text
    assert product.unknown_rate == expected.schema_.columns[0].unknown_rate


def test_missing_feature_names_warn_on_client(client):
    model = BoostRegressor(n_estimators=2).fit(FRAME[["a", "b"]], FRAME["amount"])
    with pytest.warns(InputWarning, match="feature names"):
        model.predict(da.zeros((10, 2)))


def test_text_columns_train_as_categories_with_warning(client):
    columns, y = create_reviews(300)
    frame = pd.DataFrame(columns).assign(y=y)
    rows, names = partition_frame(frame, [0.5]), list(columns)
    model = BoostRegressor(**FAST_PARAMS, random_state=0)
    with pytest.warns(InputWarning, match="'review'.*text_features=None"):
        actual = clone(model).fit(rows[names], rows["y"])
    assert_same_model(actual, model.set_params(text_features=None).fit(frame[names], y))
    with pytest.raises(ValueError, match=r"'review'.*text_features=None"):
        model.set_params(text_features=["review"]).fit(rows[names], rows["y"])


def test_local_model_with_text_features_predicts_on_dask(client):
    columns, y = create_reviews(300)
    frame = pd.DataFrame(columns)
    model = BoostRegressor(n_estimators=4, text_features=["review"]).fit(frame, y)
    actual = model.predict(partition_frame(frame, [0, 0.5])).compute()
    np.testing.assert_array_equal(actual, model.predict(frame))
