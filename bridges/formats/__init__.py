"""File formats, selected by suffix. The module of each is imported on first use."""

import pkgutil
import re
from collections.abc import Callable

import bridges
import circuits
import nfg
from bridges.errors import as_input_errors
from bridges.formats.options import Orientation, TableOrder, check_options
from bridges.formats.text import PathLike, get_format_suffix, read_text
from nfg import NFG, InputError, TooLargeError

_READERS = {
    ".uai": "uai:read_uai",
    ".lg": "uai:read_uai",
    ".bif": "bif:read_bif",
    ".fg": "libdai:read_libdai",
    ".cnf": "cnf:read_cnf",
    ".dimacs": "cnf:read_cnf",
    ".dem": "detectors:read_detector_model",
    ".alist": "codes:read_tanner_graph",
    ".txt": "codes:read_tanner_graph",
    ".psdd": "sdd:read_psdd",
    ".sdd": "sdd:read_sdd",
    ".nnf": "nnf:read_nnf",
    ".jpc": "juice:read_jpc",
    ".spn": "juice:read_spn",
    ".ac": "juice:read_ac",
    ".nfg": "native:read_native",
}
_SUFFIXES_WITHOUT_VARIABLE_COUNT = ".psdd", ".sdd", ".nnf", ".jpc"
"""The formats that need not declare the number of variables."""
_UAI_ENTRIES = {".uai": "weights", ".lg": "log-weights"}
_CIRCUIT_WRITERS = {".jpc": "juice:write_jpc", ".nnf": "nnf:write_nnf"}
_MAX_FLAT_ENTRIES, _FLAT_ENTRIES_PER_EDGE = 1 << 23, 512
_SPFLOW_PREFIX = re.compile(r"\s*(\(|[A-Z][a-z]+\(\w+\|)")
"""Distinguishes SPFlow's `.txt` files from parity-check matrices."""


def _import_function(name: str) -> "Callable[..., NFG | circuits.Circuit]":
    return pkgutil.resolve_name(f"{__name__}.{name}")


@as_input_errors()
def read(
    path: PathLike,
    *,
    variables: int | None = None,
    orientation: Orientation | None = None,
    table_order: TableOrder | None = None,
) -> "NFG | circuits.Circuit":
    """Read an `NFG` or a `Circuit`, in the format that the suffix of `path` selects.

    Graphs are in `.uai`, `.LG`, `.bif`, `.fg`, `.cnf` and `.dem` files, and a parity-check matrix
    in an `.alist` or `.txt` file gives its Tanner graph. Circuits are in `.psdd`, `.sdd`, `.nnf`,
    `.jpc`, `.spn` and `.ac` files, and in SPFlow's `.txt`. All may be compressed as `.gz` or `.xz`.
    A `.nfg` file holds either. Evidence is read by `read_evidence`.

    Args:
        path: The file to read.
        variables: The number of variables, for a circuit whose file does not use the highest.
        orientation: For an alist file, "columns-first" or "rows-first"; see `read_code`.
        table_order: For a UAI file, which variable of a scope changes fastest in its table:
            "last-fastest" (the specification), "first-fastest" (pgmpy's `BAYES` files) or
            "pyagrum". The default is "last-fastest", unless the file shows another order.

    Returns:
        The graph or the circuit.

    Raises:
        InputError: The file is malformed, or needs an option that is not given.
        TooLargeError: The model exceeds the memory limit, or the limits for the file's size.
        MissingExtraError: The file needs stim or SymPy, which is not installed.
        OSError: `path` cannot be read.

    Examples:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "formula.cnf")
        ...     _ = path.write_text("p cnf 2 1\\n1 -2 0\\n")
        ...     nfg.count_models(bridges.read(path))
        3
    """
    check_options(path, orientation=orientation, table_order=table_order)
    suffix = get_format_suffix(path)
    if not (reader := _READERS.get(".cnf" if suffix.endswith("cnf") else suffix)):
        suffixes = ", ".join(_READERS).replace(".lg", ".LG")
        raise InputError(f"{path}: path must end in one of {suffixes}")
    if not isinstance(variables, int | None) or (variables or 0) < 0:
        raise InputError(f"variables must be a non-negative integer, got {variables!r}")
    if suffix == ".txt" and _SPFLOW_PREFIX.match(read_text(path, comment_pattern="#.*")):
        reader = "spflow:read_spflow"
    if suffix in _UAI_ENTRIES:
        model = _import_function(reader)(path, _UAI_ENTRIES[suffix], table_order)
    elif suffix == ".alist":
        model = _import_function(reader)(path, orientation)
    elif suffix in _SUFFIXES_WITHOUT_VARIABLE_COUNT:
        model = _import_function(reader)(path, variables)
    else:
        model = _import_function(reader)(path)
    if variables not in (None, len(model.sizes)):
        raise InputError(f"{path}: the file has {len(model.sizes):,} variables, not {variables:,}")
    return model


