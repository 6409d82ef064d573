"""Distributed training: lost workers, lost data, cancellation, memory use and the command line."""

import gc
import os
import subprocess
import sys
import time
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from clusters import FEATURES, assert_same_model, create_table, partition_frame, start_cluster
from sklearn.base import clone

import boostwood
from boostwood import BoostRegressor
from boostwood.binning.binned_matrix import BinnedMatrix
from boostwood.cli import main
from boostwood.dask.collective import DaskCollective
from boostwood.dask.loading import PartitionLabels

FRAME = create_table(600)
MODEL = BoostRegressor(n_estimators=8, subsample=0.8)
TRAINING_CLASSES = {cls.__name__ for cls in (BinnedMatrix, DaskCollective, PartitionLabels)}


@pytest.fixture(scope="module")
def client():
    with start_cluster(2) as client:
        yield client


def create_killing_callback(client, address, iterations):
    """Return a callback that kills a worker in iteration 3. Its nanny then restarts it."""
    process = psutil.Process(client.run(os.getpid, workers=[address])[address])

    def kill_worker(progress):
        iterations.append(progress.round)
        if progress.round == 3:
            process.kill()

    return kill_worker


def test_fit_restarts_after_worker_loss_with_same_model(client):
    lazy, iterations = partition_frame(FRAME, [0.2, 0.5, 0.9]), []
    callback = create_killing_callback(client, min(client.nthreads()), iterations)
    actual = clone(MODEL).fit(lazy[FEATURES], lazy["amount"], callback=callback)
    assert_same_model(actual, clone(MODEL).fit(FRAME[FEATURES], FRAME["amount"]))
    assert iterations == list(range(1, 9))


def test_fit_raises_if_scattered_data_is_lost(client):
    client.wait_for_workers(2, timeout=60)
    workers, model = sorted(client.nthreads()), clone(MODEL)
    halves = [client.scatter(FRAME.iloc[i::2], workers[i]) for i in range(2)]
    lazy = dd.from_delayed(halves, meta=FRAME.iloc[:0])
    with pytest.raises(RuntimeError, match="cannot rebuild"):
        model.fit(
            lazy[FEATURES], lazy["amount"], callback=create_killing_callback(client, workers[1], [])
        )
    assert not hasattr(model, "trees_")


def test_cancelled_fit_releases_worker_memory(client):
    def count_training_objects():
        return sum(type(instance).__name__ in TRAINING_CLASSES for instance in gc.get_objects())

    def raise_interrupt(progress):
        assert all(client.run(count_training_objects).values())
        raise KeyboardInterrupt

    client.wait_for_workers(2, timeout=60)
    lazy = partition_frame(FRAME, [0.5])
    with pytest.raises(KeyboardInterrupt):
        clone(MODEL).fit(lazy[FEATURES], lazy["amount"], callback=raise_interrupt)
    deadline = time.monotonic() + 20
    while any(client.run(count_training_objects).values()):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_peak_memory_is_below_table_size(client, tmp_path):
    def read_peak_memory():
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    client.wait_for_workers(2, timeout=60)
    values = np.random.default_rng(0).integers(50, size=(10_000, 100)).astype(np.float64)
    pd.DataFrame(values).rename(columns=str).to_parquet(tmp_path / "0.parquet")
    for number in range(1, 100):
        os.link(tmp_path / "0.parquet", tmp_path / f"{number}.parquet")
    model, small = BoostRegressor(n_estimators=2, max_depth=2), partition_frame(FRAME, [0.5])
    model.fit(small[FEATURES], small["amount"])  # Imports would be slow under tracing.
    lazy, size = dd.read_parquet(tmp_path), 100 * values.nbytes
    client.run(tracemalloc.start)
    tracemalloc.start()
    model.fit(lazy.drop(columns="0"), lazy["0"])
    assert read_peak_memory() < size / 50
    assert sum(client.run(read_peak_memory).values()) < size / 1.5
    assert model.trees_.nodes["count"][0] == 100 * len(values)


