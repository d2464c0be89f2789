"""The kernels that assemble the fronts of a batch, eliminate a panel's diagonal blocks, and store the factors."""

from enum import IntEnum

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_min, raise_to, share, team_max, team_wait, zero
from psbd.factorization.direct.layout import FIELDS, FIRST, PIVOTS, SIZE, SLOT, STORE, WIDTH, WORK
from psbd.factorization.row_factors import size_of


class Form(IntEnum):
    """A symmetric or Hermitian matrix has only its lower triangle assembled, and one factor stored."""

    GENERAL = 0
    SYMMETRIC = 1
    HERMITIAN = 2


_HERMITIAN = int(Form.HERMITIAN)
INVERSE_OF_LEAST, GROWTH = range(2)  # places among the maxima: of the pivots, and of the factors' entries
_LARGE_MULTIPLIER = 1e3
_DIAGONAL = 0.4  # of the largest entry in its row. A symmetric form takes a diagonal entry from this size on


def panel_start(fronts: Array, at: int, first: int) -> int:
    """For row kernels: return where a factor has the panel that starts at a front's pivot `first`."""
    return fronts[at + STORE] + first * fronts[at + SIZE] - (first * (first - fronts[at + WIDTH]) >> 1)


@RowKernel
def extend_add(
    number: int,
    first_slot: int,
    fronts: Array,
    front_of: Array,
    source_offsets: Array,
    sources: Array,
    in_parent: Array,
    form: int,
    work: Array,
) -> None:
    """Start a row as the sum of the rows that the children's Schur complements have for it."""
    slot = first_slot + number
    at = FIELDS * front_of[slot]
    i, size = slot - fronts[at + SLOT], fronts[at + SIZE]
    row = fronts[at + WORK] + i * size
    for j in share(i + 1 if form else size):
        work[row + j] = 0.0
    for k in range(source_offsets[slot], source_offsets[slot + 1]):
        team_wait()
        at = FIELDS * front_of[sources[k]]
        first, size = fronts[at + SLOT], fronts[at + SIZE]
        i = sources[k] - first
        source = fronts[at + WORK] + i * size
        for j in share(fronts[at + PIVOTS], i + 1 if form else size):
            work[row + in_parent[first + j]] += work[source + j]


@RowKernel
def add_entries(number: int, first: int, sources: Array, places: Array, values: Array, work: Array) -> None:
    work[places[first + number]] += values[sources[first + number]]


@RowKernel
def eliminate_block(
    number: int,
    first_front: int,
    panel: int,
    fronts: Array,
    form: int,
    tiny: float,
    replacement: float,
    null: float,
    work: Array,
    lower: Array,
    upper: Array,
    inverse_pivots: Array,
    origins: Array,
    maxima: Array,
) -> None:
    """Find X and Y for which X F Yᵀ is diagonal, where F is a panel's diagonal block. They are its factors' inverses.

    X and Y go into the factors, and X and D⁻¹ Y behind the front. Rook pivoting keeps their entries small. A pivot
    below `tiny` gets the `replacement`. In a root's last panel, one below `null` shows a null space, and becomes 1.
    """
    at = FIELDS * (first_front + number)
    size, first = fronts[at + SIZE], panel * fronts[at + WIDTH]
    count = min(fronts[at + WIDTH], fronts[at + PIVOTS] - first)
    if count <= 0:
        return
    F, X = fronts[at + WORK] + first * size + first, fronts[at + WORK] + size * size
    Y, stored = X + count * count, panel_start(fronts, at, first)
    base = fronts[at + FIRST] + first
    for j in share(2 * base, 2 * (base + count)):
        origins[j] = j >> 1
    for i in range(count):
        for j in share(count):
            work[X + i * count + j], work[Y + i * count + j] = float(i == j), float(i == j)
            if form and j > i:
                work[F + i * size + j] = _mirrored(work[F + j * size + i], form)
    team_wait()

    for t in range(count):
        if form:
            _choose_symmetrically(work, F, size, X, origins, 2 * base, t, count, form)
        else:
            _choose(work, F, size, X, Y, origins, 2 * base, t, count)
        pivot = work[F + t * size + t]
        pivot = (pivot + _mirrored(pivot, form)) * 0.5
        raise_to(maxima, INVERSE_OF_LEAST, 1.0 / max(size_of(pivot), 1e-300))
        if size_of(pivot) < (null if first + count == size else tiny):
            pivot = zero(work) + (1.0 if first + count == size else replacement)
        inverse = 1.0 / pivot
        for i in range(t + 1, count):
            factor = -work[F + i * size + t] * inverse
            _add(work, F + i * size + t + 1, F + t * size + t + 1, 1, count - t - 1, factor)
            _add(work, X + i * count, X + t * count, 1, count, factor)
            if not form:
                _add(work, Y + i * count, Y + t * count, 1, count, -work[F + t * size + i] * inverse)
        inverse_pivots[base + t] = inverse
        for j in share(t * count, t * count + count):
            lower[stored + j] = work[X + j]
            if not form:
                upper[stored + j] = work[Y + j]
            work[Y + j] = inverse * (_mirrored(work[X + j], form) if form else work[Y + j])
        team_wait()


