"""Files, and the commands. Those run inside this process; bench_startup.py times the start of one."""

import io
import json
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

import psbd
from everyday.cases import Case, Inputs
from psbd import cli

_MOST_ROWS_IF_SLOW = 300_000  # for text and for compression


def files(given: Inputs) -> Iterator[Case]:
    """The peer's times include the transfer between the host and its device."""
    ctx, (_, S, A), to_host = given.ctx, given.general, given.ctx.backend.to_host
    readers = {".npz": scipy.sparse.load_npz, ".mtx": scipy.io.mmread}
    writers = {".npz": scipy.sparse.save_npz, ".mtx": scipy.io.mmwrite}

    def peer_writes(path: Path) -> None:
        writers[path.suffix](path.with_stem("peers"), S.get() if given.on_gpu else S)

    def peer_reads(path: Path) -> Any:
        return given.sparse.csr_matrix(readers[path.suffix](path).tocsr())

    def is_written(path: Path, _: None) -> bool:
        return (psbd.read_matrix(path, ctx) @ given.x - A @ given.x).norm() <= 1e-12 * given.x.norm()

    for suffix in (".npz", ".petsc", ".mtx") if given.rows <= _MOST_ROWS_IF_SLOW else (".petsc",):
        path, has_peer = given.folder / f"matrix{suffix}", suffix in readers
        write, read = partial(psbd.write_matrix, path, A), partial(psbd.read_matrix, path, ctx)
        write()
        peer_write, peer_read = (partial(peer, path) if has_peer else None for peer in (peer_writes, peer_reads))
        yield Case(f"write_matrix, {suffix}", write, peer_write, check=partial(is_written, path))
        yield Case(f"read_matrix, {suffix}", read, peer_read, expected=lambda: S)

    path = given.folder / "vector.npy"
    psbd.write_vector(path, given.x)
    yield Case(
        "write_vector, .npy",
        lambda: psbd.write_vector(path, given.x),
        lambda: np.save(path.with_stem("peers"), to_host(given.u)),
        check=lambda _: bool(ctx.rank) or np.array_equal(np.load(path), given.host_vector),
    )
    yield Case("read_vector, .npy", lambda: psbd.read_vector(path, given.desc), lambda: given.xp.asarray(np.load(path)))


def commands(given: Inputs) -> Iterator[Case]:
    problem, device, nonzeros = f"poisson3d:{given.size}", ("--device", given.ctx.device), given.laplacian.ours.nnz

    def run(*arguments: str) -> Any:
        with redirect_stdout(io.StringIO()) as output:
            status = cli.main([*arguments, "--json"])
        return status, output.getvalue()

    def reports(answer: tuple[int, str]) -> bool:
        status, output = answer
        return status == 0 and (given.ctx.rank > 0 or json.loads(output)["nonzeros"] == nonzeros)

    yield Case("psbd solve", partial(run, "solve", problem, *device), check=reports)
    yield Case("psbd info", partial(run, "info", problem, *device), check=reports)
    yield Case("psbd convert", partial(run, "convert", problem, str(given.folder / "problem.petsc")), check=reports)
