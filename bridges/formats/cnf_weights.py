"""The literal weights and the count multiplier of a DIMACS file."""

import decimal
import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple, NoReturn

from bridges.formats.numbers import DECIMAL_CONTEXT, parse_decimal

COMPETITION, CACHET, MINIC2D = "'c p weight'", "'w'", "'c weights'"

_COMPLEX = re.compile(
    r"(?:(.*?[\d.]) ?(?=[-+])(?:\+ ?(?=-))?)?(?:([-+]) ?)?((?:[^ +-]|(?<=e)[-+])*?) ?\*? ?[ij]"
)
_MULTIPLIER_STEP = Decimal("1e300")
_MAX_MULTIPLIER_EXPONENT = 10**6


class DecimalWeight(NamedTuple):
    """An unrounded weight: numerator / denominator + imaginary * i."""

    numerator: Decimal
    denominator: Decimal = Decimal(1)
    imaginary: Decimal = Decimal(0)

    @classmethod
    def from_text(cls, text: str) -> "DecimalWeight":
        """Parse a decimal, a ratio such as `1/3`, or a complex number such as `1/2-2i`.

        Raises:
            ValueError: `text` is none of these.
        """
        try:
            if text.endswith(("i", "j")) and (match := _COMPLEX.fullmatch(text)):
                imaginary = cls._parse_ratio((match[2] or "") + (match[3] or "1")).real
                return cls._parse_ratio(match[1] or "0")._replace(imaginary=imaginary)
            return cls._parse_ratio(text)
        except ValueError:
            raise ValueError(f"{text[:40]!r} is not a finite number") from None

    @classmethod
    def _parse_ratio(cls, text: str) -> "DecimalWeight":
        weight = cls(*map(parse_decimal, text.split("/", 1)))
        if not weight.denominator:
            raise ValueError
        return weight

    @property
    def real(self) -> Decimal:
        return DECIMAL_CONTEXT.divide(self.numerator, self.denominator)

    def compute_complement(self) -> "DecimalWeight":
        """Return 1 minus this weight, subtracting before rounding so that no digits cancel."""
        difference = DECIMAL_CONTEXT.subtract(self.denominator, self.numerator)
        return DecimalWeight(difference, self.denominator, self.imaginary.copy_negate())

    def to_float(self) -> float | complex:
        """Round to float64. Raise `ValueError` if a part would underflow or overflow."""
        real = _round_to_float(self.real)
        return complex(real, _round_to_float(self.imaginary)) if self.imaginary else real


def _round_to_float(number: Decimal) -> float:
    rounded = float(number)
    if math.isinf(rounded) or (number and not rounded):
        raise ValueError(f"the weight {number:.6g} is outside the range of float64")
    return rounded


class LiteralWeights:
    """The weight lines of one file. `raise_error` takes a message and a line number."""

    def __init__(self, raise_error: Callable[[str, int], NoReturn]) -> None:
        self._raise_error = raise_error
        self.dialect = ""
        self.by_literal: dict[int, tuple[float | complex, DecimalWeight, int]] = {}
        """The rounded weight of each literal, its exact weight and its line number."""

    def add_weight(self, dialect: str, literal: int, text: str, line: int) -> None:
        if self.dialect not in ("", dialect):
            self._raise_error(
                f"weights are given both by {self.dialect} and by {dialect} lines", line
            )
        self.dialect = dialect
        try:
            rounded = (weight := DecimalWeight.from_text(text)).to_float()
        except ValueError as error:
            self._raise_error(str(error), line)
        if self.by_literal.setdefault(literal, (rounded, weight, line))[0] != rounded:
            self._raise_error(
                f"the literal {literal} needs one weight, and here has {text[:40]}", line
            )

    def build_tables(self, kind: str, variable_count: int) -> dict[int, tuple[complex, complex]]:
        """Return the weights of false and true for each variable that has a weight."""
        by_literal = self.by_literal
        for literal, (_, _, line) in by_literal.items():
            if not 0 < abs(literal) <= variable_count:
                self._raise_error(f"there is no variable {abs(literal)} for this weight", line)
        if self.dialect == MINIC2D and len(by_literal) != 2 * variable_count:
            message = f"{2 * variable_count} weights are needed, but there are {len(by_literal)}"
            self._raise_error(message, by_literal[1][2])
        if self.dialect == CACHET and kind == "cnf" and min(by_literal) > 0:
            tables: dict[int, tuple[complex, complex]]
            tables = dict.fromkeys(range(1, variable_count + 1), (0.5, 0.5))
            for variable, (weight, _, _) in by_literal.items():
                is_unweighted = weight == -1
                tables[variable] = (
                    (1.0, 1.0) if is_unweighted else (self._compute_complement(variable), weight)
                )
            return tables

        def get_weight(literal: int) -> complex:
            if literal in by_literal:
                return by_literal[literal][0]
            return self._compute_complement(-literal) if self.dialect == COMPETITION else 1.0

        return {x: (get_weight(-x), get_weight(x)) for x in sorted(set(map(abs, by_literal)))}

    def _compute_complement(self, literal: int) -> complex:
        rounded, weight, line = self.by_literal[literal]
        complement = weight.compute_complement()
        if rounded.real < 0 or complement.real < 0:
            value = rounded if weight.imaginary else weight.real
            message = f"{value} is not a probability, so the opposite literal needs a weight"
            self._raise_error(message, line)
        try:
            return complement.to_float()
        except ValueError as error:
            self._raise_error(f"for the literal {-literal}, {error}", line)


def parse_multiplier(text: str) -> DecimalWeight:
    """Parse a weight, or a power of two such as `2**10`.

    Raises:
        ValueError: `text` is neither, or its magnitude exceeds the limit.
    """
    if power := re.fullmatch(r"2 ?(?:\*\*|\^) ?(\d{1,6})", text):
        exact = decimal.Context(prec=int(power[1]) + 1)
        return DecimalWeight(exact.power(2, int(power[1])))
    weight = DecimalWeight.from_text(text)
    if max(abs(part.adjusted()) for part in weight) > _MAX_MULTIPLIER_EXPONENT:
        raise ValueError(f"{text[:40]} has a decimal exponent above {_MAX_MULTIPLIER_EXPONENT:,}")
    return weight


def split_into_floats(weight: DecimalWeight) -> list[complex]:
    """Return numbers within the range of float64 whose product is `weight`."""
    magnitude = max(weight.real.copy_abs(), weight.imaginary.copy_abs())
    step_count = int(magnitude.adjusted() / _MULTIPLIER_STEP.adjusted()) if magnitude else 0
    scale = DECIMAL_CONTEXT.power(_MULTIPLIER_STEP, step_count)
    real, imaginary = (
        DECIMAL_CONTEXT.divide(part, scale) for part in (weight.real, weight.imaginary)
    )
    step = float(_MULTIPLIER_STEP) ** (1 if step_count > 0 else -1)
    return [DecimalWeight(real, imaginary=imaginary).to_float(), *[step] * abs(step_count)]
