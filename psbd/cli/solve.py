"""Solve A x = b on all ranks.

The exit status is 0 if the solve converged, 1 if not, and 2 for bad input.
"""

import argparse
import json
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from psbd import io
from psbd.cli import arguments, interrupts, plots, progress
from psbd.cli.printing import counted, say
from psbd.context import Context
from psbd.formats import FORMAT_NAMES
from psbd.halo import TRANSPORTS
from psbd.io.distributing import read_axes
from psbd.krylov import CRITERIA, METHODS
from psbd.matrices.matrix import Matrix
from psbd.matrices.nodes import BY_COMPONENT, node_structure
from psbd.precond import AMG, PRECONDITIONERS
from psbd.profiling import PhaseProfile
from psbd.solvers import option_strings
from psbd.solvers.attempts import Attempt
from psbd.solvers.auto import Auto
from psbd.solvers.options import DEFAULT_MAXITER, Limits
from psbd.solvers.result import Result
from psbd.solvers.solve import solve
from psbd.utils.errors import InputError
from psbd.vectors.vector import Vector


def declare(parser: argparse.ArgumentParser) -> None:
    arguments.declare(parser, takes_points="amg and --partition rcb")
    parser.add_argument("--rhs", metavar="FILE", help="b (default: the file's or the problem's own, or ones)")
    arguments.add_choice(parser, "method", "auto", *METHODS)
    arguments.add_choice(parser, "preconditioner", "auto", *PRECONDITIONERS)
    parser.add_argument("--block-size", type=int, metavar="N", help="for amg: the unknowns at a node (default: found)")
    arguments.add_choice(parser, "format", *FORMAT_NAMES, "hll:HACK_SIZE")
    arguments.add_choice(parser, "transport", *TRANSPORTS)
    parser.add_argument("--rtol", type=float, help="stop at |b - Ax| <= RTOL |b| (default: 1e-8, or 1e-5 in single)")
    parser.add_argument("--atol", type=float, help="also stop at |b - Ax| <= ATOL (default: 0)")
    arguments.add_choice(parser, "criterion", *CRITERIA)
    parser.add_argument("--maxiter", type=int, help=f"the most iterations (default: {DEFAULT_MAXITER})")
    parser.add_argument(
        "--time-limit", type=float, metavar="SECONDS", help="the most time for the set-up and the solve"
    )
    parser.add_argument("--verbose", action="store_true", help="tell what is found and tried, on standard error")
    parser.add_argument("--output", metavar="FILE", help="write x if the solve converges; the suffix names the format")
    parser.add_argument("--plot", metavar="FILE", help="draw the convergence, as .png, .svg or .pdf")
    parser.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show the iteration, residual and time (default: on a terminal, without --json or --verbose)",
    )
    parser.add_argument("--profile", action="store_true", help="print the time and the traffic of each phase")
    parser.set_defaults(run=run)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    listed = dict.fromkeys([*option_strings.listing(METHODS), *option_strings.listing(PRECONDITIONERS)])
    parser.epilog = "\n  ".join(["A method or preconditioner may be followed by options. The defaults are:", *listed])


def run(options: argparse.Namespace) -> int:
    ctx = Context(device=options.device, transport=options.transport)
    with ctx.comm.collective_errors():  # before any long work
        method = option_strings.parse(options.method, METHODS, "method")
        M = _preconditioner(options)
        limits = Limits(options.rtol, options.maxiter, options.atol, options.criterion, options.time_limit).checked()
        if ctx.rank == 0:
            _check_outputs(options)

    wants_progress = False if (options.json or options.verbose) and options.progress is None else options.progress
    profiling = ctx.profile() if options.profile else nullcontext()
    with progress.shown(ctx, wants_progress) as display, profiling as profile:
        display.show("loading")
        began = time.perf_counter()
        A, b, rhs = _load(options, ctx)
        if isinstance(M, AMG) and options.coordinates is not None:
            M = _with_points(M, A, options)
        ctx.backend.synchronize()
        load_seconds = time.perf_counter() - began
        display.show("setting up")
        result = solve(A, b, method, M, check=False, verbose=options.verbose, **limits._asdict())
    if result.converged and options.output is not None:
        with interrupts.cleaning_up(is_writing=ctx.rank == 0):
            io.write_vector(options.output, result.x)
    with ctx.comm.collective_errors():
        if options.plot is not None and ctx.rank == 0:
            plots.draw_convergence(options.plot, options.matrix, result)

    report = _report(options, A, rhs, result, load_seconds, profile)
    if ctx.rank == 0 and options.json:
        say(json.dumps(report))
    elif ctx.rank == 0:
        say(_readable(report, result.attempts, options))
        for table in (result.hierarchy, profile):
            if table:
                say(f"\n{table}")
    return 0 if result.converged else 1


