"""Prediction for many rows: each split is tested on a block of 512 rows, with one bit for each.

Rows are binned by the model's own thresholds, and the bins become masks (`split_masks.py`).

Number a tree's leaves from left to right, and let the suffix mask S(i) be the rows that reach leaf
i or a later one. A split over the leaves `first` to `end` gives S(middle) = right & S(first) |
S(end). Bit b of a row's leaf index is the parity of S at the multiples of 2**b.

The last two tested depths of a dense tree need no suffix masks: each of their subtrees takes the
rows S(i) ^ S(i + 1), and adds two low bits to their leaf index.

A depth with hundreds of splits is cheaper to traverse. The tests then stop above it.
"""

import numpy as np

from boostwood._jit.decorators import helper, inline, kernel
from boostwood._jit.native import (
    allocate_local,
    atomic_load,
    call_address,
    compare_and_swap,
    get_address,
    prevent_vectorization,
)
from boostwood._jit.struct import Floats, Floats2D, Int64s2D, Struct, allocate_aligned
from boostwood._jit.vector import (
    Vector,
    convert,
    load,
    reinterpret,
    slice_from,
    splat,
    store,
)
from boostwood.binning.dense import SHIFT, START, STOP, DenseBinning, bin_dense_rows
from boostwood.binning.thresholds import find_bin
from boostwood.data.matrix_view import MatrixView, read_dense_value
from boostwood.model.bit_planes import BIN_STRIDE, BLOCK_ROWS, MASK_BYTES, WORDS, transpose_bits
from boostwood.model.bitvector_layout import (
    LEFT,
    RIGHT,
    ROOT,
    SUFFIX,
    BitvectorLayout,
    create_bitvector_layout,
)
from boostwood.model.leaf_accumulation import add_leaf_values
from boostwood.model.split_masks import build_masks, find_right_rows
from boostwood.model.trees import Trees
from boostwood.parallel.mapping import resolve_thread_count
from boostwood.parallel.thread_pool import (
    ThreadPool,
    compile_step,
    create_thread_pool,
    run_row_ranges,
)

WORK_PER_THREAD = 120_000  # In units of `row_work`.
N_CURSORS = 4  # More would not fit in the registers.
INDEX_PLANE_BYTES = 16 * MASK_BYTES  # A leaf index has 16 bits.
_NO_TABLE, _NO_POOL = MatrixView.create_partial(), ThreadPool.create_partial()
_NO_SUMS = np.empty((0, 0))


class BitvectorState(Struct):
    layout: BitvectorLayout
    thread_pool: ThreadPool
    binning: DenseBinning  # Its `out` has the bins of a block for each thread.
    binning_address: int  # Of `bin_dense_rows`.
    init_score: Floats
    sums: Floats2D
    # One row for each thread.
    masks: Int64s2D
    suffix_masks: Int64s2D
    block_sums: Floats2D
    next_rows: Int64s2D  # The first row of its range that no thread has claimed, and padding.


def predict_by_bitvectors(
    trees: Trees, table: MatrixView, sums: np.ndarray, n_jobs: int | None
) -> None:
    """Write the sums of `trees` to `sums`. Vector leaves must have a value for every output."""
    layout, idle_states = trees.get_cached(create_bitvector_layout), trees.get_cached(_create_store)
    n_threads = resolve_thread_count(n_jobs, table.n_rows * layout.row_work / WORK_PER_THREAD)
    with create_thread_pool(n_threads) as thread_pool:
        state = idle_states.pop(n_threads, None) or _create_state(trees, layout, n_threads)
        state.thread_pool = state.binning.thread_pool = thread_pool
        state.binning.matrix, state.sums, state.next_rows[:] = table, sums, 0
        run_row_ranges(thread_pool, _predict_blocks, state, table.n_rows, layout.row_work)
    state.binning.matrix, state.sums = _NO_TABLE, _NO_SUMS  # The state must not keep these alive.
    state.thread_pool = state.binning.thread_pool = _NO_POOL
    idle_states.clear()
    idle_states[n_threads] = state


def _create_store(_: Trees) -> dict[int, BitvectorState]:
    """Return a store for the last call's state, by thread count. A new one takes 0.1 ms."""
    return {}


def _create_state(trees: Trees, layout: BitvectorLayout, n_threads: int) -> BitvectorState:
    bins_size, n_outputs = BIN_STRIDE * len(layout.features), len(trees.init_score)
    binning = DenseBinning.create_partial(
        thresholds=layout.thresholds,
        columns=layout.features,
        offsets=np.arange(0, bins_size, BIN_STRIDE),
        out=allocate_aligned(n_threads * bins_size, np.uint8, is_zeroed=False),
        blocks=np.empty((n_threads, 16), np.int64),  # The padding prevents false sharing.
    )
    return BitvectorState.create_partial(
        layout=layout,
        binning=binning,
        binning_address=compile_step(bin_dense_rows, DenseBinning),
        init_score=np.ascontiguousarray(trees.init_score),
        masks=allocate_aligned((n_threads, layout.masks.size), is_zeroed=False),
        suffix_masks=allocate_aligned((n_threads, WORDS * (layout.max_tests + 2)), is_zeroed=False),
        block_sums=allocate_aligned((n_threads, BLOCK_ROWS * (n_outputs + 3)), np.float64),
        next_rows=np.empty((n_threads, 16), np.int64),
    )


