"""Time the backward pass of a solve against the forward one, with new values in each step. These are medians, in ms."""

import statistics
import time
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from measuring import new_parser, print_head, print_row, rounded

import psbd

# Takes a factor for the values, solves, and returns the backward pass. Both wait for the device.
Forward: TypeAlias = Callable[[float], Callable[[], object]]


def with_psbd(S: Any, b: Any, device: str) -> Forward:
    ctx, coo = psbd.Context(device=device), S.tocoo()
    A, values = psbd.Matrix.from_global(S, ctx), ctx.backend.asarray(coo.data)
    solver, updater, rhs = psbd.Solver(A), A.updater(coo.row, coo.col), psbd.Vector.from_global(b, A.row_desc)

    def forward(factor: float) -> Callable[[], object]:
        if factor:
            updater.set(factor * values)
        x = solver.solve(rhs).x
        return lambda: (psbd.gradient(solver, x, rhs).A, ctx.backend.synchronize())

    return forward


def with_torch(S: Any, b: Any, device: str) -> Forward:
    import torch

    offsets, columns, values, rhs = (torch.tensor(array, device=device) for array in (S.indptr, S.indices, S.data, b))
    latest = [values]

    def forward(factor: float) -> Callable[[], object]:
        if factor:
            latest[0] = (factor * values).requires_grad_()
        x = psbd.torch.solve(torch.sparse_csr_tensor(offsets, columns, latest[0], S.shape, check_invariants=False), rhs)
        return lambda: torch.autograd.grad(x, latest[0], rhs)[0][0].item()

    return forward


def with_jax(S: Any, b: Any, device: str) -> Forward:
    import jax
    from jax.experimental.sparse import BCSR

    jax.config.update("jax_enable_x64", True)
    offsets, columns, values, rhs = jax.device_put((S.indptr, S.indices, S.data, b), jax.devices(device)[0])
    latest = [values]

    def solve(values: Any) -> Any:
        return psbd.jax.solve(BCSR((values, columns, offsets), shape=S.shape), rhs)

    def forward(factor: float) -> Callable[[], object]:
        if factor:
            latest[0] = factor * values
        x, backward = jax.vjp(solve, latest[0])
        x.block_until_ready()
        return lambda: jax.block_until_ready(backward(rhs))

    return forward


def measure(forward: Forward, repeats: int) -> list[float]:
    """Return the median times of a solve after new values, its backward pass, and a solve with the same values."""
    times = []
    for step in range(repeats + 2):
        marks = [time.perf_counter()]
        backward = forward(1 + step / 100)
        marks.append(time.perf_counter())
        backward()
        marks.append(time.perf_counter())
        forward(0)
        times.append(np.diff([*marks, time.perf_counter()]))
    return [1e3 * statistics.median(column) for column in np.transpose(times[2:])]


LIBRARIES = {"psbd": with_psbd, "torch": with_torch, "jax": with_jax}


def main() -> None:
    parser = new_parser(__doc__, runs=9)
    parser.add_argument("specs", nargs="*", default=["poisson3d:128", "convection3d:128"], help="built-in problems")
    parser.add_argument("--libraries", nargs="+", default=list(LIBRARIES), choices=LIBRARIES)
    options = parser.parse_args()
    ctx = psbd.Context(device=options.device)
    print_head(
        ctx, "Problem", "Through", "Forward", "Forward without new values", "Backward", "In solves without new values"
    )
    for spec in options.specs:
        A, b = psbd.gallery.problem(spec, ctx)
        for name in options.libraries:
            psbd.keep_solvers(psbd.keep_solvers(0))  # two problems may have one pattern
            forward, backward, again = measure(LIBRARIES[name](A.gather(), b.gather(), ctx.device), options.runs)
            print_row(spec, name, *map(rounded, (forward, again, backward)), f"{backward / again:.2f}")


if __name__ == "__main__":
    main()
