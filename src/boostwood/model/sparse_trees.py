"""Trees for many classes, which store only the nonzero class fractions.

A fully grown tree has a leaf for every class, so dense values are quadratic in the class count.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from boostwood._jit.decorators import kernel
from boostwood.model.trees import Trees, concatenate_trees

MIN_SPARSE_CLASSES = 100
MAX_DENSITY = 0.25


class SparseTrees(Trees):
    """`Trees` whose `values` are computed on first use. Prediction and saving do not use them.

    `structure` has the nodes, with one value of 0 each. `sparse_values` is by [node, output].
    """

    structure: Trees
    sparse_values: sparse.csr_array

    def __init__(self, structure: Trees, sparse_values: sparse.csr_array) -> None:
        vars(self).update(
            structure=structure,
            sparse_values=sparse_values,
            nodes=structure.nodes,
            roots=structure.roots,
            outputs=structure.outputs,
            category_bitsets=structure.category_bitsets,
            init_score=np.zeros(sparse_values.shape[1]),
        )

    @classmethod
    def from_dense(cls, trees: Trees) -> Self:
        """Convert `trees`, which must have an `init_score` of 0 and a value for every output."""
        structure = replace(trees, values=np.zeros((len(trees.nodes), 1)), init_score=np.zeros(1))
        nonzero = np.flatnonzero(trees.values != 0)
        n_nodes, width = trees.values.shape
        starts = nonzero.searchsorted(np.arange(n_nodes + 1) * width)
        parts = trees.values.take(nonzero), nonzero % width, starts
        return cls(structure, sparse.csr_array(parts, (n_nodes, width)))

    @cached_property
    def values(self) -> np.ndarray:
        return self.sparse_values.toarray()

    def __getitem__(self, indices: slice) -> Trees:
        first, last, _ = indices.indices(len(self))
        values = self.sparse_values[self.roots[first] : self.roots[last]].toarray()
        return replace(self.structure[indices], values=values, init_score=self.init_score)

    def scale_values(self, factor: float) -> Trees:
        return to_dense(type(self)(self.structure, self.sparse_values * factor))

    def __reduce__(self) -> tuple[type[Self], tuple[Trees, sparse.csr_array]]:
        return type(self), (self.structure, self.sparse_values)

    def sum_leaves(self, leaves: np.ndarray) -> np.ndarray:
        """Return sums by [row, output], for `leaves` by [row, tree] as `find_leaves` gives them."""
        sums, values = np.zeros((len(leaves), len(self.init_score))), self.sparse_values
        _add_leaves(leaves, self.roots, values.indptr, values.indices, values.data, sums)
        return sums


@kernel
def _add_leaves(
    leaves: np.ndarray,
    roots: np.ndarray,
    starts: np.ndarray,
    outputs: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
) -> None:
    for row in range(leaves.shape[0]):
        for tree in range(leaves.shape[1]):
            node = roots[tree] + leaves[row, tree]
            for index in range(starts[node], starts[node + 1]):
                sums[row, outputs[index]] += values[index]


def to_dense(trees: Trees) -> Trees:
    """Return dense `Trees`, without caching the dense values in `trees`."""
    if not isinstance(trees, SparseTrees):
        return trees
    values = trees.sparse_values.toarray()
    return replace(trees.structure, values=values, init_score=trees.init_score)


def concatenate_sparse_trees(parts: Sequence[Trees]) -> Trees:
    """Concatenate `parts`, into sparse trees if any part is sparse and the density is low."""
    if not any(isinstance(part, SparseTrees) for part in parts):
        return concatenate_trees(parts)
    sparse_parts = [
        part if isinstance(part, SparseTrees) else SparseTrees.from_dense(part) for part in parts
    ]
    values = sparse.vstack([part.sparse_values for part in sparse_parts], format="csr")
    trees = SparseTrees(concatenate_trees([part.structure for part in sparse_parts]), values)
    is_sparse = values.nnz <= MAX_DENSITY * values.shape[0] * values.shape[1]
    return trees if is_sparse else to_dense(trees)


class SparseTreeAccumulator:
    """A `TreeAccumulator` that converts each part on arrival, so few dense trees are in memory."""

    def __init__(self) -> None:
        self._parts: dict[int, SparseTrees] = {}

    def add_trees(self, index: int, part: Trees) -> None:
        self._parts[index] = SparseTrees.from_dense(part)

    def get_trees(self) -> Trees:
        return concatenate_sparse_trees([self._parts[index] for index in sorted(self._parts)])
