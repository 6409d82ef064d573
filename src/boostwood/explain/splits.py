"""The splits of a sum of trees in depth-first order, with the path statistics that SHAP needs.

A node's slot is twice its depth, plus 1 if it is a right child. So the nodes on the stack of a
depth-first traversal have distinct slots.
"""

from typing import Annotated, Literal

import numpy as np

from boostwood._jit.decorators import helper, kernel
from boostwood._jit.struct import (
    Bytes2D,
    Floats,
    Floats2D,
    Int32s,
    Int64s,
    Struct,
    create_array_type,
)
from boostwood.model.trees import LEAF, NODE, Trees

type Cover = Literal["count", "weight"]

NONE = -1
SPLIT = np.dtype(
    [
        ("threshold", "f8"),
        ("left_fraction", "f8"),  # Of the node's cover.
        ("path_fraction", "f8"),  # The product of the path's fractions at this feature above.
        ("used_index", "i4"),  # The feature's index in `used_features`.
        ("bitset_index", "i4"),
        ("slot", "i4"),
        ("previous_slot", "i4"),  # Where the path went at its last split on this feature, or NONE.
        ("n_path_features", "i4"),  # The distinct features on the path, including this one.
        ("left_leaf", "i4"),  # A row of `values`, or NONE if the child is a split.
        ("right_leaf", "i4"),
        ("missing_left", "?"),
    ],
    align=True,
)


class SplitTable(Struct):
    splits: Annotated[np.ndarray, create_array_type(SPLIT)]
    starts: Int64s  # The first split of each tree, followed by the split count.
    n_points: Int64s  # For each tree, the quadrature points that integrate its polynomials exactly.
    depth: int = 0  # The maximum number of splits on a path.
    used_features: Int64s
    used_indices: Int32s  # The inverse of `used_features`, with NONE for an unused feature.
    category_bitsets: Bytes2D
    values: Floats2D
    outputs: Int64s
    expected_value: Floats  # [output]: the expected sum of the trees when no feature is known.


class _TraversalState(Struct):
    nodes: Annotated[np.ndarray, create_array_type(NODE)]
    roots: Int64s
    cover: Floats
    players: Int64s  # [used feature]
    probabilities: Floats  # Of reaching each node when no feature is known.
    pending: Int64s  # The node in each slot.
    path: Int64s  # The split at each depth.


def get_split_table(trees: Trees, cover: Cover, players: np.ndarray | None = None) -> SplitTable:
    """Features with equal `players` are known or unknown together, so only the sum of their SHAP
    values is meaningful. By default each feature is a player."""
    if (key := ("splits", cover, players is None)) not in trees.predictor_cache:
        trees.predictor_cache[key] = _create_split_table(trees, cover, players)
    table: SplitTable = trees.predictor_cache[key]
    return table


def _create_split_table(trees: Trees, cover: Cover, players: np.ndarray | None) -> SplitTable:
    features, sizes = trees.nodes["feature_index"], np.diff(trees.roots)
    is_used = np.bincount(features + 1)[1:] > 0
    table = SplitTable(
        splits=np.empty(np.count_nonzero(features != LEAF), SPLIT),
        starts=np.concatenate([[0], np.cumsum(sizes // 2)]),
        n_points=np.ones(len(trees), np.int64),
        used_features=np.flatnonzero(is_used),
        used_indices=np.where(is_used, np.cumsum(is_used) - 1, NONE).astype(np.int32),
        category_bitsets=np.ascontiguousarray(trees.category_bitsets),
        values=np.ascontiguousarray(trees.values),
        outputs=np.ascontiguousarray(trees.outputs),
        expected_value=np.zeros(len(trees.init_score)),
    )
    state = _TraversalState(
        nodes=np.ascontiguousarray(trees.nodes),
        roots=np.ascontiguousarray(trees.roots),
        cover=np.maximum(trees.nodes[cover], 0.0, dtype=np.float64),
        players=table.used_features if players is None else players[table.used_features],
        probabilities=np.ones(len(features)),
        pending=np.empty(sizes.max(initial=0) + 2, np.int64),
        path=np.empty(sizes.max(initial=0), np.int64),
    )
    _fill_split_table(state, table)
    return table


@kernel
def _fill_split_table(state: _TraversalState, table: SplitTable) -> None:
    for tree in range(len(table.outputs)):
        root, index, slot = state.roots[tree], table.starts[tree], 1
        state.pending[slot] = root
        while slot > 0:
            node = state.pending[slot]
            if state.nodes[node].feature_index == LEAF:
                for k in range(table.values.shape[1]):
                    term = state.probabilities[node] * table.values[node, k]
                    table.expected_value[table.outputs[tree] + k] += term
                while slot > 1 and slot & 1:
                    slot = table.splits[state.path[(slot >> 1) - 1]].slot
                slot = slot + 1 if slot > 1 else 0
                continue
            _write_split(state, table, index, node, root + state.nodes[node].left, slot)
            _link_previous_split(state, table, index)
            n_points = (table.splits[index].n_path_features + 1) >> 1
            table.n_points[tree] = max(table.n_points[tree], n_points)
            table.depth = max(table.depth, (slot >> 1) + 1)
            index, slot = index + 1, (slot | 1) + 1


@helper
def _write_split(
    state: _TraversalState, table: SplitTable, index: int, node: int, left: int, slot: int
) -> None:
    source, split = state.nodes[node], table.splits[index]
    cover = state.cover[left] + state.cover[left + 1]
    split.left_fraction = state.cover[left] / cover if cover > 0 else 0.5
    split.threshold, split.missing_left = source.threshold, source.missing_left
    split.used_index = table.used_indices[source.feature_index]
    split.bitset_index, split.slot = source.bitset_index, slot
    split.left_leaf = left if state.nodes[left].feature_index == LEAF else NONE
    split.right_leaf = left + 1 if state.nodes[left + 1].feature_index == LEAF else NONE
    state.probabilities[left] = state.probabilities[node] * split.left_fraction
    state.probabilities[left + 1] = state.probabilities[node] * (1 - split.left_fraction)
    state.pending[(slot | 1) + 1], state.pending[(slot | 1) + 2] = left, left + 1
    state.path[slot >> 1] = index


@helper
def _link_previous_split(state: _TraversalState, table: SplitTable, index: int) -> None:
    """Find the nearest split above on the same player."""
    splits, split = table.splits, table.splits[index]
    depth = split.slot >> 1
    split.previous_slot, split.path_fraction = NONE, 1.0
    for above_depth in range(depth - 1, -1, -1):
        above = splits[state.path[above_depth]]
        if state.players[above.used_index] == state.players[split.used_index]:
            split.previous_slot = splits[state.path[above_depth + 1]].slot
            split.path_fraction = above.path_fraction * (
                1 - above.left_fraction if split.previous_slot & 1 else above.left_fraction
            )
            break
    split.n_path_features = split.previous_slot == NONE
    if depth:
        split.n_path_features += splits[state.path[depth - 1]].n_path_features
