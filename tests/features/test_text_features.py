"""Text features in `Boost*`: accuracy, leakage, privacy, and every consumer of a model."""

import pickle
import uuid

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score
from text_tables import create_reviews, create_words

import boostwood as bw
from boostwood.cli import main
from boostwood.features.text import MIN_NGRAM_ROWS
from boostwood.features.text_ngrams import hash_ngrams
from boostwood.io.archive import read_archive, write_archive

matplotlib.use("Agg")
FAST = {"learning_rate": 0.3, "patience": 5, "random_state": 0}
COLUMNS, TARGET = create_reviews(1200)
X, y = pd.DataFrame(COLUMNS)[:800], TARGET[:800]
X_TEST, Y_TEST = pd.DataFrame(COLUMNS)[800:], TARGET[800:]


def fit_regressor(X, y, groups=None, **parameters):
    return bw.BoostRegressor(**FAST | parameters).fit(X, y, groups=groups)


def get_text_columns(model):
    return [model.schema_.labels[x.column] for x in model.schema_.extractors]


@pytest.fixture(scope="module")
def model():
    return fit_regressor(X, y, n_jobs=1)


@pytest.mark.filterwarnings("error")
def test_default_fit_learns_from_free_text(model):
    assert model.score(X_TEST, Y_TEST) > 0.85
    assert fit_regressor(X, y, text_features=None).score(X_TEST, Y_TEST) < 0.15


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classifier_learns_chinese_text_without_spaces(n_classes):
    rng = np.random.default_rng(0)
    labels, characters = rng.integers(n_classes, size=900), list("天地人山水火木金土日月风云雨雪")
    # The keywords differ only in the order of their characters.
    keywords = ["上海", "海上", "上上海海"]
    texts = [
        "".join([*rng.choice(characters, 5), keywords[k], *rng.choice(characters, 5)])
        for k in labels
    ]
    classifier = bw.BoostClassifier(**FAST).fit({"text": texts[:600]}, labels[:600])
    assert classifier.score({"text": texts[600:]}, labels[600:]) > 0.95


def test_dirty_category_generalizes_to_new_spellings():
    rng = np.random.default_rng(0)
    ranks = rng.integers(3, size=600)
    titles = np.char.add(np.array(["Junior ", "Senior ", "Chief "])[ranks], create_words(600, rng))
    rows = rng.integers(500, size=3000)
    regressor = fit_regressor({"title": titles[rows]}, ranks[rows] + rng.normal(size=3000))
    assert regressor.score({"title": np.char.upper(titles[500:])}, ranks[500:]) > 0.85


@pytest.mark.parametrize("kind", ["uuid", "email", "serial number", "label"])
def test_identifiers_leave_model_unchanged(kind):
    rng = np.random.default_rng(0)
    names, labels = create_words(800, rng, 5), rng.integers(300, size=800)
    target = np.sort(y) if kind == "serial number" else y + np.sin(labels)
    strings = {
        "uuid": [str(uuid.UUID(bytes=rng.bytes(16))) for _ in names],
        "email": [f"{name}@example.org" for name in names],
        "serial number": [f"order {number:05}" for number in range(800)],
        "label": [names[label] for label in labels],
    }[kind]
    table = {"id": strings, "price": X["price"]}
    actual, expected = (fit_regressor(table, target, text_features=x) for x in ("auto", None))
    assert_array_equal(actual.predict(table), expected.predict(table))


@pytest.mark.parametrize(("effect", "expected"), [(3, ["review", "brand"]), (0, ["review"])])
def test_related_labels_get_text_features_beside_other_text(effect, expected):
    rng = np.random.default_rng(5)
    labels = np.append(rng.integers(100, size=600), np.arange(100, 300))
    table = {**X, "brand": np.array(create_words(300, rng, 5))[labels].tolist()}
    schema = fit_regressor(table, y + effect * np.sin(labels)).schema_
    assert [schema.labels[extractor.column] for extractor in schema.extractors] == expected


