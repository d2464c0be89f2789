"""New values on a matrix's pattern, in place. A call that is refused changes nothing on any rank."""

import cmath
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from psbd.backend import Array, Phase
from psbd.backend.codegen.rowwise import RowKernel
from psbd.comm import runs_of
from psbd.formats import Format, Grouping, checked, scaling, sums
from psbd.formats.elementwise import concatenated, counting, first_non_finite, put, read, shifted, take
from psbd.formats.runs import lower_bound, lower_bounds, narrowed, positions_by_sign
from psbd.halo import Route, Side
from psbd.matrices.assembly import DUPLICATES, refuse_duplicate
from psbd.matrices.blocks import Blocks
from psbd.utils import checks
from psbd.utils.copying import Distributed
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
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
                checked.index_array(backend, rows, A.row_desc.size, "row index"),
                checked.index_array(backend, columns, A.col_desc.size, "column index"),
            ]
            self._shape = max((array.shape for array in indices), key=len)
            rows, columns = checks.paired(indices, "rows and columns")
            own, foreign = positions_by_sign(backend, A.row_desc.map.to_local(rows))
        comm.same(duplicates, "the rule for duplicates")
        owners = A.row_desc.map.locate(backend.to_host(take(rows, foreign)))[0]
        route = Route.to(link, runs_of(np.bincount(owners)))
        self._A, self._count = A, rows.size
        self._leaving = take(foreign, backend.asarray(np.argsort(owners, kind="stable")))
        arrived = route.carry(take(rows, self._leaving), take(columns, self._leaving))

        with comm.collective_errors():
            # Values will stand as this rank's, followed by those that arrive. They count in the order of the ranks.
            from_lower_ranks = sum(run.stop - run.start for rank, run in route.receives if rank < comm.rank)
            before, after = xp.split(counting(backend, rows.size, route.arrivals), [from_lower_ranks])
            sources = concatenated((before, counting(backend, 0, rows.size) if own is None else own, after))
            rows, columns = (take(concatenated(pair), sources) for pair in zip((rows, columns), arrived, strict=True))
            places, grouping = Grouping.of(backend, _places(A, rows, columns), duplicates == "overwrite")
            if duplicates == "raise" and (twice := grouping.repeated()):
                refuse_duplicate(rows[twice], columns[twice])
            self._grouping = grouping.taking(sources, self._count + route.arrivals)
            size = A.diag.values.size
            (self._in_owned,) = read(lower_bounds(backend, places, backend.asarray(np.array([size]))))
            self._places = narrowed(places[: self._in_owned], size), shifted(places[self._in_owned :], -size)
            self._outgoing, self._incoming = xp.empty(owners.size, A.dtype), xp.empty(route.arrivals, A.dtype)
            self._transfer = link.transfer(Side(self._outgoing, route.sends), Side(self._incoming, route.receives))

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
                values = checked.value_array(A.backend, values, A.dtype, "the values", may_share=True).ravel()
                if self._leaving.size:
                    self._outgoing[:] = take(values, self._leaving)
            self._transfer.begin()
            self._transfer.end()
            with A.ctx.comm.collective_errors():
                values = concatenated((values, self._incoming)) if self._incoming.size else values
                values = self._grouping(values)
            _store(A, self._places, (values[: self._in_owned], values[self._in_owned :]))


def scale(A: Blocks, left: Vector | complex | None, right: Vector | complex | None) -> None:
    """Replace A by diag(left) A diag(right). Collective."""
    backend, comm = A.backend, A.ctx.comm
    with comm.collective_errors():
        factors = [_factors(A, left, A.row_desc, "left"), _factors(A, right, A.col_desc, "right")]
    are_vectors = comm.same([isinstance(side, Vector) for side in (left, right)], "the kinds of left and right")
    if not any(are_vectors) and _scale_by_number(A, *factors):
        return
    of_rows, of_columns = (
        array if is_vector else backend.asarray(np.array([array]))
        for array, is_vector in zip(factors, are_vectors, strict=True)
    )
    of_ghosts = A.halo.exchange(right) if isinstance(right, Vector) else of_columns
    with comm.collective_errors():
        of_boundary = take(of_rows, A.boundary_rows) if isinstance(left, Vector) else of_rows
        results = (
            scaling.scaled(A.diag.as_csr(), of_rows, of_columns),
            scaling.scaled(A.offdiag.as_csr(), of_boundary, of_ghosts),
        )
        for block, result in zip(A.parts, results, strict=True):
            if first_non_finite(result.values) is not None:
                A.require_finite(block, result.values, block.places().values)
    for block, result in zip(A.parts, results, strict=True):
        block.fill(result)


