"""Reads a rank's entries of a PETSc matrix, where possible in PETSc's own memory.

petsc4py's `getValuesCSR` asks for each row twice, which takes several times as long as a GPU's whole solve.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import scipy.sparse as sp
from numpy.typing import NDArray
from petsc4py import PETSc

from psbd.backend import Array, Backend
from psbd.context import Context
from psbd.formats.elementwise import concatenated, shifted, take
from psbd.formats.runs import run_of_each
from psbd.petsc.native import LocalAij, mpiaij_blocks, mpiaij_rows
from psbd.petsc.vectors import destroyed_after, on_our_gpu, with_gpu_of


class _Block(NamedTuple):
    """Some columns of a rank's rows, in CSR."""

    offsets: NDArray[Any]
    columns: NDArray[Any]
    numbering: int | NDArray[Any]  # the global number of the first column, or that of each
    source: LocalAij | NDArray[Any]  # of the values


class LocalEntries:
    """A rank's entries, block after block as PETSc stores them. The arrays are only to be read, within `of`."""

    @classmethod
    @contextmanager
    def of(cls, mat: Any) -> Iterator["LocalEntries"]:
        """Lend the entries of a `Mat` that has some. This is collective, and the other methods are not."""
        with ExitStack() as stack:
            if not mat.getType().startswith(("seqaij", "mpiaij", "seqbaij", "mpibaij")):
                (mat,) = stack.enter_context(destroyed_after(mat.convert("aij", PETSc.Mat())))
            yield cls(mat, stack)

    def __init__(self, mat: Any, stack: ExitStack) -> None:
        self._mat, self._stack = mat, stack
        if mat.getType().startswith("seqaij"):
            self._blocks = [self._block(LocalAij(mat.handle), 0)]
        elif mat.getType().startswith("mpiaij"):
            diagonal, rest, ghosts = mpiaij_blocks(mat)
            self._blocks = [self._block(diagonal, mat.getOwnershipRangeColumn()[0]), self._block(rest, ghosts)]
        else:  # BAIJ, whose conversion would take twice as long
            offsets, columns, values = mat.getValuesCSR()
            self._blocks = [_Block(offsets, columns, 0, values)]

    @property
    def pattern(self) -> list[Any]:
        """Arrays and numbers on the host. While they stay equal, so do the `indices`."""
        return [part for block in self._blocks for part in (block.offsets, block.columns, block.numbering)]

    def rows(self) -> Any:
        """Return a SciPy CSR matrix with global columns."""
        block = self._blocks[0] if len(self._blocks) == 1 else self._block(mpiaij_rows(self._mat), 0)
        shape = block.offsets.size - 1, self._mat.getSize()[1]
        return sp.csr_array((self._on_host(block), block.columns, block.offsets), shape=shape)

    def indices(self, ctx: Context) -> tuple[Array, Array]:
        """Return the global row and column of each of the `values`, on the context's device."""
        first = self._mat.getOwnershipRange()[0]
        return with_gpu_of(ctx, lambda: _indices(ctx.backend, self._blocks, first))

    def values(self, ctx: Context) -> Array:
        """Return the values on the context's device. Those of a CUDA type on the same GPU do not pass the host."""
        parts, may_share = [], ctx.gpu is not None and "cusparse" in self._mat.getType()
        for block in self._blocks:
            part, source, count = None, block.source, block.columns.size
            if may_share and count and isinstance(source, LocalAij):
                part = self._stack.enter_context(on_our_gpu(source.device_values(), count, ctx, source))
            parts.append(self._on_host(block) if part is None else part)
        return with_gpu_of(ctx, lambda: _joined([ctx.backend.asarray(part) for part in parts]))

    def _block(self, source: LocalAij, numbering: int | NDArray[Any]) -> _Block:
        return _Block(*self._stack.enter_context(source.pattern()), numbering, source)

    def _on_host(self, block: _Block) -> NDArray[Any]:
        if isinstance(block.source, LocalAij):
            return self._stack.enter_context(block.source.values(block.columns.size))
        return block.source


def _indices(backend: Backend, blocks: Sequence[_Block], first: int) -> tuple[Array, Array]:
    rows, columns = [], []
    for offsets, own, numbering, _ in blocks:
        rows.append(shifted(run_of_each(backend, backend.asarray(offsets)), first))
        local = backend.asarray(own)
        if isinstance(numbering, int):
            columns.append(shifted(local, numbering))
        else:
            columns.append(take(backend.asarray(numbering), local))
    return _joined(rows), _joined(columns)


def _joined(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else concatenated(parts)
