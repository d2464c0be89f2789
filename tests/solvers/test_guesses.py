"""A solver that starts from its earlier solutions."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import psbd
from tests.support import distributed, general_matrix, neumann, random_descriptor, random_values, system, whole

pytestmark = pytest.mark.two_ranks_suffice


def test_a_pressure_solve_in_a_time_loop_takes_far_fewer_iterations_than_from_the_last_solution(ctx):
    S, (X, Y) = neumann(24), np.mgrid[0:1:24j, 0:1:24j]
    A, _ = system(ctx, S, X.ravel())
    A.set_nullspace()
    plain, remembering = (psbd.Solver(A, "cg", "jacobi", remember=count) for count in (0, 8))
    earlier, iterations = None, np.zeros(2)
    for time in np.arange(30) * 0.02:
        b = np.exp(-20 * ((X - 0.5 - 0.2 * np.cos(time)) ** 2 + (Y - 0.5 - 0.2 * np.sin(time)) ** 2)).ravel()
        rhs = psbd.Vector.from_global(b, A.row_desc)
        results = plain.solve(rhs, x0=earlier), remembering.solve(rhs)
        earlier, x = results[0].x, whole(results[1].x)
        iterations += [result.iterations for result in results]
        assert np.linalg.norm(b - b.mean() - S @ x) <= 1e-8 * np.linalg.norm(b)
        assert abs(x.mean()) < 1e-10
    assert iterations[1] < 0.6 * iterations[0]


@pytest.mark.parametrize("dtype", [float, complex])
def test_the_guess_is_the_best_in_the_span_of_the_latest_solutions_also_after_new_values(ctx, rng, dtype):
    S, desc = general_matrix(rng, 50, dtype), random_descriptor(ctx, 50, rng)
    A, solutions = distributed(S, desc), []
    solver = psbd.Solver(A, "gmres", "jacobi", remember=3)
    for step in range(8):
        if step in (2, 5):
            factors = 1 + rng.random(50)
            A.scale(right=psbd.Vector.from_global(factors, desc))
            S = S @ sp.diags_array(factors)
        b, x0 = random_values(rng, (2, 50), dtype) * [[1], [step == 6]]
        result = solver.solve(psbd.Vector.from_global(b, desc), x0=psbd.Vector.from_global(x0, desc) if x0[0] else None)
        products, r = S @ np.reshape(solutions[-3:], (-1, 50)).T, b - S @ x0
        least = np.linalg.norm(r - products @ np.linalg.lstsq(products, r)[0])
        assert result.history[0] == pytest.approx(least / np.linalg.norm(b), rel=1e-9)
        solutions.append(whole(result.x))
        np.testing.assert_allclose(solutions[-1], spsolve(sp.csc_array(S), b), atol=1e-7)


def test_repeated_zero_transposed_and_bad_right_hand_sides_do_no_harm(ctx, rng):
    S, b = general_matrix(rng, 50, float), rng.standard_normal(50)
    A, rhs = system(ctx, S, b)
    solver = psbd.Solver(A, "gmres", "jacobi", remember=2)
    solver.solve(rhs, rtol=1e-12)
    np.testing.assert_allclose(whole(solver.solve(rhs, transpose="T").x), np.linalg.solve(S.toarray().T, b), atol=1e-7)
    assert solver.solve(0 * rhs).x.norm() == 0
    with pytest.raises(psbd.InputError, match="of b, counting from 0, is nan"):
        solver.solve(psbd.Vector(rhs.local * np.nan, A.row_desc))
    assert [solver.solve(factor * rhs).iterations for factor in (1, 1e150, -1e-150, 1)] == [0] * 4
    with pytest.raises(psbd.InputError, match="remember"):
        psbd.Solver(A, remember=-1)
