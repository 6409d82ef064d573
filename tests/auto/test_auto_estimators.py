"""`AutoClassifier` and `AutoRegressor`. tests/estimators has the tests of all estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_running import assert_onnx_matches
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.utils.estimator_checks import parametrize_with_checks

import boostwood as bw
from boostwood.auto import search
from boostwood.auto.budget import Budget
from boostwood.auto.portfolio import PORTFOLIO
from boostwood.boosting.booster import Booster
from boostwood.io.archive import read_archive, write_archive

SMALL = {"candidates": ["linear", "extra_trees", "boost_rotated"], "verbose": 0}


def create_table(n_rows, n_classes, seed=0):
    rng = np.random.default_rng(seed)
    a, b, c, noise = rng.normal(size=(4, n_rows))
    color = rng.choice(["red", "green", "blue"], n_rows)
    y = 2 * a - b + c * (color == "red") + noise / 2
    frame = pd.DataFrame({"a": a, "b": np.where(b > 1.5, np.nan, b), "c": c, "color": color})
    return frame, np.digitize(y, [0, 2][: n_classes - 1]) if n_classes else y


def compute_loss(y, output):
    return log_loss(y, output) if output.ndim > 1 else root_mean_squared_error(y, output)


@pytest.fixture(scope="module", params=[0, 2, 3], ids=["regression", "binary", "multiclass"])
def n_classes(request):
    return request.param


@pytest.fixture(scope="module")
def model(n_classes):
    """An ensemble in which every kind of candidate has a positive weight."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "fit_weights", lambda _, x: np.full(len(x), 1 / len(x)))
        estimator = (bw.AutoClassifier if n_classes else bw.AutoRegressor)(1e6, verbose=0)
        return estimator.fit(*create_table(200, n_classes))


@parametrize_with_checks(
    [
        bw.AutoClassifier(candidates=["linear"], verbose=0),
        bw.AutoRegressor(candidates=["linear"], verbose=0),
    ],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{form}_data": "as in Boost*"
        for form in ("dense", "sparse")
    },
)
def test_estimator_passes_sklearn_checks(estimator, check):
    check(estimator)


def test_leaderboard_lists_portfolio_and_matches_held_out_predictions(model, n_classes):
    leaderboard, (rows, output) = model.leaderboard_, model.held_out_
    assert leaderboard.columns == ["name", "loss", "weight", "fit_time"]
    assert leaderboard["name"][0] == "ensemble"
    assert set(leaderboard["name"][1:]) == set(PORTFOLIO)
    assert leaderboard["loss"][1:].is_sorted()
    assert leaderboard["weight"][1:].sum() == pytest.approx(1)
    assert_array_equal(rows, np.arange(200))
    y = create_table(200, n_classes)[1]
    assert leaderboard["loss"][0] == pytest.approx(compute_loss(y, output))


def test_held_out_loss_estimates_test_loss(model, n_classes):
    X, y = create_table(3000, n_classes, seed=1)
    loss = compute_loss(y, model.predict_proba(X) if n_classes else model.predict(X))
    assert loss == pytest.approx(model.leaderboard_["loss"][0], rel=0.25)


def test_shap_values_sum_to_raw_score(model, n_classes):
    X = create_table(5, n_classes, seed=1)[0]
    explanation = model.explain(X)
    expected = model.decision_function(X) if n_classes else model.predict(X)
    assert explanation.feature_names == list(X)
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), expected, atol=1e-9)
    assert model.feature_importances_.argmax() == 0


def test_onnx_export_matches_predictions(model, n_classes):
    assert_onnx_matches(model, create_table(50, n_classes, seed=1)[0])


def test_saved_model_retains_leaderboard_and_row_predictions(model, n_classes, tmp_path):
    X, path = create_table(20, n_classes, seed=1)[0], tmp_path / "model.bw"
    model.save(path)
    loaded, method = bw.load(path), "predict_proba" if n_classes else "predict"
    assert loaded.leaderboard_.equals(model.leaderboard_)
    assert_array_equal(getattr(loaded, method)(X.iloc[0].to_dict()), getattr(model, method)(X)[:1])


def test_load_rejects_malformed_leaderboard(tmp_path):
    path = tmp_path / "model.bw"
    bw.AutoRegressor(**SMALL).fit(*create_table(20, 0)).save(path)
    document = read_archive(path)
    document["state"]["leaderboard_rows_"] = [("boost", "low")]
    write_archive(path, document)
    with pytest.raises(ValueError, match="invalid leaderboard"):
        bw.load(path)


def test_ensemble_improves_on_boosting_for_linear_target():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.choice([*"abcd"], (2300, 12)))
    y = (X == "a").sum(axis=1) - (X == "b").sum(axis=1) + rng.normal(size=2300) / 2
    auto, boost = (
        x.fit(X[:300], y[:300]) for x in (bw.AutoRegressor(**SMALL), bw.BoostRegressor())
    )
    errors = [compute_loss(y[300:], x.predict(X[300:])) for x in (auto, boost)]
    assert errors[0] < 0.95 * errors[1]
    assert auto.leaderboard_["name"][1] == "linear"


@pytest.mark.parametrize("time_column", [None, "auto"])
def test_rotations_become_projections_before_other_derived_features(time_column, monkeypatch):
    monkeypatch.setattr(search, "fit_weights", lambda _, x: np.eye(len(x))[-1])
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 3)) @ rng.normal(size=(3, 3)), columns=[*"abc"])
    X["day"] = pd.date_range("2024-01-01", periods=500)
    y = np.abs(X["a"] - X["b"]) + 4.0 * (X["day"].dt.day_of_week == 6)
    model = bw.AutoRegressor(candidates=["boost_rotated"], time_column=time_column, verbose=0)
    transforms = model.fit(X[:400], y[:400]).transforms_
    assert len(transforms.projection) >= 12
    assert len(transforms.calendar) > 0
    assert model.score(X[:400], y[:400]) > 0.95
    assert model.score(X[400:], y[400:]) > 0.85


