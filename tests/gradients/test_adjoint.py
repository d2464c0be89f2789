"""Gradients for a distributed matrix."""

from itertools import cycle

import numpy as np
import pytest
import scipy.sparse as sp

import psbd
from psbd.formats import FORMATS
from tests.gradients.support import KINDS, assert_near, differences, problem
from tests.support import (
    FORMATS_MOSTLY_SERIAL,
    assert_refused,
    distributed,
    host,
    launch,
    random_descriptor,
    system,
    whole,
)


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_agree_with_finite_differences(ctx, rng, kind):
    S, b, target = problem(rng, kind)
    desc = random_descriptor(ctx, b.size, np.random.default_rng(KINDS.index(kind)))
    solver = psbd.Solver(distributed(S, desc), "gmres", "jacobi", rtol=1e-12)
    x = solver.solve(psbd.Vector.from_global(b, desc)).x
    gradient = psbd.gradient(solver, x, 2 * (x - psbd.Vector.from_global(target, desc)))
    x *= 0
    of_values, of_b = differences(S, b, target)
    assert_near(whole(gradient.b), of_b)
    G = whole(gradient.A)
    assert (G.indices.tolist(), G.dtype) == (S.indices.tolist(), S.dtype)
    assert_near(G.data, of_values)
    coo, chosen = S.tocoo(), rng.integers(S.nnz, size=(ctx.size, 10, 3))[ctx.rank]
    assert_near(host(gradient.at(coo.row[chosen], coo.col[chosen])), of_values[chosen])


def test_the_gradients_of_several_solutions_are_summed(ctx, rng):
    S, B, target = problem(rng, "real", columns=(2,))
    A, coo = psbd.Matrix.from_global(S, ctx, "hll"), S.tocoo()
    solver = psbd.Solver(A, "gmres", "jacobi", rtol=1e-12)
    X = np.linalg.solve(S.toarray(), B)
    gradient = psbd.gradient(
        solver, *(psbd.MultiVector.from_global(each, A.row_desc) for each in (X, 2 * (X - target)))
    )
    of_values, of_b = differences(S, B, target)
    assert_near(np.transpose([whole(each) for each in gradient.b]), of_b)
    assert_near(whole(gradient.A).data, of_values)
    assert_near(host(gradient.at(coo.row, coo.col)), of_values)


TYPES = dict(zip(FORMATS, cycle(["float32", "complex128", "complex64"])))


@pytest.mark.parametrize("format", FORMATS_MOSTLY_SERIAL)
def test_each_format_gives_the_gradients_of_its_entries_for_ever_new_values(ctx, rng, format):
    n, dtype = 75, TYPES[format]
    S = sp.csr_array(sp.random_array((n, n), density=0.05, rng=rng, dtype=dtype) + 9 * sp.eye_array(n, dtype=dtype))
    A, (rows, columns), b = psbd.Matrix.from_global(S, ctx, format), S.tocoo().coords, rng.random(n).astype(dtype)
    solver, rhs = psbd.Solver(A, "gmres", "jacobi", rtol=1e-6), psbd.Vector.from_global(b, A.row_desc)
    for _ in range(3):
        factors = 1 + rng.random(n).astype(dtype)
        A.scale(psbd.Vector.from_global(factors, A.row_desc))
        S = sp.diags_array(factors) @ S
        x, adjoint = np.linalg.solve(S.toarray(), b), np.linalg.solve(S.toarray().conj().T, b)
        expected = -adjoint[rows] * x[columns].conj()
        G = whole(psbd.gradient(solver, solver.solve(rhs).x, rhs).A)
        assert (G.nnz, G.dtype) == (S.nnz, dtype)
        assert abs(G[rows, columns] - expected).max() < 1e-4 * abs(expected).max()


def test_a_small_gradient_is_not_lost_to_atol_and_a_failure_raises(ctx, rng):
    S, b, _ = problem(rng, "real")
    A, x = system(ctx, S, b)
    solver = psbd.Solver(A, "gmres", "jacobi", atol=1e-6)
    assert_near(whole(psbd.gradient(solver, x, 1e-9 * x).b), 1e-9 * np.linalg.solve(S.toarray().T, b))
    with pytest.raises(psbd.ConvergenceError):
        psbd.gradient(solver, x, x, maxiter=1)
    assert_refused(
        [
            (lambda: psbd.gradient(A, x, x), "solver must be"),
            (lambda: psbd.gradient(solver, [x, x], x), "x holds 2 vectors, but dx holds 1"),
            (lambda: psbd.gradient(solver, x, b), "dx must be"),
            (lambda: psbd.gradient(solver, x, x).at([0], [12 * (ctx.rank == 0)]), "column index"),
        ]
    )


@pytest.mark.serial
def test_importing_psbd_loads_no_optional_library():
    run = launch("-c", "import psbd, sys; print({'torch', 'jax', 'petsc4py'} & set(sys.modules))")
    assert run.stdout.strip() == "set()"
