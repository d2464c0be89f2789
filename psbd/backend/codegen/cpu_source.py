"""Writes a kernel as a Python module, which `lowering` then compiles."""

from collections.abc import Iterable

from psbd.backend.codegen.kernel import Call, Kernel, Split, Statement, twin_modules

_STATEMENTS = {
    "let": "{target} = {value}",
    "set": "{target} = {value}",
    "add": "{target} = accumulate({target}, {value})",
    "if": "if {value}:",
    "for": "for {target} in range({value}):",
}


def cpu_source(kernel: Kernel) -> str:
    """Return a module that defines `kernel(n, parameters...)` as a plain function."""
    lines = [f"from {module} import *" for module in twin_modules(kernel)]
    lines += [kernel.call.twin.texts[0]] if kernel.call and kernel.call.twin.texts[0] else []
    lines.append(f"def kernel({', '.join(['n', *(name for name, *_ in kernel.parameters)])}):")
    if kernel.guard:
        lines.append(f"    if {kernel.guard}: return")
    lines += _write(kernel.setup, depth=1)
    split, entry = kernel.split, kernel.loads + kernel.body
    for k in range(kernel.sums):
        start = f"{split.carried}[{k}]" if split and split.is_late else "0.0"
        lines.append(f"    sum{k} = {start}")
    if call := kernel.call:
        lines.append(f"    {call.twin.function}({', '.join([*map(str, call.twin.constants), *call.arguments])}, n)")
    if split and split.is_late:
        lines += [
            "    for k in range(n):",
            f"        i, product = as_int64({split.rows}[k]), {split.held}[k] + {split.addends}[k]",
            *_write(entry, depth=2),
        ]
    elif kernel.rows:
        lines.append(f"    products = np.empty(CHUNK, np.{kernel.rows.dtype})")
        lines += _product_loop(kernel.rows, split, entry)
        lines += [f"    {split.carried}[{k}] = sum{k}" for k in range(kernel.sums) if split]
    elif kernel.body:
        lines += ["    for i in range(n):", *_write(entry, depth=2)]
    return "\n".join([*lines, *_write(kernel.epilogue, depth=1), ""])


def _product_loop(rows: Call, split: Split | None, entry: Iterable[Statement]) -> list[str]:
    *arguments, x = rows.arguments
    if rows.several:
        count, x_row, x_vector, row, vector = rows.several
        x = f"{x}[k * {x_vector} :: {x_row}]"
    else:
        count, row, vector = "1", "1", "0"
    arguments = [*map(str, rows.twin.constants), *arguments, x]
    multiply = f"{rows.twin.function}({', '.join(arguments)}, start, stop, products)"
    chunks = ["    for start in range(0, n, CHUNK):", "        stop = min(start + CHUNK, n)"]
    take = f"                i, product = row * {row} + k * {vector}, products[index(row - start)]"
    if split:
        # The body runs over the stretches between late rows, where it has no test and can be vectorised.
        return [
            "    late = k = 0",
            *chunks,
            f"        {multiply}",
            "        first = start",
            "        while first < stop:",
            f"            last = min(stop, {split.rows}[late]) if late < {split.rows}.size else stop",
            "            for row in range(first, last):",
            take,
            *_write(entry, depth=4),
            "            if last < stop:",
            f"                {split.held}[late] = products[last - start]",
            "                late += 1",
            "            first = last + 1",
        ]
    # With several vectors, each takes its turn while a chunk of the matrix is in the cache.
    turns = [f"        for k in range({count}):", f"            {multiply}"]
    return [*chunks, *turns, "            for row in range(start, stop):", take, *_write(entry, depth=4)]


def _write(statements: Iterable[Statement], depth: int) -> list[str]:
    lines = []
    for kind, target, value in statements:
        if kind == "end":
            depth -= 1
        else:
            lines.append("    " * depth + _STATEMENTS[kind].format(target=target, value=value))
            depth += kind in ("if", "for")
    return lines
