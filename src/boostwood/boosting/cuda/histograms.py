"""Building the histograms of a batch's jobs, where most of a fit's time goes.

A block sums one tile of features at a time in shared memory, by [word, bin, feature]. Each thread
takes a whole row, and visits its features in the order `step ^ lane`. So at every step a warp's
threads are at different features, and therefore in different memory banks. Shared memory has fast
atomics only for 32 bits, so a 64-bit sum is two words with a carry.
"""

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.vector import (
    Vector,
    convert,
    iota,
    load,
    reduce_sum,
    slice_from,
    splat,
    store,
    where,
)
from boostwood.boosting.cuda.intrinsics import (
    WARP_SIZE,
    atomic_add,
    atomic_add_elements,
    get_block_count,
    get_block_index,
    get_block_size,
    get_element,
    get_grid_index,
    get_grid_size,
    get_lane_index,
    get_shared_array,
    get_thread_index,
    sync_block,
)
from boostwood.boosting.cuda.state import JOB_OVERHEAD, MAX_BINS, TrainingState
from boostwood.data.matrix_view import find_lower_bound
from boostwood.tree.cpu.gradients import quantize_hessians

CLEARED_PER_WARP = 8 * WARP_SIZE  # words of the pool, at a time


def count_histogram_bytes(tile_width: int, n_lanes: int) -> int:
    """Return the shared memory for a tile: two 64-bit sums, and an unpacked count's 32 bits."""
    return tile_width * MAX_BINS * 4 * (n_lanes + 2)


@inline
def clear_histograms(state: TrainingState, n_jobs: int) -> None:
    """Zero the pool slots of the first `n_jobs` jobs."""
    histograms, index = state.booster.grower.histograms, get_grid_index() >> 5
    n_pieces = (histograms.shape[1] + CLEARED_PER_WARP - 1) // CLEARED_PER_WARP
    while index < n_jobs * n_pieces:
        job = np.uint32(index) // np.uint32(n_pieces)
        start = (index - job * n_pieces) * CLEARED_PER_WARP + 8 * get_lane_index()
        if start < histograms.shape[1]:
            store(histograms[state.job_slots[job]], start, splat(0, 8))
        index += get_grid_size() >> 5


@inline
def clear_root_histogram(state: TrainingState) -> None:
    histograms, index = state.booster.grower.histograms, 2 * get_grid_index()
    while index < histograms.shape[1]:
        store(histograms, index, splat(0, 2))
        index += 2 * get_grid_size()


@inline
def _add_four(
    state: TrainingState, histogram: np.ndarray, word: int, step: int, row_sums: Vector
) -> None:
    """Add a row to the bins that `word` holds, as steps `step` to `step + 3`."""
    size, all_lanes = state.tile_width * MAX_BINS, splat(True, 4)
    features = ((iota(np.uint32, 4) + step) ^ get_lane_index()) & (state.tile_width - 1)
    bins = (splat(np.uint32(word), 4) >> ((features & 3) << 3)) & 255
    cells = bins * state.tile_width + features
    for lane in range(2):
        value = get_element(row_sums, lane)
        low, high = splat(np.uint32(value), 4), splat(np.uint32(value >> 32), 4)
        before = atomic_add_elements(slice_from(histogram, 2 * lane * size), cells, all_lanes, low)
        high += convert(before + low < low, np.uint32)
        atomic_add_elements(slice_from(histogram, (2 * lane + 1) * size), cells, all_lanes, high)
    if state.booster.grower.gradients.hessian_lane:
        atomic_add_elements(
            slice_from(histogram, 4 * size), cells, all_lanes, splat(np.uint32(1), 4)
        )


@inline
def _add_sixteen(
    state: TrainingState, histogram: np.ndarray, words: Vector, step: int, row_sums: Vector
) -> None:
    first, second = get_element(words, 0), get_element(words, 1)
    third, fourth = get_element(words, 2), get_element(words, 3)
    if get_lane_index() & 4:
        first, second, third, fourth = second, first, fourth, third
    if get_lane_index() & 8:
        first, second, third, fourth = third, fourth, first, second
    _add_four(state, histogram, first, step, row_sums)
    _add_four(state, histogram, second, step + 4, row_sums)
    _add_four(state, histogram, third, step + 8, row_sums)
    _add_four(state, histogram, fourth, step + 12, row_sums)


@inline
def _load_row(state: TrainingState, tile: int, row: int) -> tuple[Vector, Vector, Vector]:
    """Return the bins of this thread's first and last 16 steps, and the gradient and hessian."""
    start = (tile * state.booster.grower.bins.n_rows + row) * (state.tile_width >> 2)
    half = (get_lane_index() & (state.tile_width - 16)) >> 2
    first_words = load(state.bin_words, start + half, 4)
    last_words = load(state.bin_words, start + (half ^ ((state.tile_width - 16) >> 2)), 4)
    return first_words, last_words, load(state.gradients, 2 * row, 2)


