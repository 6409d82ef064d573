"""Model files of earlier releases load, and malformed files are rejected."""

import json
import re
import subprocess
import sys
import zipfile
from dataclasses import fields, is_dataclass
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from every_estimator import NAMES
from numpy.testing import assert_allclose
from saved_models import FIXTURES, compute_outputs, create_table, fit_case, iterate_cases, read_json

import boostwood as bw
from boostwood.estimators.storage import get_fitted_attributes
from boostwood.io import archive, names
from boostwood.io.archive import read_archive, write_archive
from boostwood.io.packing import pack_value
from boostwood.model.sparse_trees import SparseTrees

FORMAT_1 = FIXTURES / "format-1"
SPARSE_FOREST = FIXTURES / "format-2" / "RandomForestClassifier-sparse.bw"
COLUMN_KINDS = FIXTURES / "column-kinds" / "BoostRegressor-columns.bw"
FUZZER = Path(__file__).parents[2] / "benchmarks" / "fuzz_load.py"

parametrize_fixtures = pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("*/*.bw")), ids=lambda path: path.stem
)


def serialize_document(path):
    arrays = []
    header = json.dumps(pack_value(read_archive(path), arrays))
    return header, [array.tobytes() for array in arrays]


def assert_rejected(document, directory, message):
    write_archive(directory / "model.bw", document)
    with pytest.raises(ValueError, match=f"model.bw .*{message}"):
        bw.load(directory / "model.bw")


@parametrize_fixtures
def test_fixture_reproduces_recorded_predictions(path):
    actual = compute_outputs(bw.load(path), read_json(path.with_name("input.json")))
    for method, expected in read_json(path.with_suffix(".json")).items():
        if np.asarray(expected).dtype.kind == "f":
            assert_allclose(actual[method], expected, rtol=1e-12, atol=1e-12)
        else:
            assert actual[method] == expected


@parametrize_fixtures
def test_saving_loaded_fixture_reproduces_document(path, tmp_path, monkeypatch):
    # The oldest fixtures predate the removal of unused categories.
    monkeypatch.setattr(
        "boostwood.estimators.storage.prune_categories", lambda estimator: estimator
    )
    bw.load(path).save(tmp_path / "model.bw")
    assert serialize_document(tmp_path / "model.bw") == serialize_document(path)


def test_fixtures_cover_every_stored_kind():
    assert {path.stem for path in FIXTURES.glob("*/*.bw")} >= set(NAMES)
    derived = read_archive(FORMAT_1 / "BoostRegressor-derived.bw")["state"]["derived_"]["state"]
    assert all(len(derived[key]) for key in ("looked_up", "weights", "crossed"))
    assert bw.load(FORMAT_1 / "BoostClassifier-vector-leaves.bw").trees_.values.shape[1] == 3
    assert isinstance(bw.load(SPARSE_FOREST).trees_, SparseTrees)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", list(iterate_cases()), ids=lambda case: case[0])
def test_every_fitted_attribute_has_stored_name(case):
    name, estimator, create_target = case
    X, signal = create_table(200, seed=0, numeric_only=name.endswith("linear"))
    attributes = get_fitted_attributes(fit_case(estimator, X, create_target(signal)))
    stored_names = names.get_stored_names(type(estimator).__name__)
    assert attributes.keys() - {"named_estimators_"} <= stored_names.keys()


def iterate_field_paths(record_type):
    for field in fields(record_type):
        has_own_record = field.name in names.OPTIONAL_FIELDS
        if is_dataclass(nested_type := field.default_factory) and not has_own_record:
            yield from (f"{field.name}.{path}" for path in iterate_field_paths(nested_type))
        else:
            yield field.name


def test_name_tables_match_source():
    files = Path(bw.__file__).with_name("estimators").glob("*.py")
    source = "".join(path.read_text(encoding="utf-8") for path in files)
    identifiers = set(re.findall(r"\w+_\b", source))
    internal = set(names.get_stored_names("BoostRegressor")) - set(names._PUBLIC_ATTRIBUTES.split())
    assert internal - identifiers == {"_label_encoder", "_n_feature_outs"}
    for path, field_names in names.RECORDS.values():
        assert set(field_names.values()) == set(iterate_field_paths(resolve_name(path)))


def test_user_attribute_survives_round_trip(tmp_path):
    estimator = bw.load(FORMAT_1 / "BoostRegressor.bw")
    estimator.author_ = "team"
    estimator.save(tmp_path / "model.bw")
    assert bw.load(tmp_path / "model.bw").author_ == "team"


@pytest.fixture
def renamed_attributes(monkeypatch):
    for stored_name in names.ATTRIBUTES:
        monkeypatch.setitem(names.ATTRIBUTES, stored_name, f"renamed_{stored_name}")


@pytest.mark.usefixtures("renamed_attributes")
def test_python_name_in_file_cannot_bypass_validation(tmp_path):
    document = read_archive(FORMAT_1 / "RandomForestRegressor.bw")
    document["state"]["renamed_seeds_"] = np.zeros(1, np.int64)
    assert_rejected(document, tmp_path, "invalid renamed_seeds_")


