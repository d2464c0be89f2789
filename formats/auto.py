"""Chooses a format from a few statistics, the same way on every run."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from psbd.formats.csr import CSR
from psbd.formats.hdia_pieces import HACK, PieceCount
from psbd.formats.hll_layout import HackLayout

_HDIA_PADDING = 1.15  # up to here, padding costs less than HLL's indices
_HLL_PADDING = 1.25  # up to here, HLL moves no more bytes than CSR
_WORTH_CONVERTING = 100_000  # nonzeros, on the CPU


class Profile(NamedTuple):
    """What the choice rests on, for one matrix or for the blocks of all ranks."""

    nonzeros: int
    longest_row: int
    hll_entries: int  # 0 if they have not been counted
    hdia_entries: int  # an estimate if much of them would be padding

    @classmethod
    def of(cls, csr: CSR, device: str) -> "Profile":
        """Return it for a choice on `device`. That for a GPU also serves for the CPU."""
        return Survey(csr).profile(with_hll=device != "cpu")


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


class Survey:
    """Measures a matrix for the choice, as far as that needs, and keeps what the conversion needs again."""

    def __init__(self, csr: CSR) -> None:
        self.csr = csr

    @cached_property
    def diagonals(self) -> PieceCount:
        return PieceCount.of(self.csr, may_estimate=True)

    @cached_property
    def hacks(self) -> HackLayout:
        return HackLayout.of(self.csr, 32)

    def profile(self, with_hll: bool) -> Profile:
        pieces, _, longest_row = self.diagonals
        return Profile(self.csr.nnz, longest_row, self.hacks.entries if with_hll else 0, HACK * pieces)

    def chosen(self, total: Callable[[Callable[[], Profile]], Profile] = lambda own: own()) -> str:
        """Return the format that `auto` stands for. `total` measures and joins the profiles of several blocks."""
        device = self.csr.backend.name
        if device == "cpu" and total(lambda: Profile(self.csr.nnz, 0, 0, 0)).nonzeros < _WORTH_CONVERTING:
            return "csr"
        format = choose(device, total(lambda: self.profile(with_hll=False))).format
        return choose(device, total(lambda: self.profile(with_hll=True))).format if format == "hll" else format
