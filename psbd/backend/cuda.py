"""The CUDA back end: CuPy arrays, and kernels compiled by NVRTC. All work goes to CuPy's current stream."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby
from threading import Lock
from typing import Any

import cupy
import cupyx
import numpy as np

from psbd.backend.base import Array, Backend, Staging, Step, in_turn
from psbd.backend.cuda_source import ENTRIES_PER_THREAD, OPTIONS, cuda_source
from psbd.backend.kernel import Cell, Grid, Kernel

# A graph of about this many kernels is quick to capture, and takes longer to run than to launch.
GRAPH_KERNELS = 12
# Graphs launched before the host waits for the status. The kernels after a stop return at once.
GRAPH_LAUNCHES = 8


class CudaBackend(Backend):
    name = "cuda"
    xp = cupy
    asynchronous = True

    def __init__(self, node_rank: int | None) -> None:
        if node_rank is not None:
            cupy.cuda.Device(node_rank % cupy.cuda.runtime.getDeviceCount()).use()
        properties = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)
        self.description = properties["name"].decode()
        self.cache_size = properties["l2CacheSize"]
        self.shared_memory = properties["sharedMemPerBlockOptin"]
        self._multiprocessors = properties["multiProcessorCount"]
        self._capturing = Lock()
        self._side_stream = cupy.cuda.Stream(non_blocking=True)
        cupy.arange(2).get()  # a missing compiler or header shows here, while `auto` can still choose the CPU

    def asarray(self, array: Array) -> Array:
        return cupy.asarray(array)

    def bind(self, kernel: Kernel, span: Cell, arguments: Sequence[Cell], grid: Grid, partials: int) -> Step:
        function, resident = _compiled(kernel, grid.shared_bytes)
        # A kernel that ends in a sum or a scalar step strides over its entries with as many blocks as run at once.
        has_tail = partials or (kernel.body and kernel.epilogue)
        most_blocks = resident * self._multiprocessors if has_tail or grid.persistent else 2**31 - 1
        scratch = cupy.zeros(2 + most_blocks * partials) if has_tail else np.uint64(0)

        def launch() -> None:
            n = span.length
            threads = -(-n // ENTRIES_PER_THREAD) if grid.threads is None else grid.threads
            blocks = max(1, min(-(-threads // grid.block), most_blocks))
            data = [cell.data for cell in arguments]
            function((blocks,), (grid.block,), (n, scratch, *data), shared_mem=grid.shared_bytes)

        return Step(launch, capturable=True)

    def repeater(self, steps: Sequence[Step]) -> tuple[Callable[[], None], int]:
        if all(step.capturable for step in steps):
            copies = max(1, GRAPH_KERNELS // len(steps))
            launches = max(1, GRAPH_LAUNCHES * GRAPH_KERNELS // (copies * len(steps)))
            return in_turn([self._graph(list(steps) * copies)] * launches), copies * launches
        pieces: list[Step] = []
        for capturable, group in groupby(steps, key=lambda step: step.capturable):
            piece = list(group)
            pieces += [self._graph(piece)] if capturable and len(piece) > 1 else piece
        return in_turn(pieces), 1

    def gemm(self, transpose: str, alpha: complex, a: Array, b: Array, beta: complex, c: Array) -> None:
        from cupy_backends.cuda.libs import cublas  # CuPy's own wrapper would copy an array with a pitch

        def matrix(array: Array) -> tuple[int, int]:
            return array.data.ptr, max(array.strides[1] // array.itemsize, array.shape[0])

        function = getattr(cublas, {"f": "sgemm", "d": "dgemm", "F": "cgemm", "D": "zgemm"}[a.dtype.char])
        factors = np.array([alpha, beta], a.dtype)
        first, second = factors.ctypes.data, factors[1:].ctypes.data
        handle, operation = cupy.cuda.device.get_cublas_handle(), getattr(cublas, f"CUBLAS_OP_{transpose}")
        sizes = *c.shape, b.shape[0]
        function(handle, operation, cublas.CUBLAS_OP_N, *sizes, first, *matrix(a), *matrix(b), second, *matrix(c))

    def free_memory(self) -> int:
        return cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()

    def staging(self, array: Array) -> Staging:
        return _PinnedStaging(array, self._side_stream)

    def synchronize(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def _graph(self, steps: Sequence[Step]) -> Step:
        launch_all = in_turn(steps)
        with self._capturing, self._side_stream as stream:  # the default stream cannot be captured
            stream.begin_capture()
            try:
                launch_all()
            finally:
                graph = stream.end_capture()
        # The graph holds bare addresses, so the function that made it is kept, and with it the arrays.
        return Step(lambda keep=launch_all: graph.launch(), capturable=False)  # type: ignore[misc]


class _PinnedStaging(Staging):
    def __init__(self, array: Array, side_stream: Any) -> None:
        self.device = array
        self.host = cupyx.empty_pinned(array.size, array.dtype)
        self._stream = side_stream
        self._written = cupy.cuda.Event(disable_timing=True)

    def begin_download(self) -> None:
        self._written.record()
        self._stream.wait_event(self._written)
        self.device.data.copy_to_host_async(self.host.ctypes.data, self.host.nbytes, self._stream)

    def end_download(self) -> None:
        self._stream.synchronize()

    def upload(self) -> None:
        self.device.data.copy_from_host_async(self.host.ctypes.data, self.host.nbytes, self._stream)
        self._stream.synchronize()


@cache
def _compiled(kernel: Kernel, shared_bytes: int) -> tuple[Any, int]:
    """Return the kernel, and how many of its blocks one multiprocessor holds."""
    function = cupy.RawKernel(cuda_source(kernel), "kernel", options=OPTIONS)
    if shared_bytes > function.max_dynamic_shared_size_bytes:
        function.max_dynamic_shared_size_bytes = shared_bytes
    occupancy = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
    return function, occupancy(function.kernel.ptr, kernel.block, shared_bytes)
