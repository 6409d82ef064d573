"""`device="cuda"` gives the CPU's model bit for bit. The CPU's engine is the kernels' twin."""

import numpy as np
import pandas as pd
import pytest
from column_tables import MONOTONIC, create_mixed_table
from cuda_devices import (
    assert_same_model,
    create_table,
    device,  # noqa: F401
    fit_on_both_devices,
    use_device,
)
from cuda_simulator import SimulatedDevice
from text_tables import create_reviews

from boostwood import BoostClassifier, BoostRanker, BoostRegressor, BoostSurvival
from boostwood.boosting.cuda import booster, growth, upload, workspace

X, Y = create_table()
CLASSES = np.digitize(Y, [0.0, 1.0, 2.0])
WEIGHTS = np.random.default_rng(1).uniform(0.2, 3, len(Y))
EXTREME_WEIGHTS = 10.0 ** np.random.default_rng(2).uniform(-9, 3, len(Y))  # too wide to be packed


@pytest.mark.parametrize(
    "settings",
    [
        {"max_depth": 1},
        {"max_depth": 6},
        {"max_depth": None, "max_leaf_nodes": None, "min_samples_leaf": 5},
        {"max_leaf_nodes": 2},
        {"max_leaf_nodes": 40, "min_samples_leaf": 2},
        {"max_leaf_nodes": 12, "max_depth": 4},
        {"max_bins": 2},
        {"l2_regularization": 0.0, "min_samples_leaf": 1},
        {"l1_regularization": 5.0, "min_hessian_leaf": 30.0, "min_split_gain": 1.0},
        {"min_samples_leaf": 1000},
        {"subsample": 0.6, "max_features": 0.4},
        {"subsample": 0.0005},
        {"monotonic_cst": {"x0": 1, "x1": -1}},
        {"interaction_cst": [["x0", "x1"], ["x1", "level", "x2"]], "max_features": 2},
        {"derived_columns": True},
    ],
    ids=str,
)
def test_growth_settings_match_cpu(settings):
    fit_on_both_devices(BoostRegressor(n_estimators=4, **settings), X, Y)


def test_text_features_match_cpu():
    columns, y = create_reviews(300)
    model = BoostRegressor(n_estimators=4, text_features=["review"])
    fit_on_both_devices(model, pd.DataFrame(columns), y)


def test_calendar_features_match_cpu():
    time = pd.date_range("2023-01-01", periods=300, freq="41h", tz="America/New_York")
    model = BoostRegressor(learning_rate=0.9, patience=1, max_leaf_nodes=4)
    fit_on_both_devices(model, pd.DataFrame({"time": time}), (time.hour > 11) + time.month / 9)


@pytest.mark.parametrize("weights", [None, WEIGHTS, EXTREME_WEIGHTS], ids=["no", "mild", "extreme"])
@pytest.mark.parametrize(
    "settings",
    [
        {"loss": "squared_error"},
        {"loss": "absolute_error", "monotonic_cst": {"x2": 1}},
        {"loss": "quantile", "quantile": [0.1, 0.75], "max_leaf_nodes": 9},
        {"loss": "huber"},
        {"loss": "log_cosh"},
        {"loss": "poisson"},
        {"loss": "gamma"},
        {"loss": "tweedie"},
    ],
    ids=lambda settings: settings["loss"],
)
def test_regression_losses_match_cpu(settings, weights):
    model = BoostRegressor(n_estimators=3, subsample=0.8, max_depth=4, **settings)
    fit_on_both_devices(model, X, np.exp(Y / 3).round(1) + 0.1, sample_weight=weights)


@pytest.mark.parametrize("weights", [None, EXTREME_WEIGHTS], ids=["no", "extreme"])
@pytest.mark.parametrize("y", [Y > 1, CLASSES, np.c_[Y > 0, Y > 2]], ids=["two", "four", "labels"])
def test_classification_matches_cpu(y, weights):
    fit_on_both_devices(BoostClassifier(n_estimators=3), X, y, sample_weight=weights)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (BoostRegressor(), Y),
        (BoostRegressor(intervals=True), Y),
        (BoostRegressor("huber"), Y),
        (BoostClassifier(), Y > 1),
        (BoostClassifier(scoring="accuracy"), CLASSES),
        (BoostClassifier(class_weight="balanced"), (4 * Y).astype(int) % 11),
    ],
    ids=["regression", "intervals", "huber", "binary", "scoring", "eleven classes"],
)
def test_default_settings_match_cpu(model, y):
    fit_on_both_devices(model.set_params(patience=2, learning_rate=0.7), X, y)