@kernel
def _predict_blocks(state: BitvectorState, rank: int) -> None:
    layout, binning = state.layout, state.binning
    first_bin = rank * BIN_STRIDE * len(layout.features)
    bins, block = slice_from(binning.out, first_bin), binning.blocks[rank]
    masks, suffixes = state.masks[rank], state.suffix_masks[rank]
    block_sums, padded_width = state.block_sums[rank], layout.values.shape[1]
    row_stride, output_stride = (1, BLOCK_ROWS) if layout.width == 1 else (padded_width, 1)
    slots = allocate_local(np.uint16, BLOCK_ROWS)
    while True:
        start, n = _claim_block(state, rank)
        if n == 0:
            return
        if binning.matrix.is_sparse:
            _bin_sparse_block(layout, binning.matrix, start, n, bins)
        else:
            block[START], block[STOP], block[SHIFT] = start, start + n, first_bin - start
            call_address(state.binning_address, get_address(binning), rank)
        high_filter = build_masks(layout.masks, bins, masks)
        has_missing = high_filter >= layout.masks.copy_offset
        for k in range(len(state.init_score)):
            for i in range(n):
                block_sums[i * row_stride + k * output_stride] = state.init_score[k]
        for tree in range(len(layout.outputs)):
            is_numeric = not (has_missing or layout.has_categories[tree])
            _find_slots(layout, tree, masks, high_filter, suffixes, slots)
            _traverse_lower_splits(layout, tree, bins, n, slots, is_numeric)
            add_leaf_values(layout, tree, slots, block_sums, n)
        for k in range(len(state.init_score)):
            for i in range(n):
                state.sums[start + i, k] = block_sums[i * row_stride + k * output_stride]


@inline
def _claim_block(state: BitvectorState, rank: int) -> tuple[int, int]:
    """Return the start and size of a block of `rank`'s range, or else of a slower thread's."""
    bounds, owner, n_finished = state.thread_pool.row_bounds, rank, 0
    while n_finished < len(state.next_rows):
        next_row = atomic_load(state.next_rows[owner], 0)
        start = max(next_row, bounds[owner])
        stop = min(start + BLOCK_ROWS, bounds[owner + 1])
        if start >= stop:
            owner, n_finished = (owner + 1) * (owner + 1 < len(state.next_rows)), n_finished + 1
        elif compare_and_swap(state.next_rows[owner], 0, next_row, stop):
            return start, stop - start
    return 0, 0


@inline
def _bin_sparse_block(
    layout: BitvectorLayout, table: MatrixView, start: int, n: int, bins: np.ndarray
) -> None:
    for j in range(len(layout.features)):
        zero_bin = np.uint8(find_bin(layout.thresholds, j, 0.0))
        store(bins, j * BIN_STRIDE, splat(zero_bin, BLOCK_ROWS))
    for i in range(n):
        for entry in range(table.row_start[start + i], table.row_start[start + i + 1]):
            feature = min(table.entry_column[entry], len(layout.first_group) - 1)
            next_feature = min(feature + 1, len(layout.first_group) - 1)
            for j in range(layout.first_group[feature], layout.first_group[next_feature]):
                x = read_dense_value(table, entry, 0)
                bins[j * BIN_STRIDE + i] = find_bin(layout.thresholds, j, x)


