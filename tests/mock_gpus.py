"""A node with several GPUs, for machines with fewer. `install` is for a process of its own."""

import sys
import threading
from types import SimpleNamespace

from psbd.backend.cpu import CpuBackend


class MockCuda:
    """`cupy.cuda`, as far as the current device goes. As since CUDA 12, selecting a GPU makes a context on it."""

    def __init__(self, count):
        self.contexts, self._thread = set(), threading.local()
        self.runtime = SimpleNamespace(getDeviceCount=lambda: count, getDevice=self.current, setDevice=self.select)
        self.driver = SimpleNamespace(ctxGetCurrent=lambda: int(hasattr(self._thread, "gpu")))

    def current(self):
        return getattr(self._thread, "gpu", 0)

    def select(self, gpu):
        self._thread.gpu = gpu
        self.contexts.add(gpu)


def install(count):
    """Have each GPU be a CPU back end that fails if it is used while another GPU is current."""
    cuda = MockCuda(count)

    class MockBackend(CpuBackend):
        def __init__(self, gpu):
            super().__init__()
            self.gpu, self.card = gpu, f"card {gpu}"
            self.check()

        def check(self):
            assert cuda.current() == self.gpu, f"GPU {self.gpu} is used while GPU {cuda.current()} is current"
            cuda.select(self.gpu)

        def __getattribute__(self, name):
            if name in ("xp", "asarray", "launch", "replay", "peek", "copy", "synchronize", "free_memory", "phase"):
                self.check()
            return super().__getattribute__(name)

        def bind(self, *arguments):
            step = super().bind(*arguments)
            return step._replace(run=lambda: (self.check(), step.run())[1])

    sys.modules["cupy"] = SimpleNamespace(cuda=cuda)
    sys.modules["psbd.backend.cuda"] = SimpleNamespace(CudaBackend=MockBackend)
    return cuda
