"""How a transport is chosen, and what all of them must do. `--transport` runs the whole suite over one."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI

import psbd
from psbd.backend import cpu_backend
from psbd.halo import Side, nccl, open_transport
from psbd.halo.transport import TransportUnavailable
from tests.support import assert_refused, host, laplacian, system


def test_the_context_names_its_transport(ctx, pytestconfig):
    asked = pytestconfig.option.transport
    if ctx.device == "cpu" or (asked == "auto" and ctx.size == 1):
        asked = "staged"
    assert ctx.transport in ([asked] if asked != "auto" else ["nccl", "cuda-aware", "staged"])
    assert len(set(MPI.COMM_WORLD.allgather(ctx.transport))) == 1


def test_unavailable_transports_are_refused():
    assert_refused(
        [
            (lambda: psbd.Context(device="cpu", transport="nccl"), "'nccl' is unavailable: it moves GPU memory"),
            (lambda: psbd.Context(device="cpu", transport="cuda-aware"), "but the device is 'cpu'"),
            (lambda: psbd.Context(transport="ucx"), "unknown transport 'ucx': choose from auto, nccl, cuda-aware"),
        ]
    )


class PretendArray(np.ndarray):
    """An array whose "device pointer" is the array itself."""

    @property
    def data(self):
        return SimpleNamespace(ptr=self.view(np.ndarray))


class PretendNccl:
    """As much of CuPy's binding as a start needs. Its sums go through MPI."""

    NCCL_FLOAT64 = NCCL_SUM = None
    NcclError = ConnectionError
    version, starts, can_start, can_add = 1, 0, True, True

    def get_version(self):
        return self.version

    def get_unique_id(self):
        return "identity"

    def NcclCommunicator(self, size, identity, rank):
        if not self.can_start:
            raise self.NcclError("no route")
        self.starts += 1
        return self

    def allReduce(self, local, total, *_):
        MPI.COMM_WORLD.Allreduce(local * self.can_add, total)


@pytest.fixture
def library(monkeypatch):
    library = PretendNccl()
    monkeypatch.setattr(nccl, "load_library", lambda: library)
    return library


@pytest.fixture
def pretend_gpu(library, monkeypatch):
    """A back end that passes for a GPU, and a communicator, on a machine that may have neither NCCL nor a GPU."""
    backend = type(cpu_backend())()
    backend.name, backend.card = "cuda", f"card {MPI.COMM_WORLD.rank}"
    backend.xp = SimpleNamespace(
        ones=lambda *arguments: np.ones(*arguments).view(PretendArray),
        zeros=lambda *arguments: np.zeros(*arguments).view(PretendArray),
        cuda=SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=0)),
    )
    monkeypatch.delenv("NCCL_HOSTID", raising=False)
    return psbd.comm.connect(), backend


def test_nccl_starts_once_for_the_same_processes(pretend_gpu, library):
    assert [open_transport("nccl", *pretend_gpu).name for _ in range(2)] == ["nccl", "nccl"]
    assert library.starts == 1


@pytest.mark.mpi(min_size=2)
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("version", "version must be the same on all ranks: rank 0 has 1, rank 1 0"),
        ("can_start", r"failed to start \(no route\).*found by rank 1"),
        ("can_add", "its first sum over"),
    ],
)
def test_nccl_that_fails_on_one_rank_is_refused_or_passed_over(pretend_gpu, library, fault, words):
    comm, backend = pretend_gpu
    if comm.rank == 1:
        setattr(library, fault, 0)
    assert_refused([(lambda: open_transport("nccl", comm, backend), words)])
    assert open_transport("auto", comm, backend).name != "nccl"


@pytest.mark.mpi(min_size=2)
def test_auto_takes_the_best_that_all_ranks_can_use(pretend_gpu, monkeypatch):
    comm, backend = pretend_gpu
    monkeypatch.setattr(comm, "takes_device_memory", lambda: True)
    assert open_transport("auto", comm, backend).name == "nccl"
    backend.card = f"card {min(comm.rank, comm.size - 2)}"
    assert open_transport("auto", comm, backend).name == "cuda-aware"
    monkeypatch.setattr(comm, "takes_device_memory", lambda: comm.rank > 0)
    assert open_transport("auto", comm, backend).name == "staged"
    assert_refused(
        [
            (lambda: open_transport("nccl", comm, backend), f"ranks {comm.size - 2} and {comm.size - 1} share a GPU"),
            (lambda: open_transport("cuda-aware", comm, backend), "does not confirm that it takes GPU memory"),
        ]
    )


