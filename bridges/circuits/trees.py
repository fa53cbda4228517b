"""A structured-decomposable circuit as a tree of sparse cores.

The tree has the shape of the vtree. The states of an edge are the circuit's nodes of that scope,
and a core's entry (a, l, r) is the total weight of the paths through sums from a to the product
of l and r.
"""

import itertools
from fractions import Fraction

import numpy as np

from bridges.circuits.terms import build_terms
from bridges.internals import ONE, DeterminismTest, FloatFormat, ObjectFormat, SparseTerms
from circuits import Circuit
from circuits.scopes import Scopes, compute_complete_scopes
from circuits.vtrees import Vtree, binarize_along_vtree, find_vtree_bounded
from nfg.model.algebra import Factors
from nfg.model.names import NameGenerator
from nfg.runtime.arrays import Ints
from nfg.sparse import Sparse

MAX_GROWTH_RATIO = 20
"""The limit on core entries per edge of the circuit, beyond the first million."""
MAX_FLOAT_PARTS = 8
MAX_EXPANSION_PASSES = 64


def build_cores(circuit: Circuit, is_deterministic: DeterminismTest) -> Factors | None:
    """Return the cores of a network `circuit`, children first.

    Return None if it has no vtree, or its paths are too many or have weights out of range.
    """
    if not compute_complete_scopes(circuit) or not isinstance(find_vtree_bounded(circuit), Vtree):
        return None
    circuit = binarize_along_vtree(circuit)
    leaf_count, root = len(circuit.leaf_variables), len(circuit.kinds)
    edges = build_terms(circuit, np.arange(root) + 1)
    if may_cancel := circuit.weights.dtype == float and (circuit.weights < 0).any():
        edges = edges._replace(weights=ObjectFormat(_to_rational).convert_array(edges.weights))
    try:
        with np.errstate(all="raise"):
            terms = _expand_paths(edges, leaf_count, root)
            terms = (
                _split_into_floats(terms.collect_like_terms()) if terms and may_cancel else terms
            )
    except (FloatingPointError, OverflowError):
        return None
    if terms is None or not leaf_count or not (scopes := compute_complete_scopes(circuit)):
        return None
    return _group_into_cores(circuit, terms, scopes, is_deterministic)


def _group_into_cores(
    circuit: Circuit, terms: SparseTerms, scopes: Scopes, is_deterministic: DeterminismTest
) -> Factors:
    """Return a core for the `terms` of each scope."""
    leaf_count, is_product = len(circuit.leaf_variables), terms.right != ONE
    leaf_factors = np.unique(np.append(terms.left[is_product], terms.right[is_product]))
    leaf_factors = leaf_factors[leaf_factors <= leaf_count]  # A leaf factor is also a state.
    copies = SparseTerms(
        leaf_factors,
        leaf_factors,
        0 * leaf_factors,
        np.ones_like(leaf_factors, terms.weights.dtype),
    )
    terms = SparseTerms.from_parts([copies, terms])
    node_scopes = np.append(-1, scopes.scope_ids)
    last_nodes = np.zeros(len(scopes.keys), np.int64)
    np.maximum.at(last_nodes, node_scopes[terms.targets], terms.targets)
    terms = terms.select_terms(last_nodes[node_scopes[terms.targets]].argsort(kind="stable"))
    is_node_start = np.diff(terms.targets, prepend=-1) != 0
    is_scope_start = np.diff(node_scopes[terms.targets], prepend=-1) != 0
    states = np.zeros(len(node_scopes), np.int64)
    states[terms.targets] = is_node_start.cumsum() - np.maximum.accumulate(
        is_scope_start * is_node_start.cumsum()
    )
    widths = np.bincount(
        node_scopes[terms.targets[is_node_start]], minlength=len(last_nodes)
    ).tolist()
    left, right = np.where(
        node_scopes[terms.left] > node_scopes[terms.right], terms[1:3], terms[2:0:-1]
    )
    is_leaf = terms.right == ONE
    left_states = states[left]
    left_states[is_leaf] = left[is_leaf] - 1 - circuit.first_leaves[node_scopes[left[is_leaf]]]
    indices = np.array([states[terms.targets], left_states, states[right]])

    create_name, factors = NameGenerator(circuit.variables), Factors()
    bonds = {
        scope: create_name("nodes") for scope in node_scopes[terms.targets[is_scope_start]].tolist()
    }
    for start, stop in itertools.pairwise(
        [*np.flatnonzero(is_scope_start).tolist(), len(is_scope_start)]
    ):
        scope, *child_scopes = node_scopes[
            [terms.targets[start], left[start], right[start]]
        ].tolist()
        axes = [
            (bonds[x], widths[x]) for x in ([scope] if is_leaf[start] else [scope, *child_scopes])
        ]
        if is_leaf[start]:
            axes.append((circuit.variables[scope], circuit.sizes.item(scope)))
        first_axis = int(
            stop == len(is_scope_start)
        )  # The edge above the root has one state, and is omitted.
        names, shape = zip(*axes[first_axis:], strict=True)
        entries = indices[first_axis : len(axes), start:stop], terms.weights[start:stop]
        core = Sparse.core(*entries, shape, len(shape) - is_leaf.item(start), is_deterministic)
        factors.append((core, names))
    return factors


def _to_rational(weight: float) -> int | Fraction:
    return int(weight) if weight.is_integer() else Fraction(weight)


def _split_into_floats(terms: SparseTerms) -> SparseTerms | None:
    """Round rational weights. If any is negative, split each into floats that sum to it exactly."""
    parts, is_signed = [], (terms.weights < 0).any()
    for _ in range(MAX_FLOAT_PARTS):
        parts.append(terms._replace(weights=FloatFormat().convert_array(terms.weights)))
        if not is_signed:
            return parts[0]
        remainder = terms.weights - ObjectFormat(_to_rational).convert_array(parts[-1].weights)
        if not len(
            (terms := terms._replace(weights=remainder).select_terms(remainder != 0)).targets
        ):
            return SparseTerms.from_parts(parts).sort_by_target()
    return None


def _expand_paths(terms: SparseTerms, leaf_count: int, root: int) -> SparseTerms | None:
    """Substitute sums until no constant remains and every linear term reads a leaf."""
    outputs: Ints = np.array([root])
    max_term_count = MAX_GROWTH_RATIO * len(terms.targets) + 10**6
    for _ in range(MAX_EXPANSION_PASSES):
        terms = terms.remove_aliases(outputs).inline_single_uses(outputs).remove_dead_nodes(outputs)
        term_counts = np.bincount(terms.targets, minlength=root + 1)
        is_sum_edge = (terms.right == ONE) & (terms.left > leaf_count)
        if not term_counts[leaf_count + 1 :][
            terms.count_uses(outputs)[leaf_count + 1 : root + 1] > 0
        ].all():
            return None  # An empty sum is used.
        if not is_sum_edge.any() and terms.left.all():
            return terms
        if term_counts[terms.left[is_sum_edge]].sum() > max_term_count:
            return None
        terms = terms.expand_terms(is_sum_edge).collect_like_terms()
    return None
