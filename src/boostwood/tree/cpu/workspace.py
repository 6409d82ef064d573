"""Allocating a grower: all the memory that growth needs, sized once for any number of trees."""

from itertools import pairwise

import numpy as np

from boostwood._jit.struct import allocate_aligned
from boostwood.binning.binned_matrix import BinnedMatrix
from boostwood.binning.layout import HISTOGRAM_STRIDE, pad_array_length
from boostwood.parallel.thread_pool import ThreadPool, compile_step, divide_rows
from boostwood.tree.cpu.classes import FIRST_CLASS, VALUE_ROW_STRIDE
from boostwood.tree.cpu.feature_search import search_features
from boostwood.tree.cpu.gradients import QuantizedGradients, create_shard
from boostwood.tree.cpu.histogram_builder import BLOCK, JOINED_ROWS, PANEL_BYTES, TILE
from boostwood.tree.cpu.histogram_search import build_partial_histograms, search_histograms
from boostwood.tree.cpu.node_bins import BITMAP_WORDS
from boostwood.tree.cpu.partition import partition_rows
from boostwood.tree.cpu.rollback import merge_child_rows, roll_back_splits
from boostwood.tree.cpu.state import JOB, NODE, PANEL, SPLIT, Grower, Scratch, Splits
from boostwood.tree.params import UNLIMITED, TreeParams

POOL_BYTES = 256 << 20  # of cached histograms; without a slot, both children are built from rows
WARM_BYTES = 2 << 20  # of cached histograms that fit in one thread's processor caches
BATCH_BYTES = 1 << 20  # of histograms for each thread between two barriers
CLUSTER_BATCH_BYTES = 8 << 20  # an allreduce takes far longer than a barrier
JOBS_PER_THREAD = 2  # in a batch, with more than 8 threads
# Rows for each histogram word and thread: above which a job's rows are divided, and which justify
# one more dividing thread.
MERGE_COST = THREAD_COST = 1.5
MIN_PANEL_BYTES = 1  # of a row
NARROW_BYTES = 4  # a panel up to this wide is read by column


