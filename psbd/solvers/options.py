"""Checks the options of a solve. Nothing here is collective."""

from typing import Any, NamedTuple, TypeVar

from psbd.krylov import CRITERIA, METHODS, Method
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.precond import PRECONDITIONERS, Identity, Preconditioner
from psbd.solvers.auto import Auto
from psbd.utils import checks
from psbd.utils.dtypes import DType, is_single
from psbd.utils.errors import InputError

DEFAULT_MAXITER = 10_000

Options = TypeVar("Options", Method, Preconditioner)


class Limits(NamedTuple):
    """When to stop. None stands for what was not given."""

    rtol: Any = None
    maxiter: Any = None
    atol: Any = None
    criterion: Any = None
    time_limit: Any = None

    def checked(self) -> "Limits":
        return Limits(
            None if self.rtol is None else checks.magnitude(self.rtol, "rtol"),
            None if self.maxiter is None else checks.whole_number(self.maxiter, "maxiter"),
            None if self.atol is None else checks.magnitude(self.atol, "atol"),
            None if self.criterion is None else checks.known_name(self.criterion, CRITERIA, "criterion"),
            None if self.time_limit is None else checks.magnitude(self.time_limit, "time_limit"),
        )

    def over(self, defaults: "Limits") -> "Limits":
        return Limits(*(default if own is None else own for own, default in zip(self, defaults, strict=True)))

    def with_defaults(self, dtype: DType) -> "Limits":
        """Fill in what was not given, for a solve in this type."""
        return self.over(Limits(1e-5 if is_single(dtype) else 1e-8, DEFAULT_MAXITER, 0.0))


def checked_method(method: Any) -> Method | Auto:
    return method if isinstance(method, Method | Auto) else _named(method, METHODS, "method")


def checked_preconditioner(M: Any) -> Any:
    """Return a preconditioner's options, or the user's own preconditioner as it is."""
    if M is None:
        return Identity()
    if isinstance(M, type):
        raise InputError(f"the preconditioner must be an object, not a class: write {M.__name__}()")
    if isinstance(M, Preconditioner | Auto | Operator) or callable(M):
        return M
    return _named(M, PRECONDITIONERS, "preconditioner")


def require_fit(A: Operator, M: Any) -> None:
    """Refuse a preconditioner that cannot go with this operator."""
    if isinstance(M, Operator):
        M.require_square("a preconditioner")
        A.row_desc.require_equal(M.row_desc, "a column of the preconditioner", "the matrix's rows")
    elif isinstance(M, Preconditioner) and not isinstance(M, Identity) and not isinstance(A, Matrix):
        raise InputError(
            f"preconditioner '{M.name}' needs entries, which an operator does not give: set it up on a matrix B that "
            f"is close to the operator, as in psbd.{type(M).__name__}().set_up(B)"
        )


def require_entries_for(criterion: str | None, A: Operator) -> None:
    needs = {"backward": "the norm of a matrix", "scaled": "the sizes of a matrix's rows"}
    if criterion in needs and not isinstance(A, Matrix):
        raise InputError(f"criterion '{criterion}' needs {needs[criterion]}, which an operator does not give")


def _named(name: Any, table: dict[str, type[Options]], what: str) -> Options | Auto:
    return Auto() if checks.known_name(name, ["auto", *table], what) == "auto" else table[name]()
