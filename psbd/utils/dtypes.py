"""The scalar types, and the rules by which they combine."""

from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]

SCALAR_TYPES = ("float32", "float64", "complex64", "complex128")
KERNEL_TYPES = "ilfdFD"  # NumPy's codes of those, int32 and int64: the types for which copies and gathers have kernels
BOOL, INT64, FLOAT32, FLOAT64 = (np.dtype(name) for name in ("bool", "int64", "float32", "float64"))
COMPLEX64, COMPLEX128 = np.dtype("complex64"), np.dtype("complex128")


def is_single(dtype: DType) -> bool:
    return dtype.char in "fF"


def widened(dtype: DType) -> DType:
    """Return the double-precision type of the same kind."""
    return COMPLEX128 if dtype.kind == "c" else FLOAT64


def single_type(dtype: DType) -> DType:
    """Return the single-precision type of the same kind."""
    return COMPLEX64 if dtype.kind == "c" else FLOAT32


def real_type(dtype: DType) -> DType:
    """Return the type of a complex type's parts. Any other stays as it is."""
    if dtype.kind != "c":
        return dtype
    return FLOAT32 if dtype.char == "F" else FLOAT64


def complex_type(dtype: DType) -> DType:
    """Return the complex type of the same precision."""
    return COMPLEX64 if is_single(dtype) else COMPLEX128
