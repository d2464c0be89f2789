"""Translates expressions, and finds their types."""

import ast
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from psbd.backend.codegen import teams
from psbd.backend.codegen.language import arithmetic
from psbd.backend.codegen.language.arithmetic import LARGEST_INTEGER, common_type
from psbd.backend.codegen.language.scope import Helper, Scope
from psbd.backend.codegen.language.values import (
    ArrayType,
    Expression,
    Number,
    Type,
    combined,
    converted,
    literal,
    widened,
)

TranslateHelper: TypeAlias = Callable[[Callable[..., Any], tuple[Type, ...]], Helper | None]  # None for a recursion

ATOMICS = (teams.atomic_add, teams.atomic_min, teams.atomic_max, teams.atomic_compare_and_swap)


class Expressions:
    """The translator of one function's expressions."""

    def __init__(self, scope: Scope, translate_helper: TranslateHelper) -> None:
        self._scope, self._translate_helper = scope, translate_helper

    def number(self, node: ast.expr, widest: Number = Number.COMPLEX) -> Expression:
        value = self.translate(node)
        if not isinstance(value.type, Number) or value.type > widest:
            wanted = {Number.INT: "an integer", Number.FLOAT: "a real number"}.get(widest, "a number")
            raise self._scope.error(node, f"`{ast.unparse(node)}` must be {wanted}, but its type is {value.type}")
        return value

    def integer(self, node: ast.expr) -> Expression:
        return converted(self.number(node, Number.INT), Number.INT)

    def array(self, node: ast.expr) -> tuple[Expression, ArrayType]:
        value = self.translate(node)
        if not isinstance(value.type, ArrayType):
            raise self._scope.error(node, f"`{ast.unparse(node)}` must be an array, but its type is {value.type}")
        return value, value.type

    def condition(self, node: ast.expr) -> Expression:
        """Return whether an expression is true. Here `and` and `or` may join any real numbers."""
        if isinstance(node, ast.BoolOp):
            return _joined(node.op, [self.condition(value) for value in node.values])
        value = self.number(node, Number.FLOAT)
        return value if value.type is Number.BOOL else combined(Number.BOOL, "({} != 0)", value)

    def binary(self, node: ast.BinOp | ast.AugAssign, left: Expression, right: Expression) -> Expression:
        return self._accepted(node, arithmetic.binary(node.op, left, right), left, right)

    def translate(self, node: ast.expr) -> Expression:
        scope = self._scope
        match node:
            case ast.Name(name) if scope.is_variable(name):
                return scope.read(node)
            case ast.Name() | ast.Attribute() if (value := scope.outer(node)) is not None:
                return self._constant(node, value)
            case ast.Constant(value):
                return self._constant(node, value)
            case ast.Subscript(owner, place):
                array, type = self.array(owner)
                return entry(array, type, self.integer(place))
            case ast.UnaryOp(ast.Not(), operand):
                return combined(Number.BOOL, "(not {})", self.condition(operand), cuda="(!{})")
            case ast.UnaryOp(sign, operand):
                value = self.number(operand)
                return self._accepted(node, arithmetic.unary(sign, value), value)
            case ast.BinOp(left, _, right):
                return self.binary(node, self.number(left), self.number(right))
            case ast.Compare(left, [sign], [right]):
                operands = self.number(left), self.number(right)
                return self._accepted(node, arithmetic.comparison(sign, *operands), *operands)
            case ast.BoolOp(connective, parts):
                values = [self.number(part) for part in parts]
                if any(value.type is not Number.BOOL for value in values):
                    raise scope.error(node, "outside a condition, `and` and `or` join only truth values")
                return _joined(connective, values)
            case ast.IfExp(test, chosen, otherwise):
                return _choice(self.condition(test), self.number(chosen), self.number(otherwise))
            case ast.Attribute(owner, "real" | "imag" as part):
                value = self.number(owner)
                if value.type is Number.COMPLEX:
                    return combined(Number.FLOAT, f"{{}}.{part}", value)
                return value if part == "real" else converted(literal(0), common_type(value))
            case ast.Call(ast.Attribute(owner, "conjugate"), [], []):
                value = self.number(owner)
                return combined(value.type, "{}.conjugate()" if value.type is Number.COMPLEX else "{}", value)
            case ast.Call(function, arguments, []):
                return self._call(node, scope.outer(function), arguments)
        raise scope.unsupported(node)

    def _constant(self, node: ast.expr, value: object) -> Expression:
        if not isinstance(value, int | float | complex):
            raise self._scope.error(node, f"`{ast.unparse(node)}` must be a Python number, not {type(value).__name__}")
        if isinstance(value, int) and abs(value) > LARGEST_INTEGER:
            raise self._scope.error(node, f"`{ast.unparse(node)}` does not fit in 64 bits")
        return literal(value)

    def _accepted(self, node: ast.expr | ast.stmt, result: Expression | None, *operands: Expression) -> Expression:
        if result is None:
            types = " and ".join(str(operand.type) for operand in operands)
            raise self._scope.error(node, f"`{ast.unparse(node)}` is not part of the kernel language for {types}")
        return result

    def _call(self, node: ast.Call, function: Any, arguments: Sequence[ast.expr]) -> Expression:
        if function in (min, max) and len(arguments) > 1:
            return _extreme(function, [self.number(argument, Number.FLOAT) for argument in arguments])
        if function in ATOMICS and len(arguments) == function.__code__.co_argcount:
            return self._atomic(node, function.__name__, *arguments)
        if function is teams.raise_to and len(arguments) == function.__code__.co_argcount:
            return self._raise_to(node, *arguments)
        if function is teams.team_wait and not arguments:
            self._scope.note_use_of_team(node)
            return combined(None, "pass", cuda="team_wait(team)")
        if inspect.isfunction(function) and function.__module__ != teams.__name__:
            return self._helper(node, function, [self.translate(argument) for argument in arguments])
        if len(arguments) == 1:
            return self._function_of_one(node, function, arguments[0])
        raise self._scope.unsupported(node)

    def _function_of_one(self, node: ast.Call, function: Any, argument: ast.expr) -> Expression:
        if function is abs:
            value = self.number(argument)
            type = common_type(value)
            cuda = {Number.INT: "llabs({})", Number.FLOAT: "fabs({})"}.get(type)
            return combined(min(type, Number.FLOAT), "abs({})", converted(value, type), cuda=cuda)
        if function is math.sqrt:
            return combined(Number.FLOAT, "sqrt({})", converted(self.number(argument, Number.FLOAT), Number.FLOAT))
        if function in (int, float):
            return converted(self.number(argument, Number.FLOAT), Number.INT if function is int else Number.FLOAT)
        if function is teams.zero:
            return converted(literal(0), Number.holding(self.array(argument)[1].dtype))
        if function in (teams.team_sum, teams.team_max):
            self._scope.note_use_of_team(node)
            value = self.number(argument, Number.COMPLEX if function is teams.team_sum else Number.FLOAT)
            type = common_type(value)
            return combined(type, "{}", converted(value, type), cuda=f"{function.__name__}(team, {{}})")
        raise self._scope.unsupported(node)

    def _atomic(self, node: ast.Call, name: str, owner: ast.expr, place: ast.expr, *given: ast.expr) -> Expression:
        array, type = self.array(owner)
        if type.dtype not in ("int32", "int64") or type.local_size:
            raise self._scope.error(node, f"`{name}` needs a kernel's array of int32 or int64, not an {type}")
        self._scope.written.add(array)
        self._scope.note_atomic()
        operands = ", ".join(f"as_{type.dtype}({{}})" for _ in given)
        form = f"as_int64({name}({{}}, {{}}, {operands}))"
        return combined(Number.INT, form, array, self.integer(place), *map(self.integer, given))

    def _raise_to(self, node: ast.Call, owner: ast.expr, place: ast.expr, value: ast.expr) -> Expression:
        """The CPU runs it as any helper. A GPU has an atomic form of its own."""
        array, type = self.array(owner)
        if type.dtype != "float64" or type.local_size:
            raise self._scope.error(node, f"`raise_to` needs a kernel's array of float64, not an {type}")
        operands = array, self.integer(place), converted(self.number(value, Number.FLOAT), Number.FLOAT)
        atomic = combined(None, "raise_to({}, {}, {})", *operands)
        return self._helper(node, teams.raise_to, operands)._replace(cuda=atomic.cuda)

    def _helper(self, node: ast.Call, function: Callable[..., Any], arguments: Sequence[Expression]) -> Expression:
        scope, expected = self._scope, function.__code__.co_argcount
        if len(arguments) != expected:
            raise scope.error(node, f"`{function.__name__}` takes {expected} arguments, not {len(arguments)}")
        if any(argument.type is None for argument in arguments):
            raise scope.error(node, f"the arguments of `{function.__name__}` must be numbers or arrays")
        helper = self._translate_helper(function, tuple(argument.type for argument in arguments))
        if helper is None:
            raise scope.error(node, f"`{function.__name__}` is called recursively")
        scope.written.update(arguments[position] for position in helper.written)
        if helper.uses_team:
            scope.note_use_of_team(node)
        if helper.has_unshared_atomics:
            scope.note_atomic()
        python = ", ".join(argument.python for argument in arguments)
        cuda = ", ".join(["team", *(argument.cuda for argument in arguments)])
        return Expression(helper.result, f"{helper.name}({python})", f"{helper.name}({cuda})")


def entry(array: Expression, type: ArrayType, place: Expression) -> Expression:
    return widened(combined(None, "{}[{}]", array, place), type.dtype)


def _joined(connective: ast.boolop, values: Sequence[Expression]) -> Expression:
    python, cuda = (" and ", " && ") if isinstance(connective, ast.And) else (" or ", " || ")
    places = ["{}"] * len(values)
    return combined(Number.BOOL, f"({python.join(places)})", *values, cuda=f"({cuda.join(places)})")


def _choice(test: Expression, chosen: Expression, otherwise: Expression) -> Expression:
    type = common_type(chosen, otherwise, least=Number.BOOL)
    operands = test, converted(chosen, type), converted(otherwise, type)
    return combined(type, "({1} if {0} else {2})", *operands, cuda="({0} ? {1} : {2})")


def _extreme(function: Callable[..., Any], values: Sequence[Expression]) -> Expression:
    type = common_type(*values)
    python, cuda = ("max({}, {})", "larger({}, {})") if function is max else ("min({}, {})", "smaller({}, {})")
    result = converted(values[0], type)
    for value in values[1:]:
        result = combined(type, python, result, converted(value, type), cuda=cuda)
    return result
