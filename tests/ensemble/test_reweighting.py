"""AdaBoost, MultiBoosting and Schapire's boosting, against scikit-learn and their papers."""

from itertools import pairwise

import numpy as np
import pytest
from boosting_tables import create_grid_table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.datasets import load_diabetes, make_hastie_10_2
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import boostwood as bw


class RecordingTree(DecisionTreeClassifier):
    """A subclass is fitted as a third-party estimator, not by the native engine."""

    def fit(self, X, y, sample_weight=None):
        self.X_, self.y_, self.weights_ = X, y, sample_weight
        return super().fit(X, y, sample_weight)


def test_adaboost_matches_five_point_example():
    X, y = [[1, 2.1], [2, 1.1], [1.3, 1], [1, 1], [2, 1]], [1.0, 1.0, -1.0, -1.0, 1.0]
    model = bw.AdaBoostClassifier(n_estimators=3).fit(X, y)
    assert_allclose(model.estimator_errors_, [1 / 5, 1 / 8, 1 / 7])
    assert_allclose(model.estimator_weights_, np.log([4, 7, 6]))
    assert_allclose(model.decision_function(X), [0.9178, 2, -0.6013, -0.6013, 0.4809], atol=1e-4)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "member", [None, DecisionTreeClassifier(max_depth=2), LogisticRegression()]
)
def test_samme_matches_sklearn(n_classes, member):
    X, y, weights = create_grid_table(500, n_classes)
    weights[:20] = 0
    model, reference = (
        library.AdaBoostClassifier(member, n_estimators=12, learning_rate=0.8).fit(X, y, weights)
        for library in (bw, ensemble)
    )
    assert_allclose(model.estimator_weights_, reference.estimator_weights_, atol=1e-7)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-7)
    stages = [list(fitted.staged_decision_function(X)) for fitted in (model, reference)]
    assert_allclose(*stages, atol=1e-7)


def test_previous_member_has_chance_error_after_reweighting():
    X, y, _ = create_grid_table(300, 3)
    members = (
        bw.AdaBoostClassifier(RecordingTree(max_depth=2), n_estimators=4).fit(X, y).estimators_
    )
    for member, next_member in pairwise(members):
        assert next_member.weights_ @ (member.predict(X) != y) == pytest.approx(2 / 3)


def test_adaboost_training_error_satisfies_bound():
    X, y, _ = create_grid_table(300, 2)
    model = bw.AdaBoostClassifier(bw.DecisionTreeClassifier(max_depth=3)).fit(X, y)
    errors = model.estimator_errors_
    bounds = np.cumprod(2 * np.sqrt(errors * (1 - errors)))
    assert (1 - np.array(list(model.staged_score(X, y))) <= bounds).all()
    assert bounds[-1] < 0.05


def test_samme_real_predicts_geometric_mean_for_all_member_types():
    X, y, _ = create_grid_table(400, 3)
    parameters = {"algorithm": "SAMME.R", "n_estimators": 5, "learning_rate": 0.5}
    model = bw.AdaBoostClassifier(**parameters).fit(X, y)
    mean = np.exp(
        np.mean([np.log(np.maximum(m.predict_proba(X), 2.0**-52)) for m in model], axis=0)
    )
    assert_allclose(model.predict_proba(X), mean / mean.sum(axis=1, keepdims=True))
    assert_allclose(model.decision_function(X).sum(axis=1), 0, atol=1e-12)
    third_party = bw.AdaBoostClassifier(RecordingTree(max_depth=1), **parameters).fit(X, y)
    assert_allclose(third_party.decision_function(X), model.decision_function(X), atol=1e-9)
    logs = np.log(np.maximum(third_party[0].predict_proba(X), 2.0**-52))
    expected = np.exp(-0.5 * (logs[np.arange(400), y] - logs.mean(axis=1)))
    assert_allclose(third_party[1].weights_, expected / expected.sum())


@pytest.mark.parametrize(
    ("model", "error"),
    [
        (bw.AdaBoostClassifier(n_estimators=400), 0.116),
        (bw.AdaBoostClassifier(n_estimators=400, algorithm="SAMME.R"), 0.059),
        (
            bw.GradientBoostingClassifier(
                loss="exponential", n_estimators=400, learning_rate=1.0, max_depth=1
            ),
            0.061,
        ),
    ],
)
def test_hastie_error_rates_match_reference(model, error):
    X, y = make_hastie_10_2(n_samples=12000, random_state=1)
    model.fit(X[:2000], y[:2000])
    assert 1 - model.score(X[2000:], y[2000:]) == pytest.approx(error, abs=0.002)


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
@pytest.mark.parametrize("member", [DecisionTreeRegressor(max_depth=2), LinearRegression()])
def test_adaboost_r2_matches_sklearn(loss, member):
    X, y, weights = create_grid_table(3000, 0)
    model, reference = (
        library.AdaBoostRegressor(member, n_estimators=6, loss=loss, random_state=0).fit(
            X, y, weights
        )
        for library in (bw, ensemble)
    )
    assert_allclose(list(model.staged_predict(X)), list(reference.staged_predict(X)), atol=1e-9)


