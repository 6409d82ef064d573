"""`predict`, `evaluate` and `report` on each kind of output, and the scores of each."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from command_line import run_command, run_json, run_predict
from sklearn import metrics
from sklearn.model_selection import KFold

import boostwood as bw
from boostwood.cli.predictions import Output
from boostwood.cli.readers import table as table_module
from boostwood.cli.report import charts, tables
from boostwood.cli.scoring import LabeledOutput, compute_scores

RNG = np.random.default_rng(0)
X = pl.DataFrame({"x": RNG.normal(size=300).round(3)})
Y = np.exp(X["x"].to_numpy() + RNG.normal(size=300) / 2).round(3)
LABELS = np.column_stack([Y > 1, Y > 2]).astype(int)
WEIGHTS = RNG.uniform(0.1, 3, 300)


@pytest.fixture
def apply_model(capsys, tmp_path, monkeypatch):
    """A function that returns the predictions, the evaluation and the report of a model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(table_module, "_BATCH_CELLS", 500)
    # test_report.py covers the rendering. Each chart is still drawn.
    monkeypatch.setattr(charts.Figure, "savefig", lambda *arguments, **keywords: None)

    def run_commands(model, y, *options):
        model.save("model.bw")
        targets = {f"y{j}": column for j, column in enumerate(y.reshape(len(y), -1).T)}
        X.with_columns(**targets, extra=WEIGHTS).write_csv("data.csv")
        arguments = "model.bw", "data.csv", *options
        scoring = *arguments, *(word for name in targets for word in ("--target", name))
        run_command(capsys, "report", *scoring, "--output", "report.html")
        page = Path("report.html").read_text("utf-8")
        return run_predict(capsys, *arguments), run_json(capsys, "evaluate", *scoring), page

    return run_commands


def test_quantiles_have_one_column_each_and_pinball_scores(apply_model):
    model = bw.BoostRegressor("quantile", quantile=[0.1, 0.9], n_estimators=20).fit(X, Y)
    output, result, page = apply_model(model, Y)
    lower, upper = model.predict(X).T
    assert output.columns == ["quantile_0.1", "quantile_0.9"]
    np.testing.assert_allclose(output.to_numpy(), model.predict(X))
    losses = [metrics.mean_pinball_loss(Y, y, alpha=q) for y, q in ((lower, 0.1), (upper, 0.9))]
    assert result["scores"] == pytest.approx(
        {
            "pinball": np.mean(losses),
            "coverage": np.mean((lower <= Y) & (upper >= Y)),
            "width": np.mean(upper - lower),
            "below_0.1": np.mean(lower >= Y),
            "below_0.9": np.mean(upper >= Y),
        }
    )
    assert "Quantile calibration" in page and "ideal 0.8" in page


def test_intervals_are_written_at_requested_coverage(apply_model):
    model = bw.BoostRegressor(n_estimators=20, intervals=True).fit(X, Y)
    output, result, page = apply_model(model, Y, "--coverage", 0.8)
    lower, upper = model.predict_interval(X, 0.8).T
    assert output.columns == ["prediction", "lower", "upper"]
    np.testing.assert_allclose(output.to_numpy().T, [model.predict(X), lower, upper])
    assert result["scores"]["coverage"] == pytest.approx(np.mean((lower <= Y) & (upper >= Y)))
    assert "ideal 0.8" in page


@pytest.mark.parametrize(
    ("settings", "column_count"),
    [("--set loss=quantile --set quantile=[0.1,0.9]", 2), ("--set intervals=true", 3)],
)
def test_train_accepts_quantiles_and_intervals(capsys, tmp_path, settings, column_count):
    X.with_columns(y=Y).write_csv(data := tmp_path / "data.csv")
    run_command(capsys, "train", data, "-t", "y", "-o", tmp_path / "model.bw", *settings.split())
    assert run_predict(capsys, tmp_path / "model.bw", data).width == column_count


@pytest.mark.parametrize(
    "model",
    [
        bw.GradientBoostingRegressor(loss="quantile", alpha=0.8, n_estimators=5),
        bw.HistGradientBoostingRegressor(loss="quantile", quantile=0.8, max_iter=5),
    ],
)
def test_single_quantile_is_scored_by_pinball_loss(apply_model, model):
    output, result, _ = apply_model(model.fit(X, Y), Y)
    expected = metrics.mean_pinball_loss(Y, output["prediction"], alpha=0.8)
    assert result["scores"]["pinball"] == pytest.approx(expected)


