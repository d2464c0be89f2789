"""Compiles CUDA kernels without a GPU."""

import hashlib
import importlib.util
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

from psbd.backend.codegen.cuda_source import OPTIONS, cuda_source
from psbd.backend.cpu import CpuBackend

AVAILABLE = all(importlib.util.find_spec(name) for name in ("nvidia", "cuda", "cuda.bindings"))


def cubin(kernel, is_wanted=True):
    """Return the kernel's machine code for Hopper. If that is not wanted, only check the C++, which is quicker."""
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(cuda_source(kernel).encode(), b"kernel.cu", 0, [], [])
    options = [option.encode() for option in (*OPTIONS, "--gpu-architecture=sm_90", "--disable-warnings")]
    options += [] if is_wanted else [b"--fdevice-syntax-only"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, f"{log.decode()}\n{kernel}"
    code = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    if is_wanted:
        nvrtc.nvrtcGetCUBIN(program, code)
    nvrtc.nvrtcDestroyProgram(program)
    return bytes(code)


@contextmanager
def shadowing_the_cpu(passed):
    """Compile, on a second thread, the CUDA form of each kernel that the CPU runs. Faults are raised at the end.

    Machine code is made for the first kernel with each hand-written function, type and number of sums.
    The folder `passed` remembers the sources that have compiled, for later runs.
    """
    bind, compilations, kinds = CpuBackend.bind, {}, set()

    def check(kernel):
        mark = passed / hashlib.sha256(cuda_source(kernel).encode()).hexdigest()
        if not mark.exists():
            call = kernel.call or kernel.rows
            kind = call and (call.twin, call.dtype or kernel.parameters), kernel.sums
            cubin(kernel, is_wanted=kind not in kinds)
            kinds.add(kind)
            mark.touch()

    def bind_both(self, kernel, *arguments):
        runs_on_the_host = kernel.call and kernel.call.twin.module.endswith(".host")
        if kernel not in compilations and not runs_on_the_host:
            compilations[kernel] = pool.submit(check, kernel)
        return bind(self, kernel, *arguments)

    with ThreadPoolExecutor(1) as pool, mock.patch.object(CpuBackend, "bind", bind_both):
        yield
    for compilation in compilations.values():
        compilation.result()
