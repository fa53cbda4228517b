"""The implicit factor of a determinantal point process, which stores two matrices."""

import contextlib
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from nfg.errors import InputError, SignedWeightsError, TooLargeError
from nfg.execution.sparse.formats import (
    RESIDUE_FORMAT,
    FloatFormat,
    ScaledColumns,
    SparseFormat,
    compute_reciprocals,
)
from nfg.lowering.factors.base import ContractibleFactor
from nfg.lowering.factors.sparse import validate_weights
from nfg.runtime import limits
from nfg.runtime.arrays import Array, Floats, Ints
from nfg.runtime.deadline import check_deadline

KERNEL_ROUNDING_ERROR = 2.0**-49
"""The assumed relative error of an entry of a float kernel: a few roundings."""
MAX_ITEMS, MAX_EXACT_ITEMS = 22, 14
"""The largest processes that are converted to a table. Either takes about a minute."""
MAX_SOLVE_ENTRIES, MAX_SAMPLING_ENTRIES = 1 << 21, 1 << 17
"""The approximate number of matrix entries in one chunk of a batch."""


class Determinantal(ContractibleFactor):
    """The factor of a determinantal point process, with a binary port for each item.

    Its value is det(M) / det(`absent` + `present`), where column j of M is that of `present` if
    port j is 1, and that of `absent` otherwise.

    Args:
        absent: A square matrix: I for an ensemble kernel L, or I - K for a marginal kernel K.
        present: A matrix of the same shape: L or K.

    Raises:
        InputError: The matrices are not square, differ in size, or have a singular sum.

    Examples:
        >>> factor = Determinantal([[1.0, 0], [0, 1]], [[2.0, 1], [1, 2]])
        >>> nfg.contract(NFG.from_factors([(factor, "ab")], "ab")).round(9)
        array([[0.125, 0.25 ],
               [0.25 , 0.375]])
    """

    has_direct_sampler = True

    def __init__(self, absent: ArrayLike, present: ArrayLike) -> None:
        self.weights = validate_weights([absent, present], "a determinantal factor")
        shape = self.weights.shape[1:]
        if len(shape) != 2 or not 0 < shape[0] == shape[1]:
            raise InputError(
                f"a determinantal factor needs two square matrices of one size, got shape {shape}"
            )
        self.shape, self.entry_count = (2,) * shape[0], self.weights.size
        if _is_singular(self.weights.sum(0)):
            raise InputError("the matrix absent + present of a determinantal factor is singular")

    @property
    def operations(self) -> float:
        return float(len(self.shape) ** 3)

    @property
    def description(self) -> str:
        return "a process"

    def replace_weights(self, weights: Array) -> "Determinantal":
        return Determinantal(*weights)

    def check_table_size(self) -> None:
        if len(self.shape) > (MAX_EXACT_ITEMS if self.weights.dtype == object else MAX_ITEMS):
            raise TooLargeError(
                f"a determinantal process has no small tables, only one of 2^{len(self.shape)} "
                f"entries; the limit is {MAX_ITEMS} items, or {MAX_EXACT_ITEMS} with an exact "
                "kernel"
            )

    def close(self, vectors: Array, numbers: SparseFormat, with_shares: bool) -> ScaledColumns:
        """Contract the factor with each column of `vectors`, by LU with partial pivoting.

        Args:
            vectors: Two rows for each item, already in the format `numbers`.
            numbers: The number format of the computation.
            with_shares: Whether to compute the unnormalized marginals too.

        Returns:
            Z in row 0, and if `with_shares`, the part of Z with each state in the later rows.
        """
        seconds = 2e-10 * self.operations * vectors.shape[1]
        limits.reject_job_resources("a query on a determinantal process", seconds)
        (absent, present), results = numbers.convert_array(self.weights), []
        right_side = present[:, : len(present) * with_shares]
        # The extra first column sums over every item, and gives the normalizing constant.
        columns = np.vstack([np.ones(len(vectors), int), vectors.T])[:, None]
        for chunk in np.array_split(columns, 1 + len(columns) * absent.size // MAX_SOLVE_ENTRIES):
            check_deadline()
            matrices = absent * chunk[..., ::2] + present * chunk[..., 1::2]
            determinants, solutions = _solve_systems(matrices, right_side, numbers)
            diagonal = solutions.diagonal(0, 1, 2)
            inclusion = diagonal * chunk[:, 0, 1::2] if with_shares else diagonal
            marginals = np.stack([1 + -1 * inclusion, inclusion], 2)
            marginals = marginals.reshape(len(chunk), 2 * inclusion.shape[1])
            mantissa = np.vstack([determinants.mantissa, marginals.T * determinants.mantissa])
            results.append(ScaledColumns(mantissa, determinants.exponent))
        result = ScaledColumns.from_chunks(results)
        scale = compute_reciprocals(result.mantissa[:1, :1], numbers)
        exponent = result.exponent[1:] - result.exponent[0]
        return ScaledColumns(result.mantissa[:, 1:] * scale, exponent)

    def is_rounding(self, vectors: Array) -> Array:
        """Test whether Z is within the rounding error of the kernel.

        That is the case when more items are present than the rank of the kernel.

        Args:
            vectors: Two rows for each item, and a column for each evaluation.

        Returns:
            A boolean for each column.
        """
        if self.weights.dtype == object or not (vectors.size and self._is_well_conditioned):
            return super().is_rounding(vectors)
        sensitivities = map(self._compute_sensitivity, vectors.T)
        return np.array([value * KERNEL_ROUNDING_ERROR > 1 for value in sensitivities], bool)

    @cached_property
    def _is_well_conditioned(self) -> bool:
        return self._compute_sensitivity(np.ones(2 * len(self.shape))) < 1e10

    def _compute_sensitivity(self, vector: Floats) -> float:
        """Return the first-order bound on the change of ln Z per relative change of the entries."""
        check_deadline()
        absent, present = self.weights
        absent_weights, present_weights = _normalize_pairs(vector)
        is_marginal = np.allclose(absent + present, np.eye(len(absent)), 0, KERNEL_ROUNDING_ERROR)
        magnitudes = (abs(absent) + is_marginal * abs(present)) * abs(absent_weights)
        magnitudes = magnitudes + abs(present * present_weights)
        try:
            with np.errstate(all="ignore"):
                inverse = np.linalg.inv(absent * absent_weights + present * present_weights)
                return float((magnitudes * abs(inverse).T).sum())
        except np.linalg.LinAlgError:
            return np.inf

    def draw(self, vector: Array, chances: Array) -> Ints:
        """Sample the items in order, conditioning the marginal kernel on each outcome.

        Args:
            vector: The likelihoods of absence and of presence, for each item.
            chances: Uniform variates, with a row for each item and a column for each sample.

        Returns:
            The states, in the shape of `chances`.

        Raises:
            SignedWeightsError: A conditional probability is outside [0, 1].
        """
        seconds = 2e-9 * self.operations * chances.shape[1]
        limits.reject_job_resources("sampling a determinantal process", seconds)
        absent, present = FloatFormat().convert_array(self.weights)
        absent_weights, present_weights = _normalize_pairs(vector)
        present = present * present_weights
        kernel = np.linalg.solve(absent * absent_weights + present, present)
        is_unobserved = (absent_weights != 0) & (present_weights != 0)
        states = np.empty(chances.shape, np.int64)
        for start in range(0, chances.shape[1], width := 1 + MAX_SAMPLING_ENTRIES // kernel.size):
            chunk = slice(start, start + width)
            kernels = np.broadcast_to(kernel, (len(chances[0, chunk]), *kernel.shape))
            for item in range(len(kernel)):
                check_deadline()
                probability = kernels[:, 0, 0]
                if (abs(probability - probability.real.clip(0, 1)) > 1e-6).any():
                    raise SignedWeightsError(
                        f"the kernel gives item {item} a probability outside [0, 1]"
                    )
                if is_unobserved[item]:
                    states[item, chunk] = chances[item, chunk] < probability.real
                else:
                    states[item, chunk] = absent_weights[item] == 0
                pivots = kernels[:, :1, :1] - 1 + states[item, chunk, None, None]
                kernels = kernels[:, 1:, 1:] - kernels[:, 1:, :1] / pivots * kernels[:, :1, 1:]
        return states

    def __repr__(self) -> str:
        return f"<Determinantal: {len(self.shape):,} ports>"


def _is_singular(matrix: Array) -> bool:
    number_format: SparseFormat = FloatFormat()
    if matrix.dtype == object:
        with contextlib.suppress(FloatingPointError):  # float64 decides most cases much faster.
            if np.linalg.matrix_rank(number_format.convert_array(matrix)) == len(matrix):
                return False
        number_format = RESIDUE_FORMAT
    matrices = number_format.convert_array(matrix[None])
    determinants, _ = _solve_systems(matrices, matrices[0, :, :0], number_format)
    return bool(abs(determinants.mantissa[0]) == 0)


def _normalize_pairs(vector: Array) -> Array:
    """Return the weights of absence and of presence, with the larger of each pair scaled to 1."""
    pairs = vector.reshape(-1, 2).T * 1.0
    return pairs / np.where(pairs.any(0), abs(pairs).max(0), 1)


def _solve_systems(
    matrices: Array, right_side: Array, number_format: SparseFormat
) -> tuple[ScaledColumns, Array]:
    """Return the determinant of each of `matrices`, and its inverse times `right_side`.

    The solution for a singular matrix is finite but arbitrary.
    """
    if isinstance(number_format, FloatFormat):
        with np.errstate(under="ignore", divide="ignore"):
            signs, logs = np.linalg.slogdet(matrices)
            matrices[signs == 0], logs[signs == 0] = np.eye(len(right_side)), 0
            solutions = matrices[..., :0]
            if right_side.size:
                solutions = np.linalg.solve(matrices, right_side[None])
        return ScaledColumns(signs, logs / np.log(2)), solutions
    determinants, results = np.ones(len(matrices), object), []
    for index, matrix in enumerate(matrices):
        augmented = np.hstack([matrix, right_side])
        for step in range(len(matrix)):
            check_deadline()
            pivot = step + int(abs(augmented[step:, step]).argmax())
            determinants[index] *= augmented[pivot, step] * (1 if pivot == step else -1)
            if abs(augmented[pivot, step]) == 0:
                break
            augmented[[step, pivot]] = augmented[[pivot, step]]
            pivot_row = augmented[step, step:]
            pivot_row = pivot_row * compute_reciprocals(pivot_row[:1], number_format)
            rows = slice(0 if right_side.size else step, None)
            augmented[rows, step:] += -1 * augmented[rows, step, None] * pivot_row
            augmented[step, step:] = pivot_row
        results.append(augmented[:, len(matrix) :])
    return ScaledColumns(determinants, np.zeros(len(matrices))), np.array(results)
