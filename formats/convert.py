"""The table of formats, and the ways to make a matrix in one."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from psbd.backend import Backend, required_backend
from psbd.formats import checked
from psbd.formats.adaptive import AdaptiveCSR
from psbd.formats.auto import Survey
from psbd.formats.base import Format
from psbd.formats.csr import CSR, Sorting
from psbd.formats.dense import Dense
from psbd.formats.ell import ELL
from psbd.formats.hdia import HDIA
from psbd.formats.hll import HLL
from psbd.formats.hyb import HYB
from psbd.formats.raw import RawArrays
from psbd.utils import checks
from psbd.utils.arrays import gpu_of, is_on_gpu
from psbd.utils.dtypes import DType
from psbd.utils.errors import InputError
from psbd.utils.launcher import Launcher

FORMATS: dict[str, type[Format]] = {kind.name: kind for kind in (CSR, HLL, AdaptiveCSR, HYB, ELL, HDIA, Dense)}
FORMAT_NAMES = ("auto", *FORMATS)


def check_name(format: object) -> tuple[str, list[int]]:
    """Return a format's name, and the hack size if it is given as in `hll:64`."""
    if isinstance(format, str) and format.startswith("hll:"):
        size = format.removeprefix("hll:")
        return "hll", [HLL.checked_hack_size(int(size) if re.fullmatch("[0-9]{1,18}", size) else size)]
    return checks.known_name(format, FORMAT_NAMES, "format"), []


def build(csr: CSR, format: str, dtype: DType | None = None, survey: Survey | None = None) -> Format:
    """Convert a CSR matrix on its device, and its values to `dtype`. The result may keep its arrays.

    `survey` is the matrix's own, if it has been made already.
    """
    (name, options), survey = check_name(format), survey or Survey(csr)
    if name == "auto":
        name = survey.chosen()
    if name == "hll":
        return HLL.from_csr(csr, dtype, *options) if options else HLL(csr, dtype, survey.hacks)
    return HDIA(csr, dtype, survey.diagonals) if name == "hdia" else FORMATS[name].from_csr(csr, dtype)


Format.register_builder(build)


def from_triplets(
    rows: Any, columns: Any, values: Any, shape: Sequence[int], format: str = "auto", device: str | None = None
) -> Format:
    """Build a matrix on one device from its entries, in any order. Not collective.

    Parameters
    ----------
    rows, columns : array_like of int
        The entries' indices, counting from 0.
    values : array_like
        The entries. Duplicates are added. `set_values` later takes values in this same order.
    shape : (int, int)
        The numbers of rows and columns, each below 2³¹.
    format : str, default "auto"
        `csr`, `csr-adaptive`, `hll` (or with a hack size, as `hll:64`), `hdia`, `ell`, `hyb` or `dense`. `auto` chooses
        from the pattern and the device.
    device : {"cpu", "cuda", "cuda:N"}, optional
        Where the matrix is to be. By default it is where its values are.

    Returns
    -------
    Format
        The matrix, with its own copy of the data.

    Raises
    ------
    InputError
        If an index lies outside the shape, the lengths differ, the format is unknown or would not fit in memory, or
        the device is missing.

    Examples
    --------
    >>> from psbd import formats
    >>> A = formats.from_triplets([0, 1, 0], [0, 1, 0], [1.0, 5.0, 2.0], shape=(2, 2))
    >>> A.diagonal().tolist()
    [3.0, 5.0]
    """
    values, shape = checks.numeric_array(values, "the values"), _checked_shape(shape)
    check_name(format)
    backend = _backend(values, device)
    rows, columns, values = checked.triplets(
        backend, rows, columns, values, shape, checks.scalar_type_for(values.dtype)
    )
    sorting = Sorting(backend, shape, rows, columns)
    del rows, columns
    matrix = build(sorting.matrix(values), format)
    matrix.sort_values = sorting.sort_values
    return matrix


