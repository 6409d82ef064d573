"""A tree in scikit-learn's layout: parallel node arrays in depth-first order."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn import get_config

from boostwood._jit.decorators import kernel
from boostwood.binning.thresholds import MAX_CATEGORY_BINS
from boostwood.data.columns import NUMBER
from boostwood.data.schema import Schema
from boostwood.data.types import Array, Encoded, TableLike
from boostwood.estimators.base import normalize_to_unit_sum
from boostwood.model.predict import find_leaves
from boostwood.model.trees import LEAF, NO_BITSET, Trees
from boostwood.tree.pruning import sum_subtree_gains

NO_CHILD, UNDEFINED = -1, -2

type SparseOutput = sparse.csr_matrix | sparse.csr_array


class TreeView:
    """The attributes and methods of `sklearn.tree._tree.Tree`, read-only.

    A categorical split has the threshold NaN, and `left_levels` returns the codes that go left.
    """

    def __init__(self, tree: Trees, n_features: int, n_classes: Array) -> None:
        ids, depths = tree.get_cached(_compute_ids_and_depths)
        order = np.argsort(ids)
        nodes = tree.nodes[order]
        is_split, weights = nodes["feature_index"] != LEAF, nodes["weight"]
        threshold = np.where(nodes["bitset_index"] == NO_BITSET, nodes["threshold"], np.nan)
        self._tree, self._nodes, self._depths = tree, nodes, depths[order]
        self.n_features, self.n_outputs, self.n_classes = n_features, len(n_classes), n_classes
        self.node_count = self.capacity = len(nodes)
        self.max_depth, self.n_leaves = int(depths.max()), (len(nodes) + 1) // 2
        self.max_n_classes = int(n_classes.max())
        self.children_left = np.where(is_split, ids[nodes["left"]], NO_CHILD)
        self.children_right = np.where(is_split, ids[nodes["left"] + is_split], NO_CHILD)
        self.feature = np.where(is_split, nodes["feature_index"], UNDEFINED).astype(np.intp)
        self.threshold = np.where(is_split, threshold, UNDEFINED)
        self.split_kind = np.where(is_split, nodes["bitset_index"] != NO_BITSET, -1).astype(np.int8)
        self.missing_go_to_left = nodes["missing_left"].astype(np.uint8)
        self.n_node_samples = nodes["count"].astype(np.intp)
        self.weighted_n_node_samples = weights.copy()
        self.impurity = sum_subtree_gains(tree)[order] / np.where(weights, weights, 1)
        self.value = np.zeros((len(nodes), self.n_outputs, self.max_n_classes))
        self.value[:, np.arange(self.max_n_classes) < n_classes[:, None]] = tree.values[order]
        for array in vars(self).values():
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    def left_levels(self, node: int) -> Array:
        """Return the category codes that the categorical split `node` sends left.

        A code is an index into the column's `levels`, or a value of its `groups` if it has any.
        Codes beyond the last category are meaningless.
        """
        if self._nodes["bitset_index"][node] == NO_BITSET:
            raise ValueError(f"node={node} is not a categorical split. Read threshold[{node}].")
        bitset = self._tree.category_bitsets[self._nodes["bitset_index"][node]]
        return np.flatnonzero(np.unpackbits(bitset, bitorder="little")[1:])

    def apply(self, X: TableLike) -> Array:
        """Return the leaf of each row of a numeric matrix."""
        return find_leaf_ids(self._tree, self._encode_matrix(X))[:, 0]

    def decision_path(self, X: TableLike) -> SparseOutput:
        """Return an indicator of the nodes that each row of a numeric matrix visits."""
        return find_decision_paths(self._tree, self._encode_matrix(X))

    def _encode_matrix(self, X: TableLike) -> Encoded:
        return Schema([NUMBER] * self.n_features).encode_table(X, "tree_")

    def predict(self, X: TableLike) -> Array:
        """Return the leaf values of each row of a numeric matrix."""
        values = self.value[self.apply(X)]
        return values[:, 0] if self.n_outputs == 1 else values

    def compute_node_depths(self) -> Array:
        """Return the depth of each node. The root has depth 1."""
        return self._depths + 1

    def compute_feature_importances(self, normalize: bool = True) -> Array:
        """Return the impurity decrease of each feature, as fractions if `normalize` is set."""
        gains = self._tree.sum_gains(self.n_features)
        return normalize_to_unit_sum(gains) if normalize else gains / self._nodes["weight"][0]

    def compute_partial_dependence(self, grid: Array, features: Array, out: Array) -> None:
        """Add to `out` the mean prediction with `features` fixed at each row of `grid`."""
        fixed, weights = dict(zip(features, np.transpose(grid), strict=True)), self._nodes["weight"]
        stack = [(0, np.ones(len(grid)))]
        while stack:
            node, fractions = stack.pop()
            left, right = self.children_left[node], self.children_right[node]
            if left == NO_CHILD:
                out += fractions * self.value[node, 0, 0]
            elif fractions.any():
                x = fixed.get(self.feature[node])
                to_left = weights[left] / weights[node] if x is None else self._test_split(node, x)
                stack += [(left, fractions * to_left), (right, fractions * (1 - to_left))]

    def _test_split(self, node: int, x: Array) -> Array:
        """Return whether each value of `x` goes to the left child."""
        if self._nodes["bitset_index"][node] == NO_BITSET:
            is_known, goes_left = x == x, x <= self.threshold[node]
        else:
            is_known = x < MAX_CATEGORY_BINS
            goes_left = np.isin(np.floor(x), self.left_levels(node))
        return np.where(is_known, goes_left, self.missing_go_to_left[node])


def create_indicator_matrix(
    columns: Array, row_starts: Array, shape: tuple[int, int], dtype: type
) -> SparseOutput:
    """Return a CSR matrix of ones, of the class that scikit-learn's `sparse_interface` selects."""
    is_array = get_config()["sparse_interface"] == "sparray"
    matrix_class = sparse.csr_array if is_array else sparse.csr_matrix
    return matrix_class((np.ones(len(columns), dtype), columns, row_starts), shape)


