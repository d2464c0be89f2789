"""The halo as users see it: copies of entries that other ranks own, and sums back into them."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from psbd.backend import Array, Backend, Phase
from psbd.formats import Grouping
from psbd.formats.elementwise import copied
from psbd.halo import Exchange, Plan
from psbd.utils import checks
from psbd.utils.copying import Handle
from psbd.utils.dtypes import DType
from psbd.utils.errors import InputError
from psbd.vectors.descriptor import Descriptor
from psbd.vectors.index_maps import Indices, read_only
from psbd.vectors.multivector import Vectors, one_or_several

T = TypeVar("T")

_travelling: set[Exchange] = set()  # their buffers must outlive their messages, even if nobody calls `end`


class Pending(Generic[T]):
    """An exchange that has begun."""

    def __init__(self, finish: Callable[[], T], backend: Backend) -> None:
        self.backend = backend
        self._finish: Callable[[], T] | None = finish

    def end(self) -> T:
        """Wait for the messages, and return the result. Collective."""
        finish, self._finish = self._finish, None
        if finish is None:
            raise InputError("this exchange has ended already")
        return finish()


class Halo(Handle):
    """The entries of a descriptor's vectors of which this rank wants copies, called ghosts. Collective.

    The indices are analysed once, and each exchange then sends values only. `A.halo` is that of a matrix's columns.

    Parameters
    ----------
    desc : Descriptor
        How the vectors are divided among the ranks.
    indices : array_like of int
        This rank's ghosts, as global indices. They may be any rank's, in any order and repeated.

    Attributes
    ----------
    indices, owners : numpy.ndarray
        Each ghost's global index, and the rank that owns it.

    Raises
    ------
    InputError
        On every rank, if an index on any of them is not an integer within the descriptor's size.

    Examples
    --------
    >>> import psbd
    >>> desc = psbd.Descriptor.block(4, psbd.Context())
    >>> x = psbd.Vector.from_global([10.0, 11.0, 12.0, 13.0], desc)
    >>> psbd.Halo(desc, [3, 0]).exchange(x).tolist()
    [13.0, 10.0]
    """

    def __init__(self, desc: Descriptor, indices: Any) -> None:
        with checks.instance(desc, Descriptor, "desc").ctx.comm.collective_errors():
            indices = desc.ctx.backend.to_host(checks.index_list(indices, desc.size, "ghost index"))
        owners, order = self._analyse(desc, indices)
        self.indices, self.owners = read_only(indices), read_only(owners)
        self.places: Array = desc.ctx.backend.asarray(_inverse(order))  # of the ghosts in the plan, or None if alike

    @classmethod
    def by_owner(cls, desc: Descriptor, indices: Indices) -> tuple["Halo", Indices]:
        """Return the halo of valid indices in the order in which they arrive, and the place of each index in it."""
        halo = cls.__new__(cls)
        owners, order = halo._analyse(desc, indices)
        halo.indices, halo.owners, halo.places = read_only(indices[order]), read_only(owners[order]), None
        return halo, _inverse(order)

    @cached_property
    def boundary(self) -> Indices:
        """This rank's global indices of which other ranks have ghosts, ascending."""
        ctx, plan = self.desc.ctx, self.plan
        indices = ctx.backend.to_host(self.desc.map.to_global(plan.send_positions))
        return read_only(np.unique(indices[np.repeat(np.arange(ctx.size), plan.sent) != ctx.rank]))

    @property
    def neighbours(self) -> list[int]:
        """The other ranks that this one sends to or receives from."""
        return sorted({rank for rank, _ in (*self.plan.sends, *self.plan.receives)} - {self.desc.ctx.rank})

    def exchange(self, x: Any) -> Array:
        """Fetch the ghosts of a vector, or of several, from their owners. Collective.

        Parameters
        ----------
        x : Vector or MultiVector
            On the halo's descriptor.

        Returns
        -------
        array
            A new device array with a row for each of `indices`, and a column for each vector if there are several.

        Raises
        ------
        InputError
            If `x` does not fit the descriptor.
        """
        return self.begin(x).end()

    def begin(self, x: Any) -> Pending[Array]:
        """Start `exchange`, so that other work can overlap it. Collective.

        Parameters
        ----------
        x : Vector or MultiVector
            On the halo's descriptor.

        Returns
        -------
        Pending
            Its `end()` returns the ghosts of `x` as it is now.

        Examples
        --------
        >>> import psbd
        >>> desc = psbd.Descriptor.block(4, psbd.Context())
        >>> x = psbd.Vector.from_global([10.0, 11.0, 12.0, 13.0], desc)
        >>> pending = psbd.Halo(desc, [2]).begin(x)
        >>> x.local[:] = 0
        >>> pending.end().tolist()
        [12.0]
        """
        return self.begin_fetch(one_or_several(x, self.desc, "x", "the halo's vectors").local)

    def accumulate(self, ghosts: Any, x: Vectors) -> Vectors:
        """Add every rank's ghost values to the entries of `x` that they stand for. Collective.

        Parameters
        ----------
        ghosts : array_like
            A value for each of `indices`, with a column for each vector if there are several.
        x : Vector or MultiVector
            On the halo's descriptor. It is changed in place.

        Returns
        -------
        Vector or MultiVector
            `x`.

        Raises
        ------
        InputError
            On every rank, if `ghosts` or `x` does not fit on any of them.

        Examples
        --------
        >>> import psbd
        >>> desc = psbd.Descriptor.block(4, psbd.Context())
        >>> x = psbd.Halo(desc, [0, 0]).accumulate([1.0, 2.0], psbd.Vector.zeros(desc))
        >>> x.sum() / desc.ctx.size  # each rank has added both values
        3.0
        """
        return self.begin_accumulate(ghosts, x).end()

    def begin_accumulate(self, ghosts: Any, x: Vectors) -> Pending[Vectors]:
        """Start `accumulate`, with `ghosts` as they are now. Collective.

        Parameters
        ----------
        ghosts : array_like
            A value for each of `indices`, with a column for each vector if there are several.
        x : Vector or MultiVector
            On the halo's descriptor. It is changed in place.

        Returns
        -------
        Pending
            Its `end()` changes `x`, and returns it.
        """
        ctx = self.desc.ctx
        with ctx.comm.collective_errors():
            x = one_or_several(x, self.desc, "x", "the halo's vectors", may_copy=False)
            ghosts, shape = checks.value_array(ghosts, x.dtype), (self.indices.size, *x.local.shape[1:])
            if ghosts.shape != shape:
                raise InputError(f"the ghosts of rank {ctx.rank} must have shape {shape}, not {ghosts.shape}")
            ghosts = ctx.backend.asarray(ghosts)
        exchange = self._take(x.local, reverse=True)
        exchange.ghosts[slice(None) if self.places is None else self.places] = ghosts

        def add() -> Vectors:
            positions, grouping = self._sums
            for column in np.ndindex(shape[1:]):
                x.local[(positions, *column)] += grouping(exchange.boundary[(slice(None), *column)])
            return x

        return self._begin(exchange, add, reverse=True)

    def begin_fetch(self, local: Array) -> Pending[Array]:
        """`begin` for a rank's own rows of an array."""
        exchange, places = self._take(local, reverse=False), self.places
        exchange.pack(local)
        return self._begin(exchange, lambda: copied(exchange.ghosts) if places is None else exchange.ghosts[places])

    def __repr__(self) -> str:
        return f"<psbd.Halo: {self.indices.size} ghosts on rank {self.desc.ctx.rank}, neighbours {self.neighbours}>"

    def _analyse(self, desc: Descriptor, indices: Indices) -> tuple[Indices, Indices]:
        """Make the plan. Return the ghosts' owners, and the ghosts in the plan's order."""
        owners, positions = desc.map.locate(indices)
        order = np.argsort(owners << 32 | positions, kind="stable")
        self.desc, self.plan = desc, Plan(desc.ctx.link, owners[order], positions[order])
        self._idle: dict[tuple[DType, tuple[int, ...], bool], list[Exchange]] = defaultdict(list)
        return owners, order

    @cached_property
    def _sums(self) -> tuple[Array, Grouping]:
        return Grouping.of(self.desc.ctx.backend, self.plan.send_positions)

    def _take(self, local: Array, reverse: bool) -> Exchange:
        key = local.dtype, local.shape[1:], reverse
        return self._idle[key].pop() if self._idle[key] else Exchange(self.plan, *key)

    def _begin(self, exchange: Exchange, use: Callable[[], T], reverse: bool = False) -> Pending[T]:
        backend = self.desc.ctx.backend
        self.desc.ctx.comm.checkpoint()
        _travelling.add(exchange)
        with backend.phase(Phase.HALO_WAIT):
            exchange.transfer.begin()

        def finish() -> T:
            with backend.phase(Phase.HALO_WAIT):
                exchange.transfer.end()
            _travelling.remove(exchange)
            self._idle[exchange.ghosts.dtype, exchange.ghosts.shape[1:], reverse].append(exchange)
            return use()

        return Pending(finish, backend)


def _inverse(order: Indices) -> Indices:
    places = np.empty_like(order)
    places[order] = np.arange(order.size)
    return places
