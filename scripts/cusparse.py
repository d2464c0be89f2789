"""cuSPARSE's float64 CSR product, called directly, with all its set-up done beforehand."""

import ctypes
from ctypes import byref, c_double, c_int64, c_size_t, c_void_p
from typing import Any

import cupy
from cuda.pathfinder import load_nvidia_dynamic_lib

ALGORITHMS = {"CSR_ALG1": 2, "CSR_ALG2": 3}
_INDEX_32, _BASE_0, _REAL_64, _NOT_TRANSPOSED = 2, 0, 1, 0

_library = ctypes.CDLL(load_nvidia_dynamic_lib("cusparse").abs_path)


class Product:
    """Calling it computes y = S x on the default stream."""

    def __init__(self, S: Any, x: Any, y: Any, algorithm: int) -> None:
        handle, matrix, source, target = (c_void_p() for _ in range(4))
        _call("cusparseCreate", byref(handle))
        sizes, arrays = map(c_int64, (*S.shape, S.nnz)), map(_address, (S.indptr, S.indices, S.data))
        _call("cusparseCreateCsr", byref(matrix), *sizes, *arrays, _INDEX_32, _INDEX_32, _BASE_0, _REAL_64)
        for descriptor, vector in ((source, x), (target, y)):
            _call("cusparseCreateDnVec", byref(descriptor), c_int64(vector.size), _address(vector), _REAL_64)
        alpha, beta, size = byref(c_double(1)), byref(c_double(0)), c_size_t()
        arguments = handle, _NOT_TRANSPOSED, alpha, matrix, source, beta, target, _REAL_64, algorithm
        _call("cusparseSpMV_bufferSize", *arguments, byref(size))
        self._buffer = cupy.empty(size.value, "uint8")
        self._arguments = *arguments, _address(self._buffer)
        _call("cusparseSpMV_preprocess", *self._arguments)

    def __call__(self) -> None:
        _call("cusparseSpMV", *self._arguments)


def _address(array: Any) -> c_void_p:
    return c_void_p(array.data.ptr)


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library, name)(*arguments):
        raise RuntimeError(f"{name} returned {status}")
