"""Draws the residuals of a solve."""

import numpy as np

from psbd.cli import figures
from psbd.cli.printing import counted
from psbd.solvers.result import Result


def draw(path: str, name: str, result: Result) -> None:
    """Draw a curve for each attempt. Not collective."""
    # A logarithmic axis has no place for zero, nor for numbers near overflow.
    positive = result.history[result.history > 0]
    floor = min(1e-17, positive.min(initial=1) / 10)
    history = np.clip(result.history, max(floor, 1e-100), 1e100)
    with figures.drawing(path, name, (7, 4.5)) as figure:
        axes, first = figure.subplots(), 0
        for attempt in result.attempts:
            if attempt.relative_residual is not None:
                steps = np.arange(first, first + attempt.iterations + 1)
                label = f"{attempt.method} with {attempt.preconditioner}: {attempt.reason}"
                axes.semilogy(steps, history[steps], marker="." if history.size < 60 else None, label=label)
                first += attempt.iterations
        if result.criterion != "backward" and result.rtol:  # the first guess is zero, so `initial` is `rhs`
            axes.axhline(result.rtol, color="grey", linestyle="--", linewidth=1, label=f"rtol {result.rtol:g}")
        outcome = "converged" if result.converged else "not converged"
        axes.set_title(f"{outcome}: {result.relative_residual:.2e} after {counted(first, 'iteration')}", size="medium")
        axes.set(xlabel="iteration", ylabel="relative residual")
        axes.locator_params(axis="x", integer=True)
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
