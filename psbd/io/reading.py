"""The functions with which users read matrices and vectors."""

from typing import Any

from numpy.typing import DTypeLike

from psbd.context import Context
from psbd.io.distributing import matrix_of, rhs_behind, vector_of
from psbd.io.source import opened
from psbd.io.stored import Request
from psbd.io.streams import FilePath
from psbd.matrices.algebra.partitions import checked_partition
from psbd.matrices.assembly import checked_format
from psbd.matrices.matrix import Matrix
from psbd.utils import checks
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.vector import Vector


def read_matrix(
    path: FilePath,
    ctx: Context,
    format: str = "auto",
    partition: str = "block",
    dtype: DTypeLike | None = None,
    coordinates: Any = None,
    index_base: int | None = None,
) -> Matrix:
    """Read a matrix from a file, and divide it among the ranks. Collective.

    The content tells the file's format: Matrix Market, Harwell-Boeing, Rutherford-Boeing, PETSc binary, AmgX's
    systems, hypre's IJ, MATLAB's .mat, plain triplets, .npz, .npy or one of SuiteSparse's archives, also under gzip or
    bzip2. Duplicates are summed, and the other triangle of a symmetric file is filled in.

    Parameters
    ----------
    path : str or os.PathLike
        Only rank 0 opens it. ``FILE:NAME`` is a variable in a file of MATLAB's or AmgX's.
    ctx : Context
        The ranks and their device.
    format : str, optional
        The storage format, one of `psbd.formats.FORMAT_NAMES`.
    partition : {"block", "nonzeros", "metis", "rcb"}, optional
        How the rows are divided among the ranks. The numbering stays the file's.
    dtype : dtype_like, optional
        float32, float64, complex64 or complex128. The default is float64, or complex128 for a complex file.
    coordinates : path or array_like, optional
        For `rcb`: a file, or rank 0's array, with a point for each row or for each node of equally many rows.
    index_base : {0, 1}, optional
        For plain triplets: the index of the first row and column. By default the smallest indices must show it.

    Raises
    ------
    InputError
        If the file cannot be read, is damaged or ambiguous, holds NaN or infinity, or is too large for the memory. The
        message names the file, the cause, and the line or byte.

    Examples
    --------
    >>> import numpy as np
    >>> import psbd
    >>> ctx = psbd.Context()
    >>> if ctx.rank == 0:
    ...     np.save("A.npy", [[2.0, 0.0], [1.0, 3.0]])
    >>> A = psbd.read_matrix("A.npy", ctx)
    >>> A.shape, A.nnz
    ((2, 2), 3)
    """
    _check_options(ctx, format, partition, coordinates)
    with opened(path, ctx, dtype, Request(index_base=index_base)) as source:
        return matrix_of(source, format, partition, coordinates)


def read_system(
    path: FilePath,
    ctx: Context,
    format: str = "auto",
    partition: str = "block",
    dtype: DTypeLike | None = None,
    coordinates: Any = None,
    index_base: int | None = None,
) -> tuple[Matrix, Vector | None]:
    """Read a matrix as `read_matrix` does, and the first right-hand side in its file. Collective.

    The files of Harwell-Boeing, PETSc, AmgX and MATLAB can hold one, and so can SuiteSparse's archives.

    Parameters
    ----------
    path, ctx, format, partition, dtype, coordinates, index_base
        As for `read_matrix`.

    Returns
    -------
    A : Matrix
        The matrix.
    b : Vector or None
        The right-hand side, divided as A's rows are. None if the file has none.

    Raises
    ------
    InputError
        As `read_matrix` does, or if the right-hand side does not fit the matrix.

    Examples
    --------
    A PETSc file with a right-hand side is a Mat with a Vec behind it:

    >>> from pathlib import Path
    >>> import psbd
    >>> ctx = psbd.Context()
    >>> A, b = psbd.gallery.problem("poisson3d:2", ctx)
    >>> psbd.write_matrix("A.petsc", A)
    >>> psbd.write_vector("b.petsc", b)
    >>> if ctx.rank == 0:
    ...     _ = Path("system.petsc").write_bytes(Path("A.petsc").read_bytes() + Path("b.petsc").read_bytes())
    >>> A, b = psbd.read_system("system.petsc", ctx)
    >>> A.shape, b.sum()
    ((8, 8), 8.0)
    """
    _check_options(ctx, format, partition, coordinates)
    with opened(path, ctx, dtype, Request(index_base=index_base)) as source:
        A = matrix_of(source, format, partition, coordinates)
        return A, rhs_behind(source, A)


def read_vector(path: FilePath, desc: Descriptor, dtype: DTypeLike | None = None) -> Vector:
    """Read a vector from a file, and divide it among the ranks. Collective.

    The file holds one column or one row in any format that `read_matrix` takes, or a plain column of numbers. Of a
    matrix with a right-hand side, the latter is read.

    Parameters
    ----------
    path : str or os.PathLike
        Only rank 0 opens it. ``FILE:NAME`` is a variable in a file of MATLAB's or AmgX's.
    desc : Descriptor
        Divides the entries.
    dtype : dtype_like, optional
        float32, float64, complex64 or complex128. The default is float64, or complex128 for a complex file.

    Raises
    ------
    InputError
        As `read_matrix` does, or if the vector has not `desc.size` entries.

    Examples
    --------
    >>> import numpy as np
    >>> import psbd
    >>> ctx = psbd.Context()
    >>> if ctx.rank == 0:
    ...     np.savetxt("b.txt", [1.5, 2.5, 3.5])
    >>> psbd.read_vector("b.txt", psbd.Descriptor.block(3, ctx)).gather(root=None)
    array([1.5, 2.5, 3.5])
    """
    with opened(path, checks.instance(desc, Descriptor, "desc").ctx, dtype, Request(desc.size)) as source:
        is_matrix = 1 not in source.shape and source.shape[0] == desc.size
        return vector_of(source, desc, is_rhs=is_matrix and source.advance())


def _check_options(ctx: Context, format: str, partition: str, coordinates: Any) -> None:
    checked_partition(partition, checks.instance(ctx, Context, "ctx"), coordinates, is_global=True)
    checked_format(format, ctx)
