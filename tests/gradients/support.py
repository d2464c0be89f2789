"""Systems to differentiate, and finite differences by dense solves."""

import logging
from contextlib import contextmanager

import numpy as np
import scipy.sparse as sp

from tests.support import definite_matrix, general_matrix, random_values

KINDS = ["real", "definite", "complex", "hermitian", "symmetric", "complex b"]
EXACTLY = {"method": "gmres", "preconditioner": "jacobi", "rtol": 1e-12}


def problem(rng, kind, n=12, columns=()):
    """Return a CSR matrix, b, and the target of the loss."""
    dtype = float if kind in ("real", "definite", "complex b") else complex
    S = (definite_matrix if kind in ("definite", "hermitian") else general_matrix)(rng, n, dtype)
    S = sp.csr_array(S + S.T if kind == "symmetric" else S).sorted_indices()
    return S, *random_values(rng, (2, n, *columns), complex if kind == "complex b" else dtype)


def differences(S, b, target):
    """Return dL/dRe + i dL/dIm for the stored values and for b, where L is the squared distance of x from a target."""

    def loss(values, b):
        changed = S.copy()
        changed.data = values
        return np.linalg.norm(np.linalg.solve(changed.toarray(), b) - target) ** 2

    def of(function, point, step=1e-6):
        gradient = np.zeros_like(point)
        for place in np.ndindex(point.shape):
            for unit in (1, 1j) if np.iscomplexobj(point) else (1,):
                change = np.zeros_like(point)
                change[place] = step * unit
                gradient[place] += unit * (function(point + change) - function(point - change)) / (2 * step)
        return gradient

    return of(lambda values: loss(values, b), S.data), of(lambda b: loss(S.data, b), b)


def assert_near(actual, expected, tolerance=1e-6):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(), equal_nan=False)


@contextmanager
def told():
    """Collect what solves with `verbose=True` tell, in any thread."""
    lines, handler = [], logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logging.getLogger("psbd").addHandler(handler)
    try:
        yield lambda start: sum(f" s  {start}" in line for line in lines)
    finally:
        logging.getLogger("psbd").removeHandler(handler)
