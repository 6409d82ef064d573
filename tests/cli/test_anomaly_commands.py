"""The commands with `--method isolation-forest`, on files without a target."""

import numpy as np
import polars as pl
import pytest
from command_line import PENGUINS, run_command, run_json, run_predict
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import boostwood as bw

TRAIN = "train", "--method", "isolation-forest"


def test_train_lists_and_predict_scores_anomalous_rows(capsys, tmp_path):
    amounts = np.random.default_rng(0).normal(50, 5, 200).round(2)
    amounts[17] = 900
    table = pl.DataFrame({"id": range(200), "amount": amounts, "shop": ["a", "b"] * 100, "n": 2})
    table.write_csv(data := tmp_path / "orders.csv", separator=";", decimal_comma=True)
    options = "--set", "contamination=0.05", "--weight", "N", "-o", (path := tmp_path / "model.bw")
    document = run_json(capsys, *TRAIN, data, *options)
    assert document["n_outliers"] == 10 and document["columns"]["n"]["role"] == "weight"
    assert document["top_rows"][0]["row"] == 19
    assert document["top_rows"][0]["reason"] == "amount = 900"

    model, result = bw.load(path), run_predict(capsys, path, data, "--keep", "id", "--explain")
    assert model.feature_names_in_.tolist() == ["amount", "shop"]
    assert result.columns[:3] == ["id", "prediction", "anomaly_score"]
    assert_array_equal(result["prediction"], model.predict(table))
    assert_allclose(result["anomaly_score"], -model.score_samples(table))
    assert result["effect_1"].arg_max() == 17
    assert (
        "Pass their labels as --target" in run_command(capsys, "evaluate", path, data, status=1).err
    )
    marked = run_predict(capsys, path, data, "--threshold", "0.6")
    assert_array_equal(marked["prediction"] == -1, result["anomaly_score"] >= 0.6)


@pytest.mark.parametrize(
    ("labels", "options"), [(("no", "yes"), ()), ((1, -1), ("--positive=-1",))]
)
def test_evaluate_and_report_score_labeled_outliers(capsys, tmp_path, labels, options):
    rng, is_outlier = np.random.default_rng(0), np.arange(200) % 10 == 0
    table = pl.DataFrame({"amount": rng.normal(size=200) * (1 + 5 * is_outlier)})
    (model := bw.IsolationForest(random_state=0).fit(table)).save(path := tmp_path / "model.bw")
    table.with_columns(fraud=np.take(labels, is_outlier)).write_csv(data := tmp_path / "data.csv")
    arguments = path, data, "--target", "fraud"
    scores = run_json(capsys, "evaluate", *arguments, *options)["scores"]
    assert_allclose(scores["auc"], roc_auc_score(is_outlier, -model.score_samples(table)))
    assert_allclose(scores["recall"], np.mean(model.predict(table)[is_outlier] == -1))
    assert "log_loss" not in scores
    if options:
        assert "--positive" in run_command(capsys, "evaluate", *arguments, status=1).err
    else:
        run_command(capsys, "report", *arguments, "-o", tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text("utf-8")
        assert "ROC curve" in page and "Calibration" not in page and "probability of" not in page


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ((*TRAIN, "--target", "sex"), 1, "takes no --target"),
        ((*TRAIN, "--group", "island"), 1, "--group does not apply"),
        ((*TRAIN, "--set", "contamination=2"), 1, "'contamination' parameter"),
        (("compare", *TRAIN[1:], "--target", "sex"), 1, "cannot be cross-validated"),
        (("train",), 2, "Missing option '--target'"),
    ],
)
def test_invalid_options_are_rejected(capsys, arguments, status, message):
    assert message in run_command(capsys, *arguments, PENGUINS, status=status).err


def test_predict_rejects_embedding(capsys, tmp_path):
    bw.RandomTreesEmbedding(2).fit(pl.read_csv(PENGUINS)).save(path := tmp_path / "model.bw")
    assert "has no predictions" in run_command(capsys, "predict", path, PENGUINS, status=1).err
