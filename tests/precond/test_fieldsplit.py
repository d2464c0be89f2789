"""`FieldSplit`, against dense block algebra."""

import weakref

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp

import psbd
from tests import saddle_points
from tests.support import (
    assert_refused,
    dense_form,
    distributed,
    general_matrix,
    random_descriptor,
    random_values,
    system,
    whole,
    without_garbage_collector,
)

inv = np.linalg.inv


def small_saddle(rng, dtype=float, is_hermitian=False, n=9, m=4):
    K, G = random_values(rng, (n, n), dtype), random_values(rng, (n, m), dtype)
    K = K @ K.conj().T + np.eye(n) if is_hermitian else K + 8 * np.eye(n)
    D = G.conj().T if is_hermitian else G.conj().T + 0.1 * random_values(rng, (m, n), dtype)
    return K, G, D, -np.diag(rng.random(m) * (np.arange(m) > 1)).astype(dtype)


def scattered(ctx, rng, dense):
    """The matrix with its rows in a random order on a random partition, and the way back for a dense form."""
    order = rng.permutation(len(dense))
    back = np.argsort(order)
    A = distributed(sp.csr_array(dense[order][:, order]), random_descriptor(ctx, len(dense), rng))
    return A, order[A.row_desc.owned], lambda M: dense_form(M)[back][:, back]


@pytest.mark.parametrize("dtype", [float, pytest.param(complex, marks=pytest.mark.serial)])
def test_each_schur_form_is_its_part_of_the_block_factorisation(ctx, rng, dtype):
    K, G, D, C = small_saddle(rng, dtype)
    S = C - D @ (G / K.diagonal()[:, None])
    A, _, form_of = scattered(ctx, rng, np.block([[K, G], [D, C]]))
    for form, expected in {
        "diagonal": scipy.linalg.block_diag(K, -S),
        "lower": np.block([[K, 0 * G], [D, S]]),
        "upper": np.block([[K, G], [0 * D, S]]),
        "full": np.block([[K, G], [D, S + D @ inv(K) @ G]]),
    }.items():
        M = psbd.FieldSplit(form=form, solvers="lu", schur="diagonal").set_up(A)
        np.testing.assert_allclose(form_of(M), inv(expected), atol=1e-10)
        np.testing.assert_allclose(form_of(M.H), inv(expected).conj().T, atol=1e-10)


def test_the_commutator_is_that_of_its_formula(ctx, rng):
    K, G, D, C = small_saddle(rng)
    Q = np.diag(1 / K.diagonal())
    L = C - D @ Q @ G
    A, _, form_of = scattered(ctx, rng, np.block([[K, G], [D, C]]))
    M = psbd.FieldSplit(solvers="lu", schur="lsc").set_up(A)
    np.testing.assert_allclose(form_of(M)[9:, 9:], inv(L) @ (C - D @ Q @ K @ Q @ G) @ inv(L), atol=1e-10)


def test_block_jacobi_and_gauss_seidel_take_any_fields(ctx, rng):
    dense, numbers = general_matrix(rng, 14, float).toarray(), rng.permutation(np.arange(14) % 3) * 2
    A, indices, form_of = scattered(ctx, rng, dense)
    for form, keeps in [("jacobi", np.equal), ("gauss-seidel", np.greater_equal), ("auto", np.greater_equal)]:
        M = psbd.FieldSplit(numbers[indices], form, "lu").set_up(A)
        np.testing.assert_allclose(form_of(M), inv(dense * keeps.outer(numbers, numbers)), atol=1e-12)


@pytest.mark.parametrize("sign", [1, -1])
def test_every_form_can_be_definite(ctx, rng, sign):
    K, G, D, C = small_saddle(rng, is_hermitian=True)
    A, _, form_of = scattered(ctx, rng, sign * np.block([[K, G], [D, C - np.eye(4)]]))
    for options in [
        psbd.FieldSplit(),
        psbd.FieldSplit(form="gauss-seidel", solvers="jacobi"),
        psbd.FieldSplit(form="upper", solvers=["amg", "jacobi"], schur="lsc"),
    ]:
        M = form_of(options.set_up(A, definite=True))
        np.testing.assert_allclose(M, M.T, atol=1e-12)
        assert np.linalg.eigvalsh(M).min() > 0