@helper
def _find_slots(
    layout: BitvectorLayout,
    tree: int,
    masks: np.ndarray,
    high_filter: int,
    suffixes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the slot in which the tests of `tree` end, for each row."""
    planes = allocate_local(np.uint8, INDEX_PLANE_BYTES)  # One mask for each bit of the slots.
    tests = layout.tests[layout.first_test[tree] : layout.first_test[tree + 1]]
    subtrees = range(layout.first_subtree[tree], layout.first_subtree[tree + 1])
    n_ends, n_low_planes = len(tests) + 1, 2 * (subtrees.stop > subtrees.start)
    n_planes = 16 if n_ends << n_low_planes > 256 else 8
    if layout.is_symmetric[tree]:  # The test at a depth is one bit of the slot.
        for bit in range(n_planes):
            index = (n_ends >> bit + 1) - 1
            operands = tests[index].operands if index >= 0 else 0
            _store_plane(planes, bit, find_right_rows(masks, operands, high_filter))
    else:
        _compute_suffix_masks(tests, masks, high_filter, suffixes)
        _test_subtrees(layout.subtrees, subtrees, masks, high_filter, suffixes, planes)
        upper_planes = slice_from(planes, n_low_planes * MASK_BYTES)
        _compute_end_planes(suffixes, n_ends, n_planes - n_low_planes, upper_planes)
    transpose_bits(planes, planes)
    for i in range(0, BLOCK_ROWS, 32):
        store(out, i, convert(load(planes, i, 32), np.uint16))
    if n_planes > 8:
        transpose_bits(slice_from(planes, BLOCK_ROWS), planes)
        for i in range(0, BLOCK_ROWS, 32):
            store(out, i, load(out, i, 32) | convert(load(planes, i, 32), np.uint16) << 8)


@inline
def _store_plane(planes: np.ndarray, bit: int, mask: Vector) -> None:
    store(planes, bit * MASK_BYTES, reinterpret(mask, np.uint8))


@inline
def _compute_suffix_masks(
    tests: np.ndarray, masks: np.ndarray, high_filter: int, suffixes: np.ndarray
) -> None:
    store(suffixes, 0, splat(-1, WORDS))
    store(suffixes, (len(tests) + 1) * WORDS, splat(0, WORDS))
    for i in range(len(tests)):
        right, offsets = find_right_rows(masks, tests[i].operands, high_filter), tests[i].suffixes
        first, middle, end = offsets & 0xFFFF, offsets >> 16 & 0xFFFF, offsets >> 32
        store(suffixes, middle, right & load(suffixes, first, WORDS) | load(suffixes, end, WORDS))


@inline
def _test_subtrees(
    subtrees: np.ndarray,
    indices: range,
    masks: np.ndarray,
    high_filter: int,
    suffixes: np.ndarray,
    planes: np.ndarray,
) -> None:
    """Write the planes of the slots' low two bits."""
    first_turns = second_turns = splat(0, WORDS)
    for i in indices:
        words, ends = slice_from(subtrees, 4 * i), slice_from(suffixes, subtrees[i, SUFFIX])
        rows = load(ends, 0, WORDS) ^ load(ends, WORDS, WORDS)
        right = rows & find_right_rows(masks, words[ROOT], high_filter)
        first_turns |= right
        second_turns |= (rows ^ right) & find_right_rows(masks, words[LEFT], high_filter) | (
            right & find_right_rows(masks, words[RIGHT], high_filter)
        )
    _store_plane(planes, 0, second_turns)
    _store_plane(planes, 1, first_turns)


@inline
def _compute_end_planes(
    suffixes: np.ndarray, n_ends: int, n_planes: int, planes: np.ndarray
) -> None:
    parity = splat(0, WORDS)
    for bit in range(n_planes - 1, -1, -1):
        offset, stride, end = WORDS << bit, 2 * WORDS << bit, n_ends * WORDS
        while offset < end:  # Unrolled by two. S(end) is empty.
            next_offset = min(offset + stride, end)
            parity ^= load(suffixes, offset, WORDS) ^ load(suffixes, next_offset, WORDS)
            offset += 2 * stride
        _store_plane(planes, bit, parity)


@helper
def _traverse_lower_splits(
    layout: BitvectorLayout,
    tree: int,
    bins: np.ndarray,
    n: int,
    slots: np.ndarray,
    is_numeric: bool,
) -> None:
    if is_numeric:  # Constant arguments specialize the loop.
        _take_steps(layout, tree, bins, n, slots, False)
    else:
        _take_steps(layout, tree, bins, n, slots, True)


@inline
def _take_steps(
    layout: BitvectorLayout,
    tree: int,
    bins: np.ndarray,
    n: int,
    slots: np.ndarray,
    uses_bitsets: bool,
) -> None:
    """Advance a few rows at a time, so that their slots stay in registers."""
    steps, bitsets = layout.steps[layout.first_slot[tree] :], layout.right_bitsets
    bitset_offsets = layout.bitset_offsets[layout.first_slot[tree] :]
    cursors, n_steps = allocate_local(np.uint64, N_CURSORS), layout.n_steps[tree]
    for first in range(0, n if n_steps else 0, N_CURSORS):
        row_bins = slice_from(bins, first)
        for i in range(N_CURSORS):
            cursors[i] = slots[first + i]
        for _ in range(n_steps):
            for i in range(N_CURSORS):
                step = steps[cursors[i]]
                bin = np.int64(row_bins[step.bin_offset + i])
                child = np.int64(np.uint32(step.bias + bin) >> 8)
                if uses_bitsets:
                    word = bitsets[bitset_offsets[cursors[i]] + (bin >> 3)]
                    child += word >> (bin & 7) & 1
                cursors[i] = child
                prevent_vectorization()
        for i in range(N_CURSORS):
            slots[first + i] = cursors[i]
            prevent_vectorization()
