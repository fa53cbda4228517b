"""Networks without values, in the JSON layouts of cotengra and of OMEinsum."""

import json
from collections.abc import Hashable
from typing import NamedTuple

from bridges.formats import limits
from bridges.formats.text import PathLike, read_text
from nfg import InputError


class Shapes(NamedTuple):
    """The first three arguments of `nfg.plan`.

    Attributes:
        inputs: The labels of each tensor.
        output: The labels of the result.
        sizes: The size of each label.
    """

    inputs: list[list[Hashable]]
    output: list[Hashable]
    sizes: dict[Hashable, int]


def read_shapes(path: PathLike) -> Shapes:
    """Read the shapes of a tensor network from JSON.

    Args:
        path: A file with the keys `{inputs, output, size_dict}` (cotengra) or
            `{einsum: {ixs, iy}, size}` (OMEinsum).

    Returns:
        The `inputs`, `output` and `sizes` arguments of `nfg.plan`, with strings as labels.

    Raises:
        InputError: The file is not JSON in either layout.
        TooLargeError: The decompressed text exceeds the limit for the file's size.
        OSError: `path` cannot be read.

    Examples:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "shapes.json")
        ...     _ = path.write_text('{"inputs": [["a"]], "output": [], "size_dict": {"a": 2}}')
        ...     bridges.read_shapes(path)
        Shapes(inputs=[['a']], output=[], sizes={'a': 2})
    """
    limits.SizeLimits(path).check_length(text := read_text(path))
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not JSON: {error.msg}") from None
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as JSON: {error}") from None
    match document:
        case {"inputs": list(inputs), "output": output, "size_dict": dict(sizes)} | {
            "einsum": {"ixs": list(inputs), "iy": output},
            "size": dict(sizes),
        }:
            tensors = [_parse_labels(x, f"{path}: input {index}") for index, x in enumerate(inputs)]
            return Shapes(tensors, _parse_labels(output, f"{path}: the output"), sizes)
    raise InputError(
        f"{path}: expected the keys inputs, output and size_dict, or einsum (ixs, iy) and size"
    )


def _parse_labels(term: object, location: str) -> list[Hashable]:
    if not isinstance(term, list | str) or not all(isinstance(x, int | str) for x in term):
        raise InputError(f"{location} must be a list of strings or integers")
    return list(map(str, term))
