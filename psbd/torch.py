"""A sparse solve that PyTorch can differentiate."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch._C._functorch import get_unwrapped, is_functorch_wrapped_tensor

from psbd.backend import Array
from psbd.gradients.buffers import borrowed
from psbd.gradients.kept import Options, solve_rows
from psbd.gradients.outer import add_outer, add_outer_in_runs
from psbd.gradients.patterns import Form, require_system
from psbd.solvers.options import Limits
from psbd.solvers.solver import MethodLike, PreconditionerLike
from psbd.utils.errors import InputError

__all__ = ["solve"]


def solve(
    A: torch.Tensor,
    b: torch.Tensor,
    method: MethodLike = "auto",
    preconditioner: PreconditionerLike = "auto",
    rtol: float | None = None,
    maxiter: int | None = None,
    *,
    check: bool = True,
    criterion: str | None = None,
    verbose: bool = False,
) -> torch.Tensor:
    """Solve A x = b where the tensors are, with gradients for b and for the values of A. Not collective.

    A backward pass is one adjoint solve on the same set-up. That is kept, and only refreshed while the pattern stays.

    Parameters
    ----------
    A : Tensor
        A square sparse matrix, in any of PyTorch's layouts.
    b : Tensor
        With the shape (n,) or (n, k), on A's device.
    method, preconditioner, rtol, maxiter, criterion, verbose
        As for `psbd.solve`. They hold for the adjoint solve too.
    check : bool, default True
        With False, a solve that fails gives NaN, and so do the gradients that depend on it.

    Returns
    -------
    Tensor
        With b's shape, in the type that holds A and b.

    Raises
    ------
    ConvergenceError
        If the solve fails, or from `backward` if the adjoint solve does.
    InputError
        If the arguments do not fit.

    Examples
    --------
    >>> import psbd.torch, torch
    >>> values = torch.tensor([2.0, 4.0], requires_grad=True)
    >>> A = torch.sparse_coo_tensor([[0, 1], [0, 1]], values, check_invariants=True)
    >>> psbd.torch.solve(A, torch.ones(2)).sum().backward()
    >>> values.grad
    tensor([-0.2500, -0.0625])
    """
    options = Options(method, preconditioner, Limits(rtol, maxiter, criterion=criterion), check, verbose)
    return (torch.compiler.disable(_solve) if torch.compiler.is_compiling() else _solve)(A, b, options)


def _solve(A: torch.Tensor, b: torch.Tensor, options: Options) -> torch.Tensor:
    _require_tensors(A, b)
    form, first, second, values = _taken_apart(A)
    # Autograd would not notice if the tensor that A was made from changed before the backward pass.
    needs_copy = torch.is_grad_enabled() and (A.requires_grad or b.requires_grad)
    values = values.to(_scalar_type(values.dtype), copy=needs_copy)
    if values.requires_grad:
        values.register_hook(_refuse_graph)
    B = b.to(torch.promote_types(values.dtype, b.dtype))
    X = _Solve.apply(first, second, values, B.unsqueeze(0) if b.ndim == 1 else B.T, form, False, options)
    return X.squeeze(0) if b.ndim == 1 else X.T


class _Solve(torch.autograd.Function):  # type: ignore[misc]
    """Solves with A or Aᴴ, for each row of B. The gradient for B is such a solve, so it can be differentiated too."""

    @staticmethod
    def forward(
        first: torch.Tensor,
        second: torch.Tensor,
        values: torch.Tensor,
        B: torch.Tensor,
        form: Form,
        is_adjoint: bool,
        options: Options,
    ) -> torch.Tensor:
        X = torch.empty(B.shape, dtype=B.dtype, device=B.device)
        with _borrowed(first, second, values, B, X) as (*matrix, sides, out):
            solve_rows(form, matrix, list(sides), list(out), "C" if is_adjoint else "N", options)
        return X

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.save_for_backward(*inputs[:3], output)
        ctx.settings = inputs[4:]

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], *inputs: Any) -> tuple[torch.Tensor, int]:
        """PyTorch maps over no sparse tensor, so only B has a batch."""
        if any(axis is not None for axis in axes[:3]):
            raise InputError("torch.vmap can map over b, but not over A")
        B = inputs[3].movedim(axes[3], 0)
        return _Solve.apply(*inputs[:3], B.flatten(0, 1), *inputs[4:]).reshape(B.shape), 0

    @staticmethod
    def backward(ctx: Any, G: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (first, second, values, X), (form, is_adjoint, options) = ctx.saved_tensors, ctx.settings
        if not ctx.needs_input_grad[2]:
            return None, None, None, _Solve.apply(first, second, values, G, form, not is_adjoint, options), *[None] * 3
        if torch.is_grad_enabled() or any(map(is_functorch_wrapped_tensor, (G, X))):
            Y = _Solve.apply(first, second, values, G, form, not is_adjoint, options)
            of_values = _traced_outer(form, first, second, *((X, Y) if is_adjoint else (Y, X)))
        else:
            Y, of_values = torch.empty_like(X), X.new_zeros(values.shape)
            with _borrowed(first, second, values, X, G, Y, of_values) as (*matrix, solutions, sides, adjoints, total):
                solve_rows(form, matrix, list(sides), list(adjoints), "N" if is_adjoint else "C", options)
                pairs = zip(*((solutions, adjoints) if is_adjoint else (adjoints, solutions)), strict=True)
                if form.format == "coo":
                    add_outer(total, matrix[0], matrix[1], pairs)
                else:
                    add_outer_in_runs(total, matrix[0], matrix[1], form.format == "csr", pairs)
        of_values = (of_values if values.is_complex() else of_values.real).to(values.dtype)
        return None, None, of_values, Y, None, None, None


def _traced_outer(
    form: Form, first: torch.Tensor, second: torch.Tensor, adjoints: torch.Tensor, solutions: torch.Tensor
) -> torch.Tensor:
    """`add_outer` in PyTorch's own operations, for autograd's record and for the tensors of `torch.func`."""
    if form.format != "coo":
        first = torch.repeat_interleave(first.diff(), output_size=second.numel())
    rows, columns = (second, first) if form.format == "csc" else (first, second)
    terms = (left[rows] * right[columns].conj() for left, right in zip(adjoints, solutions, strict=True))
    return -sum(terms, solutions.new_zeros(rows.shape))


def _refuse_graph(gradient: torch.Tensor) -> None:
    """PyTorch's sparse tensors detach their values' gradient without a word, so its derivative would lack terms.

    `torch.func.grad` records a graph even for a first derivative, so only what lies within its wrapper counts.
    """
    is_recorded = gradient.requires_grad and not is_functorch_wrapped_tensor(gradient)
    while is_functorch_wrapped_tensor(gradient):
        gradient = get_unwrapped(gradient)
        is_recorded |= gradient.requires_grad
    if is_recorded:
        raise InputError(
            "the gradient for the values of A cannot be taken with create_graph=True, or by torch.func of tensors that "
            "are not detached, since PyTorch does not differentiate it through a sparse tensor: psbd.jax.solve has "
            "such second derivatives"
        )


def _borrowed(*tensors: torch.Tensor) -> AbstractContextManager[list[Array]]:
    """PyTorch may only have noted a conjugation or a sign."""
    plain = [tensor.detach().resolve_conj().resolve_neg().contiguous() for tensor in tensors]
    return borrowed(plain, lambda: torch.cuda.current_stream(tensors[0].device).cuda_stream)


def _require_tensors(A: Any, b: Any) -> None:
    for name, item in ("A", A), ("b", b):
        if not isinstance(item, torch.Tensor):
            raise InputError(f"{name} must be a torch.Tensor, not {type(item).__name__}")
    if A.layout == torch.strided:
        raise InputError("A must be a sparse tensor: make one with torch.sparse_coo_tensor, or with A.to_sparse()")
    if b.layout != torch.strided:
        raise InputError(f"b must be a dense tensor, but has the layout {b.layout}")
    require_system(tuple(A.shape), tuple(b.shape))
    if A.dense_dim():
        raise InputError("A must be sparse in both dimensions")
    if A.device != b.device or A.device.type not in ("cpu", "cuda"):
        raise InputError(f"A and b must be on one CPU or CUDA device, but are on {A.device} and {b.device}")


def _scalar_type(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32 if dtype.is_floating_point or dtype.is_complex else torch.float64)


def _taken_apart(A: torch.Tensor) -> tuple[Form, torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return what the indices mean, the two arrays of them, and the values, through which gradients reach A."""
    if A.layout not in (torch.sparse_csr, torch.sparse_csc):
        A = (A if A.is_sparse else A.to_sparse_coo()).coalesce()
        rows, columns = A.indices()
        return Form("coo", len(A)), rows, columns, A.values()
    if A.grad_fn is not None and A.grad_fn.name().startswith("SparseCompressedTensorBackward"):
        _keep_gradient_sparse(A)
    format = "csr" if A.layout == torch.sparse_csr else "csc"
    offsets, indices = _compressed_indices(A)
    return Form(format, A.shape[0], must_be_sorted=A.requires_grad), offsets, indices, A.values()


