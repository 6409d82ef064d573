"""The `Backend` of `device="cuda"`."""

import contextlib
from typing import cast

from scipy import sparse

from boostwood.binning.binned_matrix import BinnedMatrix
from boostwood.boosting.backend import Backend
from boostwood.boosting.booster import Booster
from boostwood.boosting.config import BoostConfig
from boostwood.boosting.cuda import binning, prediction
from boostwood.boosting.cuda.arrays import wrap_device_array
from boostwood.boosting.cuda.booster import CudaBooster
from boostwood.boosting.cuda.device import free_on_exit, get_device
from boostwood.data.dataset import Dataset
from boostwood.data.encoded import count_features
from boostwood.data.types import Array, Encoded
from boostwood.features.transforms import FeatureTransforms
from boostwood.limits import MAX_GPU_COLUMNS, MAX_GPU_LEAVES
from boostwood.losses.base import Loss
from boostwood.model.trees import Trees
from boostwood.parallel.thread_pool import ThreadPool
from boostwood.tree.params import UNLIMITED

# The device memory budget is the size of the input as float32, with at least this many rows.
MIN_BUDGET_ROWS = 100_000


def raise_unsupported_error(feature: str) -> None:
    raise ValueError(f'device="cuda" does not support {feature}. Use device="cpu".')


def _check_columns(features: Encoded) -> None:
    if sparse.issparse(features):
        raise_unsupported_error("sparse input")
    if (n_columns := count_features(features)) > MAX_GPU_COLUMNS:
        raise_unsupported_error(f"more than {MAX_GPU_COLUMNS:,} columns, but X has {n_columns:,}")


class CudaBackend(Backend):
    uses_thread_pools = False

    def __init__(self, n_jobs: int | None) -> None:
        super().__init__(n_jobs)
        get_device()
        self._n_input_columns = 0

    def open_scope(self) -> contextlib.AbstractContextManager[None]:
        return free_on_exit()

    def convert_input[T](self, values: T, is_table: bool) -> T:
        return cast(T, wrap_device_array(values, is_table))

    def check_features(self, features: Encoded) -> None:
        _check_columns(features)
        self._n_input_columns = count_features(features)

    def check_limits(self, max_bins: int, max_leaf_nodes: int) -> None:
        if max_bins > 255:
            raise_unsupported_error(f"max_bins above 255, but it is {max_bins}")
        if MAX_GPU_LEAVES < max_leaf_nodes < UNLIMITED:
            raise_unsupported_error(
                f"max_leaf_nodes above {MAX_GPU_LEAVES:,}, but it is {max_leaf_nodes:,}"
            )

    def bin_features(
        self, tables: list[Encoded], n_categories: Array, max_bins: int
    ) -> BinnedMatrix:
        # Training reads only `n_rows` and `features`, and passes the rest to `CudaBooster`.
        return cast(
            BinnedMatrix, binning.bin_tables(tables, n_categories, max_bins, self.n_threads)
        )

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
        max_bytes = 4 * self._n_input_columns * max(bins.n_rows, MIN_BUDGET_ROWS)
        return CudaBooster(
            dataset, bins, loss, config, init_score, validation_mask, self.n_threads, max_bytes
        )

    def hash_rows(self, features: Encoded) -> Array:
        return prediction.hash_rows(features, self.n_threads)

    def compute_features(self, transforms: FeatureTransforms, features: Encoded) -> list[Array]:
        return prediction.generate_features(transforms, features, self.n_threads)

    def predict_update(self, trees: Trees, features: Encoded) -> Array:
        return self.predict_raw_scores(trees, FeatureTransforms(), features)

    def predict_raw_scores(
        self, trees: Trees, transforms: FeatureTransforms, features: Encoded
    ) -> Array:
        _check_columns(features)
        with free_on_exit():
            return prediction.predict_scores(trees, transforms, features, self.n_threads)