@pytest.mark.parametrize("estimator_class", [bw.BoostRegressor, bw.RandomForestRegressor])
def test_multiple_targets_are_scored_separately(apply_model, capsys, estimator_class):
    y = np.column_stack([Y, -np.log(Y)])
    model = estimator_class(n_estimators=5).fit(X, y)
    output, result, page = apply_model(model, y)
    assert output.columns == ["prediction_0", "prediction_1"]
    np.testing.assert_allclose(output.to_numpy(), model.predict(X))
    expected = metrics.r2_score(y, model.predict(X), multioutput="raw_values")
    assert [x["r2"] for x in result["scores_by_target"].values()] == pytest.approx(expected)
    assert result["scores"]["r2"] == pytest.approx(expected.mean())
    assert "Errors: y1" in page
    error = run_command(capsys, "evaluate", "model.bw", "data.csv", "-t", "y0", status=1).err
    assert "predicts 2 targets" in error


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (bw.BoostClassifier(n_estimators=20), LABELS),
        (bw.RandomForestClassifier(n_estimators=5), LABELS),
        (bw.DecisionTreeClassifier(max_depth=2), np.array(["a", "b", "c"])[LABELS.cumsum(1)]),
        (
            bw.StackingClassifier(
                [("tree", bw.DecisionTreeClassifier(max_depth=2))],
                bw.DecisionTreeClassifier(max_depth=2),
                cv=KFold(2),
            ),
            LABELS,
        ),
    ],
)
def test_multioutput_classifier_has_one_prediction_per_target(apply_model, model, y):
    output, result, page = apply_model(model.fit(X, y), y)
    assert output.select("^prediction.*$").to_numpy().tolist() == model.predict(X).tolist()
    accuracies = [scores["accuracy"] for scores in result["scores_by_target"].values()]
    assert accuracies == pytest.approx((model.predict(X) == y).mean(axis=0))
    assert page.count("Confusion matrix") == 2


def test_offset_option_supplies_offset_argument(apply_model, capsys):
    model = bw.BoostRegressor("poisson", n_estimators=5).fit(X, Y, offset=WEIGHTS)
    output, _, _ = apply_model(model, Y, "--offset", "extra")
    np.testing.assert_allclose(output["prediction"], model.predict(X, WEIGHTS))
    assert "Without --offset" in run_command(capsys, "predict", "model.bw", "data.csv").err


@pytest.mark.parametrize("power", [1.0, 1.3, 2.0])
def test_regression_scores_match_sklearn(power):
    y_pred = np.exp(X["x"].to_numpy())
    scores = compute_scores(LabeledOutput("y", Output(y_pred[:, None], power=power), Y, WEIGHTS))
    keywords = {"y_true": Y, "y_pred": y_pred, "sample_weight": WEIGHTS}
    assert scores == pytest.approx(
        {
            "deviance": metrics.mean_tweedie_deviance(power=power, **keywords),
            "d2": metrics.d2_tweedie_score(power=power, **keywords),
            "total_ratio": (Y @ WEIGHTS) / (y_pred @ WEIGHTS),
            "rmse": metrics.root_mean_squared_error(**keywords),
            "mae": metrics.mean_absolute_error(**keywords),
            "r2": metrics.r2_score(**keywords),
        }
    )


@pytest.mark.parametrize("positive_index", [0, 1])
def test_binary_scores_and_threshold_table_match_sklearn(positive_index):
    probabilities = (0.5 + np.tanh(X["x"].to_numpy()) / 2.5).round(1)  # With ties.
    values = np.column_stack([(1 - probabilities).round(1), probabilities])
    output = Output(values, pl.Series(["a", "b"]), True, positive_index, threshold=0.3)
    labeled = LabeledOutput("y", output, LABELS[:, 0], WEIGHTS)
    y_true, p = LABELS[:, 0] == positive_index, values[:, positive_index]

    def compute_expected(threshold):
        names = "precision", "recall", "f1"
        functions = {name: getattr(metrics, f"{name}_score") for name in names}
        return {k: f(y_true, p >= threshold, sample_weight=WEIGHTS) for k, f in functions.items()}

    assert compute_scores(labeled, "jaccard") == pytest.approx(
        {
            "jaccard": metrics.jaccard_score(y_true, p >= 0.3, sample_weight=WEIGHTS),
            "accuracy": metrics.accuracy_score(y_true, p >= 0.3, sample_weight=WEIGHTS),
            "auc": metrics.roc_auc_score(y_true, p, sample_weight=WEIGHTS),
            "log_loss": metrics.log_loss(y_true, p, sample_weight=WEIGHTS),
            "average_precision": metrics.average_precision_score(y_true, p, sample_weight=WEIGHTS),
        }
        | compute_expected(0.3)
    )
    rows = tables.build_threshold_table(labeled)
    assert len(rows) > 5 and [row["threshold"] for row in rows if row["is_current"]] == [0.3]
    for row in rows:
        expected = compute_expected(row["threshold"])
        expected["lift"] = expected["precision"] / np.average(y_true, weights=WEIGHTS)
        assert {name: row[name] for name in expected} == pytest.approx(expected)
