"""Reading of input files with different encodings, dialects, layouts and formats."""

import bz2
import csv
import datetime as dt
import gzip
import io
import lzma
import zipfile

import openpyxl
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from compression import zstd
from hypothesis import given
from hypothesis import strategies as st

from boostwood.cli.readers import table as table_module
from boostwood.cli.readers.column_reader import ColumnReader
from boostwood.cli.readers.files import open_table
from boostwood.cli.readers.options import ReadOptions
from boostwood.cli.readers.records import is_regular
from boostwood.cli.training_file import read_training_file

ROWS = [("Oslo", 1.5), ("Rio, RJ", 2.25)]


def read_rows(path, names=("city", "size"), **options):
    options = ReadOptions(**options)
    with open_table(path, names, options) as table:
        reader = ColumnReader(table, dict.fromkeys(names), options)
        return pl.concat(map(reader.parse_batch, table.iterate_batches())).rows()


def write_file(tmp_path, content, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


LAYOUTS = {
    "comma": 'city,size\nOslo,1.5\n"Rio, RJ",2.25\n',
    "semicolons": "city;size\nOslo;1,5\nRio, RJ;2,25\n",
    "tabs": "city\tsize\nOslo\t1.5\nRio, RJ\t2.25",
    "windows": '\ufeffcity,size\r\nOslo,1.5\r\n"Rio, RJ",2.25\r\n',
    "cr line endings": 'city,size\rOslo,1.5\r"Rio, RJ",2.25\r',
    "title": 'Cities by size\n\ncity,size\nOslo,1.5\n"Rio, RJ",2.25\n',
    "title and semicolons": "Size, by city\n\ncity;size\nOslo;1,5\nRio, RJ;2,25\n",
    "title and tabs": "Cities\ncity\tsize\nOslo\t1,5\nRio, RJ\t2,25\n",
    "separator line": "sep=;\ncity;size\nOslo;1,5\nRio, RJ;2,25\n",
    "group names": 'Where,How big\ncity,size\nOslo,1.5\n"Rio, RJ",2.25\n',
    "blank rows": 'city,size\n-,-\nOslo,1.5\n\n  \n"Rio, RJ",2.25\n,\n\n',
    "trailing separators": 'city,size\nOslo,1.5,\n"Rio, RJ",2.25,\n',
    "fenced": '```csv\ncity,size\nOslo,1.5\n"Rio, RJ",2.25\n```\n',
    "padding": ' City , SIZE \n Oslo , 1.5\n"Rio, RJ", 2.25\n',
    "comma padding": "x;z;city;size,,\n1;2;Oslo;1,5,\n1;2;Rio, RJ;2,25\n",
    "padding columns": "city;size;;,,\nOslo;1,5;;,\nRio, RJ;2,25;;\n;;;,,\n",
    "single quotes": "'city','size'\n'Oslo',1.5\n'Rio, RJ',2.25\n",
    "space before quote": 'city, size\n "Oslo", "1.5"\n "Rio, RJ", "2.25"\n',
    "footnotes": 'city,size\nOslo,1.5\n"Rio, RJ",2.25\n\nSource: census\n2024\n',
    "repeated header": 'city,size\nOslo,1.5\n\ufeffcity,size\n"Rio, RJ",2.25\n',
    "units": 'city,size\n,km\nOslo,1.5\n"Rio, RJ",2.25\n',
    "index and order": ',size,city\n0,1.5,Oslo\n1,2.25,"Rio, RJ"\n',
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_does_not_change_rows(tmp_path, layout):
    assert read_rows(write_file(tmp_path, LAYOUTS[layout], "a [1].CSV")) == ROWS


@pytest.mark.parametrize(
    ("cell", "encoding", "expected"),
    [
        ("£5 off", "cp1252", "£5 off"),
        (r'"say \"hi\", ok"', "utf-8", 'say "hi", ok'),
        (r'"\"C:\data\", ok"', "utf-8", r'"C:\data", ok'),
        ('"say ""hi"",\nok"', "utf-8", 'say "hi",\nok'),
    ],
)
def test_text_is_read_unchanged(tmp_path, cell, encoding, expected):
    text = "city,size\n" + f'{cell},1\n"London",0\n' * 30
    assert read_rows(write_file(tmp_path, text.encode(encoding)))[0] == (expected, 1)


def test_field_above_131072_characters_is_read(tmp_path):
    text = "word " * 27_000 + "end"
    assert read_rows(write_file(tmp_path, f"city,size\n{text},0\nx,1\n")) == [(text, 0), ("x", 1)]


@pytest.mark.parametrize(
    ("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)]
)
def test_compressed_file_is_read(tmp_path, suffix, module):
    content = module.compress(LAYOUTS["semicolons"].encode("utf-16"))
    assert read_rows(write_file(tmp_path, content, f"table.csv.{suffix}")) == ROWS
    for damaged in (content[:-10], b"city,size\nOslo,1\n"):
        with pytest.raises(ValueError, match="cannot be decompressed"):
            read_rows(write_file(tmp_path, damaged, f"table.csv.{suffix}"))


def test_zip_archive_must_have_one_file(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "table.zip", "w") as archive:
        archive.writestr("data/table.csv", LAYOUTS["comma"])
    assert read_rows(path) == ROWS
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("other.csv", "")
    with pytest.raises(ValueError, match="must contain one file"):
        read_rows(path)


@given(
    st.lists(
        st.sampled_from(["a", ",", '"', '""', "\n", "\r\n", "\r", " ", 'a,"b,"\n', 'a,"\nb"\n'])
    )
)
def test_is_regular_implies_that_polars_agrees_with_csv_module(tmp_path_factory, tokens):
    text = "a,a\n" + "".join(tokens)
    if is_regular(write_file(tmp_path_factory.getbasetemp(), text), 0, ",", 2):
        expected = [row for row in csv.reader(io.StringIO(text, None)) if row]
        if all(len(row) <= 2 for row in expected):  # Polars rejects a longer row.
            frame = pl.read_csv(text.encode(), has_header=False, infer_schema=False)
            frame = frame.select(pl.all().fill_null("").str.replace_all("\r\n", "\n"))
            assert [*map(list, frame.rows())][: len(expected)] == expected


def test_line_breaks_in_quotes_are_regular_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("boostwood.cli.readers.records._BLOCK_BYTES", 25)
    path = write_file(tmp_path, "size,x,city\n" + '1,2,"New\n\nYork, ""NY"""\n' * 9)
    assert is_regular(path, 1, ",", 3)
    assert read_rows(path) == [('New\n\nYork, "NY"', 1)] * 9


def test_quotes_that_join_rows_are_reported(tmp_path, capsys):
    lines = ["city,x,size", *(f"a,{i},{i}" for i in range(300))]
    lines[20], lines[220] = '"big,19,19', '12",219,219'
    with pytest.raises(ValueError, match=r"Row 21 .* quote that joins 201 lines"):
        read_rows(write_file(tmp_path, "\n".join(lines)))
    read_rows(write_file(tmp_path, "\n".join(lines[:21] + lines[220:])))
    assert "quote that joins 2 lines" in capsys.readouterr().err


def test_short_rows_are_padded_with_keep_rows(tmp_path):
    path = write_file(tmp_path, "city,size\nOslo\nRome,3\nSource: census\n")
    assert read_rows(path, keep_rows=True) == [
        ("Oslo", None),
        ("Rome", 3),
        ("Source: census", None),
    ]


def test_file_without_header_keeps_first_row(tmp_path, capsys):
    path = write_file(tmp_path, "Oslo,1.5\nRome,2\n")
    assert read_rows(path, ["column 1", "column 2"]) == [("Oslo", 1.5), ("Rome", 2)]
    assert "no header row" in capsys.readouterr().err


def write_workbook(path, rows, hidden_rows=()):
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    if hidden_rows:
        sheet.sheet_state, workbook.active = "hidden", workbook.create_sheet("Data")
    for row in hidden_rows:
        sheet.append(row)
    for row in rows:
        workbook.active.append(row)
    workbook.save(path)
    return path


def test_workbook_markers_and_errors_are_missing_values(tmp_path):
    sizes = [1.5e-12, "-", "#NAME?", 0.1 + 0.7, "#N/A"]
    path = write_workbook(tmp_path / "book.xlsx", [["city", "size"], *(["a", x] for x in sizes)])
    assert [size for _, size in read_rows(path)] == [1.5e-12, None, None, 0.1 + 0.7, None]


def test_workbook_text_with_ambiguous_point_raises_value_error(tmp_path):
    path = write_workbook(tmp_path / "book.xlsx", [["city", "size"], ["a", 950], ["b", "1.076"]])
    with pytest.raises(ValueError, match=r"Row 3 .* --decimal"):
        read_rows(path)


def test_workbook_times_are_durations(tmp_path):
    rows = [["city", "size"], [dt.time(8, 30), dt.timedelta(hours=30)], [dt.time(9), "-"]]
    rows += [[dt.time(10), dt.timedelta(minutes=n)] for n in (1, 2)]
    assert read_rows(write_workbook(tmp_path / "book.xlsx", rows))[:2] == [
        (dt.timedelta(hours=8.5), dt.timedelta(hours=30)),
        (dt.timedelta(hours=9), None),
    ]


def test_hidden_sheet_is_skipped_unless_selected(tmp_path, capsys):
    header = ["city", "size"]
    path = write_workbook(tmp_path / "book.xlsx", [header, *ROWS], [header, ["old", 1]])
    assert read_rows(path) == ROWS
    assert "hidden sheet 'Sheet'" in capsys.readouterr().err
    assert read_rows(path, sheet="Sheet") == [("old", 1)]


def test_formula_without_stored_value_raises_value_error(tmp_path):
    path = write_workbook(tmp_path / "book.xlsx", [["city", "size"], ["a", 1], ["b", "=B2*2"]])
    with pytest.raises(ValueError, match=r"Cell B3 .* formula without a stored value"):
        read_rows(path)
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["city", "size"])
        sheet.write("A2", "a")
        sheet.write_formula("B2", "=1+1", value=2)
    assert read_rows(path) == [("a", 2)]


@pytest.mark.parametrize("pattern", ["", "*/*.parquet"])
def test_partition_directories_become_columns(tmp_path, pattern):
    frame = pd.DataFrame({"city": ["Oslo", "Rio, RJ"], "size": [1.5, 2.25], "y": [0, 1]})
    frame.to_parquet(directory := tmp_path / "run=1" / "table", partition_cols=["city"])
    features = read_training_file(directory / pattern, "y", None, [], ReadOptions()).features
    assert features.select("city", "size").rows() == ROWS and features.width == 2
    assert read_rows(next(directory.glob("*Oslo/*"))) == ROWS[:1]


def test_decimal_comma_is_not_detected_as_separator(tmp_path):
    assert read_rows(write_file(tmp_path, "city;size\n1,5;2,5\n")) == [(1.5, 2.5)]


def test_quote_inside_field_is_data(tmp_path):
    path = write_file(tmp_path, 'city\tsize\n5" pipe\t1\nbolt\t2\n')
    assert read_rows(path) == [('5" pipe', 1), ("bolt", 2)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("city,size\n", "header but no rows"),
        ("city,sizes\nOslo,1\n", "no column 'size'. Did you mean 'sizes'"),
        ("city,size,size\nOslo,1,2\n", "2 columns named 'size'"),
        ("city,size\nOslo,1\nRome,3\nRio, RJ,2\n", "Row 4 .* more fields than the header"),
        ("city,size\nOslo,1\nRome,3\na,b,c,d,e\n", "more fields than the header"),
        ('city,size\n"Oslo",1\n"Bern",1\n"Rome",1\n"Rio,2\n', "quote"),
        ("city,x,size\nOslo,1,2\nRome,3\nBern,1,2\n", "Row 3 .* fewer fields .* 2 fields instead"),
        ("city,size\nOslo,1\nRome\nBern,1\n", "Row 3 .* fewer fields"),
        ("city,x,size\nOslo,1,2\nRome,3", "Row 3 .* fewer fields"),
        (bytes(range(256)) * 8, "binary data"),
    ],
)
def test_malformed_file_raises_value_error(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read_rows(write_file(tmp_path, content))


@pytest.mark.parametrize("name", ["table.parquet", "table.xlsx"])
def test_content_that_mismatches_suffix_raises_value_error(tmp_path, name):
    with pytest.raises(ValueError, match=f"{name} cannot be read"):
        read_rows(write_file(tmp_path, LAYOUTS["comma"], name))


def test_workbook_sheet_and_header_are_detected(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx", {"default_date_format": "d/m/yy"}) as book:
        book.add_worksheet("Cover").write("A1", "About these data")
        sheet = book.add_worksheet("Data")
        sheet.write("B2", "Cities")
        sheet.write_row("B4", ["city", "size", "day"])
        sheet.write_row("B5", ["Oslo", 1e-12, dt.date(2024, 2, 1)])
        sheet.write_row("B7", ["Rome", "n/a", "31/01/2024"])
    assert read_rows(tmp_path / "book.xlsx", ["city", "size", "day"]) == [
        ("Oslo", 1e-12, dt.datetime(2024, 2, 1)),
        ("Rome", None, dt.datetime(2024, 1, 31)),
    ]
    with pytest.raises(ValueError, match=r"no sheet 'Other'\. Its sheets are 'Cover', 'Data'"):
        read_rows(tmp_path / "book.xlsx", sheet="Other")


def test_parquet_null_rows_are_retained(tmp_path):
    frame = pl.DataFrame({"city": ["Oslo", None], "size": [1.5, None]})
    frame.cast({"city": pl.Categorical}).write_parquet(tmp_path / "table.parquet")
    assert read_rows(tmp_path / "table.parquet") == [("Oslo", 1.5), (None, None)]


def test_integer_target_stored_as_text_implies_classification(tmp_path):
    numbers = pl.Series(list(range(15)) * 4)
    for dtype, task in [(pl.String, "classification"), (pl.Int64, "regression")]:
        pl.DataFrame({"x": numbers, "y": numbers.cast(dtype)}).write_parquet(tmp_path / "t.parquet")
        assert read_training_file(tmp_path / "t.parquet", "y", None, [], ReadOptions()).task == task


def test_dropped_and_suspicious_data_prints_notes(tmp_path, capsys):
    path = write_file(tmp_path, ",city,size\n0,Oslo,1\n1,OSLO,2\n2,Rome,\n,Total,3\n")
    data = read_training_file(path, "size", None, [], ReadOptions())
    assert data.features.rows() == [("Oslo",), ("OSLO",), ("Total",)]
    notes = capsys.readouterr().err
    for expected in [
        "'column 1', which has no name",
        "starting at row 4",
        "'OSLO', 'Oslo'",
        "totals row",
    ]:
        assert expected in notes


def test_date_order_of_first_batch_applies_to_later_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(table_module, "_BATCH_CELLS", 2)
    rows = read_rows(write_file(tmp_path, "city,size\n31/01/2024,1\n01/02/2024,2\n"))
    assert rows == [(dt.datetime(2024, 1, 31), 1), (dt.datetime(2024, 2, 1), 2)]
