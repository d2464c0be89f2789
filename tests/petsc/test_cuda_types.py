"""PETSc's own CUDA vectors and matrices. Several ranks may need `PETSC_OPTIONS="-use_gpu_aware_mpi 0"`."""

import numpy as np
import pytest
import scipy.sparse as sp

import psbd
from tests.petsc.support import (
    AS_KSP,
    AS_PC,
    REASONS,
    WORLD,
    PETSc,
    assert_solves,
    either_way,
    inverse_of,
    new_ksp,
    poisson,
    refill,
    right_hand_side,
    solved,
    to_array,
    to_mat,
    to_scipy,
    to_vec,
)
from tests.support import convection

pytestmark = pytest.mark.skipif(
    not PETSc.Sys.hasExternalPackage("cuda") or psbd.Context().device != "cuda", reason="it needs PETSc on a GPU"
)

ONLY_ON_THE_GPU = 2  # PETSc's offload mask


def on_gpu(S, rows=None):
    return to_mat(S, rows=rows).convert("aijcusparse")


@either_way
@pytest.mark.parametrize("ours", ["cuda", "cpu"])
def test_it_solves_with_new_values_and_with_the_transpose(way, ours):
    S, A = convection(24), on_gpu(convection(24))
    ksp = new_ksp(f"{way.replace('fgmres', 'gmres')} -psbd_device {ours} -psbd_preconditioner amg", A)
    assert assert_solves(ksp, S) < 30
    A.scale(2)
    assert assert_solves(ksp, 2 * S) < 30
    assert assert_solves(ksp, 2 * S, transposed=True) < 30


@either_way
def test_values_that_were_assembled_on_the_gpu(way):
    """`setValuesCOO` leaves the host's copy out of date."""
    S, A = convection(24), on_gpu(convection(24))
    first, end = A.getOwnershipRange()
    entries = sp.coo_array(S[first:end])
    A.setPreallocationCOO(*(each.astype(PETSc.IntType) for each in (entries.row + first, entries.col)))
    ksp = new_ksp(f"{way} -psbd_preconditioner amg", A)
    for factor in (2, 5):
        A.setValuesCOO((factor * entries.data).astype(PETSc.ScalarType))
        assert assert_solves(ksp, factor * S) < 30


@either_way
@pytest.mark.parametrize("is_bound_to_the_host", [False, True])
def test_values_that_change_on_the_host_and_on_the_gpu_in_turn(way, is_bound_to_the_host):
    S, A, rng = convection(24), on_gpu(convection(24)), np.random.default_rng(2)
    A.bindToCPU(is_bound_to_the_host)
    ksp = new_ksp(f"{way} -psbd_preconditioner amg", A)
    assert_solves(ksp, S)
    first = inverse_of(ksp)
    for _ in range(2):
        refill(A, S := sp.diags_array(rng.uniform(1, 1.2, S.shape[0])) @ S)
        assert_solves(ksp, S)
        A.scale(0.5)
        assert_solves(ksp, S := 0.5 * S)
    assert inverse_of(ksp) is first
    A.scale(np.nan)
    solved(ksp, np.ones(S.shape[0]))
    assert ksp.getConvergedReason() == REASONS.DIVERGED_NANORINF


@either_way
def test_a_new_pattern_and_a_rank_without_rows(way):
    S = poisson()
    A = on_gpu(S, rows=slice(0, S.shape[0] if WORLD.rank == WORLD.size - 1 else 0))
    ksp = new_ksp(f"{way} -psbd_preconditioner amg", A)
    for changed in (S, 2 * S, S @ S + S, S @ S + 2 * S):
        refill(A, changed)
        assert_solves(ksp, changed)


@either_way
def test_a_nest_of_them(way):
    S = poisson()
    coupling = on_gpu(0.01 * sp.eye_array(S.shape[0]))
    A = PETSc.Mat().createNest([[on_gpu(S), coupling], [coupling, on_gpu(3 * S)]])
    ksp = new_ksp(way, A)
    for _ in range(2):
        assert_solves(ksp, to_scipy(A))
        coupling.scale(2)
        A.assemble()


@pytest.mark.parametrize(
    "way", [f"{AS_PC} -ksp_type cg", AS_KSP, f"{AS_KSP} -psbd_preconditioner petsc -pc_type jacobi"]
)
def test_the_vectors_stay_on_the_gpu(way):
    S, expected = poisson(), right_hand_side(576)
    A = on_gpu(S)
    ksp, x, b = new_ksp(f"{way} -ksp_initial_guess_nonzero", A), to_vec(expected[::-1], A), A.createVecLeft()
    A.mult(to_vec(expected, A), b)
    ksp.solve(b, x)
    assert (b.getOffloadMask(), x.getOffloadMask()) == (ONLY_ON_THE_GPU, ONLY_ON_THE_GPU)
    np.testing.assert_allclose(to_array(x), expected, atol=1e-6)
    np.testing.assert_allclose(to_array(b), S @ expected, atol=1e-12)
