"""Describe a matrix: its structure, its size in each format, its halo, and which format `auto` takes and why."""

import argparse
import json
from typing import Any

from psbd import formats
from psbd.cli import figures, loading, outputs, pattern, structure
from psbd.cli.printing import byte_size, counted, say
from psbd.context import Context
from psbd.matrices import assembly


def declare(parser: argparse.ArgumentParser) -> None:
    loading.declare(parser)
    parser.add_argument("--plot", metavar="FILE", help="draw the pattern and the partition, as .png, .svg or .pdf")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    ctx = Context(device=options.device, transport="staged")  # it multiplies nothing
    with ctx.comm.collective_errors():
        if options.plot is not None and ctx.rank == 0:
            outputs.require_separate({"--plot": options.plot}, [options.matrix])
            figures.check(options.plot)
    A, b = loading.load(options, ctx, "csr")
    profile = assembly.profile(A.blocks.diag.to_csr(), "cuda", ctx.comm)
    choices = {device: formats.choose(device, profile) for device in ("cuda", "cpu")}
    with ctx.comm.collective_errors():
        own = A.local_rows()
    report = {
        "matrix": options.matrix,
        "rows": A.shape[0],
        "columns": A.shape[1],
        "nonzeros": A.nnz,
        "dtype": A.dtype.name,
        "has_rhs": b is not None,
        "ranks": ctx.size,
        "device": ctx.device,
        "partition": options.partition,
        "row_lengths": structure.row_lengths(A, own),
        "symmetry": structure.symmetry(A, own),
        "diagonal": structure.diagonal(A, own),
        **structure.halo(A),
        **structure.storage(A),
        "format": choices[ctx.device].format,
        "format_reason": choices[ctx.device].reason,
        "auto": {device: choice._asdict() for device, choice in choices.items()},
        "plot": options.plot,
    }
    if options.plot is not None:
        pattern.draw(options.plot, options.matrix, A, options.partition)
    if ctx.rank == 0:
        say(json.dumps(report) if options.json else _readable(report))
    return 0


def _readable(report: dict[str, Any]) -> str:
    halo = report["halo"]
    lines = [
        "matrix   {matrix}: {rows:,} x {columns:,}, {nonzeros:,} nonzeros, {dtype}".format_map(report)
        + ", with a right-hand side" * report["has_rhs"],
        "rows     {min:,} to {max:,} entries, {mean:.1f} on average".format_map(report["row_lengths"]),
        f"symmetry {_symmetry(report['symmetry'])}",
        *([f"diagonal {_diagonal(report['diagonal'])}"] if report["diagonal"] and report["rows"] else []),
        f"device   {report['device']}, on {counted(report['ranks'], 'rank')}",
        "halo     {halo_entries:,} entries a product, with partition {partition}".format_map(report),
    ]
    if report["ranks"] > 1:
        lines += [
            f"         {byte_size(halo['bytes'])} in {counted(halo['messages'], 'message')}; a rank receives at most "
            f"{halo['max_entries']:,} entries, and has at most {counted(halo['max_neighbours'], 'neighbour')}",
            f"balance  the fullest rank holds {report['imbalance']:.2f} times the mean of the nonzeros",
        ]
    lines += [f"auto     on {device}: {c['format']}, because {c['reason']}" for device, c in report["auto"].items()]
    if report["plot"] is not None:
        lines.append(f"plot     written to {report['plot']}")
    lines += ["", f"{'format':<12}{'values a nonzero':>18}{'memory':>18}"]
    for name, entries in report["stored_entries"].items():
        memory = "over " * (name in report["bytes_are_lower_bounds"]) + byte_size(report["bytes"][name])
        lines.append(f"{name:<12}{entries / max(1, report['nonzeros']):>18,.2f}{memory:>18}")
    return "\n".join(lines)


def _symmetry(found: dict[str, bool] | None) -> str:
    if found is None:
        return "none, since it is not square"
    if found["symmetric"]:
        return "symmetric" if found["hermitian"] else "complex symmetric, not Hermitian"
    if found["hermitian"] or found["skew_symmetric"]:
        return "Hermitian" if found["hermitian"] else "skew-symmetric"
    return "in the pattern only" if found["pattern"] else "none"


def _diagonal(found: dict[str, Any]) -> str:
    signs = ", ".join(f"{found[kind]:,} {kind}" for kind in ("positive", "negative", "complex", "zero") if found[kind])
    sizes = "magnitudes {min_magnitude:.3g} to {max_magnitude:.3g}".format_map(found)
    return f"{signs}; {sizes}; dominant in {counted(found['dominant_rows'], 'row')}"
