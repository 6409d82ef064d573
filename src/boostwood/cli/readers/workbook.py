"""Reader for spreadsheet files."""

import datetime as dt
import io
import re
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from boostwood.cli.readers.header import (
    HEADER_SEARCH_ROWS,
    Row,
    count_matches,
    find_header,
    is_data_row,
)
from boostwood.cli.readers.options import ReadOptions
from boostwood.cli.readers.table import InputTable
from boostwood.cli.terminal import format_list, print_note, quote_value

# The cell types that a column of each dtype may mix. Any other column is converted to strings.
_DTYPES: list[tuple[set[type], pl.DataType]] = [
    ({str}, pl.String()),
    ({int, float}, pl.Float64()),
    ({bool}, pl.Boolean()),
    ({dt.date, dt.datetime}, pl.Datetime("us")),
    ({dt.time}, pl.Time()),
    ({dt.timedelta}, pl.Duration("us")),
]
# A cell with a formula and no value. The type "str" marks a stored value that is an empty string.
_UNCALCULATED_CELL = re.compile(
    rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def scan_workbook(
    path: Path, name: str, expected_names: Collection[str], options: ReadOptions
) -> InputTable:
    """Read `--sheet`, or the first visible sheet whose header has the most `expected_names`."""
    content = io.BytesIO(path.read_bytes())
    try:
        workbook = CalamineWorkbook.from_filelike(content)
        headers: dict[str, tuple[int, Row]] = {}
        sheets = {
            x: workbook.get_sheet_by_name(x, load_merged_cells=False)
            for x in _list_sheets(workbook, name, options)
        }
        for title, sheet in sheets.items():
            first_rows = sheet.to_python(skip_empty_area=False, nrows=HEADER_SEARCH_ROWS)
            rows = [[*map(_format_cell, row)] for row in first_rows]
            if (header_index := find_header(rows, expected_names)) is not None:
                headers[title] = header_index, rows[header_index]
        title = _select_sheet(name, headers, expected_names)
        cells = sheets[title].to_python(skip_empty_area=False)
    except CalamineError as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"{name} cannot be read as a workbook: {cause}.") from None
    _check_formulas(content, name, title)
    header_index, header = headers[title]
    has_header = not is_data_row(header, expected_names)
    data_rows = cells[header_index + has_header :]
    frame = pl.LazyFrame(
        {str(j): _convert_cells([row[j] for row in data_rows]) for j in range(len(header))}
    )
    return InputTable(
        name,
        frame,
        header if has_header else None,
        first_row=header_index + has_header + 1,
        keep_rows=options.keep_rows,
    )


def _list_sheets(workbook: CalamineWorkbook, name: str, options: ReadOptions) -> list[str]:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    titles = [sheet.name for sheet in sheets]
    if options.sheet is not None:
        if options.sheet not in titles:
            raise ValueError(
                f"{name} has no sheet {quote_value(options.sheet)}. "
                f"Its sheets are {format_list(titles)}."
            )
        return [options.sheet]
    if hidden := [sheet.name for sheet in sheets if sheet.visible != SheetVisibleEnum.Visible]:
        print_note(f"Skipped the hidden sheet {format_list(hidden)}. Pass --sheet to read it.")
    return [title for title in titles if title not in hidden]


def _select_sheet(
    name: str, headers: dict[str, tuple[int, Row]], expected_names: Collection[str]
) -> str:
    if not headers:
        raise ValueError(f"{name} is empty.")
    counts = {sheet: count_matches(row, expected_names) for sheet, (_, row) in headers.items()}
    selected, *tied = (sheet for sheet in counts if counts[sheet] == max(counts.values()))
    if tied:
        print_note(
            f"Reading sheet {quote_value(selected)}, not {format_list(tied)}. "
            "Pass --sheet to select another."
        )
    return selected


def _check_formulas(content: io.BytesIO, name: str, title: str) -> None:
    """Raise ValueError if an xlsx sheet has a formula without a stored value."""
    try:
        with zipfile.ZipFile(content) as archive:
            sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
            attributes = next(sheet.attrib for sheet in sheets if sheet.get("name") == title)
            link = next(value for key, value in attributes.items() if key.endswith("}id"))
            relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            target = next(x.attrib["Target"] for x in relationships if x.get("Id") == link)
            xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    except (zipfile.BadZipFile, KeyError, StopIteration):
        return  # The other formats are written by spreadsheets, which store the values.
    if b"<f" in xml and (match := _UNCALCULATED_CELL.search(xml)):
        raise ValueError(
            f"Cell {match[1].decode()} of sheet {quote_value(title)} in {name} has a formula "
            "without a stored value. Open the workbook in a spreadsheet program and save it."
        )


def _convert_cells(cells: Sequence[object]) -> pl.Series:
    """Return a typed column. Empty cells and errors such as #NAME? arrive as empty strings."""
    values = [None if cell == "" else cell for cell in cells]
    types = {*map(type, values)} - {type(None)}
    if dt.date in types and types <= {dt.date, dt.datetime}:
        values = [dt.datetime.combine(x, dt.time()) if type(x) is dt.date else x for x in values]
    if (dtype := next((dtype for allowed, dtype in _DTYPES if types <= allowed), None)) is not None:
        return pl.Series(values, dtype=dtype)
    return pl.Series([_format_cell(cell) or None for cell in cells], dtype=pl.String)


def _format_cell(cell: object) -> str:
    if isinstance(cell, dt.timedelta):
        return f"{'-' * (cell.days < 0)}PT{abs(cell).total_seconds():f}S"
    if isinstance(cell, bool):
        return str(cell).lower()
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