@pytest.mark.filterwarnings("ignore:.*fitted with an offset")
def test_validation_rows_and_offsets_match_cpu():
    X_val, y_val = create_table(333, seed=5)
    arguments = {"offset": WEIGHTS, "X_val": X_val, "y_val": y_val, "offset_val": 1.0}
    model = fit_on_both_devices(BoostRegressor(patience=2, learning_rate=0.8), X, Y, **arguments)
    assert len(model.validation_loss_) > 3
    sets = {"copy": {"X": X_val, "y": y_val, "offset": 1.0}}
    history = model.set_params(device="cuda").fit(X, Y, **arguments, validation_sets=sets).history_
    assert history["copy_loss"] == pytest.approx(history["validation_loss"])


def test_custom_loss_matches_cpu():
    def compute_derivatives(y, scores):
        return np.tanh(scores - y), np.ones_like(y)

    fit_on_both_devices(BoostRegressor(compute_derivatives, patience=1, learning_rate=2.0), X, Y)


def test_ranker_matches_cpu():
    model = BoostRanker(n_estimators=3, patience=2, max_depth=3)
    fit_on_both_devices(model, X, Y > 1, groups=np.arange(len(Y)) % 20)


def test_survival_curves_match_cpu():
    models = [BoostSurvival(n_estimators=2, device=name) for name in ("cuda", "cpu")]
    curves = [x.fit(X, (CLASSES > 0, abs(Y))).predict_survival(X, [0.5, 1]) for x in models]
    np.testing.assert_array_equal(*curves)


def test_warm_start_matches_cpu():
    models = [BoostClassifier(warm_start=True, device=name) for name in ("cuda", "cpu")]
    for model in models:
        model.set_params(n_estimators=2, subsample=0.7).fit(X, CLASSES)
        model.set_params(n_estimators=4).fit(X, CLASSES, callback=lambda progress: None)
    assert_same_model(*models)


def test_equal_gains_are_split_in_cpu_order():
    grid = np.indices((2,) * 6).reshape(6, -1).T.repeat(3, axis=0)
    model = BoostRegressor(n_estimators=2, max_leaf_nodes=21, min_samples_leaf=1)
    fit_on_both_devices(model, grid, grid.sum(axis=1) + 0.01 * grid[:, 0] * grid[:, 1])


@pytest.mark.parametrize(("n_rows", "n_columns"), [(2, 1), (9, 16), (257, 17), (2100, 70)])
def test_table_shapes_match_cpu(n_rows, n_columns):
    table = np.random.default_rng(0).normal(size=(n_rows, n_columns)).astype(np.float32)
    model = BoostRegressor(n_estimators=2, max_depth=4)
    fit_on_both_devices(model, table, table[:, -1] + table[:, 0] ** 2)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
@pytest.mark.parametrize("max_leaf_nodes", [None, 30])
def test_small_buffers_give_same_model(monkeypatch, max_leaf_nodes, loss):
    monkeypatch.setattr(workspace, "MAX_SLOTS", 4)
    monkeypatch.setattr(workspace, "NODES_PER_LAUNCH", 40)
    monkeypatch.setattr(upload, "MIN_CHUNK_BYTES", 1000)
    model = BoostRegressor(loss, n_estimators=3, max_depth=7, max_leaf_nodes=max_leaf_nodes)
    fit_on_both_devices(model, X, Y)


def test_launch_may_end_between_classes(monkeypatch):
    monkeypatch.setattr(booster, "CELLS_PER_LAUNCH", 3 * 32 * len(Y))
    fit_on_both_devices(BoostClassifier(n_estimators=3, max_depth=3), X, CLASSES)


def test_speculative_splits_stay_within_node_arrays():
    """Each large outlier is split off in turn, while many small splits keep being displaced."""
    x = np.arange(1024.0)
    y = np.where(x % 2, 0.0, 1.0) * (x < 512) + np.sin(x * x) * 1.02**x
    model = BoostRegressor(n_estimators=2, max_leaf_nodes=24, min_samples_leaf=1)
    fitted = fit_on_both_devices(model, np.c_[x, x % 7, x % 2], y)
    assert np.diff(fitted.trees_.roots).max() == 47 < 2 * growth.SPECULATION * 23


@pytest.mark.parametrize("weights", [None, EXTREME_WEIGHTS], ids=["no", "extreme"])
def test_reverse_thread_order_small_shared_memory_and_constants(monkeypatch, weights):
    simulator = use_device(monkeypatch, SimulatedDevice(max_shared_bytes=99 << 10, direction=-1))
    simulator.uses_constants = weights is not None
    table, y = create_table(n_numbers=15)
    model = BoostRegressor("huber", n_estimators=2, max_leaf_nodes=70, max_features=0.7)
    fit_on_both_devices(model, table, y, sample_weight=weights)
    fit_on_both_devices(BoostClassifier(patience=1, learning_rate=1.0), X, CLASSES)


def test_grouped_and_ordinal_columns_match_cpu():
    model = fit_on_both_devices(BoostRegressor(n_estimators=3, **MONOTONIC), *create_mixed_table())
    assert model.schema_.columns[0].groups and model.schema_.columns[1].ordinal
