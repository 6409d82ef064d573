"""Selection of the rows and columns of a training file, and predictions from the saved formats."""

import io
import itertools
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_line import run_command
from polars.testing import assert_frame_equal

import boostwood
from boostwood.cli.readers import table as table_module
from boostwood.cli.readers.column_reader import ColumnReader
from boostwood.cli.readers.files import open_table
from boostwood.cli.readers.non_data_rows import find_totals_row
from boostwood.cli.readers.options import ReadOptions, TaskName
from boostwood.cli.readers.table import InputTable
from boostwood.cli.training_file import read_training_file

RECORDS = [f"{'ab'[i % 2]},{i},{2 * i}" for i in range(200)]


@pytest.fixture(autouse=True)
def temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_lines(lines, name="data.csv"):
    Path(name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return Path(name)


def read_lines(lines, task=None, **options):
    return read_training_file(write_lines(lines), "y", task, [], ReadOptions(**options))


def train_tree(capsys, name, *options):
    run_command(capsys, "train", name, "-t", "y", "-o", "model.bw", "--method", "tree", *options)
    return boostwood.load("model.bw")


def predict_file(capsys, name, *options):
    return pl.read_csv(io.StringIO(run_command(capsys, "predict", "model.bw", name, *options).out))


@pytest.mark.parametrize("label", ["", "Total", "Total (all labs)", "Итого"])
@pytest.mark.parametrize("index", [0, 200])
def test_totals_row_is_skipped_unless_kept(capsys, label, index):
    lines = ["lab,x,y", *RECORDS[:index], f"{label},19900,39800", *RECORDS[index:]]
    assert read_lines(lines).target.to_list() == list(range(0, 400, 2))
    assert f"1 row of totals in data.csv, starting at row {index + 2}" in capsys.readouterr().err
    assert len(read_lines(lines, keep_rows=True).target) == 201


def test_totals_row_with_label_in_numeric_column_and_formatted_sums_is_skipped():
    lines = ["year;y", *(f"{2000 + i};{1 + i}.000,50 €" for i in range(20)), "Gesamt;210.010,00 €"]
    assert read_lines(lines).features["year"].to_list() == list(range(2000, 2020))


@pytest.mark.parametrize(
    "lines", [["lab,x,y", *RECORDS, "a,5000,90000"], ["x,y", "1,5", "1,6", "1,7", "3,9"]]
)
def test_outlier_and_coincidental_sum_are_not_totals(lines):
    assert len(read_lines(lines).target) == len(lines) - 1


@pytest.mark.parametrize(
    ("footer", "n_retained"),
    [
        (["Summa,99.5,39800"], 0),
        (["Total,19900,39800", "a,1,2"], 1),
        (["Total,19900,39800", ",,", "Source: census,,", "Rounded values,,"], 0),
    ],
)
def test_totals_row_is_found_among_last_rows(footer, n_retained):
    assert len(read_lines(["lab,x,y", *RECORDS, *footer]).target) == 200 + n_retained


def test_labeled_totals_row_of_signed_values_is_skipped():
    lines = ["lab,x,y", *(f"a,{i},{(-1) ** i * i}" for i in range(21)), "Total,,10"]
    assert len(read_lines(lines).target) == 21


@pytest.mark.parametrize("grand_total", [[], ["Gesamt,19900,39800"]])
def test_subtotals_are_skipped(capsys, grand_total):
    lines = ["lab,x,y"]
    for start, stop in itertools.pairwise([0, 50, 51, 120, 200]):
        total = sum(range(start, stop))
        lines += [*RECORDS[start:stop], f"Ergebnis,{total},{2 * total}"]
    assert sorted(read_lines(lines + grand_total).target) == list(range(0, 400, 2))
    assert "4 rows of subtotals" in capsys.readouterr().err


@pytest.mark.parametrize("n_rows", [30, 200])
def test_random_counts_have_no_totals(n_rows):
    rng = np.random.default_rng(0)
    for _ in range(20):
        counts = rng.negative_binomial(1, rng.uniform(0.1, 0.9, 4), (n_rows, 4))
        frame = pl.LazyFrame(counts, schema=list("0123"))
        assert InputTable("file", frame, list("abcd"), first_row=2).read_rows().height == n_rows


def test_predict_skips_totals_and_repeated_headers_across_batches(capsys, monkeypatch):
    train_tree(capsys, write_lines(["lab,x,y", *RECORDS]))
    monkeypatch.setattr(table_module, "_BATCH_CELLS", 150)
    for n_headers in (1, 2):
        lines = ["lab,x,y", *RECORDS[:70], *["lab,x,y"] * n_headers, *RECORDS[70:], ",19900,39800"]
        predictions = predict_file(capsys, write_lines(lines))["prediction"]
        assert predictions.to_list() == list(range(0, 400, 2))
    write_lines(["lab,x,y", *RECORDS, ",19900,39800"])
    assert predict_file(capsys, "data.csv", "--keep-rows").height == 201
    write_lines(["lab,x,y", *RECORDS[:100], ",4950,9900"])  # The last batch has only the totals.
    assert predict_file(capsys, "data.csv").height == 100


def test_increasing_column_is_no_reason_to_sum_the_file():
    frame = pl.DataFrame({"row": range(100), "0": range(100)})
    assert find_totals_row(frame, True, ["0"], pytest.fail) is None


@pytest.mark.parametrize("units", [",kg,1/min", "name,[kg],m/s", "-,-,%"])
def test_units_row_is_skipped(capsys, units):
    assert read_lines(["lab,x,y", units, *RECORDS]).row_numbers.to_list() == list(range(3, 203))
    assert "1 row of units in data.csv, starting at row 2" in capsys.readouterr().err


def test_first_row_with_invalid_value_is_not_units_row():
    with pytest.raises(ValueError, match=r"Row 2 .* 'about 1'"):
        read_lines(["lab,x,y", "a,about 1,2", *RECORDS])


@pytest.mark.parametrize("name", ["Unnamed: 0", "id", "customer_id", "PassengerId", "Order No."])
@pytest.mark.parametrize("prefix", ["", "A-"])
def test_row_identifier_is_dropped_unless_kept(capsys, name, prefix):
    lines = [f"{name},a,y", *(f"{prefix}{i},{i % 7}.5,{i // 100}" for i in range(200))]
    assert read_lines(lines).features.columns == ["a"]
    assert f"--keep '{name}'" in capsys.readouterr().err
    assert read_lines(lines, keep=(name,)).features.columns == [name, "a"]
    data = read_training_file(Path("data.csv"), "y", None, [], ReadOptions(), required=[name])
    assert data.features.columns == [name, "a"]


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("store_id", "{repeated}"),
        ("amount_paid", "{index}"),
        ("mach_number", "{index}.25"),
        ("key", "review {index} was very good"),
        ("id", "这个产品非常好用{index}"),
    ],
)
def test_repeated_values_measurements_and_free_text_are_not_identifiers(name, template):
    cells = [template.format(index=i, repeated=i % 50) for i in range(200)]
    features = read_lines([f"{name},y", *(f"{x},{i}" for i, x in enumerate(cells))]).features
    assert features[name].cast(pl.String).to_list() == cells


