"""The labels of factors."""

import functools
from collections.abc import Mapping

import numpy as np

from bridges.drawing.text import Formula, add_accent, format_symbol
from nfg import NFG, InputError, contract, diagrams
from nfg.model.building import FactorLike
from nfg.model.factors import CODE, Clause, Factor, Sum
from nfg.runtime.arrays import Array

EPSILON = Formula(r"\varepsilon")


class FactorLabeler:
    """Chooses the label of each factor.

    The default label is f with the factor index as a subscript. In an equation the indices of
    different graphs would collide, so each distinct table gets a subscript instead.
    """

    def __init__(self, tables: Mapping[str, FactorLike], is_equation: bool) -> None:
        self._is_equation = is_equation
        self._labeled = [(label, _convert_table(label, table)) for label, table in tables.items()]
        self._explicit_count = len(self._labeled)

    def assign_label(self, graph: NFG, factor_index: int) -> str:
        """Return the label of the factor of `graph` with `factor_index`."""
        factor = graph.vertex(factor_index).factor
        for label, labeled_factor in self._labeled:
            if _is_same_factor(labeled_factor, factor):
                return format_symbol(label)
        if isinstance(factor, np.ndarray) and (standard_label := _find_standard_label(factor)):
            return standard_label
        if isinstance(factor, Clause):
            return Formula(r"\vee")
        letter = "C" if graph.kinds[factor_index] == CODE else "f"
        if isinstance(factor, Sum):
            letter = "Z" if len(factor.terms) == 1 else r"\Sigma"
        if not self._is_equation:
            return Formula(f"{letter}_{{{factor_index}}}")
        label = Formula(f"{letter}_{{{len(self._labeled) - self._explicit_count}}}")
        self._labeled.append((label, factor))
        return label


def format_dual_label(label: str, is_code: bool) -> str:
    """Return the label of the Fourier transform of the factor with `label`."""
    accented = add_accent(label, "hat")
    if accented and is_code:
        return Formula(rf"{{{label}}}^{{\perp}}" if "^" in label else rf"{label}^{{\perp}}")
    return accented or (f"FT {label}" if label else "")


def _convert_table(label: str, table: FactorLike) -> Factor:
    graph = diagrams.vertex(table)
    if len(graph.kinds) != 1:
        raise InputError(
            f"tables[{label!r}] must be an array or a graph with one factor, got {graph!r}"
        )
    return graph.vertex(0).factor


def _is_same_factor(first: Factor, second: Factor) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return False
    return getattr(first, "terms", first) == getattr(second, "terms", second)


def _find_standard_label(table: Array) -> str | None:
    """Return epsilon for the Levi-Civita symbol, and u for a `table` of the symbols u0, u1, ..."""
    is_candidate = 2 <= table.ndim <= 4 and table.shape == (table.ndim,) * table.ndim
    if is_candidate and np.array_equal(table, _tabulate_levi_civita(table.ndim)):
        return EPSILON
    if table.dtype == object and all(getattr(x, "is_Symbol", False) for x in table.flat):
        prefixes = {str(x).rstrip("_0123456789") for x in table.flat}
        return format_symbol(prefixes.pop()) if len(prefixes) == 1 else None
    return None


@functools.cache
def _tabulate_levi_civita(dimension: int) -> Array:
    return np.asarray(contract(diagrams.levi_civita(dimension)))
