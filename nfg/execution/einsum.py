"""Einstein summation, with NumPy's notation and none of its limits."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from nfg.errors import InputError
from nfg.execution.contraction import Contraction
from nfg.execution.operands import MIN_UNCOPIED_ENTRIES, contract_operands, describe_operand
from nfg.execution.plan import OptimizeArgument, PlanOptions, build_network, plan_contraction
from nfg.execution.subscripts import Equation, Shapes, Term, parse_interleaved, resolve_equation
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.array_namespace import NUMPY, ArrayNamespace
from nfg.numeric.scaled import Scaled
from nfg.numeric.semirings import FLOAT_SEMIRINGS, Semiring, find_semiring
from nfg.numeric.tables import FLOAT_DTYPES, as_arrays
from nfg.runtime.arrays import DeviceArray, DType
from nfg.runtime.deadline import enforce_time_limit

type ViewSubscripts = tuple[list[int], list[int]]
"""The subscripts with which `numpy.einsum` transposes an array or takes its diagonal."""

MAX_NUMPY_LABELS = 52


@enforce_time_limit
def einsum(
    *operands: object,
    semiring: str | Semiring = "sum-product",
    optimize: OptimizeArgument = "auto",
    memory: float | str | None = None,
) -> ContractionResult:
    """Contract arrays as `numpy.einsum` does, in any semiring, with any number of labels.

    The plans of recent equations and shapes are cached.

    Args:
        *operands: The subscripts and then the arrays, where any character but `,.->` and spaces is
            a label. Or each array followed by its labels, which may be any hashable values, and
            optionally the labels of the output.
        semiring: A `Semiring` or its name.
        optimize: The order, or the method that finds it, as for `nfg.plan`.
        memory: The memory limit, in bytes or as text such as "2GB".

    Returns:
        For floats, an array of the operands' dtype if its largest entry fits in that dtype; much
        smaller entries then underflow, as in NumPy. Otherwise, the types of `nfg.contract`.

    Raises:
        InputError: If the subscripts do not fit the operands, or an entry is not in `semiring`.
        TooLargeError: If the run exceeds the memory limit even when sliced, or the time limit.
        RangeError: If a sum of log-weights or costs overflows.

    Examples:
        >>> a = np.array([[1.0, 2.0], [3.0, 4.0]])
        >>> einsum("ij,j", a, [1, 10])
        array([21., 43.])
        >>> einsum(a, ["from", "via"], a, ["via", "to"], ["from", "to"], semiring="min-sum")
        array([[2., 3.],
               [4., 5.]])
    """
    contraction, arrays, namespace = _plan_operands(operands, optimize, memory)
    algebra = find_semiring(semiring)
    result, dtype = contract_operands(contraction, arrays, algebra, allow_underflow=True)
    result = result if dtype is None else _restore_precision(result, dtype, algebra)
    if semiring == "sum-product" and arrays and all(_is_boolean(namespace, x) for x in arrays):
        return np.asarray(result, bool)[()]
    return result


def contract_without_underflow(*operands: object, semiring: Semiring) -> DeviceArray:
    """Evaluate an `einsum` of NumPy `operands`, with the result types of `nfg.contract`."""
    contraction, arrays, _ = _plan_operands(operands, "auto", None)
    return enforce_time_limit(contract_operands)(contraction, arrays, semiring)[0]


def _restore_precision(result: DeviceArray, dtype: DType, semiring: Semiring) -> ContractionResult:
    """Return `result` in `dtype`, or else in double precision, if its largest entry fits."""
    if getattr(result, "dtype", None) is dtype:
        return result
    if dtype not in FLOAT_DTYPES or semiring not in FLOAT_SEMIRINGS:
        return result
    mantissa = floats = result
    with np.errstate(all="ignore"):
        if isinstance(result, Scaled):
            mantissa, floats = result.mantissa, result.relative(None)
            exponent = result.exponent.max(where=mantissa != 0, initial=result.exponent.min())
            floats = floats * np.exp2(exponent // 2) * np.exp2(exponent - exponent // 2)
        for candidate in dtype, np.result_type(dtype, np.float64):
            rounded = np.asarray(floats, candidate)
            is_normal = abs(rounded).max(initial=0) >= np.finfo(candidate).tiny
            is_lossless = floats is result and np.all(rounded == result)
            has_overflow = np.any(np.isfinite(rounded) != np.isfinite(mantissa))
            if not has_overflow and (is_normal or is_lossless or not semiring.scales):
                return rounded[()]
    return result


def _plan_operands(
    arguments: Sequence[DeviceArray], optimize: OptimizeArgument, memory: float | str | None
) -> tuple[Contraction, tuple[DeviceArray, ...], ArrayNamespace]:
    """Return the contraction for the `arguments` of `einsum`, its arrays, and their namespace."""
    if not arguments:
        raise InputError("einsum needs subscripts and operands")
    equation: str | Equation
    if isinstance(arguments[0], str):
        equation, operands = arguments[0], arguments[1:]
    else:
        equation, operands = parse_interleaved(arguments), arguments[:-1:2]
    is_numpy = all(type(operand) is np.ndarray for operand in operands)
    namespace = NUMPY if is_numpy else ArrayNamespace.from_arrays(operands)
    arrays = operands if is_numpy else as_arrays(operands, describe_operand, namespace)
    shapes = tuple([array.shape for array in arrays])
    strides = tuple([array.strides for array in arrays]) if is_numpy else None
    plan_equation = _plan_equation_cached if isinstance(optimize, str | bool) else _plan_equation
    contraction, views = plan_equation(equation, shapes, strides, optimize, memory)
    if views:
        arrays = [np.einsum(x, *views[i]) if i in views else x for i, x in enumerate(arrays)]
    return contraction, tuple(arrays), namespace


def _is_boolean(namespace: ArrayNamespace, array: DeviceArray) -> bool:
    return (array.dtype if type(array) is np.ndarray else namespace.get_dtype(array)).kind == "b"


def _plan_equation(
    equation: str | Equation,
    shapes: Shapes,
    strides: Shapes | None,
    optimize: OptimizeArgument,
    memory: float | str | None,
) -> tuple[Contraction, dict[int, ViewSubscripts]]:
    """Return the contraction, and the views that it takes instead of some large operands."""
    inputs, output, sizes = resolve_equation(equation, shapes)
    views = {}
    for index, (labels, shape) in enumerate(zip(inputs, shapes, strict=True)):
        is_large = math.prod(shape) > MIN_UNCOPIED_ENTRIES
        if strides and is_large and (view := _find_row_major_view(labels, strides[index])):
            views[index], inputs[index] = view, tuple(labels[axis] for axis in view[1])
    network = build_network(inputs, output, sizes)
    return plan_contraction(network, PlanOptions(optimize, memory=memory)), views


_plan_equation_cached = functools.lru_cache(maxsize=128)(_plan_equation)


def _find_row_major_view(labels: Term, strides: tuple[int, ...]) -> ViewSubscripts | None:
    """Return the view that has each label once, by decreasing stride; None if it is the array."""
    axes = [labels.index(label) for label in labels]
    view_axes = sorted(set(axes), key=lambda axis: (-strides[axis], axis))
    return None if view_axes == axes or len(axes) > MAX_NUMPY_LABELS else (axes, view_axes)
