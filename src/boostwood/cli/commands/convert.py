"""`boostwood convert`."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from boostwood.cli.job import JobOptions, ModelOptions
from boostwood.cli.output import check_output_path, name_write_errors, print_confirmation
from boostwood.cli.readers.files import open_table
from boostwood.cli.readers.options import ReadOptions
from boostwood.cli.saved_model import SavedModel
from boostwood.cli.terminal import format_count, format_list, print_note, show_spinner
from boostwood.estimators.converted import convert


class ConvertJob(NamedTuple):
    """The arguments of `boostwood convert`."""

    source: Path
    output: Path
    data: Path | None
    target: str | None
    classes: Sequence[str]
    options: ReadOptions


def convert_model(job: ConvertJob) -> None:
    """Convert the file `job.source`, and write a model file."""
    source, output, data, target, classes, options = job
    check_output_path(output, [source] if data is None else [source, data])
    with show_spinner(f"Converting {source}"):
        X = None if data is None else _read_features(source, data, target, options)
        estimator = convert(source, X, classes=_parse_labels(classes))
        schema = estimator.schema_
        schema.column_formats = {} if target is None else {"target": target}
        with name_write_errors(output):
            estimator.save(output)
    if coded_names := [schema.labels[j] for j in estimator.coded_columns_]:
        print_note(
            f"The model stores no categories for {format_list(coded_names)}, so a categorical "
            "column among them must hold the codes that were used in training."
        )
    trees = format_count(len(estimator.trees_), "tree")
    columns = format_count(schema.n_columns, "column")
    print_confirmation(output, f"Wrote {output}: {trees} from {estimator.library_}, on {columns}")


def _parse_labels(texts: Sequence[str]) -> list[int] | list[str] | None:
    """Return integers if all labels are written as such, as `train` would."""
    is_integer = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts)
    return ([*map(int, texts)] if is_integer else [*texts]) or None


def _read_features(
    source: Path, path: Path, target: str | None, options: ReadOptions
) -> pl.DataFrame:
    """Return the model's input columns, parsed as `predict` would parse them."""
    with tempfile.TemporaryDirectory() as directory:
        convert(source).save(model_path := Path(directory, "model.bw"))
        model = SavedModel(ModelOptions(model_path, JobOptions(), None))
    with open_table(path, model.feature_names, options) as table:
        reader = model.create_reader(table, options, [] if target is None else [target])
        batches = [model.select_features(reader.parse_batch(x)) for x in table.iterate_batches()]
    return pl.concat(batches, how="vertical_relaxed")
