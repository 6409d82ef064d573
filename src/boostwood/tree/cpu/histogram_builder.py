"""Adding a node's rows to raw histograms, where most of the training time goes.

A processor makes about one addition a cycle if the bins are in its L1 cache. So a block of rows is
gathered once, and then accumulated for one tile of features at a time.
"""

import numpy as np

from boostwood._jit.decorators import helper, inline
from boostwood._jit.native import copy_range
from boostwood._jit.vector import Vector, load, prefetch, reduce_sum, reinterpret, slice_from, store
from boostwood.binning.layout import HISTOGRAM_STRIDE
from boostwood.tree.cpu.gradients import IN_BAG, QuantizedGradients, Shard
from boostwood.tree.cpu.state import Grower, Scratch

TILE = 8  # bytes of a row
PANEL_BYTES = 64  # at most: a cache line of each row
BLOCK = 1024  # rows
JOINED_ROWS = 8 * BLOCK  # at most, so that each block's rows can be prefetched during the last
CHUNK = 32  # rows accumulated between two groups of prefetches
CACHED_BYTES = 1 << 22  # the rows of a smaller table need no prefetching

Block = tuple[np.ndarray, int, np.ndarray]
"""Contiguous rows: their bins, their stride in bytes, and their packed gradients."""


@inline
def add_pair(sums: np.ndarray, offset: int, pair: Vector) -> None:
    store(sums, offset, load(sums, offset, 2) + pair)


@inline
def add_lanes(sums: np.ndarray, offset: int, source: np.ndarray, start: int, n_lanes: int) -> None:
    if n_lanes == 2:
        add_pair(sums, offset, load(source, start, 2))
        return
    for lane in range(0, n_lanes, 4):
        store(sums, offset + lane, load(sums, offset + lane, 4) + load(source, start + lane, 4))


@inline
def add_row(
    gradients: QuantizedGradients, sums: np.ndarray, offset: int, row: int, n_lanes: int
) -> None:
    if n_lanes > 2 and gradients.one_hot:
        weight = gradients.values[row, 1]
        sums[offset] += 1
        sums[offset + 1] += weight
        sums[offset + 2 + gradients.labels[row]] += weight
    else:
        add_lanes(sums, offset, gradients.values, row * n_lanes, n_lanes)


@inline
def _copy_rows(
    grower: Grower,
    scratch: Scratch,
    rows: np.ndarray,
    n: int,
    first_index: int,
    first: int,
    size: int,
) -> int:
    """Gather `size` bytes of each row, a constant 16, 32 or 64, and return `size`."""
    by_row, stride, pairs = grower.bins.row_major, grower.bins.row_stride, grower.gradients.values
    for i in range(n):
        offset, destination, row = rows[i] * stride + first, (first_index + i) * size, rows[i]
        store(scratch.block_pairs, 2 * (first_index + i), load(pairs, 2 * row, 2))
        if size == 16:
            store(scratch.block_bins, destination, load(by_row, offset, 16))
        elif size == 32:
            store(scratch.block_bins, destination, load(by_row, offset, 32))
        else:
            store(scratch.block_bins, destination, load(by_row, offset, 64))
    return size


@helper
def gather_rows(
    grower: Grower, scratch: Scratch, rows: np.ndarray, n: int, first_index: int, panel: np.record
) -> Block:
    """Copy a panel's bins and the packed gradients of `n` rows to the block, at `first_index`."""
    first, n_bytes = panel.first_byte, panel.last_byte - panel.first_byte
    if n_bytes <= 16:
        stride = _copy_rows(grower, scratch, rows, n, first_index, first, 16)
    elif n_bytes <= 32:
        stride = _copy_rows(grower, scratch, rows, n, first_index, first, 32)
    else:
        stride = _copy_rows(grower, scratch, rows, n, first_index, first, 64)
    return scratch.block_bins, stride, scratch.block_pairs


