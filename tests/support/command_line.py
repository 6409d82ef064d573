"""In-process invocation of the command line."""

import io
import json
from pathlib import Path

import polars as pl
import pytest

from boostwood.cli import main

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"


def run_command(capsys, *arguments, status=0):
    """Run a command, assert its exit `status`, and return its captured output."""
    with pytest.raises(SystemExit) as exit_info:
        main([str(argument) for argument in arguments])
    captured = capsys.readouterr()
    assert exit_info.value.code == status, captured.err
    return captured


def run_json(capsys, *arguments):
    """Run a command with `--json`, and return the parsed standard output."""
    return json.loads(run_command(capsys, *arguments, "--json").out)


def run_predict(capsys, *arguments):
    """Run `predict`, and return the parsed standard output."""
    return pl.read_csv(io.StringIO(run_command(capsys, "predict", *arguments).out))
