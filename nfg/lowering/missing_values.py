"""Detection of state names that pandas may have parsed as missing values."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import ArrayLike

from nfg.errors import InputError
from nfg.lowering.states import MISSING_MARKERS, UNOBSERVED, get_resolver
from nfg.model.graph import NFG
from nfg.runtime.arrays import Ints

PANDAS_NA_STRINGS = frozenset(
    ["", "NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "#N/A N/A", "NULL", "null", "None"]
    + [sign + text for sign in ("", "-") for text in ("NaN", "nan", "1.#IND", "1.#QNAN")]
)
"""The strings that `pandas.read_csv` converts to NaN by default."""


def check_pandas_column(
    graph: NFG, variable: Hashable, states: Ints, is_missing: ArrayLike
) -> None:
    """Raise `InputError` if a missing value in a pandas column could be a state of `variable`.

    That is the case if a state has a name in `PANDAS_NA_STRINGS` and is not among `states`.

    Args:
        graph: The graph that has `variable`.
        variable: The variable of the column.
        states: The resolved state of each row.
        is_missing: Whether pandas holds a missing value in each row.
    """
    if not np.any(is_missing):
        return
    for state, name in enumerate(graph.states.get(variable, ())):
        if name in PANDAS_NA_STRINGS and state not in states:
            marker = _find_missing_marker(graph, variable)
            raise InputError(
                f"NaN is ambiguous for variable {variable!r}: it could be unobserved, or the state "
                f"{name!r}, which pandas reads as NaN by default; read the file with "
                f"keep_default_na=False, or replace the column by column.astype(object)"
                f".fillna({name!r}) for the state or .fillna({marker!r}) for unobserved"
            )


def _find_missing_marker(graph: NFG, variable: Hashable) -> str | None:
    """Return a string that means unobserved in a column of `variable`."""
    resolver = get_resolver(graph, variable)
    return next((x for x in MISSING_MARKERS if resolver.resolve_column([x])[0] == UNOBSERVED), None)
