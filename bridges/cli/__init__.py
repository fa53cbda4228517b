"""The `nfg` command."""

import gc
import json
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

import nfg
from bridges.cli import resources
from bridges.cli.parser import build_parser
from bridges.cli.paths import check_output_paths
from bridges.cli.result import CommandResult


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command.

    Args:
        argv: The command-line arguments, by default `sys.argv[1:]`.

    Returns:
        The exit status: 0 for success, 1 for an error or a failed check, and 130 for Ctrl-C.

    Raises:
        SystemExit: `argv` is invalid, or requests help.
    """
    arguments = build_parser().parse_args(argv)
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 1000)  # Full collections can double the time on large models.
    try:
        failure = _run_command(arguments)
    except KeyboardInterrupt:
        print("nfg: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # The consumer closed the pipe, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (nfg.NFGError, MemoryError, OSError) as error:
        failure = str(error) or "out of memory"
        if isinstance(error, OSError) and error.filename:
            failure = f"{error.filename}: {error.strerror}"
    finally:
        gc.set_threshold(*thresholds)
    if failure:
        print(f"nfg: error: {failure}", file=sys.stderr)
    return int(bool(failure))


def _run_command(arguments: Namespace) -> str:
    """Run the command, print its result, and return its failure message, if any.

    Output follows the `resources` block, because a checkpoint can raise when that block exits.
    """
    check_output_paths(arguments)
    with resources.apply_resource_options(arguments):
        result: CommandResult = arguments.command(arguments)
    if arguments.output and result.write_output:
        result.write_output(arguments.output)
    text = json.dumps(result.fields, allow_nan=False) if arguments.json else result.format_text()
    print(text, flush=True)
    return result.failure
