"""The options that define the problem: weights, offsets, groups, time, validation and decisions."""

import datetime
import json
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import pytest
from command_line import run_command, run_json, run_predict
from polars.testing import assert_frame_equal
from saved_models import FIXTURES
from sklearn import metrics

import boostwood as bw
from boostwood.cli import fitting

FIXED = "--set", "n_estimators=20"
STOPPED = "--set", "n_estimators=40", "--set", "patience=5"
TRAIN = "train", "data.csv", "--output", "model.bw", "--target"
N_ROWS = 400


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    """The content of data.csv, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x, years = rng.normal(size=N_ROWS).round(3), rng.uniform(0.1, 2, N_ROWS).round(2)
    columns = {"x": x, "years": years, "claims": rng.poisson(years * np.exp(0.6 * x))}
    frame = pl.DataFrame(
        columns | {"status": np.where(x > rng.logistic(1, 1, N_ROWS), "bad", "good")}
    )
    frame.write_csv("data.csv")
    return frame


def test_weight_is_passed_to_fit_and_scores_but_is_not_a_feature(capsys, table):
    table.with_columns(years=pl.when(pl.col("x") > 1).then(0).otherwise("years")).write_csv(
        "data.csv"
    )
    table = pl.read_csv("data.csv")
    run_command(capsys, *TRAIN, "status", "--weight", "Years", "--drop", "claims", *FIXED)
    X, y, weights = table[["x"]], table["status"], table["years"]
    expected = bw.BoostClassifier(n_estimators=20).fit(X, y, weights).predict_proba(X)[:, 1]
    X.write_csv("new.csv")
    np.testing.assert_allclose(run_predict(capsys, "model.bw", "new.csv")[:, 2], expected)
    scores = run_json(capsys, "evaluate", "model.bw", "data.csv")["scores"]
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(y, expected, sample_weight=weights))
    table.drop("years").write_csv("new.csv")
    assert "no weight column 'years'" in run_command(capsys, "evaluate", "model.bw", "new.csv").err
    error = run_command(
        capsys, "evaluate", "model.bw", "new.csv", "--weight", "years", status=1
    ).err
    assert "no column 'years'" in error


def test_exposure_equals_logarithmic_offset_with_poisson_loss(capsys, table):
    trained = run_json(capsys, *TRAIN, "claims", "--exposure", "years", "--drop", "status", *FIXED)
    assert trained["task"] == "regression" and list(trained["importances"]) == ["x"]
    by_exposure = run_predict(capsys, "model.bw", "data.csv")["prediction"]
    scores = run_json(capsys, "evaluate", "model.bw", "data.csv")["scores"]
    deviance = metrics.mean_poisson_deviance(table["claims"], by_exposure)
    constant_rate = table["years"] * table["claims"].sum() / table["years"].sum()
    assert scores["deviance"] == pytest.approx(deviance)
    assert scores["d2"] == pytest.approx(
        1 - deviance / metrics.mean_poisson_deviance(table["claims"], constant_rate)
    )
    table.with_columns(pl.col("years") * 2).write_csv("new.csv")
    np.testing.assert_allclose(
        run_predict(capsys, "model.bw", "new.csv")[:, 0], 2 * by_exposure, 1e-6
    )
    table.with_columns(years=0).write_csv("new.csv")
    assert "Row 2 of new.csv" in run_command(capsys, "predict", "model.bw", "new.csv", status=1).err

    table.select("x", pl.col("years").log(), "claims").write_csv("data.csv")
    run_command(capsys, *TRAIN, "claims", "--offset", "years", "--set", "loss=poisson", *FIXED)
    np.testing.assert_allclose(run_predict(capsys, "model.bw", "data.csv")[:, 0], by_exposure, 1e-6)


@pytest.mark.parametrize("settings", [STOPPED, FIXED, ("--method", "tree")])
def test_group_is_never_on_both_sides_of_validation_split(capsys, settings):
    """Each shop's rows share a random target and nearly share a feature."""
    rng, shops = np.random.default_rng(0), np.arange(N_ROWS) % 40
    x, y = (
        shops + rng.uniform(0, 0.1, N_ROWS),
        rng.normal(size=40)[shops] + rng.normal(0, 0.01, N_ROWS),
    )
    pl.DataFrame({"shop": [f"s{i}" for i in shops], "x": x, "y": y}).write_csv("data.csv")
    assert run_json(capsys, *TRAIN, "y", "--group", "shop", *settings)["scores"]["r2"] < 0.3
    assert list(bw.load("model.bw").feature_names_in_) == ["x"]
    compared = run_json(
        capsys, "compare", "data.csv", "-t", "y", "--group", "shop", "--method", "tree"
    )
    assert compared["methods"]["tree"]["mean"] > 0.8


