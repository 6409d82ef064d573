"""Exported models in ONNX Runtime match their estimators."""

import json
import sys
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from onnx.reference import ReferenceEvaluator
from onnx_running import (
    SMALL,
    assert_onnx_matches,
    create_edge_case_rows,
    create_onnx_inputs,
    create_table,
    run_onnx,
)
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression

import boostwood as bw
from boostwood.cli import main
from boostwood.io.onnx import graph as graph_module
from boostwood.model.trees import LEAF


def create_labels(y, n_classes):
    edges = np.quantile(y, np.arange(1, n_classes) / n_classes)
    return np.array(["low", "高", "mid"])[np.digitize(y, edges)]


def create_members(task):
    return [(name, getattr(bw, name + task)(**SMALL)) for name in ("Boost", "RandomForest")]


def get_class_name(model):
    return type(model).__name__


CLASSIFIERS = [
    bw.BoostClassifier(),
    bw.BoostClassifier(**SMALL),
    bw.DecisionTreeClassifier(random_state=0),
    bw.RandomForestClassifier(n_estimators=37, min_samples_leaf=2, random_state=0),
    bw.ExtraTreesClassifier(**SMALL),
    bw.BaggingClassifier(max_features=3, **SMALL),
    bw.AdaBoostClassifier(**SMALL),
    bw.AdaBoostClassifier(algorithm="SAMME.R", **SMALL),
    bw.MultiBoostClassifier(**SMALL),
    bw.SchapireBoostClassifier(recursion_depth=2, random_state=0),
    bw.GradientBoostingClassifier(**SMALL),
    bw.HistGradientBoostingClassifier(max_iter=8),
    bw.VotingClassifier(create_members("Classifier"), voting="soft", weights=[2, 1]),
    bw.VotingClassifier(create_members("Classifier")),
]
REGRESSORS = [
    bw.BoostRegressor(),
    bw.BoostRegressor("poisson", **SMALL),
    bw.BoostRegressor("quantile", quantile=[0.49, 0.5, 0.51], **SMALL),
    bw.BoostRegressor("quantile", quantile=[0.5], **SMALL),
    bw.DecisionTreeRegressor(random_state=0),
    bw.RandomForestRegressor(**SMALL),
    bw.IteratedBaggingRegressor(n_estimators=25, max_stages=2, random_state=0),
    bw.AdaBoostRegressor(**SMALL),
    bw.GradientBoostingRegressor(loss="huber", **SMALL),
    bw.HistGradientBoostingRegressor(loss="gamma", max_iter=8),
    bw.VotingRegressor([("log", bw.BoostRegressor("poisson")), *create_members("Regressor")]),
    bw.StackingRegressor(create_members("Regressor"), cv=2),
]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("model", CLASSIFIERS, ids=get_class_name)
def test_classifier_matches_estimator(model, n_classes):
    X, y = create_table()
    model = clone(model).fit(X, create_labels(y, n_classes))
    assert_onnx_matches(model, create_edge_case_rows(model))


@pytest.mark.parametrize("model", REGRESSORS, ids=get_class_name)
def test_regressor_matches_estimator(model):
    X, y = create_table()
    model = clone(model).fit(X, y - y.min() + 1)
    assert_onnx_matches(model, create_edge_case_rows(model))


def test_exponential_loss_applies_link_scale():
    X, y = create_table()
    assert_onnx_matches(bw.GradientBoostingClassifier(loss="exponential", **SMALL).fit(X, y > 1), X)


@pytest.mark.parametrize("estimator_class", [bw.BoostRegressor, bw.RandomForestRegressor])
def test_multi_output_regressor_matches_estimator(estimator_class):
    X, y = create_table()
    assert_onnx_matches(estimator_class(**SMALL).fit(X, np.column_stack([y, y**2])), X)


@pytest.mark.parametrize("estimator_class", [bw.BoostClassifier, bw.RandomForestClassifier])
def test_multilabel_classifier_matches_estimator(estimator_class):
    X, y = create_table()
    assert_onnx_matches(
        estimator_class(**SMALL).fit(X, np.column_stack([y > 0, y > 1, y < 2]).astype(int)), X
    )


def test_multi_output_classifier_keeps_classes_per_target():
    X, y = create_table()
    labels = np.column_stack([create_labels(y, 3), np.where(y > 2, "big", "small")])
    assert_onnx_matches(bw.DecisionTreeClassifier().fit(X, labels), X)


@pytest.mark.parametrize("labels", [[False, True], [-3, 8], [1.0, 2.0], ["b", "a"]])
def test_labels_keep_dtype(labels):
    X = np.array([[0.0], [1.0]])
    exported = bw.DecisionTreeClassifier().fit(X, labels).to_onnx()
    actual = run_onnx(exported, {"X": X})[0].tolist()
    assert actual == labels and type(actual[0]) is type(labels[0])
    assert json.loads(exported.metadata_props[0].value) == sorted(labels)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (bw.GradientBoostingClassifier(**SMALL), 1),
        (bw.HistGradientBoostingClassifier(max_iter=2), 0),
        (bw.BoostClassifier(**SMALL), 0),
        (bw.DecisionTreeClassifier(), 0),
    ],
)
def test_tie_breaking_matches_estimator(model, expected):
    X = np.zeros((4, 1))
    model = clone(model).fit(X, [0, 1, 0, 1])
    assert model.predict(X)[0] == expected
    assert_onnx_matches(model, X)


