"""The CUDA back end: CuPy arrays, and kernels compiled by NVRTC. All work goes to CuPy's current stream."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import cupy
import cupyx
import numpy as np
from cupy.cuda import nvtx
from numpy.typing import NDArray

from psbd.backend.base import Array, Backend, SideStream, Staging
from psbd.backend.codegen.cuda_cache import guard_kernel_cache
from psbd.backend.codegen.cuda_source import ENTRIES_PER_THREAD, OPTIONS, cuda_source
from psbd.backend.codegen.kernel import Cell, Grid, Kernel
from psbd.backend.cuda_streams import CudaSideStream, Graphs, PinnedStaging
from psbd.backend.steps import Launch, Step

MODEST_BLOCKS = 2  # on each multiprocessor, of a kernel that runs beside another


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
        self.card = cupy.cuda.Device().pci_bus_id
        self._of_thread = threading.local()
        self._graphs = Graphs()
        self._side_stream = cupy.cuda.Stream(non_blocking=True, priority=-1)
        guard_kernel_cache()
        cupy.arange(2).get()  # a missing compiler or header shows here, while `auto` can still choose the CPU

    def asarray(self, array: Array) -> Array:
        return (
            cupy.asarray(array)
            if array.size or isinstance(array, cupy.ndarray)
            else cupy.empty(array.shape, array.dtype)
        )

    def bind(self, kernel: Kernel, span: Cell, arguments: Sequence[Cell], grid: Grid, partials: int) -> Step:
        function, resident = _compiled(kernel, grid.shared_bytes)
        # A kernel that ends in a sum or a scalar step strides over its entries with as many blocks as run at once.
        has_tail = partials or (kernel.body and kernel.epilogue)
        most_blocks = resident * self._multiprocessors if has_tail or grid.persistent else 2**31 - 1
        if grid.is_modest:
            most_blocks = min(most_blocks, MODEST_BLOCKS * self._multiprocessors)
        scratch = cupy.zeros(2 + most_blocks * partials) if has_tail else np.uint64(0)

        def launch() -> None:
            n = span.length
            threads = -(-n // ENTRIES_PER_THREAD) if grid.threads is None else grid.threads
            blocks = max(1, min(-(-threads // grid.block), most_blocks))
            data = [cell.data for cell in arguments]
            function((blocks,), (grid.block,), (n, scratch, *data), shared_mem=grid.shared_bytes)

        return Step(launch, capturable=True)

    def _launch(self, kernel: Kernel, arguments: Sequence[Any], n: int, grid: Grid) -> None:
        """A set-up launches hundreds of small kernels, so this does less than `bind`."""
        blocks = max(1, -(-(n if grid.threads is None else grid.threads) // grid.block))
        function = _compiled(kernel, grid.shared_bytes)[0]
        function((blocks,), (grid.block,), (n, 0, *arguments), shared_mem=grid.shared_bytes)

    def early_grid(self, grid: Grid) -> tuple[Grid, int]:
        # A thread takes up to four rows, to share the cost of its sums, as long as blocks still come in many waves.
        assert grid.threads is not None
        waves = grid.threads // (2048 * self._multiprocessors)
        threads = grid.threads // min(4, max(1, waves // 4))
        return grid._replace(threads=threads), max(1, -(-threads // grid.block)) * grid.block // 32

    def replay(self, steps: Sequence[Step]) -> Launch:
        return self._graphs.replay(steps)

    @contextmanager
    def annotation(self, name: str) -> Iterator[None]:
        nvtx.RangePush(f"psbd: {name}")
        try:
            yield
        finally:
            nvtx.RangePop()

    def stopwatch(self) -> Callable[[], Callable[[], float]]:
        began, ended = cupy.cuda.Event(), cupy.cuda.Event()
        began.record()

        def seconds() -> float:
            ended.synchronize()
            return cupy.cuda.get_elapsed_time(began, ended) / 1e3

        def stop() -> Callable[[], float]:
            ended.record()
            return seconds

        return stop

    def gemm(self, transpose: str, alpha: complex, a: Array, b: Array, beta: complex, c: Array) -> None:
        cublas = cupy.cuda.cublas  # the plain binding, since `cupy.cublas.gemm` would copy an array with a pitch

        def matrix(array: Array) -> tuple[int, int]:
            return array.data.ptr, max(array.strides[1] // array.itemsize, array.shape[0])

        function = getattr(cublas, {"f": "sgemm", "d": "dgemm", "F": "cgemm", "D": "zgemm"}[a.dtype.char])
        factors = np.array([alpha, beta], a.dtype)
        first, second = factors.ctypes.data, factors[1:].ctypes.data
        handle, operation = cupy.cuda.get_cublas_handle(), getattr(cublas, f"CUBLAS_OP_{transpose}")
        sizes = *c.shape, b.shape[0]
        function(handle, operation, cublas.CUBLAS_OP_N, *sizes, first, *matrix(a), *matrix(b), second, *matrix(c))

    def peek(self, array: Array) -> NDArray[np.float64]:
        pinned = getattr(self._of_thread, "pinned", None)
        if pinned is None or pinned.size < array.size:
            pinned = self._of_thread.pinned = cupyx.empty_pinned(array.size)
        stream = cupy.cuda.get_current_stream()
        array.data.copy_to_host_async(pinned.ctypes.data, array.nbytes, stream)
        stream.synchronize()
        return pinned[: array.size]

    def free_memory(self) -> int:
        return cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()

    def staging(self, array: Array) -> Staging:
        return PinnedStaging(array)

    def side_stream(self) -> SideStream:
        return CudaSideStream(self._side_stream)

    def synchronize(self) -> None:
        cupy.cuda.get_current_stream().synchronize()


@cache
def _compiled(kernel: Kernel, shared_bytes: int) -> tuple[Any, int]:
    """Return the kernel, and how many of its blocks one multiprocessor holds."""
    function = cupy.RawKernel(cuda_source(kernel), "kernel", options=OPTIONS)
    if shared_bytes > function.max_dynamic_shared_size_bytes:
        function.max_dynamic_shared_size_bytes = shared_bytes
    occupancy = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
    return function, occupancy(function.kernel.ptr, kernel.block, shared_bytes)
