"""ELLPACK for the regular part of a matrix, and coordinates for the rest."""

from typing import Any, Self

from psbd.backend import Array
from psbd.formats.adaptive import AdaptiveCSR
from psbd.formats.base import Format
from psbd.formats.csr import CSR
from psbd.formats.ell import ELL
from psbd.formats.raw import RawArrays
from psbd.formats.runs import round_up
from psbd.formats.scan import offsets_of
from psbd.fusion import Buffer, Late, Rows, RowTotals, Several, Source, Value
from psbd.utils.dtypes import DType


class HYB(Format):
    """ELLPACK with coordinates for the rest, for even rows with some outliers.

    The first entries of each row in `ell`, and the others in `rest`.

    The ELL part has as many slots as at least a third of the rows fill (Bell and Garland, 2009). The rest are
    coordinates sorted by row. They are held with their rows run-length coded and multiplied as `csr-adaptive`,
    which needs no atomics and so repeats bit for bit.
    """

    name = "hyb"

    def __init__(self, csr: CSR) -> None:
        super().__init__(csr)
        xp, width = self.backend.xp, _width(csr)
        self._require(self.allocation(csr), index_bytes=4)
        in_ell = csr.rows_and_slots()[1] < width
        lengths = xp.minimum(csr.row_lengths, width)
        self.ell = ELL(_part(csr, in_ell, lengths))
        self.rest = AdaptiveCSR(_part(csr, ~in_ell, csr.row_lengths - lengths))
        self.values = xp.concatenate((self.ell.values, self.rest.values))
        self._share_values()

    def with_values(self, values: Array) -> Self:
        other = super().with_values(values)
        other._share_values()
        return other

    def _share_values(self) -> None:
        split = self.ell.values.size
        self.ell, self.rest = self.ell.with_values(self.values[:split]), self.rest.with_values(self.values[split:])

    @classmethod
    def allocation(cls, csr: CSR) -> int:
        width = _width(csr)
        return width * round_up(csr.shape[0], 32) + int(csr.backend.xp.maximum(csr.row_lengths - width, 0).sum())

    @property
    def nbytes(self) -> int:
        return self.ell.nbytes + self.rest.nbytes

    def as_csr(self, dtype: DType | None = None) -> CSR:
        return CSR.from_layout(self, dtype)

    def pattern(self) -> tuple[Any, ...]:
        return *self.ell.pattern(), *self.rest.pattern()

    def layout(self) -> tuple[Array, Array, Array]:
        rows, columns, places = self.rest.layout()
        rest = rows, columns, places + self.ell.values.size
        rows, columns, places = map(self.backend.xp.concatenate, zip(self.ell.layout(), rest, strict=True))
        return rows, columns, places

    def rows(self, x: Source, dtype: DType) -> Rows:
        """Return the ELL part's. The two methods below add the rest, in a second kernel."""
        return self.ell.rows(x, dtype)

    def record(
        self,
        x: Buffer | Several | RowTotals,
        out: Buffer,
        alpha: Value | None = None,
        plus: Value | None = None,
        late: Late | None = None,
    ) -> None:
        super().record(x, out, alpha, plus, None if self.rest.nnz else late)
        if self.rest.nnz:
            self.rest.record(x, out, alpha, out, late)

    def diagonal(self) -> Array:
        return super().diagonal() + self.rest.diagonal()

    def write_arrays(self, base: int) -> dict[str, Any]:
        rows, columns, values = self.rest.triplets()
        rest = {"coo_rows": rows + base, "coo_columns": columns + base, "coo_values": values}
        return self.ell.write_arrays(base) | rest

    @classmethod
    def read_arrays(cls, raw: RawArrays) -> tuple[Array, Array, Array]:
        values = raw.array("coo_values", None)
        rest = raw.indices("coo_rows", values.size), raw.indices("coo_columns", values.size), values
        rows, columns, values = map(raw.backend.xp.concatenate, zip(ELL.read_arrays(raw), rest, strict=True))
        return rows, columns, values


def _part(csr: CSR, is_taken: Array, row_lengths: Array) -> CSR:
    offsets = offsets_of(csr.backend, row_lengths)
    return CSR(csr.backend, csr.shape, offsets, csr.columns[is_taken], csr.values[is_taken])


def _width(csr: CSR) -> int:
    if not csr.nnz:
        return 0
    xp = csr.backend.xp
    shorter_or_equal = xp.cumsum(xp.bincount(csr.row_lengths))
    return int((3 * (csr.shape[0] - shorter_or_equal) >= csr.shape[0]).sum())
