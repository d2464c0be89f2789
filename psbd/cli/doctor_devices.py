"""Examines the GPUs, and how the ranks are bound to them and to the cores."""

import os
import socket
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from psbd.backend.gpus import are_gpus_hidden, has_cupy, has_nvidia_driver
from psbd.cli.findings import Finding
from psbd.cli.printing import byte_size, counted
from psbd.context import Context
from psbd.utils.errors import InputError

_INSTALL = "`pip install 'cupy-cuda12x[ctk]'` or `pip install 'cupy-cuda13x[ctk]'`, for the version in nvidia-smi"


class Place(NamedTuple):
    """Where a rank runs."""

    rank: int
    host: str
    cores: list[int]
    gpu: str | None  # its PCI address

    @classmethod
    def of_all(cls, ctx: Context) -> list["Place"]:
        """Collective."""
        gpu = str(ctx.backend.card) if ctx.device == "cuda" else None
        return ctx.comm.allgather(cls(ctx.rank, socket.gethostname(), sorted(os.sched_getaffinity(0)), gpu))

    def __str__(self) -> str:
        runs = ([core for _, core in run] for _, run in groupby(enumerate(self.cores), lambda pair: pair[1] - pair[0]))
        cores = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
        return f"rank {self.rank} on {self.host}, cores {cores}" + (f", GPU {self.gpu}" if self.gpu else "")


def open_device(device: str) -> tuple[Context, Finding]:
    """Return a context on the device that a solve would take. Collective."""
    cpu = Context(device="cpu")
    if device == "cpu":
        return cpu, Finding("gpu", "ok", f"not examined, since the device is the CPU ({cpu.device_name})")
    try:
        ctx = Context(device="cuda", transport="staged")
    except InputError as error:
        obstacles = cpu.comm.allgather(_obstacle(error))
        rank, (cause, remedy) = next((rank, found) for rank, found in enumerate(obstacles) if found)
        cause += f" on rank {rank}" * (len(set(obstacles)) > 1)
        if device == "cuda":
            return cpu, Finding("gpu", "problem", cause, remedy)
        return cpu, Finding("gpu", "warning", f"{cause}, so psbd computes on the CPU", remedy)
    cupy = ctx.backend.xp
    runtime = cupy.cuda.runtime
    (free, total), driver = runtime.memGetInfo(), runtime.driverGetVersion()
    detail = (
        f"{ctx.device_name}, {byte_size(free)} of {byte_size(total)} free, {runtime.getDeviceCount()} visible; "
        f"CuPy {cupy.__version__}, driver for CUDA {driver // 1000}.{driver % 1000 // 10}"
    )
    return ctx, Finding("gpu", "ok", detail)


def examine_binding(places: Sequence[Place]) -> Iterator[Finding]:
    """Look for ranks that must take turns on a core or on a GPU."""
    masks = Counter((place.host, frozenset(place.cores)) for place in places)
    is_crowded = False
    for host, cores in masks:
        ranks = sum(count for (other, within), count in masks.items() if other == host and within <= cores)
        if is_crowded := ranks > len(cores):
            remedy = "start fewer ranks on a node, or give each its own core with `mpiexec --bind-to core`"
            yield Finding("binding", "warning", f"{ranks} ranks share {counted(len(cores), 'core')} on {host}", remedy)
            break
    cards = Counter((place.host, place.gpu) for place in places if place.gpu)
    if shared := [(card, ranks) for card, ranks in cards.most_common(1) if ranks > 1]:
        (((host, gpu), ranks),) = shared
        remedy = "start one rank for each GPU of a node, and check that CUDA_VISIBLE_DEVICES does not hide any"
        yield Finding("binding", "warning", f"{ranks} ranks share GPU {gpu} on {host}, which is slow", remedy)
    elif not is_crowded:
        yield Finding("binding", "ok", "there is a core" + " and a GPU" * bool(cards) + " for each rank")


def _obstacle(error: BaseException) -> tuple[str, str] | None:
    """Return why this rank has no GPU and what to do, or None if only other ranks lack one."""
    if error.__cause__ is None:
        return None
    while isinstance(error, InputError) and error.__cause__:
        error = error.__cause__
    if are_gpus_hidden():
        return "CUDA_VISIBLE_DEVICES hides every GPU", "unset it, or ask the batch system for GPUs"
    if not has_cupy() and not has_nvidia_driver():
        remedy = f"on a machine with an NVIDIA GPU, install its driver and run {_INSTALL}"
        return "there is neither CuPy nor an NVIDIA driver", remedy
    if not has_cupy():
        return "CuPy is not installed", f"run {_INSTALL}"
    cause = str(error).strip().partition("\n")[0]
    remedy = f"check that nvidia-smi lists a GPU with free memory. If so, keep one CuPy only: {_INSTALL}"
    return f"CuPy cannot use a GPU ({cause})", remedy
