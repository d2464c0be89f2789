"""Inner products and norms over all ranks, summed in double precision."""

import math

from psbd.fusion.values import Value, Variable, sqrt

_SHIFT = 2.0**600


def dot(x: Value, y: Value) -> Variable:
    """Return the sum of conj(x) y."""
    return x.program.sum(x.wide().conj() * y.wide())


def squared_norm(x: Value) -> Variable:
    return x.program.sum(x.wide().abs_squared())


def norm(x: Value) -> Value:
    """Return the 2-norm of a vector of moderate size. See `SafeNorm` for any other."""
    return sqrt(squared_norm(x))


class SafeNorm:
    """The 2-norm in one pass, without overflow or underflow: it sums the squares at three scales."""

    def __init__(self, x: Value) -> None:
        self.sums = [squared_norm(scaled) for scaled in (x, x.wide() * _SHIFT, x.wide() * (1 / _SHIFT))]

    @staticmethod
    def of(plain: float, enlarged: float, reduced: float) -> float:
        """Return the norm, given the values of `sums`."""
        if plain < 2.0**-900:
            return math.sqrt(enlarged) / _SHIFT
        return math.sqrt(reduced) * _SHIFT if math.isinf(plain) else math.sqrt(plain)
