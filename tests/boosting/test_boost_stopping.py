"""Early stopping, and the scorers, callbacks and custom losses that it depends on."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer, log_loss

from boostwood import BoostClassifier, BoostRegressor, GradientBoostingClassifier
from boostwood.boosting import defaults, trials
from boostwood.metrics.registry import REGRESSION_METRICS


def create_classification_data(n_rows=1200, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=list("abc"))
    return X, (rng.random(n_rows) < expit(2 * X.a - X.b - 1)).to_numpy(int)


def compute_log_loss_gradients(y, raw_scores):
    return expit(raw_scores) - y, expit(raw_scores) * expit(-raw_scores)


X, Y = create_classification_data()
X_VAL, Y_VAL = create_classification_data(500, seed=1)


@pytest.mark.parametrize(
    "validation", [{"X_val": X_VAL, "y_val": Y_VAL}, {}], ids=["validation set", "folds"]
)
def test_early_stopping_in_fixed_mode_retains_best_iteration(validation):
    model = BoostClassifier(n_estimators=500, patience=7).fit(X, Y, **validation)
    assert model.n_iter_ == model.best_iteration_ == model.validation_loss_.argmin()
    assert len(model.validation_loss_) == 1 + model.best_iteration_ + 7
    expected = BoostClassifier(n_estimators=model.n_iter_).fit(X, Y)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-6)
    assert not hasattr(expected, "best_iteration_")


def test_n_estimators_limits_early_stopping():
    assert BoostClassifier(n_estimators=5, patience=50).fit(X, Y).n_iter_ == 5


def test_best_iteration_is_last_iteration_without_validation_rows():
    assert BoostRegressor(n_estimators=9, patience=2).fit(X[:20], X.a[:20]).best_iteration_ == 9


def test_iteration_limit_grows_while_score_improves(monkeypatch):
    monkeypatch.setattr(defaults, "INITIAL_ITERATION_LIMIT", 50)
    y, model = 2 * X.a + X.b, BoostRegressor(learning_rate=0.01, max_depth=2, derived_columns=False)
    assert model.fit(X, y).score(X, y) > 0.95 and 50 < model.n_iter_ < 2000
    monkeypatch.setattr(defaults, "MAX_ITERATIONS", 70)
    with pytest.warns(ConvergenceWarning, match="stopped at 70 iterations"):
        model.fit(X, y)


def test_scorer_receives_out_of_fold_predictions_for_any_subset():
    def score_with_subsets(estimator, X, y):
        probabilities, is_low = estimator.predict_proba(X), (X.c < 0).to_numpy()
        assert_array_equal(estimator.predict_proba(X[is_low]), probabilities[is_low])
        assert estimator.predict(X.assign(a=9.0)).mean() >= estimator.predict(X).mean()
        stages = list(estimator.staged_predict_proba(X.assign(a=9.0)))
        assert len(stages) == estimator.n_iter_
        for last_stage in stages[-1:]:
            assert_allclose(last_stage, estimator.predict_proba(X.assign(a=9.0)))
        return -log_loss(y, probabilities)

    model = BoostClassifier(scoring=score_with_subsets, patience=2, learning_rate=0.5).fit(X, Y)
    assert_allclose(model.validation_score_, -model.validation_loss_, rtol=1e-9)


def test_metric_ignores_class_weight():
    model = BoostClassifier(n_estimators=9, scoring="neg_log_loss", class_weight={1: 10})
    model.fit(X, Y, X_val=X_VAL, y_val=Y_VAL)
    assert model.validation_score_[-1] == pytest.approx(
        -log_loss(Y_VAL, model.predict_proba(X_VAL))
    )


def test_scorer_without_weight_parameter_warns():
    model = BoostClassifier(scoring=lambda estimator, X, y: estimator.score(X, y), patience=1)
    with pytest.warns(UserWarning, match="scoring takes no sample_weight"):
        model.fit(X, Y, 1 + X.c.abs())


@pytest.mark.parametrize(("result", "expected"), [(17, 6), ("text", 6), (True, 1), (np.True_, 1)])
def test_only_true_stops_training(result, expected):
    assert BoostClassifier(n_estimators=6).fit(X, Y, callback=lambda _: result).n_iter_ == expected
    drop_in = GradientBoostingClassifier(n_estimators=6).fit(X, Y, monitor=lambda *_: result)
    assert drop_in.n_estimators_ == expected


def test_custom_loss_receives_train_and_validation_sets_separately(monkeypatch):
    def check_rows(y, raw_scores):
        assert_array_equal(y, {1600: y_train, 500: Y_VAL}[len(y)])
        return compute_log_loss_gradients(y, raw_scores)

    monkeypatch.setattr(trials, "TRIAL_ROWS", 700)
    X_train, y_train = create_classification_data(1600)
    model = BoostClassifier(check_rows, patience=3).fit(X_train, y_train, X_val=X_VAL, y_val=Y_VAL)
    assert model.score(X_VAL, Y_VAL) > 0.75


def test_custom_log_loss_equals_builtin_loss_on_categorical_features():
    table = X.assign(region=np.random.default_rng(0).choice(list("uvwxyz"), len(X)))
    actual, expected = (
        BoostClassifier(loss, n_estimators=20).fit(table, Y).predict_proba(table)
        for loss in (compute_log_loss_gradients, "log_loss")
    )
    assert_allclose(actual, expected, atol=1e-4)


def test_warm_start_continues_after_scoring():
    model = BoostClassifier(scoring="roc_auc", patience=3).fit(X, Y)
    n_estimators = model.n_iter_ + 4
    model.set_params(warm_start=True, n_estimators=n_estimators, patience="auto")
    assert model.fit(X, Y).n_iter_ == n_estimators


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_warm_start_with_early_stopping_does_not_exceed_n_estimators(n_jobs):
    model = BoostClassifier(n_estimators=3, warm_start=True, n_jobs=n_jobs).fit(X, Y)
    assert model.set_params(patience=2).fit(X, Y).n_iter_ == 3


@pytest.mark.parametrize("y", [Y, Y + (X.c > 0)], ids=["binary", "multiclass"])
def test_builtin_accuracy_equals_sklearn_scorer(y):
    actual, expected = (
        BoostClassifier(scoring=scoring, patience=3).fit(X, y, 1 + X.c.abs()).validation_score_
        for scoring in ("accuracy", get_scorer("accuracy"))
    )
    assert_array_equal(actual, expected)


def test_registered_metric_that_is_minimized_is_negated(monkeypatch):
    class MeanAbsoluteError:
        greater_is_better = False

        def compute_metric(self, dataset, predictions):
            return np.abs(dataset.target[predictions.rows] - predictions.raw_scores).mean()

    monkeypatch.setitem(REGRESSION_METRICS, "mae", MeanAbsoluteError())
    actual, expected = (
        BoostRegressor(n_estimators=9, patience=3, scoring=scoring).fit(X, Y).validation_score_
        for scoring in ("mae", "neg_mean_absolute_error")
    )
    assert_allclose(actual, expected)


def test_scorer_receives_copy_and_estimator_is_unchanged():
    def check_estimator_state(estimator, X, y):
        assert estimator is not model and vars(model).keys() == model.get_params().keys()
        return 0.0

    model = BoostClassifier(n_estimators=2, patience=2, scoring=check_estimator_state)
    model.fit(X, Y)
