"""Makes Python functions of the CPU's kernels. A call through ctypes would cost a microsecond for each array."""

import ctypes
import struct
from collections.abc import Callable, Sequence

import numpy as np

from psbd.backend.codegen.kernel import Parameter, module_text

_CONTIGUOUS, _ALIGNED, _WRITABLE = 0x1, 0x100, 0x400  # NumPy's flags
_METH_FASTCALL = 0x80


class _PyMethodDef(ctypes.Structure):
    _fields_ = ("name", ctypes.c_char_p), ("call", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p)


class Trampoline:
    """The machine code of `trampoline.ll`, whose address `load` returns. It must outlive the functions it makes."""

    def __init__(self, load: Callable[[str], int]) -> None:
        address = load(f"%head = type [{object.__basicsize__} x i8]\n" + module_text(__name__, ".ll"))
        self._method = _PyMethodDef(b"kernel", address, _METH_FASTCALL, None)
        signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        self._new_function = signature(("PyCFunction_NewEx", ctypes.pythonapi))

    def function(self, address: int, parameters: Sequence[Parameter]) -> Callable[..., None]:
        """Return a built-in function that checks its arguments, and runs the kernel at `address` on them."""
        plan = struct.pack("PPq", address, id(np.ndarray), len(parameters))
        for parameter in parameters:
            flags = _CONTIGUOUS | _ALIGNED | (_WRITABLE if parameter.written else 0)
            dtype = np.dtype(parameter.dtype)
            plan += struct.pack("cbh", dtype.kind.encode(), dtype.itemsize, flags if parameter.is_array else 0)
        return self._new_function(ctypes.addressof(self._method), plan, None)
