"""Two distributions on the same variables: their product, expectations and divergence."""

import dataclasses
import math
from collections.abc import Callable, Hashable

import numpy as np

from nfg.engines.circuit.entropy import COMPLEX_STEP, encode_logarithms
from nfg.engines.results import convert_to_scaled
from nfg.engines.selection import get_compiled_graph
from nfg.errors import ImpossibleEvidenceError, InputError, SignedWeightsError
from nfg.execution.sparse.formats import FloatFormat
from nfg.inference.dispatch import get_inlined_graph
from nfg.inference.marginals import entropy
from nfg.inference.partition import contract, log_partition
from nfg.inference.prepared import Model, get_graph
from nfg.lowering.factors.sparse import is_nonnegative
from nfg.lowering.histograms import has_density_bins, parse_bins
from nfg.lowering.subgraphs import SubgraphInliner, as_factors
from nfg.model.algebra import GraphBuilder, inline_counted_boxes, tap
from nfg.model.conversion import convert_entries, unify_entries
from nfg.model.factors import select_implicit_factors
from nfg.model.graph import NFG, sum_over_half_edges
from nfg.model.names import NameGenerator
from nfg.model.untransformed import keep_untransformed
from nfg.model.visibility import find_shared_variables
from nfg.model.visible_graph import get_visible_graph
from nfg.numeric.scaled import Scaled
from nfg.runtime.arrays import Array


@keep_untransformed
def product(first: Model, second: Model) -> NFG:
    """Return the graph whose weight is the product of two graphs' weights at equal variables.

    Unlike `first * second`, it leaves the half-edges open. Two circuits that follow one vtree have
    a product of at most the product of their sizes.

    Args:
        first: A graph. If both graphs have half-edges, their inner variables are private.
        second: Another graph. Its variables are matched with those of `first` by name.

    Returns:
        A graph with the half-edges of both.

    Raises:
        InputError: If an argument is not a graph, or a shared variable differs in its states.

    Examples:
        >>> coin = NFG.from_factors([([1, 3], "a")], "a")
        >>> nfg.contract(nfg.sparse.product(coin, coin))
        array([1, 9])
    """
    return _multiply_graphs([get_graph(first), get_graph(second)])


def _multiply_graphs(graphs: list[NFG], *, is_pointwise: bool = False) -> NFG:
    """Return the product of two graphs.

    Args:
        is_pointwise: Whether to multiply the weights at each configuration of the visible
            variables. Otherwise boxes stay private, and histograms multiply as densities.
    """
    shared = find_shared_variables(*graphs, include_boxed=is_pointwise)
    used_names = {*graphs[0].external, *graphs[1].external}
    graphs = unify_entries(inline_counted_boxes(graphs))
    builder = GraphBuilder()
    generate_name = NameGenerator([*graphs[0].variables, *graphs[1].variables])
    for graph in graphs:
        clashes = (graph.numbers.keys() - shared - set(graph.external)) & used_names
        builder.include_graph(graph, {x: generate_name(x) for x in graph.variables if x in clashes})
        used_names.update(graph.variables)
    for name in () if is_pointwise else graphs[0].states:  # Each mass includes its bin's width.
        if name in shared and all(has_density_bins(x.states.get(name, ())) for x in graphs):
            widths = np.array([high - low for low, high in parse_bins(graphs[0].states[name])])
            vector = NFG.from_factors([(1 / widths, [name])], entries="weights")
            builder.factors += convert_entries(vector, graphs[0].entries).factors
    return builder.build_graph(dict.fromkeys(graphs[0].external + graphs[1].external))


def expectation(graph: Model, function: Model) -> float | complex | Scaled:
    """Return the mean of the weight of `function`, under the normalized weights of `graph`.

    Args:
        graph: The distribution.
        function: A graph whose weights may be signed. `graph` must share all its half-edges.

    Returns:
        The mean, as a `Scaled` if it is outside the range of float64.

    Raises:
        InputError: If `function` has a half-edge that `graph` does not share.
        ImpossibleEvidenceError: If the weights of `graph` sum to 0.
        TooLargeError: If the product of the two exceeds the memory limit or the time limit.

    Examples:
        >>> coin, prize = (NFG.from_factors([(table, "a")]) for table in ([1, 3], [-4, 8]))
        >>> nfg.sparse.expectation(coin, prize)
        5.0
    """
    graph, function = get_graph(graph), get_graph(function)
    for name in set(function.external) - find_shared_variables(graph, function):
        raise InputError(f"the function has the variable {name!r}, and the graph does not share it")
    total, z = _compute_total(product(graph, function)), _compute_total(graph)
    if not z.mantissa:
        raise ImpossibleEvidenceError("the graph's weights add up to 0")
    mean = Scaled.of(total.mantissa / z.mantissa, total.exponent - z.exponent).narrow()
    return mean if isinstance(mean, Scaled) else mean.item()


