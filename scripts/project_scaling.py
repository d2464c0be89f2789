"""Project the weak scaling of a CG iteration from bench_halo.py's times and assumed links. It is a model."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from scaling import print_row

from psbd.vectors.index_maps import process_grid

LINKS = {
    "gpus-per-node": 8,
    "node-gb-s": 360.0,  # from one GPU to the others of its node
    "network-gb-s": 40.0,  # from one GPU to other nodes
    "node-us": 10.0,  # the latency of a message, and of an all-reduce, inside a node
    "network-us": 10.0,  # what a hop between nodes adds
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


def iteration_us(measured: dict[str, Any], ranks: int, links: argparse.Namespace) -> float:
    face_kb = 8e-3 * measured["n"] ** 2
    wire = max(
        links.node_us
        + max(inside * face_kb / links.node_gb_s, across * face_kb / links.network_gb_s)
        + links.network_us * bool(across)
        for inside, across in faces(ranks, links.gpus_per_node)
    )
    product, alone, exchanging = (1e6 * measured[key] for key in ("product", "iteration", "iteration_with_exchange"))
    hidden = max(0, product - (exchanging - alone))
    levels = math.ceil(math.log2(math.ceil(ranks / links.gpus_per_node)))
    return exchanging + max(0, wire - hidden) + 2 * (links.node_us + 2 * levels * links.network_us)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measured", type=Path, help="the JSON file that bench_halo.py wrote")
    parser.add_argument("--ranks", type=int, nargs="+", default=[8, 16, 64, 256, 1024])
    for name, default in LINKS.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help=f"default: {default}")
    options = parser.parse_args()
    rows = [row for row in json.loads(options.measured.read_text(encoding="utf-8")) if row["transport"] == "nccl"]
    titles = ["GPUs", "Most faces across the network"]
    titles += [title for row in rows for title in (f"{row['n']}³ a GPU, µs", "Efficiency")]
    print_row(*titles)
    print_row(*["---"] * len(titles))
    for ranks in options.ranks:
        times = [(iteration_us(row, ranks, options), 1e6 * row["iteration"]) for row in rows]
        cells = [cell for time, alone in times for cell in (f"{time:.0f}", f"{alone / time:.0%}")]
        print_row(f"{ranks:,}", max(across for _, across in faces(ranks, options.gpus_per_node)), *cells)


if __name__ == "__main__":
    main()
