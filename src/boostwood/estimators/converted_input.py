"""The rules by which the source library of a converted model reads a table."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from boostwood.data.arrow_stream import read_arrow_stream
from boostwood.data.columns import NUMBER
from boostwood.data.encoded import get_column
from boostwood.data.schema import Schema
from boostwood.data.series import FactorizedColumn, read_series
from boostwood.data.sources import Frame, open_source
from boostwood.data.types import Array, Encoded, TableLike
from boostwood.io.convert.conversion import match_feature_names

# These libraries read the numbers in an array as the codes of categories.
_CODE_LIBRARIES = ("LightGBM", "XGBoost")


class ConvertedSchema(Schema):
    """A schema that encodes arrays, sparse matrices and column names as `library` does.

    `used_columns` are those that the model reads, and `coded_columns` those of `Conversion`.
    """

    def __init__(
        self, schema: Schema, library: str, used_columns: Array, coded_columns: Sequence[int]
    ) -> None:
        super().__init__(schema.columns, schema.names)
        self.has_string_names, self._library = schema.has_string_names, library
        self.used_columns, self._coded_columns = used_columns, coded_columns
        self._categorical = [j for j in self._converted if library in _CODE_LIBRARIES]
        self._numeric_schema = Schema([NUMBER] * self.n_columns)

    def encode_table(
        self,
        X: TableLike,
        estimator_name: str = "boostwood",
        n_jobs: int | None = 1,
        *,
        expects_names: bool = False,
        checks_values: bool = True,
    ) -> Encoded:
        if self.has_missing_entries(X):
            values = self.densify_columns(X, estimator_name)
            columns = [np.broadcast_to(np.nan, values.shape[1])] * self.n_columns
            for j, column in zip(self.used_columns.tolist(), values, strict=True):
                columns[j] = column
            return columns
        has_codes = False
        if (self._categorical or self._coded_columns) and type(X) is not dict:
            source = open_source(X := read_arrow_stream(X))
            if isinstance(source, Frame):
                self._check_coded_columns(source, estimator_name)
            else:
                has_codes = source.dtype.kind in "biuf"
        encode = self._numeric_schema.encode_table if has_codes else super().encode_table
        encoded = encode(
            X, estimator_name, n_jobs, expects_names=expects_names, checks_values=checks_values
        )
        if has_codes:
            self._check_codes(encoded)
        return encoded

    def has_missing_entries(self, X: TableLike) -> bool:
        """Return whether `X` is a sparse matrix whose unstored entries are missing, and not 0."""
        return self._library == "XGBoost" and sparse.issparse(X)

    def densify_columns(self, X: TableLike, estimator_name: str) -> Array:
        """Return `used_columns` of a sparse matrix by [column, row], with NaN where it has none."""
        self._check_codes(matrix := self._numeric_schema.encode_table(X, estimator_name))
        used = sparse.csr_array(matrix)[:, self.used_columns].tocoo()
        values = np.full(used.shape[::-1], np.nan, used.dtype)
        values[used.col, used.row] = used.data
        return values

    def _match_columns(
        self, names: Sequence[object], estimator_name: str, by_label: bool = False
    ) -> Sequence[int]:
        if self._library == "LightGBM" and self.names and tuple(names) != self.names:
            return match_feature_names(self.names, names)
        return super()._match_columns(names, estimator_name, by_label)

    def _check_coded_columns(self, frame: Frame, estimator_name: str) -> None:
        order = self._match_columns(frame.names, estimator_name) if self._coded_columns else ()
        for j in self._coded_columns:
            raw = read_series(frame.get_column(order[j]))
            if isinstance(raw, FactorizedColumn) and raw.declared:
                raise ValueError(
                    f"Column {self.labels[j]!r} has a categorical dtype, but the {self._library} "
                    "model stores no categories for it. Call convert(source, X) with a pandas "
                    "data frame that has the training dtypes, or pass the category codes."
                )

    def _check_codes(self, encoded: Encoded) -> None:
        """Reject a code without a category, which XGBoost sends neither as NaN nor as any code."""
        for j in self._categorical if self._library == "XGBoost" else ():
            codes, n_categories = get_column(encoded, j), len(self.columns[j].levels)
            if (is_invalid := (codes < 0) | (codes >= n_categories)).any():
                raise ValueError(
                    f"Column {self.labels[j]!r} has the category code {codes[is_invalid][0]:g}, "
                    f"but an array must have codes from 0 to {n_categories - 1}, or NaN."
                )

    def __reduce__(self) -> tuple[object, ...]:
        schema = self.replace_columns(self.columns)
        return ConvertedSchema, (schema, self._library, self.used_columns, self._coded_columns)
