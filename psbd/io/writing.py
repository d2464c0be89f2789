"""Writes a file on rank 0, in the format that its suffix names, so that every value reads back exactly."""

import re
from collections.abc import Callable
from typing import IO, Any

from psbd.context import Context
from psbd.io import matrix_market, numpy_files, petsc
from psbd.io.streams import COMPRESSIONS, FilePath, checked_path, require_writable, writing
from psbd.matrices.matrix import Matrix
from psbd.utils import checks
from psbd.utils.errors import InputError
from psbd.vectors.vector import Vector

_NUMPY_SUFFIXES = {"vector": ".npy", "matrix": ".npz"}
_PETSC_SUFFIXES = (".petsc", ".bin", ".dat")
_NOT_WRITTEN = re.compile(r"\.(hb|rb|[rcip][urshz]a|[rcp][us]e|tar|tgz|tbz2?|zip|xz|zst|mat|h5|hdf5)")


def write_vector(path: FilePath, x: Vector) -> None:
    """Write .npy, PETSc binary (.petsc, .bin, .dat) or else Matrix Market. Rank 0 gathers x first. Collective."""
    _write(path, "vector", checks.instance(x, Vector, "x").gather, x.desc.ctx)


def write_matrix(path: FilePath, A: Matrix) -> None:
    """Write .npz, PETSc binary (.petsc, .bin, .dat) or else Matrix Market. Rank 0 gathers A first. Collective."""
    _write(path, "matrix", checks.instance(A, Matrix, "A").gather, A.ctx)


def check_output_path(path: FilePath, what: str = "vector") -> None:
    """Refuse a path to which a "vector" or a "matrix" cannot be written. It leaves nothing, and is not collective."""
    _writer(path, checks.known_name(what, _NUMPY_SUFFIXES, "kind of output"))
    require_writable(path)


def _write(path: FilePath, what: str, gather: Callable[[], Any], ctx: Context) -> None:
    with ctx.comm.collective_errors():
        if ctx.rank == 0:
            check_output_path(path, what)
    whole = gather()
    with ctx.comm.collective_errors():
        if ctx.rank == 0:
            with writing(path) as file:
                _writer(path, what)(file, whole)


def _writer(path: FilePath, what: str) -> Callable[[IO[bytes], Any], None]:
    file = checked_path(path)
    is_compressed = file.suffix.lower() in COMPRESSIONS
    suffix = (file.with_suffix("") if is_compressed else file).suffix.lower()
    module: Any = petsc if suffix in _PETSC_SUFFIXES else matrix_market
    choices = f"end the name in .mtx, .mtx.gz, {_NUMPY_SUFFIXES[what]} or .petsc"
    if _NOT_WRITTEN.fullmatch(suffix):
        raise InputError(f"cannot write {path}: psbd does not write {suffix} files: {choices}")
    if suffix in _NUMPY_SUFFIXES.values():
        if suffix != _NUMPY_SUFFIXES[what]:
            raise InputError(f"cannot write {path}: {suffix} is not for a {what}: {choices}")
        if is_compressed:
            raise InputError(f"cannot write {path}: NumPy could not load a compressed {suffix} file: {choices}")
        module = numpy_files
    return module.write_vector if what == "vector" else module.write_matrix
