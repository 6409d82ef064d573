"""A worker's communication with the other workers and the client, during one attempt at a fit.

Messages are remote calls between Dask workers, so Dask's security settings apply. Every blocking
wait polls the state of the training task, so cancelling that task ends the wait.
"""

import operator
import pickle
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from distributed import Worker
from distributed.core import Status
from distributed.protocol.serialize import to_serialize

OUT_OF_BAND_BYTES = 1 << 16  # A larger payload is sent as a separate frame, without a copy.
POLL_INTERVAL = 0.1  # seconds
PAUSE_TIMEOUT = 60.0  # seconds for which a worker may be paused by its memory limit

# By attempt ID and worker address, because several workers can run in one process.
_COMMUNICATORS: dict[tuple[str, str], "Communicator"] = {}


class FitCancelledError(Exception):
    """The client has cancelled the training task."""


class WorkerLostError(ConnectionError):
    """A worker has left the cluster, so the attempt cannot finish."""


def deliver_message(attempt_id: str, address: str, tag: str, payload: object) -> None:
    """Store a message for the worker at `address`. Drop it if the attempt has ended."""
    if communicator := _COMMUNICATORS.get((attempt_id, address)):
        communicator.store_message(tag, payload)


def process_partition(attempt_id: str, address: str, index: int, *partition: object) -> None:
    """Run, as a Dask task, the function that `Communicator.map_partitions` is waiting for."""
    if communicator := _COMMUNICATORS.get((attempt_id, address)):
        try:
            result = communicator.partition_function(index, *partition)
        except Exception as error:  # The training task raises it.
            result = error
        communicator.store_message(f"partition {index}", result)


