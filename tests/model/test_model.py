"""An estimator's `Model` predicts as the estimator does, and is never stale."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import FIXTURES, read_json
from sklearn.base import is_outlier_detector
from sklearn.exceptions import NotFittedError

import boostwood as bw

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X = np.random.default_rng(0).normal(size=(200, 3))
EXTERNAL = ("-linear", "StackingClassifier", "BlendingClassifier", "AdaBoostRegressor-members")
PATHS = sorted(FIXTURES.glob("*/*.bw"))


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_model_matches_estimator_or_raises_for_external_member(path):
    estimator, rows = bw.load(path), read_json(path.with_name("input.json"))
    if path.stem.endswith(EXTERNAL):
        with pytest.raises(TypeError, match="trees"):
            estimator.to_model()
        return
    model = estimator.to_model()
    raw_scores = model.predict_raw(rows)
    n_rows = len(next(iter(rows.values())))
    assert raw_scores.shape == (n_rows, model.n_outputs) == (n_rows, len(model.output_names))
    if isinstance(estimator, bw.RandomTreesEmbedding):  # The scores are the columns of the ones.
        assert_array_equal(raw_scores.ravel(), estimator.transform(rows).nonzero()[1])
        return
    if not model.classes:
        predict = estimator.score_samples if is_outlier_detector(estimator) else estimator.predict
        assert_allclose(model.apply_inverse_link(raw_scores), predict(rows), rtol=1e-12)
        return
    assert_array_equal(model.convert_to_labels(raw_scores), estimator.predict(rows))
    if hasattr(estimator, "predict_proba"):
        expected = estimator.predict_proba(rows)
        expected = np.hstack(expected) if isinstance(expected, list) else expected
        assert_allclose(model.apply_inverse_link(raw_scores), expected, rtol=1e-12)


def test_to_model_requires_fit():
    with pytest.raises(NotFittedError):
        bw.BoostRegressor().to_model()


@pytest.mark.parametrize(
    "estimator_class", [bw.BoostRegressor, bw.GradientBoostingRegressor, bw.RandomForestRegressor]
)
def test_one_row_prediction_follows_warm_start(estimator_class):
    estimator = estimator_class(n_estimators=2, warm_start=True, random_state=0).fit(X, X[:, 0])
    before = estimator.predict(X[:1])
    estimator.set_params(n_estimators=5).fit(X, X[:, 0])
    assert before != estimator.predict(X[:1]) == estimator.predict(X)[0]


def test_model_follows_set_params_of_voting_weights():
    members = [(f"depth {n}", bw.DecisionTreeRegressor(max_depth=n)) for n in (1, 3)]
    estimator = bw.VotingRegressor(members).fit(X, X[:, 0])
    estimator.to_model()
    estimator.set_params(weights=[0, 1])
    assert_allclose(estimator.to_model().predict_raw(X)[:, 0], estimator.estimators_[1].predict(X))


def test_caches_create_no_reference_cycle():
    estimator = bw.BoostRegressor(n_estimators=3, derived_columns=True).fit(X, X.sum(axis=1))
    estimator.predict(X[:1]), estimator.predict(X), estimator.explain(X[:1])
    gc.collect()
    gc.disable()
    try:
        trees = weakref.ref(estimator.trees_)
        del estimator
        assert trees() is None
    finally:
        gc.enable()
