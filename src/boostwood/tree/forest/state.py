"""The state of one thread that grows a forest's trees.

A group is up to LANES of a node's sampled features, with one vector lane for each.
"""

from typing import Annotated

import numpy as np

from boostwood._jit.struct import (
    Bytes2D,
    Floats,
    Floats2D,
    Int32s,
    Int32s2D,
    Struct,
    allocate_aligned,
    create_array_type,
)
from boostwood._jit.vector import Vector
from boostwood.binning.binned_matrix import BinnedMatrix
from boostwood.data.types import Array
from boostwood.parallel.thread_pool import ThreadPool
from boostwood.tree.forest.keys import LANES, KeyMatrix
from boostwood.tree.params import TreeParams

CATEGORY_MASK, CATEGORY_STRIDE = 255, 256 + LANES
MISSING_LEFT, MISSING_RIGHT, NO_MISSING = range(3)  # the lowest bit is `missing_right`

WEIGHT, TARGET = range(2)
COUNT_BITS, MAX_COUNT = 16, 0xFFFF

# Nodes are created depth-first, so each depth's are created from left to right.
PENDING_NODE = np.dtype(
    [("seed", "i8")]
    + [(name, "i4") for name in ("start", "count", "depth", "depth_index")]  # of its rows; in depth
    + [(name, "i4") for name in ("left", "feature_index", "missing_left", "bitset_index")]
    + [(name, "i4") for name in ("threshold", "next_key")]  # the least key on the right, or MAX_KEY
)

Float32s = Annotated[np.ndarray, create_array_type(np.float32)]

Extent = tuple[Vector, Vector, Vector]
"""For each lane: the least key, the least one that is not missing, and the greatest."""


class ForestGrower(Struct):
    thread_pool: ThreadPool
    bins: BinnedMatrix
    params: TreeParams
    matrix: KeyMatrix
    # By row.
    row_values: Floats2D  # [row, WEIGHT or TARGET], scaled to at most 1, or the class index
    row_counts: Int32s  # the class index << COUNT_BITS, plus the weight, if `has_counts`
    leaves: Int32s
    n_classes: int  # 0 for regression
    row_order: Int32s  # by class, which partitioning preserves
    # The current tree.
    rows: Int32s  # grouped by node
    right_rows: Int32s
    nodes: Annotated[np.ndarray, create_array_type(PENDING_NODE)]
    stack: Int32s
    depth_sizes: Int32s
    bitsets: Bytes2D
    has_counts: bool = False
    n_nodes: int = 0
    n_bitsets: int = 0
    # The current node, by position in its rows. See `quantize_node`.
    float_weights: Floats
    deviations: Floats
    weights: Int32s
    values: Int32s
    outputs: Int32s  # to which each value is added; unset if there is one output
    means: Float32s  # by output
    output_sums: Int32s  # cumulative over the outputs
    n_outputs: int = 0
    weight_sum: int = 0
    # By position in `features`, whose first elements are the node's sample.
    features: Int32s
    gains: Float32s
    thresholds: Int32s
    missing_sides: Int32s
    # The current group. The first three are by [position in the node's rows, lane].
    keys: Int32s
    slots: Int32s
    short_keys: Annotated[np.ndarray, create_array_type(np.int16)]
    histogram: Int32s  # [slot, channel, lane]; all zero between groups
    side_sums: Int32s  # [output, lane]
    # Categorical features.
    is_categorical: Int32s  # [feature]; empty if there are none
    category_sums: Int32s2D  # [count, weight or output, category]; all zero between features
    prefix_sums: Int32s  # [output]
    # By position in `features`. A categorical feature's threshold is the last left rank.
    category_orders: Bytes2D  # the node's categories by rank
    category_counts: Int32s  # 0 if there are two, which are searched as numbers
    least_keys: Int32s
    greatest_keys: Int32s


def create_forest_grower(
    bins: BinnedMatrix,
    matrix: KeyMatrix,
    params: TreeParams,
    targets: Array,
    n_classes: int,
    row_order: Array,
    thread_pool: ThreadPool,
) -> ForestGrower:
    """Allocate all the memory that growth needs, once for any number of trees."""
    n_rows, n_features, n_outputs = bins.n_rows, len(bins.features), max(n_classes, 1)
    n_padded, n_sorted = n_rows + 2 * LANES, 0 if params.random_thresholds else n_rows + 2 * LANES
    n_slots = 0 if params.random_thresholds else int(bins.features["n_bins"].max())
    is_categorical = bins.features["categorical"].astype(np.int32)
    has_categories = bool(is_categorical.any())
    return ForestGrower(
        thread_pool=thread_pool,
        bins=bins,
        params=params,
        matrix=matrix,
        row_values=np.column_stack([np.empty(n_rows), targets]),
        row_counts=np.empty(n_rows, np.int32),
        leaves=np.empty(n_rows, np.int32),
        n_classes=n_classes,
        row_order=row_order,
        rows=np.zeros(n_padded, np.int32),
        right_rows=np.zeros(n_padded, np.int32),
        nodes=np.empty(2 * n_rows, PENDING_NODE),
        stack=np.empty(n_padded, np.int32),
        depth_sizes=np.empty(n_padded, np.int32),
        bitsets=np.empty((n_rows * has_categories, 32), np.uint8),
        float_weights=allocate_aligned(n_padded, np.float64),
        deviations=allocate_aligned(n_padded, np.float64),
        weights=allocate_aligned(n_padded, np.int32),
        values=allocate_aligned(n_padded, np.int32),
        outputs=allocate_aligned(n_padded, np.int32),
        means=allocate_aligned(n_outputs + 16, np.float32),
        output_sums=allocate_aligned(n_outputs + 16, np.int32),
        features=allocate_aligned(n_features + 16, np.int32),
        gains=allocate_aligned(n_features + 16, np.float32),
        thresholds=allocate_aligned(n_features + 16, np.int32),
        missing_sides=allocate_aligned(n_features + 16, np.int32),
        keys=allocate_aligned(n_padded * LANES, np.int32),
        slots=allocate_aligned(n_sorted * LANES, np.int32),
        short_keys=allocate_aligned(n_sorted * LANES, np.int16),
        histogram=allocate_aligned((n_slots + 1) * (n_outputs + 2) * LANES, np.int32),
        side_sums=allocate_aligned((n_outputs + 2) * LANES, np.int32),
        is_categorical=is_categorical[: n_features * has_categories],
        category_sums=np.zeros(((n_outputs + 2) * has_categories, CATEGORY_STRIDE), np.int32),
        prefix_sums=allocate_aligned(n_outputs + 16, np.int32),
        category_orders=np.empty((n_features * has_categories, CATEGORY_STRIDE), np.uint8),
        category_counts=allocate_aligned(n_features + 16, np.int32),
        least_keys=allocate_aligned(n_features + 16, np.int32),
        greatest_keys=allocate_aligned(n_features + 16, np.int32),
    )
