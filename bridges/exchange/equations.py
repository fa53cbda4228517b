"""Equations of opt_einsum, and contraction trees of cotengra."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import opt_einsum
from numpy.typing import ArrayLike

import nfg
from bridges.exchange.operands import MIN_LOG_WEIGHT, Operands
from bridges.internals import get_plan_structure
from nfg import NFG, InputError, Plan, RangeError
from nfg.inference.dispatch import get_inlined_graph
from nfg.inference.prepared import Model, Prepared, get_lowered_network
from nfg.numeric.tables import as_arrays
from nfg.runtime.arrays import Array

if TYPE_CHECKING:
    from cotengra import ContractionTree


class EinsumArguments(NamedTuple):
    """The arguments of `opt_einsum.contract(equation, *arrays)`."""

    equation: str
    arrays: list[Array]


def from_einsum(equation: str, *arrays: ArrayLike) -> NFG:
    """Convert an einsum expression to a graph.

    Args:
        equation: Subscripts as for `numpy.einsum`, such as "ij,j->i".
        *arrays: The operands.

    Returns:
        A graph whose factor k is operand k, so `nfg.prepare` accepts a path of the expression.

    Raises:
        InputError: `equation` is invalid, or does not match the shapes of `arrays`.

    Examples:
        >>> graph = from_einsum("ij,j", [[1, 2], [3, 4]], [1, 10])
        >>> graph, nfg.contract(graph)
        (<NFG: 2 vertices, 1 edges, half-edges ('i',)>, array([21, 43]))
    """
    if not isinstance(equation, str):
        raise InputError(
            f"equation must be a string such as 'ij,j->i', got {type(equation).__name__}"
        )
    tables = as_arrays(arrays, "operand {}".format)
    try:
        inputs, output, _ = opt_einsum.parser.parse_einsum_input([equation, *tables])
    except (ValueError, IndexError) as error:
        raise InputError(f"the equation does not fit its {len(tables)} operands: {error}") from None
    factors = list(zip(tables, inputs.split(","), strict=True))
    full_labels = {
        x for table, term in factors for x, n in zip(term, table.shape, strict=False) if n != 1
    }
    return NFG.from_factors(
        [_squeeze_broadcast_axes(table, term, full_labels) for table, term in factors], output
    )


def _squeeze_broadcast_axes(table: Array, term: str, full_labels: set[str]) -> tuple[Array, str]:
    """Remove the axes of `table` that have size 1 and a label in `full_labels`."""
    if table.ndim != len(term):
        return table, term  # NFG.from_factors raises InputError.
    axes = [
        index
        for index, label in enumerate(term)
        if table.shape[index] == 1 and label in full_labels
    ]
    return table.squeeze(tuple(axes)), "".join(
        x for index, x in enumerate(term) if index not in axes
    )


def to_einsum(graph: Model) -> EinsumArguments:
    """Convert a graph to an einsum expression whose value is Z, with the half-edges in order.

    Args:
        graph: A graph or a prepared graph. A prepared graph gives the operands of its plan, without
            the states and the axes that pruning removed.

    Returns:
        The pair `(equation, arrays)`. The graph's tables come first, as float weights, and then
        small tables for its structured factors.

    Raises:
        InputError: `graph` is not a graph, or has symbolic entries.
        RangeError: The weights exceed the range of `float64`.

    Examples:
        >>> equation, arrays = to_einsum(NFG.from_factors([([[1, 2], [3, 4]], "xy")], "y"))
        >>> equation, opt_einsum.contract(equation, *arrays)
        ('ab->b', array([4., 6.]))
    """
    model, graph, lowered = graph, get_inlined_graph(graph), None
    if isinstance(model, Prepared):
        lowered = get_lowered_network(model)
    operands, output = Operands.from_graph(graph, lowered), dict[int, None]()
    for variable in graph.external_variables.tolist():
        label = operands.labels[variable]
        output[operands.add_copy(label) if label in output else label] = None
    arrays = operands.arrays
    if log_scale_per_array := operands.log_scale / len(arrays):
        if abs(log_scale_per_array) > -MIN_LOG_WEIGHT / 2:
            raise RangeError(
                f"the weights have the scale exp({operands.log_scale:.6g}), which arrays of "
                "float64 cannot hold; to_quimb keeps it as an exponent"
            )
        arrays = [np.asarray(array * math.exp(log_scale_per_array)) for array in arrays]
    *terms, result = ("".join(map(opt_einsum.get_symbol, x)) for x in [*operands.inputs, output])
    return EinsumArguments(f"{','.join(terms)}->{result}", arrays)


def from_cotengra(tree: "ContractionTree") -> Plan:
    """Convert a cotengra contraction tree to a plan.

    Args:
        tree: A `cotengra.ContractionTree`. Its sliced indices are ignored.

    Returns:
        A plan with the contraction order of `tree`.

    Raises:
        InputError: `tree` has another type, or projects an index onto one value.

    Examples:
        >>> plan = nfg.plan(["ij", "jk", "k"], "i", dict.fromkeys("ijk", 100))
        >>> from_cotengra(to_cotengra(plan)).operations == plan.operations
        True
    """
    import cotengra

    if not isinstance(tree, cotengra.ContractionTree):
        raise InputError(f"tree must be a cotengra ContractionTree, got {type(tree).__name__}")
    for label, info in tree.sliced_inds.items():
        if info.project is not None:
            raise InputError(
                f"the tree projects the index {label!r} onto the value {info.project}, but a plan "
                f"takes all its values; call tree.restore_ind({label!r}), and multiply an operand "
                "by a one-hot vector on that index"
            )
    return nfg.plan(tree.inputs, tree.output, tree.size_dict, optimize=tree)


def to_cotengra(plan: Plan | Model) -> "ContractionTree":
    """Convert a plan to a cotengra contraction tree.

    Args:
        plan: A plan, or a graph or a prepared graph, whose inputs are the arrays of `to_einsum`.

    Returns:
        A tree with the inputs, axes and sliced labels of the plan. Its labels are letters.

    Raises:
        InputError: `plan` is neither a plan nor a graph, or has symbolic entries.
        RangeError: The weights of a graph exceed the range of `float64`.

    Examples:
        >>> to_cotengra(nfg.plan(["ij", "jk", "k"], "i", dict.fromkeys("ijk", 100))).total_flops()
        20000
    """
    import cotengra

    if isinstance(plan, Plan):
        network, get_symbol = get_plan_structure(plan).network, opt_einsum.get_symbol
        inputs = [tuple(map(get_symbol, labels)) for labels in network.list_tensor_labels()]
        sizes = {get_symbol(label): network.sizes.item(label) for label in network.labels.tolist()}
        output = tuple(x for x in map(get_symbol, network.output.tolist()) if x in sizes)
    else:
        equation, arrays = to_einsum(plan)
        inputs, output = cotengra.utils.eq_to_inputs_output(equation)
        sizes = cotengra.utils.shapes_inputs_to_size_dict([x.shape for x in arrays], inputs)
        if not isinstance(plan, Prepared):
            return to_cotengra(nfg.plan(inputs, output, sizes))
        plan = plan.plan
    tree = cotengra.ContractionTree.from_path(inputs, output, sizes, ssa_path=plan.ssa_path)
    for label in get_plan_structure(plan).sliced_labels.tolist():
        if (letter := opt_einsum.get_symbol(label)) in sizes:
            tree.remove_ind_(letter)
    return tree
