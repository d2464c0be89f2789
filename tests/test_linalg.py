"""The calls that follow SciPy's, judged by SciPy and by dense algebra. Each rank solves on its own."""

import re
from pathlib import Path

import numpy as np
import pytest
import scipy
import scipy.sparse as sp
import scipy.sparse.linalg as sla

import psbd
from psbd import linalg
from tests.support import assert_refused, convection, definite_matrix, laplacian, launch, system, true_residual

NAMES = ["cg", "gmres", "bicgstab", "minres"]
SCIPYS_TESTS = Path(sla.__file__).parent / "_isolve" / "tests"
# docs/interop.md gives the reasons.
DIFFERENCES = {"test_positional_error[minres]", "TestGMRES::test_basic", "TestGMRES::test_callback"}
serial = pytest.mark.serial


@pytest.fixture
def problem(rng):
    return definite_matrix(rng, 40, float), rng.standard_normal(40)


@serial
@pytest.mark.parametrize("name", NAMES)
def test_every_kind_of_matrix_and_preconditioner_is_taken(name, problem, device):
    (S, b), solve = problem, getattr(linalg, name)
    D = sp.diags_array(1 / S.diagonal())
    for kind in (sp.csr_array, sp.coo_matrix, lambda T: T.toarray(), sla.aslinearoperator):
        for M in (None, kind(D)):
            x, info = solve(kind(S), b[:, None], rtol=1e-10, M=M, device=device)
            assert (type(x), x.shape, x.dtype, info) == (np.ndarray, (40,), np.float64, 0)
            assert true_residual(S, b, x) <= 1e-10


@serial
@pytest.mark.filterwarnings("ignore:gmres is called without")
@pytest.mark.parametrize("name", NAMES)
def test_limits_and_guesses_have_scipys_meanings(name, problem, device):
    S, b = problem
    steps, exact = [], np.linalg.solve(S.toarray(), b)

    def solve(rhs=b, x0=None, **options):
        steps.clear()
        return getattr(linalg, name)(S, rhs, x0, callback=steps.append, device=device, **options)

    x, info = solve()
    assert info == 0
    assert 1e-7 < true_residual(S, b, x) <= 1e-5
    x, info = solve(rtol=0, atol=np.array(1e-2))
    assert info == 0
    assert 1e-4 < np.linalg.norm(b - S @ x) <= 1e-2
    assert (solve(maxiter=3)[1], len(steps)) == (3, 3)
    assert solve(maxiter=0)[1] > 0
    assert solve(rtol=1e-30)[1] != 0
    x, info = solve(x0=exact[:, None])
    assert (info, steps, x.tolist()) == (0, [], exact.tolist())
    assert not np.shares_memory(x, exact)
    x, info = solve(0 * b, exact)
    assert (info, x.any()) == (0, False)
    assert (solve(x0="Mb", M=np.linalg.inv(S.toarray()))[1], steps) == (0, [])


@serial
@pytest.mark.parametrize("name", ["cg", "bicgstab", "minres"])
def test_the_callback_sees_scipys_iterates(name, problem, device):
    (S, b), ours, theirs = problem, [], []
    options = {"x0": np.zeros(40) if name == "minres" else np.ones(40), "M": sp.diags_array(1 / S.diagonal())}
    getattr(sla, name)(S, b, rtol=1e-12, callback=lambda x: theirs.append(x.copy()), **options)
    x, info = getattr(linalg, name)(
        S, b, rtol=1e-9, callback=lambda x: ours.append(x) or True, device=device, **options
    )
    np.testing.assert_allclose(ours[:6], theirs[:6], atol=1e-10)
    assert (info, x.tolist()) == (0, ours[-1].tolist())

    spoilt, _ = getattr(linalg, name)(S, b, rtol=1e-9, callback=lambda x: x.fill(np.nan), device=device, **options)
    assert spoilt.tolist() == x.tolist()


@serial
@pytest.mark.parametrize("kind", ["x", "pr_norm", "legacy"])
def test_gmres_counts_restarts_and_calls_back_as_scipy_does(kind, device):
    S, b, ours, theirs = convection(8), np.ones(64), [], []
    options = {"rtol": 1e-12, "restart": 4, "maxiter": 6, "callback_type": kind}
    expected = sla.gmres(S, b, callback=lambda item: theirs.append(np.copy(item)), **options)
    x, info = linalg.gmres(S, b, callback=ours.append, device=device, **options)
    assert info == expected[1] == 6
    np.testing.assert_allclose(x, expected[0], rtol=1e-9)
    np.testing.assert_allclose(ours, theirs, rtol=1e-9)
    np.testing.assert_allclose(linalg.gmres(S, b, device=device, **options)[0], sla.gmres(S, b, **options)[0], 1e-9)


@serial
def test_minres_shifts_and_takes_cupys_arguments(problem, device, capsys):
    S, b = problem
    for A in (S, sla.aslinearoperator(S), S.astype(np.float32)):
        exact = (A @ np.eye(40)) - 4.1 * np.eye(40)
        x, info = linalg.minres(A, b, shift=4.1, rtol=1e-11, check=True, device=device)
        assert info == 0
        assert true_residual(exact, b, x) <= 1e-11
    x, info = linalg.minres(S, b, None, -1.0, 1e-11, show=True, device=device)
    assert true_residual(S + sp.eye_array(40), b, x) <= 1e-11
    assert capsys.readouterr().out.startswith("converged")
    assert linalg.minres(A, b.astype(np.float32), shift=-1, device=device)[0].dtype == np.float32


