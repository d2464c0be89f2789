"""Records statements in order, and cuts them into kernels and communications."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from psbd.backend import Array, Backend, Launch, Phase, Step
from psbd.backend.codegen.kernel import Cell, Grid, Twin
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.steps import in_turn
from psbd.fusion.host_call import HostCall
from psbd.fusion.kernel_builder import KernelBuilder
from psbd.fusion.twins import Rows, traced
from psbd.fusion.values import (
    Address,
    Buffer,
    Entry,
    NoColumnsError,
    Operand,
    Reads,
    Temporary,
    Value,
    Variable,
    as_value,
    require_unchanged,
)
from psbd.utils.dtypes import BOOL, FLOAT64, INT64, DType

# Given an array of this rank's sums and an array for the totals, returns the step that adds them over the ranks.
Allreduce: TypeAlias = Callable[[Array, Array], Step]

_SLOTS = 256  # for variables, and as many again for sums


class Program:
    """A recording of vector and scalar statements, and the device memory of its scalars.

    Consecutive vector statements and sums become one loop. Scalar statements that follow run at the end of the
    same kernel, in one thread. With `allreduce`, sums are added over the ranks when one of them is first needed,
    all in one message; where that happens depends on the statements alone, so it is the same on every rank.

    `label` names its kernels for a profiler, unless a twin does. `notes` is the length of the vector `notes`, whose
    entries reach the host in one copy with the scalars.

    With several `columns`, a power of two, it is that many programs that advance together. Each of its variables and
    of the buffers that it makes has an entry for every column, while all columns share a `constant`. A column whose
    `unless` is set stays as it is. What cannot be recorded for columns raises `NoColumnsError`.
    """

    def __init__(
        self, backend: Backend, allreduce: Allreduce | None = None, label: str = "", notes: int = 0, columns: int = 1
    ) -> None:
        self.backend, self.label, self.columns = backend, label, columns
        self.subprograms: dict[Hashable, Any] = {}  # see `subprogram.call`
        self.host_calls: list[HostCall] = []
        self._allreduce = allreduce
        self._memory = backend.xp.zeros((2 * _SLOTS + notes) * columns, FLOAT64)
        self._state = Cell(self._memory, FLOAT64, True, columns)
        self._local_sums = self._zeros(2 * _SLOTS, FLOAT64) if allreduce else self._state
        self._constants: dict[int, Cell] = {}
        self._temporaries: dict[Hashable, Cell] = {}
        self._replaced: set[Cell] = set()  # whose arrays change from run to run, which a graph would miss
        self._variable_slots = 0
        self._sum_slots = self._finished_sum_slots = _SLOTS
        self._steps: list[Step] = []
        self._guard: Variable | None = None
        self._shared_guard: Variable | None = None
        self._shared: dict[Hashable, list[Step]] = {}
        self._builder = KernelBuilder(None)
        self._depth = 0
        self._is_apart = False

    def buffer(self, array: Array, columns: int = 1) -> Buffer:
        """Wrap a contiguous, one-dimensional array. Two buffers must not share memory if either is written."""
        return Buffer(self, Cell(array, array.dtype, True, columns))

    def constant(self, array: Array) -> Buffer:
        """Wrap an array that is only read. A kernel loads it once, however often it was wrapped."""
        cell = self._constants.get(id(array))
        if cell is None:
            cell = self._constants[id(array)] = Cell(array, array.dtype, True)
        return Buffer(self, cell)

    def empty(self, size: int, dtype: DType) -> Buffer:
        return self.buffer(
            self.backend.xp.empty(size, dtype)
            if self.columns == 1
            else self.backend.aligned(size * self.columns, dtype),
            self.columns,
        )

    def temporary(self, key: Hashable, size: int, dtype: DType) -> Temporary:
        """Return memory that all callers with one key share. It holds a value until the next of them writes it."""
        cell = self._temporaries.get((key, size, dtype))
        if cell is None:
            cell = self._temporaries[key, size, dtype] = self.empty(size, dtype).cell
        return Temporary(self, cell)

    def notes(self) -> Buffer:
        return self.buffer(self._memory[2 * _SLOTS * self.columns :], self.columns)

    @property
    def column(self) -> Value:
        """The number of each column."""
        return Value("as_int64({})", INT64, Value("column", INT64))

    def require_one_column(self, what: str) -> None:
        if self.columns > 1:
            raise NoColumnsError(f"{what} takes one vector at a time")

    def variable(self, dtype: DType = FLOAT64) -> Variable:
        """Return a new scalar, zero at first: int64, float64 or complex128."""
        variable = Variable(self, self._state, self._variable_slots, dtype)
        self._variable_slots += 2 if dtype.kind == "c" else 1
        if self._variable_slots > _SLOTS:
            raise RuntimeError(f"a program holds at most {_SLOTS} scalars")
        return variable

    def let(self, value: Value) -> Variable:
        """Compute a scalar now, and hold it."""
        variable = self.variable(value.dtype)
        variable[:] = value
        return variable

    def stored(self, value: Value, key: Hashable) -> Buffer:
        """Return a vector as an array. Unless it is one, it is written to the key's `temporary`."""
        if isinstance(value, Buffer):
            return value
        assert value.span is not None
        buffer = self.temporary(key, value.span.length, value.dtype)
        buffer[:] = value
        return buffer

    def read(self, *variables: Variable) -> list[Any]:
        """Wait for the steps that were run, and return the values of the variables."""
        state = self.backend.peek(self._memory)
        return [complex(*state[v.slot : v.slot + 2]) if v.dtype.kind == "c" else state.item(v.slot) for v in variables]

    def read_with_notes(self, *variables: Variable) -> tuple[list[float], NDArray[np.float64]]:
        """`read` for real variables. It also returns the `notes`, which hold until the program next runs."""
        state = self.backend.peek(self._memory)
        return [state.item(variable.slot) for variable in variables], state[2 * _SLOTS :]

    def read_columns(self, *variables: Variable) -> tuple[list[list[float]], NDArray[np.float64]]:
        """`read_with_notes` with a value, and a column of the notes, for each column."""
        state = self.backend.peek(self._memory).reshape(-1, self.columns)
        return [state[variable.slot].tolist() for variable in variables], state[2 * _SLOTS :]

    def read_sums(self, *sums: Variable) -> list[list[float]]:
        """`read` for real sums that were taken one after another. It returns a list for each column."""
        first, stop = sums[0].slot * self.columns, (sums[-1].slot + 1) * self.columns
        return self.backend.peek(self._memory[first:stop]).reshape(-1, self.columns).T.tolist()

    @contextmanager
    def section(self, unless: Variable | None = None, like: Variable | None = None) -> Iterator[list[Step]]:
        """Record the enclosed statements into the list that is yielded. Its kernels do nothing once `unless` is set.

        With `like`, its `shared` parts are those of a section that has this as its `unless`.
        """
        self._steps, self._guard, self._builder = [], unless, KernelBuilder(unless)
        self._shared_guard = unless if like is None else like
        try:
            yield self._steps
            self._finish_sums()
            self._cut()
        finally:
            # They refer back to this program, and a cycle would keep device memory alive.
            self._guard = self._shared_guard = None

    def shared(self, key: Hashable, record: Callable[[], None]) -> None:
        """Add the statements that `record` makes. It is called once for all uses of one key."""
        self._cut()
        steps, guard, own = self._steps, self._guard, self._shared_guard
        if (key := (key, None if own is None else own.slot)) not in self._shared:
            self._steps, self._guard, self._builder = [], own, KernelBuilder(own)
            earlier_sums = self._sum_slots
            record()
            if self._sum_slots > earlier_sums:
                self._finish_sums()
            self._cut()
            self._shared[key], self._guard, self._builder = self._steps, guard, KernelBuilder(guard)
        steps += self._shared[key]
        self._steps = steps

    def apart(self, record: Callable[[], None]) -> Launch:
        """Return the launch of the vector statements that `record` makes, to run on a branch beside other kernels."""
        self._cut()
        steps, self._steps, self._is_apart = self._steps, [], True
        record()
        self._cut()
        steps, self._steps, self._is_apart = self._steps, steps, False
        return in_turn(steps)

    def assign(self, target: Value, value: Value) -> None:
        value, place = value.astype(target.dtype), target.buffer if isinstance(target, Entry) else target
        if place.cells[0].columns != self.columns and not self._is_by_column(target):
            self.require_one_column("an array of the caller's own")
        if target.span is None:
            if value.span is not None:
                raise TypeError("a vector does not fit a scalar")
            self._begin_scalar(value.reads() + target.reads(), value.cells + target.cells)
            self._builder.assign_scalar(target, value)
        else:
            self._begin_vector(target.span, value.reads() + target.reads(), value.cells + target.cells, target.cells[0])
            self._builder.assign_vector(target, value)
        place.version += 1

    def sum(self, value: Value) -> Variable:
        """Return the sum of a vector's entries on all ranks, in double precision."""
        value = value.wide()
        assert value.span is not None
        self._begin_vector(value.span, value.reads(), value.cells, None)
        total = Variable(self, self._state, self._sum_slots, value.dtype)
        for part in (value.real, value.imag) if value.is_complex else (value,):
            if self._sum_slots == 2 * _SLOTS:
                raise RuntimeError(f"a program holds at most {_SLOTS} sums")
            self._builder.add_sum(part, self._local_sums, self._sum_slots)
            self._sum_slots += 1
        return total

    def call(self, twin: Twin, arguments: Sequence[Any], output: Buffer, rows: int, lanes: int = 1) -> None:
        """Record a twin that takes `arguments` and then `output`, which it fills, with `lanes` GPU threads a row.

        It sees all columns side by side, and runs until all have stopped.
        """
        forms, cells, reads = traced(arguments)
        self._await(reads)
        self._cut()
        builder = KernelBuilder(self._guard if self.columns == 1 else self._all_stopped())
        builder.call(twin, forms, (*cells, output.cell), Cell(rows, INT64, False), Grid(rows * lanes), partials=0)
        self._add_kernel(builder, columns=1)
        output.version += 1

    def call_rows(self, kernel: RowKernel, rows: int, lanes: int, *arguments: Any, takes_columns: bool = False) -> None:
        """`call` for a row kernel that writes only its last argument. Unless it `takes_columns`, there must be one."""
        if not takes_columns:
            self.require_one_column("a row kernel")
        *given, output = arguments
        twin = kernel.twin_for(tuple(int if isinstance(item, int) else item.dtype.char for item in arguments))
        self.call(twin, (lanes, *given), output, rows, lanes)

    def sums_by(self, twin: Twin, arguments: Sequence[Any], span: Cell, totals: Buffer) -> None:
        """Fill `totals` with sums over all ranks. The twin takes `arguments` and an array for this rank's sums.

        With columns it is the twin's form `_in_columns`.
        """
        local = self._zeros(totals.cell.length, totals.dtype) if self._allreduce else totals.cell
        forms, cells, reads = traced(arguments)
        self._await(reads)
        self._cut()
        partials = local.length * local.dtype.itemsize // FLOAT64.itemsize
        self._builder.call(twin, forms, (*cells, local), span, Grid(), partials)
        self._cut()
        if self._allreduce:
            self.add_step(self._allreduce(local.data, totals.cell.data))
        totals.version += 1

    def add_step(self, step: Step) -> None:
        """Record a step that is not a kernel of ours, such as a communication. It always runs."""
        self._cut()
        self._steps.append(step)

    def call_on_host(self, function: Callable[[Array], Array], x: Buffer, size: int, dtype: DType) -> Buffer:
        """Record a call on the host. Like a kernel, it is left out once the section's `unless` is set.

        The function is given a copy of x that it may keep, and returns a contiguous array of `size` and `dtype`. That
        is not copied, so it holds only until the next call, and must not meet a distributed product in a kernel.
        """
        self.require_one_column("a function on the host")
        if self._builder.is_split:
            self._cut()
        given = self.temporary((HostCall, "operand"), x.cell.length, x.dtype)
        result = self.temporary((HostCall, "result"), size, dtype)
        self._replaced.update((given.cell, result.cell))
        given[:] = x
        flag = None if self._guard is None else self._memory[self._guard.slot : self._guard.slot + 1]
        call = HostCall(self.backend, function, given.cell, result.cell, flag)
        self.host_calls.append(call)
        self._steps.append(Step(call.prepare, False))  # ahead of the kernel that makes the copy
        self.add_step(Step(call.run, False, Phase.PRODUCT))
        return result

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Run the enclosed scalar statements only if `condition` holds."""
        with self._block("if", condition):
            yield

    def range(self, stop: Operand) -> Iterator[Value]:
        """Record a loop of scalar statements, as in `for k in program.range(n)`."""
        counter = f"k{self._depth}"
        with self._block("for", as_value(stop), counter):
            yield Value(counter, INT64)

    @contextmanager
    def _block(self, kind: Literal["if", "for"], value: Value, counter: str = "") -> Iterator[None]:
        self._begin_scalar(value.reads(), value.cells)
        self._builder.control(kind, value, counter)
        self._depth += 1
        yield
        self._depth -= 1
        self._builder.control("end")

    def _all_stopped(self) -> Value | None:
        """Every GPU thread evaluates it, so it ends at the first column that is still running."""
        if self._guard is None:
            return None
        state, first = self.constant(self._memory), self._guard.slot * self.columns
        stops = [abs(state[first + column]) > 0.0 for column in range(self.columns)]
        return Value(f"({' and '.join(['{}'] * self.columns)})", BOOL, *stops)

    @staticmethod
    def _is_by_column(target: Value) -> bool:
        """Whether it is an entry whose position depends on `column`, so that each column has its own."""
        return isinstance(target, Entry) and "'column'" in repr(target.form[2][1])

    def _begin_scalar(self, reads: Reads, cells: Sequence[Cell]) -> None:
        require_unchanged(reads)
        if self._builder.loop_writes(cells):
            if self._depth:
                raise RuntimeError("read a vector's entry before the condition or loop that uses it")
            self._cut()
        self._finish_sums()

    def _begin_vector(self, span: Cell, reads: Reads, cells: Sequence[Cell], written: Cell | None) -> None:
        if self._depth:
            raise RuntimeError("only scalar statements can stand in a condition or a loop")
        scattered, rows = self._await(reads)
        if not self._builder.is_empty and (
            rows is not None or not self._builder.admits(span, cells, scattered, written)
        ):
            self._cut()
        self._builder.extend_loop(span, scattered, written, rows)

    def _await(self, reads: Reads) -> tuple[list[Cell], Rows | None]:
        """Finish the sums that a statement needs. Return the arrays that it uses scattered, and its product."""
        require_unchanged(reads)
        scattered, rows = [], None
        for leaf, _ in reads:
            if type(leaf) is Address:
                scattered.append(leaf.cell)
            elif type(leaf) is Variable:
                if leaf.slot >= self._finished_sum_slots:
                    self._finish_sums()
                    self._cut()
            elif isinstance(leaf, Rows):
                if leaf.columns != self.columns:
                    self.require_one_column("a product with a constant")
                rows = leaf
        return scattered, rows

    def _finish_sums(self) -> None:
        first, self._finished_sum_slots = self._finished_sum_slots, self._sum_slots
        if self._allreduce and first < self._sum_slots:
            waiting = slice(first * self.columns, self._sum_slots * self.columns)
            self.add_step(self._allreduce(self._local_sums.data[waiting], self._state.data[waiting]))

    def _cut(self) -> None:
        """End the current kernel."""
        if not self._builder.is_empty:
            self._add_kernel(self._builder, self.columns)
            self._builder = KernelBuilder(self._guard)

    def _add_kernel(self, builder: KernelBuilder, columns: int) -> None:
        steps = builder.bind(self.backend, self.label, self._is_apart, columns)
        if self._replaced and builder.uses(self._replaced):
            steps = [step._replace(capturable=False) for step in steps]
        self._steps += steps

    def _zeros(self, size: int, dtype: DType) -> Cell:
        return Cell(self.backend.xp.zeros(size * self.columns, dtype), dtype, True, self.columns)
