"""Scalar machine operations that Numba does not provide. Only compiled code can call them."""

from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nfg.runtime.jit.aliases import (
    CodeGenerator,
    IRBuilder,
    IRType,
    IRValue,
    NumbaObject,
    NumbaType,
    TypedIntrinsic,
)


def make_code_generator(emit: Callable[..., IRValue]) -> CodeGenerator:
    """Adapt `emit(builder, *args)` to the calling convention of Numba's code generators."""
    return lambda context, builder, signature, args: emit(builder, *args)


def call_llvm(builder: IRBuilder, name: str, return_type: IRType, args: list[IRValue]) -> IRValue:
    """Emit a call to the LLVM intrinsic `name` with `args`."""
    signature = ir.FunctionType(return_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


@intrinsic
def count_set_bits(_: NumbaObject, word: NumbaType) -> TypedIntrinsic:
    """Return the population count of `word`."""
    return types.int64(types.int64), make_code_generator(ir.IRBuilder.ctpop)


@intrinsic
def count_trailing_zeros(_: NumbaObject, word: NumbaType) -> TypedIntrinsic:
    """Return the index of the lowest set bit of `word`, which must not be 0."""

    def emit_code(builder: IRBuilder, bits: IRValue) -> IRValue:
        return builder.cttz(bits, ir.IntType(1)(1))

    return types.int64(types.int64), make_code_generator(emit_code)


@intrinsic
def as_pointer(_: NumbaObject, address: NumbaType, example: NumbaType) -> TypedIntrinsic:
    """Cast the integer `address` to an unchecked pointer to values of the type of `example`."""
    pointer_type = types.CPointer(types.unliteral(example))

    def generate_code(
        context: NumbaObject, builder: IRBuilder, signature: NumbaType, args: list[IRValue]
    ) -> IRValue:
        return builder.inttoptr(args[0], context.get_value_type(pointer_type))

    return pointer_type(types.int64, example), generate_code


@intrinsic
def offset_pointer(_: NumbaObject, pointer: NumbaType, offset: NumbaType) -> TypedIntrinsic:
    """Return the pointer to `pointer[offset]`."""

    def emit_code(builder: IRBuilder, base: IRValue, index: IRValue) -> IRValue:
        return builder.gep(base, [index])

    return pointer(pointer, types.int64), make_code_generator(emit_code)


@intrinsic
def compute_power_of_two(_: NumbaObject, exponent: NumbaType) -> TypedIntrinsic:
    """Return `2.0 ** exponent` for an integer from -1022 to 1023, and 0.0 for -1023."""

    def emit_code(builder: IRBuilder, unbiased: IRValue) -> IRValue:
        biased = builder.add(unbiased, unbiased.type(1023))
        return builder.bitcast(builder.shl(biased, biased.type(52)), ir.DoubleType())

    return types.float64(types.int64), make_code_generator(emit_code)


@intrinsic
def get_magnitude_bits(_: NumbaObject, value: NumbaType) -> TypedIntrinsic:
    """Return the bits of the float64 `max(abs(value.real), abs(value.imag))` as an integer.

    The integers have the order of the floats, with inf and then NaN last, and LLVM can vectorize a
    loop that compares them.
    """
    real_type = getattr(value, "underlying_float", value)

    def generate_code(
        context: NumbaObject, builder: IRBuilder, signature: NumbaType, args: list[IRValue]
    ) -> IRValue:
        components = args if real_type == value else cgutils.unpack_tuple(builder, args[0], 2)
        int64 = ir.IntType(64)
        floats = [context.cast(builder, x, real_type, types.float64) for x in components]
        bits = [builder.and_(builder.bitcast(x, int64), int64(2**63 - 1)) for x in floats]
        return builder.select(builder.icmp_signed(">", bits[0], bits[-1]), bits[0], bits[-1])

    return types.int64(value), generate_code
