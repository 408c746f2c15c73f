"""Runs a user's Python file, and takes expressions from it."""

import contextlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from gradwire._base.errors import Error, InvalidArgumentError, unknown_name
from gradwire._formats.from_laddu import from_laddu
from gradwire._model.expression import Expression

_MODULE = "__gradwire_model__"  # Not "__main__", so a script's own fit does not start.


class PythonFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            source = path.read_bytes()
        except OSError as cause:
            raise InvalidArgumentError(f"cannot read {path}: {cause.strerror}") from None
        self._module = ModuleType(_MODULE)
        self._module.__file__ = str(path.absolute())
        with self._running():
            exec(compile(source, str(path), "exec", dont_inherit=True), vars(self._module))

    def has_expression(self, name: str) -> bool:
        return self._may_be_model(vars(self._module).get(name))

    def expression(self, name: str) -> Expression:
        """The variable of that name, or what it returns if it is a function."""
        variables = vars(self._module)
        if name not in variables:
            likely = [n for n, value in variables.items() if self._may_be_model(value)]
            raise InvalidArgumentError(
                f"{self.path}: {unknown_name('expression', name, likely)}. "
                f"Name one as {self.path}:NAME"
            )
        value = variables[name]
        with self._running(f"{name}: "):
            if callable(value) and not _is_laddu(value):
                value = value()
            if _is_laddu(value):
                value = from_laddu(value)
        if not isinstance(value, Expression):
            raise InvalidArgumentError(
                f"{self.path}: {name!r} must be a gradwire expression, a laddu model, or a "
                f"function that returns one, but it gives {type(value).__name__}"
            )
        return value

    def functions(self, name: str) -> dict[str, Callable[..., Any]]:
        """The dict of that name. Each function's faults are told as the file's are."""
        given = vars(self._module).get(name)
        if not isinstance(given, Mapping) or not all(map(callable, given.values())):
            raise InvalidArgumentError(f"{self.path} must have a dict of functions named {name!r}")
        return {key: self._running()(function) for key, function in given.items()}

    @staticmethod
    def _may_be_model(value: Any) -> bool:
        own_function = callable(value) and getattr(value, "__module__", None) == _MODULE
        return isinstance(value, Expression) or _is_laddu(value) or own_function

    @contextlib.contextmanager
    def _running(self, context: str = "") -> Iterator[None]:
        """Lets the user's code run as a script would, and makes its faults ours."""
        before = sys.argv, sys.path[:]
        sys.argv = [str(self.path)]
        sys.path.insert(0, str(self.path.resolve().parent))
        sys.modules[_MODULE] = self._module  # A dataclass looks its module up there.
        try:
            with contextlib.ExitStack() as stack:
                stack.callback(os.chdir, os.getcwd())  # Or the command's paths would shift.
                stack.enter_context(_output_on_standard_error())
                yield
        except (Exception, SystemExit) as error:
            raise InvalidArgumentError(self._describe(error, context)) from None
        finally:
            sys.argv, sys.path[:] = before
            sys.modules.pop(_MODULE, None)

    def _describe(self, error: BaseException, context: str) -> str:
        """Names the user's last line: in this file, or in a module beside it."""
        message = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        if isinstance(error, SystemExit):
            message = f"the file exits, with {error.code!r}, before its model can be read"
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            return f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
        folder = self.path.resolve().parent
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            file = Path(frame.filename)
            beside = file.is_relative_to(folder) and not _is_library(file)
            if frame.filename == str(self.path) or beside:
                return f"{frame.filename}, line {frame.lineno}: {message.removesuffix(': ')}"
        return f"{self.path}: {context}{message}"


def _is_laddu(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] == "laddu"


def _is_library(file: Path) -> bool:
    """An environment may lie in the model's folder."""
    roots = Path(__file__).parents[1], Path(os.__file__).parent
    installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return installed or any(map(file.is_relative_to, roots))


@contextlib.contextmanager
def _output_on_standard_error() -> Iterator[None]:
    """Keeps prints out of our results, also those of child processes."""
    sys.stdout.flush()
    original = os.dup(1)
    try:
        os.dup2(2, 1)
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)