class Communicator:
    """Collective operations among the workers at `addresses`, whose indices are their ranks.

    The addresses are the scheduler's, which resolves host names, so they can differ from
    `Worker.address`.

    All workers must call the allreduce, allgather, map and request methods in the same order.
    """

    partition_function: Callable[..., object]

    def __init__(
        self, worker: Worker, attempt_id: str, addresses: Sequence[str], rank: int
    ) -> None:
        self.worker, self.task_key = worker, worker.get_current_task()
        self.attempt_id, self.addresses = attempt_id, addresses
        self.rank, self.address = rank, addresses[rank]
        self.n_allreduces = self.n_sent_bytes = self._n_passes = self._n_callback_requests = 0
        self.tree_traffic = np.zeros(3, np.int64)  # trees grown, and their allreduces and bytes
        self._messages: dict[str, object] = {}
        self._message_condition = threading.Condition()
        self._send_error: Exception | None = None

    def __enter__(self) -> Self:
        self.worker.handlers["boostwood_deliver"] = deliver_message
        _COMMUNICATORS[self.attempt_id, self.address] = self
        return self

    def __exit__(self, *_: object) -> None:
        del _COMMUNICATORS[self.attempt_id, self.address]
        self._messages.clear()
        self.partition_function, self._send_error = lambda *_: None, None  # Both reference rows.

    def allreduce_value[T](self, value: T, combine: Callable[[T, T], T]) -> T:
        """Reduce the `value` of all workers by recursive doubling, in log2(workers) exchanges.

        All workers apply `combine` to the same pairs, with the lower rank's value first.
        """
        self._check_status()
        self.n_allreduces += 1
        rank, n_workers = self.rank, len(self.addresses)
        n_steps = n_workers.bit_length() - 1
        n_paired = 1 << n_steps
        if rank >= n_paired:  # Ranks beyond a power of two delegate to a lower rank.
            self._send_value(rank - n_paired, value)
            result: T = self._receive_value(rank - n_paired)
            return result
        if rank + n_paired < n_workers:
            value = combine(value, self._receive_value(rank + n_paired))
        for step in range(n_steps):
            peer_rank = rank ^ (1 << step)
            self._send_value(peer_rank, value)
            peer_value = self._receive_value(peer_rank)
            value = combine(value, peer_value) if rank < peer_rank else combine(peer_value, value)
        if rank + n_paired < n_workers:
            self._send_value(rank + n_paired, value)
        return value

    def allgather_items[T](self, items: dict[int, T]) -> dict[int, T]:
        """Return the union of the `items` of all workers, sorted by key."""
        return dict(sorted(self.allreduce_value(items, operator.or_).items()))

    def map_partitions[T](
        self,
        function: Callable[..., T],
        dataset_index: int,
        indices: Sequence[int],
        with_labels: bool = False,
    ) -> list[T]:
        """Return `function(index, X)` for the local partitions with these `indices`.

        `dataset_index` is 0 for the training set and 1 for the validation set. With `with_labels`,
        `function` also receives y, the weights and the offset. It runs on the worker's threads.
        """
        self.partition_function = function
        self._n_passes += 1
        request = self._n_passes, dataset_index, with_labels, self.address, list(indices)
        self.notify_client("read", *request)
        results: list[T] = []
        for index in indices:
            result = self._wait_for_message(f"partition {index}", is_sent_by_task=True)
            if isinstance(result, Exception):
                raise result
            results.append(result)
        return results

    def notify_client(self, kind: str, *arguments: object) -> None:
        """Send the client an event. `arguments` must be serializable by msgpack."""
        self.worker.log_event(self.attempt_id, (kind, *arguments))

    def request_callback(self, progress: Sequence[float]) -> bool:
        """Run the user's callback on the client, and return whether it stops training."""
        self._n_callback_requests += 1
        should_stop = False
        if self.rank == 0:
            self.notify_client("callback", self._n_callback_requests, *progress)
            should_stop = self._wait_for_message("callback", is_sent_by_task=True)
        return self.allreduce_value(should_stop, max)

    def store_message(self, tag: str, payload: object) -> None:
        with self._message_condition:
            self._messages[tag] = payload
            self._message_condition.notify()

    def _send_value(self, rank: int, value: object) -> None:
        is_int64 = getattr(value, "dtype", None) == np.int64
        payload: object
        if isinstance(value, np.ndarray) and is_int64 and value.nbytes > OUT_OF_BAND_BYTES:
            # Histograms skip pickle. Workers release freed memory at once, so each additional copy
            # would cost page faults.
            payload = to_serialize(value.copy())
            self.n_sent_bytes += value.nbytes
        else:
            payload = pickle.dumps(value, protocol=5)
            self.n_sent_bytes += len(payload)
            if len(payload) > OUT_OF_BAND_BYTES:
                payload = to_serialize(np.frombuffer(payload, np.uint8))
        tag = f"{self.n_allreduces} from {self.rank}"
        self.worker.loop.add_callback(self._send_message, self.addresses[rank], tag, payload)

    async def _send_message(self, address: str, tag: str, payload: object) -> None:
        try:
            await self.worker.rpc(address).boostwood_deliver(
                attempt_id=self.attempt_id, address=address, tag=tag, payload=payload
            )
        except Exception as error:
            self._send_error = WorkerLostError(f"Cannot reach the worker at {address}: {error}")

    def _receive_value(self, rank: int) -> Any:
        payload = self._wait_for_message(f"{self.n_allreduces} from {rank}")
        return payload if getattr(payload, "dtype", None) == np.int64 else pickle.loads(payload)

    def _wait_for_message(self, tag: str, is_sent_by_task: bool = False) -> Any:
        """Return a message's payload. If a task sends it, a long pause of the worker is fatal."""
        last_running_time = time.monotonic()
        with self._message_condition:
            while tag not in self._messages:
                self._check_status()
                if not is_sent_by_task or self.worker.status != Status.paused:
                    last_running_time = time.monotonic()
                elif time.monotonic() - last_running_time > PAUSE_TIMEOUT:
                    raise MemoryError(
                        f"The worker at {self.address} has been paused by its memory limit "
                        f"for {PAUSE_TIMEOUT:g} seconds. Add workers, or raise memory_limit."
                    )
                self._message_condition.wait(POLL_INTERVAL)
            return self._messages.pop(tag)

    def _check_status(self) -> None:
        task = self.worker.state.tasks.get(self.task_key)
        if task is None or task.state not in ("executing", "long-running"):
            raise FitCancelledError
        if self.worker.status in (Status.closing, Status.closed):
            raise WorkerLostError(f"The worker at {self.address} is closing.")
        if self._send_error is not None:
            raise self._send_error
