"""What a row kernel may call, as it is for a team of one thread. `teams.cu` has the same for a GPU's teams."""

from typing import Any

__all__ = ["share", "team_max", "team_sum", "zero"]


def share(begin: int, end: int) -> range:
    """Return this thread's part of a range that its team divides."""
    return range(begin, end)


def team_sum(value: Any) -> Any:
    """Return the sum over the team, to each of its threads."""
    return value


def team_max(value: Any) -> Any:
    return value


def zero(array: Any) -> Any:
    """Return a zero that is complex if the array is."""
    return array.dtype.type(0) + 0
