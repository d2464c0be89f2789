"""The diffusion problems that multigrid is measured on. suites.py makes them by name."""

import os
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.ndimage
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.spatial import KDTree

System: TypeAlias = tuple[Any, Any]  # SciPy's matrix and NumPy's right-hand side


class Recorded(NamedTuple):
    """hypre's best set-up and solve on an H200, in milliseconds. docs/benchmarks.md has its settings."""

    setup: int
    solve: int
    iterations: int

    @property
    def total(self) -> int:
        return self.setup + self.solve

    def __str__(self) -> str:
        return f"{self.setup} + {self.solve} ({self.iterations})"


SUITE = {
    "poisson3d:64": Recorded(14, 7, 10),
    "poisson3d:128": Recorded(37, 18, 11),
    "poisson3d:256": Recorded(202, 98, 12),
    "poisson2d:2048": Recorded(53, 28, 12),
    "tets:110": Recorded(30, 16, 11),
    "graded:100": Recorded(34, 21, 15),
    "quadratic:52": Recorded(27, 34, 24),
    "rotated:1500": Recorded(38, 77, 44),
    "lognormal:160": Recorded(60, 44, 16),
    "spe10:85": Recorded(26, 20, 15),
    "berea:400": Recorded(152, 78, 13),
}
_STRETCH = 3.0


def poisson2d(n: int) -> System:
    return with_noise(laplacian(n, n))


def poisson3d(n: int) -> System:
    return with_noise(laplacian(n, n, n))


def tets(n: int) -> System:
    """Linear tetrahedra on a grid whose inner points are moved at random."""
    return _finite_elements(n, order=1)


def graded(n: int) -> System:
    """The same, with layers that get thinner towards one side."""
    return _finite_elements(n, order=1, stretch=_STRETCH)


def quadratic(n: int) -> System:
    return _finite_elements(n, order=2)


def rotated(n: int) -> System:
    """Bilinear elements, with an anisotropy of 1,000 at 30 degrees to the mesh."""
    ratio, c, s = 1e-3, np.cos(np.pi / 6), np.sin(np.pi / 6)
    xx, yy, xy = c * c + ratio * s * s, s * s + ratio * c * c, (1 - ratio) * c * s
    K, M, D = (sp.diags(v, [-1, 0, 1], (n, n)) for v in ([-1.0, 2, -1], [1 / 6, 4 / 6, 1 / 6], [-0.5, 0, 0.5]))
    return with_noise(xx * sp.kron(M, K) + yy * sp.kron(K, M) - 2 * xy * sp.kron(D, D))


def lognormal(n: int) -> System:
    """Flow through a layered random medium, with one well."""
    field = scipy.ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((n, n, n)), (0.7, 3, 3))
    k, well = np.exp(3 * field / field.std()), np.zeros((n, n, n))
    well[:, 0, 0] = k[:, 0, 0]
    G, transmissibilities = _fluxes([0.1 * k, k, k], [0.2, 1.0, 2.0])
    return with_noise(G.T @ sp.diags(transmissibilities) @ G + sp.diags(well.ravel()))


def reservoir(layers: int) -> tuple[Any, Any, Any, Any]:
    """Return the `_fluxes`, the wells and the source of SPE10's top layers, of 85.

    It has an injector in the middle and a producer in each corner.
    """
    data = published("spe10.npz")
    kx, kz = data["kx"][:layers], data["kz"][:layers]
    wells, source = np.zeros(kx.shape), np.zeros(kx.shape)
    wells[:, ::219, ::59], source[:, 110, 30] = kx[:, ::219, ::59] / 100, kx[:, 110, 30]
    return *_fluxes([kz, kx, kx], [2.0, 10.0, 20.0]), sp.diags(wells.ravel()), source.ravel()


def spe10(layers: int) -> System:
    G, transmissibilities, wells, source = reservoir(layers)
    return G.T @ sp.diags(transmissibilities) @ G + wells, source


def berea(n: int) -> System:
    """Diffusion through the largest cluster of pores in a cube of sandstone, of at most 400."""
    pore = _pores(n)
    inside, number, layer = pore.ravel(), np.cumsum(pore) - 1, np.nonzero(pore)[0]
    low, high = map(np.concatenate, zip(*(faces_of(pore.shape, axis) for axis in range(3)), strict=True))
    is_open = inside[low] & inside[high]
    G = differences(number[low[is_open]], number[high[is_open]], layer.size)
    return G.T @ G + sp.diags(2.0 * ((layer == 0) | (layer == n - 1))), 2.0 * (layer == 0)


