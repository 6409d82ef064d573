"""Finding the categories that a fitted estimator distinguishes from a missing value."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import compress

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier, DummyRegressor

from boostwood.binning.thresholds import MAX_CATEGORY_BINS
from boostwood.data.columns import Column
from boostwood.data.scalars import Category
from boostwood.data.schema import Schema
from boostwood.data.types import Array
from boostwood.features.transforms import FeatureTransforms
from boostwood.model.trees import LEAF, NO_BITSET, Trees

# The used categories of each column that prediction reads, by index; empty for a numeric column.
type Usage = dict[int, set[Category]]
type _UsageItems = Iterator[tuple[int, set[Category]]]


def find_used_categories(estimator: BaseEstimator) -> Usage:
    """Return the usage of a fitted boostwood estimator, including that of its base estimators."""
    usage: Usage = defaultdict(set)
    for index, categories in _iterate_usage(estimator):
        usage[index] |= categories
    return dict(usage)


def convert_codes_to_bins(codes: Array) -> Array:
    """Return the bit of a category bitset for each integer code. Bit 0 is the missing value."""
    return np.where(codes < MAX_CATEGORY_BINS, codes + 1, 0)


def is_encoded_as_missing(column: Column, value: object) -> bool:
    """Return whether `column` encodes `value` as NaN, and neither as a code nor with an error."""
    try:
        return math.isnan(column.get_cell_encoder()(value))
    except ValueError:
        return False


def _iterate_usage(estimator: BaseEstimator) -> _UsageItems:
    state = vars(estimator)
    # Voting and stacking pass X to their base estimators unchanged.
    for member in filter(_is_boostwood_estimator, state.get("estimators_", ())):
        yield from _iterate_usage(member)
    if "schema_" not in state:
        return
    schema, transforms = state["schema_"], state.get("transforms_", FeatureTransforms())
    if "trees_" in state:
        yield from _iterate_tree_usage(state["trees_"], schema, transforms)
    if "intervals_" in state:
        yield from _iterate_tree_usage(state["intervals_"].center, schema, transforms)
        yield from _iterate_tree_usage(state["intervals_"].log_scale, schema, transforms)
    for member, indices in _list_encoded_members(estimator):
        if not isinstance(member, DummyClassifier | DummyRegressor):
            yield from _iterate_member_usage(member, indices, schema)


def _iterate_tree_usage(trees: Trees, schema: Schema, transforms: FeatureTransforms) -> _UsageItems:
    features, sources = trees.nodes["feature_index"], transforms.get_source_columns()
    for index in np.setdiff1d(features, [LEAF]).tolist():
        derived_index = index - schema.n_features
        if index < schema.n_columns:
            column = schema.columns[index]
            yield index, _find_split_categories(trees, index, column) if column.levels else set()
        elif 0 <= derived_index < len(transforms.target_encoding.columns):
            # A category is used if a threshold separates its encoding from the missing value's.
            source = int(transforms.target_encoding.columns[derived_index])
            thresholds = np.unique(trees.nodes["threshold"][features == index])
            ranks = thresholds.searchsorted(transforms.target_encoding.encodings[derived_index])
            codes = schema.columns[source].category_codes.astype(np.intp)
            yield source, set(compress(schema.columns[source].levels, ranks[codes] != ranks[-1]))
        elif 0 <= derived_index < len(transforms):
            for source in np.intersect1d(sources[derived_index], range(schema.n_columns)).tolist():
                yield source, set(schema.columns[source].levels)


def _find_split_categories(trees: Trees, index: int, column: Column) -> set[Category]:
    bitset_indices = trees.nodes["bitset_index"][trees.nodes["feature_index"] == index]
    if (bitset_indices == NO_BITSET).any():  # the codes are compared with thresholds
        return set(column.levels)
    bitsets = trees.category_bitsets[bitset_indices]
    differs_from_missing = np.bitwise_or.reduce(bitsets ^ (bitsets[:, :1] & 1) * np.uint8(255))
    bins = convert_codes_to_bins(column.category_codes.astype(np.intp))
    is_used = np.unpackbits(differs_from_missing, bitorder="little")[bins]
    return set(compress(column.levels, is_used))


def _list_encoded_members(estimator: BaseEstimator) -> list[tuple[BaseEstimator, list[int]]]:
    """Return the base estimators that receive encoded input, each with its columns' indices.

    An index is negative for an input that is not a column of the schema.
    """
    state, n_columns = vars(estimator), estimator.schema_.n_columns
    if "delegate_" in state:
        pairs = zip(estimator.estimators_, estimator.estimators_features_, strict=True)
        return [(member, indices.tolist()) for member, indices in pairs]
    if state.get("passthrough"):
        n_inputs = getattr(state["final_estimator_"], "n_features_in_", n_columns)
        return [(state["final_estimator_"], list(range(n_columns - n_inputs, n_columns)))]
    members = [*state.get("members_", ()), *state.get("stages_", ()), state.get("init_estimator_")]
    return [(member, list(range(n_columns))) for member in members if member is not None]


def _iterate_member_usage(member: BaseEstimator, indices: list[int], schema: Schema) -> _UsageItems:
    """Yield the usage of `member`. If it receives codes, not strings, all categories are used."""
    usage: Usage = {member_index: set() for member_index in range(len(indices))}
    if _is_boostwood_estimator(member):
        usage = find_used_categories(member)
    for member_index, texts in usage.items():
        if (index := indices[member_index]) < 0:
            continue
        categories = set(schema.columns[index].levels)
        if set(map(type, texts)) == {str}:
            column = Column("category", tuple(texts))
            categories = {x for x in categories if not is_encoded_as_missing(column, str(x))}
        yield index, categories


def _is_boostwood_estimator(member: object) -> bool:
    # This layer cannot import the estimator base class.
    modules = (cls.__module__ for cls in type(member).__mro__)
    return isinstance(member, BaseEstimator) and "boostwood.estimators.base" in modules
