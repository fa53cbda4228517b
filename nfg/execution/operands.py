"""The contraction of a user's arrays: their validation, conversion and dispatch by library."""

import operator
from collections.abc import Sequence

import numpy as np

from nfg.errors import InputError
from nfg.execution.contraction import Contraction
from nfg.execution.evaluate import evaluate_contraction
from nfg.execution.forward import contract_in_place
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.array_namespace import NUMPY, ArrayNamespace
from nfg.numeric.semirings import FLOAT_SEMIRINGS, Semiring
from nfg.numeric.tables import FLOAT_DTYPES, Tables, as_arrays, copy_to_host, find_common_dtype
from nfg.runtime.arrays import Array, DeviceArray, DType, make_filled_array

MIN_UNCOPIED_ENTRIES = 1 << 12
"""For an array with more entries than this, avoiding a copy saves more than it costs."""

describe_operand = "operand {}".format


def contract_operands(
    contraction: Contraction,
    operands: tuple[DeviceArray, ...],
    semiring: Semiring,
    *,
    allow_underflow: bool = False,
) -> tuple[ContractionResult, DType | None]:
    """Return the value of `contraction` on `operands`, and their dtype if NumPy contracted them.

    No entry underflows, except in another array library with `allow_underflow`.
    """
    if (result := contract_in_place(contraction, operands, semiring)) is not None:
        return result, operands[0].dtype
    namespace = ArrayNamespace.from_arrays(operands)
    arrays, shapes = as_arrays(operands, describe_operand, namespace), contraction.input_shapes
    if not arrays and shapes == [()]:
        arrays = [
            make_filled_array((), semiring.literals[1], float if semiring.entries else object)
        ]
    if len(arrays) != len(shapes):
        raise InputError(f"the plan is for {len(shapes)} arrays, not {len(arrays)}")
    for index, (array, shape) in enumerate(zip(arrays, shapes, strict=True)):
        if array.shape != shape:
            raise InputError(
                f"operand {index} has shape {tuple(array.shape)}, but the plan has {shape}"
            )
    if namespace is not NUMPY:
        from nfg.execution.array_api import contract_arrays

        dtype = find_common_dtype(arrays, describe_operand, namespace)
        if dtype in FLOAT_DTYPES and semiring in FLOAT_SEMIRINGS:
            arguments = contraction, namespace, arrays, semiring, dtype
            return contract_arrays(*arguments, allow_underflow=allow_underflow), None
        arrays = copy_to_host(
            arrays, namespace, f"exact arithmetic, or the {semiring.name} semiring,"
        )
    if (result := _contract_converted(contraction, arrays, semiring)) is not None:
        return result, find_common_dtype(arrays, describe_operand, NUMPY)
    tables = Tables.from_arrays(arrays, describe_operand)
    tables.check_semiring(semiring, describe_operand)
    return evaluate_contraction(contraction, tables, semiring), tables.values.dtype


def _contract_converted(
    contraction: Contraction, arrays: Sequence[Array], semiring: Semiring
) -> ContractionResult | None:
    """Copy only the `arrays` that the kernels cannot read; return None if that gains nothing."""
    if sum(array.size for array in arrays) <= MIN_UNCOPIED_ENTRIES * len(arrays):
        return None
    if (dtype := find_common_dtype(arrays, describe_operand, NUMPY)) not in FLOAT_DTYPES:
        return None
    converted = tuple(np.require(array, dtype, ["C", "A"]) for array in arrays)
    if all(map(operator.is_, converted, arrays)):
        return None
    return contract_in_place(contraction, converted, semiring)
