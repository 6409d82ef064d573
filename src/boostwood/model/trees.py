"""The representation of fitted trees, independent of the bins and the method that produced them."""

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

LEAF = NO_BITSET = -1

NODE = np.dtype(
    [
        ("threshold", "f8"),  # A numeric value goes left unless it is greater.
        ("gain", "f8"),
        ("weight", "f8"),  # The weight sum of the rows, or in Newton boosting their hessian sum.
        ("count", "i4"),
        ("feature_index", "i4"),  # LEAF in a leaf.
        ("left", "i4"),  # Relative to the root, and 0 in a leaf. The right child is `left + 1`.
        ("bitset_index", "i4"),  # NO_BITSET unless the split is categorical.
        ("missing_left", "?"),
    ],
    align=True,
)
_OPAQUE_NODE = np.dtype((np.void, NODE.itemsize))  # NumPy copies records field by field.
_MAX_RESERVED_BYTES = 1 << 28  # Limits the values that an accumulator allocates in advance.


@dataclass(frozen=True, eq=False)
class Trees:
    """A sum of trees: `init_score` plus the values of the leaf that a row reaches in each tree.

    The nodes of a tree are in level order, so its k-th split has the children 2k + 1 and 2k + 2.
    A category goes left if bit `code + 1` of the split's bitset is set, in little-endian bit order.
    Missing values, unknown categories and codes from 255 share bit 0, which equals `missing_left`.
    """

    nodes: np.ndarray
    values: np.ndarray  # [node, width]
    roots: np.ndarray  # The index of each tree's root, followed by the node count.
    outputs: np.ndarray  # For each tree, the first of the `width` outputs that it adds to.
    category_bitsets: np.ndarray  # [bitset, 32] bytes
    init_score: np.ndarray  # [output]

    def __len__(self) -> int:
        return len(self.outputs)

    def __getitem__(self, indices: slice) -> "Trees":
        """Return a copy of consecutive trees, with the same `init_score`."""
        start, stop, _ = indices.indices(len(self))
        rows = slice(self.roots[start], self.roots[stop])
        roots, outputs = self.roots[start : stop + 1] - rows.start, self.outputs[start:stop].copy()
        nodes = self.nodes[rows].view(_OPAQUE_NODE).copy()
        return self._create_subset(nodes, self.values[rows].copy(), roots, outputs)

    def select_trees(self, indices: np.ndarray) -> "Trees":
        """Return a copy of the trees at `indices`, with the same `init_score`."""
        sizes = np.diff(self.roots)[indices]
        roots = np.concatenate([[0], np.cumsum(sizes)])
        rows = np.arange(roots[-1]) + np.repeat(self.roots[indices] - roots[:-1], sizes)
        nodes, values = self.nodes.view(_OPAQUE_NODE).take(rows), self.values.take(rows, axis=0)
        return self._create_subset(nodes, values, roots, self.outputs[indices])

    def _create_subset(
        self, nodes: np.ndarray, values: np.ndarray, roots: np.ndarray, outputs: np.ndarray
    ) -> "Trees":
        """Return trees with only the bitsets that `nodes` use. Renumbers `nodes` in place."""
        nodes = nodes.view(NODE)
        categorical = np.flatnonzero(nodes["bitset_index"] != NO_BITSET)
        bitsets = self.category_bitsets.take(nodes["bitset_index"][categorical], axis=0)
        nodes["bitset_index"][categorical] = np.arange(len(bitsets))
        return Trees(nodes, values, roots, outputs, bitsets, self.init_score)

    def __getstate__(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def scale_values(self, factor: float) -> "Trees":
        """Return trees whose sum is `factor` times this one."""
        return replace(self, values=self.values * factor, init_score=self.init_score * factor)

    def sum_gains(self, n_features: int) -> np.ndarray:
        """Return the total split gain of each feature."""
        features, is_split = self.nodes["feature_index"], self.nodes["feature_index"] != LEAF
        gains = np.maximum(self.nodes["gain"][is_split], 0.0)
        return np.bincount(features[is_split], gains, n_features).astype(np.float64)

    def find_left_children(self) -> np.ndarray:
        """Return the index in `nodes` of each node's left child. A leaf gets its root's index."""
        return np.asarray(self.nodes["left"] + np.repeat(self.roots[:-1], np.diff(self.roots)))

    def list_splits_by_depth(self) -> list[np.ndarray]:
        """Return, for each depth from the roots down, the indices in `nodes` of its splits."""
        left_children, is_split = self.find_left_children(), self.nodes["left"] > 0
        splits_by_depth, nodes = [], self.roots[:-1]
        while len(splits := nodes[is_split[nodes]]):
            splits_by_depth.append(splits)
            nodes = np.concatenate([left_children[splits], left_children[splits] + 1])
        return splits_by_depth

    @functools.cached_property
    def predictor_cache(self) -> dict[object, Any]:
        """Structures computed from these trees. It is not saved, pickled or copied by `replace`."""
        return {}

    def get_cached[T](self, compute: Callable[["Trees"], T]) -> T:
        """Return `compute(self)`, which is computed on the first call only."""
        if compute not in self.predictor_cache:
            self.predictor_cache[compute] = compute(self)
        value: T = self.predictor_cache[compute]
        return value


def concatenate_trees(parts: Sequence[Trees]) -> Trees:
    """Return the sum of `parts`, whose values must have the same width."""
    nodes = np.concatenate([part.nodes.view(_OPAQUE_NODE) for part in parts]).view(NODE)
    offsets = np.cumsum([0, *(len(part.category_bitsets) for part in parts[:-1])], dtype=np.int32)
    offsets = np.repeat(offsets, [len(part.nodes) for part in parts])
    nodes["bitset_index"] += offsets * (nodes["bitset_index"] != NO_BITSET)
    sizes = np.concatenate([[0], *(np.diff(part.roots) for part in parts)])
    return Trees(
        nodes=nodes,
        values=np.concatenate([part.values for part in parts]),
        roots=np.cumsum(sizes, dtype=np.int64),
        outputs=np.concatenate([part.outputs for part in parts]),
        category_bitsets=np.concatenate([part.category_bitsets for part in parts]),
        init_score=np.sum([part.init_score for part in parts], axis=0),
    )


def stack_outputs(parts: Sequence[Trees]) -> Trees:
    """Return one sum of trees whose outputs are those of `parts`, in order."""
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0, *(len(part.init_score) for part in parts[:-1])])
    shifted = [
        replace(part, outputs=part.outputs + start, init_score=np.zeros(1))
        for part, start in zip(parts, starts, strict=True)
    ]
    init_score = np.concatenate([part.init_score for part in parts])
    return replace(concatenate_trees(shifted), init_score=init_score)


