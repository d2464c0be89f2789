"""The few functions of PETSc's C library that petsc4py lacks, or offers only with slow copies. None is collective."""

import ctypes
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from petsc4py import PETSc

_INITIAL_MATRIX = 0  # of `MatReuse`


@contextmanager
def vector_memory(vec: Any, access: Literal["Read", "Write"]) -> Iterator[tuple[int, bool]]:
    """Lend the address of a `Vec`'s entries, and tell whether that is on a device.

    petsc4py's DLPack has no complex types. Its `getCUDAHandle` fails where it was compiled against a PETSc without
    CUDA, as conda-forge's is.
    """
    handle, address, memory_type = ctypes.c_void_p(vec.handle), ctypes.c_void_p(), ctypes.c_int()
    _call(f"VecGetArray{access}AndMemType", handle, ctypes.byref(address), ctypes.byref(memory_type))
    try:
        yield address.value or 0, bool(memory_type.value)
    finally:
        _call(f"VecRestoreArray{access}AndMemType", handle, ctypes.byref(address))


@contextmanager
def aij_rows(mat: Any) -> Iterator[tuple[NDArray[Any], NDArray[Any], NDArray[Any]]]:
    """Lend the offsets, global columns and values of this rank's rows, only to be read.

    The type is `seqaij`, `mpiaij` or a subtype such as `mpiaijcusparse`. petsc4py's `getValuesCSR` asks for each row
    twice, which takes several times as long as a GPU's whole solve.
    """
    local, offsets, columns, values = (ctypes.c_void_p() for _ in range(4))
    outputs = [ctypes.byref(each) for each in (ctypes.c_int64(), offsets, columns, ctypes.c_int())]
    plainly = ctypes.c_int64(0), False, False  # counted from 0, not symmetrised, not compressed
    if mat.getType().startswith("mpiaij"):  # the function below would take a subtype for a sequential matrix
        _call("MatMPIAIJGetLocalMat", ctypes.c_void_p(mat.handle), _INITIAL_MATRIX, ctypes.byref(local))
    else:
        _call("MatAIJGetLocalMat", ctypes.c_void_p(mat.handle), ctypes.byref(local))
    # It goes with the last of the arrays, since an error's traceback keeps those, and pytest prints them.
    weakref.finalize(local, _call, "MatDestroy", ctypes.byref(ctypes.c_void_p(local.value))).atexit = False
    with ExitStack() as stack:
        _call("MatGetRowIJ", local, *plainly, *outputs)
        stack.callback(_call, "MatRestoreRowIJ", local, *plainly, *outputs)
        _call("MatSeqAIJGetArrayRead", local, ctypes.byref(values))
        stack.callback(_call, "MatSeqAIJRestoreArrayRead", local, ctypes.byref(values))
        starts = _view(local, offsets, mat.getLocalSize()[0] + 1, PETSc.IntType)
        count = int(starts[-1])
        yield starts, _view(local, columns, count, PETSc.IntType), _view(local, values, count, PETSc.ScalarType)


def _view(owner: object, address: ctypes.c_void_p, size: int, dtype: type) -> NDArray[Any]:
    """Return a read-only array at an address, which keeps `owner` alive."""
    if not size:
        return np.empty(0, dtype)
    memory = (ctypes.c_char * (size * np.dtype(dtype).itemsize)).from_address(address.value or 0)
    vars(memory)["owner"] = owner
    return np.frombuffer(memoryview(memory).toreadonly(), dtype)


def _call(name: str, *arguments: Any) -> None:
    if code := getattr(_library(), name)(*arguments):
        raise PETSc.Error(code)


@cache
def _library() -> ctypes.PyDLL:
    """petsc4py's module, in which the loader also finds the functions of the PETSc that it is linked to."""
    return ctypes.PyDLL(PETSc.__file__)
