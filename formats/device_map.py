"""The product y = alpha A x + beta y, for anything that can record A x."""

from collections.abc import Callable
from typing import Any

import numpy as np

from psbd.backend import Array, Backend
from psbd.fusion import Buffer, ProductMap, Routines, Value
from psbd.utils import arrays, checks
from psbd.utils.dtypes import SCALAR_TYPES, DType, widened
from psbd.utils.errors import InputError

Multiply = Callable[[Array, Array, Any, Any], None]  # takes x, out, alpha, and beta or None


class DeviceMap(ProductMap):
    """A linear map that can also be applied at once, to arrays on one device."""

    def __init__(self, backend: Backend, shape: tuple[int, int], dtype: DType) -> None:
        self.backend = backend
        self.shape = shape
        self.dtype = dtype
        self._routines = Routines(backend)

    @property
    def result_size(self) -> int:
        return self.shape[0]

    def apply(self, x: Array, out: Array = None, alpha: complex = 1, beta: complex = 0) -> Array:
        """Return `alpha A x + beta out`, in `out` if it is given. With `beta = 0`, `out` is not read.

        `x` is a vector, or a two-dimensional array whose columns are vectors.
        """
        return self._apply(self._multiply, self.shape, x, out, alpha, beta)

    def __matmul__(self, x: Array) -> Array:
        return self.apply(x)

    def _apply(self, multiply: Multiply, shape: tuple[int, ...], x: Array, out: Array, alpha: Any, beta: Any) -> Array:
        """Check the arguments of a product, and give `multiply` contiguous arrays that do not overlap."""
        xp = self.backend.xp
        self._check(x, "x", (shape[1], *getattr(x, "shape", ())[1:2]))
        alpha, beta = checks.number(alpha, "alpha"), checks.number(beta, "beta")
        dtype = np.promote_types(self.dtype, x.dtype)
        if alpha.imag or beta.imag:
            dtype = np.promote_types(dtype, np.complex64)
        if out is None:
            if beta != 0:
                raise InputError("beta is not zero, so `out` must be given")
            out = xp.empty((shape[0], *x.shape[1:]), dtype, order="F")
        else:
            self._check(out, "out", (shape[0], *x.shape[1:]))
            checks.writable(out, "out")
            if dtype.kind == "c" and out.dtype.kind != "c":
                raise InputError(f"the product is complex, but `out` is {out.dtype}")
        if not _suits_a_kernel(x) or xp.may_share_memory(x, out):
            x = x.copy()
        result = out if _suits_a_kernel(out) else out.copy()
        if out.dtype.kind != "c":
            alpha, beta = alpha.real, beta.real
        scalar = widened(out.dtype).type
        multiply(x, result, scalar(alpha), scalar(beta) if beta != 0 else None)
        if result is not out:
            out[:] = result
        return out

    def _multiply(self, x: Array, out: Array, alpha: Any, beta: Any) -> None:
        if x.ndim == 1:
            self._run_product(self._record_apply, x, out, alpha, beta)
        else:
            for k in range(x.shape[1]):
                self.apply(x[:, k], out[:, k], alpha, beta or 0)

    def _run_product(self, record: Callable[..., None], *arguments: Any) -> None:
        self._routines.run(record, *arguments)

    def _record_apply(self, x: Any, out: Buffer, alpha: Value, beta: Value | None) -> None:
        self.record(x, out, alpha, None if beta is None else beta * out)

    def _check(self, array: Any, name: str, shape: tuple[int, ...]) -> None:
        if not isinstance(array, self.backend.xp.ndarray):
            raise InputError(f"{name} must be a {self.backend.xp.__name__} array, not {type(array).__name__}")
        if self.backend.name == "cuda" and array.data.device_id != self.backend.gpu:
            raise InputError(f"{name} is on GPU {array.data.device_id}, but the matrix is on GPU {self.backend.gpu}")
        if array.shape != shape:
            raise InputError(f"{name} must have shape {shape}, not {array.shape}")
        if array.dtype.char not in "fdFD" or not array.dtype.isnative:
            checks.known_name(str(array.dtype), SCALAR_TYPES, f"dtype of {name}")


def _suits_a_kernel(array: Array) -> bool:
    flags = array.flags
    return (flags.c_contiguous or flags.f_contiguous) and arrays.is_aligned(array)