def find_leaf_ids(trees: Trees, features: Encoded, n_jobs: int | None = None) -> Array:
    """Return the depth-first index of each row's leaf, as [row, tree]."""
    ids, _ = trees.get_cached(_compute_ids_and_depths)
    return ids.take(find_leaves(trees, features, n_jobs) + trees.roots[:-1])


def sort_leaves(trees: Trees) -> tuple[Array, list[Array]]:
    """Return the leaves' indices in `nodes` in depth-first order, and their ids for each tree."""
    ids, _ = trees.get_cached(_compute_ids_and_depths)
    sizes = np.diff(trees.roots)
    order = np.argsort(ids + np.repeat(trees.roots[:-1], sizes))
    leaves = order[trees.nodes["feature_index"][order] == LEAF]
    return leaves, np.split(ids[leaves], np.cumsum((sizes[:-1] + 1) // 2))


def select_tree_columns(tree: Trees, schema: Schema, columns: Array) -> tuple[Trees, Schema]:
    """Return `tree` and `schema` for a table of only `columns`, which must include all splits."""
    member_indices = np.full(schema.n_columns + 1, LEAF)  # The last entry maps LEAF.
    member_indices[columns] = np.arange(len(columns))
    nodes = tree.nodes.copy()
    nodes["feature_index"] = member_indices[nodes["feature_index"]]
    return replace(tree, nodes=nodes), Schema([schema.columns[j] for j in columns])


def find_decision_paths(trees: Trees, features: Encoded, n_jobs: int | None = None) -> SparseOutput:
    """Return a [row, node] indicator of the visited nodes, with the trees concatenated."""
    ids, depths = trees.get_cached(_compute_ids_and_depths)
    leaves = (find_leaves(trees, features, n_jobs) + trees.roots[:-1]).ravel()
    offsets = np.concatenate([[0], np.cumsum(depths[leaves] + 1)])
    splits = np.flatnonzero(trees.nodes["feature_index"] != LEAF)
    parents = np.zeros(len(ids), np.intp)
    left = trees.find_left_children()[splits]
    parents[left] = parents[left + 1] = splits
    paths = np.empty(offsets[-1], np.intp)
    _trace_paths(parents, leaves, offsets, paths)
    columns = (ids + np.repeat(trees.roots[:-1], np.diff(trees.roots)))[paths]
    shape = len(leaves) // len(trees), len(ids)
    return create_indicator_matrix(columns, offsets[:: len(trees)], shape, np.intp)


def _compute_ids_and_depths(trees: Trees) -> tuple[Array, Array]:
    """Return each node's depth-first index within its tree, and its depth."""
    ids, depths, sizes = np.zeros((3, len(trees.nodes)), np.intp)
    left = np.where(trees.nodes["feature_index"] == LEAF, 0, trees.find_left_children())
    _number_nodes(left, sizes, ids, depths)
    return ids, depths


@kernel
def _number_nodes(left: Array, sizes: Array, ids: Array, depths: Array) -> None:
    for node in range(len(left) - 1, -1, -1):
        sizes[node] = 1 + (sizes[left[node]] + sizes[left[node] + 1] if left[node] else 0)
    for node in range(len(left)):
        if left[node]:
            ids[left[node]], ids[left[node] + 1] = ids[node] + 1, ids[node] + 1 + sizes[left[node]]
            depths[left[node]] = depths[left[node] + 1] = depths[node] + 1


@kernel
def _trace_paths(parents: Array, leaves: Array, offsets: Array, paths: Array) -> None:
    for path in range(len(leaves)):
        node = leaves[path]
        for offset in range(offsets[path + 1] - 1, offsets[path] - 1, -1):
            paths[offset], node = node, parents[node]
