"""A convex quadratic as a weighted sum of squares of affine forms.

Adding such functions concatenates their forms, so a small curvature is never added to a large one.
The ranks depend on the forms alone, and not on their weights.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nfg.errors import InputError, RangeError
from nfg.runtime.arrays import Floats
from nfg.transforms.affine import ZERO_TOLERANCE, AffineForms, remove_cancelled

INPUT_TOLERANCE = 1e-12
"""The relative error by which an input may violate convexity, feasibility or boundedness."""
AMBIGUITY_LIMIT = 1e-10
"""A relative error from `INPUT_TOLERANCE` up to this could be either rounding or intended."""

type QuadraticTerms = tuple[Floats, AffineForms, AffineForms]


class SumOfSquares(NamedTuple):
    """The sum of `weights * squares ** 2 / 2` and of `linear`, where all `constraints` are 0."""

    weights: Floats
    squares: AffineForms
    linear: AffineForms
    constraints: AffineForms
    constant: float
    """It is +inf for an infeasible function, and -inf for an unbounded one."""

    @classmethod
    def from_constant(cls, constant: float, variable_count: int) -> "SumOfSquares":
        empty = AffineForms.from_values(np.zeros((0, variable_count + 1)))
        return cls(np.zeros(0), empty, empty, empty, constant)

    @property
    def forms(self) -> tuple[AffineForms, AffineForms, AffineForms]:
        return self.squares, self.linear, self.constraints

    @property
    def variable_count(self) -> int:
        return self.squares.values.shape[1] - 1

    def compute_coefficients(self) -> tuple[Floats, Floats, float]:
        """Return Q, b and c of y'Qy / 2 + b'y + c."""
        gram = self.squares.values.T * self.weights @ self.squares.values
        linear = self.linear.values.sum(0)
        constant = float(gram[-1, -1] / 2 + linear[-1] + self.constant)
        return (gram + gram.T)[:-1, :-1] / 2, gram[-1, :-1] + linear[:-1], constant

    def is_feasible(self, point: Floats) -> bool:
        values, magnitudes = self.constraints
        point = np.append(point, 1)
        return not (abs(values @ point) > INPUT_TOLERANCE * (magnitudes @ abs(point))).any()

    def evaluate_unconstrained(self, point: Floats) -> float:
        point = np.append(point, 1)
        squares = self.weights @ (self.squares.values @ point) ** 2 / 2
        return float(squares + (self.linear.values @ point).sum() + self.constant)

    def scale_variables(self, factors: Floats) -> "SumOfSquares":
        """Return the function of y whose value is this one's at `factors * y`."""
        squares, linear, constraints = (x.scale_entries(np.append(factors, 1)) for x in self.forms)
        return self._replace(squares=squares, linear=linear, constraints=constraints)


def factorise_quadratic(matrix: Floats, linear: Floats) -> QuadraticTerms:
    """Return the weights, the squares and the linear form of y' `matrix` y / 2 + `linear`' y.

    Each coefficient is taken as accurate relative to its own magnitude, unless `matrix` is then
    indefinite, or has rounding noise in place of zeros, as a computed projector has. The
    coefficients of coupled variables are then accurate only relative to the largest of them.

    Raises:
        InputError: If the symmetric part of `matrix` is not positive semidefinite.
    """
    off_diagonal = matrix - np.diag(matrix.diagonal())
    is_coupled = off_diagonal.any(0) | off_diagonal.any(1)
    block, symmetric = np.ix_(is_coupled, is_coupled), (matrix + matrix.T) / 2
    diagonal, row_count = matrix.diagonal().clip(0), int(linear.any())
    slopes = AffineForms.from_values(np.append(linear, 0)[None][:row_count])

    def factorise_normwise() -> QuadraticTerms:
        forms, scales = AffineForms.from_values(symmetric), diagonal.copy()
        scales[is_coupled] = forms.magnitudes[block] = abs(symmetric[block]).max(initial=0)
        row = slopes.select_block()
        row.magnitudes[:, :-1][:, is_coupled] = abs(linear[is_coupled]).max(initial=0)
        return *_factorise_matrix(remove_cancelled(*forms), scales), remove_cancelled(*row)

    try:
        terms = *_factorise_matrix(AffineForms.from_values(symmetric), diagonal), slopes
    except InputError:
        return factorise_normwise()
    coupled, roots = matrix[block], np.sqrt(diagonal[is_coupled])
    magnitudes = np.maximum(abs(coupled), abs(coupled.T))
    is_tiny = (magnitudes > 0) & (magnitudes <= ZERO_TOLERANCE * magnitudes.max(initial=0))
    if (is_tiny & (abs(coupled - coupled.T) > AMBIGUITY_LIMIT * magnitudes)).any():
        return factorise_normwise()  # Mirrored entries that disagree are noise.
    # Symmetric noise shows only by making a bounded function unbounded.
    is_tiny &= magnitudes < math.sqrt(ZERO_TOLERANCE) * np.outer(roots, roots)
    if is_tiny.any() and _is_unbounded(terms) and not _is_unbounded(other := factorise_normwise()):
        return other
    return terms


