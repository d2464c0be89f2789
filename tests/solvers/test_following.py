"""`verbose` and `time_limit`. The clock is a stand-in, so nothing here depends on the machine's speed."""

import logging
import time
from types import SimpleNamespace

import numpy as np
import pytest

import psbd
from psbd.krylov import progress
from tests.support import assert_refused, laplacian, stiff_beam, system, true_residual


def run_out_after(readings, ctx, monkeypatch):
    """The last rank's clock jumps a year ahead after so many readings."""
    count = iter(range(10**9))

    def clock():
        return time.perf_counter() + 3e7 * (next(count) >= readings and ctx.rank == ctx.size - 1)

    monkeypatch.setattr(progress, "time", SimpleNamespace(perf_counter=clock))


@pytest.mark.parametrize("method", ["cg", "gmres", "bicgstab"])
def test_one_ranks_clock_ends_the_solve_on_all_with_its_best_x(ctx, rng, monkeypatch, method):
    S = laplacian(3000)
    b = S @ rng.standard_normal(3000)
    run_out_after(4, ctx, monkeypatch)
    with pytest.raises(psbd.ConvergenceError, match="reached the time limit") as raised:
        psbd.solve(*system(ctx, S, b), method, "jacobi", rtol=1e-14, time_limit=1000)
    result = raised.value.result
    assert (result.reason, len(set(ctx.comm.allgather(result.iterations)))) == ("time_limit", 1)
    assert 0 < result.iterations < 400
    assert result.relative_residual == pytest.approx(true_residual(S, b, result.x))
    assert result.relative_residual < 0.5


def test_no_further_choice_is_set_up_once_the_time_is_over(ctx):
    A, b = system(ctx, stiff_beam(), np.ones(400))
    result = psbd.solve(A, b, x0=2 * b, time_limit=0, check=False)
    assert (result.reason, result.iterations, len(result.attempts)) == ("time_limit", 0, 1)
    assert (result.x - 2 * b).norm() == 0


def test_a_limit_that_is_not_reached_changes_nothing(ctx):
    A, b = system(ctx, stiff_beam(), np.ones(400))
    free, limited = (psbd.solve(A, b, rtol=1e-5, time_limit=limit) for limit in (None, 1e6))
    assert np.array_equal(free.history, limited.history)


def test_a_solvers_limit_holds_for_each_call_unless_that_has_its_own(ctx):
    A, b = system(ctx, laplacian(30), np.ones(30))
    solver = psbd.Solver(A, time_limit=0)
    assert [result.reason for result in solver.solve([b, 0 * b], check=False)] == ["time_limit", "converged"]
    assert solver.solve(b, time_limit=1e6).converged


def test_bad_time_limits_are_refused(ctx):
    A, b = system(ctx, laplacian(30), np.ones(30))
    cases = [(lambda limit=limit: psbd.solve(A, b, time_limit=limit), "time_limit") for limit in (-1, "60", np.nan)]
    if ctx.size > 1:
        cases.append((lambda: psbd.solve(A, b, time_limit=60 if ctx.rank else None), "same on all ranks"))
    assert_refused(cases)


def test_rank_0_tells_what_it_finds_and_tries_in_order(ctx, caplog):
    A, b = psbd.gallery.problem("jumps3d:28", ctx)
    solver = psbd.Solver(A, verbose=True)
    A.scale(2)
    result = solver.solve(b)
    assert {(record.name, record.levelno) for record in caplog.records} <= {("psbd", logging.INFO)}
    expected = [
        "21,952 rows",
        "differ much in size",
        "is taken for diffusion",
        "CG() with AMG(); CG() with Jacobi()",
        "setting up CG()",
    ]
    expected += ["level 1 has", "refreshing amg", str(result.attempts[0]), result.message]
    places = [caplog.text.find(text) for text in expected]
    assert (places == sorted(places) and -1 not in places) if ctx.rank == 0 else not caplog.records


def test_only_a_call_that_asks_is_told(ctx, caplog):
    caplog.set_level(logging.DEBUG)
    A, b = system(ctx, stiff_beam(), np.ones(400))
    solver = psbd.Solver(A, rtol=1e-5)
    solver.solve(b, verbose=ctx.rank == 0)
    assert ("too_slow" in caplog.text) == (ctx.rank == 0)
    caplog.clear()
    solver.solve(b)
    assert not caplog.records


@pytest.mark.serial
def test_without_a_handler_it_prints_to_standard_error(device, monkeypatch, capsys):
    monkeypatch.setattr(logging.getLogger("psbd"), "propagate", False)
    monkeypatch.setattr(logging.getLogger("psbd"), "handlers", [])
    monkeypatch.setattr(progress, "_BETWEEN_REPORTS", 0)
    psbd.solve(laplacian(30), np.ones(30), device=device, verbose=True)
    out, err = capsys.readouterr()
    assert (out, "relative residual about" in err, err.count("converged: ")) == ("", True, 1)