@as_input_errors()
def write(path: PathLike, graph: "NFG | circuits.Circuit | circuits.DeterminantalProcess") -> None:
    """Write a model in the format that the suffix of `path` selects, replacing it atomically.

    Args:
        path: A `.nfg` file, which is lossless; a `.uai` or `.LG` file, which holds a graph; or a
            `.jpc` or `.nnf` file, which holds a circuit. Text may be compressed as `.gz` or `.xz`.
        graph: The graph, circuit or determinantal process. It is converted if the format needs it.

    Returns:
        None.

    Raises:
        InputError: The suffix is unknown, the format cannot hold `graph`, or `path` is read-only.
        TooLargeError: The converted model is too large.
        OSError: `path` cannot be written.

    Examples:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "model.nfg")
        ...     bridges.write(path, NFG.from_factors([([1, 2], "x")]))
        ...     bridges.read(path).variables
        ('x',)
    """
    suffix, model = get_format_suffix(path), graph
    if not isinstance(model, NFG | circuits.Circuit):
        if not isinstance(model, circuits.DeterminantalProcess):
            type_name = type(model).__name__
            raise InputError(f"graph must be an NFG or a circuit, got {type_name}")
        model = bridges.to_nfg(model)
    if suffix == ".nfg":
        _import_function("native:write_native")(path, model)
    elif suffix in _UAI_ENTRIES:
        flat = model if isinstance(model, NFG) else _flatten_circuit(model)
        _import_function("uai:write_uai")(path, flat, _UAI_ENTRIES[suffix])
    elif suffix in _CIRCUIT_WRITERS:
        circuit = bridges.to_circuit(model) if isinstance(model, NFG) else model
        # A compiled graph with no hidden variable has one term for each configuration.
        is_deterministic = (
            isinstance(model, NFG) and not model.rules and circuit.variables == model.variables
        )
        options = {"is_deterministic": is_deterministic} if suffix == ".nnf" else {}
        _import_function(_CIRCUIT_WRITERS[suffix])(path, circuit, **options)
    else:
        raise InputError(f"{path}: a model can be written as .nfg, .uai, .LG, .jpc or .nnf")


def _flatten_circuit(circuit: circuits.Circuit) -> NFG:
    """Convert `circuit` to a graph of tables, rounding exact weights as any text format does."""
    entry_count = 2 * sum(size**2 for size in circuit.sizes.tolist())  # A table for each state.
    if entry_count > (limit := _MAX_FLAT_ENTRIES + _FLAT_ENTRIES_PER_EDGE * circuit.size):
        raise TooLargeError(
            f"as UAI tables, the states of this circuit take {entry_count:,} entries, and the "
            f"limit for its size is {limit:,}; write it as .nfg or .jpc"
        )
    graph = bridges.to_nfg(circuit, flat=True)
    values = nfg.Scaled.of(graph.tables.values).narrow()
    return graph if isinstance(values, nfg.Scaled) else graph.with_values(values)
