from . import codes, diagrams, lattices, propagation, sparse, theorems, transforms
from .engines.base import Configuration
from .errors import (
    ImpossibleEvidenceError,
    InputError,
    MissingExtraError,
    NFGError,
    RangeError,
    SignedWeightsError,
    TooLargeError,
    UndefinedError,
    UnknownNameError,
)
from .execution.einsum import einsum
from .execution.plan import Optimizer, Plan, plan
from .execution.resources import resources
from .inference.configurations import best_configuration, best_configurations, sample
from .inference.counting import count_models, count_optima, density_of_states, weight_enumerator
from .inference.marginals import entropy, factor_marginals, gradient, joint_marginal, marginals
from .inference.partition import contract, log_partition
from .inference.prepared import Prepared, prepare
from .lowering.state_indices import as_state_indices
from .model.alphabets import Alphabet
from .model.factors import Clause, Equality, Parity
from .model.graph import NFG
from .model.linear import LinearCode
from .numeric.polynomial import Polynomial
from .numeric.scaled import Scaled
from .numeric.semirings import Optimum, Semiring
from .verification import Report, verify

__all__ = [
    "NFG",
    "Alphabet",
    "Clause",
    "Configuration",
    "Equality",
    "ImpossibleEvidenceError",
    "InputError",
    "LinearCode",
    "MissingExtraError",
    "NFGError",
    "Optimizer",
    "Optimum",
    "Parity",
    "Plan",
    "Polynomial",
    "Prepared",
    "RangeError",
    "Report",
    "Scaled",
    "Semiring",
    "SignedWeightsError",
    "TooLargeError",
    "UndefinedError",
    "UnknownNameError",
    "as_state_indices",
    "best_configuration",
    "best_configurations",
    "codes",
    "contract",
    "count_models",
    "count_optima",
    "density_of_states",
    "diagrams",
    "einsum",
    "entropy",
    "factor_marginals",
    "gradient",
    "joint_marginal",
    "lattices",
    "log_partition",
    "marginals",
    "plan",
    "prepare",
    "propagation",
    "resources",
    "sample",
    "sparse",
    "theorems",
    "transforms",
    "verify",
    "weight_enumerator",
]
