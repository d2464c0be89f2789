"""The operations that psbd needs of a group of ranks."""

import hashlib
import math
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psbd.comm.ending import aborting_if_stuck
from psbd.comm.portable import PortableError
from psbd.utils import checks
from psbd.utils.dtypes import SCALAR_TYPES, DType
from psbd.utils.errors import InputError

T = TypeVar("T")
Parcels: TypeAlias = Sequence[tuple[int, Any]]  # each a rank, and the buffer that goes to it or comes from it
Runs: TypeAlias = Sequence[tuple[int, slice]]  # for each message its other rank, and its rows of an array

_RIDERS = 7  # maxima that travel with the ranks' word on whether they have failed


class Messages(Protocol):
    """A fixed set of sends and receives that can be repeated."""

    def start(self) -> None: ...

    def wait(self) -> None: ...


@dataclass
class Traffic:
    """What a rank has sent. An all-reduce counts as one message; a broadcast or an all-gather of objects does not."""

    messages: int = 0
    bytes: int = 0

    def add(self, messages: int, size: int) -> None:
        self.messages += messages
        self.bytes += size


class Communicator:
    """A group of ranks. Every method is collective unless it says otherwise, and takes host data.

    The primitives here are those of a group of one, which needs no MPI library. `MpiCommunicator` overrides them.
    """

    rank = 0
    size = 1
    node = 0  # the first rank of this one's node
    node_rank = 0

    def __init__(self) -> None:
        self.traffic = Traffic()
        self.communications = 0  # how many this rank has begun. All ranks count alike
        self._is_guarded = False

    def takes_device_memory(self) -> bool:
        """Whether the MPI library confirms, now that it runs, that it can be given GPU memory. Not collective."""
        return False

    def allgather(self, item: T) -> list[T]:
        return [item]

    def broadcast(self, item: T, root: int = 0) -> T:
        return item

    def allreduce(self, local: NDArray[Any], total: NDArray[Any]) -> None:
        total[:] = local

    def largest(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        """The message behind `maxima` and `checkpoint`. It may overwrite the numbers."""
        return numbers

    def tell(self, numbers: Mapping[int, int]) -> dict[int, int]:
        """Send a number to each of some ranks. Return those received, by ascending rank.

        A rank need not know who tells it something, and its cost does not grow with the ranks that do not.
        """
        return dict(numbers)

    def messages(self, sends: Parcels, receives: Parcels) -> Messages:
        """Prepare persistent messages of contiguous buffers. Those between two ranks match in order. Not collective."""
        return _Copies(sends, receives)

    def alltoall(self, counts: NDArray[np.int64]) -> NDArray[np.int64]:
        """Given how much this rank sends to each rank, return how much it receives from each."""
        told = self.tell(_by_rank(counts))
        received = np.zeros_like(counts)
        received[list(told)] = list(told.values())
        return received

    def alltoallv(self, data: NDArray[Any], sent: NDArray[np.int64], received: NDArray[np.int64]) -> NDArray[Any]:
        """Send consecutive runs of `data` to the ranks in turn, and return the runs received, in rank order."""
        if self.size == 1:
            return data.copy()
        data, result = np.ascontiguousarray(data).ravel(), np.empty(received.sum(), data.dtype)
        sends = [(rank, data[run]) for rank, run in runs_of(sent)]
        messages = self.messages(sends, [(rank, result[run]) for rank, run in runs_of(received)])
        self.checkpoint()
        messages.start()
        messages.wait()
        to_others = [parcel.nbytes for rank, parcel in sends if rank != self.rank]
        self.traffic.add(len(to_others), sum(to_others))
        return result

    def max(self, number: float) -> float:
        """Return the largest of the ranks' numbers, or NaN if there is one."""
        is_nan = math.isnan(number)  # which MPI does not order
        largest, has_nan = self.maxima(np.array([-math.inf if is_nan else number, is_nan], np.float64))
        return math.nan if has_nan else largest

    def maxima(self, numbers: NDArray[np.float64]) -> list[float]:
        """Return the largest of the ranks' numbers in each place. None of them may be NaN."""
        if self.size == 1:
            return numbers.tolist()
        if numbers.size <= _RIDERS:
            return self._agree(None, numbers)
        self.checkpoint()
        return self.largest(numbers.copy()).tolist()

    def sum(self, count: int) -> int:
        if self.size == 1:
            return int(count)
        return int(self.totals(np.array([count], np.int64))[0])

    def totals(self, local: NDArray[Any]) -> NDArray[Any]:
        """Return the sum of the ranks' arrays, which have one shape and type."""
        total = np.empty(local.size, local.dtype)
        self.allreduce(local.ravel(), total)
        return total.reshape(local.shape)

    def route(self, ranks: NDArray[Any], arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        """Send entry k of each array to `ranks[k]`, and return what arrives, in the order of the senders."""
        ranks = ranks.astype(np.min_scalar_type(self.size), copy=False)  # short keys sort fastest
        order = np.argsort(ranks, kind="stable")
        sent = np.bincount(ranks, minlength=self.size)
        received = self.alltoall(sent)
        return [self.alltoallv(array[order], sent, received) for array in arrays]

    def gatherv(self, array: NDArray[Any], root: int = 0) -> NDArray[Any]:
        """Return the ranks' arrays, joined, on `root`, and an empty array elsewhere."""
        sent = np.zeros(self.size, np.int64)
        sent[root] = array.size
        return self.alltoallv(array, sent, self.alltoall(sent))

    def scatterv(self, array: NDArray[Any], counts: ArrayLike, root: int = 0) -> NDArray[Any]:
        """Return this rank's run of the root's array, which has `counts[rank]` entries for each rank in turn.

        Only the root's counts are read. The other ranks' arrays give only the type.
        """
        sent = np.array(counts, np.int64) if self.rank == root else np.zeros(self.size, np.int64)
        return self.alltoallv(array, sent, self.alltoall(sent))

    def same(self, item: T, what: str) -> T:
        """Return `item`, after checking that all ranks gave the same one."""
        if self.size == 1:
            return item
        digest = np.frombuffer(hashlib.sha256(pickle.dumps(item)).digest()[:12], np.uint32).astype(np.float64)
        extremes = np.array(self.maxima(np.concatenate((digest, -digest)))).reshape(2, -1)
        if not extremes.sum(axis=0).any():
            return item
        items = self.allgather(item)  # equal items can still be pickled in different ways
        for rank, other in enumerate(items):
            if other != items[0]:
                raise InputError(f"{what} must be the same on all ranks: rank 0 has {items[0]}, rank {rank} {other}")
        return item

    def agreed_root(self, root: Any, may_be_all: bool = False) -> Any:
        """Return the rank that all ranks named. With `may_be_all` they may name None, for every rank."""
        with self.collective_errors():
            if (root is not None or not may_be_all) and checks.whole_number(root, "root") >= self.size:
                raise InputError(f"root must be a rank from 0 to {self.size - 1}, not {root}")
        return self.same(root, "root")

    def common_type(self, dtype: DType, size: int) -> DType:
        """Return the scalar type that holds every rank's part. An empty part, such as `[]`, has no say."""
        if self.size == 1:
            return dtype
        says = np.array([dtype.name == name for name in SCALAR_TYPES]) * (2.0 if size else 1.0)
        loudest = self.maxima(says)
        return np.result_type(*(name for name, say in zip(SCALAR_TYPES, loudest, strict=True) if say == max(loudest)))

    def first_obstacle(self, own: str | None) -> str | None:
        """Return the reason of the first rank that gives one for not going ahead, or None if no rank does."""
        obstacles = self.allgather(own) if self.max(own is not None) else []
        for rank, obstacle in enumerate(obstacles):
            if obstacle is not None:
                return obstacle + _origin(rank, obstacles)
        return None

    @contextmanager
    def collective_errors(self) -> Iterator[None]:
        """Raise on every rank if the enclosed code raises on any. That code must not communicate."""
        try:
            yield
        except Exception as error:
            if self.size == 1 or (self._is_guarded and hasattr(error, "is_agreed")):
                raise
            self._agree(error)
        else:
            self._agree(None)

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Like `collective_errors`, around code that communicates.

        Each communication in it begins with a `checkpoint`.
        """
        before, self._is_guarded = self._is_guarded, self.size > 1
        try:
            with self.collective_errors():
                yield
        finally:
            self._is_guarded = before

    @contextmanager
    def users_code(self) -> Iterator[None]:
        """A `guard` around a user's function.

        The function may also wait in MPI calls of its own, where no checkpoint can tell it that another rank has
        failed. So a rank that has failed ends the job, unless the others learn of it within some seconds.
        """
        with ExitStack() as deadline, self.guard():
            try:
                yield
            except Exception as error:
                if self.size > 1:
                    deadline.enter_context(aborting_if_stuck(error))
                raise

    @contextmanager
    def in_step(self) -> Iterator[None]:
        """One `checkpoint` for all the enclosed communications. That code must not allocate or compile."""
        self.checkpoint()
        before, self._is_guarded = self._is_guarded, False
        try:
            yield
        finally:
            self._is_guarded = before

    def checkpoint(self) -> None:
        """Under a `guard`, raise if another rank has failed. Call it after the allocations for a communication.

        All ranks must call it, also those that have nothing to send or to receive.
        """
        if self._is_guarded:
            self._agree(None)
        self.communications += 1

    def _agree(self, failure: Exception | None, riders: NDArray[np.float64] | None = None) -> list[float]:
        """Raise the exception of the first rank that has failed, if any has. Else return the maxima of `riders`.

        The message always has one length, so a rank that has failed matches it without knowing what the others ask.
        """
        if self.size == 1:
            return []
        numbers, count = np.zeros(1 + _RIDERS), 0 if riders is None else riders.size
        numbers[0], numbers[1 : 1 + count] = failure is not None, () if riders is None else riders
        self.communications += 1
        has_failed, *maxima = self.largest(numbers).tolist()
        if not has_failed:
            return maxima[:count]
        before, self._is_guarded = self._is_guarded, False
        reports = self.allgather(None if failure is None else PortableError.of(failure))
        self._is_guarded = before
        rank, report = next((rank, report) for rank, report in enumerate(reports) if report)
        error: Any = report.rebuilt(_origin(rank, reports), failure)
        error.is_agreed = True
        if failure is not None and error is not failure:
            error.__cause__ = _without_own_frames(failure)
        try:
            raise error
        finally:
            del error, failure  # the traceback holds this frame, and so they would hold all callers' arrays in a cycle


class HeldFailure:
    """Holds back the first exception of its `with` blocks, so that a rank stays `in_step` until it can raise that."""

    def __init__(self) -> None:
        self._failure: Exception | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            self._failure = self._failure or error
        return isinstance(error, Exception)

    def raise_any(self) -> None:
        if self._failure:
            try:
                raise self._failure
            finally:
                self._failure = None  # its traceback refers back to us


def runs_of(counts: NDArray[Any] | Mapping[int, int]) -> Runs:
    """Return the messages of an array that holds `counts[rank]` rows for each rank in turn."""
    if not isinstance(counts, Mapping):
        counts = _by_rank(counts)
    runs, start = [], 0
    for rank, count in counts.items():
        if count:
            runs.append((rank, slice(start, start := start + count)))
    return runs


def _by_rank(counts: NDArray[Any]) -> dict[int, int]:
    return {int(rank): int(counts[rank]) for rank in np.flatnonzero(counts)}


def _without_own_frames(error: Exception) -> Exception:
    """Take our context managers off its traceback. In Python 3.12 their frames refer back to it, in a cycle."""
    while (trace := error.__traceback__) and trace.tb_frame.f_globals is globals():
        error.__traceback__ = trace.tb_next
    return error


def _origin(rank: int, reports: Sequence[object]) -> str:
    """Return the words that name a rank as the source of its report, unless all ranks report the same."""
    return f" (found by rank {rank})" if reports.count(reports[rank]) < len(reports) else ""


class _Copies:
    """A single rank's messages to itself."""

    def __init__(self, sends: Parcels, receives: Parcels) -> None:
        self._pairs = list(zip(sends, receives, strict=True))

    def start(self) -> None:
        for (_, source), (_, target) in self._pairs:
            target[:] = source

    def wait(self) -> None:
        pass
