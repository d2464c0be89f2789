"""Scales a matrix so that its largest entries are 1, and finds entries of that size for the pivots."""

import math

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import atomic_add, raise_to, share, team_max, zero
from psbd.factorization.direct.fronts import Form
from psbd.factorization.direct.tree import on_host
from psbd.factorization.integers import inverse_permutation
from psbd.factorization.matching import mc64
from psbd.factorization.row_factors import diagonal_factor, factor_for, size_of
from psbd.formats import CSR
from psbd.formats.elementwise import assign, read
from psbd.formats.runs import lower_bound
from psbd.utils.dtypes import widened

_WEAK = 0.01  # of the largest in its row, below which an entry is no pivot to count on
_SOUND = 0.1  # of a scaled diagonal entry that needs no partner
_ASYMMETRY = 1e-14  # of a scaled entry, which assembly may leave by rounding
_SWEEPS = 2


class Balance:
    """For the matrices of one pattern. Each keeps the matching of the one before, while that gives large pivots.

    Attributes
    ----------
    left, right : array
        The factors of the rows and the columns. New ones go into the same arrays.
    vertices : NumPy array
        The column that each row is eliminated with.
    partners : NumPy array
        For each vertex, another whose coupling makes up for their small diagonal entries, or else itself.
    """

    def __init__(self, A: CSR) -> None:
        size = A.shape[0]
        self.left, self.right = (A.backend.xp.empty(size) for _ in range(2))
        self.vertices = self.partners = np.arange(size)
        self._pivots = A.backend.asarray(self.vertices)  # the column of each row's large entry
        self._guess: Array = None  # of `right`, from the matching
        self._most_weak, self._is_permuted = 0, False

    def __call__(self, A: CSR) -> tuple[Form, Array, bool]:
        """Return the form and the scaled values in double precision, and whether `vertices` or `partners` are new."""
        form, values, weak = self._scaled(A)
        if weak <= self._most_weak:
            return form, values, False
        earlier = self.vertices, self.partners
        self._match(A, form)
        form, values, self._most_weak = self._scaled(A)
        return form, values, not all(map(np.array_equal, earlier, (self.vertices, self.partners)))

    def _scaled(self, A: CSR) -> tuple[Form, Array, int]:
        """Return the form, the values, and the number of rows whose pivot is weak."""
        backend, xp, size = A.backend, A.backend.xp, A.shape[0]
        if self._guess is None:
            A.each_row(_by_diagonal, A.values, self.right)
        else:
            assign(self.right, self._guess)
        form = Form.GENERAL if self._is_permuted else self._scale_symmetrically(A)
        if form is Form.GENERAL:
            largest = xp.zeros(size)
            A.each_row(_by_rows, A.values, self.right, self.left, largest)
            _invert(backend, size, 1, largest, self.right)
        values, weak = xp.empty(A.nnz, widened(A.dtype)), xp.zeros(1, np.int64)
        A.each_row(_write_scaled, A.values, self.left, self.right, self._pivots, values, weak)
        return form, values, read(weak)[0]

    def _scale_symmetrically(self, A: CSR) -> Form:
        """Take steps of Ruiz's iteration (2001), and return what the matrix is."""
        for _ in range(_SWEEPS):
            A.each_row(_by_roots, A.values, self.right, self.left)
            assign(self.right, self.left)
        defects = A.backend.xp.zeros(2)
        A.each_row(_compare_with_transpose, A.values, self.right, defects)
        symmetric, hermitian = A.backend.peek(defects) <= _ASYMMETRY
        return Form.SYMMETRIC if symmetric else Form.HERMITIAN if hermitian else Form.GENERAL

    def _match(self, A: CSR, form: Form) -> None:
        """A symmetric matrix stays so: the matching's cycles are cut into pairs (Duff and Pralet, 2005)."""
        rows, left, right = mc64(A)
        self.vertices = self.partners = np.arange(rows.size)
        if form is Form.GENERAL:
            self.vertices = pivots = inverse_permutation(rows)
        else:
            right = np.sqrt(left) * np.sqrt(right)
            diagonal = abs(A.backend.to_host(A.diagonal())) * right * right
            pivots = on_host("cut_into_pairs", rows, diagonal, self.partners.copy())
            self.partners = pivots = np.where(np.minimum(diagonal, diagonal[pivots]) < _SOUND, pivots, self.vertices)
        self._is_permuted = bool((self.vertices != np.arange(rows.size)).any())
        self._guess, self._pivots = A.backend.asarray(right), A.backend.asarray(pivots)


def _largest(i: int, offsets: Array, columns: Array, values: Array, right: Array) -> float:
    largest = 0.0
    for k in share(offsets[i], offsets[i + 1]):
        largest = max(largest, size_of(values[k]) * right[columns[k]])
    return team_max(largest)


@RowKernel
def _by_diagonal(i: int, offsets: Array, columns: Array, values: Array, factors: Array) -> None:
    factors[i] = diagonal_factor(i, offsets, columns, values)


@RowKernel
def _by_roots(i: int, offsets: Array, columns: Array, values: Array, factors: Array, out: Array) -> None:
    largest = _largest(i, offsets, columns, values, factors)
    out[i] = factor_for(math.sqrt(largest) / math.sqrt(factors[i]))


@RowKernel
def _by_rows(
    i: int, offsets: Array, columns: Array, values: Array, right: Array, left: Array, of_columns: Array
) -> None:
    factor = factor_for(_largest(i, offsets, columns, values, right))
    left[i] = factor
    for k in share(offsets[i], offsets[i + 1]):
        raise_to(of_columns, columns[k], factor * size_of(values[k]))


@RowKernel
def _invert(i: int, sizes: Array, factors: Array) -> None:
    factors[i] = factor_for(sizes[i])


@RowKernel
def _compare_with_transpose(
    i: int, offsets: Array, columns: Array, values: Array, factors: Array, defects: Array
) -> None:
    for k in share(offsets[i], offsets[i + 1]):
        j = columns[k]
        place = lower_bound(columns, offsets[j], offsets[j + 1], i)
        mirror = values[place] if place < offsets[j + 1] and columns[place] == i else zero(values)
        raise_to(defects, 0, factors[i] * size_of(values[k] - mirror) * factors[j])
        raise_to(defects, 1, factors[i] * size_of(values[k] - mirror.conjugate()) * factors[j])


@RowKernel
def _write_scaled(
    i: int,
    offsets: Array,
    columns: Array,
    values: Array,
    left: Array,
    right: Array,
    pivots: Array,
    out: Array,
    weak: Array,
) -> None:
    largest, pivot = 0.0, 0.0
    for k in share(offsets[i], offsets[i + 1]):
        value = left[i] * values[k] * right[columns[k]]
        out[k] = value
        largest, pivot = max(largest, size_of(value)), size_of(value) if columns[k] == pivots[i] else pivot
    largest, pivot = team_max(largest), team_max(pivot)
    for _one_thread in share(int(pivot < _WEAK * largest)):
        atomic_add(weak, 0, 1)