def test_unnamed_column_is_kept_by_position(capsys):
    path = write_lines([",a,y", *(f"{i},{i % 2},{i}" for i in range(50))])
    assert list(train_tree(capsys, path, "--keep", "column 1").feature_names_in_) == [
        "column 1",
        "a",
    ]
    assert predict_file(capsys, path)["prediction"].to_list() == list(range(50))


def test_pandas_index_in_parquet_is_dropped(capsys):
    frame = pd.DataFrame({"a": np.arange(200) % 7, "y": np.arange(200) // 100})
    frame.sample(frac=1, random_state=0).to_parquet("data.parquet")
    assert list(train_tree(capsys, "data.parquet").feature_names_in_) == ["a"]


def test_parquet_offset_time_zone_is_saved_with_model(capsys):
    times = pa.array(np.arange(60) * 3_600_000, pa.timestamp("ms", tz="+05:30"))
    pq.write_table(pa.table({"time": times, "y": np.arange(60)}), "data.parquet")
    assert train_tree(capsys, "data.parquet").schema_.columns[0].time_zone == "+05:30"
    assert predict_file(capsys, "data.parquet", "--keep", "time")["prediction"].to_list() == [
        *range(60)
    ]
    local_time = write_lines(["time", "1970-01-01 15:30"])
    assert predict_file(capsys, local_time)["prediction"].to_list() == [10]


def test_serial_numbers_in_column_named_date_are_dates_unless_kept():
    lines = ["Order Date,price,y", "45322,45322,0", "45323.5,45323,1"]
    assert read_lines(lines).features.row(1) == (datetime(2024, 2, 1, 12), 45323)
    assert read_lines(lines, keep=("Order Date",)).features.row(1) == (45323.5, 45323)


@pytest.mark.parametrize(
    ("name", "first", "is_date", "has_note"),
    [
        ("created_at", 45292, True, False),
        ("Lieferdatum", 45292, True, False),
        ("shipped", 45292, False, True),
        ("shipped", 20240101, True, False),
        ("cost per day", 12000, False, False),
        ("salary", 52000, False, False),
        ("parcel", 20240215, False, False),  # It includes February 30.
    ],
)
def test_numbers_are_dates_only_with_evidence(capsys, name, first, is_date, has_note):
    lines = [f"{name},y", *(f"{first + i},{i % 2}" for i in range(25))]
    expected = datetime(2024, 1, 1) if is_date else first
    assert read_lines(lines).features[0, 0] == expected
    assert (f"pass --date {name!r}" in capsys.readouterr().err) == has_note
    assert read_lines(lines, keep=(name,)).features[0, 0] == first


def test_date_option_reads_serial_numbers_and_is_saved(capsys):
    write_lines(["shipped,y", *(f"{45292 + i},{i}.5" for i in range(25))])
    train_tree(capsys, "data.csv", "--date", "shipped")
    new_path = write_lines(["shipped", "2024-01-03", "45295"], "new.csv")
    assert predict_file(capsys, new_path)["prediction"].to_list() == [2.5, 3.5]
    with pytest.raises(ValueError, match=r"Row 3 .* '12' .* not a date"):
        read_lines(["shipped,y", "45292,0", "12,1"], date=("shipped",))


def test_text_option_keeps_dates_as_categories(capsys):
    write_lines(["day,y", *(f"{day}/01/2024,{day}.5" for day in [*range(1, 29)] * 2)])
    assert train_tree(capsys, "data.csv", "--text", "day").schema_.columns[0].kind == "category"


def test_date_order_of_model_from_python_resolves_ambiguous_file(capsys):
    days = {"day": ["01/02/2024", "02/01/2024", "31/01/2024"]}
    boostwood.DecisionTreeRegressor().fit(days, [1.0, 2.0, 3.0]).save("model.bw")
    assert predict_file(capsys, write_lines(["day", "01/02/2024"]))["prediction"].to_list() == [1]


def test_batches_resume_as_strings_after_a_number_in_another_notation(tmp_path, monkeypatch):
    monkeypatch.setattr(table_module, "_BATCH_CELLS", 20_000)
    lines = ["x,y", *(f"{i},1" for i in range(90_000)), "(5),1", "7,1", f"{45_000 * 89_999 + 2},"]
    with open_table(write_lines(lines), ["x"], ReadOptions()) as table:
        reader = ColumnReader(table, {"x": {"kind": "number"}}, ReadOptions())
        batches = [*table.iterate_batches(reader.find_numeric_keys())]
    assert pl.concat(map(reader.parse_batch, batches))["x"].to_list() == [*range(90_000), -5, 7]


def test_na_among_codes_is_distinct_from_empty_cells(capsys):
    lines = ["region,y", "NA,1", "EU,2", "APAC,3", ",4"]
    assert read_lines(lines).features["region"].to_list() == ["NA", "EU", "APAC", None]
    assert "'NA' is a category" in capsys.readouterr().err
    assert read_lines(lines, missing=("NA",)).features["region"].null_count() == 2


def test_target_with_unit_is_label_unless_task_is_regression():
    lines = ["x,y", *(f"{i},{1 + i % 5} stars" for i in range(50))]
    assert read_lines(lines).target[0] == "1 stars"
    assert read_lines(lines, TaskName.regression).target[0] == 1


def test_predict_without_header_keeps_first_row_for_array_model(capsys):
    X = np.random.default_rng(0).normal(size=(100, 3))
    boostwood.DecisionTreeRegressor().fit(X, X[:, 0]).save("model.bw")
    np.savetxt("new.csv", X[:5], delimiter=",")
    pd.DataFrame(X[:5]).to_csv("pandas.csv", index=False)
    for name in ("new.csv", "pandas.csv"):
        np.testing.assert_allclose(predict_file(capsys, name)["prediction"], X[:5, 0], rtol=1e-6)


@pytest.mark.parametrize(
    "last_line", ["1,2.5,NA,7", "1.5,NA,2,7", "n/a,1e3,2,7", '"1,234.5",1,2,7', " 1,nan,?,7"]
)
def test_typed_read_matches_string_read(last_line):
    """The last line is beyond the rows from which the types are inferred."""
    lines = ["a,b,c,y", *(f"{i},{i / 4},{i % 3 or 'NA'},{i % 9}" for i in range(1500)), last_line]
    data = read_lines(lines)
    with open_table(Path("data.csv"), ["y"], ReadOptions()) as table:
        reader = ColumnReader(table, dict.fromkeys("abc"), ReadOptions())
        [expected] = map(reader.parse_batch, table.iterate_batches())
    assert_frame_equal(data.features, expected, check_dtypes=False, check_exact=True)


def test_late_thousands_point_in_decimal_comma_file_is_not_read_as_fraction():
    lines = ["a;b;y", *(f"{i % 900};{i},5;{i % 2}" for i in range(1500)), "1.234;2,5;0"]
    assert read_lines(lines).features["a"][-1] == 1234