def _is_unbounded(terms: QuadraticTerms) -> bool:
    function = SumOfSquares(*terms, terms[1].select_block(slice(0)), 0.0)
    return minimise_function(function, []).constant == -math.inf


def _factorise_matrix(remainder: AffineForms, diagonal: Floats) -> tuple[Floats, AffineForms]:
    """Factorise `remainder` in place as LDL'. `diagonal` has each variable's squared scale."""
    size, scales = len(diagonal), np.sqrt(diagonal)
    divisors, is_free = np.where(scales, diagonal, np.inf), np.ones(size, bool)
    weights: list[float] = []
    forms = AffineForms.from_values(np.zeros((size, size + 1)))
    while (ratios := remainder.values.diagonal() / divisors * is_free).max(initial=0) > 0:
        index = int(ratios.argmax())
        weight = remainder.values[index, index]
        for target, source in zip(forms, remainder, strict=True):
            target[len(weights), :-1] = source[index] / weight
        forms.magnitudes[len(weights), index] = 1
        weights.append(weight)
        remainder.apply_pivot(index, index)
        for array in remainder:
            array[index] = array[:, index] = 0
        is_free[index] = False
    if (abs(remainder.values) > INPUT_TOLERANCE * np.outer(scales, scales)).any():
        index = int(abs(remainder.values).max(1).argmax())
        raise InputError(
            f"matrix is not convex: it has a negative curvature that involves argument {index}"
        )
    return np.array(weights), forms.select_block(slice(len(weights)))


def add_functions(
    terms: Sequence[tuple[SumOfSquares, Sequence[int]]], variable_count: int
) -> SumOfSquares:
    """Return the sum of `terms`: functions, each with the variable indices of its arguments."""
    terms = [*terms, (SumOfSquares.from_constant(0.0, 0), [])]
    scattered = [
        [x.scatter_columns([*indices, variable_count], variable_count + 1) for x in f.forms]
        for f, indices in terms
    ]
    squares, linear, constraints = map(AffineForms.concatenate_forms, zip(*scattered, strict=True))
    constants = [f.constant for f, _ in terms]
    constant = math.inf if math.inf in constants else math.fsum(constants)
    weights = np.concatenate([f.weights for f, _ in terms])
    return SumOfSquares(weights, squares, linear, constraints, constant)


class _Reduction(NamedTuple):
    """A function after its eliminated variables are replaced by t and z. Each t is one of the
    squared forms, and no square or constraint depends on z."""

    basic_weights: Floats
    """The weights of the squares of t."""
    weights: Floats
    squares: AffineForms
    """The other squares."""
    linear: AffineForms
    """One row."""
    constraints: AffineForms
    """Independent constraints on the variables that are kept."""
    variables: AffineForms
    """The original variables, if they were requested."""
    basic_columns: list[int]
    flat_columns: list[int]


def _compute_row_scales(forms: AffineForms) -> Floats:
    largest = abs(forms.values[:, :-1]).max(1, initial=0)
    return 1 / np.where(largest, largest, 1)


def _is_nonzero(residuals: AffineForms, description: str) -> bool:
    """Return whether any of `residuals` is nonzero, which makes the result infinite.

    Raises:
        RangeError: If the largest is between `INPUT_TOLERANCE` and `AMBIGUITY_LIMIT`.
    """
    values, magnitudes = residuals
    ratio = (abs(values) / np.where(magnitudes, magnitudes, 1)).max(initial=0)
    if INPUT_TOLERANCE < ratio <= AMBIGUITY_LIMIT:
        raise RangeError(
            f"{description} cancel to {ratio:.1e} of their terms, so float64 cannot decide "
            "whether the result is finite"
        )
    return bool(ratio > AMBIGUITY_LIMIT)


def _reduce_function(
    f: SumOfSquares, kept: Sequence[int], *, tracks_variables: bool
) -> _Reduction | None:
    """Eliminate the variables of `f` that are not in `kept`, or return None if it is infeasible.

    The stiffest squares become t, which bounds the coefficients of the others, and so the condition
    number of the remaining systems.
    """
    variable_count = f.variable_count
    identity = AffineForms.from_values(
        np.eye(variable_count * tracks_variables, variable_count + 1)
    )
    parts = [*f.forms, identity]
    forms = AffineForms.concatenate_forms(parts)
    offsets = np.cumsum([0, *(len(part.values) for part in parts)]).tolist()
    squares, linear, constraints, variables = map(slice, offsets, offsets[1:])
    is_free = np.ones(variable_count + 1, bool)
    is_free[[*kept, variable_count]] = False

    scales = np.zeros(len(forms.values))
    scales[constraints] = _compute_row_scales(f.constraints)
    _, solved_columns = forms.eliminate_variables(scales, is_free)
    for array in forms:
        array[:, solved_columns] = 0
    remaining = forms.select_block(constraints)
    trial = remaining.select_block()
    independent, _ = trial.eliminate_variables(
        _compute_row_scales(trial), np.arange(variable_count + 1) < variable_count
    )
    if f.constant == math.inf or _is_nonzero(
        trial.select_block(columns=[-1]), "the targets of dependent constraints"
    ):
        return None

    scales[:] = 0
    scales[squares] = np.sqrt(f.weights)
    basic_rows, basic_columns = forms.eliminate_variables(scales, is_free)
    other_rows = np.setdiff1d(np.arange(len(f.weights)), basic_rows)
    return _Reduction(
        f.weights[basic_rows],
        f.weights[other_rows],
        forms.select_block(other_rows),
        forms.select_block(linear).sum_rows(),
        remaining.select_block(sorted(independent)),
        forms.select_block(variables),
        basic_columns,
        is_free.nonzero()[0].tolist(),
    )