@pytest.mark.parametrize("settings", [(), FIXED, ("--method", "tree")])
def test_time_selects_latest_rows_for_validation(capsys, settings):
    """Trees cannot extrapolate a trend, so only a split by time gives a negative R²."""
    days = np.random.default_rng(0).permutation(N_ROWS)
    dates = [datetime.date(2020, 1, 1) + datetime.timedelta(int(day)) for day in days]
    pl.DataFrame({"day": days, "y": days + 0.5}).write_csv("data.csv")
    result = run_json(capsys, *TRAIN, "y", "--time", "day", *settings)
    assert result["n_validation_rows"] == N_ROWS // 5 and result["scores"]["r2"] < 0
    pl.DataFrame({"date": dates, "y": days + 0.5}).write_csv("data.csv")
    assert (
        "the latest by 'date'" in run_command(capsys, *TRAIN, "y", "--time", "date", *settings).out
    )
    assert "the latest by 'date'" in run_command(capsys, *TRAIN, "y", *settings).out
    arguments = (
        "compare",
        "data.csv",
        "-t",
        "y",
        "--time",
        "date",
        "--method",
        "tree",
        "--metric",
        "r2",
    )
    assert run_json(capsys, *arguments)["methods"]["tree"]["mean"] < 0


@pytest.mark.parametrize("method", ["boost", "random-forest"])
def test_validation_file_is_scored_and_not_trained_on(capsys, table, method):
    table[:300].write_csv("data.csv")
    table[300:].select(table.columns[::-1]).write_csv(
        "later.csv", separator=";", decimal_comma=True
    )
    options = "--validation", "later.csv", "--weight", "years", "--method", method
    result = run_json(
        capsys, *TRAIN, "status", *options, *(STOPPED if method == "boost" else FIXED)
    )
    assert (result["n_rows"], result["n_validation_rows"]) == (300, 100)
    evaluated = run_json(capsys, "evaluate", "model.bw", "later.csv")
    assert result["scores"] == pytest.approx(evaluated["scores"])
    if method == "boost":
        model = bw.load("model.bw")
        loss = model.validation_loss_[model.n_iter_]
        assert loss == pytest.approx(evaluated["scores"]["log_loss"], rel=0.05)
    table[300:].with_columns(status=pl.lit("ugly")).write_csv("later.csv")
    assert "'ugly'" in run_command(capsys, *TRAIN, "status", *options, status=1).err


def test_positive_class_and_threshold_are_saved_and_can_be_overridden(capsys, table):
    run_command(capsys, *TRAIN, "status", "--positive", "BAD", "--threshold", 0.2, *FIXED)
    for threshold, options in ((0.2, ()), (0.7, ("--threshold", 0.7))):
        output = run_predict(capsys, "model.bw", "data.csv", *options)
        is_selected = output["probability_bad"] >= threshold
        assert (output["prediction"] == "bad").equals(is_selected)
        scores = run_json(capsys, "evaluate", "model.bw", "data.csv", *options)["scores"]
        assert scores["recall"] == pytest.approx(
            is_selected.filter(table["status"] == "bad").mean()
        )
    arguments = "predict", "model.bw", "data.csv", "--positive", "good"
    assert "is for the class 'bad'" in run_command(capsys, *arguments, status=1).err


@pytest.mark.parametrize(
    ("method", "positive"),
    [("boost", "bad"), ("random-forest", "good"), ("adaboost", "bad")],
)
def test_saved_threshold_applies_in_python_and_onnx(capsys, table, method, positive):
    options = "--method", method, "--positive", positive, "--threshold", 0.125
    run_command(capsys, *TRAIN, "status", *options, "--drop", "years", "--drop", "claims")
    expected = run_predict(capsys, "model.bw", "data.csv")["prediction"].to_list()
    model, X = bw.load("model.bw"), table[["x"]]
    assert model.predict(X).tolist() == expected
    assert [model.predict(row)[0] for row in X.iter_rows(named=True)] == expected
    run_command(capsys, "export", "model.bw", "-o", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    assert session.run(None, {"x": X.to_numpy()})[0].tolist() == expected
    del model.decision_threshold_
    assert model.predict(X).tolist() != expected


@pytest.mark.parametrize("threshold", [(2, 0.5), (1, 1.5), (1, "high"), 0.5])
def test_load_rejects_invalid_threshold(threshold):
    model = bw.DecisionTreeClassifier().fit([[0], [1]], [0, 1])
    model.decision_threshold_ = threshold
    model.save("model.bw")
    with pytest.raises(ValueError, match="decision threshold"):
        bw.load("model.bw")


@pytest.mark.parametrize(
    ("target", "option", "key", "sign"),
    [
        ("status", "AUC", "auc", 1),
        ("status", "average-precision", "average_precision", 1),
        ("status", "balanced_accuracy", "balanced_accuracy", 1),
        ("claims", "neg_mean_absolute_error", "mae", -1),
    ],
)
def test_metric_stops_training_and_is_printed_first(capsys, table, target, option, key, sign):
    table[300:].write_csv("later.csv")
    options = "--metric", option, "--validation", "later.csv", *STOPPED
    options += ("--positive", "bad") * (target == "status")
    scores = run_json(capsys, *TRAIN, target, *options)["scores"]
    model = bw.load("model.bw")
    assert next(iter(scores)) == key
    assert model.validation_score_[model.n_iter_] == pytest.approx(sign * scores[key], abs=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        ("--set", "loss=poisson"),
        ("--set", "intervals=true"),
        ("--set", "criterion=poisson", "--method", "random-forest"),
    ],
)
def test_regression_setting_implies_task(capsys, table, options):
    table.with_columns(pl.col("claims").clip(0, 3)).write_csv("data.csv")
    assert run_json(capsys, *TRAIN, "claims", *options, *FIXED)["task"] == "regression"


