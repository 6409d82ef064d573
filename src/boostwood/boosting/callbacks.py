"""The `Callback` protocol of the training loop, and the callbacks that report progress."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

PROGRESS_BAR_BATCH_SIZE = 10

# Takes the completed iterations, the total iterations (None if unknown) and the loss (or NaN).
type ShowProgress = Callable[[int, int | None, float], None]


class Progress(NamedTuple):
    """The state of training after an iteration. A value that is not computed is NaN.

    Attributes
    ----------
    round : int
        The number of iterations completed in this call of `fit`.
    train_loss : float
        The weighted mean loss of the training rows.
    validation_loss : float
        The weighted mean loss of the validation rows.
    score : float
        The value of `scoring`, by default the negative validation loss. Greater is better.
    metrics : dict of str to float
        This iteration's entries of the estimator's `history_`, such as "validation_loss".
    """

    round: int
    train_loss: float
    validation_loss: float
    score: float
    metrics: dict[str, float] = {}  # noqa: RUF012


type UserCallbacks = Callable[[Progress], object] | Sequence[Callable[[Progress], object]] | None


class Callback(Protocol):
    """An observer of the training loop that can stop it.

    `history[0]` is the state before training, and `history[i]` the state after iteration `i`.
    In distributed training every worker needs the same callbacks, with the same batch sizes.
    """

    def get_batch_size(self, history: Sequence[Progress]) -> int:
        """Return the maximum number of iterations before the next call of `check_stop`."""
        return sys.maxsize

    def check_stop(self, history: Sequence[Progress]) -> int | None:
        """Return the number of iterations to retain if training must stop, otherwise None."""


def is_stop_request(result: object) -> bool:
    """Return whether a user's function returned True. Other truthy values do not stop training:
    a function that ends in `file.write(...)`, for example, returns a count."""
    return isinstance(result, bool | np.bool_) and bool(result)


def combine_callbacks(callback: UserCallbacks) -> Callable[[Progress], bool] | None:
    """Return a function that calls all of the user's, with the losses added to `metrics`."""
    functions = (
        callback if isinstance(callback, Sequence) else [] if callback is None else [callback]
    )
    if not all(map(callable, functions)):
        raise TypeError(f"callback must be a function or a list of functions, not {callback!r}.")

    def run_callbacks(progress: Progress) -> bool:
        losses = {"train_loss": progress.train_loss, "validation_loss": progress.validation_loss}
        metrics = {name: loss for name, loss in losses.items() if not math.isnan(loss)}
        progress = progress._replace(metrics=metrics | progress.metrics)
        results = [function(progress) for function in functions]
        return any(map(is_stop_request, results))

    return run_callbacks if functions else None


@dataclass(frozen=True)
class UserCallback(Callback):
    """Calls `function` after every iteration, and stops training if it returns True."""

    function: Callable[[Progress], object]

    def get_batch_size(self, history: Sequence[Progress]) -> int:
        return 1

    def check_stop(self, history: Sequence[Progress]) -> int | None:
        latest = history[-1]
        return latest.round if latest.round and is_stop_request(self.function(latest)) else None


@dataclass(frozen=True)
class ProgressBar(Callback):
    """Passes the iteration count and the validation loss, or else the training loss, to `show`."""

    show: ShowProgress
    total_iterations: int | None

    def get_batch_size(self, history: Sequence[Progress]) -> int:
        return PROGRESS_BAR_BATCH_SIZE

    def check_stop(self, history: Sequence[Progress]) -> None:
        iteration, train_loss, validation_loss, *_ = history[-1]
        loss = train_loss if math.isnan(validation_loss) else validation_loss
        self.show(iteration, self.total_iterations, loss)


@contextlib.contextmanager
def open_progress_bar(verbose: int, title: str = "Boosting") -> Iterator[ShowProgress | None]:
    """Yield the update function of a progress bar on standard error, or None if not `verbose`."""
    if not verbose:
        yield None
        return
    from rich import progress  # Slow to import.
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[loss]}"),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None, loss="")

        def show_progress(completed: int, total: int | None, loss: float) -> None:
            if not math.isnan(loss):
                bar.update(task, loss=f"loss {loss:.5g}")
            bar.update(task, completed=completed, total=total)

        yield show_progress
