"""Time what the halo exchange and the all-reduces add on one GPU, by sending a grid's six faces to the rank itself.

The matrix is poisson3d:N with each face tied to the opposite one, so a rank has the messages and the boundary rows of
one in the middle of a 3D process grid. Only the wire is missing.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from measuring import gpu_seconds, print_head, print_row, wall_seconds

import psbd
from psbd.formats import CSR
from psbd.halo import Plan
from psbd.matrices.blocks import Blocks

TIE = -0.5  # weaker than the grid's own coupling, so that the matrix stays definite


def wrapped_around(A: psbd.Matrix, n: int) -> psbd.Matrix:
    """Return A with a ghost block that ties opposite faces, each face being one message."""
    ctx, backend = A.ctx, A.ctx.backend
    grid = np.arange(n**3).reshape(n, n, n)
    rows, ghosts = (
        np.concatenate([grid.take(end, axis).ravel() for axis in range(3) for end in ends])
        for ends in ((0, -1), (-1, 0))
    )
    halo = psbd.Halo(A.col_desc, ghosts)
    halo.plan, halo.places = Plan(ctx.link, np.zeros_like(ghosts), ghosts), None
    halo.plan.sends = halo.plan.receives = [(0, slice(face * n * n, (face + 1) * n * n)) for face in range(6)]
    boundary, compact = np.unique(rows, return_inverse=True)
    entries = map(backend.asarray, (compact, np.arange(ghosts.size), np.full(ghosts.size, TIE)))
    ghost = CSR.from_triplets(backend, (boundary.size, ghosts.size), *entries)
    return psbd.Matrix(Blocks(A.blocks.diag, ghost, boundary, A.row_desc, halo, A.format))


def check_product(plain: psbd.Matrix, wrapped: psbd.Matrix, x: psbd.Vector, n: int) -> None:
    expected, cube = (plain @ x).local.reshape(n, n, n), x.local.reshape(n, n, n)
    for axis in range(3):
        for end in (0, -1):
            expected.swapaxes(0, axis)[end] += TIE * cube.swapaxes(0, axis)[-1 - end]
    if not abs((wrapped @ x).local - expected.ravel()).max() < 1e-13:
        raise SystemExit("the product with the exchange is wrong")


def iteration_seconds(A: psbd.Matrix, b: psbd.Vector) -> float:
    """Return the time of one CG iteration, from two solves that differ by 96 of them."""
    solver = psbd.Solver(A, "cg", "none", rtol=0)

    def solve(iterations: int) -> None:
        result = solver.solve(b, maxiter=iterations, check=False)
        estimate = result.history[-2]  # the recurrence's, one iteration before the true residual
        if result.iterations != iterations or not 0.5 < estimate / result.relative_residual < 2:
            raise SystemExit(f"CG's recurrence does not match its true residual: {result.message}")

    solve(24)
    short, long = wall_seconds([lambda: solve(24), lambda: solve(120)], A.ctx, runs=7)
    return (long - short) / 96


def measure(n: int, transport: str) -> dict[str, Any]:
    alone, ctx = psbd.Context(device="cuda"), psbd.Context(device="cuda", transport=transport)
    ctx.allreduce = ctx.link.allreduce  # one rank would leave the all-reduces out
    plain, b = psbd.gallery.problem(f"poisson3d:{n}", alone)
    wrapped = wrapped_around(psbd.gallery.problem(f"poisson3d:{n}", ctx).A, n)
    x = psbd.Vector.from_local(np.random.default_rng(0).random(n**3), plain.col_desc)
    y = psbd.Vector.zeros(plain.row_desc)
    check_product(plain, wrapped, x, n)
    return {
        "device": ctx.device_name,
        "n": n,
        "transport": transport,
        "product": gpu_seconds(lambda: plain.apply(x, y)),
        "product_with_exchange": gpu_seconds(lambda: wrapped.apply(x, y)),
        "iteration": iteration_seconds(plain, b),
        "iteration_with_exchange": iteration_seconds(wrapped, b),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[256, 128], metavar="N")
    parser.add_argument("--transports", nargs="+", default=["nccl", "staged"])
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the times, in seconds")
    options = parser.parse_args()
    pair = "with the exchange", "Ratio"
    print_head(psbd.Context(device="cuda"), "Grid", "Transport", "Product, µs", *pair, "CG iteration, µs", *pair)
    rows = []
    for n in options.sizes:
        for transport in options.transports:
            rows.append(row := measure(n, transport))
            cells = []
            for name in ("product", "iteration"):
                alone, both = row[name], row[f"{name}_with_exchange"]
                cells += [f"{alone * 1e6:.0f}", f"{both * 1e6:.0f}", f"{both / alone:.3f}"]
            print_row(f"{n}³", transport, *cells)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1), encoding="utf-8")


if __name__ == "__main__":
    main()