def _apply_inverse(matrix: Floats, forms: AffineForms) -> tuple[Floats, AffineForms]:
    """Return the weights and the squares of `forms`' `matrix`^-1 `forms`.

    `matrix` is positive definite. The forms are sorted by magnitude, so that none is lost in a
    multiple of a larger one.
    """
    sizes = abs(forms.values[:, :-1]).max(1, initial=0) / np.sqrt(matrix.diagonal())
    order = sizes.argsort(kind="stable")
    matrix = matrix[np.ix_(order, order)]
    scales = 2.0 ** -(np.frexp(matrix.diagonal())[1] // 2)
    matrix = matrix * scales * scales[:, None]
    lower = np.linalg.cholesky(matrix)
    pivots = matrix.diagonal() - (np.tril(lower, -1) ** 2).sum(1)
    unit, inverse = lower / lower.diagonal(), np.eye(len(order))
    for row in range(1, len(order)):  # Forward substitution keeps the zeros exact.
        inverse[row, :row] = -unit[row, :row] @ inverse[:row, :row]
    return scales**2 / pivots, forms.select_block(order).combine_rows(
        inverse * scales / scales[:, None]
    )


def minimise_function(f: SumOfSquares, kept: Sequence[int]) -> SumOfSquares:
    """Return the minimum of `f` over the variables not in `kept`, as a function of `kept`."""
    if (reduction := _reduce_function(f, kept, tracks_variables=False)) is None:
        return SumOfSquares.from_constant(math.inf, len(kept))
    columns = [*kept, f.variable_count]
    constraints = reduction.constraints.select_block(columns=columns)
    flat_slopes = reduction.linear.select_block(columns=reduction.flat_columns)
    if f.constant == -math.inf or _is_nonzero(
        flat_slopes, "the slopes in a direction of no curvature"
    ):
        return SumOfSquares.from_constant(-math.inf, len(kept))._replace(constraints=constraints)
    # Completing the squares of t removes their slopes, and shifts the other squares.
    slopes = reduction.linear.values[0, reduction.basic_columns]
    couplings = reduction.squares.values[:, reduction.basic_columns]
    shifts = slopes / reduction.basic_weights
    squares = reduction.squares.select_block(columns=columns)
    squares.values[:, -1] -= couplings @ shifts
    squares.magnitudes[:, -1] += abs(couplings) @ abs(shifts)
    compliance = np.diag(1 / reduction.weights) + couplings / reduction.basic_weights @ couplings.T
    weights, squares = _apply_inverse(compliance, squares)
    linear = reduction.linear.select_block(columns=columns)
    return SumOfSquares(
        weights, squares, linear, constraints, f.constant - float(slopes @ shifts) / 2
    )


def conjugate_function(f: SumOfSquares) -> SumOfSquares:
    """Return the function whose value at s is the supremum of s'y - `f`(y)."""
    reduction = _reduce_function(f, [], tracks_variables=True)
    if reduction is None or f.constant == -math.inf:
        constant = -math.inf if reduction is None else math.inf
        return SumOfSquares.from_constant(constant, f.variable_count)
    # Row j is the coefficient of the new variable j in s'y - linear(y), as a form in s.
    slopes = AffineForms.concatenate_forms(
        [reduction.variables, reduction.linear.scale_entries(-1)]
    ).transpose()
    couplings = reduction.squares.values[:, reduction.basic_columns]
    offsets = reduction.squares.values[:, -1]
    weighted = couplings.T * reduction.weights
    gradients = slopes.select_block(reduction.basic_columns)
    gradients.values[:, -1] -= weighted @ offsets
    gradients.magnitudes[:, -1] += abs(weighted) @ abs(offsets)
    weights, squares = _apply_inverse(
        np.diag(reduction.basic_weights) + weighted @ couplings, gradients
    )
    constant = -f.constant - float(reduction.weights @ offsets**2) / 2
    constraints = slopes.select_block(reduction.flat_columns)
    return SumOfSquares(weights, squares, slopes.select_block([-1]), constraints, constant)
