"""Target encoding: the smoothed mean target of each category of a high-cardinality column."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from boostwood._jit.decorators import inline, kernel
from boostwood.data.types import Array
from boostwood.parallel.collective import Collective

N_ENCODING_FOLDS = 10
PRIOR_WEIGHT = 10  # of the overall mean in each category's mean, in rows


@dataclass(frozen=True)
class TargetEncoding:
    """Feature `i` is `encodings[i][code]`, for the category code in the column `columns[i]`.

    The last entry of an encoding is for missing values and unknown categories.
    """

    columns: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    encodings: list[Array] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.columns)

    def get_source_columns(self) -> list[Array]:
        return list(self.columns[:, None])

    def get_feature_names(self, column_names: Sequence[str]) -> list[str]:
        return [f"target encoding of {column_names[index]}" for index in self.columns]

    @cached_property
    def packed_encodings(self) -> tuple[Array, Array]:
        """The concatenated `encodings`, and the offset of each, followed by the total length."""
        if len(self.encodings) != len(self) or not all(map(len, self.encodings)):
            raise ValueError("TargetEncoding needs one nonempty encoding for each column.")
        return np.concatenate([[], *self.encodings]), np.cumsum([0, *map(len, self.encodings)])

    def fill_features(self, table: Array, indices: Array, out: Array) -> None:
        values, offsets = self.packed_encodings
        _fill_encodings(values, offsets, table, indices, out)


@inline
def encode_category(values: np.ndarray, start: int, stop: int, code: float) -> float:
    """Return the entry for `code` of the encoding `values[start:stop]`."""
    return float(values[start + int(code) if 0 <= code < stop - 1 - start else stop - 1])


@kernel
def _fill_encodings(
    values: np.ndarray, offsets: np.ndarray, table: np.ndarray, indices: np.ndarray, out: np.ndarray
) -> None:
    for k in range(len(out)):
        start, stop, index = offsets[k], offsets[k + 1], indices[k]
        for i in range(out.shape[1]):
            out[k, i] = encode_category(values, start, stop, table[index, i])


def fit_target_encoding(
    codes_by_column: dict[int, Array],
    n_categories: Array,
    encoding_targets: Array,
    weight: Array | None,
    folds: Array,
    collective: Collective,
) -> tuple[TargetEncoding, list[Array]]:
    """Return an encoding for each column and target, and its out-of-fold values for these rows.

    `encoding_targets` has the shape (n_targets, n_rows), and `folds` are below N_ENCODING_FOLDS.
    """
    row_weights = np.ones(len(folds)) if weight is None else weight
    weighted_targets = [
        (target - collective.compute_mean(target, weight)) * row_weights
        for target in encoding_targets
    ]
    columns, encodings, out_of_fold_values = [], [], []
    for column, codes in codes_by_column.items():
        shape = n_categories[column] + 1, N_ENCODING_FOLDS
        categories = np.nan_to_num(codes, nan=n_categories[column]).astype(np.intp)
        cells, n_cells = categories * N_ENCODING_FOLDS + folds, shape[0] * shape[1]
        fold_weights = collective.allreduce_sum(np.bincount(cells, row_weights, n_cells))
        fold_weights = fold_weights.reshape(shape)
        total_weights = fold_weights.sum(axis=1, keepdims=True) + PRIOR_WEIGHT
        for target in weighted_targets:
            fold_sums = collective.compute_sum(target, cells, n_cells).reshape(shape)
            totals = fold_sums.sum(axis=1, keepdims=True)
            out_of_fold_means = (totals - fold_sums) / (total_weights - fold_weights)
            columns.append(column)
            encodings.append((totals / total_weights).ravel())
            out_of_fold_values.append(out_of_fold_means.take(cells))
    return TargetEncoding(np.array(columns, np.int64), encodings), out_of_fold_values
