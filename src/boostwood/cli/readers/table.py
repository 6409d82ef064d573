"""An open input file: its header and its unparsed rows."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from functools import cached_property, partial

import polars as pl

from boostwood.cli.readers import non_data_rows
from boostwood.cli.readers.dates import get_time_zone
from boostwood.cli.readers.header import Row, casefold_name, normalize_name
from boostwood.cli.terminal import format_count, format_list, print_note, quote_value

ROW_NUMBER = non_data_rows.ROW_NUMBER
KEEP_ROWS_HINT = "With --keep-rows, such rows are data."
FIELD_COUNT_HINT = "Quote values that contain the separator, or pass --separator."

_BATCH_CELLS = 4_000_000
_MAX_BATCH_COLUMNS = 4000  # Each batch has a fixed cost per column, so it needs enough rows.


class InputTable:
    """The header and the unparsed rows of an input file, which messages refer to as `name`.

    A header can have duplicate or empty names, so the columns of `frame` and of returned frames
    are named by key: the column index as a string. `get_key` maps a column name to its key.
    `header` is None if the file has none. `is_typed` is true for a format that stores column
    types, in which every row is a record. `scan_typed` returns a faster form of `frame`, in which
    numeric columns other than the given keys are parsed. Collecting it may raise a Polars error.
    """

    def __init__(
        self,
        name: str,
        frame: pl.LazyFrame,
        header: Row | None,
        *,
        first_row: int,
        separator: str | None = None,
        legacy_encoding: str | None = None,
        is_typed: bool = False,
        keep_rows: bool = False,
        scan_typed: Callable[[Collection[str]], pl.LazyFrame] | None = None,
    ) -> None:
        self.name, self.separator, self.is_typed = name, separator, is_typed
        self.legacy_encoding = legacy_encoding  # of a text file that is not Unicode
        self._frame, self._first_row, self._scan_typed = frame, first_row, scan_typed
        self._keep_rows = keep_rows or is_typed
        self._notes: set[str] = set()
        if header is None:
            header = [f"column {index + 1}" for index in range(len(frame.collect_schema()))]
            self.print_note(
                f"{name} has no header row, because row {first_row} has numbers. "
                "Its columns are named by position."
            )
        self.header = {str(index): normalize_name(cell) for index, cell in enumerate(header)}
        self._keys_by_name = self._group_keys(str)

    def print_note(self, text: str) -> None:
        """Print a note, unless it was printed for an earlier batch."""
        if text not in self._notes:
            self._notes.add(text)
            print_note(text)

    def get_name(self, key: str) -> str:
        """Return the name of a column. One without a name in the header is named by position."""
        return self.header[key] or f"column {int(key) + 1}"

    def get_key(self, name: str) -> str:
        """Return the key of the column `name`, which must be unique."""
        keys = self.find_keys(name)
        if len(keys) > 1:
            raise ValueError(f"{self.name} has {len(keys)} columns named {quote_value(name)}.")
        return keys[0]

    def find_keys(self, name: str) -> list[str]:
        """Return the keys of the columns that match `name` exactly, or else by `casefold_name`."""
        keys = self._keys_by_name.get(normalize_name(name))
        if keys := keys or self._keys_by_casefolded_name.get(casefold_name(name)):
            return keys
        names = [title for title in self.header.values() if title]
        hint = f"Its columns are {format_list(names)}."
        if self.separator:
            hint += f" If the separator is not {self.separator!r}, pass --separator."
        if similar_names := get_close_matches(name, names, n=1, cutoff=0.75):
            hint = f"Did you mean {quote_value(similar_names[0])}?"
        raise ValueError(f"{self.name} has no column {quote_value(name)}. {hint}")

    @cached_property
    def _keys_by_casefolded_name(self) -> dict[str, list[str]]:
        return self._group_keys(casefold_name)

    def _group_keys(self, convert_name: Callable[[str], str]) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for key in self.header:
            groups[convert_name(self.get_name(key))].append(key)
        return groups

    def read_rows(self, text_keys: Collection[str] = ()) -> pl.DataFrame:
        """Return all records. Numeric columns other than `text_keys` may be already parsed."""
        frame = None
        if self._scan_typed:
            with suppress(pl.exceptions.ComputeError):
                frame = self._scan_typed(text_keys).collect()
        with translate_polars_errors(self.name):
            frame = self._frame.collect() if frame is None else frame
        frames = [frame.with_row_index(ROW_NUMBER, self._first_row)]
        [frame] = self._select_records(lambda: frames)
        return frame

    def iterate_batches(self, numeric_keys: Collection[str] = ()) -> Iterator[pl.DataFrame]:
        """Yield the records in batches of bounded size. `numeric_keys` may be already parsed."""
        return self._select_records(partial(self._read_batches, numeric_keys))

    def _read_batches(self, numeric_keys: Collection[str]) -> Iterator[pl.DataFrame]:
        n_rows = 0
        with translate_polars_errors(self.name):
            if self._scan_typed and numeric_keys:
                with suppress(pl.exceptions.ComputeError):
                    frame = self._scan_typed(self.header.keys() - numeric_keys)
                    for batch in self._collect_batches(frame):
                        yield batch
                        n_rows += batch.height
                    return
            for batch in self._collect_batches(self._frame):  # It resumes after a parsing error.
                if n_rows < batch.height:
                    yield batch.slice(n_rows) if n_rows else batch
                n_rows = max(n_rows - batch.height, 0)

    def _collect_batches(self, frame: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        batch_size = max(1, _BATCH_CELLS // min(len(self.header), _MAX_BATCH_COLUMNS))
        first_row = self._first_row
        for batch in frame.collect_batches(chunk_size=batch_size):
            if self.is_typed:
                # Polars cannot write a zone such as +05:30, which `predict --keep` would copy.
                aware = [c for c in batch if (get_time_zone(c) or "").startswith(("+", "-"))]
                batch = batch.with_columns(c.dt.convert_time_zone("UTC") for c in aware)
            yield batch.with_row_index(ROW_NUMBER, first_row)
            first_row += batch.height

    def _select_records(
        self, read_batches: Callable[[], Iterable[pl.DataFrame]]
    ) -> Iterator[pl.DataFrame]:
        """Yield the batches without the rows that are not data, and print notes about those."""
        header_rows: list[int] = []
        n_rows = last_row = 0
        batches = self._filter_rows(read_batches(), header_rows)
        for frame, next_frame in itertools.pairwise(itertools.chain(batches, [None])):
            assert frame is not None
            is_first, n_rows, last_row = not n_rows, n_rows + frame.height, frame[ROW_NUMBER][-1]
            if not self._keep_rows:
                frame = self._trim_rows(frame, is_first, next_frame is None, read_batches)
            if frame.height:
                yield frame
        if not n_rows:
            raise ValueError(f"{self.name} has a header but no rows.")
        if header_rows:
            self.print_note(
                f"Skipped {format_count(len(header_rows), 'repeated header')} in {self.name}, "
                f"starting at row {header_rows[0]}. {KEEP_ROWS_HINT}"
            )
        if (n_blank := last_row - self._first_row + 1 - n_rows - len(header_rows)) > 0:
            self.print_note(f"Skipped {format_count(n_blank, 'blank row')} in {self.name}.")

    def _filter_rows(
        self, batches: Iterable[pl.DataFrame], header_rows: list[int]
    ) -> Iterator[pl.DataFrame]:
        """Drop blank rows and repeated headers, whose row numbers are added to `header_rows`."""
        for frame in batches:
            # In a typed or single-column file, a blank row is a record of missing values.
            if not self.is_typed and len(self.header) > 1:
                indices = non_data_rows.find_blank_rows(frame, self.header)
                if not self._keep_rows:
                    header_indices = non_data_rows.find_header_rows(frame, self.header)
                    header_rows += frame[ROW_NUMBER].gather(header_indices).to_list()
                    indices = pl.concat([indices, header_indices])
                frame = _remove_rows(frame, indices)
            if frame.height:
                yield frame

    def _trim_rows(
        self,
        frame: pl.DataFrame,
        is_first: bool,
        is_last: bool,
        read_batches: Callable[[], Iterable[pl.DataFrame]],
    ) -> pl.DataFrame:
        """Drop the units, totals and footnotes at the start or the end of the file."""
        keys = list(self.header)
        if is_first and len(keys) > 1 and non_data_rows.starts_with_units(frame, keys):
            frame = self._skip_rows(frame, [0], "units")
        if is_last:
            n_footnotes = non_data_rows.count_footnotes(frame, keys)
            frame = self._skip_rows(
                frame, range(frame.height - n_footnotes, frame.height), "footnotes"
            )
        if is_whole := is_first and is_last:
            frame = self._skip_rows(
                frame, non_data_rows.find_subtotal_rows(frame, keys), "subtotals"
            )
        for at_end in [True] * is_last + [False] * is_first:
            index = non_data_rows.find_totals_row(
                frame, at_end, keys, [frame].copy if is_whole else read_batches
            )
            if index is not None:
                return self._skip_rows(frame, [index], "totals")
        if is_last and (label := non_data_rows.find_total_label(frame, -1)):
            self.print_note(
                f"Row {frame[ROW_NUMBER][-1]} of {self.name} starts with {quote_value(label)}, but "
                "is read as data, because it has no column sums. Delete it if it is a totals row."
            )
        return frame

    def _skip_rows(self, frame: pl.DataFrame, indices: Sequence[int], content: str) -> pl.DataFrame:
        if not indices:
            return frame
        self.print_note(
            f"Skipped {format_count(len(indices), 'row')} of {content} in {self.name}, starting at "
            f"row {frame[ROW_NUMBER][indices[0]]}. {KEEP_ROWS_HINT}"
        )
        return _remove_rows(frame, pl.Series(indices, dtype=pl.UInt32))


def _remove_rows(frame: pl.DataFrame, indices: pl.Series) -> pl.DataFrame:
    return frame.filter(~pl.int_range(pl.len()).is_in(indices.implode())) if len(indices) else frame


@contextmanager
def translate_polars_errors(name: str) -> Iterator[None]:
    """Reraise Polars errors as ValueError, without their advice about Python arguments."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        if "more fields" in cause or "not specified in schema" in cause:
            cause = f"a row has more fields than the header. {FIELD_COUNT_HINT[:-1]}"
        elif "utf-8" in cause.lower():
            cause = "it contains invalid UTF-8. Pass --encoding, such as cp1252"
        raise ValueError(f"{name} cannot be read: {cause}.") from None
