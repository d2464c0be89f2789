"""Whatever has happened to the kernels on the disk, a run gives the right answer."""

import pytest

from tests.support import launch

pytestmark = pytest.mark.serial

NORM = """
import sys, psbd
x = psbd.Vector.from_global([3, 4], psbd.Descriptor.block(2, psbd.Context(device=sys.argv[1])))
print(x.norm(), x.sum())
"""
FULL_DISK = """
import resource, signal, sys
sys.dont_write_bytecode = True  # Python would keep its own files cut short
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
from mpi4py import MPI
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
"""
COUNT_READS = """
import atexit, os, sys
reads = []
folder = os.environ["PSBD_CACHE_DIR"]
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).startswith(folder) and reads.append(args))
atexit.register(lambda: print(len(reads), "reads", file=sys.stderr))
"""


@pytest.fixture
def run(device, tmp_path):
    def run(before="", folder=tmp_path):
        done = launch("-c", before + NORM, device, PSBD_CACHE_DIR=str(folder), CUPY_CACHE_DIR=str(folder))
        assert (done.returncode, done.stdout) == (0, "5.0 7.0\n"), done.stderr
        return done.stderr

    return run


def inodes(folder):
    return {path.name: path.stat().st_ino for path in folder.iterdir()}


def test_entries_are_reused_and_damaged_or_open_ones_are_replaced(run, tmp_path):
    run()
    sound = inodes(tmp_path)
    run()
    assert inodes(tmp_path) == sound

    first, second, *others = sorted(tmp_path.iterdir())
    content = bytearray(first.read_bytes())
    content[len(content) // 2] ^= 1
    first.write_bytes(content)
    second.chmod(0o666)
    for path in others:
        path.write_bytes(path.read_bytes()[:50])
    run()
    assert inodes(tmp_path).keys() == sound.keys()
    assert first.read_bytes() != content
    assert not second.stat().st_mode & 0o022
    assert all(path.stat().st_size > 50 for path in others)

    tmp_path.chmod(0o777)
    errors = run(COUNT_READS)
    assert "since other users can write to it" in errors
    assert errors.endswith("\n0 reads\n")


def test_a_full_disk_does_not_stop_a_run_nor_leave_pieces(run, tmp_path):
    run(FULL_DISK)
    assert not inodes(tmp_path)


def test_an_unusable_folder_does_not_stop_a_run(tmp_path):
    (tmp_path / "file").touch()
    assert launch("-c", NORM, "cpu", PSBD_CACHE_DIR=str(tmp_path / "file" / "cache")).stdout == "5.0 7.0\n"


def test_ranks_that_compile_at_once_leave_a_sound_cache(tmp_path):
    script = """
import sys, numpy as np, psbd
from mpi4py import MPI
rank, ctx = MPI.COMM_WORLD.rank, psbd.Context(MPI.COMM_SELF, "cpu")
for dtype in np.roll(["float64", "complex64"], rank // 2):
    A = psbd.Matrix.from_global(np.array([[1, 2], [0, 3]], dtype), ctx)
    assert (A @ psbd.Vector.from_global([5, 7], A.col_desc, dtype)).local.tolist() == [19, 21]
"""

    def run_and_list(ranks):
        run = launch("-c", script, ranks=ranks, PSBD_CACHE_DIR=str(tmp_path / str(ranks)))
        assert run.returncode == 0, run.stderr
        return inodes(tmp_path / str(ranks))

    compiled = run_and_list(3)
    assert len(compiled) > 4
    assert compiled.keys() == run_and_list(1).keys()
    assert run_and_list(3) == compiled


def test_kernels_for_another_processor_are_kept_apart(tmp_path):
    counts = []
    for variables in ({}, {"PSBD_CPU": "generic"}):
        assert launch("-c", NORM, "cpu", PSBD_CACHE_DIR=str(tmp_path), **variables).stdout == "5.0 7.0\n"
        counts.append(len(inodes(tmp_path)))
    assert counts[1] == 2 * counts[0] > 0
    assert "PSBD_CPU" in launch("-c", NORM, "cpu", PSBD_CPU="pentium").stderr.splitlines()[-1]
