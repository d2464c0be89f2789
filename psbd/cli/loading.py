"""The arguments that all commands share, and the matrix that they name."""

import argparse
import os.path
import re

from psbd import checks, gallery, io
from psbd.algebra.partitions import PARTITIONS
from psbd.context import DEVICES, Context
from psbd.matrix import Matrix
from psbd.vector import Vector


def declare(parser: argparse.ArgumentParser) -> None:
    problems = ", ".join(f"{name}:N" for name in gallery.PROBLEMS)
    parser.add_argument("matrix", metavar="MATRIX", help=f"a Matrix Market file (also .gz or .bz2), or {problems}")
    add_choice(parser, "partition", *PARTITIONS)
    add_choice(parser, "device", *DEVICES)
    parser.add_argument("--dtype", help=f"{', '.join(checks.SCALAR_TYPES)} (default: double precision)")
    parser.add_argument("--json", action="store_true", help="print the report as one JSON object")


def add_choice(parser: argparse.ArgumentParser, option: str, default: str, *others: str) -> None:
    """Declare an option whose value the library checks."""
    parser.add_argument(f"--{option}", default=default, help=f"{', '.join([default, *others])} (default: {default})")


def load(options: argparse.Namespace, ctx: Context, format: str) -> tuple[Matrix, Vector | None]:
    """Return the matrix and, for a built-in problem, its right-hand side."""
    name = options.matrix
    looks_built_in = name.partition(":")[0] in gallery.PROBLEMS or re.fullmatch(r"\w+:\d+", name)
    if ctx.comm.broadcast(bool(looks_built_in) and not os.path.isfile(name)):  # noqa: PTH113 (it never raises)
        return gallery.problem(name, ctx, format, options.dtype or "float64", options.partition)
    return io.read_matrix(name, ctx, format, options.partition, options.dtype), None
