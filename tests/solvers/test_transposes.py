"""Solves with the transpose and the adjoint, on a solver's set-up."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import psbd
from tests import saddle_points
from tests.support import (
    convection,
    definite_matrix,
    distributed,
    general_matrix,
    neumann,
    random_descriptor,
    random_values,
    system,
    whole,
)


def assert_solves(solver, S, b, transposes="TC", tolerance=1e-6):
    """Return the last result."""
    for transpose in transposes:
        T = sp.csc_array({"N": S, "T": S.T, "C": S.conj().T}[transpose])
        rhs = psbd.Vector.from_global(b, solver.A.row_desc)
        result = solver.solve(rhs, transpose=transpose)
        assert np.array_equal(whole(rhs), b)
        x, expected = whole(result.x), spsolve(T.astype(b.dtype), b)
        assert np.linalg.norm(x - expected) <= tolerance * np.linalg.norm(expected)
        residual = np.linalg.norm(b - T @ x) / np.linalg.norm(b)
        assert result.relative_residual == pytest.approx(residual, rel=1e-3, abs=1e-13)
    return result


@pytest.mark.parametrize("kind", ["general", "hermitian", "symmetric", "real"])
def test_both_transposes_of_each_kind_of_matrix_with_a_complex_b(ctx, rng, kind):
    S = definite_matrix(rng, 60, complex) if kind == "hermitian" else general_matrix(rng, 60, complex)
    S = {"symmetric": S + S.T, "real": S.real}.get(kind, S)
    solver = psbd.Solver(distributed(S, random_descriptor(ctx, 60, rng)), "gmres", "jacobi")
    assert_solves(solver, S, random_values(rng, 60, complex), "TNC")


@pytest.mark.parametrize("name", ["auto", "chebyshev", "ilu", "ilut", "ainv", "schwarz", "lu", "amg"])
def test_a_transposed_solve_takes_about_as_many_iterations_and_follows_new_values(ctx, rng, name):
    S, b = convection(36, 0.3), rng.standard_normal(36 * 36)
    A, _ = system(ctx, S, b)
    solver = psbd.Solver(A, "auto" if name == "auto" else "gmres", name)
    for _ in range(2):
        forward = assert_solves(solver, S, b, "N")
        assert assert_solves(solver, S, b, "T").iterations <= 1.3 * forward.iterations + 2
        factors = 1 + 0.1 * rng.random(b.size)
        A.scale(psbd.Vector.from_global(factors, A.row_desc))
        S = sp.diags_array(factors) @ S


@pytest.mark.parametrize(
    ("coarsening", "factor"), [("auto", 1.0), ("classical", 1.0), ("aggregation", 1.0), ("aggregation", 1 + 0.2j)]
)
def test_the_adjoint_of_multigrid_follows_new_values(ctx, rng, coarsening, factor):
    S = factor * convection(48, 0.4)
    A = distributed(S, random_descriptor(ctx, S.shape[0], rng))
    M = psbd.AMG(coarsening=coarsening).set_up(A)
    adjoint = M.adjoint()
    u, v = (psbd.Vector.from_global(each, A.row_desc) for each in random_values(rng, (2, S.shape[0]), S.dtype))
    for _ in range(3):
        assert (adjoint @ u).dot(v) == pytest.approx(u.dot(M @ v), rel=1e-3)
        A.scale(psbd.Vector.from_global(factor * (1 + 0.5 * rng.random(S.shape[0])), A.row_desc))


def test_several_right_hand_sides_follow_new_values_too(ctx, rng):
    S, B = convection(36, 0.3), rng.standard_normal((36 * 36, 2))
    A = psbd.Matrix.from_global(S, ctx)
    solver, sides = psbd.Solver(A, "bicgstab", "amg", maxiter=25), psbd.MultiVector.from_global(B, A.row_desc)
    for _ in range(3):
        X = np.transpose([whole(result.x) for result in solver.solve(sides, transpose="T")])
        assert np.linalg.norm(B - S.T @ X) <= 1e-8 * np.linalg.norm(B)
        factors = 10 ** rng.uniform(-0.3, 0.3, len(B))
        A.scale(psbd.Vector.from_global(factors, A.row_desc))
        S = sp.diags_array(factors) @ S


def test_a_field_split_is_transposed(ctx, rng):
    S = saddle_points.stokes(12, speed=1.0)
    b = rng.standard_normal(S.shape[0])
    solver = psbd.Solver(system(ctx, S, b)[0], preconditioner="fieldsplit", rtol=1e-10)
    assert assert_solves(solver, S, b, "T").iterations <= 1.5 * assert_solves(solver, S, b, "N").iterations


def test_one_entry_that_spoils_symmetry_slightly_is_not_overlooked(ctx, rng):
    S = sp.lil_array(convection(20, 0))
    S[3, 4] *= 1 + 2e-10
    S, b = sp.csr_array(S), np.ones(400)
    solver = psbd.Solver(system(ctx, S, b)[0], "cg", "jacobi", rtol=1e-12)
    x = whole(solver.solve(psbd.Vector.from_global(b, solver.A.row_desc), transpose="T").x)
    assert np.linalg.norm(b - S.T @ x) <= 1e-12 * np.linalg.norm(b)


def test_symmetry_is_judged_anew_for_each_set_of_values(ctx, rng):
    S = sp.csr_array(sp.diags_array([-1.0, 3.0, -1.0], offsets=(-1, 0, 1), shape=(70, 70)))
    b, coo, original = rng.standard_normal(70), S.tocoo(), S.data.copy()
    A, rhs = system(ctx, S, b)
    mine = slice(None if ctx.rank == 0 else 0)
    solver, updater = psbd.Solver(A, "gmres", "jacobi", rtol=1e-12), A.updater(coo.row[mine], coo.col[mine])
    for factor, upper in (1, 1), (2, 1), (3, 1), (3, 1.5), (4, 1):
        S.data = factor * original * np.where(coo.col > coo.row, upper, 1)
        updater.set(S.data[mine])
        x = whole(solver.solve(rhs, transpose="T").x)
        assert np.allclose(x, np.linalg.solve(S.toarray().T, b), rtol=0, atol=1e-10)


def test_a_declared_null_space_changes_sides(ctx, rng):
    S, b = neumann(8, speed=0.3), rng.standard_normal(64)
    A, rhs = system(ctx, S, b)
    A.set_nullspace()
    solver, factors = psbd.Solver(A, "gmres", "jacobi", rtol=1e-10), 1 + rng.random(64)
    for _ in range(2):
        x = whole(solver.solve(rhs, transpose="T").x)
        np.testing.assert_allclose(x, np.linalg.pinv(S.toarray().T) @ b, atol=1e-6)
        A.scale(psbd.Vector.from_global(factors, A.row_desc))
        S = sp.diags_array(factors) @ S


def test_a_solver_that_preconditions_is_transposed_too(ctx, rng):
    S, b = convection(10), rng.standard_normal(100)
    A, _ = system(ctx, S, b)
    solver = psbd.Solver(A, preconditioner=psbd.Solver(A, "gmres", "jacobi", rtol=1e-3))
    assert assert_solves(solver, S, b, "T").iterations <= 4


def test_a_function_needs_its_adjoint_unless_it_is_hermitian(ctx, rng):
    b = rng.standard_normal(100)
    (A, rhs), (H, _) = system(ctx, convection(10), b), system(ctx, convection(10, 0), b)
    both = psbd.LinearOperator(A.row_desc, lambda x: A @ x, adjoint=lambda x: A.T @ x)
    assert_solves(psbd.Solver(both, "gmres"), convection(10), b, "T")
    assert_solves(psbd.Solver(psbd.LinearOperator(A.row_desc, lambda x: H @ x), "gmres"), convection(10, 0), b, "T")
    for solver in psbd.Solver(psbd.LinearOperator(A.row_desc, lambda x: A @ x)), psbd.Solver(A, "fgmres", lambda x: x):
        with pytest.raises(psbd.InputError, match="transposed solves need the adjoint"):
            solver.solve(rhs, transpose="T")
    with pytest.raises(psbd.InputError, match="transpose"):
        solver.solve(rhs, transpose="H")


@pytest.mark.serial
def test_arrays_with_a_first_guess_and_bicg(rng):
    S, B = general_matrix(rng, 40, complex), random_values(rng, (40, 2), complex)
    solver, expected = psbd.Solver(S, "bicg", "jacobi"), np.linalg.solve(S.toarray().T, B)
    np.testing.assert_allclose([result.x for result in solver.solve(B, transpose="T")], expected.T, atol=1e-7)
    assert solver.solve(B[:, 0], x0=expected[:, 0], transpose="T").iterations == 0
