"""`CpuBooster`: allocates a `BoosterState` on the host, selects its steps and runs them."""

from dataclasses import replace

import numpy as np

from boostwood._jit.struct import allocate_aligned
from boostwood.binning.binned_matrix import BinnedMatrix
from boostwood.boosting.booster import Booster
from boostwood.boosting.config import BoostConfig
from boostwood.boosting.cpu import vector_leaves
from boostwood.boosting.cpu.gradients import compute_loss_sums, quantize_shard_gradients
from boostwood.boosting.cpu.iteration import grow_class_trees, run_iterations, update_raw_scores
from boostwood.boosting.cpu.leaf_steps import set_leaf_values
from boostwood.boosting.cpu.line_search import search_leaf_values
from boostwood.boosting.state import BoosterState
from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.losses.base import Loss
from boostwood.model.trees import Trees, concatenate_trees
from boostwood.parallel.mapping import map_row_chunks
from boostwood.parallel.thread_pool import ThreadPool, compile_step, create_serial_pool
from boostwood.tree.cpu.gradients import create_quantized_gradients
from boostwood.tree.cpu.grower import grow_tree
from boostwood.tree.cpu.state import Grower
from boostwood.tree.cpu.tree_buffer import (
    TreeBuffer,
    append_tree,
    create_tree_buffer,
    get_trees,
    reserve_capacity,
)
from boostwood.tree.cpu.workspace import create_grower

NODES_PER_CALL = 1 << 16  # reserved in the tree buffer before each call of the compiled loop
# With more cells, threads share one tree efficiently, and need less memory that way.
MAX_CLASS_PARALLEL_CELLS = 1 << 23


def _pad_rows(values: Array, n_threads: int, dtype: type = np.float64) -> Array:
    """Return an aligned copy of `values`, followed by 8 zeros."""
    padded = allocate_aligned(len(values) + 8, dtype)
    map_row_chunks(
        lambda rows: np.copyto(padded[rows], values[rows], "unsafe"), len(values), n_threads
    )
    return padded


