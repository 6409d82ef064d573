"""Detecting and parsing text columns that contain numbers."""

import math
import re
from collections.abc import Sequence

import numpy as np

from boostwood.data.date_text import find_unparsed_date
from boostwood.data.scalars import CategoryText, convert_scalar, is_missing_marker, parse_number
from boostwood.data.series import is_exact
from boostwood.data.types import Array

# Digit strings that are identifiers: they have leading zeros, or exceed 64 bits.
_CODE = re.compile(r"\s*[+-]?(0\d+|\d{20,})\s*")
_CODE_LINE = re.compile(r"\n[^\S\n]*[+-]?0\d+[^\S\n]*(?=\n)")
_FORMATTED_NUMBER = re.compile(r"\s*[-+(]?[$€£¥₹]? ?-?(\d[\d,.' ]*|\.\d+) ?[$€£¥₹%)]?\s*")
_MIN_VALUES_TO_WARN = 20
_SAMPLE_SIZE = 1000


def parse_floats(cells: Sequence[object], allow_codes: bool) -> Array | None:
    """Parse `cells` in bulk, if each is a missing-value marker or a string that a float holds.

    Otherwise return None, which only means that the cells must be parsed individually.
    """
    if not cells or type(cells[0]) is not str:
        return None
    texts = [cell for cell in cells if type(cell) is str]
    numbers = []
    for text in texts:
        try:
            numbers.append(float(text))
        except ValueError:
            if not is_missing_marker(text):
                return None
            numbers.append(math.nan)
    floats, lines = np.array(numbers), "\n".join(["", *texts, ""])
    # Unlike `parse_number`, `float` accepts underscores.
    if len(texts) < len(cells) or "_" in lines or not is_exact(floats) or np.isnan(floats).all():
        return None
    return floats if allow_codes or not _CODE_LINE.search(lines) else None


def parse_numeric_cells(cells: Sequence[object]) -> list[int | float | None] | None:
    """Return each cell's number, with None for a missing value.

    Return None if any cell is an identifier or is not numeric, or if all cells are missing.
    """
    numbers: list[int | float | None] = []
    for cell in cells:
        if type(cell) is CategoryText:
            return None
        value = cell if type(cell) is str else convert_scalar(cell)
        if isinstance(value, str):
            number = parse_number(value)
            if number is None:
                if not is_missing_marker(value):
                    return None
            elif type(number) is bool or _CODE.fullmatch(value):
                return None
            numbers.append(number)
        elif value is None or isinstance(value, int | float):
            numbers.append(value)
        else:
            return None
    return numbers if any(number is not None and number == number for number in numbers) else None


def find_unparsed_value(cells: Sequence[object]) -> str | None:
    """Return a cell that fails to parse, if 90% of the cells look like numbers, or like dates."""
    return find_unparsed_date(cells) or _find_unparsed_number(cells)


def _find_unparsed_number(cells: Sequence[object]) -> str | None:
    if len(cells) < _MIN_VALUES_TO_WARN:
        return None
    sample = [convert_scalar(cell) for cell in cells[:: len(cells) // _SAMPLE_SIZE + 1]]
    texts = [text for text in sample if isinstance(text, str)]
    n_other = sum(bool(_CODE.fullmatch(x) or not _FORMATTED_NUMBER.fullmatch(x)) for x in texts)
    if n_other > 0.1 * len(sample):
        return None
    for cell in cells:
        if type(cell) is str and parse_number(cell) is None and not is_missing_marker(cell):
            return cell
    return None
