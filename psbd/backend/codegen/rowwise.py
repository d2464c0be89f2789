"""Row kernels: loops over the rows of a matrix that are written once, in Python, for both back ends.

The function takes a row's number, and then arrays and numbers. It may use `if`, `while`, `for` over `range` or `share`,
arithmetic, `abs`, `sqrt`, `min`, `max`, `.real`, `.conjugate()`, its module's constants and the functions of `teams`.

- Entries are widened to 64 bits as they are read, and narrowed as they are stored. Indices must not be negative.
- A name keeps the type of its first value, and lives to the end of the block in which it got that.
- In `a, b = x, y`, y must not use a.
- On a GPU a team of threads runs each row. Outside a `share` they all do the same, and must store the same.
"""

import ast
import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from psbd.backend.base import Backend
from psbd.backend.codegen.kernel import Grid, Twin

_OPERATORS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "/", ast.Mod: "%"},
    **{ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
    **{ast.And: "&&", ast.Or: "||", ast.Not: "!", ast.USub: "-"},
}
_FUNCTIONS = {"max": "larger(", "min": "smaller(", "team_sum": "team_sum(team, ", "team_max": "team_max(team, "}


class RowKernel:
    """Decorates such a function. It is then called with a back end, the number of rows and the size of a team."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function

    def __call__(self, backend: Backend, rows: int, lanes: int, *arguments: Any) -> None:
        twin, written = self._translated
        backend.launch(twin, (lanes, *arguments), written, rows, Grid(lanes * rows))

    @cached_property
    def _translated(self) -> tuple[Twin, frozenset[int]]:
        (tree,) = ast.parse(inspect.getsource(self._function)).body
        assert isinstance(tree, ast.FunctionDef)
        tree = _Constants(self._function.__globals__).visit(tree)
        row, *names = (argument.arg for argument in tree.args.args)
        body = tree.body[bool(ast.get_docstring(tree)) :]
        stores = (node for node in ast.walk(tree) if isinstance(node, ast.Subscript) and type(node.ctx) is ast.Store)
        written = frozenset(1 + names.index(ast.unparse(node.value)) for node in stores)
        cuda = "\n".join(_cuda_function(tree.name, row, names, body))
        loop = ast.unparse(_ForNumba().visit(ast.Module(body, []))).replace("\n", "\n        ")
        python = f"@twin\ndef {tree.name}(_lanes, {', '.join(names)}, _n):\n    for {row} in range(_n):\n        {loop}"
        return Twin("psbd.backend.codegen.teams", tree.name, texts=(python, cuda)), written


class _Constants(ast.NodeTransformer):
    def __init__(self, names: dict[str, Any]) -> None:
        self._names = names

    def visit_Name(self, node: ast.Name) -> ast.expr:
        value = self._names.get(node.id)
        return ast.Constant(value) if isinstance(value, int | float) else node


class _ForNumba(ast.NodeTransformer):
    """Writes the body into the loop over the rows, since a call would count references to each array."""

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        return ast.Continue()

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        node.slice = ast.Call(ast.Name("index"), [self.visit(node.slice)], [])
        return node if isinstance(node.ctx, ast.Store) else ast.BinOp(node, ast.Add(), ast.Constant(0))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Name("team_sum" | "team_max"), [value]):
                return value
            case ast.Call(ast.Name("zero"), [ast.Name(array)]):
                return ast.parse(f"{array}.dtype.type(0) + 0", mode="eval").body
            case ast.Call(ast.Name("share"), bounds):
                return ast.Call(ast.Name("range"), bounds, [])
        return node


def _cuda_function(name: str, row: str, names: Sequence[str], body: Sequence[ast.stmt]) -> Iterator[str]:
    yield f"template <{', '.join(f'class T_{name}' for name in names)}>"
    yield f"DEVICE void {name}(int _lanes, {', '.join(f'T_{name} {name}' for name in names)}, int64 _n, float64*) {{"
    yield f"each_team(_lanes, _n, [&](const Team& team, const int64 {row}) {{"
    yield from _cuda_block(body, set(), may_return=True)
    yield "});\n}"


def _cuda_block(statements: Sequence[ast.stmt], outer: set[str], may_return: bool) -> Iterator[str]:
    declared = set(outer)
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value):
                yield f"{'' if name in declared else 'auto '}{name} = {_cuda(value)};"
                declared.add(name)
            case ast.Assign([ast.Subscript(array, place)], value):
                yield f"store({_cuda(array)}, {_cuda(place)}, {_cuda(value)});"
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs = [ast.Assign([target], value) for target, value in zip(targets, values, strict=True)]
                yield from _cuda_block(pairs, declared, may_return)
                declared |= {target.id for target in targets if isinstance(target, ast.Name)}
            case ast.AugAssign(ast.Name(name) as target, operator, value):
                yield f"{name} = {_cuda(ast.BinOp(target, operator, value))};"
            case ast.If(condition, chosen, otherwise):
                yield f"if ({_cuda(condition)}) {{"
                yield from _cuda_block(chosen, declared, may_return)
                yield "} else {"
                yield from _cuda_block(otherwise, declared, may_return)
                yield "}"
            case ast.For(ast.Name(k), ast.Call(ast.Name("range" | "share" as kind), [begin, end]), inner, []):
                first, step = ("team.lane", "team.lanes") if kind == "share" else (0, 1)
                yield f"for (int64 {k} = {_cuda(begin)} + {first}, _end = {_cuda(end)}; {k} < _end; {k} += {step}) {{"
                yield from _cuda_block(inner, declared, may_return=False)
                yield "}"
            case ast.While(condition, inner, []):
                yield f"while ({_cuda(condition)}) {{"
                yield from _cuda_block(inner, declared, may_return=False)
                yield "}"
            case ast.Return(None) if may_return:
                yield "return;"
            case _:
                raise SyntaxError(f"a row kernel cannot hold `{ast.unparse(statement)}` here")


def _cuda(node: ast.expr) -> str:
    match node:
        case ast.Name(name):
            return name
        case ast.Constant(int() | float() as number):
            return f"({number!r}{'LL' if isinstance(number, int) else ''})"
        case ast.Subscript(array, place):
            return f"wide({_cuda(array)}[{_cuda(place)}])"
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
            return f"({_cuda(left)} {_OPERATORS[type(operator)]} {_cuda(right)})"
        case ast.BoolOp(connective, values):
            return f"({f' {_OPERATORS[type(connective)]} '.join(map(_cuda, values))})"
        case ast.UnaryOp(sign, value):
            return f"({_OPERATORS[type(sign)]}{_cuda(value)})"
        case ast.IfExp(condition, chosen, otherwise):
            return f"({_cuda(condition)} ? {_cuda(chosen)} : {_cuda(otherwise)})"
        case ast.Attribute(value, "real" as name) | ast.Call(ast.Attribute(value, "conjugate" as name), []):
            return f"{name}({_cuda(value)})"
        case ast.Call(ast.Name(name), arguments):
            return f"{_FUNCTIONS.get(name, name + '(')}{', '.join(map(_cuda, arguments))})"
    raise SyntaxError(f"a row kernel cannot hold `{ast.unparse(node)}`")
