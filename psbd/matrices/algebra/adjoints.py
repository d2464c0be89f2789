"""Adjoints that take new values in their old arrays, so that recordings of them stay valid. All is collective."""

from collections.abc import Callable
from functools import partial

from psbd.backend import Array, Phase
from psbd.backend.codegen.rowwise import RowKernel
from psbd.formats import Format
from psbd.formats.elementwise import assign, conjugated, copied, filled, put
from psbd.matrices.algebra.products import transposed
from psbd.matrices.blocks import Blocks


class KeptAdjoints:
    """Makes the adjoints of matrices and diagonals. `refresh` gives them all the present values of those."""

    def __init__(self) -> None:
        self._matrices: list[_Matrix] = []
        self._diagonals: list[tuple[Array, Array]] = []

    def of_matrix(self, A: Blocks) -> Blocks:
        return self.made_by(partial(transposed, A, conjugate=True, format="auto"), A.diag)

    def made_by(self, make: Callable[[], Blocks], source: Format) -> Blocks:
        """Return what `make` does. On one rank, that must be the adjoint of `source`."""
        self._matrices.append(_Matrix(make, source))
        return self._matrices[-1].adjoint

    def of_diagonal(self, entries: Array) -> Array:
        if entries.dtype.kind != "c":
            return entries
        self._diagonals.append((entries, conjugated(copied(entries))))
        return self._diagonals[-1][1]

    def refresh(self) -> None:
        for matrix in self._matrices:
            matrix.refresh()
        for entries, conjugates in self._diagonals:
            assign(conjugates, entries)
            conjugated(conjugates)


class _Matrix:
    """On one rank, the first refresh works out where each entry comes from. On several, each one transposes anew."""

    def __init__(self, make: Callable[[], Blocks], source: Format) -> None:
        self._make, self._source, self.adjoint = make, source, make()
        self._origins: Array = None  # the place in the source of each stored value, or -1 for padding

    def refresh(self) -> None:
        target = self.adjoint
        if target.ctx.size > 1:
            new = self._make()
            with target.ctx.comm.collective_errors():
                for block, part in zip(target.parts, (new.held, new.offdiag), strict=True):
                    block.fill(part.as_csr())
            return
        with target.backend.phase(Phase.ASSEMBLY):
            values, source = target.diag.values, self._source
            if self._origins is None:
                origins = source.places().transposed().values
                self._origins = filled(target.backend, values.size, -1, origins.dtype)
                put(self._origins, target.diag.places().values, origins)
            _take_conjugates(target.backend, values.size, 1, source.values, self._origins, values)
            target.diag.note_new_values()


@RowKernel
def _take_conjugates(k: int, values: Array, origins: Array, out: Array) -> None:
    if origins[k] >= 0:
        out[k] = values[origins[k]].conjugate()