@pytest.mark.parametrize("passes_groups", [True, False], ids=["groups", "duplicates"])
@pytest.mark.filterwarnings("ignore:Rows with one value")
def test_folds_do_not_divide_groups(passes_groups):
    rng, groups = np.random.default_rng(0), np.arange(400) // 4
    X, y = rng.normal(size=(100, 4))[groups], rng.normal(size=100)[groups]
    if passes_groups:
        X += rng.normal(size=X.shape) / 100
    model = bw.AutoRegressor(**SMALL).fit(X, y, groups=groups if passes_groups else None)
    assert model.leaderboard_["loss"].min() > 0.9 * y.std()


@pytest.mark.parametrize("time_column", ["auto", "day"])
def test_time_ordered_table_is_validated_on_latest_rows(time_column):
    X, y = create_table(400, 0)
    X["day"] = pd.date_range("2024-01-01", periods=400)
    y = y + 4.0 * (X["day"].dt.day_of_week == 6).to_numpy()
    model = bw.AutoRegressor(time_column=time_column, **SMALL).fit(X[:350], y[:350])
    rows = model.held_out_.rows
    assert model.time_column_ == "day"
    assert_array_equal(rows, np.arange(350 - len(rows), 350))
    assert len(rows) < 175
    assert model.score(X[350:], y[350:]) > 0.8


def test_sparse_input_with_extreme_values_matches_dense():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 5)).round(2) * (rng.random((120, 5)) < [1, 0.6, 0.3, 0.05, 0])
    X[:4, 1], y = [np.nan, np.inf, -np.inf, 1e308], X[:, 0] + rng.normal(size=120)
    models = [bw.AutoRegressor(**SMALL).fit(table, y) for table in (X, sparse.csr_array(X))]
    assert np.isfinite(models[0].leaderboard_["loss"].to_numpy()).all()
    assert_allclose(models[0].predict(X), models[1].predict(X), atol=1e-9)


def test_text_column_and_sparse_forest_are_saved_and_explained(tmp_path, monkeypatch):
    monkeypatch.setattr("boostwood.ensemble.resampling.MIN_SPARSE_CLASSES", 3)
    rng, y = np.random.default_rng(0), np.arange(300) % 3
    words = rng.choice(["new", "old", "cheap", "large", "small", "red", "used"], (300, 5))
    texts = [f"{' '.join(row)} model{label}x" for row, label in zip(words, y, strict=True)]
    X = pd.DataFrame({"text": texts, "size": y + rng.normal(size=300)})
    bw.AutoClassifier(**SMALL).fit(X, y).save(tmp_path / "model.bw")
    model = bw.load(tmp_path / "model.bw")
    explanation = model.explain(X[:3])
    assert model.schema_.extractors
    assert len(model.leaderboard_) == 5
    assert explanation.feature_names == ["text", "size"]
    actual = explanation.base_values + explanation.values.sum(axis=1)
    assert_allclose(actual, model.decision_function(X[:3]), atol=1e-9)


def test_class_in_latest_rows_is_forecast():
    X, y = create_table(620, 2)
    X["day"], y[550:] = pd.date_range("2024-01-01", periods=620), 2
    model = bw.AutoClassifier(time_column="day", **SMALL).fit(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) > 0.9


def test_model_is_independent_of_thread_count():
    X, y = create_table(200, 3)
    models = [bw.AutoClassifier(1e6, n_jobs=n_jobs, **SMALL).fit(X, y) for n_jobs in (1, 3)]
    assert_array_equal(models[0].predict_proba(X), models[1].predict_proba(X))


@pytest.mark.parametrize("max_time", [600, 2500])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_fit_ends_within_max_time(max_time, monkeypatch):
    """A simulated clock advances by one second for each iteration of each booster."""
    durations, run_iterations = [], Booster.run_iterations

    def count_iterations(self, n_iterations):
        durations.append(n_iterations)
        return run_iterations(self, n_iterations)

    monkeypatch.setattr(Booster, "run_iterations", count_iterations)
    monkeypatch.setattr(Budget, "elapsed", property(lambda _: float(sum(durations))))
    X, y = create_table(200, 0)
    model = bw.AutoRegressor(max_time, n_jobs=1, verbose=0).fit(X, y)
    assert 0.5 * max_time < sum(durations) <= max_time
    assert model.score(*create_table(200, 0, seed=1)) > 0.8


def test_expired_budget_gives_usable_model_and_warning():
    X, y = create_table(200, 2)
    with pytest.warns(ConvergenceWarning, match="max_time=1e-09"):
        model = bw.AutoClassifier(1e-9, verbose=0).fit(X, y)
    assert model.leaderboard_["name"].to_list() == ["ensemble", "boost"]
    assert log_loss(y, model.predict_proba(X)) < np.log(2)


def test_progress_is_shown_by_default(capsys):
    model = bw.AutoRegressor(candidates=["linear"]).fit(*create_table(60, 0))
    assert f"loss {model.leaderboard_['loss'][0]:.5g}" in capsys.readouterr().err


def test_fit_rejects_several_targets():
    with pytest.raises(ValueError, match=r"y has 2\. Use BoostRegressor"):
        bw.AutoRegressor().fit(np.eye(4), np.eye(4, 2))


def test_fit_rejects_unknown_candidate():
    with pytest.raises(ValueError, match=r"candidates has \['svm'\].*extra_trees"):
        bw.AutoRegressor(candidates=["linear", "svm"]).fit(np.eye(4), np.arange(4))
