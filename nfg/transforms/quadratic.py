"""Convex quadratics with linear constraints, which are closed under conjugation and min-sum."""

import contextlib
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from nfg.errors import InputError, RangeError, UndefinedError
from nfg.model.names import NameGenerator
from nfg.numeric.labels import index_labels, index_output_labels
from nfg.runtime import memory
from nfg.runtime.arrays import Floats
from nfg.transforms.affine import AffineForms
from nfg.transforms.squares import (
    SumOfSquares,
    add_functions,
    conjugate_function,
    factorise_quadratic,
    minimise_function,
)


@contextlib.contextmanager
def _check_range() -> Iterator[None]:
    try:
        with np.errstate(all="raise"):
            yield
    except RangeError:  # It is an OverflowError too.
        raise
    except (FloatingPointError, OverflowError) as error:
        raise RangeError(
            f"a coefficient is outside the range of float64 ({error}); rescale the variables"
        ) from None


class Quadratic:
    """The function f(y) = y'Qy / 2 + b'y + c where Ay = d, and +inf elsewhere.

    Args:
        matrix: Q, which is positive semidefinite. Like the other arrays, it is 0 if omitted.
        linear: b.
        constant: c. It is +inf for a function that is infeasible everywhere, and -inf for one that
            is unbounded below wherever it is feasible.
        constraints: A.
        targets: d.

    Raises:
        InputError: If the shapes differ, an entry is not finite, or `matrix` is indefinite.

    Examples:
        >>> f = Quadratic([[2.0]], [-4.0])
        >>> f(3), f.conjugate()(2)
        (-3.0, 9.0)
    """

    def __init__(
        self,
        matrix: ArrayLike | None = None,
        linear: ArrayLike | None = None,
        constant: float = 0.0,
        *,
        constraints: ArrayLike | None = None,
        targets: ArrayLike | None = None,
    ) -> None:
        self.matrix, self.linear, self.constraints, self.targets = _parse_coefficients(
            matrix=matrix, linear=linear, constraints=constraints, targets=targets
        )
        terms = factorise_quadratic(self.matrix, self.linear)
        self.matrix, self.constant = (self.matrix + self.matrix.T) / 2, float(constant)
        if math.isnan(self.constant):
            raise InputError("constant must be a number, got nan")
        rows = AffineForms.from_values(np.column_stack([self.constraints, -self.targets]))
        self._function = SumOfSquares(*terms, rows, self.constant)
        self._is_computed = False

    @classmethod
    def _from_function(cls, function: SumOfSquares) -> "Quadratic":
        """Wrap `function`, which keeps the small terms that `matrix` and `linear` would round."""
        result = cls.__new__(cls)
        result._function, result._is_computed = function, True
        result.matrix, result.linear, result.constant = function.compute_coefficients()
        rows = function.constraints.values
        result.constraints, result.targets = rows[:, :-1], 0.0 - rows[:, -1]
        return result

    @classmethod
    def zero_sum(cls, signs: Sequence[float]) -> "Quadratic":
        """Create the constraint that a signed sum of the arguments is 0.

        Args:
            signs: The coefficient of each argument.

        Returns:
            The function that is 0 where the constraint holds.
        """
        return cls(constraints=[signs])

    @classmethod
    def equality(cls, count: int) -> "Quadratic":
        """Create the constraint that all arguments are equal.

        Args:
            count: The number of arguments.

        Returns:
            The function that is 0 where the constraint holds.
        """
        return cls(constraints=np.diff(np.eye(count), axis=0))

    def __len__(self) -> int:
        return len(self.linear)

    def __call__(self, *point: float) -> float:
        y = np.array(point, float)
        if y.shape != (len(self),):
            raise InputError(f"this Quadratic takes {len(self)} arguments, got {len(point)}")
        if not self._function.is_feasible(y):
            return math.inf
        if self._is_computed:
            return self._function.evaluate_unconstrained(y)
        return float(y @ self.matrix @ y / 2 + self.linear @ y + self.constant)

    @_check_range()
    def conjugate(self) -> "Quadratic":
        """Compute the convex conjugate.

        Returns:
            The function f*(s) = sup over y of s'y - f(y).

        Raises:
            RangeError: If a coefficient is outside the range of float64, or feasibility is
                undecidable in float64.
        """
        return Quadratic._from_function(conjugate_function(self._function))

    @_check_range()
    def minimised(self, kept: Sequence[int]) -> "Quadratic":
        """Minimise over all arguments that are not in `kept`.

        Args:
            kept: The indices of the remaining arguments.

        Returns:
            The minimum, as a function of those arguments in that order.

        Raises:
            InputError: If `kept` has an index twice.
            RangeError: If a coefficient is outside the range of float64, or finiteness of the
                minimum is undecidable in float64.
        """
        indices = np.arange(len(self))[list(kept)].tolist()
        if len(set(indices)) < len(indices):
            raise InputError(f"kept must have distinct indices, got {kept}")
        return Quadratic._from_function(minimise_function(self._function, indices))

    def __repr__(self) -> str:
        return f"<Quadratic: {len(self)} arguments, {len(self.targets)} constraints>"


