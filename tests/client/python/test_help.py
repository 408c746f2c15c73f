"""All that is public has help that says what it does, names each parameter and shows a use."""

import ast
import dataclasses
import functools
import inspect
import re
import textwrap

import pytest

import gradwire as gw

# The operations of the IR, such as `gw.exp` and `gw.matmul`, need only a line.
OPERATORS = {"gradwire._model.functions", "gradwire._model.linear_algebra"}
PROPERTY = property | functools.cached_property


def public_objects():
    """Each function, class, method and property, by the name that a user would type."""
    found = {}
    for module in gw, gw.pdf, gw.physics:
        for name in module.__all__:
            found[f"{module.__name__}.{name}"] = getattr(module, name)
    for path, owner in list(found.items()):
        for base in owner.__mro__ if inspect.isclass(owner) else ():
            for name, member in vars(base).items() if base.__module__[:8] == "gradwire" else ():
                member = getattr(member, "__func__", member)
                if name[0] != "_" and (inspect.isfunction(member) or isinstance(member, PROPERTY)):
                    found.setdefault(f"{path}.{name}", member)
    return {path: each for path, each in found.items() if not inspect.ismodule(each)}


def parameters_of(thing):
    """Those of a function, or the fields of a record."""
    if dataclasses.is_dataclass(thing):
        names = [field.name for field in dataclasses.fields(thing)]
    elif inspect.isclass(thing):
        names = getattr(thing, "_fields", ())
    else:
        names = inspect.signature(thing).parameters
    return [name for name in names if name not in ("self", "cls") and name[0] != "_"]


def is_code(paragraph):
    lines = textwrap.dedent(paragraph.removeprefix("Examples:\n"))
    try:
        return bool(ast.parse(re.sub(r"^(>>>|\.\.\.) ", "", lines, flags=re.MULTILINE)).body)
    except SyntaxError:
        return False


def faults_in_help(name, thing):
    text = inspect.cleandoc(thing.__doc__ or "")
    if not text or text.startswith(f"{name}("):  # Python makes up the second for a record.
        return ["it has no help"]
    if isinstance(thing, PROPERTY) or thing.__module__ in OPERATORS:
        return []
    summary, *rest = text.split("\n\n")
    uses = [
        each for each in rest if not each.startswith(("Args:", "Attributes:")) and is_code(each)
    ]
    prose = "\n".join([summary, *(each for each in rest if each not in uses)])
    faults = [f"it does not name {p}" for p in parameters_of(thing) if not mentions(prose, p)]
    # Most classes are not called, so a use of one is a use of the call that makes it.
    if not any(inspect.isclass(thing) or mentions(use, name) for use in uses):
        faults.append("it shows no use")
    return faults


def mentions(text, word):
    return re.search(rf"\b{word}\b", text) is not None


@pytest.mark.parametrize(("path", "thing"), public_objects().items(), ids=public_objects())
def test_help_is_complete(path, thing):
    assert faults_in_help(path.rpartition(".")[2], thing) == []


def test_each_fault_is_found():
    def scale(x, factor):
        """Multiplies `x`.

        Examples:
            >>> other(x, factor=2)
        """

    assert faults_in_help("scale", scale) == ["it does not name factor", "it shows no use"]
    assert faults_in_help("bare", lambda: None) == ["it has no help"]
    assert {"gradwire.pdf.gauss", "gradwire.Expression.fix"} <= public_objects().keys()
