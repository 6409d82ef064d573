"""The results of `train` and `evaluate`. Each function prints a part, and returns its JSON."""

import datetime
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from boostwood.cli.readers.column_format import ColumnFormat
from boostwood.cli.readers.formats import describe_format
from boostwood.cli.readers.options import TaskName
from boostwood.cli.scoring import (
    LabeledOutput,
    compute_scores,
    describe_output,
    format_score,
    get_metric,
)
from boostwood.cli.series import strip_name
from boostwood.cli.terminal import (
    format_count,
    format_list,
    print_lines,
    print_note,
    print_table,
    quote_value,
)
from boostwood.cli.training_data import TrainingData
from boostwood.cli.training_file import TrainingFile
from boostwood.estimators.base import Estimator

type Document = dict[str, object]

_MAX_COLUMNS, _MAX_IMPORTANCES = 40, 10


def print_task(file: TrainingFile, data: TrainingData) -> Document:
    """Print the task, the row count and the number of feature columns of each kind."""
    names = [name for name in data.features.columns if name != data.options.offset_column]
    kinds = [file.file_format["columns"][name]["kind"] for name in names]
    kind_counts = ", ".join(f"{kinds.count(kind)} {kind}" for kind in sorted(set(kinds)))
    task, target = str(file.task), data.target
    if file.task == TaskName.classification:
        task += f", {target.n_unique()} classes"
    size = f"{format_count(len(target), 'row')} and {format_count(len(kinds), 'column')}"
    print_lines(f"Predicting {quote_value(target.name)} ({task}) from {size} ({kind_counts}).")
    return {"target": target.name, "task": str(file.task), "n_rows": len(target)}


def print_columns(file: TrainingFile, data: TrainingData) -> Document:
    """Print how the target and each other column was read."""
    roles = {file.target.name: "target"} | {v: k for k, v in data.options.role_columns.items()}
    return print_column_table([file.target, *file.features], file.file_format["columns"], roles)


def print_column_table(
    columns: Sequence[pl.Series], formats: Mapping[str, ColumnFormat], roles: Mapping[str, str]
) -> Document:
    """Print how each column was read. Of a wide table, the columns that are not plain numbers."""
    readings = {column.name: describe_format(formats[column.name]) for column in columns}
    ranked = sorted(columns, key=lambda x: (x.name not in roles, readings[x.name] == "number"))
    shown = {column.name for column in ranked[:_MAX_COLUMNS]}
    rows = [
        (
            _shorten_text(column.name)
            + (f" ({roles[column.name]})" if column.name in roles else ""),
            readings[column.name],
            _describe_values(strip_name(column)),
            f"{column.null_count():,}" if column.has_nulls() else "",
        )
        for column in columns
        if column.name in shown
    ]
    print_lines("")
    print_table(rows, ("column", "read as", "values", "missing"), n_text_columns=3)
    if n_omitted := len(columns) - len(rows):
        print_lines(f"  and {format_count(n_omitted, 'more column')}, which --json lists")
    return {
        "columns": {
            column.name: {
                "role": roles.get(column.name, "feature"),
                "read_as": readings[column.name],
                "n_missing": column.null_count(),
            }
            for column in columns
        }
    }


def _shorten_text(text: str, max_length: int = 32) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 3]}..."


def _describe_values(column: pl.Series) -> str:
    if not column.count():
        return ""
    if column.dtype.is_numeric() or column.dtype.is_temporal():
        return f"{_format_value(column.min())} to {_format_value(column.max())}"
    values = column.unique(maintain_order=True).drop_nulls()
    examples = ", ".join(_shorten_text(str(value), 16) for value in values.head(3))
    return (
        examples if len(values) <= 3 else f"{len(values):,} distinct: {_shorten_text(examples, 24)}"
    )


def _format_value(value: object) -> str:
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ", "minutes")[:16].removesuffix(" 00:00")
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.5g}"
    return str(value)


def print_text_columns(estimator: Estimator) -> Document:
    """Print the columns from which the fit computed text features, if any."""
    schema = estimator.schema_
    if names := [schema.labels[extractor.column] for extractor in schema.extractors]:
        print_lines("", f"Computed text features from {format_list(names)}.")
    return {"text_columns": names}


def print_leaderboard(estimator: Estimator) -> Document:
    """Print the ensemble and the candidates of an Auto* estimator."""
    if (leaderboard := getattr(estimator, "leaderboard_", None)) is None:
        return {}
    rows = [
        (name, format_score(loss), f"{weight:.0%}", f"{seconds:.1f}")
        for name, loss, weight, seconds in leaderboard["name", "loss", "weight", "fit_time"].rows()
    ]
    print_lines("", "Leaderboard:")
    print_table(rows, ("candidate", "loss", "weight", "seconds"))
    return {"leaderboard": leaderboard.fill_nan(None).to_dicts()}


def print_scores(targets: Sequence[LabeledOutput], rows: str, metric: str | None) -> Document:
    """Print the scores of each target. `rows` describes the rows that they are computed on.

    For several targets, the document's `scores` are the means of the metrics that all have.
    """
    scores = {target.name: compute_scores(target, metric) for target in targets}
    for index, target in enumerate(targets):
        subject = f" of {quote_value(target.name)}" if len(targets) > 1 else ""
        settings = describe_output(target.output)
        heading = f"Scores{subject} on {rows}{f' ({settings})' if settings else ''}:"
        print_lines(*[""] * (index > 0), heading)
        print_table((get_metric(k).label, format_score(v)) for k, v in scores[target.name].items())
        if metric is not None and metric not in scores[target.name]:
            print_note(f"The metric {metric} is not defined for these rows.")
        elif not scores[target.name]:
            print_note("No metric is defined for these rows.")
    tables = list(scores.values())
    names = [name for name in tables[0] if all(name in table for table in tables)]
    means = {name: float(np.mean([table[name] for table in tables])) for name in names}
    return {"scores": means} | ({"scores_by_target": scores} if len(targets) > 1 else {})


def print_importances(estimator: Estimator, names: Sequence[str]) -> Document:
    """Print the largest feature importances, if the estimator has any."""
    importances = np.asarray(getattr(estimator, "feature_importances_", []))
    order = np.argsort(-importances, kind="stable")
    fractions = {
        names[j]: float(importances[j] / importances.sum()) for j in order if importances[j] > 0
    }
    if fractions:
        print_lines("", "Feature importances:")
        print_table([(k, f"{v:.1%}") for k, v in fractions.items()][:_MAX_IMPORTANCES])
    return {"importances": fractions}


def print_model_path(output: Path | None) -> Document:
    """Print where the model was saved."""
    print_lines("", f"Saved {output}" if output else "The model was not saved. Pass --output.")
    return {"model": output and str(output)}
