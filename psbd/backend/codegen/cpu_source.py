"""Writes a kernel as a Python module, which `lowering` then compiles."""

from collections.abc import Iterable

from psbd.backend.codegen.kernel import Call, Kernel, Split, Statement, twin_modules
from psbd.backend.codegen.prelude import CHUNK

_SHORT_CHUNK = 32  # rows with columns. So few keep the loads of a product and of the loop behind it in flight together
_STATEMENTS = {
    "let": "{target} = {value}",
    "set": "{target} = {value}",
    "add": "{target} = accumulate({target}, {value})",
    "if": "if {value}:",
    "for": "for {target} in range({value}):",
}
_IN_COLUMNS = {
    "let": "{target} = {value}",
    "load": "{target} = {value}{entry}",
    "store": "if live[column]: {target}{entry} = {value}",
    "set": "if live[column]: {target} = {value}",
    "add": "all_{target}[column] += {value}",
}


def cpu_source(kernel: Kernel) -> str:
    """Return a module that defines `kernel(n, parameters...)` as a plain function."""
    lines = [f"from {module} import *" for module in twin_modules(kernel)]
    lines += [kernel.call.twin.texts[0]] if kernel.call and kernel.call.twin.texts[0] else []
    lines.append(f"def kernel({', '.join(['n', *(name for name, *_ in kernel.parameters)])}):")
    if kernel.layout:
        return "\n".join([*lines, *_in_columns(kernel, kernel.layout.columns), ""])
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
    take = f"                i, product = row * {row} + k * {vector}, products[row - start]"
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


def _in_columns(kernel: Kernel, count: int) -> list[str]:
    """Write a kernel with columns. Its scalars stand in small arrays, and the innermost loop is over the columns."""
    lines = [f"    column, live, lives = 0, np.empty({count}, np.int32), 0"]
    lines += [f"    all_{name} = np.empty({count}, type({text}))" for _, name, text in kernel.setup]
    lines += [f"    all_sum{k} = np.zeros({count})" for k in range(kernel.sums)]
    lines += [f"    for column in range({count}):", f"        live[column] = not ({kernel.guard or 'False'})"]
    lines += [
        "        lives += live[column]",
        *(f"        all_{name}[column] = {text}" for _, name, text in kernel.setup),
    ]
    lines.append("    if not lives: return")

    def of_row(depth: int, *first: str) -> list[str]:
        body = [*first, *(f"{name} = all_{name}[column]" for _, name, _ in kernel.setup)]
        shared = [load for load in kernel.loads if load.kind == "let"]
        for kind, target, value in (*(load for load in kernel.loads if load not in shared), *kernel.body):
            body.append(_IN_COLUMNS[kind].format(target=target, value=value, entry=f"[i * {count} + column]"))
        loop = [f"for column in each_column({count}):", *(f"    {line}" for line in body)]
        streams = [value for kind, _, value in kernel.loads if kind == "load"]
        streams += [target for kind, target, _ in kernel.body if kind == "store"]
        ahead = [f"prefetch_row({array}, i, {count})" for array in dict.fromkeys(streams)]
        return [*_write(shared, depth), *("    " * depth + line for line in (*ahead, *loop))]

    if call := kernel.call:
        lines.append(f"    {call.twin.function}_in_columns({_all_arguments(kernel, call)}, live, n)")
    if rows := kernel.rows:
        lines += _chunks_in_columns(kernel, rows, count)
        lines += of_row(3, f"product = products[(i - start) * {count} + column]")
    elif kernel.body:
        lines += ["    for i in range(n):", *of_row(2)]
    if kernel.epilogue:
        lines += [f"    for column in range({count}):", "        if not live[column]: continue"]
        lines += [f"        sum{k} = all_sum{k}[column]" for k in range(kernel.sums)]
    return [*lines, *_write(kernel.epilogue, depth=2)]


def _chunks_in_columns(kernel: Kernel, rows: Call, count: int) -> list[str]:
    """A twin without a form `_in_columns` takes the columns in turn, while a chunk of the matrix is in the cache."""
    twin = rows.twin
    chunk = _SHORT_CHUNK if twin.has_form_in_columns else CHUNK
    lines = [f"    products = np.empty({chunk * count}, np.{rows.dtype})", f"    for start in range(0, n, {chunk}):"]
    lines.append(f"        stop = min(start + {chunk}, n)")
    if twin.has_form_in_columns:
        lines.append(f"        {twin.function}_in_columns({_all_arguments(kernel, rows)}, start, stop, products)")
    else:
        arguments = ", ".join([*map(str, twin.constants), *rows.arguments]) + f"[column::{count}]"
        lines.append(f"        for column in range({count}):")
        lines.append(f"            {twin.function}({arguments}, start, stop, products[column::{count}])")
    return [*lines, "        for i in range(start, stop):"]


def _all_arguments(kernel: Kernel, call: Call) -> str:
    """A twin gets the number of columns first, and a scalar of the program as an array with an entry for each."""
    assert kernel.layout
    scalars = {statement.target for statement in kernel.setup}
    arguments = (f"all_{name}" if name in scalars else name for name in call.arguments)
    return ", ".join([str(kernel.layout.columns), *map(str, call.twin.constants), *arguments])


def _write(statements: Iterable[Statement], depth: int) -> list[str]:
    lines = []
    for kind, target, value in statements:
        if kind == "end":
            depth -= 1
        else:
            lines.append("    " * depth + _STATEMENTS[kind].format(target=target, value=value))
            depth += kind in ("if", "for")
    return lines
