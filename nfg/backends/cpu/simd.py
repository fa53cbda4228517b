"""SIMD vectors for the dense kernels, as wide as the CPU and the semiring allow.

Where a semiring or a value type has no vector instructions, the operations here take scalars.
"""

from collections.abc import Callable

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from nfg.backends.cpu.program import MAX_LANES
from nfg.numeric.semirings import SEMIRINGS
from nfg.runtime.jit.aliases import IRBuilder, IRValue, NumbaObject, NumbaType, TypedIntrinsic
from nfg.runtime.jit.intrinsics import make_code_generator
from nfg.runtime.jit.simd import SimdVector, emit_max, emit_min, emit_shuffle

_VECTOR_BITS = 1024 if binding.get_host_cpu_features().get("avx512f", False) else 512
"""The width of two vector registers."""
_EMITTERS: dict[object, Callable[[IRBuilder, IRValue, IRValue], IRValue]] = {
    np.add: lambda builder, x, y: builder.fadd(x, y, flags=["contract"]),
    np.multiply: lambda builder, x, y: builder.fmul(x, y, flags=["contract"]),
    np.minimum: emit_min,
    np.maximum: emit_max,
}


def get_semiring_name(algebra: NumbaType) -> str:
    """Return the name of the semiring that the Numba type `algebra` selects."""
    return next(iter(algebra.dtype.fields))


def _get_register_type(algebra: NumbaType, element: NumbaType) -> NumbaType:
    """Return the vector type of `element`, or `element` if `algebra` cannot be vectorized."""
    name = get_semiring_name(algebra)
    is_vectorizable = name == "modular" or SEMIRINGS[name].add in _EMITTERS
    if not is_vectorizable or not isinstance(element, types.Number):
        return element
    lane_count = min(MAX_LANES, _VECTOR_BITS // element.bitwidth)
    return SimdVector(element, lane_count, allows_fusion=True)


@intrinsic
def get_lane_count(_: NumbaObject, algebra: NumbaType, zero: NumbaType) -> TypedIntrinsic:
    """Return how many values of the type of `zero` `load_vector` and `store_vector` transfer."""
    register = _get_register_type(algebra, zero)
    lane_count = register.lane_count if isinstance(register, SimdVector) else 1
    return types.int64(algebra, zero), lambda *_: ir.IntType(64)(lane_count)


@intrinsic
def broadcast_scalar(_: NumbaObject, algebra: NumbaType, value: NumbaType) -> TypedIntrinsic:
    """Return the vector that has `value` in every lane."""
    register = _get_register_type(algebra, value)
    # Numba broadcasts the argument when it casts it to the type in the signature.
    return register(algebra, register), make_code_generator(lambda builder, _, vector: vector)


@intrinsic
def load_vector(
    _: NumbaObject, algebra: NumbaType, base: NumbaType, offset: NumbaType, value_count: NumbaType
) -> TypedIntrinsic:
    """Load a vector of at most `value_count` values, starting from `base[offset]`."""
    register = _get_register_type(algebra, base.dtype)

    def emit_code(
        builder: IRBuilder, _: IRValue, pointer: IRValue, index: IRValue, limit: IRValue
    ) -> IRValue:
        pointer = builder.gep(pointer, [index])
        if isinstance(register, SimdVector):
            return register.emit_load(builder, pointer, limit)
        return builder.load(pointer)

    return register(algebra, base, types.int64, types.int64), make_code_generator(emit_code)


@intrinsic
def store_vector(
    _: NumbaObject,
    base: NumbaType,
    offset: NumbaType,
    value_count: NumbaType,
    vector: NumbaType,
    is_nontemporal: NumbaType,
) -> TypedIntrinsic:
    """Store at most `value_count` lanes of `vector`, starting from `base[offset]`.

    If `is_nontemporal`, the store may bypass the cache.
    """

    def emit_code(
        builder: IRBuilder,
        pointer: IRValue,
        index: IRValue,
        limit: IRValue,
        values: IRValue,
        bypasses_cache: IRValue,
    ) -> None:
        pointer = builder.gep(pointer, [index])
        if isinstance(vector, SimdVector):
            vector.emit_store(builder, pointer, limit, values, bypasses_cache)
        else:
            builder.store(values, pointer)

    signature = types.void(base, types.int64, types.int64, vector, types.boolean)
    return signature, make_code_generator(emit_code)


@intrinsic
def multiply_add_vectors(
    _: NumbaObject, algebra: NumbaType, total: NumbaType, left: NumbaType, right: NumbaType
) -> TypedIntrinsic:
    """Return `total + left * right` in a semiring whose operations are vector instructions."""
    semiring = SEMIRINGS[get_semiring_name(algebra)]
    add, multiply = _EMITTERS[semiring.add], _EMITTERS[semiring.multiply]

    def emit_code(
        builder: IRBuilder, _: IRValue, addend: IRValue, x: IRValue, y: IRValue
    ) -> IRValue:
        if total.component_count == 2:  # x * y = x * y.real + (1j * x) * y.imag
            swapped = emit_shuffle(builder, x, lambda index: index ^ 1)
            rotated = builder.fmul(swapped, x.type([-1.0, 1.0] * total.lane_count))
            imaginary = emit_shuffle(builder, y, lambda index: index | 1)
            addend = add(builder, addend, multiply(builder, rotated, imaginary))
            y = emit_shuffle(builder, y, lambda index: index & ~1)
        return add(builder, addend, multiply(builder, x, y))

    return total(algebra, total, total, total), make_code_generator(emit_code)
