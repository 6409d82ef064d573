"""The scripts in examples/ run, and print the expected values."""

import re
import runpy
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

import boostwood

EXAMPLES = Path(__file__).parents[2] / "examples"
matplotlib.use("Agg")


@pytest.fixture
def run_example(capsys, tmp_path, monkeypatch):
    def run_script(name):
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    yield run_script
    pyplot.close("all")


def test_residuals_example_prints_expected_rmse(run_example):
    errors = re.findall(r"RMSE is (\S+)", run_example("residuals_by_hand.py"))
    assert list(map(float, errors)) == pytest.approx([0.0947, 0.0818, 0.0612])
    assert 10_000 < Path("boosting-stages.png").stat().st_size < 100_000


def test_adaboost_example_prints_expected_estimator_weights(run_example):
    output = run_example("adaboost_five_points.py")
    assert re.findall(r"estimator weight (\d\S+)", output) == ["1.3863", "1.9459", "1.7918"]
    assert "5 of 5 rows correctly" in output
    assert 10_000 < Path("adaboost-rounds.png").stat().st_size < 100_000


def test_house_prices_example_reaches_nominal_coverage(run_example):
    assert 85 <= int(re.search(r"cover (\d+)%", run_example("house_prices.py"))[1]) <= 96


def test_compare_methods_example_scores_all_classifiers(run_example):
    rows = [line.split() for line in run_example("compare_methods.py").splitlines()[1:]]
    assert {row[0] for row in rows} == {n for n in dir(boostwood) if n.endswith("Classifier")}
    assert min(float(row[1]) for row in rows) > 0.8
