"""The argument of the training kernel: the `BoosterState`, and the arrays that only a GPU needs.

The trees of one launch lie one after another in the grower's node arrays. A batch is the set of
nodes that are split together, and a job is a new node whose histogram is built from its rows.
"""

from typing import Annotated

import numpy as np

from boostwood._jit.struct import (
    UNSET,
    Bytes2D,
    Floats,
    Int32s,
    Int64s,
    Int64s2D,
    Struct,
    create_array_type,
)
from boostwood.boosting.state import BoosterState
from boostwood.tree.cpu.state import SPLIT

Words = Annotated[np.ndarray, create_array_type(np.uint32)]

MAX_BINS = 256  # of a feature, with the bin of missing values
JOB_OVERHEAD = 1024  # the cost of flushing a histogram from shared memory, in rows

# How leaf values are computed.
NEWTON_LEAVES, QUANTILE_LEAVES, VECTOR_LEAVES = range(3)

# Indices into `TrainingState.control`. JOB_TOTALS holds (job count << 32) + their row count.
N_PARENTS, JOB_TOTALS, N_LEAVES, MAX_GRADIENT, MAX_HESSIAN, LOSSES_VALID = range(6)
N_TREES, N_NODES, HAS_DIVERGED, CONTROL_SIZE = range(6, 10)


class TrainingState(Struct):
    booster: BoosterState
    control: Int64s  # the scalars that all threads share
    leaf_method: int
    measures_loss: bool
    shared_bytes: int
    scratch_bytes: int  # of shared memory for one warp's split search
    max_tree_nodes: int  # with those of speculative splits
    # The trees of this launch, as iteration * trees per iteration + output.
    first_tree: int = 0
    last_tree: int = 0
    tree_roots: Int64s  # the root node of each
    # By row. `grower.bins.row_major` holds the bins by [tile, row, feature in the tile].
    tile_width: int
    bin_words: Words  # the same memory
    gradients: Floats  # the weighted negative gradient, then the hessian or -1 if out of bag
    row_nodes: Int32s  # 2 * the row's node, + 1 if it is out of bag
    job_rows: Int32s  # the in-bag rows of each job in turn, in any order
    # By node.
    split_features: Int32s  # 1 + the feature, or 0 in a leaf
    left_children: Int32s
    left_bin_words: Words  # `splits.left_categories`, which is set for numeric splits too
    job_indices: Int32s  # or NONE
    leaf_nodes: Int32s  # the leaf of the finished tree that holds the node's rows
    leaf_indices: Int32s  # consecutive, in any order
    ranks: Int32s  # how many splits best-first growth makes before this one
    queue_ranks: Int32s  # how many of those are not made yet
    priorities: Floats  # the least gain on the path from the root, or -inf without a split
    # By job.
    job_slots: Int32s  # in `grower.histograms`
    job_cursors: Int32s  # the next free index of `job_rows`
    job_costs: Int64s  # the rows before it, plus JOB_OVERHEAD for each job before it
    # The best split by [new node, feature], flattened.
    candidate_splits: Annotated[np.ndarray, create_array_type(SPLIT)]
    candidate_sums: Int64s2D
    candidate_categories: Bytes2D
    # By leaf index, unless `leaf_method` is NEWTON_LEAVES.
    leaf_sums: Int64s = UNSET  # all zero between uses
    leaf_searches: Int64s2D = UNSET
    weight_scale: float = 1.0  # a power of two that makes every row's weight an integer