@inline
def _add_row(
    state: TrainingState, histogram: np.ndarray, row: tuple[Vector, Vector, Vector]
) -> None:
    gradients, (first_words, last_words, pair) = state.booster.grower.gradients, row
    gradient, hessian = get_element(pair, 0), get_element(pair, 1)
    if hessian < 0.0:
        return
    units = reduce_sum(quantize_hessians(splat(hessian, 1), gradients.hessian_scale))
    hessian_sum = units if gradients.hessian_lane else (units << gradients.hessian_shift) + 1
    row_sums = where(
        iota(np.int64, 2) == 0, hessian_sum, np.int64(gradient * gradients.gradient_scale)
    )
    _add_sixteen(state, histogram, first_words, 0, row_sums)
    if state.tile_width > 16:
        _add_sixteen(state, histogram, last_words, 16, row_sums)


@inline
def _get_row_index(state: TrainingState, index: int, stop: int, is_root: bool) -> int:
    index = min(index, stop - 1)
    return index if is_root else state.job_rows[index]


@inline
def _flush_histogram(state: TrainingState, histogram: np.ndarray, tile: int, slot: int) -> None:
    """Add the tile to the pool. A warp takes 4 bins of 8 features: whole memory sectors."""
    grower, width, thread = state.booster.grower, state.tile_width, get_thread_index()
    offset, first_lane = (thread >> 2) & (width - 1), grower.gradients.hessian_lane
    if tile * width + offset >= len(grower.bins.features):
        return
    column, size = grower.bins.features[tile * width + offset], width * MAX_BINS
    n_bins, sums = (
        (column.n_bins + 7) & -8,
        slice_from(grower.histograms[slot], column.bin_offset * (first_lane + 2)),
    )
    bin = (thread & 3) + 4 * (thread // (4 * width))
    while bin < n_bins:
        cell = bin * width + offset
        for lane in range(2):
            low, high = histogram[2 * lane * size + cell], histogram[(2 * lane + 1) * size + cell]
            if low | high:
                value = np.int64(low) | (np.int64(high) << 32)
                atomic_add(sums, (first_lane + lane) * n_bins + bin, value)
        if first_lane and histogram[4 * size + cell]:
            atomic_add(sums, bin, histogram[4 * size + cell])
        bin += get_block_size() // width


@inline
def _build_tile(
    state: TrainingState, tile: int, slot: int, start: int, stop: int, is_root: bool
) -> None:
    n_words = state.tile_width * MAX_BINS * (state.booster.grower.gradients.hessian_lane + 4)
    histogram, index = get_shared_array(np.uint32, 0, n_words), start + get_thread_index()
    # Each row is loaded one iteration before it is added, and its index two before.
    next_row = _load_row(state, tile, _get_row_index(state, index, stop, is_root))
    next_index = _get_row_index(state, index + get_block_size(), stop, is_root)
    for word in range(4 * get_thread_index(), n_words, 4 * get_block_size()):
        store(histogram, word, splat(np.uint32(0), 4))
    sync_block()
    while index < stop:
        row, next_row = next_row, _load_row(state, tile, next_index)
        next_index = _get_row_index(state, index + 2 * get_block_size(), stop, is_root)
        _add_row(state, histogram, row)
        index += get_block_size()
    sync_block()
    _flush_histogram(state, histogram, tile, slot)
    sync_block()


@inline
def build_histograms(state: TrainingState, n_jobs: int, is_root: bool) -> None:
    """The work lies in the order [job, tile, row], and each block takes an equal range of it."""
    costs, width = state.job_costs, state.tile_width
    n_tiles = (len(state.booster.grower.bins.features) + width - 1) // width
    block_cost = max(costs[n_jobs] * n_tiles // get_block_count() + 1, JOB_OVERHEAD)
    position = block_cost * get_block_index()
    end = min(position + block_cost, costs[n_jobs] * n_tiles)
    job = find_lower_bound(costs, 0, n_jobs, position // n_tiles + 1) - 1
    while position < end:
        cost, first_row = costs[job + 1] - costs[job], costs[job] - job * JOB_OVERHEAD
        tile, start = divmod(position - costs[job] * n_tiles, cost)
        stop = min(cost, start + end - position)
        if stop > JOB_OVERHEAD:
            rows = first_row + max(start - JOB_OVERHEAD, 0), first_row + stop - JOB_OVERHEAD
            _build_tile(state, tile, state.job_slots[job], rows[0], rows[1], is_root)
        position += stop - start
        job += tile == n_tiles - 1
