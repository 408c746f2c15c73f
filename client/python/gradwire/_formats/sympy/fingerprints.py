"""Finds the complex expressions that are real whatever their symbols are.

SymPy often hides that an intensity is real: it spreads conjugate(A) over the terms of A, and
multiplies Abs(A)**2 out. So each value is also worked out exactly, in complex numbers modulo a
prime, with a hash standing for each symbol and for each function that is not arithmetic. An
imaginary part that is not identically 0 then comes to 0 about once in 2**64 times.
"""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass
from fractions import Fraction

_PRIME = 2**64 - 189  # It is 3 modulo 4, so -1 has no root, and the complex numbers are a field.


def _hash(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest(), "little") % _PRIME


def _residue(number: float) -> int:
    if not math.isfinite(number):
        return _hash(number)
    ratio = Fraction(number).limit_denominator()  # So that 3 times a third is 1.
    if float(ratio) != number:
        ratio = Fraction(number)
    return ratio.numerator * pow(ratio.denominator, -1, _PRIME) % _PRIME


@dataclass(frozen=True, order=True)
class Fingerprint:
    re: int
    im: int = 0

    @staticmethod
    def of_number(number: complex) -> Fingerprint:
        return Fingerprint(_residue(number.real), _residue(number.imag))

    @staticmethod
    def of_call(name: object, *arguments: Fingerprint, symmetric: bool = False) -> Fingerprint:
        """`symmetric` says that conjugating the arguments conjugates the result."""
        if not symmetric:
            return Fingerprint(_hash("re", name, arguments), _hash("im", name, arguments))
        mirrored = tuple(argument.conjugate() for argument in arguments)
        one, other = (Fingerprint.of_call(name, *each) for each in (arguments, mirrored))
        return one + other.conjugate()

    def conjugate(self) -> Fingerprint:
        return Fingerprint(self.re, -self.im % _PRIME)

    def __add__(self, other: Fingerprint) -> Fingerprint:
        return Fingerprint((self.re + other.re) % _PRIME, (self.im + other.im) % _PRIME)

    def __mul__(self, other: Fingerprint) -> Fingerprint:
        return Fingerprint(
            (self.re * other.re - self.im * other.im) % _PRIME,
            (self.re * other.im + self.im * other.re) % _PRIME,
        )

    def __pow__(self, exponent: int) -> Fingerprint:
        base, result = self, Fingerprint(1)
        if exponent < 0:
            norm = (self * self.conjugate()).re
            base = self.conjugate() * Fingerprint(pow(norm, -1, _PRIME) if norm else 0)
        for bit in f"{abs(exponent):b}":
            result = result * result * base if bit == "1" else result * result
        return result

    def exp(self) -> Fingerprint:
        """Keeps exp(-z) = 1 / exp(z), by which SymPy moves a phase into a denominator."""
        up, down = (
            Fingerprint.of_call("exp", z, symmetric=True) for z in (self, self * Fingerprint(-1))
        )
        return up * down**-1
