"""The SIMD vector type of compiled code, and its operations. Importing this module loads Numba.

A scalar of the element type converts implicitly to a vector, by broadcasting. The operations are
lowered directly to LLVM instructions, since an `@overload` would compile a function for each.
"""

import operator
from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
)

from nfg.runtime.jit import vectorization
from nfg.runtime.jit.aliases import (
    IRBuilder,
    IRType,
    IRValue,
    NumbaObject,
    NumbaType,
    TypedIntrinsic,
)
from nfg.runtime.jit.intrinsics import call_llvm, make_code_generator

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_EXPONENT_OFFSET = 2.0**52 + 1023
"""Adding this to an integer-valued float64 leaves the biased exponent in the low bits."""


class SimdVector(types.Type):
    """The Numba type of `lane_count` real or complex numbers, with the layout of an array.

    If `allows_fusion`, LLVM may fuse a multiplication and an addition, so that a lane can differ
    in rounding from the same computation on scalars.
    """

    def __init__(self, element: NumbaType, lane_count: int, *, allows_fusion: bool) -> None:
        super().__init__(f"SimdVector({element}, {lane_count}, {allows_fusion})")
        self.element, self.lane_count = element, lane_count
        self.component_count = 2 if isinstance(element, types.Complex) else 1
        self.fastmath_flags = ("contract",) if allows_fusion else ()

    @property
    def llvm_type(self) -> IRType:
        """The LLVM vector of real components."""
        is_float64 = self.element.bitwidth == 64 * self.component_count
        real_type = ir.DoubleType() if is_float64 else ir.FloatType()
        return ir.VectorType(real_type, self.lane_count * self.component_count)

    def can_convert_from(self, context: NumbaObject, other: NumbaType) -> NumbaObject:
        return Conversion.safe if other == self.element else None

    def unify(self, context: NumbaObject, other: NumbaType) -> NumbaType:
        return self if other == self.element else None

    def emit_load(self, builder: IRBuilder, pointer: IRValue, value_count: IRValue) -> IRValue:
        """Load at most `value_count` values from `pointer`, which need not be aligned."""
        vector_type = self.llvm_type
        pointer = builder.bitcast(pointer, vector_type.as_pointer())
        result = cgutils.alloca_once(builder, vector_type)
        is_partial = builder.icmp_signed("<", value_count, _INT64(self.lane_count))
        with builder.if_else(is_partial) as (partial, full):
            with partial:
                args = [
                    pointer,
                    _INT32(4),
                    self._emit_mask(builder, value_count),
                    vector_type(None),
                ]
                name = f"llvm.masked.load.{_mangle_type(vector_type)}.p0"
                builder.store(call_llvm(builder, name, vector_type, args), result)
            with full:
                builder.store(builder.load(pointer, align=4), result)
        return builder.load(result)

    def emit_store(
        self,
        builder: IRBuilder,
        pointer: IRValue,
        value_count: IRValue,
        vector: IRValue,
        is_nontemporal: IRValue,
    ) -> None:
        """Store at most `value_count` lanes of `vector` to `pointer`.

        If `is_nontemporal`, a full vector that is aligned to a cache line bypasses the cache.
        """
        pointer = builder.bitcast(pointer, vector.type.as_pointer())
        misalignment = builder.and_(builder.ptrtoint(pointer, _INT64), _INT64(63))
        bypasses_cache = builder.and_(is_nontemporal, cgutils.is_null(builder, misalignment))
        is_partial = builder.icmp_signed("<", value_count, _INT64(self.lane_count))
        with builder.if_else(is_partial) as (partial, full):
            with partial:
                args = [vector, pointer, _INT32(4), self._emit_mask(builder, value_count)]
                name = f"llvm.masked.store.{_mangle_type(vector.type)}.p0"
                call_llvm(builder, name, ir.VoidType(), args)
            with full, builder.if_else(bypasses_cache) as (nontemporal, cached):
                with nontemporal:
                    hint = builder.module.add_metadata([_INT32(1)])
                    builder.store(vector, pointer, align=64).set_metadata("nontemporal", hint)
                with cached:
                    builder.store(vector, pointer, align=4)

    def _emit_mask(self, builder: IRBuilder, value_count: IRValue) -> IRValue:
        """Return the mask of the components of the first `value_count` lanes."""
        index_type = ir.VectorType(_INT32, self.llvm_type.count)
        lanes = index_type([index // self.component_count for index in range(index_type.count)])
        limit = _emit_broadcast(builder, index_type, [builder.trunc(value_count, _INT32)])
        return builder.icmp_signed("<", lanes, limit)


_BATCH_VECTOR = SimdVector(types.float64, vectorization.BATCH_LANE_COUNT, allows_fusion=False)


@register_model(SimdVector)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: NumbaObject, vector_type: SimdVector) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type)


