"""Examine MPI, the GPUs, the ranks' binding and the transports, and say how to mend what is wrong.

Run it as you would run a solve. The exit status is 1 if there is a problem, and 0 if there are at most warnings.
"""

import argparse
import json
import os
import platform
import shutil
import socket
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Literal, NamedTuple

from psbd.backend import DEVICES, Device
from psbd.backend.gpus import WHICH_CUPY, UnfitGpuError, are_gpus_hidden, has_cupy, has_nvidia_driver
from psbd.cli import arguments
from psbd.cli.printing import byte_size, counted, say
from psbd.comm import Communicator, Launcher, connect
from psbd.context import Context
from psbd.halo import TRANSPORTS, Transport, open_transport
from psbd.halo.transport import TransportUnavailable
from psbd.halo.trial import RING_BYTES, WrongNumbers, try_out
from psbd.utils import checks
from psbd.utils.errors import InputError

_MOST_PLACES = 16  # that are printed

_TRIAL = "from mpi4py import MPI; print(f'<size {MPI.COMM_WORLD.allreduce(1)}>')"
_TRIAL_SECONDS = 30
_MOST_WORDS = 30  # that are quoted from a launcher's complaint


class Finding(NamedTuple):
    """A `warning` is something that psbd works without, or works with but slowly. A `problem` stops it."""

    topic: str
    status: Literal["ok", "warning", "problem"]
    detail: str
    remedy: str | None = None


def declare(parser: argparse.ArgumentParser) -> None:
    arguments.add_choice(parser, "device", *DEVICES)
    arguments.add_choice(parser, "transport", *TRANSPORTS)
    arguments.add_json(parser)
    parser.set_defaults(run=run, run_without_job=run_without_job)


def run(options: argparse.Namespace) -> int:
    comm = connect()
    with comm.collective_errors():
        kind = Device.named(options.device).kind
        checks.known_name(options.transport, TRANSPORTS, "transport")
    comm.same((kind, options.transport), "device and transport")
    report = _Report(as_json=options.json, rank=comm.rank)
    packages = max(comm.allgather(_packages()), key=lambda finding: finding.status == "problem")
    report.add(packages)
    if packages.status == "problem":
        return report.close(comm.size)
    for finding in examine_mpi(comm):
        report.add(finding)
    ctx, finding = open_device(options.device)
    report.add(finding)
    places = Place.of_all(ctx)
    for finding in examine_binding(places):
        report.add(finding)
    for place in places[:_MOST_PLACES]:
        report.line("", "", str(place))
    if len(places) > _MOST_PLACES:
        report.line("", "", "...")
    for finding in examine_transports(ctx, options.transport):
        report.add(finding)
    transport = open_transport("auto", comm, ctx.backend).name if options.transport == "auto" else options.transport
    return report.close(comm.size, ctx.device, transport, places)


def run_without_job(options: argparse.Namespace, error: InputError) -> int:
    """Report why the processes could not form a job. Not collective."""
    launch = Launcher.current()
    report = _Report(as_json=options.json, rank=launch.rank)
    cause, _, remedy = str(error).partition(". ")
    report.add(Finding("mpi", "problem", cause, remedy))
    return report.close(launch.size)


def _packages() -> Finding:
    versions = [platform.python_version()]
    for name in ("numpy", "scipy", "llvmlite", "mpi4py"):
        try:
            versions.append(f"{name} {import_module(name).__version__}")
        except ImportError as error:  # as SciPy does under a NumPy that is too old for it
            return Finding("python", "problem", f"{name} fails to load: {error}", f"run `pip install -U {name}`")
    return Finding("python", "ok", ", ".join(versions))


class _Report:
    """Prints each finding as it comes, so that a crash or a hang shows where it is."""

    def __init__(self, as_json: bool, rank: int) -> None:
        self._as_json, self._prints = as_json, rank == 0
        self._findings: list[Finding] = []

    def add(self, finding: Finding) -> None:
        self._findings.append(finding)
        self.line(finding.topic, finding.status, finding.detail)
        if finding.remedy:
            self.line("", "mend", finding.remedy)

    def line(self, topic: str, status: str, text: str) -> None:
        if self._prints and not self._as_json:
            say(f"{topic:<10}{status:<9}{text}")

    def close(
        self, ranks: int, device: str | None = None, transport: str | None = None, places: Sequence["Place"] = ()
    ) -> int:
        """Print the verdict, and return the exit status."""
        statuses = [finding.status for finding in self._findings]
        problems, warnings = statuses.count("problem"), statuses.count("warning")
        verdict = f"{counted(problems, 'problem')}, {counted(warnings, 'warning')}"
        if not problems:
            verdict += f"; a solve takes device {device} and transport {transport}"
        self.line("result", "problem" if problems else "ok", verdict)
        if self._prints and self._as_json:
            findings = [finding._asdict() for finding in self._findings]
            binding = [place._asdict() for place in places]
            summary = {"ok": not problems, "ranks": ranks, "device": device, "transport": transport}
            say(json.dumps({**summary, "binding": binding, "findings": findings}))
        return 1 if problems else 0


