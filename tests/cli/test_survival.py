"""The commands with `--event`."""

import polars as pl
import pytest
from command_line import run_command, run_json, run_predict
from numpy.testing import assert_allclose
from survival_tables import create_patients

import boostwood as bw

X, Y, _ = create_patients(400)
FRAME = pl.from_pandas(X).with_columns(days=Y["time"], died=Y["event"])
OPTIONS = ["--target", "days", "--event", "died", "--set", "max_depth=2"]


def write_table(directory, frame=FRAME):
    frame.write_csv(path := directory / "patients.csv")
    return path


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ((1, 0), []),
        (("Yes", "No"), ["--set", "loss=aft", "--metric", "concordance"]),
        ((2, 1), ["--positive", "2", "--metric", "brier_score"]),
        (("dead", "alive"), ["--positive", "Dead"]),
    ],
)
def test_commands_agree_with_estimator(labels, options, tmp_path, capsys):
    events = pl.when("died").then(pl.lit(labels[0])).otherwise(pl.lit(labels[1]))
    path, model_path = write_table(tmp_path, FRAME.with_columns(died=events)), tmp_path / "model.bw"
    document = run_json(capsys, "train", path, *OPTIONS, *options, "-o", model_path)
    assert document["task"] == "survival" and document["scores"]["concordance"] > 0.6
    model = bw.load(model_path)
    assert model.feature_names_in_.tolist() == list(X)
    scores = run_json(capsys, "evaluate", model_path, path)["scores"]
    assert scores["concordance"] == pytest.approx(model.score(X, Y))
    write_table(tmp_path, FRAME.drop("days", "died"))
    result = run_predict(capsys, model_path, path, "--horizon", 90, "--horizon", 365.5, "--explain")
    assert_allclose(result["prediction"], model.predict(X))
    assert_allclose(result["median_time"].fill_null(float("inf")), model.predict_median_time(X))
    assert_allclose(result["survival_90", "survival_365.5"], model.predict_survival(X, [90, 365.5]))


def test_validation_file_and_compare_read_durations_as_days(tmp_path, capsys):
    path, model_path = tmp_path / "patients.parquet", tmp_path / "model.bw"
    FRAME.with_columns(days=pl.duration(days="days")).write_parquet(path)
    options = [*OPTIONS, "--set", "n_estimators=8"]
    document = run_json(capsys, "train", path, *options, "--validation", path, "-o", model_path)
    assert document["scores"]["concordance"] == pytest.approx(
        bw.load(model_path).score(X, Y), abs=0.01
    )
    assert run_json(capsys, "evaluate", model_path, path)["scores"] == document["scores"]
    assert 100 < bw.load(model_path).survival_curves_.times[-1] < 2000
    document = run_json(capsys, "compare", path, *options, "--folds", 2)
    assert document["metric"] == "concordance" and document["methods"]["boost"]["mean"] > 0.6


def test_report_of_python_model_needs_event_column(tmp_path, capsys):
    bw.BoostSurvival(n_estimators=5, max_depth=1).fit(X, Y).save(tmp_path / "model.bw")
    output = tmp_path / "report.html"
    arguments = "report", tmp_path / "model.bw", write_table(tmp_path), "-o", output, "-t", "days"
    assert "Pass --event" in run_command(capsys, *arguments, status=1).err
    run_command(capsys, *arguments, "--event", "died")
    page = output.read_text("utf-8")
    assert "Survival by risk quartile" in page and "baseline 0.5000" in page and "event at" in page


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"died": pl.col("died") + 1}, [], "with --positive"),
        ({"died": pl.col("died").shift()}, [], "has no value in column 'died'"),
        ({"days": -pl.col("days")}, [], "requires a non-negative duration"),
        ({}, ["--time", "enrolled"], "--time does not apply"),
        ({}, ["--task", "regression"], "no other task"),
        ({}, ["--metric", "rmse"], "concordance or brier_score"),
        ({}, ["--method", "tree"], "does not support survival"),
    ],
)
def test_train_rejects_invalid_input(changes, options, message, tmp_path, capsys):
    path = write_table(tmp_path, FRAME.with_columns(**changes))
    assert message in run_command(capsys, "train", path, *OPTIONS, *options, status=1).err
