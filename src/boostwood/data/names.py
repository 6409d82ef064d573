"""Resolving column names, indices and masks, and naming columns in error messages."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import TypeGuard

import numpy as np


def create_default_labels(n_columns: int) -> tuple[str, ...]:
    return tuple(f"x{index}" for index in range(n_columns))


def find_name_indices(names: Sequence[str], available: Sequence[str]) -> list[int]:
    """Return the index of each of `names` in `available`, where each must occur exactly once."""
    index_by_name = {name: index for index, name in enumerate(available)}
    if len(index_by_name) < len(available):
        counts = Counter(available)
        if duplicates := [name for name in dict.fromkeys(names) if counts[name] > 1]:
            raise ValueError(f"X has duplicate columns: {format_items(duplicates)}. Rename them.")
    if missing := [name for name in names if name not in index_by_name]:
        similar = get_close_matches(missing[0], list(index_by_name.keys() - set(names)), n=1)
        hint = f" The closest name in X is {similar[0]!r}." if similar else ""
        raise ValueError(f"X is missing columns: {format_items(missing)}.{hint}")
    return [index_by_name[name] for name in names]


def resolve_selector(selector: object, labels: Sequence[str]) -> list[int]:
    """Convert names, indices or a boolean mask to indices. An integer is always an index."""
    keys = [selector]
    if isinstance(selector, Iterable) and not isinstance(selector, str):
        keys = list(selector)
    if keys and all(isinstance(key, bool | np.bool_) for key in keys):
        if len(keys) != len(labels):
            raise ValueError(
                f"The column mask has {len(keys)} entries, but X has {len(labels)} columns."
            )
        return [index for index, is_selected in enumerate(keys) if is_selected]
    names = [str(key) for key in keys if not _is_index(key)]
    name_indices = iter(find_name_indices(names, labels) if names else ())
    indices = [int(key) if _is_index(key) else next(name_indices) for key in keys]
    for index in indices:
        if not 0 <= index < len(labels):
            raise ValueError(f"Column index {index} is outside 0 to {len(labels) - 1}.")
    return indices


def find_constrained_columns(monotonic_cst: object, labels: Sequence[str]) -> set[int]:
    """Return the indices of the columns with a nonzero constraint, without validating it."""
    if isinstance(monotonic_cst, Mapping):
        keys = [key for key, direction in monotonic_cst.items() if direction != 0]
        names = {str(key) for key in keys if not _is_index(key)}
        name_indices = {index for index, label in enumerate(labels) if label in names}
        return name_indices | {int(key) for key in keys if _is_index(key)}
    if monotonic_cst is None:
        return set()
    return set(np.flatnonzero(np.asarray(monotonic_cst, object) != 0).tolist())


def _is_index(key: object) -> TypeGuard[int | np.integer]:
    return isinstance(key, int | np.integer) and not isinstance(key, bool)


def format_items(items: Sequence[object], max_items: int = 10) -> str:
    text = ", ".join(map(repr, items[:max_items]))
    return text if len(items) <= max_items else f"{text} and {len(items) - max_items:,} more"


def add_column_context(label: str, error: Exception) -> Exception:
    """Return `error` as a TypeError or ValueError whose message names the column."""
    error_type = TypeError if isinstance(error, TypeError) else ValueError
    return error_type(f"Cannot read column {label!r}. {error}")
