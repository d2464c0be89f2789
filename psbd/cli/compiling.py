"""Fill the kernel cache ahead of a batch job, or in a container's build.

It solves small systems of several kinds, on one rank and on several, in a process for each core.
"""

import argparse
import json
import multiprocessing
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from psbd.backend import DEVICES, Device, required_backend
from psbd.backend.codegen.cache_folder import CacheFolder
from psbd.backend.codegen.compile_timer import COMPILE_TIMER
from psbd.cli import arguments, interrupts
from psbd.cli.printing import counted, say
from psbd.cli.rehearsal import Rehearsal, rehearsals
from psbd.comm import connect
from psbd.context import Context
from psbd.halo import channels
from psbd.krylov import METHODS
from psbd.precond import PRECONDITIONERS
from psbd.solvers import option_strings
from psbd.utils import checks
from psbd.utils.dtypes import SCALAR_TYPES
from psbd.utils.errors import InputError
from psbd.utils.folders import cache_location

_MOST_ON_A_GPU = 8  # processes. Each takes some of its memory, and compiles in several threads
_BYTES_A_PROCESS = 2**30

_NEEDS_A_CARD = (
    "Which kernels a solve needs shows only as it runs, so compiling them takes a GPU. Without one here, run "
    "`psbd compile` where there is one of the same compute capability, and copy the folder that it names"
)


def declare(parser: argparse.ArgumentParser) -> None:
    arguments.add_choice(parser, "device", *DEVICES)
    _add_list(parser, "dtype", "float64", SCALAR_TYPES)
    _add_list(parser, "method", "auto", ["auto", *METHODS])
    _add_list(parser, "preconditioner", "auto", ["auto", *PRECONDITIONERS])
    parser.add_argument("--jobs", type=int, metavar="N", help="the most processes (default: one for each core)")
    arguments.add_json(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    comm, began = connect(), time.perf_counter()
    with comm.collective_errors():
        dtypes = [checks.scalar_type(name).name for name in _named(options.dtype, SCALAR_TYPES)]
        methods = _parsed(options.method, METHODS, "method")
        work = rehearsals(dtypes, methods, _parsed(options.preconditioner, PRECONDITIONERS, "preconditioner"))
        jobs = len(os.sched_getaffinity(0)) if options.jobs is None else options.jobs
        checks.whole_number(jobs, "--jobs", least=1)
        Device.named(options.device)
    try:
        ctx = Context(device=options.device, transport="staged")
    except InputError as error:
        raise InputError(f"{error}. {_NEEDS_A_CARD}") from None
    with comm.collective_errors():
        folders = list(dict.fromkeys(map(_writable_folder, (ctx.device, "cpu"))))  # the CPU's kernels read the files
        before = _count_kernels(folders)

    device = ctx.device if ctx.gpu is None else f"cuda:{ctx.gpu}"
    on_node = comm.allgather(comm.node).count(comm.node)
    with comm.collective_errors():
        if ctx.device == "cuda":  # the rehearsals' ranks are threads, which cannot take the transport `peer`
            for kernel in channels.KERNELS:
                ctx.backend.load(kernel, 0)
        if comm.size > 1:  # the launcher has given each rank its cores. Nodes may have folders of their own
            _rehearse(work[comm.node_rank :: on_node], device)
        else:
            most = min(len(work), _MOST_ON_A_GPU if ctx.device == "cuda" else jobs)
            _share_out(work, device, max(1, min(jobs, most, ctx.backend.free_memory() // _BYTES_A_PROCESS)))
    total, seconds = _count_kernels(folders), time.perf_counter() - began
    report = {"device": ctx.device, "device_name": ctx.device_name, "folders": list(map(str, folders))}
    if comm.rank == 0 and options.json:
        say(json.dumps({**report, "compiled": total - before, "kernels": total, "seconds": seconds}))
    elif comm.rank == 0:
        say(f"compiled {counted(total - before, 'new kernel')} for {ctx.device} ({ctx.device_name}) in {seconds:.1f} s")
        say(f"there are now {total:,} in {' and '.join(map(str, folders))}")
    return 0


def _add_list(parser: argparse.ArgumentParser, option: str, default: str, names: Iterable[str]) -> None:
    parser.add_argument(
        f"--{option}", nargs="+", default=[default], help=f"any of {', '.join(names)}, or all (default: {default})"
    )


def _named(given: Sequence[str], names: Iterable[str]) -> list[str]:
    """Return the names that were given, each once, with `all` spelled out."""
    return list(dict.fromkeys(name for word in given for name in (names if word == "all" else [word])))


def _parsed(given: Sequence[str], table: option_strings.Table, what: str) -> list[Any]:
    return [option_strings.parse(text, table, what) for text in _named(given, ["auto", *table])]


def _writable_folder(device: str) -> Path:
    location, variable = cache_location(device)
    folder = CacheFolder(location, variable).path
    if folder is None or not os.access(folder, os.W_OK):
        raise InputError(f"kernels cannot be kept in {location}: set {variable} to a folder that only you can write to")
    return folder


def _count_kernels(folders: Iterable[Path]) -> int:
    return sum(path.suffix != ".claim" for folder in folders for path in folder.iterdir())


def _share_out(work: Sequence[Rehearsal], device: str, jobs: int) -> None:
    """Run the rehearsals in so many processes, of which this is one. No two of them compile the same kernel."""
    spawning = multiprocessing.get_context("spawn")  # neither CUDA nor MPI survives a fork
    others = [spawning.Process(target=_assist, args=(work[k::jobs], device), daemon=True) for k in range(1, jobs)]
    for process in others:
        process.start()
    _rehearse(work[::jobs], device)
    for process in others:
        process.join()
    if statuses := [process.exitcode for process in others if process.exitcode]:
        raise InputError(f"a process ended with status {statuses[0]}. If the device cannot hold {jobs}, lower --jobs")


def _assist(work: Sequence[Rehearsal], device: str) -> None:
    with interrupts.ending_at_once(), COMPILE_TIMER.heard_by(None):
        _rehearse(work, device)


def _rehearse(work: Sequence[Rehearsal], device: str) -> None:
    for rehearsal in work:
        rehearsal.run(required_backend(device))
