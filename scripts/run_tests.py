"""Install psbd into `.venv`, and run the tests on 1, 2 and 3 ranks. Any arguments go to pytest."""

import os
import sys

import environment

if __name__ == "__main__":
    environment.prepare("test", *([] if environment.cuda_extra() else ["nvrtc"]))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the ranks fill the cores, so further threads only contend
    pytest = ["-m", "pytest", "-q", *sys.argv[1:]]
    environment.run("python", *pytest, "--numprocesses=2", cwd=environment.ROOT)
    for ranks in ("2", "3"):
        environment.run("mpiexec", "-n", ranks, "python", *pytest, "--with-mpi", cwd=environment.ROOT, timeout=1200)
