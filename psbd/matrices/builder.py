"""Collects the entries of a matrix or a vector on any rank."""

from collections.abc import Callable
from typing import Any

from psbd.matrices.assembly import DUPLICATES, Triplets, assemble, assemble_vector
from psbd.matrices.matrix import Matrix
from psbd.utils import checks
from psbd.utils.copying import Distributed
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import Vector


class _Builder(Distributed):
    def __init__(self, desc: Descriptor, dtype: Any, duplicates: str) -> None:
        self._ctx = checks.instance(desc, Descriptor, "desc").ctx
        self.dtype = checks.scalar_type(dtype)
        self.duplicates = checks.known_name(duplicates, DUPLICATES, "rule for duplicates")
        self._parts: list[Triplets] = []
        self._refusals: list[str] = []

    def _add(self, checked: Callable[[], list[Any]]) -> None:
        try:
            self._parts.append(Triplets(*checked()))
        except InputError as error:
            self._refusals.append(str(error))

    def _entries(self) -> Triplets:
        """Return all entries so far, or raise what `add` has refused. Collective."""
        ctx = self._ctx
        refusals, self._refusals = self._refusals, []
        with ctx.comm.collective_errors():
            if refusals:
                raise InputError(f"{refusals[0]}. {len(refusals)} call(s) of add() were refused; the rest are kept")
            self._parts = [Triplets.joined(ctx.backend, self._parts, self.dtype)]
        ctx.comm.same((self.dtype.name, self.duplicates), "the builder's dtype and rule for duplicates")
        return self._parts[0]


class MatrixBuilder(_Builder):
    """Takes entries in any order, for any rank's rows, and assembles them once. Making one is not collective.

    `desc` divides the rows, and also the columns unless `col_desc` is given. `duplicates` says what becomes of an
    entry that is given again: `add`, `raise`, or `overwrite`, which keeps the last one of the highest rank.
    """

    def __init__(
        self, desc: Descriptor, dtype: Any = "float64", col_desc: Descriptor | None = None, duplicates: str = "add"
    ) -> None:
        super().__init__(desc, dtype, duplicates)
        self.row_desc = desc
        self.col_desc = desc if col_desc is None else checks.instance(col_desc, Descriptor, "col_desc")
        if (self.col_desc.ctx.comm, self.col_desc.ctx.device) != (desc.ctx.comm, desc.ctx.device):
            raise InputError("col_desc belongs to another communicator or device than desc")

    def add(self, rows: Any, cols: Any, values: Any) -> None:
        """Add a copy of entries with global indices, from NumPy or CuPy. Not collective.

        A call with bad input adds nothing. Its error is raised by the next `assemble`, on every rank: raised
        here, on one rank, it would leave the others waiting.
        """
        shape = self.row_desc.size, self.col_desc.size
        self._add(lambda: checks.triplets(rows, cols, values, shape, self.dtype))

    def assemble(self, format: str = "auto") -> Matrix:
        """Return the matrix of all entries so far. The builder keeps them until it is deleted. Collective."""
        entries = self._entries()
        blocks = assemble(entries, self.row_desc, self.col_desc, format, self.duplicates)
        if self._ctx.backend.xp.may_share_memory(blocks.diag.values, entries.values):
            self._parts = [entries._replace(values=entries.values.copy())]  # the matrix may get new values
        return Matrix(blocks)


class VectorBuilder(_Builder):
    """Takes a vector's entries as `MatrixBuilder` takes a matrix's. Those that nobody gives are zero."""

    def __init__(self, desc: Descriptor, dtype: Any = "float64", duplicates: str = "add") -> None:
        super().__init__(desc, dtype, duplicates)
        self.desc = desc

    def add(self, indices: Any, values: Any) -> None:
        """Add a copy of entries with global indices. An error is raised by the next `assemble`. Not collective."""

        def checked() -> list[Any]:
            arrays = checks.index_array(indices, self.desc.size, "index"), checks.value_array(values, self.dtype)
            rows, entries = checks.paired(list(arrays), "indices and values")
            return [rows, rows * 0, entries]

        self._add(checked)

    def assemble(self) -> Vector:
        """Return the vector of all entries so far. The builder keeps them until it is deleted. Collective."""
        return assemble_vector(self._entries(), self.desc, self.duplicates)
