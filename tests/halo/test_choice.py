"""How a transport is started, tried, chosen and watched, on mocks of the hardware."""

import os
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import psbd
from psbd.backend.cpu import CpuBackend
from psbd.halo import choice, mpi, nccl, open_transport, peer, trial
from psbd.halo.transport import TransportUnavailable
from tests.halo import emulation
from tests.halo.mocks import PretendNccl, pretend_backend
from tests.support import assert_refused, laplacian, launch, system, whole

several_ranks = pytest.mark.mpi(min_size=2)


class NoIpc(emulation.HostIpc):
    def open(self, handle):
        raise TransportUnavailable("no peer access")


@pytest.fixture
def library(monkeypatch):
    library = PretendNccl()
    monkeypatch.setattr(nccl, "load_library", lambda: library)
    return library


@pytest.fixture
def gpu(library, monkeypatch):
    """A communicator, and a GPU for each rank, without peer access."""
    for name in ("NCCL_HOSTID", "NCCL_GRAPH_REGISTER"):
        monkeypatch.delenv(name, raising=False)
    for module in (peer, choice):
        monkeypatch.setattr(module, "Ipc", NoIpc)
    comm = psbd.comm.connect()
    monkeypatch.setattr(comm, "node", 0)
    monkeypatch.setattr(comm, "takes_device_memory", lambda: False)
    return comm, pretend_backend()


@pytest.fixture
def linked_gpu(gpu, monkeypatch):
    if not emulation.COMPILER:
        pytest.skip("needs a C++ compiler")
    emulation.install(monkeypatch.setattr)
    return gpu


def test_nccl_starts_once_for_the_same_processes(gpu, library):
    assert [open_transport("nccl", *gpu).name for _ in range(2)] == ["nccl", "nccl"]
    assert library.starts == 1


@pytest.mark.parametrize(("given", "expected"), [(None, "0"), ("1", "1")])
def test_nccl_registers_no_buffers_in_graphs_unless_the_user_says_so(gpu, library, monkeypatch, given, expected):
    seen = []
    monkeypatch.setattr(nccl, "load_library", lambda: seen.append(os.environ["NCCL_GRAPH_REGISTER"]) or library)
    if given:
        monkeypatch.setenv("NCCL_GRAPH_REGISTER", given)
    open_transport("nccl", *gpu)
    assert seen == [expected]


@several_ranks
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("version", "version must be the same on all ranks: rank 0 has 1, rank 1 0"),
        ("can_start", r"failed to start \(no route\).*found by rank 1"),
        ("can_return", r"did not start in 0.4 seconds.*found by rank 1"),
        ("can_receive", r"its trial got no answer in 0.4 seconds"),
        ("can_add", "its trial gave wrong numbers"),
    ],
)
def test_nccl_that_fails_on_one_rank_is_refused_or_passed_over(gpu, library, monkeypatch, fault, words):
    comm, backend = gpu
    if comm.rank == 1:
        setattr(library, fault, 0)
    elif fault == "can_start":
        library.can_return = False  # as the real one, which waits for all ranks
    with monkeypatch.context() as hurried:
        if fault in ("can_return", "can_receive"):
            hurried.setenv("PSBD_START_SECONDS", "0.4" if comm.rank == 1 else "100")
        assert_refused([(lambda: open_transport("nccl", comm, backend), words)])
    assert open_transport("auto", comm, backend).name == "staged"
    if fault in ("can_receive", "can_add"):
        assert library.was_aborted.wait(60)


def test_a_bad_time_limit_is_refused(gpu, monkeypatch):
    monkeypatch.setenv("PSBD_START_SECONDS", "soon")
    assert_refused([(lambda: open_transport("nccl", *gpu), "PSBD_START_SECONDS must be a positive number, not 'soon'")])


@several_ranks
def test_auto_takes_the_best_that_all_ranks_can_use(gpu, monkeypatch):
    comm, backend = gpu
    monkeypatch.setattr(comm, "takes_device_memory", lambda: True)
    assert open_transport("auto", comm, backend).name == "nccl"
    backend.card = f"card {min(comm.rank, comm.size - 2)}"
    assert open_transport("auto", comm, backend).name == "cuda-aware"
    monkeypatch.setattr(comm, "takes_device_memory", lambda: comm.rank > 0)
    assert open_transport("auto", comm, backend).name == "staged"
    assert_refused(
        [
            (lambda: open_transport("peer", comm, backend), "'peer' is unavailable: no peer access"),
            (lambda: open_transport("nccl", comm, backend), f"ranks {comm.size - 2} and {comm.size - 1} share a GPU"),
            (lambda: open_transport("cuda-aware", comm, backend), "does not confirm that it takes GPU memory"),
        ]
    )


