"""Type aliases for code that Numba compiles, and for the code that extends Numba.

Each stands for `Any`, for the reason in its docstring. This module does not import Numba.
"""

from collections.abc import Callable
from typing import Any

type KernelValue = Any
"""A number, a SIMD vector or a (mantissa, exponent) pair. Numba compiles a kernel for each type."""
type Pointer = Any
"""An unchecked C pointer. The type exists only in compiled code."""
type Record = Any
"""One element of a structured array. Its attributes are the fields of a dtype made at run time."""
type AlgebraArray = Any
"""A structured array whose first field is named after a semiring, so that its Numba type selects
the arithmetic of a kernel."""

type NumbaType = Any
"""A type or signature of Numba's type system, which has no annotations."""
type NumbaObject = Any
"""A context, dispatcher, event or other object of Numba's compiler, which has no annotations."""
type IRBuilder = Any
"""An `llvmlite.ir.IRBuilder`. llvmlite has no annotations."""
type IRType = Any
"""An `llvmlite.ir.Type`. llvmlite has no annotations."""
type IRValue = Any
"""An `llvmlite.ir.Value`. llvmlite has no annotations."""

type CodeGenerator = Callable[[NumbaObject, IRBuilder, NumbaType, list[IRValue]], IRValue]
"""Emits the LLVM code of a call, from the target context, builder, signature and arguments."""
type TypedIntrinsic = tuple[NumbaType, CodeGenerator]
"""The signature and the code generator that the definition of an intrinsic returns."""
