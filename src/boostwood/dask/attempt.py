"""The client side of one attempt at a fit.

The client starts a training task on each worker, schedules the workers' partitions when they
request a pass over the data, and monitors failures. It never holds rows.
"""

import contextlib
import queue
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dask.delayed import delayed
from distributed import Client, Future, futures_of

from boostwood.boosting.callbacks import ShowProgress
from boostwood.dask.communicator import (
    POLL_INTERVAL,
    WorkerLostError,
    deliver_message,
    process_partition,
)
from boostwood.dask.partitions import DaskTable, DelayedPartition, find_source_keys
from boostwood.dask.worker import JobResult, run_training_job


class Attempt:
    """`tables` and `partitions` have an entry for the training set and for any validation set."""

    def __init__(
        self,
        client: Client,
        tables: Sequence[DaskTable],
        partitions: Sequence[list[DelayedPartition]],
    ) -> None:
        self.client, self.tables, self.partitions = client, tables, partitions
        self.attempt_id = f"boostwood-{uuid.uuid4().hex}"
        self.addresses: list[str] = sorted(client.nthreads())
        self._futures: list[Future[JobResult | None]] = []
        self._events: queue.SimpleQueue[list[Any] | None] = queue.SimpleQueue()
        # The requested partition indices, by pass number and worker address.
        self._read_requests: defaultdict[int, dict[str, list[int]]] = defaultdict(dict)

    def run_job(
        self,
        pickled_job: bytes,
        show_progress: ShowProgress | None,
        run_callback: Callable[..., bool] | None,
    ) -> JobResult:
        """Run the job on the workers, and serve their requests until all have finished."""
        with self._subscribe_to_events():
            training_futures = self._submit_training_tasks(pickled_job)
            self._futures += training_futures
            for kind, *arguments in self._iterate_events(training_futures):
                if kind == "read":
                    self._schedule_partitions(*arguments)
                elif kind == "progress" and show_progress:
                    show_progress(*arguments)
                elif kind == "callback" and run_callback:
                    self._send_callback_result(run_callback(*arguments))
            result = training_futures[0].result()
            assert result is not None
            return result

    @contextlib.contextmanager
    def _subscribe_to_events(self) -> Iterator[None]:
        self.client.subscribe_topic(self.attempt_id, lambda event: self._events.put(event[1]))
        try:
            yield
        finally:
            if self.client.status == "running":
                self.client.cancel(self._futures)  # The workers detect this and free their rows.
                self.client.unsubscribe_topic(self.attempt_id)
            self._futures = []

    def _submit_training_tasks(self, pickled_job: bytes) -> list[Future[JobResult | None]]:
        """Submit a task to each worker that is assigned a partition of the training set."""
        assignments = [self._assign_partitions(0)]
        self.addresses = [address for address in self.addresses if assignments[0][address]]
        assignments += map(self._assign_partitions, range(1, len(self.tables)))
        return [
            self.client.submit(
                run_training_job,
                pickled_job,
                self.attempt_id,
                self.addresses,
                rank,
                [assignment[address] for assignment in assignments],
                key=f"boostwood-train-{uuid.uuid4().hex}",
                workers=[address],
            )
            for rank, address in enumerate(self.addresses)
        ]

    def _assign_partitions(self, dataset_index: int) -> dict[str, list[int]]:
        """Assign each partition to the worker that holds its source data, or else evenly."""
        X, partitions = self.tables[dataset_index], self.partitions[dataset_index]
        persisted = futures_of(X)
        while any(future.status in ("pending", "lost") for future in persisted):
            time.sleep(POLL_INTERVAL)
            self._check_failures()
        holders = self.client.who_has()
        assignment: dict[str, list[int]] = {address: [] for address in self.addresses}
        source_keys = find_source_keys(X, [partition[0].key for partition in partitions])
        for index, key in enumerate(source_keys):
            address = min(holders.get(key, ()), default="")
            if address not in assignment:
                address = self.addresses[index * len(self.addresses) // len(partitions)]
            assignment[address].append(index)
        return assignment

    def _schedule_partitions(
        self,
        pass_number: int,
        dataset_index: int,
        with_labels: bool,
        address: str,
        indices: list[int],
    ) -> None:
        """Record a request, and schedule the pass once all workers have requested it.

        The partitions then share their common upstream tasks, such as a shuffle.
        """
        requests = self._read_requests[pass_number]
        if address in requests:
            raise WorkerLostError(f"The worker at {address} has restarted.")
        requests[address] = indices
        if len(requests) < len(self.addresses):
            return
        self._release_finished_futures()
        partitions, n_arguments = self.partitions[dataset_index], None if with_labels else 1
        for worker_address, worker_indices in requests.items():
            tasks = [
                delayed(process_partition)(
                    self.attempt_id, worker_address, index, *partitions[index][:n_arguments]
                )
                for index in worker_indices
            ]
            self._futures += self.client.compute(tasks, workers=[worker_address]) if tasks else []

    def _send_callback_result(self, should_stop: bool) -> None:
        """Send it to rank 0 in a task. `client.run` would block if that worker has just died."""
        address = self.addresses[0]
        message = self.attempt_id, address, "callback", should_stop
        self._release_finished_futures()
        self._futures.append(
            self.client.submit(deliver_message, *message, workers=[address], pure=False)
        )

    def _release_finished_futures(self) -> None:
        self._futures = [future for future in self._futures if future.status != "finished"]

    def _iterate_events(self, futures: list[Future[JobResult | None]]) -> Iterator[list[Any]]:
        """Yield the workers' events until `futures` have finished."""
        for future in futures:
            future.add_done_callback(lambda _: self._events.put(None))
        last_check_time = time.monotonic()
        while not all(future.status == "finished" for future in futures):
            with contextlib.suppress(queue.Empty):
                if event := self._events.get(timeout=POLL_INTERVAL):
                    yield event
            if time.monotonic() - last_check_time > POLL_INTERVAL:
                self._check_failures()
                last_check_time = time.monotonic()

    def _check_failures(self) -> None:
        failed = [future for future in self._futures if future.status in ("error", "cancelled")]
        if self.client.status != "running":
            raise RuntimeError("The fit was aborted because its Dask client is disconnected.")
        if lost_addresses := set(self.addresses).difference(self.client.nthreads()):
            raise WorkerLostError(f"The worker at {min(lost_addresses)} has left the cluster.")
        for future in failed:
            future.result()  # Raises the task's exception.
