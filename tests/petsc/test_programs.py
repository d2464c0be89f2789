"""Whole programs, each in a process of its own."""

import importlib.util

import pytest

from tests.support import launch

pytestmark = pytest.mark.serial
needs_petsc4py = pytest.mark.skipif(not importlib.util.find_spec("petsc4py"), reason="it needs petsc4py")

# It knows nothing of psbd. PETSc starts and ends MPI, and the program leaves its objects to the exit.
PROGRAM = """
import sys
import petsc4py

petsc4py.init(sys.argv)
from petsc4py import PETSc

A = PETSc.Mat().createAIJ((900, 900), nnz=3)
for i in range(*A.getOwnershipRange()):
    for j in range(max(0, i - 1), min(900, i + 2)):
        A[i, j] = 2.5 if i == j else -1
A.assemble()
x, b = A.createVecs()
x.set(1)
A.mult(x, b)
ksp = PETSc.KSP().create()
ksp.setOperators(A)
ksp.setFromOptions()
ksp.solve(b, x)
PETSc.Sys.Print("error", (x - 1).norm())
"""


@needs_petsc4py
@pytest.mark.parametrize(("kind", "name"), [("pc", "psbd.petsc.PC"), ("ksp", "psbd.petsc.KSP")])
def test_the_command_line_is_enough(kind, name):
    chosen = f"-{kind}_type python -{kind}_python_type {name} -psbd_preconditioner amg -psbd_verbose"
    run = launch("-c", PROGRAM, *chosen.split(), "-ksp_rtol", "1e-10", "-ksp_view", "-options_left", ranks=2)
    assert run.returncode == 0, run.stderr
    assert float(run.stdout.split("error ")[1].split()[0]) < 1e-7
    assert "preconditioning matrix: 900 rows, 2698 entries" in run.stdout
    assert "Option left: name:-psbd" not in run.stdout
    assert "amg" in run.stderr


ON_ANOTHER_GPU = """
from tests import mock_gpus
cuda = mock_gpus.install(4)
from tests.petsc.support import *

cuda.select(1)
K, G = stokes_blocks(6)
for way in (AS_KSP, f"{AS_PC} -ksp_type fgmres"):
    A = to_mat(K)
    nest = PETSc.Mat().createNest([[A, to_mat(G)], [to_mat(G.T), None]])
    for mat in (A, nest):
        ksp = new_ksp(f"{way} -psbd_device cuda:2 -psbd_transport staged", mat)
        for _ in range(2):
            assert_solves(ksp, to_scipy(mat), tolerance=1e-5)
            A.scale(2)
        assert (inverse_of(ksp).ctx.gpu, cuda.current()) == (2, 1)
"""


@needs_petsc4py
def test_it_works_on_a_gpu_that_is_not_the_current_one():
    run = launch("-c", ON_ANOTHER_GPU, ranks=2)
    assert run.returncode == 0, run.stderr


def test_importing_psbd_does_not_look_for_petsc4py():
    run = launch("-X", "importtime", "-c", "import psbd")
    assert "psbd.solvers" in run.stderr
    assert "petsc4py" not in run.stderr
