"""The layout of trees for the bitvector predictor.

The thresholds of each feature form one or more groups, whose bins fit in a byte. The upper splits
of a tree become tests on bit masks. In large trees, the lower splits become traversal steps.

The last two tested depths may form a fringe: subtrees of three tests, which are evaluated in
registers. Each end of the upper tests then has four slots, even if it is a leaf.

The tests lead a row to a slot: a leaf, or a split from which it takes steps. A tree's first slots
are those that the tests end in, from left to right. Its deeper nodes follow.
"""

from typing import Annotated

import numpy as np

from boostwood._jit.decorators import inline, kernel
from boostwood._jit.native import allocate_local
from boostwood._jit.struct import (
    UNSET,
    Bytes,
    Floats2D,
    Int32s,
    Int64s,
    Int64s2D,
    Struct,
    allocate_aligned,
    create_array_type,
)
from boostwood._jit.vector import AVX512, slice_from
from boostwood.binning.layout import compute_offsets
from boostwood.binning.thresholds import (
    CATEGORICAL,
    MAX_UINT8_THRESHOLDS,
    BinThresholds,
    create_packed_thresholds,
)
from boostwood.model.bit_planes import BIN_STRIDE, WORDS
from boostwood.model.split_masks import MaskLayout, create_mask_layout
from boostwood.model.trees import LEAF, NO_BITSET, Trees

MAX_NODES = 8191  # In larger trees, testing every split costs more than traversal.
# The costs for one block, relative to an upper test. A fringe also pays for each upper end.
SUBTREE_COST, END_COST, STEP_COST, CATEGORICAL_STEP_COST = 1.5, 0.2, 115, 200
PAGE_SLOTS, MAX_PAGES = 64, 2  # Up to MAX_PAGES, a lookup in registers beats a gather.
EMPTY_BITSET, MISSING_BITSET, FIRST_BITSET = 0, 32, 64  # Offsets in `right_bitsets`.

# Loads limit the speed of a test, so its `operands` of `find_right_rows` are one word. So are the
# offsets of its `suffixes`: 16 bits each for its first end, its right child's first, and the next.
TEST = np.dtype([("operands", "i8"), ("suffixes", "i8")])
ROOT, LEFT, RIGHT, SUFFIX = range(4)  # The words of a subtree: three operands and an offset.
# A row moves to the slot (bias + bin) >> 8, so a bin above the threshold carries into the right
# child. It also goes right if its bin is in the slot's bitset of missing values or categories.
STEP = np.dtype([("bin_offset", "u4"), ("bias", "u4")])


class BitvectorLayout(Struct):
    thresholds: BinThresholds
    features: Int64s  # [group]
    first_group: Int64s  # For each feature up to the last used one, followed by the group count.
    masks: MaskLayout
    tests: Annotated[np.ndarray, create_array_type(TEST)]  # Those above the fringe.
    first_test: Int64s  # [tree]
    subtrees: Int64s2D  # Those of the fringe.
    first_subtree: Int64s  # [tree]
    first_slot: Int64s  # [tree]
    n_steps: Int64s  # [tree]
    steps: Annotated[np.ndarray, create_array_type(STEP)]  # [slot]
    bitset_offsets: Int32s  # [slot]
    has_categories: Bytes  # [tree]
    is_symmetric: Bytes  # [tree]; see `_find_symmetric_trees`
    max_tests: int
    row_work: int  # Roughly the nanoseconds that a row takes.
    outputs: Int64s
    right_bitsets: Bytes
    width: int
    values: Floats2D  # [slot, width], with vectors padded to a multiple of 4.
    # The values of small trees again, for lookup in registers: [page, 16-bit word, slot].
    pages: Annotated[np.ndarray, create_array_type(np.uint16)] = UNSET
    first_page: Int64s = UNSET


