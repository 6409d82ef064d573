"""Forests with many classes store sparse class fractions, and behave like dense forests."""

import json
import pickle
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx_running import assert_onnx_matches

import boostwood as bw
from boostwood.ensemble import resampling
from boostwood.model.sparse_trees import SparseTrees

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FORESTS = [bw.RandomForestClassifier, bw.ExtraTreesClassifier, bw.BaggingClassifier]
X = np.random.default_rng(0).normal(size=(2000, 3))


def fit_forest(estimator_class, tree_count, class_count, row_count=600, **parameters):
    model = estimator_class(n_estimators=tree_count, random_state=0, **parameters)
    return model.fit(X[:row_count], np.arange(row_count) % class_count)


def read_format_version(path):
    with zipfile.ZipFile(path) as zip_file:
        return json.loads(zip_file.read("boostwood.json"))["version"]


@pytest.mark.parametrize("estimator_class", FORESTS)
def test_size_is_linear_in_trees_and_classes(estimator_class, tmp_path):
    def measure_sizes(tree_count, class_count):
        model = fit_forest(estimator_class, tree_count, class_count, 2 * class_count)
        model.predict(X)
        model.save(tmp_path / "model.bw")
        assert "values" not in vars(model.trees_)
        return np.array([len(pickle.dumps(model)), (tmp_path / "model.bw").stat().st_size])

    sizes = measure_sizes(20, 1000)
    assert (sizes < 12 * measure_sizes(2, 1000)).all()
    assert (sizes < 8 * measure_sizes(20, 250)).all()  # Dense values grow 16-fold.


@pytest.mark.parametrize("estimator_class", FORESTS)
def test_sparse_forest_equals_dense_forest(estimator_class, monkeypatch, tmp_path):
    parameters = {"oob_score": True, "bootstrap": True}
    model = fit_forest(estimator_class, 4, 120, **parameters)
    monkeypatch.setattr(resampling, "MIN_SPARSE_CLASSES", 1000)
    expected = fit_forest(estimator_class, 4, 120, **parameters)
    model.save(tmp_path / "model.bw")
    for actual in (model, bw.load(tmp_path / "model.bw"), pickle.loads(pickle.dumps(model))):
        assert isinstance(actual.trees_, SparseTrees)
        assert_array_equal(actual.predict_proba(X), expected.predict_proba(X))
        assert_array_equal(actual.predict_proba(X[:1]), expected.predict_proba(X[:1]))
        assert_array_equal(actual.oob_decision_function_, expected.oob_decision_function_)
        assert_array_equal(actual.explain(X[:3]).values, expected.explain(X[:3]).values)
        assert_array_equal(actual.estimators_[2].tree_.value, expected.estimators_[2].tree_.value)
        assert_array_equal(actual.trees_.values, expected.trees_.values)
        assert_array_equal(actual.trees_.nodes, expected.trees_.nodes)
        assert actual.to_text(1) == expected.to_text(1)


def test_loaded_sparse_forest_warm_starts(tmp_path):
    fit_forest(bw.RandomForestClassifier, 2, 120).save(tmp_path / "model.bw")
    model = bw.load(tmp_path / "model.bw").set_params(warm_start=True, n_estimators=5)
    model.fit(X[:600], np.arange(600) % 120)
    assert isinstance(model.trees_, SparseTrees)
    expected = fit_forest(bw.RandomForestClassifier, 5, 120)
    assert_array_equal(model.predict_proba(X), expected.predict_proba(X))


def test_sparse_forest_exports_to_onnx():
    assert_onnx_matches(fit_forest(bw.RandomForestClassifier, 3, 120), X)


@pytest.mark.parametrize(
    ("class_count", "max_depth", "version"), [(99, None, 1), (100, None, 2), (100, 1, 1)]
)
def test_only_sparse_forests_need_format_2(class_count, max_depth, version, tmp_path):
    forest = bw.RandomForestClassifier(2, max_depth=max_depth, random_state=0)
    model = bw.VotingClassifier([("forest", forest)]).fit(X, np.arange(2000) % class_count)
    model.save(tmp_path / "model.bw")
    assert read_format_version(tmp_path / "model.bw") == version
