"""Times `psbd.read_matrix` beside `scipy.io.mmread` on Matrix Market files of random values, on one rank."""

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

import psbd

ORDERS = ("rows", "columns", "random")
PER_ROW = 10


def write(path: Path, entries: int, order: str, is_short: bool) -> None:
    """A band of ten diagonals, listed by rows or by columns, or as many entries in random places."""
    rng, n = np.random.default_rng(0), entries // PER_ROW
    if order == "random":
        indices = [rng.integers(n, size=n * PER_ROW, dtype=np.int32) for _ in range(2)]
    else:
        slow = np.arange(n, dtype=np.int32)
        fast = np.sort((slow[:, None] + np.arange(PER_ROW, dtype=np.int32) ** 3) % n)
        indices = [slow.repeat(PER_ROW), fast.ravel()][:: 1 if order == "rows" else -1]
    values = rng.integers(1, 10, n * PER_ROW) * -1.0 if is_short else rng.standard_normal(n * PER_ROW)
    scipy.io.mmwrite(path, scipy.sparse.coo_array((values, indices), (n, n)))


def timed(read: Callable[[], Any]) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    read()
    return time.perf_counter() - wall, time.process_time() - cpu


def measure(path: Path, device: str, format: str, repeats: int) -> dict[str, Any]:
    """The readers take turns, and each keeps its best times. The peak memory is psbd's, which is the larger."""
    ctx = psbd.Context(device=device)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    readers = [lambda: psbd.read_matrix(path, ctx, format), lambda: scipy.io.mmread(path)]
    ours, scipys = np.min([[timed(read) for read in readers] for _ in range(repeats)], axis=0)
    figures = {
        "psbd_seconds": ours[0],
        "mmread_seconds": scipys[0],
        "ratio": ours[0] / scipys[0],
        "cpu_time_ratio": ours[1] / scipys[1],
        "peak_gib": (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 2**20,
    }
    return {name: round(float(figure), 2) for name, figure in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, nargs="+", default=[10**7])
    parser.add_argument("--orders", nargs="+", choices=ORDERS, default=ORDERS)
    parser.add_argument("--short", action="store_true", help="values of one digit, in place of 17")
    parser.add_argument("--format", default="auto")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    # Each step has a process of its own, so that the peak memory is that step's.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with fresh, tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "matrix.mtx"
        for entries in options.entries:
            for order in options.orders:
                fresh.submit(write, path, entries, order, options.short).result()
                figures = fresh.submit(measure, path, options.device, options.format, options.repeats).result()
                print(json.dumps({"entries": entries, "order": order, **figures}), flush=True)


if __name__ == "__main__":
    main()
