"""The `gradwire` command. docs/cli.md is its manual."""

from gradwire._cli.dispatch import main

__all__ = ["main"]
