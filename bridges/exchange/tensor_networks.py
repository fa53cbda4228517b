"""Conversion to and from quimb tensor networks."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence, Sized
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from bridges.exchange.operands import Operands, make_unique_strings
from bridges.internals import as_factors
from nfg import NFG, InputError, RangeError, Scaled
from nfg.inference.dispatch import get_inlined_graph
from nfg.inference.prepared import Model
from nfg.model.algebra import Factors
from nfg.model.names import NameGenerator
from nfg.numeric.array_namespace import NUMPY, ArrayNamespace
from nfg.runtime.arrays import DeviceArray

if TYPE_CHECKING:
    from quimb.tensor import Tensor, TensorNetwork

type SymmrayArray = Any
"""An array of symmray, which is optional and is never imported."""

MAX_EXPONENT = 1e8


@dataclass(frozen=True, eq=False, repr=False)
class TaggedGraph(NFG):
    """A graph that stores the quimb tags of its leading factors."""

    tags: tuple[tuple[str, ...], ...] = ()


def from_quimb(
    network: "TensorNetwork | Tensor", external: Iterable[Hashable] | None = None
) -> TaggedGraph:
    """Convert a quimb tensor network to a graph, keeping its exponent and its tags.

    Args:
        network: A tensor network or a tensor. An index may be on any number of tensors. Abelian
            symmray arrays become dense, with the states of an index sorted by charge.
        external: The half-edges. The default is the indices that occur once, in site order if the
            network has sites (so qubit 0 is the first axis), and otherwise in order of appearance.

    Returns:
        A graph whose factor k is the k-th tensor.

    Raises:
        InputError: `network` has another type, or contains a fermionic array.
        RangeError: The magnitude of the exponent exceeds 1e8.

    Examples:
        >>> import quimb.tensor as qtn
        >>> circuit = qtn.Circuit(2)
        >>> circuit.x(1)
        >>> abs(nfg.contract(from_quimb(circuit.psi))).round()
        array([[0., 1.],
               [0., 0.]])
    """
    import quimb.tensor as quimb

    if isinstance(network, quimb.Tensor):
        network = quimb.TensorNetwork([network])
    if not isinstance(network, quimb.TensorNetwork):
        raise InputError(f"network must be a quimb TensorNetwork, got {type(network).__name__}")
    graph = NFG.from_factors(
        [*_convert_tensors(network), *_convert_exponent(network.exponent)],
        _list_outer_indices(network) if external is None else external,
    )
    tags = tuple(tuple(tensor.tags) for tensor in network)
    return TaggedGraph(**{x.name: getattr(graph, x.name) for x in fields(NFG) if x.init}, tags=tags)


def _convert_tensors(network: "TensorNetwork") -> Factors:
    """Return dense tables. PyTorch, JAX and CuPy arrays keep their type and gradients."""
    from autoray import infer_backend, to_numpy

    factors: Factors = []
    charges: dict[Hashable, dict[Hashable, int]] = defaultdict(dict)
    block_sparse = {}
    for tensor_index, tensor in enumerate(network):
        array = tensor.data
        if infer_backend(array) == "symmray":
            block_sparse[tensor_index] = array = _to_block_sparse(array, tensor_index)
            for name, index in zip(tensor.inds, array.indices, strict=True):
                charges[name] |= index.chargemap
        elif hasattr(array, "todense"):
            array = array.todense()
        elif ArrayNamespace.from_arrays([array]) is NUMPY:
            array = to_numpy(array)
        factors.append((array, tensor.inds))
    # A tensor omits the charges for which it has no block.
    for tensor_index, array in block_sparse.items():
        names = factors[tensor_index][1]
        pairs = zip(array.indices, names, strict=True)
        indices = tuple(index.copy_with(chargemap=charges[name]) for index, name in pairs)
        factors[tensor_index] = array.copy_with(indices=indices).to_dense(), names
    return factors


def _to_block_sparse(array: SymmrayArray, tensor_index: int) -> SymmrayArray:
    """Return a symmray array in the form that lists the size of each charge of each index."""
    if getattr(array, "fermionic", False):
        raise InputError(
            f"tensor {tensor_index} is a fermionic symmray array, whose signs depend on the "
            "contraction order, so it is not a table; map the network to spins first"
        )
    array = array.to_blocksparse() if hasattr(array, "to_blocksparse") else array
    if not hasattr(array, "indices"):
        raise InputError(
            f"tensor {tensor_index} is a symmray {type(array).__name__}; absorb it into a neighbour"
        )
    return array


def _convert_exponent(exponent: complex | DeviceArray) -> Factors:
    """Return scalar factors whose product is 10 to the power of a network's exponent."""
    if (namespace := ArrayNamespace.from_arrays([exponent])).requires_gradient(exponent):
        return [(10.0**exponent, ())]
    value = complex(namespace.to_numpy(exponent) if namespace is not NUMPY else exponent)
    phase = [(10.0 ** (1j * value.imag), ())] if value.imag else []
    return [*_factorize_power_of_ten(value.real), *phase]


