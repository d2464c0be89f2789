"""Collects the entries of a matrix or a vector on any rank."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from psbd.backend import Backend
from psbd.formats import checked
from psbd.formats.elementwise import copied
from psbd.matrices.assembly import DUPLICATES, Triplets, assemble, assemble_vector
from psbd.matrices.matrix import Matrix
from psbd.utils import checks
from psbd.utils.copying import Distributed
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import Vector


class _Builder(Distributed):
    def __init__(self, desc: Descriptor, dtype: DTypeLike, duplicates: str) -> None:
        self._ctx = checks.instance(desc, Descriptor, "desc").ctx
        self.dtype = checks.scalar_type(dtype)
        self.duplicates = checks.known_name(duplicates, DUPLICATES, "rule for duplicates")
        self._parts: list[Triplets] = []
        self._refusals: list[str] = []

    def _add(self, values: Any, entries: Callable[[Backend], list[Any]]) -> None:
        try:
            self._parts.append(Triplets(*entries(checked.best_place(self._ctx.backend, values))))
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
    """Collect a matrix's entries in any order, for any rank's rows. Only `assemble` is collective.

    Parameters
    ----------
    desc : Descriptor
        Divides the rows.
    dtype : dtype_like, optional
        float32, float64, complex64 or complex128.
    col_desc : Descriptor, optional
        Divides the columns, and so the vectors that the matrix multiplies. The default is `desc`.
    duplicates : {"add", "overwrite", "raise"}, optional
        What becomes of an entry that is given again. `overwrite` keeps the last one of the highest rank, and `raise`
        makes `assemble` refuse it.

    Examples
    --------
    Three linear elements on a line. Each rank adds some of them, whoever owns their nodes:

    >>> import psbd
    >>> ctx = psbd.Context()
    >>> builder = psbd.MatrixBuilder(psbd.Descriptor.block(4, ctx))
    >>> for e in range(ctx.rank, 3, ctx.size):
    ...     builder.add([e, e, e + 1, e + 1], [e, e + 1, e, e + 1], [1.0, -1.0, -1.0, 1.0])
    >>> A = builder.assemble()
    >>> A.rows([0, 1, 2, 3]).toarray()
    array([[ 1., -1.,  0.,  0.],
           [-1.,  2., -1.,  0.],
           [ 0., -1.,  2., -1.],
           [ 0.,  0., -1.,  1.]])
    """

    def __init__(
        self,
        desc: Descriptor,
        dtype: DTypeLike = "float64",
        col_desc: Descriptor | None = None,
        duplicates: str = "add",
    ) -> None:
        super().__init__(desc, dtype, duplicates)
        self.row_desc = desc
        self.col_desc = desc if col_desc is None else checks.instance(col_desc, Descriptor, "col_desc")
        desc.require_same_ranks(self.col_desc, "col_desc", "desc")

    def add(self, rows: Any, cols: Any, values: Any) -> None:
        """Add a copy of some entries. Not collective.

        A call with bad input adds nothing. Its error is raised by the next `assemble`, on every rank: raised
        here, on one rank, it would leave the others waiting.

        Parameters
        ----------
        rows, cols : array_like of int
            Global indices, counting from 0. The rows may be any rank's.
        values : array_like
            One for each pair of indices. Arrays on a GPU stay there, apart from what goes to other ranks.
        """
        shape = self.row_desc.size, self.col_desc.size
        self._add(values, lambda backend: checked.triplets(backend, rows, cols, values, shape, self.dtype))

    def assemble(self, format: str = "auto") -> Matrix:
        """Send the entries to their owners, and return the matrix of all entries so far. Collective.

        The builder keeps its entries, so delete it to free their memory.

        Parameters
        ----------
        format : str, optional
            The storage format, one of `psbd.formats.FORMAT_NAMES`. `auto` chooses by the pattern and the device.

        Raises
        ------
        InputError
            If `add` has refused a call on any rank since the last assembly. The other calls' entries are kept, so add
            the corrected ones and assemble again. Also for a duplicate under `duplicates="raise"`.
        """
        entries = self._entries()
        blocks = assemble(entries, self.row_desc, self.col_desc, format, self.duplicates)
        if blocks.diag.values is entries.values:
            self._parts = [entries._replace(values=copied(entries.values))]  # the matrix may get new values
        return Matrix(blocks)


class VectorBuilder(_Builder):
    """Collect a vector's entries in any order, for any rank. Only `assemble` is collective.

    Entries that nobody gives are zero.

    Parameters
    ----------
    desc : Descriptor
        Divides the entries.
    dtype : dtype_like, optional
        float32, float64, complex64 or complex128.
    duplicates : {"add", "overwrite", "raise"}, optional
        What becomes of an entry that is given again. `overwrite` keeps the last one of the highest rank, and `raise`
        makes `assemble` refuse it.

    Examples
    --------
    The loads of three linear elements, which add up at the nodes that they share:

    >>> import psbd
    >>> ctx = psbd.Context()
    >>> builder = psbd.VectorBuilder(psbd.Descriptor.block(4, ctx))
    >>> for e in range(ctx.rank, 3, ctx.size):
    ...     builder.add([e, e + 1], [0.5, 0.5])
    >>> builder.assemble().gather(root=None).tolist()
    [0.5, 1.0, 1.0, 0.5]
    """

    def __init__(self, desc: Descriptor, dtype: DTypeLike = "float64", duplicates: str = "add") -> None:
        super().__init__(desc, dtype, duplicates)
        self.desc = desc

    def add(self, indices: Any, values: Any) -> None:
        """Add a copy of some entries. Not collective.

        A call with bad input adds nothing. Its error is raised by the next `assemble`, on every rank.

        Parameters
        ----------
        indices : array_like of int
            Global indices, counting from 0. They may be any rank's.
        values : array_like
            One for each index.
        """

        def entries(backend: Backend) -> list[Any]:
            arrays = [
                checked.index_array(backend, indices, self.desc.size, "index"),
                checked.value_array(backend, values, self.dtype, "the values"),
            ]
            rows, flat = checks.paired(arrays, "indices and values")
            return [rows, backend.xp.zeros(rows.size, np.int64), flat]

        self._add(values, entries)

    def assemble(self) -> Vector:
        """Send the entries to their owners, and return the vector of all entries so far. Collective.

        The builder keeps its entries, so delete it to free their memory.

        Raises
        ------
        InputError
            If `add` has refused a call on any rank since the last assembly. The other calls' entries are kept, so add
            the corrected ones and assemble again. Also for a duplicate under `duplicates="raise"`.
        """
        return assemble_vector(self._entries(), self.desc, self.duplicates)
