"""Names and exact entries as JSON. A type that JSON lacks is a list that begins with a tag."""

import sys
from fractions import Fraction
from typing import Any

import numpy as np

from bridges.formats.expression_size import MAX_BITS, SympyObject, check_expression_size
from nfg import InputError, Polynomial
from nfg.model.names import GeneratedName
from nfg.runtime.optional import import_optional

type JsonValue = Any
"""Parsed JSON, or a value decoded from it. Its type is known only when a file is read."""


def encode_value(value: object) -> JsonValue:
    """Return the JSON from which `decode_value` restores `value`."""
    match value.item() if isinstance(value, np.generic) else value:
        case None | bool() | str() as primitive if type(primitive) in (type(None), bool, str):
            return primitive
        case int() as integer if type(integer) is int:
            return integer if abs(integer) < 2**53 else ["int", hex(integer)]
        case float() as real:
            return ["float", real.hex()]
        case complex() as scalar:
            return ["complex", encode_value(scalar.real), encode_value(scalar.imag)]
        case Fraction() as ratio:
            return ["fraction", *map(encode_value, ratio.as_integer_ratio())]
        case bytes() as data:
            return ["bytes", data.hex()]
        case GeneratedName(name, index, mark):
            return [mark.removeprefix("\0"), encode_value(name), index]
        case tuple() as items:
            return ["tuple", *map(encode_value, items)]
        case frozenset() as members:
            return ["frozenset", *sorted(map(encode_value, members), key=repr)]
        case Polynomial() as polynomial:
            return ["polynomial", *map(encode_value, polynomial.coefficients.items())]
    if (sympy := sys.modules.get("sympy")) and isinstance(value, sympy.Basic):
        encoded = _encode_expression(sympy, value)
        try:
            check_expression_size(value)
        except ValueError as error:
            raise InputError(f"an expression cannot be saved: {error}") from None
        return ["sympy", *encoded]
    raise InputError(f"{value!r} cannot be saved: the format has no {type(value).__name__}")


def _encode_expression(sympy: SympyObject, value: SympyObject) -> list[JsonValue]:
    kind = type(value).__name__
    if kind == "Symbol":
        return [kind, value.name, value.assumptions0]
    if value.is_Rational:
        return ["Rational", encode_value(int(value.p)), encode_value(int(value.q))]
    if value.is_Float:
        return [kind, *(encode_value(int(part)) for part in (*value._mpf_[:3], value._prec))]  # noqa: SLF001
    if getattr(sympy.S, kind, None) is value:
        return ["S", kind]
    if _find_operation(sympy, kind) is not type(value):
        raise InputError(f"{value!r} cannot be saved: the format has no SymPy {kind}")
    return [kind, *(["sympy", *_encode_expression(sympy, x)] for x in value.args)]


def _find_operation(sympy: SympyObject, name: str) -> SympyObject:
    """Return the SymPy operator or function class called `name`, or None."""
    candidate = vars(sympy).get(name)
    base_classes = sympy.Add, sympy.Mul, sympy.Pow, sympy.Function
    return (
        candidate if isinstance(candidate, type) and issubclass(candidate, base_classes) else None
    )


def decode_value(value: JsonValue) -> JsonValue:
    """Invert `encode_value`. Raise `ValueError` if `value` is not one of its results."""
    match value:
        case None | bool() | int() | str():
            return value
        case ["int", digits]:
            return int(digits, 16)
        case ["float", digits]:
            return float.fromhex(digits)
        case ["complex", real, imaginary]:
            return complex(decode_value(real), decode_value(imaginary))
        case ["fraction", numerator, denominator]:
            return Fraction(decode_value(numerator), decode_value(denominator))
        case ["bytes", digits]:
            return bytes.fromhex(digits)
        case ["tuple", *items]:
            return tuple(map(decode_value, items))
        case ["frozenset", *members]:
            return frozenset(map(decode_value, members))
        case ["polynomial", *terms]:
            return Polynomial(dict(map(decode_value, terms)))
        case ["copy" | "boxed" | "auxiliary" | "determined" as mark, name, int(index)]:
            return GeneratedName(decode_value(name), index, f"\0{mark}")
        case ["sympy", *parts]:
            check_expression_size(expression := _decode_expression(parts))
            return expression
    raise ValueError(f"unknown value {str(value)[:60]}")


def _decode_expression(parts: list[JsonValue]) -> SympyObject:
    """Build an expression from `parts`. SymPy evaluates strings, so it gets only symbol names."""
    sympy = import_optional("sympy", "a file with symbols")
    match parts:
        case ["Symbol", str(name), dict(assumptions)]:
            return sympy.Symbol(name, **assumptions)
        case ["Rational", numerator, denominator]:
            return sympy.Rational(int(decode_value(numerator)), int(decode_value(denominator)))
        case ["Float", *numbers]:
            sign, mantissa, exponent, precision = (int(decode_value(number)) for number in numbers)
            if not 0 < precision <= MAX_BITS:
                raise ValueError(f"the precision of a SymPy Float must be 1 to {MAX_BITS:,} bits")
            binary = sign, mantissa, exponent, mantissa.bit_length()
            return sympy.Float(binary, precision=precision)
        case ["S", str(name)] if isinstance(constant := getattr(sympy.S, name), sympy.Expr):
            return constant
        case [str(name), *encoded] if operation := _find_operation(sympy, name):
            is_nested = all(isinstance(part, list) and part[:1] == ["sympy"] for part in encoded)
            arguments = [_decode_expression(part[1:]) for part in encoded if is_nested]
            if arguments:
                return operation(*arguments, evaluate=False)
    raise ValueError(f"unknown SymPy expression {str(parts)[:60]}")