def neighbours(points: int) -> System:
    """The Laplacian of random points in a cube, each joined to its 14 nearest, in reverse Cuthill-McKee order."""
    cloud = np.random.default_rng(0).random((points, 3))
    nearest = KDTree(cloud).query(cloud, k=14, workers=-1)[1].ravel()
    W = sp.csr_matrix((np.ones(nearest.size), nearest, 14 * np.arange(points + 1)))
    W = W + W.T
    order = reverse_cuthill_mckee(W, symmetric_mode=True)
    return with_noise((sp.diags(np.ravel(W.sum(1)) + 1e-4) - W)[order][:, order])


MODELS = neighbours, poisson2d, poisson3d, tets, graded, quadratic, rotated, lognormal, spe10, berea


def coordinates(name: str) -> Any:
    """Return the point of each row, or None for the problems of which this does not know them."""
    kind, size = name.split(":")
    if kind in ("tets", "graded", "quadratic"):
        basis = _basis(int(size), 2 if kind == "quadratic" else 1, _STRETCH if kind == "graded" else 1.0)
        return basis.doflocs.T[basis.complement_dofs(basis.get_dofs())]
    if kind == "berea":
        return np.argwhere(_pores(int(size)))
    dimensions = {"poisson2d": 2, "rotated": 2, "poisson3d": 3, "lognormal": 3}.get(kind)
    return np.argwhere(np.ones([int(size)] * dimensions)) if dimensions else None


def published(name: str, load: Callable[[str], Any] = np.load) -> Any:
    return load(str(Path(os.environ.get("PSBD_FIELDS", "."), name)))


def _pores(n: int) -> Any:
    labels, _ = scipy.ndimage.label(published("berea.npz")["pore"][:n, :n, :n])
    return labels == 1 + np.bincount(labels.ravel())[1:].argmax()


def with_noise(A: Any) -> System:
    return A, np.random.default_rng(0).standard_normal(A.shape[0])


def laplacian(*sizes: int) -> Any:
    return reduce(sp.kronsum, (sp.diags([-1.0, 2, -1], [-1, 0, 1], (n, n)) for n in sizes))


def faces_of(shape: tuple[int, ...], axis: int) -> tuple[Any, Any]:
    """Return the cells on the low and on the high side of each inner face."""
    cells = np.arange(np.prod(shape)).reshape(shape)
    return np.delete(cells, -1, axis).ravel(), np.delete(cells, 0, axis).ravel()


def differences(low: Any, high: Any, cells: int) -> Any:
    faces = np.arange(low.size)
    return sp.csr_matrix((np.repeat([-1.0, 1.0], low.size), (np.r_[faces, faces], np.r_[low, high])), (low.size, cells))


def _fluxes(permeabilities: Sequence[Any], spacings: Sequence[float]) -> tuple[Any, Any]:
    """Return the differences from the cells to the inner faces, and each face's transmissibility by harmonic means."""
    gradients, transmissibilities = [], []
    for axis, (field, spacing) in enumerate(zip(permeabilities, spacings, strict=True)):
        (low, high), k = faces_of(field.shape, axis), field.ravel()
        gradients.append(differences(low, high, k.size))
        transmissibilities.append(2 / (1 / k[low] + 1 / k[high]) / spacing**2)
    return sp.vstack(gradients).tocsr(), np.concatenate(transmissibilities)


def _finite_elements(n: int, order: int, stretch: float = 1.0) -> System:
    import skfem
    from skfem.models.poisson import laplace

    basis = _basis(n, order, stretch)
    return with_noise(skfem.condense(laplace.assemble(basis), D=basis.get_dofs(), expand=False))


def tetrahedra(n: int, stretch: float = 1.0) -> Any:
    import skfem

    grid = skfem.MeshTet.init_tensor(*[np.linspace(0, 1, n + 1)] * 3)
    points, inner = grid.p.copy(), grid.interior_nodes()
    points[:, inner] += 0.2 / n * np.random.default_rng(0).uniform(-1, 1, (3, inner.size))
    points[2] **= stretch
    return skfem.MeshTet(points, grid.t)


def _basis(n: int, order: int, stretch: float) -> Any:
    import skfem

    element = skfem.ElementTetP1() if order == 1 else skfem.ElementTetP2()
    return skfem.Basis(tetrahedra(n, stretch), element, intorder=order)
