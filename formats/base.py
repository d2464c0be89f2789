"""What every storage format provides."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from psbd.backend import Array, Backend, DType
from psbd.formats.operator import Operator
from psbd.fusion import Buffer, Rows, Value


class Format(Operator):
    """A sparse matrix on one device, with 32-bit column indices. It never changes once it is built."""

    name: ClassVar[str]

    def __init__(self, backend: Backend, shape: tuple[int, int], dtype: DType, nnz: int) -> None:
        super().__init__(backend, shape, dtype)
        self.nnz = nnz

    @classmethod
    @abstractmethod
    def from_csr(cls, csr: Any) -> Self:
        """Convert a `CSR` matrix, on its device."""

    @abstractmethod
    def triplets(self) -> tuple[Array, Array, Array]:
        """Return the rows, columns and values of the stored entries, zeros included, in any order."""

    @abstractmethod
    def rows(self, x: Buffer | None, dtype: DType) -> Rows:
        """Return the vector A x, or without `x` the diagonal, summed in `dtype`."""

    def product(self, x: Buffer, out: Buffer, alpha: Value | None) -> Value:
        """Return the vector alpha A x, on its way to `out`."""
        product = self.rows(x, np.result_type(self.dtype, x.dtype, out.dtype))
        return product if alpha is None else alpha * product

    def record(self, x: Buffer, out: Buffer, alpha: Value | None = None, plus: Value | None = None) -> None:
        product = self.product(x, out, alpha)
        out[:] = product if plus is None else product + plus

    def diagonal(self) -> Array:
        """Return entry (i, i) of every row i, and zero where none is stored."""
        out = self.backend.xp.empty(self.shape[0], self.dtype)
        self._routines.run(self._record_diagonal, out)
        return out

    def _record_diagonal(self, out: Buffer) -> None:
        out[:] = self.rows(None, self.dtype)
