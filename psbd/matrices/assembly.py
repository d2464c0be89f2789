"""Turns entries with global indices into each rank's blocks. Only those for other ranks visit the host."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from psbd import formats
from psbd.backend import Array, Backend, Phase
from psbd.comm import Communicator
from psbd.context import Context
from psbd.formats import CSR, Format, Grouping, Sorting, Survey
from psbd.formats.elementwise import cast, concatenated, copied, put, take
from psbd.formats.runs import distinct, lower_bounds, positions_by_sign
from psbd.matrices.blocks import Blocks
from psbd.matrices.columns import Columns
from psbd.utils import checks
from psbd.utils.dtypes import DType
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.ghosts import Halo
from psbd.vectors.vector import Vector

DUPLICATES = ("add", "overwrite", "raise")


class Triplets(NamedTuple):
    """Valid entries: int64 global rows and columns, and values of the matrix's type."""

    rows: Array
    columns: Array
    values: Array

    @classmethod
    def empty(cls, backend: Backend, dtype: DType) -> "Triplets":
        return cls(*(backend.xp.empty(0, kind) for kind in (np.int64, np.int64, dtype)))

    @classmethod
    def joined(cls, backend: Backend, parts: Sequence["Triplets"], dtype: DType) -> "Triplets":
        """Return the parts as one, in their order, on the device. It may share memory with them."""
        pieces: list[Triplets] = []
        parts = [part for part in parts if part.rows.size]
        for on_device, group in groupby(parts, key=lambda part: any(map(checks.is_device_array, part))):
            run = list(group)
            if len(run) > 1 and not on_device:  # one upload for all
                run = [cls(*map(np.concatenate, zip(*run, strict=True)))]
            pieces += [cls(*map(backend.asarray, part)) for part in run]
        if not pieces:
            return cls.empty(backend, dtype)
        return pieces[0] if len(pieces) == 1 else cls(*map(concatenated, zip(*pieces, strict=True)))


def to_owners(entries: Triplets, row_desc: Descriptor) -> Triplets:
    """Send each entry to the rank that owns its row. Return this rank's, in the order of the senders. Collective."""
    backend, comm = row_desc.ctx.backend, row_desc.ctx.comm
    if comm.size == 1:
        return entries
    with comm.collective_errors():
        own, foreign = positions_by_sign(backend, row_desc.map.to_local(entries.rows))
        staying, leaving = _at(entries, own), _at(entries, foreign)
        outgoing = [backend.to_host(array) for array in leaving]
    owners = row_desc.map.locate(outgoing[0])[0]
    from_lower_ranks = comm.alltoall(np.bincount(owners, minlength=comm.size))[: comm.rank].sum()
    arriving = comm.route(owners, outgoing)
    with comm.collective_errors():
        before, after = zip(*(np.split(array, [from_lower_ranks]) for array in arriving), strict=True)
        parts = [Triplets(*part) for part in (before, staying, after)]
        return Triplets.joined(backend, parts, entries.values.dtype)


def checked_format(format: str, ctx: Context) -> str:
    """Return the name of a format, or `auto`, that all ranks gave. Collective."""
    with ctx.comm.collective_errors():
        formats.check_name(format)
    return ctx.comm.same(format, "format")


def assemble(
    entries: Triplets, row_desc: Descriptor, col_desc: Descriptor, format: str, duplicates: str = "add"
) -> Blocks:
    """Build this rank's blocks from any ranks' entries. The blocks may keep the arrays. Collective."""
    backend, comm = row_desc.ctx.backend, row_desc.ctx.comm
    with backend.phase(Phase.ASSEMBLY):
        format = checked_format(format, row_desc.ctx)
        backend.expect("assembly", entries.values.dtype)
        rows, global_columns, values = to_owners(entries, row_desc)
        with comm.collective_errors():
            rows, columns = _local(row_desc, rows), _local(col_desc, global_columns)
            outside = Triplets.empty(backend, values.dtype)
            if comm.size > 1:
                own, foreign = positions_by_sign(backend, columns)
                outside = Triplets(*_at((rows, global_columns, values), foreign))
                rows, columns, values = _at((rows, columns, values), own)
                del own, foreign
            del global_columns
            shape = row_desc.local_size, col_desc.local_size
            sorting = Sorting(backend, shape, rows, columns, keep_last=duplicates == "overwrite")
            if duplicates == "raise" and (twice := sorting.sort_values.repeated()):
                refuse_duplicate(row_desc.map.to_global(rows[twice]), col_desc.map.to_global(columns[twice]))
            owned = sorting.matrix(values)
            del rows, columns, values, sorting
        return blocks_of(owned, outside, row_desc, col_desc, format, duplicates)


def blocks_of(
    owned: CSR, outside: Triplets, row_desc: Descriptor, col_desc: Descriptor, format: str, duplicates: str = "add"
) -> Blocks:
    """Build blocks from the owned one, and the other entries with local rows and global columns. Collective."""
    ghosts = GhostBlock.of(outside, row_desc, col_desc, duplicates)
    return ghosts.completed(owned, row_desc, format, may_defer=False)


