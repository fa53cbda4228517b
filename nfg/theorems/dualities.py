"""Checks of the normal form, the holographic transform and the duality theorems.

A float is a fraction whose denominator is a power of two. An identity with integer coefficients
is therefore checked modulo a large prime, with no rounding or cancellation error.
"""

import dataclasses
import math
from collections.abc import Callable, Hashable
from fractions import Fraction

import numpy as np

from nfg import codes
from nfg.errors import TooLargeError, UndefinedError
from nfg.inference.counting import weight_enumerator
from nfg.inference.partition import contract
from nfg.model import algebra
from nfg.model.alphabets import Alphabet
from nfg.model.editing import get_port_factors, index_alphabets
from nfg.model.factors import DENSE, EQUALITY, PARITY
from nfg.model.graph import NFG
from nfg.model.linear import LinearCode
from nfg.numeric.semirings import MIN_SUM, Semiring
from nfg.theorems.base import CheckContext, CheckOutcome
from nfg.transforms import (
    dual,
    duality_gap,
    fourier_transform,
    holographic,
    legendre_dual,
    normalise,
)
from nfg.transforms.legendre import as_costs
from nfg.transforms.normal import as_weights
from nfg.transforms.reparameterisation import reparameterisation_bound
from nfg.verification import verify

PRIME = 2**44 - 17
COST_TOLERANCE = 1e-12
"""The tolerated rounding error of a sum of costs, relative to the magnitude of its terms."""

type _Identity = tuple[NFG, NFG, int]
"""The graphs `left` and `right` and the `scale` in Z(left) = scale * Z(right)."""


