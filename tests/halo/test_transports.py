"""What all transports must do. `--transport` runs the whole suite over one."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI

import psbd
from psbd.backend import cpu_backend
from psbd.halo import TRANSPORTS, Exchange, Route, Side, open_transport
from tests.support import assert_refused, host, laplacian, system


def test_the_context_names_its_transport(ctx, pytestconfig):
    asked = pytestconfig.option.transport
    if ctx.device == "cpu" or (asked == "auto" and ctx.size == 1):
        asked = "staged"
    assert ctx.transport.partition("+")[0] in ([asked] if asked != "auto" else TRANSPORTS[1:])
    assert len(set(MPI.COMM_WORLD.allgather(ctx.transport))) == 1


def test_unavailable_transports_are_refused():
    assert_refused(
        [
            (lambda: psbd.Context(device="cpu", transport="nccl"), "'nccl' is unavailable: it moves GPU memory"),
            (lambda: psbd.Context(device="cpu", transport="peer"), "'peer' is unavailable: it moves GPU memory"),
            (lambda: psbd.Context(device="cpu", transport="cuda-aware"), "but the device is 'cpu'"),
            (
                lambda: psbd.Context(transport="ucx"),
                "unknown transport 'ucx': choose from auto, peer, nccl",
            ),
        ]
    )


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


@pytest.fixture
def link(ctx):
    """On the CPU, a transport that takes the paths of a GPU's: it stages, and waits with its messages."""
    if ctx.device == "cuda":
        return ctx.link
    backend = type(cpu_backend())()
    backend.asynchronous, backend.staging = True, SeparateStaging
    return open_transport("staged", ctx.comm, backend)


class SeparateStaging:
    def __init__(self, array):
        self.host = np.full_like(array, -1)
        self.download, self.upload = partial(np.copyto, self.host, array), partial(np.copyto, array, self.host)


def test_transfers_match_as_they_began_and_leave_other_rows_alone(link):
    rank, size, asarray = link.comm.rank, link.comm.size, link.backend.asarray
    sends = [((rank + 1) % size, slice(0, 2)), (rank, slice(2, 3)), ((rank + 1) % size, slice(4, 5))]
    receives = [((rank - 1) % size, slice(3, 5)), (rank, slice(0, 1)), ((rank - 1) % size, slice(1, 2))]
    incoming = [asarray(np.full(6, 7)) for _ in range(2)]
    outgoing = [asarray(np.arange(5) + 10 * k + 100 * rank) for k in range(2)]
    transfers = [link.transfer(Side(outgoing[k], sends), Side(incoming[k], receives)) for k in range(2)]
    for transfer in transfers:
        transfer.begin()
    for transfer in transfers[:: -1 if rank else 1]:
        transfer.end()
    for k in range(2):
        own, before = (10 * k + 100 * (other % size) for other in (rank, rank - 1))
        assert host(incoming[k]).tolist() == [own + 2, before + 4, 7, before, before + 1, 7]


@pytest.mark.parametrize(("shape", "order"), [((), "C"), ((3,), "C"), ((3,), "F")])
def test_packing_takes_whole_rows(link, rng, shape, order):
    local, positions = np.asarray(rng.random((9, *shape)), order=order), np.array([8, 0, 3, 3], np.int32)
    plan = SimpleNamespace(transport=link, send_positions=link.backend.asarray(positions), ghost_count=0)
    plan.sends = plan.receives = []
    exchange = Exchange(plan, local.dtype, shape)
    exchange.pack(link.backend.asarray(local))
    assert np.array_equal(host(exchange.boundary), local[positions])


def test_a_process_without_mpi_sends_to_itself():
    transport = open_transport("auto", psbd.comm.Communicator(), cpu_backend())
    assert Route.to(transport, [(0, slice(0, 3))]).carry(np.arange(3))[0].tolist() == [0, 1, 2]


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
