"""The choice of an algorithm for a contraction, by its semiring and the type of its entries."""

from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from nfg.errors import InputError
from nfg.execution.contraction import Contraction
from nfg.execution.exact.integers import contract_fractions, contract_integers, contract_modulo
from nfg.execution.forward import contract_floats, contract_objects
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.polynomial import Polynomial
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import (
    BOOLEAN,
    LOG,
    MAX_PRODUCT,
    MIN_COUNT,
    POLYNOMIAL,
    SUM_PRODUCT,
    Semiring,
)
from nfg.numeric.tables import FLOAT_DTYPES, Tables
from nfg.runtime.arrays import MAX_AXES, make_filled_array

if TYPE_CHECKING:
    from nfg.execution.ranking.ties import CostSource


def evaluate_contraction(
    contraction: Contraction, tables: Tables, semiring: Semiring, source: "CostSource | None" = None
) -> ContractionResult:
    """Return the value of `contraction` on `tables`, which have passed `check_semiring`.

    If the tables were converted from other entries, the min-count semiring decides ties by those
    entries, which `source` gives.
    """
    values, shape = tables.values, contraction.shape
    if len(shape) > MAX_AXES:
        raise InputError(f"the result has {len(shape)} axes, and NumPy allows {MAX_AXES}")
    if contraction.is_empty:
        is_numeric = isinstance(semiring.zero, int | float)
        dtype = np.result_type(values, semiring.zero) if is_numeric else object
        return make_filled_array(shape, semiring.zero, bool if semiring is BOOLEAN else dtype)[()]
    if semiring.entries is None:
        return contract_objects(contraction, tables, semiring)
    if semiring is BOOLEAN:
        support = tables._replace(values=(values != 0).astype(np.float64))
        return contract_floats(contraction, support, MAX_PRODUCT) != 0
    if semiring is MIN_COUNT:
        from nfg.execution.ranking.ties import contract_optima

        return contract_optima(contraction, tables, source)
    if semiring.modulus:
        return contract_modulo(contraction, tables, semiring)
    is_polynomial = semiring.name == POLYNOMIAL.name
    if not is_polynomial and (values.dtype in FLOAT_DTYPES or semiring is LOG):
        return contract_floats(contraction, tables, semiring)

    entry_types = set(map(type, values)) if values.dtype == object else {int}
    if is_polynomial or Polynomial in entry_types:
        from nfg.execution.exact.polynomials import contract_polynomials

        return contract_polynomials(contraction, tables, semiring if is_polynomial else POLYNOMIAL)
    if entry_types <= {int, bool}:
        return contract_integers(contraction, tables, semiring)
    if semiring is SUM_PRODUCT and entry_types <= {int, bool, Fraction}:
        return contract_fractions(contraction, tables)
    inexact_types = entry_types - {int, bool, Fraction}
    if semiring.scales and inexact_types and inexact_types <= {float, complex}:
        floats = Scaled.of(values).narrow()  # Floats among exact numbers make the result a float.
        values = values if isinstance(floats, Scaled) else floats
        return contract_floats(contraction, tables._replace(values=values), semiring)
    return contract_objects(contraction, tables, semiring)
