"""Schema inference and encoding for every container, column names, and serialization."""

import pickle
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from boostwood.data.encoded import count_rows, take_rows
from boostwood.data.schema import Schema
from boostwood.io import archive

NAN = np.nan
TABLE = {
    "size": [1.5, None, np.inf, -2.0],
    "颜色 [x]": ["red", "blue", None, "red"],
    "count": [1, 2, None, 4],
    "flag": [True, None, False, True],
    "day": ["1970-01-02", None, "1970-01-01T01:00:01+01:00", "1970-01-01 00:01"],
}
EXPECTED = np.array(
    [[1.5, 0, 1, 1, 86400], [NAN, 1, 2, NAN, NAN], [np.inf, NAN, NAN, 0, 1], [-2, 0, 4, 1, 60]]
)
CONTAINERS = {
    "dict": dict,
    "records": lambda table: pl.DataFrame(table).to_dicts(),
    "pandas": pd.DataFrame,
    "object": lambda table: pd.DataFrame(table, dtype=object),
    "nullable": lambda table: pd.DataFrame(table).convert_dtypes(),
    "pandas-arrow": lambda table: pa.table(table).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "batch": pa.record_batch,
    "arrow-columns": lambda table: {name: pa.chunked_array([table[name]]) for name in table},
    "polars-columns": lambda table: pl.DataFrame(table).to_dict(),
}


def to_dense(encoded):
    if isinstance(encoded, list):
        return np.column_stack(encoded)
    return encoded.toarray() if sparse.issparse(encoded) else encoded


@pytest.mark.parametrize("repeats", [1, 10])
@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_encoding_is_equal_for_all_containers(container, repeats):
    table = {name: cells * repeats for name, cells in TABLE.items()}
    expected = np.tile(EXPECTED, (repeats, 1))
    schema, encoded = Schema.infer_columns(container(table))
    assert_array_equal(to_dense(encoded), expected)
    assert schema.names == tuple(TABLE)
    assert schema.n_categories.tolist() == [0, 2, 0, 0, 0]
    shuffled = {"extra": table["count"], **dict(reversed(table.items()))}
    assert_array_equal(to_dense(schema.encode_table(container(shuffled))), expected)


@pytest.mark.parametrize("row", range(4))
def test_encode_accepts_single_row_in_any_container(row):
    schema, _ = Schema.infer_columns(TABLE)
    cells = {name: column[row] for name, column in reversed(TABLE.items())}
    ordered = [[column[row] for column in TABLE.values()]]
    for X in (cells, [cells], pd.Series(cells), pd.DataFrame([cells]), pl.DataFrame([cells])):
        assert_array_equal(to_dense(schema.encode_table(X)), EXPECTED[[row]])
    assert_array_equal(to_dense(schema.encode_table(ordered)), EXPECTED[[row]])


