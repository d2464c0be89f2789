"""Time `psbd.read_matrix` on one CPU rank, beside SciPy or NumPy. Each reader ends with a CSR matrix.

The matrix has ten diagonals of random values. Times are in seconds, and the best of some runs. The peak is that of all
arrays that psbd allocates, in bytes for each entry.
"""

import argparse
import io
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
from measuring import print_head, print_row

import psbd

PER_ROW, PARTS = 10, 4
BANNER = b"%%MatrixMarket matrix coordinate real general\n"


def by_loadtxt(paths: list[Path], **options: Any) -> Any:
    """NumPy's parser, told the layout and the types."""
    tables = [np.loadtxt(path, "i4, i4, f8", **options) for path in paths]
    rows, columns, values = (np.concatenate([table[key] for table in tables]) for key in ("f0", "f1", "f2"))
    return scipy.sparse.csr_array((values, (rows - 1, columns - 1)))


def lines(S: Any, entries: Any = slice(None)) -> bytes:
    """Return some entries of a COO matrix as `row column value`, counted from 1."""
    text = io.BytesIO()
    scipy.io.mmwrite(text, scipy.sparse.coo_array((S.data[entries], (S.row[entries], S.col[entries])), S.shape))
    return text.getvalue().split(b"\n", 3)[3]  # after the banner, a comment and the sizes


def cases(folder: Path, S: Any) -> Iterator[tuple[str, Path, str, Callable[[], Any]]]:
    """Write each file, and yield its format, its path, and the peer's name and reader."""
    n, path, body = S.shape[0], folder / "matrix", lines(S)
    sizes = f"{n} {n} {S.nnz}\n".encode()
    for order, text in (("by rows", body), ("shuffled", lines(S, np.random.default_rng(0).permutation(S.nnz)))):
        path.write_bytes(BANNER + sizes + text)
        yield f"Matrix Market, {order}", path, "mmread", lambda: scipy.io.mmread(path).tocsr()
    path.write_bytes(body)
    yield "Triplets", path, "loadtxt", partial(by_loadtxt, [path])
    path.write_bytes(BANNER + b"%%NVAMG 1 1 sorted rhs\n" + sizes + body + (f"{n}\n" + f"{1:.16e}\n" * n).encode())
    yield "AmgX", path, "loadtxt", partial(by_loadtxt, [path], skiprows=3, max_rows=S.nnz)
    parts = [folder / f"IJ.{rank:05}" for rank in range(PARTS)]
    for rank, part in enumerate(parts):
        start, stop = n * rank // PARTS, n * (rank + 1) // PARTS
        header = f"{start + 1} {stop} {start + 1} {stop}\n"
        part.write_bytes(header.encode() + lines(S, (start <= S.row) & (S.row < stop)))
    yield f"hypre's text, in {PARTS} files", parts[0], "loadtxt", partial(by_loadtxt, parts, skiprows=1)
    for version, is_compressed in (("6", False), ("7", True)):
        scipy.io.savemat(path, {"A": S}, appendmat=False, do_compression=is_compressed)
        yield f"`.mat`, `-v{version}`", path, "loadmat", lambda: scipy.io.loadmat(path, appendmat=False)["A"].tocsr()


def seconds(read: Callable[[], Any]) -> tuple[float, float]:
    """Return the time on the clock, and that of all threads on the processor."""
    wall, cpu = time.perf_counter(), time.process_time()
    read()
    return time.perf_counter() - wall, time.process_time() - cpu


def peak_bytes(read: Callable[[], Any]) -> int:
    tracemalloc.start()
    read()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=10**7)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    ctx, n = psbd.Context(device="cpu"), options.entries // PER_ROW
    values = np.random.default_rng(0).standard_normal((PER_ROW, n))
    S = scipy.sparse.dia_array((values, np.arange(PER_ROW) ** 3), (n, n)).tocsr()
    print_head(ctx, "File", "psbd", "Peer", "Its time", "Ratio", "Ratio of CPU times", "Peak, bytes an entry")
    with tempfile.TemporaryDirectory() as folder:
        for format, path, peer_name, peer in cases(Path(folder), S.tocoo()):
            read = partial(psbd.read_matrix, path, ctx, "csr")
            if (read().gather() != S).nnz:
                raise SystemExit(f"{format} was misread")
            ours, peers = np.min([[seconds(read), seconds(peer)] for _ in range(options.runs)], axis=0)
            ratios = (f"{ratio:.1f}" for ratio in ours / peers)
            peak = f"{peak_bytes(read) / S.nnz:.0f}"
            print_row(format, f"{ours[0]:.2f}", f"`{peer_name}`", f"{peers[0]:.2f}", *ratios, peak)


if __name__ == "__main__":
    main()
