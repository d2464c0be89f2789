"""What a preconditioner is, before and after its set-up."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, TypeAlias

import numpy as np

from psbd.backend import Phase
from psbd.fusion import Chain, LinearMap, Value
from psbd.matrices.blocks import Blocks
from psbd.matrices.matrix import Matrix
from psbd.matrices.matvec import ArrayProducts
from psbd.matrices.operators import Linear, LinearOperator
from psbd.matrices.traits import Traits
from psbd.precond.amg import Cycle, Hierarchy
from psbd.utils import checks
from psbd.utils.copying import Distributed
from psbd.utils.dtypes import DType
from psbd.vectors.vector import Vector

Refresh: TypeAlias = Callable[[], LinearMap]  # builds a preconditioner from a matrix's present values. Collective


@dataclass(frozen=True)
class Preconditioner(ABC):
    """The options of a preconditioner."""

    name: ClassVar[str]
    is_light: ClassVar[bool] = False  # whether it holds at most a vector, so that a small matrix may keep it

    @abstractmethod
    def analyse(self, A: Blocks, definite: bool) -> Refresh:
        """Do what depends on the pattern alone. With `definite`, a Hermitian matrix must get a definite result.

        Collective.
        """

    def entries(self, nonzeros: int) -> float:
        """Return about how many entries it stores for this many of the matrix. `auto` plans its memory by it."""
        return 0

    def set_up(self, A: Matrix, definite: bool | None = None) -> "Inverse":
        """Build it for a matrix. By default it is `definite` if the matrix looks Hermitian and definite. Collective."""
        comm = checks.instance(A, Matrix, "A").ctx.comm
        with comm.collective_errors():
            A.blocks.require_square("a preconditioner")
        comm.same((self, definite), "the preconditioner")
        with A.ctx.backend.phase(Phase.SET_UP):
            definite = Traits.of(A).may_be_definite if definite is None else bool(definite)
            return Inverse(self.name, A.blocks, self.analyse(A.blocks, definite), definite)


@dataclass(frozen=True)
class Identity(Preconditioner):
    """No preconditioning."""

    name = "none"
    is_light = True

    def analyse(self, A: Blocks, definite: bool) -> Refresh:
        return Chain


class Inverse(ArrayProducts, Distributed):
    """A preconditioner that is set up. It follows its matrix's values. `M @ r` applies it, which is collective."""

    __array_ufunc__ = None

    def __init__(self, name: str, source: Blocks | LinearOperator, refresh: Refresh, definite: bool = False) -> None:
        self.name, self.desc, self.is_definite = name, source.row_desc, definite
        self.row_desc = self.col_desc = self.desc
        self.shape = self.desc.size, self.desc.size
        self.dtype: DType = source.dtype
        self._source, self._refresh, self.version = source, refresh, -1
        self.stage()

    @classmethod
    def given(cls, M: Linear) -> "Inverse":
        """Return the preconditioner that multiplies by a user's matrix or operator."""
        source = M.blocks if isinstance(M, Matrix) else M
        return cls("matrix" if isinstance(M, Matrix) else "function", source, partial(Multiplication, source))

    def stage(self) -> LinearMap:
        """Return what applies it. New values give another object, unless they fit this one's arrays. Collective."""
        if self.version != self._source.version:
            with self.desc.ctx.backend.phase(Phase.SET_UP):
                self._stage, self._routines = self._refresh(), self.desc.ctx.new_routines()
            self.version = self._source.version
        return self._stage

    @cached_property
    def H(self) -> "Inverse":
        """The conjugate transpose. Collective."""
        return Inverse(self.name, self._source, lambda: self.stage().adjoint(), self.is_definite)

    @property
    def hierarchy(self) -> Hierarchy | None:
        """The levels of multigrid, as of its latest use. Not collective."""
        return self._stage.hierarchy if isinstance(self._stage, Cycle) else None

    def __matmul__(self, r: Vector) -> Vector:
        self.desc.require_equal(checks.instance(r, Vector, "r").desc, "r", "the preconditioner's rows")
        stage, given = self.stage(), r.local.astype(np.promote_types(self.dtype, r.dtype), copy=False)
        out = self.desc.ctx.backend.xp.empty_like(given)
        # A stage may work in single precision, for which a solver's vectors are of the right size.
        exponent = 0 if isinstance(stage, Multiplication) else math.frexp(r.norm(math.inf))[1]
        scale = 2.0 ** max(-1000, min(exponent, 1000)) if abs(exponent) > 20 and given.dtype.char in "dD" else 1
        self.desc.ctx.comm.checkpoint()
        self._routines.run(stage.record, given if scale == 1 else given / scale, out)
        if scale != 1:
            out *= scale
        return Vector(out, self.desc)

    def __str__(self) -> str:
        return str(self.hierarchy or repr(self))

    def __repr__(self) -> str:
        return f"<psbd.Inverse: {self.name}, {self.desc.size} rows on {self.desc.ctx.device}>"


class Multiplication(LinearMap):
    """The product with a distributed matrix or a user's operator."""

    def __init__(self, A: Blocks | LinearOperator) -> None:
        self._A = A

    def applied_to(self, r: Value) -> Value:
        out = self.temporary(r, self._A.row_desc.local_size, self._A.dtype)
        self._A.record(self.stored(r), out)
        return out

    def adjoint(self) -> LinearMap:
        return Multiplication(Matrix(self._A).H.blocks if isinstance(self._A, Blocks) else self._A.H)
