"""Dask clusters of worker processes on loopback, and tables for distributed training."""

import contextlib
from dataclasses import asdict
from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

FEATURES = ["a", "b", "c", "small_integer", "colour", "shop", "day"]


@contextlib.contextmanager
def start_cluster(n_workers, n_threads=1):
    with (
        # Otherwise a worker that is killed twice in a row can be marked as lost and not restarted.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1 hour"}),
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=n_threads,
            host="127.0.0.1",
            dashboard_address=None,
            memory_limit=0,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def create_table(n_rows, seed=0):
    """Return numbers, missing values, dates, text and targets.

    One category and one class occur only in the last rows, and so only in the last partition.
    """
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, n_rows))
    shop = rng.integers(300, size=n_rows)
    frame = pd.DataFrame(
        {
            "a": a,
            "b": b.astype(np.float32),
            "c": np.where(np.arange(n_rows) < n_rows // 4, np.nan, c),
            "small_integer": rng.integers(3, size=n_rows),
            "colour": rng.choice(["red", "green", None], n_rows),
            "shop": [f"shop {number}" for number in shop],
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(shop % 40, "D"),
        }
    )
    frame.loc[n_rows - 25 :, "colour"] = "blue"
    signal = a * b + np.sin(shop) + (frame["colour"] == "red") + rng.normal(size=n_rows) / 2
    frame["amount"], frame["count"] = signal, rng.poisson(np.exp(np.tanh(signal)))
    frame["binary"] = np.where(signal > 0.5, "yes", "no")
    frame["grade"] = np.digitize(signal, [-0.5, 0.5, 1.5])
    frame.loc[n_rows - 8 :, "grade"] = 7
    frame["weight"] = rng.exponential(size=n_rows) * (rng.random(n_rows) > 0.1)
    return frame


def partition_frame(frame, boundaries):
    """Return a Dask frame that is split at `boundaries`, which are fractions of the row count."""
    offsets = [0, *(round(fraction * len(frame)) for fraction in boundaries), len(frame)]
    partitions = [dask.delayed(frame.iloc[start:stop]) for start, stop in pairwise(offsets)]
    return dd.from_delayed(partitions, meta=frame.iloc[:0])


def assert_same_model(actual, expected):
    assert actual.schema_.columns == expected.schema_.columns
    assert actual.schema_.names == expected.schema_.names
    assert actual.n_iter_ == expected.n_iter_
    for name in ("init_score", "roots", "values"):
        assert getattr(actual.trees_, name).tobytes() == getattr(expected.trees_, name).tobytes()
    for name in expected.trees_.nodes.dtype.names:
        np.testing.assert_array_equal(actual.trees_.nodes[name], expected.trees_.nodes[name])
    np.testing.assert_equal(asdict(actual.transforms_), asdict(expected.transforms_))
    np.testing.assert_array_equal(actual.validation_loss_, expected.validation_loss_)
