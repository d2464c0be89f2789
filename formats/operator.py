"""The product y = alpha A x + beta y, for anything that can record A x."""

import numbers
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from psbd import checks
from psbd.backend import Array, Backend, DType
from psbd.errors import InputError
from psbd.fusion import Buffer, Routines, Value, widened


class Operator(ABC):
    """A linear map between arrays on one device."""

    def __init__(self, backend: Backend, shape: tuple[int, int], dtype: DType) -> None:
        self.backend = backend
        self.shape = shape
        self.dtype = dtype
        self._routines = Routines(backend)

    @abstractmethod
    def record(self, x: Buffer, out: Buffer, alpha: Value | None = None, plus: Value | None = None) -> None:
        """Record `out = alpha A x + plus`, summed in the widest type of A, x and out."""

    def apply(self, x: Array, out: Array = None, alpha: complex = 1, beta: complex = 0) -> Array:
        """Return `alpha A x + beta out`, in `out` if it is given. With `beta = 0`, `out` is not read."""
        xp = self.backend.xp
        self._check(x, self.shape[1], "x")
        for name, factor in (("alpha", alpha), ("beta", beta)):
            if not isinstance(factor, numbers.Complex):
                raise InputError(f"{name} must be a number, not {type(factor).__name__}")
        dtype = np.promote_types(self.dtype, x.dtype)
        if alpha.imag or beta.imag:
            dtype = np.promote_types(dtype, np.complex64)
        if out is None:
            if beta != 0:
                raise InputError("beta is not zero, so `out` must be given")
            out = xp.empty(self.shape[0], dtype)
        else:
            self._check(out, self.shape[0], "out")
            if dtype.kind == "c" and out.dtype.kind != "c":
                raise InputError(f"the product is complex, but `out` is {out.dtype}")
            if xp.may_share_memory(x, out):
                x = x.copy()
        wide = widened(out.dtype)
        alpha, beta = (wide.type(factor if wide.kind == "c" else factor.real) for factor in (alpha, beta))
        self._routines.run(self._record_apply, x, out, alpha, beta if beta != 0 else None)
        return out

    def __matmul__(self, x: Array) -> Array:
        return self.apply(x)

    def _record_apply(self, x: Buffer, out: Buffer, alpha: Value, beta: Value | None) -> None:
        self.record(x, out, alpha, None if beta is None else beta * out)

    def _check(self, array: Any, size: int, name: str) -> None:
        if not isinstance(array, self.backend.xp.ndarray):
            raise InputError(f"{name} must be a {self.backend.xp.__name__} array, not {type(array).__name__}")
        if array.shape != (size,) or not array.flags.c_contiguous:
            raise InputError(f"{name} must be contiguous and of shape ({size},), but has shape {array.shape}")
        if array.dtype.char not in "fdFD" or not array.dtype.isnative:
            checks.known_name(str(array.dtype), checks.SCALAR_TYPES, f"dtype of {name}")