@RowKernel
def store_row(
    number: int,
    first_slot: int,
    fronts: Array,
    front_of: Array,
    indices: Array,
    form: int,
    work: Array,
    inverse_pivots: Array,
    lower: Array,
    upper: Array,
    needs: Array,
    maxima: Array,
) -> None:
    """Copy a row of L, and the same column of U, from the panels before its own. `needs` are those of `Failures`."""
    slot = first_slot + number
    at = FIELDS * front_of[slot]
    i, size, width, base = slot - fronts[at + SLOT], fronts[at + SIZE], fronts[at + WIDTH], fronts[at + FIRST]
    pivots, F = fronts[at + PIVOTS], fronts[at + WORK]
    for first in range(0, pivots if i >= pivots else i & -width, width):
        count = min(width, pivots - first)
        stored = panel_start(fronts, at, first) + (i - first) * count - first
        for t in share(first, first + count):
            lower[stored + t] = work[F + i * size + t]
            largest = size_of(lower[stored + t])
            if not form:
                upper[stored + t] = work[F + t * size + i] * inverse_pivots[base + t]
                largest = max(largest, size_of(upper[stored + t]))
            if largest > _LARGE_MULTIPLIER:
                atomic_min(needs, base + t, indices[slot])
                raise_to(maxima, GROWTH, largest)


def _mirrored(value: complex, form: int) -> complex:
    return value.conjugate() if form == _HERMITIAN else value


def _add(work: Array, target: int, source: int, step: int, count: int, factor: complex) -> None:
    if size_of(factor) > 0.0:
        for j in share(count):
            work[target + j * step] += factor * work[source + j * step]


def _swap(work: Array, one: int, other: int, step: int, count: int) -> None:
    team_wait()
    for j in share(count):
        work[one + j * step], work[other + j * step] = work[other + j * step], work[one + j * step]
    team_wait()


def _largest(work: Array, start: int, step: int, begin: int, end: int) -> int:
    """Return the first j from `begin` to `end` with the largest entry at `start + j * step`."""
    best, place = -1.0, begin
    for j in share(begin, end):
        size = size_of(work[start + j * step])
        if size > best:
            best, place = size, j
    most = team_max(best)
    return -team_max(-place if best == most else -end)


def _choose(work: Array, F: int, size: int, X: int, Y: int, origins: Array, at: int, t: int, count: int) -> None:
    """Bring an entry to (t, t) that is the largest of its column, and at least half the largest of its row."""
    row, column = t, t
    for _move in range(count):
        row = _largest(work, F + column, size, t, count)
        rival = _largest(work, F + row * size, 1, t, count)
        if not size_of(work[F + row * size + rival]) > 2.0 * size_of(work[F + row * size + column]):
            break
        column = rival
    if row != t:
        _swap(work, F + t * size, F + row * size, 1, count)
        _swap(work, X + t * count, X + row * count, 1, count)
        _swap(origins, at + 2 * t, at + 2 * row, 1, 1)
    if column != t:
        _swap(work, F + t, F + column, size, count)
        _swap(work, Y + t * count, Y + column * count, 1, count)
        _swap(origins, at + 2 * t + 1, at + 2 * column + 1, 1, 1)


def _choose_symmetrically(
    work: Array, F: int, size: int, X: int, origins: Array, at: int, t: int, count: int, form: int
) -> None:
    """`_choose` by the same steps on rows and columns.

    Where only an entry beside the diagonal is large, its column's row and column are added to those of its row. That
    makes a diagonal entry of about twice its size, so no pivot needs to be a block of two.
    """
    row = _largest(work, F, size + 1, t, count)
    for _move in range(count):
        other = _largest(work, F + row * size, 1, t, count)
        entry = work[F + row * size + other]
        if not size_of(work[F + row * size + row]) < _DIAGONAL * size_of(entry):
            break
        rival = _largest(work, F + other * size, 1, t, count)
        is_rook = not size_of(work[F + other * size + rival]) > 1.01 * size_of(entry)
        if is_rook and size_of(work[F + other * size + other]) < _DIAGONAL * size_of(entry):
            factor = entry / abs(entry) if form == _HERMITIAN else zero(work) + 1.0
            team_wait()
            _add(work, F + row * size, F + other * size, 1, count, factor)
            _add(work, X + row * count, X + other * count, 1, count, factor)
            team_wait()
            _add(work, F + row, F + other, size, count, _mirrored(factor, form))
            team_wait()
            break
        row = other
    if row != t:
        _swap(work, F + t * size, F + row * size, 1, count)
        _swap(work, F + t, F + row, size, count)
        _swap(origins, at + 2 * t, at + 2 * row, 1, 2)
        _swap(work, X + t * count, X + row * count, 1, count)
