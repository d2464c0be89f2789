"""cuSPARSE's products, called directly, with all their set-up done beforehand."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_int64, c_size_t, c_void_p
from typing import Any

import cupy
import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib

_INDEX_32, _BASE_0, _NOT_TRANSPOSED = 2, 0, 0
_CSR_ALGORITHMS, _SLICED_ELL_ALGORITHM = (2, 3), 5
_TYPES = {"f": 0, "d": 1, "F": 4, "D": 5}
SLICE = 32

_library = ctypes.CDLL(load_nvidia_dynamic_lib("cusparse").abs_path)


def csr_products(S: Any, x: Any, y: Any) -> list[Callable[[], None]]:
    """Return a function that computes y = S x for each of cuSPARSE's two CSR algorithms."""
    sizes, arrays = (*S.shape, S.nnz), (S.indptr, S.indices, S.data)
    return [_Product("cusparseCreateCsr", sizes, arrays, x, y, algorithm) for algorithm in _CSR_ALGORITHMS]


def sliced_ell_product(S: Any, x: Any, y: Any) -> Callable[[], None]:
    """Return a function that computes y = S x in sliced ELL."""
    lengths = cupy.diff(S.indptr)
    widths = cupy.pad(lengths, (0, -lengths.size % SLICE)).reshape(-1, SLICE).max(axis=1)
    offsets = cupy.pad(cupy.cumsum(widths) * SLICE, (1, 0))
    size, rows = int(offsets[-1]), S.tocoo().row
    places = offsets[rows // SLICE] + (cupy.arange(S.nnz) - S.indptr[rows]) * SLICE + rows % SLICE
    columns, values = cupy.full(size, -1, "int32"), cupy.zeros(size, S.dtype)
    columns[places], values[places] = S.indices, S.data
    sizes, arrays = (*S.shape, S.nnz, size, SLICE), (offsets.astype("int32"), columns, values)
    return _Product("cusparseCreateSlicedEll", sizes, arrays, x, y, _SLICED_ELL_ALGORITHM)


class _Product:
    """Calling it runs the product on the default stream."""

    def __init__(self, create: str, sizes: Any, arrays: Any, x: Any, y: Any, algorithm: int) -> None:
        handle, matrix, source, target = (c_void_p() for _ in range(4))
        scalar = _TYPES[x.dtype.char]
        _call("cusparseCreate", byref(handle))
        _call(
            create, byref(matrix), *map(c_int64, sizes), *map(_address, arrays), _INDEX_32, _INDEX_32, _BASE_0, scalar
        )
        for descriptor, vector in ((source, x), (target, y)):
            _call("cusparseCreateDnVec", byref(descriptor), c_int64(vector.size), _address(vector), scalar)
        one, zero, size = np.ones(1, x.dtype), np.zeros(1, x.dtype), c_size_t()
        alpha, beta = c_void_p(one.ctypes.data), c_void_p(zero.ctypes.data)
        arguments = handle, _NOT_TRANSPOSED, alpha, matrix, source, beta, target, scalar, algorithm
        _call("cusparseSpMV_bufferSize", *arguments, byref(size))
        buffer = cupy.empty(size.value, "uint8")
        self._kept = arrays, one, zero, buffer
        self._arguments = *arguments, _address(buffer)
        if algorithm in _CSR_ALGORITHMS:
            _call("cusparseSpMV_preprocess", *self._arguments)

    def __call__(self) -> None:
        _call("cusparseSpMV", *self._arguments)


def _address(array: Any) -> c_void_p:
    return c_void_p(array.data.ptr)


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library, name)(*arguments):
        raise RuntimeError(f"{name} returned {status}")
