"""Lowers a whole kernel."""

from collections.abc import Sequence
from types import FunctionType

from psbd.backend.codegen.kernel import Parameter
from psbd.backend.codegen.lowering.arithmetic import converted
from psbd.backend.codegen.lowering.code import Code
from psbd.backend.codegen.lowering.statements import inline
from psbd.backend.codegen.lowering.values import PARTS, STORED, Array, Number, Value, is_float


def lowered(function: FunctionType, parameters: Sequence[Parameter]) -> str:
    """Return a module in LLVM's IR that defines `i32 @kernel(ptr %frame)`. `trampoline.ll` describes the frame."""
    code = Code()
    inline(code, function, *(_argument(code, position, given) for position, given in enumerate(parameters)))
    return code.finish()


def _argument(code: Code, position: int, parameter: Parameter) -> Value:
    def word(offset: int, type: str) -> str:
        return code.let(f"load {type}, ptr {code.let(f'getelementptr i64, ptr %frame, i64 {2 * position + offset}')}")

    dtype = parameter.dtype
    if dtype not in STORED:
        raise TypeError(f"a kernel takes only {', '.join(STORED)}, not {dtype}")
    if parameter.is_array:
        return Array(dtype, word(0, "ptr"), Number("int64", (word(1, "i64"),)), is_writable=parameter.written)
    if dtype in PARTS:
        return converted(code, Number("complex128", (word(0, "double"), word(1, "double"))), dtype)
    wide = Number("float64", (word(0, "double"),)) if is_float(dtype) else Number("int64", (word(0, "i64"),))
    return converted(code, wide, dtype)
