"""Choosing the nodes to split next.

In depth-wise growth any order gives the same tree, so the newest nodes go first: their rows and
histograms are still in cache, and few histograms are live.

In leaf-wise growth, splits are accepted one at a time, best first. To give threads or workers a
batch, the next best nodes are split speculatively. The few such splits that are never accepted are
rolled back, so the tree does not depend on the batch size.
"""

from boostwood._jit.decorators import helper, inline
from boostwood._jit.native import call_address, copy_range, get_address
from boostwood.tree.cpu.nodes import split_node
from boostwood.tree.cpu.state import NONE, Grower
from boostwood.tree.params import UNLIMITED


@inline
def enqueue_node(grower: Grower, node: int) -> None:
    """Queue a node whose split was just found. Leaf-wise, `_accept_best_splits` does it instead."""
    if grower.params.max_leaf_nodes == UNLIMITED or node == 0:
        _push_node(grower, node)


@inline
def split_batch(grower: Grower) -> None:
    """Split some nodes and list them as `parents`. If there are none, the tree is complete."""
    grower.n_parents = 0
    if grower.params.max_leaf_nodes == UNLIMITED:
        while grower.n_queued and grower.n_parents < len(grower.parents):
            _add_parent(grower, _pop_node(grower))
    elif _accept_best_splits(grower):
        _split_speculatively(grower)
    elif grower.n_speculative_splits:
        for i in range(grower.n_queued):
            grower.splits.records[grower.frontier[i]].feature_index = NONE
        call_address(grower.rollback_address, get_address(grower), grower.merge_step)


@helper
def _add_parent(grower: Grower, node: int) -> None:
    grower.parents[grower.n_parents] = node
    grower.n_parents += 1
    split_node(grower, node)


@inline
def _accept_best_splits(grower: Grower) -> bool:
    """Accept speculative splits while one is the best. Return whether another must be made."""
    while grower.n_queued and grower.n_leaves < grower.params.max_leaf_nodes:
        if grower.nodes[grower.frontier[0]].left == 0:
            return True
        _push_children(grower, _pop_node(grower))
        grower.n_leaves += 1
        grower.n_speculative_splits -= 1
    return False


@inline
def _split_speculatively(grower: Grower) -> None:
    """Continue the best-first order on a copy of the queue, and split the nodes that it reaches.

    It passes through earlier speculative splits, so that every branch grows in every batch.
    """
    n_queued, n_remaining = grower.n_queued, grower.params.max_leaf_nodes - grower.n_leaves
    copy_range(grower.saved_frontier, 0, grower.frontier, 0, n_queued)
    while grower.n_queued and n_remaining > 0 and grower.n_parents < len(grower.parents):
        node = _pop_node(grower)
        if grower.nodes[node].left:
            _push_children(grower, node)
            n_remaining -= 1
        elif grower.n_parents == 0 or grower.n_speculative_splits < grower.max_speculative_splits:
            _add_parent(grower, node)
            grower.n_speculative_splits += 1
            n_remaining -= grower.splits_per_speculation
        else:
            break
    copy_range(grower.frontier, 0, grower.saved_frontier, 0, n_queued)
    grower.n_queued = n_queued


@helper
def _push_children(grower: Grower, node: int) -> None:
    for child in range(grower.nodes[node].left, grower.nodes[node].left + 2):
        if grower.splits.records[child].feature_index != NONE:
            _push_node(grower, child)


@inline
def has_priority(grower: Grower, node: int, other: int) -> bool:
    if grower.params.max_leaf_nodes == UNLIMITED:
        return node > other
    gain, other_gain = grower.splits.records[node].gain, grower.splits.records[other].gain
    if gain != other_gain:
        return gain > other_gain
    return (
        grower.nodes[node].seed < grower.nodes[other].seed
    )  # node indices depend on the batch size


@helper
def _push_node(grower: Grower, node: int) -> None:
    heap, offset = grower.frontier, grower.n_queued
    grower.n_queued += 1
    while offset and has_priority(grower, node, heap[(offset - 1) >> 1]):
        heap[offset] = heap[(offset - 1) >> 1]
        offset = (offset - 1) >> 1
    heap[offset] = node


@helper
def _pop_node(grower: Grower) -> int:
    grower.n_queued -= 1
    heap, n, offset = grower.frontier, grower.n_queued, 0
    first, last = heap[0], heap[n]
    while 2 * offset + 1 < n:
        child = 2 * offset + 1
        child += child + 1 < n and has_priority(grower, heap[child + 1], heap[child])
        if not has_priority(grower, heap[child], last):
            break
        heap[offset], offset = heap[child], child
    heap[offset] = last
    return first
