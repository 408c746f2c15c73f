"""gradwire's server as a Python package: the binary, and the command that runs it."""

import os
import sys
from pathlib import Path
from typing import NoReturn

BINARY = Path(__file__).with_name("bin") / "gradwire-server"


def main() -> NoReturn:
    """Replaces this process with the server, so that signals reach the server itself."""
    os.execv(BINARY, [str(BINARY), *sys.argv[1:]])