@inline
def _accumulate_words(
    block: Block, byte: int, width: int, start: int, stop: int, raw: np.ndarray
) -> None:
    bins, stride, pairs = block
    for i in range(start, stop):
        word = reduce_sum(reinterpret(load(bins, i * stride + byte, 8), np.int64))
        pair = load(pairs, 2 * i, 2)
        for k in range(TILE):
            if k < width:
                add_pair(raw, 2 * (k * HISTOGRAM_STRIDE + ((word >> 8 * k) & 255)), pair)


@inline
def accumulate_tile(
    block: Block, byte: int, width: int, start: int, stop: int, raw: np.ndarray
) -> None:
    """Add `width` bytes of each row, from `byte` on, to the histograms that start at `raw[0]`."""
    if width == TILE:
        _accumulate_words(block, byte, TILE, start, stop, raw)
    else:
        _accumulate_words(block, byte, width, start, stop, raw)


@inline
def _prefetch_rows(
    grower: Grower, rows: np.ndarray, start: int, stop: int, panel: np.record
) -> None:
    by_row, stride = grower.bins.row_major, grower.bins.row_stride
    for i in range(start, stop):
        prefetch(grower.gradients.values, rows[i] * grower.gradients.values.shape[1])
        prefetch(by_row, rows[i] * stride + panel.first_byte)
        if stride > 32:
            prefetch(by_row, rows[i] * stride + panel.last_byte - 1)


@inline
def _accumulate_packed(
    grower: Grower,
    scratch: Scratch,
    rows: np.ndarray,
    n: int,
    n_next: int,
    raw: np.ndarray,
    panel: np.record,
) -> None:
    """Add `n` rows, while prefetching the `n_next` following ones at an even rate."""
    bins, n_bytes, stride = grower.bins, panel.last_byte - panel.first_byte, grower.bins.row_stride
    if rows[n - 1] - rows[0] == n - 1 and stride <= PANEL_BYTES:  # already contiguous
        pairs = slice_from(grower.gradients.values, 2 * rows[0])
        block = slice_from(bins.row_major, rows[0] * stride + panel.first_byte), stride, pairs
    else:
        block = gather_rows(grower, scratch, rows, n, 0, panel)
    n_prefetched, prefetch_rows = n, CHUNK * TILE // ((n_bytes + TILE - 1) & -TILE) + 1
    for byte in range(0, n_bytes, TILE):
        histogram, width = slice_from(raw, 2 * HISTOGRAM_STRIDE * byte), min(TILE, n_bytes - byte)
        for start in range(0, n, CHUNK if n_next else n):
            _prefetch_rows(
                grower, rows, n_prefetched, min(n_prefetched + prefetch_rows, n + n_next), panel
            )
            accumulate_tile(
                block, byte, width, start, min(start + CHUNK, n) if n_next else n, histogram
            )
            n_prefetched += prefetch_rows


@inline
def _accumulate_by_column(
    grower: Grower,
    scratch: Scratch,
    rows: np.ndarray,
    n_rows: int,
    raw: np.ndarray,
    panel: np.record,
) -> None:
    bins, pairs = grower.bins, scratch.block_pairs
    for start in range(0, n_rows, BLOCK):
        block, n = slice_from(rows, start), min(BLOCK, n_rows - start)
        for i in range(n):
            store(pairs, 2 * i, load(grower.gradients.values, 2 * block[i], 2))
        for member in range(panel.first, panel.last):
            column = slice_from(
                bins.column_major, bins.features[bins.feature_order[member]].data_offset
            )
            histogram = slice_from(raw, 2 * HISTOGRAM_STRIDE * (member - panel.first))
            for i in range(n):
                add_pair(histogram, 2 * column[block[i]], load(pairs, 2 * i, 2))


@inline
def _accumulate_unpacked(
    grower: Grower, rows: np.ndarray, n: int, raw: np.ndarray, panel: np.record
) -> None:
    by_row, stride, gradients = grower.bins.row_major, grower.bins.row_stride, grower.gradients
    n_lanes = gradients.n_lanes
    first = panel.first_byte
    n_bytes = panel.last_byte - panel.first_byte
    for i in range(n):
        _prefetch_rows(grower, rows, i + 16, i + 17, panel)
        offset = rows[i] * stride + first
        for k in range(n_bytes):
            add_row(
                gradients,
                raw,
                (k * HISTOGRAM_STRIDE + by_row[offset + k]) * n_lanes,
                rows[i],
                n_lanes,
            )


