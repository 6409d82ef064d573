"""`Schema`: the columns that a model was fitted on, and the encoding of all input as floats."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial

import numpy as np
from narwhals.dependencies import is_pandas_series
from scipy import sparse

from boostwood.data import diagnostics, serialization
from boostwood.data.arrow_stream import read_arrow_stream
from boostwood.data.columns import (
    NUMBER,
    NUMBER32,
    CellEncoder,
    Column,
    convert_to_floats,
)
from boostwood.data.encoded import append_columns, get_column
from boostwood.data.extraction import Extractor
from boostwood.data.inference import (
    has_numeric_categories,
    infer_column,
    infer_matrix_columns,
    is_numeric_matrix,
)
from boostwood.data.names import (
    add_column_context,
    create_default_labels,
    find_constrained_columns,
    find_name_indices,
    resolve_selector,
)
from boostwood.data.numeric_text import find_unparsed_value
from boostwood.data.series import FactorizedColumn, RawColumn, Series, read_series
from boostwood.data.sources import DeviceMatrix, Frame, Matrix, extract_sparse_matrix, open_source
from boostwood.data.types import Array, CategoricalFeatures, ColumnSelector, Encoded, TableLike
from boostwood.limits import MAX_ROWS
from boostwood.parallel.mapping import map_items, resolve_thread_count

# By column index. Worker threads fill it, and the calling thread issues the warnings.
type _Unknowns = dict[int, diagnostics.UnknownValues]
type _HostSource = Frame | Array | sparse.sparray

_FLOAT_DTYPES = (np.dtype(np.float64), np.dtype(np.float32))
_CELL_ERRORS = (TypeError, ValueError, OverflowError)
_MAX_ROWWISE_ROWS = 16  # up to this many, encoding by cell is faster than encoding by column
_ROWS_PER_THREAD = 8_000


class Schema:
    """The columns that a model was fitted on, available as its ``schema_`` attribute.

    Attributes
    ----------
    columns : tuple of Column
        The type and encoding of each column.
    n_columns : int
        The number of columns.
    names : tuple of str or None
        The column names as strings, or None if the model was fitted on an array.
    has_string_names : bool
        Whether all original names were strings, as ``feature_names_in_`` requires.
    n_categories : ndarray of shape (n_columns,)
        The number of codes that categorical splits distinguish in each column, or 0.
    extractors : tuple of Extractor
        They compute features from raw cells. An encoded table has them after its columns.
    n_features : int
        The number of columns and extracted features.
    column_formats : dict
        The number and date formats of the training file. Only the command line uses them.

    Examples
    --------
    >>> X = {"size": [1.5, 2.0, None], "colour": ["red", "blue", "red"]}
    >>> schema, _ = Schema.infer_columns(X)
    >>> schema.encode_table({"colour": "blue", "size": 3})
    array([[3., 1.]])
    """

    def __init__(
        self,
        columns: Sequence[Column],
        names: Sequence[object] | None = None,
        extractors: Sequence[Extractor] = (),
    ) -> None:
        self.columns, self.extractors = tuple(columns), tuple(extractors)
        self.n_columns = len(self.columns)
        self.n_features = self.n_columns + sum(map(len, self.extractors))
        self.names = None if names is None else tuple(map(str, names))
        self.has_string_names = names is not None and all(isinstance(name, str) for name in names)
        self.column_formats: dict[str, object] = {}
        self._converted = [  # the indices of the columns that are not passthrough
            index
            for index, column in enumerate(self.columns)
            if column is not NUMBER and column is not NUMBER32 and not column.is_passthrough
        ]
        self.n_categories: Array = np.zeros(self.n_columns, np.int64)
        self.n_categories[self._converted] = [self.columns[j].n_codes for j in self._converted]
        # Polars truncates durations to microseconds when it converts a frame to rows.
        has_durations = any(self.columns[j].kind == "duration" for j in self._converted)
        self._max_rowwise_rows = 0 if has_durations else _MAX_ROWWISE_ROWS

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The column names, or "x0", "x1", ... if there are none."""
        return self.names or create_default_labels(self.n_columns)

    @property
    def source_columns(self) -> Array:
        """The index of the column from which each of the `n_features` features is computed."""
        extracted = [x.column for x in self.extractors for _ in range(len(x))]
        return np.append(np.arange(self.n_columns), np.array(extracted, np.intp))

    def get_feature_names(self, labels: Sequence[str]) -> list[str]:
        """Return the column `labels`, followed by a display name for each extracted feature."""
        extracted = (x.get_feature_names(labels[x.column]) for x in self.extractors)
        return [*labels, *(name for names in extracted for name in names)]

    def resolve_columns(self, selector: ColumnSelector) -> list[int]:
        """Return the indices of the columns selected by names, indices or a boolean mask."""
        return resolve_selector(selector, self.labels)

    def replace_columns(self, columns: Sequence[Column]) -> "Schema":
        """Return a schema with `columns`, and with the same names, formats and extractors."""
        return self._replace_parts(columns, self.extractors)

    def replace_extractors(self, extractors: Sequence[Extractor]) -> "Schema":
        return self._replace_parts(self.columns, extractors)

    def _replace_parts(
        self, columns: Sequence[Column], extractors: Sequence[Extractor]
    ) -> "Schema":
        schema = Schema(columns, self.names, extractors)
        schema.has_string_names, schema.column_formats = self.has_string_names, self.column_formats
        return schema

    @classmethod
    def infer_columns(
        cls,
        X: TableLike,
        categorical_features: CategoricalFeatures = "auto",
        n_jobs: int | None = 1,
        constraints: Sequence[object] = (),
    ) -> tuple["Schema", Encoded]:
        """Infer the type of each column of `X`, and encode it.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            An array, a sparse matrix, a data frame, a dict of columns or a list of rows.
        categorical_features : "auto", "from_dtype", None, or names, indices or a mask
            The columns to treat as categorical whatever their values. "auto" and "from_dtype"
            select those with a categorical dtype. Non-numeric text is always categorical.
        n_jobs : int or None, default=1
            The maximum number of threads.
        constraints : sequence, default=()
            Values of ``monotonic_cst``. A constrained, ordered categorical becomes ordinal.

        Returns
        -------
        schema : Schema
            The inferred schema.
        encoded : ndarray, list of ndarray or csr_array
            `X` as a float matrix or as float columns, with NaN for missing values.
        """
        source = open_source(X)
        names = source.names if isinstance(source, Frame) else None
        if names is not None and (matrix := extract_sparse_matrix(X)) is not None:
            source = matrix
        draft = cls([NUMBER] * source.shape[1], names)  # labels are created only if needed
        if draft.names:
            find_name_indices(draft.names, draft.names)  # rejects duplicates
        is_auto = isinstance(categorical_features, str) and (
            categorical_features in ("auto", "from_dtype")
        )
        forced = set[int]()
        if not is_auto and categorical_features is not None:
            forced.update(draft.resolve_columns(categorical_features))
        if isinstance(source, DeviceMatrix) and forced:
            source = np.asarray(source)
        if isinstance(source, DeviceMatrix) or (
            not isinstance(source, Frame) and is_numeric_matrix(source, forced)
        ):
            schema = cls(infer_matrix_columns(source, forced), names)
            return schema, schema._encode_matrix(source, {})
        monotonic = {j for cst in constraints for j in find_constrained_columns(cst, draft.labels)}

        def infer_one_column(j: int) -> tuple[Column, Array, str | None]:
            try:
                raw = _read_column(source, j)
                is_categorical = j in forced or (is_auto and has_numeric_categories(raw))
                column, values = infer_column(raw, is_categorical, j in monotonic)
                is_inferred = column.kind == "category" and j not in forced
                if is_inferred and isinstance(raw, FactorizedColumn) and not raw.declared:
                    return column, values, find_unparsed_value(raw.values)
                return column, values, None
            except _CELL_ERRORS as error:
                raise add_column_context(draft.labels[j], error) from None

        results = _map_columns(infer_one_column, source.shape, n_jobs)
        columns, encoded, unparsed = zip(*results, strict=True)
        for label, example in zip(draft.labels, unparsed, strict=True):
            if example is not None:
                diagnostics.warn_unparsed_value(label, example)
        return cls(columns, names), list(encoded)

    def encode_table(
        self,
        X: TableLike,
        estimator_name: str = "boostwood",
        n_jobs: int | None = 1,
        *,
        expects_names: bool = False,
        checks_values: bool = True,
    ) -> Encoded:
        """Encode `X` as the training data was encoded.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            A table as for `infer_columns`, or one row as a dict or pandas series. Named columns
            are matched by name, and additional ones are ignored.
        estimator_name : str, default="boostwood"
            The name used in errors and warnings.
        n_jobs : int or None, default=1
            The maximum number of threads.
        expects_names : bool, default=False
            Whether to warn if `X` has no column names.
        checks_values : bool, default=True
            Whether to warn about columns with far more unknown values than expected.

        Returns
        -------
        ndarray, list of ndarray or csr_array
            `X` as a float matrix or as float columns, with NaN for missing and unknown values.
            The extracted features follow the columns.
        """
        if (
            type(X) is np.ndarray
            and not self._converted
            and X.dtype in _FLOAT_DTYPES
            and len(shape := X.shape) == 2
            and shape[1] == self.n_columns
            and 0 < shape[0] <= MAX_ROWS
            and X.flags.aligned
        ):
            if expects_names:
                diagnostics.warn_missing_names(estimator_name)
            return X
        if type(X) is dict and (row := self.encode_record(X)) is not None:
            return row
        if is_pandas_series(X):
            return self._encode_cells(
                X.tolist(), self._match_columns(X.index.tolist(), estimator_name)
            )
        source = open_source(X := read_arrow_stream(X))
        unknowns: _Unknowns = {}
        if isinstance(source, Frame):
            # The key order of a dict is arbitrary, so it is matched by label even without `names`.
            by_label = isinstance(X, dict | list | tuple)
            order = self._match_columns(source.names, estimator_name, by_label)
            if self.extractors and source.get_rows and source.n_rows == 1 <= self._max_rowwise_rows:
                return self._encode_cells(source.get_rows()[0], order)
            encoded = self._encode_frame(X, source, order, n_jobs, unknowns)
        else:
            self._check_column_count(source.shape[1], estimator_name)
            encoded = self._encode_matrix(source, unknowns)
            if expects_names:
                diagnostics.warn_missing_names(estimator_name)
        for j in sorted(unknowns) if checks_values else ():
            expected_rate = self.columns[j].unknown_rate or 0.0
            diagnostics.check_unknown_values(self.labels[j], unknowns[j], expected_rate)
        if not self.extractors:
            return encoded
        return append_columns(encoded, self.extract_features(partial(self.read_raw_column, X)))

    def read_raw_column(self, X: TableLike, j: int) -> RawColumn:
        """Return the cells of column `j` from a table that `encode_table` accepts."""
        source = open_source(X)
        if isinstance(source, Frame):
            by_label = isinstance(X, dict | list | tuple)
            j = self._match_columns(source.names, "boostwood", by_label)[j]
        return _read_column(np.asarray(source) if isinstance(source, DeviceMatrix) else source, j)

    def extract_features(self, read_raw_column: Callable[[int], RawColumn]) -> list[Array]:
        """Return the features of all extractors, one vector each."""
        read_once = cache(read_raw_column)
        return [
            values for x in self.extractors for values in x.extract_features(read_once(x.column))
        ]

    def _encode_cells(self, cells: Sequence[object], order: Sequence[int]) -> Array:
        """Encode one row, in which column `j` is `cells[order[j]]`."""
        return self._extend_row(self._encode_rows([cells], order), lambda j: cells[order[j]])

    def _extend_row(self, row: Array, get_cell: Callable[[int], object]) -> Array:
        """Append the extracted features to one encoded row."""
        codes = np.zeros(1, np.intp)
        features = self.extract_features(lambda j: FactorizedColumn([get_cell(j)], codes))
        return np.concatenate([row[0], *features])[None]

    def encode_record(self, record: Mapping[str, object]) -> Array | None:
        """Encode one row. Return None for a dict of columns, or for an invalid row."""
        try:
            row = np.array([[encode(record[label]) for label, encode in self._cell_encoders]])
        except (KeyError, *_CELL_ERRORS):
            return None
        return self._extend_row(row, lambda j: record[self.labels[j]]) if self.extractors else row

    def _encode_frame(
        self, X: object, frame: Frame, order: Sequence[int], n_jobs: int | None, unknowns: _Unknowns
    ) -> Encoded:
        if frame.get_rows is not None and frame.n_rows <= self._max_rowwise_rows:
            return self._encode_rows(frame.get_rows(), order)
        numeric_columns, converted = frame.get_numeric_columns(), set(self._converted)
        may_be_sparse = not numeric_columns and frame.is_first_column_sparse()
        if may_be_sparse and (matrix := extract_sparse_matrix(X)) is not None:
            return self._encode_matrix(matrix[:, order].sorted_indices(), unknowns)

        def encode_column(j: int) -> Array:
            if j in converted or order[j] not in numeric_columns:
                return self._encode_column(frame, order[j], j, unknowns)
            return numeric_columns[order[j]]

        shape = frame.n_rows, self.n_columns
        return _map_columns(encode_column, shape, n_jobs if converted else 1)

    def _encode_matrix(self, matrix: Matrix, unknowns: _Unknowns) -> Encoded:
        if isinstance(matrix, DeviceMatrix):
            if not self._converted:
                return matrix.get_columns()
            matrix = np.asarray(matrix)
        if not isinstance(matrix, np.ndarray):
            return self._encode_sparse(matrix.tocsc(), unknowns) if self._converted else matrix
        if matrix.dtype.kind in "biuf" and not self._converted:
            return convert_to_floats(matrix)
        if len(matrix) <= self._max_rowwise_rows and matrix.dtype.kind not in "mM":
            return self._encode_rows(matrix.tolist(), range(self.n_columns))
        return [self._encode_column(matrix, j, j, unknowns) for j in range(self.n_columns)]

    def _encode_sparse(self, csc: sparse.csc_array, unknowns: _Unknowns) -> sparse.csr_array:
        """Densify only the converted columns, one at a time."""
        passthrough = np.setdiff1d(np.arange(self.n_columns), self._converted)
        blocks = [csc[:, passthrough]]
        for j in self._converted:
            blocks.append(sparse.csc_array(self._encode_column(csc, j, j, unknowns)[:, None]))
        order = np.argsort(np.concatenate([passthrough, self._converted]))
        return sparse.hstack(blocks, format="csc")[:, order].tocsr()

    def _encode_column(self, source: _HostSource, index: int, j: int, unknowns: _Unknowns) -> Array:
        """Encode column `index` of `source` as column `j` of the schema."""
        try:
            column, series = self.columns[j], _get_series(source, index)
            if (codes := column.encode_known_strings(series)) is not None:
                return codes
            return column.encode_values(read_series(series), partial(unknowns.__setitem__, j))
        except _CELL_ERRORS as error:
            raise add_column_context(self.labels[j], error) from None

    def _encode_rows(self, rows: Sequence[Sequence[object]], order: Sequence[int]) -> Array:
        values = []
        for row in rows:
            for (label, encode), index in zip(self._cell_encoders, order, strict=True):
                try:
                    values.append(encode(row[index]))
                except _CELL_ERRORS as error:
                    raise add_column_context(label, error) from None
        return np.array(values).reshape(len(rows), self.n_columns)

    @cached_property
    def _cell_encoders(self) -> list[tuple[str, CellEncoder]]:
        return list(zip(self.labels, map(Column.get_cell_encoder, self.columns), strict=True))

    def _match_columns(
        self, names: Sequence[object], estimator_name: str, by_label: bool = False
    ) -> Sequence[int]:
        """Return the index in `names` of each column of the schema."""
        if self.names is None and not by_label:
            self._check_column_count(len(names), estimator_name)
        elif (available := tuple(map(str, names))) != self.labels:
            return find_name_indices(self.labels, available)
        return range(self.n_columns)

    def _check_column_count(self, n_columns: int, estimator_name: str) -> None:
        if n_columns != self.n_columns:
            raise ValueError(
                f"X has {n_columns} features, but {estimator_name} is expecting {self.n_columns} "
                "features as input."
            )

    def to_document(self) -> dict[str, object]:
        """Return the schema as built-in types and arrays, without the extractors."""
        return {
            "names": None if self.names is None else list(self.names),
            "string_names": self.has_string_names,
            "spellings": self.column_formats,
            **serialization.write_columns(self.columns),
        }

    @classmethod
    def from_document(cls, document: object, extractors: Sequence[Extractor] = ()) -> "Schema":
        """Invert `to_document`. Raise ValueError if `document` is malformed."""
        fields = document if isinstance(document, dict) else {}
        columns, names = serialization.read_columns(fields), fields.get("names")
        if names is not None:
            is_list = isinstance(names, list) and all(type(name) is str for name in names)
            is_valid = is_list and len(set(names)) == len(names) == len(columns)
            serialization.check_field(is_valid, "names")
        schema = cls(columns, names, extractors)
        schema.has_string_names &= fields.get("string_names") is True
        schema.column_formats = serialization.get_field(fields, "spellings", dict)
        return schema

    def __reduce__(self) -> tuple[object, ...]:
        return Schema.from_document, (self.to_document(), self.extractors)  # without caches


def _map_columns[T](
    function: Callable[[int], T], shape: tuple[int, ...], n_jobs: int | None
) -> list[T]:
    """Call `function` on each column index, in threads if the columns are long."""
    n_threads = resolve_thread_count(n_jobs, min(shape[1], shape[0] / _ROWS_PER_THREAD))
    if n_threads == 1:
        return [function(j) for j in range(shape[1])]
    return map_items(lambda j, _: function(j), range(shape[1]), n_threads)


def _get_series(source: _HostSource, index: int) -> Series:
    return source.get_column(index) if isinstance(source, Frame) else get_column(source, index)


def _read_column(source: _HostSource, index: int) -> RawColumn:
    return read_series(_get_series(source, index))
