"""What orders a GPU's work: graphs, the stream beside the current one, and copies through pinned memory."""

import ctypes
import math
import weakref
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from threading import Lock
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.typing import NDArray

from psbd.backend.base import Array, SideStream, Staging
from psbd.backend.steps import Launch, Replay, Step, in_turn
from psbd.utils.dtypes import DType

# A graph of about this many kernels is quick to capture, and takes longer to run than to launch.
GRAPH_KERNELS = 12
# Graphs launched before the host waits for the status. The kernels after a stop return at once.
GRAPH_LAUNCHES = 8
# Ranks differ in their numbers of kernels, but must all communicate equally often.
COMMUNICATING_COPIES, COMMUNICATING_LAUNCHES = 4, 2
_USE_NODE_PRIORITY = 8  # CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY
_DEPENDENT_LAUNCH_DRIVER = 12030  # the first whose graphs have kinds of edges
_PROGRAMMATIC_EDGE = bytes([1, 0, 1, 0, 0, 0, 0, 0])  # a CUgraphEdgeData of that type, from the port of that name


class Graphs:
    """Captures steps as CUDA graphs. `has_dependent_launch` says whether the kernels can start early."""

    def __init__(self, has_dependent_launch: bool) -> None:
        self._capturing = Lock()
        self._stream = cupy.cuda.Stream(non_blocking=True)  # the default stream cannot be captured
        self._has_dependent_launch = has_dependent_launch and runtime.driverGetVersion() >= _DEPENDENT_LAUNCH_DRIVER

    def replay(self, steps: Sequence[Step]) -> Replay:
        if all(step.capturable for step in steps):
            if any(step.communicates for step in steps):
                graph = self._graph(list(steps) * COMMUNICATING_COPIES)
                return Replay(graph.run, COMMUNICATING_COPIES, COMMUNICATING_LAUNCHES)
            copies = max(1, GRAPH_KERNELS // len(steps))
            launches = max(1, GRAPH_LAUNCHES * GRAPH_KERNELS // (copies * len(steps)))
            return Replay(self._graph(list(steps) * copies).run, copies, launches, is_flexible=True)
        pieces: list[Step] = []
        for capturable, group in groupby(steps, key=lambda step: step.capturable):
            piece = list(group)
            pieces += [self._graph(piece)] if capturable and len(piece) > 1 else piece
        return Replay(in_turn(pieces))

    def _graph(self, steps: Sequence[Step]) -> Step:
        launch_all = in_turn(steps)
        with self._capturing, self._stream as stream:
            stream.begin_capture()
            try:
                launch_all()
            finally:
                graph = runtime.streamEndCapture(stream.ptr)
        try:
            if self._has_dependent_launch and all(step.may_start_early for step in steps):
                _start_kernels_early(graph, edges=len(steps) - 1)
            has_branches = any(step.communicates for step in steps)
            executable = _with_priorities(graph) if has_branches else runtime.graphInstantiate(graph)
        finally:
            runtime.graphDestroy(graph)

        # The graph holds bare addresses, so the function that made it is kept, and with it the arrays.
        def launch(keep: Launch = launch_all) -> None:
            runtime.graphLaunch(executable, cupy.cuda.get_current_stream().ptr)

        weakref.finalize(launch, runtime.graphExecDestroy, executable).atexit = False
        return Step(launch, capturable=False)


def _with_priorities(graph: int) -> int:
    """Instantiate a graph whose branches keep their priority, without which they would wait for the main kernel."""
    executable, flags = ctypes.c_void_p(), ctypes.c_ulonglong(_USE_NODE_PRIORITY)
    _call_driver("cuGraphInstantiateWithFlags", ctypes.byref(executable), ctypes.c_void_p(graph), flags)
    return executable.value or 0


def _start_kernels_early(graph: int, edges: int) -> None:
    """Let each kernel of a chain be launched before the one before it is complete. See `await_earlier_kernel`."""
    if edges:
        handle, count = ctypes.c_void_p(graph), ctypes.c_size_t(edges)
        earlier, later = (ctypes.c_void_p * edges)(), (ctypes.c_void_p * edges)()
        _call_driver("cuGraphGetEdges_v2", handle, earlier, later, None, ctypes.byref(count))
        _call_driver("cuGraphRemoveDependencies_v2", handle, earlier, later, None, count)
        _call_driver("cuGraphAddDependencies_v2", handle, earlier, later, _PROGRAMMATIC_EDGE * edges, count)


def _call_driver(name: str, *arguments: Any) -> None:
    """Call a function that CuPy does not wrap."""
    if status := getattr(_driver(), name)(*arguments):
        raise cupy.cuda.driver.CUDADriverError(status)


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


class CudaSideStream(SideStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._forked, self._done = (cupy.cuda.Event(disable_timing=True) for _ in range(2))

    def fork(self) -> None:
        self._forked.record()
        self._stream.wait_event(self._forked)

    def join(self) -> None:
        cupy.cuda.get_current_stream().wait_event(self._done)

    def wait(self) -> None:
        self._done.synchronize()

    def __enter__(self) -> None:
        self._stream.__enter__()

    def __exit__(self, *error: object) -> None:
        self._stream.__exit__(*error)
        self._done.record(self._stream)


def empty_pinned(shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    """Return a host array in pinned memory. `cupyx` has such a function, but importing it takes 0.4 s."""
    return np.ndarray(shape, dtype, cupy.cuda.alloc_pinned_memory(math.prod(shape) * dtype.itemsize))


class PinnedStaging(Staging):
    def __init__(self, array: Array) -> None:
        self.device = array
        self.host = empty_pinned(array.shape, array.dtype)

    def download(self) -> None:
        self.device.data.copy_to_host_async(self.host.ctypes.data, self.host.nbytes)

    def upload(self) -> None:
        self.device.data.copy_from_host_async(self.host.ctypes.data, self.host.nbytes)
        cupy.cuda.get_current_stream().synchronize()  # the pinned memory may be freed next
