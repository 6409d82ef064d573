"""Normalization of column names, and detection of the header row."""

import re
import unicodedata
from collections.abc import Collection, Sequence

type Row = Sequence[str]

HEADER_SEARCH_ROWS = 50
_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?\s*")
_POSSIBLE_SEPARATOR = re.compile(r'[;\t|"]|(?<!\d),|,(?!\d)')  # Not a decimal comma.
_NAME_SEPARATORS = re.compile(r"[\s_]+")


def normalize_name(name: str) -> str:
    """Return `name` in Unicode form NFC, without surrounding whitespace."""
    return unicodedata.normalize("NFC", name).strip()


def casefold_name(name: str) -> str:
    """Return a comparison key under which `Lead Time` equals `lead_time`."""
    return _NAME_SEPARATORS.sub("", unicodedata.normalize("NFKC", name).casefold())


def split_words(name: str) -> list[str]:
    """Return the lowercase words of a name such as `order_date` or `PassengerId`."""
    return re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def count_matches(row: Row, expected_names: Collection[str]) -> int:
    """Return the number of `expected_names` that occur in `row`."""
    if not (absent := set(expected_names).difference(row)):
        return len(set(expected_names))
    n_similar = len({*map(casefold_name, row)} & {*map(casefold_name, absent)})
    return len(set(expected_names)) - len(absent) + n_similar


def find_header(rows: Sequence[Row], expected_names: Collection[str]) -> int | None:
    """Return the index of the first row with the most `expected_names`, or None if all are blank.

    Ties go to a row that fills more than half of the table's width, which excludes title rows.
    """
    widths = [sum(map(bool, map(str.strip, row))) for row in rows[:HEADER_SEARCH_ROWS]]
    if not (max_width := max(widths, default=0)):
        return None
    scores = []
    for row, width in zip(rows, widths, strict=False):
        scores.append((count_matches(row, expected_names), 2 * width > max_width))
        if scores[-1] == (len(set(expected_names)), True):
            break
    return scores.index(max(scores))


def skip_title(text: str, expected_names: Collection[str]) -> str:
    """Return the start of a text file, whose separator is not yet known, from its header line."""
    lines = text.split("\n", HEADER_SEARCH_ROWS)
    rows = [_POSSIBLE_SEPARATOR.split(line) for line in lines[:HEADER_SEARCH_ROWS]]
    return "\n".join(lines[find_header(rows, expected_names) or 0 :])


def is_data_row(row: Row, expected_names: Collection[str]) -> bool:
    """Return whether the best header candidate `row` has numbers, so that there is no header."""
    if count_matches(row, expected_names):
        return False
    numbers = [cell.strip() for cell in row if _NUMBER.fullmatch(cell)]
    if len(row) > 2 and numbers == [*map(str, range(len(row)))]:  # The default names of pandas.
        return False
    return not all(re.fullmatch(r"(19|20)\d\d", number) for number in numbers)
