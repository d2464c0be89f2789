"""Compiles kernels for the CPU with LLVM, and keeps their object code on disk.

A file's name is a hash of the kernel's IR and of all else that decides its machine code.
"""

import hashlib
import itertools
import linecache
import os
import platform
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from psbd.backend.codegen.cache_folder import CacheFolder
from psbd.backend.codegen.cpu_source import cpu_source
from psbd.backend.codegen.kernel import Kernel, Parameter, module_text
from psbd.backend.codegen.lowering.entry import lowered
from psbd.backend.codegen.trampoline import Trampoline
from psbd.utils import checks
from psbd.utils.folders import usable_cache_location

_LENGTH = Parameter("n", "int64", is_array=False, written=False)
# Ends the IR of a kernel that is one twin or row kernel. Products and vector loops get slower by it.
_PACKS = "\n; vectorise straight code too, such as an unrolled loop over a local array\n"

_lock = threading.RLock()
_serial_numbers = itertools.count()
_unloaded: list["Function"] = []


class Function:
    """A kernel. `call` takes a length and the kernel's arguments, and runs it without the GIL.

    It is compiled at the first call of any kernel that is not loaded yet, or by `load_all`.
    """

    def __init__(self, kernel: Kernel) -> None:
        source, path, namespace = cpu_source(kernel), f"<kernel {next(_serial_numbers)}>", dict[str, Any]()
        linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
        exec(compile(source, path, "exec"), namespace)
        self._parameters = _LENGTH, *kernel.parameters
        self._module = lowered(namespace["kernel"], self._parameters)
        if kernel.call:
            self._module += _PACKS
        self.call: Callable[..., None] = self._first_call

    def load(self, waits: bool = True) -> None:
        """Compile it, or find it compiled. Without `waits`, do nothing if another process is compiling it."""
        with _lock:
            if self._module and (address := _compiler().address(self._module, waits)):
                self.call, self._module = _trampoline().function(address, self._parameters), ""

    def _first_call(self, *arguments: Any) -> None:
        load_all()
        self.load()
        self.call(*arguments)


@cache
def function_of(kernel: Kernel) -> Function:
    function = Function(kernel)
    with _lock:
        _unloaded.append(function)
    return function


def load_all() -> None:
    """Load every kernel that was asked for. A node's ranks each take those that no other has begun, and then wait."""
    with _lock:
        functions, _unloaded[:] = list(_unloaded), []
        for waits in (False, True):
            for function in functions:
                function.load(waits)


class _Compiler:
    """Turns modules that define `@kernel` into machine code in this process."""

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        triple, (name, features) = llvm.get_process_triple(), _processor()
        if platform.machine() == "x86_64":  # with gathers and scatters, a complex SpMV takes twice as long
            features = ",".join(filter(None, [features, "+prefer-no-gather", "+prefer-no-scatter"]))
        self._identity = repr((triple, name, features, llvmlite.__version__, module_text(__name__, ".py")))
        target = llvm.Target.from_triple(triple)
        relocation = {"x86_64": "static", "ppc64le": "pic"}.get(platform.machine(), "default")
        self._machine, owned = (
            target.create_target_machine(name, features, opt=3, reloc=relocation, jit=True) for _ in range(2)
        )
        self._header = f'target triple = "{triple}"\ntarget datalayout = "{self._machine.target_data}"\n'
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(self._header), owned)
        self._folder = CacheFolder(*usable_cache_location("cpu"))
        self._addresses: dict[str, int] = {}

    def address(self, module: str, waits: bool = True) -> int:
        """Return the address of a module's kernel, or 0 in place of waiting for another process."""
        name = "psbd_kernel_" + hashlib.sha256((self._identity + module).encode()).hexdigest()[:32]
        if name not in self._addresses:
            fetch = self._folder.fetch if waits else self._folder.try_fetch
            if (code := fetch(name, lambda: self._object_code(module, name))) is None:
                return 0
            if name.encode() not in code:  # a sound file under another kernel's name
                self._folder.write(name, code := self._object_code(module, name))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self._addresses[name] = self._engine.get_function_address(name)
        return self._addresses[name]

    def _object_code(self, text: str, name: str) -> bytes:
        with llvm.parse_assembly(self._header + text) as module:
            module.verify()
            module.get_function("kernel").name = name
            options = llvm.create_pipeline_tuning_options(speed_level=3)
            options.loop_vectorization, options.slp_vectorization = True, text.endswith(_PACKS)
            passes = llvm.create_pass_builder(self._machine, options)
            passes.getModulePassManager().run(module, passes)
            return self._machine.emit_object(module)


@cache
def _compiler() -> _Compiler:
    return _Compiler()


def _processor() -> tuple[str, str]:
    """Return LLVM's name and features for this processor, or for the family that PSBD_CPU names."""
    if name := os.environ.get("PSBD_CPU"):
        levels = ("x86-64-v2", "x86-64-v3", "x86-64-v4") if platform.machine() == "x86_64" else ()
        return checks.known_name(name, ("generic", *levels), "PSBD_CPU"), ""
    try:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on some platforms
        return llvm.get_host_cpu_name(), ""


@cache
def _trampoline() -> Trampoline:
    return Trampoline(_compiler().address)
