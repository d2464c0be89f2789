"""The sparse direct solver, as a preconditioner."""

from dataclasses import dataclass

import numpy as np

from psbd.factorization.direct.factoriser import DirectFactoriser
from psbd.factorization.pieces import Factoriser
from psbd.formats import CSR
from psbd.fusion import LinearMap
from psbd.matrices.matrix import Matrix
from psbd.precond.base import Refresh
from psbd.precond.block_jacobi import Factorisation, Numbers
from psbd.precond.subdomains import Around, extension_to
from psbd.utils import checks


@dataclass(frozen=True)
class LU(Factorisation):
    """The exact inverse, by a multifrontal factorisation on the device (Duff and Reid, 1983), in double precision.

    It takes any square matrix. Of a symmetric or Hermitian one it stores half. On several ranks it gathers the matrix
    to the device of rank 0; as the solver of `Schwarz`, each rank factorises its own subdomain.

    Parameters
    ----------
    max_entries : int, optional
        It refuses factors of more entries than this, before it allocates them. By default only memory is a limit.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, "gmres", psbd.LU()).converged
    True
    """

    name = "lu"
    can_be_definite = False
    max_entries: int | None = None

    def __post_init__(self) -> None:
        if self.max_entries is not None:
            checks.whole_number(self.max_entries, "max_entries", least=1)

    def factoriser(self, definite: bool, numbers: Numbers) -> Factoriser:
        return DirectFactoriser(self.max_entries)

    def analyse(self, A: Matrix, definite: bool) -> Refresh:
        backend, comm = A.ctx.backend, A.ctx.comm
        if comm.size == 1:
            return super().analyse(A, definite)
        indices = np.arange(A.row_desc.size if comm.rank == 0 else 0)
        gather = extension_to(A, indices)
        scatter = gather.transpose(format="csr")
        factorise = DirectFactoriser(self.max_entries, is_only_rank=True)

        kept = Around(gather, scatter)

        def refresh() -> LinearMap:
            S = A.rows(indices).sorted_indices()
            with comm.collective_errors():
                whole = CSR(backend, (indices.size,) * 2, *map(backend.asarray, (S.indptr, S.indices, S.data)))
                return kept(factorise(whole))

        return refresh
