"""Conversion of the estimators' size limits and constraints to the fields of `TreeParams`."""

import math
import numbers
from collections.abc import Iterable, Mapping
from itertools import combinations

import numpy as np

from boostwood.data.schema import Schema
from boostwood.data.types import Array, ColumnKey, InteractionConstraints, MonotonicConstraints
from boostwood.limits import MAX_GROUP_CELLS, check_limit
from boostwood.tree.params import UNLIMITED


def resolve_limit(value: int | None) -> int:
    """Return `value`, or `UNLIMITED` if it is None or larger."""
    return UNLIMITED if value is None else min(int(value), UNLIMITED)


def resolve_max_features(max_features: float | str | None, n_features: int) -> int:
    """Return the number of features per node for None, a count, a fraction, "sqrt" or "log2"."""
    if max_features is None:
        return n_features
    if isinstance(max_features, str):
        return max(1, int((math.sqrt if max_features == "sqrt" else math.log2)(n_features)))
    if isinstance(max_features, numbers.Integral):
        return int(max_features)
    return max(1, int(max_features * n_features))


def resolve_monotonic_constraints(
    constraints: MonotonicConstraints, schema: Schema
) -> Array | None:
    """Return -1, 0 or 1 for each column, or None if no column is constrained."""
    if constraints is None:
        return None
    if isinstance(constraints, Mapping):
        directions = np.zeros(schema.n_columns, object)
        for column, direction in constraints.items():
            directions[schema.resolve_columns([column])] = direction
    else:
        directions = np.asarray(constraints, object)
    if directions.shape != (schema.n_columns,):
        raise ValueError(
            f"monotonic_cst has shape {directions.shape} but the input data X has "
            f"{schema.n_columns} features."
        )
    if any(direction not in (-1, 0, 1) for direction in directions):
        raise ValueError(f"monotonic_cst must contain only -1, 0 or 1, got {constraints!r}.")
    for j in np.flatnonzero(directions).tolist():
        if schema.columns[j].kind == "category" and not schema.columns[j].ordinal:
            raise ValueError(
                f"Categorical features cannot have monotonic constraints: {schema.labels[j]!r} has "
                "no order for monotonic_cst. Convert it to an ordered categorical or an Enum."
            )
    return directions.astype(np.int64) if directions.any() else None


def resolve_interaction_constraints(
    constraints: InteractionConstraints, schema: Schema
) -> Array | None:
    """Return a [group, column] membership mask. Unlisted columns form the last group."""
    if constraints is None:
        return None
    n_columns = schema.n_columns
    groups: Iterable[Iterable[ColumnKey]] = constraints
    if isinstance(constraints, str):
        size = min({"no_interactions": 1, "pairwise": 2}[constraints], n_columns)
        description = f"groups for interaction_cst on {n_columns:,} columns"
        check_limit(math.comb(n_columns, size), MAX_GROUP_CELLS // n_columns, description)
        groups = combinations(range(n_columns), size)
    group_indices = []
    for group in groups:
        if isinstance(group, str) or not isinstance(group, Iterable):
            raise ValueError(f"interaction_cst must contain groups of columns, got {group!r}.")
        group_indices.append(schema.resolve_columns(list(group)))
    mask = np.zeros((len(group_indices) + 1, n_columns), np.uint8)
    for group_index, column_indices in enumerate(group_indices):
        mask[group_index, column_indices] = 1
    mask[-1] = ~mask.any(axis=0)
    return mask
