import numpy as np
import pytest

import psbd
from psbd.backend.base import in_turn
from psbd.fusion import dot
from psbd.krylov.workspace import Operators, Workspace
from tests.support import definite_matrix, host


def recorded_iteration(ctx, method, rng, format="csr"):
    A = psbd.Matrix.from_global(definite_matrix(rng, 40, float), ctx, format)
    operators = Operators(A, psbd.Jacobi().set_up(A))
    work = Workspace(A.row_desc, A.dtype, operators, operators)
    psbd.krylov.METHODS[method]().record(work)
    return work.steps["iteration"]


@pytest.mark.serial
@pytest.mark.parametrize(("method", "kernels"), [("cg", 3), ("cg1", 2), ("bicgstab", 5), ("gmres", 4)])
def test_an_iteration_is_a_few_kernels_that_a_graph_can_hold(ctx, method, kernels, rng):
    assert [step.capturable for step in recorded_iteration(ctx, method, rng, "hll")] == [True] * kernels


@pytest.mark.mpi(min_size=2)
def test_an_iteration_has_a_fixed_number_of_reductions(ctx, method, rng):
    expected = {"cg1": 1, "richardson": 1, "minres": 3, "bicgstab": 3, "gcr": 3, "bicgstabl": 5}.get(method, 2)
    assert sum(step.phase == "reductions" for step in recorded_iteration(ctx, method, rng)) == expected


@pytest.mark.serial
def test_a_gather_is_not_fused_with_a_write_to_its_source(ctx):
    xp, program, n = ctx.backend.xp, ctx.program(), 3000
    x, y, backwards = map(program.buffer, (xp.arange(n, dtype=float), xp.zeros(n), xp.arange(n)[::-1].copy()))
    with program.section() as steps:
        x += 1
        y[:] = x[backwards]
        x[:] = 0
    in_turn(steps)()
    assert np.array_equal(host(y.cell.data), np.arange(n, 0, -1))


@pytest.mark.serial
def test_a_scalar_statement_sees_what_the_loop_before_it_wrote(ctx):
    program = ctx.program()
    x = program.buffer(ctx.backend.xp.zeros(500_000))
    with program.section() as steps:
        x += 2
        total = program.let(dot(x, x) + x[499_999])
    in_turn(steps)()
    assert (len(steps), program.read(total)) == (2, [2_000_002])


def test_sums_of_any_value_repeat(ctx):
    x = psbd.Vector.zeros(psbd.Descriptor.block(2_000_000, ctx))
    signalling_nan = np.array(0x7FF0000000000001).view(float)
    for value, expected in [(0.0, 0), (signalling_nan, np.nan), (1.0, 2e6), (np.inf, np.inf), (-1.0, 2e6)]:
        x.local = np.full(x.local.size, value)
        np.testing.assert_equal([x.dot(x) for _ in range(3)], [expected] * 3)


def test_neighbouring_sums_share_one_message(ctx):
    program = ctx.program()
    x, y = (program.buffer(ctx.backend.xp.full(size, 2.0)) for size in (5, 5 * ctx.rank))
    with program.section() as steps:
        total = program.let(dot(x, x) + dot(y, y))
    in_turn(steps)()
    assert sum(step.phase == "reductions" for step in steps) == (ctx.size > 1)
    assert program.read(total) == [sum(20 + 20 * rank for rank in range(ctx.size))]


@pytest.mark.serial
def test_an_expression_of_overwritten_values_is_refused(ctx):
    program = ctx.program()
    x, y = program.empty(3, np.dtype(float)), program.empty(3, np.dtype(float))
    with program.section():
        doubled = 2 * x
        x[:] = 0
        with pytest.raises(RuntimeError, match="after an operand changed"):
            y[:] = doubled


def test_two_modules_may_have_routines_of_one_name(ctx):
    def named_alike(factor):
        def record(x):
            x[:] = factor * x

        record.__module__ = f"times_{factor}"
        return record

    x, routines = ctx.backend.asarray(np.ones(3)), ctx.new_routines()
    for factor in 2, 3:
        routines.run(named_alike(factor), x)
    assert ctx.backend.to_host(x).tolist() == [6, 6, 6]
