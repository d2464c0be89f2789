"""New values on a matrix's pattern, in place. A call that is refused changes nothing on any rank."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from psbd.backend import Array, Phase
from psbd.formats import Grouping
from psbd.formats.runs import narrowed
from psbd.halo import Side, runs_of
from psbd.matrices.assembly import DUPLICATES, refuse_duplicate
from psbd.matrices.blocks import Blocks
from psbd.utils import checks
from psbd.utils.copying import Distributed
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.index_maps import find
from psbd.vectors.vector import Vector


class Updater(Distributed):
    """Set the same entries of a matrix again and again. `Matrix.updater` makes one. Collective.

    The entries may lie in any rank's rows. Their indices travel once, and later only values.

    Examples
    --------
    >>> import numpy as np
    >>> import psbd
    >>> A, _ = psbd.gallery.problem("poisson3d:2", psbd.Context())
    >>> rows = A.row_desc.owned
    >>> updater = A.updater(rows, rows)
    >>> for shift in (1.0, 2.0):
    ...     updater.set(np.full(rows.size, 6 + shift))
    ...     print(A.diagonal().max())
    7.0
    8.0
    """

    def __init__(self, A: Blocks, rows: Any, columns: Any, duplicates: str) -> None:
        backend, xp, comm, link = A.backend, A.backend.xp, A.ctx.comm, A.ctx.link
        with comm.collective_errors():
            checks.known_name(duplicates, DUPLICATES, "rule for duplicates")
            indices = [
                checks.index_array(rows, A.row_desc.size, "row index"),
                checks.index_array(columns, A.col_desc.size, "column index"),
            ]
            self._shape = max((array.shape for array in indices), key=len)
            rows, columns = map(backend.asarray, checks.paired(indices, "rows and columns"))
            is_foreign = A.row_desc.map.to_local(rows) < 0
        comm.same(duplicates, "the rule for duplicates")
        owners = A.row_desc.map.locate(backend.to_host(rows[is_foreign]))[0]
        sent = np.bincount(owners, minlength=comm.size)
        received = comm.alltoall(sent)
        self._A, self._count = A, rows.size
        self._leaving = xp.flatnonzero(is_foreign)[backend.asarray(np.argsort(owners, kind="stable"))]
        arrived = [link.alltoallv(array[self._leaving], sent, received) for array in (rows, columns)]

        with comm.collective_errors():
            # Values will stand as this rank's, followed by those that arrive. They count in the order of the ranks.
            before, after = xp.split(xp.arange(rows.size, rows.size + received.sum()), [received[: comm.rank].sum()])
            sources = xp.concatenate((before, xp.flatnonzero(~is_foreign), after))
            rows, columns = (xp.concatenate(pair)[sources] for pair in zip((rows, columns), arrived, strict=True))
            places, grouping = Grouping.of(backend, _places(A, rows, columns), duplicates == "overwrite")
            if duplicates == "raise" and (twice := grouping.repeated()):
                refuse_duplicate(rows[twice], columns[twice])
            self._grouping = grouping.taking(sources, self._count + int(received.sum()))
            size = A.diag.values.size
            self._in_owned = int((places < size).sum())
            self._places = narrowed(places[: self._in_owned], size), places[self._in_owned :] - size
            self._outgoing, self._incoming = (xp.empty(int(counts.sum()), A.dtype) for counts in (sent, received))
            self._transfer = link.transfer(Side(self._outgoing, runs_of(sent)), Side(self._incoming, runs_of(received)))

    def set(self, values: Any) -> None:
        """Give the entries new values, in place. Other entries keep theirs. Collective.

        Parameters
        ----------
        values : array_like
            One for each pair of indices that this rank gave, in their order. Several values for one entry are joined by
            the updater's rule for duplicates.

        Raises
        ------
        InputError
            If a rank's values do not match its indices, are not finite, or are complex while the matrix is real.
            Nothing has then changed on any rank.
        """
        A = self._A
        with A.backend.phase(Phase.ASSEMBLY):
            with A.ctx.comm.collective_errors():
                values = checks.numeric_array(values, "the values")
                both_are_tables = values.ndim > 1 and len(self._shape) > 1
                if values.size != self._count or (both_are_tables and values.shape != self._shape):
                    raise InputError(f"the values have shape {values.shape}, but their indices had {self._shape}")
                values = values if values.dtype == A.dtype else checks.converted(values, A.dtype, "the values")
                values = A.backend.asarray(values).ravel()
                self._outgoing[:] = values[self._leaving]
            self._transfer.begin()
            self._transfer.end()
            with A.ctx.comm.collective_errors():
                values = A.backend.xp.concatenate((values, self._incoming)) if self._incoming.size else values
                values = self._grouping(values)
            _store(A, self._places, (values[: self._in_owned], values[self._in_owned :]))


def scale(A: Blocks, left: Vector | complex | None, right: Vector | complex | None) -> None:
    """Replace A by diag(left) A diag(right). Collective."""
    xp, comm = A.backend.xp, A.ctx.comm
    with comm.collective_errors():
        of_rows, of_columns = _factors(A, left, A.row_desc, "left"), _factors(A, right, A.col_desc, "right")
    comm.same([isinstance(side, Vector) for side in (left, right)], "the kinds of left and right")
    if isinstance(right, Vector):
        of_columns = xp.concatenate((of_columns, A.halo.exchange(right)))
    with comm.collective_errors(), np.errstate(all="ignore"):
        all_places, all_values = [], []
        for block in (A.diag, A.offdiag):
            rows, columns, places = A.layout(block)
            values = block.values[places]
            values = values * (of_rows[rows] if isinstance(left, Vector) else of_rows)
            values = values * (of_columns[columns] if isinstance(right, Vector) else of_columns)
            all_places.append(places)
            all_values.append(values.astype(A.dtype, copy=False))
    _store(A, all_places, all_values)


def _factors(A: Blocks, side: Vector | complex | None, desc: Descriptor, name: str) -> Any:
    if isinstance(side, Vector):
        desc.require_equal(side.desc, name, f"the matrix's {'rows' if name == 'left' else 'columns'}")
    factors = side.local if isinstance(side, Vector) else checks.number(1 if side is None else side, name)
    if A.dtype.kind != "c" and np.iscomplexobj(factors):
        raise InputError(f"{name} is complex, but the matrix is {A.dtype}")
    return factors


def _store(A: Blocks, places: Sequence[Array], values: Sequence[Array]) -> None:
    """Write values for places of the owned and of the ghost block, if they are finite on all ranks."""
    parts = list(zip((A.diag, A.offdiag), values, places, strict=True))
    with A.ctx.comm.collective_errors():
        for part in parts:
            A.require_finite(*part)
    for block, new, where in parts:
        block.values[where] = new
        block.note_new_values()


def _places(A: Blocks, rows: Array, columns: Array) -> Array:
    """Return where entries of this rank's rows stand among the owned block's values, followed by the ghost block's."""
    ctx, xp = A.ctx, A.backend.xp
    width = A.shape[1] + A.halo.indices.size
    local = A.col_desc.map.to_local(columns).astype(np.int64)
    is_foreign = local < 0
    ghosts = find(ctx, A.backend.asarray(A.halo.indices), columns[is_foreign]).astype(np.int64)
    local[is_foreign] = xp.where(ghosts < 0, -1, A.shape[1] + ghosts)
    keys = xp.where(local < 0, -1, A.row_desc.map.to_local(rows).astype(np.int64) * width + local)

    owned, ghost = A.layout(A.diag), A.layout(A.offdiag)
    stored = xp.concatenate([part.rows.astype(np.int64) * width + part.columns for part in (owned, ghost)])
    found = find(ctx, stored, keys)
    if (found < 0).any():
        first = (found < 0).argmax()
        raise InputError(
            f"entry ({rows[first].item()}, {columns[first].item()}), counting from 0, is not in the matrix's pattern: "
            "assemble the matrix with a zero there"
        )
    return xp.concatenate((owned.places, ghost.places.astype(np.int64) + A.diag.values.size))[found]
