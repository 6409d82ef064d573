"""`fit` on Dask collections: input validation, and restarts after the loss of a worker."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError

import cloudpickle
from distributed import Client, KilledWorker, get_client

from boostwood.boosting.callbacks import Progress, is_stop_request, open_progress_bar
from boostwood.boosting.fit_input import FitInput
from boostwood.boosting.fitted_state import FittedState
from boostwood.boosting.params import BoostParams
from boostwood.boosting.training import TrainingOutput
from boostwood.dask.attempt import Attempt
from boostwood.dask.communicator import WorkerLostError
from boostwood.dask.partitions import (
    DaskTable,
    DelayedPartition,
    align_partitions,
    require_dask_collection,
)
from boostwood.dask.worker import JobResult, TrainingJob
from boostwood.parallel.mapping import resolve_thread_count

MAX_ATTEMPTS = 5
FIRST_WORKER_TIMEOUT = 120  # seconds
REPLACEMENT_WORKER_TIMEOUT = 10  # seconds

logger = logging.getLogger("boostwood.cluster")


def fit_distributed(
    params: BoostParams,
    inputs: Sequence[FitInput],
    seed: int,
    previous: FittedState | None,
    callback: Callable[[Progress], object] | None,
    estimator_name: str,
) -> TrainingOutput:
    """Run `train_model` on the current client's workers. `inputs` hold Dask collections."""
    _validate_params(params, inputs[0])
    tables, partitions = zip(*map(_align_input, inputs, ("", "_val")), strict=True)
    client = _get_client()
    job = cloudpickle.dumps(
        TrainingJob(params, seed, previous, callback is not None, estimator_name)
    )
    run_callback = None if callback is None else _memoize_callback(callback)
    with open_progress_bar(params.verbose) as show_progress:
        output, traffic = _run_with_restarts(
            client,
            lambda: Attempt(client, tables, partitions).run_job(job, show_progress, run_callback),
        )
    logger.info("%d trees took %d allreduces, in which rank 0 sent %d bytes", *traffic)
    return output


def _validate_params(params: BoostParams, train_input: FitInput) -> None:
    resolve_thread_count(params.n_jobs, 0)  # Validates n_jobs.
    unsupported = {
        "max_bins above 255": not isinstance(params.max_bins, str) and params.max_bins > 255,
        'device="cuda"': params.device == "cuda",
        "a function as loss": callable(params.loss),
        "scoring other than 'loss'": params.uses_metric,
        "groups (pass X_val and y_val instead)": train_input.groups is not None,
    }
    if names := [name for name in unsupported if unsupported[name]] + params.list_cpu_options():
        raise ValueError(f"Training on a cluster does not support {' or '.join(names)}.")


def _align_input(fit_input: FitInput, suffix: str) -> tuple[DaskTable, list[DelayedPartition]]:
    if fit_input.y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    arguments = {"y": fit_input.y, "sample_weight": fit_input.weight, "offset": fit_input.offset}
    row_arguments = {name + suffix: values for name, values in arguments.items()}
    X = require_dask_collection(fit_input.X, f"X{suffix}")
    return X, align_partitions(X, row_arguments, f"X{suffix}")


def _get_client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise ValueError(
            "Training on Dask collections needs a cluster: create a distributed.Client first."
        ) from None


def _memoize_callback(callback: Callable[[Progress], object]) -> Callable[..., bool]:
    """Wrap `callback` so that it runs once per iteration, even if the fit restarts."""
    results: dict[int, bool] = {}

    def run_callback(request_number: int, *values: *tuple[int, float, float, float]) -> bool:
        if request_number not in results:
            results[request_number] = is_stop_request(callback(Progress(*values)))
        return results[request_number]

    return run_callback


def _run_with_restarts(client: Client, run_attempt: Callable[[], JobResult]) -> JobResult:
    for _ in range(MAX_ATTEMPTS):
        if not (addresses := _wait_for_workers(client, 1, FIRST_WORKER_TIMEOUT)):
            raise RuntimeError(f"The cluster has had no worker for {FIRST_WORKER_TIMEOUT} seconds.")
        try:
            return run_attempt()
        except (OSError, KilledWorker, CancelledError) as error:
            if not isinstance(error, WorkerLostError) and addresses <= set(client.nthreads()):
                if isinstance(error, CancelledError):
                    raise RuntimeError(
                        "The fit's tasks were cancelled, or Dask cannot rebuild lost partitions. "
                        "Scattered data is lost with its worker: read the table from files, or "
                        "replicate it."
                    ) from error
                raise
            error_message = str(error)
        logger.warning("Restarting the fit. %s", error_message)
        _wait_for_workers(client, len(addresses), REPLACEMENT_WORKER_TIMEOUT)
    raise RuntimeError(
        f"The fit lost a worker in each of {MAX_ATTEMPTS} attempts. Check the workers' logs for "
        f"out-of-memory errors. {error_message}"
    )


def _wait_for_workers(client: Client, n_workers: int, timeout: float) -> set[str]:
    """Return the workers' addresses once there are `n_workers`, or after `timeout` seconds."""
    demand = client.submit(int, pure=False)  # An adaptive cluster grows only for pending tasks.
    with contextlib.suppress(TimeoutError):
        client.wait_for_workers(n_workers, timeout)
    demand.release()
    return set(client.nthreads())
