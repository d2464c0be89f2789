"""NumPy's .npy, and the .npz of `scipy.sparse.save_npz` or of one array. Nothing is ever unpickled."""

import math
import zipfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from psbd.backend import cpu_backend
from psbd.formats.runs import index_type
from psbd.io.damage import refusing_damage, sparse_entries
from psbd.io.pieces import MatrixPieces, VectorPieces
from psbd.io.stored import Dense, Numbers, Piece, Stored, spans
from psbd.utils.errors import InputError

NPY_SIGNATURE, NPZ_SIGNATURES = b"\x93NUMPY", (b"PK\x03\x04", b"PK\x05\x06")

_INDEX_ARRAYS = ("indices", "indptr", "row", "col", "coords", "offsets", "shape")
_NOT_NPZ = "not a valid .npz file"


def read_npy(stream: IO[bytes], name: str) -> Iterator[Stored]:
    sizes, by_columns, dtype, offset = _header(stream, name)
    if dtype.kind not in "biufc" or len(sizes) not in (1, 2):
        raise InputError(f"{name} must hold numbers in one or two dimensions, but has {dtype} of shape {sizes}")
    shape, numbers = (sizes[0], math.prod(sizes[1:])), Numbers(stream, name, dtype, offset)

    def pieces() -> Iterator[Dense]:
        for start, stop in spans(math.prod(shape)):
            yield Dense(numbers.read(stop - start), start, shape, by_rows=not by_columns)
        if stream.read(1):
            raise InputError(f"{name} has more data than the {shape[0]} x {shape[1]} numbers that its header promises")

    yield Stored(name, shape, dtype.kind == "c", 0, pieces(), is_dense=True)


def read_npz(stream: IO[bytes], name: str) -> Iterator[Stored]:
    import scipy.sparse

    with refusing_damage(name, _NOT_NPZ):
        archive = zipfile.ZipFile(stream)
    with archive:
        members = archive.namelist()
        if len(members) == 1 and members[0].endswith(".npy"):
            with refusing_damage(name, _NOT_NPZ):
                member = archive.open(members[0])
            with member:
                for item in read_npy(member, name):
                    yield item._replace(pieces=_checksummed(item.pieces, name))
            return
        if "format.npy" not in members:
            raise InputError(
                f"{name} must hold one array, or a matrix from scipy.sparse.save_npz, "
                f"but has: {', '.join(members)[:200] or 'nothing'}"
            )
        _check_members(archive, name)
    with refusing_damage(name, _NOT_NPZ):
        stream.seek(0)
        matrix = scipy.sparse.load_npz(stream)
    if matrix.ndim > 2:
        raise InputError(f"{name} has {matrix.ndim} dimensions, but a matrix has two")
    shape = int(matrix.shape[0]), int(math.prod(matrix.shape[1:]))
    yield Stored(name, shape, matrix.dtype.kind == "c", matrix.data.size, sparse_entries(matrix, name, _NOT_NPZ))


def write_vector(file: IO[bytes], x: VectorPieces) -> None:
    _write_array(file, x.dtype, x.size, x.values())


def write_matrix(file: IO[bytes], A: MatrixPieces) -> None:
    """Write the members that `scipy.sparse.save_npz` does for a CSR array."""
    integer = np.dtype(index_type(max(A.nnz, *A.shape)))
    large = {
        "indices": (integer, A.nnz, A.columns()),
        "indptr": (integer, A.shape[0] + 1, _offsets(A.lengths())),
        "data": (A.dtype, A.nnz, A.values()),
    }
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in large.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(member, *array)
        for name, small in {"format": b"csr", "shape": A.shape, "_is_array": True}.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, np.array(small))


def _write_array(file: IO[bytes], dtype: np.dtype[Any], size: int, pieces: Iterable[NDArray[Any]]) -> None:
    np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": (size,)})
    for piece in pieces:
        file.write(np.ascontiguousarray(piece, dtype).view(np.uint8).data)


def _offsets(lengths: Iterable[NDArray[Any]]) -> Iterator[NDArray[np.int64]]:
    ends = np.zeros(1, np.int64)
    yield ends
    for piece in lengths:
        ends = ends[-1:].sum() + piece.cumsum(dtype=np.int64)
        yield ends


def _header(stream: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype[Any], int]:
    """Return the shape, whether the order is Fortran's, the type, and the header's length."""
    formats: Any = np.lib.format
    with refusing_damage(name, "not a valid .npy header"):
        is_first_version = formats.read_magic(stream) == (1, 0)
        reader = formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0
        shape, by_columns, dtype = reader(stream)
    if dtype.hasobject:
        raise InputError(f"{name} holds pickled objects, which psbd never loads: use scipy.sparse.save_npz")
    if min(shape, default=0) < 0:
        raise InputError(f"{name} has a negative size: {shape}")
    return shape, by_columns, dtype, stream.tell() if stream.seekable() else 0


def _check_members(archive: zipfile.ZipFile, name: str) -> None:
    """NumPy allocates what a header claims, and SciPy rounds indices that are not integers."""
    size = 3 * sum(info.file_size for info in archive.infolist())
    cpu_backend().require_memory(size, f"{name} is too large: it", is_only_rank=True)
    for info in archive.infolist():
        where = f"{name}:{info.filename}"
        with refusing_damage(name, _NOT_NPZ):
            member = archive.open(info)
        with member:
            shape, _, dtype, offset = _header(member, where)
        if offset + math.prod(shape) * dtype.itemsize != info.file_size:
            raise InputError(f"{where} has {info.file_size} bytes, but its header promises {dtype} of shape {shape}")
        key = info.filename.removesuffix(".npy")
        if (key in _INDEX_ARRAYS and dtype.kind not in "iu") or (key == "data" and dtype.kind not in "biufc"):
            raise InputError(f"{where} must hold {'numbers' if key == 'data' else 'integers'}, not {dtype}")


def _checksummed(pieces: Iterator[Piece], name: str) -> Iterator[Piece]:
    """zipfile compares a member's checksum when its end is read."""
    try:
        yield from pieces
    except zipfile.BadZipFile as error:
        raise InputError(f"{name}: {_NOT_NPZ}: {error}") from None
