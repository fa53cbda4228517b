"""The native format: a ZIP archive of NumPy arrays, one of which holds a JSON header.

Nothing is pickled or evaluated, and everything is validated before a kernel can read it. Keys and
member names are string literals, so that renaming a field cannot change the format.
"""

import dataclasses
import json
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from bridges.formats.encoding import decode_value, encode_value
from bridges.formats.native_parts import (
    JsonObject,
    Packer,
    Unpacker,
    check_condition,
    pack_states,
    unpack_states,
)
from bridges.formats.text import PathLike, open_output
from circuits import Circuit
from nfg import NFG, Alphabet, InputError, LinearCode
from nfg.errors import MissingExtraError
from nfg.model.factors import (
    CLAUSE,
    CODE,
    DENSE,
    EQUALITY,
    IMPLICIT,
    PARITY,
    ImplicitFactor,
    Sum,
    get_kind_and_ports,
)
from nfg.model.subgraphs import list_subgraphs, map_subgraphs
from nfg.model.untransformed import attach_sources, is_source, iterate_sources
from nfg.numeric.tables import FLOAT_DTYPES, Tables
from nfg.runtime import memory
from nfg.runtime.arrays import Array, compute_offsets, make_object_array

VERSION = 2
_READABLE_VERSIONS = (1, VERSION)
"""Version 1 is the subset of version 2 without circuits and implicit factors."""

_CONTENT_ERRORS = (ValueError, KeyError, TypeError, IndexError, AttributeError, ArithmeticError)
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_ARRAY_ERRORS = (SyntaxError, tokenize.TokenError, MemoryError)


def write_native(path: PathLike, model: NFG | Circuit) -> None:
    """Write `model` to `path` without loss."""
    if Path(path).suffix.lower() != ".nfg":
        raise InputError(f"{path}: a .nfg file is already compressed, and takes no further suffix")
    packer = Packer()
    if isinstance(model, Circuit):
        header = {"circuit": packer.pack_circuit(model)}
    else:
        header = _pack_graph(model, packer)
    text = json.dumps({"format": "nfg", "version": VERSION} | header)
    arrays = {"header": np.frombuffer(text.encode(), np.uint8), **packer.arrays}
    with open_output(path) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def _pack_graph(graph: NFG, packer: Packer) -> JsonObject:
    """Return the header of `graph`, and add its arrays and those of its subgraphs to `packer`."""
    sources = [*iterate_sources(graph)]
    subgraphs = [subgraph for source in sources for subgraph in list_subgraphs(source)]
    box_indices = {x: i for i, x in enumerate(dict.fromkeys([*subgraphs, *list_subgraphs(graph)]))}
    *boxes, header = (_build_header(subgraph, box_indices, packer) for subgraph in box_indices)
    for subgraph, index in box_indices.items():
        prefix = "" if subgraph is graph else f"{index}/"
        packer.arrays |= {prefix + name: x for name, x in _collect_arrays(subgraph).items()}
    if any(subgraph.is_logarithmic for subgraph in box_indices):
        for box in boxes:
            box["entries"] = box["entries"] or "weights"
    if sources:
        header["untransformed"] = [box_indices[source] for source in sources]
    return header | {"boxes": boxes}


def _collect_arrays(graph: NFG) -> dict[str, Array]:
    values = graph.tables.select_tensors(slice(None)).values
    arrays = {
        "sizes": graph.sizes,
        "starts": graph.starts,
        "port_variables": graph.port_variables,
        "external_variables": graph.external_variables,
        "kinds": graph.kinds,
        "port_parameters": graph.port_parameters,
        "values": np.empty(0) if values.dtype == object else values,
    }
    if graph.entry_errors is not None:
        errors = graph.tables._replace(values=graph.entry_errors)
        arrays["entry_errors"] = errors.select_tensors(slice(None)).values
    return arrays


def _build_header(graph: NFG, box_indices: dict[NFG, int], packer: Packer) -> JsonObject:
    def pack_factor(factor: LinearCode | Sum | ImplicitFactor) -> JsonObject:
        if isinstance(factor, ImplicitFactor):
            return packer.pack_factor(factor)
        if isinstance(factor, Sum):
            return {"terms": [box_indices[term] for term in factor.terms]}
        matrix_key = "generator" if factor.is_generated else "checks"
        field = [factor.field.size, factor.field.polynomial]
        return {"field": field, "ports": factor.ports, matrix_key: factor.matrix.tolist()}

    values, indices = graph.tables.select_tensors(slice(None)).values, graph.numbers
    return {
        "entries": graph.entries,
        "variables": [encode_value(name) for name in graph.variables],
        "states": pack_states(graph.states, indices),
        "alphabets": [
            [indices[name], x.moduli, x.polynomial] for name, x in graph.alphabets.items()
        ],
        "projection": graph.projection and [indices[name] for name in graph.projection],
        "rules": [[index, pack_factor(factor)] for index, factor in graph.rules.items()],
        "objects": [encode_value(value) for value in values] if values.dtype == object else None,
    }


