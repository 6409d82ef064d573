"""Trees as ONNX's TreeEnsemble operator, in which a leaf adds one number to one target."""

from dataclasses import replace

import numpy as np
from onnx import GraphProto, helper, numpy_helper

from boostwood.io.onnx.graph import Graph, create_value_info, to_floats, to_integers
from boostwood.model.model import Model
from boostwood.model.sparse_trees import to_dense
from boostwood.model.trees import LEAF, NO_BITSET, NODE, Trees

BRANCH_LEQ, BRANCH_MEMBER = 0, 6
TREES_PER_STEP = 16  # More would speed up one row, and need more memory for many rows.


def add_tree_sum(graph: Graph, table: str, model: Model, is_ordered: bool) -> str:
    """Add the sums of the model's trees, by [row, output].

    With `is_ordered`, and for vector leaves, trees are added in order. A runtime's own order
    depends on its threads, so it would break ties between votes nondeterministically.
    """
    trees, n_categories = to_dense(model.get_trees()), model.schema.n_categories
    if not len(trees):
        trees = _create_zero_tree(trees)
    if is_ordered or trees.values.shape[1] > 1:
        return _add_ordered_sum(graph, table, trees, n_categories)
    n_outputs = len(trees.init_score)
    sums = _add_ensemble(graph, table, trees, n_categories, trees.values[:, 0], n_outputs)
    return graph.add_terms(sums, trees.init_score)


def add_leaf_lookup(graph: Graph, table: str, model: Model, node_values: np.ndarray) -> str:
    """Add the entry of `node_values` for the leaf that each row reaches, by [row, tree]."""
    trees, n_categories = model.get_trees(), model.schema.n_categories
    separate = replace(trees, outputs=np.arange(len(trees)))
    return _add_ensemble(graph, table, separate, n_categories, node_values, len(trees))


def _create_zero_tree(trees: Trees) -> Trees:
    nodes = np.zeros(1, NODE)
    nodes["feature_index"], nodes["bitset_index"] = LEAF, NO_BITSET
    roots, outputs = to_integers([0, 1]), to_integers([0])
    return replace(trees, nodes=nodes, values=np.zeros((1, 1)), roots=roots, outputs=outputs)


def _add_ensemble(
    graph: Graph, table: str, trees: Trees, n_categories: np.ndarray, values: np.ndarray, width: int
) -> str:
    is_leaf, roots = trees.nodes["feature_index"] == LEAF, trees.roots[:-1]
    true, false = _find_branches(trees)
    splits, leaves = _order_splits(is_leaf, roots, true, false), np.flatnonzero(is_leaf)
    split_indices, leaf_indices = np.zeros(len(is_leaf), np.int64), np.cumsum(is_leaf) - 1
    split_indices[splits] = np.arange(len(splits))
    indices = np.where(is_leaf, leaf_indices, split_indices)
    true, false = true[splits], false[splits]
    # A tree of one leaf becomes a split between that leaf and a copy. The standard lets both
    # branches share the leaf, but ONNX Runtime then looks it up by the split's index.
    false_indices, is_single_leaf = indices[false], is_leaf[splits]
    false_indices[is_single_leaf] = len(leaves) + np.arange(np.count_nonzero(is_single_leaf))
    leaves = np.concatenate([leaves, splits[is_single_leaf]])
    return graph.add_node(
        "TreeEnsemble",
        table,
        n_targets=width,
        tree_roots=split_indices[roots],
        nodes_truenodeids=to_integers(indices[true]),
        nodes_trueleafs=to_integers(is_leaf[true]),
        nodes_falsenodeids=to_integers(false_indices),
        nodes_falseleafs=to_integers(is_leaf[false]),
        leaf_targetids=to_integers(np.repeat(trees.outputs, np.diff(trees.roots))[leaves]),
        leaf_weights=to_floats(values[leaves]),
        **_create_split_attributes(trees.nodes[splits], trees.category_bitsets, n_categories),
    )


def _find_branches(trees: Trees) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's child for a true and for a false condition. A leaf gets its root.

    A categorical condition lists the categories that go the opposite way from missing values. So
    missing values, unknown categories and those without a bit in the bitset are all non-members.
    """
    nodes, left = trees.nodes, trees.find_left_children()
    is_categorical, is_swapped = _find_categorical_splits(nodes), np.zeros(len(nodes), bool)
    bitset_indices = nodes["bitset_index"][is_categorical]
    is_swapped[is_categorical] = trees.category_bitsets[bitset_indices, 0] & 1
    return left + is_swapped, left + (~is_swapped & (nodes["feature_index"] != LEAF))


def _find_categorical_splits(nodes: np.ndarray) -> np.ndarray:
    return np.asarray((nodes["bitset_index"] != NO_BITSET) & (nodes["feature_index"] != LEAF))


def _order_splits(
    is_leaf: np.ndarray, roots: np.ndarray, true: np.ndarray, false: np.ndarray
) -> np.ndarray:
    """Return the roots and the other splits in pre-order, with the true branch first.

    The standard allows any order, but its reference evaluator assigns the sets in this one.
    """
    layers, frontier = [], roots
    while len(frontier := frontier[~is_leaf[frontier]]):
        layers.append(frontier)
        frontier = np.concatenate([true[frontier], false[frontier]])
    size, rank = np.ones(len(is_leaf), np.int64), np.arange(len(is_leaf))
    for layer in reversed(layers):
        size[layer] += size[true[layer]] + size[false[layer]]
    for layer in layers:
        rank[true[layer]] = rank[layer] + 1
        rank[false[layer]] = rank[layer] + 1 + size[true[layer]]
    is_listed = ~is_leaf
    is_listed[roots] = True
    return np.asarray(np.flatnonzero(is_listed)[rank[is_listed].argsort()])


def _create_split_attributes(
    nodes: np.ndarray, category_bitsets: np.ndarray, n_categories: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the operator's attributes that define the condition of each split."""
    is_categorical = _find_categorical_splits(nodes)
    attributes = {
        "nodes_featureids": to_integers(np.maximum(nodes["feature_index"], 0)),
        "nodes_modes": np.where(is_categorical, BRANCH_MEMBER, BRANCH_LEQ).astype(np.uint8),
        "nodes_splits": np.where(is_categorical, 0.0, nodes["threshold"]),
        "nodes_missing_value_tracks_true": to_integers(nodes["missing_left"] & ~is_categorical),
    }
    if is_categorical.any():
        splits = nodes[is_categorical]
        bits = np.unpackbits(category_bitsets[splits["bitset_index"]], axis=1, bitorder="little")
        n_codes = np.append(n_categories, bits.shape[1])  # A derived feature may have any code.
        exists = (
            np.arange(bits.shape[1]) <= n_codes.take(splits["feature_index"], mode="clip")[:, None]
        )
        attributes["membership_values"] = _encode_sets((bits != bits[:, :1]) & exists)
    return attributes


