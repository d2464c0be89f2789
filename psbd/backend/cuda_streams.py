"""What orders a GPU's work: graphs, and the stream beside the current one."""

import ctypes
import weakref
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from threading import Lock
from typing import Any

import cupy
from cupy.cuda import runtime

from psbd.backend.base import SideStream
from psbd.backend.edges import Edge, implied_edges
from psbd.backend.steps import Launch, Replay, Step, in_turn, pace

_USE_NODE_PRIORITY = 8  # CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY
_DEPENDENT_LAUNCH_DRIVER = 12030  # the first whose graphs have kinds of edges
_PROGRAMMATIC_EDGE = bytes([1, 0, 1, 0, 0, 0, 0, 0])  # a CUgraphEdgeData of that type, from the port of that name


class Graphs:
    """Captures steps as CUDA graphs. `has_dependent_launch` says whether the kernels can start early."""

    def __init__(self, has_dependent_launch: bool) -> None:
        self._capturing = Lock()
        self._stream = cupy.cuda.Stream(non_blocking=True)  # the default stream cannot be captured
        self._has_edge_kinds = runtime.driverGetVersion() >= _DEPENDENT_LAUNCH_DRIVER
        self._has_dependent_launch = has_dependent_launch and self._has_edge_kinds

    def replay(self, steps: Sequence[Step]) -> Replay:
        if all(step.capturable for step in steps):
            if any(step.communicates for step in steps):
                return Replay(self._graph(steps).run)  # more copies would need the other ranks' consent
            copies, launches = pace(len(steps))
            return Replay(self._graph(list(steps) * copies).run, copies, launches, is_flexible=True)
        pieces: list[Step] = []
        for capturable, group in groupby(steps, key=lambda step: step.capturable):
            piece = list(group)
            pieces += [self._graph(piece)] if capturable and len(piece) > 1 else piece
        return Replay(in_turn(pieces))

    def _graph(self, steps: Sequence[Step]) -> Step:
        launch_all, has_branches = in_turn(steps), any(step.communicates for step in steps)
        with self._capturing, self._stream as stream:
            stream.begin_capture()
            try:
                launch_all()
            finally:
                graph = runtime.streamEndCapture(stream.ptr)
        try:
            if self._has_dependent_launch and all(step.may_start_early for step in steps):
                _start_kernels_early(graph)
            if self._has_edge_kinds and has_branches:
                _drop_implied_edges(graph)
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


def _plain_edges(graph: int) -> list[Edge]:
    """Return the edges whose later node waits until the earlier one is complete."""
    handle, count = ctypes.c_void_p(graph), ctypes.c_size_t(0)
    _call_driver("cuGraphGetEdges_v2", handle, None, None, None, ctypes.byref(count))
    if not count.value:
        return []
    earlier, later = (ctypes.c_void_p * count.value)(), (ctypes.c_void_p * count.value)()
    kinds = (ctypes.c_uint64 * count.value)()  # of CUgraphEdgeData
    _call_driver("cuGraphGetEdges_v2", handle, earlier, later, kinds, ctypes.byref(count))
    return [(first, second) for first, second, kind in zip(earlier, later, kinds, strict=True) if not kind]


def _change_edges(function: str, graph: int, edges: Sequence[Edge], kind: bytes | None = None) -> None:
    if edges:
        earlier, later = ((ctypes.c_void_p * len(edges))(*nodes) for nodes in zip(*edges, strict=True))
        kinds = None if kind is None else kind * len(edges)
        _call_driver(function, ctypes.c_void_p(graph), earlier, later, kinds, ctypes.c_size_t(len(edges)))


def _start_kernels_early(graph: int) -> None:
    """Let each kernel of a chain be launched before the one before it is complete. See `await_earlier_kernel`."""
    edges = _plain_edges(graph)
    _change_edges("cuGraphRemoveDependencies_v2", graph, edges)
    _change_edges("cuGraphAddDependencies_v2", graph, edges, _PROGRAMMATIC_EDGE)


def _drop_implied_edges(graph: int) -> None:
    """Each fork and join of the side stream can leave one, which makes a plain chain look like branches."""
    _change_edges("cuGraphRemoveDependencies_v2", graph, implied_edges(_plain_edges(graph)))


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