def examine_mpi(comm: Communicator) -> Iterator[Finding]:
    """Name the MPI library. Collective. Outside a launcher, it also tries the mpiexec that the user would get."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None and Launcher.current().is_in_shell:
        remedy = "run `srun --overlap psbd doctor` to examine the job's ranks"
        yield Finding("mpi", "warning", "a command in the shell of `srun --pty` is one process, without MPI", remedy)
        return
    if mpi is None:
        remedy = "run `pip install 'mpich>=5'`, or on a cluster load its MPI module"
        yield Finding("mpi", "warning", "mpi4py finds no MPI library, so psbd runs on one rank only", remedy)
        return
    vendor, version = mpi.get_vendor()
    library, nodes = f"{vendor} {'.'.join(map(str, version))}", len(set(comm.allgather(comm.node)))
    yield Finding("mpi", "ok", f"{library}, {counted(comm.size, 'rank')} on {counted(nodes, 'node')}")
    if comm.size == 1 and Launcher.current().node_rank is None:
        yield try_launcher(library)


def try_launcher(library: str) -> Finding:
    """Start two ranks with the mpiexec on PATH, and see whether they reach each other through this MPI library."""
    launcher, beside = shutil.which("mpiexec"), shutil.which("mpiexec", path=Path(sys.executable).parent)
    remedy = f"put the mpiexec of {library} first on PATH"
    if beside and beside != launcher:
        remedy += f"; there is one at {beside}"
    if launcher is None:
        return Finding("launcher", "warning", "there is no mpiexec on PATH", f"{remedy}. Under Slurm, srun serves too")
    # Given explicitly, the environment lacks what Open MPI has added to it, which would stop its launcher.
    environment = {**os.environ, "MPIEXEC_TIMEOUT": str(_TRIAL_SECONDS)}
    try:
        trial = subprocess.run(
            [launcher, "-n", "2", sys.executable, "-c", _TRIAL],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TRIAL_SECONDS + 5,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else f"no answer in {error.timeout:.0f} s"
        return Finding("launcher", "problem", f"{launcher} cannot start 2 ranks: {cause}", remedy)
    if trial.returncode == 0 and trial.stdout.count("<size 2>") == 2:
        return Finding("launcher", "ok", f"{launcher} starts 2 ranks that reach each other")
    if "<size 1>" in trial.stdout or "unsupported PMI" in trial.stderr:
        remedy += ". Or make mpi4py load the launcher's MPI: run `pip uninstall mpich` if pip installed one"
        return Finding("launcher", "problem", f"{launcher} belongs to a different MPI than {library}", remedy)
    words = [word for word in (trial.stderr or trial.stdout).split() if word.strip("-=")]
    if len(words) > _MOST_WORDS:
        words[_MOST_WORDS:] = ["..."]
    cause = " ".join(words) if words else f"exit status {trial.returncode}"
    remedy = f"run `mpiexec -n 2 psbd doctor` for the whole message. If the launcher is another MPI's, {remedy}"
    # A sound launcher refuses too: on a login node, for root, or on one core.
    return Finding("launcher", "warning", f"{launcher} does not start 2 ranks: {cause}", remedy)


def open_device(device: str) -> tuple[Context, Finding]:
    """Return a context on the device that a solve would take. Collective."""
    cpu = Context(device="cpu")
    if device == "cpu":
        return cpu, Finding("gpu", "ok", f"not examined, since the device is the CPU ({cpu.device_name})")
    try:
        ctx = Context(device="cuda" if device == "auto" else device, transport="staged")
    except InputError as error:
        obstacles = cpu.comm.allgather(_obstacle(error))
        rank, (cause, remedy) = next((rank, found) for rank, found in enumerate(obstacles) if found)
        if len(set(obstacles)) > 1:
            cause += f" on rank {rank}"
        if device != "auto":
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


def _obstacle(error: BaseException) -> tuple[str, str] | None:
    """Return why this rank has no GPU and what to do, or None if only other ranks lack one."""
    if error.__cause__ is None:
        return None
    while isinstance(error, InputError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, UnfitGpuError):
        cause, _, remedy = str(error).partition(". ")
        return cause, remedy
    if are_gpus_hidden():
        return "CUDA_VISIBLE_DEVICES hides every GPU", "unset it, or ask the batch system for GPUs"
    if not has_cupy() and not has_nvidia_driver():
        remedy = f"on a machine with an NVIDIA GPU, install its driver, and {WHICH_CUPY}"
        return "there is neither CuPy nor an NVIDIA driver", remedy
    if not has_cupy():
        return "CuPy is not installed", WHICH_CUPY
    cause = str(error).strip().partition("\n")[0]
    remedy = f"check that nvidia-smi lists a GPU with free memory. If so, keep one CuPy only: {WHICH_CUPY}"
    return f"CuPy cannot use a GPU ({cause})", remedy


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
        runs: list[list[int]] = []  # of consecutive cores
        for core in self.cores:
            if runs and core == runs[-1][-1] + 1:
                runs[-1].append(core)
            else:
                runs.append([core])
        cores = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
        return f"rank {self.rank} on {self.host}, cores {cores}" + (f", GPU {self.gpu}" if self.gpu else "")


def examine_binding(places: Sequence[Place]) -> list[Finding]:
    """Look for ranks that must take turns on a core or on a GPU."""
    warnings = [finding for finding in (_shared_cores(places), _shared_gpu(places), _lone_core(places)) if finding]
    if warnings:
        return warnings
    resources = "a core and a GPU" if any(place.gpu for place in places) else "a core"
    return [Finding("binding", "ok", f"there is {resources} for each rank")]


def _shared_cores(places: Sequence[Place]) -> Finding | None:
    masks = Counter((place.host, frozenset(place.cores)) for place in places)
    for host, cores in masks:
        ranks = sum(count for (other, within), count in masks.items() if other == host and within <= cores)
        if ranks > len(cores):
            remedy = "start fewer ranks on a node, or give each its own core with `mpiexec --bind-to core`"
            return Finding("binding", "warning", f"{ranks} ranks share {counted(len(cores), 'core')} on {host}", remedy)
    return None


def _lone_core(places: Sequence[Place]) -> Finding | None:
    """Between nodes, NCCL's transfers are driven by a thread of each rank, while the rank itself spins."""
    lone = [place for place in places if place.gpu and len(place.cores) == 1]
    if not lone or len({place.host for place in places}) == 1:
        return None
    detail = f"rank {lone[0].rank} has one core, which NCCL's network thread must share with it"
    return Finding("binding", "warning", detail, "give each rank two, as with `srun --cpus-per-task=2`")


