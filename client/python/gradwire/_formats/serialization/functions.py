"""A file's line shapes and form factors, with the conventions of HadronicLineshapes.jl."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from gradwire._base.errors import InvalidArgumentError, unknown_name
from gradwire._formats.model_sources import within
from gradwire._formats.serialization import formulas
from gradwire._formats.serialization.fields import as_number, field, real, spin
from gradwire._model import functions as fn
from gradwire._model.expression import Expression, Operand, constant
from gradwire._model.leaves import parameter
from gradwire.physics import breakup_momentum, phase_space_factor
from gradwire.physics._line_shapes import barrier_polynomial
from gradwire.physics._spin import orbital

_LINE_SHAPES = "BreitWigner", "MultichannelBreitWigner", "Polynomial", "generic_function"
_FORM_FACTORS = "BlattWeisskopf", "MomentumPower"


def _ell(definition: Any) -> int:
    return orbital("the function", spin(definition, "l"), 20)


def _rate(sigma: Expression, channel: Any) -> Expression:
    """Phase space times the squared barrier factor, continued below threshold."""
    first, second, ell = real(channel, "ma"), real(channel, "mb"), _ell(channel)
    squared_momentum = (sigma - (first + second) ** 2) * (sigma - (first - second) ** 2) / 4 / sigma
    z = squared_momentum * real(channel, "d") ** 2
    return phase_space_factor(sigma, first, second) * (z**ell / barrier_polynomial(z, ell))


class Functions:
    """Masses, widths and squared couplings become fixed parameters, named after their function.

    Files differ in whether a MultichannelBreitWigner's `gsq` is multiplied by its mass.
    """

    def __init__(self, definitions: Iterable[Any], gsq_times_mass: bool) -> None:
        self._definitions: dict[str, Any] = {}
        self._gsq_times_mass = gsq_times_mass
        for definition in definitions:
            name = field(definition, "name", str)
            if self._definitions.setdefault(name, definition) != definition:
                raise InvalidArgumentError(f"two different functions are named {name!r}")

    def __contains__(self, name: str) -> bool:
        return name in self._definitions

    def _find(self, name: str, types: tuple[str, ...]) -> tuple[Any, str]:
        if name not in self._definitions:
            raise unknown_name("function", name, self._definitions)
        with within(f"function {name!r}"):
            if (kind := field(self._definitions[name], "type", str)) not in types:
                raise unknown_name("type", kind, types)
        return self._definitions[name], kind

    def line_shape(self, name: str, sigma: Expression) -> Expression:
        definition, kind = self._find(name, _LINE_SHAPES)

        def held(owner: Any, key: str, suffix: object = "") -> Expression:
            return parameter(f"{name}_{key}{suffix}", real(owner, key), fixed=True)

        with within(f"function {name!r}"):
            if kind == "generic_function":
                return formulas.translate(field(definition, "expression", str), sigma)
            if kind == "Polynomial":
                value = constant(0.0)
                for coefficient in reversed(field(definition, "coefficients", list)):
                    value = value * sigma + as_number("coefficients", coefficient)
                return value
            mass = held(definition, "mass")
            if kind == "BreitWigner":
                strength = mass * held(definition, "width") / _rate(mass**2, definition)
                return 1 / (mass**2 - sigma - 1j * strength * _rate(sigma, definition))
            channels = enumerate(field(definition, "channels", list), 1)
            width = fn.add(*(held(own, "gsq", k) * _rate(sigma, own) for k, own in channels))
            return 1 / (mass**2 - sigma - 1j * (mass * width if self._gsq_times_mass else width))

    def form_factor(self, name: str, s: Operand, first: Operand, second: Operand) -> Expression:
        """For a particle of the squared mass `s` that decays to two of these masses."""
        definition, kind = self._find(name, _FORM_FACTORS)
        with within(f"function {name!r}"):
            ell, momentum = _ell(definition), breakup_momentum(s, first, second)
            if kind == "MomentumPower":
                return momentum**ell
            x = momentum * real(definition, "radius")
            return x**ell / fn.sqrt(barrier_polynomial(x**2, ell))
