"""Moves vector entries and sums between the ranks' devices. Nothing here knows of matrices."""

from psbd.halo.choice import TRANSPORTS, open_transport
from psbd.halo.exchange import Exchange
from psbd.halo.plan import Plan, Route
from psbd.halo.transport import Side, Transport

__all__ = ["TRANSPORTS", "Exchange", "Plan", "Route", "Side", "Transport", "open_transport"]
