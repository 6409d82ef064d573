"""`Backend`: the operations of `Boost*` that depend on the device, implemented for the CPU.

`boosting.cuda.backend` has the subclass for the GPU. Both give bit-identical results.
"""

import contextlib
from collections.abc import Sequence

from boostwood.binning.bin_mapper import fit_bin_mapper
from boostwood.binning.binned_matrix import BinnedMatrix, add_row_major_bins, build_binned_matrix
from boostwood.boosting.booster import Booster
from boostwood.boosting.config import BoostConfig
from boostwood.boosting.cpu.booster import CpuBooster
from boostwood.data.dataset import Dataset
from boostwood.data.encoded import count_rows
from boostwood.data.hashing import hash_rows
from boostwood.data.types import Array, Encoded
from boostwood.features.transforms import FeatureTransforms
from boostwood.losses.base import Loss
from boostwood.model.predict import iterate_prefix_sums, predict_trees
from boostwood.model.trees import Trees
from boostwood.parallel.mapping import resolve_thread_count
from boostwood.parallel.thread_pool import ThreadPool, create_thread_pool

BINNING_CELLS_PER_THREAD = 50_000


class Backend:
    """Serves one call of `fit` or `predict`."""

    uses_thread_pools = True  # whether boosters run on host threads, and so can run concurrently

    def __init__(self, n_jobs: int | None = 1) -> None:
        self.n_jobs = n_jobs

    @property
    def n_threads(self) -> int:
        return resolve_thread_count(self.n_jobs)

    def open_scope(self) -> contextlib.AbstractContextManager[None]:
        """Return a context at whose end the device's memory is freed."""
        return contextlib.nullcontext()

    def convert_input[T](self, values: T, is_table: bool) -> T:
        """Return an argument of `fit` or `predict` in a form that `boostwood.data` reads."""
        return values

    def check_features(self, features: Encoded) -> None:
        """Raise ValueError if the device does not support the user's encoded table."""

    def check_limits(self, max_bins: int, max_leaf_nodes: int) -> None:
        """Raise ValueError if the device does not support these values."""

    def bin_datasets(self, datasets: Sequence[Dataset], max_bins: int) -> BinnedMatrix:
        """Bin the concatenated rows of `datasets`, with thresholds from the first."""
        tables = [dataset.features for dataset in datasets]
        return self.bin_features(tables, datasets[0].n_categories, max_bins)

    def bin_features(
        self, tables: list[Encoded], n_categories: Array, max_bins: int
    ) -> BinnedMatrix:
        """Bin the concatenated rows of local `tables`, with thresholds from the first."""
        n_threads = max(1, min(self.n_threads, count_cells(tables[0]) // BINNING_CELLS_PER_THREAD))
        bin_mapper = fit_bin_mapper(tables[0], n_categories, max_bins, n_threads)
        with create_thread_pool(n_threads) as thread_pool:
            bins = build_binned_matrix(bin_mapper, tables, thread_pool)
            if not bins.features["wide"].any():
                add_row_major_bins(bins, thread_pool)
        return bins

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
        """Return a booster on this device. `Booster` describes the arguments."""
        booster = CpuBooster(dataset, bins, loss, config, init_score, validation_mask, thread_pool)
        booster.enable_class_parallelism()
        return booster

    def hash_rows(self, features: Encoded) -> Array:
        return hash_rows(features, self.n_threads)

    def compute_features(self, transforms: FeatureTransforms, features: Encoded) -> list[Array]:
        """Return the derived features on the host."""
        return transforms.compute_features(features, self.n_jobs)

    def predict_raw_scores(
        self, trees: Trees, transforms: FeatureTransforms, features: Encoded
    ) -> Array:
        """Return the raw scores, of shape (n_rows, n_outputs), of trees that may split on the
        derived features of `transforms`."""
        return predict_trees(trees, transforms.append_features(features, self.n_jobs), self.n_jobs)

    def predict_update(self, trees: Trees, features: Encoded) -> Array:
        """Return the sums of trees that are evaluated only once, such as one iteration's."""
        if len(trees) > len(trees.init_score):  # Only several trees repay a predictor's layout.
            return predict_trees(trees, features, self.n_jobs)
        return next(iterate_prefix_sums(trees, features, [len(trees)], self.n_jobs))


def count_cells(features: Encoded) -> int:
    """Return the number of stored values."""
    if isinstance(features, list):
        return count_rows(features) * len(features)
    return int(features.size)  # A sparse array counts its stored entries.
