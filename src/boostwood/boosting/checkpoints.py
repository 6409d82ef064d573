"""Checkpoints: a booster saves its trees, and a later fit replays them in place of growing them.

Training is deterministic, so a resumed fit repeats every other step, including its callbacks, and
reaches the same model. A checkpoint's key is a digest of everything that determines its trees.
"""

import hashlib
import time
import zlib
from dataclasses import fields, replace
from typing import NamedTuple, Protocol

import numpy as np

import boostwood
from boostwood.boosting.table_booster import TableBooster
from boostwood.data.types import Array
from boostwood.model.predict import create_checked_view
from boostwood.model.traversal import predict_by_traversal
from boostwood.model.trees import Trees, concatenate_trees
from boostwood.tree.params import TreeParams

SAVE_INTERVAL = 10.0  # seconds
MAX_SAVE_FRACTION = 0.05  # of the training time; a slow save lengthens the interval
CELLS_PER_BATCH = 200_000_000  # summed over the trees between two readings of the clock


class Checkpoint(NamedTuple):
    trees: Trees
    loss_sums: Array  # before the first iteration and after each, of shape (n_iterations + 1, 2)
    loss_scales: Array  # `BoosterState.loss_scales`, which determine the rounding of later sums
    # Of each iteration's gradients, unless the loss is compiled: a function has no digest.
    gradient_checksums: Array


class CheckpointStore(Protocol):
    def read_checkpoint(self, key: str) -> Checkpoint | None: ...

    def write_checkpoint(self, key: str, checkpoint: Checkpoint) -> None: ...


def compute_digest(*values: object) -> str:
    """Return a digest of arrays, and of values whose `repr` determines them."""
    digest = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            digest.update(repr((value.dtype, value.shape)).encode())
            digest.update(np.ascontiguousarray(value))
        else:
            digest.update(repr(value).encode() + b"\0")
    return digest.hexdigest()[:32]


class CheckpointBooster(TableBooster):
    """Iteration counts exclude `config.first_iteration`."""

    _n_pending = 0  # replayed iterations that are not yet in the raw scores

    def open_checkpoint(self, store: CheckpointStore, bins_digest: str) -> None:
        """Read this booster's checkpoint, if there is one. Call it before the first iteration."""
        self._store, self._key = store, self._compute_key(bins_digest)
        self._save_time = time.monotonic() + SAVE_INTERVAL
        self._checksums: list[int] = []
        self._loss_sums: list[Array] = []  # of the completed batches, to save after an error
        self._loss_scales = self.state.loss_scales.copy()
        empty = super()._read_trees(slice(0)), np.zeros((1, 2)), self._loss_scales, np.zeros(0)
        self._saved = store.read_checkpoint(self._key) or Checkpoint(*empty)
        self._n_replayable = self._n_saved = len(self._saved.loss_sums) - 1
        self.state.loss_scales[:] = self._saved.loss_scales
        if self.loss.is_compiled:
            padding = (self.config.first_iteration, 0), (0, 0)
            self.loss_history = np.pad(self._saved.loss_sums, padding)

    def _compute_key(self, bins_digest: str) -> str:
        dataset, loss, params = self.dataset, self.loss, self.tree_params
        config = replace(self.config, tracks_loss=False)
        loss_values = [getattr(loss, x.name) for x in fields(loss)]
        return compute_digest(
            boostwood.__version__,
            bins_digest,
            *(dataset.target, dataset.weight, dataset.offset, dataset.group),
            *(self.validation_mask, self.init_score, type(loss).__name__),
            *(value for value in loss_values if not callable(value)),
            *(getattr(config, x.name) for x in fields(config) if x.name != "tree_params"),
            *(_get_field(params, name) for name in TreeParams.__annotations__),
        )

    def run_iterations(self, n_iterations: int) -> Array:
        n_cells = self.bins.n_rows * len(self.bins.features) * self.n_trees_per_iteration
        batch_size, first = max(CELLS_PER_BATCH // n_cells, 1), self.n_completed
        for start in range(0, max(n_iterations, 1), batch_size):
            losses = super().run_iterations(min(batch_size, n_iterations - start))
            self._loss_sums[first + start :] = losses
            self._loss_scales = self.state.loss_scales.copy()
            if time.monotonic() >= self._save_time:
                self._save_checkpoint()
        return np.array(self._loss_sums[first:])

    def finish_training(self) -> None:
        self._save_checkpoint()

    def _save_checkpoint(self) -> None:
        start_time, n_iterations = time.monotonic(), len(self._loss_sums) - 1
        if n_iterations > self._n_saved:
            trees = self._read_trees(slice(n_iterations * self.n_trees_per_iteration))
            checksums = np.array(self._checksums[:n_iterations], np.int64)
            checkpoint = Checkpoint(trees, np.array(self._loss_sums), self._loss_scales, checksums)
            self._store.write_checkpoint(self._key, checkpoint)
            self._n_saved = n_iterations
        duration = time.monotonic() - start_time
        self._save_time = start_time + max(SAVE_INTERVAL, duration / MAX_SAVE_FRACTION)

    def _set_gradients(self, values: Array) -> None:
        """Stop the replay if the gradients differ from those of the saved iteration."""
        super()._set_gradients(values)
        index, checksum = self.n_completed, zlib.crc32(np.ascontiguousarray(values))
        self._checksums.append(checksum)
        if index < self._n_replayable and checksum != self._saved.gradient_checksums[index]:
            self._n_replayable = self._n_saved = index

    def _grow_trees(self, n_iterations: int) -> None:
        stop = self.n_completed + n_iterations
        if (n_replayed := min(stop, self._n_replayable) - self.n_completed) > 0:
            self._n_pending += n_replayed
            iteration = self.iteration + n_replayed
            for state in (self.state, *self._tree_states):
                state.iteration = iteration
        if stop > self._n_replayable or not self._n_replayable:
            self._apply_pending_trees()
            super()._grow_trees(stop - self.n_completed)

    def _read_raw_scores(self) -> Array:
        self._apply_pending_trees()
        return super()._read_raw_scores()

    def _apply_pending_trees(self) -> None:
        """Add the replayed trees to the raw scores in order, so that they round as in training."""
        if not self._n_pending:
            return
        size, start = self.n_trees_per_iteration, self.n_completed - self._n_pending
        trees, self._n_pending = self._saved.trees[start * size : self.n_completed * size], 0
        raw_scores = self.get_raw_scores()
        if start == 0 and self.dataset.offset is None:  # A faster predictor adds to `init_score`.
            raw_scores[:] = self._predict_rows(trees)
            return
        sums, first_row = raw_scores.copy(), 0
        for table in self.tables:
            view = create_checked_view(trees, table)
            rows = slice(first_row, first_row := first_row + view.n_rows)
            predict_by_traversal(trees, view, range(len(trees)), self.n_threads, sums=sums[rows])
        raw_scores[:] = sums

    def _read_trees(self, indices: slice) -> Trees:
        size = self.n_trees_per_iteration
        start, stop, _ = indices.indices(self.n_completed * size)
        n_replayed = self._n_replayable * size
        replayed = self._saved.trees[min(start, n_replayed) : min(stop, n_replayed)]
        grown = super()._read_trees(slice(max(start - n_replayed, 0), max(stop - n_replayed, 0)))
        return replace(concatenate_trees([replayed, grown]), init_score=self.init_score)


def _get_field(params: TreeParams, name: str) -> object:
    try:
        return getattr(params, name)
    except KeyError:  # An array that is not set.
        return None
