"""`boostwood predict`."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import polars as pl

from boostwood.cli.contributions import check_explainable, compute_contributions
from boostwood.cli.job import ModelOptions
from boostwood.cli.output import check_output_path, print_confirmation, write_batches
from boostwood.cli.readers.options import ReadOptions
from boostwood.cli.readers.table import ROW_NUMBER, InputTable
from boostwood.cli.saved_model import SavedModel
from boostwood.cli.terminal import format_count, quote_value, show_spinner


class PredictJob(NamedTuple):
    """The arguments of `boostwood predict`."""

    model: ModelOptions
    path: Path
    output: Path | None
    keep: Sequence[str]
    explain: bool
    options: ReadOptions

    def load_model(self, inputs: Sequence[Path]) -> SavedModel:
        """Load the model, after checking that the output is none of the `inputs`."""
        check_output_path(self.output, [self.model.path, *inputs])
        model = SavedModel(self.model)
        if self.explain:
            check_explainable(model.estimator)
        return model

    def print_summary(self, model: SavedModel, n_rows: int) -> None:
        """Print the notes about unknown categories, and the number of rows written."""
        model.report_unknown_categories()
        print_confirmation(self.output, f"Wrote {format_count(n_rows, 'row')} to {self.output}")


def predict_file(job: PredictJob) -> None:
    """Write one row of predictions for each row of the input file."""
    model = job.load_model([job.path])
    # A spinner would be interleaved with rows that are printed to the same terminal.
    spinner = nullcontext() if job.output is None else show_spinner(f"Predicting {job.path}")
    with spinner, model.open_table(job.path, job.options) as table:
        n_rows = write_batches(predict_batches(model, table, job), job.output)
    job.print_summary(model, n_rows)


def predict_batches(
    model: SavedModel, table: InputTable, job: PredictJob
) -> Iterator[pl.DataFrame]:
    """Yield the `--keep` columns, predictions and `--explain` columns of each batch of `table`."""
    reader = model.create_reader(table, job.options)
    copied_keys = {*map(table.get_key, job.keep)}
    for batch in table.iterate_batches(reader.find_numeric_keys() - copied_keys):
        frame = reader.parse_batch(batch)
        features, outputs, _ = model.predict_frame(frame, batch[ROW_NUMBER], table.name)
        suffixes = [f"_{index}" for index in range(len(outputs))] if len(outputs) > 1 else [""]
        pairs = zip(outputs, suffixes, strict=True)
        result = pl.DataFrame([x for output, suffix in pairs for x in output.to_columns(suffix)])
        if job.explain:
            contributions = compute_contributions(model.estimator, features, result["prediction"])
            result = result.hstack(contributions)
        copied = [batch[table.get_key(name)].alias(name) for name in dict.fromkeys(job.keep)]
        if conflicts := [name for name in job.keep if name in result.columns]:
            raise ValueError(f"--keep {quote_value(conflicts[0])} conflicts with an output column.")
        yield pl.DataFrame([*copied, *result])
