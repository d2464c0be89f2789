"""What the PC and the KSP share, as the Python contexts of PETSc's objects."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any

from psbd.context import Context
from psbd.petsc.settings import Settings
from psbd.utils import log
from psbd.utils.version import __version__


class PythonContext(ABC):
    """PETSc calls the methods whose names are in its own style, each with the PC or the KSP."""

    _ctx: Context | None

    def __init__(self, settings: Settings) -> None:
        self._settings, self._has_read_options = settings, False
        self._release()

    def setFromOptions(self, owner: Any) -> None:
        """Read the `-psbd_` options. They are kept, since frameworks remove theirs after this call."""
        settings, self._has_read_options = self._settings.with_options(owner), True
        if settings != self._settings:
            self._settings = settings
            self._release()

    def reset(self, owner: Any) -> None:
        """Let go of the matrices and the set-up."""
        self._release()

    def destroy(self, owner: Any) -> None:
        self.reset(owner)

    def view(self, owner: Any, viewer: Any) -> None:
        """Describe the choices and the set-up, for `-ksp_view`."""
        if viewer.getType() != "ascii":
            return
        where = f" on {self._ctx.device} ({self._ctx.device_name})" if self._ctx else ", not yet set up"
        for line in "\n".join([f"psbd {__version__}{where}", *self._description()]).splitlines():
            viewer.printfASCII(f"  {line}\n")

    def _context(self, owner: Any) -> Context:
        if not self._has_read_options:
            self.setFromOptions(owner)
        self._ctx = self._ctx or self._settings.context(owner)
        return self._ctx

    def _telling(self, ctx: Context) -> AbstractContextManager[None]:
        return log.telling(self._settings.verbose and ctx.rank == 0)

    def _release(self) -> None:
        """Return to the state before a set-up. Subclasses add their own."""
        self._ctx = None

    @abstractmethod
    def _description(self) -> list[str]: ...
