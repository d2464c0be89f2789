"""PETSc's matrices and solvers. They need petsc4py."""

from typing import Any

from petsc4py import PETSc

VERSION = "PETSc " + ".".join(map(str, PETSc.Sys.getVersion()))
CG = "-ksp_type cg -ksp_norm_type unpreconditioned"


def new_system(rows: Any, b: Any) -> tuple[Any, Any, Any]:
    """Return a Mat of each rank's rows, which are a SciPy CSR matrix, a Vec of its entries of b, and one for x."""
    sizes, pattern = rows.shape, (array.astype(PETSc.IntType) for array in (rows.indptr, rows.indices))
    mat = PETSc.Mat().createAIJ((sizes, sizes), csr=(*pattern, rows.data))
    x, rhs = mat.createVecs()
    rhs.array[:] = b
    return mat, rhs, x


def new_ksp(mat: Any, settings: str) -> Any:
    """Return a KSP that is not yet set up. It stops at 1e-8, and raises if it fails."""
    ksp, options = PETSc.KSP().create(), PETSc.Options()
    options.clear()
    options.insertString(f"-ksp_error_if_not_converged {settings}")
    ksp.setTolerances(rtol=1e-8)
    ksp.setOperators(mat)
    ksp.setFromOptions()
    return ksp
