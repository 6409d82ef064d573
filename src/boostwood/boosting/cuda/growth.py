"""Selecting the nodes to split next, and the splits to retain.

In leaf-wise growth the CPU accepts one best split at a time. The GPU ranks every known split by
when that order would reach it, and makes all within `max_leaf_nodes` at once. A rank only rises as
the tree grows, and splits that end up beyond the limit are dropped. So a tree takes about as many
batches as it is deep.
"""

import numpy as np

from boostwood._jit.decorators import inline
from boostwood.boosting.cpu.iteration import apply_shrinkage, compute_tree_seed
from boostwood.boosting.cuda.intrinsics import (
    WARP_SIZE,
    atomic_add,
    atomic_max,
    get_block_size,
    get_grid_index,
    get_grid_size,
    get_lane_index,
    get_shared_array,
    get_thread_index,
    sum_warp,
    sync_block,
)
from boostwood.boosting.cuda.state import (
    JOB_OVERHEAD,
    JOB_TOTALS,
    N_LEAVES,
    N_PARENTS,
    NEWTON_LEAVES,
    TrainingState,
)
from boostwood.tree.cpu.frontier import has_priority
from boostwood.tree.cpu.grower import unscale_node
from boostwood.tree.cpu.nodes import initialize_node, may_split, sample_node_features, split_node
from boostwood.tree.cpu.state import NONE, Grower
from boostwood.tree.params import UNLIMITED

SPECULATION = 3  # times a tree's maximum of splits; beyond that, it makes one split a batch
N_TICKETS, N_SELECTED, N_FREE, N_TAKEN, N_COUNTERS = range(5)  # `plan_batch`'s shared counters


@inline
def _reset_node(state: TrainingState, node: int) -> None:
    state.split_features[node], state.job_indices[node] = 0, NONE
    state.ranks[node], state.priorities[node] = 0, -np.inf


@inline
def set_job(state: TrainingState, job: int, slot: int, first_row: int, n_rows: int) -> None:
    state.job_slots[job], state.job_cursors[job] = slot, first_row
    state.job_costs[job + 1] = first_row + n_rows + (job + 1) * JOB_OVERHEAD


@inline
def create_root(state: TrainingState, root: int) -> None:
    """Create the root from the histogram in slot 0. Run by one warp."""
    grower = state.booster.grower
    size = (grower.bins.features[0].n_bins + 7) & -8
    for lane in range(grower.gradients.n_lanes):
        lane_sum = 0
        for bin in range(get_lane_index(), size, WARP_SIZE):
            lane_sum += grower.histograms[0, lane * size + bin]
        lane_sum = sum_warp(lane_sum)
        if get_lane_index() == 0:
            grower.sums[root, lane] = lane_sum
    if get_lane_index() == 0:
        initialize_node(grower, root, NONE, compute_tree_seed(state.booster))
        _reset_node(state, root)
        grower.nodes[root].slot = state.job_indices[root] = 0


@inline
def sample_features(grower: Grower, first_node: int, n_new_nodes: int) -> None:
    """Mark the features that each new node may split on, in `grower.feature_masks`."""
    offset = get_grid_index()
    while len(grower.feature_masks) and offset < n_new_nodes:
        if may_split(grower, first_node + offset):
            node, n_draws = first_node + offset, grower.params.max_features
            sample_node_features(grower, node, grower.feature_masks[offset], n_draws)
        offset += get_grid_size()


@inline
def _compare_paths(grower: Grower, node: int, other: int) -> bool:
    """`_precedes_node`, by the least gains on the paths from the nodes' common ancestor."""
    nodes, least, other_least = grower.nodes, NONE, NONE
    while node != other:
        if nodes[node].depth >= nodes[other].depth:
            least = node if least == NONE or has_priority(grower, least, node) else least
            node = nodes[node].parent
        else:
            is_less = other_least == NONE or has_priority(grower, other_least, other)
            other_least, other = other if is_less else other_least, nodes[other].parent
    if least == NONE or other_least == NONE:
        return other_least != NONE
    return has_priority(grower, least, other_least)


@inline
def _precedes_node(state: TrainingState, node: int, other: int) -> bool:
    """Return whether best-first growth splits `node` before `other`."""
    if state.priorities[node] != state.priorities[other]:
        return state.priorities[node] > state.priorities[other]
    return _compare_paths(state.booster.grower, node, other)


@inline
def rank_splits(state: TrainingState, root: int, n_nodes: int) -> None:
    """Update `ranks` and `queue_ranks`, with a warp for each node."""
    max_splits, node = (
        state.booster.grower.params.max_leaf_nodes - 1,
        root + (get_grid_index() >> 5),
    )
    while node < n_nodes:
        if state.priorities[node] > -np.inf and state.ranks[node] < max_splits:
            counts = 0  # the rank, and above bit 32 the queue rank
            for other in range(root + get_lane_index(), n_nodes, WARP_SIZE):
                increment = 1 + ((state.split_features[other] == 0) << 32)
                counts += increment if _precedes_node(state, other, node) else 0
            counts = sum_warp(counts)
            if get_lane_index() == 0:
                state.ranks[node], state.queue_ranks[node] = counts & 0xFFFFFFFF, counts >> 32
        node += get_grid_size() >> 5