def kl_divergence(first: Model, second: Model) -> float:
    """Return the Kullback-Leibler divergence KL(`first` || `second`), in nats.

    Both are normalized over the variables that they share, as in `product`, and private variables
    are summed. A graph with private variables must be small, and so must a circuit that is not
    deterministic.

    Args:
        first: The distribution that the expectation is taken under.
        second: The distribution that it is compared with.

    Returns:
        The divergence, which is infinite if `second` is 0 where `first` is not.

    Raises:
        InputError: If only one of the graphs has some variable that is not private.
        SignedWeightsError: If a weight is negative or complex.
        ImpossibleEvidenceError: If the weights of `first` sum to 0.
        TooLargeError: If a graph needs a table of all its configurations, and that is too large.

    Examples:
        >>> fair, biased = (NFG.from_factors([(weights, "a")]) for weights in ([1, 1], [1, 3]))
        >>> round(nfg.sparse.kl_divergence(fair, biased), 6)  # ln(4 / 3) / 2
        0.143841
    """
    graphs = [_inline_boxes(get_graph(model)) for model in (first, second)]
    shared = find_shared_variables(*graphs, include_boxed=True)
    for graph in graphs:
        for name in set(graph.external or get_visible_graph(graph).variables) - shared:
            raise InputError(f"only one of the two graphs has the variable {name!r}")
    p, q = (_convert_to_single_terms(graph, shared) for graph in graphs)
    p_entropy = entropy(p)
    supports = [_map_weights(graph, lambda x: 1 * (x != 0).astype(object)) for graph in (p, q)]
    intersection = _multiply_graphs(supports, is_pointwise=True)
    if contract(sum_over_half_edges(intersection)) != contract(supports[0]):
        return math.inf
    log_q = _map_weights(q, lambda x: encode_logarithms(FloatFormat().convert_array(x)))
    z = complex(_compute_total(_multiply_graphs([p, log_q], is_pointwise=True)).mantissa)
    return max(float(log_partition(q) - z.imag / z.real / COMPLEX_STEP - p_entropy), 0.0)


def _compute_total(graph: NFG) -> Scaled:
    return convert_to_scaled(contract(sum_over_half_edges(graph)))


def _inline_boxes(graph: NFG) -> NFG:
    inliner = SubgraphInliner(graph, tabulate_repeated=False, contract_graph=contract)
    return inliner.inline_graph(graph)


def _convert_to_single_terms(graph: NFG, variables: set[Hashable]) -> NFG:
    """Return a closed graph on `variables`, in which each weight is a product of stored weights."""
    if len(variables) < len(get_visible_graph(graph).sizes):
        graph = tap(sum_over_half_edges(graph), *(x for x in graph.variables if x in variables))
        builder = GraphBuilder()
        for name in graph.external:
            builder.declare_variable(graph, name, name)
        builder.factors = as_factors(contract(graph), graph.external)
        graph = builder.build_graph(())
    elif (compiled := get_compiled_graph(graph)) is None:
        graph = convert_entries(get_inlined_graph(graph), "weights")
    elif not compiled.is_selective:
        graph = compiled.build_table_graph(may_round=True)
    if not is_nonnegative(graph.tables.values):
        raise SignedWeightsError("probabilities need real weights that are not negative")
    return sum_over_half_edges(graph)


def _map_weights(graph: NFG, function: Callable[[Array], Array]) -> NFG:
    """Return `graph` with `function` applied to its tables and to the weights of its terms."""
    replacements = {
        index: factor.replace_weights(function(factor.weights))
        for index, factor in select_implicit_factors(graph.rules).items()
        if factor.has_term_weights
    }
    mapped = graph.with_values(function(graph.tables.values))
    return dataclasses.replace(mapped, rules={**graph.rules, **replacements})
