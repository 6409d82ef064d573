"""The state that the kernels share while a tree grows.

Sums, values and gains are in the integer units of `QuantizedGradients` until `unscale_node`. A raw
histogram is by [bin, lane]. Split search reads its prefix sums, by [lane, bin].
"""

from typing import Annotated

import numpy as np

from boostwood._jit.struct import (
    UNSET,
    Bytes,
    Bytes2D,
    Floats,
    Floats2D,
    Int32s,
    Int32s2D,
    Int64s,
    Int64s2D,
    Struct,
    create_array_type,
)
from boostwood.binning.binned_matrix import BinnedMatrix
from boostwood.parallel.thread_pool import ThreadPool
from boostwood.tree.cpu.gradients import QuantizedGradients, Shard
from boostwood.tree.params import TreeParams

NONE = -1

PrefixSums = tuple[np.ndarray, int, int]
"""Prefix sums by [lane, bin]: their array, their offset, and their bin count, a multiple of 8."""

NODE = np.dtype(
    [
        ("count", "i8"),
        ("weight", "f8"),  # the hessian sum, plus l2 until `unscale_node`
        ("seed", "i8"),  # depends only on the tree's seed and the path from the root
        ("lower", "f8"),  # the bounds that monotonic constraints put on the value
        ("upper", "f8"),
        ("parent", "i4"),
        ("left", "i4"),  # 0 in a leaf; the right child is `left + 1`
        ("depth", "i4"),
        ("slot", "i4"),  # in `Grower.histograms`, or NONE
        ("n_outputs", "i4"),  # on which its split is searched
        ("value_row", "i4"),  # in `Grower.values`, valid during the search
    ]
)
SPLIT = np.dtype(
    [
        ("gain", "f8"),
        ("penalty", "f8"),  # of a categorical split; subtracted from `gain` until `unscale_node`
        ("variance", "f8"),  # of the node's gradients; negative until a penalty needs it
        ("threshold", "f8"),  # NaN until the node is split
        ("feature_index", "i4"),  # NONE without a split
        ("bin_threshold", "i4"),  # the last non-empty bin on the left
        ("next_bin", "i4"),  # the first non-empty bin on the right; 0 if only missing values are
        ("missing_left", "i4"),
    ]
)
# The histogram of `built` comes from its rows, and that of its sibling `subtracted`, unless NONE,
# from their parent's. The threads from `first_rank` up to `last_rank` divide the rows; if there are
# none, threads divide the features. `first_row` is the row count of the earlier divided jobs.
JOB = np.dtype(
    [(name, "i4") for name in ("built", "subtracted", "first_rank", "last_rank")]
    + [("first_row", "i8")]
)
# Features whose histograms are built in one pass: ranges of `bins.feature_order`, of a row's bytes
# and of raw bins. A narrow panel is read from `bins.column_major`, where it fits in the cache.
PANEL = np.dtype(
    [(end + unit, "i8") for unit in ("", "_byte", "_raw") for end in ("first", "last")]
    + [("is_narrow", "i8")]
)
Panels = Annotated[np.ndarray, create_array_type(PANEL)]


class Splits(Struct):
    records: Annotated[np.ndarray, create_array_type(SPLIT)]
    left_sums: Int64s2D
    left_categories: Bytes2D  # a bitset of the bins of a categorical feature


class Scratch(Struct):
    """One thread's scratch buffers. A pair is a row's two words of `QuantizedGradients.values`."""

    best_splits: Splits  # by batch index: 2 * job for `built`, 2 * job + 1 for `subtracted`
    raw: Int64s  # a panel's raw histogram; all zero between steps
    partial_histogram: Int64s  # of this thread's rows of a job that another thread started
    staged: Int64s  # one feature's raw histogram; all zero between steps
    block_rows: Int32s  # a node's row indices from several shards
    block_bins: Bytes  # the gathered bins of a block of rows
    block_pairs: Int64s
    prefix_sums: Int64s  # of one feature, for a node without a histogram slot
    sorted_sums: Int64s  # the prefix sums of the categories in sorted order
    means: Floats  # by category
    keys: Int64s  # the sort key of each category
    squares: Floats  # the sum of squared residuals of each output
    order: Int64s  # each category's bin, then from RARE + 1 on the categories by rank
    row_bins: Bytes  # a sparse feature in dense form; all zero between steps
    # Only for `search_features`.
    features: Int32s2D = UNSET  # a permutation of the features, and the swaps that made it
    occupied: Int64s = UNSET  # a bitmap of the node's non-empty bins
    node_rows: Int32s = UNSET
    node_pairs: Int64s = UNSET  # if one-hot, each row's class and weight
    entry_rows: Int32s = UNSET  # the node's rows that a sparse feature stores
    entry_pairs: Int64s = UNSET
    lane_classes: Int64s = UNSET  # the class of each of the node's lanes
    totals: Int64s = UNSET  # the sum of each of those lanes
    count_mask: int = 0  # the gradients' mask if no weight in the node uses those bits, else 0
    node_bins: Int32s = UNSET
    ranks: Int32s = UNSET  # of `node_bins`
    row_mask: Bytes = UNSET  # the node's rows, if there are sparse features


class Grower(Struct):
    thread_pool: ThreadPool
    bins: BinnedMatrix
    gradients: QuantizedGradients
    params: TreeParams
    shards: list[Shard]
    scratch: list[Scratch]
    # The current tree.
    nodes: Annotated[np.ndarray, create_array_type(NODE)]
    sums: Int64s2D
    values: Floats2D
    splits: Splits
    n_outputs: int  # of a new node; 0 if the search determines the node's classes
    frontier: Int32s  # a heap of the leaves that have a candidate split
    n_nodes: int = 0
    n_queued: int = 0
    n_leaves: int = 0  # in leaf-wise growth, from the accepted splits only
    n_speculative_splits: int = 0  # made but not accepted
    max_speculative_splits: int
    splits_per_speculation: int  # the new splits assumed to follow from each speculative one
    saved_frontier: Int32s  # a copy of `frontier`
    # The current batch.
    parents: Int32s
    jobs: Annotated[np.ndarray, create_array_type(JOB)]
    feature_masks: Bytes2D  # by [batch index, feature]; empty if all features are always allowed
    n_parents: int = 0
    n_jobs: int = 0
    n_divided_rows: int = 0  # in the jobs whose rows are divided between threads
    n_dividing_threads: int = 0
    job_histograms: Int64s2D = UNSET  # the raw histogram of each divided job's first thread
    min_divided_rows: int = 0  # of a job
    rows_per_thread: int = 0  # that justify merging one more partial histogram
    # The cache for histogram subtraction: prefix sums by [slot, (feature, lane, bin)].
    histograms: Int64s2D = UNSET
    free_slots: Int32s = UNSET
    n_free: int = 0
    min_cached_rows: int = 0  # for a smaller node, building both children's histograms is faster
    panels: Panels = UNSET
    wide_panels: Panels = UNSET  # the dense features in as few panels as possible
    # The bins at which a thread evaluates a vector of thresholds. GPU threads interleave.
    first_bin: int = 0
    bin_step: int = 8
    # `params` in the integer units of the current tree.
    l1: float = 0.0
    l2: float = 0.0
    min_child_weight: float = 0.0
    min_split_gain: float = 0.0
    fixed_penalty: float = 0.0
    # The addresses of compiled functions.
    histogram_step: int = 0
    search_step: int = 0
    partition_step: int = 0
    rollback_address: int = 0
    merge_step: int = 0
