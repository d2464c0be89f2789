"""Saddle points on a staggered grid of nx x ny cells with walls all round, built with SciPy."""

import numpy as np
import scipy.sparse as sp

from tests.support import laplacian


def gradient(nx, ny):
    along_x, along_y = (sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(n - 1, n)) for n in (nx, ny))
    return sp.vstack([sp.kron(sp.eye_array(ny), along_x), sp.kron(along_y, sp.eye_array(nx))], format="csr")


def momentum(nx, ny, speed=0.0):
    """The Laplacian of both components, with upwind convection along x."""

    def component(mx, my):
        upwind = sp.diags_array([-speed, speed], offsets=[-1, 0], shape=(mx, mx))
        return sp.kronsum(laplacian(mx) + upwind, laplacian(my))

    return sp.block_diag([component(nx - 1, ny), component(nx, ny - 1)], format="csr")


def saddle(K, G, C=None, sign=1):
    return sp.block_array([[K, G], [sign * G.conj().T, None if C is None else -sign * C]], format="csr")


def stokes(nx, ny=None, speed=0.0, mass=0.0):
    """Without the first pressure, so that it is not singular."""
    K, G = momentum(nx, ny or nx, speed), gradient(nx, ny or nx)[:, 1:]
    return saddle(K + mass * sp.eye_array(K.shape[0]), G)


def darcy(n, rng):
    G = gradient(n, n)[:, 1:]
    return saddle(sp.diags_array(10 ** rng.uniform(-1, 1, G.shape[0])), G)


def stabilised(n, weight, sign=1):
    """With a multiple of the pressure's Laplacian, and a slight compressibility."""
    G = gradient(n, n)
    return saddle(momentum(n, n), G, weight * G.T @ G + 1e-3 * sp.eye_array(n * n), sign)


def with_mean_pressure(n):
    """A multiplier fixes the pressure's mean."""
    S = saddle(momentum(n, n), gradient(n, n))
    return saddle(S, sp.csr_array((np.arange(S.shape[0]) >= S.shape[0] - n * n)[:, None] / n))


def with_boundary_multipliers(n):
    """Multipliers hold one side of a membrane that is otherwise free."""
    G = gradient(n, n)
    return saddle(G.T @ G, sp.eye_array(n * n, n))
