"""Writes a kernel as a Python module for Numba."""

from collections.abc import Iterable

from psbd.backend.kernel import Kernel, Statement, twin_modules

_STATEMENTS = {
    "let": "{target} = {value}",
    "set": "{target} = {value}",
    "add": "{target} = accumulate({target}, {value})",
    "if": "if {value}:",
    "for": "for {target} in range({value}):",
}


def cpu_source(kernel: Kernel) -> str:
    """Return a module that defines `kernel(n, products, parameters...)` as a plain function."""
    lines = [f"from {module} import *" for module in twin_modules(kernel)]
    lines.append(f"def kernel({', '.join(['n', 'products', *(name for name, *_ in kernel.parameters)])}):")
    if kernel.guard:
        lines.append(f"    if {kernel.guard}: return")
    lines += _write(kernel.setup, depth=1)
    lines += [f"    sum{k} = 0.0" for k in range(kernel.sums)]
    if call := kernel.call:
        lines.append(f"    {call.twin.function}({', '.join(call.arguments)}, n)")
    if rows := kernel.rows:
        # With several vectors, each takes its turn while a chunk of the matrix is in the cache.
        (*arguments, x), (count, x_row, x_vector, row, vector) = rows.arguments, rows.several or ("1", "", "", "1", "0")
        x = f"{x}[k * {x_vector} :: {x_row}]" if rows.several else x
        arguments = [*map(str, rows.twin.constants), *arguments, x]
        lines += [
            "    for start in range(0, n, CHUNK):",
            "        stop = min(start + CHUNK, n)",
            f"        for k in range({count}):",
            f"            {rows.twin.function}({', '.join(arguments)}, start, stop, products)",
            "            for row in range(start, stop):",
            f"                i, product = row * {row} + k * {vector}, products[index(row - start)]",
            *_write(kernel.loads + kernel.body, depth=4),
        ]
    elif kernel.body:
        lines += ["    for i in range(n):", *_write(kernel.loads + kernel.body, depth=2)]
    return "\n".join([*lines, *_write(kernel.epilogue, depth=1), ""])


def _write(statements: Iterable[Statement], depth: int) -> list[str]:
    lines = []
    for kind, target, value in statements:
        if kind == "end":
            depth -= 1
        else:
            lines.append("    " * depth + _STATEMENTS[kind].format(target=target, value=value))
            depth += kind in ("if", "for")
    return lines
