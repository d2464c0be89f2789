"""Which rank owns which global index."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psbd.backend import Array
from psbd.context import Context
from psbd.utils import checks
from psbd.utils.copying import Handle
from psbd.utils.errors import InputError
from psbd.vectors.bisection import bisected, checked_axes
from psbd.vectors.index_maps import Boxes, Indices, Lists, Ranges, process_grid


class Descriptor(Handle):
    """A division of the indices 0 to `size - 1` among the ranks. Making one is collective.

    Make one with `block`, `from_counts`, `from_owned`, `from_owner`, `from_coordinates` or `grid`. It never changes,
    and any number of vectors and matrices can share it. Two are equal if they divide the same indices in the same way,
    on the same communicator and device. A rank may own no index, and at most 2³¹ - 1.

    Queries take a number or an array of any shape. They answer in CuPy for CuPy input, and else in NumPy.

    Attributes
    ----------
    ctx : Context
        The ranks and their device.
    size : int
        The number of indices on all ranks together.
    local_size : int
        The number that this rank owns.
    counts : tuple of int
        Every rank's `local_size`.

    Examples
    --------
    >>> import psbd
    >>> desc = psbd.Descriptor.block(10, psbd.Context())
    >>> desc.size, sum(desc.counts)
    (10, 10)
    >>> int(desc.owner_of(0))
    0
    >>> bool(desc.owns(desc.owned).all())
    True
    """

    def __init__(self, index_map: Ranges) -> None:
        self.map = index_map
        self.ctx = index_map.ctx
        self.size = index_map.size
        self.local_size = index_map.local_size
        self.counts = index_map.counts

    @classmethod
    def block(cls, n: int, ctx: Context) -> "Descriptor":
        """Divide `n` indices into consecutive blocks whose sizes differ by at most one. Collective.

        Parameters
        ----------
        n : int
            The global size, the same on all ranks. The first ranks get the larger blocks.
        ctx : Context
            The ranks.

        Raises
        ------
        InputError
            If `n` is negative or differs among the ranks, or a rank would own 2³¹ indices or more.
        """
        share, larger = divmod(_agreed_size(n, ctx, "the global size"), ctx.size)
        return cls(Ranges([share + 1] * larger + [share] * (ctx.size - larger), ctx))

    @classmethod
    def from_counts(cls, n_local: int, ctx: Context) -> "Descriptor":
        """Divide the indices into consecutive blocks of the sizes that the ranks give. Collective.

        Parameters
        ----------
        n_local : int
            How many indices this rank owns, which may be none. The global size is the sum.
        ctx : Context
            The ranks, whose blocks follow each other in their order.
        """
        with checks.instance(ctx, Context, "ctx").comm.collective_errors():
            n_local = checks.whole_number(n_local, "the local size")
        return cls(Ranges(ctx.comm.allgather(n_local), ctx))

    @classmethod
    def from_owned(cls, global_ids: Any, ctx: Context) -> "Descriptor":
        """Give each rank the indices that it lists. Collective.

        Parameters
        ----------
        global_ids : array_like of int
            This rank's indices, in the order in which it will hold its entries.
        ctx : Context
            The ranks.

        Raises
        ------
        InputError
            Unless the lists together hold each index from 0 to their total length - 1 exactly once.

        Examples
        --------
        Deal ten indices round the ranks:

        >>> import numpy as np
        >>> import psbd
        >>> ctx = psbd.Context()
        >>> psbd.Descriptor.from_owned(np.arange(ctx.rank, 10, ctx.size), ctx).size
        10
        """
        with checks.instance(ctx, Context, "ctx").comm.collective_errors():
            listed = checks.numeric_array(global_ids, "global_ids")
        ranges = Ranges(ctx.comm.allgather(listed.size), ctx)
        with ctx.comm.collective_errors():
            owned = ctx.backend.to_host(checks.index_list(listed, ranges.size, "global index"))
            first, stop = ranges.offsets[ctx.rank : ctx.rank + 2]
            is_range = first == stop or (owned[0] == first and owned[-1] == stop - 1 and (owned[1:] > owned[:-1]).all())
        return cls(Lists(owned, ranges) if ctx.comm.sum(not is_range) else ranges)

    @classmethod
    def from_owner(cls, n: int, owner: Callable[[Indices], Any], ctx: Context) -> "Descriptor":
        """Give index i to the rank `owner(i)`. Collective.

        Parameters
        ----------
        n : int
            The global size, the same on all ranks.
        owner : callable
            Maps a NumPy array of indices to an array of their ranks, or to one rank for all. Each rank calls it once,
            with a block of the indices.
        ctx : Context
            The ranks.

        Raises
        ------
        InputError
            If `owner` raises, names a rank that does not exist, or returns an array of another shape.

        Examples
        --------
        >>> import psbd
        >>> ctx = psbd.Context()
        >>> desc = psbd.Descriptor.from_owner(10, lambda i: i % ctx.size, ctx)
        >>> int(desc.owner_of(7)) == 7 % ctx.size
        True
        """
        blocks = cls.block(n, ctx)
        share = blocks.owned
        with ctx.comm.collective_errors():
            try:
                answer = owner(share.copy())
            except Exception as error:
                raise InputError(f"owner must map an array of indices to their ranks, but raised {error!r}") from error
            owners = ctx.backend.to_host(checks.index_array(answer, ctx.size, "owner"))
            if owners.shape not in ((), share.shape):
                raise InputError(f"owner was given {share.size} indices, but returned an array of shape {owners.shape}")
        return blocks.reassigned(np.broadcast_to(owners, share.shape))

    @classmethod
    def from_coordinates(cls, coordinates: Any, ctx: Context, weights: Any = None) -> "Descriptor":
        """Divide points into boxes of equal weight, by recursive coordinate bisection. Collective.

        It needs no matrix, so a mesh can be divided before its assembly. No rank holds more than its own points.

        Parameters
        ----------
        coordinates : array_like
            A row for each of this rank's points, and a column for each axis. The points are numbered in the order of
            the ranks, as by `from_counts`.
        ctx : Context
            The ranks.
        weights : array_like, optional
            Each point's work, by default the same for all.

        Raises
        ------
        InputError
            If a coordinate is not real and finite, or a weight is not positive and finite.

        Examples
        --------
        >>> import numpy as np
        >>> import psbd
        >>> ctx = psbd.Context()
        >>> points = np.random.default_rng(ctx.rank).random((100, 3))
        >>> 98 <= psbd.Descriptor.from_coordinates(points, ctx).local_size <= 102
        True
        """
        comm = checks.instance(ctx, Context, "ctx").comm
        with comm.collective_errors():
            axes = checked_axes(coordinates)
            count = axes.shape[1]
            loads = np.ones(count) if weights is None else ctx.backend.to_host(checks.numeric_array(weights, "weights"))
            if loads.shape != (count,) or loads.dtype.kind == "c" or not (np.isfinite(loads) & (loads > 0)).all():
                raise InputError(f"weights must be positive and finite, one for each of the rank's {count} points")
            loads = loads.astype(float)
        comm.same(len(axes), "the number of coordinates")
        with comm.guard():
            owners = bisected(comm, axes, loads / comm.max(loads.max(initial=0)))
        return cls.from_counts(count, ctx).reassigned(owners)

    @classmethod
    def grid(cls, n: int, ctx: Context) -> "Descriptor":
        """Divide the points of an n x n x n grid into boxes that are nearly cubes. Collective.

        On many ranks a stencil's halo is smaller with boxes than with the slabs that `block` gives.

        Parameters
        ----------
        n : int
            The points along a side. Point (x, y, z) has the index x + n y + n² z.
        ctx : Context
            The ranks.
        """
        n = _agreed_size(n, ctx, "the grid size")
        boxes = Boxes(n, process_grid(ctx.size), ctx)
        return cls(Ranges(boxes.counts, ctx) if boxes.is_consecutive else boxes)

    @property
    def owned(self) -> Indices:
        """This rank's global indices, as a read-only NumPy array."""
        return self.map.owned

    def to_global(self, positions: Any) -> Any:
        """Return the global indices of positions in `owned`. Not collective.

        Raises
        ------
        InputError
            If a position is not from 0 to `local_size - 1`.
        """
        return self._ask(self.map.to_global, checks.index_array(positions, self.local_size, "local position"))

    def to_local(self, indices: Any) -> Any:
        """Return the positions of global indices in `owned`, with -1 for those of other ranks. Not collective.

        Raises
        ------
        InputError
            If an index is not from 0 to `size - 1`.
        """
        return self._ask(self.map.to_local, checks.index_array(indices, self.size, "global index"))

    def owns(self, indices: Any) -> Any:
        """Return whether this rank owns each global index. Not collective."""
        return self.to_local(indices) >= 0

    def owner_of(self, indices: Any) -> Any:
        """Return the rank that owns each global index. Collective, and each rank may ask for different ones.

        Raises
        ------
        InputError
            If any rank asks for an index that is not from 0 to `size - 1`.
        """
        with self.ctx.comm.collective_errors():
            indices = checks.index_array(indices, self.size, "global index")
        return self._ask(lambda flat: self.map.locate(self.ctx.backend.to_host(flat))[0], indices)

    def reassigned(self, owners: NDArray[Any]) -> "Descriptor":
        """Return the descriptor in which each of `owned` belongs to a given rank, in ascending order. Collective.

        It checks nothing.
        """
        comm = self.ctx.comm
        (owned,) = comm.route(owners, [self.owned])
        return self.from_owned(owned if self.map.is_consecutive else np.sort(owned), self.ctx)

    def scatter(self, array: Array, dtype: np.dtype[Any], root: int = 0) -> Array:
        """Return this rank's entries of the root's array, on the device. Collective.

        It checks nothing, and a single rank may get the array itself. `Vector.from_global` checks and copies.
        """
        backend, comm = self.ctx.backend, self.ctx.comm
        if comm.size == 1 and self.map.is_consecutive:
            return backend.asarray(array)
        order = slice(None) if self.map.is_consecutive else comm.gatherv(self.owned, root)
        outgoing = backend.to_host(array)[order] if comm.rank == root else np.empty(0, dtype)
        return backend.asarray(comm.scatterv(outgoing, self.counts, root))

    def gather(self, local: Array, root: int = 0) -> NDArray[Any]:
        """Return all ranks' entries in global order on the root, and an empty array elsewhere. Collective."""
        joined = self.ctx.backend.to_host(local)
        if self.ctx.size > 1 or joined is local:
            joined = self.ctx.comm.gatherv(joined, root)
        if self.map.is_consecutive:
            return joined
        result = np.empty_like(joined)
        result[self.ctx.comm.gatherv(self.owned, root)] = joined
        return result

    def require_comparable(self, other: "Descriptor", what: str, reference: str) -> None:
        """Refuse `other` unless it divides the same indices among the same devices. Not collective."""
        if other.size != self.size:
            raise InputError(f"{what} has {other.size} entries, but {reference} number {self.size}")
        self.require_same_ranks(other, what, reference)

    def require_same_ranks(self, other: "Descriptor", what: str, reference: str = "the rest") -> None:
        """Refuse `other` unless it is on the same devices. Not collective."""
        if other.ctx.comm is not self.ctx.comm or other.ctx.placement != self.ctx.placement:
            raise InputError(f"{what} belongs to another communicator or device than {reference}")

    def require_equal(self, other: "Descriptor", what: str, reference: str) -> None:
        """Refuse `other` unless it divides the same indices in the same way. Not collective."""
        if other != self:
            self.require_comparable(other, what, reference)
            raise InputError(f"{what} is divided among the ranks in another way than {reference}: redistribute it")

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, Descriptor) and self._identity() == other._identity())

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return f"<psbd.Descriptor: {self.local_size} of {self.size} indices on rank {self.ctx.rank}>"

    def _identity(self) -> tuple[object, ...]:
        return self.ctx.comm, self.ctx.placement, self.map.fingerprint

    def _ask(self, function: Callable[[Array], Array], array: Array) -> Any:
        backend = self.ctx.backend
        answer = function(backend.asarray(array.ravel())).reshape(array.shape)
        return (backend.asarray if checks.is_device_array(array) else backend.to_host)(answer)[()]


def _agreed_size(n: int, ctx: Context, what: str) -> int:
    with checks.instance(ctx, Context, "ctx").comm.collective_errors():
        n = checks.whole_number(n, what)
    return ctx.comm.same(n, what)
