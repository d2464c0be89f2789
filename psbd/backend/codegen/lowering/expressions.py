"""Lowers expressions."""

import ast
import builtins
import inspect
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from psbd.backend.codegen.lowering import arrays, library, lists
from psbd.backend.codegen.lowering.arithmetic import Operator, binary, converted, integer, negated, selected, truth
from psbd.backend.codegen.lowering.code import Code
from psbd.backend.codegen.lowering.intrinsics import INTRINSICS, cast, conjugate
from psbd.backend.codegen.lowering.joins import Way, join
from psbd.backend.codegen.lowering.values import (
    PARTS,
    Array,
    Number,
    Unsupported,
    Value,
    described,
    is_float,
    is_number,
    known,
    number,
    promoted,
)

Inline: TypeAlias = Callable[..., Value]  # takes the code, a Python function and its arguments

_OPERATORS: dict[type, Operator] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor},
    **{ast.LShift: operator.lshift, ast.RShift: operator.rshift},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
}


class Expressions:
    """Lowers the expressions of one call of a function. `names` holds its variables that have a value here."""

    def __init__(self, code: Code, function: FunctionType, names: dict[str, Value], inline: Inline) -> None:
        self._code, self._function, self._inline = code, function, inline
        self.names = names

    def value(self, node: ast.expr) -> Value:
        code = self._code
        match node:
            case ast.Name(name):
                return self.names[name] if name in self.names else self._outer(name)
            case ast.Constant(constant):
                return known(constant)
            case ast.BinOp(left, sign, right):
                return self.operate(sign, self.value(left), self.value(right))
            case ast.Call(function, arguments, keywords) if all(keyword.arg for keyword in keywords):
                named = {str(keyword.arg): self.value(keyword.value) for keyword in keywords}
                return self.call(self.value(function), *self._values(arguments), **named)
            case ast.Subscript(ast.List([example]), ast.Slice(None, ast.Constant(0), None)):
                return lists.empty(code, self.value(example))
            case ast.List():
                raise Unsupported("a list starts as `[item][:0]`, which is empty and has the types of the item")
            case ast.Subscript(owner, ast.Slice(start, stop, step)):
                items = self.value(owner)
                bounds: list[Value] = [bound and self.value(bound) for bound in (start, stop, step)]
                if isinstance(items, tuple) and not any(isinstance(bound, Number) for bound in bounds):
                    return items[slice(*bounds)]
                return arrays.view(code, arrays.array(items), *bounds)
            case ast.Subscript(owner, place):
                return self.entry(self.value(owner), self.value(place))
            case ast.Attribute(owner, name):
                return self._attribute(self.value(owner), name)
            case ast.Compare(left, signs, operands):
                return self._compare(self.value(left), signs, operands)
            case ast.Tuple(parts):
                return tuple(self._values(parts))
            case ast.IfExp(test, chosen, otherwise):
                return self._choose(self.value(test), partial(self.value, chosen), partial(self.value, otherwise))
            case ast.BoolOp(connective, parts):
                return self._connect(connective, parts)
            case ast.UnaryOp(sign, operand):
                return self._unary(sign, self.value(operand))
        raise Unsupported(f"`{ast.unparse(node)}` cannot be compiled")

    def entry(self, items: Value, place: Value) -> Value:
        if isinstance(items, lists.List):
            return lists.load(self._code, items, place)
        if not isinstance(items, tuple):
            return arrays.load(self._code, arrays.array(items), place)
        if isinstance(place, int) or len(items) < 2:
            position = place if isinstance(place, int) else 0
            if not -len(items) <= position < len(items):
                raise Unsupported(f"a tuple of {len(items)} has no item {position}")
            return items[position]
        is_last = binary(self._code, operator.eq, integer(self._code, place), len(items) - 1)
        return self._choose(is_last, lambda: items[-1], lambda: self.entry(items[:-1], place))

    def store(self, items: Value, place: Value, value: Value) -> None:
        if isinstance(items, lists.List):
            lists.store(self._code, items, place, value)
        else:
            arrays.store(self._code, arrays.array(items), place, value)

    def truth(self, value: Value) -> bool | Number:
        return truth(self._code, lists.length(self._code, value) if isinstance(value, lists.List) else value)

    def operate(self, sign: ast.operator | ast.cmpop, left: Value, right: Value) -> Value:
        code = self._code
        match sign:
            case ast.Is() | ast.IsNot() if left is None or right is None:
                return (left is right) == isinstance(sign, ast.Is)
            case ast.Lt() if isinstance(left, tuple) and isinstance(right, tuple):
                if not left or not right:
                    return len(left) < len(right)
                is_tied = self.operate(ast.Eq(), left[0], right[0])
                rest, first = self.operate(sign, left[1:], right[1:]), self.operate(sign, left[0], right[0])
                return selected(code, is_tied, rest, first)
            case ast.Div() if number(right).dtype in PARTS:
                dividend = converted(code, left, promoted(number(left).dtype, right.dtype))
                return self.call(library.complex_quotient, dividend, converted(code, right, dividend.dtype))
            case ast.Div():
                is_whole = promoted(number(left).dtype, number(right).dtype) in ("bool", "int64")
                return binary(code, operator.truediv, converted(code, left, "float64") if is_whole else left, right)
            case ast.FloorDiv() | ast.Mod():
                return self._divmod(left, right)[isinstance(sign, ast.Mod)]
            case ast.Pow():
                return self.call(pow, left, right)
        if type(sign) not in _OPERATORS:
            raise Unsupported(f"the operator {type(sign).__name__} cannot be compiled")
        return binary(code, _OPERATORS[type(sign)], left, right)

    def call(self, function: Value, /, *arguments: Value, **named: Value) -> Value:
        if getattr(function, "is_twin", False):
            return self._inline(self._code, function, *arguments, **named)
        if function in library.TWINS:
            return self.call(library.TWINS[function], *arguments, **named)
        if function in (min, max) and len(arguments) > 1:
            return reduce(partial(self.call, library.smaller if function is min else library.larger), arguments)
        if function in INTRINSICS:
            lower: Callable[..., Value] = partial(INTRINSICS[function], self._code)
        elif function in (int, float) or (isinstance(function, type) and issubclass(function, np.generic)):
            lower = partial(cast, self._code, function)
        elif function is divmod:
            lower = self._divmod
        elif isinstance(function, _Method):
            lower = function
        else:
            advice = ": mark it with `@twin`" if inspect.isfunction(function) else ""
            raise Unsupported(f"a kernel cannot call {described(function)}{advice}")
        try:
            return lower(*arguments, **named)
        except TypeError as error:
            raise Unsupported(f"{described(function)} cannot take these arguments") from error

    def _values(self, nodes: Sequence[ast.expr]) -> list[Value]:
        values = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append(self.value(node))
            elif isinstance(items := self.value(node.value), tuple):
                values += items
            else:
                raise Unsupported("only a tuple can be unpacked")
        return values

    def _outer(self, name: str) -> Value:
        function, compiled = self._function, self._function.__code__
        if name in compiled.co_varnames:
            raise Unsupported(f"`{name}` may have no value here, or values of types that do not combine")
        if name in compiled.co_freevars and function.__closure__:
            return known(function.__closure__[compiled.co_freevars.index(name)].cell_contents)
        for space in (function.__globals__, vars(builtins)):
            if name in space:
                return known(space[name])
        raise Unsupported(f"`{name}` is not defined")

    def _attribute(self, owner: Value, name: str) -> Value:
        match owner, name:
            case Array(), "size":
                return owner.size
            case Array(), "shape":
                return (owner.size,)
            case Array(), "dtype":
                return np.dtype(owner.dtype)
            case Number() | int(), "real" | "imag":
                return getattr(owner, name)
            case Number() | int(), "conjugate":
                return _Method(conjugate, self._code, owner)
            case lists.List(), "append" | "pop":
                return _Method(lists.append if name == "append" else lists.pop, self._code, owner)
        if is_number(owner) or isinstance(owner, Array | lists.List | tuple) or not hasattr(owner, name):
            raise Unsupported(f"in a kernel, {described(owner)} has no `{name}`")
        return known(getattr(owner, name))

    def _unary(self, sign: ast.unaryop, value: Value) -> Value:
        code = self._code
        match sign:
            case ast.Not():
                return binary(code, operator.xor, self.truth(value), True)
            case ast.Invert():
                return binary(code, operator.xor, value, True if number(value).dtype == "bool" else -1)
            case ast.USub():
                return negated(code, value)
        return value

    def _divmod(self, left: Value, right: Value) -> tuple[Value, Value]:
        code = self._code
        if isinstance(left, int) and isinstance(right, int) and right:
            return divmod(left, right)
        if is_float(promoted(number(left).dtype, number(right).dtype)):
            remainder = binary(code, operator.mod, left, right)
            quotient = binary(code, operator.truediv, binary(code, operator.sub, left, remainder), right)
            return self.call(library.floor_division, right, self.call(library.rounded, quotient), remainder)
        left = integer(code, left)
        if isinstance(right, int) and right > 0 and right.bit_count() == 1:  # a shift rounds down, whatever the sign
            quotient = binary(code, operator.rshift, left, right.bit_length() - 1)
            return quotient, binary(code, operator.and_, left, right - 1)
        right = selected(code, right, integer(code, right), 1)  # a division by zero would end the process
        quotient, remainder = (binary(code, sign, left, right) for sign in (operator.truediv, operator.mod))
        return self.call(library.floor_division, right, quotient, remainder)

    def _compare(self, left: Value, signs: Sequence[ast.cmpop], operands: Sequence[ast.expr]) -> Value:
        right = self.value(operands[0])
        holds = self.operate(signs[0], left, right)
        if len(signs) == 1:
            return holds
        return self._choose(holds, lambda: self._compare(right, signs[1:], operands[1:]), lambda: False)

    def _connect(self, connective: ast.boolop, parts: Sequence[ast.expr]) -> Value:
        first = self.value(parts[0])
        if isinstance(first, lists.List):
            first = self.truth(first)
        if len(parts) == 1:
            return first
        rest = partial(self._connect, connective, parts[1:])
        if isinstance(connective, ast.And):
            return self._choose(first, rest, lambda: first)
        return self._choose(first, lambda: first, rest)

    def _choose(self, test: Value, chosen: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        """Return one of two values. Only that one is evaluated."""
        code, holds = self._code, self.truth(test)
        if isinstance(holds, bool):
            return chosen() if holds else otherwise()
        ways = []
        for block, evaluate in zip(code.branch(holds.parts[0]), (chosen, otherwise), strict=True):
            code.block = block
            result = evaluate()
            ways.append(Way(code.block, {"result": result}))
        return joined_result(code, ways)


class _Method(partial[Any]):
    """An intrinsic that is bound to its first argument."""


def joined_result(code: Code, ways: Sequence[Way]) -> Value:
    """Join ways that each have a `result`."""
    names = join(code, ways)
    if "result" not in names:
        kinds = sorted({described(way.names["result"]) for way in ways})
        raise Unsupported(f"no one type holds the results: {' and '.join(kinds)}")
    return names["result"]
