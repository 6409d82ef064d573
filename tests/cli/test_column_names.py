"""Column names that Polars would take for patterns work like any other, in every role."""

import csv
import datetime as dt

import numpy as np
import pytest
from command_line import run_command, run_json, run_predict

N_ROWS = 60


def create_columns():
    rng, rows = np.random.default_rng(0), range(N_ROWS)
    return {
        "number": rng.normal(size=N_ROWS),
        "distance": [f"{i % 30} km" for i in rows],
        "city": rng.choice(["Oslo", "Köln ", "007"], N_ROWS),
        "day": [dt.date(2024, 1, 1) + dt.timedelta(i) for i in rows],
        "weight": rng.uniform(1, 2, N_ROWS),
        "group": rng.integers(0, 20, N_ROWS),
        "label": rng.choice(["p", "q"], N_ROWS),
        "count": rng.poisson(3, N_ROWS) * 1.0,
    }


def run_jobs(capsys, rename):
    """Return the scores and predictions of two jobs, on columns that are named by `rename`."""
    columns, results = create_columns(), []
    with open("data.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([[*map(rename, columns)], *zip(*columns.values(), strict=True)])
    jobs = [
        ({"target": "label", "weight": "weight", "group": "group"}, "--positive=p"),
        ({"target": "count", "exposure": "weight", "time": "day"}, "--validation=data.csv"),
    ]
    for roles, option in jobs:
        options = [option, *(f"--{role}={rename(name)}" for role, name in roles.items())]
        run_command(capsys, "train", "data.csv", "-o", "model.bw", "--set=n_estimators=5", *options)
        results.append(run_json(capsys, "evaluate", "model.bw", "data.csv"))
        options = "model.bw", "data.csv", "--keep", rename("city"), "--keep", rename("number")
        results.append(run_predict(capsys, *options).rows())
        run_command(capsys, "predict", *options, "--explain", "-o", "predictions.xlsx")
    options = "-t", rename("label"), "--method=tree", "--folds=2"
    return [*results, run_json(capsys, "compare", "data.csv", *options)["methods"]["tree"]["mean"]]


@pytest.mark.parametrize("pattern_name", ["^{}$".format, lambda x: "*" if x == "group" else x])
def test_pattern_names_give_same_results(capsys, tmp_path, monkeypatch, pattern_name):
    monkeypatch.chdir(tmp_path)
    assert run_jobs(capsys, str) == run_jobs(capsys, pattern_name)
