"""Tries an exchange and a sum over each transport."""

import time
from collections.abc import Iterator

import numpy as np

from psbd.cli.findings import Finding
from psbd.cli.printing import byte_size
from psbd.context import Context
from psbd.halo import TRANSPORTS, Side, Transport, open_transport
from psbd.utils.errors import InputError

_ENTRIES = 1 << 17
_ROUNDS = 4


def examine(ctx: Context, wanted: str) -> Iterator[Finding]:
    """Try the transport that is wanted, or for `auto` all that suit the device. Collective."""
    if wanted != "auto":
        names = [wanted]
    else:  # the safest first, so that its finding is out before another can crash
        names = list(reversed(TRANSPORTS[1:])) if ctx.device == "cuda" and ctx.size > 1 else ["staged"]
    for name in names:
        try:
            link = open_transport(name, ctx.comm, ctx.backend)
        except InputError as error:
            if wanted == "auto":
                yield Finding("transport", "warning", str(error))
            else:
                yield Finding("transport", "problem", str(error), "mend that, or leave --transport out")
            continue
        yield try_exchange(link)


def try_exchange(link: Transport) -> Finding:
    """Each rank sends fresh numbers to the next, several times, and checks what it gets. Collective."""
    comm, backend, xp = link.comm, link.backend, link.backend.xp
    after, before, whole = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size, slice(0, _ENTRIES)
    outgoing, incoming, own, total = (xp.zeros(size, np.float64) for size in (_ENTRIES, _ENTRIES, 1, 1))
    transfer = link.transfer(Side(outgoing, [(after, whole)]), Side(incoming, [(before, whole)]))

    def message(rank: int, turn: int) -> np.ndarray:
        return np.arange(_ENTRIES, dtype=np.float64) + (1 + rank * _ROUNDS + turn) * _ENTRIES

    is_right, seconds = True, []
    for turn in range(_ROUNDS):
        outgoing[:] = backend.asarray(message(comm.rank, turn))
        backend.synchronize()
        comm.sum(0)  # all start together
        began = time.perf_counter()
        transfer.begin()
        transfer.end()
        backend.synchronize()
        seconds.append(comm.max(time.perf_counter() - began))
        is_right &= np.array_equal(backend.to_host(incoming), message(before, turn))
    own.fill(comm.rank + 1)
    link.allreduce(own, total).run()
    is_right &= float(backend.to_host(total)[0]) == comm.size * (comm.size + 1) / 2
    if wrong := comm.sum(not is_right):
        remedy = "test the MPI installation" if link.name == "staged" else "solve with `--transport staged`"
        return Finding("transport", "problem", f"{link.name} gave wrong numbers on {wrong} of the ranks", remedy)
    route = "round the ranks" if comm.size > 1 else "to the rank itself"
    detail = f"{link.name} passed {byte_size(outgoing.nbytes)} {route} in {1e3 * min(seconds):.2f} ms, and a sum"
    return Finding("transport", "ok", detail)
