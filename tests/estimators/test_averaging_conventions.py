"""Conventions shared by trees, forests, bagging, voting, stacking and blending."""

import numpy as np
import pandas as pd
import pytest
from every_estimator import predict_output
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.estimator_checks import check_estimator

import boostwood as bw

WEIGHT_EQUIVALENCE_CHECKS = {
    f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")
}


def create_members(task):
    tree = getattr(bw, f"DecisionTree{task}")
    return [(f"tree{seed}", tree(max_depth=3, random_state=seed)) for seed in range(2)]


def iterate_estimators():
    for task in ("Classifier", "Regressor"):
        yield getattr(bw, f"DecisionTree{task}")(random_state=0)
        for family in ("RandomForest", "ExtraTrees", "Bagging"):
            yield getattr(bw, family + task)(n_estimators=5, random_state=0)
        yield getattr(bw, f"Stacking{task}")(create_members(task), cv=3)
        yield getattr(bw, f"Blending{task}")(create_members(task), random_state=0)
    yield bw.VotingClassifier(create_members("Classifier"), voting="soft")
    yield bw.VotingRegressor(create_members("Regressor"))
    yield bw.IteratedBaggingRegressor(n_estimators=20, max_stages=2, random_state=0)


def get_class_name(estimator):
    return type(estimator).__name__


parametrize_estimators = pytest.mark.parametrize(
    "estimator", list(iterate_estimators()), ids=get_class_name
)
# With more members, the mean probability and the mean decision may rank rows differently.
BAGGED_LINEAR_MODELS = [
    bw.BaggingClassifier(LogisticRegression(), 1, random_state=0),
    bw.BaggingRegressor(Ridge(), 2, random_state=0),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator", [*iterate_estimators(), *BAGGED_LINEAR_MODELS], ids=get_class_name
)
def test_sklearn_estimator_checks_pass(estimator):
    uses_resampling = any(
        word in get_class_name(estimator) for word in ("Forest", "Bagging", "Blending")
    )
    results = check_estimator(estimator, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert {
        k: v for k, v in failed.items() if not (uses_resampling and k in WEIGHT_EQUIVALENCE_CHECKS)
    } == {}


def create_raw_table(estimator, n_rows=300):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "colour": rng.choice(["red", "green", "blue", None], n_rows),
            "size": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=n_rows), "D"),
        }
    )
    signal = 2.0 * (frame["colour"] == "green") + (frame["size"] > 0)
    return frame, np.where(signal > 1, "high", "low") if is_classifier(estimator) else signal


@parametrize_estimators
def test_additive_trees_sum_to_prediction(estimator):
    frame, y = create_raw_table(estimator)
    model = clone(estimator).fit(frame, y)
    if is_classifier(model) and hasattr(model, "final_estimator_"):
        with pytest.raises(TypeError, match="sum of trees"):
            model.to_model().check_additive()
        return
    sums = sum(term.predict_raw(frame) for term in model.to_model().split_into_terms())
    np.testing.assert_allclose(sums.squeeze(), predict_output(model, frame), atol=1e-12)


@parametrize_estimators
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_fit_accepts_lists_matrices_and_dicts(estimator):
    X, y = [[i, i % 3] for i in range(40)], [-1.0] * 20 + [1.0] * 20
    for table in (X, np.matrix(X), {"a": list(range(40)), "b": ["x", "y"] * 20}):
        predicted = clone(estimator).fit(table, y).predict(table)
        assert np.sign(predicted[[0, -1]]).tolist() == [-1, 1]


@parametrize_estimators
def test_failed_fit_preserves_previous_model(estimator):
    frame, y = create_raw_table(estimator)
    model = clone(estimator).fit(frame, y)
    expected = predict_output(model, frame)
    with pytest.raises(ValueError, match="Negative"):
        model.fit(frame[["size"]], y, sample_weight=-np.ones(len(y)))
    np.testing.assert_array_equal(predict_output(model, frame), expected)
