"""A K-matrix with a production vector, in a form that has no pole of its own.

The amplitudes are F = (1 - i K rho)^-1 P, where K and P have a pole at each bare mass. F has none
there, but written so it is a ratio of large numbers, and its second derivatives lose all their
digits for an event near a pole. With v = (beta + i g rho F) / (mass^2 - s) as unknowns, the same F
solves a system in which mass^2 - s only ever multiplies.
"""

from collections.abc import Sequence

from gradwire._base.errors import InvalidArgumentError
from gradwire._model import functions as fn
from gradwire._model.expression import NUMBER, Expression, Operand, floating
from gradwire._model.linear_algebra import matrix, solve, vector


def k_matrix(
    s: Operand,
    masses: Sequence[Operand],
    couplings: Sequence[Sequence[Operand]],
    phase_space: Sequence[Operand],
    production: Sequence[Operand],
    *,
    background: Sequence[Sequence[Operand]] | None = None,
    direct: Sequence[Operand] | None = None,
) -> Expression:
    """The vector F = (1 - i K rho)^-1 P at the squared mass `s`, with an element for each channel.

    K is the sum over poles of g g^T / (mass**2 - s), plus any `background` matrix. P is that of
    beta g / (mass**2 - s), plus any `direct` vector. Each pole has one of the `masses`, a row g of
    `couplings` and a beta in `production`. `phase_space` has rho for each channel, times any factor
    of the whole K, such as an Adler zero.

    Examples:
        >>> rho = [gw.physics.phase_space_factor(s, m, m) for m in (0.140, 0.494)]
        >>> f = gw.physics.k_matrix(s, [0.65, 1.2], [[0.2, -0.5], [0.9, 0.5]], rho, betas)[0]
    """
    poles, channels = range(len(masses)), range(len(phase_space))
    s = floating("k_matrix", s, NUMBER)
    gaps = [mass**2 - s for mass in _row("masses", masses, len(poles))]
    g = _rows("couplings", couplings, len(poles), len(channels))
    i_rho = [1j * rho for rho in _row("phase_space", phase_space, len(channels))]
    beta = _row("production", production, len(poles))
    f = _row("direct", [0.0] * len(channels) if direct is None else direct, len(channels))

    if background is None:
        # F is f + g^T v, which leaves a system in the poles alone.
        def fed(a: int, by: Sequence[Expression]) -> Expression:
            return fn.add(*(g[a][c] * by[c] * i_rho[c] for c in channels))

        left = [[(gaps[a] if a == b else 0) - fed(a, g[b]) for b in poles] for a in poles]
        right = beta if direct is None else [beta[a] + fed(a, f) for a in poles]
        v = solve(matrix(left), vector(right))
        return vector([fn.add(f[c], *(g[a][c] * v[a] for a in poles)) for c in channels])

    k = _rows("background", background, len(channels), len(channels))
    system: list[list[Operand]] = [
        [*(gaps[a] if a == b else 0.0 for b in poles), *(-g[a][c] * i_rho[c] for c in channels)]
        for a in poles
    ]
    system += [
        [*(-g[a][c] for a in poles), *(float(c == d) - k[c][d] * i_rho[d] for d in channels)]
        for c in channels
    ]
    both = solve(matrix(system), vector([*beta, *f]))
    return vector([both[len(poles) + c] for c in channels])


def _row(name: str, values: Sequence[Operand], size: int) -> list[Expression]:
    if len(values) != size or size == 0:
        raise InvalidArgumentError(
            f"k_matrix: {name} needs {size or 'some'} values but has {len(values)}"
        )
    return [floating("k_matrix", value, NUMBER) for value in values]


def _rows(
    name: str, rows: Sequence[Sequence[Operand]], count: int, size: int
) -> list[list[Expression]]:
    if len(rows) != count:
        raise InvalidArgumentError(f"k_matrix: {name} needs {count} rows but has {len(rows)}")
    return [_row(f"each row of {name}", row, size) for row in rows]
