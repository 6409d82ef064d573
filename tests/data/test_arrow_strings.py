"""Factorization and lookup of Arrow strings, compared with a dict."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from boostwood.data.arrow_strings import KEY_BYTES, MAX_STRINGS, StringIndex, factorize_strings
from boostwood.data.columns import Column
from boostwood.data.schema import Schema
from boostwood.data.series import read_series

STRINGS = (
    st.none()
    | st.sampled_from(["", "\0", "a", "a\0", "é", *("x" * n for n in (12, 13, 31, 32, 63))])
    | st.text(max_size=15)
)


def decode_cells(values, codes):
    return [None if code < 0 else values[code] for code in codes]


@given(
    st.lists(st.lists(STRINGS, max_size=30), max_size=3),
    st.sampled_from([pa.string(), pa.large_string(), pa.string_view()]),
    st.integers(0, 11),
)
def test_factorize_strings_matches_dict_for_any_chunks_and_slice(chunks, dtype, offset):
    column = pa.chunked_array(chunks, dtype)[offset:]
    cells = column.to_pylist()
    parts = [pl.Series(chunk, dtype=pl.String) for chunk in [[], *chunks]]
    for source in (column, pl.concat(parts, rechunk=False)[offset:]):
        values, codes = factorize_strings(source)
        assert values == [cell for cell in dict.fromkeys(cells) if cell is not None]
        assert decode_cells(values, codes) == cells


@given(st.lists(STRINGS.filter(bool), unique=True), st.lists(st.lists(STRINGS), max_size=3))
def test_string_index_matches_dict_or_reports_unknown_strings(strings, chunks):
    values = {text: i + 0.5 for i, text in enumerate([*strings, "x" * KEY_BYTES, "\ud800"])}
    index = StringIndex(values)
    known_chunks = [[cell for cell in chunk if cell in (*values, None)] for chunk in chunks]
    for parts in chunks, [*known_chunks, strings]:  # A failed lookup must not change the index.
        column = pa.chunked_array(parts, pa.string())
        expected = [np.nan if cell is None else values.get(cell) for cell in column.to_pylist()]
        assert_array_equal(index.look_up_strings(column), None if None in expected else expected)


@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(("cell", "code"), [("a", 0), (" B", 1), ("c", np.nan), (None, np.nan)])
def test_frame_of_strings_is_encoded_with_or_without_exact_categories(create_frame, cell, code):
    schema = Schema([Column("category", ("a", "b"))], ["x"])
    (encoded,) = schema.encode_table(create_frame({"x": ["b", "a"] * 20 + [cell]}))
    assert encoded.dtype == np.float32
    assert_array_equal(encoded, [1, 0] * 20 + [code])


@pytest.mark.parametrize(
    ("cells", "fits"),
    [
        ([f"{i:063}" for i in range(MAX_STRINGS)] * 2, True),
        ([str(i) for i in range(MAX_STRINGS + 1)], False),
        (["a", None, "x" * KEY_BYTES, "x" * KEY_BYTES + "y"], False),
        (["é" * (KEY_BYTES // 2)], False),
    ],
)
@pytest.mark.parametrize("create_column", [lambda cells: pa.chunked_array([cells]), pl.Series])
def test_long_or_many_strings_fall_back_to_the_library(cells, fits, create_column):
    assert (factorize_strings(create_column(cells)) is not None) == fits
    factorized = read_series(create_column(cells))
    assert decode_cells(factorized.values, factorized.codes) == cells
    assert len(set(factorized.values)) == len(factorized.values)
