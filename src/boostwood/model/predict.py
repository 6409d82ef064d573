"""Evaluation of trees. Every predictor adds them in the same order, so all give the same bits."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from boostwood._jit.decorators import compile_for_types
from boostwood.data.encoded import count_features
from boostwood.data.matrix_view import MatrixView, create_matrix_view
from boostwood.data.types import Array, Encoded
from boostwood.model.bitvector_layout import MAX_NODES, create_bitvector_layout
from boostwood.model.bitvectors import predict_by_bitvectors
from boostwood.model.row_traversal import count_row_steps, has_row_layout, predict_by_row_traversal
from boostwood.model.sparse_trees import SparseTrees
from boostwood.model.traversal import (
    MAX_CURSORS,
    create_traversal_layout,
    predict_by_traversal,
    traverse_row,
)
from boostwood.model.trees import Trees

type RowPredictor = Callable[[Array, Array, float], float]

_FLOAT64 = np.dtype(np.float64)


def predict_trees(
    trees: Trees, encoded: Encoded, n_jobs: int | None = None, divisor: int = 1
) -> Array:
    """Return the sums of `trees` divided by `divisor`, by [row, output]."""
    if type(encoded) is np.ndarray and len(encoded) == 1:
        predict_row, n_features = trees.get_cached(_bind_row_predictor)
        if encoded.shape[1] >= n_features:
            sums = np.empty((1, len(trees.init_score)))
            is_contiguous = encoded.dtype == _FLOAT64 and encoded.flags.carray
            predict_row(encoded if is_contiguous else encoded.astype(_FLOAT64, "C"), sums, divisor)
            return sums
    if isinstance(trees, SparseTrees):
        sums = trees.sum_leaves(find_leaves(trees, encoded, n_jobs))
    else:
        table = create_checked_view(trees, encoded)
        sums = np.empty((table.n_rows, len(trees.init_score)))
        needs_layout = create_bitvector_layout not in trees.predictor_cache
        if table.is_row_major and trees.get_cached(_reads_few_features):
            predict_by_row_traversal(trees, table, sums, n_jobs)
        elif table.n_rows >= trees.get_cached(_count_min_bitvector_rows)[needs_layout]:
            predict_by_bitvectors(trees, table, sums, n_jobs)
        else:
            sums[:] = trees.init_score
            predict_by_traversal(trees, table, range(len(trees)), n_jobs, sums=sums)
    if divisor != 1:
        sums /= divisor
    return sums


def get_row_predictor(trees: Trees, n_features: int) -> RowPredictor | None:
    """Return `traverse_row` bound to `trees`, or None if it cannot take rows of `n_features`."""
    predict_row, min_features = trees.get_cached(_bind_row_predictor)
    return predict_row if n_features >= min_features else None


def _bind_row_predictor(trees: Trees) -> tuple[RowPredictor, float]:
    """Return the bound kernel and the features that a row needs: infinity if it cannot be used."""
    if isinstance(trees, SparseTrees):
        return lambda *_: math.nan, math.inf
    layout, matrix = trees.get_cached(create_traversal_layout), np.empty((1, 1))
    predict_row = partial(compile_for_types(traverse_row, layout, matrix, matrix, 1.0), layout)
    is_supported = len(layout.used_features) <= MAX_CURSORS
    return predict_row, len(layout.feature_slots) if is_supported else math.inf


def iterate_prefix_sums(
    trees: Trees, encoded: Encoded, ends: Sequence[int], n_jobs: int | None = None
) -> Iterator[Array]:
    """Yield the sums of the first `end` trees, for each of the ascending `ends`."""
    stages = ([range(start, stop)] for start, stop in pairwise([0, *ends]))
    return iterate_stage_sums(trees, encoded, stages, n_jobs)


def iterate_stage_sums(
    trees: Trees, encoded: Encoded, stages: Iterable[list[range]], n_jobs: int | None = None
) -> Iterator[Array]:
    """Yield the cumulative sums after each stage, which is a list of ranges of tree indices."""
    table = create_checked_view(trees, encoded)
    sums = np.tile(trees.init_score, (table.n_rows, 1))
    for stage in stages:
        for tree_range in stage:
            predict_by_traversal(trees, table, tree_range, n_jobs, sums=sums)
        yield sums.copy()


def find_leaves(trees: Trees, encoded: Encoded, n_jobs: int | None = None) -> Array:
    """Return the leaf that each row reaches, by [row, tree] and relative to the tree's root."""
    if isinstance(trees, SparseTrees):
        trees = trees.structure
    table = create_checked_view(trees, encoded)
    leaves = np.empty((table.n_rows, len(trees)), np.int32)
    predict_by_traversal(trees, table, range(len(trees)), n_jobs, leaves=leaves)
    return leaves


def check_feature_count(trees: Trees, n_features: int) -> None:
    """Raise ValueError unless a table has every feature of `trees`. Kernels check no bounds."""
    if trees.get_cached(_find_max_feature) >= n_features:
        raise ValueError(f"The model's trees use more than the {n_features} columns it was given.")


def create_checked_view(trees: Trees, encoded: Encoded) -> MatrixView:
    check_feature_count(trees, count_features(encoded))
    return create_matrix_view(encoded)


def _find_max_feature(trees: Trees) -> int:
    return int(trees.nodes["feature_index"].max(initial=0))


def _reads_few_features(trees: Trees) -> bool:
    """Return whether a row takes less time to traverse than its used features take to bin."""
    if not has_row_layout(trees) or trees.get_cached(_find_max_feature) < 8 * len(trees):
        return False  # without the cost of a layout
    return 2 * count_row_steps(trees) < len(np.unique(trees.nodes["feature_index"]))


def _count_min_bitvector_rows(trees: Trees) -> tuple[float, float]:
    """Return the row counts from which bitvectors beat traversal, with and without a layout."""
    sizes = np.diff(trees.roots)
    if sizes.max(initial=0) > MAX_NODES or trees.values.shape[1] not in (1, len(trees.init_score)):
        return math.inf, math.inf
    n_nodes = len(trees.nodes) / max(len(trees), 1)
    return 16 + n_nodes / 16, 64 + n_nodes
