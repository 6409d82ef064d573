"""The commands with `--task ranking`."""

import numpy as np
import pytest
from command_line import run_command, run_json, run_predict
from numpy.testing import assert_allclose
from ranking_tables import compute_reference_ndcg, create_ranking_table

import boostwood as bw

TRAIN = "train", "train.csv", "--target", "grade", "--task", "ranking", "--group", "query"
FEW_TREES = "--set", "n_estimators=10"
X_TEST, TEST_GRADES, TEST_QUERIES = create_ranking_table(seed=1)


@pytest.fixture(autouse=True)
def write_tables(tmp_path, monkeypatch):
    """The training file has numbers as query labels, and the test file has text."""
    monkeypatch.chdir(tmp_path)
    frame, grades, queries = create_ranking_table()
    numbers = np.char.lstrip(queries, "q").astype(int)
    frame.assign(grade=grades, query=numbers).to_csv("train.csv", index=False)
    X_TEST.assign(grade=TEST_GRADES, query=TEST_QUERIES).to_csv("test.csv", index=False)


def test_train_predict_and_evaluate_agree(capsys):
    document = run_json(capsys, *TRAIN, "--set", "top_k=3", "-o", "model.bw")
    assert document["task"] == "ranking" and document["scores"]["ndcg"] > 0.9
    assert "query" not in bw.load("model.bw").feature_names_in_
    scores = run_predict(capsys, "model.bw", "test.csv", "--keep", "query", "--explain")
    expected = compute_reference_ndcg(
        2.0**TEST_GRADES - 1, scores["prediction"], scores["query"], 3
    )
    actual = run_json(capsys, "evaluate", "model.bw", "test.csv")["scores"]
    assert actual == pytest.approx({"ndcg": expected})


def test_validation_file_stops_training_and_is_scored(capsys):
    arguments = "--validation", "test.csv", "--set", "patience=3", "-o", "model.bw"
    document = run_json(capsys, *TRAIN, *FEW_TREES, *arguments)
    assert_allclose(document["scores"]["ndcg"], bw.load("model.bw").validation_score_.max())


@pytest.mark.parametrize("option", [("--metric", "ndcg"), ("--set", "gain=linear")])
def test_ranking_option_implies_task(capsys, option):
    arguments = "train.csv", "--target", "grade", "--group", "query", *FEW_TREES, *option
    document = run_json(capsys, "compare", *arguments, "--folds", "2")
    assert (document["task"], document["metric"]) == ("ranking", "ndcg")
    assert document["methods"]["boost"]["mean"] > 0.9


def test_boolean_grades_and_query_weights(capsys):
    weights = 1.0 + 9 * np.char.endswith(TEST_QUERIES, "1")
    labels = np.where(TEST_GRADES > 1, "true", "false")
    X_TEST.assign(grade=labels, query=TEST_QUERIES, w=weights).to_csv("train.csv", index=False)
    run_command(capsys, *TRAIN, "--set", "n_estimators=1", "--weight", "w", "-o", "model.bw")
    scores = run_predict(capsys, "model.bw", "train.csv")["prediction"]
    expected = compute_reference_ndcg(1.0 * (TEST_GRADES > 1), scores, TEST_QUERIES, 10, weights)
    actual = run_json(capsys, "evaluate", "model.bw", "train.csv")["scores"]["ndcg"]
    assert_allclose(actual, expected)


def test_model_from_python_needs_group_option(capsys):
    ranker = bw.BoostRanker(n_estimators=3).fit(X_TEST, TEST_GRADES, groups=TEST_QUERIES)
    ranker.save("model.bw")
    arguments = "evaluate", "model.bw", "test.csv", "--target", "grade"
    assert "Pass --group" in run_command(capsys, *arguments, status=1).err
    actual = run_json(capsys, *arguments, "--group", "query")["scores"]["ndcg"]
    assert_allclose(actual, ranker.score(X_TEST, TEST_GRADES, groups=TEST_QUERIES))


def test_report_lists_worst_queries_as_text(capsys, tmp_path):
    run_command(capsys, *TRAIN, *FEW_TREES, "--drop", "day", "-o", "model.bw")
    scores = np.where(TEST_QUERIES == "q7", bw.load("model.bw").predict(X_TEST), np.inf)
    grades = np.where(TEST_QUERIES == "q7", 0, TEST_GRADES) + 3 * (
        np.arange(600) == scores.argmin()
    )
    queries = np.where(TEST_QUERIES == "q7", "<b>7", TEST_QUERIES)
    X_TEST.assign(grade=grades, query=queries).to_csv("test.csv", index=False)
    run_command(capsys, "report", "model.bw", "test.csv", "-o", "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "a random order" in page and "NDCG by cutoff" in page and "Residuals" not in page
    first_row = page.partition("Worst-ranked queries")[2].split("<tr>")[2]
    assert first_row.startswith("<td>&lt;b&gt;7</td>")
    assert f"row {scores.argmin() + 2}, grade 3, at position 10" in first_row


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (TRAIN[:-2], "Ranking requires --group"),
        ((*TRAIN, "--method", "tree"), "does not support ranking"),
        ((*TRAIN, "--metric", "rmse"), "These do: ndcg"),
        ((*TRAIN, "--workers", "1"), "Ranking is not supported on a cluster"),
        ((*TRAIN[:3], "source", *TRAIN[4:]), "Ranking requires a numeric target"),
    ],
)
def test_invalid_options_are_rejected(capsys, arguments, message):
    assert message in run_command(capsys, *arguments, status=1).err
