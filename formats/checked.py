"""Takes users' arrays and matrices to a device, and checks them there. Nothing here changes what it is given."""

from typing import Any

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_add, share, team_sum
from psbd.formats.csr import CSR, Sorting
from psbd.formats.elementwise import backend_of, cast, read, take
from psbd.formats.grouping import Grouping
from psbd.formats.lanes import STRETCH
from psbd.formats.runs import index_type, run_of_each
from psbd.utils import arrays, checks
from psbd.utils.dtypes import KERNEL_TYPES, DType
from psbd.utils.errors import InputError

_WORTH_AN_UPLOAD = 2**15  # entries; fewer are checked on the host, and travel with others later
_DESCENTS, _HAS_BAD_INDEX, _HAS_BAD_OFFSET, _END = range(4)  # the places of a check's findings


def own_copy(backend: Backend, array: Array, dtype: Any, may_share: bool = False) -> Array:
    """Return a NumPy or CuPy array on a device, as `dtype`. It is copied once, or with `may_share` only if need be."""
    if array.dtype.char not in KERNEL_TYPES or not array.dtype.isnative:
        array, may_share = cast(array, dtype), True
    is_there = isinstance(array, backend.xp.ndarray)
    return cast(backend.asarray(array), dtype, copy=is_there and not may_share)


def value_array(backend: Backend, values: Any, dtype: DType, what: str, may_share: bool = False) -> Array:
    """`own_copy` for values, whose imaginary parts are never dropped."""
    values = checks.numeric_array(values, what)
    checks.require_holding(values.dtype, dtype, what)
    return own_copy(backend, values, dtype, may_share)


def index_array(backend: Backend, indices: Any, size: int, what: str) -> Array:
    """Return a copy on a device, as int64 indices, each of them below `size`."""
    array = checks.numeric_array(indices, f"each {what}")
    if not (backend.asynchronous and array.size and array.dtype.kind == "i"):
        return backend.asarray(checks.index_array(array, size, what))
    own, found = own_copy(backend, array, np.int64), backend.xp.zeros(1, np.int64)
    _find_outside(backend, own.size, 1, own.ravel(), size, found)
    if read(found)[0]:
        checks.index_array(array, size, what)
    return own


def triplets(
    backend: Backend, rows: Any, columns: Any, values: Any, shape: tuple[int, int], dtype: DType
) -> list[Array]:
    """Return flat copies of matrix entries on a device, as int64 rows, int64 columns and values of `dtype`."""
    parts = [
        index_array(backend, rows, shape[0], "row index"),
        index_array(backend, columns, shape[1], "column index"),
        value_array(backend, values, dtype, "the values"),
    ]
    return checks.paired(parts, "rows, columns and values")


def best_place(backend: Backend, values: Any) -> Backend:
    """Return where to check and keep entries that are bound for a device: there, unless the host has only a few."""
    values = checks.numeric_array(values, "the values")
    return backend if values.size >= _WORTH_AN_UPLOAD or checks.is_device_array(values) else backend_of(values)


def as_matrix(matrix: Any) -> tuple[Any, tuple[int, int]]:
    """Return a sparse matrix as it is or a dense one as an array, and its shape."""
    if not hasattr(matrix, "tocoo"):
        matrix = checks.numeric_array(matrix, "a matrix that is not sparse")
    if len(matrix.shape) != 2:
        raise InputError(f"a matrix must have two dimensions, but this one has shape {matrix.shape}")
    return matrix, (int(matrix.shape[0]), int(matrix.shape[1]))


def is_compressed(matrix: Any) -> bool:
    return arrays.is_scipys_or_cupys(matrix) and getattr(matrix, "format", None) in ("csr", "csc")


def triplets_of(backend: Backend, matrix: Any, dtype: Any = None) -> list[Array]:
    """Return the `triplets` of a SciPy or CuPy matrix, sparse or dense, in the order of its `tocoo`."""
    matrix, shape = as_matrix(matrix)
    if hasattr(matrix, "tocoo"):
        coo = matrix.tocoo()
        rows, columns, values = coo.row, coo.col, coo.data
    else:
        rows, columns = matrix.nonzero()
        values = matrix[rows, columns]
    return triplets(backend, rows, columns, values, shape, checks.scalar_type_for(values.dtype, dtype))


