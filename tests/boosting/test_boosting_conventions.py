"""Properties of all classic boosting estimators: conventions, input, files and threads."""

import numpy as np
import pandas as pd
import pytest
from boosting_tables import create_grid_table
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.base import clone, is_classifier
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import check_estimator

import boostwood as bw

MODELS = [
    bw.HistGradientBoostingClassifier(max_iter=8, min_samples_leaf=5),
    bw.HistGradientBoostingRegressor(max_iter=8, min_samples_leaf=5),
    bw.GradientBoostingClassifier(n_estimators=8),
    bw.GradientBoostingRegressor(n_estimators=10),
    bw.AdaBoostClassifier(n_estimators=8),
    bw.AdaBoostClassifier(n_estimators=8, algorithm="SAMME.R"),
    bw.AdaBoostRegressor(n_estimators=5),
    bw.MultiBoostClassifier(n_estimators=5),
    bw.SchapireBoostClassifier(),
]
VARIANTS = [
    bw.HistGradientBoostingRegressor(loss="absolute_error", max_iter=4, early_stopping=True),
    bw.GradientBoostingClassifier(n_estimators=3, subsample=0.6, ccp_alpha=0.002, max_depth=5),
    bw.GradientBoostingRegressor(n_estimators=4, loss="huber", max_features=3),
]
parametrize_models = pytest.mark.parametrize("model", MODELS, ids=repr)


def fit_clone(model, X, y, weights=None, **params):
    return clone(model).set_params(random_state=0, **params).fit(X, y, weights)


def predict_output(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


@parametrize_models
def test_sklearn_estimator_checks_pass(model):
    """scikit-learn's own boosting estimators fail the two checks of weights as repeated rows."""
    results = check_estimator(model, on_fail=None, on_skip=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert {name: error for name, error in failed.items() if "equivalence" not in name} == {}


@parametrize_models
def test_raw_frames_fit_save_and_load(model, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"town": rng.choice(["a", "b", "c", None], 300), "x": rng.random(300)})
    X.loc[::7, "x"] = None
    y = X["town"].isin(["a", "c"]).to_numpy()
    model = fit_clone(model, X, np.where(y, "yes", "no") if is_classifier(model) else y)
    assert model.score(X, np.where(y, "yes", "no") if is_classifier(model) else y) > 0.8
    model.save(tmp_path / "model.bw")
    loaded = bw.load(tmp_path / "model.bw")
    assert_array_equal(predict_output(loaded, X[["x", "town"]]), predict_output(model, X))


@pytest.mark.parametrize("model", MODELS + VARIANTS, ids=repr)
def test_model_is_independent_of_thread_count(model):
    X, y, weights = create_grid_table(12_000, 3 * is_classifier(model), n_columns=20)
    serial, parallel = (fit_clone(model, X, y, weights, n_jobs=n).trees_ for n in (1, 2))
    assert_array_equal(serial.values, parallel.values)
    assert_array_equal(serial.nodes["threshold"], parallel.nodes["threshold"])


@parametrize_models
def test_sparse_equals_dense(model):
    X, y, _ = create_grid_table(400, 2 * is_classifier(model))
    X[np.abs(X) < [0.5, 1.0, 1.0, 1.9, 1.9]] = 0
    assert_allclose(
        predict_output(fit_clone(model, sparse.csr_array(X), y), X),
        predict_output(fit_clone(model, X, y), X),
        atol=1e-9,
    )


@pytest.mark.parametrize("model", MODELS[:6] + MODELS[7:], ids=repr)
def test_zero_weight_equals_dropped_row(model):
    X, y, weights = create_grid_table(400, 2 * is_classifier(model))
    weights[300:] = 0
    weighted, truncated = (
        fit_clone(model, X, y, weights),
        fit_clone(model, X[:300], y[:300], weights[:300]),
    )
    assert_allclose(predict_output(weighted, X), predict_output(truncated, X), atol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("model", [m for m in MODELS if hasattr(m, "decision_function")], ids=repr)
def test_raw_score_equals_sum_of_trees(model, n_classes):
    X, y, _ = create_grid_table(200, n_classes)
    model = fit_clone(model, X, y)
    sums = model.to_model().predict_raw(X)
    assert_array_equal(sums.squeeze(), model.decision_function(X))
    link = {"logistic": expit, "softmax": lambda z: softmax(z, axis=1)}[model.to_model().link]
    probabilities = model.predict_proba(X)
    assert_allclose(link(model.to_model().link_scale * sums), probabilities[:, -sums.shape[1] :])
    assert_array_equal(list(model.staged_predict_proba(X))[-1], probabilities)


@pytest.mark.parametrize(
    "model",
    [
        bw.AdaBoostClassifier(GaussianNB(), n_estimators=2),
        bw.GradientBoostingClassifier(init=GaussianNB(), n_estimators=2),
    ],
    ids=repr,
)
def test_external_estimator_raises_type_error(model, tmp_path):
    model = fit_clone(model, *create_grid_table(100, 2))
    with pytest.raises(TypeError, match="GaussianNB"):
        model.to_model()
    with pytest.raises(TypeError, match="GaussianNB"):
        model.save(tmp_path / "model.bw")