def _list_outer_indices(network: "TensorNetwork") -> list[Hashable]:
    kinds = "site_inds", "upper_inds", "lower_inds"
    site_indices = [index for kind in kinds for index in getattr(network, kind, ())]
    outer = dict.fromkeys(network.outer_inds())
    return [index for index in dict.fromkeys([*site_indices, *outer]) if index in outer]


def _factorize_power_of_ten(exponent: float) -> Factors:
    """Return scalar factors with the product `10**exponent`, each within the float range."""
    if abs(exponent) < 300 or exponent == -math.inf:
        return [(10.0**exponent, ())] if exponent else []
    if not abs(exponent) <= MAX_EXPONENT:
        raise RangeError(f"the network's exponent is {exponent}; the limit is {MAX_EXPONENT:g}")
    return as_factors(Scaled.exp(exponent * math.log(10)), ())


def to_quimb(graph: Model, *, tags: Sequence[str | Iterable[str]] | None = None) -> "TensorNetwork":
    """Convert a graph to a quimb tensor network with the same Z.

    An equality becomes a hyper-index, and other structured factors become chains of small tensors.
    Log-weights and costs become weights. Their scale, and any positive scalar factor without tags,
    is stored in the network's `exponent`.

    Args:
        graph: A graph or a prepared graph.
        tags: One or more tags for each factor. The default is the tags that `from_quimb` read, or
            "F0", "F1" and so on. Tensors that are not tables of the graph have the tag "RULE".

    Returns:
        A network whose indices are the variable names as strings. The half-edges are outer indices.

    Raises:
        InputError: `graph` has symbolic entries, or `tags` does not have one item per factor.
        RangeError: The weights of one table span more than the range of `float64`.

    Examples:
        >>> graph = NFG.from_factors([([[1, 2], [3, 4]], "xy"), ([1, 10], "y")], "x")
        >>> to_quimb(graph).contract(output_inds=["x"]).data
        array([21., 43.])
    """
    import quimb.tensor as quimb

    inlined = get_inlined_graph(graph)
    factor_count = len((graph if isinstance(graph, NFG) else inlined).kinds)
    if not isinstance(tags, Sized | None):
        raise InputError(f"tags must be a list, got {tags!r}")
    if tags is not None and len(tags) != factor_count:
        raise InputError(f"tags are needed for each of {factor_count:,} factors, got {len(tags):,}")
    tags = getattr(graph, "tags", ()) if tags is None else tags
    operands = Operands.from_graph(inlined)
    indices, log_scale, tensors = _name_indices(inlined, operands), operands.log_scale, []
    for operand_index, (array, labels) in enumerate(
        zip(operands.arrays, operands.inputs, strict=True)
    ):
        factor = operands.factors[operand_index] if operand_index < len(operands.factors) else None
        tensor_tags: str | Iterable[str] = "RULE" if factor is None else f"F{factor}"
        if factor is not None and factor < len(tags):
            tensor_tags = tags[factor]
        elif not labels and array.imag == 0 < array.real:
            log_scale += math.log(array.real)
            continue
        tensors.append(quimb.Tensor(array, [indices[label] for label in labels], tensor_tags))
    network = quimb.TensorNetwork(tensors or [quimb.Tensor(tags="RULE")], virtual=True)
    network.exponent = log_scale / math.log(10)
    return network


def _name_indices(graph: NFG, operands: Operands) -> list[str]:
    """Return index names, and add tensors so that only the half-edges occur once."""
    generate_name, count_uses = NameGenerator(graph.variables), operands.count_uses()
    names = [*graph.variables, *(generate_name("link") for _ in operands.sizes[len(graph.sizes) :])]
    externals = graph.external_variables.tolist()
    count_uses.update(operands.labels[variable] for variable in externals)
    for variable in externals:
        label, name = operands.labels[variable], graph.variables[variable]
        names[variable] = generate_name(name)
        if count_uses[label] > 2:
            label = operands.add_copy(label)
        names[label : label + 1] = [name]
    for label in sorted(label for label, use_count in count_uses.items() if use_count == 1):
        operands.add_ones(label)
    return make_unique_strings(names)
