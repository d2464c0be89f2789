"""Run every method with every preconditioner on a collection's systems, and check each claim with SciPy.

The exit status is 1 if any claim is false.
"""

import itertools
from collections import Counter

import collection
import numpy as np
import scipy.io
from measuring import say

import psbd


def main() -> None:
    parser = collection.new_parser(__doc__)
    parser.add_argument("--maxiter", type=int, default=1000)
    options = parser.parse_args()
    ctx, outcomes = psbd.Context(device=options.device), Counter[str]()
    for line, A, B in collection.systems(options.folder, ctx):
        name = line["name"]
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
            if is_false:
                say(f"{name}: the residual is {residual:.2e}, but {result.message}")
    say(str(dict(outcomes)))
    raise SystemExit("false" in outcomes)


if __name__ == "__main__":
    main()