def read_native(path: PathLike) -> NFG | Circuit:
    """Read a `.nfg` file of any version up to `VERSION`."""
    try:
        with zipfile.ZipFile(path) as archive:
            memory.check_memory(2.0 * sum(member.file_size for member in archive.infolist()), None)
            header = json.loads(_load_array(archive, "", "header").tobytes())
            if header["format"] == "nfg" and header["version"] in _READABLE_VERSIONS:
                return _unpack_model(archive, header)
    except MissingExtraError as error:
        raise MissingExtraError(f"{path}: {error}") from None
    except (*_CONTENT_ERRORS, *_ARCHIVE_ERRORS, *_ARRAY_ERRORS) as error:
        raise InputError(f"{path}: not a .nfg file, or a corrupted one: {error}") from None
    raise InputError(
        f"{path}: this is version {header['version']} of the format, and this release of nfg "
        f"reads up to version {VERSION}"
    )


def _load_array(archive: zipfile.ZipFile, prefix: str, name: str) -> Array:
    with archive.open(f"{prefix}{name}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        is_flat = array.ndim == 1 and not member.read(1)
    check_condition(is_flat, f"{prefix}{name} is not a flat array")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _unpack_model(archive: zipfile.ZipFile, header: JsonObject) -> NFG | Circuit:
    unpacker = Unpacker(partial(_load_array, archive, ""))
    if "circuit" in header:
        return unpacker.unpack_circuit(header["circuit"])
    graphs, member_names = list[NFG](), set(archive.namelist())
    for record in [*header.get("boxes", []), header]:
        prefix = "" if record is header else f"{len(graphs)}/"
        graph = _unpack_graph(record, partial(_load_array, archive, prefix))
        if f"{prefix}entry_errors.npy" in member_names:
            graph = _attach_errors(graph, _load_array(archive, prefix, "entry_errors"))
        graphs.append(_attach_structured_factors(graph, record, graphs, unpacker))
    return _attach_untransformed(_inherit_entries(graphs.pop()), header, graphs)


def _unpack_graph(header: JsonObject, load_array: Callable[[str], Array]) -> NFG:
    """Validate and build the variables and tables of one graph."""
    keys = "sizes", "starts", "port_variables", "external_variables", "kinds", "port_parameters"
    sizes, starts, ports, external, kinds, parameters = arrays = [*map(load_array, keys)]
    values = load_array("values")
    check_condition([x.dtype == np.int64 for x in arrays], "an index is not a 64-bit integer")
    check_condition(
        values.dtype in {*FLOAT_DTYPES, np.dtype(np.int64)}, "the entries are of an unknown type"
    )
    names, ranks = [decode_value(name) for name in header["variables"]], np.diff(starts)
    name_indices = {name: index for index, name in enumerate(names)}
    check_condition(len(name_indices) == len(names) == len(sizes), "each variable needs one name")
    check_condition(sizes >= 0, "a size is negative")
    check_condition(
        len(ranks) == len(kinds) and starts[[0, -1]] == [0, len(ports)], "ports are missing"
    )
    check_condition(starts[1:] >= starts[:-1], "the ports are out of order")
    projected = np.array(header["projection"] or [], np.int64)
    for indices in ports, external, projected:
        check_condition((indices >= 0) & (indices < len(sizes)), "a variable is out of range")
        is_unique = indices is ports or len(set(indices)) == len(indices)
        check_condition(is_unique, "a variable is listed twice")

    check_condition(np.isin(kinds, range(IMPLICIT + 1)), "a factor is of an unknown kind")
    port_sizes, port_kinds = sizes[ports], kinds.repeat(ranks)
    is_uniform = port_sizes == port_sizes[starts[:-1].repeat(ranks)]
    check_condition(
        is_uniform[np.isin(port_kinds, [EQUALITY, PARITY])],
        "the ports of an equality or a parity differ in size",
    )
    check_condition(ranks[kinds == EQUALITY], "an equality has no variables")
    check_condition(port_sizes[port_kinds == CLAUSE] == 2, "a clause has a non-binary variable")
    has_parameters = len(parameters) == len(ports) or not (len(parameters) or port_kinds.any())
    check_condition(has_parameters and np.isin(parameters, [0, 1]), "port_parameters is malformed")

    if header["objects"] is not None:
        values = make_object_array(map(decode_value, header["objects"]))
    axis_sizes = np.append(np.where(port_kinds == DENSE, port_sizes, 1), 1.0)
    with np.errstate(all="ignore"):
        products = np.multiply.reduceat(axis_sizes, starts[:-1])
        lengths = np.where(ranks, products, 1) * (kinds == DENSE)
    check_condition(lengths.sum() == len(values), "the tables and their entries do not match")
    offsets = compute_offsets(lengths.astype(np.int64))

    return NFG(
        numbers=name_indices,
        sizes=sizes,
        starts=starts,
        port_variables=ports,
        external_variables=external,
        kinds=kinds,
        tables=Tables(values, offsets[:-1], offsets[1:]),
        entries=header["entries"],
        port_parameters=parameters,
        states=unpack_states(header["states"], names, sizes),
        projection=None if header["projection"] is None else tuple(names[x] for x in projected),
    )


def _attach_errors(graph: NFG, errors: Array) -> NFG:
    is_aligned = errors.dtype == np.float64 and errors.shape == graph.tables.values.shape
    check_condition(
        is_aligned and (errors >= 0) & (errors < np.inf), "the error bounds are malformed"
    )
    return dataclasses.replace(graph, entry_errors=errors)


def _attach_untransformed(graph: NFG, header: JsonObject, boxes: list[NFG]) -> NFG:
    if "untransformed" not in header:
        return graph
    sources = [boxes[index] for index in header["untransformed"]]
    is_aligned = all(is_source(source, graph) for source in sources)
    check_condition(is_aligned, "the untransformed graph has other variables or half-edges")
    return attach_sources(graph, *sources)


def _inherit_entries(graph: NFG) -> NFG:
    """Copy the `entries` of a logarithmic `graph` to each subgraph that declares none."""
    if not graph.is_logarithmic:
        return graph
    return map_subgraphs(
        graph,
        lambda subgraph: dataclasses.replace(subgraph, entries=subgraph.entries or graph.entries),
    )


def _attach_structured_factors(
    graph: NFG, header: JsonObject, boxes: list[NFG], unpacker: Unpacker
) -> NFG:
    """Add the alphabets, codes, sums and implicit factors. Terms of sums are earlier `boxes`."""
    alphabets, factors = {}, dict[int, LinearCode | Sum | ImplicitFactor]()
    for index, moduli, polynomial in header.get("alphabets", []):
        alphabet = Alphabet.group(*moduli)
        if degree := max(len(polynomial) - 1, 0):
            field = Alphabet.field(moduli[0] ** min(degree, 64), polynomial)
            alphabet = field ** (len(moduli) // degree)
        check_condition(alphabet.size == graph.sizes[index], "an alphabet is of the wrong size")
        alphabets[graph.variables[index]] = alphabet
    for factor_index, record in header.get("rules", []):
        if "shape" in record:
            factors[factor_index] = unpacker.unpack_factor(record)
        elif "terms" in record:
            factors[factor_index] = Sum(tuple(boxes[index] for index in record["terms"]))
        else:
            matrix_key = "generator" if "generator" in record else "checks"
            matrix = np.array(record[matrix_key], np.int64).reshape(
                len(record[matrix_key]), sum(record["ports"])
            )
            field = Alphabet.field(record["field"][0], record["field"][1] or None)
            factors[factor_index] = LinearCode(
                **{matrix_key: matrix}, field=field, ports=record["ports"]
            )
        start, stop = graph.starts[factor_index : factor_index + 2]
        sizes = graph.sizes[graph.port_variables[start:stop]].tolist()
        terms: list[LinearCode | Sum | ImplicitFactor] = [
            Sum((term,)) for term in getattr(factors[factor_index], "terms", ())
        ]
        for candidate in terms or [factors[factor_index]]:
            kind, ports, _ = get_kind_and_ports(candidate, len(sizes))
            is_compatible = (
                kind == graph.kinds[factor_index]
                and [getattr(x, "size", x) for x in ports] == sizes
            )
            check_condition(is_compatible, "a structured factor does not match its ports")
    expected = np.flatnonzero(graph.kinds >= CODE).tolist()
    check_condition(sorted(factors) == expected, "a structured factor is missing")
    return dataclasses.replace(graph, alphabets=alphabets, rules=factors)