@several_ranks
def test_auto_takes_peer_unless_ranks_take_turns_on_a_card(linked_gpu, monkeypatch):
    comm, backend = linked_gpu
    monkeypatch.setattr(emulation.HostIpc, "has_mps", False)
    assert open_transport("auto", comm, backend).name == "peer"
    backend.card = f"card {min(comm.rank, comm.size - 2)}"
    assert open_transport("auto", comm, backend).name == "staged"
    assert open_transport("peer", comm, backend).name == "peer"
    monkeypatch.setattr(emulation.HostIpc, "has_mps", True)
    assert open_transport("auto", comm, backend).name == "peer"


@several_ranks
def test_nccl_missing_on_one_rank_is_missing_for_all(gpu, monkeypatch):
    def missing():
        raise TransportUnavailable("no library")

    comm, backend = gpu
    if comm.rank == 1:
        monkeypatch.setattr(nccl, "load_library", missing)
    assert_refused([(lambda: open_transport("nccl", comm, backend), r"no library \(found by rank 1\)")])
    assert open_transport("auto", comm, backend).name != "nccl"


@several_ranks
def test_cuda_aware_mpi_is_tried_and_needs_the_other_cards_in_sight(gpu, library, monkeypatch):
    comm, backend = gpu
    library.version = comm.rank
    monkeypatch.setattr(comm, "takes_device_memory", lambda: True)
    with monkeypatch.context() as hidden:
        hidden.setattr(NoIpc, "visible_cards", 1)
        assert open_transport("auto", comm, backend).name == "staged"

    def stale(self, outgoing, incoming):
        return mpi.Staged.transfer(self, outgoing._replace(array=outgoing.array.copy()), incoming)

    monkeypatch.setattr(mpi.CudaAware, "transfer", stale)
    assert_refused([(lambda: open_transport("cuda-aware", comm, backend), "its trial gave wrong numbers")])
    assert open_transport("auto", comm, backend).name == "staged"


@several_ranks
@pytest.mark.parametrize(("slow", "expected"), [("nccl", "staged"), ("staged", "nccl")])
def test_between_nodes_auto_times_the_candidates(linked_gpu, library, monkeypatch, slow, expected):
    """The clock is a stand-in, on which only the slow one's calls take time."""
    comm, backend = linked_gpu
    monkeypatch.setattr(comm, "node", comm.rank % 2)
    owner, name = (library, "groupEnd") if slow == "nccl" else (comm, "allreduce")
    function = mock.Mock(wraps=getattr(owner, name))
    monkeypatch.setattr(owner, name, function)
    monkeypatch.setattr(trial, "time", SimpleNamespace(perf_counter=lambda: float(function.call_count)))
    assert open_transport("auto", comm, backend).name == (expected if comm.size == 2 else f"peer+{expected}")


@several_ranks
def test_a_transport_that_connects_lazily_exchanges_before_a_capture(monkeypatch):
    ctx = psbd.Context(device="cpu")
    ctx.link.capturable = ctx.link.connects_lazily = True
    replay, await_kernels, sent = CpuBackend.replay, CpuBackend.await_kernels, []

    def noting(function):
        return lambda *arguments: sent.append(ctx.comm.traffic.messages) or function(*arguments)

    A, b = system(ctx, laplacian(20), np.ones(20))
    monkeypatch.setattr(CpuBackend, "await_kernels", noting(await_kernels))
    monkeypatch.setattr(CpuBackend, "replay", noting(replay))
    x = psbd.solve(A, b, "cg", "none").x
    assert sent[-1] - sent[-2] == 3 + len(A.blocks.halo.plan.sends)  # the pace, and an iteration's sums and halo
    assert laplacian(20) @ whole(x) == pytest.approx(np.ones(20))


JOB = """
import time, psbd
from psbd.halo import mpi, nccl, open_transport
from tests.halo.mocks import PretendNccl, pretend_backend
comm, backend, library = psbd.comm.connect(), pretend_backend(), PretendNccl()
nccl.load_library = lambda: library
"""


@pytest.mark.serial
def test_a_fault_that_nccl_only_reports_when_asked_ends_the_job():
    script = """
open_transport("nccl", comm, backend)
if comm.rank == 1:
    library.fault = "remote process exited"
library.was_aborted.wait()
print("its kernels were ended", flush=True)
time.sleep(400)
"""
    run = launch("-c", JOB + script, ranks=2)
    assert run.returncode != 0
    assert "its kernels were ended" in run.stdout
    assert "rank 1 ends the job, since NCCL reports a fault (remote process exited)" in run.stderr


@pytest.mark.serial
def test_a_trial_that_is_stuck_in_mpi_ends_the_job_with_advice():
    script = """
comm.takes_device_memory = lambda: True
if comm.rank == 1:
    mpi.CudaAware.transfer = lambda self, *sides: mpi.Staged.transfer(self, *(side._replace(runs=[]) for side in sides))
open_transport("cuda-aware", comm, backend)
"""
    run = launch("-c", JOB + script, ranks=2, PSBD_START_SECONDS="0.5")
    assert run.returncode != 0
    assert "transport 'cuda-aware' is stuck: its trial got no answer in 0.5 seconds" in run.stderr
    assert "--gpu-bind=none" in run.stderr
