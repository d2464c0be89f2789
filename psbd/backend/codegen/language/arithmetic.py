"""Python's operators, with the same meaning on both devices. Each function returns None for types that it refuses."""

import ast
import operator
from collections.abc import Callable

from psbd.backend.codegen.language.values import Expression, Number, combined, converted, literal

LARGEST_INTEGER = 2**63 - 1

_BITWISE: dict[type, str] = {ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>"}
_COMPARISONS: dict[type, str] = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_RING: dict[type, tuple[str, Callable[[int, int], int]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
}


def common_type(*values: Expression, least: Number = Number.INT) -> Number:
    return max([least, *(value.type for value in values if isinstance(value.type, Number))])


def unary(sign: ast.unaryop, value: Expression) -> Expression | None:
    type = common_type(value)
    match sign:
        case ast.UAdd():
            return converted(value, type)
        case ast.USub() if value.constant is not None:
            return literal(-value.constant)
        case ast.USub():
            return combined(type, "(-{})", converted(value, type))
        case ast.Invert() if value.type is Number.INT:
            return combined(type, "(~{})", value)
    return None


def binary(sign: ast.operator, left: Expression, right: Expression) -> Expression | None:
    if type(sign) in _RING:
        return _ring_operation(sign, left, right)
    if type(sign) in _BITWISE:
        return _bitwise_operation(sign, left, right)
    if isinstance(sign, ast.Div):
        result = common_type(left, right, least=Number.FLOAT)
        form = "divide({}, {})" if result is Number.COMPLEX else "({} / {})"
        return combined(result, form, converted(left, result), converted(right, result))
    if isinstance(sign, ast.FloorDiv | ast.Mod):
        return _floor_division(left, right, wants_remainder=isinstance(sign, ast.Mod))
    return None


def comparison(sign: ast.cmpop, left: Expression, right: Expression) -> Expression | None:
    common = common_type(left, right)
    if type(sign) not in _COMPARISONS or common is Number.COMPLEX:
        return None
    form = f"({{}} {_COMPARISONS[type(sign)]} {{}})"
    return combined(Number.BOOL, form, converted(left, common), converted(right, common))


def _ring_operation(sign: ast.operator, left: Expression, right: Expression) -> Expression:
    (symbol, function), result = _RING[type(sign)], common_type(left, right)
    if left.constant is not None and right.constant is not None:
        folded = function(left.constant, right.constant)
        if abs(folded) <= LARGEST_INTEGER:
            return literal(folded)
    if symbol == "*" and result is Number.COMPLEX:  # a real factor stays real, which halves the multiplications
        operands = [converted(value, common_type(value, least=Number.FLOAT)) for value in (left, right)]
    else:
        operands = [converted(value, result) for value in (left, right)]
    return combined(result, f"({{}} {symbol} {{}})", *operands)


def _bitwise_operation(sign: ast.operator, left: Expression, right: Expression) -> Expression | None:
    form = f"({{}} {_BITWISE[type(sign)]} {{}})"
    if left.type is right.type is Number.BOOL and not isinstance(sign, ast.LShift | ast.RShift):
        return combined(Number.BOOL, form, left, right, cuda=f"bool{form}")
    if common_type(left, right) is not Number.INT:
        return None
    return combined(Number.INT, form, converted(left, Number.INT), converted(right, Number.INT))


def _floor_division(left: Expression, right: Expression, wants_remainder: bool) -> Expression | None:
    result = common_type(left, right)
    if result is Number.COMPLEX:
        return None
    left, right = converted(left, result), converted(right, result)
    divisor = right.constant
    if left.constant is not None and divisor:
        return literal(left.constant % divisor if wants_remainder else left.constant // divisor)
    if divisor is not None and divisor > 0 and divisor.bit_count() == 1:  # a shift rounds down, whatever the sign
        if wants_remainder:
            return combined(result, "({} & {})", left, literal(divisor - 1))
        return combined(result, "({} >> {})", left, literal(divisor.bit_length() - 1))
    if wants_remainder:
        return combined(result, "({} % {})", left, right, cuda="floor_remainder({}, {})")
    return combined(result, "({} // {})", left, right, cuda="floor_quotient({}, {})")
