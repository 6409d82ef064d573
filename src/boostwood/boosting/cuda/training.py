"""The training kernel. One launch grows many trees, with grid-wide barriers between the phases."""

from boostwood._jit.decorators import inline
from boostwood.boosting.cpu.iteration import set_threshold_sampling
from boostwood.boosting.cuda.gradients import record_gradients, record_losses, update_scores
from boostwood.boosting.cuda.growth import (
    create_root,
    finish_nodes,
    plan_batch,
    rank_splits,
    sample_features,
    set_job,
)
from boostwood.boosting.cuda.histograms import (
    build_histograms,
    clear_histograms,
    clear_root_histogram,
)
from boostwood.boosting.cuda.intrinsics import WARP_SIZE, get_block_index, get_grid_index, sync_grid
from boostwood.boosting.cuda.leaves import compute_leaves
from boostwood.boosting.cuda.partition import partition_rows
from boostwood.boosting.cuda.search import search_splits, select_splits
from boostwood.boosting.cuda.state import (
    HAS_DIVERGED,
    JOB_TOTALS,
    MAX_GRADIENT,
    MAX_HESSIAN,
    N_LEAVES,
    N_NODES,
    N_PARENTS,
    N_TREES,
    NEWTON_LEAVES,
    TrainingState,
)
from boostwood.tree.cpu.gradients import is_finite_bits, set_scales
from boostwood.tree.cpu.grower import scale_params
from boostwood.tree.params import UNLIMITED


@inline
def _start_tree(state: TrainingState, root: int) -> bool:
    """Compute the gradients and their scales. Return False if they are not finite."""
    grower = state.booster.grower
    if get_grid_index() == 0:
        set_job(state, 0, 0, 0, grower.bins.n_rows)
    clear_root_histogram(state)
    record_gradients(state, root)
    sync_grid()
    max_gradient, max_hessian = state.control[MAX_GRADIENT], state.control[MAX_HESSIAN]
    set_scales(grower.gradients, max_gradient, max_hessian)
    scale_params(grower)
    set_threshold_sampling(state.booster)
    return is_finite_bits(max(max_gradient, max_hessian))


@inline
def _grow_tree(state: TrainingState, root: int) -> int:
    """Grow a tree in the nodes from `root` on, and return the index after its last node."""
    grower, control = state.booster.grower, state.control
    first_node, n_nodes, n_jobs, n_batches = root, root + 1, 1, 0  # of the batch's new nodes
    while True:
        if n_jobs:
            build_histograms(state, n_jobs, first_node == root)
            sync_grid()
            if first_node == root:
                if get_grid_index() < WARP_SIZE:
                    create_root(state, root)
                    sample_features(grower, root, 1)
                if get_grid_index() == 0:
                    control[MAX_GRADIENT] = control[MAX_HESSIAN] = control[N_LEAVES] = 0
                sync_grid()
            search_splits(state, first_node, n_nodes - first_node)
            sync_grid()
            select_splits(state, first_node, n_nodes - first_node)
            sync_grid()
        if grower.params.max_leaf_nodes != UNLIMITED:
            rank_splits(state, root, n_nodes)
            sync_grid()
        if get_block_index() == 0:
            plan_batch(state, root, n_nodes)
        sync_grid()
        if control[N_PARENTS] == 0:
            break
        first_node, n_nodes = n_nodes, n_nodes + 2 * control[N_PARENTS]
        n_jobs, n_batches = control[JOB_TOTALS] >> 32, n_batches + 1
        clear_histograms(state, n_jobs)
        partition_rows(state, n_jobs)
        sample_features(grower, first_node, n_nodes - first_node)
        sync_grid()
    finish_nodes(state, root, n_nodes)
    sync_grid()
    if state.leaf_method != NEWTON_LEAVES:
        compute_leaves(state, root, n_nodes, min(n_batches, grower.params.max_depth))
    return n_nodes


def train_trees(state: TrainingState) -> None:
    """Grow the trees from `first_tree` to `last_tree`, or as many as the node arrays hold.

    The loss is measured before each iteration and after the last.
    """
    booster, tree, n_nodes = state.booster, state.first_tree, 0
    while True:
        booster.iteration, booster.output = divmod(tree, booster.n_trees_per_iteration)
        if state.measures_loss and booster.output == 0:
            record_losses(state)
        if tree == state.last_tree or n_nodes + state.max_tree_nodes > len(booster.grower.nodes):
            break
        if not _start_tree(state, n_nodes):
            state.control[HAS_DIVERGED] = True
            break
        if get_grid_index() == 0:
            state.tree_roots[tree - state.first_tree] = n_nodes
        n_nodes = _grow_tree(state, n_nodes)
        update_scores(state)
        tree += 1
    if get_grid_index() == 0:
        state.control[N_TREES], state.control[N_NODES] = tree - state.first_tree, n_nodes
