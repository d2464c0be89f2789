"""What `psbd doctor` says about one thing."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """A `warning` is something that psbd works without, or works with but slowly. A `problem` stops it."""

    topic: str
    status: Literal["ok", "warning", "problem"]
    detail: str
    remedy: str | None = None
