"""Matrix products whose results do not depend on the number of cores."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController


@functools.cache
def _get_controller(process_id: int) -> tuple[ThreadpoolController, threading.Lock]:
    return ThreadpoolController(), threading.Lock()


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, so a lock serializes its users."""
    controller, lock = _get_controller(os.getpid())
    with lock, controller.limit(limits=1, user_api="blas"):
        yield
