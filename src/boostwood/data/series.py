"""Reading one NumPy, pandas, Polars or Arrow column into a library-independent form."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import count
from typing import TYPE_CHECKING, NamedTuple, TypeGuard

import numpy as np
from narwhals import dependencies as libraries

from boostwood.data.arrow_buffers import ArrowColumn
from boostwood.data.arrow_strings import factorize_strings
from boostwood.data.scalars import create_cell_type_error
from boostwood.data.time_zones import attach_zone, get_zone_name
from boostwood.data.types import Array

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa

MAX_EXACT_INTEGER = 2**53  # in a float64


class FactorizedColumn(NamedTuple):
    """A column as its distinct values and their codes, so that each value is converted once."""

    values: Sequence[object]  # can include missing values, and values that no row has
    codes: Array  # each row's index into `values`, or -1 for a missing value
    declared: bool = False  # whether the column had a categorical dtype
    order: tuple[object, ...] | None = None  # all categories of an ordered dtype, ascending

    def count_values(self) -> Array:
        """Return the row count of each of `values`."""
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def drop_rare_values(self, min_count: int) -> "FactorizedColumn":
        """Return the column with the values of fewer than `min_count` rows set to missing."""
        is_retained = self.count_values() >= min_count
        if is_retained.all():
            return self
        values = [self.values[index] for index in np.flatnonzero(is_retained).tolist()]
        new_codes = np.append(np.cumsum(is_retained) * is_retained - 1, -1)
        return FactorizedColumn(values, new_codes[self.codes], self.declared, self.order)


type ArrowArray = pa.Array | pa.ChunkedArray
type Series = Array | pl.Series | pd.Series | ArrowArray
# The array has a numeric, boolean, datetime or timedelta dtype. See `attach_zone` for datetimes.
type RawColumn = Array | FactorizedColumn


def read_series(series: Series) -> RawColumn:
    if isinstance(series, np.ndarray):
        return _read_numpy(series)
    if libraries.is_pandas_series(series):  # the most common, before slower checks
        return _read_pandas(series)
    if libraries.is_polars_series(series):
        return _read_polars(series.alias(""))  # Polars takes a name like ^a$ for a pattern.
    return _read_arrow(series) if _is_arrow_array(series) else _read_pandas(series)


def get_arrow_strings(series: Series) -> ArrowColumn | None:
    """Return a column of pandas or Polars if it stores strings in Arrow's format, or else None."""
    if libraries.is_pandas_series(series):
        storage = getattr(series.dtype, "storage", None)
        is_arrow_text = storage == "pyarrow" and series.dtype.name in ("str", "string")
        return series.array.__arrow_array__() if is_arrow_text else None
    if libraries.is_polars_series(series) and series.dtype == libraries.get_polars().String:
        return series
    return None


def is_series(value: object) -> TypeGuard[Series]:
    """Return whether `value` is a column of pandas, Polars or Arrow."""
    is_pandas = libraries.is_pandas_series(value) or libraries.is_pandas_index(value)
    return is_pandas or libraries.is_polars_series(value) or _is_arrow_array(value)


def _is_arrow_array(value: object) -> bool:
    arrow = libraries.get_pyarrow()
    return arrow is not None and isinstance(value, arrow.Array | arrow.ChunkedArray)


def factorize_cells(cells: Sequence[object]) -> FactorizedColumn:
    """Factorize Python objects by equality, in order of appearance."""
    code_by_cell: defaultdict[object, int] = defaultdict(count().__next__)
    try:
        codes = np.fromiter(map(code_by_cell.__getitem__, cells), np.intp, len(cells))
    except TypeError:
        unhashable = next((cell for cell in cells if not isinstance(cell, Hashable)), ())
        raise create_cell_type_error(unhashable) from None
    return FactorizedColumn(list(code_by_cell), codes)


def factorize_column(raw: RawColumn) -> FactorizedColumn:
    """Return the factorized form of `raw`, without the unused categories of its dtype."""
    if isinstance(raw, FactorizedColumn):
        return raw.drop_rare_values(1) if raw.declared else raw
    values, codes = find_unique_values(raw)
    return FactorizedColumn(list(values) if raw.dtype.kind in "mM" else values.tolist(), codes)


def find_unique_values(array: Array) -> tuple[Array, Array]:
    """Return `np.unique(array, return_inverse=True)`, without a sort for small integers."""
    if array.dtype.kind in "biuf" and array.size:
        low, high = array.min().item(), array.max().item()
        if array.dtype.kind != "f" and high - low == 1:  # binary labels, the most common case
            return np.array([low, high], array.dtype), (array != low).astype(np.int32)
        if -(2**31) < low <= high < 2**31 and high - low < max(array.size, 1024):
            codes = array.astype(np.intp)
            if array.dtype.kind != "f" or (codes == array).all():
                codes -= int(low)
                is_present = np.bincount(codes) > 0
                values = (np.flatnonzero(is_present) + int(low)).astype(array.dtype)
                return values, codes if is_present.all() else (np.cumsum(is_present) - 1)[codes]
    return np.unique(array, return_inverse=True)


