"""Several metrics, validation sets and callbacks, and the attributes that describe a fit."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from boosting_tables import create_grid_table
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.metrics import accuracy_score, get_scorer, log_loss, mean_absolute_error, roc_auc_score

from boostwood import BoostClassifier, BoostRegressor, BoostSurvival, load

X, Y, WEIGHTS = create_grid_table(600, 0)
TRAIN, VALIDATION, TEST = slice(300), slice(300, 450), slice(450, None)


def fit_with_sets(model, y, **arguments):
    sets = {"train": (X[TRAIN], y[TRAIN]), "test": (X[TEST], y[TEST])}
    arguments = {
        "X_val": X[VALIDATION],
        "y_val": y[VALIDATION],
        "validation_sets": sets,
    } | arguments
    return model.fit(X[TRAIN], y[TRAIN], **arguments)


def compute_max_error(estimator, X, y):
    return -abs(estimator.predict(X) - y).max()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_history_equals_metrics_of_staged_predictions(n_classes):
    y = create_grid_table(600, n_classes)[1]
    model = fit_with_sets(BoostClassifier(n_estimators=4, scoring=["accuracy", "roc_auc_ovr"]), y)
    assert len(model.history_) == 9
    for name, rows in {"train": TRAIN, "validation": VALIDATION, "test": TEST}.items():
        for iteration, stage in enumerate(model.staged_predict_proba(X[rows]), 1):
            scores = stage[:, 1] if n_classes == 2 else stage
            expected = {
                "loss": log_loss(y[rows], stage),
                "accuracy": accuracy_score(y[rows], stage.argmax(axis=1)),
                "roc_auc_ovr": roc_auc_score(y[rows], scores, multi_class="ovr"),
            }
            actual = {metric: model.history_[f"{name}_{metric}"][iteration] for metric in expected}
            assert actual == pytest.approx(expected)


@pytest.mark.parametrize("scoring", [["r2", "loss"], ["loss", "r2"], {"max": compute_max_error}])
def test_first_metric_stops_training_and_other_sets_have_no_effect(scoring):
    model = BoostRegressor(n_estimators=99, learning_rate=0.5, patience=3, scoring=scoring)
    first = scoring[0] if isinstance(scoring, list) else compute_max_error
    expected = fit_with_sets(clone(model).set_params(scoring=first), Y, validation_sets=None)
    assert_array_equal(fit_with_sets(model, Y).predict(X), expected.predict(X))
    assert_array_equal(model.validation_score_, expected.validation_score_)
    assert {len(curve) for curve in model.history_.values()} == {model.best_iteration_ + 4}


@pytest.mark.parametrize(
    "model",
    [
        BoostClassifier(class_weight="balanced", patience=3, scoring=["loss", "accuracy"]),
        BoostClassifier(n_estimators=9, dropout_rate=0.5, offset_column=4),
        BoostRegressor("huber", n_estimators=5, scoring={"max": compute_max_error}),
    ],
)
@pytest.mark.filterwarnings("ignore:scoring takes no sample_weight")
def test_monitored_copy_of_validation_set_has_its_history(model):
    y = Y > 1 if isinstance(model, BoostClassifier) else Y
    rows = {"X": X[VALIDATION], "y": y[VALIDATION], "sample_weight": WEIGHTS[VALIDATION]}
    arguments = {"sample_weight_val": WEIGHTS[VALIDATION], "validation_sets": {"copy": rows}}
    history = fit_with_sets(model, y, **arguments).history_
    for name in ["loss", *(model.scoring if model.scoring != "loss" else ())]:
        assert_allclose(history[f"copy_{name}"], history[f"validation_{name}"])


@pytest.mark.parametrize("weights", [None, WEIGHTS[VALIDATION]])
@pytest.mark.parametrize(
    ("model", "y", "names"),
    [
        (BoostClassifier(), Y > 0, ["roc_auc", "neg_log_loss"]),
        (BoostClassifier(), np.digitize(Y, [-1, 1]), ["neg_log_loss"]),
        (BoostRegressor(), Y, ["neg_mean_absolute_error", "neg_mean_squared_error"]),
        (BoostRegressor("poisson"), abs(Y), ["neg_root_mean_squared_error"]),
        (BoostRegressor("cross_entropy"), Y % 1, ["neg_mean_absolute_error"]),
    ],
)
def test_builtin_equivalent_matches_sklearn_scorer(model, y, names, weights):
    scoring = {x: x for x in names} | {f"{x}_scorer": get_scorer(x) for x in names}
    model = clone(model).set_params(n_estimators=3, max_depth=2, scoring=scoring)
    history = fit_with_sets(model, y, sample_weight_val=weights, validation_sets=None).history_
    for name in names:
        assert_allclose(history[f"validation_{name}"], history[f"validation_{name}_scorer"], 1e-12)


@pytest.mark.parametrize("loss", ["cox", "aft"])
def test_monitored_survival_set_has_history_of_validation_set(loss):
    y = np.column_stack([WEIGHTS > 1, np.exp(Y)])
    model = BoostSurvival(loss, n_estimators=5, scoring=["loss", "concordance"])
    sets = {"copy": (X[VALIDATION], y[VALIDATION])}
    history = fit_with_sets(model, y, validation_sets=sets).history_
    for name in model.scoring:
        assert_allclose(history[f"copy_{name}"], history[f"validation_{name}"])


def test_sets_are_monitored_without_validation_rows_and_in_warm_start():
    frame = pd.DataFrame(X).assign(color=np.where(Y > 0, "red", "blue")).rename(columns=str)
    sets = {"test": {"y": Y[TEST], "offset": WEIGHTS[TEST]}}
    model = BoostRegressor(warm_start=True, scoring="neg_mean_absolute_error")
    for n_estimators in (3, 6):
        sets["test"]["X"] = pa.Table.from_pandas(frame[TEST]).to_reader()
        model.set_params(n_estimators=n_estimators)
        model.fit(frame[TRAIN], Y[TRAIN], offset=WEIGHTS[TRAIN], validation_sets=sets)
        error = mean_absolute_error(Y[TEST], model.predict(frame[TEST], offset=WEIGHTS[TEST]))
        assert list(model.history_) == ["train_loss", "test_loss", "test_neg_mean_absolute_error"]
        assert model.history_["test_neg_mean_absolute_error"][3] == pytest.approx(-error)


def test_all_callbacks_receive_every_entry_of_history():
    first, last = [], []
    callbacks = [first.append, lambda progress: progress.round == 3, last.append]
    model = fit_with_sets(BoostRegressor(n_estimators=9, scoring=["r2"]), Y, callback=callbacks)
    assert model.n_iter_ == 3
    assert first == last
    assert [x.metrics for x in last] == pd.DataFrame(model.history_)[1:].to_dict("records")


def test_history_and_resolved_values_survive_saving(tmp_path):
    model = BoostRegressor(n_estimators=3, scoring={"r2": "r2", "max": compute_max_error})
    fit_with_sets(model, Y).save(tmp_path / "model.bw")
    loaded = load(tmp_path / "model.bw")
    assert_equal(loaded.history_, model.history_)
    assert (loaded.max_depth_, loaded.max_leaf_nodes_, loaded.patience_) == (6, None, None)


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({"scoring": []}, {}, "scoring is empty"),
        ({"scoring": ["r2", "r3"]}, {}, "'scoring' parameter .* Got 'r3'"),
        ({"scoring": [compute_max_error]}, {}, "pass a dict by name"),
        ({"scoring": {"loss": "r2"}}, {}, "'loss' only for the loss"),
        ({}, {"callback": [print, "log"]}, "callback must be a function or a list"),
        ({}, {"validation_sets": [(X, Y)]}, "must be a dict by name"),
        ({}, {"validation_sets": {"validation": (X, Y)}}, "other than 'validation'"),
        ({}, {"validation_sets": {"a": X}}, r"\['a'\] must be \(X, y\)"),
        ({}, {"validation_sets": {"a": (X[:, :3], Y)}}, r"\['a'\] is invalid. X has 3 features"),
        ({}, {"validation_sets": {"a": {"X": X, "y": Y, "offset": 1}}}, "needs an offset if"),
        ({}, {"y_val": Y}, "The validation set is invalid. .* inconsistent numbers"),
        ({}, {"sample_weight_val": [1]}, "The validation set is invalid. sample_weight"),
        ({}, {"validation_sets": {"a": ({1}, Y)}}, r"\['a'\] is invalid"),
        (
            {},
            {"validation_sets": {"a": {"X": X, "y": Y, "sample_weight": [1]}}},
            r"\['a'\] is invalid. sample_weight",
        ),
        (
            {"scoring": {"b_loss": "r2"}},
            {"validation_sets": {"a": (X, Y), "a_b": (X, Y)}},
            "the key 'a_b_loss' twice",
        ),
        ({"loss": "quantile", "quantile": [0.1, 0.9]}, {}, "validation_sets needs one target"),
    ],
)
def test_invalid_monitoring_is_rejected(params, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit_with_sets(BoostRegressor(n_estimators=2, **params), Y, **arguments)


def test_binary_scorer_on_three_classes_names_its_variants():
    model = BoostClassifier(n_estimators=2, scoring="roc_auc")
    with pytest.raises(ValueError, match=r"scoring='roc_auc' cannot be computed.*'roc_auc_ovr'"):
        fit_with_sets(model, np.arange(len(X)) % 3)


def test_undefined_metric_stops_on_validation_loss():
    model = BoostRegressor(n_estimators=500, patience=5)
    expected = fit_with_sets(clone(model), Y)
    with pytest.warns(UserWarning, match="'undefined' is NaN on the validation rows"):
        fit_with_sets(model.set_params(scoring={"undefined": lambda *_: np.nan}), Y)
    assert 1 < model.n_iter_ == model.best_iteration_ == expected.best_iteration_ < 500


def test_warm_start_with_early_stopping_equals_one_fit():
    model = BoostRegressor(n_estimators=500, patience=5, warm_start=True)
    expected = fit_with_sets(clone(model), Y, validation_sets=None)
    model.set_params(n_estimators=10, patience="auto").fit(X[TRAIN], Y[TRAIN])
    fit_with_sets(model.set_params(n_estimators=500, patience=5), Y, validation_sets=None)
    assert 10 < model.best_iteration_ == model.n_iter_ == expected.best_iteration_ < 500
    assert_allclose(model.predict(X), expected.predict(X))


def test_resolved_values_reproduce_fixed_mode():
    model = BoostRegressor("huber", n_estimators=5).fit(X, Y)
    names = [name for name in model.get_params() if f"{name}_" in vars(model)]
    params = {name: getattr(model, f"{name}_") for name in names if name != "patience"}
    assert len(params) == 10
    assert "auto" not in params.values()
    assert_array_equal(clone(model).set_params(**params).fit(X, Y).predict(X), model.predict(X))


@pytest.mark.parametrize("n_estimators", [5, "auto"])
def test_leaf_indices_select_values_that_sum_to_prediction(n_estimators):
    model = BoostRegressor(n_estimators=n_estimators, patience=3).fit(X, Y)
    nodes = model.to_frame().to_pandas().set_index(["tree", "node"])["value"]
    sums = [nodes[list(enumerate(leaves))].sum() for leaves in model.apply(X[:5])]
    assert_allclose(model.trees_.init_score + sums, model.predict(X[:5]))
    assert model.split_counts_.sum() == pytest.approx(nodes.isna().sum())


def test_split_counts_equal_splits_in_frame():
    model = BoostRegressor(n_estimators=5).fit(np.column_stack([X, np.zeros(len(X))]), Y)
    counts = model.to_frame()["column"].drop_nulls().value_counts().sort("column")["count"]
    assert model.split_counts_.tolist() == [*counts, 0]