def test_the_exact_schur_complement_of_any_sign_and_scale_makes_a_direct_solver(ctx, rng):
    K, G, D, C = small_saddle(rng, is_hermitian=True)
    dense = np.block([[K, G], [D, C]])
    A, b = system(ctx, sp.csr_array(dense), np.ones(13))
    S = psbd.Matrix.from_global(-1e3 * (C - D @ inv(K) @ G), ctx)
    M = psbd.FieldSplit(form="full", solvers="lu", schur=S).set_up(A)
    np.testing.assert_allclose(dense_form(M), inv(dense), atol=1e-9)
    result = psbd.solve(A, b, "minres", psbd.FieldSplit(form="full", solvers="amg", schur=S))
    assert result.iterations <= 3


@pytest.mark.serial
def test_scipys_matrices_go_with_a_mask_and_scipys_mass_matrix(ctx, rng):
    S = saddle_points.stokes(8)
    x, options = rng.random(175), psbd.FieldSplit(S.diagonal() == 0, schur=sp.eye_array(63))
    result = psbd.solve(S, S @ x, preconditioner=options, rtol=1e-11, device=ctx.device)
    assert result.iterations <= 35
    np.testing.assert_allclose(result.x, x, atol=1e-7)


def test_a_set_up_is_freed_without_the_garbage_collector(ctx):
    A = psbd.Matrix.from_global(saddle_points.stokes(4, speed=1.0), ctx)
    with without_garbage_collector():
        M = psbd.FieldSplit(schur_solver=lambda S, M: psbd.Solver(S, "fgmres", M, maxiter=2)).set_up(A)
        parts = [weakref.ref(part) for part in (M, *M.linear_map.inverses, *M.linear_map.couplings.values())]
        del M
        assert [part() for part in parts] == [None] * 4


