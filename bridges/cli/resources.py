"""The options that select where a job runs and limit its resources."""

from argparse import ArgumentParser, Namespace
from contextlib import AbstractContextManager

import numpy as np

import nfg
from bridges.internals import get_compiled_graph
from nfg.model.subgraphs import list_subgraphs
from nfg.numeric.tables import FLOAT_DTYPES

_PARAMETERS_BY_OPTION = {
    "time_limit": "time_limit",
    "workers": "workers",
    "scheduler": "executor",
    "checkpoint": "checkpoint",
    "device": "device",
}
"""The parameter of `nfg.resources` for each option."""


def add_options(parser: ArgumentParser) -> None:
    """Add the resource options to `parser`."""
    parser.add_argument(
        "--memory",
        metavar="SIZE",
        help="slice to fit this limit, such as 2GB (default: most of the free memory)",
    )
    parser.add_argument(
        "--time-limit", metavar="TIME", help="fail if a job would take longer: 10min, 2h or inf"
    )
    parser.add_argument(
        "--workers", metavar="N", type=int, help="run slices on a local Dask cluster of this size"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run slices on this Dask cluster")
    parser.add_argument(
        "--checkpoint", metavar="FILE", help="save progress to this file, and resume from it"
    )
    parser.add_argument("--device", help="compute Z with PyTorch on this device, such as cuda")


def apply_resource_options(arguments: Namespace) -> AbstractContextManager[None]:
    """Return a context manager that applies the resource options in `arguments`."""
    settings = {
        name: getattr(arguments, option, None) for option, name in _PARAMETERS_BY_OPTION.items()
    }
    return nfg.resources(**settings)


def check_device(command: str, graph: nfg.NFG) -> None:
    """Raise `InputError` if `command` would run `graph` on the CPU despite `--device`."""
    compiled = get_compiled_graph(graph)
    if command not in ("contract", "likelihood") and not (compiled and command == "marginals"):
        raise nfg.InputError("--device is only for contract, likelihood, and a circuit's marginals")
    if compiled and not compiled.is_monotone:
        raise nfg.InputError("--device takes a circuit only if it has no negative weight")
    if not compiled and not all(
        is_float_compatible(subgraph) for subgraph in list_subgraphs(graph)
    ):
        raise nfg.InputError("--device takes floats, and this model needs exact arithmetic")


def is_float_compatible(graph: nfg.NFG) -> bool:
    """Return whether the tables of `graph` are floats, or integers that cannot cancel."""
    values = graph.tables.values
    return values.dtype in FLOAT_DTYPES or (values.dtype == np.int64 and values.min(initial=0) >= 0)
