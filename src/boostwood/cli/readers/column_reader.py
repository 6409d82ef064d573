"""Conversion of unparsed cells to the typed columns that an estimator accepts."""

import datetime as dt
import math
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from boostwood.cli.readers.column_format import ColumnFormat, Style
from boostwood.cli.readers.dates import SERIAL_PATTERN, get_time_zone
from boostwood.cli.readers.formats import infer_feature_format, infer_target_format, parse_column
from boostwood.cli.readers.numbers import has_unambiguous_point
from boostwood.cli.readers.options import DecimalMark, ReadOptions, TaskName
from boostwood.cli.readers.table import ROW_NUMBER, InputTable
from boostwood.cli.readers.unparsed_column import UnparsedColumn
from boostwood.cli.terminal import quote_value
from boostwood.data.scalars import MISSING_MARKERS

_MISSING_HINT = "Correct it, or declare it a missing value with --missing VALUE."
_AMBIGUITY_MESSAGES = {
    "number": "which has an ambiguous decimal mark. Pass --decimal point or --decimal comma.",
    "date": "which has an ambiguous date order. Pass --date-order day-first or month-first.",
}
_MIN_GROUPED_VALUES = 20
_MIN_PARALLEL_ROWS = 10_000
_WORKBOOK_EPOCH = dt.datetime(1899, 12, 31)


