"""Reader for a Parquet file, or for the Parquet files in a directory or a glob pattern."""

import glob
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from boostwood.cli.readers.table import InputTable, translate_polars_errors

PARQUET_SUFFIXES = {".parquet", ".pq"}

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def scan_parquet(path: Path, name: str, expected_names: Collection[str]) -> InputTable:
    """Scan the files at `path`, with the columns from `read_partition_columns`."""
    files = [path.absolute()] if path.is_file() else find_parquet_files(path)
    partition_columns, frames = read_partition_columns(files, path, expected_names), []
    with translate_polars_errors(name):
        for index, file in enumerate(files):
            frame = pl.scan_parquet(file, glob=False, hive_partitioning=False)
            for column in partition_columns:
                if column.name not in frame.collect_schema():
                    frame = frame.with_columns(pl.lit(column[index], pl.String).alias(column.name))
            frames.append(frame)
        frame = pl.concat(frames, how="diagonal_relaxed") if len(frames) > 1 else frames[0]
        header = frame.collect_schema().names()
        frame = frame.rename({column: str(index) for index, column in enumerate(header)})
    return InputTable(name, frame, header, first_row=1, is_typed=True)


def read_partition_columns(
    files: Sequence[Path], path: Path, expected_names: Collection[str] = ()
) -> list[pl.Series]:
    """Return a column of strings, with one per file, for each directory level such as `year=2024`.

    A level that is part of the input `path` is included only if it is in `expected_names`.
    """
    rows = [*map(get_partition_values, files)]
    excluded = get_partition_values(path).keys() - {*expected_names}
    names = dict.fromkeys(name for row in rows for name in row if name not in excluded)
    return [pl.Series(name, [row.get(name) for row in rows], pl.String) for name in names]


def get_partition_values(path: Path) -> dict[str, str | None]:
    """Return the column values in the Hive-style directory names of `path`."""
    pairs = (part.split("=", 1) for part in path.absolute().parts if "=" in part[1:])
    return {
        unquote(name): None if value == _NULL_PARTITION else unquote(value)
        for name, value in pairs
        if not glob.has_magic(value) and Path(value).suffix.lower() not in PARQUET_SUFFIXES
    }


def find_parquet_files(path: Path) -> list[Path]:
    """Return absolute paths in natural sort order, in which part 10 follows part 9."""
    if path.is_dir():
        paths = [file for file in path.rglob("*") if not _is_hidden(file.relative_to(path))]
    else:
        paths = [path] if path.exists() else [*map(Path, glob.glob(str(path), recursive=True))]
    files = [file for file in paths if file.suffix.lower() in PARQUET_SUFFIXES and file.is_file()]
    if not files:
        raise ValueError(f"No Parquet files match {path}. Only Parquet is read from several files.")
    return sorted((file.absolute() for file in files), key=_get_natural_sort_key)


def _is_hidden(file: Path) -> bool:
    """Return whether `file` is named like a writer's temporary or metadata file."""
    return any(part.startswith(("_", ".")) for part in file.parts)


def _get_natural_sort_key(file: Path) -> list[int | str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(file)))]
