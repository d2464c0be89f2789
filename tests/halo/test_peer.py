"""The transport `peer`: on a GPU as it is, and on the CPU as `emulation` runs it."""

import ctypes
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI

import psbd
from psbd.formats.elementwise import assign
from psbd.halo import Exchange, Side, channels
from psbd.halo.alarm import Alarm
from tests import nvrtc
from tests.halo import emulation
from tests.support import (
    assert_close,
    assert_refused,
    environment,
    grid,
    host,
    launch,
    random_values,
    system,
    whole,
)

WORLD = MPI.COMM_WORLD


def has_several_nodes():
    return len(set(WORLD.allgather(psbd.comm.connect().node))) > 1


@pytest.fixture
def new_context(device, monkeypatch):
    if device == "cpu":
        if not emulation.COMPILER:
            pytest.skip("needs a C++ compiler")
        emulation.install(monkeypatch.setattr)
    return lambda comm=None: psbd.Context(comm, device, "peer")


@pytest.fixture(params=["one node", "two nodes"])
def ctx(request, new_context, monkeypatch):
    """With two nodes, the last rank is declared to be one of its own, unless the job really has several."""
    if has_several_nodes():
        if request.param == "one node":
            pytest.skip("the job has several nodes")
    elif request.param == "two nodes":
        if WORLD.size == 1:
            pytest.skip("needs several ranks")
        monkeypatch.setattr(psbd.comm.connect(), "node", WORLD.rank if WORLD.rank == WORLD.size - 1 else 0)
    ctx = new_context()
    assert ctx.transport.partition("+")[:2] == ("peer", "+" if request.param == "two nodes" else "")
    return ctx


def ring(ctx, length, dtype=float):
    """Return a transfer to the next rank, and its two arrays."""
    outgoing, incoming, everything = (
        ctx.backend.xp.zeros(length, dtype),
        ctx.backend.xp.zeros(length, dtype),
        slice(0, length),
    )
    after, before = (ctx.rank + 1) % ctx.size, (ctx.rank - 1) % ctx.size
    return (
        ctx.link.transfer(Side(outgoing, [(after, everything)]), Side(incoming, [(before, everything)])),
        outgoing,
        incoming,
    )


def summed(ctx, numbers):
    local = ctx.backend.asarray(numbers)
    total = ctx.backend.xp.zeros(numbers.size, numbers.dtype)
    ctx.link.allreduce(local, total).run()
    return host(total)


@pytest.mark.serial
@pytest.mark.skipif(not nvrtc.AVAILABLE, reason="needs NVRTC")
def test_the_kernels_compile_with_the_layouts_that_the_host_packs():
    assert all(nvrtc.cubin(kernel) for kernel in channels.KERNELS)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64", "complex128"])
def test_messages_of_any_size_match_in_order_while_several_transfers_are_open(ctx, rng, dtype):
    def message(turn, k, length):
        return ((np.arange(length) * (k + 3) + turn) % 251).astype(dtype)

    def side(parts, array):
        stops = np.cumsum([0, *(length for *_, length in parts)]).tolist()
        return Side(
            ctx.backend.asarray(array), [(rank, slice(*stops[j : j + 2])) for j, (_, rank, _) in enumerate(parts)]
        )

    begun = []
    for turn in range(3):
        pairs = rng.integers(ctx.size, size=(3 * ctx.size, 2)).tolist()
        lengths = rng.choice([0, 1, 37, 4097, 70_001], len(pairs)).tolist()
        lengths[0] = 3_000_001 // np.dtype(dtype).itemsize
        sends = [(k, to, lengths[k]) for k, (of, to) in enumerate(pairs) if of == ctx.rank]
        receives = [(k, of, lengths[k]) for k, (of, to) in enumerate(pairs) if to == ctx.rank]
        sent, expected = (
            np.concatenate([np.zeros(0, dtype), *(message(turn, k, length) for k, _, length in parts)])
            for parts in (sends, receives)
        )
        incoming = side(receives, np.zeros_like(expected))
        begun.append((ctx.link.transfer(side(sends, sent), incoming), incoming.array, expected))
        begun[-1][0].begin()
    for transfer, incoming, expected in reversed(begun):
        transfer.end()
        np.testing.assert_array_equal(host(incoming), expected)


