"""What a user's function raises on one rank is raised on all."""

import pickle

import numpy as np
import pytest

import psbd
from psbd import linalg
from tests.support import laplacian, system, whole


class OwnError(Exception):
    pass


class NeedsTwoError(KeyError):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def failing_on_the_last_rank(ctx, error, call=2):
    calls = []

    def fail():
        calls.append(None)
        if ctx.rank == ctx.size - 1 and len(calls) == call:
            raise error

    return fail


@pytest.mark.parametrize("place", ["callback", "iterates", "operator", "preconditioner", "watcher"])
def test_it_reaches_every_rank_and_they_can_go_on(ctx, place, monkeypatch):
    A, b = system(ctx, laplacian(12), np.arange(12.0))
    fail = failing_on_the_last_rank(ctx, OwnError("on one rank"), 1 if place == "watcher" else 2)

    def function(x):
        fail()
        return (A @ x) * (x.norm() >= 0)  # the others wait in a halo exchange, or in a sum

    if place == "watcher":
        monkeypatch.setattr(ctx, "watcher", lambda *_: fail())
    solves = {
        "callback": lambda: psbd.solve(A, b, callback=lambda *_: fail()),
        "iterates": lambda: linalg.cg(A, b, callback=function),
        "operator": lambda: psbd.solve(psbd.LinearOperator(A.row_desc, function), b, "cg"),
        "preconditioner": lambda: psbd.solve(A, b, "fcg", lambda r: fail() or psbd.solve(A, r, rtol=0.5).x),
        "watcher": lambda: psbd.solve(A.copy(), b),
    }
    with pytest.raises(OwnError, match="on one rank"):
        solves[place]()
    np.testing.assert_allclose(laplacian(12) @ whole(psbd.solve(A, b).x), np.arange(12), atol=1e-6)


def test_an_exception_that_cannot_travel_arrives_as_its_base_class(ctx):
    class LocalError(OSError):
        pass

    A, b = system(ctx, laplacian(12), np.ones(12))
    for error, kind in ((LocalError("one and two"), OSError), (NeedsTwoError("one", "two"), KeyError)):
        fail = failing_on_the_last_rank(ctx, error)
        with pytest.raises(kind, match="one and two"):
            psbd.solve(A, b, callback=lambda *_, fail=fail: fail())


def test_our_exceptions_survive_pickling(ctx):
    A, b = system(ctx, laplacian(40), np.ones(40))
    with pytest.raises(psbd.ConvergenceError) as caught:
        psbd.solve(A, [0 * b, b], maxiter=3)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (psbd.ConvergenceError, str(caught.value))
    assert copy.result is copy.results[1]
    assert copy.result.message == caught.value.result.message
    assert np.array_equal(copy.result.x, caught.value.result.x.gather() if ctx.size == 1 else None)
    assert str(pickle.loads(pickle.dumps(psbd.InputError("cause")))) == "cause"