def create_bitvector_layout(trees: Trees) -> BitvectorLayout:
    """Return the layout of `trees`, none of which may exceed MAX_NODES nodes."""
    nodes, roots, width = trees.nodes, np.array(trees.roots), trees.values.shape[1]
    node_groups, node_codes, thresholds, features = _group_thresholds(nodes)
    splits = np.flatnonzero(nodes["left"])
    has_categories = np.logical_or.reduceat(nodes["bitset_index"] != NO_BITSET, roots[:-1])
    is_symmetric, right_bitsets = _find_symmetric_trees(trees), ~trees.category_bitsets
    plan = _choose_test_depths(splits, roots, has_categories)
    plan[:, is_symmetric] = np.outer([1, 0, 1, 0], np.diff(roots)[is_symmetric] // 2)
    n_tests, n_subtrees, n_tested, n_steps = plan
    first_test, first_subtree, first_tested = map(compute_offsets, plan[:3])
    shifts = np.repeat(splits.searchsorted(roots[:-1]) - first_tested[:-1], n_tested)
    tested = splits[np.arange(len(shifts)) + shifts]
    masks, operands = create_mask_layout(
        thresholds.counts, node_groups[tested], node_codes[tested], right_bitsets
    )
    n_ends = (n_tests + 1) * np.where(n_subtrees, 4, 1)
    first_slot = compute_offsets(n_ends + np.diff(roots) - 2 * n_tested - 1)
    n_slots = first_slot[-1]
    layout = BitvectorLayout(
        thresholds=thresholds,
        features=features,
        first_group=features.searchsorted(np.arange(features.max(initial=-1) + 2)),
        masks=masks,
        tests=np.empty(first_test[-1], TEST),
        first_test=first_test,
        subtrees=np.zeros((first_subtree[-1], 4), np.int64),
        first_subtree=first_subtree,
        first_slot=first_slot,
        n_steps=n_steps,
        steps=np.empty(n_slots, STEP),
        bitset_offsets=np.empty(n_slots, np.int32),
        has_categories=has_categories.view(np.uint8),
        is_symmetric=is_symmetric.view(np.uint8),
        max_tests=int(n_tests.max(initial=0)),
        row_work=len(features) + int((1 + width // 4 + n_tested / 160 + n_steps).sum()),
        outputs=np.ascontiguousarray(trees.outputs),
        right_bitsets=np.append(np.arange(FIRST_BITSET) == MISSING_BITSET, right_bitsets),
        width=width,
        values=np.zeros((n_slots, 1 if width == 1 else (width + 3) // 4 * 4)),
    )
    slot_nodes = np.zeros(n_slots, np.int64)
    _write_splits(layout, nodes, roots, node_groups, node_codes, operands, first_tested, slot_nodes)
    layout.values[:, :width] = trees.values.take(slot_nodes, axis=0)
    _write_pages(layout)
    return layout


def _find_symmetric_trees(trees: Trees) -> np.ndarray:
    """Return the mask of the complete trees that have one split for each depth, as CatBoost's."""
    sizes, features = np.diff(trees.roots), trees.nodes["feature_index"]
    candidates = np.flatnonzero((sizes > 3) & (sizes & (sizes + 1) == 0))
    roots = trees.roots[candidates]
    candidates = candidates[features[roots + 1] == features[roots + 2]]  # Most end here.
    is_symmetric = np.zeros(len(trees), bool)
    for size in np.unique(sizes[candidates]).tolist():
        group, indices = candidates[sizes[candidates] == size], np.arange(size // 2)
        first_at_depth = (1 << np.frexp(indices + 1)[1] - 1) - 1
        splits = trees.roots[group, None] + indices
        is_equal = trees.nodes["left"][splits] > 0
        for name in ("feature_index", "threshold", "missing_left", "bitset_index"):
            values = trees.nodes[name][splits]
            is_equal &= values == values[:, first_at_depth]
        is_symmetric[group] = is_equal.all(axis=1)
    return is_symmetric


def _write_pages(layout: BitvectorLayout) -> None:
    n_pages = -(-np.diff(layout.first_slot) // PAGE_SLOTS)
    n_pages *= (n_pages <= MAX_PAGES) & (AVX512 and layout.width == 1)
    layout.first_page = first_page = compute_offsets(n_pages)
    shifts = np.repeat(layout.first_slot[:-1] - PAGE_SLOTS * first_page[:-1], PAGE_SLOTS * n_pages)
    values = layout.values.take(np.arange(len(shifts)) + shifts, mode="clip")
    pages = allocate_aligned((first_page[-1], 4, PAGE_SLOTS), np.uint16)
    pages[:] = values.view(np.uint16).reshape(-1, PAGE_SLOTS, 4).transpose(0, 2, 1)
    layout.pages = pages.ravel()


def _group_thresholds(
    nodes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, BinThresholds, np.ndarray]:
    """Return each node's group and code, and each group's thresholds and feature.

    The codes are those of `create_mask_layout`.
    """
    splits = np.flatnonzero(nodes["feature_index"] != LEAF)
    splits = splits[nodes["threshold"][splits].argsort()]
    features = nodes["feature_index"][splits]
    keys = features.astype(np.min_scalar_type(features.max(initial=0)))  # Enables a radix sort.
    splits = splits[keys.argsort(kind="stable")]
    features, thresholds = nodes["feature_index"][splits], nodes["threshold"][splits]
    starts_feature = np.diff(features, prepend=-1) != 0
    is_distinct = starts_feature | (thresholds != np.roll(thresholds, 1))
    distinct, distinct_indices = splits[is_distinct], np.cumsum(is_distinct) - 1
    ranks = np.arange(len(distinct))
    ranks -= np.maximum.accumulate(ranks * starts_feature[is_distinct])
    ranks %= MAX_UINT8_THRESHOLDS
    groups, first_splits = np.cumsum(ranks == 0) - 1, distinct[ranks == 0]
    is_numeric = nodes["bitset_index"][first_splits] == NO_BITSET
    counts = np.where(is_numeric, np.bincount(groups), CATEGORICAL)
    node_groups, node_codes = np.zeros(len(nodes), np.int32), np.zeros(len(nodes), np.int32)
    node_groups[splits], node_codes[splits] = groups[distinct_indices], ranks[distinct_indices] + 2
    node_codes += ~nodes["missing_left"] * np.int32(256)
    node_codes = np.where(nodes["bitset_index"] == NO_BITSET, node_codes, nodes["bitset_index"])
    packed = create_packed_thresholds(counts, nodes["threshold"][distinct[is_numeric[groups]]])
    return node_groups, node_codes, packed, nodes["feature_index"][first_splits].astype(np.int64)


def _choose_test_depths(
    splits: np.ndarray, roots: np.ndarray, has_categories: np.ndarray
) -> np.ndarray:
    """Return each tree's cheapest counts of upper tests, subtrees, tested splits and steps."""
    first_split = splits.searchsorted(roots[:-1])
    step_costs = np.where(has_categories, CATEGORICAL_STEP_COST, STEP_COST)
    plans, best_costs = np.zeros((4, len(first_split)), np.int64), np.zeros(len(first_split))
    n_upper = n_middle = n_tested = np.zeros_like(first_split)  # The splits above three depths.
    while True:
        # The nodes down to a depth are the root and the children of the splits above it.
        n_next = splits.searchsorted(roots[:-1] + 2 * n_tested + 1) - first_split
        if not (is_deeper := n_next > n_tested).any():
            return plans
        n_upper, n_middle, n_tested = n_middle, n_tested, n_next
        plans[-1] += is_deeper  # The best plan so far takes one more step.
        best_costs += is_deeper * step_costs
        n_subtrees = n_middle - n_upper
        costs = n_upper + END_COST * (n_upper + 1) + SUBTREE_COST * n_subtrees
        has_fringe = (costs < n_tested) & (n_subtrees > 0)
        costs = np.where(has_fringe, costs, n_tested)
        n_tests = np.where(has_fringe, n_upper, n_tested)
        is_best = is_deeper & (costs < best_costs)
        np.copyto(plans, [n_tests, n_subtrees * has_fringe, n_tested, 0 * n_tested], where=is_best)
        np.copyto(best_costs, costs, where=is_best)


@kernel
def _write_splits(
    layout: BitvectorLayout,
    nodes: np.ndarray,
    roots: np.ndarray,
    node_groups: np.ndarray,
    node_codes: np.ndarray,
    operands: np.ndarray,
    first_tested: np.ndarray,
    slot_nodes: np.ndarray,
) -> None:
    """Fill in the tests, subtrees and steps of `layout`, and each slot's node in `slot_nodes`."""
    # For each node: the count of the upper ends below it, its first slot, and in the fringe the
    # index of its word in `subtrees`.
    n_ends, slots = allocate_local(np.int32, MAX_NODES), allocate_local(np.int32, MAX_NODES)
    words = allocate_local(np.int32, MAX_NODES)
    for tree in range(len(roots) - 1):
        root, n_tests = roots[tree], layout.first_test[tree + 1] - layout.first_test[tree]
        subtrees = slice_from(layout.subtrees, 4 * layout.first_subtree[tree])
        shift = 2 * (layout.first_subtree[tree + 1] > layout.first_subtree[tree])
        n_tested = first_tested[tree + 1] - first_tested[tree]
        slot_shift = (n_tests + 1 << shift) - 2 * n_tested - 1  # From a deeper node to its slot.
        for i in range(2 * n_tests, -1, -1):
            left = nodes[root + i].left
            n_ends[i] = n_ends[left] + n_ends[left + 1] if 0 < left < 2 * n_tests else 1
        slots[0] = 0
        for i in range(roots[tree + 1] - root):
            left, first = nodes[root + i].left, slots[i] if i <= 2 * n_tested else i + slot_shift
            index = left >> 1  # Among the tree's splits.
            if left == 0 or index >= n_tested:
                slot_nodes[layout.first_slot[tree] + first] = root + i
                child, group = left + slot_shift if left else first, node_groups[root + i]
                slot, code = layout.first_slot[tree] + first, node_codes[root + i]
                _write_step(layout, slot, child, nodes[root + i], group, code)
                continue
            if index < n_tests:
                test, end = layout.tests[layout.first_test[tree] + index], first >> shift
                test.operands = operands[first_tested[tree] + index]
                test.suffixes = (end | end + n_ends[left] << 16 | end + n_ends[i] << 32) * WORDS
                n_left = n_ends[left] << shift
            elif i <= 2 * n_tests:
                start, n_left = 4 * (index - n_tests), 2
                subtrees[start + ROOT] = operands[first_tested[tree] + index]
                subtrees[start + SUFFIX] = (first >> shift) * WORDS
                words[left], words[left + 1] = start + LEFT, start + RIGHT
            else:
                subtrees[words[i]], n_left = operands[first_tested[tree] + index], 1
            slots[left], slots[left + 1] = first, first + n_left


@inline
def _write_step(
    layout: BitvectorLayout, slot: int, child: int, node: np.record, group: int, code: int
) -> None:
    """Write the step from `slot` to the tree's slot `child`, which for a leaf is its own."""
    step, offset = layout.steps[slot], EMPTY_BITSET
    step.bin_offset, step.bias = group * BIN_STRIDE, child << 8
    if node.bitset_index != NO_BITSET:
        offset = FIRST_BITSET + 32 * code
    elif node.left:
        step.bias += 256 - (code & 255)
        offset = MISSING_BITSET * (code >> 8)
    layout.bitset_offsets[slot] = offset
