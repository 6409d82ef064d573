"""Selection of a reader by file suffix. Readers are imported late, for a short start-up time."""

import glob
import importlib
import lzma
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath

from boostwood.cli.readers.options import ReadOptions
from boostwood.cli.readers.parquet import PARQUET_SUFFIXES, scan_parquet
from boostwood.cli.readers.table import InputTable
from boostwood.cli.terminal import format_list

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}

_COMPRESSION_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}


@contextmanager
def open_table(
    path: Path, expected_names: Collection[str], options: ReadOptions
) -> Iterator[InputTable]:
    """Open an input file. `expected_names` are column names that identify its header row."""
    name, suffix = str(path), path.suffix.lower()
    if path.is_dir() or (not path.exists() and glob.has_magic(name)):
        yield scan_parquet(path, name, expected_names)
        return
    with tempfile.TemporaryDirectory(prefix="boostwood-") as temporary_directory:
        copy_path = Path(temporary_directory, "input")
        if suffix == ".zip" or suffix in _COMPRESSION_MODULES:
            path, suffix = copy_path, _decompress_file(path, copy_path).suffix.lower()
        elif not path.is_file():  # A pipe is copied, because the first rows are read repeatedly.
            with path.open("rb") as source, copy_path.open("wb") as destination:
                shutil.copyfileobj(source, destination)
            path = copy_path
        if suffix in PARQUET_SUFFIXES:
            yield scan_parquet(path, name, expected_names)
        elif suffix in WORKBOOK_SUFFIXES:
            from boostwood.cli.readers.workbook import scan_workbook

            yield scan_workbook(path, name, expected_names, options)
        else:
            from boostwood.cli.readers.delimited import scan_delimited

            yield scan_delimited(path, name, expected_names, options, Path(temporary_directory))


def _decompress_file(path: Path, output_path: Path) -> PurePath:
    """Write the content of `path` to `output_path`, and return its original file name."""
    from compression.zstd import ZstdError

    with path.open("rb") as file, output_path.open("wb") as destination:
        try:
            if module := _COMPRESSION_MODULES.get(path.suffix.lower()):
                member, source = path.stem, importlib.import_module(module).open(file)
            else:
                member = _select_member(archive := zipfile.ZipFile(file), path)
                source = archive.open(member)
            with source:
                shutil.copyfileobj(source, destination, 1 << 20)
        except (
            OSError,
            EOFError,
            RuntimeError,
            lzma.LZMAError,
            zipfile.BadZipFile,
            zlib.error,
            ZstdError,
        ) as error:
            raise ValueError(f"{path} cannot be decompressed: {error}.") from None
    return PurePath(member)


def _select_member(archive: zipfile.ZipFile, path: Path) -> str:
    names = [x for x in archive.namelist() if not (x.endswith("/") or x.startswith("__MACOSX"))]
    if len(names) != 1:
        raise ValueError(
            f"{path} must contain one file, but has {format_list(names) or 'none'}. "
            "Extract the file to read."
        )
    return names[0]
