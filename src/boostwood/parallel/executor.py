"""Python threads that persist between calls, since starting 16 takes longer than many tasks.

Unlike `ThreadPoolExecutor`'s, they exit when idle, and a task never waits for a free thread.
"""

import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

IDLE_SECONDS = 2
THREAD_NAME = "boostwood"

type _TaskQueue = SimpleQueue[tuple[Callable[[], None], threading.Lock]]

_idle_queues: dict[_TaskQueue, bool] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_queues.clear)


def start_task(task: Callable[[], None]) -> "threading.Lock":
    """Run `task`, which must not raise, on another thread. Return a lock held until it ends."""
    is_running = threading.Lock()
    is_running.acquire()
    try:
        queue, _ = _idle_queues.popitem()
    except KeyError:
        queue = SimpleQueue()
        threading.Thread(target=_serve_queue, args=(queue,), name=THREAD_NAME, daemon=True).start()
    queue.put((task, is_running))
    return is_running


def _serve_queue(queue: _TaskQueue) -> None:
    while True:
        try:
            task, is_running = queue.get(timeout=IDLE_SECONDS)
        except Empty:
            if _idle_queues.pop(queue, False):
                return
            continue
        task()
        del task  # which may refer to a table
        _idle_queues[queue] = True
        is_running.release()
