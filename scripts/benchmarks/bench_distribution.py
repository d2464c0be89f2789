"""Measure how assembly's memory and the halo depend on the division of the rows. Launch it on 16 ranks, on the CPU.

Neither figure is a time, so the ranks may share cores.
"""

import tracemalloc

import numpy as np
import scipy.sparse
from measuring import print_row
from mpi4py import MPI

import psbd

WORLD = MPI.COMM_WORLD


def assembly_peak(ctx: psbd.Context, side: int, layers: int, shifted: bool) -> float:
    """Return the largest peak of any rank, in bytes a row, for `layers` planes a rank of a 7-point grid.

    With `shifted` an owner function gives each block to the next rank, so every entry has to travel.
    """
    plane = side * side
    n = plane * layers * ctx.size
    tracemalloc.start()
    desc = blocks = psbd.Descriptor.block(n, ctx)
    if shifted:
        desc = psbd.Descriptor.from_owner(n, lambda i: (i // (plane * layers) + 1) % ctx.size, ctx)
    builder, rows = psbd.MatrixBuilder(desc), blocks.owned
    for step in (0, -1, 1, -side, side, -plane, plane):
        builder.add(rows, (rows + step) % n, np.ones(rows.size))
    builder.assemble()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return ctx.comm.max(peak) / desc.local_size


def memory(ctx: psbd.Context) -> list[str]:
    assembly_peak(ctx, 4, 4, shifted=True)  # imports whatever it needs
    return [f"{assembly_peak(ctx, 50, 40, shifted):.0f}" for shifted in (False, True)]


def halos(ctx: psbd.Context, side: int = 48) -> list[int]:
    """Return the ghosts of all ranks, in blocks and after METIS, for a 7-point mesh in random order."""
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    order = np.random.default_rng(0).permutation(side**3)
    mesh = scipy.sparse.kronsum(scipy.sparse.kronsum(line, line), line, format="csr")[order][:, order]
    matrices = (psbd.Matrix.from_global(mesh, ctx, partition=partition) for partition in ("block", "metis"))
    return [ctx.comm.sum(A.halo.indices.size) for A in matrices]


def main() -> None:
    if WORLD.rank == 0:
        peaks = "Peak bytes a row: own rows", "another rank's rows"
        print_row("Ranks", *peaks, "Ghosts: blocks", "METIS", "Ratio")
        print_row(*["---"] * 6)
    for ranks in (2**power for power in range(1, WORLD.size.bit_length())):
        comm = WORLD.Split(0 if WORLD.rank < ranks else MPI.UNDEFINED)
        if comm != MPI.COMM_NULL:
            ctx = psbd.Context(comm, "cpu")
            peak, (in_blocks, cut) = memory(ctx), halos(ctx)
            if ctx.rank == 0:
                print_row(ranks, *peak, f"{in_blocks:,}", f"{cut:,}", f"{in_blocks / cut:.0f}")
            comm.Free()


if __name__ == "__main__":
    main()
