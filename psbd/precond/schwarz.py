"""Additive Schwarz, with any preconditioner on the overlapping subdomains."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from psbd.backend import Array
from psbd.context import Alone
from psbd.factorization.pieces import PieceFactoriser
from psbd.formats import CSR, Sorting
from psbd.fusion import Chain, LinearMap, Subprogram, Value, subprogram
from psbd.matrices.algebra.overlap import Overlap
from psbd.matrices.algebra.values import Updater
from psbd.matrices.assembly import Triplets, assemble
from psbd.matrices.blocks import Blocks, NearNullSpace
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.precond.base import Inverse, Preconditioner, Refresh, named
from psbd.precond.block_jacobi import Factorisation
from psbd.precond.incomplete import ILU
from psbd.precond.subdomains import Around, extension_to
from psbd.utils import checks
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.index_maps import Indices
from psbd.vectors.multivector import MultiVector


@dataclass(frozen=True)
class Schwarz(Preconditioner):
    """Restricted additive Schwarz (Cai and Sarkis, 1999).

    Each rank solves for its rows and some layers of their neighbours, and keeps the result in its own. For CG and
    MINRES the results are added on the overlap instead, which keeps the symmetry.

    Parameters
    ----------
    overlap : int, default 1
        The number of layers. With 0 it is block Jacobi.
    solver : str or Preconditioner, default ILU()
        Any preconditioner. It is set up on each rank's subdomain, and applied once.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, "gmres", psbd.Schwarz(overlap=2, solver=psbd.AMG())).converged
    True
    """

    name = "schwarz"
    overlap: int = 1
    solver: Preconditioner = field(default_factory=ILU)

    def __post_init__(self) -> None:
        checks.whole_number(self.overlap, "overlap")
        object.__setattr__(self, "solver", named(self.solver, "subdomain solver"))

    @property
    def is_variable(self) -> bool:
        return self.solver.is_variable

    def entries(self, nonzeros: int) -> float:
        return self.solver.entries(nonzeros) * (1 + self.overlap / 2)

    def analyse(self, A: Matrix, definite: bool) -> Refresh:
        backend, comm, solver = A.ctx.backend, A.ctx.comm, self.solver
        if isinstance(solver, Factorisation) and (comm.size == 1 or not self.overlap):
            return Factorisation.analyse(solver, A, definite)
        if comm.size == 1:
            return solver.analyse(A, definite)
        overlap = Overlap(A.blocks, self.overlap)
        indices = np.sort(overlap.indices)  # layers at the end would be a poor order to eliminate in
        places = backend.asarray(np.searchsorted(indices, overlap.indices))
        extension = extension_to(A, indices)
        back = extension.transpose(format="csr") if definite else _own_part(extension.blocks)
        invert: Callable[[CSR, Array], LinearMap]
        if isinstance(solver, Factorisation):
            invert = PieceFactoriser(solver.factoriser(definite, backend.asarray(indices).__getitem__))
        else:
            invert = _SubdomainSolver(solver, definite, _near_nullspace_on(indices, A, extension))
        sorting: Sorting | None = None
        kept = Around(extension, back)

        def refresh() -> LinearMap:
            nonlocal sorting
            matrix = overlap.matrix("csr")
            whole_rows = None if definite else (extension @ A.row_sums(absolute=True)).local
            with comm.collective_errors():
                if sorting is None:
                    sorting = Sorting(backend, matrix.shape, *(places[a] for a in matrix.layout()[:2]))
                return kept(invert(sorting.matrix(matrix.values), whole_rows))

        return refresh


class _SubdomainSolver:
    """Sets any preconditioner up on a subdomain, as a matrix of one rank. New values refresh that set-up."""

    def __init__(self, options: Preconditioner, definite: bool, near_nullspace: tuple[Array, int] | None) -> None:
        self._options, self._definite, self._near_nullspace = options, definite, near_nullspace
        self._inverse: Inverse | None = None
        self._updater: Updater | None = None

    def __call__(self, piece: CSR, whole_rows: Array) -> LinearMap:
        if not piece.shape[0]:
            return Chain()
        row_numbers, columns, _ = piece.layout()
        if self._inverse is None:
            desc = Descriptor.block(piece.shape[0], Alone(piece.backend))
            entries = Triplets(row_numbers.astype(np.int64), columns.astype(np.int64), piece.values)
            blocks = assemble(entries, desc, desc, "auto")
            if self._near_nullspace:
                modes, block_size = self._near_nullspace
                blocks.near_nullspace = NearNullSpace(None if modes is None else MultiVector(modes, desc), block_size)
            self._inverse = self._options.set_up(Matrix(blocks), self._definite)
        else:
            self._updater = self._updater or self._inverse.matrix.updater(row_numbers, columns)
            self._updater.set(piece.values)
            self._inverse.refresh()
        return _OnOneRank(self._inverse)


class _OnOneRank(LinearMap):
    """An operator of one rank inside a program of several. The sums that it takes stay on that rank."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator

    def applied_to(self, x: Value) -> Value:
        operator = self._operator
        own = partial(operator.ctx.program, columns=x.program.columns)
        return subprogram.call(x, id(self), lambda: Subprogram.of(operator, own(), like=x))

    def adjoint(self) -> LinearMap:
        return _OnOneRank(self._operator.H)


def _near_nullspace_on(indices: Indices, A: Matrix, extension: Matrix) -> tuple[Array, int] | None:
    """Return a subdomain's part of the near null space, and its block size: 1 if the subdomain cuts through a node."""
    if A.blocks.near_nullspace is None:
        return None
    vectors, block_size = A.blocks.near_nullspace
    has_whole_nodes = np.unique(indices // block_size).size * block_size == indices.size
    return None if vectors is None else (extension @ vectors).local, block_size if has_whole_nodes else 1


def _own_part(extension: Blocks) -> LinearMap:
    with extension.ctx.comm.collective_errors():
        return extension.diag.transposed()