def _encode_sets(members: np.ndarray) -> np.ndarray:
    """Return each row's member indices followed by NaN. An empty set is invalid, so it gets -1."""
    flags = np.column_stack([members, ~members.any(axis=1), np.ones(len(members), bool)])
    return to_floats(np.r_[: members.shape[1], -1, np.nan][np.nonzero(flags)[1]])


def _add_ordered_sum(graph: Graph, table: str, trees: Trees, n_categories: np.ndarray) -> str:
    """Map each tree to a row of a table of leaf values, and add those rows in a Scan.

    The alternative for vector leaves, a copy of each tree for each output, multiplies the file
    size and the traversal time by the number of classes.
    """
    leaf_table, table_rows = _create_leaf_table(trees)
    n_steps = -(-len(trees) // TREES_PER_STEP)
    step_size = -(-len(trees) // n_steps)
    # Targets beyond the last tree stay 0, which selects the row of zeros.
    separate = replace(trees, outputs=np.arange(len(trees)))
    n_targets = n_steps * step_size
    row_indices = _add_ensemble(graph, table, separate, n_categories, table_rows, n_targets)
    by_tree = graph.add_node("Transpose", graph.add_cast(row_indices, np.int32), perm=[1, 0])
    by_step = graph.add_node("Reshape", by_tree, to_integers([n_steps, step_size, -1]))
    n_rows = graph.add_node("Shape", table, end=1)
    shape = graph.add_node("Concat", n_rows, to_integers([len(trees.init_score)]), axis=0)
    init_scores = graph.add_node("Expand", to_floats(trees.init_score), shape)
    body = _create_scan_body(graph, graph.add_constant(leaf_table), step_size)
    return graph.add_node("Scan", init_scores, by_step, body=body, num_scan_inputs=1)


def _create_leaf_table(trees: Trees) -> tuple[np.ndarray, np.ndarray]:
    """Return a row of zeros followed by the distinct leaf vectors, and each node's row index."""
    leaves = np.flatnonzero(trees.nodes["feature_index"] == LEAF)
    values = np.ascontiguousarray(trees.values[leaves], np.float64)
    n_outputs = len(trees.init_score)
    if values.shape[1] < n_outputs:
        first = np.repeat(trees.outputs, np.diff(trees.roots))[leaves, None]
        narrow, values = values, np.zeros((len(leaves), n_outputs))
        np.put_along_axis(values, first + np.arange(narrow.shape[1]), narrow, axis=1)
    distinct, inverse = np.unique(values.view(f"V{8 * n_outputs}").ravel(), return_inverse=True)
    table_rows = np.zeros(len(trees.nodes))
    table_rows[leaves] = inverse + 1
    leaf_table = distinct.view(np.float64).reshape(-1, n_outputs)
    return np.vstack([np.zeros(n_outputs), leaf_table]), table_rows


def _create_scan_body(graph: Graph, leaf_table: str, n_trees: int) -> GraphProto:
    """Return the Scan body, which adds the table rows by [tree, row] to sums by [row, output]."""
    sums, row_indices, start, leaves, terms, cumulative, total, axes, axis, last = (
        graph.reserve_name(f"{leaf_table}_step_{i}") for i in range(10)
    )
    nodes = [
        helper.make_node("Unsqueeze", [sums, axes], [start]),
        helper.make_node("Gather", [leaf_table, row_indices], [leaves]),
        helper.make_node("Concat", [start, leaves], [terms], axis=0),
        helper.make_node("CumSum", [terms, axis], [cumulative]),
        helper.make_node("Gather", [cumulative, last], [total]),
    ]
    constants = {axes: to_integers([0]), axis: to_integers(0), last: to_integers(n_trees)}
    return helper.make_graph(
        nodes,
        "add_leaves",
        [
            create_value_info(sums, np.float64, [None, None]),
            create_value_info(row_indices, np.int32, [n_trees, None]),
        ],
        [create_value_info(total, np.float64, [None, None])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
