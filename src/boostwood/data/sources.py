"""Normalizing a user's table to an array, a CSR matrix or a `Frame` of named columns."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from narwhals import dependencies as libraries
from scipy import sparse

from boostwood.data.arrow_stream import read_arrow_stream
from boostwood.data.columns import convert_to_floats
from boostwood.data.series import Series, is_exact, is_series
from boostwood.data.types import Array, Encoded
from boostwood.limits import MAX_COLUMNS, MAX_ROWS, check_limit

if TYPE_CHECKING:
    import pandas as pd


class Frame(NamedTuple):
    """Lazy accessors for a table with named columns."""

    names: Sequence[object]
    n_rows: int
    get_column: Callable[[int], Series]
    get_rows: Callable[[], Sequence[Sequence[object]]] | None = None
    # The numeric columns as float64, by index, if converting them together is faster.
    get_numeric_columns: Callable[[], dict[int, Array]] = dict
    is_first_column_sparse: Callable[[], bool] = lambda: False

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, len(self.names)


class DeviceMatrix:
    """A float matrix in GPU memory. `np.asarray` copies it to the host."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def get_columns(self) -> Encoded:
        """Return a list of device columns, which only the GPU backend and `take_rows` can read."""
        raise NotImplementedError


type Matrix = Array | sparse.csr_array | DeviceMatrix
type Source = Frame | Matrix


def open_source(X: object) -> Source:
    """Normalize `X`, and check that it is two-dimensional, not empty and within the limits."""
    convert_matrix = _convert_to_csr if sparse.issparse(X) else convert_to_array
    source = X if isinstance(X, DeviceMatrix) else convert_to_frame(X) or convert_matrix(X)
    _check_shape(source.shape)
    return source


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"Expected a 2D table, got {len(shape)}D input of shape {shape}. Reshape your data "
            "with reshape(-1, 1) if it is one column, or reshape(1, -1) if it is one row."
        )
    if 0 in shape:
        axis = "feature" if shape[0] else "sample"
        raise ValueError(
            f"Found array with 0 {axis}(s) (shape={shape}) while a minimum of 1 is required."
        )
    check_limit(shape[0], MAX_ROWS, "rows")
    check_limit(shape[1], MAX_COLUMNS, "columns")


def convert_to_frame(X: object) -> Frame | None:
    """Wrap a data frame, a structured array, a dict, a list of dicts or an Arrow stream.

    Otherwise return None.
    """
    if isinstance(X, np.ndarray):
        names = list(X.dtype.names or ())
        return Frame(names, len(X), lambda j: convert_to_array(X[names[j]])) if names else None
    if libraries.is_polars_dataframe(X):
        return Frame(X.columns, X.height, X.to_series, X.rows)
    if libraries.is_pandas_dataframe(X):
        return _wrap_pandas(X)
    arrow = libraries.get_pyarrow()
    if arrow is not None and isinstance(X, arrow.Table | arrow.RecordBatch):
        return Frame(X.column_names, X.num_rows, X.column)
    if isinstance(X, Mapping) and not sparse.issparse(X):  # a DOK matrix is a dict too
        return _wrap_columns(X)
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        return _wrap_records(X)
    if libraries.is_polars_lazyframe(X):
        raise TypeError("A Polars LazyFrame is not supported. Call its collect() method first.")
    table = X.to_native() if libraries.is_narwhals_dataframe(X) else read_arrow_stream(X)
    return None if table is X else convert_to_frame(table)


def _wrap_pandas(X: "pd.DataFrame") -> Frame:
    def get_numeric_columns() -> dict[int, Array]:
        if len(X) > 5000:  # up to this size, one copy is faster than creating each series
            return {}
        numeric = [
            j for j, t in enumerate(X.dtypes) if isinstance(t, np.dtype) and t.kind in "biuf"
        ]
        block = X if len(numeric) == X.shape[1] else X.take(numeric, axis=1)
        return dict(zip(numeric, block.to_numpy(np.float64).T, strict=True))

    get_columns = cache(lambda: [column for _, column in X.items()])  # faster than `iloc`
    return Frame(
        X.columns.tolist(),
        len(X),
        lambda j: get_columns()[j],
        lambda: X.to_numpy(object).tolist(),
        get_numeric_columns,
        lambda: hasattr(get_columns()[0].dtype, "fill_value"),
    )


def _wrap_columns(X: Mapping[object, object]) -> Frame:
    columns = list(map(_convert_to_series, X.values()))
    shapes = {x.shape if isinstance(x, np.ndarray) else (len(x),) for x in columns}
    if shapes == {()}:
        return _wrap_records([X])
    if len(shapes) > 1 or any(len(shape) != 1 for shape in shapes):
        raise ValueError(
            "The values of a dict must be all scalars, or all 1D columns of equal length. "
            f"Got the shapes {sorted(shapes)}."
        )
    return Frame(list(X), len(columns[0]) if columns else 0, columns.__getitem__)


def _convert_to_series(cells: object) -> Series:
    pandas = libraries.get_pandas()
    if pandas is not None and isinstance(cells, pandas.Categorical):
        cells = pandas.Series(cells)  # preserves the categorical dtype
    return cells if is_series(cells) else convert_to_array(cells)


def _wrap_records(records: Sequence[Mapping[object, object]]) -> Frame:
    names = list(dict.fromkeys(name for record in records for name in record))
    return Frame(
        names,
        len(records),
        lambda j: np.fromiter((record.get(names[j]) for record in records), object, len(records)),
        lambda: [[record.get(name) for name in names] for record in records],
    )


def convert_to_array(X: object) -> Array:
    """Convert like `np.asarray`, but preserve the cell types and large integers of a list.

    The masked cells of a masked array become missing values.
    """
    if isinstance(X, np.ma.MaskedArray):
        cells, missing_mask = np.asarray(X.data), np.ma.getmaskarray(X)
        if cells.dtype.kind in "fmM":
            missing = np.array("nan" if cells.dtype.kind == "f" else "NaT", cells.dtype)
            return np.where(missing_mask, missing, cells)
        return np.where(missing_mask, np.array(None), cells.astype(object))
    array = np.asarray(X)
    kind = array.dtype.kind
    if kind == "c":
        raise ValueError("Complex data not supported.")
    if isinstance(X, list | tuple) and (kind in "SUmM" or (kind == "f" and not is_exact(array))):
        return np.array(X, dtype=object)
    return array


def _convert_to_csr(X: sparse.sparray) -> sparse.csr_array:
    _check_shape(X.shape)
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    # A new wrapper discards cached format flags, which may be stale. Kernels trust the indices.
    matrix = sparse.csr_array(X)
    matrix.check_format(full_check=True)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    matrix.data = convert_to_floats(matrix.data)
    return matrix


def extract_sparse_matrix(X: object) -> "sparse.csr_array | None":
    """Return the matrix of a pandas frame whose columns are all sparse with fill value 0."""
    if not libraries.is_pandas_dataframe(X):
        return None
    is_sparse = all(t.kind in "biuf" and getattr(t, "fill_value", None) == 0 for t in X.dtypes)
    return _convert_to_csr(X.sparse.to_coo()) if is_sparse else None