def bound_leaf_count(params: TreeParams, n_rows: int) -> int:
    """Return a tree's maximum leaf count. Unset `max_leaf_nodes` if no tree can exceed it."""
    n_leaves = min(1 << min(params.max_depth, 40), max(1, n_rows // params.min_samples_leaf))
    if params.max_leaf_nodes >= n_leaves:
        params.max_leaf_nodes = UNLIMITED
    return min(n_leaves, params.max_leaf_nodes)


def create_grower(
    bins: BinnedMatrix,
    gradients: QuantizedGradients,
    params: TreeParams,
    thread_pool: ThreadPool,
    n_global_rows: int | None = None,
) -> Grower:
    """Return a grower with `search_histograms` if `bins` is also stored by row, or else with
    `search_features`. On a cluster, `n_global_rows` counts the rows of all workers."""
    n_rows = n_global_rows or bins.n_rows
    is_by_feature = bins.raw_size == 0
    n_lanes, n_features = gradients.n_lanes, len(bins.features)
    n_leaves = bound_leaf_count(params, n_rows)
    slot_size = int(pad_array_length(bins.features["n_bins"]).sum()) * n_lanes
    batch_size = min(
        max(BATCH_BYTES * thread_pool.size // (8 * slot_size), 1),
        max(16, JOBS_PER_THREAD * thread_pool.size),
    )
    if n_global_rows:  # the same on every worker, whatever its threads
        batch_size = min(max(CLUSTER_BATCH_BYTES // (8 * slot_size), 1), 32)
    if is_by_feature:
        batch_size = 1 if thread_pool.size == 1 else 32
    speculates = params.max_leaf_nodes != UNLIMITED and (
        thread_pool.size > 1 or bool(n_global_rows)
    )
    if params.max_leaf_nodes != UNLIMITED and not speculates:
        batch_size = 1
    max_speculative_splits = speculates * max(n_leaves // 2, min(batch_size, n_leaves))
    n_nodes = 2 * (n_leaves + max_speculative_splits) - 1
    has_feature_masks = "interaction_constraints" in params or (
        params.max_features < n_features and not is_by_feature
    )
    panels = np.zeros(0, PANEL) if is_by_feature else _create_panels(bins, thread_pool.size)
    divides_rows = (
        not is_by_feature
        and len(bins.byte_bin_counts) > 0
        and (thread_pool.size > 1 or bool(n_global_rows))
    )
    by_class = is_by_feature and gradients.one_hot
    n_stored_lanes = FIRST_CLASS if by_class else n_lanes  # of a node's lanes
    bounds = divide_rows(bins.n_rows, thread_pool.size).tolist()
    grower = Grower(
        thread_pool=thread_pool,
        bins=bins,
        gradients=gradients,
        params=params,
        shards=[create_shard(start, stop, n_nodes, n_lanes) for start, stop in pairwise(bounds)],
        scratch=[
            _create_scratch(bins, panels, n_lanes, batch_size, divides_rows)
            for _ in range(thread_pool.size)
        ],
        nodes=np.empty(n_nodes, NODE),
        sums=np.empty((n_nodes, n_stored_lanes), np.int64),
        values=np.empty(
            (VALUE_ROW_STRIDE * thread_pool.size if by_class else n_nodes, gradients.n_outputs)
        ),
        splits=_create_splits(n_nodes, n_stored_lanes),
        n_outputs=0 if by_class else gradients.n_outputs,
        frontier=np.empty(n_nodes, np.int32),
        min_cached_rows=3 * params.min_samples_leaf,
        parents=np.empty(batch_size, np.int32),
        saved_frontier=np.empty(n_nodes, np.int32),
        max_speculative_splits=max_speculative_splits,
        # Bolder speculation wastes more work, but needs fewer barriers.
        splits_per_speculation=3 if n_global_rows else 3 + 16 // thread_pool.size,
        rollback_address=compile_step(roll_back_splits, Grower) if speculates else 0,
        merge_step=compile_step(merge_child_rows, Grower) if speculates else 0,
        jobs=np.empty(2 * batch_size, JOB),
        feature_masks=np.empty((4 * batch_size if has_feature_masks else 0, n_features), np.uint8),
        search_step=compile_step(search_features if is_by_feature else search_histograms, Grower),
        partition_step=compile_step(partition_rows, Grower),
    )
    if not is_by_feature:
        n_slots = min(n_leaves, max(POOL_BYTES // (8 * slot_size), 3))
        grower.histograms = allocate_aligned((n_slots, slot_size))
        if not n_global_rows:  # workers always divide the rows, and subtract to send less
            n_live_slots = (
                n_slots if params.max_leaf_nodes != UNLIMITED else min(n_slots, 4 * batch_size)
            )
            _set_row_thresholds(
                grower, 8 * slot_size * n_live_slots > WARM_BYTES * thread_pool.size
            )
        grower.free_slots = np.empty(n_slots, np.int32)
        grower.panels, grower.wide_panels = panels, _create_panels(bins, 1, with_sparse=False)
        if divides_rows:
            grower.histogram_step = compile_step(build_partial_histograms, Grower)
            grower.job_histograms = allocate_aligned(
                (2 * batch_size, len(grower.scratch[0].partial_histogram))
            )
    return grower


def _set_row_thresholds(grower: Grower, exceeds_cache: bool) -> None:
    """Set the node sizes above which dividing rows and caching histograms pay off.

    Merging a bin, or loading it from memory, costs about as much as accumulating a few cells.
    """
    bins, n_lanes = grower.bins, grower.gradients.n_lanes
    n_sums = int(bins.byte_bin_counts.sum()) * n_lanes
    grower.min_divided_rows = int(n_sums * MERGE_COST / grower.thread_pool.size)
    grower.rows_per_thread = int(n_sums * THREAD_COST / grower.thread_pool.size)
    if (
        exceeds_cache and "row_entry" not in bins
    ):  # a sparse table's raw histogram exceeds the cache too
        break_even = 2 * (grower.histograms.shape[1] // n_lanes) // len(bins.byte_bin_counts)
        grower.min_cached_rows = max(grower.min_cached_rows, break_even)


def _create_splits(n: int, n_lanes: int) -> Splits:
    n += 4  # prevents false sharing between the splits of two threads
    return Splits(
        records=np.empty(n, SPLIT),
        left_sums=np.empty((n, n_lanes), np.int64),
        left_categories=np.empty((n, 32), np.uint8),
    )


def _create_scratch(
    bins: BinnedMatrix, panels: np.ndarray, n_lanes: int, batch_size: int, divides_rows: bool
) -> Scratch:
    n_bins = max(int(pad_array_length(bins.features["n_bins"]).max()), 256) + 24
    n_sparse_rows = bins.n_rows if bins.features["sparse"].any() else 0
    n_raw = int((panels["last_raw"] - panels["first_raw"]).max(initial=n_bins))
    n_dense = len(bins.byte_bin_counts) * HISTOGRAM_STRIDE if divides_rows else 0
    scratch = Scratch(
        best_splits=_create_splits(4 * batch_size, n_lanes),
        raw=allocate_aligned(n_raw * n_lanes),
        partial_histogram=allocate_aligned(n_dense * n_lanes),
        staged=allocate_aligned(n_bins * n_lanes),
        block_rows=np.zeros(JOINED_ROWS + 32, np.int32),
        block_bins=allocate_aligned(BLOCK * PANEL_BYTES + 8, np.uint8),
        block_pairs=allocate_aligned(2 * BLOCK),
        prefix_sums=allocate_aligned(n_bins * n_lanes),
        sorted_sums=allocate_aligned(256 * n_lanes),
        means=allocate_aligned(264, np.float64),
        squares=allocate_aligned(n_lanes, np.float64),
        keys=allocate_aligned(280),
        order=allocate_aligned(520),
        row_bins=np.zeros(2 * n_sparse_rows + 4, np.uint8),
    )
    if not bins.raw_size:
        scratch.features = np.tile(np.arange(len(bins.features), dtype=np.int32), (2, 1))
        scratch.occupied = np.zeros(2 * BITMAP_WORDS, np.int64)
        scratch.ranks = np.zeros(bins.n_rows + 32, np.int32)
        scratch.node_rows = np.zeros(bins.n_rows + 32, np.int32)
        scratch.node_pairs = allocate_aligned(2 * bins.n_rows + 16)
        scratch.node_bins = np.zeros(bins.n_rows + 32, np.int32)
        scratch.entry_rows = np.zeros(n_sparse_rows + 1, np.int32)
        scratch.entry_pairs = np.zeros(2 * n_sparse_rows, np.int64)
        scratch.lane_classes, scratch.totals = (
            allocate_aligned(n_lanes + 8),
            allocate_aligned(n_lanes + 8),
        )
        scratch.row_mask = np.zeros(n_sparse_rows, np.uint8)
    return scratch


def _create_panels(bins: BinnedMatrix, n_threads: int, with_sparse: bool = True) -> np.ndarray:
    """Divide the dense bytes, then the sparse features, into panels: equally many a thread."""
    n_bytes, starts = len(bins.byte_bin_counts), bins.byte_start
    n_panels = min(
        -(-n_bytes // (PANEL_BYTES * n_threads)) * n_threads, -(-n_bytes // MIN_PANEL_BYTES)
    )
    unit = TILE if n_bytes >= 4 * TILE * n_panels else 1  # a partial tile costs more a byte
    n_units = -(-n_bytes // unit)
    edges = [min(-(-n_units * i // max(n_panels, 1)) * unit, n_bytes) for i in range(n_panels + 1)]
    panels = [
        (
            starts[a],
            starts[b],
            a,
            b,
            a * HISTOGRAM_STRIDE,
            b * HISTOGRAM_STRIDE,
            n_threads > 2 and starts[b] - starts[a] == b - a <= NARROW_BYTES,
        )
        for a, b in pairwise(edges)
    ]
    if with_sparse and starts[-1] < len(bins.feature_order):
        raw = np.append(bins.features["raw_offset"][bins.feature_order], bins.raw_size)
        edges = sorted({*map(int, np.linspace(starts[-1], len(bins.feature_order), n_threads + 1))})
        panels += [(a, b, 0, 0, raw[a], raw[b], False) for a, b in pairwise(edges)]
    return np.array(panels, PANEL)
