"""The `gradwire` command. docs/reference/cli.md is its manual."""

from gradwire._cli.dispatch import main

__all__ = ["main"]
