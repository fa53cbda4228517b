"""The result of a comparison, and the kind of evidence behind it."""

import textwrap
from collections.abc import Hashable
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple

from nfg.numeric.aliases import Entry
from nfg.numeric.scaled import Scaled
from nfg.runtime.display import NotebookDisplayMixin
from nfg.verification.aliases import SympyNode

type VerdictName = Literal["holds", "fails", "undecided"]
type Method = Literal["exact", "probabilistic", "numerical"]

_SEVERITY = ("holds", "undecided", "fails")
_METHODS_BY_STRENGTH = ("exact", "probabilistic", "numerical")


class ComparisonResult(NamedTuple):
    """The result of one test. The fields other than `flat_index` are those of `Report`."""

    verdict: VerdictName
    method: Method = "exact"
    error: Entry = 0
    flat_index: int = 0
    """The row-major index of the entry that `error` belongs to."""
    tolerance: float = 0.0
    error_probability: float = 0.0
    point: dict[SympyNode, Entry] | None = None
    note: str = ""
    left: Entry = None
    right: Entry = None


def select_worst(outcomes: list[ComparisonResult]) -> ComparisonResult:
    """Select the outcome that decides the conjunction of `outcomes`.

    That is the most severe verdict; among equal verdicts, the weakest method and the largest error.
    """

    def compute_rank(outcome: ComparisonResult) -> tuple[int, int, float, float | Fraction]:
        error = outcome.error if isinstance(outcome.error, int | float | Fraction) else 0
        method_rank = _METHODS_BY_STRENGTH.index(outcome.method)
        return _SEVERITY.index(outcome.verdict), method_rank, outcome.error_probability, error

    return max(outcomes, key=compute_rank)


@dataclass(frozen=True, repr=False)
class Report(NotebookDisplayMixin):
    """The result of `verify`. It is truthy only if the identity holds.

    Attributes:
        verdict: "holds", "fails", or "undecided" if no sound test confirms or refutes the
            identity. Integers, fractions and polynomials are always decided.
        left: The value of the left side. With closed half-edges it has one entry per trial. After
            a comparison in blocks, it is the block that contains `where`.
        right: The same for the right side, before multiplication by `scale`.
        scale: The `scale` argument.
        error: The largest difference: absolute if `is_exact`, or else relative to the terms.
        where: The states of the half-edges at that difference, or None if they were closed or
            the result has no entries.
        tolerance: The relative tolerance of a numerical check.
        is_exact: Whether the entries are exact, and the verdict depends on no tolerance.
        is_random: Whether the half-edges were closed with random vectors.
        method: "exact" for a proof, "probabilistic" for exact arithmetic at random points, or
            "numerical" for rounded arithmetic.
        error_probability: For the probabilistic method, a bound on the probability that a false
            identity passes.
        point: The values of the symbols in a counterexample, if one was evaluated.
        note: How the test was made, or why it is undecided.

    Examples:
        >>> report = nfg.verify([1, 2], [1, 3])
        >>> report.verdict, report.error, report.where
        ('fails', 1, {0: 1})
    """

    verdict: Literal["holds", "fails", "undecided"]
    left: Entry
    right: Entry
    scale: Entry
    error: Entry
    where: dict[Hashable, int] | None
    tolerance: float
    is_exact: bool
    is_random: bool
    method: Literal["exact", "probabilistic", "numerical"] = "exact"
    error_probability: float = 0.0
    point: dict[SympyNode, Entry] | None = None
    note: str = ""

    @property
    def passed(self) -> bool:
        """Whether `verdict` is "holds"."""
        return self.verdict == "holds"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        parts = [self.verdict, self._describe_evidence()]
        if self.where and not self:
            parts.append(f"at {self.where}")
        if self.point:
            values = (f"{symbol} = {format_value(x)}" for symbol, x in self.point.items())
            parts.append(f"for {textwrap.shorten(', '.join(values), 200)}")
        if self.is_random:
            parts.append("with the half-edges closed by random vectors")
        return f"<Report: {', '.join(filter(None, [*parts, self.note]))}>"

    def _describe_evidence(self) -> str:
        if self.is_exact and not self:
            return f"the sides differ by {format_value(self.error)}"
        if self.method == "probabilistic":
            return f"probabilistically, error probability at most {self.error_probability:.1e}"
        if self.method == "exact":
            return "exactly" if self else ""
        if self.verdict == "fails" and self.error <= self.tolerance:
            return "the terms cancel, and the sides differ by more than rounding explains"
        error = f"error {self.error:.1e} of the terms, tolerance {self.tolerance:.1e}"
        return f"numerically, {error}" if self else error


def format_value(value: object) -> str:
    """Format a number or an expression in at most 200 characters."""
    if isinstance(value, int | Fraction) and max(map(abs, value.as_integer_ratio())) > 10**30:
        value = Scaled.of(value)
    return textwrap.shorten(str(value), 200)
