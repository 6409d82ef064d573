"""Converted scikit-learn models equal their source, from memory and from files."""

import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_running import assert_onnx_matches
from peer_models import compute_signal, create_columns, create_input
from sklearn import ensemble, tree
from sklearn.base import is_classifier
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import boostwood as bw
from boostwood.errors import InputWarning

pytestmark = pytest.mark.filterwarnings("ignore", category=InputWarning)
COLUMNS = create_columns(400, seed=0)
REAL = compute_signal(COLUMNS)
BINARY, LABELS = REAL > 2, np.array(["low", "mid", "high"], object)[np.digitize(REAL, [0, 4])]
TARGETS = np.column_stack([np.digitize(REAL, [0, 4]), 7 * BINARY])
CATEGORICAL = {"categorical_features": ["colour", "grade", "member"]}
FEW = {"n_estimators": 4}
STUMP = tree.DecisionTreeClassifier(max_depth=2)
CASES = [
    (tree.DecisionTreeRegressor(), "numbers", TARGETS),
    (tree.DecisionTreeClassifier(**CATEGORICAL), "frame", BINARY),
    (tree.ExtraTreeClassifier(), "numbers", LABELS),
    (ensemble.RandomForestClassifier(**FEW), "numbers", TARGETS),
    (ensemble.RandomForestRegressor(**FEW, **CATEGORICAL), "frame", REAL),
    (ensemble.ExtraTreesRegressor(**FEW, max_depth=5, categorical_features=[3, 6]), "codes", REAL),
    (ensemble.BaggingClassifier(**FEW, max_features=2, max_samples=4), "numbers", LABELS),
    (ensemble.AdaBoostClassifier(STUMP, **FEW), "complete", BINARY),
    (ensemble.AdaBoostClassifier(STUMP, **FEW), "complete", LABELS),
    (ensemble.AdaBoostRegressor(**FEW), "complete", REAL),
    (ensemble.GradientBoostingRegressor(**FEW, loss="huber"), "complete", REAL),
    (ensemble.GradientBoostingClassifier(**FEW, loss="exponential"), "complete", BINARY),
    (ensemble.GradientBoostingClassifier(**FEW), "complete", LABELS),
    (ensemble.GradientBoostingClassifier(**FEW, init="zero"), "complete", BINARY),
    (ensemble.HistGradientBoostingRegressor(max_iter=4, loss="poisson"), "numbers", abs(REAL)),
    (ensemble.HistGradientBoostingClassifier(max_iter=4, **CATEGORICAL), "frame", LABELS),
]


def create_table(kind, columns=None):
    if kind == "complete":
        return np.nan_to_num(create_input("numbers", columns))
    table = create_input(kind, columns)
    return table.drop(columns="shop") if kind == "frame" else table


@pytest.mark.parametrize(("source", "kind", "y"), CASES, ids=[type(x[0]).__name__ for x in CASES])
def test_converted_estimator_equals_source(source, kind, y, tmp_path):
    source.set_params(random_state=0).fit(create_table(kind, COLUMNS), y)
    X = create_table(kind)
    joblib.dump(source, tmp_path / "model.joblib")
    bw.convert(tmp_path / "model.joblib").save(tmp_path / "model.bw")
    for model in bw.convert(source), bw.load(tmp_path / "model.bw"):
        if not is_classifier(source):
            assert_allclose(model.predict(X), source.predict(X), rtol=1e-12)
            continue
        assert_array_equal(model.predict(X), source.predict(X))
        assert_allclose(np.hstack(model.predict_proba(X)), np.hstack(source.predict_proba(X)))
        assert hasattr(model, "decision_function") == hasattr(source, "decision_function")
        if hasattr(source, "decision_function"):
            assert_allclose(model.decision_function(X), source.decision_function(X), atol=1e-12)
    if kind == "frame":
        X = X.astype({"colour": object, "grade": float, "member": object})
    assert_onnx_matches(model, X)


def test_stages_and_importances_equal_those_of_gradient_boosting():
    X = create_table("complete", COLUMNS)
    source = ensemble.GradientBoostingClassifier(**FEW).fit(X, LABELS)
    model = bw.convert(source)
    assert_allclose(list(model.staged_predict_proba(X)), list(source.staged_predict_proba(X)))
    assert_allclose(model.feature_importances_, source.feature_importances_)


@pytest.mark.parametrize("options", [2, 3, 4, 5, "zlib", "gzip", "bz2", "xz", "lzma"])
def test_pickle_protocols_and_joblib_compressors_are_read(options, tmp_path):
    X, path = create_table("frame", COLUMNS), tmp_path / "model"
    source = ensemble.HistGradientBoostingClassifier(max_iter=2).fit(X, LABELS)
    if isinstance(options, int):
        path.write_bytes(pickle.dumps(source, options))
    else:
        joblib.dump(source, path, compress=(options, 1))
    assert_allclose(bw.convert(path).predict_proba(X), source.predict_proba(X))


def test_search_is_converted_as_its_best_estimator():
    X = create_table("numbers", COLUMNS)
    search = GridSearchCV(tree.DecisionTreeRegressor(), {"max_depth": [1, 3]}, cv=2).fit(X, REAL)
    assert_array_equal(bw.convert(search).predict(X), search.predict(X))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Ridge(), "scikit-learn Ridge cannot be converted"),
        (make_pipeline(tree.DecisionTreeRegressor()), "Pipeline.*last step"),
        (ensemble.BaggingRegressor(Ridge(), 2), "ensemble of Ridge"),
        (ensemble.GradientBoostingRegressor(**FEW, init=Ridge()), "init=Ridge"),
    ],
)
def test_inexact_estimator_is_refused_by_name(source, message):
    with pytest.raises(ValueError, match=message):
        bw.convert(source.fit(create_table("complete", COLUMNS), REAL))


def test_unfitted_and_foreign_objects_are_rejected():
    with pytest.raises(ValueError, match="RandomForestRegressor is not a fitted model"):
        bw.convert(ensemble.RandomForestRegressor())
    with pytest.raises(TypeError, match=r"not a builtins\.list"):
        bw.convert([])
