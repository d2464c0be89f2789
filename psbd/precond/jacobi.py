"""Division by the diagonal."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from psbd import checks
from psbd.errors import InputError
from psbd.fusion import Value
from psbd.matrix import Matrix
from psbd.precond.base import Preconditioner


@dataclass(frozen=True)
class Jacobi(Preconditioner):
    """The inverse of the diagonal, which must hold no zero."""

    name = "jacobi"
    is_light = True

    def set_up(self, A: Matrix) -> Callable[[Value], Value]:
        with A.ctx.comm.agreement(), np.errstate(all="ignore"):
            diagonal = A.diagonal().local
            inverse = 1 / diagonal
            if (row := checks.first_non_finite(inverse)) is not None:
                raise InputError(
                    f"Jacobi cannot divide by the diagonal entry {diagonal[row].item()} of row "
                    f"{A.row_desc.owned[row]}, counting from 0: use preconditioner 'none'"
                )
        return lambda r: r.program.constant(inverse) * r
