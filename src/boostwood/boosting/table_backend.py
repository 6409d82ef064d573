"""`TableBackend`: the CPU backend of a fit with dropout or checkpoints."""

from collections.abc import Sequence
from dataclasses import replace

from boostwood.binning.binned_matrix import BinnedMatrix
from boostwood.boosting.backend import Backend
from boostwood.boosting.booster import Booster
from boostwood.boosting.checkpoints import CheckpointBooster, CheckpointStore, compute_digest
from boostwood.boosting.config import BoostConfig
from boostwood.boosting.dart import DartBooster
from boostwood.boosting.table_booster import TableBooster
from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.losses.base import Loss
from boostwood.parallel.thread_pool import ThreadPool


class CheckpointDartBooster(CheckpointBooster, DartBooster):
    """Saves between whole DART iterations, and replays the unweighted trees within them."""


class TableBackend(Backend):
    """Keeps the tables of `bin_datasets` for the boosters on those bins. The boosters of trial
    fits have other bins, and neither dropout nor checkpoints."""

    _bins: BinnedMatrix | None = None

    def __init__(self, n_jobs: int | None, store: CheckpointStore | None) -> None:
        super().__init__(n_jobs)
        self._store = store

    def bin_datasets(self, datasets: Sequence[Dataset], max_bins: int) -> BinnedMatrix:
        self._tables = [dataset.features for dataset in datasets]
        self._bins = super().bin_datasets(datasets, max_bins)
        if self._store is not None:
            hashes = map(self.hash_rows, self._tables)
            self._bins_digest = compute_digest(*hashes, datasets[0].n_categories, max_bins)
        return self._bins

    def create_booster(
        self,
        dataset: Dataset,
        bins: BinnedMatrix,
        loss: Loss,
        config: BoostConfig,
        init_score: Array,
        validation_mask: Array | None,
        thread_pool: ThreadPool,
    ) -> Booster:
        if self._store is not None and bins is self._bins and loss.is_compiled:
            config = replace(config, tracks_loss=True)  # A resumed fit may report the saved losses.
        arguments = dataset, bins, loss, config, init_score, validation_mask, thread_pool
        if bins is not self._bins:
            return super().create_booster(*arguments)
        booster: TableBooster
        if self._store is None:
            booster = DartBooster(*arguments)
        else:
            booster_class = CheckpointDartBooster if config.dropout_rate else CheckpointBooster
            booster = booster_class(*arguments)
            booster.open_checkpoint(self._store, self._bins_digest)
        booster.tables = self._tables
        booster.enable_class_parallelism()
        return booster
