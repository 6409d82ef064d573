"""Persistence, failure recovery and size limits of every estimator."""

import errno
import os
import pickle
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from every_estimator import (
    create_raw_table,
    create_small_estimator,
    create_target,
    fit_estimator,
    parametrize_estimators,
    predict_output,
)
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

import boostwood as bw

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")

FRAME, SIGNAL = create_raw_table()
KILL_DURING_SAVE_SCRIPT = """
import os, signal, sys, zipfile
import boostwood
model = boostwood.load(sys.argv[1])
zipfile.ZipFile.close = lambda self: os.kill(os.getpid(), signal.SIGKILL)
model.save(sys.argv[1])
"""


@parametrize_estimators()
def test_save_and_pickle_preserve_predictions(name, tmp_path):
    model = fit_estimator(name, FRAME, SIGNAL)
    expected = predict_output(model, FRAME)
    model.save(tmp_path / "model.bw")
    for copy in (bw.load(tmp_path / "model.bw"), pickle.loads(pickle.dumps(model))):
        assert repr(copy) == repr(model)
        assert_array_equal(copy.predict(FRAME), model.predict(FRAME))
        assert_array_equal(predict_output(copy, FRAME.iloc[:, ::-1]), expected)
        assert_array_equal(
            predict_output(copy.fit(FRAME, create_target(name, SIGNAL)), FRAME), expected
        )


@parametrize_estimators()
def test_model_without_splits_round_trips(name, tmp_path):
    X = np.zeros((60, 1))
    model = fit_estimator(name, X, np.arange(60) % 5 > 0 if "Classifier" in name else np.ones(60))
    model.save(tmp_path / "model.bw")
    assert_array_equal(predict_output(bw.load(tmp_path / "model.bw"), X), predict_output(model, X))


@parametrize_estimators()
def test_save_on_full_disk_preserves_existing_file(name, tmp_path, monkeypatch):
    def raise_disk_full(self, data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = tmp_path / "model.bw"
    path.write_bytes(b"old")
    monkeypatch.setattr(zipfile._ZipWriteFile, "write", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        fit_estimator(name, FRAME, SIGNAL).save(path)
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"old")]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_kill_during_save_preserves_existing_file(tmp_path):
    path = tmp_path / "model.bw"
    fit_estimator("DecisionTreeRegressor", FRAME, SIGNAL).save(path)
    before = path.read_bytes()
    child = subprocess.run([sys.executable, "-c", KILL_DURING_SAVE_SCRIPT, path])
    assert child.returncode == -signal.SIGKILL
    assert len(list(tmp_path.iterdir())) == 2  # The temporary file remains.
    assert path.read_bytes() == before


@parametrize_estimators()
def test_interrupted_fit_restores_previous_state(name, monkeypatch):
    model, unfitted = fit_estimator(name, FRAME, SIGNAL), create_small_estimator(name)
    expected = predict_output(model, FRAME)

    def raise_interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("boostwood.model.trees.Trees.__init__", raise_interrupt)
        for estimator in (model, unfitted):
            with pytest.raises(KeyboardInterrupt):
                estimator.fit(FRAME[["size"]], create_target(name, 3 - SIGNAL))
    assert_array_equal(predict_output(model, FRAME), expected)
    with pytest.raises(NotFittedError):
        check_is_fitted(unfitted)


@parametrize_estimators()
def test_fit_rejects_too_many_rows_or_columns(name):
    rows = np.broadcast_to(0.0, (2**31, 1))
    with pytest.raises(ValueError, match="2,147,483,648 rows"):
        create_small_estimator(name).fit(rows, rows[:, 0])
    with pytest.raises(ValueError, match="4,194,305 columns"):
        fit_estimator(name, sparse.csr_array((4, 2**22 + 1)), np.arange(4) % 2)


@parametrize_estimators(task="Classifier")
@pytest.mark.parametrize(
    ("n_classes", "message"), [(70_000, "70,000 classes"), (20_000, "20,000 classes .* regressor")]
)
def test_fit_rejects_too_many_classes(name, n_classes, message):
    with pytest.raises(ValueError, match=message):
        create_small_estimator(name).fit(np.zeros((200_000, 1)), np.arange(200_000) % n_classes)


@parametrize_estimators()
def test_fit_rejects_excessive_counts(name):
    counts = {"n_estimators", "max_iter", "max_stages", "max_samples"}
    parameters = create_small_estimator(name).get_params()
    for parameter in counts & parameters.keys():
        resampling = {"bootstrap": True} if "bootstrap" in parameters else {}
        with pytest.raises(ValueError, match=f"{parameter}.* at most"):
            create_small_estimator(name, **{parameter: 10**11}, **resampling).fit(
                FRAME, create_target(name, SIGNAL)
            )


@parametrize_estimators()
def test_very_large_limits_mean_unlimited(name):
    limits = {"max_depth", "max_leaf_nodes", "n_jobs"} & create_small_estimator(
        name
    ).get_params().keys()
    model = create_small_estimator(name, **dict.fromkeys(limits, 10**12))
    if "estimators" not in model.get_params():  # joblib would start that many processes
        assert model.fit(FRAME, y := create_target(name, SIGNAL)).score(FRAME, y) > 0.9


def test_fit_rejects_pairwise_interactions_of_many_columns():
    with pytest.raises(ValueError, match="interaction_cst"):
        bw.BoostRegressor(interaction_cst="pairwise").fit(np.eye(2, 20_000), [0, 1])
