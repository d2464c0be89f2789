"""Adopts the matrices and operators of SciPy and CuPy, which the calling process solves with on its own."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from psbd.backend import Device, cpu_backend
from psbd.comm import Communicator, Launcher
from psbd.context import Alone, Context, chosen_backend
from psbd.matrices.linear_operator import Function, LinearOperator
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.precond import Preconditioner
from psbd.solvers.auto import Auto
from psbd.utils import arrays, checks
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import Vector
from psbd.vectors.whole_arrays import as_array, as_vectors, require_one_rank, whole_array

_OPTIONS = str, type, Preconditioner, Auto


def device_for(A: Any, b: Any, device: str) -> str:
    """Return what `auto` and `cuda` mean, as far as b decides it."""
    if isinstance(A, Operator) or device not in ("auto", "cuda"):
        return device
    with suppress(*checks.ARRAY_ERRORS):  # an unfit b is reported where it is read
        return _where(device, A, b) if arrays.is_on_gpu(b) else device
    return device


def adopted_matrix(A: Any, M: Any, device: str) -> Operator:
    """Return ours as it is, or a copy of any other library's matrix, or a wrapper of its operator.

    With `device="auto"` a GPU is used if there is one, unless A or the preconditioner M is a function of host arrays.
    """
    wanted = Device.named(device)
    if isinstance(A, Operator):
        if not wanted.allows(A.ctx.backend):
            where = f"cuda:{A.ctx.gpu}" if wanted.kind == A.ctx.device else A.ctx.device
            raise InputError(f"device is '{device}', but the matrix is on '{where}'")
        return A
    if not (hasattr(A, "shape") or isinstance(A, list | tuple)):
        raise InputError(f"A must be a matrix or a LinearOperator of psbd, SciPy or CuPy, not {type(A).__name__}")
    A, M = (_readable(item, name) for item, name in ((A, "A"), (M, "the preconditioner")))
    if isinstance(M, Operator):
        require_one_rank(M.row_desc, "A")
        return adopted_matrix(_operator(A, M.row_desc, "A"), M, device)
    if arrays.is_on_gpu(A) or arrays.is_on_gpu(M):
        device = _where(device, A, M)
    elif device == "auto" and (_is_function(A) or _is_function(M)):
        device = "cpu"
    ctx = own_context(device)
    return _operator(A, Descriptor.block(A.shape[0] if len(A.shape) else 0, ctx), "A")


def adopted_preconditioner(M: Any, A: Operator) -> Any:
    """Return options and our own objects as they are, and anything else as a matrix or an operator that fits A."""
    if M is None or isinstance(M, (Operator, *_OPTIONS)):
        return M
    require_one_rank(A.row_desc, "the preconditioner")
    if callable(M) and not hasattr(M, "matvec"):
        return LinearOperator(A.row_desc, _on_vectors(M, M), A.dtype)
    return _operator(_readable(M, "the preconditioner"), A.row_desc, "the preconditioner")


def _where(device: str, *items: Any) -> str:
    """A program that has some of its data on a GPU has chosen that GPU, unless it names another device."""
    if device not in ("auto", "cuda"):
        return device
    return next((f"cuda:{gpu}" for gpu in map(arrays.gpu_of, items) if gpu is not None), "cuda")


def own_context(device: str) -> Context:
    """Return the calling process's own context, and make its GPU current. The ranks of a node spread over them."""
    if device in _ended_on_the_cpu:
        return _context_on(cpu_backend())
    backend = chosen_backend(Communicator(), device, Launcher.current().node_rank or 0)
    if backend is cpu_backend():
        _ended_on_the_cpu.add(device)
    return _context_on(backend)


_ended_on_the_cpu: set[str] = set()  # so that `auto` looks for a GPU in vain, and warns, only once
_context_on = cache(Alone)


def _is_function(item: Any) -> bool:
    return hasattr(item, "matvec") or (callable(item) and not isinstance(item, type))


def _readable(item: Any, what: str) -> Any:
    """Return a dense matrix as NumPy's or CuPy's, and anything else as it is."""
    is_dense = not (item is None or isinstance(item, _OPTIONS) or _is_function(item) or hasattr(item, "tocoo"))
    return checks.numeric_array(item, what) if is_dense else item


def _operator(item: Any, desc: Descriptor, what: str) -> Operator:
    if (shape := tuple(item.shape)) != (desc.size, desc.size):
        is_square = len(shape) == 2 and shape[0] == shape[1]
        wanted = "a square matrix" if not is_square else f"{desc.size} x {desc.size}, like the other matrix"
        raise InputError(f"{what} must be {wanted}, but has shape {shape}")
    if hasattr(item, "matvec"):
        dtype = checks.scalar_type_for(np.dtype(getattr(item, "dtype", None)))
        adjoint = _on_vectors(item.rmatvec, item) if hasattr(item, "rmatvec") else None
        return LinearOperator(desc, _on_vectors(item.matvec, item), dtype, adjoint)
    matrix = Matrix.from_global(item, desc.ctx)
    return matrix if matrix.row_desc == desc else matrix.redistribute(desc)


def _on_vectors(function: Callable[[Any], Any], owner: Any) -> Function:
    """SciPy's operators get NumPy arrays and CuPy's get CuPy arrays. Others get those of the solve's device."""
    is_bound = arrays.is_scipys_or_cupys(owner)

    def wrapper(x: Vector) -> Vector:
        result = function(arrays.like(owner, as_array(x)) if is_bound else as_array(x))
        what = "the result of an operator's function"
        return as_vectors(whole_array(result, x.desc, what, may_be_several=False), x.desc)[0]

    return wrapper
