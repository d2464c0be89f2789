"""The kernel language means what Python means, on every device."""

import inspect
import itertools
import math
import re
import runpy
from math import sqrt

import numpy as np
import pytest

from psbd.backend.codegen.rowwise import KernelError, RowKernel
from psbd.backend.codegen.teams import (
    atomic_add,
    atomic_compare_and_swap,
    atomic_max,
    atomic_min,
    local_array,
    raise_to,
    share,
    team_max,
    team_sum,
    zero,
)
from tests.support import ROOT, host

pytestmark = pytest.mark.serial

SLOTS = 3


def launched(ctx, function, rows, *arguments, lanes=1):
    """Return the arguments as the kernel leaves them."""
    copies = [ctx.backend.xp.array(item) if isinstance(item, np.ndarray) else item for item in arguments]
    RowKernel(function)(ctx.backend, rows, lanes, *copies)
    return [host(item) for item in copies]


def assert_as_in_python(ctx, function, rows, *arguments, lanes=1, rtol=0):
    expected = [item.copy() if isinstance(item, np.ndarray) else item for item in arguments]
    for row in range(rows):
        function(row, *expected)
    assert any(not np.array_equal(*pair) for pair in zip(arguments, expected, strict=True))
    for found, wanted in zip(launched(ctx, function, rows, *arguments, lanes=lanes), expected, strict=True):
        if rtol:
            np.testing.assert_allclose(found, wanted, rtol=rtol)
        else:
            np.testing.assert_array_equal(found, wanted)


def all_pairs(left, right, dtype):
    return np.array(list(itertools.product(left, right)), dtype).T.copy()


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        (np.int32, [1, 2, 7, 12, 2**31 - 1]),
        (np.int64, [1, 7, 2**31, 2**32 - 1, 2**32, 2**45 + 3]),
        (float, [0.1, 1, 7.5]),
    ],
)
def test_division_rounds_down_for_every_sign(ctx, kind, sizes):
    def divide(i, a, b, quotients, remainders, ratios):
        quotients[i], remainders[i], ratios[i] = a[i] // b[i], a[i] % b[i], a[i] / b[i]

    signed = [*sizes, *(-size for size in sizes)]
    a, b = all_pairs([0, *signed], signed, kind)
    assert_as_in_python(ctx, divide, a.size, a, b, np.zeros_like(a), np.zeros_like(a), np.zeros(a.size))


def test_division_by_constants(ctx):
    def divide(i, out):
        n = i - 40
        out[8 * i], out[8 * i + 1], out[8 * i + 2], out[8 * i + 3] = n // 8, n % 8, n // SLOTS, n % SLOTS
        out[8 * i + 4], out[8 * i + 5], out[8 * i + 6], out[8 * i + 7] = n // -4, n % -4, n / 2, n // 1 + n % 1

    assert_as_in_python(ctx, divide, 80, np.zeros(640))


def test_mixed_arithmetic(ctx, dtype, rng):
    def mix(i, a, factor, out):
        value = a[i] + zero(a)
        out[4 * i] = (1 - value) / (value + 2) + i * value.conjugate() / 4
        out[4 * i + 1] = factor / value - value.imag + -value.real * 2j
        out[4 * i + 2] = sqrt(abs(value)) + max(i, 2.5, value.real) + math.sqrt(i) + (value if i % 2 else 1)
        out[4 * i + 3] = int(-3.7 * i) + float(abs(3 - i)) + (i > 2) + (i > 3) + min(math.inf, ~i)

    a = (rng.integers(1, 9, 8) + (1j * rng.integers(-9, 9, 8) if dtype.kind == "c" else 0)).astype(dtype)
    assert_as_in_python(ctx, mix, 8, a, 1.5 - 2j, np.zeros(32, complex), rtol=1000 * np.finfo(dtype).eps)


def test_entries_are_widened_as_they_are_read(ctx):
    def square(i, small, single, number, out):
        out[0], out[1], out[2] = small[0] * small[0] - 2 * small[1], single[0] * single[0], number * number

    arguments = np.array([200, 255], np.uint8), np.array([2.0**100], np.float32), np.int32(2**20), np.zeros(3)
    assert launched(ctx, square, 1, *arguments)[-1].tolist() == [39490, 2.0**200, 2.0**40]