def from_matrix(matrix: Any, format: str = "auto", device: str | None = None) -> Format:
    """Copy a SciPy or CuPy matrix, sparse or dense, to one device. Not collective.

    Parameters
    ----------
    matrix : sparse matrix or array_like
        A sparse matrix keeps its stored zeros. `set_values` later takes values in the order of `matrix.tocoo().data`.
    format : str, default "auto"
        `csr`, `csr-adaptive`, `hll` (or with a hack size, as `hll:64`), `hdia`, `ell`, `hyb` or `dense`. `auto` chooses
        from the pattern and the device.
    device : {"cpu", "cuda", "cuda:N"}, optional
        Where the matrix is to be. By default it is where its values are.

    Returns
    -------
    Format
        The matrix, with its own copy of the data.

    Raises
    ------
    InputError
        If `matrix` is not a matrix of numbers, the format is unknown or would not fit in memory, or the device is
        missing.

    Examples
    --------
    >>> import numpy as np
    >>> import scipy.sparse
    >>> from psbd import formats
    >>> A = formats.from_matrix(2 * scipy.sparse.eye_array(3), "hll")
    >>> (A @ np.arange(3.0)).tolist()
    [0.0, 2.0, 4.0]
    """
    matrix, shape = checked.as_matrix(matrix)
    _checked_shape(shape)
    check_name(format)
    csr, sort_values = checked.csr_of(_backend(matrix, device), matrix)
    result = build(csr, format)
    result.sort_values = sort_values
    return result


def from_arrays(arrays: Mapping[str, Any], format: str, index_base: int = 0, device: str | None = None) -> Format:
    """Build a matrix on one device from a format's raw arrays. Not collective.

    Parameters
    ----------
    arrays : mapping
        `shape`, `values` and the format's other arrays, laid out as `Format.to_arrays` gives them.
    format : str
        The format that the arrays are in, and that the matrix gets. It cannot be `auto`.
    index_base : {0, 1}, default 0
        What indices and offsets count from. Fortran's count from 1.
    device : {"cpu", "cuda", "cuda:N"}, optional
        Where the matrix is to be. By default it is where its values are.

    Returns
    -------
    Format
        The matrix, with its own copy of the data.

    Raises
    ------
    InputError
        If an array is missing or has the wrong shape, or an index or an offset is out of range.

    Examples
    --------
    >>> from psbd import formats
    >>> arrays = {"shape": (2, 2), "row_offsets": [1, 2, 4], "columns": [1, 1, 2], "values": [2.0, 1.0, 4.0]}
    >>> formats.from_arrays(arrays, "csr", index_base=1).to_scipy().toarray().tolist()
    [[2.0, 0.0], [1.0, 4.0]]
    """
    kind = FORMATS[checks.known_name(format, FORMATS, "format")]
    if not (isinstance(arrays, Mapping) and "values" in arrays and "shape" in arrays):
        raise InputError("raw arrays must be a dict that includes 'shape' and 'values'")
    backend = _backend(arrays["values"], device)
    raw = RawArrays(arrays, _checked_shape(arrays["shape"]), index_base, backend)
    rows, columns, values = kind.read_arrays(raw)
    entries = checked.triplets(backend, rows, columns, values, raw.shape, checks.scalar_type_for(values.dtype))
    name = f"hll:{raw.number('hack_size')}" if kind is HLL else format
    return build(CSR.from_triplets(backend, raw.shape, *entries), name)


def _backend(values: Any, device: str | None) -> Backend:
    if device is None:
        device = "cuda" if is_on_gpu(values) else "cpu"
    if device == "cuda" and (gpu := gpu_of(values)) is not None:
        device = f"cuda:{gpu}"
    return required_backend(device, Launcher.current().node_rank or 0)


def _checked_shape(shape: Any) -> tuple[int, int]:
    sizes = checks.numeric_array(shape, "the shape")
    if sizes.shape != (2,):
        raise InputError(f"the shape must be two sizes, not {shape}")
    height, width = (checks.whole_number(size, "each size") for size in sizes.tolist())
    if max(height, width) > checks.LOCAL_LIMIT:
        raise InputError(f"a matrix on one device has at most {checks.LOCAL_LIMIT:,} rows and columns, not {shape}")
    return height, width
