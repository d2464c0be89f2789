"""Moves a vector or a matrix between its ranks and rank 0, a piece at a time and in the global order.

All is collective, and an iterator must be run to its end on all ranks. Its pieces are empty except on rank 0.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd.backend import Array
from psbd.formats.elementwise import put, take
from psbd.io.stored import piece_length, spans
from psbd.matrices.matrix import Matrix
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.index_maps import Indices
from psbd.vectors.vector import Vector


class Ascending:
    """A descriptor's indices with each rank's in ascending order, so that a span of them is a slice on every rank."""

    def __init__(self, desc: Descriptor) -> None:
        self._desc, self._comm = desc, desc.ctx.comm
        self.order: Indices | None = None  # the positions in `owned`, unless that ascends already
        self._listed: Indices | None = None
        if not desc.map.is_consecutive:
            if not (desc.owned[1:] > desc.owned[:-1]).all():
                self.order = np.argsort(desc.owned)
            self._listed = desc.owned if self.order is None else desc.owned.take(self.order)

    def sorted(self, local: Array) -> Array:
        """Return a rank's entries in this order, on the device. Not collective."""
        return local if self.order is None else take(local, self._desc.ctx.backend.asarray(self.order))

    def unsorted(self, entries: Array) -> Array:
        """The inverse of `sorted`."""
        if self.order is None:
            return entries
        backend = self._desc.ctx.backend
        local = backend.xp.empty(entries.size, entries.dtype)
        put(local, backend.asarray(self.order), entries)
        return local

    def own(self, start: int, stop: int) -> slice:
        """Return where this rank's indices of a span lie. Not collective."""
        if self._listed is not None:
            return slice(*self._listed.searchsorted([start, stop]).tolist())
        ends = np.array([start, stop]) - self._desc.map.offsets[self._comm.rank]
        return slice(*ends.clip(0, self._desc.local_size).tolist())

    def arrivals(self, start: int, stop: int) -> Indices | None:
        """Return the places in a span of the ranks' indices, rank after rank, or None if that is their order."""
        if self._listed is None or self._comm.size == 1:
            return None
        return self.joined(self._listed[self.own(start, stop)] - start)

    def joined(self, part: NDArray[Any]) -> NDArray[Any]:
        return part if self._comm.size == 1 else self._comm.gatherv(part)

    def gathered(self, entries: Array, start: int, stop: int) -> NDArray[Any]:
        """Return a span of a vector on rank 0, given each rank's sorted entries."""
        part = self._desc.ctx.backend.to_host(entries[self.own(start, stop)])
        return _placed(self.joined(part), self.arrivals(start, stop))

    def scattered(self, piece: NDArray[Any], start: int, stop: int) -> NDArray[Any]:
        """Return this rank's entries of a span that rank 0 has."""
        comm, own, arrivals = self._comm, self.own(start, stop), self.arrivals(start, stop)
        if comm.size == 1:
            return piece
        received = np.zeros(comm.size, np.int64)
        received[0] = own.stop - own.start
        return comm.alltoallv(piece if arrivals is None else piece.take(arrivals), comm.alltoall(received), received)


class VectorPieces:
    def __init__(self, x: Vector) -> None:
        self.size, self.dtype, self._indices = x.size, x.dtype, Ascending(x.desc)
        self._entries = self._indices.sorted(x.local)

    def values(self) -> Iterator[NDArray[Any]]:
        return (self._indices.gathered(self._entries, *span) for span in spans(self.size))

    def last(self) -> NDArray[Any]:
        """Return a piece of only the last entry, if there is any."""
        return self._indices.gathered(self._entries, max(0, self.size - 1), self.size)


class MatrixPieces:
    """Pieces of whole rows, each sorted by column. A row that is longer than a piece comes alone."""

    def __init__(self, A: Matrix) -> None:
        self.shape, self.nnz, self.dtype, self._comm = A.shape, A.nnz, A.dtype, A.ctx.comm
        self._indices = Ascending(A.row_desc)
        self._rows = A.local_rows() if self._indices.order is None else A.local_rows()[self._indices.order]
        self._lengths = np.diff(self._rows.indptr)
        self._spans: list[tuple[int, int]] = []
        for first, stop in spans(self.shape[0]):
            lengths = self._indices.gathered(self._lengths, first, stop)
            cuts = self._comm.broadcast(_cuts(lengths))
            self._spans += pairwise(first + cut for cut in cuts)

    def lengths(self) -> Iterator[NDArray[Any]]:
        """Yield the number of entries in each row."""
        return (self._indices.gathered(self._lengths, *span) for span in spans(self.shape[0]))

    def columns(self) -> Iterator[NDArray[Any]]:
        return (self._entries(span, self._rows.indices)[0] for span in self._spans)

    def values(self) -> Iterator[NDArray[Any]]:
        return (self._entries(span, self._rows.data)[0] for span in self._spans)

    def triplets(self) -> Iterator[list[NDArray[Any]]]:
        """Yield the entries' rows, columns and values."""
        return map(self._triplets, self._spans)

    def last(self) -> list[NDArray[Any]]:
        """Return a piece of `triplets` with only the last entry, if there is any."""
        return [array[-1:].copy() for array in self._triplets(self._spans[-1] if self._spans else (0, 0))]

    def _triplets(self, span: tuple[int, int]) -> list[NDArray[Any]]:
        lengths = self._indices.gathered(self._lengths, *span)
        rows = np.repeat(np.arange(span[0], span[0] + lengths.size), lengths)
        return [rows, *self._entries(span, self._rows.indices, self._rows.data)]

    def _entries(self, span: tuple[int, int], *arrays: NDArray[Any]) -> list[NDArray[Any]]:
        own, places = self._indices.own(*span), self._indices.arrivals(*span)
        if places is not None:  # turn those of the rows into those of their entries
            arrived = self._indices.joined(self._lengths[own].astype(np.int64))
            shifts = _placed(arrived, places).cumsum().take(places) - arrived.cumsum()
            places = np.repeat(shifts, arrived) + np.arange(arrived.sum())
        entries = slice(self._rows.indptr[own.start], self._rows.indptr[own.stop])
        return [_placed(self._indices.joined(array[entries]), places) for array in arrays]


def _cuts(lengths: NDArray[Any]) -> list[int]:
    """Return where the pieces of some rows begin and end. Each has an entry."""
    offsets, cuts = np.concatenate(([0], lengths.cumsum(dtype=np.int64))), [0]
    while (done := offsets[cuts[-1]]) < offsets[-1]:
        one_entry, most = offsets.searchsorted([done, done + piece_length()], side="right").tolist()
        cuts.append(max(one_entry, most - 1))
    return cuts


def _placed(arrived: NDArray[Any], places: Indices | None) -> NDArray[Any]:
    if places is None:
        return arrived
    ordered = np.empty_like(arrived)
    ordered[places] = arrived
    return ordered
