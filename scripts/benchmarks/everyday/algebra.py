"""Vectors, matrices and halos."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import psbd
from everyday.cases import Case, Inputs


def vectors(given: Inputs) -> Iterator[Case]:
    ctx, xp, desc, host = given.ctx, given.xp, given.desc, given.host_vector
    x, y, u, v = given.x, given.y, given.u, given.v
    yield Case("Vector.zeros", lambda: psbd.Vector.zeros(desc), lambda: xp.zeros(u.size))
    yield Case("Vector.from_global", lambda: psbd.Vector.from_global(host, desc), lambda: xp.array(host))
    yield Case("Vector.from_local", lambda: psbd.Vector.from_local(x.local, desc), u.copy)
    yield Case("Vector.from_dlpack", lambda: psbd.Vector.from_dlpack(x.local, desc), lambda: xp.from_dlpack(u))
    yield Case("x.gather", x.gather, u.get if given.on_gpu else u.copy)
    yield Case("x.copy", x.copy, u.copy)
    yield Case("x + y", lambda: x + y, lambda: u + v)
    yield Case("2 * x", lambda: 2 * x, lambda: 2 * u)
    yield Case("x / y", lambda: x / y, lambda: u / v)
    yield Case("abs(x)", lambda: abs(x), lambda: abs(u))
    yield Case("y.copy().axpby", lambda: y.copy().axpby(2, x, 3), lambda: 2 * u + 3 * v)
    yield Case("x.dot", lambda: x.dot(y), lambda: float(u @ v))
    yield Case("dots", lambda: psbd.dots((x, y), (x, x)), lambda: [float(u @ v), float(u @ u)])
    for order in (1, 2, math.inf):
        yield Case(f"x.norm({order})", partial(x.norm, order), partial(_number, xp.linalg.norm, u, order))
    yield Case("x.sum", x.sum, partial(_number, u.sum))
    yield Case("x.max", x.max, partial(_number, u.max))
    several = partial(psbd.MultiVector.from_vectors, [x, y] * 2)
    yield Case("MultiVector.from_vectors", several, lambda: xp.stack([u, v] * 2).T)

    owned = xp.asarray(desc.owned)

    def assemble() -> psbd.Vector:
        builder = psbd.VectorBuilder(desc)
        builder.add(owned, x.local)
        return builder.assemble()

    yield Case("VectorBuilder", assemble, expected=lambda: u)
    backwards = given.rows - 1 - desc.owned
    other = psbd.Descriptor.from_owned(backwards, ctx)
    yield Case(
        "Descriptor.from_owned",
        lambda: psbd.Descriptor.from_owned(backwards, ctx),
        check=lambda made: np.array_equal(made.owned, backwards),
    )
    yield Case(
        "x.redistribute",
        lambda: x.redistribute(other),
        check=lambda moved: bool((moved.local == u[xp.asarray(backwards)]).all()),
    )


def imports(given: Inputs) -> Iterator[Case]:
    ctx, (host, S, A) = given.ctx, given.general
    upload = (lambda: given.sparse.csr_matrix(host)) if given.on_gpu else lambda: host.copy()
    yield Case("from_global, of SciPy", lambda: psbd.Matrix.from_global(host, ctx), upload)
    if given.on_gpu:
        yield Case("from_global, of CuPy", lambda: psbd.Matrix.from_global(S, ctx), lambda: S.copy())
    yield Case("A.gather", A.gather, lambda: S.get() if given.on_gpu else S.copy())
    own = A.local_rows()
    yield Case("from_local", lambda: psbd.Matrix.from_local(own, ctx), upload)
    yield Case("A.local_rows", A.local_rows, check=lambda rows: np.array_equal(rows.data, own.data))
    some = given.desc.owned[:100]
    yield Case("A.rows, 100", lambda: A.rows(some), check=lambda rows: not (rows != own[:100]).nnz)
    yield Case(
        "gallery.problem",
        lambda: psbd.gallery.problem(f"poisson3d:{given.size}", ctx).A,
        expected=lambda: given.laplacian.peer,
    )

    coo = given.sparse.csr_matrix(own).tocoo()
    rows, columns, values = coo.row + int(given.desc.owned[0]), coo.col, coo.data
    whole = None if ctx.rank else S.tocoo()

    def assemble() -> psbd.Matrix:
        builder = psbd.MatrixBuilder(given.desc)
        builder.add(rows, columns, values)
        return builder.assemble()

    def from_triplets() -> Any:
        assert whole is not None
        return given.sparse.coo_matrix((whole.data, (whole.row, whole.col)), S.shape).tocsr()

    yield Case("MatrixBuilder", assemble, from_triplets)
    B, doubled = A.copy(), 2 * values
    updater = B.updater(rows, columns)

    def is_doubled(updater: Any) -> bool:
        updater.set(doubled)
        return (B @ given.x - 2 * (A @ given.x)).norm() == 0

    yield Case("A.updater", lambda: B.updater(rows, columns), check=is_doubled)
    yield Case("updater.set", partial(_changed, B, updater.set, doubled), expected=lambda: 2 * S)


def products(given: Inputs) -> Iterator[Case]:
    (_, S, A), x, u, xp = given.general, given.x, given.u, given.xp
    yield Case("A @ x", lambda: A @ x, lambda: S @ u)
    yield Case("A.apply, transposed", lambda: A.apply(x, transpose="T"), lambda: S.T @ u)
    X, U = psbd.MultiVector.from_vectors([x, given.y] * 4), xp.stack([u, given.v] * 4).T
    yield Case("A @ X, 8 vectors", lambda: A @ X, lambda: S @ U)
    if given.ctx.size == 1:
        yield Case("A.matvec", lambda: A.matvec(u), lambda: S @ u)
    function = psbd.LinearOperator(given.desc, lambda x: A @ x)
    peers = None if given.ctx.rank else given.linalg.LinearOperator(S.shape, lambda u: S @ u, dtype=float)
    yield Case("LinearOperator @ x", lambda: function @ x, lambda: peers @ u)
    both = 2 * function + A
    yield Case("A sum of operators @ x", lambda: both @ x, expected=lambda: 3 * (S @ u))
    yield Case("A @ A", lambda: A @ A, lambda: S @ S)
    yield Case("A.transpose", A.transpose, lambda: S.T.tocsr())

    def solves_own_triangle(solution: psbd.Vector) -> bool:
        first, last = (int(given.desc.owned[k]) for k in (0, -1))
        triangle = A.select(lambda rows, columns, _: (columns <= rows) & (columns >= first) & (columns <= last))
        return (triangle @ solution - x).norm() <= 1e-12 * x.norm()

    solver = A.triangular_solver()
    yield Case("A.triangular_solver", A.triangular_solver, check=lambda made: solves_own_triangle(made.solve(x)))
    yield Case("triangular solve", lambda: solver.solve(x), check=solves_own_triangle)


def matrices(given: Inputs) -> Iterator[Case]:
    (_, S, A), (_, T, B), xp = given.general, given.laplacian, given.xp
    yield Case("A.copy", A.copy, lambda: S.copy())
    yield Case(
        "A.copy, as float32",
        lambda: A.copy(dtype="float32"),
        lambda: S.astype(np.float32),
        lambda: S.astype(np.float32).astype(float),
    )
    for format in ("csr", "hll"):
        yield Case(f"A.copy, as {format}", partial(A.copy, format), expected=lambda: S)
    yield Case("2 * A", lambda: 2 * A, lambda: 2 * S)
    yield Case("A + A", lambda: A + A, lambda: S + S)
    yield Case("A + B, equal patterns", lambda: A + B, lambda: S + T)
    lower = partial(A.select, lambda rows, columns, _: columns <= rows)
    yield Case("A.select", lower, lambda: given.sparse.tril(S, format="csr"))
    L, peers = lower(), None if given.ctx.rank else given.sparse.tril(S, format="csr")
    yield Case("A + B, other patterns", lambda: A + L, lambda: S + peers)
    C, ones = A.copy(), 0 * given.x + 1
    yield Case("A.scale, by a number", partial(_changed, C, C.scale, 1.0), expected=lambda: S)
    yield Case("A.scale, by vectors", partial(_changed, C, C.scale, ones, ones), expected=lambda: S)
    yield Case("A.diagonal", A.diagonal, lambda: S.diagonal())
    yield Case("A.row_sums", A.row_sums, lambda: xp.asarray(S.sum(axis=1)).ravel())
    yield Case("A.column_sums", A.column_sums, lambda: xp.asarray(S.sum(axis=0)).ravel())
    yield Case("A.norm", A.norm, lambda: float(given.linalg.norm(S)))
    yield Case("A.norm(1)", lambda: A.norm(1), lambda: float(abs(S).sum(axis=0).max()))
    yield Case("A.redistribute", lambda: A.redistribute("nonzeros"), expected=lambda: S)


def halos(given: Inputs) -> Iterator[Case]:
    desc, x, u, xp, A = given.desc, given.x, given.u, given.xp, given.general.ours
    indices = (desc.owned[-1] + 1 + np.arange(given.size**2)) % given.rows
    halo, places = psbd.Halo(desc, indices), xp.asarray(indices)

    def are_ghosts(ghosts: Any) -> bool:
        return bool((ghosts == u[places]).all())

    yield Case("Halo", lambda: psbd.Halo(desc, indices), check=lambda made: are_ghosts(made.exchange(x)))
    yield Case("halo.exchange", lambda: halo.exchange(x), check=are_ghosts)
    ones, counts = xp.ones(indices.size), psbd.Vector.zeros(desc)
    total = given.ctx.size * indices.size
    yield Case("halo.accumulate", lambda: halo.accumulate(ones, counts), check=lambda _: counts.sum() == total)

    overlap = A.overlap()
    extended, own = overlap.extend(x), u[xp.asarray(overlap.indices)]
    yield Case("A.overlap", A.overlap, check=lambda made: bool((made.extend(x) == own).all()))
    yield Case("overlap.extend", lambda: overlap.extend(x), check=lambda array: bool((array == own).all()))
    yield Case("overlap.combine", lambda: overlap.combine(extended, "average"), expected=lambda: u)
    product = (A @ x).local
    yield Case(
        "overlap.matrix",
        overlap.matrix,
        check=lambda matrix: bool(abs((matrix @ extended)[: product.size] - product).max() < 1e-12),
    )


def _changed(A: psbd.Matrix, change: Any, *arguments: Any) -> psbd.Matrix:
    change(*arguments)
    return A


def _number(function: Any, *arguments: Any) -> float:
    """Ours return a number, so the peer must wait for its own too."""
    return float(function(*arguments))
