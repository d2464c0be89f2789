"""What is known of a function while it is translated: its source, its names, and what it does to its arrays."""

import ast
import inspect
import linecache
import textwrap
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from psbd.backend.codegen.language.values import Expression, Type, named
from psbd.backend.codegen.parsing import parsed


class KernelError(SyntaxError):
    """A row kernel, or a function that it calls, is not in the kernel language. It names the file and the line."""


class Helper(NamedTuple):
    """What a caller must know of a function that has been translated for some types of arguments."""

    name: str
    result: Type
    written: frozenset[int]  # the positions of the arrays that it writes
    uses_team: bool
    has_unshared_atomics: bool


class Scope:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._code = function.__code__
        self.tree = _parsed(function)
        outer = inspect.getclosurevars(function)
        self._outer = {**outer.builtins, **function.__globals__, **outer.nonlocals}
        self.variables: dict[str, Expression] = {}
        self.assigned: set[str] = set()  # the variables that have a value here, whichever way led here
        self.written: set[Expression] = set()
        self.is_in_share = False
        self.uses_team = False
        self.has_unshared_atomics = False

    def error(self, node: ast.expr | ast.stmt, message: str) -> KernelError:
        path = self._code.co_filename
        place = path, node.lineno, None, linecache.getline(path, node.lineno)
        return KernelError(f"in `{self.tree.name}`, {message}", place)

    def unsupported(self, node: ast.expr | ast.stmt) -> KernelError:
        first_line = ast.unparse(node).partition("\n")[0]
        return self.error(node, f"`{first_line}` is not part of the kernel language")

    def is_variable(self, name: str) -> bool:
        return name in self._code.co_varnames or name in self._code.co_cellvars

    def read(self, node: ast.Name) -> Expression:
        if node.id not in self.assigned:
            raise self.error(node, f"`{node.id}` may have no value yet")
        return self.variables[node.id]

    def define(self, node: ast.expr | ast.stmt, name: str, type: Type, text: str | None = None) -> Expression:
        """Return a variable that is about to be assigned. The underscore keeps it apart from the names of C++."""
        variable = self.variables.setdefault(name, named(type, text or f"{name}_"))
        if variable.type != type:
            raise self.error(node, f"`{name}` changes its type from {variable.type} to {type}")
        self.assigned.add(name)
        return variable

    def outer(self, node: ast.expr) -> Any:
        """Return the object outside the function that a name, or a module's attribute, stands for. Else None."""
        match node:
            case ast.Name(name) if not self.is_variable(name):
                if name not in self._outer:
                    raise self.error(node, f"`{name}` is not defined")
                return self._outer[name]
            case ast.Attribute(owner, name) if isinstance(module := self.outer(owner), ModuleType):
                return getattr(module, name, None)
        return None

    def note_use_of_team(self, node: ast.expr) -> None:
        if self.is_in_share:
            raise self.error(node, f"`{ast.unparse(node)}` needs the whole team, which a `share` has divided")
        self.uses_team = True

    def note_atomic(self) -> None:
        if not self.is_in_share:
            self.has_unshared_atomics = True


def _parsed(function: Callable[..., Any]) -> ast.FunctionDef:
    """Return the function's syntax tree, with the line numbers of its file."""
    try:
        lines, first_line = inspect.getsourcelines(function)
    except OSError as error:
        raise KernelError(f"the source of `{function.__name__}` cannot be read: define it in a file") from error
    place = function.__code__.co_filename, first_line, None, lines[0]
    if function.__name__ == "<lambda>":
        raise KernelError("a kernel and its helpers must be defined by `def`", place)
    tree = parsed(textwrap.dedent("".join(lines)))[0]
    if not isinstance(tree, ast.FunctionDef):
        raise KernelError("a kernel and its helpers must be defined by a plain `def`", place)
    given = tree.args
    if given.posonlyargs or given.kwonlyargs or given.vararg or given.kwarg or given.defaults:
        raise KernelError(f"`{tree.name}` must have plain parameters, without defaults", place)
    return ast.increment_lineno(tree, first_line - 1)
