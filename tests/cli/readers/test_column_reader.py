"""Inference of column formats, and their reuse on later files."""

from datetime import UTC, datetime, time, timedelta

import polars as pl
import pytest

from boostwood import DecisionTreeRegressor
from boostwood.cli.readers.column_reader import ColumnReader
from boostwood.cli.readers.formats import describe_format
from boostwood.cli.readers.options import DateOrder, DecimalMark, ReadOptions
from boostwood.cli.readers.table import InputTable


def parse_series(
    values,
    column_format=None,
    *,
    separator=",",
    training_separator=",",
    other_column=None,
    **options,
):
    """Return the parsed `values`, and the column format that a model would store."""
    cells = pl.DataFrame({"0": values} | ({"1": other_column} if other_column else {}))
    names = ["x", "other"][: cells.width]
    table = InputTable("file", cells.lazy(), names, first_row=2, separator=separator, is_typed=True)
    formats = dict.fromkeys(names) | {"x": column_format}
    reader = ColumnReader(table, formats, ReadOptions(**options), training_separator)
    return reader.parse_batch(table.read_rows())["x"], reader.get_column_formats()["x"]


def parse_column(*arguments, **options):
    """Return the result of `parse_series`, with the values as a list."""
    values, column_format = parse_series(*arguments, **options)
    return values.to_list(), column_format


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2", None], [1, -2, None]),
        (["9007199254740993", " 1"], [9007199254740993, 1]),
        (["1.5", "NA", "#DIV/0!", "-", "inf", "NaN"], [1.5, None, None, None, float("inf"), None]),
        (["1,234.5", "12", "12,34,567"], [1234.5, 12, 1234567]),
        (["1.234,5", "1\u00a0234,5", "1,5E+03"], [1234.5, 1234.5, 1500]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["(12)", "12-", "\u221212", "\uff11\uff12"], [-12, -12, -12, 12]),
        (["$1,200.50", "-$3"], [1200.5, -3]),
        (["12.5%", "50 %"], [0.125, 0.5]),
        (["007", "010", None], ["007", "010", None]),
        (["12345678901234567890123", "1"], ["12345678901234567890123", "1"]),
        (["TRUE", "false", "n/a"], [True, False, None]),
        ([" a ", "e\u0301", "None", "?", ""], ["a", "é", "None", None, None]),
        (["0", "1", "2", "3+", "3+"], ["0", "1", "2", "3+", "3+"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
    ],
)
def test_cells_are_parsed_by_inferred_format(cells, expected):
    assert parse_column(cells)[0] == expected


@pytest.mark.parametrize(
    "day",
    [
        *("2024-01-31", "2024/1/31", "31/01/2024", "1/31/24", "31.01.2024", "31.01.24"),
        *(
            "31 Jan 2024",
            "31-JAN-24",
            "31JAN24",
            "31JAN2024",
            "Wed, 31 Jan 2024",
            "January 31st, 2024",
            "2024年1月31日",
        ),
    ],
)
def test_date_formats_parse_to_same_timestamp(day):
    assert parse_column([day, "n/a"])[0] == [datetime(2024, 1, 31), None]
    assert parse_column([f"{day} 1:05 PM"])[0] == [datetime(2024, 1, 31, 13, 5)]


@pytest.mark.parametrize("offset", ["+05:30", "-05:00", "Z"])
@pytest.mark.parametrize("day", ["2024-01-31T", "31/01/2024 "])
def test_utc_offset_reaches_estimator(day, offset):
    cells = [f"{day}12:00:00{offset}", f"{day}13:00:00{offset}", f"{day}12:00:00.5+0100"]
    times = parse_series(cells)[0]
    expected = [datetime.fromisoformat("2024-01-31T" + cell[11:]).timestamp() for cell in cells]
    assert [microseconds / 1e6 for microseconds in times.to_physical()] == expected
    [column] = DecisionTreeRegressor().fit(times.to_frame(), [1, 2, 3]).schema_.columns
    assert column.time_zone == {"+05:30": "+05:30", "-05:00": "Etc/GMT+5", "Z": None}[offset]


def test_later_files_distinguish_aware_and_naive_times():
    aware = pl.Series([datetime(2024, 1, 31, 13)]).dt.replace_time_zone("Europe/Oslo")
    assert parse_series(aware)[0].dtype.time_zone == "Europe/Oslo"
    assert parse_column(aware, {"kind": "date"})[0] == [datetime(2024, 1, 31, 12, tzinfo=UTC)]
    assert parse_column(["2024-01-31 13:00"], {"kind": "date"})[0] == [datetime(2024, 1, 31, 13)]


