"""Validation of output paths, and atomic writing of predictions."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import polars as pl

from boostwood.atomic import replace_atomically
from boostwood.cli.readers.files import WORKBOOK_SUFFIXES
from boostwood.cli.readers.parquet import PARQUET_SUFFIXES
from boostwood.cli.series import strip_name
from boostwood.cli.terminal import name_standard_output, print_lines

_FORMULA_PATTERN = r"(?s)^(\s*[=+\-@\uff1d\uff0b\uff0d\uff20].|[\t\r])"
_SIGNED_NUMBER_PATTERN = r"^\s*[-+][\d.,]+([eE][-+]?\d+)?%?\s*$"


def check_output_path(path: Path | None, inputs: Iterable[Path]) -> None:
    """Raise ValueError if `path` is not writable or is one of `inputs`. None is always valid."""
    if path is None:
        return
    if path.is_dir():
        raise ValueError(f"--output {path} is a directory. Pass a file name.")
    if path.is_file() and any(source.exists() and path.samefile(source) for source in inputs):
        raise ValueError(f"--output {path} is also an input file. Pass another file name.")
    if path.exists() and not os.access(path, os.W_OK):
        raise ValueError(f"Cannot write {path}: it is read-only.")
    if path.is_file() or not path.exists():
        try:
            tempfile.TemporaryFile(dir=Path(os.path.realpath(path)).parent).close()
        except OSError as error:
            cause = error.strerror if path.parent.exists() else "its directory does not exist"
            raise ValueError(f"Cannot write {path}: {cause}.") from None


def print_confirmation(path: Path | None, message: str) -> None:
    """Print `message` if the output `path` is a regular file. It could corrupt an output stream."""
    if path is not None and path.is_file() and not path.is_relative_to("/dev"):
        print_lines(message)


@contextmanager
def name_write_errors(path: Path) -> Iterator[None]:
    """Reraise an error in writing `path`, or its temporary file, with the name of `path`."""
    try:
        yield
    except BrokenPipeError:  # The reader has exited, as `head` does.
        raise
    except (OSError, pl.exceptions.PolarsError) as error:
        cause = (isinstance(error, OSError) and error.strerror) or str(error).partition("\n")[0]
        raise ValueError(f"Cannot write {path}: {cause}.") from None


def write_file(path: Path, content: bytes) -> None:
    """Replace `path` atomically."""
    with name_write_errors(path), replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_batches(batches: Iterable[pl.DataFrame], path: Path | None) -> int:
    """Write `batches` to `path`, or as CSV to standard output if None. Return the row count."""
    batches = _name_read_errors(batches)
    if path is None:
        with name_standard_output():
            return _write_csv(batches, sys.stdout.buffer, ",")
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES and suffix != ".xlsx":
        raise ValueError(f"Cannot write {path}: --output must be .csv, .tsv, .parquet or .xlsx.")
    with name_write_errors(path), replace_atomically(path) as temporary_path:
        if suffix in PARQUET_SUFFIXES:
            return _write_parquet(batches, temporary_path)
        if suffix == ".xlsx":
            from boostwood.cli.excel_output import write_workbook

            return write_workbook(batches, temporary_path)
        with temporary_path.open("wb") as file:
            return _write_csv(batches, file, "\t" if suffix == ".tsv" else ",")


def _name_read_errors(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Prevent an error in producing `batches` from being reported as a write error."""
    try:
        yield from batches
    except (OSError, pl.exceptions.PolarsError) as error:
        raise ValueError(f"Cannot predict: {error}") from error


def _write_csv(batches: Iterable[pl.DataFrame], file: IO[bytes], separator: str) -> int:
    n_rows = 0
    for index, batch in enumerate(batches):
        columns = zip(batch, _escape_formulas(pl.Series(batch.columns)), strict=True)
        frame = pl.DataFrame([_escape_formulas(column).alias(name) for column, name in columns])
        file.write(frame.write_csv(include_header=index == 0, separator=separator).encode())
        n_rows += batch.height
    file.flush()
    return n_rows


def _escape_formulas(column: pl.Series) -> pl.Series:
    """Prefix an apostrophe to strings that a spreadsheet would evaluate as formulas."""
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    text = pl.lit(strip_name(column).cast(pl.String))
    is_formula = text.str.contains(_FORMULA_PATTERN) & ~text.str.contains(_SIGNED_NUMBER_PATTERN)
    return pl.select(pl.when(is_formula).then("'" + text).otherwise(text)).to_series()


def _write_parquet(batches: Iterable[pl.DataFrame], path: Path) -> int:
    # Polars cannot append to a Parquet file, but it can stream many files into one. They are
    # written next to `path`, because the system's temporary directory may be backed by memory.
    with tempfile.TemporaryDirectory(prefix=".boostwood-", dir=path.parent) as directory:
        batch_paths, n_rows = [], 0
        for index, batch in enumerate(batches):
            batch_paths.append(Path(directory, f"{index}.parquet"))
            batch.write_parquet(batch_paths[-1], compression="lz4")
            n_rows += batch.height
        pl.scan_parquet(batch_paths, glob=False, hive_partitioning=False).sink_parquet(path)
    return n_rows
