"""Joining two sums of trees into one, in which a row's time selects the sum that applies."""

from dataclasses import replace

import numpy as np

from boostwood.model.trees import LEAF, NO_BITSET, Trees, concatenate_trees


def restrict_trees(trees: Trees, time_index: int, end: float, is_later: bool) -> Trees:
    """Return trees that apply only to rows after `end`, or only to the others, missing included.

    Each tree gets a new root, whose other child is a leaf of value 0. Both children have the same
    count, so that SHAP values treat an unknown time as equally likely on either side.
    """
    old_roots, nodes = trees.roots[:-1], trees.nodes.copy()
    nodes["left"] += 2 * (nodes["feature_index"] != LEAF)
    roots, leaves = np.zeros((2, len(trees)), nodes.dtype)
    for name in ("count", "weight"):
        leaves[name] = nodes[name][old_roots]
    roots["count"], roots["weight"] = leaves["count"], leaves["weight"]
    roots["bitset_index"] = leaves["bitset_index"] = NO_BITSET
    roots["feature_index"], leaves["feature_index"] = time_index, LEAF
    roots["threshold"], roots["left"], roots["missing_left"] = end, 1, True
    # Nodes at equal positions are inserted in the order given, and the nodes are in level order.
    positions = np.append(old_roots, old_roots) if is_later else np.append(old_roots + 1, old_roots)
    inserted = np.concatenate([roots, leaves] if is_later else [leaves, roots])
    return replace(
        trees,
        nodes=np.insert(nodes, positions, inserted),
        values=np.insert(trees.values, positions, 0.0, axis=0),
        roots=trees.roots + 2 * np.arange(len(trees) + 1),
    )


def join_trees(earlier: Trees, later: Trees, time_index: int, end: float) -> Trees:
    """Return the trees of `later` for rows after `end` and those of `earlier` for the others, with
    the initial score of `later`."""
    parts = [restrict_trees(x, time_index, end, x is later) for x in (later, earlier)]
    return replace(concatenate_trees(parts), init_score=later.init_score)
