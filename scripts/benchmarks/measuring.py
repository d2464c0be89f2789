"""What the benchmarks share."""

import csv
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import psbd


def wall_seconds(functions: Sequence[Callable[[], object]], ctx: psbd.Context, runs: int) -> list[float]:
    """Return each function's median time. They take turns, so that a drift of the machine touches all alike."""

    def once(function: Callable[[], object]) -> float:
        ctx.backend.synchronize()
        began = time.perf_counter()
        function()
        ctx.backend.synchronize()
        return time.perf_counter() - began

    rounds = [[once(function) for function in functions] for _ in range(runs)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def gpu_seconds(function: Callable[[], object]) -> float:
    """Return the time of one warm call by CUDA events: the median of 5 batches of 30."""
    import cupy

    def batch() -> float:
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        for _ in range(30):
            function()
        stop.record()
        stop.synchronize()
        return cupy.cuda.get_elapsed_time(start, stop) / 30e3

    function()
    return statistics.median(batch() for _ in range(5))


def peer_matrix(name: str, ctx: psbd.Context) -> Any:
    """Return a built-in problem's matrix as SciPy's or CuPy's CSR, on one rank."""
    csr: Any = psbd.gallery.problem(name, ctx, "csr").A.blocks.diag
    if ctx.device == "cuda":
        from cupyx.scipy.sparse import csr_matrix
    else:
        from scipy.sparse import csr_matrix
    return csr_matrix((csr.values, csr.columns, csr.row_offsets), csr.shape)


def collection_rows(folder: Path) -> list[dict[str, str]]:
    return list(csv.DictReader((folder / "INDEX.tsv").read_text().splitlines(), delimiter="\t"))


def collection_system(folder: Path, name: str, ctx: psbd.Context) -> tuple[psbd.Matrix, psbd.Vector]:
    """Return a collection's matrix, and its product with a random vector."""
    A = psbd.read_matrix(folder / f"{name}.mtx.gz", ctx)
    return A, A @ psbd.Vector.from_global(np.random.default_rng(0).random(A.shape[1]), A.col_desc)


def print_row(*cells: object) -> None:
    """Print a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(ctx: psbd.Context, *titles: str) -> None:
    print(f"\n{ctx.device_name}, {ctx.size} rank(s)\n")
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_speedups(speedups: dict[str, float]) -> None:
    worst, mean = min(speedups, key=speedups.__getitem__), statistics.geometric_mean(speedups.values())
    print(f"\nGeometric mean of {len(speedups)}: {mean:.2f}. Worst: {speedups[worst]:.2f}, on {worst}")
