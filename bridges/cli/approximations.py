"""`--method`: belief propagation, its loop corrections, and compressed contraction."""

import contextlib
import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Hashable, Iterator, Sequence

import bridges
import nfg
from bridges.cli.inputs import QueryArguments
from bridges.cli.result import CommandResult, to_json_float
from nfg.runtime import limits
from nfg.runtime.arrays import Floats

DEFAULT_LOOP_SIZE, DEFAULT_BOND = 8, 16

_PROPAGATION_OPTIONS = "damping", "schedule", "sweeps", "tolerance"
_METHODS_BY_OPTION = {
    **dict.fromkeys(_PROPAGATION_OPTIONS, ("bp", "loops")),
    "loop_size": ("loops",),
    **dict.fromkeys(["bond", "coarse_bond"], ("compressed",)),
    **dict.fromkeys(["workers", "scheduler", "checkpoint", "device"], ("exact",)),
}
"""The methods to which each option applies."""


def add_options(parser: ArgumentParser, *, supports_compression: bool) -> None:
    """Add the options of the approximate methods to `parser`."""
    methods = ["exact", "bp", "loops", *["compressed"] * supports_compression]
    method_help = "bp is belief propagation, and loops its loop corrections (default: exact)"
    parser.add_argument("--method", choices=methods, default="exact", help=method_help)
    loop_size_help = (
        f"maximum edges in a loop, or 'all'; a bond has two (default: {DEFAULT_LOOP_SIZE})"
    )
    parser.add_argument("--loop-size", type=_parse_loop_size, metavar="N", help=loop_size_help)
    parser.add_argument(
        "--damping", type=float, help="the fraction of each old message to keep (default: 0)"
    )
    parser.add_argument(
        "--schedule", choices=["sequential", "parallel"], help="(default: sequential)"
    )
    parser.add_argument(
        "--sweeps", type=int, help="the maximum number of iterations (default: 1000)"
    )
    parser.add_argument(
        "--tolerance", type=float, help="the residual that counts as converged (default: 1e-9)"
    )
    if supports_compression:
        parser.add_argument(
            "--bond",
            type=int,
            metavar="N",
            help=f"the maximum bond dimension (default: {DEFAULT_BOND})",
        )
        parser.add_argument(
            "--coarse-bond",
            type=int,
            metavar="N",
            help="a lower bond dimension, for comparison (default: half)",
        )


def check_options(arguments: Namespace) -> None:
    """Raise `InputError` for an option in `arguments` that the selected method would ignore."""
    for option, methods in _METHODS_BY_OPTION.items():
        if getattr(arguments, option, None) is not None and arguments.method not in methods:
            expected = " or ".join(f"--method {method}" for method in methods)
            raise nfg.InputError(f"--{option.replace('_', '-')} needs {expected}")


def _parse_loop_size(text: str) -> int | str:
    if text != "all" and not text.isdecimal():
        raise ArgumentTypeError(f"expected a non-negative integer or 'all', got {text!r}")
    return text if text == "all" else int(text)


@contextlib.contextmanager
def suggest_approximation() -> Iterator[None]:
    """Add the approximate methods to the message of a `TooLargeError` in the block."""
    try:
        yield
    except nfg.TooLargeError as error:
        advice = "for an approximation, give --method bp or --method loops"
        reason = str(error).removesuffix(f". {limits.APPROXIMATION_HINT}")
        raise nfg.TooLargeError(f"{reason}; {advice}") from None


class Estimate:
    """An approximate result, with the label and JSON fields that mark it as one."""

    label: str
    fields: dict[str, object]

    def annotate_result(self, result: CommandResult) -> CommandResult:
        return result._replace(
            format_text=lambda: f"approximate: {self.label}\n{result.format_text()}",
            fields=result.fields | {"approximate": True} | self.fields,
        )


class PropagationEstimate(Estimate):
    """A fixed point of belief propagation, with its loop series for `--method loops`."""

    def __init__(
        self, arguments: Namespace, graph: nfg.NFG, query_arguments: QueryArguments
    ) -> None:
        options = {
            x: value for x in _PROPAGATION_OPTIONS if (value := vars(arguments)[x]) is not None
        }
        fixed_point = nfg.propagation.belief_propagation(graph, **query_arguments, **options)
        fixed_point.require_convergence()
        self._fixed_point, self._series, sweep_count = fixed_point, None, len(fixed_point.residuals)
        self.label = f"belief propagation (sweeps: {sweep_count:,})"
        self.fields = {"method": arguments.method, "sweeps": sweep_count}
        if arguments.method == "loops":
            max_size = {None: DEFAULT_LOOP_SIZE, "all": None}.get(
                arguments.loop_size, arguments.loop_size
            )
            self._series = nfg.propagation.loop_series(
                fixed_point, max_size, memory=arguments.memory
            )
            loop_count = len(self._series.loops)
            limit = "any size" if max_size is None else f"up to {max_size} edges"
            self.label += f", corrected by the loops of {limit} (connected loops: {loop_count:,})"
            self.fields |= {
                "loops": loop_count,
                "bethe_log10_z": to_json_float(float(fixed_point.log_z) / math.log(10)),
            }

    @property
    def z(self) -> nfg.Scaled:
        return nfg.Scaled.exp((self._series or self._fixed_point).log_z)

    def compute_marginals(self, names: Sequence[Hashable]) -> dict[Hashable, Floats]:
        if self._series:
            return self._series.marginals(list(dict.fromkeys(names)))
        return {name: self._fixed_point.beliefs[name] for name in names}


class CompressionEstimate(Estimate):
    """Z at a maximum bond dimension, and its difference from Z at a lower one."""

    def __init__(
        self, arguments: Namespace, graph: nfg.NFG, query_arguments: QueryArguments
    ) -> None:
        bond = DEFAULT_BOND if arguments.bond is None else arguments.bond
        approximation = bridges.contract_compressed(
            graph, bond, coarse_bond=arguments.coarse_bond, **query_arguments
        )
        self.z, coarse, change = (
            approximation.z,
            approximation.coarse_bond,
            approximation.change / math.log(10),
        )
        self.label = (
            f"compressed to bond {bond:,} (log10 Z changed by {change:.2g} from bond {coarse:,})"
        )
        self.fields = {"method": "compressed", "bond": bond, "coarse_bond": coarse}
        self.fields["log10_change"] = to_json_float(change)
