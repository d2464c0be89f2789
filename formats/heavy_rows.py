"""The rows of a sparse product that have far more terms than the rest, as those at a graph's hubs do.

One team with a hash table would work on such a row long after all others have ended. So a GPU lists their terms, sorts
them and adds up the runs: ESC (Bell, Dalton and Olson, 2012). That spreads any row over the whole device.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from psbd.backend import Array, Backend
from psbd.backend.codegen.rowwise import RowKernel
from psbd.backend.codegen.teams import share, team_sum, zero
from psbd.formats.csr import CSR
from psbd.formats.elementwise import assign, read, take
from psbd.formats.lanes import STRETCH, in_stretches
from psbd.formats.long_rows import LONG, longer_than
from psbd.formats.loose import LooseRows
from psbd.formats.runs import index_type, lower_bound, positions_of, run_at, runs_of_equal
from psbd.formats.scan import offsets_of

_SPREAD = 4  # times the terms of a row of mean length, in both factors
_FEWEST_ROWS = 1024  # that fill a GPU
_BATCH = 2**24  # terms that are sorted together. Each takes about 50 bytes


class Terms(NamedTuple):
    """The products of two entries that A B takes."""

    total: int
    of_rows: Array
    is_heavy: Array  # 1 or 0 for each row

    @classmethod
    def of(cls, A: CSR, B: LooseRows) -> "Terms":
        backend, height = A.backend, A.shape[0]
        usual = A.nnz * B.nnz // max(1, B.shape[0])  # of all rows, if the factors' were even
        most = max(LONG, _SPREAD * usual // max(height, _FEWEST_ROWS))
        of_rows, is_heavy = backend.xp.empty(height, np.int64), backend.xp.empty(height, np.int32)
        A.each_row(_count_terms, B.bounds, most, of_rows, is_heavy)
        return cls(read(offsets_of(backend, of_rows)[-1:])[0], of_rows, is_heavy)


class HeavyRows(NamedTuple):
    rows: Array  # ascending
    is_heavy: Array
    terms: Array  # on the host: of the heavy rows before each, and last of all

    @classmethod
    def of(cls, backend: Backend, terms: Terms) -> "HeavyRows | None":
        rows = positions_of(backend, terms.is_heavy)
        if not rows.size:
            return None
        return cls(rows, terms.is_heavy, backend.to_host(offsets_of(backend, take(terms.of_rows, rows))))

    def products(self, A: CSR, B: LooseRows) -> Iterator[CSR]:
        """Yield these rows of A B, sorted, in batches of bounded size."""
        cuts = np.searchsorted(self.terms, np.arange(0, self.terms[-1], _BATCH))
        left = LooseRows.of(A)
        for first, stop in pairwise(sorted({*cuts.tolist(), self.rows.size})):
            yield _by_sorting(left.taken(self.rows[first:stop]), B, int(self.terms[stop] - self.terms[first]))

    def store(self, batches: list[CSR], bounds: Array, columns: Array, values: Array) -> None:
        """Put the `products` at the start of the arrays of `LooseRows`."""
        first = start = 0
        for C in batches:
            assign(columns[start : start + C.nnz], C.columns)
            assign(values[start : start + C.nnz], C.values)
            _note_bounds(C.backend, C.shape[0], 1, C.row_offsets, self.rows[first:], start, bounds)
            first, start = first + C.shape[0], start + C.nnz


def _by_sorting(A: CSR, B: LooseRows, count: int) -> CSR:
    """Return A B, which has `count` terms. The sort is stable, so the sums are the same in every run."""
    backend, xp, height, dtype = A.backend, A.backend.xp, A.shape[0], np.promote_types(A.dtype, B.values.dtype)
    backend.require_memory(count * (40 + dtype.itemsize), f"a product of {count:,} terms")
    lengths = xp.empty(A.nnz, np.int32)
    _note_lengths(backend, A.nnz, 1, A.columns, B.bounds, lengths)
    width = B.shape[1]
    keys = xp.empty(count, index_type(height * width))  # short ones sort twice as fast
    terms = xp.empty(count, dtype)
    factors = A.row_offsets, A.columns, A.values, B.bounds, B.columns, B.values
    _expand(backend, *in_stretches(count), height, width, offsets_of(backend, lengths), *factors, keys, terms)
    order = xp.argsort(keys, kind="stable")
    keys = take(keys, order)
    starts = runs_of_equal(backend, keys)
    size = starts.size - 1
    offsets, columns, values = xp.empty(height + 1, index_type(size)), xp.empty(size, np.int32), xp.empty(size, dtype)
    long_runs = longer_than(backend, starts, count, LONG)
    _compress(backend, size, 1, width, starts, keys, order, terms, columns, values, long_rows=long_runs)
    _find_offsets(backend, height + 1, 1, width, keys, count, starts, size, offsets)
    return CSR(backend, (height, width), offsets, columns, values)


@RowKernel
def _count_terms(i: int, offsets: Array, columns: Array, bounds: Array, most: int, terms: Array, flags: Array) -> None:
    count = 0
    for k in share(offsets[i], offsets[i + 1]):
        count += bounds[2 * columns[k] + 1] - bounds[2 * columns[k]]
    count = team_sum(count)
    terms[i], flags[i] = count, int(count > most)


@RowKernel
def _note_lengths(k: int, columns: Array, bounds: Array, lengths: Array) -> None:
    lengths[k] = bounds[2 * columns[k] + 1] - bounds[2 * columns[k]]


@RowKernel
def _expand(
    t: int,
    height: int,
    width: int,
    firsts: Array,
    a_offsets: Array,
    a_columns: Array,
    a_values: Array,
    b_bounds: Array,
    b_columns: Array,
    b_values: Array,
    keys: Array,
    terms: Array,
) -> None:
    """`firsts` has the first term of each entry of A."""
    entries, k, i = a_offsets[height], 0, 0
    for term in share(t * STRETCH, min(t * STRETCH + STRETCH, firsts[entries])):
        k = run_at(firsts, entries, k, term)
        i = run_at(a_offsets, height, i, k)
        place = b_bounds[2 * a_columns[k]] + term - firsts[k]
        keys[term], terms[term] = i * width + b_columns[place], a_values[k] * b_values[place]


@RowKernel
def _compress(
    k: int, width: int, starts: Array, keys: Array, order: Array, terms: Array, columns: Array, values: Array
) -> None:
    total = zero(terms)
    for place in share(starts[k], starts[k + 1]):
        total += terms[order[place]]
    columns[k], values[k] = keys[starts[k]] % width, team_sum(total)


@RowKernel
def _find_offsets(i: int, width: int, keys: Array, count: int, starts: Array, size: int, offsets: Array) -> None:
    offsets[i] = lower_bound(starts, 0, size, lower_bound(keys, 0, count, i * width))


@RowKernel
def _note_bounds(k: int, offsets: Array, rows: Array, start: int, bounds: Array) -> None:
    bounds[2 * rows[k]], bounds[2 * rows[k] + 1] = start + offsets[k], start + offsets[k + 1]
