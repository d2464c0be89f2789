"""Compare the partitions with serial METIS on the whole graph. The ranks are threads, on the CPU.

A problem is one of diffusion.py, or a Matrix Market file, and is first put in a random order. A cell has the ghosts of
`metis`, and of `rcb` if there are coordinates, over those of serial METIS. With `--seconds`, it has the processor time
of all ranks for `from_global` with each partition, beside that of serial METIS for its cut alone.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import diffusion
import numpy as np
import pymetis
import scipy.io
import scipy.sparse
import suites
from measuring import print_row, print_titles

import psbd
from psbd.comm import Communicator
from psbd.comm.threads import run_on_threads

MESHES = ["poisson2d:512", "poisson3d:64", "tets:50", "quadratic:24", "berea:100"]


def ghosts(S: Any, owners: Any, ranks: int) -> int:
    readers = np.repeat(owners, np.diff(S.indptr))
    return np.unique((S.indices.astype(np.int64) * ranks + readers)[readers != owners[S.indices]]).size


def serial_metis(S: Any, ranks: int) -> Any:
    upper = scipy.sparse.triu(S.astype(bool) + S.T.astype(bool), 1)
    graph = scipy.sparse.csr_array(upper + upper.T)
    adjacency = pymetis.CSRAdjacency(graph.indptr.astype(np.int64), graph.indices.astype(np.int64))
    return np.array(pymetis.part_graph(ranks, adjacency, vweights=np.diff(S.indptr) + 1, recursive=False).vertex_part)


def partitioned(S: Any, ranks: int, partition: str, points: Any) -> Any:
    """Return the owner of each row."""

    def work(comm: Communicator) -> Any:
        ctx = psbd.Context(comm, "cpu")
        return psbd.Matrix.from_global(S, ctx, "csr", partition, coordinates=points).row_desc.owned

    owners = np.empty(S.shape[0], np.int64)
    for rank, owned in enumerate(run_on_threads(ranks, work)):
        owners[owned] = rank
    return owners


def ghost_ratios(S: Any, points: Any, ranks: int) -> str:
    reference, ratios = ghosts(S, serial_metis(S, ranks), ranks), []
    for partition, coordinates in [("metis", None)] if points is None else [("metis", None), ("rcb", points)]:
        owners = partitioned(S, ranks, partition, coordinates)
        loads = np.bincount(owners, np.diff(S.indptr) + 1, ranks)
        if loads.max() > 1.031 * loads.mean():
            raise SystemExit(f"a part of {partition} is {loads.max() / loads.mean() - 1:.1%} above the mean")
        ratios.append(f"{ghosts(S, owners, ranks) / reference:.2f}")
    return ", ".join(ratios)


def processor_seconds(work: Callable[[], object]) -> str:
    work()  # which compiles
    began = time.process_time()
    work()
    return f"{time.process_time() - began:.1f}"


def times(S: Any, points: Any, ranks: int) -> list[str]:
    block, metis = (processor_seconds(partial(partitioned, S, ranks, name, None)) for name in ("block", "metis"))
    rcb = "" if points is None else processor_seconds(partial(partitioned, S, ranks, "rcb", points))
    return [block, metis, rcb, processor_seconds(partial(serial_metis, S, ranks))]


def load(name: str) -> tuple[Any, Any]:
    if Path(name).exists():
        return suites.shuffled(scipy.io.mmread(name), None)
    return suites.shuffled(suites.system(name)[0], diffusion.coordinates(name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=MESHES)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 3, 8, 16])
    parser.add_argument("--seconds", action="store_true")
    options = parser.parse_args()
    if options.seconds:
        print_titles("Problem", "Ranks", "`block`", "`metis`", "`rcb`", "Serial METIS")
    else:
        print_titles("Problem", "Rows", *(f"{ranks} ranks" for ranks in options.ranks))
    for name in options.problems:
        (S, points), title = load(name), Path(name).name.partition(".mtx")[0]
        if options.seconds:
            for ranks in options.ranks:
                print_row(title, ranks, *times(S, points, ranks))
        else:
            print_row(title, f"{S.shape[0]:,}", *(ghost_ratios(S, points, ranks) for ranks in options.ranks))


if __name__ == "__main__":
    main()
