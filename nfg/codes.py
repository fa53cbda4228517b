"""Linear codes as graphs: realisations, weight enumerators and decoding."""

import math
import numbers
import reprlib
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nfg.engines.base import MemoryLimit
from nfg.errors import InputError, TooLargeError
from nfg.inference import counting
from nfg.inference.configurations import best_configuration
from nfg.inference.marginals import marginals
from nfg.model.algebra import Factors
from nfg.model.alphabets import Alphabet
from nfg.model.graph import NFG
from nfg.model.linear import LinearCode, compute_minimal_span_form
from nfg.numeric.polynomial import Polynomial
from nfg.numeric.tables import as_arrays
from nfg.propagation.bipartite import BipartiteGraph
from nfg.propagation.decoding import decode_words
from nfg.propagation.runs import SweepOptions
from nfg.propagation.solver import PropagationSolver
from nfg.propagation.tanner import build_check_factors
from nfg.runtime.arrays import Array, Floats, Ints

__all__ = [
    "Decoded",
    "decode",
    "decode_iteratively",
    "macwilliams",
    "posteriors",
    "tanner_graph",
    "trellis",
    "weight_enumerator",
]

type EnumeratorLike = Polynomial | Mapping[int, float] | Iterable[float]


def _validate_code(code: object) -> LinearCode:
    if not isinstance(code, LinearCode):
        raise InputError(f"code must be a LinearCode(checks=...), got {type(code).__name__}")
    return code


def _build_realisation(code: LinearCode, factors: Factors) -> NFG:
    symbols = range(code.length)
    alphabets = dict.fromkeys(symbols, code.field)
    return NFG.from_factors(factors, symbols, alphabets=alphabets, entries="weights")


def tanner_graph(code: LinearCode) -> NFG:
    """Build the graph with one factor for each row of `code.checks`.

    Args:
        code: A linear code of length n.

    Returns:
        A graph with the half-edges 0 to n - 1, whose Z is the indicator of the codewords.

    Raises:
        InputError: `code` is not a `LinearCode`.

    Examples:
        >>> nfg.contract(tanner_graph(LinearCode(checks=[[1, 1]]))).tolist()
        [[1, 0], [0, 1]]
    """
    return _build_realisation(code, [*build_check_factors(_validate_code(code))])


def trellis(code: LinearCode) -> NFG:
    """Build the minimal trellis: the chain with the fewest states at every cut.

    Args:
        code: A linear code.

    Returns:
        A graph with the Z of `tanner_graph`. The edge ("state", t) precedes symbol t and is a
        vector space. Each section is a code on a state, a symbol and the next state.

    Raises:
        InputError: `code` is not a `LinearCode`.
        TooLargeError: A section has over 2^62 branches.

    Examples:
        >>> graph = trellis(LinearCode(generator=[[1, 1, 1, 1], [0, 1, 1, 0]]))
        >>> [graph.alphabet(("state", t)).size for t in range(5)]
        [1, 2, 4, 2, 1]
    """
    generator = _validate_code(code).generator
    rows, first_columns, last_columns = compute_minimal_span_form(generator, code.field)
    factors: Factors = []
    for time in range(code.length):
        active = np.flatnonzero((first_columns <= time) & (time <= last_columns))
        if code.field.size ** len(active) >= 2**63:
            raise TooLargeError(f"too wide: the trellis has over 2^62 states at symbol {time}")
        identity = np.eye(len(active), dtype=np.int64)
        source = identity[:, first_columns[active] < time]
        target = identity[:, time < last_columns[active]]
        section = LinearCode(
            generator=np.column_stack([source, rows[active, time], target]),
            field=code.field,
            ports=(source.shape[1], 1, target.shape[1]),
        )
        factors.append((section, (("state", time), time, ("state", time + 1))))
    return _build_realisation(code, factors)


def _build_indicator(code: LinearCode) -> NFG:
    """Build the one-factor realisation, whose contraction is no wider than the minimal trellis."""
    factor = LinearCode(checks=_validate_code(code).checks, field=code.field)
    return _build_realisation(code, [(factor, range(code.length))])


def weight_enumerator(code: LinearCode) -> Polynomial:
    """Count the codewords of each Hamming weight, by contracting the smaller of code and dual.

    Args:
        code: A linear code.

    Returns:
        The polynomial whose coefficient of x^w is the number of codewords of weight w.

    Raises:
        InputError: `code` is not a `LinearCode`.
        TooLargeError: The contraction exceeds the memory limit or the time limit.

    Examples:
        >>> print(weight_enumerator(LinearCode(checks=[[1, 1, 1, 1]])))
        1 + 6x^2 + x^4
    """
    if 2 * _validate_code(code).dimension > code.length:
        return macwilliams(weight_enumerator(code.dual()), code.length, code.field)
    return Polynomial.of(counting.weight_enumerator(_build_indicator(code)))