class GhostBlock(NamedTuple):
    """A rank's entries in other ranks' columns, numbered as `Blocks` numbers them."""

    csr: CSR
    boundary_rows: Array
    halo: Halo

    @classmethod
    def of(cls, outside: Triplets, row_desc: Descriptor, col_desc: Descriptor, duplicates: str = "add") -> "GhostBlock":
        """Make it of entries with local rows and global columns. Collective."""
        backend, comm = row_desc.ctx.backend, row_desc.ctx.comm
        if comm.size == 1:
            pattern = backend.xp.zeros(1, np.int32), backend.xp.empty(0, np.int32)
            return cls(CSR(backend, (0, 0), *pattern, outside.values), pattern[1], Columns.owned(col_desc).halo())
        with comm.guard():
            indices = cast(outside.columns, np.int64)
            columns = Columns.beside(col_desc, copied(indices))
            halo, rows = columns.halo(), cast(outside.rows, np.int64)
            boundary_rows = distinct(backend, copied(rows))
            pattern = lower_bounds(backend, boundary_rows, rows), columns.among_ghosts(indices)
            shape = boundary_rows.size, columns.ghosts.size
            sorting = Sorting(backend, shape, *pattern, keep_last=duplicates == "overwrite")
            if duplicates == "raise" and (twice := sorting.sort_values.repeated()):
                refuse_duplicate(row_desc.map.to_global(outside.rows[twice]), outside.columns[twice])
            return cls(sorting.matrix(outside.values), boundary_rows, halo)

    def completed(
        self, owned: CSR, row_desc: Descriptor, format: str, may_defer: bool, is_finite: bool = False
    ) -> Blocks:
        """Return the whole of the rank's rows in a format, and refuse NaN and infinity. Collective.

        A product, sum or transpose is often only an operand of the next one. So `may_defer` lets `auto` wait for a
        use that needs a format. That takes one rank, since several would have to agree then.
        """
        comm = row_desc.ctx.comm
        defers = may_defer and format == "auto" and comm.size == 1
        diag = owned if defers else converted(owned, format, comm)
        with comm.collective_errors():
            blocks = self.beside(diag, row_desc, format, defers)
            if not is_finite:
                blocks.require_all_finite()
            return blocks

    def beside(self, diag: Format, row_desc: Descriptor, format: str, defers: bool = False) -> Blocks:
        """Return the whole of the rank's rows, given the owned block as it is stored. Not collective."""
        return Blocks(diag, stored_beside(self.csr, diag), self.boundary_rows, row_desc, self.halo, format, defers)


def converted(owned: CSR, format: str, comm: Communicator) -> Format:
    """Return each rank's owned block in a format. `auto` chooses one for all of them. Collective."""
    owned.backend.expect("conversion", owned.dtype)
    survey = Survey(owned)
    chosen = survey.chosen(partial(_total, comm)) if format == "auto" else format
    with comm.collective_errors():
        return formats.build(owned, chosen, survey=survey)


def stored_beside(ghost: CSR, diag: Format) -> Format:
    """The ghost block is small, and its rows are the most uneven, so it is never padded."""
    return formats.build(ghost, "csr-adaptive") if ghost.nnz and diag.name in ("csr-adaptive", "hyb") else ghost


def assemble_vector(entries: Triplets, desc: Descriptor, duplicates: str = "add") -> Vector:
    """Build a vector from any ranks' entries of one column. It is zero elsewhere. Collective."""
    backend = desc.ctx.backend
    with backend.phase(Phase.ASSEMBLY):
        indices, _, values = to_owners(entries, desc)
        with desc.ctx.comm.collective_errors():
            positions, grouping = Grouping.of(backend, _local(desc, indices), duplicates == "overwrite")
            if duplicates == "raise" and (twice := grouping.repeated()):
                refuse_duplicate(indices[twice])
            vector = Vector.zeros(desc, values.dtype)
            put(vector.local, positions, grouping(values))
            return vector


def refuse_duplicate(*indices: Array) -> None:
    place = ", ".join(str(index.item()) for index in indices)
    raise InputError(f"entry ({place}), counting from 0, is given more than once, and duplicates is 'raise'")


def profile(owned: CSR, device: str, comm: Communicator) -> formats.Profile:
    """Return the statistics of all ranks' owned blocks, from which `auto` chooses for all of them. Collective."""
    return _total(comm, partial(formats.Profile.of, owned, device))


def _total(comm: Communicator, measure: Callable[[], formats.Profile]) -> formats.Profile:
    with comm.collective_errors():
        own = measure()
    if comm.size == 1:
        return own
    totals = comm.totals(np.array(own, np.int64))
    return formats.Profile(*totals.tolist())._replace(longest_row=int(comm.max(own.longest_row)))


def _local(desc: Descriptor, indices: Array) -> Array:
    """Return `to_local`, which on one rank may be the indices themselves."""
    return indices if desc.ctx.size == 1 and desc.map.is_consecutive else desc.map.to_local(indices)


def _at(arrays: Sequence[Array], positions: Array) -> list[Array]:
    """Return the arrays' entries at some positions, or at all of them for None."""
    return [array if positions is None else take(array, positions) for array in arrays]
