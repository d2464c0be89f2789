"""`psbd.jax.solve`."""

import numpy as np
import pytest

import psbd
from tests.gradients.support import EXACTLY, KINDS, assert_near, differences, problem, told
from tests.support import assert_refused, laplacian, neumann

jax = pytest.importorskip("jax")
jnp, sparse = jax.numpy, pytest.importorskip("jax.experimental.sparse")
pytestmark = pytest.mark.serial


@pytest.fixture(autouse=True)
def on_device(device):
    if device == "cuda" and jax.default_backend() == "cpu":
        pytest.skip("this JAX has no CUDA")
    psbd.keep_solvers(psbd.keep_solvers(0))
    with jax.enable_x64(True), jax.default_device(jax.devices(device)[0]):
        yield


def matrix(S, values):
    """SciPy's pattern with an array's values."""
    if S.format == "coo":
        return sparse.BCOO((values, np.column_stack(S.coords)), shape=S.shape)
    return (sparse.BCSR if S.format == "csr" else sparse.CSC)((values, S.indices, S.indptr), shape=S.shape)


def loss_for(S, target, **options):
    def loss(values, b):
        return (abs(psbd.jax.solve(matrix(S, values), b, **EXACTLY, **options) - target) ** 2).sum()

    return loss


@pytest.mark.parametrize(("kind", "format"), list(zip(KINDS, ["csc", "coo", "csr", "coo", "csr", "coo"], strict=True)))
def test_gradients_agree_with_finite_differences(rng, kind, format):
    """JAX's gradient of a real function is the conjugate of PyTorch's."""
    S, b, target = problem(rng, kind, columns=(2,) if format == "coo" else ())
    S = S.asformat(format)
    gradient = jax.grad(loss_for(S, target), (0, 1))
    for function in gradient, jax.jit(gradient):
        for actual, expected in zip(function(S.data, b), differences(S, b, target), strict=True):
            assert_near(actual, expected.conj())


def test_vmap_over_the_values_over_b_and_over_both(rng):
    S, b, target = problem(rng, "real")
    V, B = S.data * rng.uniform(0.9, 1.1, (3, S.nnz)), rng.standard_normal((2, b.size))
    gradient = jax.grad(loss_for(S, target, verbose=True))
    with told() as count:
        table = np.asarray(jax.jit(jax.vmap(jax.vmap(gradient, (None, 0)), (0, None)))(V, B))
    assert (count("setting up"), count("converged")) == (1, 12)
    for i, j in np.ndindex(3, 2):
        S.data = V[i]
        assert_near(table[i, j], differences(S, B[j], target)[0])
    assert_near(jax.vmap(gradient)(V[:2], B), table[[0, 1], [0, 1]])


def test_a_batch_of_patterns_with_padding(rng):
    dense = np.stack([problem(rng, "real", n=8)[0].toarray() for _ in range(3)])
    for kind in sparse.BCOO, sparse.BCSR:
        A = kind.fromdense(dense, n_batch=1, nse=50)
        X = jax.vmap(lambda A: psbd.jax.solve(A, jnp.ones(8), **EXACTLY))(A)
        assert_near(X, np.linalg.solve(dense, np.ones((3, 8, 1)))[..., 0])
        one = kind.fromdense(dense[0], nse=50)
        parts, tree = jax.tree.flatten(one)

        def total(values, parts=parts, tree=tree):
            return psbd.jax.solve(jax.tree.unflatten(tree, [values, *parts[1:]]), jnp.ones(8), **EXACTLY).sum()

        expected = -np.outer(np.linalg.solve(dense[0].T, np.ones(8)), X[0])[dense[0].nonzero()]
        assert_near(jax.grad(total)(one.data), np.pad(expected, (0, 50 - expected.size)))


def test_forward_mode_and_second_derivatives_agree_with_a_dense_solve(rng):
    S, b, target = problem(rng, "real", n=4)

    def dense_loss(values, b):
        return ((jnp.linalg.solve(jnp.zeros(S.shape).at[S.nonzero()].set(values), b) - target) ** 2).sum()

    assert_near(jax.hessian(loss_for(S, target))(S.data, b), jax.hessian(dense_loss)(S.data, b))


def test_a_failure_raises_or_gives_nan():
    S, b = neumann(4), np.arange(16.0)
    with pytest.raises(psbd.ConvergenceError, match="inconsistent"):
        psbd.jax.solve(matrix(S, S.data), b)

    def first(values, b, check=True):
        return psbd.jax.solve(matrix(S, values), b, check=check)[0]

    with pytest.raises(jax.errors.JaxRuntimeError, match="adjoint solve"):
        jax.jit(jax.grad(first))(S.data, b - 7.5).block_until_ready()
    assert np.isnan(jax.grad(first)(S.data, b - 7.5, False)).all()
    found = jax.vmap(lambda b: first(S.data, b, False))(np.stack([b, b - 7.5, b * np.nan]))
    assert np.isnan(found).tolist() == [True, False, True]


def test_single_precision_in_a_loop():
    S = laplacian(6)
    with jax.enable_x64(False):
        A = sparse.BCOO.from_scipy_sparse(S)
        x, _ = jax.lax.scan(lambda x, _: (psbd.jax.solve(A, x, "cg", "jacobi"), None), jnp.ones(6), length=2)
    assert x.dtype == np.float32
    assert_near(x, np.linalg.solve((S @ S).toarray(), np.ones(6)), 1e-4)


def test_bad_input_is_refused():
    S, b, solve = laplacian(3), np.ones(3), psbd.jax.solve
    A = matrix(S, S.data)
    assert_refused(
        [
            (lambda: solve(S, b), "jax.experimental.sparse"),
            (lambda: solve(A, b[:2]), r"shape \(3,\)"),
            (lambda: solve(sparse.BCOO.fromdense(np.ones((2, 3, 3)), n_batch=1), b), "vmap"),
            (lambda: solve(A, b, rtol=-1), "rtol"),
            (lambda: solve(A, b * np.nan), "NaN"),
            (lambda: solve(matrix(S, S.data * np.inf), b), "infinity"),
        ]
    )
