"""The names that `bridges` uses from the inner layers of `nfg`, which no other module may import.

Each name is imported on first use, so reading a file does not load the engines.
"""

# mypy: implicit-reexport
# ruff: noqa: F401

import ast
import functools
import importlib
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nfg.engines.circuit.array_api import DifferentiableCircuit
    from nfg.engines.circuit.compiled import CompiledGraph, reshape_result
    from nfg.engines.results import convert_to_scaled
    from nfg.engines.selection import get_compiled_graph
    from nfg.execution.plan import get_plan_structure
    from nfg.execution.sparse.formats import FloatFormat, ObjectFormat
    from nfg.ir.sparse_program import ONE, SparseProgram, SparseTerms
    from nfg.lowering.dense import LoweredNetwork
    from nfg.lowering.entries import (
        EntryConverter,
        convert_to_float64,
        convert_to_real_weights,
        convert_to_semiring,
        exponentiate_values,
    )
    from nfg.lowering.evidence import (
        Evidence,
        EvidenceLike,
        get_variable_index,
        get_variable_indices,
    )
    from nfg.lowering.expansion import expand_structured_factors
    from nfg.lowering.factors.sparse import is_nonnegative, validate_weights
    from nfg.lowering.flattening import flatten_graph, flatten_implicit_factors
    from nfg.lowering.histograms import DensityBin, has_density_bins, make_density_bins, parse_bins
    from nfg.lowering.name_lookup import NameLookup, normalize_text
    from nfg.lowering.operands import find_unused_labels
    from nfg.lowering.sparse import compile_graph
    from nfg.lowering.states import (
        MISSING_MARKERS,
        NUMBER_MEANINGS,
        NUMBERS_OPTION,
        UNOBSERVED,
        NumberMeaning,
        find_ambiguous_variables,
        get_resolver,
    )
    from nfg.lowering.subgraphs import SubgraphInliner, as_factors
    from nfg.model.factors import ALWAYS_DETERMINISTIC, NEVER_DETERMINISTIC, DeterminismTest
else:

    def __getattr__(name: str) -> object:
        if (module_name := _list_imports().get(name)) is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(module_name), name)


@functools.cache
def _list_imports() -> dict[str, str]:
    """Return the module of each name in the `TYPE_CHECKING` block above."""
    module = ast.parse(Path(__file__).read_bytes())
    block = next(node for node in module.body if isinstance(node, ast.If))
    imports = [node for node in block.body if isinstance(node, ast.ImportFrom)]
    return {alias.name: str(node.module) for node in imports for alias in node.names}