def test_infer_reads_mixed_lists_and_object_arrays():
    rows = [list(row) for row in zip(*TABLE.values(), strict=True)]
    for X in (rows, np.array(rows, dtype=object)):
        schema, encoded = Schema.infer_columns(X)
        assert_array_equal(to_dense(encoded), EXPECTED)
        assert schema.names is None
        assert schema.labels == ("x0", "x1", "x2", "x3", "x4")
    assert_array_equal(
        to_dense(Schema.infer_columns([["a", 1.5], ["b", 2]])[1]), [[0, 1.5], [1, 2]]
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_arrays_are_not_copied(dtype):
    X = np.arange(120, dtype=dtype).reshape(20, 6)[:, ::2]
    X.flags.writeable = False
    schema, encoded = Schema.infer_columns(X)
    assert encoded is X
    assert schema.encode_table(X) is X
    assert schema.columns[0].float32 == (dtype == np.float32)
    frame = pd.DataFrame(X)
    assert np.shares_memory(Schema.infer_columns(frame)[1][1], frame[1].to_numpy())


@pytest.mark.parametrize(
    ("X", "dtype"),
    [
        (np.array([[True, False]]), np.float32),
        (np.array([[1, -(2**24)]]), np.float32),
        (np.array([[1, 2**24 + 1]]), np.float64),
        (np.array([[1, 2]], dtype=">f8"), np.float64),
        (np.array([[1, 2]], dtype=np.float16), np.float32),
        (np.zeros(17, np.uint8)[1:].view(np.float64).reshape(1, 2), np.float64),
        (np.array([[1.0, 2.0]]).view(np.matrix), np.float64),
    ],
)
def test_non_native_arrays_are_converted_to_aligned_floats(X, dtype):
    schema, encoded = Schema.infer_columns(X)
    for result in (encoded, schema.encode_table(X)):
        assert (type(result), result.dtype, result.flags.aligned) == (np.ndarray, dtype, True)
        assert_array_equal(result, X)


@pytest.mark.parametrize("dtype", [int, float])
def test_masked_cells_are_missing_values(dtype):
    X = np.ma.masked_equal(np.array([[1, 9], [3, 4]], dtype), 9)
    assert_array_equal(to_dense(Schema.infer_columns(X)[1]), [[1, NAN], [3, 4]])


@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
@pytest.mark.parametrize("categorical", [None, [1]])
def test_sparse_encoding_equals_dense_encoding(sparse_format, categorical):
    X = np.array([[0, 7, 1], [2, 0, 0], [0, 7, 3]])
    schema, encoded = Schema.infer_columns(
        sparse.csr_matrix(X).asformat(sparse_format), categorical
    )
    assert isinstance(encoded, sparse.csr_array)
    assert encoded.has_canonical_format
    assert encoded.dtype.kind == "f"
    assert_array_equal(to_dense(encoded), to_dense(Schema.infer_columns(X, categorical)[1]))
    assert_array_equal(to_dense(encoded), to_dense(schema.encode_table(X)))


def test_sparse_input_is_not_modified():
    X = sparse.csr_array(([1.0, 2.0, 3.0], [1, 0, 1], [0, 3]), shape=(1, 2))
    _, encoded = Schema.infer_columns(X)
    assert (encoded.indices.tolist(), encoded.data.tolist()) == ([0, 1], [2, 4])
    assert (X.indices.tolist(), X.data.tolist()) == ([1, 0, 1], [1, 2, 3])


def test_sparse_frame_is_encoded_as_sparse_matrix():
    X = np.eye(20)[:, :3]
    frame = pd.DataFrame(X, columns=list("abc")).astype(pd.SparseDtype(float, 0))
    schema, encoded = Schema.infer_columns(frame)
    assert_array_equal(encoded.toarray(), X)
    assert_array_equal(schema.encode_table(frame[list("cab")]).toarray(), X)
    assert_array_equal(to_dense(schema.encode_table(frame.astype(pd.SparseDtype(float, NAN)))), X)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, lambda X: list(X.T)])
def test_take_rows_supports_all_encoded_forms(convert):
    X = np.arange(8.0).reshape(4, 2)
    selected = take_rows(convert(X), np.array([3, 0, 3]))
    assert count_rows(selected) == 3
    assert_array_equal(to_dense(selected), X[[3, 0, 3]])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones(3), "Reshape your data"),
        (np.ones((2, 2, 2)), "Expected a 2D table"),
        (np.ones((0, 3)), r"0 sample\(s\)"),
        (pd.DataFrame({"a": []}), r"0 sample\(s\)"),
        (np.ones((3, 0)), r"0 feature\(s\) \(shape=\(3, 0\)\) while a minimum of 1 is required."),
        (np.ones((2, 2), complex), "Complex data not supported"),
        (pd.DataFrame({"z": [1j]}), "'z'. Complex data not supported"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "duplicate columns: 'a'"),
        ({"a": [1, 2], "b": [1]}, "equal length"),
        (np.broadcast_to(0.0, (2**31, 1)), "2,147,483,648 rows"),
        (sparse.csr_array((1, 2**23)), "8,388,608 columns"),
    ],
)
def test_infer_rejects_invalid_tables(X, message):
    with pytest.raises(ValueError, match=message):
        Schema.infer_columns(X)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_infer_rejects_container_cells(convert):
    with pytest.raises(TypeError, match=r"argument must be .* string.* number, not 'dict'"):
        Schema.infer_columns(convert([[1.0], [{"a": 1}]]))


