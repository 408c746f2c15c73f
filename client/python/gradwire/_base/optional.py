"""Imports the heavy packages, which are extras, when they are first needed."""

import importlib
from typing import Any

from gradwire._base.errors import Error


class MissingPackageError(Error, ImportError):
    """An optional package is needed and is not installed. The message names the extra that has it.

    Examples:
        >>> try:
        ...     result.projection().save("fit.png")
        ... except gw.MissingPackageError as error:
        ...     print(error)
    """


def require(module: str, purpose: str, extra: str) -> Any:
    """Returns the module. `purpose` is a subject, such as "reading a ROOT file"."""
    try:
        return importlib.import_module(module)
    except ImportError as cause:
        package = module.partition(".")[0]
        raise MissingPackageError(
            f"{purpose} needs {package}: pip install {package}, or 'gradwire[{extra}]' ({cause})"
        ) from cause
