"""Forests, bagging and iterated bagging."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification, make_friedman1
from sklearn.metrics import mean_squared_error
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import boostwood as bw
from boostwood.ensemble.resampling import Sampler
from boostwood.io.tree_encoding import decode_trees, encode_trees

X, Y = make_friedman1(500, noise=1, random_state=0)
X = X.astype(np.float32)
LABELS = np.digitize(Y, [12, 17])
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, 500)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_forest_matches_sklearn_for_equal_seed(weights):
    parameters = {"max_depth": 3, "min_samples_leaf": 20, "oob_score": True, "random_state": 1}
    actual, expected = (
        library.RandomForestRegressor(30, **parameters).fit(X, Y, weights)
        for library in (bw, sklearn.ensemble)
    )
    assert_array_equal(actual.estimators_samples_, expected.estimators_samples_)
    assert_allclose(actual.predict(X), expected.predict(X))
    assert_allclose(actual.oob_prediction_, expected.oob_prediction_)
    assert_allclose(actual.feature_importances_, expected.feature_importances_)
    assert_array_equal(actual.apply(X), expected.apply(X))
    assert (actual.decision_path(X)[0] != expected.decision_path(X)[0]).nnz == 0


@pytest.mark.parametrize("replace", [False, True])
def test_bagging_with_feature_subsets_matches_sklearn(replace):
    tree = sklearn.tree.DecisionTreeRegressor(max_depth=3, min_samples_leaf=20)
    parameters = {"max_features": 4, "max_samples": 0.7, "bootstrap_features": replace}
    actual, expected = (
        library.BaggingRegressor(tree, random_state=1, **parameters).fit(X, Y)
        for library in (bw, sklearn.ensemble)
    )
    assert len(actual.trees_) == 10
    assert_allclose(actual.predict(X), expected.predict(X))
    members = zip(actual.estimators_, actual.estimators_features_, strict=True)
    assert_allclose(
        np.mean([member.predict(X[:, columns]) for member, columns in members], 0),
        actual.predict(X),
    )


@pytest.mark.parametrize("n_columns", [0, 3])
@pytest.mark.parametrize(("n_rows", "n_draws"), [(1, 3), (2, 1), (256, 256), (257, 100_000)])
def test_drawn_weights_count_the_drawn_rows(n_rows, n_draws, n_columns):
    sampler = Sampler(n_rows, n_draws, n_columns=9, n_drawn_columns=n_columns)
    rng = np.random.RandomState(0)
    expected_columns, rows = sampler.draw_indices(7, rng)
    columns, weights = sampler.draw_weights(7, rng)
    assert_array_equal(columns, expected_columns)
    assert_array_equal(weights, np.bincount(rows, minlength=n_rows))


def test_out_of_bag_fraction_is_one_over_e():
    forest = bw.RandomForestClassifier(oob_score=True, random_state=0).fit(X, LABELS)
    n_in_bag = np.mean([len(np.unique(rows)) for rows in forest.estimators_samples_])
    assert 1 - n_in_bag / 500 == pytest.approx(0.368, abs=0.005)
    assert forest.oob_score_ == np.mean(forest.oob_decision_function_.argmax(axis=1) == LABELS)
    assert 0.65 < forest.oob_score_ < 0.85


def test_resampling_edge_cases_warn_or_raise():
    with pytest.warns(UserWarning, match=r"low number \(1\)"):
        forest = bw.RandomForestRegressor(3, max_samples=1.0).fit(X, Y, np.full(500, 1 / 500))
    assert [tree.get_n_leaves() for tree in forest] == [1, 1, 1]
    with pytest.warns(UserWarning, match="do not have OOB scores"):
        bagging = bw.BaggingClassifier(n_estimators=2, oob_score=True).fit(X, LABELS)
    assert set(bagging.oob_decision_function_.sum(axis=1)) == {0, 1}
    with pytest.raises(ValueError, match="bootstrap=True"):
        bw.ExtraTreesRegressor(oob_score=True).fit(X, Y)


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample"])
def test_balanced_class_weight_equalizes_classes(class_weight):
    forest = bw.RandomForestClassifier(20, class_weight=class_weight, random_state=0).fit(X, Y > 20)
    assert_allclose(np.mean([tree.tree_.value[0, 0] for tree in forest], 0), 0.5, atol=0.02)


@pytest.mark.parametrize(
    "estimator_class", [bw.RandomForestClassifier, bw.ExtraTreesRegressor, bw.BaggingClassifier]
)
def test_trees_are_independent_of_thread_count_and_warm_start(estimator_class):
    single_fit = estimator_class(n_estimators=7, n_jobs=1, random_state=0).fit(X, LABELS)
    resumed = estimator_class(n_estimators=1, n_jobs=2, random_state=0, warm_start=True).fit(
        X, LABELS
    )
    resumed.set_params(n_estimators=7).fit(X, LABELS)
    assert_array_equal(resumed.trees_.nodes, single_fit.trees_.nodes)
    assert_array_equal(resumed.trees_.values, single_fit.trees_.values)


def test_third_party_members_receive_numeric_input_and_cannot_be_saved(tmp_path):
    frame = pd.DataFrame({"kind": list("ab") * 20, "size": np.linspace(0, 0.1, 40)})
    bagging = bw.BaggingClassifier(KNeighborsClassifier(), random_state=0).fit(frame, frame["kind"])
    assert bagging.predict({"size": 0.05, "kind": "b"}).tolist() == ["b"]
    with pytest.raises(TypeError, match=r"KNeighborsClassifier cannot be stored"):
        bagging.save(tmp_path / "model.bw")
    with pytest.raises(TypeError, match="not boostwood's trees"):
        bagging.to_model()


@pytest.mark.parametrize("name", ["RandomForestRegressor", "ExtraTreesClassifier"])
def test_saved_forest_is_compact_and_lossless(name, tmp_path):
    data = make_classification(1000, random_state=0) if "Class" in name else (X, Y)
    actual, expected = (getattr(library, name)(10).fit(*data) for library in (bw, sklearn.ensemble))
    actual.save(tmp_path / "model.bw")
    assert (tmp_path / "model.bw").stat().st_size < len(pickle.dumps(expected)) / 4
    loaded = bw.load(tmp_path / "model.bw")
    assert_array_equal(loaded.trees_.nodes, actual.trees_.nodes)
    assert_array_equal(loaded.trees_.values, actual.trees_.values)
    assert_array_equal(loaded.estimators_samples_, actual.estimators_samples_)


def test_special_float_values_round_trip():
    trees = bw.RandomForestRegressor(2, max_depth=4).fit(X, Y).trees_
    special_values = np.random.default_rng(0).choice(
        [0, -0.0, 1e-310, 0.3, np.inf, np.nan], (3, len(trees.nodes))
    )
    trees.nodes["weight"], trees.nodes["gain"], trees.values[:, 0] = special_values
    loaded = decode_trees(encode_trees(trees))
    actual = np.array([loaded.nodes["weight"], loaded.nodes["gain"], loaded.values[:, 0]])
    assert actual.tobytes() == special_values.tobytes()


def test_single_stage_iterated_bagging_equals_bagging():
    iterated = bw.IteratedBaggingRegressor(max_stages=1, random_state=0).fit(X, Y)
    bagged = bw.BaggingRegressor(n_estimators=50, oob_score=True, random_state=0).fit(X, Y)
    assert_array_equal(iterated.predict(X), bagged.predict(X))
    assert iterated.oob_errors_ == pytest.approx([mean_squared_error(Y, bagged.oob_prediction_)])


def test_iterated_bagging_reproduces_breiman_errors_on_friedman1():
    errors = []
    for seed in range(3):
        table, y = make_friedman1(2200, noise=1, random_state=seed)
        model = bw.IteratedBaggingRegressor(random_state=0).fit(table[:200], y[:200])
        stages = list(model.staged_predict(table[200:]))
        assert_array_equal(stages[-1], model.predict(table[200:]))
        assert len(stages) == len(model.estimators_) == 1 + model.oob_errors_.argmin()
        errors.append([mean_squared_error(y[200:], stages[i]) for i in (0, -1)])
    assert np.mean(errors, axis=0) == pytest.approx([6.3, 4.1], abs=0.6)


def test_iterated_bagging_handles_third_party_members_and_constant_target():
    model = bw.IteratedBaggingRegressor(KNeighborsRegressor(30), 25, max_stages=2, random_state=0)
    assert model.fit(X, Y).oob_errors_[1] < model.oob_errors_[0]
    assert model.score(X, Y) > 0.7
    constant_model = bw.IteratedBaggingRegressor(random_state=0).fit(X, np.full(500, 2.0))
    assert (constant_model.n_stages_, constant_model.predict(X[:1])[0]) == (1, 2)
    with pytest.warns(UserWarning, match="do not have OOB scores"):
        assert bw.IteratedBaggingRegressor().fit(X[:1], [3.0]).predict(X[:1])[0] == 3