def test_fields_may_come_in_any_order_and_are_nested(ctx, rng):
    S, n = saddle_points.stokes(6), 30
    numbers, x = np.repeat([2, 1, 0], [n, n, 35]), rng.random(S.shape[0])
    A, b = system(ctx, S, S @ x)
    owned, seen = A.row_desc.owned, []

    def exactly(block):
        seen.append(block.shape[0])
        return psbd.LU().set_up(block)

    joined = psbd.FieldSplit(numbers[owned], solvers=[None, exactly, exactly])
    inner = psbd.FieldSplit(owned[owned < 2 * n] // n, "jacobi", "lu")
    nested = psbd.FieldSplit(solvers=[inner, None])
    np.testing.assert_allclose(dense_form(joined.set_up(A)), dense_form(nested.set_up(A)), atol=1e-10)
    assert seen == [n, n]
    np.testing.assert_allclose(whole(psbd.solve(A, b, preconditioner=joined, rtol=1e-11).x), x, atol=1e-7)


def test_inner_solvers_on_both_blocks_make_it_exact(ctx, rng):
    S = saddle_points.stokes(5, speed=1.0)
    x = rng.random(S.shape[0])
    options = psbd.FieldSplit(
        form="full",
        solvers=[lambda K: psbd.Solver(K, "gmres", "jacobi", rtol=1e-13), None],
        schur_solver=lambda S, M: psbd.Solver(S, "fgmres", M, rtol=1e-11),
    )
    result = psbd.solve(*system(ctx, S, S @ x), preconditioner=options)
    assert (result.method, result.iterations) == ("fgmres", 1)
    np.testing.assert_allclose(whole(result.x), x, atol=1e-7)


@pytest.mark.two_ranks_suffice
def test_an_operator_of_either_sign_can_stand_for_the_schur_complements_inverse(ctx, rng):
    S = saddle_points.stokes(8)
    A = psbd.Matrix.from_global(S, ctx)
    owned = A.row_desc.owned
    identity = psbd.Matrix.from_global(sp.eye_array(S.shape[0]), ctx).submatrix(owned[owned >= 112])
    forms = [dense_form(psbd.FieldSplit(solvers=["lu", sign * identity]).set_up(A)) for sign in (1, -1)]
    np.testing.assert_allclose(forms[0][112:, 112:], -np.eye(63), atol=1e-12)
    np.testing.assert_allclose(*forms, atol=1e-12)


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize("schur", ["auto", "diagonal", "lsc"])
def test_new_values_give_what_a_new_set_up_gives_and_keep_the_recording(ctx, rng, schur):
    S = saddle_points.stokes(5, speed=1.0).tocoo()
    A, _ = system(ctx, S, np.ones(S.shape[0]))
    options, updater = psbd.FieldSplit(schur=schur), A.updater(S.row, S.col, "overwrite")
    updater.set(S.data * rng.uniform(1, 1.05, S.nnz))
    M = options.set_up(A)
    recording = M.recording_version
    updater.set(S.data * rng.uniform(1, 1.05, S.nnz))
    np.testing.assert_allclose(dense_form(M), dense_form(options.set_up(A)), atol=1e-9)
    assert M.recording_version == recording
    updater.set(saddle_points.stokes(5, speed=1e-30).tocoo().data)  # the convection ends
    np.testing.assert_allclose(dense_form(M), dense_form(options.set_up(A)), atol=1e-9)


def test_new_values_may_move_the_constraints(ctx):
    rows, columns = np.divmod(np.arange(9), 3)
    A, _ = system(ctx, sp.csr_array(np.ones((3, 3))), np.ones(3))
    updater = A.updater(rows, columns, "overwrite")
    M = psbd.FieldSplit(form="full").set_up(A, definite=False)
    for dense in ([[2, 0, 1], [0, 3, 1], [1, 1, 0.0]], [[0, 1, 1], [1, 3, 0], [1, 0, 2.0]]):
        updater.set(np.ravel(dense))
        np.testing.assert_allclose(dense_form(M), inv(dense), atol=1e-12)


@pytest.mark.two_ranks_suffice
def test_the_units_of_a_flow_do_not_change_the_preconditioner(ctx, rng):
    S = saddle_points.stokes(12, speed=2.0)
    S = sp.csr_array(S + sp.diags_array(S.diagonal() * (np.arange(S.shape[0]) % 5 == 0)))
    r, results = rng.random(S.shape[0]), []
    for unit in (2.0**-20, 1.0, 2.0**20):
        A, b = system(ctx, unit * S, r)
        results.append(unit * whole(psbd.FieldSplit().set_up(A) @ b))
    for other in results[1:]:
        np.testing.assert_allclose(other, results[0], atol=1e-4 * abs(results[0]).max())


def test_the_adjoint_with_convection_is_the_conjugate_transpose(ctx):
    S = saddle_points.stokes(4, speed=2.0)
    M = psbd.FieldSplit().set_up(system(ctx, S, np.ones(S.shape[0]))[0])
    np.testing.assert_allclose(dense_form(M.H), dense_form(M).T, atol=1e-10)


def test_bad_options_are_refused_on_all_ranks(ctx):
    S = saddle_points.stokes(4)
    A, _ = system(ctx, S, np.ones(39))
    numbers, wrong = (A.row_desc.owned >= 24) * 1, psbd.Matrix.from_global(np.eye(5), ctx)
    is_last = ctx.rank == ctx.size - 1

    def set_up(*arguments, **options):
        return lambda: psbd.FieldSplit(*arguments, **options).set_up(A)

    assert_refused(
        [
            (set_up(form="schur"), "unknown form"),
            (set_up(schur="mass"), "unknown Schur approximation"),
            (set_up(schur=wrong), "the matrix for the Schur complement has"),
            (set_up(form="jacobi", schur="lsc"), "has no Schur complement"),
            (set_up(solvers=psbd.AMG), "write AMG"),
            (set_up(solvers=["amg"] * 3), "2 fields, but 3 solvers"),
            (set_up(solvers=[wrong, None]), "on the primary field.* its solver has"),
            (set_up(solvers=lambda block: None if is_last else block), "must be a psbd.Operator"),
            (set_up(schur_solver=lambda S, M: 3), "the result of schur_solver"),
            (set_up(numbers[is_last:]), "fields has .* numbers"),
            (set_up(numbers - is_last * 2), "field number"),
            (set_up(numbers / 2), "integer"),
            (set_up(numbers, "jacobi", "jacobi"), "on field 1, .* cannot divide"),
        ]
    )
