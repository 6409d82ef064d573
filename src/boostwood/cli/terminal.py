"""Terminal output. Text from input files is never interpreted as markup or escape sequences."""

import io
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def escape_controls(text: str) -> str:
    """Replace the control characters in `text` by their backslash escapes."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)


@contextmanager
def name_standard_output() -> Iterator[None]:
    """Reraise an error in writing to standard output with that as its file name."""
    try:
        yield
    except OSError as error:
        sys.stdout = io.StringIO()  # Or Python would report the error again when it exits.
        raise OSError(error.errno, error.strerror, "Standard output") from None


def print_lines(*lines: str) -> None:
    """Print `lines` to standard output."""
    with name_standard_output():
        print(*map(escape_controls, lines), sep="\n", flush=True)


def print_note(text: str, prefix: str = "Note") -> None:
    """Print `text` to standard error, so that standard output can be piped."""
    print(f"{prefix}: {escape_controls(text)}", file=sys.stderr)


def print_table(
    rows: Iterable[Sequence[str]], header: Sequence[str] | None = None, n_text_columns: int = 1
) -> None:
    """Print `rows` with the first `n_text_columns` left-aligned and the others right-aligned."""
    table = [[*map(escape_controls, row)] for row in (*([header] if header else []), *rows)]
    widths = [max(map(measure_width, column)) for column in zip(*table, strict=True)]
    for row in table:
        paddings = (
            " " * (width - measure_width(cell)) for cell, width in zip(row, widths, strict=True)
        )
        pairs = enumerate(zip(row, paddings, strict=True))
        cells = (cell + pad if j < n_text_columns else pad + cell for j, (cell, pad) in pairs)
        print_lines(f"  {'  '.join(cells)}".rstrip())


def measure_width(text: str) -> int:
    """Return the number of terminal cells that `text` takes."""
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def show_spinner(text: str) -> AbstractContextManager[object]:
    """Return a context manager that shows a spinner if standard error is a terminal."""
    if not sys.stderr.isatty():
        return nullcontext()
    from rich.console import Console
    from rich.text import Text

    return Console(stderr=True).status(Text(escape_controls(text)))


def quote_value(value: object) -> str:
    """Return `value` in quotes, truncated to 60 characters."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def format_list(values: Sequence[object], limit: int = 12) -> str:
    """Return the first `limit` of `values`, quoted, followed by the number omitted."""
    suffix = f" and {len(values) - limit} more" if len(values) > limit else ""
    return ", ".join(map(quote_value, values[:limit])) + suffix


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or plural of `noun`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