def test_adaboost_r2_predicts_value_of_one_member():
    X, y = load_diabetes(return_X_y=True)
    model = bw.AdaBoostRegressor(random_state=0).fit(X, y)
    assert model.score(X, y) > 0.55
    assert (np.array([member.predict(X) for member in model]) == model.predict(X)).any(axis=0).all()


def test_adaboost_r2_samples_rows_in_proportion_to_weights():
    X = np.arange(9000)[:, None] % 3
    model = bw.AdaBoostRegressor(n_estimators=1, random_state=0)
    tree = model.fit(X, X[:, 0], np.array([1.0, 0.0, 3.0])[X[:, 0]])[0].tree_
    assert (tree.node_count, tree.weighted_n_node_samples[0]) == (3, 9000)
    assert tree.weighted_n_node_samples[1] == pytest.approx(2250, abs=150)


def test_degenerate_first_member_stops_or_raises():
    X = [[0], [1], [2], [3]]
    perfect = bw.AdaBoostClassifier(n_estimators=3).fit(X, [0, 0, 1, 1])
    assert perfect.estimator_weights_.tolist() == [1, 0, 0]
    assert perfect.estimator_errors_.tolist() == [0, 1, 1]
    constant = DummyClassifier(strategy="constant", constant=1)
    with pytest.raises(ValueError, match="worse than random"):
        bw.AdaBoostClassifier(constant).fit(X, [0, 0, 0, 1])
    with pytest.raises(ValueError, match=r"at most 0\.5"):
        bw.MultiBoostClassifier(constant, random_state=0).fit(X * 50, [0, 0, 0, 1] * 50)
    uninformative = bw.AdaBoostRegressor(random_state=0).fit([[0]] * 100, [0, 1] * 50)
    assert uninformative.predict([[0]]) == pytest.approx(0.5, abs=0.2)
    assert uninformative.feature_importances_.tolist() == [0]


def test_multiboost_without_resets_equals_adaboost():
    X, y, _ = create_grid_table(300, 2)
    stump = bw.DecisionTreeClassifier(max_depth=1)
    multiboost = bw.MultiBoostClassifier(stump, n_estimators=15, n_subcommittees=1).fit(X, y)
    adaboost = bw.AdaBoostClassifier(n_estimators=15).fit(X, y)
    assert_allclose(multiboost.decision_function(X), adaboost.decision_function(X), atol=1e-9)


def test_multiboost_resets_weights_after_each_subcommittee():
    X, y, _ = create_grid_table(300, 2)
    model = bw.MultiBoostClassifier(
        RecordingTree(max_depth=2), n_estimators=10, random_state=0
    ).fit(X, y)
    errors = [model[i].weights_ @ (model[i - 1].predict(X) != y) for i in range(1, 10)]
    assert [i + 1 for i, error in enumerate(errors) if abs(error - 0.5) > 1e-9] == [4, 7]


def test_multiboost_retains_zero_error_members():
    model = bw.MultiBoostClassifier(n_estimators=4).fit([[0], [0], [1], [1]], [0, 0, 1, 1])
    assert_allclose(model.estimator_weights_, 23.03, atol=0.01)


def test_schapire_trains_learners_on_disjoint_rows():
    X, y, _ = create_grid_table(900, 2, n_columns=8)
    model = bw.SchapireBoostClassifier(RecordingTree(max_depth=2), random_state=0).fit(X, y)
    first, second, third = model.estimators_
    assert len(first.X_) == 300
    assert (first.predict(second.X_) != second.y_).mean() == 0.5
    assert (first.predict(third.X_) != second.predict(third.X_)).all()
    train_rows = np.concatenate([member.X_ for member in model])
    assert len(np.unique(train_rows, axis=0)) == len(train_rows)
    votes = np.mean([member.predict(X) for member in model], axis=0)
    assert_array_equal(model.predict(X), votes > 0.5)
    assert_allclose(model.predict_proba(X)[:, 1], votes)


def test_schapire_satisfies_error_bound_and_improves_with_recursion():
    X, y, _ = create_grid_table(900, 2)
    model = bw.SchapireBoostClassifier(RecordingTree(max_depth=3), partition=False).fit(X, y)
    max_error = max(1 - member.score(member.X_, member.y_, member.weights_) for member in model)
    assert 1 - model.score(X, y) <= 3 * max_error**2 - 2 * max_error**3
    deep = bw.SchapireBoostClassifier(recursion_depth=3, partition=False).fit(X, y)
    assert (len(deep), len(deep.committees_)) == (27, 13)
    assert deep.score(X, y) > model.score(X, y) + 0.03


@pytest.mark.parametrize("member", [None, LogisticRegression(), KNeighborsClassifier(1)])
@pytest.mark.parametrize("n_rows", [2, 7, 40])
def test_schapire_handles_empty_and_single_class_subsets(member, n_rows):
    X, y, _ = create_grid_table(n_rows, 3)
    model = bw.SchapireBoostClassifier(member, recursion_depth=3, random_state=0).fit(X, y)
    assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], model.predict(X))
