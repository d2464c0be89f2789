"""psbd's own choices, as they stand in PETSc's options database."""

from dataclasses import dataclass, replace
from typing import Any

from mpi4py import MPI
from petsc4py import PETSc

from psbd.context import Context
from psbd.krylov import METHODS, Method
from psbd.precond import PRECONDITIONERS, Preconditioner
from psbd.solvers import option_strings
from psbd.solvers.auto import Auto
from psbd.utils.errors import InputError

PETSCS_OWN = "petsc"  # in place of a preconditioner's name: the PC that the KSP holds

_CONTEXTS = MPI.Comm.Create_keyval()


@dataclass(frozen=True)
class Settings:
    """Each field is the option `-psbd_FIELD`, after the prefix of the PETSc object."""

    method: Method | Auto
    preconditioner: Preconditioner | Auto | str
    device: str = "auto"
    transport: str = "auto"
    format: str = "auto"
    criterion: str = "auto"
    time_limit: float | None = None
    reuse_analysis: bool = True
    verbose: bool = False

    @classmethod
    def of(cls, method: Any, preconditioner: Any, device: str) -> "Settings":
        """Return those of a constructor's arguments."""
        return cls(_method(method), _preconditioner(preconditioner), device)

    def with_options(self, owner: Any) -> "Settings":
        """Return them with what the database has for a PC or a KSP."""
        options = PETSc.Options(f"{owner.getOptionsPrefix() or ''}psbd_")
        readers = {
            "method": lambda name: _method(options.getString(name)),
            "preconditioner": lambda name: _preconditioner(options.getString(name)),
            **dict.fromkeys(("device", "transport", "format", "criterion"), options.getString),
            "time_limit": options.getReal,
            **dict.fromkeys(("reuse_analysis", "verbose"), options.getBool),
        }
        given: dict[str, Any] = {}
        if PETSc.Options(owner.getOptionsPrefix()).getBool("ksp_converged_use_initial_residual_norm", False):
            given["criterion"] = "initial"
        for name in filter(options.hasName, readers):
            try:
                given[name] = readers[name](name)
            except InputError as error:
                raise InputError(f"-{options.prefix}{name}: {error}") from None
        return replace(self, **given)

    def context(self, owner: Any) -> Context:
        """Return the context for a PETSc object. Collective.

        Opening a transport can take long, so all objects on a communicator share one, which goes with it.
        """
        comm, key = owner.getComm().tompi4py(), (self.device, self.transport)
        if comm.Get_attr(_CONTEXTS) is None:
            comm.Set_attr(_CONTEXTS, {})
        contexts = comm.Get_attr(_CONTEXTS)
        if key not in contexts:
            contexts[key] = Context(comm, *key)
        return contexts[key]


def _method(given: Any) -> Method | Auto:
    if isinstance(given, Method | Auto):
        return given
    return option_strings.parse(_text(given, "Method"), METHODS, "method")


def _preconditioner(given: Any) -> Preconditioner | Auto | str:
    if isinstance(given, Preconditioner | Auto):
        return given
    text = _text("none" if given is None else given, "Preconditioner")
    return text if text == PETSCS_OWN else option_strings.parse(text, PRECONDITIONERS, "preconditioner")


def _text(given: Any, kind: str) -> str:
    if not isinstance(given, str):
        raise InputError(f"the {kind.lower()} must be a name or a psbd.{kind}, not {type(given).__name__}")
    return given
