"""Expansion of linear codes whose trellis is too large into one factor for each parity check."""

import numpy as np

from nfg.model.algebra import GraphBuilder
from nfg.model.factors import Parity
from nfg.model.graph import NFG
from nfg.model.linear import LinearCode

MAX_TRELLIS_STATES = 1 << 12
"""A code remains one factor if it or its dual has at most this many codewords."""


def expand_large_codes(graph: NFG) -> NFG:
    """Return `graph` with each code above `MAX_TRELLIS_STATES` replaced by its check factors."""
    large_codes = {
        index: code
        for index, code in graph.rules.items()
        if isinstance(code, LinearCode)
        and set(code.ports) == {1}
        and len(code.matrix) > 1
        and code.field.size ** min(code.dimension, code.length - code.dimension)
        > MAX_TRELLIS_STATES
    }
    if not large_codes:
        return graph
    builder = GraphBuilder()
    builder.include_graph(graph)
    for index, code in large_codes.items():
        scope, builder.factors[index] = builder.factors[index][1], (Parity(1), ())
        builder.factors += [
            (check, [scope[symbol] for symbol in symbols])
            for check, symbols in build_check_factors(code)
        ]
    return builder.build_graph(graph.external)


def build_check_factors(code: LinearCode) -> list[tuple[Parity | LinearCode, list[int]]]:
    """Return a factor for each row of `code.checks`, on the indices of its nonzero columns."""
    factors: list[tuple[Parity | LinearCode, list[int]]] = []
    parity = Parity(code.field)
    for row in code.checks:
        symbols = np.flatnonzero(row)
        is_parity = row.max(initial=0) <= 1
        check = parity if is_parity else LinearCode(checks=[row[symbols]], field=code.field)
        factors.append((check, symbols.tolist()))
    return factors
