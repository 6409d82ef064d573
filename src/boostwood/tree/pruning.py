"""Minimal cost-complexity pruning (Breiman et al. 1984), computed from the node gains."""

from dataclasses import replace

import numpy as np

from boostwood._jit.decorators import kernel
from boostwood.data.types import Array
from boostwood.model.trees import LEAF, NO_BITSET, Trees


def sum_subtree_gains(tree: Trees) -> Array:
    """Return the total gain of each node's subtree, which is its weight times its impurity."""
    gains: Array = tree.nodes["gain"].copy()
    _sum_subtrees(tree.nodes["left"].copy(), gains)
    return gains


def prune_tree(tree: Trees, alpha: float) -> tuple[Trees, Array]:
    """Return the smallest subtree that minimizes its impurity plus `alpha` per leaf.

    The second result maps each node of `tree` to the node of the subtree that receives its rows.
    """
    nodes = tree.nodes.copy()
    net_gains = nodes["gain"] / nodes["weight"][0] - alpha * (1 + 1e-12)  # A tie is pruned.
    ancestors = np.arange(len(nodes), dtype=np.int32)
    _select_subtree(nodes["left"].copy(), net_gains, ancestors)
    is_retained, is_leaf = ancestors == np.arange(len(nodes)), net_gains <= 0
    new_indices = np.cumsum(is_retained, dtype=np.int32) - np.int32(1)
    nodes["left"] = new_indices[nodes["left"]]
    nodes["gain"][is_leaf] = sum_subtree_gains(tree)[is_leaf]
    nodes["feature_index"][is_leaf], nodes["bitset_index"][is_leaf] = LEAF, NO_BITSET
    for field in ("left", "threshold", "missing_left"):
        nodes[field][is_leaf] = 0
    roots = np.array([0, is_retained.sum()], np.int64)
    subtree = replace(tree, nodes=nodes[is_retained], values=tree.values[is_retained], roots=roots)
    return subtree, new_indices[ancestors]


def compute_pruning_path(tree: Trees) -> tuple[Array, Array]:
    """Return the alpha of each pruning step, and the total leaf impurity after it."""
    left, is_split = tree.nodes["left"].copy(), tree.nodes["feature_index"] != LEAF
    gains = tree.nodes["gain"] / tree.nodes["weight"][0]
    split_gains, n_splits = gains * is_split, is_split.astype(np.float64)
    _sum_subtrees(left, split_gains)
    _sum_subtrees(left, n_splits)
    parents = np.full(len(left), -1, np.int32)
    parents[1:] = np.repeat(np.flatnonzero(is_split), 2)
    alphas, increases = np.zeros((2, len(left) + 1))
    n_steps = _prune_weakest_links(parents, split_gains, n_splits, alphas, increases)
    return alphas[:n_steps], gains[~is_split].sum() + np.cumsum(increases[:n_steps])


@kernel
def _sum_subtrees(left: Array, values: Array) -> None:
    for node in range(len(left) - 1, -1, -1):
        if left[node]:
            values[node] += values[left[node]] + values[left[node] + 1]


@kernel
def _select_subtree(left: Array, net_gains: Array, ancestors: Array) -> None:
    """Set `net_gains` to 0 at each leaf, and `ancestors` to each node's nearest retained node."""
    for node in range(len(left) - 1, -1, -1):
        child = left[node]
        total = net_gains[node] + net_gains[child] + net_gains[child + 1] if child else 0.0
        net_gains[node] = max(total, 0.0)
    for node in range(len(left)):
        if left[node] and (net_gains[node] == 0 or ancestors[node] != node):
            ancestors[left[node]] = ancestors[left[node] + 1] = ancestors[node]


@kernel
def _prune_weakest_links(
    parents: Array, gains: Array, n_splits: Array, alphas: Array, increases: Array
) -> int:
    """Fill in the alpha and the impurity increase of each step, and return the step count.

    `gains` and `n_splits` are sums over the splits of each node's subtree.
    """
    step = 1
    while n_splits[0]:
        weakest = 0
        for node in range(1, len(parents)):
            if n_splits[parents[node]] == 0:
                n_splits[node] = 0
            elif gains[node] * n_splits[weakest] < gains[weakest] * n_splits[node]:
                weakest = node if n_splits[node] else weakest
        increases[step], n_pruned = gains[weakest], n_splits[weakest]
        alphas[step] = max(increases[step] / n_pruned, alphas[step - 1])
        while weakest >= 0:
            gains[weakest] -= increases[step]
            n_splits[weakest] -= n_pruned
            weakest = parents[weakest]
        step += 1
    return step
