"""Connection to a Dask cluster."""

import contextlib
import glob
import importlib.util
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from boostwood.parallel.mapping import resolve_thread_count

if TYPE_CHECKING:
    from distributed import Client


class ClusterOptions(NamedTuple):
    """The values of `--scheduler` and `--workers`."""

    scheduler: str | None
    workers: int | None

    def requires_cluster(self, path: Path) -> bool:
        """Return whether an option is set, or the input `path` is a directory or glob pattern."""
        is_pattern = not path.exists() and glob.has_magic(str(path))
        return self != (None, None) or path.is_dir() or is_pattern


@contextlib.contextmanager
def open_client(options: ClusterOptions) -> Iterator["Client"]:
    """Connect to `options.scheduler`, or else to a temporary cluster on the loopback interface."""
    if options.scheduler and options.workers:
        raise ValueError("--scheduler and --workers are mutually exclusive.")
    if importlib.util.find_spec("distributed") is None:
        raise ValueError("A cluster requires Dask. Install it with: pip install 'boostwood[dask]'")
    from distributed import Client, LocalCluster

    with contextlib.ExitStack() as stack:
        n_workers = options.workers or 1
        address = options.scheduler or stack.enter_context(
            LocalCluster(
                n_workers=n_workers,
                threads_per_worker=max(1, resolve_thread_count(None) // n_workers),
                host="127.0.0.1",
                dashboard_address=None,
                # Without an address, the scheduler's HTTP server listens on every interface.
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.ERROR,
            )
        )
        try:
            yield stack.enter_context(Client(address))
        except (RuntimeError, TypeError) as error:  # A lost connection or an unsupported table.
            raise ValueError(str(error)) from error
