"""Likelihoods and exact gradients from a gradwire server. docs/index.md is the manual."""

from gradwire import pdf, physics
from gradwire._base.errors import (
    AuthenticationError,
    DataChangedError,
    DeadlineExceededError,
    Diagnostic,
    Error,
    InvalidArgumentError,
    LoadBalancerError,
    ResourceExhaustedError,
    UnavailableError,
)
from gradwire._base.optional import MissingPackageError
from gradwire._calls.evaluation import Evaluation
from gradwire._calls.sums import Moments, Sum
from gradwire._client import Client, connect, local
from gradwire._fitting.contours import Contour
from gradwire._fitting.dalitz import DalitzPlot
from gradwire._fitting.fit_set import FitSet
from gradwire._fitting.fractions import Fractions
from gradwire._fitting.goodness import Goodness
from gradwire._fitting.loading import load_result
from gradwire._fitting.many import fit_many
from gradwire._fitting.profile import Profile
from gradwire._fitting.projections import Projection
from gradwire._fitting.quantities import Estimate
from gradwire._fitting.result import FitResult
from gradwire._fitting.single import fit
from gradwire._fitting.toy_study import ToyStudy
from gradwire._fitting.toys import toys
from gradwire._fitting.upper_limits import UpperLimit
from gradwire._formats.amptools.arguments import AmplitudeArguments
from gradwire._formats.from_amplitude_json import from_amplitude_json
from gradwire._formats.from_laddu import from_laddu
from gradwire._formats.from_sympy import from_sympy
from gradwire._formats.model_files import load
from gradwire._handles.dataset import Dataset
from gradwire._handles.integrals import integral
from gradwire._handles.kernel import Explanation, GpuFunction, Kernel
from gradwire._likelihood.from_amptools import from_amptools
from gradwire._likelihood.from_pyhf import from_pyhf
from gradwire._likelihood.likelihood import Likelihood, LikelihoodExplanation
from gradwire._likelihood.parts import Sample
from gradwire._likelihood.reactions import Reaction
from gradwire._likelihood.scipy import ScipyObjective
from gradwire._model.constraints import constraint
from gradwire._model.expression import Expression, constant
from gradwire._model.functions import (
    abs,
    acos,
    add,
    arg,
    asin,
    atan,
    atan2,
    bit_and,
    bit_not,
    bit_or,
    bit_xor,
    complex,
    conj,
    cos,
    cosh,
    count_ones,
    div,
    equal,
    erf,
    erfc,
    erfcx,
    exp,
    expm1,
    faddeeva,
    find_first_set,
    floor,
    greater,
    greater_equal,
    imag,
    integer_power,
    leading_zeros,
    less,
    less_equal,
    lgamma,
    log,
    log1p,
    logical_and,
    logical_not,
    logical_or,
    lookup,
    max,
    min,
    mul,
    neg,
    norm_sqr,
    not_equal,
    pick,
    pow,
    real,
    reverse_bits,
    shift_left,
    shift_right,
    sin,
    sinh,
    sqrt,
    sub,
    tan,
    tanh,
    to_int,
    to_real,
    trailing_zeros,
    where,
)
from gradwire._model.integration import normalised
from gradwire._model.leaves import Parameter, column, parameter, row, weight
from gradwire._model.linear_algebra import (
    component,
    dot,
    element,
    matmul,
    matrix,
    matvec,
    solve,
    solve_row,
    solve_row_adjoint,
    vector,
)
from gradwire._model.lowering import GradientKernel, gradient_kernel
from gradwire._model.observables import observable
from gradwire._model.tables import histogram, spline
from gradwire._transport.waiting import deadline
from gradwire.v1 import __version__ as __version__

__all__ = [
    "AmplitudeArguments",
    "AuthenticationError",
    "Client",
    "Contour",
    "DalitzPlot",
    "DataChangedError",
    "Dataset",
    "DeadlineExceededError",
    "Diagnostic",
    "Error",
    "Estimate",
    "Evaluation",
    "Explanation",
    "Expression",
    "FitResult",
    "FitSet",
    "Fractions",
    "Goodness",
    "GpuFunction",
    "GradientKernel",
    "InvalidArgumentError",
    "Kernel",
    "Likelihood",
    "LikelihoodExplanation",
    "LoadBalancerError",
    "MissingPackageError",
    "Moments",
    "Parameter",
    "Profile",
    "Projection",
    "Reaction",
    "ResourceExhaustedError",
    "Sample",
    "ScipyObjective",
    "Sum",
    "ToyStudy",
    "UnavailableError",
    "UpperLimit",
    "abs",
    "acos",
    "add",
    "arg",
    "asin",
    "atan",
    "atan2",
    "bit_and",
    "bit_not",
    "bit_or",
    "bit_xor",
    "column",
    "complex",
    "component",
    "conj",
    "connect",
    "constant",
    "constraint",
    "cos",
    "cosh",
    "count_ones",
    "deadline",
    "div",
    "dot",
    "element",
    "equal",
    "erf",
    "erfc",
    "erfcx",
    "exp",
    "expm1",
    "faddeeva",
    "find_first_set",
    "fit",
    "fit_many",
    "floor",
    "from_amplitude_json",
    "from_amptools",
    "from_laddu",
    "from_pyhf",
    "from_sympy",
    "gradient_kernel",
    "greater",
    "greater_equal",
    "histogram",
    "imag",
    "integer_power",
    "integral",
    "leading_zeros",
    "less",
    "less_equal",
    "lgamma",
    "load",
    "load_result",
    "local",
    "log",
    "log1p",
    "logical_and",
    "logical_not",
    "logical_or",
    "lookup",
    "matmul",
    "matrix",
    "matvec",
    "max",
    "min",
    "mul",
    "neg",
    "norm_sqr",
    "normalised",
    "not_equal",
    "observable",
    "parameter",
    "pdf",
    "physics",
    "pick",
    "pow",
    "real",
    "reverse_bits",
    "row",
    "shift_left",
    "shift_right",
    "sin",
    "sinh",
    "solve",
    "solve_row",
    "solve_row_adjoint",
    "spline",
    "sqrt",
    "sub",
    "tan",
    "tanh",
    "to_int",
    "to_real",
    "toys",
    "trailing_zeros",
    "vector",
    "weight",
    "where",
]
