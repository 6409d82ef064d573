"""Growing trees from Python: arrays of targets and weights in, one tree out."""

import numpy as np

from boostwood._jit.decorators import kernel
from boostwood._jit.native import allocate_local, get_address
from boostwood._jit.struct import UNSET, Floats, Floats2D, Int32s, Struct
from boostwood.binning.binned_matrix import BinnedMatrix
from boostwood.model.trees import Trees
from boostwood.parallel.thread_pool import ThreadPool, compile_step, run_on_threads, run_step
from boostwood.tree.cpu.gradients import (
    BLOCK,
    OUT_OF_BAG,
    QuantizedGradients,
    quantize_gradients,
    reset_shard,
    update_quantization_scales,
)
from boostwood.tree.cpu.grower import grow_tree
from boostwood.tree.cpu.state import Grower
from boostwood.tree.cpu.tree_buffer import (
    append_tree,
    create_tree_buffer,
    get_trees,
    reserve_capacity,
)
from boostwood.tree.cpu.workspace import create_grower
from boostwood.tree.params import TreeParams


class _TreeInput(Struct):
    grower: Grower
    blocks: Floats2D  # a block of weighted targets for each thread
    routes_all_rows: bool
    targets: Floats2D = UNSET
    weights: Floats = UNSET
    leaves: Int32s = UNSET


class TreeBuilder:
    """Grows trees one at a time on a binned matrix, and collects those that are appended.

    Without `routes_all_rows`, rows of weight 0 are not partitioned, and their leaf index is 0.
    """

    def __init__(
        self,
        bins: BinnedMatrix,
        gradients: QuantizedGradients,
        params: TreeParams,
        thread_pool: ThreadPool,
        routes_all_rows: bool = True,
    ) -> None:
        self.grower = create_grower(bins, gradients, params, thread_pool)
        self.tree_buffer = create_tree_buffer(self.grower)
        blocks = np.zeros((thread_pool.size, gradients.n_outputs * BLOCK))
        self._input = _TreeInput(grower=self.grower, blocks=blocks, routes_all_rows=routes_all_rows)

    def grow_tree(self, targets: np.ndarray | None, weights: np.ndarray, seed: int) -> None:
        """Fit a tree to `targets`, by [output, row], or to `gradients.labels` if one-hot.

        Rows of weight 0 are out of bag.
        """
        self._input.targets = np.empty((0, 0)) if targets is None else targets
        self._input.weights = weights
        _quantize_all(self._input, compile_step(_quantize_shard, _TreeInput))
        grow_tree(self.grower, seed)

    def get_leaf_indices(self) -> np.ndarray:
        """Return each row's leaf in the last tree, as an index into the grower's nodes."""
        self._input.leaves = np.zeros(self.grower.bins.n_rows, np.int32)
        run_step(self.grower.thread_pool, _mark_leaves, self._input)
        return self._input.leaves

    def get_node_indices(self) -> np.ndarray:
        """Map the grower's node indices to those of the appended tree, which are breadth-first."""
        queue, indices = np.empty((2, self.grower.n_nodes), np.int32)
        _number_breadth_first(self.grower, queue, indices)
        return indices

    def append_tree(self, output: int = 0) -> None:
        reserve_capacity(self.tree_buffer, 1, self.grower.n_nodes)
        append_tree(self.tree_buffer, output)

    def pop_trees(self, base: np.ndarray) -> Trees:
        """Return the trees appended since the last call."""
        trees = get_trees(self.tree_buffer, base)
        self.tree_buffer.n_trees = self.tree_buffer.n_bitsets = 0
        return trees


@kernel
def _quantize_all(tree_input: _TreeInput, step: int) -> None:
    while True:
        run_on_threads(tree_input.grower.thread_pool, step, get_address(tree_input))
        if update_quantization_scales(tree_input.grower.gradients, tree_input.grower.shards):
            return


@kernel
def _quantize_shard(tree_input: _TreeInput, rank: int) -> None:
    shard, targets = tree_input.grower.shards[rank], tree_input.blocks[rank]
    weights = allocate_local(np.float64, BLOCK)
    reset_shard(shard)
    for start in range(shard.start, shard.stop, BLOCK):
        n = min(BLOCK, shard.stop - start)
        for i in range(n):
            weight = tree_input.weights[start + i]
            weights[i] = weight if weight != 0 else -1.0
        for k in range(len(tree_input.targets)):
            for i in range(n):
                targets[k * BLOCK + i] = (
                    tree_input.targets[k, start + i] * tree_input.weights[start + i]
                )
        quantize_gradients(tree_input.grower.gradients, shard, start, n, targets, weights)
    if not tree_input.routes_all_rows:
        shard.ranges[0, 2 * OUT_OF_BAG + 1] = 0


@kernel
def _mark_leaves(tree_input: _TreeInput, rank: int) -> None:
    grower, shard = tree_input.grower, tree_input.grower.shards[rank]
    for node in range(grower.n_nodes):
        for side in range(0 if grower.nodes[node].left else 2):
            for i in range(shard.ranges[node, 2 * side], shard.ranges[node, 2 * side + 1]):
                tree_input.leaves[shard.rows[side, i]] = node


@kernel
def _number_breadth_first(grower: Grower, queue: np.ndarray, indices: np.ndarray) -> None:
    queue[0], n_queued = 0, 1
    for index in range(grower.n_nodes):
        indices[queue[index]], left = index, grower.nodes[queue[index]].left
        if left:
            queue[n_queued], queue[n_queued + 1] = left, left + 1
            n_queued += 2
