"""The PC under PETSc's own methods."""

import numpy as np
import pytest
import scipy.sparse as sp

import psbd
from tests.petsc.support import (
    AS_PC,
    IS_COMPLEX,
    PETSc,
    assert_solves,
    inverse_of,
    new_ksp,
    options,
    poisson,
    refused,
    right_hand_side,
    solved,
    to_array,
    to_mat,
    to_vec,
)
from tests.saddle_points import stokes
from tests.support import convection


@pytest.mark.serial
@pytest.mark.parametrize("method", ["cg", "minres", "gmres", "gmres -ksp_pc_side right", "bcgs", "bicg", "richardson"])
def test_petscs_methods_reach_a_tolerance_below_single_precision(method):
    ksp = new_ksp(f"{AS_PC} -ksp_type {method} -ksp_rtol 1e-12", to_mat(poisson()))
    assert assert_solves(ksp, poisson(), tolerance=1e-10) < (45 if method == "richardson" else 22)


@pytest.mark.serial
@pytest.mark.parametrize("method", ["minres", "gmres"])
def test_the_form_for_a_saddle_point_suits_a_method_that_the_program_sets_late(method):
    ksp = new_ksp(f"{AS_PC} -ksp_type fgmres -ksp_rtol 1e-12 -ksp_gmres_restart 100", to_mat(stokes(14)))
    ksp.setUp()
    ksp.setType(method)
    assert assert_solves(ksp, stokes(14), tolerance=1e-9) < 120
    assert inverse_of(ksp).is_definite == (method == "minres")


def test_it_applies_the_preconditioner_and_its_transpose_and_leaves_x():
    S, b = convection(5) * (1 + 2j if IS_COMPLEX else 1), right_hand_side(25)
    A, pc = to_mat(S), PETSc.PC().create()
    pc.setOperators(A)
    pc.setType("python")
    pc.setPythonType("psbd.petsc.PC")
    pc.setPythonContext(psbd.petsc.PC(psbd.LU()))
    x, y = to_vec(b, A), A.createVecLeft()
    for apply, matrix in ((pc.apply, S), (pc.applyTranspose, S.T)):
        apply(x, y)
        np.testing.assert_allclose(matrix @ to_array(y), b, atol=1e-12)
        assert np.array_equal(to_array(x), b)


@pytest.mark.serial
@pytest.mark.parametrize("preconditioner", ["jacobi", "amg"])
def test_it_has_the_sign_of_a_negative_matrix_unless_minres_needs_the_other(preconditioner):
    S, b = -poisson(), right_hand_side(576)
    ksp = new_ksp(f"{AS_PC} -ksp_type preonly -psbd_preconditioner {preconditioner}", to_mat(S))
    assert np.vdot(b, solved(ksp, b)).real < 0
    assert_solves(new_ksp(f"{AS_PC} -ksp_type minres -psbd_preconditioner {preconditioner}", to_mat(S)), S)


def test_petsc_decides_when_it_is_refreshed():
    A = to_mat(poisson())
    ksp = new_ksp(f"{AS_PC} -ksp_type cg -ksp_reuse_preconditioner", A)
    assert_solves(ksp, poisson())
    A.scale(2)
    assert_solves(ksp, 2 * poisson())
    assert inverse_of(ksp).version == 0


@pytest.mark.parametrize("format", ["csr", "auto"])
def test_a_reused_one_does_not_see_new_values(format):
    A, b = to_mat(poisson()), right_hand_side(576)
    ksp = new_ksp(f"{AS_PC} -ksp_type preonly -ksp_reuse_preconditioner -psbd_format {format}", A)
    before = solved(ksp, b)
    A.scale(2)
    np.testing.assert_array_equal(solved(ksp, b), before)


def test_options_that_come_after_the_set_up_take_effect():
    ksp = new_ksp(AS_PC, to_mat(poisson()))
    assert assert_solves(ksp, poisson()) > 1
    with options(ksp, f"{AS_PC} -psbd_preconditioner lu"):
        assert assert_solves(ksp, poisson()) == 1


def test_auto_takes_a_matrix_with_no_diagonal():
    S = sp.kron(poisson(8), [[0, 1], [2, 0]])
    assert_solves(new_ksp(AS_PC, to_mat(S)), S)


def test_it_cannot_stand_for_petscs_own():
    with refused("is for psbd.petsc.KSP"):
        new_ksp(f"{AS_PC} -psbd_preconditioner petsc", to_mat(poisson(3))).setUp()
