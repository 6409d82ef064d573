"""How a converted model reads tables, and what the training table adds to it."""

import gzip
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from peer_models import COLOURS, create_input, create_training_input, get_fixture, read_expected
from scipy import sparse

import boostwood as bw
from boostwood.data.exact_columns import HashedColumn
from boostwood.errors import InputWarning
from boostwood.io.convert.nodes import convert_float32_thresholds

pytestmark = pytest.mark.filterwarnings("ignore", category=InputWarning)
NAMED_CASES = ["lightgbm-shops-frame", "xgboost-vector-frame", "catboost-lossguide-text"]


def convert_case(name, X=None):
    return bw.convert(get_fixture(name), X, n_jobs=2)


def predict_raw(model, X):
    return model.decision_function(X) if hasattr(model, "classes_") else model.predict(X)


def test_float32_thresholds_separate_adjacent_doubles():
    extremes = np.finfo(np.float32)
    thresholds = [0, 1, -1, 0.1, 2**24 + 1, 1e-50, extremes.max, extremes.min, -1e300, -np.inf]
    thresholds = np.append(thresholds, np.random.default_rng(0).normal(size=200))
    converted = convert_float32_thresholds(thresholds)
    with np.errstate(over="ignore"):
        assert (converted.astype(np.float32) <= thresholds).all()
        assert (np.nextafter(converted, np.inf).astype(np.float32) > thresholds).all()


@pytest.mark.parametrize("name", NAMED_CASES)
def test_every_kind_of_table_gives_the_same_scores(name):
    model, X = convert_case(name), create_input(name.rpartition("-")[2])
    expected, plain = predict_raw(model, X), X.astype({"colour": object, "shop": object})
    reordered = X.astype({"colour": pd.CategoricalDtype(["", *COLOURS[::-1]])}).iloc[:, ::-1]
    for table in plain, reordered, pl.from_pandas(plain), plain.to_dict("records"):
        assert_array_equal(predict_raw(model, table), expected)
    assert_array_equal(predict_raw(model, plain.iloc[3].to_dict()), expected[3:4])
    rows = np.arange(150_000) % len(X)  # Several batches and threads.
    assert_array_equal(predict_raw(model, X.iloc[rows]), expected[rows])


@pytest.mark.parametrize("name", NAMED_CASES[:2])
def test_array_holds_category_codes(name):
    model, codes = convert_case(name), create_input("codes")
    is_known = codes[:, 6] < 600
    assert_array_equal(
        model.predict(codes[is_known]), model.predict(create_input("frame")[is_known])
    )


def test_xgboost_rejects_code_without_category():
    with pytest.raises(ValueError, match=r"'shop' has the category code 6\d\d.*from 0 to 599"):
        convert_case("xgboost-vector-frame").predict(create_input("codes"))


def test_xgboost_sparse_rows_are_predicted_in_batches():
    path, X = get_fixture("xgboost-dart-sparse"), create_input("sparse")
    actual = bw.convert(path).predict(sparse.vstack([X] * 1100).tocoo())
    assert_allclose(actual, np.tile(read_expected(path)["predict"], 1100), atol=1e-5)


def test_xgboost_unstored_entries_are_missing_in_derived_features():
    model, X = convert_case("xgboost-zeros-codes"), create_input("codes")
    assert_array_equal(model.predict(sparse.csr_array(np.nan_to_num(X))), model.predict(X))


def test_category_must_match_exactly():
    model, X = convert_case("lightgbm-dart-frame"), create_input("frame")
    missing = predict_raw(model, X.assign(colour=None))
    assert (predict_raw(model, X) != missing).any()
    with pytest.warns(InputWarning, match="'colour' has a value that was not seen"):
        assert_array_equal(
            predict_raw(model, X.assign(colour=X["colour"].str.upper() + " ")), missing
        )


def test_categorical_dtype_without_stored_categories_asks_for_table():
    with pytest.raises(ValueError, match=r"'colour' has a categorical dtype.*convert\(source, X\)"):
        convert_case("xgboost2-unnamed-frame").predict(create_input("frame"))


def test_ambiguous_pandas_categories_ask_for_table(tmp_path):
    text = gzip.decompress(get_fixture("lightgbm-binary-frame").read_bytes()).decode()
    infos = re.search("feature_infos=(.*)", text)[1].split()
    # Both numeric columns then have the range of the ordered categories.
    names, altered = "a_value b c colour", [*infos[:2], infos[3], "[0:2]", *infos[4:]]
    text = text.replace(" ".join(infos), " ".join(altered)).replace(names, "a_value b colour c")
    (tmp_path / "model.txt").write_text(text)
    with pytest.raises(ValueError, match=r"indices \[3, 4\] fit equally. Pass X"):
        bw.convert(tmp_path / "model.txt")


def test_training_table_restores_column_names():
    model = convert_case("lightgbm-binary-frame", create_input("frame").iloc[:, ::-1])
    assert list(model.feature_names_in_) == list(create_input("frame"))
    with pytest.raises(ValueError, match="X has 3 columns, but the model has 7"):
        convert_case("lightgbm-binary-frame", create_input("numbers"))


def test_catboost_needs_training_table_only_for_listings_and_onnx():
    name, X = "catboost-combinations-text.cbm", create_input("text")
    unnamed, named = convert_case(name), convert_case(name, create_training_input("text"))
    assert_array_equal(named.predict(X), unnamed.predict(X))
    assert unnamed.schema_.columns[4].levels == (10, 20, 30)
    assert "= #" in "".join(map(unnamed.to_text, range(12)))
    assert re.search("member = (yes|no)", "".join(map(named.to_text, range(12))))
    assert list(unnamed.explain(X).display_data[:, 3]) == list(X["colour"])
    ax = Figure().subplots()
    bw.plot.effect(unnamed, X, "member", ax=ax)
    assert {label.get_text() for label in ax.get_yticklabels()} == {"no", "yes"}
    for model in unnamed, convert_case(name, X[:3]):
        with pytest.raises(ValueError, match="all of its training rows"):
            model.to_onnx()


def test_catboost_hashes_integers_and_booleans_by_their_digits():
    column = HashedColumn("category")
    expected = [*map(column.match_category, ["1", "0", "-5", "7"])]
    assert [*map(column.match_category, [True, np.False_, -5, 7.0])] == expected
    assert column.encode_values(np.array([True, False])).tolist() == expected[:2]


def test_classes_replace_the_labels():
    path, X = get_fixture("lightgbm-binary-frame"), create_input("frame")
    expected = np.where(read_expected(path)["booster"] > 0.5, "a", "b")
    assert_array_equal(bw.convert(path, classes=["b", "a"]).predict(X), expected)
    with pytest.raises(ValueError, match="classes must be 2 distinct labels"):
        bw.convert(path, classes=["a", "a"])
    with pytest.raises(ValueError, match="only for a classifier"):
        bw.convert(get_fixture("lightgbm-forest"), classes=["a", "b"])


def test_converted_model_cannot_be_fitted():
    with pytest.raises(TypeError, match="ConvertedRegressor cannot be fitted"):
        convert_case("lightgbm-forest").fit([[0, 0, 0]], [0])
