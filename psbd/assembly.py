"""Turns entries with global indices into each rank's blocks. It runs on the device; only the halo visits the host."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from psbd import checks, formats
from psbd.backend import Array, Backend, DType
from psbd.blocks import Blocks
from psbd.comm import Communicator
from psbd.context import Context
from psbd.descriptor import Descriptor
from psbd.errors import InputError
from psbd.formats import CSR
from psbd.halo import Plan


class Triplets(NamedTuple):
    """Valid entries: int64 global rows and columns, and values of the matrix's type."""

    rows: Array
    columns: Array
    values: Array

    @classmethod
    def joined(cls, backend: Backend, parts: Sequence["Triplets"], dtype: DType) -> "Triplets":
        """Return the parts as one, on the device. It may share memory with them."""
        on_host: list[Triplets] = []
        on_device: list[Triplets] = []
        for part in parts:
            if part.rows.size:
                (on_device if any(map(checks.is_device_array, part)) else on_host).append(part)
        if len(on_host) > 1:  # one upload for all
            on_host = [cls(*map(np.concatenate, zip(*on_host, strict=True)))]
        pieces = [cls(*map(backend.asarray, part)) for part in on_device + on_host]
        if not pieces:
            return cls(*(backend.xp.empty(0, kind) for kind in (np.int64, np.int64, dtype)))
        return pieces[0] if len(pieces) == 1 else cls(*map(backend.xp.concatenate, zip(*pieces, strict=True)))


def to_owners(entries: Triplets, row_desc: Descriptor) -> Triplets:
    """Send each entry to the rank that owns its row, and return this rank's entries. Collective."""
    backend, comm = row_desc.ctx.backend, row_desc.ctx.comm
    with comm.agreement():
        staying, leaving = _split(entries, row_desc.to_local(entries.rows) < 0)
        outgoing = [backend.to_host(array) for array in leaving]
    arriving = comm.route(row_desc.locate(outgoing[0])[0], outgoing)
    with comm.agreement():
        return Triplets.joined(backend, [Triplets(*staying), Triplets(*arriving)], entries.values.dtype)


def checked_format(format: str, ctx: Context) -> str:
    """Return the name of a format, or `auto`, that all ranks gave. Collective."""
    with ctx.comm.agreement():
        formats.check_name(format)
    return ctx.comm.same(format, "format")


def assemble(entries: Triplets, row_desc: Descriptor, col_desc: Descriptor, format: str) -> Blocks:
    """Build this rank's blocks from any ranks' entries, adding duplicates. The blocks may keep the arrays."""
    backend, comm = row_desc.ctx.backend, row_desc.ctx.comm
    format = checked_format(format, row_desc.ctx)
    rows, global_columns, values = to_owners(entries, row_desc)

    with comm.agreement():
        rows, columns = row_desc.to_local(rows), col_desc.to_local(global_columns)
        is_ghost = columns < 0
        ghost_columns, ghost_of_entry = np.unique(backend.to_host(global_columns[is_ghost]), return_inverse=True)
        inside, (ghost_rows, _, ghost_values) = _split((rows, columns, values), is_ghost)
        owned = CSR.from_triplets(backend, (row_desc.local_size, col_desc.local_size), *inside)
        del rows, columns, global_columns, values, is_ghost, inside

    # Ghosts are numbered by their owner, so that each neighbour's message fills one run of them.
    owners, positions = col_desc.locate(ghost_columns)
    order = np.lexsort((positions, owners))
    plan = Plan(comm, backend, owners[order], positions[order])
    ghost_columns = ghost_columns[order]

    with comm.agreement():
        boundary_rows, row_of_entry = np.unique(backend.to_host(ghost_rows), return_inverse=True)
        outside = map(backend.asarray, (row_of_entry, np.argsort(order)[ghost_of_entry], ghost_values))
        ghost = CSR.from_triplets(backend, (boundary_rows.size, ghost_columns.size), *outside)
        boundary_rows = backend.asarray(boundary_rows)
        if entry := _non_finite_entry(owned):
            _refuse(row_desc.to_global(entry.rows), col_desc.to_global(entry.columns), entry.values)
        if entry := _non_finite_entry(ghost):
            column = ghost_columns[backend.to_host(entry.columns)]
            _refuse(row_desc.to_global(boundary_rows[entry.rows]), column, entry.values)

    if format == "auto":
        format = formats.choose(backend.name, lambda: profile(owned, comm)).format
    with comm.agreement():
        # The ghost block is small, and its rows are the most uneven, so it is never padded.
        ghost_format = "csr-adaptive" if format in ("csr-adaptive", "hyb") else "csr"
        blocks = formats.build(owned, format), formats.build(ghost, ghost_format)
        return Blocks(*blocks, boundary_rows, ghost_columns, plan)


def profile(owned: CSR, comm: Communicator) -> formats.Profile:
    """Return the statistics of all ranks' owned blocks, from which `auto` chooses for all of them. Collective."""
    with comm.agreement():
        own = formats.Profile.of(owned)
    return formats.Profile.total(comm.allgather(own))


def _split(arrays: Sequence[Array], mask: Array) -> tuple[list[Array], list[Array]]:
    """Return the arrays' entries where `mask` is false, and those where it is true."""
    if not mask.any():
        return list(arrays), [array[:0].copy() for array in arrays]
    kept, taken = (~mask).nonzero()[0], mask.nonzero()[0]
    return [array[kept] for array in arrays], [array[taken] for array in arrays]


def _non_finite_entry(csr: CSR) -> Triplets | None:
    position = checks.first_non_finite(csr.values)
    return None if position is None else Triplets(*(array[position : position + 1] for array in csr.triplets()))


def _refuse(row: Array, column: Array, value: Array) -> None:
    raise InputError(
        f"entry ({row.item()}, {column.item()}) of the matrix, counting from 0, is {value.item()} "
        f"in {value.dtype}: NaN and infinity are not allowed"
    )
