from gradwire._fitting.result import FitResult as FitResult
from gradwire._fitting.single import fit as fit
