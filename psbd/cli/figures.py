"""Makes and saves pictures. Only this module imports matplotlib, which is optional."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from psbd.cli import interrupts
from psbd.io.streams import require_writable, writing
from psbd.utils.errors import InputError

SUFFIXES = (".png", ".svg", ".pdf")
_LONGEST_TITLE = 56


def check(path: str) -> None:
    """Refuse what would fail once the work is done. Not collective."""
    if Path(path).suffix.lower() not in SUFFIXES:
        raise InputError(f"cannot draw to {path}: its name must end in one of {', '.join(SUFFIXES)}")
    try:
        import matplotlib.figure  # noqa: F401
    except ImportError as error:
        raise InputError(f"--plot needs matplotlib ({error}): run `pip install matplotlib`") from None
    require_writable(path)


@contextmanager
def drawing(path: str, title: str, size: tuple[float, float]) -> Iterator[Any]:
    """Yield an empty figure, and save it in the end. The title stays plain text, whatever it holds."""
    import matplotlib.style
    from matplotlib.figure import Figure

    # A user's own style could send the text through TeX.
    with matplotlib.style.context(["default", {"svg.fonttype": "none"}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(size, dpi=150, layout="constrained")
        title = title if len(title) <= _LONGEST_TITLE else f"...{title[-_LONGEST_TITLE:]}"
        figure.suptitle("".join(letter if letter.isprintable() else "?" for letter in title), parse_math=False)
        yield figure
        with interrupts.cleaning_up(), writing(path) as file:
            figure.savefig(file, format=Path(path).suffix[1:].lower())
