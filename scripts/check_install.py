"""Check that a wheel, and an install from a git URL, each solve outside the checkout. Needs the extra `lint`.

Both are made from the last commit. The wheel is built from the sdist, and first runs with no MPI installed by pip.
"""

import json
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from environment import ROOT


def main(folder: Path) -> None:
    def run(*command: object) -> str:
        words = list(map(str, command))
        return subprocess.run(words, cwd=folder, stdout=subprocess.PIPE, text=True, check=True, timeout=600).stdout

    def check(what: str, ranks: int) -> None:
        launcher = [programs / "mpiexec", "-n", ranks] if ranks > 1 else []
        report = json.loads(run(*launcher, programs / "psbd", "solve", "poisson3d:8", "--format", "hll", "--json"))
        kernels = {path.name for path in (folder / "env").glob("lib/*/site-packages/psbd/**/*.cu")}
        if not report["converged"] or report["ranks"] != ranks or kernels != expected_kernels:
            sys.exit(f"{what} failed: {report}, with the CUDA files {sorted(kernels)}")
        print(f"{what}: solved on {ranks} rank(s)")

    programs = folder / "env" / "bin"
    expected_kernels = {Path(name).name for name in run("git", "-C", ROOT, "ls-files", "*.cu").split()}
    venv.create(folder / "env", with_pip=True)
    run("git", "clone", "--quiet", ROOT, "source")
    run(sys.executable, "-m", "build", "--quiet", "--outdir", "dist", "source")
    run(programs / "pip", "install", "--no-compile", *folder.glob("dist/*.whl"))
    check("the wheel", ranks=1)
    (wheel,), printed = folder.glob("dist/*.whl"), run(programs / "psbd", "--version")
    if printed.split() != wheel.name.split("-")[:2]:
        sys.exit(f"`psbd --version` prints {printed!r}, but the wheel is {wheel.name}")
    url = "git+" + ROOT.as_uri().replace("://", "://localhost", 1)  # an older pip wants a host
    run(programs / "pip", "uninstall", "--yes", "psbd")
    run(programs / "pip", "install", "--no-compile", f"psbd[mpich] @ {url}")
    check("the git URL", ranks=2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
