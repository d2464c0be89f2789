"""The command on a terminal and in a pipe, with and without a launcher."""

import json
import re
import shlex
import signal

import pytest

from psbd.comm.terminal import COMPILING
from tests.support import launch, python_command

pytestmark = pytest.mark.serial

SOLVE = ["solve", "poisson3d:6", "--device", "cpu"]

# Runs a shell command on a new terminal, and types Ctrl-C once both ranks have printed "waiting".
TERMINAL = """
import json, os, pty, select, signal, sys, time
child, terminal = pty.fork()
if not child:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.execv("/bin/sh", ["sh", "-c", sys.argv[1]])
text, has_typed = b"", False
while select.select([terminal], [], [], 30 if has_typed else 200)[0]:
    try:
        text += os.read(terminal, 4096)
    except OSError:
        print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), text.decode()]))
        break
    if text.count(b"waiting") == 2 and not has_typed:
        time.sleep(0.3)
        has_typed = os.write(terminal, b"\\x03")
else:
    os.kill(child, signal.SIGTERM)
    sys.exit(f"it hangs after {text}")
"""


def python(*arguments, ranks=None):
    return shlex.join(python_command(*arguments, ranks=ranks))


def on_a_terminal(line):
    run = launch("-c", TERMINAL, line, TERM="xterm")
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


@pytest.mark.parametrize("ranks", [None, 2])
def test_progress_shows_on_a_terminal_and_is_erased_but_not_in_a_pipe(ranks):
    solve = python("-m", "psbd", *SOLVE, ranks=ranks)
    live, piped = on_a_terminal(f"{solve}; echo PIPED; {solve} | cat")[1].split("PIPED")
    assert re.search(r"\riteration \d+, residual \d\.\d\de[-+]\d\d, \d+\.\d s\x1b\[K\r\x1b\[Kmatrix ", live)
    assert "converged" in piped
    assert "\x1b" not in piped
    assert "loading" not in piped


def test_progress_can_be_switched_off():
    status, text = on_a_terminal(python("-m", "psbd", *SOLVE, "--no-progress"))
    assert (status, "converged" in text, "\x1b" in text) == (0, True, False)


IMPATIENT = "import psbd, psbd.cli, sys; psbd.backend.codegen.compile_timer.NOTICEABLE = 0; "
NORM = (
    IMPATIENT + "x = psbd.Vector.zeros(psbd.Descriptor.block(2, psbd.Context(device=sys.argv[1]))); x.norm(), x.sum()"
)


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_program_says_once_that_it_compiles_and_only_to_a_terminal(device, tmp_path, ranks):
    def run(folder):
        return f"PSBD_CACHE_DIR={folder} CUPY_CACHE_DIR={folder} {python('-c', NORM, device, ranks=ranks)}"

    first, again = run(tmp_path / "first"), run(tmp_path / "again")
    status, text = on_a_terminal(f"{first} && echo CACHED && {first} && echo PIPED && {again} 2>&1 | cat")
    assert (status, re.findall(f"{COMPILING}|CACHED|PIPED", text)) == (0, [COMPILING, "CACHED", "PIPED"])


def test_the_notice_of_compiling_stands_above_the_progress(tmp_path):
    solve = python("-c", IMPATIENT + f"psbd.cli.main({SOLVE})")
    text = on_a_terminal(f"PSBD_CACHE_DIR={tmp_path} {solve}")[1]
    assert text.startswith(f"\rloading\x1b[K\r\x1b[K{COMPILING}\r\n\rloading\x1b[K")
    assert text.count(COMPILING) == 1


def test_ctrl_c_ends_ranks_that_wait_in_mpi():
    script = f"""
import sys
from mpi4py import MPI
from psbd import cli
def wait(*arguments, **options):
    print("waiting", flush=True)
    MPI.COMM_WORLD.recv()
cli.arguments.load = wait
sys.exit(cli.main({SOLVE}))
"""
    status, text = on_a_terminal("exec " + python("-c", script, ranks=2))
    assert status != 0
    assert text.count("waiting") == 2
    assert "Traceback" not in text


def test_ctrl_c_while_writing_keeps_the_earlier_file_and_leaves_no_draft(tmp_path):
    script = f"""
import signal, sys
from psbd import cli, io
signal.signal(signal.SIGINT, signal.default_int_handler)
io.matrix_market.write_vector = lambda file, values: signal.raise_signal(signal.SIGINT)
sys.exit(cli.main({[*SOLVE, "--output", "x.mtx"]}))
"""
    (tmp_path / "x.mtx").write_text("earlier")
    run = launch("-c", script, cwd=tmp_path)
    assert (run.returncode, "Traceback" in run.stderr) == (-signal.SIGINT, False)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"x.mtx": "earlier"}


def test_a_closed_pipe_is_no_error():
    script = f"""
import os, sys
from psbd.cli import main
reader, writer = os.pipe()
os.dup2(writer, 1)
os.close(reader)
sys.exit(main({SOLVE}))
"""
    run = launch("-c", script)
    assert (run.returncode, "BrokenPipe" in run.stderr) == (0, False)
