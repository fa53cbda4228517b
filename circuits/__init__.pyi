from .catalog import DeterminantalProcess, permanent_reduction
from .circuit import SEMANTICS, Circuit, CircuitError, Verdict
from .conversion import convert
from .determinism import check_deterministic
from .division import eliminate_division
from .expressions import Expression, variables
from .multilinearity import check_multilinear
from .scopes import check_decomposable, check_smooth
from .semantics import change_of_basis
from .series import homogenise
from .symbols import to_sympy
from .vtrees import check_structured, find_vtree

__all__ = [
    "SEMANTICS",
    "Circuit",
    "CircuitError",
    "DeterminantalProcess",
    "Expression",
    "Verdict",
    "change_of_basis",
    "check_decomposable",
    "check_deterministic",
    "check_multilinear",
    "check_smooth",
    "check_structured",
    "convert",
    "eliminate_division",
    "find_vtree",
    "homogenise",
    "permanent_reduction",
    "to_sympy",
    "variables",
]
