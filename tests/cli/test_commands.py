"""End-to-end tests of the commands: their output files, messages and exit statuses."""

import io
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from command_line import PENGUINS, run_command
from polars.testing import assert_frame_equal
from sklearn.metrics import log_loss, roc_auc_score

import boostwood
from boostwood.cli.readers import table as table_module

SMALL_MODEL = ("--set", "n_estimators=30")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """`run_command` in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    return partial(run_command, capsys)


@pytest.fixture
def penguins():
    return pl.read_csv(PENGUINS)


@pytest.fixture
def model(cli):
    cli("train", PENGUINS, "--target", "sex", "--output", "model.bw", *SMALL_MODEL)
    return "model.bw"


def parse_score(captured, name):
    return float(re.search(rf"^\s*{name}\s+(\S+)", captured.out, re.MULTILINE)[1])


def parse_csv(captured):
    return pl.read_csv(io.StringIO(captured.out))


def test_missing_markers_are_saved_with_model(cli):
    Path("train.csv").write_text("x,y\n" + "1,1.5\n2,2.5\n-999,30\nrefused,30\n" * 20)
    Path("new.csv").write_text("x\n-999\nRefused\n1\n")
    missing_options = "--missing", "-999", "--missing", "refused"
    cli("train", "train.csv", "-t", "y", "-o", "m.bw", "--method", "tree", *missing_options)
    assert parse_csv(cli("predict", "m.bw", "new.csv"))["prediction"].to_list() == [30, 30, 1.5]


def test_help_imports_no_numeric_library():
    code = (
        "import sys, boostwood.cli; "
        "print(*{'numpy', 'polars', 'sklearn', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_process_settings_defer_unused_numpy_modules():
    code = (
        "import sys, boostwood.cli.startup as startup; startup.configure_process(); "
        "import numpy, scipy.sparse; is_imported = 'numpy.f2py.crackfortran' in sys.modules; "
        "print(is_imported, numpy.ma.array([1, 2], mask=[0, 1]).sum())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False 1"


def test_train_reports_validation_scores_with_single_fit(cli, monkeypatch):
    row_counts, fit = [], boostwood.BoostClassifier.fit

    def record_fit(self, X, y):
        row_counts.append(len(X))
        return fit(self, X, y)

    monkeypatch.setattr(boostwood.BoostClassifier, "fit", record_fit)
    captured = cli("train", PENGUINS, "--target", "sex", "--output", "model.bw")
    assert row_counts == [333]
    assert parse_score(captured, "AUC") > 0.88
    assert re.search(r"Feature importances:\s+(body_mass_g|bill_depth_mm)", captured.out)


def test_validation_score_excludes_training_rows(cli):
    noise = np.random.default_rng(0).normal(size=(400, 4))
    pl.DataFrame(noise, schema=list("abcy")).write_csv("noise.csv")
    assert parse_score(cli("train", "noise.csv", "--target", "y", *SMALL_MODEL), "R2") < 0.05


def test_predict_matches_python_api(cli, model, penguins):
    output = parse_csv(cli("predict", model, PENGUINS))
    loaded, features = boostwood.load(model), penguins.drop("sex")
    assert output.columns == ["prediction", "probability_female", "probability_male"]
    assert output["prediction"].to_list() == loaded.predict(features).tolist()
    np.testing.assert_allclose(output[:, 1:].to_numpy(), loaded.predict_proba(features), rtol=1e-6)


def test_version_option_prints_version(cli):
    assert cli("--version").out == f"boostwood {boostwood.__version__}\n"


def test_compile_caches_all_training_kernels(cli):
    assert "cached" in cli("compile").err
    command = [sys.executable, "-m", "boostwood", "train", PENGUINS, "--target", "species"]
    assert (
        "compiling"
        not in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    )


def test_evaluate_matches_sklearn_metrics(cli, model, penguins):
    captured = cli("evaluate", model, PENGUINS)
    probabilities = boostwood.load(model).predict_proba(penguins.drop("sex"))[:, 1]
    y_true = (penguins["sex"] == "male").to_numpy()
    assert parse_score(captured, "AUC") == pytest.approx(
        roc_auc_score(y_true, probabilities), abs=1e-4
    )
    assert parse_score(captured, "log loss") == pytest.approx(
        log_loss(y_true, probabilities), abs=1e-4
    )


def test_predict_is_independent_of_file_format_and_batch_size(cli, model, penguins, monkeypatch):
    expected = parse_csv(cli("predict", model, PENGUINS))
    penguins.write_csv("in.csv", separator=";", decimal_comma=True)
    penguins.write_parquet("in.parquet")
    penguins.select(penguins.columns[::-1]).write_excel("in.xlsx")
    monkeypatch.setattr(table_module, "_BATCH_CELLS", 800)
    for name in ("in.csv", "in.parquet", "in.xlsx"):
        assert_frame_equal(parse_csv(cli("predict", model, name)), expected)
    cli("predict", model, "in.csv", "--output", "out.parquet")
    assert_frame_equal(pl.read_parquet("out.parquet"), expected, check_dtypes=False)


def test_keep_copies_columns_and_escapes_formulas(cli, model, penguins):
    ids = ["007", "NA", "-5", "=1+1", "@SUM(A1)", "-2+3"]
    penguins.head(6).with_columns(id=pl.Series(ids)).write_csv("new.csv")
    output = parse_csv(cli("predict", model, "new.csv", "--keep", "id"))
    assert output["id"].to_list() == ["007", "NA", "-5", "'=1+1", "'@SUM(A1)", "'-2+3"]


def test_evaluate_reports_unknown_categories_and_labels(cli, model, penguins):
    penguins[0, "island"], penguins[1, "sex"] = "Atlantis", "chick"
    penguins[2, "sex"] = None
    penguins.write_csv("new.csv")
    captured = cli("evaluate", model, "new.csv")
    assert "'Atlantis'" in captured.err
    assert "'chick'" in captured.err
    assert "332 rows" in captured.out


@pytest.mark.parametrize(
    ("arguments", "task"),
    [
        (["--target", "species"], "classification, 3 classes"),
        (["--target", "year"], "classification, 3 classes"),
        (["--target", "year", "--task", "regression"], "regression"),
        (["--target", "Body Mass g"], "regression"),
    ],
)
def test_train_infers_task_from_target(cli, arguments, task):
    assert f"({task})" in cli("train", PENGUINS, *arguments, *SMALL_MODEL).out


def test_drop_and_set_configure_estimator(cli):
    extra = ("--drop", "year", "--drop", "island", "--set", "max_depth=2")
    cli("train", PENGUINS, "-t", "sex", "-o", "model.bw", *SMALL_MODEL, *extra)
    loaded = boostwood.load("model.bw")
    assert (loaded.max_depth, loaded.n_estimators) == (2, 30)
    assert not {"year", "island", "sex"} & set(loaded.feature_names_in_)


def test_predict_infers_formats_for_model_saved_from_python(cli, penguins):
    features = penguins.select(
        island=" " + pl.col("island").replace("Dream", "?"),
        heavy=pl.col("body_mass_g") > 4000,
        day=pl.date("year", 1, 31),
    )
    fitted = boostwood.BoostRegressor(n_estimators=20).fit(features, penguins["bill_depth_mm"])
    fitted.save("model.bw")
    features.with_columns(penguins["bill_depth_mm"]).write_csv("new.csv", date_format="%d/%m/%Y")
    predictions = parse_csv(cli("predict", "model.bw", "new.csv"))["prediction"]
    np.testing.assert_allclose(predictions, fitted.predict(features), rtol=1e-6)
    assert "--target" in cli("evaluate", "model.bw", "new.csv", status=1).err
    captured = cli("evaluate", "model.bw", "new.csv", "--target", "bill_depth_mm")
    expected = fitted.score(features, penguins["bill_depth_mm"])
    assert parse_score(captured, "R2") == pytest.approx(expected, abs=1e-4)


def test_predict_matches_columns_by_position_for_unnamed_features(cli, penguins):
    features, labels = penguins.select("bill_depth_mm", "body_mass_g"), penguins["year"].to_numpy()
    fitted = boostwood.BoostClassifier(n_estimators=10).fit(features.to_numpy(), labels)
    fitted.save("model.bw")
    features.write_csv("new.csv")
    predictions = parse_csv(cli("predict", "model.bw", "new.csv"))["prediction"]
    assert predictions.to_list() == fitted.predict(features.to_numpy()).tolist()
    assert "2 columns in training order" in cli("predict", "model.bw", PENGUINS, status=1).err


def test_compare_prints_mean_and_standard_deviation(cli):
    captured = cli(
        "compare", PENGUINS, "-t", "sex", "--method", "boost", "--folds", 3, *SMALL_MODEL
    )
    mean, std, _ = map(float, re.search(r"boost (.*)", captured.out)[1].split())
    assert 0.92 < mean < 1
    assert 0 < std < 0.05


def test_column_names_are_escaped_in_terminal(cli, penguins):
    penguins.rename({"body_mass_g": "[/bold]\x1b[2J:cat:"}).write_csv("odd.csv")
    assert r"[/bold]\x1b[2J:cat:" in cli("train", "odd.csv", "-t", "sex", *SMALL_MODEL).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "absent.csv", "-t", "sex"], "absent.csv: No such file"),
        (["train", "data.csv", "-t", "specie"], "Did you mean 'species'?"),
        (["train", "data.csv", "-t", "sex", "--task", "regression"], "'male' in column 'sex'"),
        (["train", "data.csv", "-t", "sex", "--method", "magic"], "Unknown --method 'magic'"),
        (["train", "data.csv", "-t", "sex", "--set", "max_dept=2"], "Did you mean max_depth?"),
        (["train", "data.csv", "-t", "sex", "--set", "learning_rate=fast"], "learning_rate"),
        (["train", "data.csv", "-t", "sex", "-o", "data.csv"], "also an input"),
        (["train", "absent.csv", "-t", "sex", "-o", "no/model.bw"], "directory does not exist"),
        (["predict", "data.csv", "data.csv"], "data.csv"),
    ],
)
def test_invalid_input_prints_single_line_error(cli, arguments, message):
    Path("data.csv").write_bytes(PENGUINS.read_bytes())
    error = cli(*arguments, status=1).err
    assert message in error
    assert error.count("\n") == 1
    assert Path("data.csv").read_bytes() == PENGUINS.read_bytes()


def test_parse_error_in_later_batch_preserves_existing_output(cli, model, monkeypatch):
    monkeypatch.setattr(table_module, "_BATCH_CELLS", 800)
    Path("new.csv").write_text(PENGUINS.read_text() + "Adelie,Dream,long,18,190,3700,2008,male\n")
    Path("out.csv").write_text("old")
    assert "Row 335" in cli("predict", model, "new.csv", "-o", "out.csv", status=1).err
    assert Path("out.csv").read_text() == "old"
    assert {path.name for path in Path().iterdir()} == {"model.bw", "new.csv", "out.csv"}


def test_keyboard_interrupt_exits_130_without_message(cli, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(boostwood.BoostClassifier, "fit", raise_interrupt)
    assert cli("train", PENGUINS, "-t", "sex", "-o", "model.bw", status=130).err.strip() == ""
    assert not Path("model.bw").exists()


def test_text_option_parses_digits_as_categories(cli):
    codes = np.arange(100) % 4
    pl.DataFrame({"code": codes, "id": range(100), "y": codes % 2 + 0.5}).write_csv("train.csv")
    text_options = "--text", "code", "--text", "id"
    cli("train", "train.csv", "--target", "y", *text_options, "--output", "m.bw", *SMALL_MODEL)
    code, identifier = boostwood.load("m.bw").schema_.columns
    assert code.levels == ("0", "1", "2", "3") and not identifier.levels


def test_categories_match_case_insensitively(cli, model, penguins):
    expected = cli("predict", model, PENGUINS).out
    penguins.with_columns(pl.col("species").str.to_uppercase()).write_csv("upper.csv")
    captured = cli("predict", model, "upper.csv")
    assert captured.out == expected and "unknown category" not in captured.err


def test_monotonic_constraint_uses_parquet_enum_order(cli):
    grades = pl.Series(["low", "high", "mid"] * 30, dtype=pl.Enum(["low", "mid", "high"]))
    pl.DataFrame({"grade": grades, "y": [0.5, 2.5, 1.5] * 30}).write_parquet("train.parquet")
    cli("train", "train.parquet", "--target", "y", "--set", "monotonic_cst=[1]", "--output", "m.bw")
    assert (np.diff(boostwood.load("m.bw").predict({"grade": ["low", "mid", "high"]})) > 0).all()
