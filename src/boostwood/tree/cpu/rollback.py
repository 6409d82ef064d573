"""Rolling back splits, which leaves the grower as if they had never been made."""

from boostwood._jit.decorators import helper, kernel
from boostwood._jit.native import copy_range, get_address
from boostwood.parallel.thread_pool import run_on_threads
from boostwood.tree.cpu.gradients import Shard
from boostwood.tree.cpu.state import NONE, Grower


@kernel
def roll_back_splits(grower: Grower, merge_step: int) -> None:
    """Make a leaf of every node that has children but whose `feature_index` is NONE.

    `merge_step` is the address of `merge_child_rows`, or 0 to merge on the calling thread.
    """
    nodes, records = grower.nodes, grower.splits.records
    for node in range(1, grower.n_nodes):
        if records[nodes[node].parent].feature_index == NONE:
            records[node].feature_index = NONE
    if merge_step:
        run_on_threads(grower.thread_pool, merge_step, get_address(grower))
    for rank in range(0 if merge_step else grower.thread_pool.size):
        _merge_shard_rows(grower, rank)
    for node in range(grower.n_nodes):
        if records[node].feature_index == NONE:
            nodes[node].left = 0
    _compact_nodes(grower)


@kernel
def merge_child_rows(grower: Grower, rank: int) -> None:
    """Give the new leaves their descendants' rows in one shard."""
    _merge_shard_rows(grower, rank)


@helper
def _merge_shard_rows(grower: Grower, rank: int) -> None:
    for node in range(grower.n_nodes - 1, -1, -1):
        if grower.nodes[node].left and grower.splits.records[node].feature_index == NONE:
            for side in range(2):
                _merge_siblings(grower.shards[rank], grower.nodes[node].left, side)


@helper
def _merge_siblings(shard: Shard, left: int, side: int) -> None:
    """Merge the sorted rows of two siblings."""
    rows, lefts, ranges = shard.rows[side], shard.scratch_rows, shard.ranges
    start = ranges[left, 2 * side]
    right = ranges[left, 2 * side + 1]
    stop = ranges[left + 1, 2 * side + 1]
    n_left, n_merged = right - start, 0
    copy_range(lefts, 0, rows, start, n_left)
    while n_merged < n_left:
        from_left = right == stop or lefts[n_merged] < rows[right]
        rows[start] = lefts[n_merged] if from_left else rows[right]
        start, n_merged, right = start + 1, n_merged + from_left, right + 1 - from_left


@helper
def _compact_nodes(grower: Grower) -> None:
    """Remove the descendants of the new leaves. Nodes only move to lower indices."""
    nodes, splits, new_indices, n_retained = grower.nodes, grower.splits, grower.frontier, 1
    n_lanes, n_outputs = grower.sums.shape[1], grower.n_outputs
    new_indices[0] = 0
    for node in range(1, grower.n_nodes):
        parent = new_indices[nodes[node].parent]
        new_indices[node] = NONE
        if parent == NONE or nodes[parent].left == 0:
            continue
        new_indices[node] = new_index = n_retained
        n_retained += 1
        if new_index == node:
            continue
        if nodes[parent].left == node:
            nodes[parent].left = new_index
        nodes[new_index], splits.records[new_index] = nodes[node], splits.records[node]
        nodes[new_index].parent = parent
        copy_range(grower.sums, new_index * n_lanes, grower.sums, node * n_lanes, n_lanes)
        copy_range(grower.values, new_index * n_outputs, grower.values, node * n_outputs, n_outputs)
        copy_range(splits.left_categories, 32 * new_index, splits.left_categories, 32 * node, 32)
        for rank in range(len(grower.shards)):
            ranges = grower.shards[rank].ranges
            copy_range(ranges, 4 * new_index, ranges, 4 * node, 4)
    grower.n_nodes = n_retained
