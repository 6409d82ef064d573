"""The commands and their options. Implementations are imported lazily, so that --help is fast."""

import io
import json
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from boostwood import __version__
from boostwood.cli.job import JobOptions, ModelOptions
from boostwood.cli.methods import (
    ANOMALY_METHOD,
    DEFAULT_METHOD,
    METHODS,
    check_method,
    parse_settings,
)
from boostwood.cli.readers.options import DateOrder, DecimalMark, ReadOptions, TaskName
from boostwood.cli.startup import configure_process
from boostwood.cli.terminal import print_lines, print_note
from boostwood.errors import DeviceError, InputWarning

if TYPE_CHECKING:
    from boostwood.cli.commands.train import TrainJob


def _create_option(
    names: str, metavar: str, description: str, parse: type = str, is_required: bool = False
) -> click.Option:
    """Return an option that takes a value. It is repeatable if `description` ends by saying so."""
    return click.Option(
        names.split(),
        metavar=metavar,
        help=description,
        type=parse,
        required=is_required,
        multiple=description.endswith("Repeatable."),
    )


def _create_choice(name: str, choices: Iterable[str], description: str) -> click.Option:
    return click.Option([name], type=click.Choice([*map(str, choices)]), help=description)


def _create_flag(names: str, description: str) -> click.Option:
    return click.Option(names.split(), is_flag=True, help=description)


_METHOD_NAMES = ", ".join(METHODS)
_MODEL, _DATA = click.Argument(["model"], type=Path), click.Argument(["data"], type=Path)
_JSON = _create_flag("--json", "Print the results as JSON.")
_SCORE_OPTIONS = [
    _create_option("--weight", "COLUMN", "Weight each row by this column."),
    _create_option("--metric", "NAME", "The main metric, such as auc or mae."),
]
_DECISION_OPTIONS = [
    _create_option("--positive", "LABEL", "The positive one of two classes, or the event."),
    _create_option("--threshold", "P", "Predict the positive class from this probability.", float),
]
_TARGET = click.Option(
    ["--target", "-t"], metavar="COLUMN", help="The column to predict.", multiple=True
)
_TRAINING_OPTIONS = [
    _TARGET,
    _create_choice("--task", TaskName, "Default: inferred from the options and the target."),
    _create_option("--set", "NAME=VALUE", "An estimator parameter. Repeatable."),
    *_SCORE_OPTIONS,
    _create_option("--offset", "COLUMN", "Add this column to the raw score."),
    _create_option("--exposure", "COLUMN", "Make predictions proportional to this column."),
    _create_option("--group", "COLUMN", "Validate on whole groups of rows, such as queries."),
    _create_option("--event", "COLUMN", "Whether the duration in --target ended in an event."),
    _create_option("--time", "COLUMN", "Validate on the latest rows."),
    *_DECISION_OPTIONS,
    _JSON,
    _create_option("--drop", "COLUMN", "Exclude a column. Repeatable."),
    _create_option("--keep keep_features", "COLUMN", "Use an identifier as a feature. Repeatable."),
    _create_option("--text", "COLUMN", "Parse a column as text. Repeatable."),
    _create_option("--date", "COLUMN", "Parse numbers such as 45322 as dates. Repeatable."),
]
_MODEL_OPTIONS = [
    *_DECISION_OPTIONS,
    _create_option("--coverage", "P", "The coverage of prediction intervals. Default: 0.9.", float),
    _create_option("--offset", "COLUMN", "The offset of a model fitted with fit(offset=...)."),
]
_EVALUATION_OPTIONS = [
    _create_option("--target -t", "COLUMN", "A target. Default: as in training. Repeatable."),
    _create_option("--group", "COLUMN", "The queries of a ranker. Default: as in training."),
    _create_option("--event", "COLUMN", "The events of a survival model. Default: as in training."),
    *_SCORE_OPTIONS,
    *_MODEL_OPTIONS,
]
_READ_OPTIONS = [
    _create_option("--missing", "VALUE", "Treat as missing. Repeatable."),
    _create_choice("--decimal", DecimalMark, "The decimal mark: 1.5 or 1,5."),
    _create_choice("--date-order", DateOrder, "How to parse 01/02/2024."),
    _create_option("--encoding", "NAME", "Such as utf-8 or gbk. Default: detected."),
    _create_option("--separator", "CHARACTER", "Or 'tab'. Default: detected."),
    _create_option("--sheet", "NAME", "The sheet of a workbook to read."),
    _create_flag("--keep-rows", "Read totals, units and short rows as data."),
]
_CLUSTER_OPTIONS = [
    _create_option("--scheduler", "ADDRESS", "Connect to this Dask scheduler."),
    click.Option(["--workers"], type=click.IntRange(1), help="Start this many local Dask workers."),
]


