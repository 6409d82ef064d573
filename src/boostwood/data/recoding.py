"""Converting an encoded matrix between schemas that assign different codes to the categories."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from boostwood.data.columns import Column
from boostwood.data.encoded import get_column, get_dense_columns
from boostwood.data.schema import Schema
from boostwood.data.types import Array, Encoded


def can_recode(source: Sequence[Column], target: Sequence[Column]) -> bool:
    """Return whether the encoding of a table by `source` determines its encoding by `target`."""
    return len(source) == len(target) and all(
        old == new or (old.kind == new.kind == "category" and set(new.levels) <= set(old.levels))
        for old, new in zip(source, target, strict=True)
    )


def build_code_table(source: Column, target: Column) -> Array:
    """Return the code in `target` of each category of `source`, followed by NaN for index -1."""
    return np.array([*map(target.match_category, source.levels), np.nan], np.float32)


def recode_features(encoded: Encoded, source: Schema, target: Schema) -> Encoded:
    """Apply `recode_table`, and retain only the extracted features that `target` has."""
    recoded = recode_table(encoded, source.columns, target.columns)
    if source.extractors == target.extractors:
        return recoded
    starts = np.cumsum([source.n_columns, *map(len, source.extractors)]).tolist()
    indices = list(range(source.n_columns))
    for position in map(source.extractors.index, target.extractors):
        indices += range(starts[position], starts[position + 1])
    return list(get_dense_columns(recoded, indices).values())


def recode_table(encoded: Encoded, source: Sequence[Column], target: Sequence[Column]) -> Encoded:
    """Convert `encoded` from the encoding of `source` to that of `target`. See `can_recode`."""
    changed = [j for j, old in enumerate(source) if old is not target[j] and old != target[j]]
    if not changed:
        return encoded
    recoded = {
        j: build_code_table(source[j], target[j])[source[j].find_indices(get_column(encoded, j))]
        for j in changed
    }
    if isinstance(encoded, list | np.ndarray):
        columns = encoded if isinstance(encoded, list) else encoded.T
        return [recoded.get(j, values) for j, values in enumerate(columns)]
    order = np.arange(len(source))
    order[changed] = len(source) + np.arange(len(changed))
    appended = sparse.csr_array(np.column_stack(list(recoded.values())))
    return sparse.hstack([encoded, appended], format="csc")[:, order].tocsr()