@pytest.mark.parametrize(
    ("cells", "expected", "description"),
    [
        (["1,137.5 km", "12km", "3 KM", "7"], [1137.5, 12, 3, 7], "number, in km"),
        (["1 year", "2 years", "3 years"], [1, 2, 3], "number, in years"),
        (["12,5 m²", "3 m²", "7 m²"], [12.5, 3, 7], "number, decimal comma, in m2"),
        (["-3 °C", "4.5 °C", "0 °C"], [-3, 4.5, 0], "number, in °C"),
        (["5 m", "3 m", "2 m"], [5, 3, 2], "number, in m"),
        (["R$ 1.200,50", "(R$ 3)"], [1200.5, -3], "number, decimal comma, in R$"),
        (["USD 5", "6 USD"], [5, 6], "number, in USD"),
        (["950", "1.5K", "2m", "3bn"], [950, 1500, 2e6, 3e9], "number, with K, M and B"),
        (["€1.5M", "€2B", "3k€"], [1.5e6, 2e9, 3000], "number, in €, with K, M and B"),
        (["1st", "2nd", "4th", "5th"], [1, 2, 4, 5], "number, in th"),
    ],
)
def test_shared_unit_is_parsed_and_described(cells, expected, description):
    values, column_format = parse_column(cells)
    assert (values, describe_format(column_format)) == (expected, description)


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["08:30", "23:59:59.5", "0:05"], [30_600, 86_399.5, 300]),
        (["12:15 AM", "12:15 p.m.", "5pm"], [900, 44_100, 61_200]),
        (["1h 5m", "45 min", "2 days, 3 hours", "1h30"], [3900, 2700, 183_600, 5400]),
        (["PT1H5M", "P1DT2S", "P2D"], [3900, 86_402, 172_800]),
        (["0 days 01:05:00", "-1:30", "100:00:00"], [3900, -5400, 360_000]),
        (["59:30", "1:02:03", "20:00"], [3570, 3723, 1200]),
        (["1:23.5", "1:24.25", "2:00"], [83.5, 84.25, 120]),
        ([time(8, 30)], [30_600]),
    ],
)
def test_durations_and_times_of_day_are_parsed(cells, seconds):
    assert parse_column(cells)[0] == [timedelta(seconds=value) for value in seconds]


@pytest.mark.parametrize(
    "cells",
    [
        ["4WD", "2WD", "4WD", "2WD", "FWD"],
        ["16:10", "16:10", "16:10", "16:10", "16:9"],
        ["1A", "1B", "2A", "2B", "3K", "3A"],
        ["5 kg", "300 g", "2 kg", "50 g"],
        ["12 Main St", "3 Oak Ave", "7 Elm Rd"],
    ],
)
def test_codes_and_mixed_units_remain_text(cells):
    assert parse_column(cells) == (cells, {"kind": "text"})


@pytest.mark.parametrize(
    ("training", "later", "message"),
    [
        (["1 km", "2 km", "3 km"], "5 mi", "not a number in km"),
        (["1 m", "2 m", "3 m"], "5km", "not a number in m"),
        (["$1", "$2"], "€5", r"not a number in \$"),
        (["1", "2"], "5m", "without a unit"),
        (["1", "2"], "5%", "without a unit"),
        (["1%", "2%"], "0.5", "percentages in training"),
        (["1%", "2%"], "0,5", "not a number in %"),
        (["1%", "2%"], 5.0, "percentages in training"),
    ],
)
def test_unit_that_differs_from_training_raises_value_error(training, later, message):
    with pytest.raises(ValueError, match=f"Row 2 .* column 'x'.* {message}"):
        parse_column([later], parse_column(training)[1])


@pytest.mark.parametrize(
    ("column_format", "cells", "expected"),
    [
        ({"kind": "number"}, ["$5", "12%", "3"], [5, 0.12, 3]),
        ({"kind": "number", "style": "comma"}, ["1,234"], [1.234]),
        ({"kind": "date", "style": "day-first"}, ["1/2/68"], [datetime(2068, 2, 1)]),
        ({"kind": "date"}, [time(8, 30)], [datetime(1899, 12, 31, 8, 30)]),
        ({"kind": "text"}, [time(8, 30)], ["08:30:00"]),
        ({"kind": "text"}, ["5 km"], ["5 km"]),
    ],
)
def test_formats_without_newer_keys_keep_their_meaning(column_format, cells, expected):
    assert parse_column(cells, column_format)[0] == expected


@pytest.mark.parametrize("years", [range(1940, 2005), range(1935, 1961), range(2015, 2056)])
def test_two_digit_years_form_one_range(years):
    dates = parse_column([f"6/15/{year % 100:02}" for year in years])[0]
    assert [date.year for date in dates] == list(years)


