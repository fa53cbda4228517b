"""The checks on a command's output paths, which run before any work."""

import os
from argparse import Namespace
from pathlib import Path

import nfg
from bridges.formats.text import check_writable, find_side_file, get_format_suffix

_INPUTS = {
    "model": "the model",
    "evidence": "the evidence file",
    "query": "the query file",
    "rows": "the rows file",
}
_OUTPUTS = {"checkpoint": "the checkpoint", "output": "the output", "target": "the output"}
_SIDE_FILE_SUFFIXES = {".sdd": ".vtree", ".psdd": ".vtree", ".ac": ".lmap"}


def check_output_paths(arguments: Namespace) -> None:
    """Raise if an output is an input or another output, is read-only, or has no directory."""
    claimed_paths = [
        (role, path) for key, role in _INPUTS.items() if (path := vars(arguments).get(key))
    ]
    suffix = _SIDE_FILE_SUFFIXES.get(get_format_suffix(arguments.model))
    if suffix and (side_file := find_side_file(arguments.model, suffix)):
        claimed_paths.append((f"the model's {suffix} file", side_file))
    for key, output_role in _OUTPUTS.items():
        if not (output := vars(arguments).get(key)):
            continue
        for role, path in claimed_paths:
            if _is_same_file(Path(output), Path(path)):
                raise nfg.InputError(
                    f"{output_role} {output} is the same file as {role} {path}, and would "
                    "overwrite it; choose another path"
                )
        if key != "checkpoint":  # It is checked separately, and a finished one is only read.
            os.stat(os.path.dirname(output) or ".")
            check_writable(output)
        claimed_paths.append((output_role, output))


def _is_same_file(first: Path, second: Path) -> bool:
    """Compare through symbolic and hard links. A terminal or a pipe may be read and written."""
    if first.exists() and second.exists():
        return first.is_file() and first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)
