"""The two ports of docs/from-lightgbm.md run, and agree with the scripts in their comments."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from sklearn.metrics import roc_auc_score

ROOT = Path(__file__).parents[2]
TOKENS = MarkdownIt().parse((ROOT / "docs/from-lightgbm.md").read_text("utf-8"))
BLOCKS = [token.content for token in TOKENS if token.info == "python"]
PEERS = ["lightgbm", "xgboost"]


def find_block(text):
    [block] = [block for block in BLOCKS if text in block]
    return block


@pytest.fixture
def run_script(tmp_path, monkeypatch):
    def run_source(source):
        namespace = {}
        exec(find_block("read_csv") + source, namespace)
        return namespace

    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return run_source


@pytest.mark.parametrize("peer", PEERS)
def test_port_reports_score_of_its_predictions(peer, run_script):
    port = run_script(find_block(f"# import {peer}"))
    assert (
        0.9 < port["best_auc"] == pytest.approx(roc_auc_score(port["y_val"], port["probabilities"]))
    )
    assert len(port["leaves"]) == len(port["y_val"])


@pytest.mark.parametrize("peer", PEERS)
def test_port_agrees_with_original(peer, run_script):
    pytest.importorskip(peer)
    block = find_block(f"# import {peer}")
    port, original = run_script(block), run_script("\n".join(re.findall(r"^ *# (.*)", block, re.M)))
    actual, expected = port["probabilities"], original["probabilities"]
    assert np.abs(actual - expected).mean() < 0.04
    assert port["best_auc"] == pytest.approx(original["best_auc"], abs=0.01)
