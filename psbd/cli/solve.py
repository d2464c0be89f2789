"""Solve A x = b on all ranks. The exit status is 0 if the solve converged, 1 if not, and 2 for bad input."""

import argparse
import json
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from psbd import io
from psbd.attempts import Attempt
from psbd.cli import loading
from psbd.context import Context
from psbd.errors import InputError
from psbd.formats import FORMAT_NAMES
from psbd.halo import TRANSPORTS
from psbd.krylov import CRITERIA, METHODS
from psbd.matrix import Matrix
from psbd.options import DEFAULT_MAXITER, Limits, checked_method, checked_preconditioner
from psbd.precond import PRECONDITIONERS
from psbd.solver import solve
from psbd.vector import Vector


def declare(parser: argparse.ArgumentParser) -> None:
    loading.declare(parser)
    parser.add_argument("--rhs", metavar="FILE", help="b as a Matrix Market file (default: the problem's own, or ones)")
    loading.add_choice(parser, "method", "auto", *METHODS)
    loading.add_choice(parser, "preconditioner", "auto", *PRECONDITIONERS)
    loading.add_choice(parser, "format", *FORMAT_NAMES, "hll:HACK_SIZE")
    loading.add_choice(parser, "transport", *TRANSPORTS)
    parser.add_argument("--rtol", type=float, help="stop at |b - Ax| <= RTOL |b| (default: 1e-8, or 1e-5 in single)")
    parser.add_argument("--atol", type=float, help="also stop at |b - Ax| <= ATOL (default: 0)")
    loading.add_choice(parser, "criterion", *CRITERIA)
    parser.add_argument("--maxiter", type=int, help=f"the most iterations (default: {DEFAULT_MAXITER})")
    parser.add_argument("--output", metavar="FILE", help="write x as a Matrix Market file, if the solve converges")
    parser.add_argument("--profile", action="store_true", help="print the time and the traffic of each phase")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    ctx = Context(device=options.device, transport=options.transport)
    with ctx.comm.agreement():  # before any long work
        choices = checked_method(options.method), checked_preconditioner(options.preconditioner)
        limits = Limits(options.rtol, options.maxiter, options.atol, options.criterion).checked()
        if options.output is not None and ctx.rank == 0:
            _check_output(options)

    with ctx.profile() if options.profile else nullcontext() as profile:
        began = time.perf_counter()
        A, b, rhs = _load(options, ctx)
        ctx.backend.synchronize()
        load_seconds = time.perf_counter() - began
        result = solve(A, b, *choices, check=False, **limits._asdict())
    written = result.converged and options.output is not None
    if written:
        io.write_vector(options.output, result.x)

    report = {
        "matrix": options.matrix,
        "rows": A.shape[0],
        "nonzeros": A.nnz,
        "dtype": result.x.dtype.name,
        "format": A.format,
        "rhs": rhs,
        "ranks": ctx.size,
        "device": ctx.device,
        "device_name": ctx.device_name,
        "transport": ctx.transport,
        "partition": options.partition,
        "method": result.method,
        "preconditioner": result.preconditioner,
        "rtol": result.rtol,
        "atol": result.atol,
        "criterion": result.criterion,
        "converged": result.converged,
        "reason": result.reason,
        "iterations": result.iterations,
        "relative_residual": result.relative_residual,
        "error": result.error,
        "message": result.message,
        "attempts": [asdict(attempt) for attempt in result.attempts],
        "hierarchy": result.hierarchy and asdict(result.hierarchy),
        "load_seconds": load_seconds,
        "setup_seconds": result.setup_seconds,
        "solve_seconds": result.solve_seconds,
        "output": options.output if written else None,
        "profile": profile.phases if profile else None,
    }
    if ctx.rank == 0:
        print(json.dumps(report) if options.json else _readable(report, result.attempts, options.output))
        for table in filter(None, () if options.json else (result.hierarchy, profile)):
            print(f"\n{table}")
    return 0 if result.converged else 1


def _check_output(options: argparse.Namespace) -> None:
    io.check_output_path(options.output)
    for source in filter(None, (options.matrix, options.rhs)):
        if len({Path(path).resolve() for path in (source, options.output)}) == 1:
            raise InputError(f"--output would overwrite the input file {source}")


def _load(options: argparse.Namespace, ctx: Context) -> tuple[Matrix, Vector, str]:
    """Return A, b, and where b came from."""
    A, b = loading.load(options, ctx, options.format)
    if options.rhs is not None:
        return A, io.read_vector(options.rhs, A.row_desc, options.dtype), options.rhs
    if b is not None:
        return A, b, "the problem's own"
    return A, Vector(ctx.backend.xp.ones(A.row_desc.local_size, A.dtype), A.row_desc), "all ones"


def _readable(report: dict[str, Any], attempts: Sequence[Attempt], output: str | None) -> str:
    lines = [
        "matrix   {matrix}: {rows:,} rows, {nonzeros:,} nonzeros, {dtype}, format {format}",
        "b        {rhs}",
        "device   {device} ({device_name}), {ranks} rank" + "s" * (report["ranks"] > 1),
        "halo     partition {partition}, transport {transport}",
        "method   {method}, preconditioner {preconditioner}, rtol {rtol:g}",
        "time     load {load_seconds:.3f} s, set-up {setup_seconds:.3f} s, solve {solve_seconds:.3f} s",
        "result   {message}",
    ]
    if output is not None:
        lines.append("x        " + ("written to {output}" if report["converged"] else "not written"))
    tried = [f"tried    {attempt}" for attempt in attempts if len(attempts) > 1]
    lines = [line.format_map(report) for line in lines]
    return "\n".join([*lines[:5], *tried, *lines[5:]])
