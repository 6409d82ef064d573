"""`CudaBooster`: uploads a `BoosterState`, launches the training kernel and downloads the trees."""

import math

import numpy as np

from boostwood.binning.binned_matrix import BinnedMatrix
from boostwood.binning.layout import pad_array_length
from boostwood.boosting.booster import Booster
from boostwood.boosting.config import BoostConfig
from boostwood.boosting.cpu.vector_leaves import PADDING_SCORE
from boostwood.boosting.cuda.binning import DeviceBins
from boostwood.boosting.cuda.device import get_device, view_flat
from boostwood.boosting.cuda.state import (
    HAS_DIVERGED,
    N_NODES,
    N_TREES,
    NEWTON_LEAVES,
    QUANTILE_LEAVES,
    VECTOR_LEAVES,
)
from boostwood.boosting.cuda.training import train_trees
from boostwood.boosting.cuda.upload import upload_rows
from boostwood.boosting.cuda.workspace import allocate_histograms, create_state
from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.losses.base import Loss
from boostwood.model.trees import Trees
from boostwood.tree.cpu.gradients import DIVERGED, create_quantized_gradients
from boostwood.tree.cpu.state import Grower, Splits
from boostwood.tree.cpu.tree_buffer import (
    append_trees,
    create_tree_buffer,
    get_trees,
    reserve_capacity,
)
from boostwood.tree.params import SQUARED_ERROR

CELLS_PER_LAUNCH = 10**10  # summed over its trees: about 0.1 s, the latency of Ctrl-C