def test_missing_value_differs_from_rare_string_beside_other_text():
    rng = np.random.default_rng(5)
    is_missing = rng.random(800) < 0.3
    table = {**X, "referrer": np.where(is_missing, None, create_words(800, rng, 5)).tolist()}
    regressor = fit_regressor(table, y + 5 * is_missing)
    rows = {name: [values[0]] * 2 for name, values in X.items()} | {"referrer": ["qqqqq", None]}
    assert np.diff(regressor.predict(rows)) == pytest.approx(5, abs=1)


@pytest.mark.parametrize("kind", ["distinct", "copies", "some copies", "groups"])
def test_validation_score_shows_no_signal_in_noise(kind):
    rng = np.random.default_rng(0)
    sources = {"distinct": np.arange(900), "some copies": np.arange(900) % 700}.get(
        kind, np.arange(900) // 6
    )
    texts = [" ".join(create_words(14, rng, 2)) for _ in range(900)]
    texts, target = [texts[i] for i in sources], rng.normal(size=900)[sources]
    if kind == "groups":
        texts = [f"{x} {word}" for x, word in zip(texts, create_words(900, rng), strict=True)]
    table, groups = {"text": texts, "x": rng.random(900)}, sources if kind == "groups" else None
    regressor = fit_regressor(table, target, groups, text_features=["text"])
    assert get_text_columns(regressor) == ["text"]
    assert r2_score(target[regressor.held_out_.rows], regressor.held_out_.output.ravel()) < 0.05


@pytest.mark.parametrize("kind", ["rare", "copies", "one group"])
def test_saved_model_holds_no_text_and_no_rare_ngram(kind, tmp_path):
    reviews, target, groups = list(COLUMNS["review"]), TARGET.copy(), None
    n_rows = MIN_NGRAM_ROWS - 1 if kind == "rare" else 20
    target[1 : n_rows + 1] = 3
    for row in range(1, n_rows + 1):
        reviews[row] = f"great {'' if kind == 'copies' else reviews[row]} Qxjvq Jjqxq"
    if kind == "one group":
        groups = np.append([0, *[1] * n_rows], np.arange(2, len(target) - n_rows + 1))
    fit_regressor({"review": reviews}, target, groups).save(tmp_path / "model.bw")
    loaded = bw.load(tmp_path / "model.bw")
    (extractor,) = loaded.schema_.extractors
    assert not np.isin(hash_ngrams(["Qxjvq Jjqxq"]).entries, extractor.hashes).any()
    assert np.isin(hash_ngrams(["great"]).entries, extractor.hashes).all()
    ngrams = np.concatenate([np.unique(hash_ngrams([x]).entries) for x in set(reviews) - {None}])
    hashes, counts = np.unique(ngrams, return_counts=True)
    assert np.isin(extractor.hashes, hashes[counts >= MIN_NGRAM_ROWS]).all()
    for word in (b"great", b"Qxjvq"):
        assert word not in pickle.dumps(read_archive(tmp_path / "model.bw"))


def test_model_is_independent_of_threads_and_frame_library():
    labels = np.digitize(y, [-0.8, 0.8])
    tables = X, pl.from_pandas(X), X.astype({"review": "category"})
    expected, *others = (
        bw.BoostClassifier(**FAST, n_jobs=n_jobs).fit(table, labels).predict_proba(X_TEST)
        for n_jobs, table in enumerate(tables, 1)
    )
    for actual in others:
        assert_array_equal(actual, expected)


