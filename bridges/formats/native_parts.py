"""Circuits and implicit factors in a `.nfg` file, as JSON that refers to arrays of the archive."""

from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from bridges.formats.encoding import JsonValue, decode_value, encode_value
from bridges.internals import (
    ALWAYS_DETERMINISTIC,
    NEVER_DETERMINISTIC,
    DensityBin,
    SparseProgram,
    SparseTerms,
    has_density_bins,
    parse_bins,
    validate_weights,
)
from circuits import Circuit
from circuits.building import as_weight_array
from circuits.circuit import LEAF, QUOTIENT, SUM
from circuits.expressions import check_leaves
from nfg import InputError
from nfg.model.factors import ImplicitFactor
from nfg.runtime.arrays import Array, Ints, make_object_array
from nfg.sparse import Determinantal, Layered, Sparse

type JsonObject = dict[str, JsonValue]


def check_condition(condition: ArrayLike, message: str) -> None:
    """Raise `ValueError` with `message` unless every element of `condition` is true."""
    if not np.all(condition):
        raise ValueError(message)


def pack_states(
    states: Mapping[Hashable, tuple[str, ...]], variable_indices: Mapping[Hashable, int]
) -> JsonValue:
    """List each variable's index and state names, and then "density" if it is continuous."""
    return [
        [variable_indices[name], state_names, *["density"] * has_density_bins(state_names)]
        for name, state_names in states.items()
    ]


def unpack_states(
    packed: JsonValue, names: Sequence[Hashable], sizes: Ints
) -> dict[Hashable, tuple[str, ...]]:
    """Invert `pack_states`, for variables with these `names` and `sizes`."""
    states = {}
    for index, state_names, *flags in packed:
        is_named = len(state_names) == len(set(state_names)) == sizes[index]
        check_condition(
            is_named and all(isinstance(x, str) for x in state_names),
            "the state names do not match the size",
        )
        if flags:
            widths = [high - low for low, high in parse_bins(state_names)]
            is_valid = widths and all(0 < width < np.inf for width in widths)
            check_condition(
                flags == ["density"] and bool(is_valid), "a histogram's bins are malformed"
            )
        states[names[index]] = tuple(map(DensityBin, state_names) if flags else state_names)
    return states