def run_command(*arguments):
    with pytest.raises(SystemExit) as exit_info:
        main([*map(str, arguments)])
    return exit_info.value.code


def test_command_line_reads_partition_columns_and_drops_identifiers(client, tmp_path, capsys):
    index = np.arange(400)
    frame = pd.DataFrame({"id": index, "year": 2020 + index % 2, "shop": list("aabb") * 100})
    frame["x"], frame["y"] = index % 7, index % 4 + 0.5
    frame.to_parquet(directory := tmp_path / "rows", partition_cols=["year", "shop"])
    model_path, output = tmp_path / "model.bw", tmp_path / "out.parquet"
    cluster = "--scheduler", client.scheduler.address
    train = "train", directory, "-t", "y", "--set", "n_estimators=60", "-o", model_path
    assert run_command(*train, *cluster) == 0
    assert list(boostwood.load(model_path).feature_names_in_) == ["x", "year", "shop"]
    assert "Dropped 'id'" in capsys.readouterr().err
    assert run_command("predict", model_path, directory, "--keep", "y", "-o", output, *cluster) == 0
    written = pd.read_parquet(output)
    np.testing.assert_allclose(written["prediction"], written["y"], atol=0.1)


def test_command_line_trains_and_predicts_on_cluster(client, tmp_path, capsys):
    directory, model_path, output = (
        tmp_path / "rows",
        tmp_path / "model.bw",
        tmp_path / "out.parquet",
    )
    partition_frame(FRAME[[*FEATURES, "binary"]], [0, *np.linspace(0.1, 0.9, 10)]).to_parquet(
        directory
    )
    train = (
        "train",
        directory,
        "--target",
        "binary",
        "--set",
        "n_estimators=5",
        "--output",
        model_path,
    )
    assert run_command(*train, "--scheduler", client.scheduler.address) == 0
    expected = boostwood.BoostClassifier(n_estimators=5).fit(FRAME[FEATURES], FRAME["binary"])
    expected.save(tmp_path / "expected.bw")  # Saving drops unused categories.
    assert_same_model(boostwood.load(model_path), boostwood.load(tmp_path / "expected.bw"))
    predict = "predict", model_path, directory / "part.*.parquet", "--keep", "a", "--output", output
    assert run_command(*predict, "--workers", 1) == 0
    written = pd.read_parquet(output)
    np.testing.assert_array_equal(written["a"], FRAME["a"])
    np.testing.assert_allclose(written.iloc[:, 2:], expected.predict_proba(FRAME[FEATURES]))
    assert run_command(*train, "--method", "adaboost") == 1
    assert "cannot train on a cluster" in capsys.readouterr().err


def test_command_line_applies_job_options_on_cluster(client, tmp_path, capsys):
    frame = FRAME[["a", "weight", "binary"]].assign(color=np.where(FRAME["a"] > 0, "red", "blue"))
    partition_frame(frame, [0.5]).to_parquet(tmp_path / "rows")
    cluster, path = ("--scheduler", client.scheduler.address), tmp_path / "model.bw"
    options = "--weight", "weight", "--threshold", 0.3, "--drop", "a", "--set", "n_estimators=5"
    assert (
        run_command("train", tmp_path / "rows", "-t", "binary", "-o", path, *options, *cluster) == 0
    )
    expected = boostwood.BoostClassifier(n_estimators=5)
    expected.fit(frame[["color"]], frame["binary"], frame["weight"])
    assert_same_model(boostwood.load(path), expected)

    partition_frame(frame.assign(color="green"), [0.5]).to_parquet(tmp_path / "new")
    # A worker inherits the process's standard error, so the command runs in a new process.
    arguments = "predict", path, tmp_path / "new", "--workers", 1, "-o", tmp_path / "out.csv"
    command = [sys.executable, "-m", "boostwood", *map(str, arguments)]
    error = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert error.count("'green'") == 1 and "InputWarning" not in error
