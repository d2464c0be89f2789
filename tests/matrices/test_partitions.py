import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI

import psbd
from tests.support import (
    assert_close,
    assert_refused,
    assert_same_matrix,
    definite_matrix,
    grid,
    random_descriptor,
    random_pair,
    shuffled,
    true_residual,
    whole,
)


@pytest.mark.parametrize("partition", ["nonzeros", "metis"])
def test_users_see_their_own_numbering(ctx, partition, rng, folder):
    S, b = definite_matrix(rng, 120, float), rng.random(120)
    A = psbd.Matrix.from_global(S, ctx, partition=partition)
    assert_same_matrix(A, S)
    x = psbd.solve(A, psbd.Vector.from_global(b, A.row_desc)).x
    assert true_residual(S, b, x) < 1e-8
    psbd.write_matrix(folder / "A.mtx", A), psbd.write_vector(folder / "x.mtx", x)
    read = psbd.read_matrix(folder / "A.mtx", ctx, partition=partition)
    assert read.row_desc == A.row_desc
    assert_same_matrix(read, S)
    assert np.array_equal(whole(psbd.read_vector(folder / "x.mtx", psbd.Descriptor.block(120, ctx))), whole(x))


@pytest.mark.parametrize("partition", ["nonzeros", "grid", "metis", "rcb"])
def test_built_in_problems_do_not_depend_on_the_partition(ctx, partition):
    A, b = psbd.gallery.problem("convection3d:6", ctx, partition=partition)
    in_blocks = psbd.gallery.problem("convection3d:6", ctx)
    assert_same_matrix(A, whole(in_blocks.A))
    assert_close(whole(A @ b), whole(in_blocks.A @ in_blocks.b), float)


def test_blocks_are_balanced_by_nonzeros(ctx):
    S = sp.csr_array(np.tril(np.ones((200, 150))))
    A = psbd.Matrix.from_global(S, ctx, partition="nonzeros")
    assert np.concatenate(MPI.COMM_WORLD.allgather(A.row_desc.owned)).tolist() == list(range(200))
    assert abs(A.local_rows().nnz - S.nnz / ctx.size) <= 150


@pytest.mark.mpi(min_size=2)
def test_metis_cuts_the_halo_of_a_permuted_mesh_tenfold(ctx, rng):
    S, _ = shuffled(grid(32, 32, 32), rng)
    A = psbd.Matrix.from_global(S, ctx)
    cut = A.redistribute("metis")
    before, after = (MPI.COMM_WORLD.allreduce(matrix.halo.indices.size) for matrix in (A, cut))
    assert before > 10 * after
    assert max(cut.row_desc.counts) < 1.06 * 32**3 / ctx.size


@pytest.mark.parametrize("partition", ["nonzeros", "metis"])
def test_awkward_graphs_are_divided_in_silence(ctx, partition, capfd):
    arrow = sp.lil_array(sp.eye_array(64))
    arrow[0, :] = 1
    for S in (sp.csr_array((50, 50)), sp.eye_array(50), sp.eye_array(1), arrow, sp.csr_array(np.ones((33, 33)))):
        assert_same_matrix(psbd.Matrix.from_global(S, ctx, partition=partition), S)
    assert capfd.readouterr() == ("", "")


def test_redistribution(ctx, rng):
    for _ in range(6):
        A, S = random_pair(ctx, rng, complex, "hll")
        rows, columns = (random_descriptor(ctx, size, rng) for size in S.shape)
        B, x = A.redistribute(rows, columns), rng.random(S.shape[1])
        assert (B.row_desc, B.col_desc, B.format) == (rows, columns, "hll")
        assert_same_matrix(B, S)
        assert_same_matrix(A.redistribute("nonzeros"), S)
        assert_close(whole(B @ psbd.Vector.from_global(x, A.col_desc).redistribute(columns)), S @ x, complex)


def test_unfit_partitions_are_refused(ctx):
    A, other = psbd.Matrix.from_global(np.ones((4, 5)), ctx), psbd.Descriptor.block(7, ctx)
    assert_refused(
        [
            (lambda: psbd.Matrix.from_global(np.ones((4, 5)), ctx, partition="metis"), "needs a square matrix"),
            (lambda: psbd.read_matrix("any.mtx", ctx, partition="grid"), "is for the built-in problems"),
            (lambda: psbd.gallery.problem("poisson3d:3", ctx, partition="x"), "unknown partition 'x'"),
            (lambda: A.redistribute("x"), "unknown partition 'x'"),
            (lambda: A.redistribute(other), "the descriptor has 7 entries"),
            (lambda: A.redistribute("block", other), "col_desc has 7 entries"),
            (lambda: psbd.Vector.zeros(A.row_desc).redistribute(other), "desc has 7 entries"),
        ]
    )
