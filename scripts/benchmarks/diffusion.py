"""The suite of diffusion problems that multigrid is measured on. The meshes need scikit-fem.

A name is a function here and its size, as in `tets:110`. Two problems need published data, in the folder that
PSBD_FIELDS names; docs/benchmarks.md says what and from where.

    python scripts/benchmarks/diffusion.py FOLDER [NAME ...]

saves problems side by side, by default the whole suite. If PSBD_PROBLEMS names that folder, the benchmarks load them.
"""

import os
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import scipy.ndimage
import scipy.sparse as sp

import psbd

System: TypeAlias = tuple[Any, Any]  # SciPy's matrix and NumPy's right-hand side

# Each with the milliseconds of hypre's set-up and solve, as recorded on an H200.
SUITE = {
    "poisson3d:64": (14, 7),
    "poisson3d:128": (37, 18),
    "poisson3d:256": (202, 98),
    "poisson2d:2048": (53, 28),
    "tets:110": (30, 16),
    "graded:100": (34, 21),
    "quadratic:52": (27, 34),
    "rotated:1500": (38, 77),
    "lognormal:160": (60, 44),
    "spe10:85": (26, 20),
    "berea:400": (152, 78),
}
_STRETCH = 3.0


def poisson2d(n: int) -> System:
    return _with_noise(_laplacian(n, dimensions=2))


def poisson3d(n: int) -> System:
    return _with_noise(_laplacian(n, dimensions=3))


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
    return _with_noise(xx * sp.kron(M, K) + yy * sp.kron(K, M) - 2 * xy * sp.kron(D, D))


def lognormal(n: int) -> System:
    """Flow through a layered random medium, with one well."""
    field = scipy.ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((n, n, n)), (0.7, 3, 3))
    k, well = np.exp(3 * field / field.std()), np.zeros((n, n, n))
    well[:, 0, 0] = k[:, 0, 0]
    return _with_noise(_finite_volumes([0.1 * k, k, k], [0.2, 1.0, 2.0]) + sp.diags(well.ravel()))


def spe10(layers: int) -> System:
    """The pressure in the top layers of SPE10, of 85, with an injector in the middle and a producer in each corner."""
    data = _field("spe10.npz")
    kx, kz = data["kx"][:layers], data["kz"][:layers]
    wells, source = np.zeros(kx.shape), np.zeros(kx.shape)
    wells[:, ::219, ::59], source[:, 110, 30] = kx[:, ::219, ::59] / 100, kx[:, 110, 30]
    return _finite_volumes([kz, kx, kx], [2.0, 10.0, 20.0]) + sp.diags(wells.ravel()), source.ravel()


def berea(n: int) -> System:
    """Diffusion through the largest cluster of pores in a cube of sandstone, of at most 400."""
    pore = _pores(n)
    inside, number, layer = pore.ravel(), np.cumsum(pore) - 1, np.nonzero(pore)[0]
    low, high = map(np.concatenate, zip(*(_faces(pore.shape, axis) for axis in range(3)), strict=True))
    is_open = inside[low] & inside[high]
    G = _differences(number[low[is_open]], number[high[is_open]], layer.size)
    return G.T @ G + sp.diags(2.0 * ((layer == 0) | (layer == n - 1))), 2.0 * (layer == 0)


_PROBLEMS = {
    function.__name__: function
    for function in (poisson2d, poisson3d, tets, graded, quadratic, rotated, lognormal, spe10, berea)
}


def problem(name: str, ctx: psbd.Context) -> tuple[psbd.Matrix, psbd.Vector]:
    """Return a problem in blocks of rows. Raise FileNotFoundError on all ranks if its data is missing. Collective."""
    S = b = None
    with ctx.comm.collective_errors():
        if ctx.rank == 0:
            saved = Path(os.environ.get("PSBD_PROBLEMS", "."), f"{name}.npz")
            S, b = (sp.load_npz(saved), np.load(saved.with_suffix(".npy"))) if saved.exists() else generated(name)
    A = psbd.Matrix.from_global(S, ctx)
    return A, psbd.Vector.from_global(b, A.row_desc)


def generated(name: str) -> System:
    kind, size = name.split(":")
    A, b = _PROBLEMS[kind](int(size))
    A = sp.csr_matrix(A)
    A.sum_duplicates()
    A.eliminate_zeros()
    return A, b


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


def _save(folder: Path, name: str) -> None:
    try:
        A, b = generated(name)
    except FileNotFoundError as error:
        print(f"{name} is left out: {error}")
        return
    np.save(folder / f"{name}.npy", b)
    sp.save_npz(folder / f"{name}.npz", A, compressed=False)


def _field(name: str) -> Any:
    return np.load(Path(os.environ.get("PSBD_FIELDS", "."), name))


def _pores(n: int) -> Any:
    labels, _ = scipy.ndimage.label(_field("berea.npz")["pore"][:n, :n, :n])
    return labels == 1 + np.bincount(labels.ravel())[1:].argmax()


def _with_noise(A: Any) -> System:
    return A, np.random.default_rng(0).standard_normal(A.shape[0])


def _laplacian(n: int, dimensions: int) -> Any:
    A = line = sp.diags([-1.0, 2, -1], [-1, 0, 1], (n, n))
    for _ in range(dimensions - 1):
        A = sp.kronsum(A, line)
    return A


def _faces(shape: tuple[int, ...], axis: int) -> tuple[Any, Any]:
    """Return the cells on the low and on the high side of each inner face."""
    cells = np.arange(np.prod(shape)).reshape(shape)
    return np.delete(cells, -1, axis).ravel(), np.delete(cells, 0, axis).ravel()


def _differences(low: Any, high: Any, cells: int) -> Any:
    faces = np.arange(low.size)
    return sp.csr_matrix((np.repeat([-1.0, 1.0], low.size), (np.r_[faces, faces], np.r_[low, high])), (low.size, cells))


def _finite_volumes(permeabilities: Sequence[Any], spacings: Sequence[float]) -> Any:
    """Two-point fluxes with harmonic means, and no flow through the boundary."""
    terms = []
    for axis, (field, spacing) in enumerate(zip(permeabilities, spacings, strict=True)):
        (low, high), k = _faces(field.shape, axis), field.ravel()
        G = _differences(low, high, k.size)
        terms.append(G.T @ sp.diags(2 / (1 / k[low] + 1 / k[high]) / spacing**2) @ G)
    return sum(terms)


def _finite_elements(n: int, order: int, stretch: float = 1.0) -> System:
    import skfem
    from skfem.models.poisson import laplace

    basis = _basis(n, order, stretch)
    return _with_noise(skfem.condense(laplace.assemble(basis), D=basis.get_dofs(), expand=False))


def _basis(n: int, order: int, stretch: float) -> Any:
    import skfem

    grid = skfem.MeshTet.init_tensor(*[np.linspace(0, 1, n + 1)] * 3)
    points, inner = grid.p.copy(), grid.interior_nodes()
    points[:, inner] += 0.2 / n * np.random.default_rng(0).uniform(-1, 1, (3, inner.size))
    points[2] **= stretch
    element = skfem.ElementTetP1() if order == 1 else skfem.ElementTetP2()
    return skfem.Basis(skfem.MeshTet(points, grid.t), element, intorder=order)


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(_save, Path(sys.argv[1])), sys.argv[2:] or SUITE))
