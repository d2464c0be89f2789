"""Compiles CUDA kernels without a GPU."""

import importlib.util
from functools import cache

from mpi4py import MPI

from psbd.backend.cpu import CpuBackend
from psbd.backend.cuda_source import OPTIONS, cuda_source

AVAILABLE = all(importlib.util.find_spec(name) for name in ("cuda", "nvidia"))


@cache
def cubin(kernel):
    """Return the kernel's machine code for Hopper."""
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(cuda_source(kernel).encode(), b"kernel.cu", 0, [], [])
    options = [option.encode() for option in (*OPTIONS, "--gpu-architecture=sm_90", "--disable-warnings")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    code = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, code)
    nvrtc.nvrtcDestroyProgram(program)
    return bytes(code)


def shadow_cpu_backend(patch):
    """Make the CPU back end also compile the CUDA form of each kernel. One rank is enough: they share their kernels."""
    bind = CpuBackend.bind

    def bind_both(self, kernel, *arguments):
        if MPI.COMM_WORLD.rank == 0:
            cubin(kernel)
        return bind(self, kernel, *arguments)

    patch.setattr(CpuBackend, "bind", bind_both)
