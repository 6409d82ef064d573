"""Measure the speed, traffic and memory of distributed training on local worker processes.

python benchmarks/cluster.py speed --rows 5000000 --columns 28
python benchmarks/cluster.py traffic --rows 200000 --columns 28 --workers 2
python benchmarks/cluster.py memory --limit 2 --scratch-directory /scratch
"""

import argparse
import contextlib
import logging
import math
import tempfile
import threading
import time
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster, wait
from sklearn.metrics import log_loss
from timing import measure_best_time
from workloads import create_dense_table

from boostwood import BoostClassifier

PARTITION_ROWS = 250_000
FILE_ROWS, FILE_COLUMNS = 50_000, 100
DECODED_FILE_BYTES = 8 * FILE_ROWS * FILE_COLUMNS


@contextlib.contextmanager
def start_cluster(n_workers, memory_limit=0):
    with (
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def create_partitions(n_rows, n_columns, n_workers):
    """Return delayed (X, y) pairs, the same number for each worker, and the rows per pair."""
    n_partitions = n_workers * math.ceil(n_rows / (PARTITION_ROWS * n_workers))
    size, create_table = n_rows // n_partitions, dask.delayed(create_dense_table)
    return [create_table(size, n_columns, seed) for seed in range(n_partitions)], size


def create_persisted_arrays(client, n_rows, n_columns):
    """Return Dask arrays X and y whose blocks are distributed evenly over the workers."""
    workers = sorted(client.nthreads())
    pairs, size = create_partitions(n_rows, n_columns, len(workers))
    futures = [
        client.compute([pair[0], pair[1]], workers=workers[index * len(workers) // len(pairs)])
        for index, pair in enumerate(pairs)
    ]
    wait(futures)
    X = da.concatenate([da.from_delayed(X, (size, n_columns), np.float32) for X, _ in futures])
    return X, da.concatenate([da.from_delayed(y, (size,), np.int8) for _, y in futures])


def create_peer_estimator(library, n_trees):
    params = {"n_estimators": n_trees, "max_depth": 6, "learning_rate": 0.1, "n_jobs": 1}
    if library == "lightgbm":
        from lightgbm.dask import DaskLGBMClassifier

        return DaskLGBMClassifier(num_leaves=64, verbose=-1, **params)
    from xgboost.dask import DaskXGBClassifier

    return DaskXGBClassifier(tree_method="hist", **params)


def measure_fit(label, model, X, y, n_repeats):
    """Print the best fit time and the test loss. Return the time and the test probabilities."""
    fit_time = min(measure_best_time(lambda: model.fit(X, y), 0) for _ in range(n_repeats))
    X_test, y_test = create_dense_table(50_000, X.shape[1], seed=10**6)
    if not isinstance(model, BoostClassifier):
        X_test = da.from_array(X_test)
    probabilities = np.asarray(model.predict_proba(X_test))
    loss = log_loss(y_test, probabilities)
    print(f"{label:24} {fit_time:8.2f} s   test loss {loss:.5f}", flush=True)
    return fit_time, probabilities


def measure_speed(options):
    shape, n_workers, n_repeats = (options.rows, options.columns), options.workers, options.repeats
    pairs = dask.compute(*create_partitions(*shape, n_workers)[0], scheduler="sync")
    X, y = map(np.concatenate, zip(*pairs, strict=True))
    model = BoostClassifier(n_estimators=options.trees, n_jobs=n_workers)
    model.fit(X[:50_000], y[:50_000])  # Warm-up.
    local_time, expected = measure_fit(f"boostwood, {n_workers} threads", model, X, y, n_repeats)
    del X, y, pairs
    with start_cluster(n_workers) as client:
        model = BoostClassifier(n_estimators=2)
        model.fit(*create_persisted_arrays(client, 20_000, options.columns))  # Warm-up.
        X, y = create_persisted_arrays(client, *shape)
        model.set_params(n_estimators=options.trees)
        dask_time, actual = measure_fit(f"boostwood, {n_workers} workers", model, X, y, n_repeats)
        print(
            f"  {dask_time / local_time:.2f} times the time with threads; "
            f"identical predictions: {np.array_equal(actual, expected)}"
        )
        for library in options.peers:
            peer = create_peer_estimator(library, options.trees)
            peer_time, _ = measure_fit(f"{library}.dask", peer, X, y, n_repeats)
            print(f"  {peer_time / dask_time:.2f} times boostwood's time")


class TrafficHandler(logging.Handler):
    def emit(self, record):
        if record.levelno == logging.INFO:
            n_trees, n_allreduces, n_bytes = record.args
            megabytes = n_bytes / n_trees / 1e6
            print(f"{n_allreduces / n_trees:7.1f} allreduces and {megabytes:6.2f} MB per tree")


def measure_traffic(options):
    """Print what rank 0 sends. With two workers, an allreduce is one round trip."""
    logger = logging.getLogger("boostwood.cluster")
    logger.setLevel(logging.INFO)
    logger.addHandler(TrafficHandler())
    with start_cluster(options.workers) as client:
        X, y = create_persisted_arrays(client, options.rows, options.columns)
        for params in ({"n_estimators": 10}, {}):
            print(f"{params or 'defaults'!s:24}", end="")
            BoostClassifier(**params).fit(X, y, callback=lambda progress: progress.round == 10)


def write_file(path, seed):
    X, y = create_dense_table(FILE_ROWS, FILE_COLUMNS, seed)
    # Rounding reduces the file size, but not the decoded size.
    frame = pd.DataFrame(X.astype(np.float64).round(2)).rename(columns=str)
    frame.assign(target=y).to_parquet(path)


@contextlib.contextmanager
def track_peak_memory(process_ids):
    """Yield an array that is updated with the peak resident size of each process, in GB."""
    peak_sizes, stop_event = np.zeros(len(process_ids)), threading.Event()

    def poll_memory():
        with contextlib.suppress(psutil.NoSuchProcess):
            while not stop_event.wait(0.02):
                sizes = [psutil.Process(pid).memory_info().rss / 1e9 for pid in process_ids]
                np.maximum(peak_sizes, sizes, out=peak_sizes)

    threading.Thread(target=poll_memory, daemon=True).start()
    try:
        yield peak_sizes
    finally:
        stop_event.set()


def measure_memory(options):
    """Fit on a quarter of the files and then on all, to show how memory grows with the rows."""
    n_files = round(options.ratio * options.workers * options.limit * 1e9 / DECODED_FILE_BYTES)
    with tempfile.TemporaryDirectory(dir=options.scratch_directory) as directory:
        paths = [str(Path(directory, f"{seed}.parquet")) for seed in range(n_files)]
        with start_cluster(options.workers) as client:
            client.gather(client.map(write_file, paths, range(n_files)))
        for selected_paths in (paths[: n_files // 4], paths):
            with start_cluster(options.workers, int(options.limit * 1e9)) as client:
                worker_ids = client.run(lambda: psutil.Process().pid).values()
                frame, start_time = dd.read_parquet(selected_paths), time.perf_counter()
                with track_peak_memory([psutil.Process().pid, *worker_ids]) as peak_sizes:
                    model = BoostClassifier(n_estimators=options.trees or "auto")
                    model.fit(frame.drop(columns="target"), frame["target"])
            print(
                f"{len(selected_paths) * DECODED_FILE_BYTES / 1e9:5.1f} GB decoded: "
                f"{time.perf_counter() - start_time:.0f} s, peak GB of the client "
                f"{peak_sizes[0]:.2f} and of the workers {peak_sizes[1:].round(2)}"
            )


def main():
    benchmarks = {"speed": measure_speed, "traffic": measure_traffic, "memory": measure_memory}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--columns", type=int, default=28)
    parser.add_argument("--trees", type=int, default=100, help='for memory, 0 means "auto"')
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument(
        "--peers",
        "--rivals",
        nargs="*",
        default=[],
        help="lightgbm, xgboost; both open additional ports",
    )
    parser.add_argument("--limit", type=float, default=2.0, help="memory limit per worker, in GB")
    parser.add_argument("--ratio", type=float, default=2.0, help="decoded size / total limit")
    parser.add_argument("--scratch-directory", help="for the temporary Parquet files")
    options = parser.parse_args()
    benchmarks[options.benchmark](options)


if __name__ == "__main__":
    main()
