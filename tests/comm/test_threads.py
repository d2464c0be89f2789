"""Ranks that are threads."""

import numpy as np
import pytest

import psbd
from psbd.comm import Communicator
from psbd.comm.mpi import MpiCommunicator
from psbd.comm.threads import run_on_threads
from tests.support import definite_matrix

pytestmark = pytest.mark.serial


def test_three_threads_solve_as_ranks_do(rng):
    S, b = definite_matrix(rng, 40, float), rng.random(40)

    def solve(comm):
        A = psbd.Matrix.from_global(S, psbd.Context(comm, "cpu"), "csr")
        x = psbd.solve(A, psbd.Vector.from_global(b, A.row_desc), "cg", "jacobi", rtol=1e-12).x
        assert np.isnan(comm.max(np.nan if comm.rank == 1 else 0.0))
        assert comm.maxima(np.array([comm.rank, -comm.rank], float)) == [2, 0]
        return x.local

    parts = run_on_threads(3, solve)
    assert all(part.size >= 13 for part in parts)
    np.testing.assert_allclose(S @ np.concatenate(parts), b, atol=1e-10)


def test_threads_have_each_primitive_that_mpi_has():
    (of_threads,) = run_on_threads(1, type)
    primitives = {name for name in vars(MpiCommunicator) if callable(vars(Communicator).get(name))}
    assert primitives - set(vars(of_threads)) == {"takes_device_memory"}


def test_an_error_on_one_thread_does_not_leave_the_others_waiting():
    with pytest.raises(ZeroDivisionError):
        run_on_threads(3, lambda comm: comm.sum(1 // (comm.rank - 2)))
