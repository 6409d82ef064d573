"""Thread pools: determinism, errors, forks and signals."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numba
import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from boostwood import (
    BoostClassifier,
    BoostRegressor,
    RandomForestRegressor,
)
from boostwood._jit import vector
from boostwood.data.schema import Schema
from boostwood.parallel import executor, mapping
from boostwood.parallel.mapping import map_items, resolve_thread_count
from boostwood.parallel.thread_pool import create_thread_pool, run_step


def create_table(n_rows=20_000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 9))
    y = X[:, 0] * X[:, 1] + rng.normal(size=n_rows)
    X[:, 2], X[rng.random(n_rows) < 0.1, 3] = rng.integers(30, size=n_rows), np.nan
    return X, y


def list_threads():
    return {thread for thread in threading.enumerate() if thread.name == executor.THREAD_NAME}


def wait_until_threads_exit():
    for thread in list_threads():
        thread.join(30)
    assert not list_threads()


def predict_subsampled():
    X, y = create_table(3000)
    model = BoostRegressor(n_estimators=5, subsample=0.8, categorical_features=[2])
    return model.fit(X, y).predict(X)[::30].tolist()


def fit_and_predict(n_jobs=2):
    X, y = create_table()
    return BoostRegressor(n_estimators=5, n_jobs=n_jobs).fit(X, y).predict(X[:50]).tolist()


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (BoostRegressor(n_estimators=8, subsample=0.7, max_features=0.5), 0),
        (BoostRegressor("absolute_error", n_estimators=5, max_leaf_nodes=20), 0),
        (BoostRegressor(n_estimators=3, max_bins=2000), 0),
        (BoostRegressor(learning_rate=0.5, patience=3, intervals=True), 0),
        (BoostClassifier(n_estimators=5), 2),
        (BoostClassifier(n_estimators=3), 3),
        (BoostClassifier(n_estimators=3, max_leaf_nodes=9, subsample=0.8), 5),
        (BoostRegressor("huber", n_estimators=8, max_leaf_nodes=100), 0),
        (BoostClassifier(learning_rate=0.5, patience=3), 4),
    ],
    ids=str,
)
def test_saved_model_is_independent_of_thread_count(model, n_classes, many_cores, tmp_path):
    X, y = create_table()
    y = np.digitize(y, np.arange(n_classes - 1)) if n_classes else y
    files = set()
    for n_jobs in (1, 2, 5):
        model.set_params(n_jobs=n_jobs, categorical_features=[2]).fit(X, y, 1 + abs(X[:, 4]))
        model.set_params(n_jobs=None).save(tmp_path / "model.bw")
        files.add((tmp_path / "model.bw").read_bytes())
    assert len(files) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_fits_after_parent():
    expected = fit_and_predict()
    with multiprocessing.get_context("fork").Pool(1) as processes:
        assert processes.apply_async(fit_and_predict).get(120) == expected


def test_concurrent_fits_give_equal_predictions(many_cores):
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(fit_and_predict, [1, 2, 3, 2])) == [fit_and_predict()] * 4


@pytest.mark.parametrize(
    ("model", "slow_params"),
    [
        (BoostRegressor(n_estimators=1), {"n_estimators": 10**6}),
        (BoostRegressor(learning_rate=1.0), {"learning_rate": 1e-5, "max_leaf_nodes": 4000}),
        (RandomForestRegressor(2), {"n_estimators": 5000}),
    ],
    ids=["fixed", "default", "forest"],
)
def test_keyboard_interrupt_preserves_previous_model(model, slow_params, request):
    # Python drops an interrupt that lands in a collection's callback, and Hypothesis has one.
    gc.disable()
    request.addfinalizer(gc.enable)
    X, y = create_table()
    before = model.set_params(n_jobs=2).fit(X, y).predict(X[:9])
    threading.Timer(0.4, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(**slow_params).fit(X, y)
    assert (model.predict(X[:9]) == before).all()
    wait_until_threads_exit()


@numba.njit(nogil=True, _nrt=False)
def fail_on_one_rank(thread_pool, rank):
    if rank == thread_pool.n_unpolled_cells:
        raise FloatingPointError("original message")


@pytest.mark.parametrize("rank", [0, 1, 2])
def test_exception_on_any_rank_reaches_caller(rank):
    with (
        create_thread_pool(3) as thread_pool,
        pytest.raises(FloatingPointError, match="original message"),
    ):
        thread_pool.n_unpolled_cells = rank
        run_step(thread_pool, fail_on_one_rank, thread_pool)


@numba.njit(nogil=True, _nrt=False)
def count_call(thread_pool, rank):
    thread_pool.row_bounds[rank] += 1


def test_pools_reuse_idle_threads_and_run_each_rank_once():
    wait_until_threads_exit()
    for size in (5, 2, 4, 5, 3):
        with create_thread_pool(size) as thread_pool:
            thread_pool.row_bounds = np.zeros(5, np.int64)
            for index in range(300):
                time.sleep(0.005 * (index % 100 == 0))  # exceeds SPIN_TIMEOUT
                run_step(thread_pool, count_call, thread_pool)
        run_step(thread_pool, count_call, thread_pool)
        assert thread_pool.row_bounds.tolist() == [301] * size + [0] * (5 - size)
        assert len(list_threads()) == 4


def test_interrupted_pool_threads_are_not_reused():
    wait_until_threads_exit()
    with pytest.raises(KeyboardInterrupt), create_thread_pool(3) as interrupted:
        raise KeyboardInterrupt
    with create_thread_pool(3) as thread_pool:
        assert not np.shares_memory(thread_pool.task_slots, interrupted.task_slots)
    wait_until_threads_exit()


def test_map_items_reuses_idle_threads():
    wait_until_threads_exit()
    for _ in range(5):
        assert map_items(lambda item, _: -item, range(3), 3) == [0, -1, -2]
    assert len(list_threads()) <= 2


def test_map_row_chunks_covers_each_row_once(monkeypatch):
    monkeypatch.setattr(mapping, "ROWS_PER_CHUNK", 4)
    assert mapping.map_row_chunks(lambda rows: list(range(10)[rows]), 10, 2) == [
        [0, 1, 2, 3],
        [4, 5, 6, 7],
        [8, 9],
    ]


def test_frame_encoding_is_independent_of_thread_count(many_cores):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.choice(list("abc"), 50_000) for name in "uvw"}).assign(x=1.5)
    (schema, serial), (_, parallel) = (Schema.infer_columns(frame, n_jobs=n) for n in (1, 3))
    assert np.array_equal(serial, parallel)
    assert np.array_equal(serial, schema.encode_table(frame, n_jobs=3))
    with pytest.raises(ValueError, match="'v'"):
        schema.encode_table(frame.assign(v=1.5, w=1.5), n_jobs=3)


def test_predictions_are_independent_of_instruction_set(tmp_path):
    """Some vector operations emit different IR for AVX-512, AVX2 and other processors."""
    script = "import test_thread_pool as tests; print(tests.predict_subsampled())"
    avx2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    targets = [{"NUMBA_CPU_NAME": "generic"}, *[avx2] * vector.AVX2]
    options = {"cwd": Path(__file__).parent, "stdout": subprocess.PIPE, "text": True}
    others = [
        subprocess.Popen(
            [sys.executable, "-c", script],
            env=os.environ | target | {"NUMBA_CACHE_DIR": str(tmp_path / str(i))},
            **options,
        )
        for i, target in enumerate(targets)
    ]
    assert {other.communicate()[0] for other in others} == {f"{predict_subsampled()}\n"}


def test_map_items_cancels_jobs_after_exception():
    def invert_item(item, thread_pool):
        done.append(1 / item)
        time.sleep(0.001)

    done = []
    with pytest.raises(ZeroDivisionError):
        map_items(invert_item, range(-3, 10_000), 3)
    assert len(done) < 10_000


def test_resolve_thread_count_respects_limits(many_cores, monkeypatch):
    assert [resolve_thread_count(n) for n in (None, -1, -2, 3, 1000)] == [64, 64, 63, 3, 64]
    assert resolve_thread_count(None, max_useful=2.5) == 2
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert [resolve_thread_count(None), resolve_thread_count(8)] == [4, 8]
    monkeypatch.setattr(multiprocessing, "parent_process", lambda: "a joblib parent")
    assert resolve_thread_count(8) == 4
    with pytest.raises(ValueError, match="n_jobs"):
        resolve_thread_count(0)


def test_resolve_thread_count_respects_threadpool_limits(many_cores):
    with threadpool_limits(3):
        assert [resolve_thread_count(None), resolve_thread_count(8)] == [3, 8]
    with threadpool_limits(1, "blas"):
        assert resolve_thread_count(None) == 64


def test_resolve_thread_count_respects_parallel_config(many_cores):
    with joblib.parallel_config(n_jobs=3):
        assert [resolve_thread_count(None), resolve_thread_count(8)] == [3, 8]
        with threadpool_limits(2):
            assert resolve_thread_count(None) == 2
    with joblib.parallel_config(n_jobs=-2):
        assert resolve_thread_count(None) == 63
    with joblib.parallel_config(prefer="threads"):
        assert resolve_thread_count(None) == 64