def test_prediction_is_equal_for_one_row_batch_and_loaded_model(model, tmp_path):
    expected = model.predict(X_TEST)
    model.save(tmp_path / "model.bw")
    for copy in (bw.load(tmp_path / "model.bw"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(X_TEST), expected)
    for row in range(3):  # The first review is missing.
        for table in (X_TEST.iloc[row].to_dict(), X_TEST.iloc[row], X_TEST[row : row + 1]):
            assert model.predict(table) == expected[row]
    assert model.predict({"review": "", "price": X_TEST["price"].iloc[0]}) == expected[0]
    assert np.isfinite(model.predict(X_TEST.assign(review=np.nan))).all()


def test_explanations_credit_source_column(model):
    explanation = model.explain(X_TEST)
    assert_allclose(explanation.values.sum(1) + explanation.base_values, model.predict(X_TEST))
    assert np.corrcoef(explanation[:, "price"].values, X_TEST["price"])[0, 1] > 0.9
    assert explanation.display_data[:2, 0].tolist() == ["missing", "(text)"]
    assert model.feature_importances_.shape == (2,) and model.feature_importances_[0] > 0.8
    assert "text score 1 of review" in set(model.to_frame()["column"])
    ax = bw.plot.effect(model, X_TEST, "review", max_rows=50)
    assert ax.get_xlabel() == "text score 1 of review"
    pyplot.close("all")


def test_validation_set_weights_and_warm_start_use_text_features():
    regressor = bw.BoostRegressor(n_estimators=10, text_features=["review"], warm_start=True)
    regressor.fit(X, y, np.arange(800) % 5, X_val=X_TEST, y_val=Y_TEST)
    assert regressor.validation_loss_[-1] < 0.4 * regressor.validation_loss_[0]
    assert regressor.set_params(n_estimators=40).fit(X, y).score(X_TEST, Y_TEST) > 0.8


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"n_estimators": 3}, []),
        ({"derived_columns": False}, []),
        ({"categorical_features": ["review"]}, []),
        ({"n_estimators": 3, "derived_columns": True}, ["review"]),
        ({"n_estimators": 3, "text_features": np.array([True, False])}, ["review"]),
    ],
)
def test_parameters_select_text_columns(parameters, expected, tmp_path):
    fit_regressor(X, y, **parameters).save(tmp_path / "model.bw")
    assert get_text_columns(bw.load(tmp_path / "model.bw")) == expected


@pytest.mark.parametrize("strings", [[None] * 40, [""] * 40, [*"abcd"] * 10, [*"ab", *[None] * 38]])
def test_named_column_with_few_strings_is_accepted(strings):
    table = {"text": strings, "x": np.arange(40.0)}
    assert fit_regressor(table, table["x"], text_features=["text"]).score(table, table["x"]) > 0.9


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (["price"], "'price', which holds numbers"),
        (["title"], "title"),
        ("review", "text_features"),
    ],
)
def test_invalid_text_features_raise(value, message):
    with pytest.raises(ValueError, match=message):
        fit_regressor(X, y, text_features=value)


def test_onnx_export_names_column_and_setting(model):
    with pytest.raises(ValueError, match=r"'review'.*text_features=None"):
        model.to_onnx()
    assert fit_regressor(X, y, text_features=None).to_onnx().graph.node


@pytest.mark.parametrize(
    ("field", "corrupt"),
    [
        ("hashes", lambda x: x[1:]),
        ("hashes", lambda x: x.astype(np.int64)),
        ("scales", np.negative),
        ("weights", lambda x: x * np.nan),
        ("weights", np.ravel),
        ("n_scores", lambda _: 99),
        ("column", lambda _: 1),
    ],
)
def test_load_rejects_corrupt_extractor(model, field, corrupt, tmp_path):
    model.save(tmp_path / "model.bw")
    document = read_archive(tmp_path / "model.bw")
    state = document["state"]["schema_"]["extractors"][0]["state"]
    state[field] = corrupt(state[field])
    write_archive(tmp_path / "corrupt.bw", document)
    with pytest.raises(ValueError, match="extractor"):
        bw.load(tmp_path / "corrupt.bw")


def test_command_line_trains_predicts_and_reports_on_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(rating=y).to_csv("train.csv", index=False)
    X_TEST.assign(rating=Y_TEST).to_csv("test.csv", index=False)
    for command in (
        "train train.csv --target rating --output model.bw",
        "predict model.bw test.csv --output predictions.csv",
        "report model.bw test.csv --output report.html",
    ):
        with pytest.raises(SystemExit) as exit_info:
            main(command.split())
        assert exit_info.value.code == 0, command
    assert r2_score(Y_TEST, pd.read_csv("predictions.csv").iloc[:, -1]) > 0.85
    assert "text score 1 of review" in (tmp_path / "report.html").read_text("utf-8")
