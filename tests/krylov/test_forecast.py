"""When the host waits for a GPU."""

import math

import numpy as np
import pytest

import psbd
from psbd.backend.steps import Replay, in_turn
from psbd.krylov.forecast import Forecast
from psbd.krylov.workspace import Stop

pytestmark = pytest.mark.serial


def test_a_steady_pace_is_foreseen_and_a_restart_is_not_passed():
    forecast = Forecast()
    forecast.begin_cycle(1.0, 1e-8)
    assert forecast.iterations_ahead(0, math.nan, usual=4) == 4
    assert forecast.iterations_ahead(14, 1e-7, usual=4) == pytest.approx(2.5)
    forecast.note_stop(Stop.TARGET, 16)
    forecast.begin_cycle(0.5, 0.5e-4)
    assert forecast.iterations_ahead(0, math.nan, usual=4) == pytest.approx(8)
    forecast.note_stop(Stop.RESTART, 5)
    assert forecast.iterations_ahead(0, math.nan, usual=4) == 5


@pytest.mark.parametrize("latest", [0.0, 1e-300, 1 - 1e-16, 1.0, 7.0, math.inf, math.nan])
def test_any_residual_gives_a_modest_number(latest):
    forecast = Forecast()
    forecast.begin_cycle(1.0, 1e-8)
    assert 0 < forecast.iterations_ahead(10, latest, usual=4) <= 30


def test_running_ahead_saves_waits_and_changes_no_result(ctx, monkeypatch):
    A, b = psbd.gallery.problem("poisson3d:20", ctx, "csr")
    stepwise = psbd.solve(A, b, "cg", "jacobi", callback=lambda iteration, residual: None)
    if ctx.device == "cpu":
        monkeypatch.setattr(ctx.backend, "replay", lambda steps: Replay(in_turn(list(steps) * 2), 2, 2, True))
    solver, peek, waits = psbd.Solver(A, "cg", "jacobi"), ctx.backend.peek, []
    monkeypatch.setattr(ctx.backend, "peek", lambda array: waits.append(1) or peek(array))
    for most in (9, 3):  # the norm of b, the status, and the true residual
        waits.clear()
        result = solver.solve(b)
        assert len(waits) <= most
        np.testing.assert_array_equal(result.history, stepwise.history)
