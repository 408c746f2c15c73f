"""Kinematics and amplitudes as ordinary expressions. docs/physics.md states the conventions."""

from gradwire.physics._couplings import complex_parameter
from gradwire.physics._line_shapes import (
    barrier_factor,
    breakup_momentum,
    breit_wigner,
    running_width,
)
from gradwire.physics._spin import clebsch_gordan, spherical_harmonic, wigner_D, wigner_d
from gradwire.physics._vectors import (
    Angles,
    FourVector,
    gottfried_jackson_angles,
    helicity_angles,
    polar_angle,
)

__all__ = [
    "Angles",
    "FourVector",
    "barrier_factor",
    "breakup_momentum",
    "breit_wigner",
    "clebsch_gordan",
    "complex_parameter",
    "gottfried_jackson_angles",
    "helicity_angles",
    "polar_angle",
    "running_width",
    "spherical_harmonic",
    "wigner_D",
    "wigner_d",
]
