"""The time budget of a fit, and deadlines within it."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from numba.core import event

from boostwood.boosting.callbacks import Callback, Progress, ShowProgress

MAX_BATCH_SECONDS = 0.2  # between two checks of a deadline, and two updates of the progress bar


class Budget:
    """Measures the wall-clock seconds since its creation, without those of compiling kernels.

    Compilation takes longer than most budgets, and would leave the first fit no time to train.
    """

    def __init__(self, max_time: float, show_progress: ShowProgress | None = None) -> None:
        self.max_time, self._show_progress = max_time, show_progress
        self.best_loss = math.nan  # for the progress bar
        self._compile_timer, self._start_time = event.TimingListener(), time.perf_counter()

    @contextlib.contextmanager
    def exclude_compilation(self) -> Iterator[None]:
        with event.install_listener("numba:compile", self._compile_timer):
            yield

    @property
    def elapsed(self) -> float:
        compile_time: float = self._compile_timer.duration if self._compile_timer.done else 0.0
        return time.perf_counter() - self._start_time - compile_time

    def update_progress(self) -> None:
        if self._show_progress:
            self._show_progress(round(self.elapsed), math.ceil(self.max_time), self.best_loss)


@dataclass
class Deadline(Callback):
    """A value of `budget.elapsed`. As a callback it stops boosting there, after one iteration or
    more."""

    budget: Budget
    end_time: float
    is_reached: bool = False  # whether `check_expired` has returned True
    _loop_start_time: float = 0.0

    @property
    def remaining(self) -> float:
        return self.end_time - self.budget.elapsed

    def shorten_to(self, fraction: float) -> "Deadline":
        """Return the deadline after `fraction` of the remaining time."""
        return Deadline(self.budget, self.end_time - (1 - fraction) * self.remaining)

    def check_expired(self) -> bool:
        self.budget.update_progress()
        self.is_reached = self.remaining <= 0
        return self.is_reached

    def get_batch_size(self, history: Sequence[Progress]) -> int:
        if not (n_iterations := history[-1].round):
            self._loop_start_time = self.budget.elapsed
            return 1
        rate = n_iterations / max(self.budget.elapsed - self._loop_start_time, 1e-6)
        return max(1, int(rate * min(self.remaining / 2, MAX_BATCH_SECONDS)))

    def check_stop(self, history: Sequence[Progress]) -> int | None:
        return history[-1].round if history[-1].round and self.check_expired() else None
