"""A destroyed KSP leaves nothing behind, even if the garbage collector never runs."""

import gc
import traceback
import weakref

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI

from tests.petsc.support import AS_KSP, AS_PC, WORLD, PETSc, inverse_of, new_ksp, own, poisson, to_mat
from tests.support import without_garbage_collector


class Shell:
    def __init__(self, mat):
        self.mult = lambda _, x, y: mat.mult(x, y)


def plain(A, way):
    return [new_ksp(way, A)]


def with_a_shell(A, way):
    shell = PETSc.Mat().createPython(A.getSizes(), Shell(A), A.getComm())
    return [new_ksp(way, shell.setUp(), A), shell]


def with_index_sets(A, way):
    ksp, rows = new_ksp(f"{way} -pc_type fieldsplit", A), np.arange(*A.getOwnershipRange(), dtype=PETSc.IntType)
    sets = [PETSc.IS().createGeneral(rows[k::2], A.getComm()) for k in range(2)]
    ksp.getPC().setFieldSplitIS(*zip("uv", sets, strict=True))
    return [*sets, ksp]


def with_a_dm(A, way):
    ranks = A.getComm().size
    dm = PETSc.DMDA().create(sizes=(3, 6), dof=2, proc_sizes=(1, ranks), stencil_width=1, comm=A.getComm())
    A.setDM(dm)
    return [new_ksp(f"{way} -psbd_preconditioner fieldsplit", A), dm]


@pytest.mark.parametrize(
    ("make", "way"),
    [
        (plain, AS_PC),
        (plain, AS_KSP),
        (plain, f"{AS_KSP} -psbd_preconditioner petsc -pc_type jacobi"),
        (with_a_shell, AS_KSP),
        (with_index_sets, AS_KSP),
        (with_a_dm, AS_PC),
    ],
)
def test_the_set_up_and_the_communicator_are_freed(make, way):
    """psbd's duplicate and its context are attributes of PETSc's own duplicate, so they are freed with that."""
    freed = []
    marker = MPI.Comm.Create_keyval(delete_fn=lambda *_: freed.append(True))

    def use():
        comm = WORLD.Dup()
        A = to_mat(poisson(6), comm)
        A.getComm().tompi4py().Set_attr(marker, None)
        objects, (x, b) = make(A, way), A.createVecs()
        ksp = next(item for item in objects if isinstance(item, PETSc.KSP))
        b.set(1)
        ksp.solve(b, x)
        assert ksp.getConvergedReason() > 0
        references = weakref.ref(inverse_of(ksp)), weakref.ref(inverse_of(ksp).ctx)
        for item in (*objects, A, x, b):
            item.destroy()
        comm.Free()
        return references

    use()  # compilers leave cycles of their own, which hold their callers' frames
    gc.collect()
    freed.clear()
    with without_garbage_collector():
        assert [reference() for reference in use()] == [None, None]
        assert freed == [True]


def test_an_errors_traceback_holds_no_freed_memory():
    """pytest and debuggers print the arguments of its frames."""
    S, A = poisson(), to_mat(poisson())
    ksp = new_ksp(f"{AS_KSP} -psbd_format misspelt", A)
    with without_garbage_collector(), pytest.raises(PETSc.Error) as caught:
        ksp.setUp()
    ksp.destroy()
    A.destroy()
    to_mat(2 * S).destroy()  # writes over what was freed
    frames = [frame.f_locals for frame, _ in traceback.walk_tb(caught.value.__cause__.__traceback__)]
    rows = next(item for names in frames for item in names.values() if sp.issparse(item))
    np.testing.assert_array_equal(rows.data, S.sorted_indices()[own(S.shape[0])].data)