class CudaBooster(Booster):
    """A `Booster` on the GPU. It and `bins` use about `max_bytes` of device memory, if possible."""

    def __init__(
        self,
        dataset: Dataset,
        bins: BinnedMatrix,
        loss: Loss,
        config: BoostConfig,
        init_score: Array,
        validation_mask: Array | None,
        n_threads: int,
        max_bytes: int,
    ) -> None:
        super().__init__(dataset, bins, loss, config, init_score, validation_mask)
        assert isinstance(bins, DeviceBins)
        device, params, self._n_threads = get_device(), self.tree_params, n_threads
        max_bytes += device.allocated_bytes - bins.on_device.row_major.nbytes
        self.state = state = self.state.replace(
            target=self._upload_column(dataset.target, np.float64),
            weights=self._upload_column(dataset.weight, np.float64),
            validation_mask=self._upload_column(validation_mask, np.uint8),
            loss_sums=device.allocate_array((1, 4)),
            loss_scales=device.upload_array(np.ones(2)),
        )
        if config.sketch_size:
            leaf_method, leaf_width = VECTOR_LEAVES, loss.n_outputs
            self._set_up_vector_leaves()
        else:
            leaf_method = NEWTON_LEAVES if loss.leaf_update == "newton" else QUANTILE_LEAVES
            leaf_width = 1
            self._set_up_scalar_leaves()
        gradients = create_quantized_gradients(
            bins.n_rows, 1, self._compute_weight_range(), n_local_rows=0
        )
        training = create_state(state, bins, gradients, params, leaf_method, leaf_width)
        training.measures_loss, self._training_state = self._computes_loss, training
        if leaf_method == QUANTILE_LEAVES:
            training.weight_scale = 2.0 ** (62 - math.ceil(self.weight_sums[0]).bit_length())
        allocate_histograms(training, bins, max_bytes - device.allocated_bytes)
        self._constants = {
            "TrainingState.tile_width": bins.tile_width,
            "TrainingState.leaf_method": leaf_method,
            "QuantizedGradients.hessian_lane": gradients.hessian_lane,
            "QuantizedGradients.n_lanes": gradients.hessian_lane + 2,
            "QuantizedGradients.n_outputs": 1,
            "QuantizedGradients.one_hot": 0,
            "Grower.n_outputs": 1,
            "TreeParams.criterion": SQUARED_ERROR,
        }
        if not params.l1_regularization:
            self._constants["TreeParams.l1_regularization"] = 0
        if "monotonic" not in params:
            self._constants["TreeParams.monotonic"] = 0
        host_grower = Grower.create_partial(
            bins=BinnedMatrix.create_partial(features=bins.features),
            values=np.empty((0, leaf_width)),
            frontier=np.empty(training.max_tree_nodes, np.int32),
            n_outputs=leaf_width,
        )
        self._host_trees = create_tree_buffer(host_grower)

    def _upload_column(self, values: Array | None, dtype: type) -> Array | None:
        if values is None:
            return None
        column = get_device().allocate_array(pad_array_length(len(values)), dtype)
        upload_rows(
            column[: len(values)],
            lambda out, rows: np.copyto(out, values[rows], "unsafe"),
            self._n_threads,
        )
        return column

    def _set_up_vector_leaves(self) -> None:
        device, state, n_outputs = get_device(), self.state, self.loss.n_outputs
        shape = len(self.dataset), pad_array_length(n_outputs)
        state.raw_scores = device.allocate_array(shape, np.float64)
        state.scratch_buffer = device.allocate_array(shape, np.float64)
        state.sketch_directions = device.allocate_array((1, shape[1]), np.float64)

        def fill_rows(out: Array, rows: slice) -> None:
            out[:, :n_outputs], out[:, n_outputs:] = self._compute_init_scores(rows), PADDING_SCORE

        upload_rows(state.raw_scores, fill_rows, self._n_threads)

    def _set_up_scalar_leaves(self) -> None:
        device, state, loss, n_rows = get_device(), self.state, self.loss, len(self.dataset)
        state.raw_scores = device.allocate_array(
            (loss.n_outputs, pad_array_length(n_rows)), np.float64
        )
        for k in range(loss.n_outputs):

            def fill_output(out: Array, rows: slice, output: int = k) -> None:
                out[:] = self._compute_init_scores(rows, output)

            raw_scores = view_flat(state.raw_scores[k : k + 1], np.float64)
            upload_rows(raw_scores[:n_rows], fill_output, self._n_threads)
        if loss.link == "softmax":
            state.log_sum_exp = device.allocate_array(pad_array_length(n_rows), np.float64)
        if not loss.is_compiled:
            shape = 2 * loss.n_outputs, pad_array_length(n_rows)
            state.external_gradients = device.allocate_array(shape, np.float64)

    def _read_raw_scores(self) -> Array:
        return get_device().download_array(self.state.raw_scores)

    def _read_trees(self, indices: slice) -> Trees:
        return get_trees(self._host_trees, self.init_score, indices)

    def _set_gradients(self, values: Array) -> None:
        buffer = self.state.external_gradients
        padding = buffer.shape[1] - values.shape[1]
        get_device().write_array(buffer, np.pad(values, ((0, 0), (0, padding))))

    def _grow_trees(self, n_iterations: int) -> None:
        device, state, training = get_device(), self.state, self._training_state
        first, last = state.iteration, state.iteration + n_iterations
        has_history = self.config.tracks_loss and self._computes_loss
        if has_history and ("loss_history" not in state or len(state.loss_history) <= last):
            state.loss_history = device.allocate_array(self.loss_history.shape, np.float64)
        n_cells = self.bins.n_rows * max(len(self.bins.features), 32)
        trees_per_launch = max(CELLS_PER_LAUNCH // n_cells, 1)
        training.first_tree = first * self.n_trees_per_iteration
        last_tree = last * self.n_trees_per_iteration
        while True:
            training.last_tree = min(last_tree, training.first_tree + trees_per_launch)
            device.launch_kernel(train_trees, training, training.shared_bytes, self._constants)
            training.first_tree += self._download_trees()
            if training.first_tree == last_tree:
                break
        state.iteration = last
        if has_history:
            device.download_array(state.loss_history[first : last + 1], self.loss_history[first:])

    def _download_trees(self) -> int:
        """Wait for the launch, append its trees to the host's buffer, and return their number."""
        download, training = get_device().download_array, self._training_state
        control, grower, buffer = download(training.control), self.state.grower, self._host_trees
        if control[HAS_DIVERGED]:
            raise FloatingPointError(DIVERGED)
        n_trees, used = int(control[N_TREES]), slice(int(control[N_NODES]))
        buffer.grower.nodes = download(grower.nodes[used])
        buffer.grower.splits = Splits.create_partial(records=download(grower.splits.records[used]))
        if self.bins.features["categorical"].any():
            buffer.grower.splits.left_categories = download(grower.splits.left_categories[used])
        buffer.leaf_values = download(self.state.tree_buffer.leaf_values[used])
        reserve_capacity(buffer, n_trees, -(-used.stop // max(n_trees, 1)))
        outputs = (training.first_tree + np.arange(n_trees)) % self.n_trees_per_iteration
        append_trees(buffer, download(training.tree_roots[:n_trees]), outputs)
        return n_trees
