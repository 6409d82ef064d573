"""Split search on the histograms of all features, with histogram subtraction: for shallow trees."""

import numpy as np

from boostwood._jit.decorators import helper, inline, kernel
from boostwood._jit.native import clear_range
from boostwood._jit.vector import slice_from, splat
from boostwood.binning.layout import HISTOGRAM_STRIDE
from boostwood.tree.cpu.gradients import IN_BAG
from boostwood.tree.cpu.histogram import (
    accumulate_histogram,
    add_zero_bin,
    merge_histogram,
    subtract_histogram,
    unbundle_histogram,
)
from boostwood.tree.cpu.histogram_builder import (
    BLOCK,
    TILE,
    accumulate_tile,
    build_dense_histograms,
    build_sparse_histograms,
    gather_rows,
    prefetch_ranges,
    prefetch_row_indices,
)
from boostwood.tree.cpu.nodes import caches_histogram, may_split, reset_splits
from boostwood.tree.cpu.split import find_categorical_split, find_numeric_split, find_random_split
from boostwood.tree.cpu.state import NONE, Grower, PrefixSums, Scratch


@kernel
def search_histograms(grower: Grower, rank: int) -> None:
    """Find the batch's splits. Each thread has the same panels in every batch, for its cache."""
    scratch, n_panels = grower.scratch[rank], len(grower.panels)
    reset_splits(scratch.best_splits, 2 * grower.n_jobs)
    prefetch_ranges(grower)
    for task in range(rank, grower.n_jobs * n_panels, grower.thread_pool.size):
        job, panel = task // n_panels, grower.panels[task % n_panels]
        node, raw = grower.jobs[job].built, scratch.raw
        if job + 1 < grower.n_jobs and not grower.jobs[job + 1].last_rank:
            prefetch_row_indices(grower, grower.jobs[job + 1].built)
        if grower.jobs[job].last_rank and panel.last_byte:
            _merge_partial_histograms(grower, raw, job, panel)
        elif _fits_one_block(grower, node, panel):
            _search_by_tile(grower, scratch, job, panel)
            continue
        else:
            _build_panel(grower, scratch, node, panel)
        _search_members(grower, scratch, job, panel.first, panel.last, raw, panel.first_raw)


@inline
def _fits_one_block(grower: Grower, node: int, panel: np.record) -> bool:
    is_by_row = panel.last_byte > 0 and not panel.is_narrow
    return is_by_row and grower.gradients.n_lanes == 2 and grower.nodes[node].count <= BLOCK


@inline
def _search_by_tile(grower: Grower, scratch: Scratch, job: int, panel: np.record) -> None:
    """Search each tile right after building it, so a small node's sums stay in the L1 cache."""
    node, raw, starts, n = grower.jobs[job].built, scratch.raw, grower.bins.byte_start, 0
    for rank in range(len(grower.shards)):
        start, stop = grower.shards[rank].ranges[node, 0], grower.shards[rank].ranges[node, 1]
        rows = slice_from(grower.shards[rank].rows[IN_BAG], start)
        block = gather_rows(grower, scratch, rows, stop - start, n, panel)
        n += stop - start
    for first in range(panel.first_byte, panel.last_byte, TILE):
        last = min(first + TILE, panel.last_byte)
        accumulate_tile(block, first - panel.first_byte, last - first, 0, n, raw)
        _search_members(
            grower, scratch, job, starts[first], starts[last], raw, first * HISTOGRAM_STRIDE
        )


@helper
def _search_members(
    grower: Grower,
    scratch: Scratch,
    job: int,
    first: int,
    last: int,
    raw: np.ndarray,
    first_raw: int,
) -> None:
    for member in range(first, last):
        _search_feature(grower, scratch, job, member, raw, first_raw)


@kernel
def build_partial_histograms(grower: Grower, rank: int) -> None:
    """Build the histograms of this thread's range of the divided rows, before the search."""
    n_threads = grower.n_dividing_threads
    rows_per_thread = (grower.n_divided_rows + n_threads - 1) // n_threads
    for index in range(grower.n_jobs):
        job = grower.jobs[index]
        if job.first_rank <= rank < job.last_rank:
            count, n_local = grower.nodes[job.built].count, 0  # fewer are local on a cluster
            for shard in range(len(grower.shards)):
                ranges = grower.shards[shard].ranges
                n_local += ranges[job.built, 1] - ranges[job.built, 0]
            first = max(rank * rows_per_thread - job.first_row, 0) * n_local // count
            last = min((rank + 1) * rows_per_thread - job.first_row, count) * n_local // count
            scratch = grower.scratch[rank]
            histogram = (
                grower.job_histograms[index]
                if rank == job.first_rank
                else scratch.partial_histogram
            )
            _build_partial_histogram(grower, scratch, job.built, first, last, histogram)


