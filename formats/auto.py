"""Chooses a format from a few statistics, the same way on every run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from psbd.formats import hdia
from psbd.formats.base import CSR
from psbd.formats.hll import HLL
from psbd.formats.runs import distinct, round_up, run_of_each, scattered

_HDIA_PADDING = 1.15  # up to here, padding costs less than HLL's indices
_HLL_PADDING = 1.25  # up to here, HLL moves no more bytes than CSR
_SAMPLED_HACKS = 256
_WORTH_CONVERTING = 100_000  # nonzeros, on the CPU


class Profile(NamedTuple):
    """What the choice rests on, for one matrix or for the blocks of all ranks."""

    nonzeros: int
    longest_row: int
    hll_entries: int  # 0 for the CPU, which never chooses that format
    hdia_entries: int  # estimated from a sample of the hacks if that rules the format out

    @classmethod
    def of(cls, csr: CSR, device: str) -> "Profile":
        """Return it for a choice on `device`. That for a GPU also serves for the CPU."""
        estimate = _estimated_hdia_entries(csr)
        hdia_entries = estimate if estimate > 2 * csr.nnz else hdia.HDIA.allocation(csr)
        return cls(csr.nnz, csr.longest_row, 0 if device == "cpu" else HLL.allocation(csr), hdia_entries)

    @classmethod
    def total(cls, parts: Sequence["Profile"]) -> "Profile":
        return cls(*map(sum, zip(*parts, strict=True)))._replace(longest_row=max(part.longest_row for part in parts))


class Choice(NamedTuple):
    format: str
    reason: str


def choose(device: str, profile: Profile) -> Choice:
    """Return the format that `auto` stands for on a device."""
    if not profile.nonzeros:
        return Choice("csr", "there are no entries")
    as_diagonals, as_hacks = (entries / profile.nonzeros for entries in (profile.hdia_entries, profile.hll_entries))
    diagonals = Choice("hdia", f"the entries lie on diagonals (hdia stores {as_diagonals:.2f} values a nonzero)")
    if device == "cpu":
        if profile.nonzeros < _WORTH_CONVERTING:
            return Choice("csr", "the matrix is too small to repay a conversion")
        return diagonals if as_diagonals <= _HDIA_PADDING else Choice("csr", "the entries do not lie on diagonals")
    # In HLL and HDIA one GPU thread walks a whole row, and it must be done by the time that the rest has streamed by.
    if profile.longest_row > 128 + profile.nonzeros // 50_000:
        return Choice("csr-adaptive", f"a row of {profile.longest_row:,} entries is too long for one thread")
    if as_diagonals <= _HDIA_PADDING:
        return diagonals
    if as_hacks <= _HLL_PADDING:
        return Choice("hll", f"nearby rows have similar lengths (hll stores {as_hacks:.2f} values a nonzero)")
    return Choice("csr-adaptive", f"row lengths are uneven (hll would store {as_hacks:.2f} values a nonzero)")


def _estimated_hdia_entries(csr: CSR) -> int:
    """Count the pieces of diagonals in some hacks, chosen so that no grid's period fools the count."""
    backend, hacks = csr.backend, round_up(csr.shape[0], hdia.HACK) // hdia.HACK
    sample = np.unique((scattered(np.arange(_SAMPLED_HACKS)) * hacks).astype(np.int64))
    rows = (hdia.HACK * sample[:, None] + np.arange(hdia.HACK)).ravel()
    rows = backend.asarray(rows[rows < csr.shape[0]])
    offsets, places = csr.places_of_rows(rows)
    rows = rows[run_of_each(backend, offsets)]
    keys = (rows // hdia.HACK << 33) + csr.columns[places] - rows  # equal for the entries of one piece
    return hdia.HACK * distinct(backend, keys).size * csr.nnz // max(1, keys.size)
