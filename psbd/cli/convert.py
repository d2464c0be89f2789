"""Write a matrix or a vector in another file format, which the suffix of OUT names.

That is .npz for a matrix or .npy for a vector; .petsc, .bin or .dat for PETSc binary; and else Matrix Market.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

from psbd import io
from psbd.cli import arguments, interrupts
from psbd.cli.printing import counted, say
from psbd.context import Context
from psbd.io.distributing import matrix_of, rhs_behind, vector_of
from psbd.io.source import Source, opened
from psbd.io.stored import Request
from psbd.matrices.matrix import Matrix
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import Vector


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("matrix", metavar="IN", help="a file with a matrix or a vector, or a built-in problem")
    parser.add_argument("output", metavar="OUT", help="the file to write")
    parser.add_argument("--rhs-output", metavar="FILE", help="also write the right-hand side that IN holds")
    arguments.add_index_base(parser)
    arguments.add_dtype(parser)
    arguments.add_json(parser)
    parser.set_defaults(run=run, partition="block", coordinates=None)


def run(options: argparse.Namespace) -> int:
    ctx = Context(device="cpu")
    with ctx.comm.collective_errors():
        if ctx.rank == 0:
            arguments.require_separate({"OUT": options.output, "--rhs-output": options.rhs_output}, [options.matrix])
    content, b = _load(options, ctx)
    if options.rhs_output is not None and b is None:
        raise InputError(f"{options.matrix} holds no right-hand side for --rhs-output")
    with interrupts.cleaning_up(is_writing=ctx.rank == 0):
        if isinstance(content, Matrix):
            io.write_matrix(options.output, content)
        else:
            io.write_vector(options.output, content)
        if options.rhs_output is not None and b is not None:
            io.write_vector(options.rhs_output, b)

    if isinstance(content, Matrix):
        kind, (height, width), nonzeros = "matrix", content.shape, content.nnz
    else:
        kind, height, width, nonzeros = "vector", content.size, 1, ctx.comm.sum(int(np.count_nonzero(content.local)))
    report = {
        "input": options.matrix,
        "output": options.output,
        "kind": kind,
        "rows": height,
        "columns": width,
        "nonzeros": nonzeros,
        "dtype": content.dtype.name,
        "has_rhs": b is not None,
        "rhs_output": options.rhs_output,
    }
    if ctx.rank == 0:
        say(json.dumps(report) if options.json else _readable(report))
    return 0


def _load(options: argparse.Namespace, ctx: Context) -> tuple[Matrix | Vector, Vector | None]:
    """Return the input and its right-hand side. The outputs are checked as soon as its kind is known. Collective."""
    if arguments.is_built_in(options.matrix, ctx):
        _check_outputs(options, "matrix", ctx)
        return arguments.load(options, ctx, "csr")
    with opened(
        options.matrix, ctx, options.dtype, Request(index_base=options.index_base, may_be_vector=True)
    ) as source:
        size = _vector_size(source, Path(options.output).suffix.lower())
        _check_outputs(options, "matrix" if size is None else "vector", ctx)
        if size is not None:
            return vector_of(source, Descriptor.block(size, ctx), is_rhs=False), None
        A = matrix_of(source, "csr")
        return A, rhs_behind(source, A)


def _check_outputs(options: argparse.Namespace, kind: str, ctx: Context) -> None:
    with ctx.comm.collective_errors():
        if ctx.rank == 0:
            io.check_output_path(options.output, kind)
            if options.rhs_output is not None:
                io.check_output_path(options.rhs_output)


def _vector_size(source: Source, suffix: str) -> int | None:
    """Return the length of the input if it is to be written as a vector, to a file with this suffix."""
    height, width = source.shape
    if suffix == ".npy" and 1 in (height, width):
        return height * width
    stays_matrix = not source.is_dense if suffix == ".npz" else height == 1 and source.nnz > 0
    return height if width == 1 and not stays_matrix else None


def _readable(report: dict[str, Any]) -> str:
    shape = "{rows:,} x {columns:,}, ".format_map(report) + counted(report["nonzeros"], "nonzero")
    if report["kind"] == "vector":
        shape = f"length {report['rows']:,}"
    lines = [f"{report['kind']:<9}written to {report['output']}: {shape}, {report['dtype']}"]
    if report["rhs_output"] is not None:
        lines.append(f"b        written to {report['rhs_output']}")
    elif report["has_rhs"]:
        lines.append("b        not written: add --rhs-output FILE for the right-hand side")
    return "\n".join(lines)
