"""The list of kernels that a first run compiles ahead."""

from importlib.util import find_spec

import numpy as np
import pytest

from psbd.backend.codegen.cuda_source import cuda_source
from psbd.backend.codegen.kernel import Call, Kernel, Parameter, Statement, Twin, kinds_of, whole_kernel
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.usual_kernels import description_of, kernel_of, listed, usual_kernels
from tests import nvrtc

pytestmark = pytest.mark.serial


@RowKernel
def scale(i, values, factor, unused):
    values[i] *= factor


def test_a_line_gives_the_kernel_that_a_launch_needs():
    kinds = kinds_of([np.zeros(1, np.float32), 2.0, None])
    row_kernel, twin = scale.translated(kinds)[0], whole_kernel(Twin("a.b", "c", (4, 8)), kinds, frozenset([0]), 64)
    assert kernel_of(description_of(row_kernel, scale.function)) == row_kernel
    assert kernel_of(description_of(twin, None)) == twin


@pytest.mark.parametrize(
    "line", ["gone scale f", f"{__name__} gone f", f"{__name__} scale f", f"{__name__} scale f f f"]
)
def test_a_line_that_is_out_of_date_is_passed_over(line):
    assert kernel_of(line) is None


def test_a_fused_kernel_comes_back_with_its_name_and_source():
    rows = Call(Twin("psbd.formats.kernels.hdia", "hdia_rows", (1,)), ("a0",), "float64")
    body = (Statement("add", "sum0", "product"),)
    kernel = Kernel((Parameter("a0", "float64", True, False),), "", (), None, rows, (), body, 1, (), label="dot")
    assert cuda_source(kernel_of(description_of(kernel, None))) == cuda_source(kernel)


def test_the_list_is_mostly_up_to_date():
    """If it is not, run scripts/list_usual_kernels.py on a machine with a GPU."""
    lines = sum("d" in stages.get("amg", "") for stages, _ in listed())
    assert len(list(usual_kernels("amg", np.dtype(float)))) > 0.7 * lines > 5


@pytest.mark.skipif(not nvrtc.AVAILABLE, reason="needs the extra `nvrtc`")
def test_the_kernels_that_only_a_gpu_runs_compile():
    """Those that the CPU runs too are compiled beside every test."""
    kernels = {}
    for _, description in listed():
        if (kernel := kernel_of(description)) and kernel.call and not find_spec(kernel.call.twin.module):
            kernels[kernel.call.twin.function] = kernel
    assert {"prefix_sums", "sort_rows", "eliminate"} <= set(kernels)
    for kernel in kernels.values():
        assert nvrtc.cubin(kernel).startswith(b"\x7fELF")


@pytest.mark.skipif(not nvrtc.AVAILABLE, reason="needs the extra `nvrtc`")
def test_the_offline_compiler_rejects_a_broken_kernel():
    def kernel(value):
        return Kernel((), "", (), None, None, (), (), 0, (Statement("let", "a", value),))

    assert nvrtc.cubin(kernel("sqrt(2.0)")).startswith(b"\x7fELF")
    for is_wanted in (True, False):
        with pytest.raises(AssertionError, match="undefined"):
            nvrtc.cubin(kernel("no_such_function(2.0)"), is_wanted)
