"""Writes a kernel as CUDA C++. It needs neither CuPy nor a GPU."""

import re
import zlib
from collections.abc import Iterable

from psbd.backend.codegen.kernel import Kernel, Statement, module_text, twin_modules

ENTRIES_PER_THREAD = 4  # of a vector kernel, loaded together to keep enough bytes in flight
OPTIONS = ("--std=c++17", "--ftz=true", "--device-as-default-execution-space")

_STATEMENTS = {
    "let": "const auto {target} = {value};",
    "set": "{target} = {value};",
    "add": "{target} += {value};",
    "if": "if ({value}) {{",
    "for": "for (int64 {target} = 0, stop = {value}; {target} < stop; ++{target}) {{",
    "end": "}}",
}


def cuda_name(kernel: Kernel) -> str:
    """Return what profilers show: the kernel's twin or label, and a mark that tells its variants apart."""
    call = kernel.call or kernel.rows
    if kernel.split and kernel.split.is_late:
        name = "late_rows"
    elif call:
        name = call.twin.function.removesuffix("_rows") if call.twin.texts[1] else call.twin.function
    else:
        name = kernel.label
    parts = ["psbd", *re.findall("[A-Za-z0-9]+", name), *(["sums"] if kernel.sums else [])]
    return "_".join([*parts, f"{zlib.crc32(repr(kernel).encode()) % 2**16:04x}"])


def cuda_source(kernel: Kernel) -> str:
    """Return a translation unit that defines a kernel of `cuda_name`, which takes `(n, scratch, parameters...)`."""
    parameters = ["const int64 n", "float64* scratch"]
    for name, dtype, is_array, written in kernel.parameters:
        # Loads through a restricted pointer may be moved ahead of `await_earlier_kernel`, unless the guard holds them.
        pointer = "*" if f"{name}[" in kernel.guard else "* __restrict__"
        parameters.append(f"{'' if written else 'const '}{dtype}{pointer if is_array else ''} {name}")
    lines = [f"constexpr int THREADS = {kernel.block};", *(module_text(name, ".cu") for name in twin_modules(kernel))]
    lines += [kernel.call.twin.texts[1]] if kernel.call and kernel.call.twin.texts[1] else []
    head = f'extern "C" __global__ void __launch_bounds__(THREADS) {cuda_name(kernel)}'
    lines.append(f"{head}({', '.join(parameters)}) {{")
    if kernel.guard:
        lines += ["await_earlier_kernel();", f"if ({kernel.guard}) return;"]
    lines += _write(kernel.setup)
    if call := kernel.call:
        template = f"<{', '.join(map(str, call.twin.constants))}>" if call.twin.constants else ""
        lines.append(f"{call.twin.function}{template}({', '.join(call.arguments)}, n, scratch);")
    if kernel.body:
        lines += _loop(kernel)
    if kernel.epilogue:
        lines += ["if (threadIdx.x != 0) return;", *_write(kernel.epilogue)]
    return "\n".join([*lines, "}\n"])


def _loop(kernel: Kernel) -> list[str]:
    """Write the loop over the entries. Only the block that ends last goes on to the epilogue."""
    lines = [f"float64 sums[{kernel.sums}] = {{}};"] if kernel.sums else []
    lines += [f"float64& sum{k} = sums[{k}];" for k in range(kernel.sums)]
    captures = ", ".join(["&", "i", *(load.target for load in kernel.loads)])
    lines += ["const auto visit = [&](const int64 i) {", *_write(kernel.loads)]
    lines += [f"return [{captures}](const auto product) {{", *_write(kernel.body), "};", "};"]
    split = kernel.split
    if split and split.is_late:
        late = f"late_rows({split.rows}, {split.held}, {split.addends}, visit)"
        lines += [f"take_sums(sums, {split.carried}, {split.warps});"] if kernel.sums else []
        lines.append(f"each_entry<{ENTRIES_PER_THREAD}>(n, {late});")
    elif rows := kernel.rows:
        (*arguments, x), total, visit = rows.arguments, rows.dtype, "visit"
        if rows.several:
            count, x_row, x_vector, row, vector = rows.several
            x, total = f"several({x}, {x_row}, {x_vector})", f"Pack<{total}, {count}>"
            visit = f"visit_each({row}, {vector}, visit)"
        if split:
            visit = f"early_rows({split.marks}, {split.held}, visit)"
        template = ", ".join(map(str, (total, *rows.twin.constants)))
        lines.append(f"{rows.twin.function}<{template}>({', '.join(arguments)}, {x}, n, {visit});")
        lines += [f"leave_sums(sums, {split.carried}, {split.warps});"] if split and kernel.sums else []
    else:
        lines.append(f"each_entry<{ENTRIES_PER_THREAD}>(n, visit);")
    if kernel.epilogue:
        lines.append(f"if (!{'grid_sums(sums, scratch)' if kernel.sums else 'is_last_block(scratch)'}) return;")
    return lines


def _write(statements: Iterable[Statement]) -> list[str]:
    return [_STATEMENTS[kind].format(target=target, value=value) for kind, target, value in statements]
