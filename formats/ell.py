"""ELLPACK."""

from typing import Any

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.kernel import Twin
from psbd.formats.base import Format
from psbd.formats.csr import CSR
from psbd.formats.raw import RawArrays
from psbd.formats.runs import round_up, runs_and_places, spread
from psbd.formats.scan import offsets_of
from psbd.fusion import Rows, Source, sharers_of
from psbd.utils.dtypes import DType

_KERNEL = Twin("psbd.formats.kernels.ell", "ell_rows")


class ELL(Format):
    """ELLPACK, for rows of one length.

    Every row padded to the longest. Entry `slot` of row i lies at `slot * pitch + i`; padding has column -1.
    """

    name = "ell"

    def __init__(self, csr: CSR) -> None:
        super().__init__(csr)
        self.width, self.pitch = csr.longest_row, round_up(self.shape[0], 32)
        size = self.width * self.pitch
        self._require(size, index_bytes=4)
        rows, slots = csr.rows_and_slots()
        places = slots * self.pitch + rows
        self.columns = spread(self.backend, csr.columns, places, size, padding=-1)
        self.values = spread(self.backend, csr.values, places, size)

    @classmethod
    def allocation(cls, csr: CSR) -> int:
        return csr.longest_row * round_up(csr.shape[0], 32)

    def as_csr(self, dtype: DType | None = None) -> CSR:
        return CSR.from_layout(self, dtype)

    def pattern(self) -> tuple[Any, ...]:
        return (self.columns,)

    def layout(self) -> tuple[Array, Array, Array]:
        places = self.backend.xp.flatnonzero(self.columns >= 0)
        return places % max(1, self.pitch), self.columns[places], places

    def rows(self, x: Source, dtype: DType) -> Rows:
        return Rows(
            _KERNEL,
            (self.width, self.pitch, self.columns, self.values),
            x,
            self.shape[0],
            dtype,
            sharers=sharers_of(x, dtype),
        )

    def write_arrays(self, base: int) -> dict[str, Any]:
        shape, height = (self.width, self.pitch), self.shape[0]
        columns, values = (array.reshape(shape)[:, :height].T for array in (self.columns, self.values))
        lengths = (columns >= 0).sum(axis=1, dtype=np.int32)
        return {"row_lengths": lengths, "columns": columns + base, "values": values.copy(order="F")}

    @classmethod
    def read_arrays(cls, raw: RawArrays) -> tuple[Array, Array, Array]:
        values = raw.array("values", raw.shape[0], None)
        rows, slots = runs_and_places(raw.backend, offsets_of(raw.backend, raw.row_lengths(values.shape[1])))
        return rows, raw.indices("columns", *values.shape)[rows, slots], values[rows, slots]
