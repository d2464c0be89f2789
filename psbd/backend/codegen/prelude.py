"""The names that generated Numba kernels use. `prelude.cu` defines those that both languages share."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, overload

# Twins state `fastmath` so that they inherit nothing. It is off: it slows SpMV and drops checks for NaN.
twin = njit(fastmath=False, error_model="numpy", forceinline=True)

as_float32, as_float64, as_complex64, as_complex128 = np.float32, np.float64, np.complex64, np.complex128
as_int32, as_int64 = np.int32, np.int64
index = np.uint64  # Numba tests a signed index for wrap-around at every use
sqrt, hypot = math.sqrt, math.hypot

CHUNK = 1024  # rows of a product that are computed at a time, and used while they are in the L1 cache
AHEAD = 256  # entries of a matrix between the one in use and the one that is prefetched


@intrinsic
def prefetch(typing: Any, array: Any, position: Any) -> Any:
    """Start to load an entry, which may lie past the array's end. On its own, a core falls behind a matrix's stream."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address, word = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        for_reading, into_all_caches, of_data = word(0), word(3), word(1)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch")
        builder.call(function, [address, for_reading, into_all_caches, of_data])
        return context.get_dummy_value()

    return types.none(array, types.int64), generate


@twin
def select(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return chosen if condition else otherwise


@njit(fastmath={"reassoc"}, forceinline=True)
def accumulate(total: Any, value: Any) -> Any:
    """Add to a sum. Only this addition may be reordered, which lets the compiler vectorise the loop."""
    return total + value


@twin
def divide(numerator: Any, denominator: Any) -> Any:
    """Divide complex numbers without overflow in between, and without an exception for zero."""
    size = abs(denominator)
    product = numerator * complex(denominator.real / size, -denominator.imag / size)
    return complex(product.real / size, product.imag / size)


@twin
def row_totals(x: Any) -> Any:
    """Mark x for `add_term`. See `RowTotals`."""
    return (x,)


def add_term(total: Any, x: Any, row: Any, column: Any, value: Any) -> Any:
    """Add one matrix entry's part in its row's result: of the product with x, of `row_totals`, or of the diagonal."""
    raise NotImplementedError("only kernels can call it")


@overload(add_term, jit_options={"fastmath": False, "error_model": "numpy", "forceinline": True}, strict=False)
def _add_term(total: Any, x: Any, row: Any, column: Any, value: Any) -> Any:
    if isinstance(x, types.NoneType):
        return lambda total, x, row, column, value: total + value if index(row) == index(column) else total
    if isinstance(x, types.Array):
        return lambda total, x, row, column, value: total + type(total)(value) * x[index(column)]
    if isinstance(x[0], types.NoneType):
        return lambda total, x, row, column, value: total + complex(value.real, abs(value * 1.0))
    return lambda total, x, row, column, value: total + complex(value.real, abs(value * 1.0 * x[0][index(column)]))
