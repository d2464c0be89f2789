"""Device memory and communicators are freed with their last reference, without waiting for the garbage collector."""

import gc
import weakref
from contextlib import suppress

import numpy as np
import pytest
from mpi4py import MPI

import psbd
from tests.support import laplacian, system, without_garbage_collector


@pytest.mark.parametrize("fails_on", [(), (0,), range(MPI.COMM_WORLD.size)], ids=["no rank", "one rank", "all ranks"])
def test_a_context_and_its_callers_objects_are_freed_even_after_an_error(device, fails_on):
    def use():
        comm = MPI.COMM_WORLD.Dup()
        ctx = psbd.Context(comm, device="auto" if device == psbd.Context().device else device)
        A, b = psbd.gallery.problem("poisson3d:4", ctx, "csr")
        solver = psbd.Solver(A, "cg", "jacobi")
        with suppress(psbd.InputError):
            solver.solve(b, rtol=-1 if comm.rank in fails_on else 1e-8)
        M = psbd.Jacobi().set_up(A)
        adjoint = M.H
        comm.Free()
        return [weakref.ref(item) for item in (ctx, A.blocks, solver, M, adjoint)]

    use()  # compilers leave cycles of their own, which hold their callers' frames
    with without_garbage_collector():
        assert [reference() for reference in use()] == [None] * 5


@pytest.mark.parametrize("scope", ["collective_errors", "guard", "users_code"])
@pytest.mark.parametrize("kind", [psbd.InputError, KeyError])
def test_an_error_on_one_rank_leaves_no_cycle(ctx, scope, kind):
    def use():
        x = psbd.Vector.zeros(psbd.Descriptor.block(4, ctx))
        with suppress(kind), getattr(ctx.comm, scope)():
            if ctx.rank == 0:
                raise kind("on one rank")
        return weakref.ref(x)

    with without_garbage_collector():
        assert use()() is None


@pytest.mark.two_ranks_suffice
@pytest.mark.parametrize(
    "choices", [("auto", "auto"), ("bicgstab", "jacobi"), ("bicg", "ilu"), ("gmres", "schwarz")], ids="-".join
)
def test_a_matrix_and_a_solvers_workspace_are_freed(ctx, choices):
    def use():
        A, b = system(ctx, laplacian(30), np.ones(30))
        solver = psbd.Solver(A, *choices)
        x = solver.solve(A @ b).x
        held = [item for item in gc.get_objects() if type(item) is psbd.Workspace and item.size == 30]
        return [weakref.ref(item) for item in (A.blocks.diag, A.blocks, held[-1], held[-1].program, x)]

    use()  # compilers leave cycles of their own, which hold their callers' frames
    gc.collect()
    with without_garbage_collector():
        assert [reference() for reference in use()] == [None] * 5
