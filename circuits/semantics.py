"""The six polynomials of a distribution, and the matrices that relate them.

Each is the sum over assignments a of Pr(a) times a product of basis polynomials, one per variable.
Those of the states 0 and 1 are M (1, x), or M (x-bar, x) in the two network semantics.
"""

from fractions import Fraction

import numpy as np

from circuits.circuit import Array, Semantics, Weight, validate_semantics

HOMOGENEOUS = ("network", "fourier-network")
"""The semantics in which x-bar is an independent indeterminate."""

type _MatrixPair = tuple[list[list[Weight]], list[list[Weight]]]

_HALF = Fraction(1, 2)
_HADAMARD: _MatrixPair = [[_HALF, _HALF], [_HALF, -_HALF]], [[1, 1], [1, -1]]
_MATRICES: dict[Semantics, _MatrixPair] = {
    "network": ([[1, 0], [0, 1]], [[1, 0], [0, 1]]),
    "generating": ([[1, 0], [0, 1]], [[1, 0], [0, 1]]),
    "likelihood": ([[1, -1], [0, 1]], [[1, 1], [0, 1]]),
    "signed-likelihood": _HADAMARD,
    "fourier-network": _HADAMARD,
    "fourier": ([[_HALF, 0], [_HALF, -1]], [[2, 0], [1, -1]]),
}
BASES = {name: np.array(pair[0], object) for name, pair in _MATRICES.items()}
"""The matrix M of each semantics."""
INVERSE_BASES = {name: np.array(pair[1], object) for name, pair in _MATRICES.items()}


def change_of_basis(source: Semantics, target: Semantics) -> Array:
    """Return the matrix that, applied on every half-edge, converts a table of coefficients.

    Args:
        source: The semantics of the coefficients. The network coefficients are the table of Pr.
        target: The semantics to convert them to.

    Returns:
        A 2 x 2 array of integers and fractions. Index 1 denotes x, and index 0 denotes 1 or x-bar.

    Raises:
        CircuitError: `source` or `target` is not in `SEMANTICS`.

    Examples:
        >>> change_of_basis("likelihood", "generating").tolist()
        [[1, 1], [0, 1]]
    """
    return INVERSE_BASES[validate_semantics(source)] @ BASES[validate_semantics(target)]