@pytest.mark.parametrize("is_renamed", [False, True])
@pytest.mark.parametrize(
    ("name", "keys", "value", "message"),
    [
        ("RandomForestRegressor", ["n_features_in_"], 2**40, "n_features_in_"),
        ("RandomForestRegressor", ["trees_", "state", "base"], np.zeros(10**6), "outputs"),
        ("RandomForestRegressor", ["seeds_"], np.zeros(1, np.int64), "seeds"),
        ("RandomForestRegressor", ["sampler_", "state", "n_draws"], 2**40, "sampler"),
        ("SchapireBoostClassifier", ["n_classes_"], 2**31, "classes"),
        ("SchapireBoostClassifier", ["committees_"], np.array([[0, 1, -1]]), "committees"),
        ("AdaBoostRegressor", ["estimator_weights_"], np.ones(1), "weights"),
        ("IteratedBaggingRegressor", ["n_stages_"], 0, "n_stages_"),
        ("BoostRegressor", ["runs_"], np.array([[0, 1, 0, 2**40]]), "runs_"),
        ("BoostRegressor", ["link_"], "probit", "link"),
        ("BoostRegressor", ["offset_index_"], 99, "offset column"),
        ("BoostRegressor", ["init_score_"], np.zeros(2), "initial score"),
        ("BoostRegressor", ["background_"], (np.array([99]), np.zeros((1, 1))), "background"),
        ("BoostRegressor", ["derived_", "state", "weights"], np.zeros((2**20, 0)), "projections"),
        ("BoostRegressor", ["derived_", "state", "weights"], np.zeros((2**39, 0)), "shape"),
        ("BoostRegressor-derived", ["derived_", "state", "low"], np.zeros(99), "projections"),
        ("BoostRegressor-derived", ["derived_", "state", "looked_up"], np.array([-1]), "derived"),
        ("BoostRegressor-intervals", ["intervals_", "state", "ratios"], None, "intervals"),
        ("BaggingClassifier-linear", ["delegate_", "state", "n_estimators"], 10**5, "members"),
        ("VotingRegressor", ["estimators_"], [], "members"),
    ],
)
def test_load_rejects_inconsistent_state(name, keys, value, message, is_renamed, tmp_path, request):
    if is_renamed:
        request.getfixturevalue("renamed_attributes")
    document = read_archive(FORMAT_1 / f"{name}.bw")
    parent = document["state"]
    for key in keys[:-1]:
        parent = parent[key]
    parent[keys[-1]] = value
    assert_rejected(document, tmp_path, message)


@pytest.mark.parametrize(
    ("name", "plane", "byte"),
    [("value_counts", 3, 255), ("value_outputs", 3, 255), ("value_outputs", 1, 1)],
)
def test_load_rejects_out_of_range_sparse_index(name, plane, byte, tmp_path):
    document = read_archive(SPARSE_FOREST)
    document["state"]["trees_"]["state"][name][plane, 0] = byte
    assert_rejected(document, tmp_path, f"invalid {name}")


@pytest.mark.parametrize(("offset_column", "version"), [(None, 1), ("x", 2)])
def test_offset_column_is_stored_only_in_format_2(offset_column, version, tmp_path):
    X = {"x": np.arange(50.0), "z": np.arange(50.0) % 3}
    model = bw.BoostRegressor(n_estimators=2, offset_column=offset_column).fit(X, X["z"])
    model.save(tmp_path / "model.bw")
    with zipfile.ZipFile(tmp_path / "model.bw") as zip_file:
        header = zip_file.read("boostwood.json")
    assert json.loads(header)["version"] == version
    assert (b'"offset_column"' in header) == (version == 2)
    assert bw.load(tmp_path / "model.bw").offset_column == offset_column


def test_load_rejects_small_file_with_millions_of_flags(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "_FLAG_COST", 0)
        write_archive(tmp_path / "model.bw", [np.zeros(2**22, bool)] * 4)
    with pytest.raises(ValueError, match="beyond the limit for a file of its size"):
        bw.load(tmp_path / "model.bw")


@pytest.mark.skipif(sys.platform != "linux", reason="limits its own memory")
def test_fuzzed_files_cause_no_crash():
    run = subprocess.run([sys.executable, FUZZER, "--cases", "200"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    counts = json.loads(run.stdout)
    assert counts["rejected"] > 50 and counts["loaded and predicted"] > 30


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [("threshold", np.nan, "threshold"), ("feature_index", 0, "column")],
)
def test_load_rejects_ambiguous_split(field, value, message, tmp_path):
    X = {"kind": ["a", "b"] * 50, "size": np.arange(100.0)}
    model = bw.BoostRegressor(n_estimators=2).fit(X, X["size"] + np.arange(100) % 2 * 40)
    nodes = model.trees_.nodes
    nodes[field][np.argmax(nodes["feature_index"] == 1)] = value
    model.save(tmp_path / "model.bw")
    with pytest.raises(ValueError, match=f"invalid {message}"):
        bw.load(tmp_path / "model.bw")


def test_grouped_and_ordinal_columns_require_format_2(tmp_path):
    bw.load(COLUMN_KINDS).save(tmp_path / "model.bw")
    entries = read_archive(tmp_path / "model.bw")["state"]["schema_"]["state"]["described"]
    assert [entry["kind"] for entry in entries[:2]] == ["grouped category", "ordinal category"]
    with zipfile.ZipFile(tmp_path / "model.bw") as zip_file:
        assert json.loads(zip_file.read("boostwood.json"))["version"] == 2


@pytest.mark.parametrize(
    ("index", "key", "value", "message"),
    [
        (0, "groups", np.zeros(3, np.uint8), "groups"),
        (0, "groups", None, "groups"),
        (0, "kind", "category", "groups"),
        (1, "kind", "grouped category", "groups"),
        (1, "from_text", True, "from_text"),
        (2, "unknown_rate", 1.5, "unknown_rate"),
        (2, "unknown_rate", "0", "unknown_rate"),
    ],
)
def test_load_rejects_malformed_column(index, key, value, message, tmp_path):
    document = read_archive(COLUMN_KINDS)
    document["state"]["schema_"]["state"]["described"][index][key] = value
    assert_rejected(document, tmp_path, f"malformed.*{message}")
