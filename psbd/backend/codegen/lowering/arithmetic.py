"""Conversions and operators that take a few instructions. `library` has the longer ones."""

import operator
from collections.abc import Callable

from psbd.backend.codegen.lowering.code import Code
from psbd.backend.codegen.lowering.values import (
    HELD,
    PARTS,
    STORED,
    Number,
    Unsupported,
    Value,
    described,
    is_float,
    number,
    promoted,
)

Operator = Callable[[Value, Value], Value]

# The instruction for integers, and the one for floats.
_INSTRUCTIONS: dict[Operator, tuple[str, str]] = {
    operator.add: ("add nsw", "fadd"),
    operator.sub: ("sub nsw", "fsub"),
    operator.mul: ("mul", "fmul"),
    operator.truediv: ("sdiv", "fdiv"),
    operator.mod: ("srem", "frem"),
    operator.and_: ("and", ""),
    operator.or_: ("or", ""),
    operator.xor: ("xor", ""),
    operator.lshift: ("shl", ""),
    operator.rshift: ("ashr", ""),
    operator.eq: ("icmp eq", "fcmp oeq"),
    operator.ne: ("icmp ne", "fcmp une"),
    operator.lt: ("icmp slt", "fcmp olt"),
    operator.le: ("icmp sle", "fcmp ole"),
    operator.gt: ("icmp sgt", "fcmp ogt"),
    operator.ge: ("icmp sge", "fcmp oge"),
}
_LOGICAL = operator.and_, operator.or_, operator.xor


def converted(code: Code, value: Value, dtype: str) -> Number:
    """Return a number as another type. An integer that is cut to fewer bits is widened again."""
    given = number(value)
    if given.dtype == dtype:
        return given
    if dtype in PARTS:
        return joined(*(converted(code, part, PARTS[dtype]) for part in (given.real, given.imag)))
    if dtype == "bool":
        return number(truth(code, given))
    if given.dtype in PARTS:
        raise Unsupported(f"a complex number does not fit {dtype}")
    if dtype not in HELD:
        return widened(code, narrowed(code, given, dtype), dtype)
    if given.dtype == "bool":
        conversion = "uitofp" if is_float(dtype) else "zext"
    elif given.dtype == "int64":
        conversion = "sitofp"
    else:
        conversion = {"int64": "fptosi", "float32": "fptrunc", "float64": "fpext"}[dtype]
    result = code.let(f"{conversion} {given} to {HELD[dtype]}")
    return Number(dtype, (code.let(f"freeze i64 {result}") if conversion == "fptosi" else result,))  # it may be NaN


def narrowed(code: Code, value: Value, dtype: str) -> str:
    """Return the operand that an array of integers or truth values stores for a number."""
    if dtype == "bool":
        return code.let(f"zext {converted(code, value, dtype)} to i8")
    return code.let(f"trunc {converted(code, value, 'int64')} to {STORED[dtype]}")


def widened(code: Code, stored: str, dtype: str) -> Number:
    """The reverse of `narrowed`."""
    if dtype == "bool":
        return Number(dtype, (code.let(f"icmp ne i8 {stored}, 0"),))
    return Number("int64", (code.let(f"{'zext' if dtype[0] == 'u' else 'sext'} {STORED[dtype]} {stored} to i64"),))


def joined(real: Number, imag: Number) -> Number:
    return Number("complex64" if real.dtype == "float32" else "complex128", real.parts + imag.parts)


def integer(code: Code, value: Value) -> Number:
    if number(value).dtype not in ("bool", "int64"):
        raise Unsupported(f"an integer is needed, not {described(value)}")
    return converted(code, value, "int64")


def truth(code: Code, value: Value) -> bool | Number:
    if isinstance(value, int):
        return bool(value)
    return value if number(value).dtype == "bool" else binary(code, operator.ne, value, False)


def negated(code: Code, value: Value) -> Value:
    if not isinstance(value, Number) or value.dtype in ("bool", "int64"):
        return binary(code, operator.sub, 0, value)
    return Number(value.dtype, tuple(code.let(f"fneg {HELD[value.dtype]} {part}") for part in value.parts))


def selected(code: Code, condition: Value, chosen: Value, otherwise: Value) -> Value:
    """Return one of two numbers, without a branch."""
    if isinstance(condition, int) and isinstance(chosen, int) and isinstance(otherwise, int):
        return chosen if condition else otherwise
    dtype, test = promoted(number(chosen).dtype, number(otherwise).dtype), converted(code, condition, "bool")
    pairs = zip(converted(code, chosen, dtype).parts, converted(code, otherwise, dtype).parts, strict=True)
    return Number(dtype, tuple(code.let(f"select {test}, {HELD[dtype]} {a}, {HELD[dtype]} {b}") for a, b in pairs))


def binary(code: Code, sign: Operator, left: Value, right: Value, flags: str = "") -> Value:
    """Apply an operator. `/` and `%` are those of C, and take no complex divisor. `flags` go to sums of floats."""
    if isinstance(left, int) and isinstance(right, int) and sign not in (operator.truediv, operator.mod):
        return sign(left, right)
    left, right = number(left), number(right)
    dtype = promoted(left.dtype, right.dtype)
    if dtype in PARTS:
        return _complex_binary(code, sign, left, right, dtype, flags)
    if dtype == "bool" and sign not in _LOGICAL:
        dtype = "int64"
    for_integers, for_floats = _INSTRUCTIONS[sign]
    if is_float(dtype) and not for_floats:
        raise Unsupported("a bitwise operator takes integers")
    instruction = for_floats + flags if is_float(dtype) else for_integers
    result = code.let(f"{instruction} {converted(code, left, dtype)}, {converted(code, right, dtype).parts[0]}")
    return Number("bool" if "cmp" in instruction else dtype, (result,))


def _complex_binary(code: Code, sign: Operator, left: Number, right: Number, dtype: str, flags: str) -> Number:
    def apply(sign: Operator, first: Number, second: Number) -> Number:
        return binary(code, sign, first, second, flags)

    if sign is operator.mul and left.dtype not in PARTS:
        left, right = right, left
    a, b = converted(code, left, dtype), converted(code, right, dtype)
    if sign in (operator.mul, operator.truediv) and right.dtype not in PARTS:
        return joined(apply(sign, a.real, b.real), apply(sign, a.imag, b.real))
    if sign is operator.mul:
        real = apply(operator.sub, apply(sign, a.real, b.real), apply(sign, a.imag, b.imag))
        return joined(real, apply(operator.add, apply(sign, a.real, b.imag), apply(sign, a.imag, b.real)))
    if sign not in (operator.add, operator.sub, operator.eq, operator.ne):
        raise Unsupported("complex numbers do not have this operator")
    real, imag = apply(sign, a.real, b.real), apply(sign, a.imag, b.imag)
    if real.dtype == "bool":
        return apply(operator.and_ if sign is operator.eq else operator.or_, real, imag)
    return joined(real, imag)
