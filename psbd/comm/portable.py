"""Takes an exception from the rank that raised it to the others."""

import pickle
from contextlib import suppress
from typing import NamedTuple

from psbd.utils.errors import InputError


class PortableError(NamedTuple):
    """An exception as plain data, so that sending it cannot fail."""

    kind: str
    message: str
    forms: tuple[bytes, ...]  # pickles: of the exception, and then of stand-ins from its base classes

    @classmethod
    def of(cls, error: Exception) -> "PortableError":
        for own_kind in (InputError, MemoryError):  # NumPy's and CuPy's subclasses hold more than a message
            if isinstance(error, own_kind):
                return cls(own_kind.__name__, str(error), ())
        kind, message, forms = type(error), str(error), []
        with suppress(Exception):  # it may hold anything
            forms.append(pickle.dumps(error))
        for base in kind.__mro__[: kind.__mro__.index(Exception) + 1]:
            with suppress(Exception):  # a local class, or one that needs other arguments
                forms.append(pickle.dumps(base(message if base is kind else f"{kind.__name__}: {message}")))
        return cls(kind.__qualname__, message, tuple(forms))

    def rebuilt(self, origin: str, own: Exception | None) -> Exception:
        """Return the exception for this rank to raise. `own` is its own, if it has failed too.

        It has the original's class, so that one `except` serves all ranks, or else the nearest that can be made here.
        """
        if not self.forms:
            return (InputError if self.kind == InputError.__name__ else MemoryError)(self.message + origin)
        if own is not None and type(own).__qualname__ == self.kind:
            return own
        error = next(filter(None, map(_loaded, self.forms)), Exception(self.message))
        error.add_note(origin.strip())
        return error


def _loaded(form: bytes) -> Exception | None:
    try:
        error = pickle.loads(form)
    except Exception:  # its class may be missing here, or need other arguments than it keeps
        return None
    return error if isinstance(error, Exception) else None
