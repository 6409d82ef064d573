"""`boostwood predict --explain`."""

import io

import numpy as np
import polars as pl
import pytest
from command_line import PENGUINS, run_command
from polars.testing import assert_frame_equal

import boostwood as bw
from boostwood.cli import contributions
from boostwood.cli.readers import table


@pytest.fixture
def predict_explain(capsys, tmp_path):
    def run_predict(model, data, status=0):
        model.save(tmp_path / "model.bw")
        data.write_csv(tmp_path / "rows.csv")
        arguments = "predict", tmp_path / "model.bw", tmp_path / "rows.csv", "--explain"
        captured = run_command(capsys, *arguments, status=status)
        return captured if status else pl.read_csv(io.StringIO(captured.out))

    return run_predict


@pytest.mark.parametrize("target", ["sex", "species", "body_mass_g"])
def test_explain_writes_largest_shap_values_of_predicted_class(
    predict_explain, monkeypatch, target
):
    penguins = pl.read_csv(PENGUINS)
    X, y = penguins.drop(target), penguins[target]
    estimator_class = bw.BoostRegressor if y.dtype.is_numeric() else bw.BoostClassifier
    model = estimator_class(n_estimators=20).fit(X, y)
    output, explanation = predict_explain(model, X), model.explain(X)
    for row in range(0, X.height, 41):
        values, predicted = explanation.values[row], output["prediction"][row]
        if target == "species":
            values = explanation[row, :, predicted].values
        elif target == "sex" and [predicted] != explanation.output_names:
            values = -values
        for rank, j in enumerate(np.argsort(-np.abs(values))[:3].tolist(), 1):
            value = str(X[row, j]).removesuffix(".0")
            assert output[f"reason_{rank}"][row] == f"{X.columns[j]} = {value}"
            assert output[f"effect_{rank}"][row] == pytest.approx(values[j])
    monkeypatch.setattr(table, "_BATCH_CELLS", 500)
    monkeypatch.setattr(contributions, "_BATCH_SHAP_VALUES", 200)
    assert_frame_equal(predict_explain(model, X), output)


def test_explain_handles_formulas_missing_values_and_zero_contributions(predict_explain):
    X = pl.DataFrame({"=SUM(A1)": [1.5, None] * 5, "same": [1] * 10})
    output = predict_explain(bw.DecisionTreeRegressor().fit(X, [0, 4] * 5), X[:2])
    assert output.rows() == [
        (0, "'=SUM(A1) = 1.5", -2, None, None),
        (4, "'=SUM(A1) is missing", 2, None, None),
    ]


def test_explain_rejects_unsupported_model_before_output(predict_explain):
    X = pl.DataFrame({"x": range(20)})
    captured = predict_explain(bw.AdaBoostRegressor().fit(X, range(20)), X, status=1)
    assert not captured.out and "permutation_importance" in captured.err
    captured = predict_explain(bw.DecisionTreeRegressor().fit(X, np.eye(20, 2)), X, status=1)
    assert "multiple targets" in captured.err