def _compressed_indices(A: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return (A.crow_indices(), A.col_indices()) if A.layout == torch.sparse_csr else (A.ccol_indices(), A.row_indices())


def _keep_gradient_sparse(A: torch.Tensor) -> None:
    """The backward pass of `sparse_csr_tensor` is `gradient.to_dense().sparse_mask(A).values()`, with n² entries.

    For a gradient on the pattern of A the first two steps change nothing, so it is marked to pass them by.
    """
    node, layout, indices = A.grad_fn, A.layout, _compressed_indices(A.detach())

    def mark(gradients: tuple[torch.Tensor | None]) -> tuple[torch.Tensor] | None:
        (G,) = gradients
        if G is None or G.layout != layout or not all(map(torch.equal, _compressed_indices(G), indices)):
            return None
        marked = torch.Tensor._make_subclass(_Masked, G)
        marked.plain = G
        return (marked,)

    if not node.metadata.get(__name__):
        node.metadata[__name__] = True
        node.register_prehook(mark)


class _Masked(torch.Tensor):  # type: ignore[misc]
    """A sparse gradient that has the pattern of the mask that it will meet."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.ops.aten._to_dense.default:
            return args[0]
        if function is torch.ops.aten.sparse_mask.default:
            return args[0].plain
        return function(*(item.plain if isinstance(item, cls) else item for item in args), **(kwargs or {}))
