"""Examines the MPI library and its launcher."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from psbd.cli.findings import Finding
from psbd.cli.printing import counted
from psbd.comm import Communicator, Launcher

_TRIAL = "from mpi4py import MPI; print(f'<size {MPI.COMM_WORLD.allreduce(1)}>')"
_TRIAL_SECONDS = 30


def examine(comm: Communicator) -> Iterator[Finding]:
    """Collective. Outside a launcher, it tries the mpiexec that the user would get."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None:
        remedy = "run `pip install 'mpich>=5'`, or on a cluster load its MPI module"
        yield Finding("mpi", "warning", "mpi4py finds no MPI library, so psbd runs on one rank only", remedy)
        return
    vendor, version = mpi.get_vendor()
    library, nodes = f"{vendor} {'.'.join(map(str, version))}", len(set(comm.allgather(comm.node)))
    yield Finding("mpi", "ok", f"{library}, {counted(comm.size, 'rank')} on {counted(nodes, 'node')}")
    if comm.size == 1 and Launcher.current().node_rank is None:
        yield _launcher(library)


def _launcher(library: str) -> Finding:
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
    cause = " ".join(words[:30]) + " ..." * (len(words) > 30) or f"exit status {trial.returncode}"
    remedy = f"run `mpiexec -n 2 psbd doctor` for the whole message. If the launcher is another MPI's, {remedy}"
    # A sound launcher refuses too: on a login node, for root, or on one core.
    return Finding("launcher", "warning", f"{launcher} does not start 2 ranks: {cause}", remedy)
