"""Moves vector entries and sums between the ranks' devices. Nothing here knows of matrices."""

from psbd.halo.exchange import Exchange
from psbd.halo.plan import Plan
from psbd.halo.sums import all_sum

__all__ = ["Exchange", "Plan", "all_sum"]
