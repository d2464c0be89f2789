"""The options of multigrid."""

from dataclasses import dataclass

from psbd.utils import checks
from psbd.utils.errors import InputError


@dataclass(frozen=True)
class Settings:
    smoother: str = "chebyshev"
    degree: int = 2
    cycle: str = "V"
    strength: float = 0.3
    precision: str = "auto"
    coarsest: int = 150
    rows_per_rank: int = 2000

    def __post_init__(self) -> None:
        checks.known_name(self.smoother, ("chebyshev", "l1-jacobi"), "smoother")
        checks.whole_number(self.degree, "degree", least=1, most=8)
        checks.known_name(self.cycle, ("V", "W"), "cycle")
        if checks.magnitude(self.strength, "strength") > 1:
            raise InputError(f"strength must be at most 1, not {self.strength}")
        checks.known_name(self.precision, ("auto", "double"), "precision")
        checks.whole_number(self.coarsest, "coarsest", least=1, most=4000)
        checks.whole_number(self.rows_per_rank, "rows_per_rank", least=1)