class TreeAccumulator:
    """A thread-safe, incremental `concatenate_trees` for parts that arrive in any order.

    Each part is released once it is appended, so the trees are never in memory twice.
    """

    def __init__(self, n_parts: int) -> None:
        self._lock, self._n_parts = threading.Lock(), n_parts
        self._pending: dict[int, Trees] = {}
        self._headers: list[Trees] = []  # The appended parts, without their nodes and values.
        self._nodes, self._values = np.empty(0, NODE), np.empty((0, 0))
        self._n_nodes = self._n_bitsets = 0

    def add_trees(self, index: int, part: Trees) -> None:
        with self._lock:
            self._pending[index] = part
            while len(self._headers) in self._pending:
                self._append_part(self._pending.pop(len(self._headers)))

    def get_trees(self) -> Trees:
        self._resize_buffers(self._n_nodes)
        return replace(concatenate_trees(self._headers), nodes=self._nodes, values=self._values)

    def _append_part(self, part: Trees) -> None:
        start, stop = self._n_nodes, self._n_nodes + len(part.nodes)
        if not start:  # A large allocation gets huge pages, and its unused pages are never mapped.
            size = min(stop * self._n_parts * 9 // 8, _MAX_RESERVED_BYTES // part.values[0].nbytes)
            self._nodes, self._values = np.empty(size, NODE), np.empty((size, part.values.shape[1]))
        if stop > len(self._nodes):
            self._resize_buffers(stop)
        self._nodes[start:stop].view(np.uint8)[:] = part.nodes.view(np.uint8)
        self._values[start:stop] = part.values
        if self._n_bitsets:
            bitset_indices = self._nodes["bitset_index"][start:stop]
            bitset_indices[bitset_indices != NO_BITSET] += self._n_bitsets
        self._n_nodes = stop
        self._n_bitsets += len(part.category_bitsets)
        header = replace(part, nodes=part.nodes[:0].copy(), values=part.values[:0].copy())
        self._headers.append(header)

    def _resize_buffers(self, n_nodes: int) -> None:
        self._nodes.resize(n_nodes, refcheck=False)
        self._values.resize((n_nodes, self._values.shape[1]), refcheck=False)