@serial
def test_failures_are_told_apart_and_leave_x_finite(device):
    swap, b = np.array([[0, 1], [1, 0]]), np.array([1, 0])
    for solve, expected in ((linalg.cg, -2), (linalg.bicgstab, -1), (linalg.gmres, 0), (linalg.minres, 0)):
        x, info = solve(swap, b, device=device)
        assert info == expected
        assert np.isfinite(x).all()
        assert (true_residual(swap, b, x) <= 1e-5) == (info == 0)
    x, info = linalg.cg(sp.csr_array((0, 0)), np.zeros(0), device=device)
    assert (x.shape, info) == ((0,), 0)


def test_our_preconditioners_are_taken_by_name_and_our_matrices_solve_together(ctx, problem):
    S, b = problem
    for M in ("jacobi", psbd.Jacobi()):
        assert linalg.cg(sp.diags_array(S.diagonal()), b, M=M, maxiter=1, device=ctx.device)[1] == 0

    (A, B), iterates = system(ctx, S, b), []
    x, info = linalg.cg(A, B, M="jacobi", rtol=1e-9, callback=iterates.append)
    assert info == 0
    assert true_residual(S, b, x) == true_residual(S, b, iterates[-1]) <= 1e-9
    if ctx.size > 1:
        assert_refused([(lambda: linalg.cg(A, b), "only on one rank"), (lambda: linalg.cg(A, B, M=S), "on one rank")])
    else:
        for matrix, M in ((A, None), (S, psbd.Jacobi().set_up(A))):
            assert true_residual(S, b, linalg.cg(matrix, b, M=M, rtol=1e-9)[0]) <= 1e-9


@serial
def test_bad_arguments_are_refused():
    S, b = laplacian(5), np.ones(5)
    assert_refused(
        [
            (lambda: linalg.cg(np.ones((5, 4)), b), r"A must be a square matrix, but has shape \(5, 4\)"),
            (lambda: linalg.cg(b, b), "A must be a square matrix"),
            (lambda: linalg.cg(None, b), "A must be a matrix or a LinearOperator"),
            (lambda: linalg.cg(S, np.ones((5, 2))), r"b must have the shape \(5,\) or \(5, 1\), not \(5, 2\)"),
            (lambda: linalg.cg(S, b, b[1:]), "x0 must have the shape"),
            (lambda: linalg.cg(S, b, "zero"), "x0 must be an array"),
            (lambda: linalg.cg(S, b, "Mb", M="jacobi"), "if M is a matrix or an operator"),
            (lambda: linalg.cg(S, np.nan * b), "entry 0 of b"),
            (lambda: linalg.cg(S, b, M=np.eye(4)), "preconditioner must be 5 x 5"),
            (lambda: linalg.cg(S, b, M=lambda r: r[1:]), "result of an operator's function must have the shape"),
            (lambda: linalg.cg(S, b, atol=-1), "atol must be"),
            (lambda: linalg.cg(S, b, callback=3), "callback must be a function"),
            (lambda: linalg.cg(S, b, device="gpu"), "unknown device"),
            (lambda: linalg.gmres(S, b, restart=0), "restart must be"),
            (lambda: linalg.gmres(S, b, maxiter="9"), "maxiter must be"),
            (lambda: linalg.gmres(S, b, callback_type="r"), "unknown callback_type"),
            (lambda: linalg.minres(S, b, shift=1j), "shift must be a finite real number"),
            (lambda: linalg.minres(sp.triu(S), b, check=True), "symmetric or Hermitian A"),
        ]
    )


def test_one_rank_may_solve_while_the_others_do_not(ctx, problem):
    S, b = problem
    if ctx.rank == ctx.size - 1:
        assert true_residual(S, b, linalg.cg(S, b, device=ctx.device)[0]) <= 1e-5
        assert true_residual(S, b, psbd.solve(S, b, "cg", "none", device=ctx.device).x) <= 1e-8


@serial
def test_a_lone_solve_does_not_start_mpi():
    code = (
        "import sys, psbd\n"
        "if psbd.comm.Launcher.current().rank == 1:\n"
        "    x, info = psbd.linalg.cg([[2, 0], [0, 2]], [2, 4], device='cpu')\n"
        "    print(x.tolist(), info, 'mpi4py.MPI' in sys.modules)"
    )
    run = launch("-c", code, ranks=2)
    assert run.stdout.strip() == "[1.0, 2.0] 0 False", run.stderr


@serial
@pytest.mark.skipif(not scipy.__version__.startswith("1.17."), reason="the differences are listed for SciPy 1.17")
@pytest.mark.skipif(not (SCIPYS_TESTS / "test_iterative.py").exists(), reason="SciPy is installed without its tests")
def test_scipys_own_tests_pass_with_our_functions(tmp_path):
    (tmp_path / "swap.py").write_text(
        "import psbd.linalg, scipy.sparse.linalg._isolve as theirs\n"
        "for name in ('cg', 'gmres', 'bicgstab', 'minres'):\n"
        "    setattr(theirs, name, getattr(psbd.linalg, name))\n"
    )
    for name in ("test_iterative.py", "test_minres.py"):
        (tmp_path / name).symlink_to(SCIPYS_TESTS / name)
    others = "not (cgs- or -cgs or lgmres or qmr or gcrotmk or test_show)"
    run = launch("-m", "pytest", "-q", "-p", "swap", "-k", others, cwd=tmp_path, CUDA_VISIBLE_DEVICES="")
    assert set(re.findall(r"FAILED test_\w+\.py::(\S+)", run.stdout)) == DIFFERENCES
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) > 250
