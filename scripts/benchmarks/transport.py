"""Convection and diffusion in a recirculating flow, discretised in several ways. suites.py makes them by name."""

from functools import reduce
from typing import Any

import numpy as np
import scipy.sparse as sp
from diffusion import System, laplacian, tetrahedra, with_noise

SUITE = "upwind:128:1", "upwind:128", "galerkin:24:100", "galerkin:24:800", "supg:400:1e-3", "supg:400"


def upwind(n: int, peclet: float = 100.0) -> System:
    """First-order upwinding in a cube, at this cell Péclet number."""
    A = laplacian(n, n, n) / peclet
    for axis, speed in enumerate(_wind(np.meshgrid(*[(np.arange(n) + 1) / (n + 1)] * 3, indexing="ij")[::-1])):
        for sign in (1, -1):
            factors = [sp.eye(n) - sp.eye(n, k=-sign) if other == 2 - axis else sp.eye(n) for other in range(3)]
            A = A + sp.diags(np.maximum(sign * speed.ravel(), 0)) @ reduce(sp.kron, factors)
    return with_noise(A)


def supg(n: int, diffusion: float = 1e-5) -> System:
    """Linear triangles with streamline stabilisation, and closed streamlines."""
    import skfem
    from skfem.helpers import dot

    def form(u: Any, v: Any, w: Any) -> Any:
        x, y = 2 * w.x - 1
        wind = np.array([2 * y * (1 - x**2), -2 * x * (1 - y**2)])
        weight = (4 * n**2 * dot(wind, wind) + (12 * diffusion * n**2) ** 2) ** -0.5
        return diffusion * dot(u.grad, v.grad) + dot(wind, u.grad) * (v + weight * dot(wind, v.grad))

    basis = skfem.Basis(skfem.MeshTri.init_tensor(*[np.linspace(0, 1, n + 1)] * 2), skfem.ElementTriP1(), intorder=2)
    return with_noise(skfem.condense(skfem.BilinearForm(form).assemble(basis), D=basis.get_dofs(), expand=False))


def galerkin(n: int, reynolds: float = 100.0) -> System:
    """Quadratic tetrahedra without stabilisation, as in one velocity of Oseen's problem."""
    import skfem
    from skfem.helpers import dot

    basis = skfem.Basis(tetrahedra(n), skfem.ElementTetP2(), intorder=3)
    form = skfem.BilinearForm(lambda u, v, w: dot(u.grad, v.grad) + reynolds * dot(_wind(w.x), u.grad) * v)
    return with_noise(skfem.condense(form.assemble(basis), D=basis.get_dofs(), expand=False))


def _wind(points: Any) -> Any:
    x, y = np.pi * points[0], np.pi * points[1]
    return np.array([np.sin(x) * np.cos(y), -np.cos(x) * np.sin(y), 0.2 * np.sin(2 * x)])


MODELS = upwind, supg, galerkin
