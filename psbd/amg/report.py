"""What a hierarchy tells of itself."""

from dataclasses import dataclass

from psbd.amg.settings import Settings


@dataclass(frozen=True)
class LevelSummary:
    rows: int
    nonzeros: int
    ranks: int  # that hold rows
    format: str  # on the first of them
    solver: str  # the smoother, or `direct`


@dataclass(frozen=True)
class Hierarchy:
    """The levels of a multigrid preconditioner, from the finest. It is the same on all ranks, and prints as a table."""

    levels: tuple[LevelSummary, ...]
    dtype: str  # in which it is held
    settings: Settings

    @property
    def operator_complexity(self) -> float:
        """The nonzeros of all levels over those of the finest."""
        return sum(level.nonzeros for level in self.levels) / max(1, self.levels[0].nonzeros)

    @property
    def grid_complexity(self) -> float:
        """The rows of all levels over those of the finest."""
        return sum(level.rows for level in self.levels) / max(1, self.levels[0].rows)

    def __str__(self) -> str:
        row = "{:>5}{:>14}{:>16}{:>8}{:>7}  {:<14}{}".format
        lines = [row("level", "rows", "nonzeros", "a row", "ranks", "format", "solver")]
        for depth, level in enumerate(self.levels):
            sizes = f"{level.rows:,}", f"{level.nonzeros:,}", f"{level.nonzeros / max(1, level.rows):.1f}"
            lines.append(row(depth, *sizes, level.ranks, level.format, level.solver))
        lines.append(
            f"{self.settings.cycle} cycle in {self.dtype}, operator complexity {self.operator_complexity:.2f}, "
            f"grid complexity {self.grid_complexity:.2f}"
        )
        if self.levels[-1].solver != "direct":
            lines.append("the last level would not coarsen, so it is only smoothed")
        return "\n".join(lines)
