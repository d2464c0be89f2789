"""What orders a GPU's work: graphs, the stream beside the current one, and copies through pinned memory."""

import ctypes
import weakref
from collections.abc import Sequence
from itertools import groupby
from threading import Lock
from typing import Any

import cupy
import cupyx
from cupy.cuda import runtime

from psbd.backend.base import Array, SideStream, Staging
from psbd.backend.steps import Launch, Step, in_turn

# A graph of about this many kernels is quick to capture, and takes longer to run than to launch.
GRAPH_KERNELS = 12
# Graphs launched before the host waits for the status. The kernels after a stop return at once.
GRAPH_LAUNCHES = 8
# Ranks differ in their numbers of kernels, but must all communicate equally often.
COMMUNICATING_COPIES, COMMUNICATING_LAUNCHES = 4, 2
_USE_NODE_PRIORITY = 8  # CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY


class Graphs:
    """Captures steps as CUDA graphs."""

    def __init__(self) -> None:
        self._capturing = Lock()
        self._stream = cupy.cuda.Stream(non_blocking=True)  # the default stream cannot be captured

    def replay(self, steps: Sequence[Step]) -> Launch:
        """Return a function that runs `steps` several times."""
        if all(step.capturable for step in steps):
            copies = max(1, GRAPH_KERNELS // len(steps))
            launches = max(1, GRAPH_LAUNCHES * GRAPH_KERNELS // (copies * len(steps)))
            if any(step.communicates for step in steps):
                copies, launches = COMMUNICATING_COPIES, COMMUNICATING_LAUNCHES
            return in_turn([self._graph(list(steps) * copies)] * launches)
        pieces: list[Step] = []
        for capturable, group in groupby(steps, key=lambda step: step.capturable):
            piece = list(group)
            pieces += [self._graph(piece)] if capturable and len(piece) > 1 else piece
        return in_turn(pieces)

    def _graph(self, steps: Sequence[Step]) -> Step:
        launch_all = in_turn(steps)
        with self._capturing, self._stream as stream:
            stream.begin_capture()
            try:
                launch_all()
            finally:
                graph = runtime.streamEndCapture(stream.ptr)
        try:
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
    """Instantiate a graph whose branches keep their priority, without which they would wait for the main kernel.

    CuPy does not wrap the call that takes flags.
    """
    executable, instantiate = ctypes.c_void_p(), ctypes.CDLL("libcuda.so.1").cuGraphInstantiateWithFlags
    if status := instantiate(ctypes.byref(executable), ctypes.c_void_p(graph), ctypes.c_ulonglong(_USE_NODE_PRIORITY)):
        raise cupy.cuda.driver.CUDADriverError(status)
    return executable.value or 0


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


class PinnedStaging(Staging):
    def __init__(self, array: Array) -> None:
        self.device = array
        self.host = cupyx.empty_pinned(array.shape, array.dtype)

    def download(self) -> None:
        self.device.data.copy_to_host_async(self.host.ctypes.data, self.host.nbytes)

    def upload(self) -> None:
        self.device.data.copy_from_host_async(self.host.ctypes.data, self.host.nbytes)
        cupy.cuda.get_current_stream().synchronize()  # the pinned memory may be freed next
