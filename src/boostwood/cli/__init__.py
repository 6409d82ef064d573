"""The command-line interface."""

from boostwood.cli.app import main

__all__ = ["main"]
