"""The kernel cache never runs stale or damaged code."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numba import config

import boostwood
from boostwood._jit import decorators
from boostwood.boosting.cuda import compiler
from boostwood.io import tree_encoding

DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "bit_flip": lambda content: content[:-99] + bytes([content[-99] ^ 1]) + content[-98:],
}


def double_first(values):
    return 2 * values[0]


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(double_first, "__module__", tree_encoding.__name__)  # for `hash_sources`
    return tmp_path


def count_compilations(dtype=np.float64):
    """Call a new dispatcher, as a new process would."""
    dispatcher = decorators.kernel(double_first)
    assert dispatcher(np.array([21], dtype)) == 42
    return dispatcher.stats.cache_misses.total()


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_damaged_entry_is_recompiled_once(cache_directory, pattern, damage):
    assert [count_compilations(), count_compilations()] == [1, 0]
    (path,) = cache_directory.rglob(pattern)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [count_compilations(), count_compilations()] == [1, 0]


def test_data_file_of_another_signature_is_not_loaded(cache_directory):
    assert [count_compilations(np.float64), count_compilations(np.int32)] == [1, 1]
    first, second = sorted(cache_directory.rglob("*.nbc"))
    second.write_bytes(first.read_bytes())
    assert [count_compilations(np.int32), count_compilations(np.int32)] == [1, 0]


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_ptx_is_recompiled_once(cache_directory, monkeypatch, damage):
    ptx, calls = ".version 7.0\n" * 20, []
    monkeypatch.setattr(compiler, "_generate_ptx", lambda *args: calls.append(args) or ptx)

    def count_ptx_compilations():
        calls.clear()
        assert compiler.compile_ptx.__wrapped__(double_first, (), 32) == ptx
        return len(calls)

    assert [count_ptx_compilations(), count_ptx_compilations()] == [1, 0]
    (path,) = cache_directory.rglob("*.ptx")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [count_ptx_compilations(), count_ptx_compilations()] == [1, 0]


@pytest.fixture
def package(tmp_path):
    """A minimal package named "boostwood", whose kernel calls a helper in another module."""
    root = tmp_path / "boostwood"
    (root / "_jit").mkdir(parents=True)
    jit_directory = Path(boostwood.__file__).parent / "_jit"
    header = "from boostwood._jit.decorators import helper, kernel\n"
    files = {
        "__init__.py": "",
        **{f"_jit/{path.name}": path.read_text() for path in jit_directory.glob("*.py")},
        "inner.py": header + "@helper\ndef inner(): return 1\n",
        "outer.py": header
        + "from boostwood.inner import inner\n@kernel\ndef outer(): return inner()\n",
    }
    for name, text in files.items():
        (root / name).write_text(text)
    return root


def start_process(package, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | variables
    command = [sys.executable, "-B", "-c", "from boostwood.outer import outer; print(outer())"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=package.parent, env=environment, text=True, **pipes)


def test_cache_is_shared_and_invalidated_by_imported_module(package):
    cold = [process.communicate() for process in [start_process(package), start_process(package)]]
    assert [output for output, _ in cold] == ["1\n", "1\n"]
    assert any("compiling" in stderr for _, stderr in cold)
    assert start_process(package).communicate() == ("1\n", "")
    inner = package / "inner.py"
    inner.write_text(inner.read_text().replace("return 1", "return 2"))
    assert start_process(package).communicate()[0] == "2\n"


@pytest.mark.skipif(sys.platform != "linux", reason="uses XDG_CACHE_HOME")
def test_kernel_runs_without_writable_cache_directory(package):
    (blocked := package / "__pycache__").write_text("a file, so that no directory can be created")
    output, stderr = start_process(package, XDG_CACHE_HOME=str(blocked)).communicate()
    assert output == "1\n" and "NUMBA_CACHE_DIR" in stderr


@pytest.mark.parametrize(
    "statement",
    [
        "import boostwood.sub.inner",
        "import os, boostwood.sub.inner as alias  # a comment",
        "from boostwood.sub import inner",
        "from boostwood.sub.inner import (\n    first,\n    second,\n)",
        "from . import inner",
        "from ..sub.inner import *",
        "def import_late():\n    from boostwood.sub.inner import first",
        "from boostwood.sub import exported",
    ],
)
def test_source_hash_follows_every_import_form(statement, tmp_path, monkeypatch):
    def compute_hash():
        decorators._read_module.cache_clear()
        return decorators.hash_sources.__wrapped__("boostwood.sub.outer")

    (directory := tmp_path / "boostwood" / "sub").mkdir(parents=True)
    monkeypatch.setattr(decorators, "_SOURCE_ROOT", tmp_path)
    monkeypatch.setattr(decorators, "_find_source", decorators._find_source.__wrapped__)
    (directory / "__init__.py").write_text("from .inner import first as exported\n")
    (directory / "outer.py").write_text(statement + "\n")
    (directory / "inner.py").write_text("first = 1\n")
    before = compute_hash()
    (directory / "unrelated.py").write_text("first = 1\n")
    assert compute_hash() == before
    (directory / "inner.py").write_text("first = 2\n")
    assert compute_hash() != before
