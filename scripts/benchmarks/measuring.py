"""What the benchmarks share: options, clocks, and tables in the form that the manual shows."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import psbd
from psbd.utils.launcher import Launcher

T = TypeVar("T")


def new_parser(description: str | None, runs: int, problems: Iterable[str] | None = None) -> argparse.ArgumentParser:
    """Return a parser with `--device`, `--runs` and, if there are default problems, a list of those."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    if problems is not None:
        parser.add_argument("problems", nargs="*", default=list(problems), help="names that suites.py knows")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--runs", type=int, default=runs, help=f"default: {runs}")
    return parser


def timed(function: Callable[[], T], ctx: psbd.Context) -> tuple[T, float]:
    """Return a call's result, and its seconds on the slowest rank. Collective."""
    ctx.backend.synchronize()
    ctx.comm.sum(0)  # the ranks start together
    began = time.perf_counter()
    result = function()
    ctx.backend.synchronize()
    return result, ctx.comm.max(time.perf_counter() - began)


def wall_seconds(functions: Sequence[Callable[[], object]], ctx: psbd.Context, runs: int) -> list[float]:
    """Return each function's median time. They take turns, so that a drift of the machine touches all alike."""
    rounds = [[timed(function, ctx)[1] for function in functions] for _ in range(runs)]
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


class SolverTimes(NamedTuple):
    """A first solve's result, and times in milliseconds. It prints as `set-up + solve (iterations)`."""

    result: psbd.Result
    setup: float
    solve: float
    new_values: float  # a whole solve after the values have changed, with its refresh

    @property
    def total(self) -> float:
        return self.setup + self.solve

    def __str__(self) -> str:
        return f"{rounded(self.setup)} + {rounded(self.solve)} ({self.result.iterations})"


def time_solver(A: psbd.Matrix, b: psbd.Vector, runs: int, *choices: Any, **options: Any) -> SolverTimes:
    """Return the best of some runs of `Solver(A, *choices, **options)`, after one that warms up. Collective."""

    def run() -> SolverTimes:
        fresh = A.copy()  # of which nothing is known yet
        solver, setup = timed(lambda: psbd.Solver(fresh, *choices, **options), A.ctx)
        result, solve = timed(lambda: solver.solve(b), A.ctx)
        if not (b - A @ result.x).norm() <= 1e-8 * b.norm():
            raise SystemExit(f"a solution misses the tolerance: {result.message}")
        fresh.scale(1)
        _, new_values = timed(lambda: solver.solve(b), A.ctx)
        return SolverTimes(result, 1e3 * setup, 1e3 * solve, 1e3 * new_values)

    run()
    times = [run() for _ in range(runs)]
    best = min(times, key=lambda each: each.total)
    return best._replace(new_values=min(each.new_values for each in times))


def rounded(figure: float) -> str:
    """Return a figure with three digits from 10 on, and with two below that."""
    if figure >= 9.95:
        return f"{figure:,.{0 if figure >= 99.95 else 1}f}"
    return f"{figure:#.2g}"


def say(text: str) -> None:
    """Print on rank 0 only."""
    if Launcher.current().rank == 0:
        print(text, flush=True)


def print_row(*cells: object) -> None:
    """Print a row of a Markdown table."""
    say(f"| {' | '.join(map(str, cells))} |")


def print_titles(*titles: str) -> None:
    print_row(*titles)
    say("|---" * len(titles) + "|")


def print_head(ctx: psbd.Context, *titles: str) -> None:
    say(f"\n{ctx.device_name}, {ctx.size} rank(s)\n")
    print_titles(*titles)


def print_mean(speedups: Iterable[float], blanks_before: int, blanks_after: int = 0) -> None:
    """Print a table's last row, with so many empty cells before and after the figure."""
    mean = statistics.geometric_mean(speedups)
    print_row("**Geometric mean**", *[""] * blanks_before, f"**{mean:.2f}**", *[""] * blanks_after)
