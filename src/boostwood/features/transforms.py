"""The `FeatureTransform` protocol, and `FeatureTransforms`, the table of a model's transforms.

Derived features follow the input columns, in the order of that table. A row gets the same bits in
any batch, so no transform uses a matrix product.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Protocol

import numpy as np

from boostwood._jit.decorators import kernel
from boostwood.data.encoded import append_columns, get_dense_columns
from boostwood.data.matrix_view import MatrixView, create_matrix_view, read_dense_value
from boostwood.data.types import Array, Encoded
from boostwood.features.calendar import Calendar
from boostwood.features.cross import Cross
from boostwood.features.lookup import Lookups
from boostwood.features.masking import Masking
from boostwood.features.projection import Projection
from boostwood.features.target_encoding import TargetEncoding
from boostwood.parallel.mapping import map_row_ranges

BLOCK_CELLS = 1 << 16  # of the buffer that passes through the transforms; it fits in the cache
TILE_ROWS = 256  # of a row-major input, which stay in the cache while all columns are copied


class FeatureTransform(Protocol):
    """Plain data that defines derived features. A function in the same file fits it."""

    @property
    def columns(self) -> Array:
        """The indices of the input columns that the transform reads. They may repeat."""

    def __len__(self) -> int:
        """Return the number of derived features."""

    def get_source_columns(self) -> list[Array]:
        """Return, for each derived feature, the input columns that it depends on."""

    def get_feature_names(self, column_names: Sequence[str]) -> list[str]:
        """Return a display name for each derived feature."""

    def fill_features(self, table: Array, indices: Array, out: Array) -> None:
        """Write the features to `out`, of shape (len(self), n_rows).

        `table[indices[i]]` holds the values of `columns[i]`. Both arrays are C-contiguous float64.
        """


@dataclass(frozen=True)
class FeatureTransforms:
    """Each field is a `FeatureTransform`, which is empty by default. A new one goes last."""

    target_encoding: TargetEncoding = field(default_factory=TargetEncoding)
    projection: Projection = field(default_factory=Projection)
    cross: Cross = field(default_factory=Cross)
    calendar: Calendar = field(default_factory=Calendar)
    lookups: Lookups = field(default_factory=Lookups)
    masking: Masking = field(default_factory=Masking)

    @cached_property
    def _steps(self) -> list[tuple[FeatureTransform, Array, slice]]:
        """Each nonempty transform, its `columns`, and the range of its derived features."""
        steps, start = [], 0
        for transform in (getattr(self, entry.name) for entry in fields(self)):
            if n_features := len(transform):
                columns = np.array(transform.columns, np.int64)
                steps.append((transform, columns, slice(start, start + n_features)))
                start += n_features
        return steps

    @cached_property
    def _sources(self) -> tuple[list[int], list[Array]]:
        """The input columns that any step reads, and each step's `columns` as indices into them."""
        sources = np.unique(np.concatenate([columns for _, columns, _ in self._steps]))
        return sources.tolist(), [sources.searchsorted(columns) for _, columns, _ in self._steps]

    def __len__(self) -> int:
        return self._steps[-1][2].stop if self._steps else 0

    @property
    def numeric_columns(self) -> Array:
        """The sorted indices of the input columns that projections and crosses read."""
        return np.union1d(self.projection.columns, self.cross.columns)

    def get_source_columns(self) -> list[Array]:
        """Return, for each derived feature, the input columns that it depends on."""
        return [columns for step in self._steps for columns in step[0].get_source_columns()]

    def get_feature_names(self, column_names: Sequence[str]) -> list[str]:
        """Return a display name for each derived feature."""
        return [name for step in self._steps for name in step[0].get_feature_names(column_names)]

    def compute_features(self, encoded: Encoded, n_jobs: int | None = 1) -> list[Array]:
        """Return the derived features of the rows of `encoded`, one vector each."""
        if not (steps := self._steps):
            return []
        sources, source_indices = self._sources
        if isinstance(encoded, np.ndarray):  # Faster than describing each column.
            view = create_matrix_view(encoded)
            view.columns = view.columns[sources]
        else:
            view = create_matrix_view(list(get_dense_columns(encoded, sources).values()))
        features = np.empty((len(self), view.n_rows))
        width = len(sources) + len(self)
        block_size = max(BLOCK_CELLS // width, TILE_ROWS) | 8  # No power of 2: cache conflicts.

        def fill_rows(rows: slice) -> None:
            buffer = np.empty(width * min(block_size, rows.stop - rows.start))
            for start in range(rows.start, rows.stop, block_size):
                n_rows = min(block_size, rows.stop - start)
                block = buffer[: width * n_rows].reshape(width, n_rows)
                table, out = block[: len(sources)], block[len(sources) :]
                _copy_rows(view, start, table)
                for (transform, _, outputs), indices in zip(steps, source_indices, strict=True):
                    transform.fill_features(table, indices, out[outputs])
                features[:, start : start + n_rows] = out

        map_row_ranges(fill_rows, view.n_rows, width, n_jobs)
        return list(features)

    def append_features(self, encoded: Encoded, n_jobs: int | None = 1) -> Encoded:
        """Return `encoded` followed by its derived features."""
        if not self._steps:
            return encoded
        if type(encoded) is not np.ndarray or len(encoded) != 1:
            return append_columns(encoded, self.compute_features(encoded, n_jobs))
        return self.extend_block(encoded.T)  # Fast path for one-row prediction.

    def extend_block(self, columns: Array | list[Array]) -> Array:
        """Return dense `columns` and their derived features as one column-major matrix.

        This takes no time for each feature, but it copies the columns, so it suits few rows.
        """
        n_columns = len(columns)
        table = np.empty((n_columns + self._steps[-1][2].stop, len(columns[0])))
        table[:n_columns], out = columns, table[n_columns:]
        for transform, indices, outputs in self._steps:
            transform.fill_features(table, indices, out[outputs])
        return table.T


@kernel
def _copy_rows(view: MatrixView, first_row: int, table: np.ndarray) -> None:
    """Fill `table`, by [column, row], with the rows of `view` from `first_row`."""
    n_columns, n_rows = table.shape
    for start in range(0, n_rows, TILE_ROWS):
        for column in range(n_columns):
            values = table[column, start:]
            for i in range(min(TILE_ROWS, n_rows - start)):
                values[i] = read_dense_value(view, first_row + start + i, column)
