"""Partitioning rows by the splits of a batch, and listing the rows of each job.

Rows never move: each has the index of its node. Sums are exact in any order, so a job's list needs
no order either, and blocks append to it as they come.
"""

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.vector import Vector, convert, iota, reinterpret, splat, where
from boostwood.boosting.cuda.intrinsics import (
    WARP_SIZE,
    atomic_add,
    atomic_add_elements,
    gather_elements,
    get_block_count,
    get_block_index,
    get_block_size,
    get_shared_array,
    get_thread_index,
    scatter_elements,
    sync_block,
)
from boostwood.boosting.cuda.state import TrainingState


@inline
def _route_rows(state: TrainingState, rows: Vector, is_present: Vector) -> tuple[Vector, Vector]:
    """Update `row_nodes`. Return the new nodes, and which rows are in bag and have moved."""
    bins, width = state.booster.grower.bins, state.tile_width
    codes = gather_elements(state.row_nodes, rows, is_present)
    nodes = codes >> 1
    features = gather_elements(state.split_features, nodes, is_present) - 1
    is_split = features >= 0
    tile_start = convert(features & -width, np.int64) * bins.n_rows
    cells = tile_start + convert(rows, np.int64) * width + convert(features & (width - 1), np.int64)
    values = convert(gather_elements(bins.row_major, cells, is_split), np.int32)
    words = gather_elements(state.left_bin_words, (nodes << 3) + (values >> 5), is_split)
    goes_right = (words & (splat(np.uint32(1), 8) << reinterpret(values & 31, np.uint32))) == 0
    children = gather_elements(state.left_children, nodes, is_split)
    children = where(goes_right, children + 1, children)
    scatter_elements(state.row_nodes, rows, is_split, (children << 1) | (codes & 1))
    return children, is_split & (codes & 1 == 0)


@inline
def _list_rows(
    state: TrainingState, rows: Vector, children: Vector, has_moved: Vector, n_jobs: int
) -> None:
    """Count the block's rows of each job, reserve that many indices, and write the rows there."""
    counts = get_shared_array(np.int32, 0, n_jobs)
    starts = get_shared_array(np.int32, 4 * n_jobs, n_jobs)
    jobs = gather_elements(state.job_indices, children, has_moved)
    is_listed = has_moved & (jobs >= 0)
    offsets = atomic_add_elements(counts, jobs, is_listed, splat(np.int32(1), 8))
    sync_block()
    job = get_thread_index()
    while job < n_jobs:
        if counts[job]:
            starts[job], counts[job] = atomic_add(state.job_cursors, job, counts[job]), 0
        job += get_block_size()
    sync_block()
    indices = gather_elements(starts, jobs, is_listed) + offsets
    scatter_elements(state.job_rows, indices, is_listed, rows)


@inline
def partition_rows(state: TrainingState, n_jobs: int) -> None:
    n_rows, thread = state.booster.grower.bins.n_rows, get_thread_index()
    counts, job = get_shared_array(np.int32, 0, n_jobs), thread
    while job < n_jobs:
        counts[job] = 0
        job += get_block_size()
    sync_block()
    rows_per_block = (n_rows // get_block_count() + WARP_SIZE) & -WARP_SIZE
    start = rows_per_block * get_block_index()
    stop = min(start + rows_per_block, n_rows)
    while start < stop:
        offsets = iota(np.int32, 8) * get_block_size() + thread
        children, has_moved = _route_rows(state, offsets + start, offsets < stop - start)
        if n_jobs:
            _list_rows(state, offsets + start, children, has_moved, n_jobs)
        start += 8 * get_block_size()
