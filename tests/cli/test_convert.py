"""`boostwood convert`, and the other commands on its output."""

import pytest
from command_line import run_command, run_json, run_predict
from numpy.testing import assert_allclose
from peer_models import create_input, create_training_input, get_fixture, read_expected

import boostwood as bw


@pytest.mark.parametrize("name", ["lightgbm-binary-frame", "catboost-binary-text"])
def test_converted_file_predicts_as_its_source(name, tmp_path, capsys):
    source, model, data = get_fixture(name), tmp_path / "model.bw", tmp_path / "data.csv"
    expected = read_expected(source)
    expected = expected["booster"] if "booster" in expected else expected["predict_proba"][:, 1]
    table = create_input(name.rpartition("-")[2])
    table.assign(label=(expected > 0.5).astype(bw.convert(source).classes_.dtype)).to_csv(data)
    output = run_command(capsys, "convert", source, "-o", model, "--target", "label")
    assert "on 7 columns" in output.out + output.err
    assert_allclose(run_predict(capsys, model, data, "--explain")[:, 2], expected, rtol=1e-5)
    assert "accuracy" in str(run_json(capsys, "evaluate", model, data)).lower()


def test_hashed_categories_are_not_normalized(tmp_path, capsys):
    source, model, data = get_fixture("catboost-pairs"), tmp_path / "model.bw", tmp_path / "x.csv"
    X = create_input("text").replace("yes", " yes")
    X.to_csv(data)
    run_command(capsys, "convert", source, "-o", model)
    assert_allclose(run_predict(capsys, model, data)[:, 0], bw.load(model).predict(X), 1e-5)


def test_boolean_text_matches_hashed_digits(tmp_path, capsys):
    source, model, data = get_fixture("catboost-flags"), tmp_path / "model.bw", tmp_path / "x.csv"
    create_input("flags").to_csv(data)
    run_command(capsys, "convert", source, "-o", model)
    assert_allclose(run_predict(capsys, model, data)[:, 0], read_expected(source)["predict"], 1e-5)


def test_data_option_enables_onnx_export(tmp_path, capsys):
    source, model, data = get_fixture("catboost-binary"), tmp_path / "model.bw", tmp_path / "x.csv"
    run_command(capsys, "convert", source, "-o", model)
    assert "--data" in run_command(capsys, "export", model, "-o", tmp_path / "x", status=1).err
    create_training_input("text").to_csv(data)
    run_command(capsys, "convert", source, "-o", model, "--data", data)
    run_command(capsys, "export", model, "-o", tmp_path / "x")
    assert (tmp_path / "x").stat().st_size


def test_unknown_format_writes_nothing(tmp_path, capsys):
    output = run_command(capsys, "convert", __file__, "-o", tmp_path / "model.bw", status=1)
    assert "not a model file of LightGBM" in " ".join(output.err.split())
    assert not any(tmp_path.iterdir())
