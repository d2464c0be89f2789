"""Time every public operation, small and large, beside CuPy's (on a GPU) or SciPy's, and check each result.

The matrices have the pattern of the 7-point stencil. Times are warm medians. Under mpiexec, the peer runs on rank 0.
The largest gaps come first, and then the operations that have no peer, by their cost in products with the matrix.
"""

import argparse
import re
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from everyday import algebra, files, solves
from everyday.cases import Case, Inputs
from measuring import print_head, print_row, wall_seconds

import psbd

GROUPS = {
    "vectors": algebra.vectors,
    "imports": algebra.imports,
    "products": algebra.products,
    "matrices": algebra.matrices,
    "halos": algebra.halos,
    "preconditioners": solves.preconditioners,
    "methods": solves.methods,
    "solves": solves.whole_solves,
    "linalg": solves.linalg,
    "files": files.files,
    "commands": files.commands,
}


class Timing(NamedTuple):
    name: str
    rows: int
    seconds: float
    other: str  # what it is compared with
    other_seconds: float
    has_peer: bool

    @property
    def ratio(self) -> float:
        return self.seconds / self.other_seconds


def median_seconds(function: Callable[[], object], ctx: psbd.Context, patience: float) -> float:
    """Return the median of up to 9 calls, on the slowest rank. It makes no further call after `patience` seconds."""
    times: list[float] = []
    ctx.comm.sum(0)  # the ranks start together
    while len(times) < 9 and sum(times) <= patience:
        times.append(ctx.comm.max(*wall_seconds([function], ctx, runs=1)))
    return statistics.median(times)


def measure(case: Case, inputs: Inputs, product_seconds: float, patience: float) -> Timing | None:
    """Return None if the result is wrong. The calls for that check also warm both sides up."""
    ctx = inputs.ctx
    if not inputs.is_right(case):
        return None
    seconds = median_seconds(case.ours, ctx, patience)
    if case.baseline:
        name, function = case.baseline
        function()
        return Timing(case.name, inputs.rows, seconds, name, median_seconds(function, ctx, patience), has_peer=True)
    if case.peer:
        peer_seconds = median_seconds(case.peer if ctx.rank == 0 else lambda: None, ctx, patience)
        return Timing(case.name, inputs.rows, seconds, inputs.peer_name, peer_seconds, has_peer=True)
    return Timing(case.name, inputs.rows, seconds, "A @ x", product_seconds, has_peer=False)


def report(ctx: psbd.Context, timings: list[Timing]) -> None:
    for has_peer, title in ((True, "psbd / other"), (False, "In products")):
        print_head(ctx, "Operation", "Rows", "psbd, ms", "Other", "Other, ms", title)
        for timing in sorted(timings, key=lambda timing: -timing.ratio):
            if timing.has_peer == has_peer:
                ours, other = (f"{seconds * 1e3:,.3f}" for seconds in (timing.seconds, timing.other_seconds))
                print_row(timing.name, f"{timing.rows:,}", ours, timing.other, other, f"{timing.ratio:,.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--sizes", type=int, nargs="+", default=[22, 160], help="points along an edge of the grid")
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--match", default="", help="a regular expression that an operation's name must contain")
    parser.add_argument("--patience", type=float, default=0.05, help="seconds after which a timing is not repeated")
    parser.add_argument("--verbose", action="store_true", help="also print each timing at once, to standard error")
    options = parser.parse_args()
    ctx, timings, wrong = psbd.Context(device=options.device), [], []
    with tempfile.TemporaryDirectory() as folder:
        for size in options.sizes:
            inputs = Inputs(ctx, size, Path(ctx.comm.broadcast(folder)))
            inputs.product()
            product_seconds = median_seconds(inputs.product, ctx, options.patience)
            for case in (case for group in options.groups for case in GROUPS[group](inputs)):
                if not re.search(options.match, case.name):
                    continue
                if timing := measure(case, inputs, product_seconds, options.patience):
                    timings.append(timing)
                    if options.verbose and ctx.rank == 0:
                        print(timing, file=sys.stderr, flush=True)
                else:
                    wrong.append(f"{case.name} at {inputs.rows:,} rows")
    if ctx.rank == 0:
        report(ctx, timings)
    if wrong:
        raise SystemExit(f"wrong results: {'; '.join(wrong)}")


if __name__ == "__main__":
    main()
