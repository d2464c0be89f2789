"""Time `psbd solve` from start to exit, in seconds: with empty kernel caches, and again with filled ones.

A row that begins with "Then" changes one option, and starts from the caches that the first problem has left.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from measuring import print_row, print_titles

PROBLEMS = {
    "cuda": ["poisson3d:128", "upwind3d:128", "stokes3d:64", "elasticity3d:50"],
    "cpu": ["poisson3d:64", "stokes3d:24"],
}
CHANGES = ["--dtype complex128", "--preconditioner ilu"]


def timed(command: Sequence[str], caches: Path) -> tuple[float, int]:
    """Return a run's seconds, and how many kernels it has added."""
    before = set(caches.glob("kernels/*"))
    folders = {"PSBD_CACHE_DIR": "kernels", "CUPY_CACHE_DIR": "kernels", "CUDA_CACHE_PATH": "driver"}
    environment = {**os.environ, **{variable: str(caches / name) for variable, name in folders.items()}}
    began = time.perf_counter()
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began, len(set(caches.glob("kernels/*")) - before)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=list(PROBLEMS))
    parser.add_argument("problems", nargs="*", help="built-in ones, or files")
    parser.add_argument("--ranks", type=int, default=1)
    options = parser.parse_args()
    launcher = ["mpiexec", "-n", str(options.ranks)] if options.ranks > 1 else []
    device = "GPU" if options.device == "cuda" else "CPU"

    def row(title: str, arguments: list[str], caches: Path) -> None:
        command = [*launcher, sys.executable, "-m", "psbd", "solve", *arguments, "--device", options.device]
        (first, kernels), (again, _) = timed(command, caches), timed(command, caches)
        print_row(device, options.ranks, title, f"{first:.1f}", f"{again:.1f}", kernels)

    print_titles("Device", "Ranks", "`psbd solve`", "First", "Again", "Kernels")
    problem, *others = options.problems or PROBLEMS[options.device]
    with tempfile.TemporaryDirectory() as folder:
        filled = Path(folder, "filled")
        row(f"`{problem}`", [problem], filled)
        for number, change in enumerate(CHANGES):
            row(f"Then `{change}`", [problem, *change.split()], shutil.copytree(filled, Path(folder, f"copy{number}")))
        for number, other in enumerate(others):
            row(f"`{other}`", [other], Path(folder, f"empty{number}"))


if __name__ == "__main__":
    main()
