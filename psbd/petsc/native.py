"""The few functions of PETSc's C library that petsc4py lacks, or offers only with slow copies. None is collective."""

import ctypes
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from petsc4py import PETSc

_INITIAL_MATRIX = 0  # of `MatReuse`


@contextmanager
def vector_memory(vec: Any, access: Literal["Read", "Write"]) -> Iterator[int | None]:
    """Lend the address of a `Vec`'s entries on a device, or None if it is bound to the host.

    petsc4py's DLPack has no complex types. Its `getCUDAHandle` fails where it was compiled against a PETSc without
    CUDA, as conda-forge's is.
    """
    handle, address, memory_type = ctypes.c_void_p(vec.handle), ctypes.c_void_p(), ctypes.c_int()
    _call(f"VecGetArray{access}AndMemType", handle, ctypes.byref(address), ctypes.byref(memory_type))
    try:
        yield address.value if memory_type.value else None
    finally:
        _call(f"VecRestoreArray{access}AndMemType", handle, ctypes.byref(address))


class LocalAij:
    """A reference to a sequential `Mat` of type `seqaij` or a subtype, whose arrays it lends only to be read.

    The reference goes with the last of those arrays, since an error's traceback keeps them, and pytest prints them.
    """

    def __init__(self, handle: int | None) -> None:
        self._handle = ctypes.c_void_p(handle)
        _call("PetscObjectReference", self._handle)
        weakref.finalize(self, _call, "MatDestroy", ctypes.byref(ctypes.c_void_p(handle))).atexit = False
        height, width = ctypes.c_int64(), ctypes.c_int64()
        _call("MatGetSize", self._handle, ctypes.byref(height), ctypes.byref(width))
        self.height, self.width = height.value, width.value

    @contextmanager
    def pattern(self) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """Lend the rows' offsets and their columns."""
        offsets, columns = ctypes.c_void_p(), ctypes.c_void_p()
        outputs = [ctypes.byref(each) for each in (ctypes.c_int64(), offsets, columns, ctypes.c_int())]
        plainly = ctypes.c_int64(0), False, False  # counted from 0, not symmetrised, not compressed
        _call("MatGetRowIJ", self._handle, *plainly, *outputs)
        try:
            starts = _view(self, offsets, self.height + 1, PETSc.IntType)
            yield starts, _view(self, columns, int(starts[-1]), PETSc.IntType)
        finally:
            _call("MatRestoreRowIJ", self._handle, *plainly, *outputs)

    @contextmanager
    def values(self, count: int) -> Iterator[NDArray[Any]]:
        """Lend the values on the host."""
        address = ctypes.c_void_p()
        _call("MatSeqAIJGetArrayRead", self._handle, ctypes.byref(address))
        try:
            yield _view(self, address, count, PETSc.ScalarType)
        finally:
            _call("MatSeqAIJRestoreArrayRead", self._handle, ctypes.byref(address))

    def device_values(self) -> int | None:
        """Return the address of the values on a device, or None if the matrix is bound to the host."""
        address, memory_type = ctypes.c_void_p(), ctypes.c_int()
        _call("MatSeqAIJGetCSRAndMemType", self._handle, None, None, ctypes.byref(address), ctypes.byref(memory_type))
        return address.value if memory_type.value else None


def mpiaij_blocks(mat: Any) -> tuple[LocalAij, LocalAij, NDArray[Any]]:
    """Return a rank's diagonal and off-diagonal blocks of an `mpiaij` or a subtype, and the second's global columns."""
    diagonal, rest, columns = (ctypes.c_void_p() for _ in range(3))
    _call("MatMPIAIJGetSeqAIJ", ctypes.c_void_p(mat.handle), *map(ctypes.byref, (diagonal, rest, columns)))
    off_diagonal = LocalAij(rest.value)
    return LocalAij(diagonal.value), off_diagonal, _view(mat, columns, off_diagonal.width, PETSc.IntType).copy()


def mpiaij_rows(mat: Any) -> LocalAij:
    """Return those two blocks merged, with global columns.

    `MatAIJGetLocalMat` would take a subtype such as `mpiaijcusparse` for a sequential matrix, without an error.
    """
    local = ctypes.c_void_p()
    _call("MatMPIAIJGetLocalMat", ctypes.c_void_p(mat.handle), _INITIAL_MATRIX, ctypes.byref(local))
    rows = LocalAij(local.value)
    _call("MatDestroy", ctypes.byref(local))
    return rows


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
