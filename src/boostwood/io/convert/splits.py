"""Expressing the categorical splits and missing value markers of other libraries as ours."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from boostwood.binning.thresholds import MAX_CATEGORY_BINS
from boostwood.data.columns import Column
from boostwood.data.types import Array
from boostwood.features.lookup import MISSING_CODE, LookupTable
from boostwood.features.masking import Masking
from boostwood.io.checks import require_valid
from boostwood.limits import MAX_CONVERTED_VALUES, check_limit
from boostwood.model.trees import LEAF, NO_BITSET, Trees


def convert_category_sets(
    trees: Trees,
    category_sets: Sequence[Array],
    columns: Sequence[Column],
    first_feature: int,
    operation: int,
) -> tuple[Trees, list[LookupTable]]:
    """Return the result of `build_trees` with bitsets, and the tables of any new features.

    A column with `n_codes` is split directly. The values of any other are rounded by `operation`,
    and mapped to new features from the index `first_feature`. A code in no set goes right.
    """
    nodes, tables = trees.nodes, []
    features, is_categorical = nodes["feature_index"], nodes["bitset_index"] != NO_BITSET
    has_codes = np.array([*(column.n_codes > 0 for column in columns), False])
    require_valid(features[is_categorical].max(initial=0) < len(columns), "categorical splits")
    numeric = features[~is_categorical & (features != LEAF)]
    require_valid(numeric.max(initial=0) < first_feature, "feature index of a split")
    require_valid(not has_codes.take(numeric, mode="clip").any(), "numeric splits")
    splits = np.flatnonzero(is_categorical)
    used, firsts, inverse = np.unique(nodes["bitset_index"][splits], True, True)
    set_features, missing_left = features[splits[firsts]], nodes["missing_left"][splits[firsts]]
    bits = np.repeat(missing_left[:, None], MAX_CATEGORY_BINS + 1, axis=1)
    for j, indices in _group_indices(set_features):
        sets = [category_sets[index] for index in used[indices]]
        if n_codes := columns[j].n_codes:
            for index, codes in zip(indices, sets, strict=True):
                bits[index, 1 : n_codes + 1] = False
                bits[index, 1 + codes[(codes >= 0) & (codes < n_codes)]] = True
            continue
        keys, groupings = np.unique(np.concatenate(sets)), list[Array]()
        for groups, start, members in _group_codes(
            [keys.searchsorted(s) + 1 for s in sets], len(keys) + 1
        ):
            for index, positions in zip(indices[start:], members, strict=False):
                bits[index, 1 : groups.max() + 2] = False
                bits[index, 1 + groups[positions]] = True
                set_features[index] = first_feature + len(groupings)
            groupings.append(groups)
            check_limit(len(groups) * len(groupings), MAX_CONVERTED_VALUES, "category codes")
        tables.append(_create_code_table(j, operation, keys, np.column_stack(groupings)))
        first_feature += len(groupings)
    features[splits], nodes["bitset_index"][splits] = set_features[inverse], inverse
    return replace(trees, category_bitsets=np.packbits(bits, axis=1, bitorder="little")), tables


def _group_indices(values: Array) -> Iterator[tuple[int, Array]]:
    """Yield each distinct value, and the indices at which it occurs."""
    order = values.argsort(kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts)[1:], strict=True)


def _group_codes(sets: list[Array], n_codes: int) -> Iterator[tuple[Array, int, list[Array]]]:
    """Divide `sets` into runs, such that each run distinguishes at most MAX_CATEGORY_BINS groups.

    Yields the group of each code, the index of the run's first set, and the run.
    """
    start = 0
    while start < len(sets):
        groups, sizes, stop = np.zeros(n_codes, np.intp), np.array([n_codes]), start
        while stop < len(sets):
            members = np.unique(sets[stop])
            counts = np.bincount(groups[members], minlength=len(sizes))
            divided = np.flatnonzero((counts > 0) & (counts < sizes))
            if len(sizes) + len(divided) > MAX_CATEGORY_BINS:
                break
            new_groups = np.arange(len(sizes))
            new_groups[divided] = len(sizes) + np.arange(len(divided))
            groups[members] = new_groups[groups[members]]
            sizes[divided] -= counts[divided]
            sizes, stop = np.append(sizes, counts[divided]), stop + 1
        yield groups, start, sets[start:stop]
        start = stop


def _create_code_table(
    column_index: int, operation: int, keys: Array, groups: Array
) -> LookupTable:
    return LookupTable(
        columns=np.array([column_index]),
        operations=np.array([operation]),
        operands=np.zeros(1),
        multipliers=np.ones(1, np.int64),
        keys=np.append(keys, MISSING_CODE).astype(np.int64),
        values=np.vstack([groups, np.full(groups.shape[1], np.nan)]).astype(np.float32),
        statistics=[],
    )


def mask_missing_range(
    trees: Trees, is_affected: Array, lower: float, upper: float, first_feature: int
) -> Masking:
    """Make the numeric splits in `is_affected` treat `lower` to `upper` as missing, in place.

    They are moved to masked features from `first_feature`, except for columns on which every split
    already sends that range in the direction of missing values.
    """
    nodes = trees.nodes
    features, thresholds = nodes["feature_index"], nodes["threshold"]
    is_affected = is_affected & (features != LEAF) & (nodes["bitset_index"] == NO_BITSET)
    agrees = np.where(nodes["missing_left"], upper <= thresholds, lower > thresholds)
    columns = np.unique(features[is_affected & ~agrees]).astype(np.int64)
    is_moved = is_affected & np.isin(features, columns)
    features[is_moved] = first_feature + columns.searchsorted(features[is_moved])
    return Masking(columns, lower, upper)
