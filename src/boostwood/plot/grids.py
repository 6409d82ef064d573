"""The values of a column at which partial dependence is evaluated, and the mean outputs there."""

import warnings
from collections.abc import Mapping

import numpy as np

from boostwood.data.columns import NUMBER
from boostwood.errors import InputWarning
from boostwood.explain.formatting import decode_value, format_value
from boostwood.plot import style
from boostwood.plot.inputs import InputSample, predict_matrix, select_largest
from boostwood.plot.text import shorten_label

_MAX_CATEGORIES = 12


class ColumnGrid:
    """About `size` values of column `index`, each given by one of the `rows` of `sample`.

    A missing value, if the column has one, comes last.
    """

    def __init__(self, sample: InputSample, index: int, size: int) -> None:
        schema, self.index = sample.schema, index
        self.name, self.column = schema.labels[index], schema.columns[index]
        self.values = sample.get_values(index)
        features = np.flatnonzero(schema.source_columns == index)
        if len(features) > 1 and np.isnan(self.values).mean() > 0.5:  # free text
            self.name = schema.get_feature_names(schema.labels)[features[1]]
            self.column, self.values = NUMBER, sample.get_values(int(features[1]))
        self.is_categorical = self.column.kind == "category"
        self.rows = _select_grid_rows(self.values, self.is_categorical, size)
        if not len(self.rows):
            raise ValueError(f"Column {self.name!r} contains only infinite values.")

    def get_labels(self, max_width: int) -> list[str]:
        values = (decode_value(self.column, code) for code in self.values[self.rows])
        return [shorten_label(format_value(value), max_width) for value in values]

    def get_coordinates(self) -> np.ndarray:
        """Return the axis coordinate of every row of the sample."""
        return style.get_coordinates(self.column, self.values)


def _select_grid_rows(values: np.ndarray, is_categorical: bool, size: int) -> np.ndarray:
    finite_rows = np.flatnonzero(np.isfinite(values))
    unique, indices, counts = np.unique(values[finite_rows], return_index=True, return_counts=True)
    if is_categorical:
        indices = indices[select_largest(counts, _MAX_CATEGORIES)]
    elif len(indices) > size:
        # Equally spaced values are added to the quantiles, to cover a long tail.
        ranks = np.searchsorted(counts.cumsum() / counts.sum(), np.linspace(0.01, 0.99, size))
        uniform = unique[:-1].searchsorted(
            np.linspace(unique[ranks[0]], unique[ranks[-1]], size // 3)
        )
        indices = indices[np.union1d(ranks, uniform if np.ptp(ranks) else [0, len(indices) - 1])]
    return np.concatenate([finite_rows[indices], np.flatnonzero(np.isnan(values))[:1]])


def compute_mean_outputs(
    sample: InputSample, grid: ColumnGrid, max_rows: int | None, fixed_rows: Mapping[int, int]
) -> np.ndarray:
    """Return the partial dependence by [grid value, output].

    Each column in `fixed_rows` is set to its value in the given row.
    """
    rows = np.random.default_rng(0).permutation(len(sample))[:max_rows]
    sources = {j: np.full(len(grid.rows) * len(rows), row) for j, row in fixed_rows.items()}
    sources[grid.index] = grid.rows.repeat(len(rows))
    table = sample.replace_values(np.tile(rows, len(grid.rows)), sources)
    # The missing value may be an unknown category, which would now be frequent enough to warn.
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        outputs = predict_matrix(sample.model, table)
    return np.asarray(outputs.reshape(len(grid.rows), len(rows), -1).mean(axis=1))
