"""What `auto` means for the method and the preconditioner."""

from collections.abc import Callable

import numpy as np

from psbd.backend import Array
from psbd.errors import InputError
from psbd.fusion import Value
from psbd.krylov import CG, GMRES, BiCGSTAB, Method
from psbd.matrix import Matrix
from psbd.precond import Identity, Jacobi, Preconditioner
from psbd.vector import Vector


def set_up_preconditioner(A: Matrix, chosen: Preconditioner | None) -> tuple[Preconditioner, Callable[[Value], Value]]:
    """Set up the user's choice, or else Jacobi wherever the diagonal allows it. Collective."""
    if chosen is None:
        try:
            return Jacobi(), Jacobi().set_up(A)
        except InputError:
            chosen = Identity()
    return chosen, chosen.set_up(A)


def methods_for(A: Matrix, chosen: Method | None) -> list[Method]:
    """Return the user's choice, or else the methods to try in turn. Collective."""
    if chosen is not None:
        return [chosen]
    general = [GMRES(), BiCGSTAB()]
    return [CG(), *general] if _may_be_definite(A) else general


def _may_be_definite(A: Matrix) -> bool:
    """Whether the diagonal has one sign, and u* A v equals (A u)* v for two scrambled vectors."""
    diagonal = A.diagonal().local
    if all(A.ctx.comm.sum(int(wrong.sum())) for wrong in (diagonal.real <= 0, diagonal.real >= 0)):
        return False
    # Scaled to a unit diagonal, so that large rows do not hide the asymmetry of small ones.
    weights = 1 / np.sqrt(abs(diagonal).astype(np.float64))
    u, v = (Vector(weights * _scrambled(A, seed), A.row_desc) for seed in (1, 2))
    Au, Av = A @ u, A @ v
    tolerance = 1e-10 + 10 * float(np.finfo(A.dtype).eps)
    return abs(u.dot(Av) - Au.dot(v)) <= tolerance * Vector(weights * Av.local, A.row_desc).norm()


def _scrambled(A: Matrix, seed: int) -> Array:
    """Return numbers in [-1, 1) that look random but depend on the global index alone, not on the partition."""
    indices = A.row_desc.map.owned_on_device()
    return np.sin(indices * 12.9898 + seed) * 43758.5453 % 2 - 1
