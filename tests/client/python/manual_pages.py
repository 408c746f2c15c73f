"""Follows a page of the manual as its reader would, in the current folder."""

import contextlib
import io
import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from gradwire._cli import main

ROOT = Path(__file__).parents[3]
DOCS = ROOT / "docs"
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)


def follow(page):
    """Returns the names that the page's code defines, and what it prints as `output`.

    A block with `title="NAME"` is saved as that file. The other Python blocks run in order, as do
    the shell's lines that call `gradwire`, or a Python script of the checkout.
    """
    names, output = {"__name__": "__main__"}, io.StringIO()
    text = page.read_text()
    with contextlib.redirect_stdout(output):
        for block in BLOCK.finditer(text):
            language, title, code = block.groups()
            if title:
                Path(title).write_text(code)
            elif language == "python":
                above = "\n" * text.count("\n", 0, block.start(3))  # For a traceback's lines.
                exec(compile(above + code, page, "exec"), names)
            elif language == "sh":
                for line in code.replace("\\\n", "").splitlines():
                    _run(shlex.split(line, comments=True))
    return SimpleNamespace(**names | {"output": output.getvalue()})


def _run(words):
    match words:
        case "gradwire", *arguments:
            assert main(arguments) == 0, words
        case "python", script, *arguments:
            subprocess.run([sys.executable, ROOT / script, *arguments], check=True)