@pytest.mark.parametrize("template", ["{:,}", "{:,} km", "${:,}"])
def test_many_three_digit_groups_are_thousands_unless_file_has_semicolons(capsys, template):
    numbers = list(range(1000, 9000, 137))
    assert parse_column([*map(template.format, numbers)])[0] == numbers
    assert "--decimal comma" in capsys.readouterr().err
    with pytest.raises(ValueError, match="ambiguous decimal mark"):
        parse_column([*map(template.format, numbers)], separator=";")


def test_mostly_numeric_column_is_reported(capsys):
    with pytest.raises(ValueError, match=r"Row 2 .* 'note 0' .* --text"):
        parse_column([f"{i / 8}" if i % 20 else f"note {i}" for i in range(400)])
    assert parse_column([f"{i}" if i % 4 else f"PC {i}" for i in range(400)])[1] == {"kind": "text"}
    assert "100 rows have a value that is not a number" in capsys.readouterr().err


def test_column_with_few_repeats_is_parsed_row_by_row():
    values = parse_column([None, "n/a", *(f"{i} km" for i in range(12_000))])[0]
    assert values == [None, None, *range(12_000)]


@pytest.mark.parametrize(
    ("cells", "separator", "message"),
    [
        (["5", "1,234"], ",", "Row 3 .* '1,234' in column 'x'.* --decimal"),
        (["1.234"], ";", "Row 2 .* '1.234' .* --decimal"),
        (["01/02/2024"], ",", "Row 2 .* '01/02/2024' .* --date-order"),
        (["13/02/2024", "14/02/2024", "02/13/2024"], ",", "Row 4 .* parsed as day-first"),
        (["1,5", "2,5", "3.5"], ";", "Row 4 .* decimal comma"),
        (["1", "2", "about 3", "4", "5"], ",", "Row 4 .* 'about 3' .* --missing .* --text"),
        (["2024-01-01"] * 9 + ["2024-02-30"], ",", "Row 11 .* not a date"),
        (["$1", "€2"], ",", "Row 3 .* other values are in \\$"),
    ],
)
def test_invalid_or_ambiguous_value_error_names_row(cells, separator, message):
    with pytest.raises(ValueError, match=message):
        parse_column(cells, separator=separator)


def test_options_resolve_ambiguous_values():
    assert parse_column(["1,234"], decimal=DecimalMark.point)[0] == [1234]
    assert parse_column(["1.234"], decimal=DecimalMark.comma)[0] == [1234]
    assert parse_column(["01/02/2024"], date_order=DateOrder.month_first)[0] == [
        datetime(2024, 1, 2)
    ]
    assert parse_column(["1", "-999.0"], missing=("-999",))[0] == [1, None]
    assert parse_column(["1", "Refused"], missing=("refused",))[0] == [1, None]


def test_other_columns_resolve_ambiguous_style():
    assert parse_column(["1.234"], other_column=["2,5"])[0] == [1234]
    assert parse_column(["01/02/2024"], other_column=["13/02/2024"])[0] == [datetime(2024, 2, 1)]


@pytest.mark.parametrize(
    ("training", "later", "expected"),
    [
        (["1,5", "1.234"], ["1.234"], 1234),
        (["1,5"], ["2.25"], 2.25),
        (["13/02/2024"], ["01/02/2024"], datetime(2024, 2, 1)),
        (["13/02/2024"], ["2024-01-02"], datetime(2024, 1, 2)),
        (["00501", "10001"], ["10001"], "10001"),
        (["00501", "10001"], [501.0], "00501"),
        (["A1", "B2", "7"], [7], "7"),
        (["true", "false"], ["1"], True),
        (["1 km", "2 km", "3 km"], ["5"], 5),
        (["1%", "2%"], [0.05], 0.05),
        (["1", "2"], ["$5"], 5),
        (["1K", "2K", "3M"], ["4B"], 4e9),
        (["1950-01-01", "1990-01-01"], ["15JUN55"], datetime(1955, 6, 15)),
        (["2024-01-01"], ["45322,5"], datetime(2024, 1, 31, 12)),
        (["2024-01-01"], [45322], datetime(2024, 1, 31)),
        (["59:30", "1:02:03", "20:00"], ["10:00"], timedelta(minutes=10)),
        (["1", "2"], ["n/a"], None),
        (["1", "2"], [None], None),
        (["2024-01-01"], [None], None),
    ],
)
def test_single_row_is_parsed_with_training_format(training, later, expected):
    _, column_format = parse_column(training, separator=";")
    assert parse_column(later, column_format, separator=";", training_separator=";")[0] == [
        expected
    ]


def test_decimal_mark_is_not_reused_with_different_separator():
    _, comma = parse_column(["1,5"], separator=";")
    assert parse_column(["1.234"], comma, separator=",", training_separator=";")[0] == [1.234]
    _, point = parse_column(["1.5"])
    with pytest.raises(ValueError, match="--decimal"):
        parse_column(["1.234"], point, separator=";", training_separator=",")
