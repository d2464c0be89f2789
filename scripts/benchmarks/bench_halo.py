"""Time what the halo exchange and the all-reduces add on one GPU, by sending a grid's six faces to the rank itself.

The matrix is poisson3d:N with each face tied to the opposite one, so a rank has the messages and the boundary rows of
one in the middle of a 3D process grid. Only the wire is missing.

On several ranks it times an all-reduce of one number, and halos to both neighbours on a ring, with their packing. They
run back to back, in a graph if the transport allows that. The times are the slowest rank's microseconds.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from measuring import gpu_seconds, print_head, print_row, rounded, wall_seconds

import psbd
from psbd.backend import Step
from psbd.cli.printing import byte_size
from psbd.formats import CSR
from psbd.halo import Exchange, Plan, Route
from psbd.matrices.blocks import Blocks

TIE = -0.5  # weaker than the grid's own coupling, so that the matrix stays definite
HALO_BYTES = 1 << 13, 1 << 17, 1 << 19, 1 << 26  # to each side


def wrapped_around(A: psbd.Matrix, n: int) -> psbd.Matrix:
    """Return A with a ghost block that ties opposite faces, each face being one message."""
    ctx, backend = A.ctx, A.ctx.backend
    grid = np.arange(n**3).reshape(n, n, n)
    rows, ghosts = (
        np.concatenate([grid.take(end, axis).ravel() for axis in range(3) for end in ends])
        for ends in ((0, -1), (-1, 0))
    )
    halo = psbd.Halo(A.col_desc, ghosts)
    size = ghosts.size if ctx.transport == "peer" else n * n  # it serves six ranks in one kernel, but one rank in six
    runs = [(0, slice(start, start + size)) for start in range(0, ghosts.size, size)]
    halo.plan, halo.places = Plan(Route(ctx.link, runs, runs), backend.asarray(ghosts.astype(np.int32))), None
    boundary, compact = np.unique(rows, return_inverse=True)
    entries = map(backend.asarray, (compact, np.arange(ghosts.size), np.full(ghosts.size, TIE)))
    ghost = CSR.from_triplets(backend, (boundary.size, ghosts.size), *entries)
    return psbd.Matrix(Blocks(A.blocks.diag, ghost, backend.asarray(boundary), A.row_desc, halo, A.format))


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
    plain = psbd.gallery.problem(f"poisson3d:{n}", alone).A
    wrapped = wrapped_around(psbd.gallery.problem(f"poisson3d:{n}", ctx).A, n)
    # With a smooth right-hand side the residual would rise at first, and a solve that is cut short return an earlier x.
    x = psbd.Vector.from_local(np.random.default_rng(0).standard_normal(n**3), plain.col_desc)
    y = psbd.Vector.zeros(plain.row_desc)
    check_product(plain, wrapped, x, n)
    return {
        "device": ctx.device_name,
        "n": n,
        "transport": transport,
        "product": gpu_seconds(lambda: plain.apply(x, y)),
        "product_with_exchange": gpu_seconds(lambda: wrapped.apply(x, y)),
        "iteration": iteration_seconds(plain, x),
        "iteration_with_exchange": iteration_seconds(wrapped, x),
    }


def step_seconds(steps: Sequence[Step], ctx: psbd.Context, repeats: int) -> float:
    """Return the time of one run of the steps: the median of 7 batches."""
    launch = ctx.backend.replay(list(steps) * repeats).launch

    def batch() -> None:
        for _ in range(5):
            launch()

    batch()
    return wall_seconds([batch], ctx, runs=7)[0] / (5 * repeats)


def halo_seconds(ctx: psbd.Context, size: int, repeats: int) -> float:
    length, backend = size // 8, ctx.backend
    ranks, halves = [(ctx.rank + shift) % ctx.size for shift in (1, -1)], (slice(0, length), slice(length, 2 * length))
    sends, receives = (list(zip(others, halves, strict=True)) for others in (ranks, ranks[::-1]))
    if ctx.size == 2:  # both sides are one neighbour, which gets one message
        sends = receives = [(ranks[0], slice(0, 2 * length))]
    positions = backend.asarray(np.arange(2 * length, dtype=np.int32))
    plan: Any = SimpleNamespace(
        transport=ctx.link, send_positions=positions, ghost_count=2 * length, sends=sends, receives=receives
    )
    program, exchange = ctx.program(), Exchange(plan, np.dtype(float))
    x = program.buffer(backend.asarray(np.arange(2.0 * length) + ctx.rank / ctx.size))
    with program.section() as steps:
        program.add_step(exchange.record(x, program.constant(positions), lambda ghosts: None))
    for step in steps:
        step.run()
    expected = np.arange(2.0 * length) + np.repeat(ranks[::-1], length) / ctx.size
    if ctx.comm.sum(not np.array_equal(backend.to_host(exchange.ghosts), expected)):
        raise SystemExit("the ghosts are wrong")
    return step_seconds(steps, ctx, repeats)


def latencies(ctx: psbd.Context) -> dict[str, Any]:
    repeats = 200 if ctx.link.capturable else 10
    add = ctx.link.allreduce(ctx.backend.xp.zeros(1), ctx.backend.xp.zeros(1))
    halos = {size: halo_seconds(ctx, size, repeats if size < 1 << 20 else 1) for size in HALO_BYTES}
    names = {"device": ctx.device_name, "ranks": ctx.size, "transport": ctx.transport}
    return {**names, "allreduce": step_seconds([add], ctx, repeats), "halos": halos}


def on_several_ranks(ctx: psbd.Context, transports: Sequence[str]) -> list[dict[str, Any]]:
    rows = [latencies(psbd.Context(device=ctx.device, transport=transport)) for transport in transports]
    print_head(ctx, "Ranks", "Transport", "All-reduce", *(f"Halo of 2 x {byte_size(size)}" for size in HALO_BYTES))
    for row in rows:
        times = row["allreduce"], *row["halos"].values()
        print_row(ctx.size, f"`{row['transport']}`", *(rounded(1e6 * seconds) for seconds in times))
    return rows


def on_one_rank(ctx: psbd.Context, transports: Sequence[str], sizes: Sequence[int]) -> list[dict[str, Any]]:
    pair = "with the exchange", "Ratio"
    print_head(ctx, "Grid", "Transport", "Product, µs", *pair, "CG iteration, µs", *pair)
    rows = []
    for n in sizes:
        for transport in transports:
            rows.append(row := measure(n, transport))
            cells = []
            for name in ("product", "iteration"):
                alone, both = row[name], row[f"{name}_with_exchange"]
                cells += [f"{alone * 1e6:.0f}", f"{both * 1e6:.0f}", f"{both / alone:.3f}"]
            print_row(f"{n}³", transport, *cells)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[256, 128], metavar="N")
    parser.add_argument("--transports", nargs="+", metavar="NAME")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the times, in seconds")
    options = parser.parse_args()
    ctx = psbd.Context(device="cuda", transport="staged")
    if ctx.size == 1:
        rows = on_one_rank(ctx, options.transports or ["peer", "nccl", "staged"], options.sizes)
    else:
        rows = on_several_ranks(ctx, options.transports or ["auto", "staged"])
    if options.json and ctx.rank == 0:
        options.json.write_text(json.dumps(rows, indent=1), encoding="utf-8")


if __name__ == "__main__":
    main()
