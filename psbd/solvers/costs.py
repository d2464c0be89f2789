"""The time that a candidate is expected to take. It follows from sizes alone, so every run makes the same choices.

The figures are rough means over meshes in two and three dimensions, on one core and on a data-centre GPU. Only their
ratios count, and those are right within a few times.
"""

import math
from typing import NamedTuple

from psbd.krylov import CGS, BiCG, BiCGSTAB, BiCGSTABL
from psbd.krylov.gmres import Restarted
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.precond import Preconditioner, Schwarz
from psbd.solvers.candidates import STRONG_ILUT, Candidate, options_of
from psbd.solvers.structure import Kind


class _Work(NamedTuple):
    """What a preconditioner takes, in products with the matrix."""

    cpu_set_up: float
    gpu_set_up: float
    application: float
    strength: int  # one that has more should converge wherever this one does
    triangles: float = 0.0  # how many times as long as ILU(0)'s its chains of dependent rows are


SUITED = 4  # the strength of a preconditioner on the kind of matrix that it was made for
EXACT = SUITED + 1
_WORK = {
    "jacobi": _Work(5, 20, 0.3, strength=0),
    "ilu": _Work(30, 300, 2, strength=1, triangles=1),
    "amg": _Work(70, 300, 5, strength=1),
    "fieldsplit": _Work(120, 500, 6, strength=1),
    "ilut": _Work(400, 10_000, 8, strength=2, triangles=3),
    "strong ilut": _Work(4000, 100_000, 30, strength=3, triangles=10),
    "lu": _Work(100, 1000, 50, strength=EXACT, triangles=2),
}
_LIKE = {"none": "jacobi", "l1-jacobi": "jacobi", "ic": "ilu"}
_MADE_FOR = {(Kind.ELLIPTIC, "amg"), (Kind.GRAPH, "amg"), (Kind.SADDLE, "fieldsplit")}
# Iterations by strength. Hubs bring all vertices near, so only the weights can make Jacobi slow.
_ON_GRAPHS = {0: 50, SUITED: 15}
_PRODUCT = {"cpu": (2e-6, 1e-9), "cuda": (4e-6, 4e-12)}  # seconds for each product, and for each entry
_HOST_SET_UP = 5e-3  # seconds, of the many small steps of a hierarchy or a factorisation
_GPU_LEVEL = 3e-6  # seconds, that a row of a triangular solve waits for the one before
_ANALYSIS = 4e-6, 1.5e-7  # seconds for each row and each entry, that one host takes to order a matrix for lu
_OPERATIONS = {"cpu": 3e10, "cuda": 3e12}  # in a second, of lu on one device
_USUAL_ROW = 10  # entries, of an operator that has none


class Cost(NamedTuple):
    set_up: float  # seconds
    iteration: float  # seconds
    iterations: float
    strength: int

    @property
    def total(self) -> float:
        return self.set_up + self.iterations * self.iteration


def is_optimal(candidate: Candidate) -> bool:
    """Whether its iterations should not grow with the mesh."""
    M = _options(candidate)
    return isinstance(M, Preconditioner) and M.is_optimal


def cost_of(candidate: Candidate, A: Operator, kind: Kind | None = None, separator: float | None = None) -> Cost:
    """`kind` is what A has been taken for, if `auto` chooses the preconditioner.

    Without the size of a `separator` of A's graph, that of a mesh in two dimensions is taken, which is low for most.
    A sound method takes up to about √n iterations on a mesh, and may show little progress in the first ones.
    """
    (method, _), M, rows, is_on_gpu = candidate, _options(candidate), A.shape[0], A.ctx.device == "cuda"
    entries = A.nnz if isinstance(A, Matrix) else _USUAL_ROW * rows
    name = "strong ilut" if M == STRONG_ILUT else _LIKE.get(M.name, M.name)
    work, (latency, per_entry) = _WORK.get(name, _WORK["amg"]), _PRODUCT[A.ctx.device]
    product = latency + per_entry * entries / A.ctx.size

    set_up = product * (work.gpu_set_up if is_on_gpu else work.cpu_set_up) + (_HOST_SET_UP if work.strength else 0)
    application = product * work.application + is_on_gpu * work.triangles * _GPU_LEVEL * (rows / A.ctx.size) ** 0.4
    vectors = method.restart if isinstance(method, Restarted) else 7
    iteration = product + application + per_entry * vectors * rows / A.ctx.size
    if type(method) in (BiCG, BiCGSTAB, BiCGSTABL, CGS):
        iteration *= 2
    if name == "lu":
        separator = math.sqrt(entries / 5) if separator is None else separator
        operations = min(10 * separator**3, rows**3 / 3) * (4 if A.dtype.kind == "c" else 1)
        set_up += _ANALYSIS[0] * rows + _ANALYSIS[1] * entries + operations / _OPERATIONS[A.ctx.device]
        return Cost(set_up, iteration, 2, work.strength)
    strength = SUITED if (kind, name) in _MADE_FOR else work.strength
    iterations = 60 if isinstance(M, Preconditioner) and M.is_optimal else 100 + math.sqrt(rows)
    if kind is Kind.GRAPH:
        iterations = _ON_GRAPHS.get(strength, iterations)
    return Cost(set_up, iteration, iterations, strength)


def _options(candidate: Candidate) -> Preconditioner | Operator:
    M = options_of(candidate.preconditioner)
    return M.solver if isinstance(M, Schwarz) and not M.solver.is_optimal else M
