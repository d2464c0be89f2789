"""A full matrix."""

from typing import Any

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.kernel import Grid, Twin
from psbd.formats.base import Format
from psbd.formats.csr import CSR
from psbd.formats.raw import RawArrays
from psbd.formats.runs import bits_at, round_up, set_bits, spread
from psbd.fusion import Rows, Source
from psbd.utils.dtypes import DType

_KERNEL = Twin("psbd.formats.kernels.dense", "dense_rows")
_LANES = 8  # GPU threads that share a row


class Dense(Format):
    """A full matrix, which stores its zeros too.

    Columns one after another: entry (i, j) lies at `j * pitch + i`. A bit for each remembers the sparse pattern.

    Products go through BLAS, which is cuBLAS on a GPU. Inside a solver, and for mixed types, they use a kernel of
    ours, since CuPy's cuBLAS calls cannot be captured in a graph.
    """

    name = "dense"

    def __init__(self, csr: CSR) -> None:
        super().__init__(csr)
        backend, size = self.backend, self.allocation(csr)
        self._require(size, index_bytes=1)
        self.pitch = round_up(self.shape[0], 32)
        rows, columns, _ = csr.layout()
        places = columns.astype(np.int64) * self.pitch + rows
        self.bits = bits_at(backend, places, size)
        self.values = spread(backend, csr.values, places, size)

    @classmethod
    def allocation(cls, csr: CSR) -> int:
        return round_up(csr.shape[0], 32) * csr.shape[1]

    def as_csr(self, dtype: DType | None = None) -> CSR:
        return CSR.from_layout(self, dtype)

    def pattern(self) -> tuple[Any, ...]:
        return (self.bits,)

    def layout(self) -> tuple[Array, Array, Array]:
        places = set_bits(self.backend, self.bits)
        return places % max(1, self.pitch), places // max(1, self.pitch), places

    def rows(self, x: Source, dtype: DType) -> Rows:
        arguments = self.shape[1], self.pitch, self.values, _LANES
        return Rows(_KERNEL, arguments, x, self.shape[0], dtype, Grid(_LANES * self.shape[0]))

    def write_arrays(self, base: int) -> dict[str, Any]:
        pattern = spread(self.backend, self.backend.xp.ones(self.nnz, bool), self.layout()[2], self.values.size)
        return {"values": self._as_matrix(self.values).copy(order="F"), "pattern": self._as_matrix(pattern)}

    @classmethod
    def read_arrays(cls, raw: RawArrays) -> tuple[Array, Array, Array]:
        values = raw.array("values", *raw.shape)
        rows, columns = ((raw.array("pattern", *raw.shape) != 0) | (values != 0)).nonzero()
        return rows, columns, values[rows, columns]

    def _as_matrix(self, array: Array) -> Array:
        return array.reshape(self.shape[1], self.pitch).T[: self.shape[0]]

    def _multiply(self, x: Array, out: Array, alpha: Any, beta: Any) -> None:
        if not self._by_blas("N", x, out, alpha, beta):
            super()._multiply(x, out, alpha, beta)

    def _multiply_transposed(self, transpose: str, x: Array, out: Array, alpha: Any, beta: Any) -> None:
        if not self._by_blas(transpose, x, out, alpha, beta):
            super()._multiply_transposed(transpose, x, out, alpha, beta)

    def _by_blas(self, transpose: str, x: Array, out: Array, alpha: Any, beta: Any) -> bool:
        """Multiply and return true, unless the types are mixed or an array is empty."""
        if not (x.dtype == out.dtype == self.dtype and x.size and out.size):
            return False
        x, result = (self.backend.xp.asfortranarray(array.reshape(array.shape[0], -1)) for array in (x, out))
        self.backend.gemm(transpose, alpha, self._as_matrix(self.values), x, beta or 0, result)
        if not out.flags.f_contiguous:
            out[:] = result
        return True
