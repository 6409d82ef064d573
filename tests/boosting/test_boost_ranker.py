"""`BoostRanker`: what it learns, how it validates, its input checks and its consumers."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from onnx_running import assert_onnx_matches
from ranking_tables import compute_reference_ndcg, create_ranking_table
from scipy import sparse
from sklearn.model_selection import GroupKFold, cross_validate

import boostwood as bw
from boostwood import BoostRanker

X, GRADES, QUERIES = create_ranking_table()
X_TEST, TEST_GRADES, TEST_QUERIES = create_ranking_table(seed=1)
VALIDATION = {"X_val": X_TEST, "y_val": TEST_GRADES, "groups_val": TEST_QUERIES}


@pytest.fixture(scope="module")
def ranker():
    return BoostRanker().fit(X, GRADES, groups=QUERIES)


def test_default_fit_ranks_raw_frame(ranker):
    scores = ranker.predict(X_TEST)
    ndcg = ranker.score(X_TEST, TEST_GRADES, groups=TEST_QUERIES)
    assert_allclose(ndcg, compute_reference_ndcg(2.0**TEST_GRADES - 1, scores, TEST_QUERIES))
    assert ndcg > 0.96
    assert_allclose(list(ranker.staged_predict(X_TEST))[-1], scores)
    assert_array_equal(ranker.predict(X_TEST.iloc[0].to_dict()), scores[:1])


def test_early_stopping_holds_out_whole_queries(ranker):
    rows = ranker.held_out_.rows
    assert_array_equal(rows, np.flatnonzero(np.isin(QUERIES, QUERIES[rows])))
    assert 0.5 < len(rows) / len(X) < 0.8
    assert ranker.n_iter_ >= 60
    expected = compute_reference_ndcg(
        2.0 ** GRADES[rows] - 1, ranker.held_out_.output, QUERIES[rows]
    )
    assert_allclose(ranker.validation_score_[ranker.n_iter_], expected)


def test_time_column_holds_out_latest_whole_queries():
    frame = X.assign(day=X["day"] + pd.to_timedelta(np.arange(len(X)) % 4, "D"))
    rows = BoostRanker(time_column="day").fit(frame, GRADES, groups=QUERIES).held_out_.rows
    assert_array_equal(rows, np.flatnonzero(X["day"] >= X["day"][rows].min()))
    assert 0.15 < len(rows) / len(X) < 0.25


def test_validation_set_reports_ndcg_of_its_own_queries():
    """The two sets use the same query labels."""
    sets = {"test": {"X": X_TEST, "y": TEST_GRADES, "groups": TEST_QUERIES}}
    model = BoostRanker(top_k=3, gain="linear", n_estimators=100, patience=5)
    model.fit(X, GRADES, groups=QUERIES, validation_sets=sets, **VALIDATION)
    expected = compute_reference_ndcg(TEST_GRADES, model.predict(X_TEST), TEST_QUERIES, 3)
    assert model.n_iter_ == model.best_iteration_ < 100
    assert_allclose(model.validation_score_.max(), expected)
    assert_allclose(model.history_["test_loss"], model.validation_loss_)


def test_ranker_learns_order_within_queries_and_not_between_them():
    """Between queries the grade rises with the feature, and within each it falls."""
    level, position = np.divmod(np.arange(400), 4)
    features = (0.02 * level + position)[:, None]
    model = BoostRanker(gain="linear").fit(features, 10 * level - position + 3, groups=level)
    assert np.corrcoef(model.predict(features), features[:, 0])[0, 1] < -0.9


def test_derived_features_do_not_leak_validation_grades():
    """Each item and each text occurs in one query, and the grades are random."""
    rng, queries = np.random.default_rng(0), np.arange(3000) // 10
    items = np.arange(3000) // 5
    frame = {
        "item": [f"item{x}" for x in items],
        "title": [f"a long title about word{x} and term{x} here" for x in items],
        "noise": rng.normal(size=3000),
    }
    model = BoostRanker().fit(frame, rng.integers(4, size=600)[items], groups=queries)
    assert model.validation_score_.max() < model.validation_score_[0] + 0.06


@pytest.mark.parametrize("n_estimators", ["auto", 20])
def test_high_cardinality_column_orders_rows_despite_query_levels(n_estimators):
    rng, queries = np.random.default_rng(0), np.arange(6000) // 10
    items, quality = rng.integers(300, size=6000), rng.random(300)
    grades, frame = quality[items] + 100 * rng.random(600)[queries], {"item": items.astype(str)}
    model = BoostRanker(gain="linear", n_estimators=n_estimators, categorical_features=["item"])
    scores = model.fit(frame, grades, groups=queries).predict(frame)
    assert np.corrcoef(scores, quality[items])[0, 1] > 0.8


def test_model_is_independent_of_thread_count():
    rng, queries = np.random.default_rng(0), np.arange(8000) % 300
    features = rng.normal(size=(8000, 6))
    is_relevant = features[:, 0] + rng.normal(size=8000) > 1
    models = (BoostRanker(n_estimators=10, patience=3, n_jobs=n) for n in (1, 2))
    assert_array_equal(
        *(x.fit(features, is_relevant, groups=queries).predict(features) for x in models)
    )


def test_weights_select_and_emphasize_queries():
    is_reversed = np.char.endswith(QUERIES, "0")
    grades = np.where(is_reversed, 3 - GRADES, GRADES)
    model = BoostRanker(n_estimators=10)
    emphasized = model.fit(X, grades, 1 + 99 * is_reversed, groups=QUERIES).predict(X)
    dropped = model.fit(X, grades, ~is_reversed, groups=QUERIES).predict(X)
    assert np.corrcoef(emphasized, X["match"])[0, 1] < 0 < np.corrcoef(dropped, X["match"])[0, 1]
    ndcg = model.score(X, grades, ~is_reversed, groups=QUERIES)
    subset, subset_queries = (X[~is_reversed], grades[~is_reversed]), QUERIES[~is_reversed]
    assert_array_equal(model.fit(*subset, groups=subset_queries).predict(X), dropped)
    assert_allclose(model.score(*subset, groups=subset_queries), ndcg)


def test_warm_start_and_offset_continue_boosting():
    features = sparse.csr_array(X[["match", "difficulty"]].to_numpy())
    expected = BoostRanker(n_estimators=6).fit(features, GRADES, groups=QUERIES).predict(features)
    model = BoostRanker(n_estimators=3, warm_start=True).fit(features, GRADES, groups=QUERIES)
    offset = model.predict(features)
    model.set_params(n_estimators=6).fit(features, GRADES, groups=QUERIES)
    assert_allclose(model.predict(features), expected, atol=1e-6)
    model = BoostRanker(n_estimators=3).fit(features, GRADES, groups=QUERIES, offset=offset)
    assert_allclose(model.predict(features, offset), expected, atol=1e-6)


@pytest.mark.parametrize(("n_queries", "n_estimators"), [(1, 20), (2, "auto"), (9, "auto")])
def test_few_queries_train_without_early_stopping(n_queries, n_estimators):
    frame, grades, queries = create_ranking_table(n_queries, 50)
    model = BoostRanker(n_estimators=n_estimators).fit(frame, grades, groups=queries)
    assert model.held_out_ is None
    assert model.score(frame, grades, groups=queries) > 0.9


def test_every_fold_has_queries_with_different_grades():
    grades = np.where(np.char.str_len(QUERIES) == 2, GRADES, 0) + (np.arange(len(X)) < 2)
    model = BoostRanker().fit(X, grades, groups=QUERIES)
    assert model.validation_score_[model.n_iter_] > model.validation_score_[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": None}, "needs groups: the query of each row"),
        ({"groups": QUERIES[1:]}, r"groups must have the shape \(600,\)"),
        ({"groups": np.arange(600)}, "Among 600 rows, no query has two different grades"),
        ({"groups": [*QUERIES[:-1], None]}, "groups contains NaN .* first at index 599"),
        ({"groups": X["difficulty"].where(GRADES > 0)}, "groups contains NaN"),
        ({"groups": np.zeros(600)}, "single group"),
        ({"y": GRADES - 1}, "must be nonnegative, but y is -1"),
        ({"y": GRADES * 20}, 'at most 31, but y is 60 .* gain="linear"'),
        ({"y": X["source"]}, "y must be numeric"),
        ({"y": np.column_stack([GRADES, GRADES])}, "1d array"),
        ({"sample_weight": np.arange(1, 601)}, "rows of a query must have equal weights"),
        ({"X_val": X, "y_val": GRADES}, "needs X_val, y_val and groups_val"),
        (VALIDATION | {"y_val": 0 * GRADES}, "nothing to rank"),
        ({"validation_sets": {"test": (X, GRADES)}}, r"validation_sets\['test'\] .* needs groups"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        BoostRanker().fit(**{"X": X, "y": GRADES, "groups": QUERIES} | arguments)


def test_time_column_within_queries_is_rejected():
    with pytest.raises(ValueError, match="does not divide the queries"):
        BoostRanker(time_column="time").fit(
            X.assign(time=X.groupby(QUERIES).cumcount()), GRADES, groups=QUERIES
        )


def test_cross_validation_routes_groups():
    with sklearn.config_context(enable_metadata_routing=True):
        model, params = BoostRanker(n_estimators=10), {"groups": QUERIES}
        result = cross_validate(model, X, GRADES, cv=GroupKFold(2), params=params)
    assert (result["test_score"] > 0.9).all()


def test_saved_model_predicts_and_explains(ranker, tmp_path):
    ranker.save(tmp_path / "ranker.bw")
    loaded = bw.load(tmp_path / "ranker.bw")
    assert type(loaded) is BoostRanker and loaded.get_params() == ranker.get_params()
    assert_array_equal(loaded.predict(X_TEST), ranker.predict(X_TEST))
    explanation = loaded.explain(X_TEST[:5])
    totals = explanation.base_values + explanation.values.sum(axis=1)
    assert_allclose(totals, ranker.predict(X_TEST[:5]), atol=1e-9)


def test_onnx_export_matches_predict(ranker):
    assert_onnx_matches(ranker, X_TEST)


def test_dask_input_is_predicted_lazily_and_not_trained_on(ranker):
    frame = pytest.importorskip("dask.dataframe").from_pandas(X, npartitions=2)
    assert_array_equal(ranker.predict(frame).compute(scheduler="sync"), ranker.predict(X))
    with pytest.raises(TypeError, match="BoostRanker cannot train on a cluster"):
        BoostRanker().fit(frame, GRADES, groups=QUERIES)


def test_plots_show_ndcg_and_reject_errors_against_grades(ranker):
    ax = bw.plot.learning_curve(ranker, ax=Figure().add_subplot())
    assert ax.get_ylabel() == "NDCG"
    assert_array_equal(ax.lines[1].get_ydata(), ranker.validation_score_)
    for plot in (bw.plot.learning_curve, bw.plot.importances):
        with pytest.raises(TypeError, match="queries"):
            plot(ranker, X, GRADES)
