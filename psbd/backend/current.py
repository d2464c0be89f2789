"""Chooses a GPU, and makes it CUDA's current device for the length of a call.

The current device belongs to a thread, and CuPy shares it with PyTorch and every other library in the process.
"""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class _Thread(threading.local):
    displaced: int | None = None  # the GPU that the innermost `restoring` call makes current again


class CurrentGpu:
    """The one instance is `CURRENT`. Until `attach`, it knows of no GPU and never calls CUDA."""

    def __init__(self) -> None:
        self.count = 0  # of the GPUs that this process sees
        self.get: Callable[[], int] = int
        self.is_programs_choice = False  # whether the program is known to choose its ranks' GPUs itself
        self._home: int | None = None  # see `settle`
        self._thread = _Thread()

    def attach(self, cuda: Any) -> None:
        """Start to use `cupy.cuda`. This takes no memory on any GPU."""
        self.count = cuda.runtime.getDeviceCount()
        self.get, self._set, self._context = cuda.runtime.getDevice, cuda.runtime.setDevice, cuda.driver.ctxGetCurrent

    def default(self, node_rank: int) -> int:
        """Return the GPU for a caller who names none.

        A current GPU other than 0 was chosen by someone. GPU 0 is current in every thread from its start, so it is
        no sign of a choice.
        """
        if current := self.get():
            return current
        if self._context():
            return 0 if self.is_programs_choice else node_rank % self.count
        return node_rank % self.count if self._home is None else self._home

    def departs_from(self, node_rank: int) -> bool:
        """Whether the program has made a GPU current that this rank would not have taken."""
        return self.count > 1 and self.get() not in (0, node_rank % self.count)

    def use(self, gpu: int) -> None:
        """Make a GPU current, until the innermost `restoring` call ends.

        A thread that has not used CUDA keeps it. To make GPU 0 current again would take half a gigabyte there.
        """
        if (current := self.get()) != gpu:
            if self._thread.displaced is None and (current or self._context()):
                self._thread.displaced = current
            self._set(gpu)

    def settle(self) -> None:
        """Keep the current GPU beyond the innermost `restoring` call, and make it the default of new threads."""
        self._thread.displaced, self._home = None, self.get()

    def restoring(self, gpu: int | None, function: Callable[..., T], arguments: Any, options: Any) -> T:
        """Call a function on a GPU, or on the one that it will `use`. Afterwards the caller's is current again."""
        thread = self._thread
        outer, thread.displaced = thread.displaced, None
        try:
            if gpu is not None:
                self.use(gpu)
            return function(*arguments, **options)
        finally:
            displaced, thread.displaced = thread.displaced, outer
            if displaced is not None:
                self._set(displaced)


CURRENT = CurrentGpu()
