"""Preconditioners and solves, of the Laplacian with a random right-hand side."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import psbd
from everyday.cases import Case, Inputs
from psbd.krylov import METHODS
from psbd.precond import PRECONDITIONERS

_MOST_ROWS_FOR_LU = 20_000
_PRODUCTS = 40  # of a solve that is cut short


def preconditioners(given: Inputs) -> Iterator[Case]:
    A, b = given.laplacian.ours, given.x

    def helps(M: psbd.Operator) -> bool:
        return given.residual(psbd.solve(A, b, "gmres", M, maxiter=3, check=False).x) < 0.35

    for name, kind in PRECONDITIONERS.items():
        if name != "none" and (name != "lu" or given.rows <= _MOST_ROWS_FOR_LU):
            yield Case(f"set-up of {name}", partial(kind().set_up, A, definite=False), check=helps)
    yield Case("set-up of ilu, exact solves", partial(psbd.ILU(sweeps=0).set_up, A, definite=False), check=helps)
    yield Case("set-up of ilu, fill 1", partial(psbd.ILU(fill=1).set_up, A, definite=False), check=helps)

    changing = A.copy()
    for name in ("ilu", "amg"):
        M = PRECONDITIONERS[name]().set_up(changing)

        def refresh(M: psbd.Operator = M) -> psbd.Operator:
            changing.scale(1.0)
            M.refresh()
            return M

        yield Case(f"A.scale and refresh of {name}", refresh, check=helps)
        yield Case(f"M @ x, {name}", partial(M.__matmul__, b), check=lambda x: given.residual(x) < 0.7)


def methods(given: Inputs) -> Iterator[Case]:
    A, b = given.laplacian.ours, given.x
    for name in METHODS:
        solver = psbd.Solver(A, name, "jacobi", rtol=0, maxiter=_PRODUCTS)
        solve = partial(solver.solve, b, check=False)
        yield Case(f"{name}, {_PRODUCTS} iterations", solve, check=lambda result: given.residual(result.x) < 0.2)


def whole_solves(given: Inputs) -> Iterator[Case]:
    (host, S, A), b, u = given.laplacian, given.x, given.u

    def is_solved(result: Any) -> bool:
        return given.residual(result.x) <= 1.01e-8

    def peers() -> Any:
        return given.linalg.cg(S, u, rtol=1e-8)

    yield Case("solve(A, b)", lambda: psbd.solve(A, b), peers, check=is_solved)
    if given.ctx.size == 1:
        device = given.ctx.device
        yield Case("solve(S, b), of SciPy", lambda: psbd.solve(host, given.host_vector, device=device), check=is_solved)
        if given.on_gpu:
            yield Case("solve(S, b), of CuPy", lambda: psbd.solve(S, u), peers, check=is_solved)

    on_matrix = psbd.Solver(A, "cg", "none")
    on_function = psbd.Solver(psbd.LinearOperator(given.desc, lambda x: A @ x), "cg", "none")
    plain = partial(on_matrix.solve, b)
    yield Case("CG, kept", plain, peers, check=is_solved)
    yield Case("CG on a function", partial(on_function.solve, b), check=is_solved, baseline=("the matrix", plain))
    followed = partial(on_matrix.solve, b, callback=lambda *_: None)
    yield Case("CG with a callback", followed, check=is_solved, baseline=("without", plain))

    solver = psbd.Solver(A, "cg", "amg")
    yield Case("CG with amg, kept", partial(solver.solve, b), check=is_solved)
    yield Case(
        "CG with amg, 16 right-hand sides",
        partial(solver.solve, [b] * 16),
        check=lambda results: is_solved(results[-1]),
    )
    inner = psbd.Solver(A, "cg", "amg", maxiter=2)
    nested = partial(psbd.Solver(A, "fcg", inner).solve, b)
    yield Case("FCG with a solver", nested, check=is_solved)

    def kept(r: psbd.Vector) -> psbd.Vector:
        return inner.solve(r, check=False).x

    def anew(r: psbd.Vector) -> psbd.Vector:
        return psbd.solve(A, r, "cg", "amg", maxiter=2, check=False).x

    through_function, setting_up = (partial(psbd.Solver(A, "fcg", M).solve, b) for M in (kept, anew))
    yield Case("FCG with a function that calls it", through_function, check=is_solved, baseline=("the solver", nested))
    yield Case("FCG with a function that sets it up", setting_up, check=is_solved)


def linalg(given: Inputs) -> Iterator[Case]:
    """Each call takes the same number of products as the peer's, and must leave about the same residual."""
    if given.ctx.size > 1:
        return
    S, u, device = given.laplacian.peer, given.u, given.ctx.device
    inverses = 1 / S.diagonal()
    function = given.linalg.LinearOperator(S.shape, lambda x: S @ x, dtype=float)
    jacobi = given.linalg.LinearOperator(S.shape, lambda x: inverses * x, dtype=float)
    variants = {
        "": (S, None),
        ", M a matrix": (S, given.sparse.diags(inverses, format="csr")),
        ", M an operator": (S, jacobi),
        ", A an operator": (function, None),
    }

    def is_level_with(peer: Callable[[], Any], answer: Any) -> bool:
        return given.residual(answer[0]) <= 3 * given.residual(peer()[0])

    for name, iterations in (("cg", _PRODUCTS), ("minres", _PRODUCTS), ("bicgstab", _PRODUCTS // 2), ("gmres", 2)):
        theirs = getattr(given.linalg, name)
        tolerance = "rtol" if "rtol" in inspect.signature(theirs).parameters else "tol"
        their_iterations = _PRODUCTS if name == "gmres" and given.on_gpu else iterations  # CuPy counts no restarts
        for title, (A, M) in variants.items():
            ours = partial(getattr(psbd.linalg, name), A, u, rtol=0, maxiter=iterations, M=M, device=device)
            peer = partial(theirs, A, u, maxiter=their_iterations, M=M, **{tolerance: 0})
            yield Case(f"linalg.{name}{title}", ours, peer, check=partial(is_level_with, peer))
    yield Case(
        "linalg.cg, to 1e-5",
        lambda: psbd.linalg.cg(S, u, device=device),
        lambda: given.linalg.cg(S, u),
        check=lambda answer: given.residual(answer[0]) <= 1.01e-5,
    )
