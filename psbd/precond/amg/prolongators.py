"""Multigrid on transfers that the user gives."""

from collections.abc import Sequence

from psbd.backend import Array
from psbd.formats.runs import run_of_each
from psbd.matrices.algebra.distributed_csr import DistributedCSR
from psbd.matrices.matrix import Matrix
from psbd.precond.amg.coarsening import Coarsener, Coarsening
from psbd.precond.amg.galerkin import GalerkinProduct, Transfers
from psbd.precond.amg.level_problem import LevelProblem
from psbd.utils import checks
from psbd.utils.dtypes import DType, widened
from psbd.utils.errors import InputError


class Prolongators(Coarsening):
    """The coarsening of geometric multigrid, for `AMG(coarsening=...)`: your own transfers between the levels.

    The coarse matrices are their Galerkin products. The hierarchy ends with the list, or at `AMG`'s `coarsest`.

    Parameters
    ----------
    prolongators : sequence of Matrix
        From the finest level on. Each takes a vector of the next level to this one.
    restrictions : sequence of Matrix, optional
        The way back, for each. By default it is the prolongator's conjugate transpose.

    Examples
    --------
    >>> import numpy as np, psbd, scipy.sparse as sp
    >>> ctx = psbd.Context()
    >>> line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(255, 255), format="csc")
    >>> A = psbd.Matrix.from_global(line, ctx)
    >>> linear = psbd.Matrix.from_global(abs(line)[:, 1::2] / 2, ctx)
    >>> multigrid = psbd.AMG(coarsening=psbd.Prolongators([linear]))
    >>> result = psbd.solve(A, psbd.Vector.from_global(np.ones(255), A.row_desc), "cg", multigrid)
    >>> [level.rows for level in result.hierarchy.levels]
    [255, 127]
    """

    takes_several_modes = False

    def __init__(self, prolongators: Sequence[Matrix], restrictions: Sequence[Matrix] | None = None) -> None:
        for matrices in (prolongators, [] if restrictions is None else restrictions):
            if not isinstance(matrices, list | tuple):
                raise InputError(f"the transfers must be a list of matrices, not {type(matrices).__name__}")
            for matrix in matrices:
                checks.instance(matrix, Matrix, "each transfer")
        if restrictions is not None and len(restrictions) != len(prolongators):
            raise InputError(f"there are {len(prolongators)} prolongators, but {len(restrictions)} restrictions")
        self._prolongators, self._restrictions = tuple(prolongators), tuple(restrictions or ())

    def analyse(self, problem: LevelProblem) -> Coarsener | None:
        depth, A = problem.depth, problem.A
        if depth == len(self._prolongators):
            return None
        P, R = self._prolongators[depth], self._restrictions[depth] if self._restrictions else None
        A.row_desc.require_equal(P.row_desc, f"a column of prolongator {depth}", f"the rows of level {depth}")
        if R is not None:
            A.row_desc.require_equal(R.col_desc, f"a row of restriction {depth}", f"the rows of level {depth}")
            P.col_desc.require_equal(R.row_desc, f"a column of restriction {depth}", "its prolongator's columns")
        if A.csr.dtype.kind != "c" and any(matrix.dtype.kind == "c" for matrix in (P, R) if matrix is not None):
            raise InputError(f"a transfer of level {depth} is complex, but the matrix is real")
        return _Given(P, R)

    def __repr__(self) -> str:
        return f"Prolongators({[P.shape for P in self._prolongators]})"


class _Given(Coarsener):
    """The level's matrix has been scaled, so the transfers are scaled to match."""

    fill_bound = None

    def __init__(self, P: Matrix, R: Matrix | None) -> None:
        self._P, self._R = P, R
        self.galerkin_product = GalerkinProduct(has_own_restriction=R is not None)

    def transfers(self, problem: LevelProblem, dtype: DType) -> Transfers:
        assert problem.scaling
        backend = self._P.ctx.backend
        P, R = DistributedCSR.of(self._P.blocks, widened(dtype)), None
        of_rows = _inverse(problem.scaling.right)[run_of_each(backend, P.csr.row_offsets)]
        P = P.with_values((P.csr.values * of_rows).astype(dtype))
        if self._R is not None:
            R = DistributedCSR.of(self._R.blocks, widened(dtype))
            of_columns = R.columns.extended(_inverse(abs(problem.scaling.left)))[R.csr.columns]
            R = R.with_values((R.csr.values * of_columns).astype(dtype))
        return Transfers(P, R, None)


def _inverse(factors: Array) -> Array:
    """Zero stays zero."""
    return (factors > 0) / (factors + (factors == 0))
