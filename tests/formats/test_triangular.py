import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp

import psbd
from psbd.formats import from_matrix
from tests.support import assert_close, grid, host, laplacian, random_matrix, random_values

pytestmark = pytest.mark.serial


def well_conditioned(rng, n, dtype):
    return sp.csr_array(random_matrix(rng, (n, n), 8 * n, dtype) / 8 + sp.diags_array(2 + rng.random(n))).astype(dtype)


@pytest.mark.parametrize("unit_diagonal", [False, True])
@pytest.mark.parametrize("lower", [False, True])
def test_solves_match_lapack(ctx, format, dtype, lower, unit_diagonal, rng):
    S, alpha = well_conditioned(rng, 300, dtype), 2j if dtype.kind == "c" else -2
    solver = from_matrix(S, format, ctx.device).triangular_solver(lower, unit_diagonal)
    for _ in range(2):
        b = random_values(rng, 300, dtype)
        expected = scipy.linalg.solve_triangular(S.toarray(), b, lower=lower, unit_diagonal=unit_diagonal)
        assert_close(solver.solve(ctx.backend.xp.asarray(b), alpha=alpha), alpha * expected, dtype)


def test_a_grid_has_its_diagonal_planes_as_levels(ctx, rng):
    S = grid(70, 70, 70)
    solver, b = from_matrix(S, "csr", ctx.device).triangular_solver(), rng.random(70**3)
    assert solver.levels == 3 * 69 + 1
    assert_close(sp.tril(S) @ host(solver.solve(ctx.backend.xp.asarray(b))), b, float)


def test_a_chain_in_place(ctx):
    solver = from_matrix(laplacian(3000), "hyb", ctx.device).triangular_solver(lower=False, unit_diagonal=True)
    b = ctx.backend.xp.ones(3000)
    solver.solve(b, out=b)
    assert (solver.levels, b.tolist()) == (3000, list(range(3000, 0, -1)))


def test_several_right_hand_sides_of_a_wider_type(ctx, rng):
    S, B = well_conditioned(rng, 50, "float32"), random_values(rng, (50, 3), complex)
    X = from_matrix(S, "csr", ctx.device).triangular_solver().solve(ctx.backend.xp.asarray(B))
    assert_close(sp.tril(S) @ host(X), B, float)


def test_new_values_are_used_without_a_new_analysis(ctx, format, rng):
    S, b = well_conditioned(rng, 100, float), ctx.backend.xp.ones(100)
    A = from_matrix(S, format, ctx.device)
    solver = A.triangular_solver()
    first = host(solver.solve(b))
    order = solver.order
    A.set_values(4 * S.data)
    assert_close(solver.solve(b), first / 4, float)
    assert solver.order is order  # an analysis makes a new one
    A.set_values(0 * S.data)
    with pytest.raises(psbd.InputError, match="singular: row 0"):
        solver.solve(b)


def test_singular_rectangular_and_empty_matrices(ctx):
    A = from_matrix([[1, 0], [3, 0]], "csr", ctx.device)
    with pytest.raises(psbd.InputError, match="singular: row 1"):
        A.triangular_solver()
    assert A.triangular_solver(unit_diagonal=True).solve(ctx.backend.xp.ones(2)).tolist() == [1, -2]
    with pytest.raises(psbd.InputError, match="lower must be True or False, not 'upper'"):
        A.triangular_solver("upper")
    with pytest.raises(psbd.InputError, match="needs a square matrix"):
        from_matrix(np.ones((2, 3)), "csr", ctx.device).triangular_solver()
    assert from_matrix(np.ones((0, 0)), "csr", ctx.device).triangular_solver().solve(ctx.backend.xp.ones(0)).size == 0


@pytest.mark.parametrize(("dtype", "columns"), [("float32", 2), ("complex128", 16)])
def test_a_program_with_columns_solves_for_each(ctx, dtype, columns, rng):
    S, B = well_conditioned(rng, 50, dtype), random_values(rng, (50, columns), dtype)
    solver, program = from_matrix(S, "csr", ctx.device).triangular_solver(), ctx.program(columns=columns)
    b, x = program.buffer(ctx.backend.asarray(B.ravel()), columns), program.empty(50, S.dtype)
    with program.section() as steps:
        solver.record(b, x)
    ctx.backend.runner(steps)()
    assert_close(x.cell.data.reshape(B.shape), scipy.linalg.solve_triangular(S.toarray(), B, lower=True), dtype)
