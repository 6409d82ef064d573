"""Allocating the training kernel's arrays, sized once for any number of trees."""

import numpy as np

from boostwood.binning.layout import pad_array_length
from boostwood.boosting.cuda.binning import DeviceBins
from boostwood.boosting.cuda.device import get_device, view_flat
from boostwood.boosting.cuda.growth import SPECULATION
from boostwood.boosting.cuda.histograms import count_histogram_bytes
from boostwood.boosting.cuda.leaves import MAX_DIGIT_BITS, MIN_DIGIT_BITS, SEARCH_SIZE
from boostwood.boosting.cuda.search import count_scratch_bytes
from boostwood.boosting.cuda.state import (
    CONTROL_SIZE,
    QUANTILE_LEAVES,
    VECTOR_LEAVES,
    TrainingState,
)
from boostwood.boosting.state import BoosterState
from boostwood.tree.cpu.gradients import QuantizedGradients
from boostwood.tree.cpu.state import NODE, SPLIT, Grower, Splits
from boostwood.tree.cpu.tree_buffer import TreeBuffer
from boostwood.tree.cpu.workspace import bound_leaf_count
from boostwood.tree.params import UNLIMITED, TreeParams

NODES_PER_LAUNCH = 6144  # beyond one tree's most; each launch costs a round trip to the host
MIN_SLOTS, MAX_SLOTS = 16, 1024  # a batch splits half as many nodes
MAX_SHARED_BYTES = 163 << 10  # more would leave too little of the L1 cache
RESERVED_BYTES = 1 << 18  # for the arrays that are allocated after the pool


def create_state(
    booster: BoosterState,
    bins: DeviceBins,
    gradients: QuantizedGradients,
    params: TreeParams,
    leaf_method: int,
    n_outputs: int,
) -> TrainingState:
    """Give `booster` a grower and a tree buffer on the device, for leaves of `n_outputs` values.

    `allocate_histograms` completes the state.
    """
    device, n_leaves = get_device(), bound_leaf_count(params, bins.n_rows)
    n_splits = (n_leaves - 1) * (1 if params.max_leaf_nodes == UNLIMITED else SPECULATION + 1)
    n_nodes, n_lanes = 2 * n_splits + 1 + NODES_PER_LAUNCH, gradients.hessian_lane + 2
    booster.grower = grower = Grower.create_partial(
        bins=bins.on_device,
        gradients=gradients.replace(n_lanes=n_lanes, values=None),
        params=device.upload_struct(params),
        nodes=device.allocate_array(n_nodes, NODE),
        sums=device.allocate_array((n_nodes, n_lanes)),
        values=device.allocate_array((n_nodes, 1), np.float64),
        splits=Splits.create_partial(
            records=device.allocate_array(n_nodes, SPLIT),
            left_sums=device.allocate_array((n_nodes, n_lanes)),
            left_categories=device.allocate_array((n_nodes, 32), np.uint8),
        ),
        n_outputs=1,
    )
    leaf_values = grower.values
    if leaf_method == VECTOR_LEAVES:
        leaf_values = device.allocate_array((n_nodes, pad_array_length(n_outputs)), np.float64)
    booster.tree_buffer = TreeBuffer.create_partial(
        leaf_values=leaf_values, values=device.allocate_array((0, n_outputs), "f8")
    )
    scratch_bytes = count_scratch_bytes(n_lanes, bool(bins.features["categorical"].any()))
    search_bytes = min(device.block_size // 32 * scratch_bytes, MAX_SHARED_BYTES)
    shared_bytes = max(count_histogram_bytes(bins.tile_width, n_lanes), search_bytes)
    node_fields = (
        "split_features left_children job_indices leaf_nodes leaf_indices ranks queue_ranks"
    )
    state = TrainingState.create_partial(
        booster=booster,
        control=device.allocate_array(CONTROL_SIZE),
        leaf_method=leaf_method,
        shared_bytes=min(shared_bytes, device.max_shared_bytes),
        scratch_bytes=scratch_bytes,
        max_tree_nodes=2 * n_splits + 1,
        tree_roots=device.allocate_array(NODES_PER_LAUNCH + 1),
        tile_width=bins.tile_width,
        bin_words=view_flat(bins.on_device.row_major, np.uint32),
        gradients=device.allocate_array(2 * pad_array_length(bins.n_rows), np.float64),
        row_nodes=device.allocate_array(pad_array_length(bins.n_rows), np.int32),
        job_rows=device.allocate_array(bins.n_rows, np.int32),
        left_bin_words=view_flat(grower.splits.left_categories, np.uint32),
        priorities=device.allocate_array(n_nodes, np.float64),
        **{name: device.allocate_array(n_nodes, np.int32) for name in node_fields.split()},
    )
    if leaf_method == VECTOR_LEAVES:
        state.leaf_sums = device.allocate_array(2 * n_leaves * n_outputs)
    elif leaf_method == QUANTILE_LEAVES:
        n_in_one_pass = min(n_leaves << MAX_DIGIT_BITS, state.shared_bytes // 8)
        state.leaf_sums = device.allocate_array(max(n_in_one_pass, n_leaves << MIN_DIGIT_BITS))
        state.leaf_searches = device.allocate_array((n_leaves, SEARCH_SIZE))
    return state


def allocate_histograms(state: TrainingState, bins: DeviceBins, max_bytes: int) -> None:
    """Allocate as many histogram slots as fit in `max_bytes`, and what is sized by them."""
    device, grower, n_features = get_device(), state.booster.grower, len(bins.features)
    n_lanes, params = grower.gradients.n_lanes, grower.params
    slot_size = int(pad_array_length(bins.features["n_bins"]).sum()) * n_lanes
    slot_bytes = 8 * slot_size + n_features * (SPLIT.itemsize + 8 * n_lanes + 32 + 1)
    n_slots = min(max((max_bytes - RESERVED_BYTES) // slot_bytes, MIN_SLOTS), MAX_SLOTS)
    n_slots = min(n_slots, bound_leaf_count(params, bins.n_rows) + 1)
    grower.histograms = device.allocate_array((n_slots, slot_size))
    if "interaction_constraints" in params or params.max_features < n_features:
        grower.feature_masks = device.allocate_array((n_slots, n_features), np.uint8)
    state.job_slots = device.allocate_array(n_slots, np.int32)
    state.job_cursors = device.allocate_array(n_slots, np.int32)
    state.job_costs = device.allocate_array(n_slots + 1)
    state.candidate_splits = device.allocate_array(n_slots * n_features, SPLIT)
    state.candidate_sums = device.allocate_array((n_slots * n_features, n_lanes))
    state.candidate_categories = device.allocate_array((n_slots * n_features, 32), np.uint8)
