"""The halo as users see it: copies of entries that other ranks own, and sums back into them."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from psbd.backend import Array, Backend, Phase
from psbd.formats import Grouping, checked
from psbd.formats.elementwise import cast, copied, counting, put, take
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
        backend = checks.instance(desc, Descriptor, "desc").ctx.backend
        with desc.ctx.comm.guard():
            ghosts = cast(backend.asarray(checks.index_list(indices, desc.size, "ghost index")), np.int64, copy=True)
            joined = desc.map.to_joined(ghosts)
            order = backend.xp.argsort(joined, kind="stable") if joined.size else joined
            self._make_plan(desc, ghosts, joined, take(joined, order))
            self.places: Array = backend.xp.empty(order.size, np.int64)  # of the ghosts in the plan, or None if alike
            put(self.places, order, counting(backend, 0, order.size))

    @classmethod
    def in_order(cls, desc: Descriptor, ghosts: Array, joined: Array) -> "Halo":
        """Return the halo of valid indices on the device whose `to_joined` places ascend, so they arrive in turn."""
        halo = cls.__new__(cls)
        halo._make_plan(desc, ghosts, joined, joined)
        halo.places = None
        return halo

    @cached_property
    def indices(self) -> Indices:
        return read_only(self.desc.ctx.backend.to_host(self.ghosts).view())

    @cached_property
    def owners(self) -> Indices:
        return read_only(self.desc.map.owners_of_joined(self.desc.ctx.backend.to_host(self.joined)))

    @cached_property
    def boundary(self) -> Indices:
        """This rank's global indices of which other ranks have ghosts, ascending."""
        ctx, plan = self.desc.ctx, self.plan
        indices = ctx.backend.to_host(self.desc.map.to_global(plan.send_positions))
        to_others = [indices[run] for rank, run in plan.sends if rank != ctx.rank]
        return read_only(np.unique(np.concatenate([indices[:0], *to_others])))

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
            ghosts = checked.value_array(ctx.backend, ghosts, x.dtype, "the values", may_share=True)
            shape = self.ghosts.size, *checks.writable(x.local, "x").shape[1:]
            if ghosts.shape != shape:
                raise InputError(f"the ghosts of rank {ctx.rank} must have shape {shape}, not {ghosts.shape}")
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
        return f"<psbd.Halo: {self.ghosts.size} ghosts on rank {self.desc.ctx.rank}, neighbours {self.neighbours}>"

    def _make_plan(self, desc: Descriptor, ghosts: Array, joined: Array, ascending: Array) -> None:
        self.desc, self.ghosts, self.joined = desc, ghosts, joined
        self.plan = Plan.asking(desc.ctx.link, *desc.map.by_owner(ascending))
        self._idle: dict[tuple[DType, tuple[int, ...], bool], list[Exchange]] = defaultdict(list)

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
