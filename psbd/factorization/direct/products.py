"""The dense products of a factorisation, listed ahead for all fronts."""

import ctypes
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from psbd.backend import Array, Backend, cpu_backend
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.factorization.direct import gemm
from psbd.factorization.direct.fronts import Form
from psbd.factorization.direct.schedule import Schedule
from psbd.factorization.integers import Integers, starts_of
from psbd.formats.runs import runs_and_places
from psbd.fusion import Scratch, run_twin
from psbd.utils.dtypes import DType

# The stages of a panel: it takes the earlier panels' updates, and after its pivots it gives its rows of D U and then
# its columns of L. If it is wider than a tile, those go through a strip. A front's Schur complement is one product.
UPDATE, UPPER, UPPER_FROM_STRIP, LOWER, LOWER_FROM_STRIP, SCHUR, _STAGES = range(7)
AFTER_PIVOTS = range(UPPER, SCHUR)
_KERNEL = Twin(gemm.__name__, "multiply_blocks")


class _Block(NamedTuple):
    """Where it starts in the workspace, and the step from row to row, for each panel."""

    start: Integers
    step: Integers


class Products:
    """A front is factorised in place, from the left. It ends with L below its diagonal blocks, and D U above them.

    That holds in a symmetric form too, whose upper triangle is otherwise unused.
    """

    def __init__(self, backend: Backend, schedule: Schedule, form: Form, dtype: DType) -> None:
        tree, self._backend = schedule.tree, backend
        self._most_panels = int(tree.panels.max())
        batches = np.repeat(np.arange(schedule.batches.size - 1), np.diff(schedule.batches))
        f, p = runs_and_places(cpu_backend(), starts_of(tree.panels))
        size, first = tree.sizes[f], p * tree.widths[f]
        count = np.minimum(tree.widths[f], tree.pivots[f] - first)
        end, rest, parts = first + count, size - first - count, []

        def at(row: Any, column: Any) -> _Block:
            return _Block(schedule.starts[f] + row * size + column, size)

        def add(stage: int, C: _Block, A: _Block, B: _Block, shape: tuple[Any, Any, Any], mode: int) -> None:
            keys = self._key(batches[f], 0 if stage == SCHUR else p, stage)
            table = np.stack(
                np.broadcast_arrays(C.start, A.start, B.start, *shape, C.step, A.step, B.step, mode, keys), 1
            )
            parts.append(table[table[:, gemm.ROWS : gemm.DEPTH + 1].all(axis=1)])

        def replace(stage: int, C: _Block, A: _Block, B: _Block, rows: Any, columns: Any, mode: int) -> None:
            is_wide, strip = count > gemm.TILE, _Block(at(size, 0).start + 2 * count**2, columns)
            target = _Block(*(np.where(is_wide, *both) for both in zip(strip, C, strict=True)))
            add(stage, target, A, B, (rows, columns, count), gemm.REPLACES | mode)
            add(stage + 1, C, strip, strip, (rows, columns, is_wide), gemm.COPIES)

        X, Y = (_Block(at(size, 0).start + number * count**2, count) for number in range(2))
        add(UPDATE, at(first, first), at(first, 0), at(0, first), (count + rest, count, first), 0)
        if form is Form.GENERAL:
            add(UPDATE, at(first, end), at(first, 0), at(0, end), (count, rest, first), 0)
            replace(UPPER, at(first, end), X, at(first, end), count, rest, 0)
        else:
            mirrored = gemm.B_IS_TRANSPOSED | (gemm.B_IS_CONJUGATED if form is Form.HERMITIAN else 0)
            replace(UPPER, at(first, end), X, at(end, first), count, rest, mirrored)
        replace(LOWER, at(end, first), at(end, first), Y, rest, count, gemm.B_IS_TRANSPOSED)
        border, mode = np.where(end == tree.pivots[f], rest, 0), 0 if form is Form.GENERAL else gemm.IS_LOWER
        add(SCHUR, at(end, end), at(end, 0), at(0, end), (border, border, end), mode)

        table = np.concatenate(parts)
        table = table[np.argsort(table[:, -1], kind="stable")]
        keys, starts, counts = np.unique(table[:, -1], return_index=True, return_counts=True)
        tiles = (-(-table[:, [gemm.ROWS, gemm.COLUMNS]] // gemm.TILE)).prod(axis=1)
        before = np.concatenate(([0], np.cumsum(tiles)))
        table[:, gemm.TILES_BEFORE] = before[:-1]
        runs = zip(starts.tolist(), counts.tolist(), (before[starts + counts] - before[starts]).tolist(), strict=True)
        self._launches, self._tasks = dict(zip(keys.tolist(), runs, strict=True)), backend.asarray(table.ravel())
        self._routine = 0 if backend.asynchronous else _gemm_of_blas(dtype.char)
        self._spare = Scratch(backend.xp.empty(0 if backend.asynchronous else int((count * rest).max()), dtype))

    def run(self, batch: int, panel: int, stage: int, work: Array) -> None:
        """Take a stage's products in all fronts of a batch that have this panel."""
        if launch := self._launches.get(self._key(batch, panel, stage)):
            first, count, tiles = launch
            arguments = self._tasks, first, count, self._routine, self._spare
            run_twin(self._backend, _KERNEL, arguments, work, Grid(tiles * Grid().block))

    def sharing_cores(self) -> AbstractContextManager[object]:
        """Keep BLAS to one thread where ranks share the processor, since each would start one for every core."""
        if self._backend.asynchronous or self._backend.sharers == 1:
            return nullcontext()
        return _thread_pools().limit(limits=1, user_api="blas")

    def _key(self, batch: Any, panel: Any, stage: int) -> Any:
        return (batch * self._most_panels + panel) * _STAGES + stage


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@cache
def _gemm_of_blas(code: str) -> int:
    """Return the address of the routine that SciPy offers to compiled code."""
    from scipy.linalg import cython_blas

    capsule = cython_blas.__pyx_capi__["zgemm" if code == "D" else "dgemm"]
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name))