class Packer:
    """Converts objects to JSON, and collects their arrays for the archive."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def pack_array(self, array: Array) -> JsonValue:
        """Add a flat `array` and return its member name, or return a list if it holds objects."""
        if array.dtype == object:
            return [encode_value(value) for value in array.flat]
        self.arrays[name := f"arrays/{len(self.arrays)}"] = array.ravel()
        return name

    def pack_circuit(self, circuit: Circuit) -> JsonObject:
        variable_indices = {name: index for index, name in enumerate(circuit.variables)}
        return {
            "semantics": circuit.semantics,
            "variables": [encode_value(name) for name in circuit.variables],
            "states": pack_states(circuit.states, variable_indices),
            "deterministic": circuit.is_declared_deterministic,
            "sizes": self.pack_array(circuit.sizes),
            "kinds": self.pack_array(circuit.kinds),
            "starts": self.pack_array(circuit.starts),
            "children": self.pack_array(circuit.children),
            "weights": self.pack_array(circuit.weights),
        }

    def pack_factor(self, factor: ImplicitFactor) -> JsonObject:
        fields = {"shape": factor.shape, "weights": self.pack_array(factor.weights)}
        if isinstance(factor, Sparse):
            fields |= {"indices": self.pack_array(factor.indices), "bonds": factor.bonds}
        elif isinstance(factor, Layered):
            fields |= {
                "terms": self.pack_array(np.array(factor.program.terms[:3])),
                "output": factor.program.outputs.item(),
                "basis": None if factor.basis is None else self.pack_array(factor.basis),
                "decomposable": factor.is_decomposable,
            }
        elif isinstance(factor, Determinantal):
            return fields
        else:
            raise InputError(f"a .nfg file cannot hold a factor of type {type(factor).__name__}")
        return fields | {"deterministic": factor.is_deterministic()}


class Unpacker:
    """The inverse of `Packer`. It raises `ValueError` for data that a kernel cannot safely read."""

    def __init__(self, load_array: Callable[[str], Array]) -> None:
        self._load_array = load_array

    def _unpack_array(self, record: JsonValue) -> Array:
        if isinstance(record, str):
            return self._load_array(record)
        return make_object_array(map(decode_value, record))

    def _unpack_indices(self, name: str) -> Ints:
        array = self._load_array(name)
        check_condition(array.dtype == np.int64, "an index is not a 64-bit integer")
        return array

    def unpack_circuit(self, record: JsonObject) -> Circuit:
        sizes, kinds, starts, children = (
            self._unpack_indices(record[key]) for key in ("sizes", "kinds", "starts", "children")
        )
        names, child_counts = tuple(map(decode_value, record["variables"])), np.diff(starts)
        weights = as_weight_array(self._unpack_array(record["weights"]).tolist())
        check_condition(
            len(set(names)) == len(names) == len(sizes), "the variables need one name each"
        )
        check_condition((sizes > 0) & (sizes < len(kinds)), "a size is out of range")
        check_condition(
            (kinds == LEAF) == (np.arange(len(kinds)) < sizes.sum()), "leaves are misplaced"
        )
        check_condition(
            kinds[-1] != LEAF and np.isin(kinds, range(QUOTIENT + 1)), "a kind is unknown"
        )
        check_condition(len(child_counts) == len(kinds), "edges are missing")
        check_condition(starts[[0, -1]] == [0, len(children)], "edges are missing")
        check_condition((starts >= 0).all() and child_counts >= 0, "the edges are out of order")
        check_condition(child_counts[kinds == LEAF] == 0, "a leaf has children")
        check_condition(child_counts[kinds == QUOTIENT] == 2, "a quotient needs two children")
        states = unpack_states(record["states"], names, sizes)
        arrays = sizes, kinds, starts, children, weights
        circuit = Circuit(
            record["semantics"], names, *arrays, states, bool(record["deterministic"])
        )
        check_condition(weights[kinds[circuit.parents] != SUM] == 1, "a product has weights")
        check_leaves(circuit)
        return circuit

    def unpack_factor(self, record: JsonObject) -> ImplicitFactor:
        shape = record["shape"]
        weights = validate_weights(self._unpack_array(record["weights"]), "a factor")
        if "deterministic" not in record:
            return Determinantal(*weights.reshape(2, len(shape), len(shape)))
        is_deterministic = ALWAYS_DETERMINISTIC if record["deterministic"] else NEVER_DETERMINISTIC
        if "indices" in record:
            indices = self._unpack_indices(record["indices"]).reshape(len(shape), len(weights))
            shape = Sparse(indices, weights, shape).shape
            check_condition(record["bonds"] in range(len(shape) + 1), "a core has too many bonds")
            return Sparse.core(indices, weights, shape, int(record["bonds"]), is_deterministic)
        basis = None
        if record["basis"] is not None:
            basis = validate_weights(self._unpack_array(record["basis"]), "a basis").reshape(2, 2)
        targets, left, right = self._unpack_indices(record["terms"]).reshape(3, len(weights))
        input_count = sum(shape) if basis is None else len(shape)
        increments = np.diff(targets, prepend=input_count)
        check_condition(
            np.isin(increments, [0, 1]) & (targets > input_count), "the nodes are out of order"
        )
        check_condition(
            (right >= 0) & (right <= left) & (left < targets), "a term reads a later node"
        )
        check_condition(
            record["output"] in range(targets.max(initial=input_count) + 1),
            "the output is not a node",
        )
        terms, outputs = (
            SparseTerms(targets, left, right, weights),
            np.array([int(record["output"])]),
        )
        return Layered(
            SparseProgram(input_count, terms, outputs),
            shape,
            basis,
            is_decomposable=bool(record["decomposable"]),
            is_deterministic=is_deterministic,
        )
