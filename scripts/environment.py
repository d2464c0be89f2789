"""Makes the project's virtual environment, `.venv`, with nothing but Python, and runs commands in it."""

import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / ".venv"


def cuda_extra() -> str | None:
    """Return the extra that suits this machine's NVIDIA driver and its oldest usable GPU, if it has one."""
    if not shutil.which("nvidia-smi"):
        return None
    report = subprocess.run(["nvidia-smi"], capture_output=True, text=True, check=False)
    version = re.search(r"CUDA(?: UMD)? Version\s*:\s*(\d+)", report.stdout)
    if report.returncode or not version or int(version[1]) < 12:
        print("nvidia-smi shows no GPU with CUDA 12 or later, so psbd will use the CPU.")
        return None
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True, check=False).stdout
    capabilities = [float(number) for number in re.findall(r"^\s*(\d+\.\d)\s*$", listed, re.MULTILINE)]
    usable = [capability for capability in capabilities if capability >= 7.0]
    if capabilities and not usable:
        print(f"The GPU has compute capability {max(capabilities)} and psbd needs 7.0, so it will use the CPU.")
        return None
    is_too_old_for_13 = any(capability < 7.5 for capability in usable)
    return "cuda12" if version[1] == "12" or is_too_old_for_13 else "cuda13"


def prepare(*extras: str) -> None:
    """Install psbd, editable, with MPICH, with CuPy where there is a GPU, and with `extras`."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"psbd needs Python 3.11 or later, but this is {sys.version.split()[0]}.")
    if not (FOLDER / "bin" / "pip").exists():
        venv.create(FOLDER, with_pip=True)
    wanted = ",".join(filter(None, ["mpich", cuda_extra(), *extras]))
    run("python", "-m", "pip", "install", "--quiet", "--editable", f".[{wanted}]", cwd=ROOT)


def run(program: str, *arguments: str, cwd: Path | None = None, timeout: int | None = None) -> None:
    """Run a program of the environment, and exit with its status if it fails. `timeout` limits an MPI job."""
    print("+", program, *arguments, flush=True)
    variables = {**os.environ, "PATH": f"{FOLDER / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}"}
    if timeout:
        variables["MPIEXEC_TIMEOUT"] = str(timeout)
    if status := subprocess.run([FOLDER / "bin" / program, *arguments], cwd=cwd, env=variables, check=False).returncode:
        sys.exit(status)