def _parse_enumerator(enumerator: EnumeratorLike) -> Polynomial:
    """Convert `enumerator` to a polynomial whose coefficients are non-negative Python integers."""
    counts: Mapping[int, float] | None = None
    if isinstance(enumerator, Polynomial):
        counts = enumerator.coefficients
    elif isinstance(enumerator, Mapping):
        counts = enumerator
    elif isinstance(enumerator, Iterable) and getattr(enumerator, "ndim", 1) > 0:
        counts = dict(enumerate(enumerator))
    if counts is None or not all(isinstance(value, numbers.Real) for value in counts.values()):
        raise InputError(
            "enumerator must be a Polynomial or a one-dimensional sequence of codeword counts, "
            f"got {reprlib.repr(enumerator)}; for a matrix, pass "
            "weight_enumerator(LinearCode(generator=matrix)), or checks=matrix"
        )
    for weight, word_count in counts.items():
        if not 0 <= word_count < math.inf or word_count % 1:
            raise InputError(
                f"enumerator has the count {word_count} for weight {weight}; "
                "expected a non-negative integer"
            )
    return Polynomial({weight: int(word_count) for weight, word_count in counts.items()})


def macwilliams(enumerator: EnumeratorLike, length: int, field: Alphabet | int = 2) -> Polynomial:
    """Compute the weight enumerator of the dual code by the MacWilliams identity.

    Args:
        enumerator: The weight enumerator of a code, or its codeword count for each weight.
        length: The length of the code.
        field: The field of the code, or its order.

    Returns:
        The weight enumerator of the dual code.

    Raises:
        InputError: `enumerator` is not the weight enumerator of a linear code of this `length`.

    Examples:
        >>> print(macwilliams([1, 0, 0, 7, 7, 0, 0, 1], 7))
        1 + 7x^4
    """
    polynomial = _parse_enumerator(enumerator)
    if not isinstance(length, numbers.Integral) or (length := int(length)) < 0:
        raise InputError(f"length must be a non-negative integer, got {length!r}")
    q, totals = Alphabet.of(field).size, [0] * (length + 1)
    for weight, word_count in polynomial.coefficients.items():
        if not 0 <= weight <= length:
            raise InputError(f"a code of length {length} has no words of weight {weight}")
        # The Krawtchouk recurrence for the coefficients of (1 + (q-1)x)^(length-w) (1 - x)^w.
        previous, current = 0, 1
        for power in range(length + 1):
            totals[power] += word_count * current
            multiplier = (q - 1) * (length - power) + power - q * weight
            numerator = multiplier * current - (q - 1) * (length - power + 1) * previous
            previous, current = current, numerator // (power + 1)
    code_size = polynomial(1)
    if code_size <= 0 or any(total < 0 or total % code_size for total in totals):
        raise InputError(f"enumerator is not that of a linear code of length {length}")
    return Polynomial([total // code_size for total in totals])


def _validate_likelihoods(code: LinearCode, likelihoods: ArrayLike) -> tuple[Array, Floats]:
    """Check the dtype and shape of `likelihoods`; return them unrounded and as float64."""
    [exact], shape = (
        as_arrays([likelihoods], lambda _: "likelihoods"),
        (code.length, code.field.size),
    )
    try:
        floats = exact.astype(
            float, casting="unsafe" if exact.dtype == object else "same_kind", copy=False
        )
    except (TypeError, ValueError):
        raise InputError(f"likelihoods must be real numbers, got dtype {exact.dtype}") from None
    if exact.shape[-2:] != shape or exact.ndim > 3 or not math.prod(shape):
        raise InputError(f"likelihoods need the shape {shape}, or rows of it, got {exact.shape}")
    return exact, floats


def _split_by_symbol(likelihoods: Array) -> dict[int, Array]:
    return dict(enumerate(np.moveaxis(likelihoods, -2, 0)))


def posteriors(code: LinearCode, likelihoods: ArrayLike, *, memory: MemoryLimit = None) -> Floats:
    """Compute the exact posterior probability of each value of each symbol.

    Args:
        code: A linear code, whose codewords are equally likely.
        likelihoods: `likelihoods[t, a]` is the probability of the received signal if symbol t has
            the value a. It may have a leading axis of words.
        memory: The memory limit, in bytes or as text such as "2GB".

    Returns:
        An array of the shape of `likelihoods`.

    Raises:
        InputError: `likelihoods` has the wrong shape, or a negative or non-finite entry.
        ImpossibleEvidenceError: There is no batch, and every codeword has likelihood 0.
        TooLargeError: The contraction exceeds the memory limit or the time limit.

    Examples:
        >>> posteriors(LinearCode(checks=[[1, 1]]), [[1, 3], [1, 1]]).round(9).tolist()
        [[0.25, 0.75], [0.25, 0.75]]
    """
    graph = _build_indicator(code)
    vectors = _split_by_symbol(_validate_likelihoods(code, likelihoods)[1])
    return np.stack(list(marginals(graph, likelihoods=vectors, memory=memory).values()), -2)


def decode(
    code: LinearCode, likelihoods: ArrayLike, *, bitwise: bool = False, memory: MemoryLimit = None
) -> Ints:
    """Find the maximum-likelihood codeword.

    Args:
        code: A linear code.
        likelihoods: The likelihood of each value of each symbol, as for `posteriors`.
        bitwise: Whether to maximise the posterior of each symbol separately instead.
        memory: The memory limit, in bytes or as text such as "2GB".

    Returns:
        The value of each symbol. In a batch, a word that matches no codeword has -1 throughout.

    Raises:
        InputError: `likelihoods` has the wrong shape, or a negative or non-finite entry.
        ImpossibleEvidenceError: There is no batch, and every codeword has likelihood 0.
        TooLargeError: The contraction exceeds the memory limit or the time limit.

    Examples:
        >>> decode(LinearCode(generator=[[1, 1, 1]]), [[0.4, 0.6], [0.4, 0.6], [0.9, 0.1]])
        array([0, 0, 0])
    """
    if bitwise:
        probabilities = posteriors(code, likelihoods, memory=memory)
        return np.where(probabilities.any(-1), probabilities.argmax(-1), -1)
    graph = _build_indicator(code)
    vectors = _split_by_symbol(_validate_likelihoods(code, likelihoods)[0])
    best = best_configuration(graph, likelihoods=vectors, memory=memory)
    return np.stack(list(best.assignment.values()), -1)


class Decoded(NamedTuple):
    """The result of `decode_iteratively`. With a batch, each field has a leading axis of words.

    Attributes:
        words: The most probable value of each symbol after the last sweep.
        succeeded: Whether those values form a codeword and no symbol is tied.

    Examples:
        >>> words, succeeded = decode_iteratively(LinearCode(checks=[[1, 1]]), [[1, 1], [1, 9]])
        >>> print(words, succeeded)
        [1 1] True
    """

    words: Ints
    succeeded: np.bool_ | Array


def decode_iteratively(
    code: LinearCode,
    likelihoods: ArrayLike,
    *,
    semiring: Literal["sum-product", "min-sum"] = "sum-product",
    schedule: Literal["sequential", "parallel"] = "sequential",
    damping: float = 0.0,
    sweeps: int = 50,
) -> Decoded:
    """Run belief propagation on the Tanner graph until each word satisfies every check.

    It suits sparse checks at any length. The result need not be the maximum-likelihood codeword.

    Args:
        code: A linear code.
        likelihoods: The likelihood of each value of each symbol, as for `posteriors`.
        semiring: "sum-product" or "min-sum".
        schedule: "sequential" or "parallel", as for `belief_propagation`.
        damping: The fraction of each old message that is retained.
        sweeps: The maximum number of sweeps for each word.

    Returns:
        The symbols of each word, and whether they form a codeword.

    Raises:
        InputError: An option is invalid, or `likelihoods` has the wrong shape, or a negative or
            non-finite entry.
        TooLargeError: The time limit expires.

    Examples:
        >>> decode_iteratively(LinearCode(checks=[[1, 1, 0], [0, 1, 1]]), [[4, 6], [4, 6], [9, 1]])
        Decoded(words=array([0, 0, 0]), succeeded=np.True_)
    """
    graph, weights = tanner_graph(code), _validate_likelihoods(code, likelihoods)[1]
    options = SweepOptions(schedule, damping, 1e-9, sweeps)
    rows = weights.reshape(-1, code.length * code.field.size)
    if not (is_valid := (rows >= 0) & (rows < np.inf)).all():
        word, column = np.argwhere(~is_valid)[0]
        raise InputError(
            f"a likelihood of symbol {column // code.field.size} in word {word} is "
            f"{rows[word, column]}, but must be finite and non-negative"
        )
    solver = PropagationSolver(BipartiteGraph(graph), semiring, options)
    words, succeeded = decode_words(code, solver, rows)
    return Decoded(words, succeeded) if weights.ndim == 3 else Decoded(words[0], succeeded[0])
