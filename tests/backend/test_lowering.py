"""A twin means on the CPU what its Python means, and what cannot be compiled is refused."""

import textwrap
import threading

import numpy as np
import pytest

from psbd.backend.codegen.cpu_compiler import function_of
from psbd.backend.codegen.cpu_source import cpu_source
from psbd.backend.codegen.kernel import Twin, kinds_of, whole_kernel
from psbd.backend.codegen.rowwise import KernelError

pytestmark = pytest.mark.serial

HELPERS = """
import heapq

def unmarked(x):
    return x

@twin
def endless(x):
    return endless(x)

@twin
def first_above(items, bound, otherwise=-1):
    for k in range(len(items)):
        if items[k] > bound:
            return k, items[k]
    return otherwise, 0.5
"""


def compiled(kernel):
    function = function_of(kernel)
    function.load()
    return function.call


def kernel_of(body, *arguments):
    """Return the kernel that runs `body` with the arguments `a`, `b` and `out`, of which it may write the last."""
    text = f"{HELPERS}\n@twin\ndef twin_of_test(a, b, out, n):\n{textwrap.indent(textwrap.dedent(body), '    ')}"
    twin = Twin("psbd.backend.codegen.prelude", "twin_of_test", texts=(text, ""))
    return whole_kernel(twin, kinds_of(arguments), frozenset([2]), 256)


def assert_as_in_python(body, a, b, out, rtol=0):
    kernel, expected, interpreted = kernel_of(body, a, b, out), out.copy(), {}
    exec(cpu_source(kernel), interpreted)
    with np.errstate(all="ignore"):
        interpreted["kernel"](len(a), a, b, expected)
    assert expected.any()
    compiled(kernel)(len(a), a, b, out)
    np.testing.assert_allclose(out, expected, rtol=rtol)


def assert_formulas(formulas, a, b, dtype, rtol=0):
    lines = [f"    out[{len(formulas)} * i + {k}] = {formula}" for k, formula in enumerate(formulas)]
    body = "\n".join(["for i in range(n):", "    x, y = a[i], b[i]", *lines])
    assert_as_in_python(body, a, b, np.zeros(len(formulas) * len(a), dtype), rtol)


def test_integer_arithmetic(rng):
    formulas = """x // y; x % y; x // 8; x % 8; x // -3; divmod(x, 7)[1]; x >> 2; x << 3; ~x; -x; x ** 3; x & y | x ^ 5
        abs(x); min(x, y, 3); max(x, y); x and y; x or y; not x; -5 < x <= y; np.int8(x * 77); np.uint8(x * 77)
        int(x / y); (x > 0) & (y > 0); (4, 5, 6)[x % 3]; (x, 1) < (y, 0); select(x, y, 9); math.floor(x / 3)"""
    a, b = rng.integers(-20, 20, 200), rng.integers(1, 9, 200) * rng.choice([-1, 1], 200)
    assert_formulas([part for line in formulas.splitlines() for part in line.split(";")], a, b, np.int64)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_real_arithmetic_keeps_its_precision(dtype, rng):
    a, b = rng.normal(size=(2, 100)).astype(dtype)
    a[:3] = np.nan, np.inf, 0
    exact = "x * y + x", "x / y", "-x", "np.sqrt(abs(x))", "min(x, y)", "max(y, x)", "x != x", "np.isfinite(x)"
    assert_formulas([*exact, "np.isinf(x)", "np.copysign(y, x)", "type(x)(0.1) * y", "np.float64(x) * y"], a, b, float)
    rounded = "x // y", "x % y", "np.hypot(x, y)", "np.exp(x)", "np.log(abs(y))", "abs(y) ** x"
    assert_formulas(rounded, a[3:], b[3:], float, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("dtype", "scale"), [(np.complex64, 1e25), (np.complex128, 1e200)])
