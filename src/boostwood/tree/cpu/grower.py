"""Growing a tree, one batch of nodes at a time.

Threads search and partition in parallel, and one updates the tree in between. Every decision
depends only on exact sums and on seeds derived from a node's path, so the tree is the same for any
thread count.
"""

from boostwood._jit.decorators import helper, inline, kernel
from boostwood._jit.native import clear_range, copy_range, get_address
from boostwood._jit.vector import prefetch
from boostwood.parallel.thread_pool import (
    HISTOGRAMS,
    allreduce_buffers,
    poll_signals,
    run_on_threads,
)
from boostwood.tree.cpu.frontier import enqueue_node, split_batch
from boostwood.tree.cpu.nodes import (
    caches_histogram,
    count_stored_lanes,
    get_clipped_value,
    initialize_node,
    is_pure,
    may_split,
    sample_node_features,
)
from boostwood.tree.cpu.split import is_better_split
from boostwood.tree.cpu.state import NONE, Grower
from boostwood.tree.params import SQUARED_ERROR, UNLIMITED


@kernel
def grow_tree(grower: Grower, seed: int) -> None:
    """Grow a tree on the rows that `quantize_gradients` has added to the shards."""
    thread_pool, state = grower.thread_pool, get_address(grower)
    _create_root(grower, seed)
    while True:
        if grower.n_jobs:
            _prepare_search(grower)
            if grower.n_divided_rows:
                run_on_threads(thread_pool, grower.histogram_step, state)
                allreduce_buffers(thread_pool, HISTOGRAMS)
            run_on_threads(thread_pool, grower.search_step, state)
            _collect_splits(grower)
        split_batch(grower)
        if grower.n_parents == 0:
            break
        run_on_threads(thread_pool, grower.partition_step, state)
        _plan_jobs(grower)
    for node in range(grower.n_nodes):
        unscale_node(grower, node)


@inline
def scale_params(grower: Grower) -> None:
    """Convert `grower.params` to the integer units of the next tree."""
    gradients, params = grower.gradients, grower.params
    grower.l1 = params.l1_regularization * gradients.gradient_scale
    grower.l2 = params.l2_regularization * gradients.hessian_scale
    grower.min_child_weight = params.min_child_weight * gradients.hessian_scale
    unit = (
        gradients.gradient_scale / gradients.hessian_scale
        if params.criterion == SQUARED_ERROR
        else 1.0
    )
    grower.min_split_gain = params.min_split_gain * gradients.gradient_scale * unit
    grower.fixed_penalty = params.fixed_penalty * gradients.gradient_scale * unit


@inline
def _create_root(grower: Grower, seed: int) -> None:
    scale_params(grower)
    clear_range(grower.sums, 0, grower.sums.shape[1])
    for rank in range(len(grower.shards)):
        for lane in range(grower.sums.shape[1]):
            grower.sums[0, lane] += grower.shards[rank].totals[lane]
    grower.n_nodes = grower.n_leaves = 1
    grower.n_queued = grower.n_speculative_splits = grower.n_jobs = 0
    grower.n_free = len(grower.free_slots)
    for i in range(grower.n_free):
        grower.free_slots[i] = grower.n_free - 1 - i
    initialize_node(grower, 0, NONE, seed)
    if _needs_search(grower, 0):
        _add_job(grower, 0, NONE)


@helper
def _needs_search(grower: Grower, node: int) -> bool:
    is_below_limit = grower.n_leaves + (node > 0) < grower.params.max_leaf_nodes
    return is_below_limit and may_split(grower, node) and not is_pure(grower, node)


@helper
def _add_job(grower: Grower, built: int, subtracted: int) -> None:
    grower.jobs[grower.n_jobs].built, grower.jobs[grower.n_jobs].subtracted = built, subtracted
    grower.n_jobs += 1
    if grower.n_free and caches_histogram(grower, built):
        grower.n_free -= 1
        grower.nodes[built].slot = grower.free_slots[grower.n_free]


@helper
def _release_slot(grower: Grower, node: int) -> None:
    if grower.nodes[node].slot != NONE:
        grower.free_slots[grower.n_free] = grower.nodes[node].slot
        grower.n_free += 1
        grower.nodes[node].slot = NONE


@inline
def _plan_jobs(grower: Grower) -> None:
    """Build the smaller child's histogram, and subtract it from the parent's if that is cached."""
    grower.n_jobs = 0
    for i in range(grower.n_parents):
        parent = grower.nodes[grower.parents[i]]
        right_is_smaller = grower.nodes[parent.left + 1].count < grower.nodes[parent.left].count
        small, large = parent.left + right_is_smaller, parent.left + 1 - right_is_smaller
        if parent.slot != NONE and _needs_search(grower, large):
            grower.nodes[large].slot, parent.slot = parent.slot, NONE
            _add_job(grower, small, large)
            continue
        _release_slot(grower, grower.parents[i])
        for child in range(parent.left, parent.left + 2):
            if _needs_search(grower, child):
                _add_job(grower, child, NONE)


