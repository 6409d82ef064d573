"""Column matching, container types and numeric edge cases of every estimator."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from every_estimator import (
    SLOW_ESTIMATORS,
    create_raw_table,
    create_small_estimator,
    create_target,
    fit_estimator,
    parametrize_estimators,
    predict_is_high,
    predict_output,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import boostwood as bw

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")

FRAME, SIGNAL = create_raw_table()
TEST_FRAME, TEST_SIGNAL = create_raw_table(seed=1)
PARITY = np.arange(120) % 2


@parametrize_estimators()
def test_columns_are_matched_by_name(name):
    names = {"colour": "颜色", "size": 'a[0], {"b": <c>}\n', "day": ""}
    frame = FRAME.rename(columns=names)
    model = fit_estimator(name, frame, SIGNAL)
    expected = predict_output(model, frame)
    assert_array_equal(expected, predict_output(fit_estimator(name, FRAME, SIGNAL), FRAME))
    assert_array_equal(predict_output(model, frame.iloc[:, ::-1].assign(extra="x")), expected)
    with pytest.raises(ValueError, match="颜色"):
        model.predict(frame.drop(columns="颜色"))


@parametrize_estimators()
def test_non_string_column_names_are_matched(name):
    frame = FRAME.set_axis([7, "size", ("a", 1)], axis=1)
    model = fit_estimator(name, frame, SIGNAL)
    assert_array_equal(predict_output(model, frame.iloc[:, ::-1]), predict_output(model, frame))


@parametrize_estimators()
def test_single_row_with_missing_values_matches_frame(name):
    model, row = fit_estimator(name, FRAME, SIGNAL), {"day": None, "size": 0.7, "colour": None}
    expected = predict_output(model, FRAME.assign(day=pd.NaT, size=0.7, colour=np.nan))[:1]
    for table in (row, pd.Series(row), [row], pd.DataFrame([row])):
        assert_allclose(predict_output(model, table), expected, atol=1e-12)


def create_typed_tables():
    frame = FRAME.assign(flag=SIGNAL % 2 == 1)
    decimals = [None if x != x else Decimal(str(x)) for x in frame["size"].tolist()]
    arrow = pa.Table.from_pandas(frame)
    return frame, [
        frame.convert_dtypes(),
        frame.convert_dtypes(dtype_backend="pyarrow"),
        frame.assign(size=decimals, colour=frame["colour"].astype("category")),
        frame.set_axis(np.arange(len(frame))[::-1] // 2),
        pl.from_arrow(arrow),
        arrow,
        arrow.to_pydict(),
        arrow.to_pylist(),
    ]


@parametrize_estimators(exclude=SLOW_ESTIMATORS)
def test_all_container_types_give_same_model(name):
    frame, tables = create_typed_tables()
    model = fit_estimator(name, frame, SIGNAL)
    expected = predict_output(model, frame)
    for table in tables:
        assert_array_equal(predict_output(model, table), expected)
        assert_array_equal(predict_output(fit_estimator(name, table, SIGNAL), frame), expected)


@parametrize_estimators()
def test_dict_of_mixed_type_cells_is_accepted(name):
    table = {"code": [1, "a", 2.5, np.nan] * 30, "size": [1, np.nan, None, 2.5] * 30}
    model = fit_estimator(name, table, PARITY)
    assert_array_equal(predict_is_high(model, table), PARITY)
    assert predict_is_high(model, {"code": "a", "size": None}).tolist() == [True]


@parametrize_estimators()
@pytest.mark.filterwarnings("ignore:Column .colour. has a value")
def test_categories_match_by_value_and_unknown_equals_missing(name):
    model = fit_estimator(name, FRAME.astype({"colour": "category"}), SIGNAL)
    recoded = TEST_FRAME.astype({"colour": pd.CategoricalDtype(["red", "pink", "green", "blue"])})
    assert np.mean(predict_is_high(model, recoded) == (TEST_SIGNAL > 0)) > 0.9
    assert_array_equal(predict_output(model, recoded), predict_output(model, TEST_FRAME))
    expected = predict_output(model, TEST_FRAME.assign(colour=None))
    for missing_value in (np.nan, pd.NA, "unseen"):
        assert_array_equal(predict_output(model, TEST_FRAME.assign(colour=missing_value)), expected)


@parametrize_estimators()
def test_datetimes_are_independent_of_unit_and_time_zone(name):
    hours = pd.to_timedelta(np.arange(120) // 10, "h")
    frame = pd.DataFrame({"at": pd.Timestamp("2024-03-01", tz="UTC") + hours, "took": hours})
    converted = frame.astype({"at": "datetime64[ms, Asia/Tokyo]", "took": "timedelta64[s]"})
    for column in frame:
        model = fit_estimator(name, frame[[column]], np.arange(120) >= 60)
        assert_array_equal(predict_is_high(model, converted), np.arange(120) >= 60)


@parametrize_estimators()
@pytest.mark.parametrize("n_rows", [150, 300])
def test_identifier_columns_are_ignored(name, n_rows):
    def add_identifiers(frame, start):
        ids = [f"row {start + i}: some free text" for i in range(len(frame))]
        return frame.assign(id=ids)

    noisy = np.where(np.arange(300) % 15, SIGNAL, 1.0 * (SIGNAL == 0))[:n_rows]
    baseline = fit_estimator(name, FRAME[:n_rows], noisy)
    model = fit_estimator(name, add_identifiers(FRAME[:n_rows], 0), noisy)
    assert_array_equal(
        predict_output(model, add_identifiers(FRAME, 0)),
        predict_output(model, add_identifiers(FRAME, 300)),
    )
    y = create_target(name, TEST_SIGNAL)
    assert model.score(add_identifiers(TEST_FRAME, 300), y) > baseline.score(TEST_FRAME, y) - 0.08
    assert model.schema_.columns[-1].levels == ()


@parametrize_estimators()
def test_sparse_input_matches_dense(name):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 6)).round(2)
    values[::17, 2] = np.nan
    dense = np.where(rng.random((300, 6)) < [0.6, 0.4, 0.3, 0.1, 0.02, 0], values, 0.0)
    signal = 1.0 * (dense[:, 0] - dense[:, 1] > 0.1)
    explicit_zeros = sparse.csr_array(np.ones_like(dense))
    explicit_zeros.data[:] = dense.ravel()
    expected = predict_output(fit_estimator(name, dense, signal), dense)
    for table in (sparse.csc_matrix(dense), sparse.coo_array(dense), explicit_zeros):
        model = fit_estimator(name, table, signal)
        assert_allclose(predict_output(model, table), expected, atol=1e-9)
        assert_allclose(predict_output(model, dense), expected, atol=1e-9)


@parametrize_estimators(exclude=SLOW_ESTIMATORS)
def test_sparse_input_is_not_densified(name, monkeypatch):
    table = sparse.random_array((200, 3000), density=0.003, rng=0, format="lil")
    table[:, 0] = np.arange(200)[:, None] % 2
    for sparse_class in (sparse.csr_array, sparse.csc_array, sparse.coo_array):

        def densify_if_narrow(self, *args, original=sparse_class.toarray, **kwargs):
            assert self.shape[-1] < 300
            return original(self, *args, **kwargs)

        monkeypatch.setattr(sparse_class, "toarray", densify_if_narrow)
    model = fit_estimator(name, table.tocsr(), np.arange(200) % 2)
    assert np.mean(predict_is_high(model, table.tocsr()) == np.arange(200) % 2) > 0.9


@parametrize_estimators()
@pytest.mark.parametrize(
    "pair",
    [(2**62, 2**62 + 1), (1.7e9, 1.7e9 + 0.001), (1e308, np.inf), (-np.inf, -1e308)],
    ids=["ids", "timestamps", "infinity", "minus infinity"],
)
def test_adjacent_values_are_separated(name, pair):
    table = np.array(pair)[PARITY, None]
    assert_array_equal(predict_is_high(fit_estimator(name, table, PARITY), table), PARITY)


@parametrize_estimators()
def test_infinity_differs_from_missing_value(name):
    table = np.array([np.nan, np.inf])[PARITY, None]
    assert_array_equal(predict_is_high(fit_estimator(name, table, PARITY), table), PARITY)


@parametrize_estimators()
@pytest.mark.parametrize("sign", [1, -1])
def test_unseen_missing_value_follows_majority_branch(name, sign):
    is_rare = np.arange(200) % 5 == 0
    model = fit_estimator(
        name, {"x": sign * is_rare * 1.0, "kind": np.where(is_rare, "a", "b")}, is_rare
    )
    assert predict_is_high(model, {"x": None, "kind": "new"}).tolist() == [False]


@parametrize_estimators()
@pytest.mark.filterwarnings("ignore:Column .word. has a value")
def test_constant_and_empty_columns_are_ignored(name):
    constant_columns = {"one": 1.0, "word": "same", "empty": np.nan, "nothing": None}
    model = fit_estimator(name, FRAME.assign(**constant_columns), SIGNAL)
    assert (
        np.mean(predict_is_high(model, TEST_FRAME.assign(**constant_columns)) == (TEST_SIGNAL > 0))
        > 0.9
    )
    changed = TEST_FRAME.assign(one=5.0, word="other", empty=3.0, nothing="text")
    assert_array_equal(
        predict_output(model, changed), predict_output(model, TEST_FRAME.assign(**constant_columns))
    )
    constant_model = fit_estimator(
        name, pd.DataFrame(constant_columns, range(120)), np.arange(120) % 5 > 0
    )
    assert predict_is_high(constant_model, constant_columns).tolist() == [True]


# Each of Schapire's learners gets a third of the rows, and blending's final estimator a fifth.
@parametrize_estimators(exclude=["SchapireBoost", "Blending", *SLOW_ESTIMATORS])
def test_rare_sentinel_value_is_separated(name):
    x = np.random.default_rng(0).normal(size=(20_000, 1))
    x[::2000] = -999
    model = create_small_estimator(name)
    if (
        "boost__min_samples_leaf" in model.get_params()
    ):  # The default is 20; the sentinel has 10 rows.
        model.set_params(boost__min_samples_leaf=10)
    model.fit(x, create_target(name, x[:, 0] == -999))
    sentinel, smallest = predict_output(model, [[-999], [x[x > -999].min()]]).reshape(2, -1)[:, 0]
    assert sentinel > 5 * abs(smallest)


@parametrize_estimators()
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e12, 0), (1, 1e9)])
def test_score_is_invariant_to_scale_and_shift(name, scale, shift):
    X = np.random.default_rng(0).normal(size=(600, 3))
    y = create_target(name, X[:, 0] + X[:, 1] * X[:, 2])

    def compute_test_score(X, y):
        return create_small_estimator(name).fit(X[:300], y[:300]).score(X[300:], y[300:])

    expected = pytest.approx(compute_test_score(X, y), abs=0.04)
    assert compute_test_score(X * scale + shift, y) == expected
    # The penalties of the final RidgeCV depend on the target's scale.
    if "Regressor" in name and not name.startswith(("Stacking", "Blending")):
        assert compute_test_score(X, y * scale + shift) == expected


@pytest.mark.parametrize(
    "estimator_class", [bw.VotingRegressor, bw.StackingRegressor, bw.BlendingRegressor]
)
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e12, 1e21)])
def test_default_heterogeneous_ensembles_accept_any_target_scale(estimator_class, scale, shift):
    model = estimator_class()
    model.set_params(**{k: 2 for k in ("cv", "random_state") if k in model.get_params()})
    assert (
        model.fit(FRAME, SIGNAL * scale + shift).score(TEST_FRAME, TEST_SIGNAL * scale + shift)
        > 0.95
    )


@pytest.mark.parametrize(
    "name",
    [
        *("AdaBoostClassifier", "MultiBoostClassifier", "SchapireBoostClassifier"),
        *("AdaBoostRegressor", "BaggingClassifier", "BaggingRegressor", "IteratedBaggingRegressor"),
    ],
)
def test_native_members_receive_categories(name):
    """One split separates odd from even categories only if their codes are not numeric."""
    codes = np.arange(1200) % 8
    frame = pd.DataFrame({"kind": pd.Categorical(codes), "other": 0.0})
    task = "Classifier" if "Classifier" in name else "Regressor"
    stump = create_small_estimator("Boost" + task, n_estimators=1, max_depth=1, learning_rate=1.0)
    model = create_small_estimator(name, estimator=stump)
    model.set_params(**{k: 1 for k in ("n_estimators", "max_stages") if k in model.get_params()})
    assert_array_equal(
        predict_is_high(model.fit(frame, create_target(name, codes % 2)), frame), codes % 2
    )
    assert_array_equal(predict_is_high(model, frame.iloc[1:4, ::-1]), [1, 0, 1])
    assert len(model.predict({"kind": 99, "other": None})) == 1


def test_native_init_estimator_receives_categories():
    table = {"kind": [*"abcdefgh"] * 15}
    stump = bw.DecisionTreeRegressor(max_depth=1)
    model = bw.GradientBoostingRegressor(init=stump, n_estimators=1).fit(table, PARITY)
    assert_allclose(model.predict(table), PARITY, atol=1e-12)


def test_default_stacking_fits_table_sorted_by_target():
    X = np.repeat(np.arange(5.0), 20)[:, None]
    assert bw.StackingRegressor().fit(X, X[:, 0] ** 2).score(X, X[:, 0] ** 2) > 0.99


@parametrize_estimators()
def test_prediction_methods_wrap_prediction_input(name, monkeypatch):
    dask_array = pytest.importorskip("dask.array")
    monkeypatch.setattr("boostwood.dask.prediction.predict_lazily", lambda model, method, X: method)
    model = create_small_estimator(name)
    for method in ("predict", "predict_proba", "predict_log_proba", "decision_function"):
        if hasattr(model, method):
            assert getattr(model, method)(dask_array.zeros((2, 2))) == method
