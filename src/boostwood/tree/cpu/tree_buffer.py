"""Collecting grown trees in the model's format."""

from typing import Annotated

import numpy as np

from boostwood._jit.decorators import inline, kernel
from boostwood._jit.struct import (
    Bytes2D,
    Floats2D,
    Int64s,
    Struct,
    allocate_aligned,
    create_array_type,
)
from boostwood._jit.vector import load, store
from boostwood.model.trees import LEAF, NO_BITSET, NODE, Trees
from boostwood.tree.cpu.state import Grower


class TreeBuffer(Struct):
    grower: Grower
    leaf_values: Floats2D  # by the grower's node: `grower.values`, or the caller's vector leaves
    nodes: Annotated[np.ndarray, create_array_type(NODE)]
    values: Floats2D
    category_bitsets: Bytes2D
    roots: Int64s
    outputs: Int64s
    n_trees: int = 0
    n_bitsets: int = 0


def create_tree_buffer(grower: Grower, width: int | None = None) -> TreeBuffer:
    """Return an empty buffer. With `width`, nodes have that many values, which the caller sets."""
    values = grower.values
    if width is not None:
        values = allocate_aligned((len(values), (width + 7) // 8 * 8), np.float64)
    return TreeBuffer(
        grower=grower,
        leaf_values=values,
        nodes=np.zeros(0, NODE),
        values=np.zeros((0, grower.n_outputs if width is None else width)),
        category_bitsets=np.zeros((0, 32), np.uint8),
        roots=np.zeros(1, np.int64),
        outputs=np.zeros(0, np.int64),
    )


def reserve_capacity(buffer: TreeBuffer, n_trees: int, n_nodes: int | None = None) -> None:
    """Make room for `n_trees` more trees of `n_nodes` nodes, by default the grower's maximum."""
    n_extra_nodes = n_trees * (len(buffer.grower.nodes) if n_nodes is None else n_nodes)
    n_used_nodes = int(buffer.roots[buffer.n_trees])
    for name, n_used, n_extra in (
        ("nodes", n_used_nodes, n_extra_nodes),
        ("values", n_used_nodes, n_extra_nodes),
        ("category_bitsets", buffer.n_bitsets, n_extra_nodes // 2),
        ("roots", buffer.n_trees + 1, n_trees),
        ("outputs", buffer.n_trees, n_trees),
    ):
        array = getattr(buffer, name)
        if n_used + n_extra > len(array):
            enlarged = np.zeros((2 * n_used + n_extra, *array.shape[1:]), array.dtype)
            enlarged[:n_used].view(np.uint8)[...] = array[:n_used].view(np.uint8)
            setattr(buffer, name, enlarged)


def get_trees(buffer: TreeBuffer, init_score: np.ndarray, indices: slice = slice(None)) -> Trees:
    """Return a copy of consecutive trees, by default all."""
    n_nodes, n = buffer.roots[buffer.n_trees], buffer.n_trees
    arrays = (
        buffer.nodes[:n_nodes],
        buffer.values[:n_nodes],
        buffer.roots[: n + 1],
        buffer.outputs[:n],
    )
    return Trees(*arrays, buffer.category_bitsets, init_score)[indices]


@kernel
def append_tree(buffer: TreeBuffer, output: int) -> None:
    """Append the grower's tree in breadth-first order, after `reserve_capacity`."""
    _append_nodes(buffer, 0, output)


@kernel
def append_trees(buffer: TreeBuffer, root_nodes: np.ndarray, outputs: np.ndarray) -> None:
    """Append several trees whose nodes are all in the grower's arrays."""
    for tree in range(len(root_nodes)):
        _append_nodes(buffer, root_nodes[tree], outputs[tree])


@inline
def _append_nodes(buffer: TreeBuffer, root_node: int, output: int) -> None:
    grower, root = buffer.grower, buffer.roots[buffer.n_trees]
    queue, n_queued, width = grower.frontier, 1, buffer.values.shape[1]
    queue[0], index = root_node, -1
    while (index := index + 1) < n_queued:
        node, stored_node = queue[index], buffer.nodes[root + index]
        current_node, split = grower.nodes[node], grower.splits.records[node]
        for k in range(width):
            buffer.values[root + index, k] = buffer.leaf_values[node, k]
        stored_node.count, stored_node.weight, stored_node.bitset_index = (
            current_node.count,
            current_node.weight,
            NO_BITSET,
        )
        stored_node.feature_index, stored_node.left, stored_node.missing_left = LEAF, 0, False
        stored_node.threshold = stored_node.gain = 0.0
        if current_node.left == 0:
            continue
        stored_node.feature_index, stored_node.gain = split.feature_index, split.gain
        stored_node.missing_left = split.missing_left
        stored_node.left, queue[n_queued], queue[n_queued + 1] = (
            n_queued,
            current_node.left,
            current_node.left + 1,
        )
        n_queued += 2
        if grower.bins.features[split.feature_index].categorical:
            bitset = load(grower.splits.left_categories, 32 * node, 32)
            store(buffer.category_bitsets, 32 * buffer.n_bitsets, bitset)
            stored_node.bitset_index = buffer.n_bitsets
            buffer.n_bitsets += 1
        else:
            stored_node.threshold = split.threshold
    buffer.outputs[buffer.n_trees] = output
    buffer.n_trees += 1
    buffer.roots[buffer.n_trees] = root + n_queued
