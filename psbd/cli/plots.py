"""The pictures of `--plot`. Only this module imports matplotlib, which is optional."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd.cli import interrupts
from psbd.cli.printing import counted
from psbd.io.streams import require_writable, writing
from psbd.matrices.matrix import Matrix
from psbd.solvers.result import Result
from psbd.utils.errors import InputError

SUFFIXES = (".png", ".svg", ".pdf")
_LONGEST_TITLE = 56

CELLS = 400  # along a side, at most
_MOST_BORDERS = 32
_OWN, _GHOST = (0.05, 0.25, 0.55), (0.85, 0.3, 0.0)


def check(path: str) -> None:
    """Refuse what would fail once the work is done. Not collective."""
    if Path(path).suffix.lower() not in SUFFIXES:
        raise InputError(f"cannot draw to {path}: its name must end in one of {', '.join(SUFFIXES)}")
    try:
        import matplotlib.figure  # noqa: F401
    except ImportError as error:
        raise InputError(f"--plot needs matplotlib ({error}): run `pip install matplotlib`") from None
    require_writable(path)


@contextmanager
def _drawing(path: str, title: str, size: tuple[float, float]) -> Iterator[Any]:
    """Yield an empty figure, and save it in the end. The title stays plain text, whatever it holds."""
    import matplotlib.style
    from matplotlib.figure import Figure

    # A user's own style could send the text through TeX.
    with matplotlib.style.context(["default", {"svg.fonttype": "none"}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(size, dpi=150, layout="constrained")
        title = title if len(title) <= _LONGEST_TITLE else f"...{title[-_LONGEST_TITLE:]}"
        figure.suptitle("".join(letter if letter.isprintable() else "?" for letter in title), parse_math=False)
        yield figure
        with interrupts.cleaning_up(), writing(path) as file:
            figure.savefig(file, format=Path(path).suffix[1:].lower())


def draw_convergence(path: str, name: str, result: Result) -> None:
    """Draw the residuals of a solve, with a curve for each attempt. Not collective."""
    # A logarithmic axis has no place for zero, nor for numbers near overflow.
    positive = result.history[result.history > 0]
    floor = min(1e-17, positive.min(initial=1) / 10)
    history = np.clip(result.history, max(floor, 1e-100), 1e100)
    with _drawing(path, name, (7, 4.5)) as figure:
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


def cell_counts(A: Matrix) -> NDArray[np.int64]:
    """Return three grids that count the entries in each cell. Collective, and only the counts travel.

    The first has all entries, in the user's numbering. The others have the entries in a rank's own columns and those
    in its ghost columns, with rows and columns numbered rank by rank.
    """
    ctx, blocks, to_host = A.ctx, A.blocks, A.ctx.backend.to_host
    shape = [max(1, min(CELLS, size)) for size in A.shape]
    row_starts, column_starts = A.row_desc.map.offsets[:-1], A.col_desc.map.offsets[:-1]
    owners, positions = A.col_desc.map.locate(A.halo.indices)
    with ctx.comm.collective_errors():
        counts = np.zeros((3, *shape), np.int64)
        own_columns = column_starts[ctx.rank] + np.arange(A.col_desc.local_size)
        by_user = np.concatenate((A.col_desc.owned, A.halo.indices))
        by_rank = np.concatenate((own_columns, column_starts[owners] + positions))

        def add(grid: NDArray[np.int64], *indices: NDArray[Any]) -> None:
            down, across = (
                index * cells // max(1, size) for index, cells, size in zip(indices, shape, A.shape, strict=True)
            )
            grid += np.bincount(down * shape[1] + across, minlength=grid.size).reshape(shape)

        for grid, block in zip(counts[1:], (blocks.diag, blocks.offdiag), strict=True):
            rows, columns = (to_host(array).astype(np.int64) for array in blocks.layout(block)[:2])
            add(counts[0], A.row_desc.owned[rows], by_user[columns])
            add(grid, row_starts[ctx.rank] + rows, by_rank[columns])
    return ctx.comm.totals(counts)


def draw_pattern(path: str, name: str, A: Matrix, partition: str) -> None:
    """Draw the pattern, and on several ranks the partition beside it. Collective."""
    ctx, (whole, own, ghost) = A.ctx, cell_counts(A)
    row_starts, column_starts = A.row_desc.map.offsets[:-1], A.col_desc.map.offsets[:-1]
    with ctx.comm.collective_errors():
        if ctx.rank > 0:
            return
        panels, (height, width) = min(2, ctx.size), A.shape
        with _drawing(path, name, (5.5 * panels, 5.8)) as figure:
            left, *others = figure.subplots(1, panels, squeeze=False)[0]
            _show(left, A, f"{height:,} x {width:,}, {counted(A.nnz, 'nonzero')}", [(whole, _OWN)])
            for right in others:
                title = f"rank by rank ({partition}, {ctx.size} ranks): {ghost.sum():,} in ghost columns, orange"
                _show(right, A, title, [(own, _OWN), (ghost, _GHOST)])
                if ctx.size <= _MOST_BORDERS:
                    for row, column in zip(row_starts[1:], column_starts[1:], strict=True):
                        right.axhline(row - 0.5, color="grey", linewidth=0.5)
                        right.axvline(column - 0.5, color="grey", linewidth=0.5)


def _show(axes: Any, A: Matrix, title: str, layers: list[tuple[NDArray[np.int64], tuple[float, ...]]]) -> None:
    """A fuller cell is darker, and a single entry still shows."""
    image, fullest = np.ones((*layers[0][0].shape, 3)), max(1, *(counts.max() for counts, _ in layers))
    for counts, colour in layers:
        strength = 0.4 + 0.6 * np.log1p(counts[counts > 0]) / np.log1p(fullest)
        image[counts > 0] = 1 - strength[:, None] * (1 - np.array(colour))
    height, width = (max(1, size) for size in A.shape)
    aspect = "equal" if 0.25 <= height / width <= 4 else "auto"
    axes.imshow(image, extent=(-0.5, width - 0.5, height - 0.5, -0.5), interpolation="nearest", aspect=aspect)
    axes.set_title(title, size="medium")
    axes.set(xlabel="column", ylabel="row")
    axes.locator_params(integer=True, nbins=5)
