"""Replacing the categories of a fitted estimator, and renumbering the codes that refer to them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator

from boostwood.binning.thresholds import MAX_CATEGORY_BINS
from boostwood.data.columns import Column
from boostwood.data.schema import Schema
from boostwood.data.types import Array
from boostwood.features.background import Background
from boostwood.features.target_encoding import TargetEncoding
from boostwood.features.transforms import FeatureTransforms
from boostwood.io.categories.usage import convert_codes_to_bins
from boostwood.model.sparse_trees import SparseTrees
from boostwood.model.trees import NO_BITSET, Trees

_MISSING = -1  # the old code of a new category; it indexes a target encoding's missing-value entry


def replace_columns(estimator: BaseEstimator, columns: Mapping[int, Column]) -> None:
    """Replace the schema's columns by index. Trees treat a new category as a missing value.

    The attributes of `estimator` are reassigned, never mutated, so it may be a shallow copy.
    """
    state, old = vars(estimator), estimator.schema_
    schema = old.replace_columns([columns.get(j, column) for j, column in enumerate(old.columns)])
    old_codes = {j: _map_codes(old.columns[j], column) for j, column in columns.items()}
    state["schema_"], removed = schema, np.zeros(0, np.intp)
    if "transforms_" in state:
        # A file cannot store the target encoding of an empty column, and no split uses it.
        is_removed = schema.n_categories[state["transforms_"].target_encoding.columns] == 0
        removed = schema.n_features + np.flatnonzero(is_removed)
        state["transforms_"] = _renumber_encodings(state["transforms_"], old_codes, ~is_removed)
    if background := state.get("background_"):
        state["background_"] = _renumber_background(background, old, columns)
    if "trees_" in state:
        state["trees_"] = _renumber_trees(state["trees_"], old_codes, removed)
    if intervals := state.get("intervals_"):
        state["intervals_"] = replace(
            intervals,
            center=_renumber_trees(intervals.center, old_codes, removed),
            log_scale=_renumber_trees(intervals.log_scale, old_codes, removed),
        )


def _map_codes(old: Column, new: Column) -> Array:
    """Return the integer code in `old` for each integer code of `new`."""
    old_by_category = dict(zip(old.levels, old.category_codes.tolist(), strict=True))
    old_codes = np.array([old_by_category.get(x, _MISSING) for x in new.levels], np.intp)
    new_codes, mapping = new.category_codes.astype(np.intp), np.full(new.n_codes, _MISSING)
    mapping[new_codes[new_codes < len(mapping)]] = old_codes[new_codes < len(mapping)]
    return mapping


def _renumber_encodings(
    transforms: FeatureTransforms, old_codes: Mapping[int, Array], mask: Array
) -> FeatureTransforms:
    """Reorder the target encodings, and retain those that `mask` selects."""
    encoding = transforms.target_encoding
    encodings = [
        values[np.append(old_codes[index], _MISSING)] if index in old_codes else values
        for index, values in zip(encoding.columns.tolist(), encoding.encodings, strict=True)
    ]
    retained = [encodings[index] for index in np.flatnonzero(mask)]
    return replace(transforms, target_encoding=TargetEncoding(encoding.columns[mask], retained))


def _renumber_background(
    background: Background, schema: Schema, columns: Mapping[int, Column]
) -> Background:
    indices, values = background[0], background[1].copy()
    for index, codes in zip(indices.tolist(), values, strict=True):
        if index in columns:
            old, new = schema.columns[index], columns[index]
            categories = set(old.levels) & set(new.levels)
            new_codes = {old.match_category(x): new.match_category(x) for x in categories}
            codes[:] = [new_codes.get(code, np.nan) for code in codes.tolist()]
    return indices, values


def _renumber_trees(trees: Trees, old_codes: Mapping[int, Array], removed_features: Array) -> Trees:
    if isinstance(trees, SparseTrees):
        structure = _renumber_trees(trees.structure, old_codes, removed_features)
        return SparseTrees(structure, trees.sparse_values)
    nodes, bitsets = trees.nodes, trees.category_bitsets.copy()
    splits = nodes[nodes["bitset_index"] != NO_BITSET]
    for index, codes in old_codes.items():
        old_bins = np.zeros(MAX_CATEGORY_BINS + 1, np.intp)
        old_bins[1 : len(codes) + 1] = convert_codes_to_bins(codes[:MAX_CATEGORY_BINS])
        selected = splits["bitset_index"][splits["feature_index"] == index]
        bits = np.unpackbits(trees.category_bitsets[selected], axis=1, bitorder="little")
        bitsets[selected] = np.packbits(bits[:, old_bins], axis=1, bitorder="little")
    if len(removed_features):
        nodes = nodes.copy()
        nodes["feature_index"] -= removed_features.searchsorted(nodes["feature_index"])
    return replace(trees, nodes=nodes, category_bitsets=bitsets)
