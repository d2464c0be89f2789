"""One rank's rows of a distributed matrix, and their product."""

from collections.abc import Callable
from copy import copy
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from psbd.backend import Array
from psbd.formats import DeviceMap, Format, build
from psbd.formats.elementwise import first_non_finite
from psbd.formats.several import SeveralAtOnce
from psbd.fusion import Buffer, Several, Value
from psbd.matrices.columns import Columns
from psbd.matrices.ghost_terms import GhostTerms, places_of_rows
from psbd.utils import checks
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.ghosts import Halo
from psbd.vectors.multivector import MultiVector, Vectors, one_or_several, wrapped

_CONVERTING = Lock()


class Layout(NamedTuple):
    """Where a block's entries stand. Columns are a rank's own, followed by its ghosts."""

    rows: Array
    columns: Array
    places: Array  # in the block's values


class NearNullSpace(NamedTuple):
    """Vectors that a matrix maps to nearly zero, or None for constants, and the number of unknowns at each node."""

    vectors: MultiVector | None
    block_size: int


class NodeStructure(NamedTuple):
    """The unknowns at each node of a mesh, which `matrices.nodes` finds."""

    block_size: int  # 1 for a scalar problem
    numbering: str  # "interleaved", "by component" or "scalar"
    is_regular: bool  # whether all components have as many unknowns, so that the numbering gives each row's node
    components: Array  # from 0 to `block_size - 1`, for each of the rank's rows. None for a scalar problem

    def __str__(self) -> str:
        if self.block_size == 1:
            return "one unknown at a node"
        return f"{'' if self.is_regular else 'up to '}{self.block_size} unknowns at a node, {self.numbering}"


