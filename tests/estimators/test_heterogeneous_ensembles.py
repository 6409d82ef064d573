"""Voting, stacking and blending."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.datasets import make_friedman1
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline

import boostwood as bw

X, Y = make_friedman1(400, noise=1, random_state=0)
LABELS = np.array(["low", "mid", "top"])[np.digitize(Y, [12, 17])]
TREE = ("tree", bw.DecisionTreeClassifier(random_state=0))
STUMP = ("stump", bw.DecisionTreeClassifier(max_depth=1))


class RecordingClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.X_, self.y_ = X, y
        return self


@pytest.mark.parametrize("voting", ["hard", "soft"])
def test_voting_with_one_nonzero_weight_equals_that_member(voting):
    members = [STUMP, TREE, ("bayes", GaussianNB())]
    ensemble = bw.VotingClassifier(members, voting=voting, weights=[1, 0, 0]).fit(X, LABELS)
    assert_array_equal(ensemble.predict(X), STUMP[1].fit(X, LABELS).predict(X))
    with pytest.raises(ValueError, match="sum to zero"):
        ensemble.set_params(weights=[0, 0, 0]).fit(X, LABELS)


@pytest.mark.parametrize(("family", "n_rows"), [("Stacking", 400), ("Blending", 80)])
def test_final_estimator_receives_no_target_leakage(family, n_rows):
    noise = np.arange(400) % 2
    model = getattr(bw, f"{family}Classifier")([TREE], RecordingClassifier()).set_params(
        stack_method="predict"
    )
    if family == "Blending":
        model.set_params(random_state=0)
    recorder = model.fit(X, noise).final_estimator_
    assert len(recorder.y_) == n_rows
    assert np.mean(recorder.X_[:, 0] == recorder.y_) == pytest.approx(0.5, abs=0.12)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator_class", [bw.StackingClassifier, bw.BlendingClassifier])
def test_singleton_class_is_retained(estimator_class):
    model = estimator_class([TREE, STUMP]).fit(X, np.where(np.arange(400) == 7, "odd", LABELS))
    assert model.classes_.tolist() == ["low", "mid", "odd", "top"]
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_passthrough_and_dropped_members_round_trip(tmp_path):
    frame = pd.DataFrame({"size": X[:, 3], "kind": np.where(X[:, 0] > 0.5, "a", "b")})
    model = bw.StackingClassifier([STUMP, ("gone", "drop")], passthrough=True).fit(frame, Y > 14)
    model.save(tmp_path / "model.bw")
    loaded = bw.load(tmp_path / "model.bw")
    assert loaded.named_estimators_ == {"stump": loaded.estimators_[0], "gone": "drop"}
    assert loaded.get_feature_names_out().tolist() == ["stackingclassifier_stump", "size", "kind"]
    assert_array_equal(loaded.predict_proba(frame[["kind", "size"]]), model.predict_proba(frame))


def test_third_party_members_receive_unmodified_input(tmp_path):
    text_pipeline = make_pipeline(CountVectorizer(), MultinomialNB())
    ensemble = bw.VotingClassifier([("words", text_pipeline)]).fit(
        ["good day", "bad day"], ["yes", "no"]
    )
    assert ensemble.predict(["so good"]).tolist() == ["yes"]
    with pytest.raises(TypeError, match="Pipeline cannot be stored without pickle"):
        ensemble.save(tmp_path / "model.bw")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("family", ["Voting", "Stacking", "Blending"])
@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
def test_default_members_fit_and_round_trip(family, task, tmp_path):
    y, min_score = (LABELS, 0.6) if task == "Classifier" else (Y * 1e-9, 0.65)
    model = getattr(bw, family + task)()
    if family != "Voting":
        model.set_params(**{"cv": 2} if family == "Stacking" else {"random_state": 0})
    model.fit(X[:300], y[:300]).save(tmp_path / "model.bw")
    loaded = bw.load(tmp_path / "model.bw")
    assert loaded.estimators is None
    assert list(loaded.named_estimators_) == ["boost", "random_forest", "extra_trees"]
    assert loaded.score(X[300:], y[300:]) == model.score(X[300:], y[300:]) > min_score
    assert len(loaded.get_feature_names_out()) == loaded.transform(X).shape[1]


def test_voting_explains_derived_features_of_members():
    boost, tree = bw.BoostRegressor(), bw.DecisionTreeRegressor(max_depth=2)
    ensemble = bw.VotingRegressor([("tree", tree), ("boost", boost)], weights=[1, 3]).fit(X, Y)
    assert len(ensemble.estimators_[1].transforms_)
    first, second = (member.explain(X).values for member in ensemble.estimators_)
    assert_allclose(ensemble.explain(X).values, (first + 3 * second) / 4, atol=1e-9)
    poisson_ensemble = bw.VotingRegressor(
        [("counts", bw.BoostRegressor("poisson", n_estimators=2))]
    )
    with pytest.raises(TypeError, match="link function"):
        bw.VotingRegressor([("inner", poisson_ensemble)]).fit(X, Y).explain(X)


class SeriesRegressor(RegressorMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.mean_ = np.mean(y)
        return self

    def predict(self, X):
        return pd.Series(np.asarray(X)[:, 0] + self.mean_, index=np.arange(len(X))[::-1])


@pytest.mark.parametrize("name", ["Voting", "Stacking", "Blending", "Bagging", "IteratedBagging"])
def test_member_may_return_series(name):
    X = np.random.default_rng(0).normal(size=(200, 2))
    model = getattr(bw, f"{name}Regressor")()
    if "estimators" in model.get_params():
        model.set_params(estimators=[("series", SeriesRegressor())])
    else:
        model.set_params(estimator=SeriesRegressor(), random_state=0)
    predictions = model.fit(X, X[:, 0]).predict(X)
    assert type(predictions) is np.ndarray and np.corrcoef(predictions, X[:, 0])[0, 1] > 0.99
