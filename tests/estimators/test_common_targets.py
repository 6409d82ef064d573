"""Label types and sample weights of every estimator."""

import datetime as dt
import pickle

import numpy as np
import pandas as pd
import polars as pl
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
from numpy.testing import assert_allclose
from scipy import sparse

pytestmark = pytest.mark.filterwarnings(
    "ignore:Some inputs do not have OOB", "ignore:.*(least populated|Number of classes in)"
)

FRAME, SIGNAL = create_raw_table()
PARITY = np.arange(60) % 2
LABELS = [
    [True, False],
    [-7, 2**62],
    [3.0, -1.0],
    ["是", ""],
    [b"a", b"b"],
    [dt.date(2024, 1, 1), dt.date(1999, 1, 1)],
]


def iterate_label_columns():
    for pair in LABELS:
        yield [pair[code] for code in PARITY]
    words = ["yes", "no"] * 30
    yield pd.Series(words, dtype=pd.CategoricalDtype(["yes", "unused", "no"]), index=PARITY)
    yield pd.Series(PARITY, dtype="Int8")
    yield pl.Series(words)


@parametrize_estimators(task="Classifier")
def test_all_label_types_round_trip(name):
    for y in iterate_label_columns():
        model = create_small_estimator(name).fit(PARITY[:, None], y)
        assert model.predict(PARITY[:, None]).tolist() == list(y)
        assert model.classes_.tolist() == sorted(set(y))


@parametrize_estimators(task="Classifier")
def test_score_accepts_date_and_bytes_labels(name):
    X, days = PARITY[:, None], [dt.date(2024, 1, 1), dt.date(1999, 1, 1), dt.date(2000, 1, 1)]
    timestamps = pd.to_datetime(days)
    y_true = np.array([1, 2, *PARITY[2:]])  # a row of the other class, and one of an unseen class
    weights = np.array([6, 0, *np.ones(58)])
    for train_labels, test_labels in [
        (np.array(days), np.array(days)),
        (timestamps, np.array(days)),
        (np.array([5, 3, 4], object), np.array([5, 3, 4], object)),
        (timestamps.tz_localize("UTC"), timestamps.tz_localize("UTC")),
        (np.array([b"a", b"b", b"c"]), np.array([b"a", b"b", b"c"])),
    ]:
        model = create_small_estimator(name).fit(X, train_labels[PARITY])
        assert model.score(X, train_labels[PARITY]) == 1
        assert model.score(X, test_labels[y_true]) == pytest.approx(58 / 60)
        assert model.score(X, test_labels[y_true], weights) == pytest.approx(58 / 64)
        if hasattr(model, "staged_score"):
            assert list(model.staged_score(X, train_labels[PARITY]))[-1] == 1


@pytest.mark.parametrize("name", ["BoostClassifier", "HistGradientBoostingClassifier"])
def test_validation_set_accepts_all_label_types(name):
    X = PARITY[:, None]
    for y in iterate_label_columns():
        model = create_small_estimator(name).fit(X, y, X_val=X[1:], y_val=list(y)[1:])
        assert model.predict(X).tolist() == list(y)


@parametrize_estimators(task="Classifier")
def test_singleton_class_is_retained(name):
    y = np.where(np.arange(300) == 7, "odd", create_target(name, SIGNAL))
    # Without a penalty, scikit-learn's Newton steps overshoot on such a class.
    model = create_small_estimator(name, **{"l2_regularization": 1} if "Hist" in name else {}).fit(
        FRAME, y
    )
    assert model.classes_.tolist() == ["high", "low", "odd"]
    assert_allclose(model.predict_proba(FRAME).sum(axis=1), 1)
    assert model.score(FRAME, y) > 0.9


@parametrize_estimators()
def test_fit_succeeds_on_twenty_rows(name):
    x = np.arange(20.0)[:, None]
    assert predict_is_high(fit_estimator(name, x, x[:, 0] >= 10), [[2], [17]]).tolist() == [
        False,
        True,
    ]


# Resamples and folds depend on the row index, so removing rows changes them.
INDEX_DEPENDENT_ESTIMATORS = ["Bagging", "RandomForest", "Stacking", "AdaBoostRegressor"]