def renumber_by_appearance(keys: Array) -> Array:
    """Return a code for each key, from 0 in order of first appearance. Each NaN is distinct."""
    _, first_rows, codes = np.unique(keys, return_index=True, return_inverse=True, equal_nan=False)
    return first_rows.argsort().argsort()[codes]


def _read_numpy(array: Array) -> RawColumn:
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    return array if array.dtype.kind in "biufmM" else factorize_cells(array.tolist())


def _read_pandas(series: "pd.Series") -> RawColumn:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return _read_numpy(series.to_numpy()) if dtype.kind != "O" else _factorize_pandas(series)
    if dtype.name == "category":
        values, codes = dtype.categories.tolist(), series.array.codes.astype(np.intp)
        return FactorizedColumn(values, codes, True, tuple(values) if dtype.ordered else None)
    if hasattr(dtype, "pyarrow_dtype") or getattr(dtype, "storage", None) == "pyarrow":
        return _read_arrow(series.array.__arrow_array__())
    if dtype.kind == "M":
        return attach_zone(np.asarray(series.to_numpy(dtype=dtype.base)), get_zone_name(dtype.tz))
    if dtype.kind not in "biuf":
        return _factorize_pandas(series)
    if not series.hasnans:
        return np.asarray(series.to_numpy(dtype=dtype.type))
    is_float = dtype.kind == "f"
    floats: Array = series.to_numpy(dtype=dtype.type if is_float else np.float64, na_value=np.nan)
    return floats if is_float or is_exact(floats) else _factorize_pandas(series)


def _factorize_pandas(series: "pd.Series") -> FactorizedColumn:
    try:
        codes, values = series.factorize()
    except TypeError:
        return factorize_cells(series.tolist())  # raises an error that names the cell's type
    return FactorizedColumn(values.tolist(), codes)


def _read_polars(series: "pl.Series") -> RawColumn:
    import polars as pl

    dtype = series.dtype
    if isinstance(dtype, pl.Datetime):
        return attach_zone(series.to_numpy(), dtype.time_zone)
    if dtype.is_float() or dtype in (pl.Date, pl.Duration):
        return series.to_numpy()
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        declared = dtype != pl.String
        text = series.cast(pl.String) if declared else series
        order = tuple(dtype.categories.to_list()) if isinstance(dtype, pl.Enum) else None
        if (factorized := factorize_strings(text)) is not None:
            return FactorizedColumn(*factorized, declared, order)
        values = text.unique().drop_nulls()
        codes = text.cast(pl.Enum(values)).to_physical().cast(pl.Int64).fill_null(-1)
        return FactorizedColumn(values.to_list(), codes.to_numpy(), declared, order)
    if (dtype.is_integer() and "128" not in str(dtype)) or dtype == pl.Boolean:
        if not series.null_count():
            return series.to_numpy()
        if is_exact(floats := series.cast(pl.Float64).to_numpy()):
            return floats
    return factorize_cells(series.to_list())


def _read_arrow(array: ArrowArray) -> RawColumn:
    import pyarrow as pa

    dtype, chunked = array.type, array if hasattr(array, "chunks") else pa.chunked_array([array])
    if pa.types.is_dictionary(dtype):
        orders = (tuple(chunk.dictionary.to_pylist()) for chunk in chunked.chunks)
        order = merge_orders(list(orders)) if dtype.ordered else None
        # Arrow cannot decode a dictionary of string views.
        value_type = pa.large_string() if dtype.value_type == pa.string_view() else dtype.value_type
        decoded = array.cast(pa.dictionary(dtype.index_type, value_type)).cast(value_type)
        return factorize_column(_read_arrow(decoded))._replace(declared=True, order=order)
    if (
        pa.types.is_string(dtype)
        or pa.types.is_large_string(dtype)
        or pa.types.is_string_view(dtype)
    ):
        if (factorized := factorize_strings(chunked)) is not None:
            return FactorizedColumn(*factorized)
        encoded = chunked.cast(pa.large_string()).dictionary_encode().combine_chunks()
        codes = encoded.indices.fill_null(-1).to_numpy()
        return FactorizedColumn(encoded.dictionary.to_pylist(), codes)
    values = np.asarray(array)
    if pa.types.is_timestamp(dtype):
        return attach_zone(values, dtype.tz)
    if pa.types.is_integer(dtype) and array.null_count and not is_exact(values):
        return factorize_cells(array.to_pylist())
    return _read_numpy(values)


def merge_orders(orders: Sequence[tuple[object, ...]]) -> tuple[object, ...] | None:
    """Return the order of which all the others are subsequences, or None if there is none."""
    longest = max(orders, key=len, default=())
    for order in set(orders):
        remaining = iter(longest)
        if not all(value in remaining for value in order):
            return None
    return longest


def is_float32(raw: RawColumn) -> bool:
    return isinstance(raw, np.ndarray) and raw.dtype.kind == "f" and raw.itemsize == 4


def is_exact(floats: Array) -> bool:
    """Return whether `floats` are small enough that their conversion from integers was exact."""
    return not (np.abs(floats) >= np.float64(MAX_EXACT_INTEGER)).any()
