import itertools

import numpy as np
import pytest
import scipy.sparse as sp

import psbd
from tests.support import assert_close, laplacian, whole


@pytest.mark.parametrize("n", [1, 2, 5])
def test_poisson_problems_are_kronecker_products(ctx, n, dtype):
    L, near = laplacian(n), abs(laplacian(n)).sign()
    for name, S in {
        "poisson3d": sp.kronsum(sp.kronsum(L, L), L),
        "poisson27": 27 * sp.eye_array(n**3) - sp.kron(sp.kron(near, near), near),
    }.items():
        A, b = psbd.gallery.problem(f"{name}:{n}", ctx, dtype=dtype)
        assert (A.dtype, b.dtype, A.nnz) == (dtype, dtype, np.count_nonzero(S.toarray()))
        assert np.array_equal(whole(A).toarray(), S.toarray())
        assert whole(b).tolist() == [1] * n**3


@pytest.mark.parametrize(("name", "speed"), [("pde3d", 0), ("convection3d", 3**-0.5)])
def test_pde_problems_are_centred_differences_with_boundary_values(ctx, name, speed, rng):
    n, h = 4, 1 / 5
    u = np.zeros((n + 2,) * 3)  # indexed by z, y, x
    z, y = np.meshgrid(np.arange(n + 2) * h, np.arange(n + 2) * h, indexing="ij")
    u[:, :, 0], u[:, :, -1], u[1:-1, 1:-1, 1:-1] = np.exp(y**2 - z**2), 1, rng.random((n, n, n))
    operator = sum(
        (u - np.roll(u, -side, axis)) / (80 * h**2) + side * speed * np.roll(u, -side, axis) / (2 * h)
        for axis, side in itertools.product(range(3), (-1, 1))
    )
    A, b = psbd.gallery.problem(f"{name}:{n}", ctx)
    inside = (slice(1, -1),) * 3
    assert_close(whole(A) @ u[inside].ravel() - whole(b), operator[inside].ravel(), float)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("poison3d:4", "unknown problem 'poison3d'"),
        ("poisson3d", "needs a positive grid size"),
        ("poisson3d:0", "needs a positive grid size"),
        ("poisson3d:100000", "above the limit"),
        ("poisson27:1280", "would need"),
    ],
)
def test_bad_problems_are_refused_at_once(ctx, name, message, monkeypatch):
    monkeypatch.setattr(ctx.backend, "free_memory", lambda: 2**36)
    with pytest.raises(psbd.InputError, match=message):
        psbd.gallery.problem(name, ctx)


def test_anisotropy_is_along_z(ctx):
    L = laplacian(4)
    S = whole(psbd.gallery.problem("anisotropic3d:4", ctx).A)
    assert np.array_equal(S.toarray(), sp.kronsum(sp.kronsum(L, L), 1000 * L).toarray())


def test_jumps_join_points_by_harmonic_means(ctx, rng):
    n = 6
    cubes = 4 * np.arange(n) // n
    k = np.pad(np.where(sum(np.ix_(cubes, cubes, cubes)) % 2, 1e6, 1), 1, mode="edge")
    u = np.pad(rng.random((n, n, n)), 1)
    u[:, :, 0] = 1
    fluxes = sum(
        2 / (1 / k + 1 / np.roll(k, side, axis)) * (u - np.roll(u, side, axis))
        for axis, side in itertools.product(range(3), (-1, 1))
    )
    A, b = psbd.gallery.problem(f"jumps3d:{n}", ctx)
    inside = (slice(1, -1),) * 3
    assert_close(whole(A) @ u[inside].ravel() - whole(b), fluxes[inside].ravel(), float)


@pytest.mark.parametrize("partition", ["block", "grid", "metis"])
def test_elasticity_has_the_energy_of_a_uniform_strain(ctx, partition):
    A, b = psbd.gallery.problem("elasticity3d:4", ctx, partition=partition)
    S, x, volume = whole(A), np.arange(64) % 4 + 1.0, 4 * 3 * 3
    shear, lame = 1 / 2.6, 0.3 / (1.3 * 0.4)
    for axis, modulus in enumerate([lame + 2 * shear, shear, shear]):
        u = np.outer(x, np.eye(3)[axis]).ravel()
        assert u @ S @ u == pytest.approx(modulus * volume)
    assert abs(S - S.T).max() < 1e-15
    assert whole(b).reshape(-1, 3).sum(axis=0).tolist() == [0, 0, 4.5 - volume]  # the rest bears on the clamp
    modes = whole(A.blocks.near_nullspace.vectors)
    assert np.linalg.matrix_rank(modes) == 6
    assert abs(S @ modes)[np.repeat(x > 1, 3)].max() < 1e-14