def test_encode_reports_missing_duplicate_and_extra_columns():
    schema, _ = Schema.infer_columns({"age": [1], "height": [2]})
    with pytest.raises(ValueError, match=r"missing columns: 'height'\..* 'Height'"):
        schema.encode_table({"age": 1, "Height": 2})
    with pytest.raises(ValueError, match="X has 3 features, but Model is expecting 2 features"):
        schema.encode_table(np.ones((1, 3)), estimator_name="Model")
    with pytest.raises(ValueError, match="duplicate columns: 'age'"):
        schema.encode_table(pd.DataFrame([[1, 2, 3]], columns=["age", "age", "height"]))


def test_non_string_column_names_are_matched():
    frame = pd.DataFrame({5: [1.0], ("a", 1): [2.0]})
    schema, _ = Schema.infer_columns(frame)
    assert not schema.has_string_names
    assert_array_equal(to_dense(schema.encode_table(frame.iloc[:, ::-1])), [[1, 2]])
    assert_array_equal(to_dense(schema.encode_table({("a", 1): 2, 5: 1})), [[1, 2]])


def test_resolve_columns_accepts_names_indices_and_masks():
    schema, _ = Schema.infer_columns({"a": [1], "b": [2], "c": [3]})
    assert schema.resolve_columns(["c", 0]) == [2, 0]
    assert schema.resolve_columns(np.array([False, True, True])) == [1, 2]
    assert schema.resolve_columns("b") == [1]
    for selector, message in [(["d"], "'d'"), ([3], "outside 0 to 2"), ([True], "1 entries")]:
        with pytest.raises(ValueError, match=message):
            schema.resolve_columns(selector)


def test_schema_round_trips_through_archive_and_pickle(tmp_path):
    table = {**TABLE, "id": [2**60, 2**60 + 1, 3, None], "empty": [None] * 4}
    schema, encoded = Schema.infer_columns(table)
    schema.column_formats["size"] = {"decimal": ","}
    archive.write_archive(tmp_path / "schema", schema.to_document())
    saved = Schema.from_document(archive.read_archive(tmp_path / "schema"))
    for copy in (saved, pickle.loads(pickle.dumps(schema))):
        assert (copy.columns, copy.names, copy.has_string_names) == (
            schema.columns,
            schema.names,
            True,
        )
        assert copy.column_formats == {"size": {"decimal": ","}}
        assert_array_equal(to_dense(copy.encode_table(table)), to_dense(encoded))


@pytest.mark.parametrize(
    "key", ["names", "spellings", "float32", "described", "position", "kind", "levels", "origin"]
)
@pytest.mark.parametrize("invalid", ["invalid", 1.5, [[]], ["a", "a"], np.zeros(3)])
def test_from_document_rejects_malformed_fields(key, invalid):
    document = Schema.infer_columns(TABLE)[0].to_document()
    (document if key in document else document["described"][0])[key] = invalid
    with pytest.raises(ValueError, match="malformed"):
        Schema.from_document(document)


def test_infer_on_lists_does_not_import_polars():
    code = (
        "import sys; from boostwood.data.schema import Schema;"
        "Schema.infer_columns([[1, 'a']]); assert 'polars' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_schema_loads_from_memory_mapped_pickle(tmp_path):
    schema, _ = Schema.infer_columns(TABLE)
    joblib.dump(schema, tmp_path / "schema.pkl")
    assert joblib.load(tmp_path / "schema.pkl", mmap_mode="r").columns == schema.columns