@parametrize_estimators(exclude=[*INDEX_DEPENDENT_ESTIMATORS, *SLOW_ESTIMATORS])
def test_zero_weight_equals_row_removal(name):
    weights = np.arange(300) % 3
    retained, corrupted = weights > 0, np.where(weights, SIGNAL, 1e6 * (SIGNAL == 0))
    model = fit_estimator(name, FRAME, corrupted, sample_weight=weights)
    dropped = fit_estimator(
        name, FRAME[retained], SIGNAL[retained], sample_weight=weights[retained]
    )
    assert_allclose(
        predict_output(model, FRAME[retained]), predict_output(dropped, FRAME[retained]), atol=1e-9
    )


@parametrize_estimators()
def test_target_of_zero_weight_row_is_ignored(name):
    weights = np.arange(300) % 3
    model = fit_estimator(
        name, FRAME, np.where(weights, SIGNAL, 1e12 * (SIGNAL == 0)), sample_weight=weights
    )
    assert np.mean(predict_is_high(model, FRAME) == (SIGNAL > 0)) > 0.9


# scikit-learn's final estimators and its minimum hessian depend on the scale of the weights.
@parametrize_estimators(exclude=["Stacking", "Blending", "HistGradientBoosting"])
@pytest.mark.parametrize("scale", [2.0**-330, 2.0**330])
def test_predictions_are_invariant_to_weight_scale(name, scale):
    weights = 1.0 + np.arange(300) % 3
    expected = predict_output(fit_estimator(name, FRAME, SIGNAL, sample_weight=weights), FRAME)
    model = fit_estimator(name, FRAME, SIGNAL, sample_weight=weights * scale)
    assert_allclose(predict_output(model, FRAME), expected, atol=1e-9)


@parametrize_estimators()
def test_invalid_targets_and_weights_raise_descriptive_errors(name):
    y, ones = create_target(name, SIGNAL), np.ones(299)
    for X, labels, weights, message in [
        (FRAME, y, [*ones, -1], "Negative .* index 299"),
        (FRAME, y, [*ones, np.nan], "sample_weight contains NaN"),
        (FRAME, y, np.zeros(300), "sample_weight is zero"),
        (FRAME, y, np.full(300, 1e308), "sample_weight"),
        (FRAME, y, ones, "sample_weight"),
        (FRAME, [*y[1:], None], None, "missing value.* index 299"),
        (FRAME, y[1:], None, "inconsistent numbers of samples"),
        (FRAME, None, None, "requires y"),
        (FRAME[:0], y[:0], None, "0 sample"),
    ]:
        model = create_small_estimator(name)
        with pytest.raises(ValueError, match=message):
            model.fit(X, labels, sample_weight=weights)
        assert vars(model).keys() == vars(create_small_estimator(name)).keys()


@parametrize_estimators(task="Classifier")
def test_single_class_handling_matches_sklearn(name):
    if name.startswith(("Auto", "Boost", "Gradient", "Voting", "Stacking", "Blending")):
        with pytest.raises(ValueError, match=r"(one|1) class"):
            fit_estimator(name, FRAME, np.ones(300))
    else:
        assert predict_is_high(fit_estimator(name, FRAME, np.ones(300)), FRAME).all()


@parametrize_estimators(task="Regressor")
@pytest.mark.parametrize("scale", [1e-99, 1e99])
def test_extreme_target_scale_fits_within_limits(name, scale):
    with pytest.raises(ValueError, match="Rescale"):
        fit_estimator(name, FRAME, SIGNAL * scale**2)
    if not name.startswith(("Stacking", "Blending")):  # RidgeCV is not scale-invariant
        model = fit_estimator(name, FRAME, SIGNAL * scale)
        assert np.abs(model.predict(FRAME) / scale - SIGNAL).mean() < 0.3


@parametrize_estimators()
def test_fit_does_not_modify_input(name):
    X = np.random.default_rng(0).normal(size=(100, 3))
    unsorted = sparse.csr_array((X.ravel(), np.tile([2, 0, 0], 100), np.arange(0, 301, 3)))
    y, weights = create_target(name, X[:, 0]), np.arange(100.0) % 3
    X.flags.writeable = y.flags.writeable = weights.flags.writeable = False
    frame = FRAME[:100].copy()
    before = pickle.dumps([unsorted.data, unsorted.indices])
    for table in (X, unsorted, frame):
        create_small_estimator(name).fit(table, y, sample_weight=weights).predict(table)
    assert pickle.dumps([unsorted.data, unsorted.indices]) == before
    pd.testing.assert_frame_equal(frame, FRAME[:100])
