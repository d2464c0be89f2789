"""Files that are written and read a piece at a time."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import psbd
from psbd.comm.threads import run_on_threads
from psbd.io import stored
from tests.support import distributed, peak_host_memory, random_descriptor, random_matrix, random_values, whole


def alone(write, path, make):
    """Return the bytes that a single rank writes."""
    run_on_threads(1, lambda comm: write(path, make(psbd.Context(comm, "cpu"))))
    return path.read_bytes()


@pytest.mark.parametrize("suffix", [".mtx", ".mtx.gz", ".npz", ".petsc", ".bin.bz2"])
def test_a_matrix_has_the_same_bytes_from_any_ranks(ctx, folder, suffix, rng, monkeypatch):
    for count, dtype in [(0, float), (3, np.float32), (150, float), (400, np.complex64)]:
        S = random_matrix(rng, (23, 31), count, dtype)
        monkeypatch.undo()
        own = folder / f"alone{ctx.rank}{suffix}"
        expected = alone(psbd.write_matrix, own, lambda ctx, S=S: psbd.Matrix.from_global(S, ctx, "csr"))
        monkeypatch.setattr(stored, "PIECE", 16 * 10)  # some rows are longer
        A = distributed(S, random_descriptor(ctx, 23, rng), random_descriptor(ctx, 31, rng), "csr")
        psbd.write_matrix(path := folder / f"A{count}{suffix}", A)
        assert path.read_bytes() == expected
        if reader := {".mtx": scipy.io.mmread, ".npz": sp.load_npz}.get(suffix):
            assert np.array_equal(reader(path).toarray(), S.toarray())


@pytest.mark.parametrize("suffix", [".mtx", ".npy", ".petsc"])
def test_a_vector_has_the_same_bytes_from_any_ranks_and_reads_back(ctx, folder, suffix, rng, monkeypatch):
    for size, dtype in [(0, float), (1, float), (10, np.float32), (45, float), (45, complex), (60, float)]:
        x = random_values(rng, size, dtype)
        x[::7] = -0.0
        monkeypatch.undo()
        own = folder / f"alone{ctx.rank}{suffix}"
        expected = alone(
            psbd.write_vector, own, lambda ctx, x=x: psbd.Vector.from_global(x, psbd.Descriptor.block(x.size, ctx))
        )
        monkeypatch.setattr(stored, "PIECE", 16 * 10)
        path = folder / f"x{size}{np.dtype(dtype)}{suffix}"
        psbd.write_vector(path, psbd.Vector.from_global(x, random_descriptor(ctx, size, rng)))
        assert path.read_bytes() == expected
        assert whole(psbd.read_vector(path, random_descriptor(ctx, size, rng), dtype)).tobytes() == x.tobytes()
        assert suffix != ".npy" or np.load(path).tobytes() == x.tobytes()


def test_extreme_values_read_back_from_text(ctx, folder, rng):
    x = np.r_[5e-324, 1.7976931348623157e308, 1e23, 2.0**53, rng.integers(0x7FF << 52, size=300).view(float)]
    desc = psbd.Descriptor.block(x.size, ctx)
    psbd.write_vector(folder / "x.mtx", psbd.Vector.from_global(x, desc))
    assert [float(line) for line in (folder / "x.mtx").read_text().splitlines()[3:]] == x.tolist()


@pytest.mark.two_ranks_suffice
@pytest.mark.mpi(min_size=2)
@pytest.mark.parametrize("suffixes", [(".mtx", ".mtx"), (".npz", ".npy"), (".petsc", ".petsc")])
def test_rank_0_holds_no_more_than_a_piece(ctx, folder, suffixes, monkeypatch):
    monkeypatch.setattr(stored, "PIECE", 16 * 2000)
    n = 100_000
    desc = psbd.Descriptor.from_owner(n, lambda i: 1 + i % (ctx.size - 1), ctx)
    A, x = distributed(sp.eye_array(n), desc, format="csr"), psbd.Vector.zeros(desc)
    for write, item, suffix in zip((psbd.write_matrix, psbd.write_vector), (A, x), suffixes, strict=True):
        write(folder / f"a{suffix}", item)
        with peak_host_memory() as peak:
            write(folder / f"a{suffix}", item)
        assert ctx.rank > 0 or peak() < 6 * n  # zlib takes 3 n of that
