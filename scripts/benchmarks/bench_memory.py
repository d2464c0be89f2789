"""Find the highest peak of memory on any CPU rank, in bytes for each of its 100,000 rows of a 7-point matrix.

Run it under mpiexec, on several numbers of ranks. They may share cores.
"""

import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import diffusion
import numpy as np
import suites
from measuring import print_head, print_row

import psbd

ROWS, SIDE = 100_000, 50


def assemble(ctx: psbd.Context, shift: int) -> psbd.Matrix:
    """Each rank adds a block of rows, which belongs to the rank that is `shift` further on."""
    n = ROWS * ctx.size
    desc = blocks = psbd.Descriptor.block(n, ctx)
    if shift:
        desc = psbd.Descriptor.from_owner(n, lambda i: (i // ROWS + shift) % ctx.size, ctx)
    builder, rows = psbd.MatrixBuilder(desc), blocks.owned
    for step in (0, -1, 1, -SIDE, SIDE, -(SIDE**2), SIDE**2):
        builder.add(rows, (rows + step) % n, np.ones(rows.size))
    return builder.assemble()


def peak_bytes(work: Callable[[], object], ctx: psbd.Context) -> float:
    work()  # which imports and compiles
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return ctx.comm.max(peak)


def main() -> None:
    ctx, S, points = psbd.Context(device="cpu"), None, None
    if ctx.rank == 0:
        name = f"poisson3d:{round((ROWS * ctx.size) ** (1 / 3))}"
        S, points = suites.shuffled(suites.system(name)[0], diffusion.coordinates(name))
    A = psbd.Matrix.from_global(S, ctx, "csr")
    own_points = psbd.MultiVector.from_global(points, A.row_desc).local
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            "Assembly of its own rows": lambda: assemble(ctx, shift=0),
            "Of another rank's": lambda: assemble(ctx, shift=1),
            "`metis`": lambda: A.redistribute("metis"),
            "`rcb`": lambda: A.redistribute("rcb", coordinates=own_points),
            "`write_matrix`": lambda: psbd.write_matrix(Path(folder, "A.petsc"), A),
        }
        print_head(ctx, "Ranks", *cases)
        print_row(ctx.size, *(f"{peak_bytes(work, ctx) / ROWS:.0f}" for work in cases.values()))


if __name__ == "__main__":
    main()
