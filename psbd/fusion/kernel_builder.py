"""The kernel that a program is filling: turns statements on values into text, and says what still fits in."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from psbd.backend import Backend, Phase, Step
from psbd.backend.codegen.kernel import Call, Cell, Grid, Kernel, Parameter, Split, Statement, Twin
from psbd.fusion.twins import Late, Rows, Scratch
from psbd.fusion.values import TYPE_NAMES, Address, Buffer, Entry, Place, Value, Variable
from psbd.utils.dtypes import FLOAT64, INT64


class Footprint:
    """The arrays that vector statements use."""

    def __init__(self, nodes: Sequence[Value] = (), target: Value | None = None) -> None:
        self.used = {node.cell for node in nodes if isinstance(node, Buffer)}
        self.scattered = {node.cell for node in nodes if isinstance(node, Address)}  # not only at entry i
        self.written = {written_place(target).cell} if target is not None else set()

    def races_with(self, other: "Footprint") -> bool:
        """Whether, in one loop, an entry of one could depend on another entry of the other."""
        return bool(self.used & other.used & (self.scattered | other.scattered) & (self.written | other.written))

    def include(self, other: "Footprint") -> None:
        self.used |= other.used
        self.scattered |= other.scattered
        self.written |= other.written


class KernelBuilder:
    """A kernel in the making: vector statements of one length, and after them scalar statements."""

    def __init__(self, guard: Value | None) -> None:
        self._names: dict[Cell, str] = {}
        self._written: set[Cell] = set()
        self._footprint = Footprint()
        self._span: Cell | None = None
        self._grid = Grid()
        self._takes_sums = True
        self._rows: Call | None = None
        self._late: Late | None = None
        self._early_names: dict[Cell, str] = {}  # the matrix's, so that one late kernel serves all formats
        self._phase = Phase.VECTORS
        self._call: Call | None = None
        self._setup: dict[str, str] = {}  # text -> name
        self._entries: dict[Cell, str] = {}  # array -> the name of its entry i
        self._loads: list[Statement] = []
        self._body: list[Statement] = []
        self._epilogue: list[Statement] = []
        self._sums: list[Statement] = []  # the stores of the finished sums
        self._partials = 0
        self._guard = "" if guard is None else self._scalar(guard)

    @property
    def is_empty(self) -> bool:
        return not (self._body or self._epilogue or self._call)

    def admits(self, span: Cell, nodes: Sequence[Value], footprint: Footprint) -> bool:
        """Whether a vector statement can join the loop."""
        if self._epilogue or self._span is None:
            return self.is_empty
        is_sum = not footprint.written
        needs_own_loop = any(isinstance(node, Rows) for node in nodes) or (is_sum and not self._takes_sums)
        return span.length == self._span.length and not needs_own_loop and not footprint.races_with(self._footprint)

    def loop_writes(self, nodes: Sequence[Value]) -> bool:
        """Whether the loop writes any of these arrays. The scalar statements behind it see only its sums."""
        return any(node.cell in self._footprint.written for node in nodes)

    def extend_loop(self, span: Cell, footprint: Footprint) -> None:
        self._span = self._span or span
        self._footprint.include(footprint)
        self._written |= footprint.written

    def assign_vector(self, target: Value, value: Value) -> None:
        name = f"t{len(self._body)}"
        self._body.append(Statement("let", name, self._vector(value)))
        if isinstance(target, Buffer):
            self._entries[target.cell] = name
            self._body.append(Statement("set", f"{self._name(target.cell)}[index(i)]", name))
        else:
            self._body.append(Statement("set", self._vector(target), name))

    def add_sum(self, value: Value, cell: Cell, slot: int) -> None:
        """Sum a float64 vector into `cell[slot]`."""
        name = f"sum{len(self._sums)}"
        self._body.append(Statement("add", name, self._vector(value)))
        self._sums.append(Statement("set", f"{self._name(cell)}[{slot}]", name))
        self._written.add(cell)
        self._partials += 1

    def assign_scalar(self, target: Value, value: Value) -> None:
        self._written.add(written_place(target).cell)
        if not isinstance(target, Variable):
            self._epilogue.append(Statement("set", self._scalar(target), self._scalar(value)))
            return
        array, name = self._name(target.cell), f"s{len(self._epilogue)}"
        self._epilogue.append(Statement("let", name, self._scalar(value)))
        for offset, part in enumerate((".real", ".imag") if target.is_complex else ("",)):
            self._epilogue.append(Statement("set", f"{array}[{target.slot + offset}]", name + part))

    def control(self, kind: Literal["if", "for", "end"], value: Value | None = None, counter: str = "") -> None:
        self._epilogue.append(Statement(kind, counter, "" if value is None else self._scalar(value)))

    def call(self, twin: Twin, arguments: Sequence[Value], output: Cell, span: Cell, grid: Grid, partials: int) -> None:
        self._call = Call(twin, (*(self._vector(argument) for argument in arguments), self._name(output)))
        self._written.add(output)
        self._span, self._grid, self._partials = span, grid, partials

    def bind(self, backend: Backend, is_modest: bool) -> list[Step]:
        if self._late:
            return self._bind_split(backend, self._late)
        span = self._span or Cell(0, INT64, is_array=False)
        grid = self._grid._replace(is_modest=is_modest)
        step = backend.bind(self._kernel(self._names.items()), span, list(self._names), grid, self._partials)
        return [step._replace(phase=self._phase)]

    def _bind_split(self, backend: Backend, late: Late) -> list[Step]:
        """Return the loop over the complete rows, the wait for the others' terms, and the loop over those."""
        assert self._span is not None
        xp, (grid, warps) = backend.xp, backend.early_grid(self._grid)
        arrays = late.rows, late.marks, xp.empty_like(late.addends), late.addends
        rows, marks, held, addends = (Cell(array, array.dtype, is_array=True) for array in arrays)
        carried = Cell(xp.empty(warps * self._partials), FLOAT64, is_array=True)
        self._written |= {held, carried}
        cells = rows, marks, held, addends, carried, Cell(np.int64(warps), INT64, is_array=False)
        split = Split(False, *map(self._name, cells))
        names = [*self._names.items(), *self._early_names.items()]
        early = self._kernel(names)._replace(split=split, epilogue=())
        rest = self._kernel(self._names.items())
        rest = rest._replace(split=split._replace(is_late=True), rows=None, block=Grid().block)
        first = backend.bind(early, self._span, [cell for cell, _ in names], grid, 0)
        last = backend.bind(rest, rows, list(self._names), Grid(), self._partials)
        return [first._replace(phase=self._phase), late.arrival, last._replace(phase=self._phase)]

    def _kernel(self, names: Iterable[tuple[Cell, str]]) -> Kernel:
        return Kernel(
            parameters=tuple(
                Parameter(name, TYPE_NAMES[cell.dtype], cell.is_array, cell in self._written) for cell, name in names
            ),
            guard=self._guard,
            setup=tuple(Statement("let", name, text) for text, name in self._setup.items()),
            call=self._call,
            rows=self._rows,
            loads=tuple(self._loads),
            body=tuple(self._body),
            sums=len(self._sums),
            epilogue=(*self._sums, *self._epilogue),
            block=self._grid.block,
        )

    def _name(self, cell: Cell) -> str:
        return self._names.setdefault(cell, f"a{len(self._names)}")

    def _scalar(self, value: Value) -> str:
        if isinstance(value, Variable):
            array = self._name(value.cell)
            slot = f"{array}[{value.slot}]"
            if value.is_complex:
                return f"complex({slot}, {array}[{value.slot + 1}])"
            return f"as_int64({slot})" if value.dtype == INT64 else slot
        if value.cell:
            if isinstance(value, Scratch):
                self._written.add(value.cell)
            return self._name(value.cell)
        return value.template.format(*[self._scalar(operand) for operand in value.operands])

    def _vector(self, value: Value) -> str:
        """Return the text of a value inside the loop. Scalars are computed once, before it."""
        if value.span is None:
            text = self._scalar(value)
            is_plain = not value.operands and not isinstance(value, Variable)
            return text if is_plain else self._setup.setdefault(text, f"c{len(self._setup)}")
        if isinstance(value, Buffer):
            if value.cell not in self._entries:
                name = self._entries[value.cell] = f"v{len(self._loads)}"
                self._loads.append(Statement("let", name, f"{self._name(value.cell)}[index(i)]"))
            return self._entries[value.cell]
        if isinstance(value, Rows):
            self._take_product(value)
            return value.template
        return value.template.format(*[self._vector(operand) for operand in value.operands])

    def _take_product(self, value: Rows) -> None:
        operands = tuple(map(self._early_argument if value.late else self._vector, value.operands))
        count = value.argument_count
        several = (str(value.vectors), *operands[count:]) if value.vectors else ()
        rows = Call(value.twin, operands[:count], TYPE_NAMES[value.dtype], several)
        if self._rows not in (None, rows):
            raise RuntimeError("a statement can hold only one matrix product")
        self._rows, self._span, self._grid, self._takes_sums = rows, value.span, value.grid, value.in_fixed_order
        self._late, self._phase = value.late, value.phase

    def _early_argument(self, value: Value) -> str:
        assert value.cell is not None
        if isinstance(value, Scratch):
            self._written.add(value.cell)
        return self._early_names.setdefault(value.cell, f"m{len(self._early_names)}")


def written_place(target: Value) -> Place:
    """Return what an assignment to `target` changes."""
    place = target.buffer if isinstance(target, Entry) else target
    assert isinstance(place, Place)
    return place
