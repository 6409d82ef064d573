"""Distributed training on adaptive clusters, and on workers that are known by host name."""

import socket

import dask.array as da
import numpy as np
import pytest
from clusters import assert_same_model
from distributed import Client, LocalCluster, Worker

from boostwood import BoostRegressor

X = np.random.default_rng(0).normal(size=(200, 3))


@pytest.fixture
def client():
    """Yield the client of a loopback cluster without workers."""
    with (
        LocalCluster(
            n_workers=0,
            threads_per_worker=1,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def assert_distributed_fit_matches_local_fit():
    lazy = da.from_array(X, chunks=(100, 3))
    actual = BoostRegressor(n_estimators=2, random_state=0).fit(lazy, lazy[:, 0])
    assert_same_model(actual, BoostRegressor(n_estimators=2, random_state=0).fit(X, X[:, 0]))


def test_fit_scales_adaptive_cluster_from_zero_workers(client):
    client.cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=1000)
    assert_distributed_fit_matches_local_fit()


def test_fit_accepts_workers_with_host_name_contact_addresses(client):
    async def start_worker():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        return await Worker(
            client.scheduler.address,
            host="127.0.0.1",
            port=port,
            contact_address=f"tcp://localhost:{port}",
            nthreads=1,
            dashboard_address="127.0.0.1:0",
        )

    workers = [client.sync(start_worker) for _ in range(2)]
    try:
        assert {worker.address for worker in workers}.isdisjoint(client.nthreads())
        assert_distributed_fit_matches_local_fit()
    finally:
        for worker in workers:
            client.sync(worker.close)
