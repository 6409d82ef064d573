"""Atomic file replacement."""

import os
import stat

import pytest

from boostwood.atomic import replace_atomically


def test_replace_atomically_preserves_old_file_on_error(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), replace_atomically(path) as temporary:
        temporary.write_text("partial")
        raise OSError("The disk is full")
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_replace_atomically_preserves_symlink_and_permissions(tmp_path):
    path, link = tmp_path / "out.csv", tmp_path / "link.csv"
    path.write_text("old")
    path.chmod(0o640)
    link.symlink_to(path)
    with replace_atomically(link) as temporary:
        temporary.write_text("new")
    assert link.is_symlink()
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o640)


def test_replace_atomically_creates_file_with_default_permissions(tmp_path):
    (tmp_path / "reference").touch()
    with replace_atomically(tmp_path / "new") as temporary:
        temporary.write_text("new")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "reference").stat().st_mode


def test_replace_atomically_yields_pipe_unchanged(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with replace_atomically(tmp_path / "pipe") as temporary:
        assert temporary == tmp_path / "pipe"


def test_replace_atomically_reports_target_path_for_missing_directory(tmp_path):
    with (
        pytest.raises(FileNotFoundError, match=r"out\.csv"),
        replace_atomically(tmp_path / "no/out.csv"),
    ):
        pass
