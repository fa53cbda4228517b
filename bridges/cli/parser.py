"""The commands and their options."""

import argparse
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from bridges.cli import approximations, commands, pictures, resources
from bridges.cli.result import CommandResult
from bridges.formats.options import ORIENTATIONS, TABLE_ORDERS
from bridges.internals import NUMBER_MEANINGS
from circuits import SEMANTICS

EXAMPLES = Path(__file__).parents[1] / "examples"


def build_parser() -> ArgumentParser:
    root = ArgumentParser(prog="nfg", description="Inference on factor graphs.")
    subparsers = root.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, run: Callable[[Namespace], CommandResult]) -> ArgumentParser:
        summary = (run.__doc__ or "").partition("\n")[0]
        parser = subparsers.add_parser(name, help=summary, description=run.__doc__)
        parser.set_defaults(command=run, name=name, soft=[], output=None)
        _add_model_options(parser)
        return parser

    parser = add_command("contract", commands.run_contract)
    _add_query_options(parser, "a UAI result file (PR)")
    approximations.add_options(parser, supports_compression=True)

    parser = add_command("marginals", commands.run_marginals)
    _add_query_options(parser, "a UAI result file (MAR)")
    _add_repeatable_option(parser, "--only", "NAME", "print only this variable")
    approximations.add_options(parser, supports_compression=False)

    parser = add_command("map", commands.run_map)
    _add_query_options(parser, "a UAI result file (MPE or MMAP)")
    parser.add_argument("--query", metavar="FILE", help="maximise over a UAI query's variables")
    _add_repeatable_option(parser, "--over", "NAME", "maximise over this variable; sum the others")
    parser.add_argument(
        "--best",
        type=_parse_positive_integer,
        default=1,
        metavar="K",
        help="list the K best (default: 1)",
    )

    parser = add_command("count", commands.run_count)
    _add_query_options(parser)
    _add_repeatable_option(parser, "--onto", "NAME", "project onto this variable, not the file's")
    parser.add_argument("--no-projection", action="store_true", help="count over all variables")

    parser = add_command("sample", commands.run_sample)
    _add_query_options(parser, "the samples as CSV, and do not print them")
    parser.add_argument(
        "-n",
        "--count",
        type=_parse_positive_integer,
        default=10,
        help="the number of samples (default: 10)",
    )
    parser.add_argument("--seed", type=int, help="the random seed, for reproducible samples")

    parser = add_command("likelihood", commands.run_likelihood)
    _add_query_options(parser, "each row's log-likelihood as CSV")
    parser.add_argument("rows", metavar="ROWS.csv", help="a column for each observed variable")
    parser.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether the first row is a header"
    )
    _add_repeatable_option(parser, "--columns", "NAME,...", "read only these variables' columns")
    parser.add_argument(
        "--encoding",
        default="utf-8",
        help="the encoding of the rows, such as cp1252 (default: utf-8)",
    )

    parser = add_command("plan", commands.run_plan)
    _add_query_options(parser)
    parser.add_argument("--seconds", type=float, help="the search time (default: adaptive)")
    parser.add_argument(
        "--minimize",
        choices=["time", "flops"],
        default="time",
        help="the objective (default: time)",
    )
    parser.add_argument("--seed", type=int, default=0, help="the random seed (default: 0)")

    parser = add_command("verify", commands.run_verify)
    parser.add_argument(
        "--seed", type=int, default=0, help="the random seed for edges and matrices (default: 0)"
    )
    parser.add_argument(
        "--memory", metavar="SIZE", help="the memory limit, such as 2GB (default: all free memory)"
    )

    parser = add_command("convert", commands.run_convert)
    parser.add_argument("target", metavar="OUT", help="a .nfg, .uai, .LG, .jpc or .nnf file")
    parser.add_argument("--semantics", choices=SEMANTICS, help="write a circuit in this semantics")

    pictures.add_options(add_command("draw", pictures.run_draw))
    return root


def _add_model_options(parser: ArgumentParser) -> None:
    model_help = f"a file, or {' or '.join(_list_examples())}"
    parser.add_argument("model", type=_parse_model_path, metavar="MODEL", help=model_help)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--variables", type=int, metavar="N", help="the number of variables of a circuit file"
    )
    parser.add_argument("--orientation", choices=ORIENTATIONS, help="the layout of an alist file")
    parser.add_argument("--table-order", choices=TABLE_ORDERS, help="the layout of UAI tables")


def _add_query_options(parser: ArgumentParser, output_description: str = "") -> None:
    """Add the evidence and resource options, and `--soft` and `-o` if there is an output file."""
    parser.add_argument("--evidence", metavar="FILE", help="a UAI evidence file")
    _add_repeatable_option(parser, "--observe", "NAME=STATE", "observe a variable")
    numbers_help = "the meaning of numeric states in --observe and in rows, where it is ambiguous"
    parser.add_argument("--numbers", choices=NUMBER_MEANINGS, help=numbers_help)
    resources.add_options(parser)
    if output_description:
        _add_repeatable_option(parser, "--soft", "NAME=W1,W2,...", "soft evidence on a variable")
        parser.add_argument(
            "-o", "--output", metavar="FILE", help=f"also write {output_description}"
        )


def _add_repeatable_option(parser: ArgumentParser, flag: str, metavar: str, summary: str) -> None:
    parser.add_argument(
        flag,
        action="append",
        default=[],
        type=_parse_pair if "=" in metavar else str,
        metavar=metavar,
        help=f"{summary}; may be repeated",
    )


def _parse_pair(text: str) -> str:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"{text!r} needs a name, '=' and a value, as in rain=yes")
    return text


def _parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def _list_examples() -> dict[str, Path]:
    return {f"example:{path.stem}": path for path in sorted(EXAMPLES.iterdir())}


def _parse_model_path(text: str) -> Path:
    if not text.startswith("example:"):
        return Path(text)
    if text not in (examples := _list_examples()):
        raise argparse.ArgumentTypeError(f"there is no {text}; try {' or '.join(examples)}")
    return examples[text]