class CpuBooster(Booster):
    """A `Booster` that runs on the threads of `thread_pool`."""

    def __init__(
        self,
        dataset: Dataset,
        bins: BinnedMatrix,
        loss: Loss,
        config: BoostConfig,
        init_score: Array,
        validation_mask: Array | None,
        thread_pool: ThreadPool,
    ) -> None:
        super().__init__(dataset, bins, loss, config, init_score, validation_mask, thread_pool)
        state, collective, n_threads = self.state, dataset.collective, thread_pool.size
        gradients = create_quantized_gradients(
            collective.n_rows,
            config.sketch_size or 1,
            self._compute_weight_range(),
            n_local_rows=len(dataset),
        )
        n_global_rows = None if collective.is_local else collective.n_rows
        state.grower = create_grower(bins, gradients, self.tree_params, thread_pool, n_global_rows)
        state.tree_buffer = create_tree_buffer(
            state.grower, loss.n_outputs if config.sketch_size else None
        )
        state.loss_sums, state.loss_scales = allocate_aligned((n_threads, 16)), np.ones(2)
        state.quantization_scales = np.ones((loss.n_outputs, 2))
        state.grow_step = compile_step(grow_tree, Grower)
        state.append_step = compile_step(append_tree, TreeBuffer)
        state.target = _pad_rows(dataset.target, n_threads)
        if dataset.weight is not None:
            state.weights = _pad_rows(dataset.weight, n_threads)
        if validation_mask is not None:
            state.validation_mask = _pad_rows(validation_mask, n_threads, np.uint8)
        if not collective.is_local:
            state.global_row_indices = _pad_rows(collective.global_indices, n_threads, np.int32)
        self._tree_states = [state]  # the states that grow trees
        if config.sketch_size:
            self._set_up_vector_leaves()
        else:
            self._set_up_scalar_leaves()
        map_row_chunks(self._initialize_raw_scores, len(dataset), n_threads)

    def _initialize_raw_scores(self, rows: slice) -> None:
        self.get_raw_scores()[rows] = self._compute_init_scores(rows)

    def _set_up_scalar_leaves(self) -> None:
        state, loss, n_rows = self.state, self.loss, len(self.dataset)
        state.raw_scores = allocate_aligned((loss.n_outputs, (n_rows + 15) // 8 * 8), np.float64)
        state.gradient_step = compile_step(quantize_shard_gradients, BoosterState)
        state.update_step = compile_step(update_raw_scores, BoosterState)
        if self._computes_loss:
            state.loss_step = compile_step(compute_loss_sums, BoosterState)
        if loss.link == "softmax":
            state.log_sum_exp = allocate_aligned(n_rows + 8, np.float64)
        if self._gradient_buffer is not None:  # NumPy skips the copy of an array to itself.
            state.external_gradients = self._gradient_buffer
        elif loss.is_external:
            state.external_gradients = np.zeros((2 * loss.n_outputs, n_rows + 8))
        can_interpolate = loss.leaf_update == "quantile" and self.dataset.weight is None
        if self.config.interpolates_quantiles and can_interpolate:
            state.leaf_step = compile_step(set_leaf_values, BoosterState)
            state.scratch_buffer = np.zeros((3, n_rows + 8))
        elif loss.leaf_update != "newton":
            state.leaf_step = compile_step(search_leaf_values, BoosterState)
            state.scratch_buffer = np.empty((2, n_rows))

    def _set_up_vector_leaves(self) -> None:
        state, n_threads = self.state, self.state.grower.thread_pool.size
        width = state.tree_buffer.leaf_values.shape[1]
        state.raw_scores = allocate_aligned((len(self.dataset), width), np.float64)
        state.raw_scores[:, self.loss.n_outputs :] = vector_leaves.PADDING_SCORE
        state.scratch_buffer = allocate_aligned(state.raw_scores.shape, np.float64)
        state.sketch_directions = np.zeros((n_threads, self.config.sketch_size * width))
        state.leaf_sums = allocate_aligned((len(state.grower.nodes), 2 * width))
        state.loss_step = compile_step(vector_leaves.compute_loss_sums, BoosterState)
        state.gradient_step = compile_step(vector_leaves.quantize_shard_gradients, BoosterState)
        state.leaf_step = compile_step(vector_leaves.set_leaf_values, BoosterState)
        state.update_step = compile_step(vector_leaves.update_raw_scores, BoosterState)

    def enable_class_parallelism(self) -> None:
        """Assign whole classes to threads if that is faster than sharing each tree. The threads
        then synchronize only once per iteration."""
        state, bins, n_classes = self.state, self.bins, self.n_trees_per_iteration
        n_threads, cancelled = state.grower.thread_pool.size, state.grower.thread_pool.cancelled
        is_balanced = n_classes >= 0.7 * n_threads * -(-n_classes // n_threads)
        is_small = bins.n_rows * len(bins.features) <= MAX_CLASS_PARALLEL_CELLS
        is_local = self.dataset.collective.is_local
        if not (n_threads > 1 and n_classes > 1 and is_balanced and is_small and is_local):
            return
        self._tree_states = []
        for rank in range(n_threads):
            gradients = create_quantized_gradients(bins.n_rows, 1, self._compute_weight_range())
            grower = create_grower(bins, gradients, self.tree_params, create_serial_pool(cancelled))
            thread_state = state.replace(
                grower=grower,
                tree_buffer=create_tree_buffer(grower),
                quantization_scales=state.quantization_scales.copy(),
                first_output=rank,
                output_stride=n_threads,
                loss_step=0,
            )
            self._tree_states.append(thread_state)
        state.thread_states = np.array([other.address for other in self._tree_states], np.int64)
        state.iterations_step = compile_step(run_iterations, BoosterState)
        state.class_step = compile_step(grow_class_trees, BoosterState)

    def _read_raw_scores(self) -> Array:
        return self.state.raw_scores

    def _set_gradients(self, values: Array) -> None:
        self.state.external_gradients[:, : values.shape[1]] = values

    def _grow_trees(self, n_iterations: int) -> None:
        state, last_iteration = self.state, self.iteration + n_iterations
        state.loss_history, n_trees = self.loss_history, self.n_trees_per_iteration
        max_batch_size = max(1, NODES_PER_CALL // (len(state.grower.nodes) * n_trees))
        while True:
            batch_size = min(max_batch_size, last_iteration - state.iteration)
            for tree_state in self._tree_states:
                n_state_trees = -(-n_trees // tree_state.output_stride)
                reserve_capacity(tree_state.tree_buffer, batch_size * n_state_trees)
            with self.dataset.collective.attach_booster(state):
                run_iterations(state, state.iteration + batch_size)
            if state.iteration == last_iteration:
                return

    def _read_trees(self, indices: slice) -> Trees:
        if len(self._tree_states) == 1:
            return get_trees(self.state.tree_buffer, self.init_score, indices)
        size, parts = self.n_trees_per_iteration, []
        start, stop, _ = indices.indices(self.n_completed * size)
        for state in self._tree_states:
            n_outputs = len(range(state.first_output, size, state.output_stride))
            state_indices = slice(start // size * n_outputs, stop // size * n_outputs)
            parts.append(get_trees(state.tree_buffer, self.init_score, state_indices))
        trees = concatenate_trees(parts)
        by_output = np.argsort(trees.outputs, kind="stable").reshape(size, -1)
        return replace(trees.select_trees(by_output.T.ravel()), init_score=self.init_score)
