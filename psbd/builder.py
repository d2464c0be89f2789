"""Collects a matrix's entries on any rank."""

from typing import Any

from psbd import checks
from psbd.assembly import Triplets
from psbd.descriptor import Descriptor
from psbd.errors import InputError
from psbd.matrix import Matrix


class MatrixBuilder:
    """Takes entries in any order, for any rank's rows, and assembles them once. Making one is not collective.

    `desc` divides the rows, and also the columns unless `col_desc` is given.
    """

    def __init__(self, desc: Descriptor, dtype: Any = "float64", col_desc: Descriptor | None = None) -> None:
        self.row_desc = checks.instance(desc, Descriptor, "desc")
        self.col_desc = desc if col_desc is None else checks.instance(col_desc, Descriptor, "col_desc")
        if (self.col_desc.ctx.comm, self.col_desc.ctx.device) != (desc.ctx.comm, desc.ctx.device):
            raise InputError("col_desc belongs to another communicator or device than desc")
        self.dtype = checks.scalar_type(dtype)
        self._parts: list[Triplets] = []
        self._refusals: list[str] = []

    def add(self, rows: Any, cols: Any, values: Any) -> None:
        """Add a copy of entries with global indices, from NumPy or CuPy. Duplicates are summed. Not collective.

        A call with bad input adds nothing. Its error is raised by the next `assemble`, on every rank: raised
        here, on one rank, it would leave the others waiting.
        """
        shape = self.row_desc.size, self.col_desc.size
        try:
            arrays = checks.triplets(rows, cols, values, shape, self.dtype)
        except InputError as error:
            self._refusals.append(str(error))
            return
        self._parts.append(Triplets(*arrays))

    def assemble(self, format: str = "auto") -> Matrix:
        """Return the matrix of all entries so far. The builder keeps them until it is deleted. Collective."""
        ctx = self.row_desc.ctx
        refusals, self._refusals = self._refusals, []
        with ctx.comm.agreement():
            if refusals:
                raise InputError(f"{refusals[0]}. {len(refusals)} call(s) of add() were refused; the rest are kept")
            entries = Triplets.joined(ctx.backend, self._parts, self.dtype)
            self._parts = [entries]
        ctx.comm.same(self.dtype, "the builder's dtype")
        return Matrix(entries, self.row_desc, self.col_desc, format)