class DualityChecks:
    """One method for each theorem. A method raises an `NFGError` to skip its theorem."""

    def __init__(self, context: CheckContext) -> None:
        self._graph, self._closed_graph = context.graph, context.closed_graph
        self._rng, self._memory = context.rng, context.memory
        self._check_time_budget = context.check_time_budget

    def _contract_to_scalar(self, graph: NFG, semiring: Semiring) -> float:
        return np.asarray(contract(graph, semiring, memory=self._memory)).item()

    def _compare_sides(self, left: NFG, right: NFG, scale: int, is_modular: bool) -> CheckOutcome:
        closure = ", with the half-edges closed by random vectors" if left.external else ""
        if left.external:
            sizes = zip(left.external, left.sizes[left.external_variables], strict=True)
            vectors = {name: self._rng.integers(1, 1 << 20, size) for name, size in sizes}
            left, right = algebra.close(left, vectors), algebra.close(right, vectors)
        left, right = self._check_time_budget(left), self._check_time_budget(right)
        if is_modular:
            modular = Semiring.modulo(PRIME)
            x, y = (int(self._contract_to_scalar(side, modular)) for side in (left, right))
            holds, caveat = x == scale * y % PRIME, "; both sides are 0" if x == y == 0 else ""
            return holds, float(not holds), f"exact, modulo a 44-bit prime{closure}{caveat}"
        report = verify(left, right, scale)
        if report.verdict == "undecided":
            raise UndefinedError(f"the comparison is undecided: {report.note}")
        if report.is_exact:
            return report.passed, float(not report), f"{report.method}{closure}"
        note = f"tolerance {report.tolerance:.1e} of the terms{closure}"
        return report.passed, report.error, note

    def _check_identity(
        self, graph: NFG, build_identity: Callable[[NFG], _Identity]
    ) -> CheckOutcome:
        """Check `build_identity` on `graph`, modulo `PRIME` if the weights are real."""
        self._check_time_budget(self._closed_graph)
        graph = _convert_to_residues(graph)
        return self._compare_sides(*build_identity(graph), graph.tables.values.dtype == np.int64)

    def _sample_variables(self, max_count: int) -> dict[Hashable, int]:
        """Return the sizes, by name, of up to `max_count` random variables of up to 256 states."""
        graph = self._graph
        candidates = np.flatnonzero((graph.sizes > 0) & (graph.sizes <= 256))
        if not len(candidates):
            raise UndefinedError("the model has no variables of up to 256 states")
        indices = self._rng.permutation(candidates)[:max_count].tolist()
        return {graph.variables[index]: graph.sizes.item(index) for index in indices}

    def check_normal_form(self) -> CheckOutcome:
        return self._check_identity(self._graph, lambda graph: (normalise(graph), graph, 1))

    def check_holographic_transform(self) -> CheckOutcome:
        """Use U = [I  X], S = [[I  0], [Y  I]] and V = [I; -Y], with one extra coupling state."""
        triples = {}
        for name, size in self._sample_variables(8).items():
            s = np.eye(size + 1, dtype=np.int64)
            u, v = s[:-1].copy(), s[:, :-1].copy()
            u[:, -1], s[-1, :-1] = self._rng.integers(1, 4, (2, size))
            v[-1] = -s[-1, :-1]
            triples[name] = u, s, v

        def build_identity(graph: NFG) -> _Identity:
            return holographic(graph, triples, absorb=False).graph, graph, 1

        return self._check_identity(self._closed_graph, build_identity)

    def check_holant_theorem(self) -> CheckOutcome:
        """Check that transforming the half-edges of tapped variables transforms Z."""
        sizes = self._sample_variables(2)
        matrices = {name: self._rng.integers(1, 9, (size, 3)) for name, size in sizes.items()}

        def build_identity(graph: NFG) -> _Identity:
            tapped = algebra.tap(normalise(graph), *sizes)
            factors = [
                (tapped, range(len(sizes))),
                *((matrix, (axis, (axis,))) for axis, matrix in enumerate(matrices.values())),
            ]
            expected = NFG.from_factors(factors, [(axis,) for axis in range(len(sizes))])
            return holographic(tapped, half_edges=matrices).graph, expected(*sizes), 1

        return self._check_identity(self._closed_graph, build_identity)

    def check_fourier_duality(self) -> CheckOutcome:
        def build_identity(graph: NFG) -> _Identity:
            transformed, scale = dual(graph)
            return transformed, fourier_transform(graph), scale

        graph, sizes = self._graph, self._graph.sizes
        if np.isin(graph.kinds, [DENSE, EQUALITY]).all() and not graph.port_parameters.any():
            # These factors are valid over any group, and binary groups allow an exact check.
            is_power_of_two = (sizes > 2) & (sizes & (sizes - 1) == 0)
            groups = {
                graph.variables[x]: Alphabet.group(2) ** (sizes.item(x).bit_length() - 1)
                for x in np.flatnonzero(is_power_of_two)
            }
            graph = dataclasses.replace(graph, alphabets=graph.alphabets or groups)
        alphabets, alphabet_indices = index_alphabets(graph)
        if all(alphabets[index].is_binary for index in np.unique(alphabet_indices)):
            return self._check_identity(graph, build_identity)
        self._check_time_budget(self._closed_graph)
        return self._compare_sides(*build_identity(graph), is_modular=False)

    def check_macwilliams_identity(self) -> CheckOutcome:
        graph = self._graph
        if not len(graph.kinds) or (graph.kinds != PARITY).any() or (graph.sizes != 2).any():
            raise UndefinedError("the model is not the Tanner graph of a binary code")
        checks = np.zeros((len(graph.kinds), len(graph.sizes)), np.int64)
        np.add.at(checks, (get_port_factors(graph), graph.port_variables), 1)
        code = LinearCode(checks=checks % 2)
        trellises = codes.trellis(code), codes.trellis(code.dual())
        if (state_count := trellises[0].sizes.max()) > 1 << 20:
            raise TooLargeError(f"too wide: the trellis has {state_count:.2g} states")
        enumerator, dual_enumerator = (
            weight_enumerator(x, range(code.length), memory=self._memory) for x in trellises
        )
        holds = codes.macwilliams(enumerator, code.length) == dual_enumerator
        return holds, float(not holds), "exact"

    def _build_cost_graph(self) -> NFG:
        graph = dataclasses.replace(self._closed_graph, entries=self._graph.entries or "weights")
        return self._check_time_budget(as_costs(graph))

    def check_legendre_duality(self) -> CheckOutcome:
        graph = self._build_cost_graph()
        degrees = np.diff(graph.normal_form.starts)
        if (degree := degrees.max(initial=0)) > 10:
            raise TooLargeError(
                f"the conjugate of a vertex of degree {degree} is too large a table"
            )
        if (3.0**degrees).sum() > 1e7:
            raise TooLargeError("the conjugates of all vertices are too large")
        conjugates = self._check_time_budget(legendre_dual(graph, slopes=[-1, 0, 1]))
        cost, bound, gap = duality_gap(graph, slopes=[-1, 0, 1])
        magnitude = _bound_cost_magnitude(graph) + _bound_cost_magnitude(conjugates)
        note = f"with the slopes -1, 0 and 1, the gap is {gap:.6g}"
        return _check_inequality(bound, cost, magnitude, note)

    def check_reparameterisation_bound(self) -> CheckOutcome:
        graph = self._build_cost_graph()
        if np.diff(graph.starts)[graph.kinds != DENSE].max(initial=0) > 16:
            raise TooLargeError("a structured factor of degree over 16 is too large a table")
        result = reparameterisation_bound(graph, sweeps=5)
        graphs, bound = (graph, result.graph), result.bound
        cost, new_cost = (float(self._contract_to_scalar(x, MIN_SUM)) for x in graphs)
        note = f"the bound is {bound:.6g} after 5 sweeps, and the least cost {cost:.6g}"
        pairs = (result.history[0], bound), (bound, cost), (cost, new_cost), (new_cost, cost)
        magnitude = sum(map(_bound_cost_magnitude, graphs))
        outcomes = (_check_inequality(*pair, magnitude, note) for pair in pairs)
        return max(outcomes, key=lambda outcome: outcome[1])


def _convert_to_residues(graph: NFG) -> NFG:
    """Return `graph` with its weights modulo `PRIME`, or unreduced unless they are all real."""
    values = (graph := as_weights(graph)).tables.values
    entry_types = set(map(type, values)) if values.dtype == object else set()
    if values.dtype.kind == "c" or entry_types - {int, float, Fraction}:
        return graph
    graph.tables.raise_if_any(abs(values) == np.inf, "which is not a weight", graph.describe)
    distinct, inverse = np.unique(values, return_inverse=True)
    ratios = (value.as_integer_ratio() for value in distinct.tolist())
    residues = [
        numerator * pow(denominator, -1, PRIME) % PRIME for numerator, denominator in ratios
    ]
    return graph.with_values(np.array(residues, np.int64)[inverse])


def _bound_cost_magnitude(graph: NFG) -> float:
    """Return an upper bound on the sum of the absolute finite costs of one configuration."""
    values, starts, stops = graph.tables
    magnitudes = np.where(np.isfinite(values), abs(values), 0.0)
    return float(np.maximum.reduceat(magnitudes, starts[starts < stops]).sum())


def _check_inequality(lower: float, upper: float, magnitude: float, note: str) -> CheckOutcome:
    """Check `lower` <= `upper`, up to the rounding error of sums of the given `magnitude`."""
    error = 0.0 if lower <= upper else (lower - upper) / max(magnitude, lower - upper)
    return error <= COST_TOLERANCE, 1.0 if math.isnan(error) else error, note
