"""Solves A x = b in one call."""

from typing import Any, overload

from psbd.backend import Array
from psbd.krylov import Callback
from psbd.matrices.operators import Operator
from psbd.solvers.foreign import device_for
from psbd.solvers.result import Result
from psbd.solvers.solver import MethodLike, PreconditionerLike, Several, Solver
from psbd.utils import log
from psbd.vectors.vector import Vector


@overload
def solve(
    A: Operator,
    b: Several,
    method: MethodLike = "auto",
    preconditioner: PreconditionerLike = "auto",
    rtol: float | None = None,
    maxiter: int | None = None,
    x0: Vector | Several | None = None,
    check: bool = True,
    *,
    atol: float | None = None,
    criterion: str | None = None,
    callback: Callback | None = None,
    device: str = "auto",
    time_limit: float | None = None,
    verbose: bool = False,
) -> list[Result]: ...
@overload
def solve(
    A: Operator | Any,
    b: Vector | Array,
    method: MethodLike = "auto",
    preconditioner: PreconditionerLike | Any = "auto",
    rtol: float | None = None,
    maxiter: int | None = None,
    x0: Vector | Array | None = None,
    check: bool = True,
    *,
    atol: float | None = None,
    criterion: str | None = None,
    callback: Callback | None = None,
    device: str = "auto",
    time_limit: float | None = None,
    verbose: bool = False,
) -> Result: ...
def solve(
    A: Operator | Any,
    b: Vector | Several | Array,
    method: MethodLike = "auto",
    preconditioner: PreconditionerLike | Any = "auto",
    rtol: float | None = None,
    maxiter: int | None = None,
    x0: Vector | Several | Array | None = None,
    check: bool = True,
    *,
    atol: float | None = None,
    criterion: str | None = None,
    callback: Callback | None = None,
    device: str = "auto",
    time_limit: float | None = None,
    verbose: bool = False,
) -> Result | list[Result]:
    """Solve A x = b. Convergence is judged by the residual that is recomputed from x. Collective.

    Each call sets the solver up anew. To solve with one matrix many times, keep a `Solver`.

    Parameters
    ----------
    A : Matrix, Operator, or a matrix or an operator of SciPy or CuPy
        It must be square. With another library's, the calling process solves alone, and b is an array. A constant null
        space is detected: see also `Matrix.set_nullspace`.
    b : Vector, MultiVector, list of Vectors, or array
        One right-hand side or several. An array needs one rank, and gives an x of its own kind.
    method : str, Method or Auto, default "auto"
        `auto` looks at A, and tries methods from cheap to strong until one converges. The names are:

        - `cg`, `cg1` and `fcg` for Hermitian definite matrices;
        - `minres` for any Hermitian matrix;
        - `gmres`, `gcr`, `bicgstab`, `bicgstabl`, `bicg` and `cgs` for any matrix;
        - `fgmres`, and also `fcg` and `gcr`, for a preconditioner that varies;
        - `richardson`, to iterate with the preconditioner alone.

        An object such as `GMRES(restart=50)` sets a method's options.
    preconditioner : str, Preconditioner, Auto, Operator, callable or None, default "auto"
        The names are `none`, `jacobi`, `l1-jacobi`, `chebyshev`, `ilu`, `ic`, `ilut`, `ainv`, `schwarz`, `lu` and
        `amg`. An object such as `ILU(fill=1)` sets options. An operator, such as a matrix or a `Solver`, or a function
        of a `Vector` stands for an approximate inverse of A.
    rtol : float, optional
        The tolerance for the criterion's error. By default 1e-8 in double precision, and 1e-5 in single.
    maxiter : int, default 10,000
        The most iterations, of all attempts together.
    x0 : like b, optional
        The first guess, by default zero. It is not changed.
    check : bool, default True
        With False, a solve that fails returns its result, whose x is no worse than x0.
    atol : float, default 0
        It has also converged once |b - A x| is at most this.
    criterion : {"auto", "rhs", "scaled", "initial", "backward"}, optional
        `rhs` measures |b - A x| / |b| in the 2-norm. `scaled` also measures that with each row divided by its size, and
        one of the two may instead lie at its rounding floor. `auto` takes `scaled` if the rows differ much in size, and
        else `rhs`. `initial` divides by the first residual, and `backward` is the normwise backward error.
    callback : callable, optional
        `callback(iteration, relative_residual)` is called after each iteration. If it returns True, the solve stops.
    device : {"auto", "cpu", "cuda", "cuda:N"}
        Where to solve with another library's matrix.
    time_limit : float, optional
        Seconds, the set-up included, after which the solve ends on all ranks with its best x. A set-up that has begun
        is finished first.
    verbose : bool, default False
        Whether rank 0 tells what it finds and tries, through the logger `psbd`. Without a handler, that is printed to
        standard error.

    Returns
    -------
    Result, or a list of them for several right-hand sides

    Raises
    ------
    ConvergenceError
        If the tolerance is missed, unless `check` is False.
    InputError
        If the arguments do not fit, or the preconditioner refuses the matrix.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:10", psbd.Context())
    >>> result = psbd.solve(A, b)
    >>> result.method, (b - A @ result.x).norm() <= 1e-8 * b.norm()
    ('cg', True)
    >>> psbd.solve(A, b, psbd.GMRES(restart=50), "ilu", rtol=1e-10).converged
    True
    """
    device = device_for(A, b, device)
    with log.telling(bool(verbose) and (not isinstance(A, Operator) or A.ctx.rank == 0)):
        solver = Solver(
            A,
            method,
            preconditioner,
            rtol,
            maxiter,
            atol=atol,
            criterion=criterion,
            device=device,
            time_limit=time_limit,
        )
        left = None if time_limit is None else max(0, time_limit - solver.ctx.comm.max(solver.setup_seconds))
        return solver.solve(b, x0=x0, check=check, callback=callback, time_limit=left)
