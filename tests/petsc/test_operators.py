"""What the PC and the KSP both take from PETSc's matrices."""

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI

from tests.petsc.support import (
    AS_KSP,
    AS_PC,
    IS_COMPLEX,
    WORLD,
    PETSc,
    assert_solves,
    beam,
    context_of,
    either_way,
    inverse_of,
    new_ksp,
    own,
    poisson,
    refill,
    refused,
    right_hand_side,
    solved,
    stokes_blocks,
    to_mat,
    to_scipy,
    to_vec,
    viewed,
)
from tests.saddle_points import stokes
from tests.support import convection, neumann

WITH_AMG = " -psbd_preconditioner amg"


@either_way
@pytest.mark.parametrize("kind", ["aij", "aijperm", "baij", "sbaij", "dense", "is"])
def test_every_stored_type_is_solved(way, kind):
    S, A = poisson(), to_mat(poisson())
    A.setOption(PETSc.Mat.Option.SYMMETRIC, True)
    A = A.convert(kind, PETSc.Mat())
    ksp = new_ksp(way + WITH_AMG, A)
    assert assert_solves(ksp, S) < 25
    first = inverse_of(ksp)
    A.scale(3)
    assert assert_solves(ksp, 3 * S) < 25
    assert inverse_of(ksp) is first


@either_way
def test_sell_is_solved(way):
    """It is assembled, since PETSc 3.24's conversion to `mpisell` misplaces the entries in other ranks' columns."""
    S, A = poisson(), PETSc.Mat().create()
    A.setSizes(to_mat(S).getSizes())
    A.setType("sell")
    refill(A.setUp(), S)
    assert assert_solves(new_ksp(way + WITH_AMG, A), S) < 25


@either_way
def test_the_transpose_uses_the_same_set_up(way):
    S = convection(24) * (1 + 0.3j if IS_COMPLEX else 1)
    ksp = new_ksp(way.replace("fgmres", "gmres") + " -psbd_preconditioner ilu", to_mat(S))
    forward, first = assert_solves(ksp, S), inverse_of(ksp)
    assert assert_solves(ksp, S, transposed=True) < 1.5 * forward
    assert inverse_of(ksp) is first


@either_way
def test_any_communicator_and_a_rank_without_rows(way):
    S, half = poisson(), WORLD.Split(WORLD.rank % 2)
    assert_solves(new_ksp(way, to_mat(S, MPI.COMM_SELF)), S)
    scaled = (1 + WORLD.rank % 2) * S
    A = to_mat(scaled, half)
    ksp = new_ksp(way, A)
    assert_solves(ksp, scaled)
    assert inverse_of(ksp).ctx.size == half.size
    ksp.destroy()
    A.destroy()
    PETSc.garbage_cleanup(half)
    half.Free()
    all_on_the_last = slice(0, S.shape[0] if WORLD.rank == WORLD.size - 1 else 0)
    A = to_mat(S, rows=all_on_the_last)
    ksp = new_ksp(way + WITH_AMG, A)
    assert_solves(ksp, S)
    A.scale(2)
    assert_solves(ksp, 2 * S)


@either_way
def test_new_values_keep_the_analysis_and_a_new_pattern_does_not(way):
    S, A = poisson(), to_mat(poisson())
    ksp = new_ksp(way + WITH_AMG, A)
    iterations, first = assert_solves(ksp, S), inverse_of(ksp)
    assert_solves(ksp, S)
    assert first.version == 0

    sizes = sp.diags_array(np.linspace(1, 3, S.shape[0]))
    refill(A, S := sizes @ S @ sizes)
    assert assert_solves(ksp, S) <= iterations + 5
    assert inverse_of(ksp) is first
    assert first.version > 0

    refill(A, S := S + sp.coo_array(([-0.1], ([0], [5])), shape=S.shape))  # on one rank only
    assert assert_solves(ksp, S) <= iterations + 5
    assert inverse_of(ksp) is not first

    ksp.reset()
    ksp.setOperators(to_mat(poisson(15)))
    assert_solves(ksp, poisson(15))