@pytest.mark.mpi(min_size=2)
def test_nccl_missing_on_one_rank_is_missing_for_all(pretend_gpu, monkeypatch):
    def missing():
        raise TransportUnavailable("no library")

    comm, backend = pretend_gpu
    if comm.rank == 1:
        monkeypatch.setattr(nccl, "load_library", missing)
    assert_refused([(lambda: open_transport("nccl", comm, backend), r"no library \(found by rank 1\)")])
    assert open_transport("auto", comm, backend).name != "nccl"


def test_messages_to_every_rank_match_in_order_and_repeat(ctx):
    xp, ranks = ctx.backend.xp, np.repeat(np.arange(ctx.size), 2)
    runs = [(int(rank), slice(k, k + 1)) for k, rank in enumerate(ranks)]
    outgoing, incoming = xp.zeros((ranks.size, 20_000), int), xp.zeros((ranks.size, 20_000), int)
    transfer = ctx.link.transfer(Side(outgoing, runs), Side(incoming, runs))
    for step in range(3):
        outgoing[:] = xp.asarray(1000 * step + 10 * ctx.rank + np.arange(ranks.size) % 2)[:, None]
        transfer.begin()
        transfer.end()
        assert (1000 * step + 10 * ranks + np.arange(ranks.size) % 2 == host(incoming).T).all()


def test_a_process_without_mpi_sends_to_itself():
    transport = open_transport("auto", psbd.comm.Communicator(), cpu_backend())
    assert transport.alltoallv(np.arange(3), np.array([3]), np.array([3])).tolist() == [0, 1, 2]


@pytest.mark.parametrize("choices", [("cg", "jacobi"), ("bicgstab", "ilu"), ("gmres", "schwarz")], ids="-".join)
def test_ranks_with_different_kernels_iterate_equally_often(ctx, choices):
    """Only the last two ranks are coupled, so any others launch fewer kernels."""
    n = 6 * ctx.size
    S = laplacian(n).tolil()
    for cut in range(6, n - 6, 6):
        S[cut, cut - 1] = S[cut - 1, cut] = 0
    S = S.tocsr()
    S.eliminate_zeros()
    x = psbd.solve(*system(ctx, S, S @ np.arange(n)), *choices).x
    assert host(x.local) == pytest.approx(x.desc.owned, abs=1e-5)


def test_a_profile_counts_the_traffic_of_each_phase(ctx):
    def profiled(iterations):
        with ctx.profile() as profile:
            A, b = system(ctx, laplacian(300) + 0.1 * sp.eye_array(300), np.ones(300))
            result = psbd.solve(A, b, "cg", maxiter=iterations, check=False)
        assert result.iterations == iterations
        return profile.phases

    short, long = profiled(10), profiled(30)
    assert list(long) == ["assembly", "set-up", "product", "halo wait", "reductions", "vectors"]
    added = {name: [long[name][key] - short[name][key] for key in ("messages", "bytes")] for name in long}
    links, summing = 2 * (ctx.size - 1), ctx.size * (ctx.size > 1)
    assert added.pop("halo wait") == [20 * links, 20 * links * 8]
    assert added.pop("reductions") == [20 * summing * 2, 20 * summing * 3 * 8]
    assert set(map(tuple, added.values())) == {(0, 0)}
    for name in list(long) if ctx.size > 1 else ["assembly", "set-up", "product", "vectors"]:
        assert long[name]["seconds"] > 0
        assert long[name]["ratio"] >= 1


def test_phases_carry_nvtx_ranges(ctx, monkeypatch):
    if ctx.device != "cuda":
        pytest.skip("needs a GPU")
    from cupy.cuda import nvtx

    push, names = nvtx.RangePush, set()
    monkeypatch.setattr(nvtx, "RangePush", lambda name: names.add(name.removeprefix("psbd: ")) or push(name))
    A, b = system(ctx, laplacian(30), np.ones(30))
    psbd.solve(A, b)
    assert names == {"assembly", "set-up", "solve"}
    with ctx.profile():
        psbd.solve(A, b)
    assert names >= {"product", "vectors", *(["halo wait", "reductions"] if ctx.size > 1 else [])}
