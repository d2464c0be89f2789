"""Preconditioners in which a rank solves for more than its own rows."""

from dataclasses import dataclass, field

import numpy as np

from psbd.factorization.complete import CompleteFactoriser, require_small
from psbd.factorization.pieces import Factoriser, PieceFactoriser
from psbd.formats import CSR, Sorting
from psbd.fusion import Chain, LinearMap
from psbd.matrices.algebra import norms, products, rows
from psbd.matrices.algebra.overlap import Overlap
from psbd.matrices.assembly import Triplets, assemble
from psbd.matrices.blocks import Blocks
from psbd.precond.base import Multiplication, Preconditioner, Refresh
from psbd.precond.block import ILU, Factorisation, Numbers
from psbd.utils import checks
from psbd.utils.dtypes import real_type
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.index_maps import Indices


@dataclass(frozen=True)
class Schwarz(Preconditioner):
    """Restricted additive Schwarz (Cai and Sarkis, 1999).

    Each rank applies `solver` to its rows and `overlap` layers of their neighbours, and keeps the result in its own.
    For a method that needs a definite preconditioner, the results are added on the overlap instead.
    """

    name = "schwarz"
    overlap: int = 1
    solver: Factorisation = field(default_factory=ILU)

    def __post_init__(self) -> None:
        checks.whole_number(self.overlap, "overlap")
        if not isinstance(self.solver, Factorisation):
            raise InputError(f"solver must be a psbd.ILU, IC, ILUT, AINV or LU, not {self.solver!r}")

    def entries(self, nonzeros: int) -> float:
        return self.solver.entries(nonzeros) * (1 + self.overlap / 2)

    def analyse(self, A: Blocks, definite: bool) -> Refresh:
        backend, comm = A.backend, A.ctx.comm
        if comm.size == 1 or not self.overlap:
            return Factorisation.analyse(self.solver, A, definite)
        overlap = Overlap(A, self.overlap)
        indices = np.sort(overlap.indices)  # layers at the end would be a poor order to eliminate in
        places = backend.asarray(np.searchsorted(indices, overlap.indices))
        extension = _extension(A, indices)
        back: LinearMap = (
            Multiplication(products.transposed(extension, False, "csr")) if definite else _own_part(extension)
        )
        factorise = PieceFactoriser(self.solver.factoriser(definite, backend.asarray(indices).__getitem__))
        sortings: list[Sorting] = []

        def refresh() -> LinearMap:
            matrix = overlap.matrix("csr")
            whole_rows = None if definite else extension.apply(norms.row_sums(A, absolute=True).local)
            with comm.collective_errors():
                if not sortings:
                    sortings.append(Sorting(backend, matrix.shape, *(places[a] for a in matrix.layout()[:2])))
                inverse = factorise(sortings[0].matrix(matrix.values), whole_rows)
                return Chain(Multiplication(extension), inverse, back)

        return refresh


@dataclass(frozen=True)
class LU(Factorisation):
    """The exact inverse of a small matrix. SuperLU factorises it on rank 0's host, and that rank's device applies it.

    It refuses more than 200,000 rows, and factors that could have more than `max_entries` entries.
    """

    name = "lu"
    max_entries: int = 50_000_000

    def __post_init__(self) -> None:
        checks.whole_number(self.max_entries, "max_entries", least=1, most=checks.LOCAL_LIMIT)

    def factoriser(self, definite: bool, numbers: Numbers) -> Factoriser:
        return CompleteFactoriser(int(self.max_entries), numbers)

    def analyse(self, A: Blocks, definite: bool) -> Refresh:
        backend, comm = A.backend, A.ctx.comm
        require_small(A.row_desc.size, comm.sum(A.diag.nnz + A.offdiag.nnz), self.max_entries)
        if comm.size == 1:
            return super().analyse(A, definite)
        indices = np.arange(A.row_desc.size if comm.rank == 0 else 0)
        gather = _extension(A, indices)
        scatter, factorise = products.transposed(gather, False, "csr"), self.factoriser(definite, lambda rows: rows)

        def refresh() -> LinearMap:
            S = rows.wanted_rows(A, indices).sorted_indices()
            with comm.collective_errors():
                whole = CSR(backend, (indices.size,) * 2, *map(backend.asarray, (S.indptr, S.indices, S.data)))
                return Chain(Multiplication(gather), factorise(whole), Multiplication(scatter))

        return refresh


def _extension(A: Blocks, indices: Indices) -> Blocks:
    """Return the matrix that gives each rank the entries of a vector at its `indices`."""
    desc, xp = Descriptor.from_counts(indices.size, A.ctx), A.backend.xp
    ones = xp.ones(indices.size, real_type(A.dtype))
    return assemble(Triplets(desc.map.owned_on_device(), xp.asarray(indices), ones), desc, A.col_desc, "csr")


def _own_part(extension: Blocks) -> LinearMap:
    with extension.ctx.comm.collective_errors():
        return extension.diag.transposed()
