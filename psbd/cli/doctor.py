"""Examine MPI, the GPUs, the ranks' binding and the transports, and say how to mend what is wrong.

Run it as you would run a solve. The exit status is 1 if there is a problem, and 0 if there are at most warnings.
"""

import argparse
import json
import platform
from importlib import import_module
from typing import Any

from psbd.cli import doctor_devices, doctor_mpi, doctor_transports, loading
from psbd.cli.findings import Finding
from psbd.cli.printing import counted, say
from psbd.comm import Launcher, connect
from psbd.context import DEVICES
from psbd.halo import TRANSPORTS, open_transport
from psbd.utils import checks
from psbd.utils.errors import InputError

_MOST_PLACES = 16  # that are printed


def declare(parser: argparse.ArgumentParser) -> None:
    loading.add_choice(parser, "device", *DEVICES)
    loading.add_choice(parser, "transport", *TRANSPORTS)
    loading.add_json(parser)
    parser.set_defaults(run=run, run_without_job=run_without_job)


def run(options: argparse.Namespace) -> int:
    comm = connect()
    with comm.collective_errors():
        checks.known_name(options.device, DEVICES, "device")
        checks.known_name(options.transport, TRANSPORTS, "transport")
    comm.same((options.device, options.transport), "device and transport")
    report = _Report(options.json, comm.rank)
    packages = max(comm.allgather(_packages()), key=lambda finding: finding.status == "problem")
    report.add(packages)
    if packages.status == "problem":
        return report.close(comm.size, None, None, [])
    for finding in doctor_mpi.examine(comm):
        report.add(finding)
    ctx, finding = doctor_devices.open_device(options.device)
    report.add(finding)
    places = doctor_devices.Place.of_all(ctx)
    for finding in doctor_devices.examine_binding(places):
        report.add(finding)
    for line in [*places[:_MOST_PLACES], *["..."] * (len(places) > _MOST_PLACES)]:
        report.line("", "", str(line))
    for finding in doctor_transports.examine(ctx, options.transport):
        report.add(finding)
    transport = open_transport("auto", comm, ctx.backend).name if options.transport == "auto" else options.transport
    return report.close(comm.size, ctx.device, transport, [place._asdict() for place in places])


def run_without_job(options: argparse.Namespace, error: InputError) -> int:
    """Report why the processes could not form a job. Not collective."""
    launch = Launcher.current()
    report = _Report(options.json, launch.rank)
    cause, _, remedy = str(error).partition(". ")
    report.add(Finding("mpi", "problem", cause, remedy))
    return report.close(launch.size, None, None, [])


def _packages() -> Finding:
    versions = [platform.python_version()]
    for name in ("numpy", "scipy", "numba", "mpi4py"):
        try:
            versions.append(f"{name} {import_module(name).__version__}")
        except ImportError as error:  # as Numba does under a NumPy that is too new for it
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

    def close(self, ranks: int, device: str | None, transport: str | None, binding: list[dict[str, Any]]) -> int:
        """Print the verdict, and return the exit status."""
        statuses = [finding.status for finding in self._findings]
        problems, warnings = statuses.count("problem"), statuses.count("warning")
        verdict = f"{counted(problems, 'problem')}, {counted(warnings, 'warning')}"
        if not problems:
            verdict += f"; a solve takes device {device} and transport {transport}"
        self.line("result", "problem" if problems else "ok", verdict)
        if self._prints and self._as_json:
            findings = [finding._asdict() for finding in self._findings]
            summary = {"ok": not problems, "ranks": ranks, "device": device, "transport": transport}
            say(json.dumps({**summary, "binding": binding, "findings": findings}))
        return 1 if problems else 0