def emit_shuffle(builder: IRBuilder, vector: IRValue, get_source: Callable[[int], int]) -> IRValue:
    """Return the vector whose component `i` is `vector[get_source(i)]`."""
    sources = [get_source(index) for index in range(vector.type.count)]
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(sources))(sources))


def emit_min(builder: IRBuilder, x: IRValue, y: IRValue) -> IRValue:
    """Return the minimum of `x` and `y` in each lane, or `y` if either is NaN."""
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


def emit_max(builder: IRBuilder, x: IRValue, y: IRValue) -> IRValue:
    """Return the maximum of `x` and `y` in each lane, or `y` if either is NaN."""
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


def _emit_broadcast(builder: IRBuilder, vector_type: IRType, components: list[IRValue]) -> IRValue:
    """Return the vector of `vector_type` that repeats `components`."""
    vector = vector_type(None)
    for index, component in enumerate(components):
        vector = builder.insert_element(vector, component, _INT32(index))
    return emit_shuffle(builder, vector, lambda index: index % len(components))


def _mangle_type(llvm_type: IRType) -> str:
    """Return the suffix, such as `v8f64`, that `llvm_type` has in the name of an intrinsic."""
    if isinstance(llvm_type, ir.VectorType):
        return f"v{llvm_type.count}{_mangle_type(llvm_type.element)}"
    return llvm_type.intrinsic_name


def _make_constant(llvm_type: IRType, value: float) -> IRValue:
    """Return the scalar or vector constant of `llvm_type` that has `value` in every lane."""
    return llvm_type([value] * llvm_type.count if isinstance(llvm_type, ir.VectorType) else value)


def _get_integer_type(float_type: IRType) -> IRType:
    """Return the int64 scalar or vector type that has as many lanes as `float_type`."""
    is_vector = isinstance(float_type, ir.VectorType)
    return ir.VectorType(_INT64, float_type.count) if is_vector else _INT64


def _get_common_type(*arg_types: NumbaType) -> NumbaType:
    """Return the first vector type in `arg_types`, or float64 if all are scalars."""
    return next((x for x in arg_types if isinstance(x, SimdVector)), types.float64)


@lower_cast(types.Number, SimdVector)
def _cast_to_vector(
    context: NumbaObject, builder: IRBuilder, source: NumbaType, target: SimdVector, value: IRValue
) -> IRValue:
    value = context.cast(builder, value, source, target.element)
    components = cgutils.unpack_tuple(builder, value, 2) if target.component_count > 1 else [value]
    return _emit_broadcast(builder, target.llvm_type, components)


def _define_operator(binary: object, in_place: object, instruction: str) -> None:
    """Define the operators `binary` and `in_place` on real vectors as the LLVM `instruction`."""

    def infer_signature(x: NumbaType, y: NumbaType) -> NumbaType:
        common = _get_common_type(x, y)
        is_real_vector = isinstance(common, SimdVector) and common.component_count == 1
        return common(common, common) if is_real_vector else None

    for function in binary, in_place:
        type_callable(function)(lambda context: infer_signature)

    @lower_builtin(binary, SimdVector, SimdVector)
    def generate_code(
        context: NumbaObject, builder: IRBuilder, signature: NumbaType, args: list[IRValue]
    ) -> IRValue:
        return getattr(builder, instruction)(*args, flags=signature.return_type.fastmath_flags)


_define_operator(operator.add, operator.iadd, "fadd")
_define_operator(operator.sub, operator.isub, "fsub")
_define_operator(operator.mul, operator.imul, "fmul")
_define_operator(operator.truediv, operator.itruediv, "fdiv")


def _define_function(
    function: object, infer_signature: Callable[..., NumbaType], emit: Callable[..., IRValue]
) -> None:
    """Compile calls of the Python `function` to `emit(builder, *args)`."""
    type_callable(function)(lambda context: infer_signature)
    lower_builtin(function, types.VarArg(types.Any))(make_code_generator(emit))


def _infer_elementwise_signature(*arg_types: NumbaType) -> NumbaType:
    common = _get_common_type(*arg_types)
    return common(*[common] * len(arg_types))


def _emit_select(builder: IRBuilder, x: IRValue, y: IRValue, *choices: IRValue) -> IRValue:
    return builder.select(builder.fcmp_ordered("<", x, y), *choices)


def _emit_reduce_max(builder: IRBuilder, x: IRValue) -> IRValue:
    if not isinstance(x.type, ir.VectorType):
        return x
    name = f"llvm.vector.reduce.fmax.{_mangle_type(x.type)}"
    return call_llvm(builder, name, x.type.element, [x])