class ColumnReader:
    """Parser of selected columns of one table, for use on consecutive batches.

    `formats` maps each column name to its format, or to None if the format is to be inferred.
    The style (decimal mark or date order) is a property of the file, not of the model. Its sources
    are, in order of precedence: `options`, the column's values, the file's other columns, the
    training file, and the separator. `target` and `task` describe the target of a training file.
    """

    def __init__(
        self,
        table: InputTable,
        formats: Mapping[str, ColumnFormat | None],
        options: ReadOptions,
        training_separator: str | None = None,
        target: str | None = None,
        task: TaskName | None = None,
    ) -> None:
        self._table, self._options, self._training_separator = table, options, training_separator
        self._keys = {name: table.get_key(name) for name in formats}
        self._formats = {name: known for name, known in formats.items() if known}
        self._inferred_names = formats.keys() - self._formats.keys()
        self._target, self._task = target, task
        self._retained_keys = {*map(table.get_key, options.keep)}
        self._date_keys = {*map(table.get_key, options.date)}
        self._styles: dict[str, Style] = {}

    def get_column_formats(self) -> dict[str, ColumnFormat]:
        """Return the format of each column, including the styles detected so far."""
        formats = {name: self._formats[name].copy() for name in self._keys}
        for name, style in self._styles.items():
            formats[name]["style"] = str(style)
        return formats

    def find_numeric_keys(self) -> set[str]:
        """Return the keys of the columns that are known to have numbers without a unit."""
        formats = self._formats.items()
        return {self._keys[k] for k, x in formats if x["kind"] == "number" and not x.get("unit")}

    def parse_batch(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Return the typed columns of a frame from `InputTable.read_rows` or `iterate_batches`."""
        cells, missing = batch.to_dict(), self._options.missing
        columns = [
            UnparsedColumn(name, cells[key], cells[ROW_NUMBER], self._table, missing)
            for name, key in self._keys.items()
        ]
        with ThreadPoolExecutor(pl.thread_pool_size()) as executor:
            map_columns = executor.map if batch.height >= _MIN_PARALLEL_ROWS else map
            list(map_columns(self._infer_format, columns))
        file_styles = set(self._styles.values())
        return pl.DataFrame({c.name: self._parse_column(c, file_styles) for c in columns})

    def _infer_format(self, column: UnparsedColumn) -> None:
        """Infer the format if it is unknown, and the style if the column's values determine it."""
        if (name := column.name) not in self._formats:
            key = self._keys[name]
            self._formats[name] = (
                infer_target_format(column, self._task)
                if name == self._target
                else infer_feature_format(
                    column, key in self._retained_keys, key in self._date_keys
                )
            )
        kind = self._formats[name]["kind"]
        if name in self._styles:
            return
        if column.is_typed:
            # A text file has float columns only if it has a decimal point. See `scan_delimited`.
            if kind == "number" and self._table.separator and column.cells.dtype.is_float():
                self._styles[name] = DecimalMark.point
        elif kind == "number" and column.has_float_literals:
            if has_unambiguous_point(column.cells.head(1000)):
                self._styles[name] = DecimalMark.point
            else:
                self._select_style(column)
        elif (kind == "number" and column.literal_numbers is None) or (
            kind == "date" and column.iso_dates is None
        ):
            self._select_style(column)

    def _select_style(self, column: UnparsedColumn) -> None:
        """Record the style that parses more values of `column`, unless there is a tie."""
        parses = parse_column(column, self._formats[column.name])
        counts = {style: parsed.count() for style, parsed in parses.items()}
        if len(set(counts.values())) > 1:
            self._styles[column.name] = max(counts, key=counts.__getitem__)

    def _parse_column(self, column: UnparsedColumn, file_styles: set[Style]) -> pl.Series:
        column_format, dtype = self._formats[column.name], column.cells.dtype
        match column_format["kind"]:
            case "number":
                return self._parse_numbers(column, file_styles)
            case "date":
                return self._record_time_range(column.name, self._parse_dates(column, file_styles))
            case "text":
                return _parse_text(column, column_format)
            case "boolean" if dtype == pl.Boolean:
                return column.cells
            case "duration" if dtype in (pl.Duration, pl.Time):
                return column.cells.cast(pl.Duration("us")) if dtype == pl.Time else column.cells
            case _:
                return self._apply_style(column, None, file_styles)

    def _parse_numbers(self, column: UnparsedColumn, file_styles: set[Style]) -> pl.Series:
        style = self._options.decimal or self._styles.get(column.name)
        unit, dtype = self._formats[column.name].get("unit"), column.cells.dtype
        is_numeric = dtype.is_numeric() or dtype == pl.Boolean
        if unit and (is_numeric or column.literal_numbers is not None):
            self._check_omitted_unit(column, unit, is_numeric)
        if is_numeric:
            numbers = column.cells
        elif column.literal_numbers is not None and (
            style == DecimalMark.point or not column.has_float_literals
        ):
            numbers = column.literal_numbers
        else:
            numbers = self._apply_style(column, style, file_styles)
        if not (dtype := numbers.dtype).is_integer():
            numbers = numbers if isinstance(dtype, pl.Float64) else numbers.cast(pl.Float64)
            numbers = numbers.fill_nan(None) if math.isnan(numbers.sum()) else numbers
        if not self._options.missing:
            return numbers
        markers = pl.Series(self._options.missing, dtype=pl.String)
        markers = markers.cast(numbers.dtype, strict=False).drop_nulls()
        return numbers.replace(markers.unique(), None) if len(markers) else numbers

    def _check_omitted_unit(self, column: UnparsedColumn, unit: str, is_numeric: bool) -> None:
        """Report plain numbers in a column that had `unit` in training."""
        if unit == "%":  # A workbook stores 5% as 0.05.
            sizes = column.unique_values.cast(pl.Float64, strict=False).abs()
            if (is_ambiguous := sizes > int(is_numeric)).any():
                problem = "but the column had percentages in training. Add the % sign."
                column.raise_invalid_value(is_ambiguous, problem)
        if column.cells.count():
            reading = "fractions" if unit == "%" else f"values in {unit}"
            column.print_note(
                f"had the unit {unit} in training. Its numbers are read as {reading}."
            )

    def _parse_dates(self, column: UnparsedColumn, file_styles: set[Style]) -> pl.Series:
        if (dtype := column.cells.dtype) in (pl.Date, pl.Datetime):
            return column.cells.cast(pl.Datetime("us", get_time_zone(column.cells)))
        if dtype == pl.Time:  # In older models, a workbook's times of day have this date.
            return column.cells.cast(pl.Duration("us")) + _WORKBOOK_EPOCH
        if column.iso_dates is not None and not self._options.missing:
            return column.iso_dates
        if column.unique_values.str.contains(SERIAL_PATTERN).any():
            is_inferred = column.name in self._inferred_names and not self._options.date
            hint = " To read them as numbers, pass --keep." * is_inferred
            column.print_note(f"has numbers that are read as Excel serial dates.{hint}")
        style = self._options.date_order or self._styles.get(column.name)
        return self._apply_style(column, style, file_styles)

    def _record_time_range(self, name: str, dates: pl.Series) -> pl.Series:
        """In training, center the century of two-digit years on `dates`. Later, convert to UTC."""
        if name not in self._inferred_names:
            # The model stores the zone, and batches must have equal types.
            return dates.dt.convert_time_zone("UTC") if get_time_zone(dates) else dates
        if isinstance(mean := dates.to_physical().mean(), float):
            year = 1970 + int(mean / 1e6 / 86_400 / 365.25)
            self._formats[name].setdefault("last_year", min(max(year + 50, 100), 9999))
        return dates

    def _apply_style(
        self, column: UnparsedColumn, style: Style, file_styles: set[Style]
    ) -> pl.Series:
        """Return the rows parsed in `style`. If it is None and the parses differ, find a style."""
        column_format = self._formats[column.name]
        kind, parses = column_format["kind"], parse_column(column, column_format)
        first, last = next(iter(parses.values())), next(reversed(parses.values()))
        if (differs := first.to_physical().ne_missing(last.to_physical())).any():
            style = style or self._find_fallback_style(column, parses.keys(), file_styles)
            if style is None:
                column.raise_invalid_value(differs, _AMBIGUITY_MESSAGES[kind])
            self._styles[column.name] = style
        parsed = first if style is None else parses[style]
        if (unparsed := column.find_unparsed(parsed)).any():
            if (conflicts := unparsed & differs).any():
                label = f"with a decimal {style}" if kind == "number" else f"as {style}"
                problem = f"but the column is parsed {label}. Correct the value."
                column.raise_invalid_value(conflicts, problem)
            problem = f"which is not {_describe_value(column_format)}. {_MISSING_HINT}"
            column.raise_invalid_value(unparsed, problem)
        return column.expand_to_rows(parsed)

    def _find_fallback_style(
        self, column: UnparsedColumn, styles: Collection[Style], file_styles: set[Style]
    ) -> Style:
        """Return one of `styles` for a column whose values are valid in both, or None."""
        if len(common_styles := file_styles.intersection(styles)) == 1:
            return common_styles.pop()
        fallback = self._formats[column.name].get("style")
        if DecimalMark.point in styles:
            # Spreadsheets separate fields with semicolons in locales with a decimal comma.
            has_semicolons = self._table.separator == ";"
            # A workbook stores a number as text if it has another locale's notation.
            is_workbook = not (self._table.separator or self._table.is_typed)
            if is_workbook or has_semicolons != (self._training_separator == ";"):
                fallback = None
            if not (fallback or has_semicolons or is_workbook):
                return _find_default_mark(column)
        return next((style for style in styles if style == fallback), None)


def _find_default_mark(column: UnparsedColumn) -> Style:
    """Return the point if `column` has no commas, or many that all precede three digits."""
    grouped = column.unique_values.filter(column.unique_values.str.contains(","))
    if len(grouped) >= _MIN_GROUPED_VALUES:
        column.print_note(
            f"has values such as {quote_value(grouped[0])}, whose commas are read as thousands "
            "separators. If that is wrong, pass --decimal comma."
        )
    return None if 0 < len(grouped) < _MIN_GROUPED_VALUES else DecimalMark.point


def _describe_value(column_format: ColumnFormat) -> str:
    if (unit := column_format.get("unit")) is not None:
        return f"a number {f'in {unit}' if unit else 'without a unit'}, as in training"
    return "true or false" if (kind := column_format["kind"]) == "boolean" else f"a {kind}"


def _parse_text(column: UnparsedColumn, column_format: ColumnFormat) -> pl.Series:
    if column_format.get("exact"):
        return column.cells if column.is_typed else column.cells.fill_null("")
    strings = column.mask_missing(() if column_format.get("verbatim") else MISSING_MARKERS)
    if width := column_format.get("digits"):
        strings = strings.str.extract(r"^(\d+)(?:\.0)?$").str.zfill(width).fill_null(strings)
    return column.expand_to_rows(strings)