class Blocks(SeveralAtOnce):
    """The rows split in two, as in PETSc and hypre: `diag` has this rank's columns, and `offdiag` the other ranks'.

    Row k of `offdiag` is the local row `boundary_rows[k]`, and its column k is the global column `halo.indices[k]`.
    `format` is the name that the user gave, which may be `auto`. A product is collective.

    With `defers_format`, the owned block comes in CSR, and goes into the format that `auto` chooses when `diag` is
    first used. `held` is that block as it is now, for code that wants CSR anyway.
    """

    def __init__(
        self,
        diag: Format,
        offdiag: Format,
        boundary_rows: Array,
        row_desc: Descriptor,
        halo: Halo,
        format: str,
        defers_format: bool = False,
    ) -> None:
        super().__init__(diag.backend, diag.shape, diag.dtype)
        self.ctx, self.row_desc, self.col_desc = row_desc.ctx, row_desc, halo.desc
        self.columns = Columns.of(halo)
        self.held, self.offdiag, self.halo, self.format = diag, offdiag, halo, format
        self.defers_format = defers_format
        self._ghost_terms = GhostTerms(halo.plan, boundary_rows, self.shape[0])
        self.boundary_rows = self._ghost_terms.rows
        self.near_nullspace: NearNullSpace | None = None  # if the user has given it
        self.nodes: tuple[int, NodeStructure] | None = None  # once they have been looked for, with that version
        self.wants_contiguous_vectors = diag.wants_contiguous_vectors

    @property
    def diag(self) -> Format:
        if self.defers_format:
            with _CONVERTING:
                if self.defers_format:
                    self.held, self.defers_format = build(self.held.as_csr(), "auto"), False
        return self.held

    @property
    def version(self) -> int:
        """How often the values have been replaced. It is the same on all ranks."""
        return self.held.version

    @property
    def parts(self) -> tuple[Format, Format]:
        return self.diag, self.offdiag

    def with_blocks(self, diag: Format, offdiag: Format, format: str) -> "Blocks":
        """Return the matrix of two blocks with the patterns of this one's, on the same halo. Not collective."""
        other = copy(self)
        SeveralAtOnce.__init__(other, diag.backend, diag.shape, diag.dtype)
        other.held, other.offdiag, other.format, other.defers_format = diag, offdiag, format, False
        other.near_nullspace, other.nodes, other._ghost_terms = None, None, self._ghost_terms.anew()
        other.wants_contiguous_vectors = diag.wants_contiguous_vectors
        return other

    def record(self, x: Buffer, out: Buffer, alpha: Value | None = None, plus: Value | None = None) -> None:
        """The owned block's kernel runs while the ghosts travel. A second one then finishes the boundary rows.

        Statements behind the product are fused into both.
        """
        self.diag.record(x, out, alpha, plus, self._ghost_terms.record(self.offdiag, x, out))

    def layout(self, block: Format) -> Layout:
        rows, columns, places = block.layout()
        if block is self.offdiag:
            rows, columns = self.boundary_rows[rows], columns.astype(np.int64) + self.shape[1]
        return Layout(rows, columns, places)

    def require_square(self, what: str) -> None:
        """Refuse a matrix whose rows and columns are not the same indices on the same ranks. Not collective."""
        require_square(self.row_desc, self.col_desc, what)

    def require_all_finite(self) -> None:
        """Refuse NaN or infinity among this rank's entries. Not collective."""
        for block in (self.held, self.offdiag):
            self.require_finite(block, block.values)

    def require_finite(self, block: Format, values: Array, places: Array = None) -> None:
        """Refuse NaN or infinity among values for all of a block's places, or for some. Not collective."""
        if (position := first_non_finite(values)) is None:
            return
        rows, columns, all_places = self.layout(block)
        entry = all_places == (position if places is None else places[position])
        row, column = self.row_desc.map.to_global(rows[entry]), self.columns.to_global(columns[entry])
        raise InputError(
            f"entry ({row.item()}, {column.item()}) of the matrix, counting from 0, is {values[position].item()} "
            f"in {values.dtype}: NaN and infinity are not allowed"
        )

    def _record_apply(self, x: Buffer | Several, out: Buffer, alpha: Value, beta: Value | None) -> None:
        """With nothing behind the product, the owned block's kernel need not look for boundary rows."""
        program, late = out.program, self._ghost_terms.record(self.offdiag, x, out)
        self.diag.record(x, out, alpha, None if beta is None else beta * out)
        if late is None:
            return
        if isinstance(x, Several):
            places = places_of_rows(program, late.rows, x.vectors, *x.steps[2:])
        else:
            places = program.constant(late.rows)
        program.add_step(late.arrival)
        out[places] += alpha * program.constant(late.addends)

    def _multiply(self, x: Array, out: Array, alpha: Any, beta: Any) -> None:
        if x.ndim == 2 and self.ctx.size == 1:  # the format may know a better way, as `dense` has in BLAS
            self.diag.apply(x, out, alpha, beta or 0)
        else:
            super()._multiply(x, out, alpha, beta)

    def _run_product(self, record: Callable[..., None], *arguments: Any) -> None:
        routine = self._routines.prepare(record, *arguments)
        self.ctx.comm.checkpoint()
        routine(*arguments)


def applied(local: DeviceMap, x: Vectors, out: Any, alpha: complex, beta: complex, row_desc: Descriptor) -> Vectors:
    """Return `alpha local(x) + beta out` as distributed vectors, in the user's `out` unless that is None."""
    if out is None:
        return wrapped(local.apply(x.local, None, alpha, beta), row_desc)
    out = one_or_several(out, row_desc, "out", "the matrix's rows", may_copy=False)
    local.apply(x.local, checks.writable(out.local, "out"), alpha, beta)
    return out


def require_square(row_desc: Descriptor, col_desc: Descriptor, what: str) -> None:
    """Refuse rows and columns that are not the same indices on the same ranks. `what` needs them to be."""
    if row_desc.size != col_desc.size:
        raise InputError(f"{what} needs a square matrix, but this one is {row_desc.size} x {col_desc.size}")
    if row_desc != col_desc:
        raise InputError(f"{what} needs a matrix whose rows and columns are divided among the ranks alike")