def test_complex_arithmetic_does_not_overflow_in_between(dtype, scale, rng):
    a, b = (rng.normal(size=(2, 50)) + 1j * rng.normal(size=(2, 50))).astype(dtype)
    formulas = "x * y", "x.real * y", "x - y.imag", "x / y", "2 / y", "y / x.real", "divide(x, y)", "abs(y)", "x == x"
    b *= dtype(scale)
    assert_formulas([*formulas, "x != y", "-x.conjugate()"], a, b, complex, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_narrow_entries_are_read_and_stored_with_their_sign(dtype, rng):
    values = rng.integers(-(2**40), 2**40, 50) * rng.integers(0, 2, 50)
    copy = "for i in range(n): out[i] = a[i]"
    narrow, wide = np.empty(50, dtype), np.empty(50, np.int64)
    for source, target in ((values, narrow), (narrow, wide)):
        compiled(kernel_of(copy, source, None, target))(50, source, target)
    np.testing.assert_array_equal(wide, values.astype(dtype))


PROGRAMS = {
    "types that widen round by round": """
        x = y = z = 0
        for i in range(n):
            out[i] = z
            z, y, x = y, x, x + a[i]
    """,
    "loops that are left early": """
        for i in range(n - 1, -1, -b):
            k = 0
            while True:
                k += 1
                if k % 2:
                    continue
                if k > i:
                    found = k
                    break
            place, item = first_above(a[i:], a[i])
            out[i] = found + place * item + first_above(a, 99.0, otherwise=7)[0]
    """,
    "arrays that trade places": """
        old, new = np.full(n, 1.5), np.zeros(n, a.dtype)
        for _ in (0, 1, 2):
            for i in range(n):
                pair = np.zeros(2)
                pair[i % 2] += old[i - 1 if i else 0]
                new[i] = pair[0] - pair[-1] + a[i]
            old, new = new, old
        for i in range(n):
            out[i] = old[i]
    """,
    "slices": """
        out[b:-2:3] = 7
        for start in range(n + 2):
            for part in (a[start::b], a[start:5], a[:start][1::2], a[-99:-3], a[n + 5 :]):
                for item in part:
                    out[start % n] += item * part.size
    """,
    "branches that are never compiled": """
        if b is None or isinstance(a, tuple) or CHUNK < 0:
            print(a.nothing)
        out[-1] = b
    """,
    "lists and heaps": """
        heap, stack = [(0.0, 0)][:0], [0][:0]
        for i in range(n):
            for turn in range(9):
                heapq.heappush(heap, (np.floor(a[i] * turn), -i))
        while heap:
            size, i = heapq.heappop(heap)
            stack.append(i)
        stack[0] += stack[-1]
        for i in stack:
            out[0] += i
        while stack:
            out[len(stack) % n] = 3 * out[len(stack) % n] + stack[-1]
            stack.pop()
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name, rng):
    assert_as_in_python(PROGRAMS[name], rng.normal(size=20), 2, np.zeros(20))


@pytest.mark.parametrize("number", [True, np.True_, -3, np.int32(-3), 0.1, np.float32(0.1), 1 - 2j, np.complex64(0.1j)])
def test_numbers_arrive_with_their_types(number):
    assert_as_in_python("out[0] = b * b", np.zeros(1), number, np.zeros(1, complex))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a[0] = 1", "not among those that the launch says are written"),
        ("out[0] = 1j", "a complex number does not fit float64"),
        ("out[0.5] = 1", "an integer is needed, not a number of type float64"),
        ("out[0] = a + 1", "a number is needed, not an array of float64"),
        ("out[0] = a[0] & 1", "a bitwise operator takes integers"),
        ("out[0] = a.sum()", "an array of float64 has no `sum`"),
        ("out[0] = np.sort(a)", "cannot call `sort`"),
        ("out[0] = unmarked(1)", "mark it with `@twin`"),
        ("out[0] = first_above(a)", "`first_above` cannot take these arguments"),
        ("out[0] = abs(1, 2)", "`abs` cannot take these arguments"),
        ("out[0] = missing", "`missing` is not defined"),
        ("out[0] = 1 << 70", "does not fit in 64 bits"),
        ("out[0] = (1, 2)[2]", "a tuple of 2 has no item 2"),
        ("out[0] = np.uint64(n)", "`uint64` is not a type that a kernel can use"),
        ("x = a if n else 0", "no one type holds the results"),
        ("x = [k for k in a]", "cannot be compiled"),
        ("x = a[::-1]", "must be positive"),
        ("raise ValueError", "cannot be compiled"),
        ("for i in range(n): x = np.empty(n)", "needs a constant size"),
        ("if n: x = 1\nout[0] = x", "`x` may have no value"),
        ("old = out\nfor i in range(n): new = np.zeros(2); new[0] = old[0]; old = new", "`old` may have no value"),
    ],
)
def test_mistakes_are_refused_with_their_line(body, message):
    with pytest.raises(KernelError, match=message) as caught:
        compiled(kernel_of(body, np.zeros(1), None, np.zeros(1)))
    assert caught.value.text.strip() == body.splitlines()[-1]


def test_recursion_is_refused():
    with pytest.raises(KernelError, match="`endless` is called recursively"):
        compiled(kernel_of("endless(1)", 0, 0, np.zeros(1)))


def test_a_launch_refuses_arguments_that_it_was_not_compiled_for():
    good, frozen = np.ones(4), np.broadcast_to(np.ones(4), 4)
    launch = compiled(kernel_of("out[0] = a[0] + b", good, 1, good))
    unaligned = np.zeros(33, np.uint8)[1:].view(float)
    others = (good.astype(dtype) for dtype in ("float32", "int64", ">f8"))
    for bad in (*others, good[::2], good.reshape(2, 2), unaligned, frozen, [1.0], None):
        with pytest.raises(TypeError, match=r"argument 3 of the kernel must be a contiguous.*'f8'"):
            launch(1, good, 1, bad)
    with pytest.raises(TypeError, match="takes 4 arguments, not 3"):
        launch(1, good, 1)
    with pytest.raises(TypeError, match="integer"):
        launch(1, good, 0.5, good)
    with pytest.raises(OverflowError):
        launch(1, good, 2**70, good)
    launch(1, frozen, 2, good)
    assert good[0] == 3


def test_a_lack_of_memory_is_raised():
    out = np.zeros(1)
    launch = compiled(kernel_of("x = np.zeros(n); x[a] = 1; out[0] = x[b]", 0, 0, out))
    with pytest.raises(MemoryError):
        launch(2**58, 0, 0, out)


def test_other_threads_run_beside_a_kernel():
    """The kernel counts down until this thread sets the count, which would never happen if it held the GIL."""
    count = np.array([2**33, 0])
    launch = compiled(kernel_of("while out[a] > 0 and out[b] == 0: out[a] -= 1", 0, 1, count))
    worker = threading.Thread(target=launch, args=(1, 0, 1, count))
    worker.start()
    while count[0] == 2**33:
        pass
    count[1] = 1
    worker.join()
    assert count[0] > 0
