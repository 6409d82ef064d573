"""`BoostClassifier` and `BoostRegressor`: scikit-learn conventions, both modes, and warm starts."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import boostwood
from boostwood import BoostClassifier, BoostRegressor
from boostwood.data.folds import NO_FOLD, assign_folds


def create_regression_data(n_rows=1200, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, X[:, 0] + np.sin(2 * X[:, 1]) + rng.normal(scale=0.5, size=n_rows)


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@parametrize_with_checks(
    [BoostClassifier(), BoostRegressor(), BoostClassifier(n_estimators=20)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{form}_data": "as in scikit-learn's histogram boosting"
        for form in ("dense", "sparse")
    },
)
def test_estimator_passes_sklearn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("tree_size", [(3, None), (None, 6)], ids=["depth-wise", "leaf-wise"])
def test_fixed_mode_matches_sklearn_histogram_boosting(n_classes, tree_size):
    X, y = create_regression_data()
    X, y = X.round(1), np.digitize(y, np.arange(n_classes - 1)) if n_classes else y
    X[::7, 1] = np.nan
    params = {"max_depth": tree_size[0], "max_leaf_nodes": tree_size[1], "l2_regularization": 2.0}
    estimator_class, sklearn_class = (
        (BoostClassifier, HistGradientBoostingClassifier)
        if n_classes
        else (BoostRegressor, HistGradientBoostingRegressor)
    )
    method = "predict_proba" if n_classes else "predict"
    actual = getattr(estimator_class(n_estimators=8, **params).fit(X, y), method)(X)
    assert actual == pytest.approx(
        getattr(sklearn_class(max_iter=8, **params).fit(X, y), method)(X), abs=1e-6
    )


@pytest.mark.parametrize("library", [pd, pl])
def test_fit_accepts_raw_frame_and_predict_matches_columns_by_name(library, tmp_path):
    rng = np.random.default_rng(0)
    color = rng.choice(np.array(["red", "blue", "green", None]), 400).tolist()
    size = np.where(rng.random(400) < 0.2, np.nan, rng.normal(size=400))
    y = [
        "missing" if s != s else "warm" if c == "red" else "cool"
        for c, s in zip(color, size, strict=True)
    ]
    X = library.DataFrame({"color": color, "size": size, "noise": rng.normal(size=400)})
    model = BoostClassifier().fit(X, y)
    assert list(model.predict(X[["noise", "size", "color"]])) == y
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_[2] < 0.05
    model.save(tmp_path / "model.bw")
    for copy in (boostwood.load(tmp_path / "model.bw"), pickle.loads(pickle.dumps(model))):
        assert (copy.predict_proba(X) == model.predict_proba(X)).all()
        assert copy.get_params() == model.get_params()


def test_early_stopping_reaches_noise_floor():
    model = BoostRegressor().fit(*create_regression_data())
    assert 20 < model.n_iter_ < 400
    assert compute_rmse(model, *create_regression_data(seed=1)) < 0.54
    assert model.validation_loss_.argmin() <= model.n_iter_ < len(model.validation_loss_)
    rows, output = model.held_out_
    assert 0.5 < np.sqrt(np.mean((output - create_regression_data()[1][rows]) ** 2)) < 0.6


def test_fit_does_not_overfit_random_labels():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 30)), rng.integers(2, size=2000)
    model = BoostClassifier().fit(X[:1600], y[:1600])
    assert log_loss(y[1600:], model.predict_proba(X[1600:])) < 0.7


def test_validation_set_controls_stopping_and_is_excluded_from_training():
    (X, y), (X_val, y_val) = create_regression_data(), create_regression_data(seed=1)
    negated_target = BoostRegressor().fit(X, y, X_val=X_val, y_val=-y_val)
    assert negated_target.n_iter_ == 1 and negated_target.held_out_ is None
    fixed = BoostRegressor(n_estimators=9).fit(X, y, X_val=X_val, y_val=y_val)
    assert fixed.predict(X) == pytest.approx(BoostRegressor(n_estimators=9).fit(X, y).predict(X))
    curve = [np.mean((p - y_val) ** 2) / 2 for p in fixed.staged_predict(X_val)]
    assert fixed.validation_loss_[1:] == pytest.approx(curve)


def test_last_staged_prediction_equals_predict_proba():
    X, y = create_regression_data(300)
    model = BoostClassifier().fit(X, np.digitize(y, [-1, 1]))
    stages = list(model.staged_predict_proba(X))
    assert len(stages) == model.n_iter_ and stages[-1] == pytest.approx(model.predict_proba(X))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_warm_start_equals_single_fit(n_classes):
    X, y = create_regression_data()
    y, params = np.digitize(y, np.arange(n_classes - 1)), {"subsample": 0.7, "max_features": 2}
    warm = BoostClassifier(n_estimators=4, warm_start=True, **params).fit(X, y)
    warm.fit(X, y).set_params(n_estimators=9).fit(X, y)
    expected = BoostClassifier(n_estimators=9, **params).fit(X, y)
    assert np.array(list(warm.staged_predict_proba(X))) == pytest.approx(
        np.array(list(expected.staged_predict_proba(X))), abs=1e-12
    )
    with pytest.raises(ValueError, match="at least the 9 iterations"):
        warm.set_params(n_estimators=5).fit(X, y)


def test_warm_start_continues_automatic_mode_model():
    X, y = create_regression_data()
    model = BoostRegressor(warm_start=True).fit(X, y)
    initial_rmse, n_iterations = compute_rmse(model, X, y), model.n_iter_
    model.set_params(n_estimators=n_iterations + 30).fit(X, y)
    assert compute_rmse(model, X, y) < initial_rmse
    assert len(list(model.staged_predict(X[:2]))) == n_iterations + 30


@pytest.mark.parametrize("n_estimators", ["auto", 50])
def test_callback_receives_every_iteration_and_stops_training(n_estimators):
    history = []
    model = BoostRegressor(n_estimators=n_estimators)
    model.fit(
        *create_regression_data(),
        callback=lambda progress: history.append(progress) or progress.round == 7,
    )
    assert [progress.round for progress in history] == [1, 2, 3, 4, 5, 6, 7] and model.n_iter_ == 7
    assert history[-1].train_loss < history[0].train_loss


def test_verbose_and_callback_do_not_change_model(capsys):
    X, y = create_regression_data()
    verbose_model = BoostRegressor(verbose=1).fit(X, y)
    assert f"{verbose_model.n_iter_}/{verbose_model.n_iter_}" in capsys.readouterr().err
    for model in (BoostRegressor().fit(X, y), BoostRegressor().fit(X, y, callback=lambda _: None)):
        assert (model.predict(X) == verbose_model.predict(X)).all()


def test_scorer_controls_early_stopping():
    X, y = create_regression_data()
    y = np.where(y > 0, "yes", "no")
    named = BoostClassifier(scoring="roc_auc", patience=5).fit(X, y)
    custom = BoostClassifier(
        scoring=lambda m, X, y: roc_auc_score(y, m.decision_function(X)), patience=5
    )
    assert custom.fit(X, y).validation_score_ == pytest.approx(named.validation_score_)
    assert 0.9 < named.validation_score_.max() < 1
    assert BoostClassifier(scoring=lambda *_: 0.0, patience=5).fit(X, y).n_iter_ == 1


def test_validation_split_does_not_divide_groups():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(80), 15)
    X, y = rng.normal(size=(80, 3))[groups], rng.normal(size=80)[groups] + rng.normal(size=1200) / 9
    model = BoostRegressor().fit(X, y, groups=[f"g{g}" for g in groups])
    assert model.n_iter_ < BoostRegressor().fit(X, y).n_iter_ / 4
    assert set(np.bincount(groups[model.held_out_.rows])) <= {0, 15}


def test_duplicate_rows_do_not_leak_into_validation_folds():
    X, y = create_regression_data(400)
    test_data = create_regression_data(seed=1)
    duplicated = BoostRegressor().fit(np.tile(X, (5, 1)), np.tile(y, 5))
    expected_rmse = compute_rmse(BoostRegressor().fit(X, y), *test_data)
    assert compute_rmse(duplicated, *test_data) < 1.05 * expected_rmse


def test_assign_folds_stratifies_classes_and_excludes_singleton_class():
    classes = np.repeat([0, 1, 2], [60, 6, 1])
    folds = assign_folds(len(classes), 6, 0, classes, None)
    assert sorted(folds[classes == 1]) == [0, 1, 2, 3, 4, 5] and folds[-1] == NO_FOLD


def test_class_weight_equals_sample_weight():
    X, y = create_regression_data()
    y = np.where(y > 1.5, "rare", "common")
    ratio = (y == "common").sum() / (y == "rare").sum()
    expected = BoostClassifier(n_estimators=9).fit(X, y, np.where(y == "rare", ratio, 1))
    for class_weight in ("balanced", {"rare": ratio}):
        model = BoostClassifier(n_estimators=9, class_weight=class_weight).fit(X, y)
        assert model.predict_proba(X) == pytest.approx(expected.predict_proba(X), abs=1e-6)


def test_fit_arguments_pass_through_pipeline_and_grid_search():
    X, y = create_regression_data(300)
    model = BoostClassifier(class_weight="balanced", scoring="f1", monotonic_cst={0: 1}, patience=4)
    grid = {"boostclassifier__max_depth": [1, 3]}
    search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=2, error_score="raise")
    fit_params = {"groups": np.arange(300) // 3, "callback": lambda progress: progress.round > 30}
    search.fit(
        X, y > 0, **{f"boostclassifier__{name}": value for name, value in fit_params.items()}
    )
    assert search.best_score_ > 0.75


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (BoostRegressor(loss="poison"), {}, "'loss'"),
        (BoostRegressor(quantile=0.3), {}, "quantile is for loss='quantile'"),
        (BoostRegressor("quantile"), {}, "needs a quantile"),
        (BoostRegressor("quantile", quantile=[0.9, 0.1]), {}, "increasing"),
        (BoostRegressor("poisson", tweedie_power=1.2), {}, "tweedie_power"),
        (BoostRegressor("gamma"), {}, "positive y"),
        (BoostRegressor("poisson"), {"y": -np.ones(60)}, "non-negative y"),
        (BoostRegressor(n_estimators=5, scoring="r2"), {}, "scoring"),
        (BoostRegressor(monotonic_cst={"age": 1}), {}, "age"),
        (BoostRegressor(monotonic_cst={0: 1}, categorical_features=[0]), {}, "monotonic"),
        (BoostRegressor(), {"X_val": np.ones((3, 4))}, "y_val"),
        (BoostRegressor(), {"offset": np.ones(3)}, "offset"),
        (BoostRegressor(), {"groups": np.ones(60)}, "single group"),
        (BoostRegressor(lambda y, f: f - y), {}, "two arrays"),
        (BoostClassifier(monotonic_cst=[1, 0, 0, 0]), {}, "three or more classes"),
        (BoostClassifier(class_weight={"1": 2.0}), {}, "class_weight names"),
    ],
)
def test_invalid_parameter_raises_named_error(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": create_regression_data(60)[0], "y": np.arange(60) % 3} | arguments)
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize("n_estimators", [5, "auto"])
@pytest.mark.parametrize("estimator_class", [BoostClassifier, BoostRegressor])
def test_single_row_prediction_equals_batch_prediction(estimator_class, n_estimators):
    X = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
    y = np.where(X[:, 0] + X[:, 1] > 0, 7, 3)
    X[:3, 0] = np.nan, np.inf, -np.inf
    model = estimator_class(n_estimators=n_estimators).fit(X, y)
    expected = model.predict(X)
    for i in range(8):
        record = dict(zip(model.schema_.labels, X[i].tolist(), strict=True))
        for row in (X[i : i + 1], np.asfortranarray(X, float)[i : i + 1], record):
            actual = model.predict(row)
            assert actual.dtype == expected.dtype and actual.tolist() == [expected[i]]
            actual[0] = 0  # Must not modify `classes_`.
    with pytest.raises(ValueError, match="3 features"):
        model.predict(X[:1, :3])
    assert model.fit(X, 10 - y).predict(X[5:6]) == model.predict(X)[5]


def test_scorer_receives_current_trees_for_single_validation_row():
    X = np.random.default_rng(0).normal(size=(200, 2))
    model = BoostRegressor(n_estimators=2, warm_start=True, scoring=lambda m, X, _: m.predict(X)[0])
    for n_estimators in (2, 5):
        model.set_params(n_estimators=n_estimators).fit(X, X[:, 0], X_val=X[:1], y_val=X[:1, 0])
        assert model.validation_score_[-1] == pytest.approx(model.predict(X[:1])[0])


def test_default_fit_does_not_import_sklearn_metrics():
    code = (
        "import sys, boostwood; X = [[i] for i in range(60)];"
        "boostwood.BoostClassifier().fit(X, [0, 1] * 30).predict(X);"
        "import boostwood.cli.commands.predict, boostwood.cli.commands.train;"
        "assert 'sklearn.metrics' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