def csr_of(backend: Backend, matrix: Any, dtype: Any = None, may_share: bool = False) -> tuple[CSR, Grouping | None]:
    """Return a copy of such a matrix with fewer than 2³¹ rows and columns, and the way of its values if they moved.

    Rows are sorted and duplicates are added. With `may_share` the result may be no copy, and is only to be read.
    """
    matrix, shape = as_matrix(matrix)
    if not is_compressed(matrix):
        rows, columns, values = triplets_of(backend, matrix, dtype)
        sorting = Sorting(backend, shape, rows, columns)
        del rows, columns
        return sorting.matrix(values), sorting.sort_values
    by_columns = matrix.format == "csc"
    given, is_sorted = _compressed(backend, matrix, shape, dtype, may_share or by_columns)
    if not is_sorted:
        indices = run_of_each(backend, given.row_offsets), given.columns
        sorting = Sorting(backend, shape, *(indices[::-1] if by_columns else indices))
        return sorting.matrix(given.values), sorting.sort_values
    if not by_columns:
        return given, None
    places = given.transposed_places()
    return places.with_values(take(given.values, places.values)), Grouping(backend, given.nnz, places.values, None)


def _compressed(backend: Backend, matrix: Any, shape: tuple[int, int], dtype: Any, may_share: bool) -> tuple[CSR, bool]:
    """Return the arrays of a CSR matrix, or of a CSC matrix as its transpose, and whether each row's columns ascend."""
    (height, width), what = (shape[::-1], "row index") if matrix.format == "csc" else (shape, "column index")
    given = [checks.numeric_array(getattr(matrix, name), f"`{name}`") for name in ("indptr", "indices", "data")]
    if given[0].shape != (height + 1,) or given[1].ndim != 1 or given[1].shape != given[2].shape:
        raise InputError(
            f"a {matrix.format} matrix of shape {shape} needs {height + 1} offsets in `indptr`, and as many "
            f"`indices` as `data`, but their shapes are {', '.join(str(array.shape) for array in given)}"
        )
    offsets, columns = (_integers(backend, array) for array in given[:2])
    findings, size = backend.xp.zeros(4, np.int64), columns.size
    _check(backend, 1 + max(height, size) // STRETCH, 32, height, width, size, offsets, columns, findings)
    descents, has_bad_index, has_bad_offset, end = read(findings)
    if has_bad_offset:
        raise InputError(
            f"the offsets in `indptr` must rise from 0 to at most {size}, the number of `indices`, but they go from "
            f"{int(offsets[0])} to {end}, or fall"
        )
    if has_bad_index:
        checks.index_array(columns[:end], width, what)
    values = value_array(
        backend, given[2][:end], checks.scalar_type_for(given[2].dtype, dtype), "the values", may_share
    )
    must_copy = not may_share and isinstance(given[1], backend.xp.ndarray)
    pattern = cast(offsets, index_type(end), must_copy), cast(columns[:end], np.int32, must_copy)
    return CSR(backend, (height, width), *pattern, values), not descents


def _integers(backend: Backend, array: Array) -> Array:
    if array.dtype.kind not in "iu":
        raise InputError(f"`indptr` and `indices` must hold integers, not {array.dtype}")
    return own_copy(backend, array, np.int32 if array.dtype == np.int32 else np.int64, may_share=True)


@RowKernel
def _find_outside(k: int, indices: Array, size: int, found: Array) -> None:
    if indices[k] < 0 or indices[k] >= size:
        found[0] = 1


@RowKernel
def _check(t: int, height: int, width: int, size: int, offsets: Array, columns: Array, findings: Array) -> None:
    """Take a stretch of the entries and one of the rows, so that long rows and wrong offsets do no harm.

    The rows are sorted if the only entries that do not ascend are the first of a row.
    """
    first, end, descents = t * STRETCH, min(size, offsets[height]), 0
    signs = columns[0] | width - 1 - columns[0] if end > 0 else 0  # negative if an index is out of range
    for k in share(max(1, first), min(first + STRETCH, end)):
        descents += int(columns[k] <= columns[k - 1])
        signs |= columns[k] | width - 1 - columns[k]
    if signs < 0:
        findings[_HAS_BAD_INDEX] = 1
    for i in share(first, min(first + STRETCH, height)):
        begin, stop = offsets[i], offsets[i + 1]
        if begin < 0 or stop < begin or stop > size:
            findings[_HAS_BAD_OFFSET] = 1
        elif begin and begin < stop and columns[begin] <= columns[begin - 1]:
            descents -= 1
    descents = team_sum(descents)
    for _one_thread in share(0, 1):
        atomic_add(findings, _DESCENTS, descents)
        if t == 0:
            findings[_END] = offsets[height]
            if offsets[0] != 0:
                findings[_HAS_BAD_OFFSET] = 1