def _shared_gpu(places: Sequence[Place]) -> Finding | None:
    cards = Counter((place.host, place.gpu) for place in places if place.gpu)
    for (host, gpu), ranks in cards.most_common(1):
        if ranks > 1:
            remedy = "start one rank for each GPU of a node, and check that CUDA_VISIBLE_DEVICES does not hide any"
            return Finding("binding", "warning", f"{ranks} ranks share GPU {gpu} on {host}, which is slow", remedy)
    return None


def examine_transports(ctx: Context, wanted: str) -> Iterator[Finding]:
    """Try the transport that is wanted, or for `auto` all that suit the device. Collective."""
    if wanted != "auto":
        names = [wanted]
    else:  # the safest first, so that its finding is out before another can crash
        names = list(reversed(TRANSPORTS[1:])) if ctx.device == "cuda" and ctx.size > 1 else ["staged"]
    for name in names:
        try:
            link = open_transport(name, ctx.comm, ctx.backend)
        except InputError as error:
            if isinstance(error.__cause__, WrongNumbers):
                yield Finding("transport", "problem", str(error), "check the drivers and the links between the GPUs")
            elif wanted == "auto":
                yield Finding("transport", "warning", str(error))
            else:
                yield Finding("transport", "problem", str(error), "mend that, or leave --transport out")
            continue
        yield try_exchange(link)


def try_exchange(link: Transport) -> Finding:
    """Repeat a transport's trial, and give its times. Collective."""
    try:
        times = try_out(link)
    except TransportUnavailable as obstacle:
        remedy = "test the MPI installation" if link.name == "staged" else "solve with `--transport staged`"
        return Finding("transport", "problem", f"{link.name} is faulty: {obstacle}", remedy)
    route = "round the ranks" if link.comm.size > 1 else "to the rank itself"
    exchange, allreduce = (f"{1e3 * seconds:.3f} ms" for seconds in times)
    detail = f"{link.name} passed {byte_size(RING_BYTES)} {route} in {exchange}, and took a sum in {allreduce}"
    return Finding("transport", "ok", detail)
