"""Excel output, and errors in writing any output."""

import datetime
import errno
import os
import subprocess
import sys
from pathlib import Path

import openpyxl
import polars as pl
import pytest
from command_line import run_command

import boostwood as bw
from boostwood.cli import excel_output
from boostwood.cli.readers import table as table_module

PREDICT = "predict", "model.bw", "data.parquet"
TEXTS = ["=1+1", "{=1+1}", "https://example.org", "007", "<r><t>a</t></r>", "<b>&", "@A1", "年"]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pl.DataFrame({"x": range(len(TEXTS)), "=text": TEXTS})
    frame = frame.with_columns(id=2**60 + pl.col("x"), day=datetime.date(2024, 1, 31))
    frame.write_parquet("data.parquet")
    bw.DecisionTreeClassifier().fit(frame[["x"]], ["=a", "=A"] * 4).save("model.bw")


def test_excel_output_keeps_text_and_long_integers(capsys, monkeypatch):
    monkeypatch.setattr(table_module, "_BATCH_CELLS", 12)
    keep = "--keep", "=text", "--keep", "id", "--keep", "day"
    run_command(capsys, *PREDICT, *keep, "--output", "out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    header, *rows = sheet.values
    assert header == ("=text", "id", "day", "prediction", "probability_=A", "probability_=a")
    assert [row[0] for row in rows] == TEXTS
    assert rows[1][1:] == (str(2**60 + 1), datetime.datetime(2024, 1, 31), "=A", 1, 0)
    assert not any(cell.data_type == "f" or cell.hyperlink for row in sheet for cell in row)


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_CHARACTERS"])
def test_excel_limit_is_an_error_and_preserves_existing_output(capsys, monkeypatch, limit):
    monkeypatch.setattr(excel_output, limit, 5)
    Path("out.xlsx").write_text("old")
    assert "at most 5" in run_command(capsys, *PREDICT, "-o", "out.xlsx", status=1).err
    assert Path("out.xlsx").read_text() == "old"


@pytest.mark.parametrize(
    "arguments",
    [
        (*PREDICT, "-o", "out.csv"),
        (*PREDICT, "-o", "out.parquet"),
        (*PREDICT, "-o", "out.xlsx"),
        ("train", "data.parquet", "-t", "x", "--method", "tree", "-o", "out.bw"),
        ("export", "model.bw", "-o", "out.onnx"),
    ],
)
def test_write_error_names_output_path(capsys, monkeypatch, arguments):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    error = run_command(capsys, *arguments, status=1).err
    assert f"Cannot write {arguments[-1]}: No space left on device." in error
    assert sorted(os.listdir()) == ["data.parquet", "model.bw"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
def test_standard_output_error_prints_single_line():
    with Path("/dev/full").open("w") as stdout:
        command = [sys.executable, "-m", "boostwood", "--version"]
        result = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (
        1,
        "Error: Standard output: No space left on device.\n",
    )
