"""Running exported models in ONNX Runtime, and the input tables for them."""

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier

SECOND = pd.Timedelta(seconds=1)
SMALL = {"n_estimators": 8, "random_state": 0}


def run_onnx(exported, inputs):
    onnx.checker.check_model(exported, full_check=True)
    onnxruntime = pytest.importorskip("onnxruntime")  # It has no build for Python 3.15.
    return onnxruntime.InferenceSession(exported.SerializeToString()).run(None, inputs)


def create_onnx_inputs(X):
    if isinstance(X, np.ndarray):
        return {"X": X}
    inputs = {}
    for name, column in X.items():
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0)) // pd.Timedelta(microseconds=1) / 1e6
        elif column.dtype.kind == "m":
            column = column // SECOND + column % SECOND / SECOND
        values = (
            column.to_numpy() if column.dtype.kind in "iuf" else column.fillna("").to_numpy(object)
        )
        inputs[name] = values[:, None]
    return inputs


def assert_onnx_matches(model, X, inputs=None):
    actual, *probabilities = run_onnx(model.to_onnx(), inputs or create_onnx_inputs(X))
    expected = model.predict(X)
    assert actual.shape == expected.shape
    if not is_classifier(model):
        assert_allclose(actual, expected, rtol=1e-12, atol=1e-12)
        return
    assert_array_equal(actual, expected)
    expected = model.predict_proba(X) if hasattr(model, "predict_proba") else []
    for actual_probabilities, expected_probabilities in zip(
        probabilities, expected if isinstance(expected, list) else [expected], strict=True
    ):
        assert_allclose(actual_probabilities, expected_probabilities, rtol=1e-11, atol=1e-15)


def create_table(n_rows=400, seed=0, n_shops=40):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, n_rows))
    shop, days = rng.integers(n_shops, size=n_rows), rng.uniform(0, 900, n_rows)
    X = pd.DataFrame(
        {
            "a": a,
            "b": b.astype(np.float32),
            "shop": [f"店 {i}" for i in shop],
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "wait": pd.to_timedelta(days % 7, "s").round("ms"),
        }
    )
    y = a * b + a + np.sin(shop) + days / 500 + days % 7 / 7 + rng.normal(0, 0.2, n_rows)
    return X.mask(rng.random(X.shape) < 0.05), y


def create_edge_case_rows(model, n_shops=40):
    """Return rows with unknown shops, infinities, and `a` on and adjacent to its thresholds."""
    X = create_table(900, 1, n_shops + 5)[0]
    nodes = model.trees_.nodes if hasattr(model, "trees_") else model.estimators_[0].trees_.nodes
    thresholds = nodes["threshold"][nodes["feature_index"] == 0][:200]
    neighbors = [
        thresholds,
        np.nextafter(thresholds, np.inf),
        np.nextafter(thresholds, -np.inf),
        [np.inf, -np.inf, -0.0],
    ]
    X.loc[: 3 * len(thresholds) + 2, "a"] = np.concatenate(neighbors)
    return X
