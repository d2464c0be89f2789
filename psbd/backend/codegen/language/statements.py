"""Translates the body of a function."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from psbd.backend.codegen import teams
from psbd.backend.codegen.language.arithmetic import common_type
from psbd.backend.codegen.language.expressions import Expressions, entry
from psbd.backend.codegen.language.scope import Scope
from psbd.backend.codegen.language.values import (
    ArrayType,
    Expression,
    Number,
    combined,
    converted,
    literal,
    named,
)

LARGEST_LOCAL_ARRAY = 256  # entries, of which every GPU thread has its own


class _Loop(NamedTuple):
    breaks: list[set[str]]  # the variables that have a value at each `break`
    is_share: bool


class Body:
    """Collects a function's statements as lines in both languages.

    `numbers` gives the names that it makes up a suffix of their own. A kernel's body is written into the CPU's loop
    over the rows, where `return` becomes `continue`.
    """

    def __init__(self, scope: Scope, expressions: Expressions, numbers: Iterator[int], is_kernel: bool) -> None:
        self._scope, self._expressions, self._numbers, self._is_kernel = scope, expressions, numbers, is_kernel
        self.python: list[str] = []
        self.cuda: list[str] = []
        self.result: Number | None = None
        self._has_returned = False
        self._depth = 0
        self._loops: list[_Loop] = []

    def translate(self) -> None:
        tree = self._scope.tree
        statements = tree.body[1:] if ast.get_docstring(tree) else tree.body
        if self._block(statements) and self.result is not None:
            raise self._scope.error(tree.body[-1], "the function can end without returning a value")

    def assign(self, variable: Expression, value: Expression) -> None:
        self._write("{} = {}", "{} = {};", variable, value)

    def _write(self, python: str, cuda: str, *operands: Expression) -> None:
        line = combined(None, python, *operands, cuda=cuda)
        self.python.append("    " * self._depth + line.python)
        self.cuda.append("    " * self._depth + line.cuda)

    @contextmanager
    def _nested(self, python: str, cuda: str, *operands: Expression) -> Iterator[None]:
        self._write(python + ":", cuda + " {{", *operands)
        self._depth += 1
        yield
        self._depth -= 1
        self.cuda.append("    " * self._depth + "}")

    def _held(self, value: Expression) -> Expression:
        """Evaluate a number now, and return a name for it."""
        if value.constant is not None:
            return value
        temporary = named(value.type, f"_value{next(self._numbers)}")
        self._write("{} = {}", "const auto {} = {};", temporary, value)
        return temporary

    def _block(self, statements: Sequence[ast.stmt]) -> bool:
        """Translate the statements that can be reached, and return whether the end of them can."""
        return all(self._statement(statement) for statement in statements or [ast.Pass()])

    def _statement(self, node: ast.stmt) -> bool:
        """Translate a statement, and return whether the next one can be reached."""
        expressions = self._expressions
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(function, [size, fill], [])) if (
                self._scope.outer(function) is teams.local_array
            ):
                self._local_array(node, name, size, fill)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
                held = [self._held(expressions.number(value)) for value in values]
                for target, value in zip(targets, held, strict=True):
                    self._assign_to(target, value)
            case ast.Assign([ast.Name() | ast.Subscript() as target], source):
                self._assign_to(target, expressions.number(source))
            case ast.AugAssign(ast.Name() as target, _, operand):
                self._assign_to(target, expressions.binary(node, *map(expressions.number, (target, operand))))
            case ast.AugAssign(ast.Subscript(owner, subscript), _, operand):
                place = self._held(expressions.integer(subscript))
                before = entry(*expressions.array(owner), place)
                self._store(owner, place, expressions.binary(node, before, expressions.number(operand)))
            case ast.Expr(ast.Call() as call):
                self._write("{}", "{};", expressions.translate(call))
            case ast.Pass():
                self._write("pass", ";")
            case ast.If():
                return self._if(node)
            case ast.For(ast.Name(name), ast.Call(_, [_] | [_, _] | [_, _, _], []) as call, statements, []):
                self._for(name, call, statements)
            case ast.While(test, statements, []):
                return self._while(test, statements)
            case ast.Break():
                if self._loops[-1].is_share:
                    raise self._scope.error(node, "`break` cannot leave a `share`, whose other threads would go on")
                self._loops[-1].breaks.append(set(self._scope.assigned))
                self._write("break", "break;")
                return False
            case ast.Continue():
                self._write("continue", "continue;")
                return False
            case ast.Return():
                self._return(node)
                return False
            case _:
                raise self._scope.unsupported(node)
        return True

    def _assign_to(self, target: ast.expr, value: Expression) -> None:
        match target:
            case ast.Name(name):
                self.assign(self._scope.define(target, name, value.type), value)
            case ast.Subscript(owner, place):
                self._store(owner, self._expressions.integer(place), value)
            case _:
                raise self._scope.unsupported(target)

    def _store(self, owner: ast.expr, place: Expression, value: Expression) -> None:
        array, type = self._expressions.array(owner)
        if value.type is Number.COMPLEX and Number.holding(type.dtype) is not Number.COMPLEX:
            raise self._scope.error(owner, f"`{ast.unparse(owner)}` is an {type}, and cannot hold a complex number")
        self._scope.written.add(array)
        self._write("{}[{}] = {}", "store({}, {}, {});", array, place, converted(value, common_type(value)))

    def _local_array(self, node: ast.stmt, name: str, size: ast.expr, fill: ast.expr) -> None:
        scope, length = self._scope, self._expressions.integer(size).constant
        if length is None or not 1 <= length <= LARGEST_LOCAL_ARRAY:
            raise scope.error(node, f"the size of a local array must be a constant from 1 to {LARGEST_LOCAL_ARRAY}")
        value = self._expressions.number(fill)
        type = common_type(value)
        value = self._held(converted(value, type))
        array = scope.define(node, name, ArrayType(type.dtype, length), f"_local{next(self._numbers)}")
        with self._nested("for _k in range({0})", "for (int _k = 0; _k < {0}; ++_k)", literal(length)):
            self._write("{}[_k] = {}", "{}[_k] = {};", array, value)

    def _if(self, node: ast.If) -> bool:
        scope, before = self._scope, set(self._scope.assigned)
        with self._nested("if {}", "if ({})", self._expressions.condition(node.test)):
            ends = [scope.assigned] if self._block(node.body) else []
        scope.assigned = before
        with self._nested("else", "else"):
            if self._block(node.orelse):
                ends.append(scope.assigned)
        return self._go_on_from(ends)

    def _while(self, test: ast.expr, statements: Sequence[ast.stmt]) -> bool:
        before, loop = set(self._scope.assigned), _Loop([], is_share=False)
        with self._nested("while {}", "while ({})", self._expressions.condition(test)):
            self._loop_body(loop, statements)
        is_endless = isinstance(test, ast.Constant) and test.value is True
        return self._go_on_from(loop.breaks if is_endless else [before])

    def _for(self, name: str, call: ast.Call, statements: Sequence[ast.stmt]) -> None:
        scope, function = self._scope, self._scope.outer(call.func)
        if function not in (range, teams.share):
            raise scope.error(call, "`for` runs only over `range` or `share`")
        bounds = [self._held(self._expressions.integer(argument)) for argument in call.args]
        begin, end = bounds[:2] if len(bounds) > 1 else (literal(0), bounds[0])
        step = bounds[2] if len(bounds) > 2 else literal(1)
        if step.constant == 0:
            raise scope.error(call, "the step must not be zero")
        if step.constant is None:
            test = "({3} > 0 ? {0} < {2} : {3} < 0 && {0} > {2})"
        else:
            test = "{0} < {2}" if step.constant > 0 else "{0} > {2}"
        if function is teams.share:
            scope.note_use_of_team(call)
            cuda = f"for (int64 {{0}} = {{1}} + team.lane * {{3}}; {test}; {{0}} += team.lanes * {{3}})"
        else:
            cuda = f"for (int64 {{0}} = {{1}}; {test}; {{0}} += {{3}})"
        python = "for {0} in range({1}, {2})" if step.constant == 1 else "for {0} in range({1}, {2}, {3})"
        before, counter = set(scope.assigned), named(Number.INT, f"_count{next(self._numbers)}")
        with self._nested(python, cuda, counter, begin, end, step):
            self.assign(scope.define(call, name, Number.INT), counter)
            self._loop_body(_Loop([], is_share=function is teams.share), statements)
        scope.assigned = before

    def _loop_body(self, loop: _Loop, statements: Sequence[ast.stmt]) -> None:
        was_in_share = self._scope.is_in_share
        self._scope.is_in_share = was_in_share or loop.is_share
        self._loops.append(loop)
        self._block(statements)
        self._loops.pop()
        self._scope.is_in_share = was_in_share

    def _go_on_from(self, ends: Sequence[set[str]]) -> bool:
        """Join the ways that lead to the next statement, given what each has assigned. Return whether there is one."""
        if ends:
            self._scope.assigned = set.intersection(*ends)
        return bool(ends)

    def _return(self, node: ast.Return) -> None:
        scope = self._scope
        if self._is_kernel:
            if node.value or self._loops:
                raise scope.error(node, "a kernel returns no value, and not from inside a loop")
            self._write("continue", "return;")
            return
        if scope.is_in_share:
            raise scope.error(node, "`return` cannot leave a `share`, whose other threads would go on")
        value = self._expressions.number(node.value) if node.value else named(None, "")
        result = common_type(value, least=Number.BOOL) if node.value else None
        if self._has_returned and result is not self.result:
            raise scope.error(node, f"the result changes its type from {self.result} to {result}")
        self.result, self._has_returned = result, True
        self._write("return {}", "return {};", value)
