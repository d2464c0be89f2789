"""SciPy or CuPy, whichever suits the device."""

import importlib
from typing import Any, NamedTuple

import psbd


class Peer(NamedTuple):
    name: str
    sparse: Any  # its two modules
    linalg: Any

    @classmethod
    def of(cls, ctx: psbd.Context) -> "Peer":
        name, package = ("CuPy", "cupyx.scipy.sparse") if ctx.device == "cuda" else ("SciPy", "scipy.sparse")
        return cls(name, importlib.import_module(package), importlib.import_module(f"{package}.linalg"))


def peer_matrix(name: str, ctx: psbd.Context) -> Any:
    """Return a built-in problem's matrix as the peer's CSR, on one rank."""
    csr: Any = psbd.gallery.problem(name, ctx, "csr").A.blocks.diag
    return Peer.of(ctx).sparse.csr_matrix((csr.values, csr.columns, csr.row_offsets), csr.shape)