@pytest.mark.parametrize("seed", range(3))
def test_the_copy_follows_random_matrices(seed):
    """An entry that moves to another column far away leaves all but the off-diagonal block's numbering as it was."""
    rng, size = np.random.default_rng(seed), 40
    S = sp.random_array((size, size), density=0.05, random_state=rng).tolil()
    S[0], S[:, -2:] = 0, 0
    ksp = new_ksp(f"{AS_KSP} -psbd_preconditioner jacobi", to_mat(sp.eye_array(size)))
    for column in (-1, -1, -2, -2):
        changed = S.copy()
        changed[0, column] = 1
        changed = sp.csr_array(changed + 9 * sp.eye_array(size))
        changed.data *= rng.uniform(1, 2, changed.nnz)
        ksp.setOperators(to_mat(changed))
        assert_solves(ksp, changed)


@either_way
def test_the_analysis_can_be_made_anew_for_new_values(way):
    A = to_mat(poisson())
    ksp = new_ksp(f"{way} -psbd_reuse_analysis false", A)
    assert_solves(ksp, poisson())
    first = inverse_of(ksp)
    A.scale(3)
    assert_solves(ksp, 3 * poisson())
    assert inverse_of(ksp) is not first


@either_way
def test_the_preconditioner_comes_from_the_second_operator(way):
    """The inverse of a diagonal P with 3 values leaves 3 eigenvalues, so the iterations tell which was used."""
    S, P = sp.eye_array(30), to_mat(sp.diags_array(1.0 + np.arange(30) % 3))
    A = to_mat(S)
    ksp = new_ksp(f"{way} -psbd_preconditioner jacobi", A, P)
    assert assert_solves(ksp, S) == 3
    refill(P, sp.diags_array(1.0 + np.arange(30) % 2))
    assert assert_solves(ksp, S) == 2
    A.scale(2)
    assert assert_solves(ksp, 2 * S) == 2
    ksp.setOperators(A, A)
    assert assert_solves(ksp, 2 * S) == 1


class Product:
    def __init__(self, mat):
        self.mat = mat

    def mult(self, _, x, y):
        self.mat.mult(x, y)

    def multTranspose(self, _, x, y):
        self.mat.multTranspose(x, y)


@either_way
def test_a_matrix_without_entries_needs_a_second_operator(way):
    S = convection(24)
    P = to_mat(S)
    A = PETSc.Mat().createPython(P.getSizes(), Product(P))
    ksp = new_ksp(way.replace("fgmres", "gmres"), A, P)
    assert assert_solves(ksp, S) < 30
    assert assert_solves(ksp, S, transposed=True) < 30
    with refused("need entries, which a Mat of type 'python' does not give"):
        new_ksp(way + WITH_AMG, A).setUp()


@either_way
def test_rigid_body_modes_and_the_block_size_reach_multigrid(way, folder):
    S, points = beam()
    A = to_mat(S, block_size=2)
    translations = PETSc.NullSpace().createRigidBody(to_vec(points.ravel(), A)).getVecs()[:2]
    A.setNearNullSpace(PETSc.NullSpace().create(vectors=translations))
    ksp = new_ksp(f"{way} -ksp_rtol 1e-7 {WITH_AMG}", A)
    without_rotation = assert_solves(ksp, S, tolerance=1e-5)
    A.setNearNullSpace(PETSc.NullSpace().createRigidBody(to_vec(points.ravel(), A)))
    A.scale(1.5)
    assert assert_solves(ksp, 1.5 * S, tolerance=1e-5) < 0.7 * without_rotation
    assert "block size 2, 3 near-null vectors" in viewed(ksp, folder)