@inline
def _set_route(state: TrainingState, node: int, left: int) -> None:
    grower, split = state.booster.grower, state.booster.grower.splits.records[node]
    state.split_features[node], state.left_children[node] = split.feature_index + 1, left
    if not grower.bins.features[split.feature_index].categorical:
        threshold, missing_right = split.bin_threshold, 1 - split.missing_left
        for word in range(8):
            bits = (1 << min(max(threshold + 1 - 32 * word, 0), 32)) - 1
            state.left_bin_words[8 * node + word] = bits - (missing_right if word == 0 else 0)


@inline
def _split_parent(
    state: TrainingState, node: int, left: int, free_slots: np.ndarray, counters: np.ndarray
) -> None:
    """The smaller child gets a job. So does the larger, unless it inherits its parent's slot."""
    grower, nodes = state.booster.grower, state.booster.grower.nodes
    grower.n_nodes = left
    split_node(grower, node)
    _set_route(state, node, left)
    large = left + (nodes[left + 1].count >= nodes[left].count)
    inherits = nodes[node].slot != NONE and may_split(grower, large)
    for child in range(left, left + 2):
        _reset_node(state, child)
        if inherits and child == large:
            nodes[child].slot = nodes[node].slot
        elif inherits or may_split(grower, child):
            nodes[child].slot = slot = free_slots[atomic_add(counters, N_TAKEN, 1)]
            totals = atomic_add(state.control, JOB_TOTALS, (1 << 32) + nodes[child].count)
            state.job_indices[child] = totals >> 32
            set_job(state, totals >> 32, slot, totals & 0xFFFFFFFF, nodes[child].count)


@inline
def plan_batch(state: TrainingState, root: int, n_nodes: int) -> None:
    """Split the next nodes, and set N_PARENTS and JOB_TOTALS. Run by one block.

    A node that has to wait for a later batch loses its histogram.
    """
    grower, thread, n_slots = state.booster.grower, get_thread_index(), len(state.job_slots)
    counters = get_shared_array(np.int32, 0, N_COUNTERS + n_slots)
    is_used = counters[N_COUNTERS:]
    free_slots = get_shared_array(np.int32, 4 * (N_COUNTERS + n_slots), n_slots)
    parents = get_shared_array(np.int32, 4 * (N_COUNTERS + 2 * n_slots), n_slots)
    max_splits, is_leafwise = (
        grower.params.max_leaf_nodes - 1,
        grower.params.max_leaf_nodes != UNLIMITED,
    )
    max_parents = min(n_slots >> 1, max(SPECULATION * max_splits - ((n_nodes - root) >> 1), 1))
    for index in range(thread, len(counters), get_block_size()):
        counters[index] = 0
    if thread == 0:
        state.control[JOB_TOTALS] = 0
    sync_block()
    for node in range(root + thread, n_nodes, get_block_size()):
        is_waiting = (state.priorities[node] > -np.inf) & (state.split_features[node] == 0)
        if is_waiting & (state.ranks[node] < max_splits):
            ticket = state.queue_ranks[node] if is_leafwise else atomic_add(counters, N_TICKETS, 1)
            if ticket >= max_parents:
                grower.nodes[node].slot = NONE
                continue
            parents[ticket] = node
            atomic_max(counters, N_SELECTED, ticket + 1)
            if grower.nodes[node].slot != NONE:
                is_used[grower.nodes[node].slot] = True
    sync_block()
    for slot in range(thread, n_slots, get_block_size()):
        if not is_used[slot]:
            free_slots[atomic_add(counters, N_FREE, 1)] = slot
    sync_block()
    for index in range(thread, counters[N_SELECTED], get_block_size()):
        _split_parent(state, parents[index], n_nodes + 2 * index, free_slots, counters)
    if thread == 0:
        state.control[N_PARENTS] = counters[N_SELECTED]


@inline
def finish_nodes(state: TrainingState, root: int, n_nodes: int) -> None:
    """Drop the splits beyond the limit on leaves, and convert the nodes from integer units."""
    grower, node = state.booster.grower, root + get_grid_index()
    nodes, max_splits = grower.nodes, grower.params.max_leaf_nodes - 1
    while node < n_nodes:
        leaf = node
        while leaf != root and state.ranks[nodes[leaf].parent] >= max_splits:
            leaf = nodes[leaf].parent
        state.leaf_nodes[node] = leaf
        if leaf != node or state.ranks[node] >= max_splits:
            nodes[node].left = 0
        unscale_node(grower, node)
        if state.leaf_method == NEWTON_LEAVES:
            apply_shrinkage(state.booster, node)
        elif leaf == node and nodes[node].left == 0:
            state.leaf_indices[node] = atomic_add(state.control, N_LEAVES, 1)
        node += get_grid_size()
