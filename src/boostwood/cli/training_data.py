"""The rows that `train` and `compare` fit: features, target and the columns with other roles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from boostwood.cli.job import JobOptions
from boostwood.cli.predictions import Output, encode_labels, find_positive_index
from boostwood.cli.ranking import encode_group_column
from boostwood.cli.readers.column_format import VERBATIM_TEXT
from boostwood.cli.readers.column_reader import ColumnReader
from boostwood.cli.readers.files import open_table
from boostwood.cli.readers.header import casefold_name, normalize_name
from boostwood.cli.readers.options import ReadOptions, TaskName
from boostwood.cli.readers.table import ROW_NUMBER
from boostwood.cli.roles import check_role_column, convert_exposure
from boostwood.cli.scoring import LabeledOutput
from boostwood.cli.series import strip_name
from boostwood.cli.survival import join_events
from boostwood.cli.terminal import quote_value
from boostwood.cli.training_file import TrainingFile, find_labeled_rows, read_training_file
from boostwood.data.survival_target import decode_survival_target


@dataclass(frozen=True)
class TrainingData:
    """Labeled rows of positive weight. `features` includes the offset and time columns."""

    features: pl.DataFrame
    target: pl.Series
    options: JobOptions  # With the file's spelling of the column names and the positive class.
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None  # The group index of each row.

    @property
    def y(self) -> pl.Series | tuple[np.ndarray, np.ndarray]:
        """The target as `fit` takes it. With `--event`, `target` holds signed times."""
        if self.options.event is None:
            return self.target
        return decode_survival_target(self.target.to_numpy())

    def select_rows(self, rows: np.ndarray) -> "TrainingData":
        """Return the rows with the indices `rows`."""
        weights, groups = (x if x is None else x[rows] for x in (self.weights, self.groups))
        return TrainingData(self.features[rows], self.target[rows], self.options, weights, groups)

    def label_output(self, output: Output, rows: np.ndarray | None = None) -> LabeledOutput:
        """Attach the true values to `output`, which is for `rows` or by default for all rows."""
        rows = np.arange(len(self.target)) if rows is None else rows
        weights = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        name, y_true = self.options.offset_column, output.encode_target(self.target[rows])
        offsets = None if name is None else self.features[name].to_numpy()[rows]
        groups = None if self.groups is None else self.groups[rows]
        return LabeledOutput(self.target.name, output, y_true, weights, offsets, groups)


def read_training_data(
    path: Path,
    target: str,
    task: TaskName | None,
    drop: Sequence[str],
    read_options: ReadOptions,
    options: JobOptions,
) -> tuple[TrainingFile, TrainingData]:
    """Read `path`, and separate the columns that `options` names from the features."""
    if task == TaskName.ranking and options.group is None:
        raise ValueError("Ranking requires --group: the column that holds each row's query.")
    if (task == TaskName.survival) != (options.event is not None):
        raise ValueError("--task survival requires --event, and no other task accepts it.")
    roles, keys = options.role_columns, {casefold_name(target): "--target"}
    for role, name in roles.items():
        other = keys.setdefault(casefold_name(name), f"--{role}")
        if other != f"--{role}" and {other, role} != {"--weight", "exposure"}:
            raise ValueError(f"Column {quote_value(name)} cannot be both {other} and --{role}.")
    if "--time" in (keys.get(casefold_name(name)) for name in drop):
        raise ValueError("The --time column is a feature, so --drop cannot exclude it.")
    drop = [name for name in drop if keys.get(casefold_name(name), "--target") == "--target"]
    file = read_training_file(path, target, task, drop, read_options, list(roles.values()))
    names = {role: match_name(name, file.features.columns) for role, name in roles.items()}
    options = replace(options, **names)  # type: ignore[arg-type]
    if options.event is None and (options.positive is not None or options.threshold is not None):
        classes = strip_name(file.target).unique().sort()
        index = find_positive_index(
            classes if file.task == TaskName.classification else file.task, options
        )
        options = replace(options, positive=str(classes[index]))
    return file, _split_roles(file.features, file.target, file.row_numbers, options, str(path))


def match_name(name: str, names: Sequence[str]) -> str:
    """Return the one of `names` that an option's `name` refers to."""
    if normalize_name(name) in names:
        return normalize_name(name)
    if matches := [other for other in names if casefold_name(other) == casefold_name(name)]:
        return matches[0]
    raise ValueError(f"Column {quote_value(name)} has no values.")


def _split_roles(
    frame: pl.DataFrame,
    target: pl.Series,
    row_numbers: pl.Series,
    options: JobOptions,
    file_name: str,
) -> TrainingData:
    for role, name in options.role_columns.items():
        if role == "event":
            target = join_events(target, frame[name], options.positive, row_numbers, file_name)
        else:
            check_role_column(role, frame[name], row_numbers, file_name)
    weights = groups = None
    if options.weight is not None:
        weights = frame[options.weight].cast(pl.Float64).to_numpy()
    if options.group is not None:
        groups = encode_group_column(frame[options.group])
    excluded = {options.weight, options.group, options.event} - {options.exposure, None}
    features = convert_exposure(
        frame[[x for x in frame.columns if x not in excluded]] if excluded else frame, options
    )
    if not set(features.columns) - {options.offset_column}:
        raise ValueError(f"{file_name} has no feature columns besides those that options name.")
    data = TrainingData(features, target, options, weights, groups)
    if weights is None or weights.all():
        return data
    if not weights.any():
        raise ValueError(f"Every --weight in column {quote_value(options.weight)} is 0.")
    return data.select_rows(np.flatnonzero(weights))


def read_validation_data(
    path: Path, file: TrainingFile, data: TrainingData, read_options: ReadOptions
) -> TrainingData:
    """Read the `--validation` file in the formats of the training `file`."""
    options, target_name = replace(data.options, group=None), data.target.name
    formats = {k: v for k, v in file.file_format["columns"].items() if k != data.options.group}
    if file.task == TaskName.ranking:
        options, formats[str(data.options.group)] = data.options, VERBATIM_TEXT
    encoding = file.file_format.get("encoding")
    read_options = replace(read_options, keep=(), date=(), training_encoding=encoding)
    with open_table(path, list(formats), read_options) as table:
        reader = ColumnReader(table, formats, read_options, file.file_format["separator"])
        raw_frame = table.read_rows(table.header.keys() - reader.find_numeric_keys())
        frame = reader.parse_batch(raw_frame)
    is_labeled = find_labeled_rows(frame[target_name], raw_frame[ROW_NUMBER])
    frame, row_numbers = frame.filter(is_labeled), raw_frame[ROW_NUMBER].filter(is_labeled)
    target = frame[target_name]
    if file.task == TaskName.classification:
        indices = encode_labels(target, classes := strip_name(data.target).unique())
        if (indices < 0).any():
            index = int(indices.argmin())
            raise ValueError(
                f"Row {row_numbers[index]} of {path} has the label {quote_value(target[index])}, "
                "which the training file does not have."
            )
        target = classes[indices].alias(target_name)
    frame.drop_in_place(target_name)
    return _split_roles(frame, target, row_numbers, options, str(path))