def _scale_by_number(A: Blocks, left: complex, right: complex) -> bool:
    """Multiply the stored values where they lie and return true, unless that might overflow on some rank."""
    factor = left * right
    with A.ctx.comm.collective_errors():
        is_safe = cmath.isfinite(factor) and (abs(factor) >= sys.float_info.min or not (left and right))
        is_safe = is_safe and not any(sums.may_overflow(block, factor) for block in A.parts)
    if A.ctx.comm.sum(not is_safe):
        return False
    unused = A.backend.xp.empty(1, np.int64)
    for block in A.parts:
        sums.multiply_values(block, factor, block.values, unused)
        block.note_new_values()
    return True


def _factors(A: Blocks, side: Vector | complex | None, desc: Descriptor, name: str) -> Any:
    if isinstance(side, Vector):
        desc.require_equal(side.desc, name, f"the matrix's {'rows' if name == 'left' else 'columns'}")
    factors = side.local if isinstance(side, Vector) else checks.number(1 if side is None else side, name)
    if A.dtype.kind != "c" and np.iscomplexobj(factors):
        raise InputError(f"{name} is complex, but the matrix is {A.dtype}")
    return factors


def _store(A: Blocks, places: Sequence[Array], values: Sequence[Array]) -> None:
    """Write values for places of the owned and of the ghost block, if they are finite on all ranks."""
    parts = list(zip(A.parts, values, places, strict=True))
    with A.ctx.comm.collective_errors():
        for part in parts:
            A.require_finite(*part)
    for block, new, where in parts:
        put(block.values, where, new)
        block.note_new_values()


def _places(A: Blocks, rows: Array, columns: Array) -> Array:
    """Return where entries of this rank's rows stand among the owned block's values, followed by the ghost block's."""
    backend, places = A.backend, A.backend.xp.empty(rows.size, np.int64)
    own_rows, own_columns = A.row_desc.map.to_local(rows), A.col_desc.map.to_local(columns)
    _look_up(backend, rows.size, 1, own_rows, own_columns, *_stored(A.diag), places)
    _, foreign = positions_by_sign(backend, own_columns)
    if foreign.size:
        ghosts = A.columns.among_ghosts(take(columns, foreign))
        block = A.boundary_rows, A.boundary_rows.size, *_stored(A.offdiag), A.diag.values.size
        _look_up_ghost(backend, foreign.size, 1, foreign, own_rows, ghosts, *block, places)
    if (missing := positions_by_sign(backend, places)[1]).size:
        first = int(missing[0])
        raise InputError(
            f"entry ({rows[first].item()}, {columns[first].item()}), counting from 0, is not in the matrix's pattern: "
            "assemble the matrix with a zero there"
        )
    return places


def _stored(block: Format) -> tuple[Array, Array, Array]:
    """Return a block's pattern in CSR, and each entry's place in its values."""
    places = block.places()
    return places.row_offsets, places.columns, places.values


def _place_of(row: int, column: int, offsets: Array, columns: Array, stored: Array) -> int:
    """For row kernels: return an entry's place in a block's values, or -1 if it lacks it. The column may be -1."""
    end = offsets[row + 1]
    found = lower_bound(columns, offsets[row], end, column)
    return stored[found] if found < end and columns[found] == column else -1


@RowKernel
def _look_up(k: int, rows: Array, wanted: Array, offsets: Array, columns: Array, stored: Array, places: Array) -> None:
    places[k] = _place_of(rows[k], wanted[k], offsets, columns, stored)


@RowKernel
def _look_up_ghost(
    k: int,
    entries: Array,
    rows: Array,
    ghosts: Array,
    boundary_rows: Array,
    count: int,
    offsets: Array,
    columns: Array,
    stored: Array,
    first: int,
    places: Array,
) -> None:
    row = lower_bound(boundary_rows, 0, count, rows[entries[k]])
    if row < count and boundary_rows[row] == rows[entries[k]]:
        place = _place_of(row, ghosts[k], offsets, columns, stored)
        if place >= 0:
            places[entries[k]] = first + place