def _get_read_options(context: click.Context) -> ReadOptions:
    values = context.params
    return ReadOptions(
        encoding=values["encoding"],
        separator=values["separator"],
        sheet=values["sheet"],
        decimal=values["decimal"] and DecimalMark(values["decimal"]),
        date_order=values["date_order"] and DateOrder(values["date_order"]),
        missing=values["missing"],
        text=values.get("text", ()),
        date=values.get("date", ()),
        keep=values.get("keep_features", ()),
        keep_rows=values["keep_rows"],
    )


def _get_job_options(context: click.Context) -> JobOptions:
    values = {field.name: context.params.get(field.name) for field in fields(JobOptions)}
    if values["metric"] is not None:
        from boostwood.cli.scoring import resolve_metric_name

        values["metric"] = resolve_metric_name(values["metric"])
    return JobOptions(**values)


def _get_model_options(context: click.Context) -> ModelOptions:
    values = context.params
    return ModelOptions(
        values["model"], _get_job_options(context), values["coverage"], values.get("horizon", ())
    )


def _create_train_job(context: click.Context, methods: Sequence[str]) -> "TrainJob":
    """Return the job for the first of `methods`, or else for the default method."""
    from boostwood.cli.commands.train import TrainJob

    values = context.params
    if not (context.command.name == "train" and ANOMALY_METHOD in methods):
        for method in methods:
            check_method(method)
        if not values["target"]:
            raise click.MissingParameter(ctx=context, param=_TARGET)
    if len(values["target"]) > 1:
        raise ValueError("Training takes one --target. Fit several targets in Python.")
    return TrainJob(
        path=values["data"],
        target=values["target"][0] if values["target"] else "",
        output=values.get("output"),
        method=methods[0] if methods else DEFAULT_METHOD,
        task=values["task"] and TaskName(values["task"]),
        parameters=parse_settings(values["set"]),
        drop=values["drop"],
        options=_get_read_options(context),
        job_options=_get_job_options(context),
        validation_path=values.get("validation"),
    )


def _run_command(command: Callable[[], object], context: click.Context) -> None:
    """Run `command`. With `--json`, print its result instead of its standard output."""
    if not context.params["json"]:
        command()
        return
    with redirect_stdout(io.StringIO()):
        document = command()
    print_lines(*json.dumps(document, indent=2).splitlines())


def _print_version(context: click.Context, _: click.Parameter, is_requested: bool) -> None:
    if is_requested:
        print_lines(f"boostwood {__version__}")
        context.exit()


app = click.Group(
    help="Train tree ensembles on CSV, TSV, Parquet and xlsx files, and predict with them.",
    context_settings={"help_option_names": ["-h", "--help"]},
    params=[
        click.Option(
            ["--version"], is_flag=True, callback=_print_version, help="Show the version and exit."
        )
    ],
)

type _Command = Callable[[click.Context], None]


def _register_command(name: str, *parameters: click.Parameter) -> Callable[[_Command], _Command]:
    """Return a decorator that adds a command, which reads `parameters` from its context."""

    def add_command(command: _Command) -> _Command:
        def run_in_context(**_: object) -> None:
            if (context := click.get_current_context()).obj:  # after --help, which needs no NumPy
                configure_process()
            command(context)

        app.add_command(
            click.Command(name, callback=run_in_context, params=[*parameters], help=command.__doc__)
        )
        return command

    return add_command


@_register_command(
    "train",
    _DATA,
    _create_option("--output -o", "FILE", "The model file to write.", Path),
    _create_option(
        "--method",
        "NAME",
        f"One of: {_METHOD_NAMES}. Default: {DEFAULT_METHOD}. "
        f"{ANOMALY_METHOD} scores anomalies, and takes no --target.",
    ),
    _create_option("--validation", "FILE", "Stop early and score on these rows.", Path),
    *_TRAINING_OPTIONS,
    *_READ_OPTIONS,
    *_CLUSTER_OPTIONS,
)
def run_train(context: click.Context) -> None:
    """Train a model, and print its validation scores.

    DATA is a CSV, TSV, Parquet or xlsx file, or a Parquet directory or glob.
    """
    from boostwood.cli.commands.train import train_from_file
    from boostwood.cli.dask_client import ClusterOptions

    values = context.params
    job = _create_train_job(context, [*filter(None, [values["method"]])])
    cluster = ClusterOptions(values["scheduler"], values["workers"])
    if cluster.requires_cluster(values["data"]):
        from boostwood.cli.commands.cluster import train_on_cluster

        _run_command(partial(train_on_cluster, job, cluster), context)
    elif job.method == ANOMALY_METHOD:
        from boostwood.cli.commands.anomalies import train_anomaly_model

        _run_command(partial(train_anomaly_model, job), context)
    else:
        _run_command(partial(train_from_file, job), context)


