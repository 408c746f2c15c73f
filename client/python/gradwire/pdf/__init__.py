"""Standard shapes. Each integrates to 1 over its range: see docs/reference/shapes.md."""

from gradwire.pdf._backgrounds import argus, bernstein, chebyshev, exponential, histogram
from gradwire.pdf._decay import decay
from gradwire.pdf._peaks import breit_wigner, crystal_ball, gauss, johnson, two_sided_gauss, voigt

__all__ = [
    "argus",
    "bernstein",
    "breit_wigner",
    "chebyshev",
    "crystal_ball",
    "decay",
    "exponential",
    "gauss",
    "histogram",
    "johnson",
    "two_sided_gauss",
    "voigt",
]