@pytest.mark.parametrize("estimator_class", [bw.AdaBoostClassifier, bw.RandomForestClassifier])
def test_single_class_model_matches_estimator(estimator_class):
    X = np.arange(4.0)[:, None]
    assert_onnx_matches(estimator_class(**SMALL).fit(X, ["only"] * 4), X)


def test_export_handles_single_leaf_trees_and_zero_trees():
    X, y = np.arange(4.0)[:, None], [1.0, 1.0, 1.0, 5.0]
    model = bw.RandomForestRegressor(n_estimators=30, random_state=0).fit(X, y)
    assert 0 < (model.trees_.nodes["feature_index"][model.trees_.roots[:-1]] == LEAF).sum() < 30
    assert_onnx_matches(model, X)
    model = bw.BoostRegressor(**SMALL).fit(X, y)
    model.trees_ = replace(model.trees_[:0], init_score=np.array([1e-60]))
    assert_array_equal(run_onnx(model.to_onnx(), {"X": X})[0], [1e-60] * 4)


def test_output_names_avoid_input_names():
    X = pd.DataFrame({"prediction": [0.0, 1.0], "a b/ü": ["x", "y"], "empty": [np.nan] * 2})
    model = bw.DecisionTreeClassifier().fit(X, [0, 1])
    graph = model.to_onnx().graph
    assert [value.name for value in graph.input] == list(X)
    assert [value.name for value in graph.output] == ["prediction_", "probabilities"]
    assert_onnx_matches(model, X)


def test_reference_evaluator_matches_estimator():
    X, y = create_table(60)
    model = bw.RandomForestClassifier(n_estimators=3, random_state=0).fit(X, create_labels(y, 3))
    actual = ReferenceEvaluator(model.to_onnx()).run(None, create_onnx_inputs(X))
    assert_array_equal(actual[1], model.predict_proba(X))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (bw.AdaBoostClassifier(LogisticRegression(), n_estimators=2), "LogisticRegression"),
        (bw.AdaBoostRegressor(LinearRegression(), n_estimators=2), "LinearRegression"),
        (bw.BaggingRegressor(LinearRegression(), n_estimators=2), "LinearRegression"),
        (bw.GradientBoostingRegressor(init=LinearRegression(), **SMALL), "LinearRegression"),
        (bw.VotingRegressor([("line", LinearRegression())]), "LinearRegression"),
        (bw.StackingClassifier(create_members("Classifier"), cv=2), "LogisticRegression"),
        (bw.StackingRegressor(create_members("Regressor"), cv=2, passthrough=True), "passthrough"),
    ],
)
def test_export_error_names_unsupported_component(model, cause):
    X = np.arange(40.0)[:, None]
    model = clone(model).fit(X, X[:, 0] > 12.5)
    with pytest.raises(TypeError, match=f"{get_class_name(model)} cannot be exported.*{cause}"):
        model.to_onnx()


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ({"c": pd.Categorical(["1", 1])}, "'c' has a number and a string"),
        ({"id": [2**70, 2**70 + 1]}, "'id' holds integers beyond"),
        ({"": [0, 1]}, "needs a name"),
    ],
)
def test_export_rejects_unrepresentable_column(X, message):
    with pytest.raises(ValueError, match=message):
        bw.DecisionTreeRegressor().fit(X, [0, 1]).to_onnx()


def test_export_rejects_unfitted_and_oversized_models(monkeypatch):
    with pytest.raises(NotFittedError):
        bw.BoostRegressor().to_onnx()
    monkeypatch.setattr(graph_module, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="2 GiB"):
        bw.DecisionTreeRegressor().fit(*create_table()).to_onnx()


def run_export(model, directory, output="model.onnx"):
    model.save(directory / "model.bw")
    with pytest.raises(SystemExit) as exit_info:
        main(["export", str(directory / "model.bw"), "--output", str(directory / output)])
    return exit_info.value.code


def test_export_command_writes_runnable_model(tmp_path, capsys):
    X, y = create_table()
    model = bw.BoostClassifier(**SMALL).fit(X, create_labels(y, 3))
    assert run_export(model, tmp_path) == 0
    assert "takes 5 inputs and gives prediction, probabilities" in capsys.readouterr().out
    assert_array_equal(
        run_onnx(onnx.load(tmp_path / "model.onnx"), create_onnx_inputs(X))[0], model.predict(X)
    )


def test_export_command_reports_error_and_keeps_existing_file(tmp_path, capsys, monkeypatch):
    X, y = np.arange(40.0)[:, None], np.arange(40) > 12
    model = bw.StackingClassifier(create_members("Classifier"), cv=2).fit(X, y)
    (tmp_path / "model.onnx").write_text("old")
    assert run_export(model, tmp_path) == 1
    assert "StackingClassifier cannot be exported" in capsys.readouterr().err
    assert run_export(model, tmp_path, "model.bw") == 1
    assert "also an input" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert run_export(model, tmp_path) == 1
    assert "pip install 'boostwood[onnx]'" in capsys.readouterr().err
    assert (tmp_path / "model.onnx").read_text() == "old"
