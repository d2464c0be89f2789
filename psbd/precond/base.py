"""What a preconditioner is, before and after its set-up."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from psbd.backend import Phase
from psbd.fusion import Buffer, Chain, LinearMap, Value
from psbd.matrices.matrix import Matrix
from psbd.matrices.operators import Operator
from psbd.precond.hierarchy import Hierarchy
from psbd.utils import checks, log
from psbd.utils.errors import InputError

Refresh: TypeAlias = Callable[[], LinearMap]  # builds a preconditioner from a matrix's present values. Collective

NOT_TEXT = {"is_text": False}  # marks an option that the command line cannot spell, such as an array
PRECONDITIONERS: dict[str, type["Preconditioner"]] = {}  # by name. The package enters the built-in ones


@dataclass(frozen=True)
class Preconditioner(ABC):
    """The options of a preconditioner, and how to set it up. Derive a frozen dataclass from it to write your own.

    It then serves wherever the built-in ones do: in a solve, on the subdomains of `Schwarz`, and as the smoother or the
    coarse solver of `AMG`.

    Attributes
    ----------
    name : str
        What results call it.
    can_be_definite : bool
        Whether it is definite when asked to be, for any Hermitian matrix. If not, `auto` does not take CG or MINRES.
    is_variable : bool
        Whether it may give different results for one vector. `auto` then takes a flexible method.
    is_optimal : bool
        Whether iterations with it should not grow with the mesh. `auto` then gives up on it sooner.

    Examples
    --------
    >>> import psbd
    >>> class TwoSteps(psbd.Preconditioner):
    ...     name = "two-steps"
    ...     def analyse(self, A, definite):
    ...         M = psbd.L1Jacobi().set_up(A, definite)
    ...         return lambda: 2 * M - M @ A @ M
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, preconditioner=TwoSteps()).method
    'cg'
    """

    name: ClassVar[str] = "custom"
    can_be_definite: ClassVar[bool] = True
    is_optimal: ClassVar[bool] = False

    @property
    def is_variable(self) -> bool:
        return False

    @abstractmethod
    def analyse(self, A: Matrix, definite: bool) -> Refresh:
        """Do what depends on the pattern alone, and return the function that does the rest. Collective.

        Parameters
        ----------
        A : Matrix
            A square matrix.
        definite : bool
            Whether a Hermitian matrix must get a Hermitian definite result, as CG and MINRES need.

        Returns
        -------
        callable
            Is called without arguments, now and after each change of the values. It returns the approximate inverse:
            an `Operator`, or any other `psbd.fusion.LinearMap`. If it returns the same object again, solvers keep their
            recordings, so that object must then have the new values in its old arrays.
        """

    def entries(self, nonzeros: int) -> float:
        """Return about how many entries it stores for this many of the matrix. `auto` plans its memory by it."""
        return 0

    def set_up(self, A: Matrix, definite: bool | None = None) -> "Inverse":
        """Build it for a matrix. Collective.

        Parameters
        ----------
        A : Matrix
            A square matrix. The result follows its values.
        definite : bool, optional
            Whether to make the form that CG and MINRES need. By default, whether the matrix looks definite.

        Raises
        ------
        InputError
            If the matrix does not allow it, for example with a zero on the diagonal for Jacobi.
        """
        comm = checks.instance(A, Matrix, "A").ctx.comm
        with comm.collective_errors():
            A.require_square("a preconditioner")
        comm.same((repr(self), definite), "the preconditioner")
        with A.ctx.backend.phase(Phase.SET_UP):
            definite = A.is_definite if definite is None else bool(definite)
            A.ctx.backend.expect(self.name, A.dtype)
            return Inverse(self, A, self.analyse(A, definite), definite)


@dataclass(frozen=True)
class Identity(Preconditioner):
    """No preconditioning. Its name is `none`, and `None` stands for it too.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> psbd.solve(A, b, "cg", psbd.Identity()).preconditioner
    'none'
    """

    name = "none"

    def analyse(self, A: Matrix, definite: bool) -> Refresh:
        return Chain


class Inverse(Operator):
    """A preconditioner that is set up: an operator that follows its matrix's values. `Preconditioner.set_up` makes one.

    Attributes
    ----------
    options : Preconditioner
        What it was set up with.
    hierarchy : Hierarchy or None
        The levels of multigrid, as of its latest use.

    Examples
    --------
    >>> import psbd
    >>> A, b = psbd.gallery.problem("poisson3d:6", psbd.Context())
    >>> M = psbd.Jacobi().set_up(A)
    >>> round((M @ b).max(), 4)
    0.1667
    """

    def __init__(self, options: Preconditioner, A: Matrix, build: Refresh, definite: bool) -> None:
        super().__init__(A.col_desc, A.row_desc, A.dtype)
        self.options, self.name, self.matrix = options, options.name, A
        self._built, self._definite = _Built(options.name, A, build), definite
        self._adjoint: Inverse | None = None
        self.refresh()

    @property
    def version(self) -> int:
        return self.matrix.version

    @property
    def recording_version(self) -> int:
        return self._built.recording_version

    @property
    def is_definite(self) -> bool:
        return self._definite

    @property
    def is_variable(self) -> bool:
        return self.options.is_variable

    @property
    def linear_map(self) -> LinearMap:
        """What applies it, as of its latest `refresh`."""
        return self._built.linear_map

    @property
    def hierarchy(self) -> Hierarchy | None:
        return getattr(self.linear_map, "hierarchy", None)

    def refresh(self) -> None:
        self._built.refresh()
        self.is_singular, self.is_costly = self._built.is_singular, self._built.is_costly

    def applied_to(self, x: Value) -> Value:
        return self.linear_map.applied_to(x)

    def record(self, x: Buffer, out: Buffer, alpha: Value | None = None, plus: Value | None = None) -> None:
        self.linear_map.record(x, out, alpha, plus)

    def adjoint(self) -> "Inverse":
        return Inverse(self.options, self.matrix, self._built.adjoint, self._definite)

    @property
    def H(self) -> "Inverse":
        """The conjugate transpose. It is built at first use, and kept. Collective."""
        if self._adjoint is None:
            self._adjoint = self.adjoint()
        return self._adjoint

    def __str__(self) -> str:
        return str(self.hierarchy or repr(self))

    def __repr__(self) -> str:
        return f"<psbd.Inverse: {self.name}, {self.shape[0]} rows on {self.ctx.device}>"


class _Built:
    """The map for a matrix's present values. All is collective.

    An `Inverse` and its adjoint both hold it. If they held each other, only the garbage collector would free them.
    """

    linear_map: LinearMap

    def __init__(self, name: str, A: Matrix, build: Refresh) -> None:
        self._name, self._A, self._build = name, A, build
        self._version = self.recording_version = -1

    def refresh(self) -> None:
        A, is_first = self._A, self.recording_version < 0
        if self._version == A.version:
            return
        with A.ctx.backend.phase(Phase.SET_UP):
            if not is_first:
                log.tell(f"refreshing {self._name} for new values")
            built = self._build()
            if not isinstance(built, LinearMap):
                raise InputError(
                    f"preconditioner '{self._name}' must build a psbd.Operator, not {type(built).__name__}"
                )
            if isinstance(built, Operator):
                built.refresh()
        is_new = is_first or built is not self.linear_map or isinstance(built, Operator)  # whose parts may have changed
        on_any_rank = A.ctx.comm.maxima(np.array([is_new, built.is_singular, built.is_costly], np.float64))
        is_new, self.is_singular, self.is_costly = map(bool, on_any_rank)
        self.recording_version += is_new
        self.linear_map, self._version = built, A.version

    def adjoint(self) -> LinearMap:
        self.refresh()
        return self.linear_map.adjoint()


def named(choice: object, what: str, others: tuple[str, ...] = ()) -> Preconditioner:
    """Return a preconditioner's options, given them or its name. `others` are further names, for the message."""
    if isinstance(choice, Preconditioner):
        return choice
    return PRECONDITIONERS[checks.known_name(choice, list(dict.fromkeys([*others, *PRECONDITIONERS])), what)]()
