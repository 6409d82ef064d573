"""The training task that each worker runs: `train_model` on the worker's partitions."""

import gc
import pickle
import traceback
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from distributed import get_worker, secede

from boostwood.boosting.callbacks import UserCallback
from boostwood.boosting.fitted_state import FittedState
from boostwood.boosting.params import BoostParams
from boostwood.boosting.tasks import Task
from boostwood.boosting.training import TrainingOutput, train_model
from boostwood.dask.backend import DaskBackend
from boostwood.dask.communicator import Communicator, FitCancelledError
from boostwood.dask.dataset import DaskDataset
from boostwood.dask.loading import DatasetLoader
from boostwood.estimators.category_groups import fit_category_groups

type JobResult = tuple[TrainingOutput, list[int]]  # with `Communicator.tree_traffic`


class TrainingJob(NamedTuple):
    """What every worker needs for a fit, apart from the data."""

    params: BoostParams
    seed: int
    previous: FittedState | None  # the state that a warm start continues
    has_callback: bool
    estimator_name: str  # for error messages


def run_training_job(
    pickled_job: bytes, attempt_id: str, addresses: list[str], rank: int, indices: list[list[int]]
) -> JobResult | None:
    """Train on the local partitions `indices` of each dataset. Only rank 0 returns the result.

    The job is pickled, so that workers in one process do not share its objects.
    """
    secede()  # Frees this thread's slot in the worker's pool, which must read the partitions.
    try:
        with Communicator(get_worker(), attempt_id, addresses, rank) as communicator:
            result = _train_on_partitions(pickle.loads(pickled_job), communicator, indices)
            return result if communicator.rank == 0 else None
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # The frames reference the rows.
        if isinstance(error, FitCancelledError):
            return None
        raise
    finally:
        gc.collect()


def _train_on_partitions(
    job: TrainingJob, communicator: Communicator, indices: list[list[int]]
) -> JobResult:
    def show_progress(completed: int, total: int | None, loss: float) -> None:
        if communicator.rank == 0:
            communicator.notify_client("progress", completed, total, loss)

    task, datasets = _load_datasets(job, communicator, indices)
    backend = DaskBackend(_resolve_thread_count(job.params.n_jobs, get_worker().state.nthreads))
    # Callbacks and the progress bar determine the batch sizes, so every worker must have them.
    callbacks = (
        [UserCallback(lambda progress: communicator.request_callback(progress[:4]))]
        if job.has_callback
        else []
    )
    progress = show_progress if job.params.verbose else None
    output = train_model(task, datasets, job.seed, backend, job.previous, callbacks, progress)
    return output, communicator.tree_traffic.tolist()


def _load_datasets(
    job: TrainingJob, communicator: Communicator, indices: list[list[int]]
) -> tuple[Task, list[DaskDataset]]:
    create_loader = partial(DatasetLoader, job.params, job.estimator_name, communicator)
    loader = create_loader(0, indices[0], infers_schema=job.previous is None)
    if job.previous is None:
        schema, task = loader.infer_schema(), loader.infer_task()
    else:
        schema, task = job.previous.schema, job.previous.task
    datasets = [loader.create_dataset(schema, task)]
    if job.previous is None and not job.params.uses_derived_features:
        schema = fit_category_groups(schema, datasets[0], task.n_classes)
        datasets = [replace(datasets[0], schema=schema, features=loader.create_stream(schema))]
    if len(indices) > 1:
        datasets.append(create_loader(1, indices[1]).create_dataset(schema, task))
    return task, datasets


def _resolve_thread_count(n_jobs: int | None, n_worker_threads: int) -> int:
    """Interpret `n_jobs` as on one machine, with the worker's threads as the available cores."""
    if n_jobs is None:
        return n_worker_threads
    return max(1, min(n_jobs if n_jobs > 0 else n_worker_threads + 1 + n_jobs, n_worker_threads))
