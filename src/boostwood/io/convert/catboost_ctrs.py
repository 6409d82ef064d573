"""CatBoost's target statistics and counters (CTRs), precomputed for each key as `LookupTable`s."""

from collections import defaultdict
from dataclasses import replace
from itertools import compress

import numpy as np

from boostwood.data.city_hash import hash_strings
from boostwood.data.types import Array, Encoded
from boostwood.features.lookup import EQUAL, GREATER, NOT_AT_MOST, TRUNCATE, Lookups, LookupTable
from boostwood.features.transforms import FeatureTransforms
from boostwood.io.checks import require_indices, require_valid
from boostwood.io.convert.catboost_formats import (
    COUNTER_TYPES,
    MEAN_TYPES,
    CatBoostFile,
    Ctr,
    Projection,
)
from boostwood.io.convert.nodes import check_tree_size, convert_float32_thresholds

# CatBoost updates a key with each value v as `M * (key + M * v)`, modulo 2**64, which is linear.
_KEY_MULTIPLIER = 0x4906BA494954CB65
_COMMON_INTEGERS = range(-1, 256)


def create_ctr_tables(file: CatBoostFile) -> tuple[list[LookupTable], Array]:
    """Return a table for each projection, and the index of each CTR among their features."""
    indices: defaultdict[Projection, list[int]] = defaultdict(list)
    for index, ctr in enumerate(file.ctrs):
        indices[ctr.projection].append(index)
    tables = [_create_table(file, [file.ctrs[i] for i in group]) for group in indices.values()]
    return tables, np.argsort([index for group in indices.values() for index in group])


def _create_table(file: CatBoostFile, ctrs: list[Ctr]) -> LookupTable:
    keys = np.unique(np.concatenate([ctr.table.keys for ctr in ctrs]))
    check_tree_size(len(keys), len(ctrs))
    values = np.empty((len(keys) + 1, len(ctrs)), np.float32)
    is_needed = np.zeros(len(values), bool)
    for feature, ctr in zip(values.T, ctrs, strict=True):
        computed = _compute_values(ctr)
        feature[:] = computed[0]
        feature[keys.searchsorted(ctr.table.keys) + 1] = computed[1:]
        ranks = np.sort(ctr.borders).searchsorted(feature)
        is_needed |= ranks != ranks[0]
    is_needed[:2] = True  # Other keys are dropped if no border separates them from an unknown key.
    columns, operations, operands = zip(*_list_terms(file, ctrs[0].projection), strict=True)
    powers = [pow(_KEY_MULTIPLIER, len(columns) + 1 - i, 2**64) for i in range(len(columns))]
    return LookupTable(
        columns=np.array(columns, np.int64),
        operations=np.array(operations, np.int64),
        operands=np.array(operands, np.float64),
        multipliers=np.array(powers, np.uint64).view(np.int64),
        keys=keys[is_needed[1:]].astype(np.int64),
        values=values[is_needed],
        statistics=[*map(_format_statistic, ctrs)],
    )


def _list_terms(file: CatBoostFile, projection: Projection) -> list[tuple[int, int, float]]:
    """Return the column index, operation and operand of each value that enters the key."""
    categorical = [*projection.categories, *(index for index, _ in projection.one_hot_splits)]
    numeric = [index for index, _ in projection.float_splits]
    require_valid(projection.categories, "CTR features")
    require_indices(np.array(categorical), "CTR features", len(file.category_features))
    require_indices(np.array(numeric), "CTR features", len(file.float_features))
    terms = [(file.category_features[i].column_index, TRUNCATE, 0.0) for i in projection.categories]
    for index, border in projection.float_splits:
        feature = file.float_features[index]
        threshold = convert_float32_thresholds(np.array(border))
        operation = NOT_AT_MOST if feature.missing_is_greater else GREATER
        terms.append((feature.column_index, operation, float(threshold)))
    one_hot = projection.one_hot_splits
    return terms + [(file.category_features[i].column_index, EQUAL, code) for i, code in one_hot]


def _compute_values(ctr: Ctr) -> Array:
    """Return the value for an unknown key, then for each key, in CatBoost's float32 arithmetic."""
    counts = np.vstack([np.zeros(ctr.table.counts.shape[1]), ctr.table.counts])
    if ctr.kind in MEAN_TYPES:
        selected, total = counts.T
    elif ctr.kind in COUNTER_TYPES:
        selected, total = counts[:, 0], np.array(ctr.table.denominator)
    else:
        require_valid(0 <= ctr.target_index < counts.shape[1], "CTR target index")
        above, total = counts[:, ctr.target_index + 1 :].sum(axis=1), counts.sum(axis=1)
        selected = counts[:, ctr.target_index] if ctr.kind == "Buckets" else above
    numerator, denominator, shift, scale = ctr.parameters
    ratio = (selected.astype(np.float32) + numerator) / (total.astype(np.float32) + denominator)
    return np.asarray((ratio + shift) * scale)


def _format_statistic(ctr: Ctr) -> str:
    has_target = ctr.kind not in (*MEAN_TYPES, *COUNTER_TYPES) and ctr.table.counts.shape[1] > 2
    target = f"target {ctr.target_index}, " * has_target
    return f"{ctr.kind}({target}prior {ctr.parameters[0]:g}/{ctr.parameters[1]:g})"


def find_integer_categories(file: CatBoostFile, index: int) -> tuple[int, ...]:
    """Return the small integers whose hash the categorical feature `index` is known to have."""
    hashes = hash_strings([*map(str, _COMMON_INTEGERS)]).astype(np.int64)
    is_known = np.isin(hashes, file.category_features[index].splits)
    keys = (hashes.astype(np.uint64) * np.uint64(_KEY_MULTIPLIER**2 % 2**64)).astype(np.int64)
    for ctr in file.ctrs:
        if ctr.projection == ((index,), (), ()):
            is_known |= np.isin(keys, ctr.table.keys)
    return tuple(compress(_COMMON_INTEGERS, is_known))


def has_every_key(table: LookupTable, encoded: Encoded) -> bool:
    """Return whether each key of `table` is that of a row of `encoded`."""
    numbered = replace(table, values=np.arange(len(table.values), dtype=np.float32)[:, None])
    (rows,) = FeatureTransforms(lookups=Lookups([numbered])).compute_features(encoded)
    is_present = np.bincount(rows.astype(np.intp), minlength=len(table.values))[1:] > 0
    return bool((is_present | np.isnan(table.values[1:, 0])).all())
