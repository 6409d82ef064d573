"""Writing and reading the archive of a model file."""

import datetime as dt
import json
import subprocess
import sys
import zipfile
from decimal import Decimal

import numpy as np
import pytest
from compression import zstd
from numpy.testing import assert_array_equal

from boostwood import limits
from boostwood.io import archive

DOCUMENT = {
    "plain": [None, True, 2**70, -0.0, np.inf, np.nan, "é\ud800", (1, ("a",)), {"array": 1}],
    "scalars": [np.float32(1.5), np.float64(2), np.True_, np.str_("a"), np.datetime64("2020-01")],
    "labels": np.array(
        ["a", Decimal("1.10"), dt.date(2020, 1, 2), dt.datetime(2020, 1, 2, tzinfo=dt.UTC)], object
    ),
    "others": [dt.timedelta(-1, 2, 3), dt.time(4, 5), b"\0"],
    "arrays": [np.eye(2, 3).T, np.zeros((0, 3), np.uint8), np.array(["ab", "c"]), np.array(7)],
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.bw"


def write_raw_archive(path, document, arrays=b"", version=1, compress=True):
    """Write a file with valid checksums and an arbitrary JSON text as its document."""
    header = f'{{"format":"boostwood","version":{version},"document":{document}}}'
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zip_file:
        zip_file.writestr("boostwood.json", header)
        if compress:
            zip_file.writestr("arrays.zst", zstd.compress(arrays))
        else:
            zip_file.writestr("arrays.bin", arrays)


def test_document_survives_round_trip(path):
    archive.write_archive(path, DOCUMENT)
    loaded = archive.read_archive(path)
    assert repr(loaded) == repr(DOCUMENT)
    assert loaded["arrays"][0].flags.writeable
    assert loaded["arrays"][0].flags.c_contiguous


def test_file_bytes_depend_only_on_values(path):
    archive.write_archive(path, np.arange(9, dtype="<i4"))
    first = path.read_bytes()
    archive.write_archive(path, np.arange(9, dtype=">i4"))
    assert path.read_bytes() == first
    with zipfile.ZipFile(path) as zip_file:
        assert {entry.date_time[0] for entry in zip_file.infolist()} == {1980}


@pytest.mark.parametrize("value", [{1: 2}, {1}, len, np.array([object()]), np.zeros(1, "i4,i4")])
def test_write_rejects_unsupported_types(path, value):
    with pytest.raises(TypeError, match="Cannot save"):
        archive.write_archive(path, [value])
    assert not path.exists()


def test_read_detects_every_truncation(path):
    archive.write_archive(path, [np.arange(5)])
    content = path.read_bytes()
    for size in range(len(content)):
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match=r"truncated|damaged"):
            archive.read_archive(path)


@pytest.mark.parametrize("mask", [0x01, 0xFF])
def test_altered_byte_is_detected_or_harmless(path, mask):
    archive.write_archive(path, ["text", np.arange(5)])
    content = path.read_bytes()
    for index, byte in enumerate(content):
        path.write_bytes(content[:index] + bytes([byte ^ mask]) + content[index + 1 :])
        try:
            assert repr(archive.read_archive(path)) == repr(["text", np.arange(5)])
        except ValueError as error:
            assert "altered" in str(error) or "damaged" in str(error)


def test_read_rejects_other_formats_and_newer_versions(path):
    with path.open("wb") as file:
        np.savez(file, a=1)
    with pytest.raises(ValueError, match="not a boostwood model"):
        archive.read_archive(path)
    path.write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match=r"not a boostwood model.*use convert"):
        archive.read_archive(path)
    write_raw_archive(path, "null", version=4)
    with pytest.raises(ValueError, match="newer boostwood, in format 4"):
        archive.read_archive(path)


@pytest.mark.parametrize(
    ("document", "arrays"),
    [
        (json.dumps({"array": [[10**11], "<f8"]}), b""),
        (json.dumps({"array": [[-1], "<f8"]}), b""),
        (json.dumps({"array": [[1], "|O"]}), bytes(8)),
        (json.dumps({"array": [[10**11], "<U0"]}), b""),
        (json.dumps({"array": [[1], "<U1"]}), b"\xff" * 4),
        (json.dumps({"array": [[1], "|b1"]}), b"\2"),
        (json.dumps({"objects": [[10**11], []]}), b""),
        (json.dumps({"decimal": "x"}), b""),
        ("null", b"left over"),
        pytest.param("[" * 100 + "]" * 100, b"", id="deep"),
        pytest.param("[" * 100_000 + "]" * 100_000, b"", id="deeper"),
    ],
)
@pytest.mark.parametrize("compress", [True, False])
def test_read_rejects_invalid_document(path, document, arrays, compress):
    write_raw_archive(path, document, arrays, compress=compress)
    with pytest.raises(ValueError, match="damaged"):
        archive.read_archive(path)


def test_read_rejects_frame_without_declared_size(path):
    write_raw_archive(path, json.dumps({"array": [[2**21], "|u1"]}), compress=False)
    with zipfile.ZipFile(path, "a") as zip_file:
        options = {zstd.CompressionParameter.content_size_flag: False}
        stream = zstd.compress(bytes(2**21), options=options)
        zip_file.writestr("arrays.zst", stream)
    with pytest.raises(ValueError, match="larger than the data"):
        archive.read_archive(path)


def write_raw_frame(path, byte_count, frame):
    write_raw_archive(path, json.dumps({"array": [[byte_count], "|u1"]}), compress=False)
    with zipfile.ZipFile(path, "a") as zip_file:
        zip_file.writestr("arrays.zst", frame)


def test_frame_window_is_limited(path):
    def compress_zeros(window_log):
        options = {zstd.CompressionParameter.window_log: window_log}
        return zstd.compress(bytes(2**25), options=options)

    write_raw_frame(path, 2**25, compress_zeros(24))
    assert archive.read_archive(path).shape == (2**25,)
    write_raw_frame(path, 2**25, compress_zeros(25))
    with pytest.raises(ValueError, match="too much memory"):
        archive.read_archive(path)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (zstd.compress(b"abc") + zstd.compress(b""), "data follows"),
        (zstd.compress(b"abc")[:-1], "incomplete"),
        (b"not a frame", "damaged"),
    ],
)
def test_arrays_must_be_exactly_one_frame(path, frame, message):
    write_raw_frame(path, 3, frame)
    with pytest.raises(ValueError, match=message):
        archive.read_archive(path)


def test_training_and_prediction_do_not_need_zstd():
    script = (
        "import sys; sys.modules['compression.zstd'] = None; import boostwood;"
        "print(boostwood.DecisionTreeRegressor().fit([[0.0], [1.0]], [0, 1]).predict([[1.0]]))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[1.]\n"


def test_expansion_limit_rejects_small_file_but_accepts_padded_file(path, monkeypatch):
    monkeypatch.setattr(limits, "BASE_MODEL_BYTES", 2**10)
    write_raw_archive(path, json.dumps({"array": [[2**21], "|u1"]}), bytes(2**21))
    with pytest.raises(ValueError, match="beyond the limit"):
        archive.read_archive(path)
    archive.write_archive(path, np.zeros(2**21, np.uint8))
    assert_array_equal(archive.read_archive(path), np.zeros(2**21))
    assert path.stat().st_size < 2**21 / limits.MAX_EXPANSION + 200
