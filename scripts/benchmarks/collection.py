"""A folder of NAME.mtx.gz files, with an INDEX.tsv that has a line for each.

Its column `name` has NAME, and `solve` has `yes` for a system to solve. b = A x for a random x in [0, 1).
"""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import psbd


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help=__doc__)
    parser.add_argument("--device", default="auto")
    return parser


def systems(folder: Path, ctx: psbd.Context) -> Iterator[tuple[dict[str, str], psbd.Matrix, psbd.Vector]]:
    """Yield each system with its line of the index. Collective."""
    for line in csv.DictReader((folder / "INDEX.tsv").read_text().splitlines(), delimiter="\t"):
        if line["solve"] == "yes":
            A = psbd.read_matrix(folder / f"{line['name']}.mtx.gz", ctx)
            yield line, A, A @ psbd.Vector.from_global(np.random.default_rng(0).random(A.shape[1]), A.col_desc)
