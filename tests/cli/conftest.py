import pytest
import scipy.io

from psbd.cli import main
from tests.support import definite_matrix


@pytest.fixture
def command(ctx, capsys):
    """Run a command on all ranks, and return its status and what they all printed."""

    def run(*arguments, name="solve"):
        device = [] if name == "convert" else ["--device", ctx.device]
        status = main([name, *map(str, arguments), *device])
        printed = ctx.comm.allgather(capsys.readouterr())
        return status, "".join(text.out for text in printed), "".join(text.err for text in printed)

    return run


@pytest.fixture
def files(ctx, folder, rng):
    S, b = definite_matrix(rng, 40, float), rng.random(40)
    if ctx.rank == 0:
        scipy.io.mmwrite(folder / "A{0}.mtx", S, symmetry="general")
        scipy.io.mmwrite(folder / "b.mtx", b[:, None])
    return S.toarray(), b, folder / "A{0}.mtx", folder / "b.mtx"
