"""Converted files predict, explain, save and export as the libraries that wrote them did."""

import gzip
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_running import assert_onnx_matches
from peer_models import (
    N_EXPLAINED_ROWS,
    create_input,
    create_training_input,
    get_fixture,
    get_input_kind,
    list_fixtures,
    read_expected,
)
from scipy import sparse
from sklearn.base import is_classifier

import boostwood as bw
from boostwood.errors import InputWarning

pytestmark = pytest.mark.filterwarnings("ignore", category=InputWarning)
every_fixture = pytest.mark.parametrize("path", list_fixtures(), ids=lambda path: path.stem)


def convert_fixture(path, with_table=False):
    """Return the converted model and its test rows."""
    kind = get_input_kind(path)
    X = create_training_input(kind) if with_table or "unnamed" in path.name else None
    return bw.convert(path, X, n_jobs=1), create_input(kind)


def get_tolerance(path):
    tolerance = 1e-5 if path.name.startswith("xgboost") else 1e-12
    return {"rtol": tolerance, "atol": tolerance}


def predict_values(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


@pytest.mark.parametrize("name", ["lightgbm-binary", "xgboost-binary", "xgboost-classes"])
def test_content_converts_like_its_file(name):
    expected, X = convert_fixture(path := get_fixture(name))
    content = gzip.decompress(path.read_bytes())
    source = bytearray(content) if ".ubj" in path.name else content.decode()
    assert_array_equal(bw.convert(source).predict_proba(X), expected.predict_proba(X))
    with pytest.raises(ValueError, match="Cannot convert the serialized model"):
        bw.convert(source[: len(source) // 2])


@every_fixture
def test_predictions_equal_those_of_the_source(path):
    (model, X), expected = convert_fixture(path), read_expected(path)
    actual = predict_values(model, X)
    if "booster" in expected:
        is_binary = is_classifier(model) and expected["booster"].ndim == 1
        assert_allclose(
            actual[:, 1] if is_binary else actual, expected["booster"], **get_tolerance(path)
        )
    elif is_classifier(model):
        assert_allclose(actual, expected["predict_proba"], **get_tolerance(path))
        assert_array_equal(model.predict(X), expected["predict"].squeeze())
    else:
        assert_allclose(actual, expected["predict"], **get_tolerance(path))
    assert_array_equal(
        np.concatenate([predict_values(model, X[i : i + 1]) for i in range(20)]), actual[:20]
    )


@every_fixture
def test_shap_values_equal_those_of_the_source(path):
    (model, X), expected = convert_fixture(path), read_expected(path)
    explanation = model.explain(X[:N_EXPLAINED_ROWS])
    totals = explanation.values.sum(axis=1) + explanation.base_values
    raw_scores = model.to_model().predict_raw(X[:N_EXPLAINED_ROWS])
    if "quantiles" in path.name:
        raw_scores.sort()
    assert_allclose(totals.reshape(raw_scores.shape), raw_scores, atol=1e-10)
    if "shap" in expected:
        shape = N_EXPLAINED_ROWS, -1, X.shape[1] + 1
        actual = np.concatenate([explanation.values, explanation.base_values[:, None]], axis=1)
        actual = np.moveaxis(actual, 1, -1).reshape(shape)
        assert_allclose(actual, expected["shap"].reshape(shape), **get_tolerance(path))


@every_fixture
def test_saved_and_pickled_models_predict_identically(path, tmp_path):
    model, X = convert_fixture(path)
    expected = predict_values(model, X)
    model.save(tmp_path / "model.bw")
    for restored in bw.load(tmp_path / "model.bw"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(predict_values(restored, X), expected)
        assert restored.to_text(-1) == model.to_text(-1)
    assert len(model.to_frame()) == len(model.trees_.nodes)
    assert model.feature_importances_.sum() == pytest.approx(float("constant" not in path.name))


@every_fixture
def test_onnx_export_predicts_identically(path):
    model, X = convert_fixture(path, with_table=True)
    if sparse.issparse(X):
        X = X.toarray()
    elif get_input_kind(path) == "flags":
        X = X.astype(float)
    elif not isinstance(X, np.ndarray):
        X = X.astype({"colour": object, "grade": float, "member": object, "shop": object})
    assert_onnx_matches(model, X)
