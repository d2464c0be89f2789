"""Reads what a PETSc program has declared beside a matrix's entries: null spaces, nodes, coordinates and fields."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from petsc4py import PETSc

from psbd.matrices.matrix import Matrix
from psbd.petsc.vectors import destroyed_after, entries
from psbd.precond.amg import rigid_body_modes
from psbd.precond.fieldsplit.fields import MOST_FIELDS
from psbd.vectors.multivector import MultiVector

_LARGEST_BLOCK = 32  # that multigrid takes


class Nodes(NamedTuple):
    """What multigrid can use. The arrays are this rank's, on the host."""

    block_size: int = 1
    modes: NDArray[Any] | None = None  # the near null space, in columns
    points: NDArray[Any] | None = None  # a row for each node

    @classmethod
    def of(cls, mat: Any, dm: Any = None) -> "Nodes":
        size = 1 if mat.getType() == "nest" else mat.getBlockSize()
        size = size if size <= _LARGEST_BLOCK else 1
        modes = basis_of(mat.getNearNullSpace(), mat.getLocalSize()[0])
        return cls(size, modes, _points(dm, mat) if dm and modes is None else None)

    def declare(self, A: Matrix) -> None:
        """Collective."""
        vectors = None
        if self.modes is not None:
            vectors = MultiVector.from_local(self.modes, A.row_desc)
        elif self.points is not None:
            vectors = rigid_body_modes(self.points, A.row_desc)
        if vectors is not None or self.block_size > 1:
            A.set_near_nullspace(vectors, self.block_size)

    def __str__(self) -> str:
        modes = 0 if self.modes is None else self.modes.shape[1]
        return f"block size {self.block_size}, {modes} near-null vectors" + (
            "" if self.points is None else ", the DM's coordinates"
        )


class Fields(NamedTuple):
    """A division of the rows."""

    numbers: NDArray[np.int64]  # for each of this rank's rows
    nodes: tuple[Nodes, ...]  # for each field

    @classmethod
    def of_sets(cls, mat: Any, sets: list[Any], blocks: list[Any] | None = None) -> "Fields":
        """Return the fields of index sets, and of their diagonal blocks if it has any.

        As in PETSc, the rows that no set lists are one more field, and a set may carry a near null space.
        """
        first, end = mat.getOwnershipRange()
        pairs = [pair for pair in zip(sets, blocks or [None] * len(sets), strict=True) if pair[0].getSize()]
        numbers, nodes = np.full(end - first, len(pairs)), []
        for field, (rows, block) in enumerate(pairs):
            positions = rows.getIndices() - first
            numbers[positions] = field
            own = Nodes.of(block) if block else Nodes(rows.getBlockSize())
            if (modes := basis_of(rows.query("nearnullspace"), positions.size)) is not None:
                own = own._replace(modes=modes)
            nodes.append(own if own.modes is None else own._replace(modes=own.modes[np.argsort(positions)]))
        is_complete = sum(rows.getSize() for rows in sets) >= mat.getSize()[0]
        return cls(numbers, tuple(nodes) if is_complete else (*nodes, Nodes()))

    @classmethod
    def of_nest(cls, mat: Any) -> "Fields | None":
        if mat.getType() != "nest" or not 2 <= mat.getNestSize()[0] <= MOST_FIELDS:
            return None
        sets = mat.getNestISs()[0]
        return cls.of_sets(mat, sets, [mat.getNestSubMatrix(k, k) for k in range(len(sets))])

    @classmethod
    def of_dm(cls, mat: Any, dm: Any) -> "Fields | None":
        if not dm or dm.getType() not in ("da", "stag", "plex", "composite"):
            return None
        _, sets, parts = dm.createFieldDecomposition()
        with destroyed_after(*sets, *filter(None, parts)):
            return cls.of_sets(mat, sets) if len(sets) > 1 else None

    @classmethod
    def of_components(cls, mat: Any) -> "Fields | None":
        """Return a field for each unknown of a node."""
        size = mat.getBlockSize()
        return cls(np.arange(*mat.getOwnershipRange()) % size, (Nodes(),) * size) if size > 1 else None


def sets_of_fieldsplit(pc: Any) -> list[Any]:
    """Return the index sets that a PC of type fieldsplit was given, without setting it up. That changes its form."""
    pc.setFieldSplitType(PETSc.PC.CompositeType.ADDITIVE)  # the Schur form tells its splits only after a set-up
    start = len(f"{pc.getOptionsPrefix() or ''}fieldsplit_")
    sets = [pc.getFieldSplitSubIS(ksp.getOptionsPrefix()[start:-1]) for ksp in pc.getFieldSplitSubKSP()]
    return sets if all(sets) else []


def basis_of(nullspace: Any, height: int) -> NDArray[Any] | None:
    """Return this rank's rows of the vectors of a `NullSpace`, in columns, or None if it has none."""
    if not nullspace:
        return None
    columns = [np.ones(height, PETSc.ScalarType)] if nullspace.hasConstant() else []
    columns += [entries(vec) for vec in nullspace.getVecs()]
    return np.stack(columns, axis=1) if columns else None


def declare_nullspace(mat: Any, A: Matrix) -> None:
    """Give A the null spaces of `mat`, or none. Collective."""
    desc = A.row_desc
    right, left = (basis_of(space, desc.local_size) for space in (mat.getNullSpace(), mat.getTransposeNullSpace()))
    if right is None:
        A.set_nullspace([])
    else:
        A.set_nullspace(
            MultiVector.from_local(right, desc), None if left is None else MultiVector.from_local(left, desc)
        )


def identity_of(*spaces: Any) -> Hashable:
    """A `Mat`'s state does not tell when it is given another `NullSpace`."""
    return tuple(space.id if space else None for space in spaces)


def _points(dm: Any, mat: Any) -> NDArray[Any] | None:
    """Return the coordinates if each point has an unknown for each direction, as a displacement does. Collective."""
    size = mat.getBlockSize()
    if size not in (2, 3) or dm.getType() not in ("da", "plex") or dm.getCoordinateDim() != size:
        return None
    coordinates = dm.getCoordinates()
    if not (coordinates and np.array_equal(coordinates.getOwnershipRanges(), mat.getOwnershipRanges())):
        return None
    return entries(coordinates).real.reshape(-1, size)
