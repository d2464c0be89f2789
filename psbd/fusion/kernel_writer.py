"""Turns the forms of a kernel's statements into its text. It never sees their memory, so its results are kept."""

from collections.abc import Iterable
from functools import cache
from typing import Any, Literal, NamedTuple

from psbd.backend.codegen.kernel import Call, ColumnLayout, Grid, Kernel, Parameter, Split, Statement, Twin
from psbd.fusion.values import ARRAY, COLUMNS, NUMBER, PRODUCT, SCRATCH, TYPE_NAMES, VARIABLE, VECTOR, Form
from psbd.utils.dtypes import FLOAT64, INT64, DType

_SCALAR_LEAVES = ARRAY, SCRATCH, NUMBER, VARIABLE


class Written(NamedTuple):
    kernel: Kernel
    positions: tuple[int, ...]  # of its arguments among the statements' cells


@cache
def write(
    statements: tuple[Form, ...], memory: tuple[int, ...], block: int, label: str, layout: ColumnLayout | None
) -> tuple[Written, ...]:
    """Return the kernel of these statements, or the early and the late one if the last statement is `split`.

    A statement is the name of a method of `_Writer`, and its arguments. Each leaf of their forms has a cell, and for
    each cell `memory` has one position at which it stands: the same for all its uses.
    """
    writer = _Writer(memory, is_split=statements[-1][0] == "split", layout=layout)
    for kind, *arguments in statements:
        getattr(writer, kind)(*arguments)
    return writer.kernels(block, label)