def _preconditioner(options: argparse.Namespace) -> Any:
    """An option that only multigrid can use turns `auto` into `amg`."""
    M = option_strings.parse(options.preconditioner, PRECONDITIONERS, "preconditioner")
    if options.block_size is None and (options.coordinates is None or options.partition == "rcb"):
        return M
    M = AMG() if isinstance(M, Auto) else M
    if not isinstance(M, AMG):
        uses = "--block-size is for amg"
        if options.block_size is None:
            uses = "--coordinates is for amg or --partition rcb"
        raise InputError(f"{uses}, not for the preconditioner {M.name}")
    return M if options.block_size is None else replace(M, block_size=options.block_size)


def _with_points(M: AMG, A: Matrix, options: argparse.Namespace) -> AMG:
    """A file with a point for each node follows the matrix's numbering. A partition also takes other dimensions."""
    with A.ctx.comm.collective_errors():
        A.require_square("a preconditioner")
    axes, rows = read_axes(options.coordinates, A.row_desc, node_structure(A).numbering != BY_COMPONENT)
    if len(axes) not in (2, 3) and options.partition == "rcb":
        return M
    return replace(M, coordinates=axes.T, block_size=M.block_size or (rows if rows > 1 else None))


def _check_outputs(options: argparse.Namespace) -> None:
    inputs = [options.matrix, options.rhs, options.coordinates]
    arguments.require_separate({"--output": options.output, "--plot": options.plot}, inputs)
    if options.output is not None:
        io.check_output_path(options.output)
    if options.plot is not None:
        plots.check(options.plot)


def _load(options: argparse.Namespace, ctx: Context) -> tuple[Matrix, Vector, str]:
    """Return A, b, and where b came from."""
    A, b = arguments.load(options, ctx, options.format, with_rhs=options.rhs is None, has_use_for_points=True)
    if options.rhs is not None:
        return A, io.read_vector(options.rhs, A.row_desc, options.dtype), options.rhs
    if b is not None:
        return A, b, "the problem's own" if arguments.is_built_in(options.matrix, ctx) else "the file's own"
    return A, Vector(ctx.backend.asarray(np.ones(A.row_desc.local_size, A.dtype)), A.row_desc), "all ones"


def _report(
    options: argparse.Namespace, A: Matrix, rhs: str, result: Result, load_seconds: float, profile: PhaseProfile | None
) -> dict[str, Any]:
    """Return what `--json` prints. `rhs` says where b came from."""
    ctx = A.ctx
    return {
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
        "scaled_residual": result.scaled_residual,
        "inconsistency": result.inconsistency,
        "error": result.error,
        "message": result.message,
        "attempts": [asdict(attempt) for attempt in result.attempts],
        "hierarchy": asdict(result.hierarchy) if result.hierarchy else None,
        "load_seconds": load_seconds,
        "setup_seconds": result.setup_seconds,
        "solve_seconds": result.solve_seconds,
        "output": options.output if result.converged else None,
        "plot": options.plot,
        "profile": profile.phases if profile else None,
    }


def _readable(report: dict[str, Any], attempts: Sequence[Attempt], options: argparse.Namespace) -> str:
    lines = [
        "matrix   {matrix}: {rows:,} rows, {nonzeros:,} nonzeros, {dtype}, format {format}".format_map(report),
        f"b        {report['rhs']}",
        f"device   {report['device']} ({report['device_name']}), {counted(report['ranks'], 'rank')}",
        "halo     partition {partition}, transport {transport}".format_map(report),
        "method   {method}, preconditioner {preconditioner}, rtol {rtol:g}".format_map(report),
    ]
    if len(attempts) > 1:
        lines += [f"tried    {attempt}" for attempt in attempts]
    elif ":" in options.method or ":" in options.preconditioner:
        lines.append(f"options  {attempts[0].options}")
    times = "load {load_seconds:.3f} s, set-up {setup_seconds:.3f} s, solve {solve_seconds:.3f} s".format_map(report)
    lines += [f"time     {times}", f"result   {report['message']}"]
    if options.output is not None:
        lines.append(f"x        written to {options.output}" if report["converged"] else "x        not written")
    if options.plot is not None:
        lines.append(f"plot     written to {options.plot}")
    return "\n".join(lines)