def test_a_message_far_larger_than_the_mailboxes(ctx):
    length = 6_000_000 if ctx.device == "cuda" else 1_000_000
    transfer, outgoing, incoming = ring(ctx, length, np.int64)
    assign(outgoing, ctx.backend.asarray(np.arange(length) * ctx.size + ctx.rank))
    transfer.begin()
    transfer.end()
    assert np.array_equal(host(incoming), np.arange(length) * ctx.size + (ctx.rank - 1) % ctx.size)


@pytest.mark.mpi(min_size=2)
def test_a_sender_that_hears_nothing_back_does_not_overrun_a_slow_receiver(ctx):
    """The coupling is one-way, from rank 0 to rank 1, and the other ranks have no part in it."""
    rounds, length = 100, 1500
    expected = np.arange(rounds * length, dtype=float).reshape(rounds, length)
    array = ctx.backend.asarray(expected * (ctx.rank == 0))
    if ctx.rank == 1:
        time.sleep(0.3)
    for k in range(rounds):
        sends, receives = ([(1 - rank, slice(k, k + 1))] if ctx.rank == rank else [] for rank in (0, 1))
        transfer = ctx.link.transfer(Side(array, sends), Side(array, receives))
        transfer.begin()
        transfer.end()
    assert np.array_equal(host(array), expected * (ctx.rank < 2))


