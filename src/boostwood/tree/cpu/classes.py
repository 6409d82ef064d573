"""One-hot sums for `search_features`, with a lane only for each class that is in the node.

Most nodes of a deep tree have two or three classes, however many the dataset has. So a node stores
only its count and weight, and its class sums live in the searching thread's scratch buffers.
"""

import numpy as np

from boostwood._jit.decorators import helper, inline
from boostwood._jit.shuffles import compute_prefix_sums, pack_mask
from boostwood._jit.vector import Vector, count_set_bits, load, slice_from, splat, store
from boostwood.tree.cpu.state import Grower, Scratch

FIRST_CLASS = 2  # the lane after the count and the weight
VALUE_ROW_STRIDE = 16  # prevents false sharing between the values of two threads


@helper
def find_classes(grower: Grower, scratch: Scratch, node: int, n: int, rank: int) -> None:
    """Set the values of `node`, and write each row's class and weight to `node_pairs`."""
    gradients = grower.gradients
    pairs = scratch.node_pairs
    weights = scratch.staged
    totals = scratch.totals
    current_node, bits, lane = grower.nodes[node], 0, FIRST_CLASS
    current_node.value_row = VALUE_ROW_STRIDE * rank
    for i in range(n):
        row = np.uint32(scratch.node_rows[i])
        label, weight = np.uint32(gradients.labels[row]), gradients.values[row, 1]
        pairs[2 * i], pairs[2 * i + 1] = label, weight
        weights[label] += weight
        bits |= weight
    for first in range(0, gradients.n_outputs, 8):
        present_classes = pack_mask(load(weights, first, 8) > 0)
        while present_classes:
            label, present_classes = (
                first + count_set_bits(~present_classes & (present_classes - 1)),
                present_classes & (present_classes - 1),
            )
            scratch.lane_classes[lane], totals[lane] = label, weights[label]
            grower.values[current_node.value_row, lane - FIRST_CLASS] = (
                weights[label] / current_node.weight
            )
            lane += 1
        store(weights, first, splat(0, 8))
    totals[0], totals[1] = grower.sums[node, 0], grower.sums[node, 1]
    current_node.n_outputs = lane - FIRST_CLASS
    scratch.count_mask = 0 if bits & gradients.count_mask else gradients.count_mask


@inline
def gather_entry_pairs(grower: Grower, scratch: Scratch, n: int) -> None:
    """Write the class and weight of the first `n` of `entry_rows` to `entry_pairs`."""
    for i in range(n):
        row = scratch.entry_rows[i]
        scratch.entry_pairs[2 * i] = grower.gradients.labels[row]
        scratch.entry_pairs[2 * i + 1] = grower.gradients.values[row, 1]


@helper
def sum_classes(
    scratch: Scratch, pairs: np.ndarray, slots: np.ndarray, n: int, n_classes: int, size: int
) -> None:
    """Write the prefix sums of `n` rows whose bins are `slots`.

    Integer weights leave their low bits zero, so the rows are counted there at no cost.
    """
    raw, prefix_sums, mask = scratch.raw, scratch.prefix_sums, scratch.count_mask
    by_class = slice_from(raw, size)  # after the counts
    for i in range(n):
        by_class[np.uint64(pairs[2 * i] * size + slots[i])] += pairs[2 * i + 1] + (mask & 1)
    for i in range(0 if mask else n):
        raw[slots[i]] += 1
    for bin in range(0, size, 8):
        all_sums = splat(0, 8)
        for lane in range(FIRST_CLASS, FIRST_CLASS + n_classes):
            class_sums = load(by_class, scratch.lane_classes[lane] * size + bin, 8)
            store(by_class, scratch.lane_classes[lane] * size + bin, splat(0, 8))
            _extend_prefix_sums(prefix_sums, lane * size, bin, class_sums & ~mask)
            all_sums += class_sums
        _extend_prefix_sums(prefix_sums, 0, bin, load(raw, bin, 8) + (all_sums & mask))
        _extend_prefix_sums(prefix_sums, size, bin, all_sums & ~mask)
        store(raw, bin, splat(0, 8))


@inline
def _extend_prefix_sums(prefix_sums: np.ndarray, start: int, bin: int, sums: Vector) -> None:
    before = splat(prefix_sums[start + bin - 1] if bin else 0, 8)
    store(prefix_sums, start + bin, compute_prefix_sums(sums, before, 1)[0])
