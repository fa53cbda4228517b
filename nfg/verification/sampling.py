"""Choosing values for symbols, within their assumptions, at which an identity may fail."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import NamedTuple

import sympy

from nfg.verification.aliases import SympyNode
from nfg.verification.cases import list_boundaries

type Chooser = Callable[[SympyNode], SympyNode]
"""Returns a SymPy number that satisfies the assumptions of an unknown, or None."""


class _Region(NamedTuple):
    """The range of the decimal exponent of a sample, and the probability that it is not real."""

    min_exponent: int
    max_exponent: int
    complex_probability: float = 0.5


GENERIC_POINT_COUNT = 4
"""The first points of `generate_points`, whose coordinates are of magnitude near 1."""

_FACTS = (
    *("finite", "complex", "extended_real", "imaginary", "algebraic", "rational", "integer"),
    *("even", "prime", "composite", "zero", "extended_positive", "extended_negative", "polar"),
)
_REGIONS = (
    *[_Region(0, 0)] * GENERIC_POINT_COUNT,
    *(_Region(x, x, probability) for x in (1, 12, -12, 30, -30) for probability in (0.0, 1.0)),
    *(_Region(-x, x) for x in [1, 3, 12, 30] * 5),
)
_SMALL_INTEGER_POINT_COUNT = 16
_BOUNDARY_POINT_COUNT = 100
_MAX_ATTEMPTS = 200
_MAX_BOUNDARY_DEGREE = 8


def generate_points(expressions: Sequence[SympyNode], seed: int) -> Iterator[Chooser]:
    """Yield generic points, then points of extreme magnitude, then small integers, and then points
    on and between the boundaries of the branches of `expressions`."""
    rng = Random(seed)
    for region in _REGIONS:
        yield functools.partial(_sample_value, rng, region, ())
    for _ in range(_SMALL_INTEGER_POINT_COUNT):
        yield functools.partial(
            _sample_value, rng, _Region(0, 0), [*map(sympy.Integer, range(-2, 4))]
        )
    if boundaries := list_boundaries(expressions):
        for _ in range(_BOUNDARY_POINT_COUNT):
            yield _create_boundary_chooser(rng, boundaries)


def _sample_value(
    rng: Random, region: _Region, preferred: Sequence[SympyNode], unknown: SympyNode
) -> SympyNode:
    """Sample by rejection: first from `preferred`, then from `region`."""
    facts = tuple((x, value) for x in _FACTS if (value := getattr(unknown, f"is_{x}")) is not None)
    generated = (_generate_number(rng, region, unknown) for _ in range(_MAX_ATTEMPTS))
    fallbacks = sympy.S.Zero, sympy.Integer(2)  # The two domains that have one element.
    candidates = itertools.chain(rng.sample(preferred, len(preferred)), generated, fallbacks)
    return next((x for x in candidates if _satisfies_facts(x, facts)), None)


@functools.lru_cache(maxsize=4096)
def _satisfies_facts(number: SympyNode, facts: tuple[tuple[str, bool], ...]) -> bool:
    return all(getattr(number, f"is_{fact}") is value for fact, value in facts)


def _generate_number(rng: Random, region: _Region, unknown: SympyNode) -> SympyNode:
    exponent, sign = (
        rng.randint(region.min_exponent, region.max_exponent),
        rng.choice([-1, 1]),
    )
    if unknown.is_integer:
        magnitude = rng.randint(1, 20 * 10 ** abs(exponent))
        return sympy.Integer(sympy.nextprime(magnitude) if unknown.is_prime else sign * magnitude)
    real = sympy.Rational(sign * rng.randint(250, 4000), 1009) * sympy.Integer(10) ** exponent
    if unknown.is_rational is False and unknown.is_extended_real is not False:
        return real * rng.choice([sympy.sqrt(2), sympy.pi])
    must_be_complex = unknown.is_extended_real is False
    is_complex = must_be_complex or rng.random() < region.complex_probability
    if unknown.is_extended_real or not is_complex:
        return real
    ratio = sympy.Rational(rng.randint(-2000, 2000), 1009)
    return real * (sympy.I if unknown.is_imaginary else 1 + ratio * sympy.I)


def _create_boundary_chooser(rng: Random, boundaries: list[SympyNode]) -> Chooser:
    point: dict[SympyNode, SympyNode] = {}

    def choose_value(unknown: SympyNode) -> SympyNode:
        substituted = [x.xreplace(point) for x in boundaries if x.has(unknown)]
        univariate = frozenset(x for x in substituted if x.free_symbols == {unknown})
        preferred = _list_critical_values(univariate, unknown) if unknown.is_Symbol else ()
        if (value := _sample_value(rng, _Region(-1, 1), preferred, unknown)) is not None:
            point[unknown] = value
        return value

    return choose_value


@functools.lru_cache(maxsize=256)
def _list_critical_values(boundaries: frozenset[SympyNode], symbol: SympyNode) -> list[SympyNode]:
    """Return the real roots of `boundaries`, and a value in each interval between them."""
    roots = set()
    for boundary in boundaries:
        if (polynomial := boundary.as_poly(symbol)) is None:
            continue
        is_rational = polynomial.domain.is_ZZ or polynomial.domain.is_QQ
        if is_rational and 0 < polynomial.degree() <= _MAX_BOUNDARY_DEGREE:
            approximations = (x if x.is_Rational else x.evalf(40) for x in polynomial.real_roots())
            roots |= set(map(sympy.Rational, approximations))
    if not roots:
        return []
    ordered = sorted(roots)
    midpoints = [(x + y) / 2 for x, y in itertools.pairwise(sorted(roots | {sympy.S.Zero}))]
    values = [
        *ordered,
        *midpoints,
        ordered[0] - abs(ordered[0]) - 1,
        ordered[-1] + abs(ordered[-1]) + 1,
    ]
    if symbol.is_integer:
        return sorted({sympy.floor(x) + offset for x in values for offset in (0, 1)})
    return values
