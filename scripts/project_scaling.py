"""Project the weak scaling of a whole multigrid solve, with its set-up, to many GPUs. It is a model.

Each study is what `scaling.py strong poisson3d:N --ranks 1 2` wrote, where the two ranks may share a GPU. Every GPU of
the projection gets N³ rows. docs/scaling.md explains the terms.
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scaling import print_row, print_titles

from psbd.vectors.index_maps import process_grid

ASSUMED = {
    "gpus-per-node": 8,
    "node-gb-s": 360.0,  # from one GPU to the others of its node
    "network-gb-s": 40.0,  # from one GPU to other nodes
    "node-us": 10.0,  # the latency of a message, and of an all-reduce, inside a node
    "network-us": 10.0,  # what a hop between nodes adds
    "iterations-per-doubling": 0.25,  # what twice the rows add
}


def faces(ranks: int, gpus_per_node: int) -> set[tuple[int, int]]:
    """Return the numbers of faces that ranks have inside their node and across the network."""
    nodes = np.arange(ranks).reshape(process_grid(ranks)[::-1]) // gpus_per_node
    inside, across = np.zeros((2, *nodes.shape), int)
    for axis in range(3):
        is_cut = np.diff(nodes, axis=axis) != 0
        for side in (slice(1, None), slice(None, -1)):
            inside[(slice(None),) * axis + (side,)] += ~is_cut
            across[(slice(None),) * axis + (side,)] += is_cut
    return set(zip(inside.ravel().tolist(), across.ravel().tolist(), strict=True))


class Work(NamedTuple):
    """A set-up, or one iteration, as it was measured. The counts are those of one of two ranks."""

    alone: float  # seconds on one rank
    overhead: float  # seconds that two ranks take beyond their share of that
    exchanges: float
    reductions: float
    face_bytes: float  # all that went through the one face between them


class Study(NamedTuple):
    side: int
    levels: list[int]  # the rows of each
    iterations: int
    setup: Work
    iteration: Work

    @classmethod
    def of(cls, runs: list[dict[str, Any]]) -> "Study":
        by_ranks = {run["ranks"]: run for run in runs}
        one, two = by_ranks.get(1), by_ranks.get(2)
        if not (one and two and one["rows"] == two["rows"] and len(one.get("levels", [])) > 1):
            raise ValueError("it must be a strong study with multigrid, on 1 and 2 ranks")
        share = 1 if two["shared_gpu" if two["device"] == "cuda" else "shared_core"] else 0.5
        setup, halo, sums = (two["profile"][phase] for phase in ("set-up", "halo wait", "reductions"))
        each = 2 * two["iterations"]  # the profile has the traffic of both ranks

        def seconds(run: dict[str, Any]) -> tuple[float, float]:
            return run["setup_seconds"], run["solve_seconds"] / run["iterations"]

        times = [(alone, max(0, both - share * alone)) for alone, both in zip(seconds(one), seconds(two), strict=True)]
        return cls(
            round(one["rows"] ** (1 / 3)),
            one["levels"],
            one["iterations"],
            Work(*times[0], 0, two["setup_communications"], setup["bytes"] / 2),
            Work(*times[1], halo["messages"] / each, sums["messages"] / each, halo["bytes"] / each),
        )

    def added_levels(self, ranks: int) -> float:
        return math.log(ranks) / math.log(self.levels[0] / self.levels[-1]) * (len(self.levels) - 1)


def seconds_of(work: Work, level: float, study: Study, ranks: int, assumed: argparse.Namespace) -> float:
    """Return the time of a piece of work on so many ranks. `level` is what a small level adds to it."""
    added, nodes = study.added_levels(ranks), math.ceil(ranks / assumed.gpus_per_node)
    nanoseconds_a_byte = max(
        max(inside / assumed.node_gb_s, across / assumed.network_gb_s)
        for inside, across in faces(ranks, assumed.gpus_per_node)
    )
    wire = 1e-9 * nanoseconds_a_byte * work.face_bytes
    exchange = 1e-6 * (assumed.node_us + assumed.network_us * (nodes > 1))
    reduction = 1e-6 * (assumed.node_us + 2 * math.ceil(math.log2(nodes)) * assumed.network_us)
    distribution = work.overhead + work.exchanges * exchange + work.reductions * reduction
    return work.alone + added * level + (1 + added / len(study.levels)) * distribution + wire


def projected(study: Study, smallest: Study, ranks: int, assumed: argparse.Namespace) -> tuple[float, float]:
    """Return the seconds of the set-up and of the solve. A further level costs the mean of those of `smallest`."""
    if ranks == 1:
        return study.setup.alone, study.iterations * study.iteration.alone
    setup, iteration = (
        seconds_of(work, small.alone / len(smallest.levels), study, ranks, assumed)
        for work, small in ((study.setup, smallest.setup), (study.iteration, smallest.iteration))
    )
    return setup, (study.iterations + assumed.iterations_per_doubling * math.log2(ranks)) * iteration


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", type=Path, nargs="+", help="JSON files that scaling.py wrote")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 8, 16, 64, 256, 1024])
    for name, default in ASSUMED.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help=f"default: {default}")
    options, studies = parser.parse_args(), []
    if min(*options.ranks, options.gpus_per_node, options.node_gb_s, options.network_gb_s) <= 0:
        parser.error("counts and bandwidths must be positive")
    for path in options.studies:
        try:
            studies.append(Study.of(json.loads(path.read_text(encoding="utf-8"))["runs"]))
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"{path} is no study of scaling.py that suits: {error}")
    smallest = min(studies, key=lambda study: study.side)
    titles = ["GPUs", "Most faces across the network"]
    titles += [title for study in studies for title in (f"{study.side}³ a GPU: set-up + solve, ms", "Efficiency")]
    print_titles(titles)
    for ranks in options.ranks:
        cells = []
        for study in studies:
            alone, (setup, solve) = (projected(study, smallest, count, options) for count in (1, ranks))
            cells += [f"{1e3 * setup:.0f} + {1e3 * solve:.0f}", f"{sum(alone) / (setup + solve):.0%}"]
        print_row(f"{ranks:,}", max(across for _, across in faces(ranks, options.gpus_per_node)), *cells)


if __name__ == "__main__":
    main()
