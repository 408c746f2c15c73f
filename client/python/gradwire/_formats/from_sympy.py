"""Imports SymPy expressions and AmpForm models. docs/guide/ampform.md is the manual."""

from collections.abc import Iterable, Mapping
from typing import Any

from gradwire._base.errors import InvalidArgumentError
from gradwire._base.optional import require
from gradwire._formats.sympy.products import regrouped
from gradwire._formats.sympy.symbols import Symbols
from gradwire._formats.sympy.translation import Translation
from gradwire._formats.sympy.values import Condition
from gradwire._model import functions as fn
from gradwire._model.expression import Expression


def from_sympy(
    expression: Any,
    parameters: Mapping[Any, Any] | None = None,
    *,
    free: Iterable[Any] | None = None,
    variables: Mapping[Any, Any] | None = None,
    real_roots: bool = False,
) -> Expression:
    """Translates a SymPy expression, or a model of AmpForm or ampform-dpd with its kinematics.

    A symbol that is neither a parameter nor a variable becomes a column.

    Args:
        expression: The expression or the model.
        parameters: Start values or gradwire expressions, by symbol or by name. A complex start
            makes NAME_re and NAME_im.
        free: The parameters that float, among those that have start values. By default all do, but
            for the masses of a Dalitz plot.
        variables: SymPy expressions, gradwire expressions or four-vectors, by symbol or by name.
        real_roots: Makes roots, powers and logarithms of reals real, and NaN for a negative
            argument. By default they take their principal complex values.

    Examples:
        >>> intensity = gw.from_sympy(model, free=couplings)
    """
    sympy = require("sympy", "gw.from_sympy", "sympy")
    symbols = Symbols(sympy)
    is_model = hasattr(expression, "parameter_defaults")
    known: list[str] = []
    if is_model and hasattr(expression, "invariants"):  # One of ampform-dpd.
        known += symbols.define("variable", _dalitz_variables(expression))
        known += symbols.define("variable", expression.amplitudes)
        known += symbols.define("parameter", expression.parameter_defaults)
        symbols.hold(expression.masses)
        known += ["sigma1", "sigma2"]
        expression = expression.intensity
    elif is_model:
        known += symbols.define("variable", expression.kinematic_variables)
        known += symbols.define("parameter", expression.parameter_defaults)
        known += [f"p{state}" for state in expression.reaction_info.final_state]
        expression = expression.expression
    if not isinstance(expression, sympy.Basic):
        raise InvalidArgumentError(
            "from_sympy takes a SymPy expression or an AmpForm model, "
            f"not a {type(expression).__name__}"
        )
    parameters, variables = ({} if given is None else given for given in (parameters, variables))
    names = symbols.define("parameter", parameters), symbols.define("variable", variables)
    if both := set(names[0]).intersection(names[1]):
        raise InvalidArgumentError(f"{min(both)!r} is given as both a parameter and a variable")
    if free is not None:
        symbols.free_only(free)

    result = Translation(sympy, symbols, real_roots).run(expression)

    # One dict of symbols may serve several expressions, but a string that matches none is a slip.
    checked = {str(key) for key in (*parameters, *variables) if is_model or isinstance(key, str)}
    symbols.check_met(sorted(checked.difference(known)))
    if isinstance(result.held, Condition):
        return result.held.true
    own = (
        each for each in (*parameters.values(), *variables.values()) if isinstance(each, Expression)
    )
    number = regrouped(result.number, own)
    return fn.real(number) if is_model and number.kind != "real" else number


def _dalitz_variables(model: Any) -> dict[Any, Any]:
    """The angles, and sigma3 in terms of the other two."""
    third = {key: value for key, value in model.invariants.items() if str(key) == "sigma3"}
    return {**model.variables, **third}
