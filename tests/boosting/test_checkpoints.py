"""A fit that resumes from `checkpoint_directory` equals an uninterrupted fit."""

import shutil

import numpy as np
import pytest
from boosting_tables import create_grid_table
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse
from sklearn.base import clone

from boostwood import BoostClassifier, BoostRanker, BoostRegressor, BoostSurvival, load
from boostwood.boosting import checkpoints
from boostwood.boosting.cpu.booster import CpuBooster
from boostwood.boosting.trials import TRIAL_LEARNING_RATE

X, Y, WEIGHTS = create_grid_table(300, 0)
CLASSES = create_grid_table(300, 3)[1]
VALIDATION = {"X_val": X[:100] + 0.1, "y_val": Y[:100]}


def create_clipped_loss(limit):
    return lambda y_true, raw_scores: (np.clip(raw_scores - y_true, -limit, limit), 1.0)


def interrupt_fit(progress):
    if progress.round == 9:
        raise KeyboardInterrupt


def assert_same_fit(actual, expected):
    assert actual.trees_.nodes.tolist() == expected.trees_.nodes.tolist()
    assert_array_equal(actual.trees_.values, expected.trees_.values)
    assert_equal(actual.history_, expected.history_)


@pytest.fixture
def grown_counts(monkeypatch):
    """The iteration count of each call of the compiled loop. Trial fits have no checkpoints."""
    counts, grow_trees = [], CpuBooster._grow_trees

    def count_iterations(booster, n_iterations):
        if booster.config.learning_rate != TRIAL_LEARNING_RATE:
            counts.append(n_iterations)
        grow_trees(booster, n_iterations)

    monkeypatch.setattr(CpuBooster, "_grow_trees", count_iterations)
    return counts


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        (
            BoostRegressor(n_estimators=20, subsample=0.7),
            {"sample_weight": WEIGHTS, "offset": Y / 3},
        ),
        (BoostRegressor(n_estimators=20, max_features=2), {"X": sparse.csr_array(X)}),
        (BoostRegressor("absolute_error", n_estimators=99, patience=3, scoring="r2"), VALIDATION),
        (BoostRegressor(n_estimators=20, dropout_rate=0.5), VALIDATION),
        (BoostRegressor(create_clipped_loss(1), n_estimators=20, dropout_rate=0.5), {}),
        (BoostRegressor(n_estimators=12), {"y": np.column_stack([Y, -Y])}),
        (BoostSurvival(n_estimators=20, dropout_rate=0.5), {"y": (CLASSES > 0, np.exp(Y))}),
        (BoostClassifier(n_estimators=20), {"y": CLASSES}),
        (BoostClassifier(patience=10), {"y": CLASSES}),
    ],
)
def test_resumed_fit_equals_uninterrupted_fit(model, arguments, tmp_path, grown_counts):
    arguments = {"X": X, "y": Y} | arguments
    expected = clone(model).fit(**arguments, callback=lambda _: None)
    n_expected = sum(grown_counts)
    model = clone(model).set_params(checkpoint_directory=tmp_path / "new")
    with pytest.raises(KeyboardInterrupt):
        model.fit(**arguments, callback=interrupt_fit)
    assert_same_fit(model.fit(**arguments, callback=lambda _: None), expected)
    assert sum(grown_counts) == 2 * n_expected  # No iteration was grown twice.
    assert_same_fit(model.fit(**arguments, callback=lambda _: None), expected)
    assert sum(grown_counts) == 2 * n_expected


