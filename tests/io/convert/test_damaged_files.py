"""A file that is damaged, or that cannot be converted exactly, raises ValueError."""

import gzip
import pickle
import re
from contextlib import suppress
from pathlib import Path

import joblib
import numpy as np
import pytest
from damage import iterate_damaged_contents
from peer_models import create_input, get_fixture, get_input_kind
from sklearn.ensemble import RandomForestRegressor

import boostwood as bw

FORMATS = [
    "lightgbm-tweedie-codes",
    "lightgbm-stopped-frame",
    "xgboost-dart-sparse",
    "xgboost-unstopped-numbers",
    "xgboost2-dart-numbers",
    "catboost-binary-text",
    "catboost-lossguide-text",
    "catboost-depthwise-numbers",
    "sklearn",
]


def read_content(name, directory):
    if name != "sklearn":
        return gzip.decompress(get_fixture(name).read_bytes())
    X = create_input("numbers")
    forest = RandomForestRegressor(2, max_depth=2, random_state=0).fit(X, X[:, 0])
    return Path(*joblib.dump(forest, directory / "forest")).read_bytes()


def convert_content(content, directory):
    (path := directory / "model").write_bytes(content)
    return bw.convert(path, n_jobs=1)


@pytest.mark.parametrize("name", FORMATS)
def test_truncated_file_raises(name, tmp_path):
    content = read_content(name, tmp_path)
    # The last lines of LightGBM's text are optional, and so is the end of XGBoost's binary format.
    for size in np.linspace(0, len(content) - 100, 25, dtype=int):
        if b"end of trees" not in content[:size] or b"parameters:" in content[:size]:
            with pytest.raises(ValueError, match="Cannot convert"):
                convert_content(content[:size], tmp_path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FORMATS)
def test_altered_file_raises_or_gives_a_valid_model(name, tmp_path):
    """These formats have no checksum, so a changed number may give another valid model."""
    X = create_input("numbers" if name == "sklearn" else get_input_kind(get_fixture(name)))[:5]
    n_rejected = 0
    for content in iterate_damaged_contents(read_content(name, tmp_path), 40, seed=0):
        try:
            model = convert_content(content, tmp_path)
        except ValueError:
            n_rejected += 1
            continue
        with suppress(ValueError):  # The names or types of the columns may have changed.
            assert len(model.predict(X)) == 5
    assert n_rejected


def test_pickle_is_not_executed(tmp_path):
    class CreatesFile:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    X = create_input("numbers")
    source = RandomForestRegressor(1).fit(X, X[:, 0])
    source.note = CreatesFile()
    assert len(convert_content(pickle.dumps(source), tmp_path).predict(X)) == len(X)
    with pytest.raises(ValueError, match=r"holds a .*open"):
        convert_content(pickle.dumps(CreatesFile()), tmp_path)
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "message"),
    [
        ("lightgbm-forest", "is_linear=0", "is_linear=1", "linear_tree"),
        ("lightgbm-forest", "=regression", "=regression sqrt", "'regression sqrt'"),
        ("lightgbm-forest", "=regression", "=cross_entropy_lambda", "cross_entropy_lambda"),
        ("lightgbm-forest", r"left_child=\S+", "left_child=0", "tree shape"),
        ("lightgbm-forest", r"split_feature=\d", "split_feature=3", "feature index"),
        ("lightgbm-forest", r"leaf_value=\S+", "leaf_value=nan", "leaf values"),
        ("lightgbm-forest", "(?s).+", '{"tree_info": []}', "dump_model"),
        ("lightgbm-forest", "(?s).+", "a,b\n1,2", "not a model file"),
        ("xgboost-pruned", '"name":"gbtree"', '"name":"gblinear"', "booster 'gblinear'"),
        ("xgboost-pruned", "reg:squarederror", "binary:hinge", "objective 'binary:hinge'"),
        ("xgboost-multilabel", "binary:logistic", "binary:logitraw", "get_booster"),
        ("xgboost-pruned", r'"left_children":\[1', '"left_children":[99', "children"),
        (
            "catboost-ova",
            '"float_features"',
            '"text_features":[],"float_features"',
            "text_features",
        ),
        ("catboost-ova", "MultiClassOneVsAll", "RMSEWithUncertainty", "RMSEWithUncertainty"),
    ],
)
def test_error_names_the_cause(name, pattern, replacement, message, tmp_path):
    text = re.sub(pattern, replacement, read_content(name, tmp_path).decode())
    with pytest.raises(ValueError, match=message):
        convert_content(text.encode(), tmp_path)
