"""What the transport `peer` asks of CUDA: memory that other processes can map, and host memory for kernels."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from psbd.backend import Array, Backend
from psbd.halo.transport import TransportUnavailable

BIND_NONE = "Let each rank see all GPUs of its node: under Slurm, by `--gpu-bind=none` and without `--gpus-per-task`"

_MULTIPROCESSORS, _MPS_ENABLED = 16, 133  # values of cudaDeviceAttr
_PORTABLE_AND_MAPPED = 3  # flags of cudaHostAlloc


class Ipc:
    """CUDA's inter-process calls, for the current GPU. They take and return bare addresses."""

    def __init__(self, backend: Backend) -> None:
        self._runtime = backend.xp.cuda.runtime
        self._device = self._runtime.getDevice()
        self.visible_cards: int = self._runtime.getDeviceCount()
        self.multiprocessors: int = self._runtime.deviceGetAttribute(_MULTIPROCESSORS, self._device)
        self.has_mps = False  # whether this process runs beside the others on its card, and not in turns
        with suppress(self._runtime.CUDARuntimeError):  # older versions of CUDA cannot tell
            self.has_mps = bool(self._runtime.deviceGetAttribute(_MPS_ENABLED, self._device))

    @staticmethod
    def address(array: Array) -> int:
        return array.data.ptr

    def export(self, size: int) -> tuple[int, bytes]:
        """Return zeroed memory, and its handle. A handle covers a whole allocation, so this bypasses CuPy's pool."""
        with self._refusing("CUDA could not export memory ({})"):
            address = self._runtime.malloc(size)
            self._runtime.memset(address, 0, size)
            self._runtime.deviceSynchronize()
            return address, self._runtime.ipcGetMemHandle(address)

    def open(self, handle: bytes) -> int:
        with self._refusing("CUDA could not map another rank's memory ({}). The GPUs need peer access. " + BIND_NONE):
            return self._runtime.ipcOpenMemHandle(handle)

    def host_memory(self, size: int) -> int:
        """Return pinned memory, which has the same address on the GPU."""
        with self._refusing("CUDA could not pin host memory ({})"):
            return self._runtime.hostAlloc(size, _PORTABLE_AND_MAPPED)

    def drain(self) -> None:
        """Wait for all kernels that this process has launched."""
        with suppress(self._runtime.CUDARuntimeError):
            self._runtime.setDevice(self._device)
            self._runtime.deviceSynchronize()

    @contextmanager
    def _refusing(self, reason: str) -> Iterator[None]:
        try:
            yield
        except self._runtime.CUDARuntimeError as error:
            raise TransportUnavailable(reason.format(error)) from error