@pytest.mark.parametrize("lanes", [1, 4, 32])
def test_ranges_with_steps(ctx, lanes):
    def walk(i, begins, ends, steps, out):
        order, shared = 0, 0
        for k in range(begins[i], ends[i], steps[i]):
            order = (3 * order + k) % 1009
        for k in range(ends[i], begins[i], -2):
            order = (3 * order + k) % 1009
        for k in range(ends[i]):
            order += k
        for k in share(begins[i], ends[i], steps[i]):
            shared += k * k + 1
        out[2 * i], out[2 * i + 1] = order, team_sum(shared)

    bounds = np.array(list(itertools.product([-9, 0, 50], [-9, 4, 70], [-3, -1, 1, 5]))).T.copy()
    assert_as_in_python(ctx, walk, 36, *bounds, np.zeros(72, int), lanes=lanes)


def test_break_continue_and_return(ctx):
    def search(i, out):
        if i % 5 == 4:
            return
        total = 0
        for k in range(20):
            if k % 3 == 0:
                continue
            j = 0
            while True:
                j += 1
                if j * j > k:
                    root = j
                    break
            total += root
            if k >= i:
                break
        out[i] = total

    assert_as_in_python(ctx, search, 25, np.zeros(25, int))


def test_names_behave_as_in_python(ctx):
    def shuffle(i, new, store, out):
        if i % 2:  # noqa: SIM108
            double = i
        else:
            double = -i
        new += i
        new, double = double, new
        for index in range(3):
            index *= 10
            out[i] += index
        team = i > 1 and not store
        out[i] += 100 * new + 1000 * double + team
        i = 0

    assert_as_in_python(ctx, shuffle, 6, 7, False, np.ones(6, int))


def first_at_least(values, begin, end, wanted):
    for k in range(begin, end):
        if values[k] >= wanted:
            return k
    return -1


def twice(value):
    return 2 * value


def put(array, place, value):
    if place < 0:
        return
    array[place] = twice(value)


def largest(values, begin, end):
    most = -math.inf
    for k in share(begin, end):
        most = max(most, values[k])
    return team_max(most)


@pytest.mark.parametrize("lanes", [1, 8])
def test_helpers_take_numbers_and_arrays_of_any_type(ctx, rng, lanes):
    def use(i, values, places, out):
        put(places, i, first_at_least(values, 10 * i, 10 * i + 10, 0.9))
        put(out, i, largest(values, 10 * i, 10 * i + 10))
        put(out, -1, twice(i))

    assert_as_in_python(ctx, use, 40, rng.random(400), np.zeros(40, np.int32), np.zeros(40), lanes=lanes)


