"""A rank that fails or leaves ends the whole job, and one that is only early or late does not."""

import pytest

from tests.support import launch

pytestmark = pytest.mark.serial

START = """
import sys, threading, time, psbd
from mpi4py import MPI
ctx = psbd.Context(device="cpu")
"""


def job(script, patience=0, **options):
    """A rank that fails waits `patience` seconds for the other."""
    limits = f"psbd.comm.ending.SECONDS_TO_FOLLOW = psbd.comm.ending.SECONDS_TO_AGREE = {patience}\n"
    return launch("-c", START + limits + script, ranks=2, MPIEXEC_TIMEOUT="400", **options)  # a hang fails in `launch`


@pytest.mark.parametrize("before", ["", "from mpi4py import MPI", "psbd.Context(device='cpu')"])
def test_an_uncaught_exception_on_one_rank_ends_the_job(before):
    script = f"""
import psbd
{before}
if psbd.comm.Launcher.current().rank == 1:
    raise KeyError("on one rank")
psbd.Descriptor.block(4, psbd.Context(device="cpu"))
"""
    run = launch("-c", script, ranks=2, MPIEXEC_TIMEOUT="60")
    assert run.returncode == 1
    assert "KeyError: 'on one rank'" in run.stderr


def test_an_uncaught_exception_ends_the_job_even_if_the_shutdown_blocks():
    script = """
import atexit, time, psbd
ctx = psbd.Context(device="cpu")
psbd.comm.ending.SECONDS_TO_EXIT = 1
if ctx.rank == 1:
    atexit.register(time.sleep, 400)
    raise KeyError("on one rank")
psbd.Descriptor.block(4, ctx)
"""
    run = launch("-c", script, ranks=2, MPIEXEC_TIMEOUT="400")
    assert run.returncode != 0
    assert "KeyError: 'on one rank'" in run.stderr


@pytest.mark.parametrize("victim", [0, 1])
def test_a_rank_that_is_killed_in_mid_solve_ends_the_job(device, victim):
    script = f"""
import signal, psbd
ctx = psbd.Context(device="{device}")
A, b = psbd.gallery.problem("poisson3d:8", ctx)
solver = psbd.Solver(A, "cg")
solver.solve(b)
if ctx.rank == {victim}:
    print("solving", flush=True)
    signal.setitimer(signal.ITIMER_REAL, 0.2)  # with no handler, its signal kills the process where it stands
while True:
    solver.solve(b)
"""
    run = launch("-c", script, ranks=2, MPIEXEC_TIMEOUT="400")  # longer than `launch` waits, so that a hang fails
    assert run.returncode != 0
    assert "solving" in run.stdout


@pytest.mark.parametrize(
    ("leave", "wait", "status", "words"),
    [
        ("sys.exit(3)", "MPI.COMM_WORLD.Barrier()", 3, "has called sys.exit"),
        ("sys.exit('no input')", "time.sleep(400)", 1, "no input"),
        ("sys.exit()", "psbd.Descriptor.block(4, ctx)", 1, "which has exited"),
        ("raise SystemExit(3)", "x.norm()", 1, "which has exited"),
    ],
)
def test_a_rank_that_exits_alone_ends_the_job_and_keeps_what_it_wrote(tmp_path, leave, wait, status, words):
    script = f"""
x = psbd.Vector.zeros(psbd.Descriptor.block(4, ctx))
if ctx.rank == 0:
    log = open("log", "w")
    log.write("so far")
    {leave}
{wait}
"""
    run = job(script, cwd=tmp_path)
    assert (run.returncode, (tmp_path / "log").read_text()) == (status, "so far")
    assert words in run.stderr


def test_sys_exit_ends_the_job_before_mpi_has_started():
    script = """
import sys, psbd
psbd.comm.ending.SECONDS_TO_FOLLOW, psbd.comm.ending.SECONDS_TO_EXIT = 1, 2
if psbd.comm.Launcher.current().rank == 0:
    sys.exit("no input")
psbd.Context(device="cpu")
"""
    run = launch("-c", script, ranks=2, MPIEXEC_TIMEOUT="400")
    assert run.returncode != 0
    assert "no input" in run.stderr


@pytest.mark.parametrize("end", ["", "MPI.Finalize()"])
def test_a_rank_may_work_on_after_the_others_have_ended_or_caught_their_exit(end):
    script = f"""
half = MPI.COMM_WORLD.Dup()
psbd.Descriptor.block(4, psbd.Context(half, "cpu"))
half.Free()
try:
    sys.exit(2)
except SystemExit as exit:
    assert exit.code == 2
if ctx.rank == 1:
    time.sleep(0.6)
    print("written")
    {end}
"""
    run = job(script)
    assert (run.returncode, run.stderr) == (0, "")
    assert "written" in run.stdout


def test_ranks_that_all_exit_keep_their_status_and_abort_nothing():
    run = job("sys.exit(7)", patience=60)
    assert run.returncode == 7
    assert "abort" not in run.stderr.lower().replace("has been aborted", "")  # Open MPI's words for any failing status


def test_an_uncaught_exception_in_a_thread_ends_the_job():
    script = """
if ctx.rank == 0:
    threading.Thread(target=lambda: 1 / 0).start()
MPI.COMM_WORLD.recv(source=1 - ctx.rank)
"""
    run = job(script)
    assert run.returncode == 1
    assert "ZeroDivisionError" in run.stderr


def test_a_function_that_fails_before_its_own_mpi_call_ends_the_job():
    script = """
def function(x):
    return x * (1 / ctx.rank) * MPI.COMM_WORLD.allreduce(1)
desc = psbd.Descriptor.block(4, ctx)
psbd.LinearOperator(desc, function) @ psbd.Vector.zeros(desc)
"""
    run = job(script)
    assert run.returncode == 1
    assert "ZeroDivisionError" in run.stderr