@_register_command(
    "predict",
    _MODEL,
    _DATA,
    _create_option("--output -o", "FILE", ".csv, .tsv, .parquet or .xlsx. Default: stdout.", Path),
    _create_option("--keep", "COLUMN", "Copy a column to the output. Repeatable."),
    _create_option("--horizon", "TIME", "Add the survival probability at TIME. Repeatable.", float),
    _create_flag("--explain", "Add the three largest SHAP values of each row."),
    *_MODEL_OPTIONS,
    *_READ_OPTIONS,
    *_CLUSTER_OPTIONS,
)
def run_predict(context: click.Context) -> None:
    """Write a prediction for each row of a file."""
    from boostwood.cli.commands.predict import PredictJob, predict_file
    from boostwood.cli.dask_client import ClusterOptions

    values, model, options = context.params, _get_model_options(context), _get_read_options(context)
    job = PredictJob(
        model, values["data"], values["output"], values["keep"], values["explain"], options
    )
    cluster = ClusterOptions(values["scheduler"], values["workers"])
    if cluster.requires_cluster(job.path):
        from boostwood.cli.commands.cluster import predict_on_cluster

        predict_on_cluster(job, cluster)
    else:
        predict_file(job)


@_register_command("evaluate", _MODEL, _DATA, *_EVALUATION_OPTIONS, _JSON, *_READ_OPTIONS)
def run_evaluate(context: click.Context) -> None:
    """Score a model on a file that has a target column."""
    from boostwood.cli.commands.evaluate import evaluate_model

    values, model, options = context.params, _get_model_options(context), _get_read_options(context)
    _run_command(partial(evaluate_model, model, values["data"], values["target"], options), context)


@_register_command(
    "compare",
    _DATA,
    _create_option("--method", "NAME", f"One of: {_METHOD_NAMES}. Repeatable."),
    click.Option(["--folds"], type=click.IntRange(2), default=5, help="Default: 5."),
    *_TRAINING_OPTIONS,
    *_READ_OPTIONS,
)
def run_compare(context: click.Context) -> None:
    """Cross-validate the methods, and print their scores and times."""
    from boostwood.cli.commands.compare import compare_methods

    methods, n_folds = context.params["method"], context.params["folds"]
    job = _create_train_job(context, methods)
    _run_command(partial(compare_methods, job, methods, n_folds), context)


@_register_command(
    "report",
    _MODEL,
    _DATA,
    _create_option("--output -o", "FILE", "The HTML file to write.", Path, is_required=True),
    *_EVALUATION_OPTIONS,
    *_READ_OPTIONS,
)
def run_report(context: click.Context) -> None:
    """Write an HTML report of scores, errors and feature effects."""
    from boostwood.cli.commands.report import write_report

    values, model, options = context.params, _get_model_options(context), _get_read_options(context)
    write_report(model, values["data"], values["output"], values["target"], options)


@_register_command(
    "export",
    _MODEL,
    _create_option("--output -o", "FILE", "The ONNX file to write.", Path, is_required=True),
)
def run_export(context: click.Context) -> None:
    """Convert a model to ONNX."""
    from boostwood.cli.commands.export import export_model_file

    export_model_file(context.params["model"], context.params["output"])


@_register_command(
    "convert",
    _MODEL,
    _create_option("--output -o", "FILE", "The model file to write.", Path, is_required=True),
    _create_option("--data", "FILE", "The training rows, for names that MODEL lacks.", Path),
    _create_option("--target -t", "COLUMN", "The target's name, for evaluate and report."),
    _create_option("--class classes", "LABEL", "The label of the next class. Repeatable."),
    *_READ_OPTIONS,
)
def run_convert(context: click.Context) -> None:
    """Import a LightGBM, XGBoost, CatBoost or scikit-learn model.

    MODEL is a file from save_model, pickle or joblib. No code in it is executed.
    """
    from boostwood.cli.commands.convert import ConvertJob, convert_model

    names = "model", "output", "data", "target", "classes"
    source, output, data, target, classes = map(context.params.__getitem__, names)
    convert_model(ConvertJob(source, output, data, target, classes, _get_read_options(context)))


@_register_command("compile")
def run_compile(_: click.Context) -> None:
    """Compile and cache the kernels, so that the first fit is fast."""
    from boostwood.cli.commands.compile import compile_kernels

    compile_kernels()


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command line with `arguments`, by default `sys.argv`, and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A column name that the terminal cannot encode must not abort the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # The commands print their own notes about unknown categories and unparsed numbers.
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            warnings.showwarning = _print_warning
            owns_process = arguments is None
            sys.exit(app.main(arguments, "boostwood", standalone_mode=False, obj=owns_process) or 0)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(130)
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except (DeviceError, ImportError, ValueError) as error:
        _exit_with_error(str(error))
    except MemoryError:
        _exit_with_error("Out of memory. Use fewer rows, or exclude columns with --drop.")


def _print_warning(message: Warning | str, *_: object, **__: object) -> None:
    print_note(" ".join(str(message).split()), "Warning")


def _exit_with_error(message: str) -> NoReturn:
    print_note(message.strip().replace("\n", " "), "Error")
    sys.exit(1)
