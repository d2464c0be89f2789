"""Run every method with every preconditioner on a collection's systems, and check each claim with SciPy.

The folder is as for bench_auto.py. Run it under mpiexec. The exit status is 1 if any claim is false.
"""

import argparse
import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import scipy.io
from measuring import collection_rows, collection_system

import psbd


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--maxiter", type=int, default=1000)
    options = parser.parse_args()
    ctx, outcomes = psbd.Context(device=options.device), Counter[str]()
    for name in (row["name"] for row in collection_rows(options.folder) if row["solve"] == "yes"):
        A, B = collection_system(options.folder, name, ctx)
        S, b = scipy.io.mmread(options.folder / f"{name}.mtx.gz").tocsr(), np.asarray(B.gather(None))
        for choices in itertools.product(psbd.krylov.METHODS, psbd.precond.PRECONDITIONERS):
            try:
                result = psbd.solve(A, B, *choices, maxiter=options.maxiter, check=False)
            except psbd.InputError:
                outcomes["refused"] += 1
                continue
            residual = np.linalg.norm(b - S @ result.x.gather(None)) / np.linalg.norm(b)
            is_false = not np.isfinite(residual) or (result.converged and residual > 1.001 * result.rtol)
            outcomes["false" if is_false else result.reason.value] += 1
            if is_false and ctx.rank == 0:
                print(f"{name}: the residual is {residual:.2e}, but {result.message}", flush=True)
    if ctx.rank == 0:
        print(dict(outcomes))
    raise SystemExit("false" in outcomes)


if __name__ == "__main__":
    main()