def grid_with(S, *sizes, dof):
    """The ranks divide only the last axis, so the numbering stays the natural one."""
    dm = PETSc.DMDA().create(sizes=sizes, dof=dof, proc_sizes=(1, WORLD.size), stencil_width=1)
    A = to_mat(S, block_size=dof, rows=slice(*dm.createGlobalVec().getOwnershipRange()))
    A.setDM(dm)
    return dm, A


@either_way
def test_a_dm_gives_coordinates(way, folder):
    S, points = beam()
    dm, A = grid_with(S, 5, 60, dof=2)
    dm.setCoordinates(to_vec(points.ravel(), A))
    B = to_mat(S, block_size=2, rows=slice(*A.getOwnershipRange()))
    B.setNearNullSpace(PETSc.NullSpace().createRigidBody(to_vec(points.ravel(), B)))
    ksp, with_modes = (new_ksp(f"{way} -ksp_rtol 1e-7 {WITH_AMG}", mat) for mat in (A, B))
    assert abs(assert_solves(ksp, S, tolerance=1e-5) - assert_solves(with_modes, S, tolerance=1e-5)) <= 2
    assert "the DM's coordinates" in viewed(ksp, folder)


@either_way
@pytest.mark.parametrize("has_dm", [False, True])
def test_the_block_size_or_a_dm_gives_fields_to_fieldsplit(way, has_dm):
    """The matrix is block triangular, so Gauss-Seidel on the right fields is exact."""
    S = sp.kron(sp.diags_array(np.arange(1.0, 37)), [[2, 0], [1, 3]])
    A = to_mat(S, block_size=2)
    if has_dm:
        dm, with_nodes = grid_with(S, 6, 6, dof=2)
        A = to_mat(S, rows=slice(*with_nodes.getOwnershipRange()))
        A.setDM(dm)
    ksp = new_ksp(f"{way} -psbd_preconditioner fieldsplit", A)
    assert assert_solves(ksp, S) == 1


@either_way
def test_a_null_space_is_left_out_of_x_and_of_b(way):
    S, A = neumann(20), to_mat(neumann(20))
    constants = PETSc.NullSpace().create(constant=True)
    A.setNullSpace(constants)
    A.setTransposeNullSpace(constants)
    ksp, b = new_ksp(way.replace("fgmres", "cg") + WITH_AMG, A), 1 + right_hand_side(400)
    np.testing.assert_allclose(solved(ksp, b), np.linalg.pinv(S.toarray(), hermitian=True) @ b, atol=1e-7)
    assert 0 < ksp.getIterationNumber() < 25
    assert ksp.getConvergedReason() > 0


@either_way
def test_a_nest_is_split_into_its_fields(way, folder):
    K, G = stokes_blocks()
    blocks = [[to_mat(K), to_mat(G)], [to_mat(G.T), None]]
    A = PETSc.Mat().createNest(blocks)
    ksp = new_ksp(way, A)
    assert assert_solves(ksp, to_scipy(A)) < 45
    assert "FieldSplit(fields=<array>" in viewed(ksp, folder)
    first = inverse_of(ksp)
    blocks[0][0].scale(50)
    A.assemble()
    assert assert_solves(ksp, to_scipy(A)) < 50
    assert inverse_of(ksp) is first
    assert A.getType() == "nest"


@pytest.mark.parametrize("way", [f"{AS_PC} -ksp_type minres", f"{AS_KSP} -psbd_method minres"], ids=["PC", "KSP"])
def test_minres_with_a_nest_of_a_laplacian_and_a_mass_matrix_and_nested_vectors(way):
    K, G = stokes_blocks()
    A = PETSc.Mat().createNest([[to_mat(K), to_mat(G)], [to_mat(G.T), None]])
    P = PETSc.Mat().createNest([[to_mat(K), None], [None, to_mat(sp.eye_array(G.shape[1]))]])
    A.setNestVecType("nest")
    ksp = new_ksp(way, A, P)
    assert assert_solves(ksp, to_scipy(A)) < 100
    assert ksp.getSolution().getType() == "nest"


