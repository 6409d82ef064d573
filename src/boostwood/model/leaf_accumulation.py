"""The last stage of the bitvector predictor: adding each row's leaf value to a block's sums."""

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.shuffles import interleave_vectors, join_vectors, permute_lanes
from boostwood._jit.vector import (
    AVX512,
    Vector,
    load,
    reduce_sum,
    reinterpret,
    slice_from,
    store,
    where,
)
from boostwood.model.bit_planes import BLOCK_ROWS
from boostwood.model.bitvector_layout import PAGE_SLOTS, BitvectorLayout


@inline
def add_leaf_values(
    layout: BitvectorLayout, tree: int, slots: np.ndarray, block_sums: np.ndarray, n: int
) -> None:
    """Add to `block_sums`, which is by [output, row], or by [row, output] for vector leaves."""
    stride, first_page = layout.values.shape[1], layout.first_page[tree]
    values = slice_from(layout.values, layout.first_slot[tree] * stride)
    sums = slice_from(block_sums, layout.outputs[tree] * BLOCK_ROWS)
    if AVX512 and layout.first_page[tree + 1] > first_page:
        pages = slice_from(layout.pages, 4 * PAGE_SLOTS * first_page)
        n_pages = layout.first_page[tree + 1] - first_page
        for i in range(0, n, 32):
            store(sums, i, load(sums, i, 32) + _look_up_values(pages, n_pages, load(slots, i, 32)))
    elif stride == 1:
        for i in range(0, n, 4):
            gathered = join_vectors(_load_pair(values, slots, i), _load_pair(values, slots, i + 2))
            store(sums, i, load(sums, i, 4) + gathered)
    else:
        for i in range(n):
            for k in range(0, stride, 4):
                vector = load(values, slots[i] * stride + k, 4)
                store(block_sums, i * stride + k, load(block_sums, i * stride + k, 4) + vector)


@inline
def _load_pair(values: np.ndarray, slots: np.ndarray, index: int) -> Vector:
    """Return the values of two slots, which one load reads: loads limit the speed."""
    pair = reduce_sum(reinterpret(load(slots, index, 2), np.uint32))
    return join_vectors(load(values, pair & 0xFFFF, 1), load(values, pair >> 16, 1))


@inline
def _look_up_values(pages: np.ndarray, n_pages: int, slots: Vector) -> Vector:
    """Return the values of 32 slots. Each shuffle looks up one 16-bit word of all of them."""
    a, b = _look_up_word(pages, 0, 0, slots), _look_up_word(pages, 0, 1, slots)
    c, d = _look_up_word(pages, 0, 2, slots), _look_up_word(pages, 0, 3, slots)
    for page in range(1, n_pages):
        in_page = slots >= page * PAGE_SLOTS
        a = where(in_page, _look_up_word(pages, page, 0, slots), a)
        b = where(in_page, _look_up_word(pages, page, 1, slots), b)
        c = where(in_page, _look_up_word(pages, page, 2, slots), c)
        d = where(in_page, _look_up_word(pages, page, 3, slots), d)
    low = reinterpret(interleave_vectors(a, b), np.int32)
    high = reinterpret(interleave_vectors(c, d), np.int32)
    return reinterpret(interleave_vectors(low, high), np.float64)


@inline
def _look_up_word(pages: np.ndarray, page: int, word: int, slots: Vector) -> Vector:
    return permute_lanes(load(pages, (4 * page + word) * PAGE_SLOTS, PAGE_SLOTS), slots)
