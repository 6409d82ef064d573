"""Prediction of a converted model in batches, whose derived or densified features stay in cache."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from boostwood.data.encoded import count_rows, take_rows
from boostwood.data.types import Array, Encoded
from boostwood.estimators.converted_input import ConvertedSchema
from boostwood.features.lookup import Lookups
from boostwood.features.transforms import FeatureTransforms
from boostwood.model.model import NO_TRANSFORMS, Model
from boostwood.model.trees import LEAF, Trees
from boostwood.parallel.mapping import map_items, resolve_thread_count

_BATCH_CELLS = 1 << 20
_MIN_BATCH_ROWS = 4096
_BLOCK_CELLS, _MIN_BLOCK_ROWS = 1 << 17, 1024  # For a model in which most features are derived.


def predict_encoded(model: Model, encoded: Encoded, n_jobs: int | None) -> Array:
    """Return `model.compute_raw_scores(encoded)`."""
    n_derived = len(model.transforms)
    if not n_derived or count_rows(encoded) == 1:
        return model.compute_raw_scores(encoded, n_jobs)
    if n_derived < model.schema.n_columns or sparse.issparse(encoded):
        size = max(_BATCH_CELLS // n_derived, _MIN_BATCH_ROWS)
        return _predict_batches(model.compute_raw_scores, encoded, size, n_jobs)
    tree_model = replace(model, transforms=NO_TRANSFORMS)

    def predict_block(rows: Encoded, n_jobs: int | None) -> Array:
        features = model.transforms.extend_block(rows if isinstance(rows, list) else rows.T)
        return tree_model.compute_raw_scores(features, n_jobs)

    size = max(_BLOCK_CELLS // (model.schema.n_columns + n_derived), _MIN_BLOCK_ROWS)
    return _predict_batches(predict_block, encoded, size, n_jobs)


def predict_stored_entries(
    model: Model, schema: ConvertedSchema, matrix: sparse.csr_array, n_jobs: int | None
) -> Array:
    """Return the raw scores of a matrix in which the entries that are not stored are missing."""
    cache = model.get_trees().predictor_cache
    if _select_columns not in cache:
        cache[_select_columns] = _select_columns(model, schema.used_columns)
    trees, transforms = cache[_select_columns]
    narrow_model = replace(model, trees=trees, transforms=transforms)

    def predict_rows(rows: Encoded, n_jobs: int | None) -> Array:
        return narrow_model.compute_raw_scores(schema.densify_columns(rows, model.name).T, n_jobs)

    size = max(_BATCH_CELLS // len(schema.used_columns), _MIN_BLOCK_ROWS)
    return _predict_batches(predict_rows, matrix, size, n_jobs)


def _select_columns(model: Model, columns: Array) -> tuple[Trees, FeatureTransforms]:
    """Return the trees and transforms for a table of only `columns`, which are sorted."""
    trees, lookups, masking = model.get_trees(), model.transforms.lookups, model.transforms.masking
    features = np.append(columns, model.schema.n_columns + np.arange(len(model.transforms)))
    nodes = trees.nodes.copy()
    is_split = nodes["feature_index"] != LEAF
    nodes["feature_index"][is_split] = features.searchsorted(nodes["feature_index"][is_split])
    tables = [replace(x, columns=columns.searchsorted(x.columns)) for x in lookups.tables]
    masking = replace(masking, columns=columns.searchsorted(masking.columns))
    return replace(trees, nodes=nodes), FeatureTransforms(lookups=Lookups(tables), masking=masking)


def _predict_batches(
    predict: Callable[[Encoded, int | None], Array], table: Encoded, size: int, n_jobs: int | None
) -> Array:
    if (n_rows := count_rows(table)) <= size:
        return predict(table, n_jobs)
    batches = [slice(start, start + size) for start in range(0, n_rows, size)]
    n_threads = resolve_thread_count(n_jobs, len(batches))
    scores = map_items(lambda rows, _: predict(take_rows(table, rows), 1), batches, n_threads)
    return np.concatenate(scores)
