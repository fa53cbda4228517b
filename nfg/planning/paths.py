"""Conversion to and from the path formats of NumPy, opt_einsum and cotengra.

A linear path lists, for each step, the positions of its operands in a list from which they are
removed and to which the result is appended. In static single assignment (SSA) form, each tensor
has a fixed index instead: first the inputs, from 0, and then the results in order.
"""

import bisect
import contextlib
import operator
from collections.abc import Callable, Iterable

import numpy as np
import opt_einsum

from nfg.errors import InputError
from nfg.planning.network import Network
from nfg.runtime.arrays import Ints


def to_path(pairs: Ints) -> list[tuple[int, int]]:
    """Convert `pairs` in SSA form to a linear path."""
    pending, path = list(range(len(pairs) + 1)), []
    for result, pair in enumerate(np.sort(pairs).tolist(), len(pending)):
        left, right = (bisect.bisect_left(pending, tensor) for tensor in pair)
        del pending[right], pending[left]
        pending.append(result)
        path.append((left, right))
    return path


def to_pairs(order: object, network: Network) -> Ints:
    """Convert `order` to pairs in SSA form for `network`.

    Args:
        order: A linear or SSA path, an object that has a path, an optimizer, or its name.
        network: The network that the path contracts.

    Raises:
        InputError: If `order` is none of these, or its path does not contract `network`.
    """
    if isinstance(order, str):
        order = _find_optimizer(order)
    if hasattr(order, "get_path"):  # A cotengra tree.
        order = order.get_path()
    elif callable(order):
        order = _run_optimizer(order, network)
    elif hasattr(order, "path"):  # A Plan, or opt_einsum's PathInfo.
        order = order.path
    if isinstance(order, Iterable):
        with contextlib.suppress(TypeError):
            steps = [list(map(operator.index, step)) for step in order if not isinstance(step, str)]
            return _split_steps(steps, network.tensor_count)
    raise InputError(f"optimize must be a name, a path or an optimizer, got {order!r}")


def _find_optimizer(name: str) -> object:
    try:
        return opt_einsum.paths.get_path_fn(name)
    except KeyError:
        raise InputError(
            f"optimize names an unknown optimizer {name!r}; use 'auto' or one of opt_einsum's, "
            "such as 'greedy', 'dp' or 'optimal' (importing cotengra registers its optimizers)"
        ) from None


def _run_optimizer(optimizer: Callable[..., object], network: Network) -> object:
    """Return the path that `optimizer`, with opt_einsum's interface, finds for `network`."""
    if network.tensor_count <= 2:
        return [range(network.tensor_count)]
    get_symbol = opt_einsum.get_symbol
    inputs = [frozenset(map(get_symbol, labels)) for labels in network.list_tensor_labels()]
    sizes = {get_symbol(label): int(network.sizes[label]) for label in set(network.labels.tolist())}
    output = frozenset(map(get_symbol, network.output.tolist())) & set(sizes)
    return optimizer(inputs, output, sizes)


def _split_steps(steps: list[list[int]], tensor_count: int) -> Ints:
    """Convert `steps` to SSA pairs. A step with more than two operands is left-associative."""
    is_ssa = any(index >= tensor_count for step in steps for index in step)
    pending: list[int | None] = list(range(tensor_count))
    pairs: list[tuple[int, int]] = []
    for step_index, step in enumerate(steps):
        selected = (pending[index] for index in step if 0 <= index < len(pending))
        operands = [tensor for tensor in selected if tensor is not None]
        if not step or len(set(operands)) < len(step):
            raise InputError(
                f"step {step_index} of the path, {tuple(step)}, is invalid "
                f"for {tensor_count} tensors"
            )
        for index in sorted(step, reverse=True):
            pending[index : index + 1] = [None] * is_ssa
        result = operands[0]
        for operand in operands[1:]:
            pairs.append((result, operand))
            result = tensor_count + len(pairs) - 1
        pending.append(result)
    if (remaining_count := tensor_count - len(pairs)) > 1:
        raise InputError(f"the path leaves {remaining_count} of {tensor_count} tensors, expected 1")
    return np.array(pairs, np.int64).reshape(-1, 2)
