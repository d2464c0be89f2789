"""Checks of users' arguments. Each is local to a rank: collective callers run it inside `comm.collective_errors()`."""

import math
import numbers
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np

from psbd.utils import arrays
from psbd.utils.dtypes import SCALAR_TYPES
from psbd.utils.errors import InputError

ARRAY_ERRORS = TypeError, ValueError, BufferError, RuntimeError  # how libraries refuse to hand an array over
LOCAL_LIMIT = 2**31 - 1  # local indices are 32-bit

T = TypeVar("T")


def known_name(name: object, names: Collection[str], what: str) -> str:
    """Return `name` if it is one of `names`."""
    if not isinstance(name, str) or name not in names:
        raise InputError(f"unknown {what} {name!r}: choose from {', '.join(names)}")
    return name


def instance(value: object, kind: type[T], what: str) -> T:
    """Return `value` if it is of the psbd class `kind`."""
    if not isinstance(value, kind):
        raise InputError(f"{what} must be a psbd.{kind.__name__}, not {type(value).__name__}")
    return value


def flag(value: object, what: str) -> bool:
    """Return `value` as a bool. Refuse what is only truthy, such as a name that was meant for another argument."""
    if not (isinstance(value, int | np.integer | np.bool_) and value in (0, 1)):
        raise InputError(f"{what} must be True or False, not {value!r}")
    return bool(value)


def whole_number(value: object, what: str, least: int = 0, most: float = math.inf) -> int:
    """Return `value` as an int from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        wanted = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{what} must be an integer {wanted}, not {value!r}")
    return int(value)


def magnitude(value: object, what: str, may_be_zero: bool = True) -> float:
    """Return `value` as a finite float that is not negative."""
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf and (may_be_zero or value)):
        raise InputError(f"{what} must be a finite number {'of at least' if may_be_zero else 'above'} 0, not {value!r}")
    return float(value)


def number(value: object, what: str) -> complex:
    """Return `value` as a Python float or complex, which leaves an array's precision as it is."""
    if not isinstance(value, numbers.Complex):
        raise InputError(f"{what} must be a number, not {type(value).__name__}")
    return float(value) if isinstance(value, numbers.Real) else complex(value)


def scalar_type(dtype: Any) -> np.dtype[Any]:
    """Return the scalar type that the user named."""
    try:
        name = np.dtype(dtype).name
    except (TypeError, ValueError, SyntaxError):
        name = dtype
    return np.dtype(known_name(name, SCALAR_TYPES, "dtype"))


def scalar_type_for(data_type: np.dtype[Any], named: Any = None) -> np.dtype[Any]:
    """Return the scalar type that the user `named`, or else the one that holds such data. Integers become float64."""
    if named is not None:
        return scalar_type(named)
    return np.dtype("float64") if data_type.kind in "biu" else scalar_type(np.promote_types(data_type, "float32"))


def is_device_array(data: object) -> bool:
    return hasattr(data, "__cuda_array_interface__")


def numeric_array(data: Any, what: str) -> Any:
    """Return `data` as a NumPy or CuPy array of numbers, where it is, without a copy if it is one already."""
    if isinstance(data, arrays.Shareable):  # its entries alone would not tell how it is divided
        raise InputError(f"{what} must be an array of numbers, not a psbd.{type(data).__name__}")
    try:
        array = arrays.view(data)
    except ARRAY_ERRORS as error:
        raise InputError(f"{what} must be an array of numbers: {error}") from None
    if array.dtype.kind not in "biufc":
        raise InputError(f"{what} must be an array of numbers, not {type(data).__name__} ({array.dtype})")
    return array


def obstacle_to_sharing(array: Any, device: str) -> str | None:
    """Return why kernels on `device` cannot work on the memory of a NumPy or CuPy array, if they cannot."""
    if is_device_array(array) != (device == "cuda"):
        return f"it is not on the context's device, '{device}'"
    if device == "cuda":
        import cupy

        if array.device.id != cupy.cuda.runtime.getDevice():
            return f"it is on GPU {array.device.id}, which is not the context's"
    if array.dtype.name not in SCALAR_TYPES or not array.dtype.isnative:
        return f"its dtype is {array.dtype}"
    if not array.flags.f_contiguous or not arrays.is_aligned(array):
        return "its entries are not contiguous"
    return None


def writable(array: Any, what: str) -> Any:
    """Return a vector's array, unless it is another library's that must not change."""
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        raise InputError(f"{what} shares a read-only array: write to a copy of it")
    return array


def index_array(data: Any, size: int, what: str) -> Any:
    """Return a copy of `data` as int64 indices, each of them below `size`."""
    array = numeric_array(data, f"each {what}")
    if array.size:
        if array.dtype.kind not in "iu":
            raise InputError(f"each {what} must be an integer, not {array.dtype}")
        for index in (int(array.min()), int(array.max())):
            if not 0 <= index < size:
                raise InputError(f"{what} {index} is out of range: indices run from 0 to {size - 1}")
    return array.astype(np.int64)


def index_list(data: Any, size: int, what: str) -> Any:
    """Return `index_array` for a one-dimensional list."""
    array = index_array(data, size, what)
    if array.ndim != 1:
        raise InputError(f"the list with each {what} must be one-dimensional, but has shape {array.shape}")
    return array


def require_holding(given: np.dtype[Any], dtype: np.dtype[Any], what: str) -> None:
    """Refuse complex numbers for a real `dtype`."""
    if given.kind == "c" and dtype.kind != "c":
        raise InputError(f"{what} are complex, but the dtype is {dtype}: choose complex64 or complex128")


def converted(array: Any, dtype: np.dtype[Any], what: str) -> Any:
    """Return a contiguous copy of `array` in `dtype`. Imaginary parts are never dropped."""
    require_holding(array.dtype, dtype, what)
    with np.errstate(over="ignore"):  # callers that need finite values look for the infinities
        return array.astype(dtype, order="C")


def paired(parts: list[Any], what: str) -> list[Any]:
    """Return flat views of arrays whose entries belong together."""
    shapes = [array.shape for array in parts]
    # Element matrices may come flat or not, but two different layouts of one size would pair up wrongly.
    if len({array.size for array in parts}) > 1 or len({shape for shape in shapes if len(shape) > 1}) > 1:
        raise InputError(f"{what} must match in size, but have shapes {', '.join(map(str, shapes))}")
    return [array.ravel() for array in parts]


def first_non_finite(array: Any) -> int | None:
    """Return the position of the first NaN or infinity in a one-dimensional array."""
    finite = np.isfinite(array)
    return None if finite.all() else int(finite.argmin())
