"""The CUDA back end: CuPy arrays, and kernels compiled by NVRTC. All work goes to CuPy's current stream."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import cupy
import numpy as np
from cuda.pathfinder import find_nvidia_header_directory
from cupy.cuda import nvtx
from numpy.typing import NDArray

from psbd.backend.base import Array, Backend, SideStream, Staging
from psbd.backend.codegen.cuda_cache import guard_kernel_cache
from psbd.backend.codegen.cuda_compiler import CudaCompiler, Function
from psbd.backend.codegen.cuda_source import ENTRIES_PER_THREAD
from psbd.backend.codegen.kernel import Cell, Grid, Kernel
from psbd.backend.cuda_memory import GpuMemory
from psbd.backend.cuda_pinned import PinnedStaging, empty_pinned
from psbd.backend.cuda_streams import CudaSideStream, Graphs
from psbd.backend.steps import Phase, Replay, Step
from psbd.utils.dtypes import FLOAT64, DType

MODEST_BLOCKS = 2  # on each multiprocessor, of a kernel that runs beside another


class CudaBackend(Backend):
    name = "cuda"
    xp = cupy
    asynchronous = True

    def __init__(self, gpu: int) -> None:
        """The GPU must be current, now and in every later call. `psbd.entries` sees to that."""
        self.gpu, self._memory = gpu, GpuMemory(cupy)
        properties = cupy.cuda.runtime.getDeviceProperties(gpu)
        self.description = properties["name"].decode()
        self.cache_size = properties["l2CacheSize"]
        self.shared_memory = properties["sharedMemPerBlockOptin"]
        self._multiprocessors = properties["multiProcessorCount"]
        self._most_threads = properties["maxThreadsPerMultiProcessor"] * self._multiprocessors
        self.card = cupy.cuda.Device().pci_bus_id
        self._of_thread = threading.local()
        self._gemms: set[tuple[DType, str]] = set()
        self._side_stream = cupy.cuda.Stream(non_blocking=True, priority=-1)
        # A missing compiler or header shows here, while `auto` can still choose the CPU.
        capability = 10 * properties["major"] + properties["minor"]
        self._compiler = CudaCompiler(guard_kernel_cache(), capability, self._memory.make_room)
        if find_nvidia_header_directory("cudart") is None:
            cupy.arange(2).get()  # CuPy's own kernels need the headers, and it may know of another place
        self._graphs = Graphs(self._compiler.has_dependent_launch)

    def asarray(self, array: Array) -> Array:
        return (
            cupy.asarray(array)
            if array.size or isinstance(array, cupy.ndarray)
            else cupy.empty(array.shape, array.dtype)
        )

    def bind(self, kernel: Kernel, span: Cell, arguments: Sequence[Cell], grid: Grid, partials: int) -> Step:
        function, load_all = self._compiler.start(kernel, grid.shared_bytes), self._compiler.load_all
        load, multiprocessors = self._compiler.load, self._multiprocessors
        threads, block, shared_bytes, persistent, is_modest = grid
        # A kernel that ends in a sum or a scalar step strides over its entries with as many blocks as run at once.
        has_tail = partials or (kernel.body and kernel.epilogue)
        is_bounded = has_tail or persistent
        scratch = cupy.zeros(2 + self._most_threads // block * partials) if has_tail else 0

        def launch() -> None:
            if function.call is None:
                load_all()  # now, since loading waits for the device, on which the next steps may wait for other ranks
                load(function)
            n = span.length
            blocks = -(-n // (ENTRIES_PER_THREAD * block)) if threads is None else -(-threads // block)
            if is_bounded:
                blocks = min(blocks, function.resident * multiprocessors)
            if is_modest:
                blocks = min(blocks, MODEST_BLOCKS * multiprocessors)
            function.call((blocks or 1,), (block,), (n, scratch, *[cell.data for cell in arguments]), shared_bytes)

        return Step(launch, True, Phase.VECTORS, bool(kernel.guard))

    def await_kernels(self) -> None:
        self._compiler.load_all()

    def expect(self, stage: str, dtype: DType, is_kind: bool = False) -> None:
        self._compiler.expected[is_kind] = stage, dtype, self.has_other_ranks

    def load(self, kernel: Kernel, shared_bytes: int) -> Function:
        function = self._compiler.start(kernel, shared_bytes)
        self._compiler.load(function)
        return function

    def launch(self, loaded: Function, n: int, threads: int, arguments: Sequence[Any]) -> None:
        block = loaded.block
        loaded.call((-(-threads // block) or 1,), (block,), (n, 0, *arguments), loaded.shared_bytes)

    def early_grid(self, grid: Grid) -> tuple[Grid, int]:
        # A thread takes up to four rows, to share the cost of its sums, as long as blocks still come in many waves.
        assert grid.threads is not None
        waves = grid.threads // (2048 * self._multiprocessors)
        threads = grid.threads // min(4, max(1, waves // 4))
        return grid._replace(threads=threads), max(1, -(-threads // grid.block)) * grid.block // 32

    def replay(self, steps: Sequence[Step]) -> Replay:
        self.await_kernels()
        self._memory.make_room()
        return self._graphs.replay(steps)

    def annotation(self, name: str) -> AbstractContextManager[None]:
        return _Range(f"psbd: {name}")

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
        if (a.dtype, transpose) not in self._gemms:  # cuBLAS takes memory for its handle, and for each new kernel
            self._gemms.add((a.dtype, transpose))
            self._memory.make_room()
        handle, operation = cupy.cuda.get_cublas_handle(), getattr(cublas, f"CUBLAS_OP_{transpose}")
        sizes = *c.shape, b.shape[0]
        function(handle, operation, cublas.CUBLAS_OP_N, *sizes, first, *matrix(a), *matrix(b), second, *matrix(c))

    def peek(self, array: Array) -> NDArray[np.float64]:
        pinned, address = getattr(self._of_thread, "pinned", (None, 0))
        if pinned is None or pinned.size < array.size:
            pinned = empty_pinned((array.size,), FLOAT64)
            pinned, address = self._of_thread.pinned = pinned, pinned.ctypes.data
        stream = cupy.cuda.get_current_stream()
        array.data.copy_to_host_async(address, array.nbytes, stream)
        stream.synchronize()
        return pinned[: array.size].copy()

    def copy(self, out: Array, source: Array) -> None:
        if out is not source:
            out.data.copy_from_device_async(source.data, out.nbytes)

    def free_memory(self) -> int:
        return self._memory.free()

    def make_room(self, size: int = 0) -> None:
        self._memory.make_room(size)

    def staging(self, array: Array) -> Staging:
        return PinnedStaging(array)

    def side_stream(self) -> SideStream:
        return CudaSideStream(self._side_stream)

    def synchronize(self) -> None:
        cupy.cuda.get_current_stream().synchronize()


class _Range:
    """An NVTX range."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        nvtx.RangePush(self._name)

    def __exit__(self, *error: object) -> None:
        nvtx.RangePop()
