"""Lossless encoding of trees as the arrays of a model file, and validated decoding.

The structure is stored as one flag per node, split or leaf: level order implies the rest. The
count, weight, gain and values of a split are predicted from its children and stored XORed with
the prediction, after those of all leaves. The string keys are stored names, and never change.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from boostwood._jit.decorators import inline, kernel
from boostwood._jit.vector import load, reinterpret, splat, store
from boostwood.io.checks import require_array, require_indices, require_valid
from boostwood.limits import MAX_COLUMNS
from boostwood.model.sparse_trees import SparseTrees
from boostwood.model.trees import LEAF, NO_BITSET, NODE, Trees

type Document = Mapping[str, object]

# The field of NODE for each stored name.
_SPLIT_FIELDS = {
    "column": "feature_index",
    "threshold": "threshold",
    "missing_left": "missing_left",
}
_NODE_FIELDS = {"count": "count", "weight": "weight", "gain": "gain"}
_NO_OUTPUT = 2**31  # Exceeds every int32.


def encode_trees(trees: Trees) -> dict[str, np.ndarray]:
    nodes = trees.nodes
    is_split = nodes["feature_index"] != LEAF
    bitset_indices = nodes["bitset_index"][is_split]
    is_categorical = bitset_indices != NO_BITSET
    statistics = {key: nodes[field].copy() for key, field in _NODE_FIELDS.items()}
    statistics["values"] = trees.values.copy()
    _xor_predictions(trees.find_left_children() * is_split, False, *statistics.values())
    order = np.argsort(is_split, kind="stable")
    return {
        "is_split": is_split,
        "sizes": np.diff(trees.roots),
        "outputs": trees.outputs,
        "base": trees.init_score,
        "by_level": is_categorical,
        "level_sets": trees.category_bitsets[bitset_indices[is_categorical]],
        **{key: _shuffle_bytes(nodes[field][is_split]) for key, field in _SPLIT_FIELDS.items()},
        **{key: _shuffle_bytes(array[order]) for key, array in statistics.items()},
    }


def encode_sparse_trees(trees: SparseTrees) -> dict[str, np.ndarray]:
    structure, matrix = replace(trees.structure, nodes=trees.nodes.copy()), trees.sparse_values
    starts, outputs = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
    values = matrix.data.copy()
    _xor_sparse_trees(structure, False, starts, outputs, values)
    return encode_trees(structure) | {
        "sparse_base": trees.init_score,  # All zeros. Its length is the number of outputs.
        "value_counts": _shuffle_bytes(np.diff(starts).astype(np.int32)),
        "value_outputs": _shuffle_bytes(outputs),
        "nonzero_values": _shuffle_bytes(values),
    }


def decode_trees(document: Document) -> Trees:
    """Return trees that kernels can traverse without an out-of-bounds access, or raise."""
    is_split = _get_array(document, "is_split", bool, None).view(np.uint8) != 0
    n_nodes, n_splits = len(is_split), int(is_split.sum())
    sizes = _get_array(document, "sizes", np.int64, None)
    require_valid(((sizes > 0) & (sizes <= n_nodes)).all() and sizes.sum() == n_nodes, "sizes")
    roots, nodes = np.concatenate([[0], np.cumsum(sizes)]), np.zeros(n_nodes, NODE)
    nodes["left"] = _decode_left_children(is_split, roots)
    nodes["feature_index"], nodes["bitset_index"] = LEAF, NO_BITSET
    for key, field in _SPLIT_FIELDS.items():
        nodes[field][is_split] = _unshuffle_bytes(document, key, NODE[field], n_splits)
    features = nodes["feature_index"][is_split]
    require_indices(features, "column", MAX_COLUMNS)
    require_valid(not np.isnan(nodes["threshold"]).any(), "threshold")
    is_categorical = _get_array(document, "by_level", bool, n_splits).view(np.uint8) != 0
    n_bitsets = int(is_categorical.sum())
    nodes["bitset_index"][np.flatnonzero(is_split)[is_categorical]] = np.arange(n_bitsets)
    require_valid(
        np.isin(features, features[is_categorical]).sum() == n_bitsets,
        "column, which has both numeric and categorical splits",
    )
    bitsets = _get_array(document, "level_sets", np.uint8, n_bitsets, 32)
    values = _decode_statistics(document, nodes, roots)
    init_score = _get_array(document, "base", np.float64, None)
    outputs = _get_array(document, "outputs", np.int64, len(sizes))
    require_valid(0 < values.shape[1] <= len(init_score), "values")
    require_indices(outputs, "outputs", len(init_score) - values.shape[1] + 1)
    return Trees(nodes, values, roots, outputs, bitsets, init_score)


def decode_sparse_trees(document: Document) -> SparseTrees:
    structure = decode_trees(document)
    n_outputs = len(_get_array(document, "sparse_base", np.float64, None))
    require_valid(len(structure.init_score) == 1, "base")
    counts = _unshuffle_bytes(document, "value_counts", np.int32, len(structure.nodes))
    require_valid((counts >= 0).all(), "value_counts")
    starts = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
    outputs = _unshuffle_bytes(document, "value_outputs", np.int32, starts[-1])
    values = _unshuffle_bytes(document, "nonzero_values", np.float64, starts[-1])
    _xor_sparse_trees(structure, True, starts, outputs, values)
    require_indices(outputs, "value_outputs", n_outputs)
    matrix = sparse.csr_array((values, outputs, starts), (len(counts), n_outputs))
    return SparseTrees(structure, matrix)


def _get_array(document: Document, key: str, dtype: DTypeLike, *shape: int | None) -> np.ndarray:
    return require_array(document.get(key), key, dtype, *shape)


def _shuffle_bytes(array: np.ndarray) -> np.ndarray:
    """Return the first byte of every element, then the second, and so on, for compression."""
    flat = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
    element_bytes = flat.view(np.uint8).reshape(*array.shape, array.itemsize)
    return np.ascontiguousarray(np.moveaxis(element_bytes, -1, 0))


def _unshuffle_bytes(
    document: Document, key: str, dtype: DTypeLike, *shape: int | None
) -> np.ndarray:
    stored_dtype = np.dtype(np.uint8 if dtype == np.bool_ else dtype).newbyteorder("<")
    planes = _get_array(document, key, np.uint8, stored_dtype.itemsize, *shape)
    element_bytes: np.ndarray = np.stack(list(planes), axis=-1)
    return element_bytes.view(stored_dtype).reshape(planes.shape[1:]).astype(dtype, copy=False)


def _decode_left_children(is_split: np.ndarray, roots: np.ndarray) -> np.ndarray:
    sizes = np.diff(roots)
    splits_before = np.concatenate([[0], np.cumsum(is_split)])
    require_valid((2 * np.diff(splits_before[roots]) + 1 == sizes).all(), "tree shape")
    left: np.ndarray = 2 * (splits_before[:-1] - np.repeat(splits_before[roots[:-1]], sizes)) + 1
    node_indices = np.arange(len(is_split)) - np.repeat(roots[:-1], sizes)
    require_valid((left > node_indices)[is_split].all(), "tree shape")  # Rules out cycles.
    return left * is_split


def _decode_statistics(document: Document, nodes: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """Set the count, weight and gain of `nodes`, and return their values."""
    is_split, n = nodes["left"] != 0, len(nodes)
    order = np.where(is_split, n - is_split.sum() + np.cumsum(is_split), np.cumsum(~is_split)) - 1
    statistics = {
        field: _unshuffle_bytes(document, key, NODE[field], n)[order]
        for key, field in _NODE_FIELDS.items()
    }
    values: np.ndarray = _unshuffle_bytes(document, "values", np.float64, n, None)[order]
    left = (nodes["left"] + np.repeat(roots[:-1], np.diff(roots))) * is_split
    _xor_predictions(left, True, values=values, **statistics)
    for field, array in statistics.items():
        nodes[field] = array
    return values


@kernel
def _xor_predictions(
    left_children: np.ndarray,
    is_decoding: bool,
    count: np.ndarray,
    weight: np.ndarray,
    gain: np.ndarray,
    values: np.ndarray,
) -> None:
    """XOR the statistics of each split with those predicted from its children, in place."""
    for i in range(len(left_children)):
        # In either order, a split's children hold their true values when it is reached.
        node = len(left_children) - 1 - i if is_decoding else i
        left, right = left_children[node], left_children[node] + 1
        if left:
            weight_sum, squared_distance = weight[left] + weight[right], 0.0
            fraction = weight[right] / weight_sum
            for k in range(values.shape[1]):
                difference = values[right, k] - values[left, k]
                _xor_float(values[node], k, values[left, k] + fraction * difference)
                squared_distance += difference * difference
            count[node] ^= count[left] + count[right]
            _xor_float(weight, node, weight_sum)
            _xor_float(gain, node, squared_distance * fraction * weight[left])


def _xor_sparse_trees(
    structure: Trees, is_decoding: bool, starts: np.ndarray, outputs: np.ndarray, values: np.ndarray
) -> None:
    nodes = structure.nodes
    left_children = structure.find_left_children() * (nodes["feature_index"] != LEAF)
    weight, gain = nodes["weight"].copy(), nodes["gain"].copy()
    _xor_sparse_predictions(left_children, is_decoding, weight, gain, starts, outputs, values)
    nodes["gain"] = gain


@kernel
def _xor_sparse_predictions(
    left_children: np.ndarray,
    is_decoding: bool,
    weight: np.ndarray,
    gain: np.ndarray,
    starts: np.ndarray,
    outputs: np.ndarray,
    values: np.ndarray,
) -> None:
    """Apply `_xor_predictions` to CSR values. A split's outputs are the union of its children's."""
    for i in range(len(left_children)):
        node = len(left_children) - 1 - i if is_decoding else i
        left, right = left_children[node], left_children[node] + 1
        if not left:
            continue
        fraction, squared_distance = weight[right] / (weight[left] + weight[right]), 0.0
        left_index, right_index = starts[left], starts[right]
        for index in range(starts[node], starts[node + 1]):
            left_output = outputs[left_index] if left_index < starts[left + 1] else _NO_OUTPUT
            right_output = outputs[right_index] if right_index < starts[right + 1] else _NO_OUTPUT
            output, left_value, right_value = min(left_output, right_output), 0.0, 0.0
            if output == _NO_OUTPUT:
                break
            if left_output == output:
                left_value, left_index = values[left_index], left_index + 1
            if right_output == output:
                right_value, right_index = values[right_index], right_index + 1
            difference = right_value - left_value
            outputs[index] ^= output
            _xor_float(values, index, left_value + fraction * difference)
            squared_distance += difference * difference
        _xor_float(gain, node, squared_distance * fraction * weight[left])


@inline
def _xor_float(array: np.ndarray, index: int, prediction: float) -> None:
    if prediction == prediction:  # The bits of a NaN depend on the processor.
        bits = reinterpret(load(array, index, 1), np.int64)
        bits = bits ^ reinterpret(splat(prediction, 1), np.int64)
        store(array, index, reinterpret(bits, np.float64))