def test_periodic_checkpoint_resumes_on_other_thread_count(
    tmp_path, monkeypatch, many_cores, grown_counts
):
    """A copy of the directory during a fit is what a killed process leaves."""

    def copy_directory(progress):
        if progress.round == 4:
            shutil.copytree(tmp_path / "running", tmp_path / "killed")

    monkeypatch.setattr(checkpoints, "SAVE_INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "MAX_SAVE_FRACTION", np.inf)
    monkeypatch.setattr(checkpoints, "CELLS_PER_BATCH", 1)
    X, y, _ = create_grid_table(12_000, 3)
    model = BoostClassifier(n_estimators=7, n_jobs=1, checkpoint_directory=tmp_path / "running")
    expected = model.fit(X, y, callback=copy_directory).predict_proba(X)
    model.set_params(n_jobs=3, checkpoint_directory=tmp_path / "killed")
    assert_array_equal(model.fit(X, y).predict_proba(X), expected)
    assert sum(grown_counts) == 7 + 3


@pytest.mark.parametrize(
    ("params", "arguments"),
    [
        ({"n_estimators": 4}, {}),
        ({"n_estimators": 12}, {}),
        ({"learning_rate": 0.2}, {}),
        ({"max_bins": 8}, {}),
        ({"monotonic_cst": {0: -1}}, {}),
        ({"categorical_features": [0]}, {}),
        ({"loss": "log_cosh"}, {}),
        ({}, {"X": X[::-1]}),
        ({}, {"y": Y[::-1]}),
        ({}, {"sample_weight": WEIGHTS}),
    ],
)
def test_changed_fit_is_not_affected_by_checkpoint(params, arguments, tmp_path):
    model = BoostRegressor(n_estimators=8, checkpoint_directory=tmp_path).fit(X, Y)
    arguments = {"X": X, "y": Y} | arguments
    expected = BoostRegressor(n_estimators=8).set_params(**params).fit(**arguments)
    assert_same_fit(model.set_params(**params).fit(**arguments), expected)


@pytest.mark.parametrize("dropout_rate", [0, 0.5])
def test_callback_added_on_resuming_receives_losses(dropout_rate, tmp_path, grown_counts):
    model = BoostRegressor(n_estimators=8, dropout_rate=dropout_rate)
    expected = clone(model).fit(X, Y, callback=lambda _: None)
    model.set_params(n_estimators=5, checkpoint_directory=tmp_path).fit(X, Y)
    assert_same_fit(model.set_params(n_estimators=8).fit(X, Y, callback=lambda _: None), expected)
    assert sum(grown_counts) == 2 * 8


def test_rankers_do_not_overwrite_checkpoints_of_other_settings(tmp_path, grown_counts):
    for top_k, n_queries in [(10, 30), (3, 30), (10, 20)] * 2:
        model = BoostRanker(n_estimators=4, top_k=top_k, checkpoint_directory=tmp_path)
        model.fit(X, CLASSES, groups=np.arange(len(X)) % n_queries)
    assert sum(grown_counts) == 3 * 4


def test_replay_ends_where_custom_loss_differs(tmp_path, grown_counts):
    def compute_other_gradients(y_true, raw_scores):
        return (raw_scores - y_true) * (1 + (raw_scores.std() > 0.3)), 1.0

    model = BoostRegressor(create_clipped_loss(99), n_estimators=8, checkpoint_directory=tmp_path)
    model.fit(X, Y).set_params(loss=compute_other_gradients).fit(X, Y)
    assert 8 < sum(grown_counts) < 16
    assert_same_fit(model, BoostRegressor(compute_other_gradients, n_estimators=8).fit(X, Y))


def test_warm_start_resumes(tmp_path):
    expected, model = (BoostRegressor(n_estimators=5, warm_start=True).fit(X, Y) for _ in range(2))
    with pytest.raises(KeyboardInterrupt):
        model.set_params(n_estimators=20, checkpoint_directory=tmp_path)
        model.fit(X, Y, **VALIDATION, callback=interrupt_fit)
    expected.set_params(n_estimators=20).fit(X, Y, **VALIDATION)
    assert_same_fit(model.fit(X, Y, **VALIDATION), expected)


def test_damaged_checkpoint_is_named(tmp_path):
    model = BoostRegressor(n_estimators=3, checkpoint_directory=tmp_path).fit(X, Y)
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=f"{path.name} cannot be read: delete it"):
        model.fit(X, Y)


def test_failed_save_does_not_discard_fit(tmp_path):
    directory = tmp_path / "removed"
    model = BoostRegressor(n_estimators=3, checkpoint_directory=directory)
    with pytest.warns(UserWarning, match=r"checkpoint was not saved in .*removed"):
        model.fit(X, Y, callback=lambda _: shutil.rmtree(directory, ignore_errors=True))
    assert_same_fit(model, BoostRegressor(n_estimators=3).fit(X, Y, callback=lambda _: None))


def test_model_file_omits_checkpoint_directory(tmp_path):
    model = BoostRegressor(n_estimators=3, checkpoint_directory=tmp_path).fit(X, Y)
    model.save(tmp_path / "model.bw")
    assert load(tmp_path / "model.bw").checkpoint_directory is None


def test_unusable_settings_are_rejected(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="checkpoint_directory is not a writable directory"):
        BoostRegressor(checkpoint_directory=tmp_path / "file").fit(X, Y)
    with pytest.raises(ValueError, match="needs a fixed random_state"):
        BoostRegressor(checkpoint_directory=tmp_path, random_state=None).fit(X, Y)
    with pytest.raises(ValueError, match='"cuda" does not support checkpoint_directory'):
        BoostRegressor(checkpoint_directory=tmp_path, device="cuda").fit(X, Y)