@pytest.mark.parametrize(("count", "dtype"), [(1, float), (32, float), (33, float), (101, complex)])
def test_sums_are_taken_in_the_order_of_the_ranks(new_context, rng, count, dtype):
    ctx = new_context()
    terms = random_values(rng, (ctx.size, count), dtype) * 10.0 ** rng.integers(-8, 8, (ctx.size, count))
    terms[-1, count // 2 :: 20] = np.inf
    assert summed(ctx, terms[ctx.rank]).tobytes() == sum(terms[1:], terms[0]).tobytes()


def test_two_contexts_take_turns(new_context):
    contexts = new_context(), new_context(WORLD.Split(0, -WORLD.rank)), new_context(WORLD.Split(WORLD.rank // 2))
    rings = [ring(ctx, 5000) for ctx in contexts]
    for turn in range(3):
        for k, (ctx, (transfer, outgoing, _)) in enumerate(zip(contexts, rings, strict=True)):
            assign(outgoing, ctx.backend.asarray(np.full(5000, 100.0 * turn + 10 * k + ctx.rank)))
            transfer.begin()
        for k, (ctx, (transfer, _, incoming)) in enumerate(zip(contexts, rings, strict=True)):
            assert summed(ctx, np.array([1.0 + turn])) == ctx.size * (1 + turn)
            transfer.end()
            assert (host(incoming) == 100 * turn + 10 * k + (ctx.rank - 1) % ctx.size).all()


@pytest.mark.mpi(min_size=2)
def test_a_slow_rank_is_no_fault(new_context, monkeypatch):
    ctx = new_context()
    monkeypatch.setenv("PSBD_START_SECONDS", "0.1")
    if ctx.rank == 1:
        time.sleep(1)
    assert summed(ctx, np.ones(1)) == ctx.size


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_a_product_with_one_way_coupling_and_an_empty_rank(ctx, rng, dtype):
    n = 9000
    S = sp.diags_array([2.0, -1.0, 0.5], offsets=[0, 1, n // 2], shape=(n, n), format="csr").astype(dtype)
    holders = ctx.size - (ctx.size > 2)
    desc = psbd.Descriptor.from_counts(len(range(n)[ctx.rank :: holders]) if ctx.rank < holders else 0, ctx)
    builder, coo = psbd.MatrixBuilder(desc, dtype), S.tocoo()
    if ctx.rank == 0:
        builder.add(coo.row, coo.col, coo.data)
    A = builder.assemble("csr")
    for _ in range(2):
        x = random_values(rng, n, dtype)
        assert_close(whole(A @ psbd.Vector.from_global(x, desc)), S @ x, dtype)


def test_a_preconditioned_solve(ctx):
    S = grid(40, 40)
    x = np.cos(np.arange(1600))
    result = psbd.solve(*system(ctx, S, S @ x), "cg", "amg", rtol=1e-11)
    assert whole(result.x) == pytest.approx(x, abs=1e-7)


def test_many_rounds_of_fresh_values(new_context, pytestconfig):
    """Each round sends new numbers to both neighbours and sums others, and the device checks them."""
    ctx, length = new_context(), 1000
    backend, ranks = ctx.backend, [(ctx.rank + shift) % ctx.size for shift in (1, -1)]
    halves = slice(0, length), slice(length, 2 * length)
    plan = SimpleNamespace(transport=ctx.link, ghost_count=2 * length)
    plan.sends, plan.receives = list(zip(ranks, halves, strict=True)), list(zip(ranks[::-1], halves, strict=True))
    plan.send_positions = backend.asarray(np.arange(2 * length, dtype=np.int32)[::-1].copy())
    own = np.arange(2.0 * length) + 2 * length * ctx.rank
    theirs = np.arange(2.0 * length)[::-1] + 2 * length * np.repeat(ranks[::-1], length)
    entries = 2 * length * ctx.size

    program = ctx.program()
    x, seen = (program.empty(2 * length, np.dtype(float)) for _ in range(2))
    count, errors = program.variable(), program.variable()
    with program.section() as steps:
        x[:] = program.constant(backend.asarray(own)) + count
        places, exchange = program.constant(plan.send_positions), Exchange(plan, x.dtype)
        program.add_step(exchange.record(x, places, lambda ghosts: seen.__setitem__(slice(None), ghosts)))
        wrong, total = program.sum(abs(seen - program.constant(backend.asarray(theirs)) - count)), program.sum(x)
        errors[:] = errors + wrong + abs(total - entries * count - entries * (entries - 1) / 2)
        count[:] = count + 1
    rounds, replay = pytestconfig.option.rounds, backend.replay(steps * 20)
    launches = -(-rounds // (20 * replay.copies))
    for _ in range(launches):
        replay.launch()
    assert program.read(count, errors) == [launches * 20 * replay.copies, 0]


@pytest.mark.mpi(min_size=2)
def test_a_trial_that_gets_no_answer_is_ended(new_context, monkeypatch):
    """Rank 1 launches none of its messages, as if its stores never reached the others."""
    if has_several_nodes():
        pytest.skip("rank 1 may have no neighbour on its node")
    monkeypatch.setenv("PSBD_START_SECONDS", "0.3")
    comm = WORLD.Split(0, (WORLD.rank + 1) % WORLD.size)
    with monkeypatch.context() as faulty:
        if WORLD.rank == 1:
            faulty.setattr(channels.Channels, "launch", lambda *_: None)
        assert_refused([(lambda: new_context(comm), "'peer' is unavailable: its trial got no answer in 0.3 seconds")])
    monkeypatch.delenv("PSBD_START_SECONDS")
    assert summed(new_context(comm.Dup()), np.ones(1)) == WORLD.size


@pytest.mark.serial
def test_the_death_of_a_process_is_marked_where_its_kernels_look():
    ipc = emulation.HostIpc(None)
    address, handle = ipc.export(Alarm.BYTES)
    script = f"""
from tests.halo.emulation import HostIpc
from psbd.halo.alarm import Alarm
Alarm(HostIpc(None).open({handle}))
print(flush=True)
input()
"""
    word, owner_died = ctypes.c_uint32.from_address(address), 0x40000000
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment()) as child:
        child.stdout.readline()
        assert 0 < word.value < owner_died
        child.send_signal(signal.SIGKILL)
        child.wait()
    assert word.value & owner_died


@pytest.mark.serial
def test_a_killed_rank_ends_the_waits_and_the_job(new_context, device, tmp_path):
    """Each rank runs under a parent that outlives it, so that the launcher does not end the job first."""
    script = tmp_path / "rank.py"
    script.write_text(f"""
import os, signal, numpy as np, psbd
from tests.halo import emulation
if {device == "cpu"}:
    emulation.install(setattr)
ctx = psbd.Context(device="{device}", transport="peer")
local, total = ctx.backend.asarray(np.ones(1)), ctx.backend.xp.zeros(1)
add = ctx.link.allreduce(local, total).run
ctx.comm.sum(0)
if ctx.rank == 1:
    os.kill(os.getpid(), signal.SIGKILL)
add()
print("the sum is", ctx.backend.to_host(total)[0], flush=True)
try:
    add()
except RuntimeError as error:
    print(error, flush=True)
signal.pause()
""")
    parent = f"""
import subprocess, sys, time
status = subprocess.call([sys.executable, {str(script)!r}], close_fds=False)
time.sleep(100 if status == -9 else 0)
sys.exit(1)
"""
    run = launch("-c", parent, ranks=2)
    assert run.returncode != 0
    assert "the sum is nan\ntransport 'peer' has stopped, since" in run.stdout
    assert "rank 0 ends the job, since its GPU waits for rank 1 of the context, which has died" in run.stderr
