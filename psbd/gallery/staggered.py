"""Saddle points on a staggered grid of unit cells, with a pressure in each and a flow through each inner face.

The unknowns are numbered cell by cell: the flows through its upper faces along x, y and z, and then its pressure.
"""

import numpy as np

from psbd.backend import Array
from psbd.backend.codegen.rowwise import RowKernel
from psbd.formats.elementwise import read
from psbd.formats.scan import offsets_of
from psbd.gallery.grids import Grid, System, empty_triplets
from psbd.utils.dtypes import DType

_PRESSURE = 3  # its field, behind those of the three axes
_CUBES = 8  # of one permeability, along an edge


def stokes(grid: Grid, dtype: DType) -> System:
    """A cavity with a viscosity of 1, whose lid above the last z moves along x. The last pressure is left out."""
    return _system(grid, dtype, permeabilities=np.empty(0))


def darcy(grid: Grid, dtype: DType) -> System:
    """Flow from a pressure of 1 before x = 0 to one of 0 behind the last x, through cubes of different permeability."""
    return _system(grid, dtype, 10 ** (np.arange(_CUBES**3) ** 2 % 13 / 2 - 3))


def _system(grid: Grid, dtype: DType, permeabilities: Array) -> System:
    """Without `permeabilities` the flow is viscous. One kernel first counts the rows' entries, and then writes them."""
    backend, cells, n = grid.desc.ctx.backend, grid.desc.map.owned_on_device(), grid.n
    xp, is_viscous = backend.xp, int(not permeabilities.size)
    counts = xp.empty(cells.size, np.int32)
    _count_unknowns(backend, cells.size, 1, cells, n, is_viscous, counts)
    firsts = offsets_of(backend, counts)
    (size,) = read(firsts[-1:])
    unknowns, points, b = xp.empty(size, np.int64), xp.empty(size, np.int64), xp.empty(size, dtype)
    _list_unknowns(backend, cells.size, 1, cells, n, firsts, unknowns, points)

    lengths, model = xp.empty(size, np.int32), (unknowns, points, n, is_viscous, backend.asarray(permeabilities))
    none = empty_triplets(backend, 0, dtype)
    _write_row(backend, size, 1, *model, 0, none.rows, lengths, b, *none)
    offsets = offsets_of(backend, lengths)
    (count,) = read(offsets[-1:])
    entries = empty_triplets(backend, count, dtype)
    _write_row(backend, size, 1, *model, 1, offsets, lengths, b, *entries)
    return System(entries, b, unknowns, points)


def _stride(axis: int, n: int) -> int:
    return 1 if axis == 0 else n if axis == 1 else n * n


def _along(cell: int, axis: int, n: int) -> int:
    return cell // _stride(axis, n) % n


def _has(cell: int, field: int, n: int) -> bool:
    return field == _PRESSURE or _along(cell, field, n) < n - 1


def _unknown(cell: int, field: int, n: int) -> int:
    """Each cell has four, less one for each upper face that is a wall."""
    walls_along_y = cell // (n * n) * n + max(0, cell % (n * n) - (n - 1) * n)
    number = 4 * cell - cell // n - walls_along_y - max(0, cell - (n - 1) * n * n)
    for earlier in range(field):
        number += int(_has(cell, earlier, n))
    return number


def _permeability(cell: int, n: int, of_cubes: Array) -> float:
    cube = 0
    for axis in range(3):
        cube += _stride(axis, _CUBES) * (_CUBES * _along(cell, axis, n) // n)
    return of_cubes[cube]


def _put(k: int, column: int, value: float, is_writing: int, columns: Array, values: Array) -> int:
    if is_writing:
        columns[k], values[k] = column, value
    return k + 1


@RowKernel
def _count_unknowns(i: int, cells: Array, n: int, is_viscous: int, counts: Array) -> None:
    count = _unknown(cells[i], _PRESSURE, n) - _unknown(cells[i], 0, n)
    counts[i] = count + int(not is_viscous or cells[i] < n * n * n - 1)


@RowKernel
def _list_unknowns(i: int, cells: Array, n: int, firsts: Array, unknowns: Array, points: Array) -> None:
    for k in range(firsts[i], firsts[i + 1]):
        unknowns[k], points[k] = _unknown(cells[i], 0, n) + k - firsts[i], cells[i]


@RowKernel
def _write_row(
    i: int,
    unknowns: Array,
    cells: Array,
    n: int,
    is_viscous: int,
    of_cubes: Array,
    is_writing: int,
    offsets: Array,
    lengths: Array,
    b: Array,
    rows: Array,
    columns: Array,
    values: Array,
) -> None:
    cell, field, begin, diagonal, source = cells[i], _PRESSURE, offsets[i] if is_writing else 0, 0.0, 0.0
    while not (_has(cell, field, n) and _unknown(cell, field, n) == unknowns[i]):
        field -= 1
    k = begin
    if field == _PRESSURE:
        for axis in range(3):
            if _along(cell, axis, n) > 0:
                k = _put(k, _unknown(cell - _stride(axis, n), axis, n), 1.0, is_writing, columns, values)
            if _has(cell, axis, n):
                k = _put(k, _unknown(cell, axis, n), -1.0, is_writing, columns, values)
        if not is_viscous:  # the flows through the two open sides are eliminated
            opening = 2 * _permeability(cell, n, of_cubes)
            source = -opening if cell % n == 0 else 0.0
            diagonal = source - (opening if cell % n == n - 1 else 0.0)
    else:
        beyond = cell + _stride(field, n)
        k = _put(k, _unknown(cell, _PRESSURE, n), -1.0, is_writing, columns, values)
        if not is_viscous or beyond < n * n * n - 1:
            k = _put(k, _unknown(beyond, _PRESSURE, n), 1.0, is_writing, columns, values)
        if is_viscous:
            for side in range(6):
                axis, step = side // 2, side % 2 * 2 - 1
                place = _along(cell, axis, n) + step
                is_inside = place >= 0 and place < n - int(axis == field)
                diagonal += 1.0 if is_inside or axis == field else 2.0  # a wall beside the flow is half a cell away
                if is_inside:
                    k = _put(k, _unknown(cell + step * _stride(axis, n), field, n), -1.0, is_writing, columns, values)
            source = 2.0 if field == 0 and _along(cell, 2, n) == n - 1 else 0.0
        else:
            diagonal = 0.5 / _permeability(cell, n, of_cubes) + 0.5 / _permeability(beyond, n, of_cubes)
    if diagonal:
        k = _put(k, unknowns[i], diagonal, is_writing, columns, values)
    lengths[i], b[i] = k - begin, source
    for place in range(begin, k if is_writing else 0):
        rows[place] = unknowns[i]
