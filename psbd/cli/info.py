"""Describe a matrix, its size in each format, and which format `auto` takes and why."""

import argparse
import json
from typing import Any

from psbd import assembly, formats
from psbd.cli import loading
from psbd.context import Context


def declare(parser: argparse.ArgumentParser) -> None:
    loading.declare(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    ctx = Context(device=options.device, transport="staged")  # it exchanges nothing
    A, _ = loading.load(options, ctx, "csr")
    owned, ghost = A.blocks.owned.to_csr(), A.blocks.ghost.to_csr()
    profile = assembly.profile(owned, ctx.comm)
    with ctx.comm.agreement():
        lengths = owned.row_lengths
        lengths[A.blocks.boundary_rows] += ghost.row_lengths
        ends = [int(lengths.min()), int(lengths.max())] if lengths.size else []
        allocations = {name: kind.allocation(owned) + ghost.nnz for name, kind in formats.FORMATS.items()}
    ends = [end for pair in ctx.comm.allgather(ends) for end in pair] or [0]
    all_allocations = ctx.comm.allgather(allocations)
    choices = {device: formats.choose(device, profile) for device in ("cuda", "cpu")}
    report = {
        "matrix": options.matrix,
        "rows": A.shape[0],
        "columns": A.shape[1],
        "nonzeros": A.nnz,
        "dtype": A.dtype.name,
        "ranks": ctx.size,
        "device": ctx.device,
        "partition": options.partition,
        "halo_entries": ctx.comm.sum(A.halo.indices.size),
        "row_lengths": {"min": min(ends), "mean": A.nnz / max(1, A.shape[0]), "max": max(ends)},
        "stored_entries": {name: sum(part[name] for part in all_allocations) for name in allocations},
        "format": choices[ctx.device].format,
        "format_reason": choices[ctx.device].reason,
        "auto": {device: choice._asdict() for device, choice in choices.items()},
    }
    if ctx.rank == 0:
        print(json.dumps(report) if options.json else _readable(report))
    return 0


def _readable(report: dict[str, Any]) -> str:
    padding = {name: entries / max(1, report["nonzeros"]) for name, entries in report["stored_entries"].items()}
    lines = [
        "matrix   {matrix}: {rows:,} x {columns:,}, {nonzeros:,} nonzeros, {dtype}".format_map(report),
        "rows     {min:,} to {max:,} entries, {mean:.1f} on average".format_map(report["row_lengths"]),
        "stored   values a nonzero: " + ", ".join(f"{name} {ratio:,.2f}" for name, ratio in padding.items()),
        "device   {device}, on {ranks} rank(s)".format_map(report),
        "halo     {halo_entries:,} entries a product, with partition {partition}".format_map(report),
        *(f"auto     on {device}: {c['format']}, because {c['reason']}" for device, c in report["auto"].items()),
    ]
    return "\n".join(lines)