def _parse_coefficients(**arguments: ArrayLike | None) -> list[Floats]:
    """Return the arrays Q, b, A and d of a `Quadratic`, with zeros for those that are None."""
    try:
        arrays = [None if x is None else np.array(x, float) for x in arguments.values()]
    except (TypeError, ValueError) as error:
        raise InputError(f"a Quadratic needs arrays of real numbers: {error}") from None
    size = next((x.shape[-1] for x in arrays[:3] if x is not None and x.ndim), 0)
    row_count = len(arrays[2]) if arrays[2] is not None and arrays[2].ndim else 0
    shapes, coefficients = [(size, size), (size,), (row_count, size), (row_count,)], []
    for name, array, shape in zip(arguments, arrays, shapes, strict=True):
        coefficients.append(np.zeros(shape) if array is None else array)
        if coefficients[-1].shape != shape or not np.isfinite(coefficients[-1]).all():
            raise InputError(f"{name} must be finite and have the shape {shape}")
    return coefficients


class QuadraticGraph:
    """A min-sum graph whose variables are real numbers and whose factors are `Quadratic`s.

    Args:
        factors: Pairs of a `Quadratic` and the variable of each of its arguments.
        external: The half-edges, in the order of the arguments of the contracted function.

    Raises:
        InputError: If a factor does not match its variables, or `external` has an unknown name.

    Examples:
        >>> springs = [(Quadratic([[1, -1], [-1, 1]]), "xy"), (Quadratic([[1]]), "y")]
        >>> QuadraticGraph(springs, external="x").contract().matrix.round(9)
        array([[0.5]])
    """

    def __init__(
        self,
        factors: Iterable[tuple[Quadratic, Iterable[Hashable]]],
        external: Iterable[Hashable] = (),
    ) -> None:
        self.factors = [(factor, tuple(scope)) for factor, scope in factors]
        self.external = tuple(external)
        for index, (factor, scope) in enumerate(self.factors):
            if not isinstance(factor, Quadratic) or len(factor) != len(scope):
                raise InputError(
                    f"factor {index} on {scope} must be a Quadratic of {len(scope)} arguments"
                )
        scopes = [scope for _, scope in self.factors]
        self._variable_indices = index_labels(scopes, (), "factor {}".format)[0]
        self._external_indices = index_output_labels(
            self.external, self._variable_indices, "external variable"
        ).tolist()

    @_check_range()
    def contract(self) -> Quadratic:
        """Minimise the sum of the factors by Gaussian elimination, in at most cubic time.

        Returns:
            The minimum, as a function of the half-edges.

        Raises:
            RangeError: As for `Quadratic.minimised`.
            TooLargeError: If the elimination does not fit in memory.
        """
        indices = self._variable_indices
        terms = [(f._function, [indices[name] for name in scope]) for f, scope in self.factors]
        row_count = sum(len(forms.values) for function, _ in terms for forms in function.forms)
        memory.check_memory(100.0 * row_count * max(row_count, len(indices)), None)
        total = add_functions(terms, len(indices))
        return Quadratic._from_function(minimise_function(total, self._external_indices))

    def dual(self) -> "QuadraticGraph":
        """Build the Legendre dual, as `legendre_dual` does.

        Returns:
            The graph of the conjugates of the factors of the normal form.

        Raises:
            UndefinedError: If a factor is nowhere finite.
        """
        visited, conjugates = set(), []
        for index, (factor, names) in enumerate(self._list_normal_factors()):
            signs = np.ones(len(names))
            for port, name in enumerate(names):
                signs[port] = -1 if name in visited else 1
                visited.add(name)
            if math.isinf((f := factor.conjugate()).constant):
                raise UndefinedError(f"factor {index} is nowhere finite, so has no conjugate")
            conjugates.append((Quadratic._from_function(f._function.scale_variables(signs)), names))
        return QuadraticGraph(conjugates, self.external)

    def _list_normal_factors(self) -> list[tuple[Quadratic, list[Hashable]]]:
        """Return the factors, with an equality for each variable that has other than two ends."""
        end_counts = Counter(chain(self.external, *(scope for _, scope in self.factors)))
        generate_name, factors = NameGenerator(end_counts), []
        copies = {name: list[Hashable]() for name in end_counts if end_counts[name] != 2}
        for factor, scope in self.factors:
            names = [generate_name(name) if name in copies else name for name in scope]
            for name, copy in zip(scope, names, strict=True):
                copies.get(name, []).append(copy)
            factors.append((factor, names))
        for name, names in copies.items():
            names += [name] * (name in self.external)
            factors.append((Quadratic.equality(len(names)), names))
        return factors

    def __repr__(self) -> str:
        return f"<QuadraticGraph: {len(self.factors):,} factors, half-edges {self.external}>"
