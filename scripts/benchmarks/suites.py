"""Makes the problems of the files beside it by name: a function and its arguments, as in `tets:110` or `upwind:64:10`.

The benchmarks also take the names of psbd's built-in problems, and give those a random right-hand side.
The meshes need scikit-fem. Some problems need published data, in the folder that PSBD_FIELDS names;
docs/benchmarks.md says what and from where.

    python scripts/benchmarks/suites.py FOLDER [NAME ...]

saves problems side by side, by default all suites. If PSBD_PROBLEMS names that folder, the benchmarks load them.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import applications
import diffusion
import numpy as np
import scipy.sparse as sp
import transport
from measuring import say

import psbd

GRAPHS = "neighbours:4000000", "neighbours:600000"  # for SpMV
_PROBLEMS = {function.__name__: function for function in (*diffusion.MODELS, *applications.MODELS, *transport.MODELS)}


def problem(name: str, ctx: psbd.Context) -> tuple[psbd.Matrix, psbd.Vector]:
    """Return a problem in blocks of rows. Raise FileNotFoundError on all ranks if its data is missing. Collective."""
    if name.partition(":")[0] in psbd.gallery.PROBLEMS:
        A = psbd.gallery.problem(name, ctx).A
        return A, psbd.Vector.from_global(None if ctx.rank else diffusion.with_noise(A)[1], A.row_desc)
    S = b = None
    with ctx.comm.collective_errors():
        if ctx.rank == 0:
            S, b = system(name)
    A = psbd.Matrix.from_global(S, ctx)
    return A, psbd.Vector.from_global(b, A.row_desc)


def available(names: Iterable[str], ctx: psbd.Context) -> Iterator[tuple[str, psbd.Matrix, psbd.Vector]]:
    """Yield each problem with its name, and say which ones lack their data. Collective."""
    for name in names:
        try:
            yield name, *problem(name, ctx)
        except FileNotFoundError as error:
            say(f"{name} is left out: {error}")


def system(name: str) -> diffusion.System:
    saved = Path(os.environ.get("PSBD_PROBLEMS", "."), f"{name}.npz")
    return (sp.load_npz(saved), np.load(saved.with_suffix(".npy"))) if saved.exists() else generated(name)


def generated(name: str) -> diffusion.System:
    kind, size, *parameters = name.split(":")
    A, b = _PROBLEMS[kind](int(size), *map(float, parameters))
    A = sp.csr_matrix(A)
    A.sum_duplicates()
    A.eliminate_zeros()
    return A, b


def shuffled(S: Any, points: Any) -> tuple[Any, Any]:
    """Return a matrix, and its rows' points if it has any, in a random order."""
    order = np.random.default_rng(0).permutation(S.shape[0])
    return sp.csr_array(S)[order][:, order].sorted_indices(), None if points is None else points[order]


def _save(folder: Path, name: str) -> None:
    try:
        A, b = generated(name)
    except FileNotFoundError as error:
        print(f"{name} is left out: {error}")
        return
    np.save(folder / f"{name}.npy", b)
    sp.save_npz(folder / f"{name}.npz", A, compressed=False)


if __name__ == "__main__":
    usual = dict.fromkeys([*applications.SUITE, *diffusion.SUITE, *applications.HARD, *transport.SUITE, *GRAPHS])
    names = sys.argv[2:] or [name for name in usual if name.partition(":")[0] not in psbd.gallery.PROBLEMS]
    Path(sys.argv[1]).mkdir(exist_ok=True)
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(_save, Path(sys.argv[1])), names))