@inline
def _build_partial_histogram(
    grower: Grower, scratch: Scratch, node: int, first: int, last: int, histogram: np.ndarray
) -> None:
    for i in range(len(grower.wide_panels)):
        panel, n_lanes = grower.wide_panels[i], grower.gradients.n_lanes
        for byte in range(panel.first_byte, panel.last_byte):
            clear_range(
                histogram,
                byte * HISTOGRAM_STRIDE * n_lanes,
                grower.bins.byte_bin_counts[byte] * n_lanes,
            )
        build_dense_histograms(
            grower, scratch, node, first, last, histogram[panel.first_raw * n_lanes :], panel
        )


@inline
def _merge_partial_histograms(
    grower: Grower, raw: np.ndarray, index: int, panel: np.record
) -> None:
    job, n_lanes = grower.jobs[index], grower.gradients.n_lanes
    for rank in range(job.first_rank, job.last_rank):
        histogram = (
            grower.job_histograms[index]
            if rank == job.first_rank
            else grower.scratch[rank].partial_histogram
        )
        histogram = slice_from(histogram, panel.first_raw * n_lanes)
        for byte in range(panel.last_byte - panel.first_byte):
            start = byte * HISTOGRAM_STRIDE * n_lanes
            size = grower.bins.byte_bin_counts[panel.first_byte + byte]
            merge_histogram(raw, histogram, start, start + size * n_lanes)


@inline
def _build_panel(grower: Grower, scratch: Scratch, node: int, panel: np.record) -> None:
    if panel.last_byte:
        build_dense_histograms(
            grower, scratch, node, 0, grower.nodes[node].count, scratch.raw, panel
        )
        return
    for rank in range(len(grower.shards)):
        build_sparse_histograms(grower, grower.shards[rank], node, scratch.raw, panel)


@inline
def _search_feature(
    grower: Grower, scratch: Scratch, job: int, member: int, raw: np.ndarray, first_raw: int
) -> None:
    bins, n_lanes = grower.bins, grower.gradients.n_lanes
    built = grower.jobs[job].built
    subtracted = grower.jobs[job].subtracted
    feature_index = bins.feature_order[member]
    feature, slot = bins.features[feature_index], grower.nodes[built].slot
    size, start = (feature.n_bins + 7) & -8, feature.bin_offset * n_lanes
    temporary, offset = (scratch.prefix_sums, 0, size), (feature.raw_offset - first_raw) * n_lanes
    sums = temporary if slot == NONE else (grower.histograms[slot], start, size)
    if feature.bin_stride:
        unbundle_histogram(
            scratch, raw, offset, feature, bins.byte_bin_counts[feature.byte_index], n_lanes
        )
        if member + 1 == bins.byte_start[feature.byte_index + 1]:
            clear_range(raw, offset, bins.byte_bin_counts[feature.byte_index] * n_lanes)
        raw, offset = scratch.staged, 0
    parent_sums = temporary
    if subtracted != NONE:
        parent_sums = (grower.histograms[grower.nodes[subtracted].slot], start, size)
    accumulate_histogram(raw, offset, n_lanes, sums, parent_sums)
    if feature.sparse:
        add_zero_bin(grower.sums[built], n_lanes, feature.zero_bin, sums)
    if may_split(grower, built):
        _find_split(grower, scratch, built, 2 * job, feature_index, sums)
    if subtracted != NONE:
        sibling_sums = parent_sums if caches_histogram(grower, subtracted) else temporary
        subtract_histogram(parent_sums, sums, n_lanes, sibling_sums)
        _find_split(grower, scratch, subtracted, 2 * job + 1, feature_index, sibling_sums)


@helper
def _find_split(
    grower: Grower,
    scratch: Scratch,
    node: int,
    batch_index: int,
    feature_index: int,
    sums: PrefixSums,
) -> None:
    if len(grower.feature_masks) and not grower.feature_masks[batch_index, feature_index]:
        return
    if grower.bins.features[feature_index].categorical:
        find_categorical_split(grower, scratch, node, batch_index, feature_index, sums)
    elif grower.params.random_bins and sums[2] > 8:
        find_random_split(grower, scratch, node, batch_index, feature_index, sums, splat(0, 8))
    else:
        find_numeric_split(grower, scratch, node, batch_index, feature_index, sums, splat(0, 8))
