"""Run scikit-learn's installed tests against boostwood's classes of the same names.

    python benchmarks/sklearn_tests.py ensemble.tests.test_forest tree.tests.test_tree [-k ...]

Module names are relative to `sklearn`. Other arguments are passed to pytest. The remaining
differences are listed in docs/from-scikit-learn.md.
"""

import contextlib
import importlib
import os
import sys
import tempfile
from unittest import mock

import pytest
import sklearn.ensemble
import sklearn.tree

import boostwood


def get_replacements():
    """Return boostwood's classes by the module and name of the class that each replaces."""
    return {
        (module, name): getattr(boostwood, name)
        for module in (sklearn.ensemble, sklearn.tree)
        for name in boostwood.__all__
        if hasattr(module, name)
    }


def import_test_module(module_name, replacements):
    """Import a test module with `replacements` patched in, and return its path.

    The patches end with the import, so library code still uses scikit-learn's classes.
    """
    with contextlib.ExitStack() as patches:
        for (module, name), replacement in replacements.items():
            patches.enter_context(mock.patch.object(module, name, replacement))
        return importlib.import_module(f"sklearn.{module_name.removeprefix('sklearn.')}").__file__


def main(arguments):
    module_names = [argument for argument in arguments if ".tests.test_" in argument]
    options = [argument for argument in arguments if argument not in module_names]
    replacements = get_replacements()
    paths = [import_test_module(name, replacements) for name in module_names]
    with tempfile.TemporaryDirectory() as root_directory:
        config = ["-c", os.devnull, "--rootdir", root_directory, "-p", "no:cacheprovider"]
        return pytest.main([*config, "-q", "--tb=line", "--disable-warnings", *paths, *options])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
