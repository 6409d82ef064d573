"""`SourceTrees`: trees in any node order, as the readers fill them in, and their validation."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from boostwood.data.types import Array
from boostwood.io.checks import require_indices, require_valid
from boostwood.limits import MAX_CONVERTED_VALUES, check_limit
from boostwood.model.trees import LEAF, NO_BITSET, NODE, Trees

_FLOAT32_LIMIT = 2.0**128  # The number that would follow the largest float32.


@dataclass
class SourceTrees:
    """Each array but `roots` has an entry for each node. Unreachable nodes are allowed.

    `nodes["left"]` and `right` index all nodes, and `nodes["left"]` is negative in a leaf. The
    `bitset_index` of a categorical split selects the codes in `category_sets` that go left. Only
    leaves need values, weights and counts.
    """

    nodes: Array
    right: Array
    values: Array
    roots: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    category_sets: list[Array] = field(default_factory=list)

    def add_category_sets(self, node_indices: Array, category_sets: Iterable[Array]) -> None:
        require_indices(node_indices, "categorical splits", len(self.nodes))
        self.category_sets = list(category_sets)
        self.nodes["bitset_index"][node_indices] = np.arange(len(self.category_sets))

    def swap_children(self, node_indices: Array) -> None:
        nodes, left = self.nodes, self.nodes["left"][node_indices]
        nodes["left"][node_indices], self.right[node_indices] = self.right[node_indices], left
        nodes["missing_left"][node_indices] ^= True


def create_source_trees(right: Array, values: Array, **fields: Array | float) -> SourceTrees:
    """Return one tree with numeric splits. `fields` are those of NODE; the default is 0."""
    require_valid(len(right) == len(values) > 0, "number of nodes")
    nodes = np.zeros(len(right), NODE)
    nodes["bitset_index"] = NO_BITSET
    for name, array in fields.items():
        require_valid(np.shape(array) in ((), right.shape), "number of nodes")
        nodes[name] = array
    return SourceTrees(nodes, right.astype(np.int64), values.reshape(len(right), -1))


def concatenate_source_trees(trees: Iterable[SourceTrees]) -> SourceTrees:
    """Return `trees` as one. They are modified."""
    parts, category_sets, n_nodes = list[SourceTrees](), list[Array](), 0
    for tree in trees:
        nodes, is_split = tree.nodes, tree.nodes["left"] >= 0
        require_indices(
            np.append(nodes["left"][is_split], tree.right[is_split]), "children", len(nodes)
        )
        nodes["left"][is_split] += n_nodes
        nodes["bitset_index"][nodes["bitset_index"] != NO_BITSET] += len(category_sets)
        tree.right, tree.roots = tree.right + n_nodes, tree.roots + n_nodes
        parts.append(tree)
        category_sets += tree.category_sets
        n_nodes += len(nodes)
        check_tree_size(n_nodes, tree.values.shape[1])
    if not parts:
        raise ValueError("The model has no trees.")
    require_valid(len({part.values.shape[1] for part in parts}) == 1, "number of leaf values")
    return SourceTrees(
        np.concatenate([part.nodes.view(np.uint8) for part in parts]).view(NODE),
        np.concatenate([part.right for part in parts]),
        np.concatenate([part.values for part in parts]),
        np.concatenate([part.roots for part in parts]),
        category_sets,
    )


def check_tree_size(n_nodes: int, width: int) -> None:
    check_limit(n_nodes * width, MAX_CONVERTED_VALUES, "node values")


def convert_float32_thresholds(thresholds: Array) -> Array:
    """Return for each threshold t the T for which `x <= T` equals `float32(x) <= t`."""
    with np.errstate(over="ignore"):
        low = thresholds.astype(np.float32)
        low = np.where(low > thresholds, np.nextafter(low, np.float32(-np.inf)), low)
        pair = np.array([low, np.nextafter(low, np.float32(np.inf))], np.float64)
        middle = pair.clip(-_FLOAT32_LIMIT, _FLOAT32_LIMIT).mean(axis=0)
        rounds_down = middle.astype(np.float32) == low
    return np.where(
        low == np.inf, low, np.where(rounds_down, middle, np.nextafter(middle, -np.inf))
    )


def build_trees(source: SourceTrees, outputs: Array, init_score: Array) -> Trees:
    """Return the reachable nodes in level order. `bitset_index` still selects a category set.

    A split gets the sums or the mean of its children, and their variance if its gain is NaN.
    """
    levels, tree_indices = _list_levels(source)
    _aggregate_children(source, levels)
    order = np.concatenate(levels)[tree_indices.argsort(kind="stable")]
    nodes, values = source.nodes.take(order), source.values[order].astype(np.float64)
    sizes, is_split = np.bincount(tree_indices), nodes["left"] >= 0
    roots = np.append(0, np.cumsum(sizes))
    splits_before = np.cumsum(is_split) - is_split
    nodes["left"] = 2 * (splits_before - np.repeat(splits_before[roots[:-1]], sizes)) + 1
    require_valid((nodes["feature_index"][is_split] >= 0).all(), "feature index of a split")
    leaf = {"left": 0, "feature_index": LEAF, "bitset_index": NO_BITSET, "missing_left": 0}
    for name, value in (leaf | {"gain": 0}).items():
        nodes[name][~is_split] = value
    nodes["threshold"][~is_split | (nodes["bitset_index"] != NO_BITSET)] = 0
    require_valid(not np.isnan(nodes["threshold"]).any(), "threshold")
    require_valid(np.isfinite(values).all() and np.isfinite(init_score).all(), "leaf values")
    require_valid(len(outputs) == len(sizes), "number of trees")
    require_indices(outputs, "outputs", len(init_score) - values.shape[1] + 1)
    bitsets = np.zeros((0, 32), np.uint8)
    return Trees(nodes, values, roots, outputs.astype(np.int64), bitsets, init_score.astype(float))


def _list_levels(source: SourceTrees) -> tuple[list[Array], Array]:
    """Return the nodes at each depth, and the tree index of each of those nodes."""
    left, is_visited = source.nodes["left"], np.zeros(len(source.nodes), bool)
    levels, tree_indices, n_visited = [source.roots], [np.arange(len(source.roots))], 0
    while len(level := levels[-1]):
        require_indices(level, "children", len(left))
        is_visited[level], n_visited = True, n_visited + len(level)
        require_valid(n_visited <= len(left), "tree shape")
        splits = level[is_split := left[level] >= 0]
        levels.append(np.column_stack([left[splits], source.right[splits]]).ravel())
        tree_indices.append(tree_indices[-1][is_split].repeat(2))
    require_valid(is_visited.sum() == n_visited, "tree shape")
    return levels, np.concatenate(tree_indices)


def _aggregate_children(source: SourceTrees, levels: list[Array]) -> None:
    values = source.values = source.values.astype(np.float64)
    weight, count, gain = (source.nodes[name] for name in ("weight", "count", "gain"))
    for level in reversed(levels):
        splits = level[source.nodes["left"][level] >= 0]
        left, right = source.nodes["left"][splits], source.right[splits]
        weight[splits], count[splits] = weight[left] + weight[right], count[left] + count[right]
        fraction = np.nan_to_num(weight[right] / weight[splits], nan=0.5)
        difference = values[right] - values[left]
        values[splits] = values[left] + fraction[:, None] * difference
        variance = (difference * difference).sum(axis=1) * fraction * weight[left]
        gain[splits] = np.where(np.isnan(gain[splits]), variance, gain[splits])
