"""Writing of predictions to an Excel workbook, in which text stays text."""

import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import polars as pl
import polars.selectors as cs
from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.format import Format
from xlsxwriter.worksheet import Worksheet

from boostwood.cli.series import strip_name
from boostwood.cli.terminal import quote_value

MAX_ROWS, MAX_COLUMNS, MAX_CHARACTERS = 1_048_575, 16_384, 32_767  # The rows exclude the header.
_MAX_EXACT_INTEGER = 10**15 - 1  # Excel keeps 15 significant digits.
_ALTERNATIVE = "Write a .csv or .parquet file instead."


def write_workbook(batches: Iterable[pl.DataFrame], path: Path) -> int:
    """Write `batches` to one sheet, and return the row count."""
    with tempfile.TemporaryDirectory(prefix="boostwood-") as directory:
        options = {"constant_memory": True, "tmpdir": directory, "use_zip64": True}
        workbook = Workbook(path, options | {"remove_timezone": True, "nan_inf_to_errors": True})
        sheet = workbook.add_worksheet("predictions")
        try:
            n_rows = _write_sheet(batches, workbook, sheet)
            workbook.close()
        except FileCreateError as error:
            raise error.args[0] from None  # The OSError.
        finally:
            with suppress(OSError):
                sheet.row_data_fh.close()
    return n_rows


def _write_sheet(batches: Iterable[pl.DataFrame], workbook: Workbook, sheet: Worksheet) -> int:
    sheet.add_write_handler(str, _write_text)
    sheet.freeze_panes(1, 0)
    date_format = workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
    n_rows = 0
    for batch in batches:
        if n_rows + batch.height > MAX_ROWS or batch.width > MAX_COLUMNS:
            raise ValueError(
                f"An Excel sheet holds at most {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns. "
                f"{_ALTERNATIVE}"
            )
        batch = _convert_columns(batch)
        if not n_rows:
            for j, (name, dtype) in enumerate(batch.schema.items()):
                width, is_date = min(max(len(name) + 2, 12), 40), dtype.is_temporal()
                sheet.set_column(j, j, max(width, 20 * is_date), date_format if is_date else None)
            sheet.write_row(0, 0, batch.columns, workbook.add_format({"bold": True}))
        for row_index, row in enumerate(batch.iter_rows(), n_rows + 1):
            sheet.write_row(row_index, 0, row)
        n_rows += batch.height
    return n_rows


def _convert_columns(batch: pl.DataFrame) -> pl.DataFrame:
    """Cast to strings the columns whose values a cell cannot hold exactly."""
    if unsupported := batch.select(cs.nested() | cs.binary()).columns:
        raise ValueError(f"Excel cannot hold column {quote_value(unsupported[0])}. {_ALTERNATIVE}")
    columns = []
    for column in map(strip_name, batch):
        is_exact = column.dtype.is_integer() or column.dtype.is_decimal()
        if is_exact and (column.cast(pl.Float64).abs() > _MAX_EXACT_INTEGER).any():
            column = column.cast(pl.String)
        elif column.dtype in (pl.Time, pl.Duration):
            column = column.dt.to_string()
        columns.append(column.fill_nan(None) if column.dtype.is_float() else column)
    return pl.DataFrame(dict(zip(batch.columns, columns, strict=True)))


def _write_text(
    sheet: Worksheet, row: int, column: int, text: str, cell_format: Format | None = None
) -> object:
    """Write a string cell. `Worksheet.write` would turn some strings into formulas and links."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(
            f"An Excel cell holds at most {MAX_CHARACTERS:,} characters, but "
            f"{quote_value(text)} has {len(text):,}. {_ALTERNATIVE}"
        )
    if text.startswith("<r>"):  # XlsxWriter would copy it into the file as XML, unescaped.
        return sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    return sheet.write_string(row, column, text, cell_format)
