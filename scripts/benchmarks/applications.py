"""Problems of flow, solids, waves and graphs, for `auto` and `lu`. suites.py makes them by name."""

from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp
from diffusion import Recorded, System, differences, faces_of, laplacian, published, reservoir, tetrahedra, with_noise

# Each with hypre's times, where they were recorded.
SUITE = {
    "stokes:64": None,
    "cavity:24": None,
    "oseen:24": None,
    "darcy:85": None,
    "bracket:1": Recorded(41, 159, 103),
    "upwind:128": Recorded(59, 128, 28),
    "graph:20": None,
}
HARD = "marmousi:10", "control:0", "rubber:13", "supg:400", "poisson3d:50"  # for a factorisation


def stokes(n: int) -> System:
    """A staggered grid with walls all round. One pressure is left out."""
    K = sp.block_diag([laplacian(*(n - (axis == other) for other in range(3))) for axis in range(3)])
    G = sp.vstack([differences(*faces_of((n, n, n), 2 - axis), n**3) for axis in range(3)]).tocsc()[:, 1:]
    return sp.bmat([[K, G], [G.T, None]]), np.r_[with_noise(K)[1], np.zeros(G.shape[1])]


def cavity(n: int, reynolds: float = 0.0) -> System:
    """Taylor-Hood tetrahedra, numbered node by node. The walls are rows of the identity, and the pressure is free."""
    import skfem

    def form(u: Any, p: Any, v: Any, q: Any, w: Any) -> Any:
        x, y = np.pi * w.x[:2]
        wind = np.array([np.sin(x) * np.cos(y), -np.cos(x) * np.sin(y), 0 * x])
        transport = reynolds * np.einsum("ij...,j...,i...->...", u.grad, wind, v)
        return np.einsum("ij...,ij...", u.grad, v.grad) + transport - np.trace(u.grad) * q - np.trace(v.grad) * p

    basis = skfem.Basis(tetrahedra(n), skfem.ElementVector(skfem.ElementTetP2()) * skfem.ElementTetP1(), intorder=3)
    free = np.ones(basis.N)
    free[np.intersect1d(basis.get_dofs().all(), basis.split_indices()[0])] = 0
    A = sp.diags(free) @ skfem.BilinearForm(form).assemble(basis) @ sp.diags(free) + sp.diags(1 - free)
    return A, free * skfem.LinearForm(lambda v, _, w: w.x[2] ** 2 * v[0]).assemble(basis)


def oseen(n: int) -> System:
    """The cavity with a recirculating wind."""
    return cavity(n, reynolds=100.0)


def darcy(layers: int) -> System:
    """SPE10 in mixed form, with a flux on each face and a pressure in each cell."""
    G, transmissibilities, wells, source = reservoir(layers)
    return sp.bmat([[sp.diags(1 / transmissibilities), G], [G.T, -wells]]), np.r_[np.zeros(G.shape[0]), -source]


def bracket(refinements: int) -> System:
    """A steel bracket that is clamped at one end, under its own weight. No coordinates come with the matrix."""
    import skfem
    from skfem.models.elasticity import lame_parameters, linear_elasticity

    mesh, is_clamped = _bracket_mesh(refinements)
    basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementTetP1()), intorder=1)
    A = linear_elasticity(*lame_parameters(2.1e11, 0.3)).assemble(basis)
    weight = skfem.LinearForm(lambda v, _: -7.7e4 * v[1]).assemble(basis)
    return skfem.condense(A, weight, D=basis.nodal_dofs[:, is_clamped].ravel(), expand=False)


def bracket_nodes(refinements: int) -> Any:
    """Return the points of the bracket's free nodes."""
    mesh, is_clamped = _bracket_mesh(refinements)
    return mesh.p.T[~is_clamped]


def _bracket_mesh(refinements: int) -> tuple[Any, Any]:
    import skfem

    data = published("bracket.npz")
    points, tets = (np.ascontiguousarray(data[name].T) for name in ("points", "tets"))
    mesh = skfem.MeshTet(points.astype(float), tets).refined(refinements)
    return mesh, mesh.p[2] < 0.01


def graph(scale: int) -> System:
    """The Laplacian of a power-law graph of 2^scale vertices with weights over four decades, plus 1e-4."""
    rng = np.random.default_rng(0)
    i = j = np.zeros(8 << scale, np.int64)
    for _ in range(scale):
        u = rng.random(i.size)
        i, j = 2 * i + (u > 0.76), 2 * j + (((u > 0.57) & (u <= 0.76)) | (u > 0.95))
    W = sp.csr_matrix((10 ** rng.uniform(-2, 2, i.size), (i, j)), (1 << scale,) * 2)
    W = W + W.T
    return with_noise(sp.diags(np.ravel(W.sum(1)) + 1e-4) - W)


def rubber(n: int) -> System:
    """Quadratic tetrahedra with a Poisson's ratio of 0.499, clamped at one side, under their own weight."""
    import skfem
    from skfem.models.elasticity import lame_parameters, linear_elasticity

    basis = skfem.Basis(tetrahedra(n), skfem.ElementVector(skfem.ElementTetP2()), intorder=2)
    A = linear_elasticity(*lame_parameters(1.0, 0.499)).assemble(basis)
    weight = skfem.LinearForm(lambda v, _: -v[2]).assemble(basis)
    return skfem.condense(A, weight, D=basis.get_dofs(lambda x: x[0] == 0), expand=False)


def marmousi(hertz: int) -> System:
    """Helmholtz's equation in the Marmousi model, with a sponge on three sides and a point source."""
    velocity = 1000 * published("marmousi.npz")["vp"].astype(float)
    x, z = np.indices(velocity.shape)
    sponge = (np.maximum(0, 40 - np.minimum(np.minimum(x, x.max() - x), z.max() - z)) / 40) ** 2
    shift = (2 * np.pi * hertz * 7.5 / velocity) ** 2 * (1 + 1j * sponge)
    return laplacian(*velocity.shape[::-1]) - sp.diags(shift.ravel()), ((x == 800) & (z == 4)).ravel().astype(complex)


def control(_: int) -> System:
    """The KKT system of the quadratic programme CONT-300, at a barrier weight of 1e-4."""
    data = published("CONT-300.mat", scipy.io.loadmat)
    is_equality = (data["l"] == data["u"]).ravel()
    H, E = data["P"] + 1e-4 * sp.eye(data["P"].shape[0]), data["A"].tocsr()[is_equality]
    return sp.bmat([[H, E.T], [E, None]]), np.r_[-data["q"].ravel(), data["l"].ravel()[is_equality]]


MODELS = stokes, cavity, oseen, darcy, bracket, graph, rubber, marmousi, control
