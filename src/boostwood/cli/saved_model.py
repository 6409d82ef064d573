"""A loaded model, and the parsing of input files in the format of its training data."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeGuard

import numpy as np
import polars as pl
from sklearn.base import is_outlier_detector

import boostwood
from boostwood.cli.job import STORED_KEY, JobOptions, ModelOptions
from boostwood.cli.predictions import Output, get_target_classes, has_intervals, predict_outputs
from boostwood.cli.ranking import get_ndcg_params
from boostwood.cli.readers.column_format import (
    VERBATIM_TEXT,
    ColumnFormat,
    ColumnKind,
    FileFormat,
    is_column_format,
)
from boostwood.cli.readers.column_reader import ColumnReader
from boostwood.cli.readers.files import open_table
from boostwood.cli.readers.options import DateOrder, ReadOptions
from boostwood.cli.readers.table import InputTable
from boostwood.cli.readers.unparsed_column import normalize_text
from boostwood.cli.roles import check_role_column, convert_exposure
from boostwood.cli.series import strip_name
from boostwood.cli.terminal import format_count, print_note, quote_value
from boostwood.data.columns import Column
from boostwood.data.exact_columns import HashedColumn
from boostwood.data.scalars import MISSING_MARKERS
from boostwood.estimators.base import Estimator

# For each column name: the number of rows with an unknown category, and an example.
type UnknownCategories = dict[str, tuple[int, str]]

_KINDS: dict[str, ColumnKind] = {"number": "number", "datetime": "date", "duration": "duration"}
_DATE_ORDERS: dict[str | None, DateOrder] = {
    "dmy": DateOrder.day_first,
    "mdy": DateOrder.month_first,
}
_BOOLEAN_DIGITS = dict.fromkeys(("False", "false", "FALSE"), "0")
_BOOLEAN_DIGITS |= dict.fromkeys(("True", "true", "TRUE"), "1")


class BatchPrediction(NamedTuple):
    features: pl.DataFrame  # The estimator's input.
    outputs: list[Output]
    offsets: np.ndarray | None


class SavedModel:
    """The estimator in a model file, with the column formats of its training file.

    A model that was saved from Python has no column formats, so they are inferred from its schema.
    """

    def __init__(self, options: ModelOptions) -> None:
        self.path = path = options.path
        self.estimator: Estimator = boostwood.load(path)
        schema = self.estimator.schema_
        file_format: object = schema.column_formats
        if not _is_file_format(file_format):
            raise ValueError(f"{path} has column formats that this version does not support.")
        self._file_format, self._columns = file_format, schema.columns
        # Empty for a model that was fitted on an array, until `create_reader` reads a header.
        self.feature_names = list(schema.names or ())
        self.unknown_categories: UnknownCategories = {}
        if (job := JobOptions.from_document(schema.column_formats.get(STORED_KEY, {}))) is None:
            raise ValueError(f"{path} has training options that this version does not support.")
        self.job, self._coverage = job.apply_overrides(options.overrides), options.coverage
        self._offset_index: int | None = vars(self.estimator).get("offset_index_")
        if job.exposure is not None and self._offset_index is not None and self.feature_names:
            self.feature_names[self._offset_index] = job.exposure
        self._horizons, self._is_survival = (
            options.horizons,
            "survival_curves_" in vars(self.estimator),
        )
        self.has_weight_override = options.overrides.weight is not None
        self._check_options(options)

    def _check_options(self, options: ModelOptions) -> None:
        takes_offset = vars(self.estimator).get("has_offset_", False)
        if options.overrides.offset is not None and not takes_offset:
            raise ValueError("--offset is only for a model that was fitted with fit(offset=...).")
        if takes_offset and self.job.offset is None:
            print_note("The model was fitted with an offset. Without --offset COLUMN, it is 0.")
        if options.overrides.group is not None and get_ndcg_params(self.estimator) is None:
            raise ValueError("--group requires a model trained with --task ranking.")
        if (options.overrides.event is not None or options.horizons) and not self._is_survival:
            raise ValueError("--event and --horizon require a survival model.")
        if invalid := [x for x in options.horizons if not 0 <= x < math.inf]:
            raise ValueError(f"--horizon must be finite and non-negative, not {invalid[0]:g}.")
        if options.coverage is not None and not has_intervals(self.estimator):
            raise ValueError("--coverage requires a model trained with --set intervals=true.")

    def resolve_query_column(self) -> str | None:
        """Return the name of the column of a ranker's queries, or None for any other model."""
        if get_ndcg_params(self.estimator) is None:
            return None
        if self.job.group is None:
            raise ValueError(f"{self.path} does not store the name of its queries. Pass --group.")
        return self.job.group

    def resolve_targets(self, targets: Sequence[str]) -> list[str]:
        """Return `targets`, or by default the name of the training file's target column."""
        if is_outlier_detector(self.estimator) and not targets:
            raise ValueError(f"{self.path} detects anomalies. Pass their labels as --target.")
        if self._is_survival and self.job.event is None:
            raise ValueError(f"{self.path} does not store the name of its events. Pass --event.")
        if len(set(targets)) < len(targets):
            raise ValueError("--target names the same column twice.")
        if targets:
            return list(targets)
        if (target := self._file_format.get("target")) is None:
            raise ValueError(f"{self.path} does not store the name of its target. Pass --target.")
        return [target]

    def open_table(
        self, path: Path, options: ReadOptions, targets: Sequence[str] = ()
    ) -> AbstractContextManager[InputTable]:
        """Open an input file that has the model's input columns, and `targets`."""
        options = replace(options, training_encoding=self._file_format.get("encoding"))
        return open_table(path, [*self.feature_names, *targets], options)

    def create_reader(
        self,
        table: InputTable,
        options: ReadOptions,
        targets: Sequence[str] = (),
        weight: str | None = None,
        query: str | None = None,
    ) -> ColumnReader:
        """Return a reader of the model's input columns, and of those that the arguments name."""
        numeric_names = [name for name in (weight, self.job.offset) if name is not None]
        event = self.job.event if targets else None
        self.feature_names = self.feature_names or self._match_by_position(
            table, [*targets, *numeric_names, *filter(None, [query, event])]
        )
        stored_formats = self._file_format.get("columns", {})
        formats = {
            name: stored_formats.get(name) or _infer_feature_format(column)
            for name, column in zip(self.feature_names, self._columns, strict=True)
        }
        for name in numeric_names:
            formats.setdefault(name, stored_formats.get(name) or {"kind": "number"})
        if event is not None:
            formats.setdefault(event, stored_formats.get(event) or {"kind": "text"})
        if query is not None:
            formats.setdefault(query, VERBATIM_TEXT)
        for index, target in enumerate(targets):
            if table.get_key(target) in map(table.get_key, self.feature_names):
                raise ValueError(f"--target {quote_value(target)} is a feature of the model.")
            stored_format = stored_formats.get(self._file_format.get("target", ""))
            formats[target] = stored_format or self._infer_target_format(index)
        missing = (*self._file_format.get("missing", ()), *options.missing)
        options = replace(options, missing=missing)
        return ColumnReader(table, formats, options, self._file_format.get("separator"))

    def _match_by_position(self, table: InputTable, other_names: Sequence[str]) -> list[str]:
        other_keys = {*map(table.get_key, other_names)}
        names = [name for key, name in table.header.items() if name and key not in other_keys]
        if len(names) != len(self._columns):
            raise ValueError(
                "The model was trained without column names, so it requires exactly "
                f"{format_count(len(self._columns), 'column')} in training order, "
                f"but {table.name} has {len(names)}."
            )
        return names

    def _infer_target_format(self, index: int) -> ColumnFormat:
        if is_outlier_detector(self.estimator):
            return {"kind": "text"}
        if not (target_classes := get_target_classes(self.estimator)):
            return {"kind": "number"}
        return _infer_category_format(target_classes[index % len(target_classes)].to_list())

    def predict_frame(
        self, frame: pl.DataFrame, row_numbers: pl.Series, file_name: str
    ) -> BatchPrediction:
        """Predict the rows of a parsed batch."""
        index, offsets = self._offset_index, None
        if name := self.job.offset if index is None else self.feature_names[index]:
            role = "offset" if self.job.exposure is None else "exposure"
            check_role_column(role, frame[name], row_numbers, file_name)
            offsets = frame[name].cast(pl.Float64).to_numpy()
            offsets = offsets if role == "offset" else np.log(offsets)
        features = convert_exposure(self.select_features(frame), self.job)
        argument = None
        if vars(self.estimator).get("has_offset_"):
            argument = np.zeros(frame.height) if offsets is None else offsets
        outputs = predict_outputs(self.estimator, features, self.job, self._coverage, argument)
        outputs = [replace(output, horizons=self._horizons) for output in outputs]
        return BatchPrediction(features, outputs, offsets)

    def select_features(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the estimator's input from a parsed batch, and count its unknown categories."""
        pairs = zip(self.feature_names, self._columns, strict=True)
        return pl.DataFrame([self._match_categories(frame[name], column) for name, column in pairs])

    def _match_categories(self, values: pl.Series, column: Column) -> pl.Series:
        """Map normalized `values` to the model's categories, which may not be normalized."""
        if values.dtype != pl.String or not column.levels:
            return values
        name, values = values.name, strip_name(values)
        categories = pl.Series([str(category) for category in column.levels])
        if isinstance(column, HashedColumn):  # CatBoost hashes a boolean as "0" or "1".
            has_digits = {"0", "1"} & {*categories} and not _BOOLEAN_DIGITS.keys() & {*categories}
            return (values.replace(_BOOLEAN_DIGITS) if has_digits else values).alias(name)
        if not (normalized := normalize_text(categories)).equals(categories):
            is_changed = ~normalized.is_in(categories.implode()) & normalized.is_first_distinct()
            values = values.replace(normalized.filter(is_changed), categories.filter(is_changed))
        unknown = values.filter(~values.is_in(categories.implode()))
        matched = [
            value for value in unknown.unique() if not math.isnan(column.match_category(value))
        ]
        if len(unknown := unknown.filter(~unknown.is_in(matched))):
            self.add_unknown_categories({name: (len(unknown), unknown[0])})
        return values.alias(name)

    def add_unknown_categories(self, counts: UnknownCategories) -> None:
        """Add `counts` to `unknown_categories`, and retain the first example of each column."""
        for name, (n_rows, example) in counts.items():
            previous_count, example = self.unknown_categories.get(name, (0, example))
            self.unknown_categories[name] = previous_count + n_rows, example

    def report_unknown_categories(self) -> None:
        """Print a note for each column that had unknown categories."""
        # In a pruned column, a new category is indistinguishable from one that no split uses.
        pruned = {self.feature_names[j] for j in vars(self.estimator).get("pruned_columns_", ())}
        # Text features are also computed for new values.
        extracted = {self.feature_names[x.column] for x in self.estimator.schema_.extractors}
        for name, (n_rows, example) in self.unknown_categories.items():
            if name not in pruned | extracted:
                print_note(
                    f"Column {quote_value(name)} has an unknown category, such as "
                    f"{quote_value(example)}, in {format_count(n_rows, 'row')}. "
                    "It is treated as a missing value."
                )


def _is_file_format(value: object) -> TypeGuard[FileFormat]:
    return (
        isinstance(value, dict)
        and all(isinstance(value.get(key, ""), str) for key in ("target", "encoding"))
        and isinstance(markers := value.get("missing", []), list)
        and all(isinstance(marker, str) for marker in markers)
        and isinstance(columns := value.get("columns", {}), dict)
        and all(map(is_column_format, columns.values()))
    )


def _infer_feature_format(column: Column) -> ColumnFormat:
    if isinstance(column, HashedColumn):
        return {"kind": "text", "exact": True}
    if column.is_all_missing:
        return {"kind": "text"}
    if column.kind == "category":
        return _infer_category_format(column.levels)
    if style := _DATE_ORDERS.get(column.date_order):
        return {"kind": "date", "style": str(style)}
    return {"kind": _KINDS[column.kind]}


def _infer_category_format(categories: Sequence[object]) -> ColumnFormat:
    if categories and all(isinstance(category, bool) for category in categories):
        return {"kind": "boolean"}
    if categories and all(isinstance(category, int | float) for category in categories):
        return {"kind": "number"}
    # If "?" or "NA" was a category in training, it must not be parsed as a missing value.
    strings = normalize_text(pl.Series([*map(str, categories)], dtype=pl.String))
    return {"kind": "text", "verbatim": strings.str.to_lowercase().is_in(MISSING_MARKERS).any()}
