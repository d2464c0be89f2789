"""Sparse matrices on one device. Nothing here communicates."""

from collections.abc import Sequence
from typing import Any

from psbd import checks
from psbd.backend import cpu_backend, cuda_backend
from psbd.errors import InputError
from psbd.formats.base import Format
from psbd.formats.csr import CSR
from psbd.formats.hll import HLL
from psbd.formats.operator import Operator

__all__ = ["CSR", "FORMATS", "FORMAT_NAMES", "HLL", "Format", "Operator", "choose", "from_triplets"]

FORMATS: dict[str, type[Format]] = {"csr": CSR, "hll": HLL}
FORMAT_NAMES = ("auto", *FORMATS)

_MOST_PADDING = 2  # beyond this many slots a nonzero, CSR moves fewer bytes and needs less memory


def choose(name: str, device: str, padded_sizes: Sequence[int], nonzeros: Sequence[int]) -> str:
    """Resolve `auto` for blocks with these numbers of HLL slots and nonzeros, the same way for all of them."""
    if name != "auto":
        return name
    return "hll" if device == "cuda" and sum(padded_sizes) <= _MOST_PADDING * sum(nonzeros) else "csr"


def from_triplets(rows: Any, columns: Any, values: Any, shape: tuple[int, int], format: str = "auto") -> Format:
    """Build a matrix from entries in any order, on the device that holds `values`. Duplicates are added."""
    checks.known_name(format, FORMAT_NAMES, "format")
    values = checks.numeric_array(values, "values")
    backend = cuda_backend() if checks.is_device_array(values) else cpu_backend()
    height, width = (checks.whole_number(size, "each size") for size in shape)
    if max(height, width) > checks.LOCAL_LIMIT:
        raise InputError(f"a matrix on one device has at most {checks.LOCAL_LIMIT} rows and columns, not {shape}")
    triplets = checks.triplets(rows, columns, values, (height, width), checks.scalar_type_for(values.dtype))
    csr = CSR.from_triplets(backend, (height, width), *map(backend.asarray, triplets))
    return FORMATS[choose(format, backend.name, [HLL.padded_size(csr)], [csr.nnz])].from_csr(csr)
