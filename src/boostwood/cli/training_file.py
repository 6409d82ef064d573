"""Reading of a training file into features, a target and a task."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl

from boostwood.cli.readers.column_format import VERBATIM_TEXT, ColumnFormat, FileFormat
from boostwood.cli.readers.column_reader import ColumnReader
from boostwood.cli.readers.feature_selection import select_feature_names
from boostwood.cli.readers.files import open_table
from boostwood.cli.readers.options import ReadOptions, TaskName
from boostwood.cli.readers.table import ROW_NUMBER
from boostwood.cli.readers.unparsed_column import normalize_text
from boostwood.cli.series import strip_name
from boostwood.cli.survival import convert_to_days
from boostwood.cli.terminal import format_count, format_list, print_note, quote_value
from boostwood.data.date_text import find_unparsed_date
from boostwood.data.inference import has_identifier_values
from boostwood.data.numeric_text import parse_numeric_cells
from boostwood.data.series import factorize_column, read_series

_MAX_INTEGER_CLASSES = 10
_MAX_INTEGER_CLASSES_STORED_AS_TEXT = 100


@dataclass(frozen=True)
class TrainingFile:
    """The parsed rows of a training file that have a target value."""

    features: pl.DataFrame
    target: pl.Series
    task: TaskName
    file_format: FileFormat
    row_numbers: pl.Series


class ParsedFile(NamedTuple):
    frame: pl.DataFrame  # The features, and the target if there is one.
    file_format: FileFormat
    row_numbers: pl.Series
    is_target_stored_as_text: bool


def read_training_file(
    path: Path,
    target: str,
    task: TaskName | None,
    drop: Sequence[str],
    options: ReadOptions,
    required: Sequence[str] = (),
) -> TrainingFile:
    """Read `path` without the columns in `drop`. If `task` is None, infer it from the target.

    The `required` columns are among the features even if they are identifiers.
    """
    file = read_columns(path, target, task, drop, options, required)
    y = file.frame.drop_in_place(file.file_format["target"])
    task = task or infer_task(y, file.is_target_stored_as_text)
    y = _convert_target(y, task)
    return TrainingFile(file.frame, y, task, file.file_format, file.row_numbers)


def read_columns(
    path: Path,
    target: str | None,
    task: TaskName | None,
    drop: Sequence[str],
    options: ReadOptions,
    required: Sequence[str],
) -> ParsedFile:
    """Parse the features and any `target`. The parameters are those of `read_training_file`."""
    kept_names = [*required, *options.keep, *options.text, *options.date]
    targets = [] if target is None else [target]
    with open_table(path, [*targets, *drop, *kept_names], options) as table:
        target_keys = {*map(table.get_key, targets)}
        targets = [*map(table.get_name, target_keys)]  # as the file spells it
        target = targets[0] if targets else None
        text_keys = {*map(table.get_key, options.text)}
        dropped_keys = {key for name in drop for key in table.find_keys(name)}
        raw_frame = table.read_rows(text_keys | dropped_keys)
        feature_names = select_feature_names(
            table, raw_frame, target_keys | dropped_keys, {*map(table.get_key, kept_names)}
        )
        if not feature_names:
            other = f"other than the target {quote_value(target)}" if targets else "to train on"
            raise ValueError(f"{path} has no column {other}.")
        formats: dict[str, ColumnFormat | None] = dict.fromkeys([*feature_names, *targets])
        for key in text_keys - dropped_keys:
            formats[table.get_name(key)] = VERBATIM_TEXT
        reader = ColumnReader(table, formats, options, target=target, task=task)
        frame = reader.parse_batch(raw_frame)
    file_format: FileFormat = {
        "separator": table.separator,
        "columns": reader.get_column_formats(),
        "missing": list(options.missing),
    }
    if table.legacy_encoding:
        file_format["encoding"] = table.legacy_encoding
    row_numbers = raw_frame[ROW_NUMBER]
    if target is not None:
        file_format["target"] = target
        if not (is_labeled := find_labeled_rows(frame[target], row_numbers)).all():
            frame, row_numbers = frame.filter(is_labeled), row_numbers.filter(is_labeled)
    texts = [frame[name] for name in formats if file_format["columns"][name]["kind"] == "text"]
    _report_similar_categories(texts)
    categories = [
        _cast_categories(strip_name(x), raw_frame[table.get_key(x.name)].dtype).alias(x.name)
        for x in texts
        if x.name != target
    ]
    frame = frame.with_columns(categories) if categories else frame
    is_text = table.is_typed and any(raw_frame[key].dtype == pl.String for key in target_keys)
    return ParsedFile(frame, file_format, row_numbers, is_text)


def _cast_categories(column: pl.Series, raw_dtype: pl.DataType) -> pl.Series:
    """Restore the order of an Enum, and prevent the estimator from parsing numbers and dates."""
    if isinstance(raw_dtype, pl.Enum):
        categories = pl.concat([normalize_text(raw_dtype.categories), column.drop_nulls().unique()])
        return column.cast(pl.Enum(categories.unique(maintain_order=True)))
    if find_unparsed_date(column.head(200).to_list()):
        return column.cast(pl.Categorical)
    # A prefix rejects most columns cheaply.
    if not all(cell is None or parse_numeric_cells([cell, "0"]) for cell in column.head(10)):
        return column
    if not parse_numeric_cells(column.unique().to_list()):
        return column
    # The estimator skips this step for a Categorical.
    if has_identifier_values(factorize_column(read_series(column))):
        column = column.set(column.is_unique(), None)
    return column.cast(pl.Categorical)


def find_labeled_rows(target: pl.Series, row_numbers: pl.Series) -> pl.Series:
    """Return a mask of the rows that have a target value, and print a note about the others."""
    name, target = quote_value(target.name), strip_name(target)
    if not (is_labeled := target.is_not_null()).any():
        raise ValueError(f"The target column {name} has only missing values.")
    if target.dtype.is_float() and len(infinite := row_numbers.filter(target.is_infinite())):
        raise ValueError(f"Row {infinite[0]} has an infinite value in the target column {name}.")
    if len(unlabeled := row_numbers.filter(~is_labeled)):
        rows = format_count(len(unlabeled), "row")
        print_note(f"Dropped {rows} with a missing {name}, starting at row {unlabeled[0]}.")
    return is_labeled


def infer_task(target: pl.Series, is_stored_as_text: bool) -> TaskName:
    """Return classification for labels, two values or a few repeated integers, else regression."""
    n_unique = target.n_unique()
    if target.dtype.is_numeric():
        limit = _MAX_INTEGER_CLASSES_STORED_AS_TEXT if is_stored_as_text else _MAX_INTEGER_CLASSES
        if n_unique > 2 and not (n_unique <= min(limit, len(target) // 2) and _is_integral(target)):
            return TaskName.regression
    elif n_unique > max(20, len(target) // 2):
        raise ValueError(
            f"The target {quote_value(target.name)} is not numeric, and has {n_unique:,} unique "
            f"values in {len(target):,} rows. If they are classes, pass --task classification."
        )
    return TaskName.classification


def _convert_target(target: pl.Series, task: TaskName) -> pl.Series:
    name = quote_value(target.name)
    if task == TaskName.survival:
        target = convert_to_days(target)
    if target.dtype.is_temporal():
        raise ValueError(f"The target {name} contains dates or times. Convert it to numbers.")
    if target.n_unique() == 1:
        raise ValueError(f"The target {name} is constant: every value is {quote_value(target[0])}.")
    if task != TaskName.classification:
        if not (target.dtype.is_numeric() or target.dtype == pl.Boolean):
            raise ValueError(
                f"{task.capitalize()} requires a numeric target, but {name} is parsed as text."
            )
        return target.cast(pl.Float64)
    if target.dtype.is_float():  # Classifiers reject non-integer labels as a continuous target.
        return target.cast(pl.Int64 if _is_integral(target) else pl.String)
    return target


def _is_integral(numbers: pl.Series) -> bool:
    numbers = strip_name(numbers)
    return numbers.dtype.is_integer() or bool(((numbers % 1 == 0) & (numbers.abs() < 2**53)).all())


def _report_similar_categories(columns: Iterable[pl.Series]) -> None:
    """Print a note about categories that differ only in case or a final period."""
    for column in columns:
        if column.head(5000).n_unique() > 1000:
            continue
        categories = strip_name(column).unique().drop_nulls().sort()
        keys = categories.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
        if len(duplicates := keys.filter(keys.is_duplicated())):
            similar = format_list(categories.filter(keys == duplicates[0]).to_list())
            print_note(f"Column {quote_value(column.name)} has {similar} as separate categories.")
