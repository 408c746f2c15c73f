"""Kinematics and amplitudes as expressions, in the conventions of docs/reference/physics.md."""

from gradwire.physics._couplings import complex_parameter
from gradwire.physics._k_matrix import k_matrix
from gradwire.physics._line_shapes import (
    barrier_factor,
    breakup_momentum,
    breit_wigner,
    flatte,
    gounaris_sakurai,
    lass,
    phase_space_factor,
    running_width,
)
from gradwire.physics._polarisation import polarisation_angle, polarised, polarised_harmonic
from gradwire.physics._spin import clebsch_gordan, spherical_harmonic, wigner_D, wigner_d
from gradwire.physics._symmetry import symmetrised
from gradwire.physics._three_body import Chain, ThreeBodyDecay, ls_couplings
from gradwire.physics._vectors import (
    Angles,
    FourVector,
    gottfried_jackson_angles,
    helicity_angles,
    polar_angle,
)

__all__ = [
    "Angles",
    "Chain",
    "FourVector",
    "ThreeBodyDecay",
    "barrier_factor",
    "breakup_momentum",
    "breit_wigner",
    "clebsch_gordan",
    "complex_parameter",
    "flatte",
    "gottfried_jackson_angles",
    "gounaris_sakurai",
    "helicity_angles",
    "k_matrix",
    "lass",
    "ls_couplings",
    "phase_space_factor",
    "polar_angle",
    "polarisation_angle",
    "polarised",
    "polarised_harmonic",
    "running_width",
    "spherical_harmonic",
    "symmetrised",
    "wigner_D",
    "wigner_d",
]
