"""Writes a file on rank 0, in the format that its suffix names, so that every value reads back exactly."""

import io
import re
from collections.abc import Callable
from contextlib import nullcontext

from psbd.context import Context
from psbd.io import matrix_market, numpy_files, petsc
from psbd.io.pieces import MatrixPieces, VectorPieces
from psbd.io.streams import COMPRESSIONS, FilePath, checked_path, require_writable, writing
from psbd.matrices.matrix import Matrix
from psbd.utils import checks
from psbd.utils.errors import InputError
from psbd.vectors.vector import Vector

_FORMATS = {"NumPy": numpy_files, "PETSc": petsc, "Matrix Market": matrix_market}
_NUMPY_SUFFIXES = {"vector": ".npy", "matrix": ".npz"}
_PETSC_SUFFIXES = (".petsc", ".bin", ".dat")
_NOT_WRITTEN = re.compile(r"\.(hb|rb|[rcip][urshz]a|[rcp][us]e|tar|tgz|tbz2?|zip|xz|zst|mat|h5|hdf5)")


def write_vector(path: FilePath, x: Vector) -> None:
    """Write a vector to a file, so that every value reads back exactly. Collective.

    Rank 0 writes it a piece at a time, and the bytes do not depend on the ranks. An earlier file is replaced only when
    the new one is complete.

    Parameters
    ----------
    path : str or os.PathLike
        Its suffix chooses the format: .npy for NumPy, .petsc, .bin or .dat for PETSc binary, and any other for
        Matrix Market. Add .gz or .bz2 to compress one of the last two formats.
    x : Vector
        It is written in its global numbering, whatever the partition.

    Raises
    ------
    InputError
        If the file cannot be written, or its suffix is that of a format which psbd does not write.

    Examples
    --------
    >>> import psbd
    >>> desc = psbd.Descriptor.block(3, psbd.Context())
    >>> psbd.write_vector("x.mtx", psbd.Vector.from_global([0.1, 0.2, 0.3], desc))
    >>> psbd.read_vector("x.mtx", desc).gather(root=None).tolist()
    [0.1, 0.2, 0.3]
    """
    _write(path, "vector", checks.instance(x, Vector, "x").desc.ctx, lambda: VectorPieces(x))


def write_matrix(path: FilePath, A: Matrix) -> None:
    """Write a matrix to a file as `write_vector` does a vector, so that every value reads back exactly. Collective.

    Parameters
    ----------
    path : str or os.PathLike
        Its suffix chooses the format: .npz for SciPy, .petsc, .bin or .dat for PETSc binary, and any other for
        Matrix Market. Add .gz or .bz2 to compress one of the last two formats.
    A : Matrix
        It is written in its global numbering, whatever the partition.

    Raises
    ------
    InputError
        As `write_vector` does.

    Examples
    --------
    >>> import psbd
    >>> ctx = psbd.Context()
    >>> A, _ = psbd.gallery.problem("poisson3d:2", ctx)
    >>> psbd.write_matrix("A.mtx.gz", A)
    >>> psbd.read_matrix("A.mtx.gz", ctx).nnz
    32
    """
    _write(path, "matrix", checks.instance(A, Matrix, "A").ctx, lambda: MatrixPieces(A))


def check_output_path(path: FilePath, what: str = "vector") -> None:
    """Refuse a path that writing would refuse, before the long work whose result goes there. Not collective.

    It leaves nothing behind, and does not touch an existing file.

    Parameters
    ----------
    path : str or os.PathLike
        As for `write_vector` or `write_matrix`.
    what : {"vector", "matrix"}, optional
        What is to be written.

    Raises
    ------
    InputError
        If the file could not be written, or its suffix does not suit.

    Examples
    --------
    >>> import psbd
    >>> psbd.io.check_output_path("x.npy")
    >>> psbd.io.check_output_path("A.npy", "matrix")
    Traceback (most recent call last):
        ...
    psbd.utils.errors.InputError: cannot write A.npy: .npy is not for a matrix: ...
    """
    _format(path, checks.known_name(what, _NUMPY_SUFFIXES, "kind of output"))
    require_writable(path)


def _write(path: FilePath, what: str, ctx: Context, pieces: Callable[[], VectorPieces | MatrixPieces]) -> None:
    """All ranks run the format's writer, since it fetches the pieces. Only rank 0's path counts."""
    format = ""
    with ctx.comm.collective_errors():
        if ctx.rank == 0:
            format = _format(path, what)
    module = _FORMATS[ctx.comm.broadcast(format)]
    with ctx.comm.guard(), writing(path) if ctx.rank == 0 else nullcontext(io.BytesIO()) as file:
        (module.write_vector if what == "vector" else module.write_matrix)(file, pieces())


def _format(path: FilePath, what: str) -> str:
    """Return the format that a path's suffix names."""
    file = checked_path(path)
    is_compressed = file.suffix.lower() in COMPRESSIONS
    suffix = (file.with_suffix("") if is_compressed else file).suffix.lower()
    choices = f"end the name in .mtx, .mtx.gz, {_NUMPY_SUFFIXES[what]} or .petsc"
    if _NOT_WRITTEN.fullmatch(suffix):
        raise InputError(f"cannot write {path}: psbd does not write {suffix} files: {choices}")
    if suffix in _NUMPY_SUFFIXES.values():
        if suffix != _NUMPY_SUFFIXES[what]:
            raise InputError(f"cannot write {path}: {suffix} is not for a {what}: {choices}")
        if is_compressed:
            raise InputError(f"cannot write {path}: NumPy could not load a compressed {suffix} file: {choices}")
        return "NumPy"
    return "PETSc" if suffix in _PETSC_SUFFIXES else "Matrix Market"