def median(values, first):
    window = local_array(SLOTS, zero(values))
    for k in range(SLOTS):
        j = k
        while j > 0 and window[j - 1] > values[first + k]:
            window[j] = window[j - 1]
            j -= 1
        window[j] = values[first + k]
    return window[SLOTS // 2]


def test_local_arrays_start_afresh_in_each_row_and_call(ctx, rng):
    def count(i, values, out):
        counts = local_array(2 * SLOTS, 1)
        sums = local_array(2, 0.5j)
        for k in range(i):
            counts[k % 6] += k
            sums[k % 2] += median(values, k) - median(values, k + 1)
        put(counts, 0, 4)
        out[i] = sums[0] + 2 * sums[1] + counts[i % 6] + median(counts, 1)

    assert_as_in_python(ctx, count, 30, rng.integers(-50, 50, 40) / 4, np.zeros(30, complex))


@pytest.mark.parametrize(("kind", "scale"), [(np.int32, 1), (np.int64, 2**33)])
def test_atomics_lose_no_update(ctx, rng, kind, scale):
    def tally(i, bins, values, sums, least, most):
        for k in share(50 * i, 50 * i + 50):
            atomic_add(sums, bins[k], values[k])
            atomic_min(least, bins[k], values[k])
            atomic_max(most, bins[k], values[k])

    bins, values = rng.integers(0, 7, 20_000), scale * rng.integers(-10_000, 10_000, 20_000)
    assert_as_in_python(ctx, tally, 400, bins, values, *np.zeros((3, 7), kind), lanes=8)


@pytest.mark.parametrize("lanes", [1, 8])
def test_maxima_are_taken_over_all_rows(ctx, rng, lanes):
    def note(i, bins, values, maxima):
        raise_to(maxima, bins[i], values[i])

    bins, values = rng.integers(0, 4, 9000), rng.standard_normal(9000) * 10.0 ** rng.integers(-300, 300, 9000)
    values[bins == 2], values[np.flatnonzero(bins == 3)[7]] = -1.0, np.nan
    *_, maxima = launched(ctx, note, 9000, bins, values, np.zeros(4), lanes=lanes)
    assert maxima.tolist() == [values[bins == 0].max(), values[bins == 1].max(), 0, math.inf]


def take_ticket(counter):
    return atomic_add(counter, 0, 1)


@pytest.mark.parametrize("kind", [np.int32, np.int64])
def test_an_atomic_outside_a_share_acts_once_and_returns_the_earlier_value(ctx, kind):
    def claim(i, counter, queue, owners, has_won):
        queue[take_ticket(counter)] += i
        has_won[i] = atomic_compare_and_swap(owners, i % 10, -1, i) == -1

    arguments = np.zeros(1, kind), np.zeros(4000, int), np.full(10, -1, kind), np.zeros(1000, bool)
    counter, queue, owners, has_won = launched(ctx, claim, 1000, *arguments, lanes=4)
    assert (counter[0], sorted(queue[:1000])) == (1000, list(range(1000)))
    assert (owners % 10).tolist() == list(range(10))
    assert np.flatnonzero(has_won).tolist() == sorted(owners)


def changes_type(i, a, z):
    total = 0
    total += a[i]  # `total` changes its type from int to float


def becomes_complex(i, a, z):
    total = 0.0
    for k in range(i):
        total = total + z[k]  # `total` changes its type from float to complex


def may_be_unset(i, a, z):
    if i:
        value = 1.0
    a[i] = value  # `value` may have no value yet


def has_a_list(i, a, z):
    a[i] = sum([1, 2])  # `sum([1, 2])` is not part of the kernel language


def has_an_assertion(i, a, z):
    assert i  # `assert i` is not part of the kernel language


def has_a_real_index(i, a, z):
    a[i / 2] = 0  # `i / 2` must be an integer, but its type is float


def drops_an_imaginary_part(i, a, z):
    a[i] = z[i]  # cannot hold a complex number


def orders_complex_numbers(i, a, z):
    a[i] = z[i] < 1  # is not part of the kernel language for complex and int


def chooses_by_or(i, a, z):
    a[i] = i or 2  # join only truth values


def adds_reals_atomically(i, a, z):
    atomic_add(a, 0, 1)  # needs a kernel's array of int32 or int64


def has_an_array_of_any_size(i, a, z):
    _window = local_array(i, 0)  # must be a constant


def leaves_a_share(i, a, z):
    for _k in share(i):
        break  # cannot leave a `share`


def sums_inside_a_share(i, a, z):
    for k in share(i):
        a[k] = largest(a, 0, k)  # needs the whole team


def returns_from_a_loop(i, a, z):
    while i:
        return  # not from inside a loop


def recurses(i, a, z):
    recurses(i, a, z)  # is called recursively


def lacks_an_argument(i, a, z):
    put(a, i)  # `put` takes 3 arguments, not 2


@pytest.mark.parametrize(
    "function",
    [
        changes_type,
        becomes_complex,
        may_be_unset,
        has_a_list,
        has_an_assertion,
        has_a_real_index,
        drops_an_imaginary_part,
        orders_complex_numbers,
        chooses_by_or,
        adds_reals_atomically,
        has_an_array_of_any_size,
        leaves_a_share,
        sums_inside_a_share,
        returns_from_a_loop,
        recurses,
        lacks_an_argument,
    ],
)
def test_a_mistake_is_refused_with_its_line(ctx, function):
    """Each function's last line is wrong, and its comment has the message."""
    lines, first = inspect.getsourcelines(function)
    with pytest.raises(KernelError, match=re.escape(lines[-1].partition("  # ")[2].strip())) as caught:
        launched(ctx, function, 1, np.zeros(1), np.zeros(1, complex))
    assert f"test_row_kernels.py, line {first + len(lines) - 1}" in str(caught.value)


def test_a_helper_has_one_type_of_result(ctx):
    def sign(value):
        if value < 0:
            return -1
        return 1.0

    def positive_part(value):
        if value > 0:
            return value

    for helper, message in [(sign, "from int to float"), (positive_part, "can end without returning a value")]:

        def call(i, a):
            a[i] = helper(a[i])  # noqa: B023

        with pytest.raises(KernelError, match=f"in `{helper.__name__}`.*{message}"):
            launched(ctx, call, 1, np.zeros(1))


def test_wrong_arguments_and_missing_sources_are_refused(ctx):
    with pytest.raises(TypeError, match="takes 2 arguments after the row, not 1"):
        launched(ctx, changes_type, 1, np.zeros(1))
    with pytest.raises(TypeError, match="`a` of `changes_type` is float16"):
        launched(ctx, changes_type, 1, np.zeros(1, np.float16), np.zeros(1))
    names = {}
    exec("def unread(i): pass", names)
    with pytest.raises(KernelError, match="define it in a file"):
        launched(ctx, names["unread"], 1)


def test_the_manuals_row_kernel_runs_from_a_file(tmp_path):
    (code,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / "kernels.md").read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / "example.py").write_text(code)
    assert runpy.run_path(str(tmp_path / "example.py"))["counts"].tolist() == [2, 998]