class _Writer:
    """Each method takes the cells of its forms from `memory`, in the order of its arguments."""

    def __init__(self, memory: Iterable[int], is_split: bool, layout: ColumnLayout | None) -> None:
        self._memory, self._is_split, self._layout = iter(memory), is_split, layout
        self._parameters: dict[int, Parameter] = {}
        self._early_parameters: dict[int, Parameter] = {}  # the matrix's, so that one late kernel serves all formats
        self._taken = 0  # the cell of the latest leaf
        self._written: set[int] = set()
        self._guard = ""
        self._rows: Call | None = None
        self._call: Call | None = None
        self._split: Split | None = None
        self._setup: dict[str, str] = {}  # text -> name
        self._entries: dict[int, str] = {}  # array -> the name of its entry i
        self._loads: list[Statement] = []
        self._body: list[Statement] = []
        self._epilogue: list[Statement] = []
        self._sums: list[Statement] = []  # the stores of the finished sums

    def guard(self, condition: Form) -> None:
        self._guard = self._scalar(condition)

    def vector(self, value: Form, target: Form) -> None:
        name = f"t{len(self._body)}"
        self._body.append(Statement("let", name, self._vector(value)))
        if target[0] == VECTOR:
            self._body.append(Statement("set", f"{self._output(target[1])}[i]", name))
            self._entries[self._taken] = name
        elif target[0] == COLUMNS:
            self._body.append(Statement("store", self._output(target[1]), name))
            self._entries[self._taken] = name
        else:
            array, position = target[2]
            self._body.append(Statement("set", target[0].format(self._output(array[1]), self._vector(position)), name))

    def sum(self, value: Form, slot: int) -> None:
        """The cell that takes the sum follows those of `value`."""
        name = f"sum{len(self._sums)}"
        self._body.append(Statement("add", name, self._vector(value)))
        self._sums.append(Statement("set", self._slot(self._output(FLOAT64), slot), name))

    def scalar(self, target: Form, value: Form) -> None:
        if target[0] != VARIABLE:
            array, position = target[2]
            entry = target[0].format(self._output(array[1]), self._scalar(position))
            self._epilogue.append(Statement("set", entry, self._scalar(value)))
            return
        (_, dtype, slot), array, name = target, self._output(FLOAT64), f"s{len(self._epilogue)}"
        self._epilogue.append(Statement("let", name, self._scalar(value)))
        for offset, part in enumerate((".real", ".imag") if dtype.kind == "c" else ("",)):
            self._epilogue.append(Statement("set", self._slot(array, slot + offset), name + part))

    def control(self, kind: Literal["if", "for", "end"], value: Form | None, counter: str) -> None:
        self._epilogue.append(Statement(kind, counter, "" if value is None else self._scalar(value)))

    def call(self, twin: Twin, arguments: Form, output: DType) -> None:
        self._call = Call(twin, (*map(self._vector, arguments), self._output(output)))

    def split(self, rows: DType, marks: DType, terms: DType) -> None:
        """The cells are those of `Split`."""
        names = self._name(rows), self._name(marks), self._output(terms), self._name(terms), self._output(FLOAT64)
        self._split = Split(False, *names, self._name(INT64, is_array=False))

    def kernels(self, block: int, label: str) -> tuple[Written, ...]:
        whole = Kernel(
            parameters=(),
            guard=self._guard,
            setup=tuple(Statement("let", name, text) for text, name in self._setup.items()),
            call=self._call,
            rows=self._rows,
            loads=tuple(self._loads),
            body=tuple(self._body),
            sums=len(self._sums),
            epilogue=(*self._sums, *self._epilogue),
            block=block,
            label="" if self._call or self._rows else label,
            layout=self._layout,
        )
        own = list(self._parameters.items())
        if self._split is None:
            return (self._with_parameters(whole, own),)
        early = whole._replace(split=self._split, epilogue=())
        late = whole._replace(split=self._split._replace(is_late=True), rows=None, block=Grid().block)
        return self._with_parameters(early, [*own, *self._early_parameters.items()]), self._with_parameters(late, own)

    def _with_parameters(self, kernel: Kernel, pairs: list[tuple[int, Parameter]]) -> Written:
        parameters = tuple(parameter._replace(written=cell in self._written) for cell, parameter in pairs)
        return Written(kernel._replace(parameters=parameters), tuple(cell for cell, _ in pairs))

    def _name(self, dtype: DType, is_array: bool = True, is_early: bool = False) -> str:
        """Take the next cell, and return its parameter's name."""
        known, letter = (self._early_parameters, "m") if is_early else (self._parameters, "a")
        self._taken = next(self._memory)
        new = Parameter(f"{letter}{len(known)}", TYPE_NAMES[dtype], is_array, written=False)
        return known.setdefault(self._taken, new).name

    def _output(self, dtype: DType) -> str:
        name = self._name(dtype)
        self._written.add(self._taken)
        return name

    def _slot(self, array: str, slot: int) -> str:
        return f"{array}[{slot * self._layout.columns} + column]" if self._layout else f"{array}[{slot}]"

    def _scalar(self, form: Form, is_early: bool = False) -> str:
        kind = form[0]
        if kind == VARIABLE:
            (_, dtype, slot), array = form, self._name(FLOAT64, is_early=is_early)
            if dtype.kind == "c":
                return f"complex({self._slot(array, slot)}, {self._slot(array, slot + 1)})"
            return f"as_int64({self._slot(array, slot)})" if dtype == INT64 else self._slot(array, slot)
        if kind in _SCALAR_LEAVES:
            name = self._name(form[1], kind != NUMBER, is_early)
            if kind == SCRATCH:
                self._written.add(self._taken)
            return name
        return kind.format(*[self._scalar(operand, is_early) for operand in form[2]])

    def _vector(self, form: Form) -> str:
        """Return the text of a value inside the loop. Scalars are computed once, before it."""
        kind = form[0]
        if kind in (VECTOR, COLUMNS):
            array = self._name(form[1])
            if self._taken not in self._entries:
                name = self._entries[self._taken] = f"v{len(self._loads)}"
                plain = Statement("let", name, f"{array}[i]")
                self._loads.append(plain if kind == VECTOR else Statement("load", name, array))
            return self._entries[self._taken]
        if kind == PRODUCT:
            self._take_product(*form[1:])
            return "product"
        is_leaf = kind in _SCALAR_LEAVES
        if not is_leaf and form[1]:
            return kind.format(*map(self._vector, form[2]))
        text = self._scalar(form)
        is_plain = kind != VARIABLE if is_leaf else not form[2]
        return text if is_plain else self._setup.setdefault(text, f"c{len(self._setup)}")

    def _take_product(self, dtype: DType, twin: Twin, count: int, vectors: int, forms: Any) -> None:
        operands = tuple(self._scalar(form, is_early=True) if self._is_split else self._vector(form) for form in forms)
        several = (str(vectors), *operands[count:]) if vectors else ()
        rows = Call(twin, operands[:count], TYPE_NAMES[dtype], several)
        if self._rows not in (None, rows):
            raise RuntimeError("a statement can hold only one matrix product")
        self._rows = rows