@inline
def prefetch_ranges(grower: Grower) -> None:
    """Prefetch the jobs' row ranges in every shard, which other threads have just written."""
    for rank in range(len(grower.shards) if len(grower.shards) > 1 else 0):
        ranges = grower.shards[rank].ranges
        for job in range(grower.n_jobs):
            prefetch(ranges, 4 * grower.jobs[job].built)


@inline
def prefetch_row_indices(grower: Grower, node: int) -> None:
    for rank in range(len(grower.shards) if len(grower.shards) > 1 else 0):
        shard = grower.shards[rank]
        start = shard.ranges[node, 0]
        for i in range(start, min(shard.ranges[node, 1] + 15, start + 64), 16):
            prefetch(shard.rows, i)


@helper
def build_dense_histograms(
    grower: Grower,
    scratch: Scratch,
    node: int,
    first: int,
    last: int,
    raw: np.ndarray,
    panel: np.record,
) -> None:
    """Add the rows of `node` from `first` to `last` to a panel's raw histograms at `raw[0]`.

    Short ranges of several shards are joined into one block.
    """
    block, n_joined = scratch.block_rows, 0
    for rank in range(len(grower.shards)):
        shard = grower.shards[rank]
        offset, size = shard.ranges[node, 0], shard.ranges[node, 1] - shard.ranges[node, 0]
        start, stop = offset + max(first, 0), offset + min(last, size)
        first, last = first - size, last - size
        if len(grower.shards) == 1 or stop - start > JOINED_ROWS:
            _accumulate_rows(
                grower, scratch, slice_from(shard.rows, start), stop - start, raw, panel
            )
        elif start < stop:
            if n_joined + stop - start > JOINED_ROWS:
                _accumulate_rows(grower, scratch, block, n_joined, raw, panel)
                n_joined = 0
            copy_range(block, n_joined, shard.rows, start, stop - start)
            n_joined += stop - start
    _accumulate_rows(grower, scratch, block, n_joined, raw, panel)


@helper
def _accumulate_rows(
    grower: Grower,
    scratch: Scratch,
    rows: np.ndarray,
    n_rows: int,
    raw: np.ndarray,
    panel: np.record,
) -> None:
    """Add the given rows, whose indices must be increasing."""
    if panel.is_narrow and grower.gradients.n_lanes == 2:
        _accumulate_by_column(grower, scratch, rows, n_rows, raw, panel)
        return
    prefetches = len(grower.bins.row_major) > CACHED_BYTES or grower.thread_pool.size > 2
    for start in range(0, n_rows, BLOCK):
        n = min(BLOCK, n_rows - start)
        if grower.gradients.n_lanes == 2:
            n_next = min(BLOCK, n_rows - start - n) * prefetches
            _accumulate_packed(grower, scratch, slice_from(rows, start), n, n_next, raw, panel)
        else:
            _accumulate_unpacked(grower, slice_from(rows, start), n, raw, panel)


@helper
def build_sparse_histograms(
    grower: Grower, shard: Shard, node: int, raw: np.ndarray, panel: np.record
) -> None:
    """Add the rows of `node` in `shard` to the raw histograms of a panel of sparse features."""
    bins, n_lanes = grower.bins, grower.gradients.n_lanes
    for i in range(shard.ranges[node, 0], shard.ranges[node, 1]):
        row = shard.rows[IN_BAG, i]
        for entry in range(bins.row_start[row], bins.row_start[row + 1]):
            bin = bins.row_entry[entry] - panel.first_raw
            if 0 <= bin < panel.last_raw - panel.first_raw:
                add_row(grower.gradients, raw, bin * n_lanes, row, n_lanes)
