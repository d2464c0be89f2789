from contextlib import nullcontext

import pytest
from mpi4py import MPI

import psbd
from tests.support import laplacian


def test_rank_size_and_device(ctx, device):
    assert (ctx.rank, ctx.size, ctx.device) == (MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size, device)


def test_an_unknown_device_on_one_rank_is_refused_on_all():
    with pytest.raises(psbd.InputError, match="unknown device 'gpu': choose from auto, cpu, cuda"):
        psbd.Context(device="gpu" if MPI.COMM_WORLD.rank == 0 else "cpu")


def pretend_gpus(monkeypatch, open_backend):
    for module in (psbd.backend, psbd.context):
        monkeypatch.setattr(module, "open_backend", open_backend)


def test_one_rank_without_a_gpu_decides_for_all(monkeypatch):
    def open_backend(device, node_rank):
        if MPI.COMM_WORLD.rank == MPI.COMM_WORLD.size - 1:
            return psbd.backend.GpuObstacle(RuntimeError("out of memory"))
        return psbd.backend.cpu_backend()

    pretend_gpus(monkeypatch, open_backend)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(psbd.backend.gpus, "has_nvidia_driver", lambda: True)
    with pytest.warns(psbd.PerformanceWarning, match="no usable GPU") if MPI.COMM_WORLD.rank == 0 else nullcontext():
        assert psbd.Context().device == "cpu"
    with pytest.raises(psbd.InputError, match="no usable GPU"):
        psbd.Context(device="cuda")


def test_a_gpu_is_taken_by_the_rank_on_the_node_even_for_a_part_of_the_job(monkeypatch):
    asked = []
    pretend_gpus(monkeypatch, lambda device, rank: asked.append(rank) or psbd.backend.cpu_backend())
    psbd.Context(device="cuda")
    psbd.Context(MPI.COMM_SELF, device="cuda")
    node = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED)
    assert asked == [node.rank] * 2
    node.Free()


def test_contexts_do_not_use_up_communicators(device):
    assert len({psbd.Context(device=device).comm for _ in range(50)}) == 1


@pytest.mark.serial
def test_freeing_a_communicator_frees_ours():
    for _ in range(2500):  # MPICH has 2,048
        comm = MPI.COMM_WORLD.Dup()
        assert psbd.Context(comm, "cpu").size == 1
        comm.Free()


def test_groups_of_ranks_solve_side_by_side(device):
    colour = MPI.COMM_WORLD.rank % 2
    comm = MPI.COMM_WORLD.Split(colour)
    ctx, n = psbd.Context(comm, device), 10 + colour
    A = psbd.Matrix.from_global(laplacian(n), ctx)
    x = psbd.solve(A, psbd.Vector.from_global([2] * n, A.row_desc)).x
    assert x.local.tolist() == pytest.approx([(i + 1) * (n - i) for i in A.row_desc.owned])
    comm.Free()


@pytest.mark.mpi(min_size=2)
def test_our_messages_do_not_meet_the_users(ctx):
    world = MPI.COMM_WORLD
    pending = world.irecv(source=MPI.ANY_SOURCE, tag=MPI.ANY_TAG)
    A = psbd.Matrix.from_global(laplacian(12), ctx)
    assert (A @ psbd.Vector.from_global([1] * 12, A.col_desc)).norm() == pytest.approx(2**0.5)
    world.send("mine", (ctx.rank + 1) % ctx.size)
    assert pending.wait() == "mine"


@pytest.mark.mpi(min_size=2)
@pytest.mark.parametrize("cause", [MemoryError, KeyError])
def test_any_failure_in_an_agreement_reaches_every_rank(ctx, cause):
    def fail_on_one_rank():
        with ctx.comm.collective_errors():
            if ctx.rank == 1:
                raise cause("here")

    with pytest.raises(cause, match=r"(?s)here" + ".*found by rank 1" * (ctx.rank != 1)):
        fail_on_one_rank()