@inline
def _get_batch_node(grower: Grower, batch_index: int) -> int:
    job = grower.jobs[batch_index >> 1]
    return job.subtracted if batch_index & 1 else job.built


@inline
def _divide_jobs(grower: Grower) -> None:
    """Concatenate the rows of the large jobs, and give each thread an equal range of them.

    So a thread has at most one partial histogram to merge, however many jobs there are.
    """
    n_rows = 0
    for index in range(grower.n_jobs):
        job, count = grower.jobs[index], grower.nodes[grower.jobs[index].built].count
        is_divided = index < len(grower.job_histograms) and count >= grower.min_divided_rows
        job.first_row, job.first_rank, job.last_rank = n_rows, 0, is_divided
        n_rows += count * is_divided
    n_threads = min(grower.thread_pool.size, n_rows // max(grower.rows_per_thread, 1) + 1)
    if 2 * n_threads <= grower.thread_pool.size and not grower.thread_pool.allreduce_address:
        n_rows = 0  # too many threads would wait
    grower.n_divided_rows, grower.n_dividing_threads = n_rows, n_threads
    rows_per_thread = (n_rows + n_threads - 1) // n_threads
    for index in range(grower.n_jobs):
        job, count = grower.jobs[index], grower.nodes[grower.jobs[index].built].count
        if job.last_rank and n_rows:
            job.first_rank = job.first_row // rows_per_thread
            job.last_rank = (job.first_row + count - 1) // rows_per_thread + 1
        else:
            job.last_rank = 0


@inline
def _prepare_search(grower: Grower) -> None:
    rows = 0
    for job in range(grower.n_jobs):
        rows += grower.nodes[grower.jobs[job].built].count
    _divide_jobs(grower)
    poll_signals(grower.thread_pool, (rows + 256) * len(grower.bins.features))
    # `search_features`, which has no panels, samples features itself.
    n_draws = grower.params.max_features if len(grower.panels) else UNLIMITED
    for batch_index in range(2 * grower.n_jobs if len(grower.feature_masks) else 0):
        if _get_batch_node(grower, batch_index) != NONE:
            sample_node_features(
                grower,
                _get_batch_node(grower, batch_index),
                grower.feature_masks[batch_index],
                n_draws,
            )


@inline
def _collect_splits(grower: Grower) -> None:
    """Reduce the threads' best splits for each node, and queue the node."""
    splits = grower.splits
    for rank in range(1, grower.thread_pool.size):
        records = grower.scratch[rank].best_splits.records
        for batch_index in range(2 * grower.n_jobs):
            prefetch(records, batch_index)
    for batch_index in range(2 * grower.n_jobs):
        node, best = _get_batch_node(grower, batch_index), grower.scratch[0].best_splits
        if node == NONE:
            continue
        for rank in range(1, grower.thread_pool.size):
            other = grower.scratch[rank].best_splits.records[batch_index]
            if is_better_split(other.gain, other.feature_index, best.records[batch_index]):
                best = grower.scratch[rank].best_splits
        is_usable = best.records[batch_index].feature_index != NONE and not is_pure(grower, node)
        if is_usable:
            splits.records[node] = best.records[batch_index]
            for lane in range(count_stored_lanes(grower)):
                splits.left_sums[node, lane] = best.left_sums[batch_index, lane]
            copy_range(
                splits.left_categories, node * 32, best.left_categories, batch_index * 32, 32
            )
            enqueue_node(grower, node)
        if not (is_usable and caches_histogram(grower, node)):
            _release_slot(grower, node)


@inline
def unscale_node(grower: Grower, node: int) -> None:
    """Convert a node of the finished tree from integer units to the caller's."""
    gradients, current_node = grower.gradients, grower.nodes[node]
    unit = gradients.hessian_scale / gradients.gradient_scale
    gain_unit = unit if grower.params.criterion == SQUARED_ERROR else 1.0
    for k in range(grower.n_outputs):
        grower.values[node, k] = get_clipped_value(grower, node, k) * unit
    current_node.weight = (
        grower.sums[node, gradients.hessian_lane] >> gradients.hessian_shift
    ) / gradients.hessian_scale
    current_node.lower *= unit
    current_node.upper *= unit
    if current_node.left:
        split = grower.splits.records[node]
        split.gain = (split.gain + split.penalty) * (gain_unit / gradients.gradient_scale)