@either_way
def test_the_blocks_of_a_nest_keep_their_modes(way):
    (S, points), iterations = beam(), []
    for count in (2, 3):
        K = to_mat(S, block_size=2)
        modes = PETSc.NullSpace().createRigidBody(to_vec(points.ravel(), K)).getVecs()[:count]
        K.setNearNullSpace(PETSc.NullSpace().create(vectors=modes))
        A = PETSc.Mat().createNest([[to_mat(poisson(6)), None], [None, K]])
        iterations.append(assert_solves(new_ksp(f"{way} -ksp_rtol 1e-7", A), to_scipy(A), tolerance=1e-5))
    assert iterations[1] < 0.7 * iterations[0]


@either_way
def test_a_saddle_point_needs_no_fields(way):
    S = stokes(14)
    assert assert_solves(new_ksp(f"{way} -psbd_preconditioner fieldsplit", to_mat(S)), S) < 45
    assert_solves(new_ksp(way, to_mat(S)), S)


@either_way
def test_a_matrix_that_is_not_finite_is_a_reason_and_can_be_mended(way):
    S, A = poisson(), to_mat(poisson())
    ksp = new_ksp(way, A)
    for _ in range(2):
        refill(A, S + sp.coo_array(([np.nan], ([0], [0])), shape=S.shape))
        solved(ksp, np.ones(S.shape[0]))
        assert ksp.getConvergedReason() == ksp.ConvergedReason.DIVERGED_NANORINF
        refill(A, S)
        assert_solves(ksp, S)


@either_way
def test_options_are_psbds_own_and_show_in_the_view(way, folder):
    ksp = new_ksp(
        f"{way} -psbd_preconditioner amg:degree=1,cycle=W -psbd_device cpu -psbd_format csr", to_mat(poisson())
    )
    assert "not yet set up" in viewed(ksp, folder)
    assert_solves(ksp, poisson())
    text, context = viewed(ksp, folder), context_of(ksp)
    assert "degree=1, cycle='W'" in text
    assert " on cpu " in text
    is_pc = ksp.getType() != "python"
    assert str((context.inverse if is_pc else context.result).hierarchy).splitlines()[1] in text
    assert (context.inverse.matrix if is_pc else context.solver.A).format == "csr"


@either_way
def test_bad_input_names_its_cause(way):
    A = to_mat(poisson(4))
    with refused("psbd_preconditioner: preconditioner 'amg:degre=1': unknown option 'degre'"):
        new_ksp(f"{way} -psbd_preconditioner amg:degre=1", A)
    with refused("tpu"):
        new_ksp(f"{way} -psbd_device tpu", A).setUp()
    with refused("diagonal"):
        new_ksp(f"{way} -psbd_preconditioner jacobi", to_mat(np.eye(4)[::-1])).setUp()
    with refused("this Mat is 4 x 3"):
        new_ksp(way, to_mat(np.ones((4, 3)))).setUp()


def test_index_sets_of_petscs_fieldsplit_are_the_ksps_fields(folder):
    S = sp.kron(sp.diags_array(np.arange(1.0, 37)), [[2, 1], [0, 3]])
    ksp = new_ksp(f"{AS_KSP} -pc_type fieldsplit -pc_fieldsplit_type schur", to_mat(S, block_size=2))
    rows = np.arange(72, dtype=PETSc.IntType)[own(72, block_size=2)]
    ksp.getPC().setFieldSplitIS(("second_of_two", PETSc.IS().createGeneral(rows[1::2])))
    assert assert_solves(ksp, S) == 1
    assert "field 1:" in viewed(ksp, folder)
    ksp.reset()
    ksp.setOperators(to_mat(poisson(4)))
    assert_solves(ksp, poisson(4))
    assert "field" not in viewed(ksp, folder)
