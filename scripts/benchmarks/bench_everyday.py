"""Time public operations, small and large, beside CuPy's (on a GPU) or SciPy's, and check each result.

The matrices have the pattern of the 7-point stencil. Times are warm medians in milliseconds. Under mpiexec, the peer
runs on rank 0. By default it prints the manual's table, with the peer's times in brackets. With `--match`, the largest
gaps come first, and then the operations that have no peer, by their cost in products with the matrix.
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
from measuring import print_head, print_row, rounded, timed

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

# The manual's table.
COMMON = [
    *["from_global, of SciPy", "from_global, of CuPy", "A.gather", "A.copy", "2 * A"],
    *["A + B, equal patterns", "A + B, other patterns", "A.transpose", "A @ A"],
    *["set-up of amg", "set-up of chebyshev", "set-up of ilu", "set-up of ilut"],
    *["solve(S, b), of SciPy", "solve(S, b), of CuPy", "CG, kept", "CG on a function"],
    *["FCG with a solver", "FCG with a function that calls it"],
    *["linalg.cg", "linalg.minres", "linalg.bicgstab", "linalg.gmres", "linalg.gmres, A an operator"],
]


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
    while len(times) < 9 and sum(times) <= patience:
        times.append(timed(function, ctx)[1])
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


def report_common(ctx: psbd.Context, timings: list[Timing], peer_name: str) -> None:
    def cell(timing: Timing) -> str:
        peer = f" ({rounded(1e3 * timing.other_seconds)})" if timing.other == peer_name else ""
        return rounded(1e3 * timing.seconds) + peer

    print_head(ctx, "Call", *(f"{rows:,} rows" for rows in dict.fromkeys(timing.rows for timing in timings)))
    for name in COMMON:
        if cells := [cell(timing) for timing in timings if timing.name == name]:
            print_row(name, *cells)


def report_gaps(ctx: psbd.Context, timings: list[Timing]) -> None:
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
    parser.add_argument("--groups", nargs="+", choices=GROUPS, help="default: those that the operations need")
    parser.add_argument("--match", help="a regular expression that an operation's name must contain: . for all")
    parser.add_argument("--patience", type=float, default=0.05, help="seconds after which a timing is not repeated")
    parser.add_argument("--verbose", action="store_true", help="also print each timing at once, to standard error")
    options = parser.parse_args()
    ctx, timings, wrong = psbd.Context(device=options.device), [], []
    groups = options.groups or [name for name in GROUPS if options.match or name not in ("halos", "files", "commands")]
    with tempfile.TemporaryDirectory() as folder:
        for size in options.sizes:
            inputs = Inputs(ctx, size, Path(ctx.comm.broadcast(folder)))
            inputs.product()
            product_seconds = median_seconds(inputs.product, ctx, options.patience)
            for case in (case for group in groups for case in GROUPS[group](inputs)):
                if not (re.search(options.match, case.name) if options.match else case.name in COMMON):
                    continue
                if timing := measure(case, inputs, product_seconds, options.patience):
                    timings.append(timing)
                    if options.verbose and ctx.rank == 0:
                        print(timing, file=sys.stderr, flush=True)
                else:
                    wrong.append(f"{case.name} at {inputs.rows:,} rows")
    if options.match:
        report_gaps(ctx, timings)
    else:
        report_common(ctx, timings, inputs.peer_name)
    if wrong:
        raise SystemExit(f"wrong results: {'; '.join(wrong)}")


if __name__ == "__main__":
    main()