def test_auto_method_fits_once_and_prints_leaderboard(capsys, table, monkeypatch):
    monkeypatch.delattr(fitting, "score_split")
    options = "--method", "auto", "--set", "max_time=1", "--weight", "years", "--group", "claims"
    result = run_json(capsys, *TRAIN, "status", *options, "--positive", "bad", "--threshold", 0.2)
    assert len(result["leaderboard"]) > 1 and result["scores"]["auc"] > 0.6
    expected = bw.load("model.bw").predict_proba(table[["x"]])[:, 0] >= 0.2
    assert ((run_predict(capsys, "model.bw", "data.csv")["prediction"] == "bad") == expected).all()


def test_train_prints_how_each_column_was_read(capsys):
    Path("data.csv").write_text(
        "price,day,city,y\n" + "1.5,2024-01-31,Oslo,a\n,2024-03-01,Rome,b\n" * 9
    )
    lines = [" ".join(x.split()) for x in run_command(capsys, *TRAIN, "y", *FIXED).out.splitlines()]
    assert "y (target) text a, b" in lines and "city text Oslo, Rome" in lines
    assert "price number 1.5 to 1.5 9" in lines and "day date 2024-01-31 to 2024-03-01" in lines
    price = run_json(capsys, *TRAIN, "y", *FIXED)["columns"]["price"]
    assert price == {"role": "feature", "read_as": "number", "n_missing": 9}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("status --weight x", "Row 3 of data.csv has '-0.132' in column 'x', but --weight"),
        ("claims --offset status", "--offset requires a finite number"),
        ("claims --time status", "--time requires a date or a number"),
        ("claims --time x --drop x", "--drop cannot exclude it"),
        ("claims --weight claims", "both --target and --weight"),
        ("claims --group yaers", "Did you mean 'years'?"),
        ("claims --exposure years --set loss=huber", "requires the loss poisson"),
        ("claims --offset x --method tree", "--offset requires --method boost"),
        ("claims --target x", "one --target"),
        ("status --positive ugly", "is not among 'bad', 'good'"),
        ("status --threshold 30", "between 0 and 1"),
        ("claims --threshold 0.3", "requires two classes"),
        ("status --metric best", "Unknown --metric"),
        ("x --metric auc", "These do: rmse, mae, r2."),
        ("status --metric auc --set scoring=accuracy", "--set scoring conflicts"),
        ("status --validation model.bw", "model.bw"),
        ("status --method voting --set estimators=[1]", "estimators"),
        ("status --set interaction_cst=[1]", "interaction_cst"),
    ],
)
def test_invalid_option_prints_single_line_error(capsys, options, message):
    error = run_command(capsys, *TRAIN, *options.split(), status=1).err
    assert message in error and error.count("\n") == 1


def test_saved_options_of_format_3_fixture_still_apply(capsys):
    """The fixture was trained with `--weight years --positive bad --threshold 0.2`."""
    path = FIXTURES / "command-line" / "job.bw"
    expected = pl.read_csv(path.with_suffix(".csv"))
    output = run_predict(capsys, path, path.with_suffix(".csv"), "--keep", "x")
    assert_frame_equal(output, expected)


def test_model_with_saved_options_is_written_in_format_3(capsys):
    for options, version in (((), 1), (("--threshold", 0.2), 3)):
        run_command(capsys, *TRAIN, "status", "--method", "tree", *options)
        with zipfile.ZipFile("model.bw") as archive:
            assert json.loads(archive.read("boostwood.json"))["version"] == version


def test_invalid_saved_options_are_rejected(capsys, table):
    model = bw.DecisionTreeClassifier().fit(table[["x"]], table["status"])
    model.schema_.column_formats["job"] = {"threshold": "high"}
    model.save("model.bw")
    assert (
        "does not support" in run_command(capsys, "predict", "model.bw", "data.csv", status=1).err
    )
