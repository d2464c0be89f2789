"""Block Jacobi: each rank factorises the entries whose row and column it owns."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from psbd.backend import Array
from psbd.factorization.pieces import Factoriser, PieceFactoriser
from psbd.formats.elementwise import take
from psbd.fusion import LinearMap
from psbd.matrices.matrix import Matrix
from psbd.precond.base import Preconditioner, Refresh

Numbers: TypeAlias = Callable[[Array], Array]  # from a factoriser's rows to global ones


@dataclass(frozen=True)
class Factorisation(Preconditioner):
    """A preconditioner that factorises a matrix on one device. On several ranks each takes its own block."""

    @abstractmethod
    def factoriser(self, definite: bool, numbers: Numbers) -> Factoriser: ...

    def analyse(self, A: Matrix, definite: bool) -> Refresh:
        own, factorise = A.blocks.diag, PieceFactoriser(self.factoriser(definite, A.row_desc.map.to_global))
        with A.ctx.comm.collective_errors():
            pattern = own.places()

        def refresh() -> LinearMap:
            is_safe = definite or A.ctx.size == 1  # every piece of a definite matrix is definite
            whole_rows = None if is_safe else A.row_sums(absolute=True).local
            with A.ctx.comm.collective_errors():
                return factorise(pattern.with_values(take(own.values, pattern.values)), whole_rows)

        return refresh