_define_function(
    vectorization.select_if_less,
    lambda x, y, if_less, otherwise: _infer_elementwise_signature(x, y, if_less, otherwise),
    _emit_select,
)
_define_function(
    vectorization.select_min, lambda x, y: _infer_elementwise_signature(x, y), emit_min
)
_define_function(
    vectorization.select_max,
    lambda x, y: _infer_elementwise_signature(x, y),
    lambda builder, x, y: emit_max(builder, y, x),
)
_define_function(
    vectorization.reduce_max, lambda x: types.float64(_get_common_type(x)), _emit_reduce_max
)


@type_callable(vectorization.as_pointers)
def _type_as_pointers(context: NumbaObject) -> Callable[..., NumbaType]:
    def infer_return_type(arrays: NumbaType, vector_type: NumbaType = None) -> NumbaType:
        vector = _BATCH_VECTOR if vector_type is None else vector_type.instance_type
        fields = [
            types.CPointer(vector if x.ndim == 2 else x.dtype) if isinstance(x, types.Array) else x
            for x in arrays
        ]
        return types.BaseTuple.from_types(fields, getattr(arrays, "instance_class", None))

    return infer_return_type


@lower_builtin(vectorization.as_pointers, types.VarArg(types.Any))
def _lower_as_pointers(
    context: NumbaObject, builder: IRBuilder, signature: NumbaType, args: list[IRValue]
) -> IRValue:
    source_types, target_types = signature.args[0], signature.return_type
    values = cgutils.unpack_tuple(builder, args[0], len(source_types))
    for index, (source, target) in enumerate(zip(source_types, target_types, strict=True)):
        if isinstance(source, types.Array):
            data = context.make_array(source)(context, builder, values[index]).data
            values[index] = builder.bitcast(data, context.get_value_type(target))
    return context.make_tuple(builder, target_types, values)


@intrinsic
def fused_multiply_add(_: NumbaObject, x: NumbaType, y: NumbaType, z: NumbaType) -> TypedIntrinsic:
    """Return `x * y + z` with a single rounding, for float64 scalars or vectors."""

    def emit_code(builder: IRBuilder, *args: IRValue) -> IRValue:
        return call_llvm(builder, f"llvm.fma.{_mangle_type(args[0].type)}", args[0].type, [*args])

    return _infer_elementwise_signature(x, y, z), make_code_generator(emit_code)


@intrinsic
def compute_exp2(_: NumbaObject, exponent: NumbaType) -> TypedIntrinsic:
    """Return `2 ** exponent` for integer-valued float64 lanes up to 1023, and 0 below -1022."""

    def emit_code(builder: IRBuilder, x: IRValue) -> IRValue:
        integer_type = _get_integer_type(x.type)
        clipped = emit_max(builder, x, _make_constant(x.type, -1023.0))
        biased = builder.fadd(clipped, _make_constant(x.type, _EXPONENT_OFFSET))
        bits = builder.shl(builder.bitcast(biased, integer_type), _make_constant(integer_type, 52))
        return builder.bitcast(bits, x.type)

    return _infer_elementwise_signature(exponent), make_code_generator(emit_code)


@intrinsic
def get_binary_exponent(_: NumbaObject, value: NumbaType, default: NumbaType) -> TypedIntrinsic:
    """Return the unbiased exponent of each lane of `value` as a float64, or `default` for a 0.

    For a complex128 scalar, it is the exponent of the component with the larger magnitude.
    """

    def emit_code(builder: IRBuilder, x: IRValue, zero_exponent: IRValue) -> IRValue:
        float_type, integer_type = zero_exponent.type, _get_integer_type(zero_exponent.type)
        components = cgutils.unpack_tuple(builder, x, 2) if value == types.complex128 else [x]
        name = f"llvm.fabs.{_mangle_type(float_type)}"
        magnitude, *others = (call_llvm(builder, name, float_type, [y]) for y in components)
        if others:
            magnitude = emit_max(builder, magnitude, *others)
        bits = builder.bitcast(magnitude, integer_type)
        biased = builder.lshr(bits, _make_constant(integer_type, 52))
        # These are the bits of the float64 2 ** 52 + biased, which avoids a slow conversion.
        offset_bits = builder.or_(biased, _make_constant(integer_type, 0x433 << 52))
        offset_value = builder.bitcast(offset_bits, float_type)
        exponent = builder.fsub(offset_value, _make_constant(float_type, _EXPONENT_OFFSET))
        is_zero = builder.fcmp_ordered("==", magnitude, _make_constant(float_type, 0.0))
        return builder.select(is_zero, zero_exponent, exponent)

    result_type = _get_common_type(value)
    return result_type(value, result_type), make_code_generator(emit_code)
