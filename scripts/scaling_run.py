"""One job of scaling.py. After a pass that compiles the kernels, it times assembly, set-up and solves.

Each repeat sets a new solver up and solves once, as a user does. Each time is the slowest rank's, and the median of the
repeats. An iteration is timed in a second solve, which has nothing to record. A last set-up and solve are profiled.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import psbd

REPORT = "psbd scaling report: "

T = TypeVar("T")


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scaling_run.py", description=__doc__, allow_abbrev=False)
    parser.add_argument("problem")
    for option in ("device", "transport", "format", "method"):
        parser.add_argument(f"--{option}", default="auto")
    parser.add_argument("--preconditioner", help="default: amg for a built-in problem, and auto for a file")
    parser.add_argument("--partition", help="default: grid for a built-in problem, and metis for a file")
    parser.add_argument("--dtype")
    parser.add_argument("--rtol", type=float)
    parser.add_argument("--maxiter", type=int)
    parser.add_argument("--repeats", type=int, default=3, help="timed set-ups and solves (default: 3)")
    return parser


def is_built_in(name: str) -> bool:
    kind, _, size = name.partition(":")
    return kind in psbd.gallery.PROBLEMS and size.isdecimal()


def own_cores() -> frozenset[str]:
    """Return the physical cores that this process may run on, each named by its hardware threads."""
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    files = (Path(topology.format(cpu)) for cpu in os.sched_getaffinity(0))
    return frozenset(file.read_text(encoding="ascii") if file.exists() else str(file) for file in files)


def is_crowded(places: Sequence[tuple[int, frozenset[str]]]) -> bool:
    """Given each rank's node and the cores or cards open to it, return whether some ranks must share one."""
    return any(sum(node == other and rivals <= own for other, rivals in places) > len(own) for node, own in set(places))


def measure(options: argparse.Namespace, ctx: psbd.Context) -> dict[str, Any]:
    name, comm = options.problem, ctx.comm
    partition = options.partition or ("grid" if is_built_in(name) else "metis")

    def timed(work: Callable[[], T]) -> tuple[T, float]:
        ctx.backend.synchronize()
        comm.sum(0)
        began, result = time.perf_counter(), work()
        ctx.backend.synchronize()
        return result, comm.max(time.perf_counter() - began)

    def load() -> tuple[psbd.Matrix, psbd.Vector]:
        if is_built_in(name):
            return psbd.gallery.problem(name, ctx, options.format, options.dtype or "float64", partition)
        A = psbd.read_matrix(name, ctx, options.format, partition, options.dtype)
        return A, psbd.Vector.from_local(np.ones(A.row_desc.local_size), A.row_desc, A.dtype)

    def repeat() -> tuple[float, float, float]:
        fresh = A.copy()  # without what an earlier solver has found out about it
        solver, seconds = timed(lambda: psbd.Solver(fresh, *settings, options.maxiter))
        first, second = (timed(lambda: solver.solve(b, check=False))[1] for _ in range(2))
        return seconds, first, second

    preconditioner: str = options.preconditioner or ("amg" if is_built_in(name) else "auto")
    settings = options.method, preconditioner, options.rtol
    load()
    (A, b), assembly_seconds = timed(load)
    psbd.solve(A, b, *settings, maxiter=2, check=False)
    times = [repeat() for _ in range(max(1, options.repeats))]
    setup_seconds, solve_seconds, again_seconds = map(statistics.median, zip(*times, strict=True))
    with ctx.profile() as profile:
        before = comm.communications
        solver = psbd.Solver(A, *settings, options.maxiter)
        setup_communications = comm.communications - before
        result = solver.solve(b, check=False)
    cards = comm.allgather((comm.node, frozenset([ctx.backend.card])))
    return {
        "ranks": ctx.size,
        "nodes": len({node for node, _ in cards}),
        "shared_gpu": ctx.device == "cuda" and is_crowded(cards),
        "shared_core": is_crowded(comm.allgather((comm.node, own_cores()))),
        "device": ctx.device,
        "device_name": ctx.device_name,
        "transport": ctx.transport,
        "problem": name,
        "partition": partition,
        "format": A.format,
        "rows": A.shape[0],
        "nonzeros": A.nnz,
        "largest_halo": max(comm.allgather(A.halo.indices.size)),
        "method": result.method,
        "preconditioner": result.preconditioner,
        "converged": result.converged,
        "iterations": result.iterations,
        "relative_residual": result.relative_residual,
        "levels": [level.rows for level in result.hierarchy.levels] if result.hierarchy else [],
        "assembly_seconds": assembly_seconds,
        "setup_seconds": setup_seconds,
        "solve_seconds": solve_seconds,
        "iteration_seconds": again_seconds / max(1, result.iterations),
        "setup_communications": setup_communications,
        "profile": profile.phases,
    }


def main() -> None:
    options = parser().parse_args()
    try:
        ctx = psbd.Context(device=options.device, transport=options.transport)
        report = measure(options, ctx)
    except psbd.InputError as error:
        raise SystemExit(f"psbd: error: {error}") from None
    if ctx.rank == 0:
        print(REPORT + json.dumps(report), flush=True)


if __name__ == "__main__":
    main()
