"""Which GPU a process takes, and which one is current during and after a call. The GPUs are mocks."""

import inspect
import json
import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import psbd
from psbd.backend import Device, GpuObstacle, gpus, start_cuda
from psbd.backend.gpus import UnfitGpuError, architecture_for
from psbd.entries import BACKENDS
from psbd.utils import arrays
from psbd.utils.copying import Distributed
from tests.support import laplacian, launch

ON_MOCKS = """
import pytest, psbd, numpy as np
from concurrent.futures import ThreadPoolExecutor
from tests import mock_gpus
from tests.support import laplacian
cuda, S, ones = mock_gpus.install(4), laplacian(12), np.ones(12)
exact = np.linalg.solve(S.toarray(), ones)
def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()
"""


def run_on_mocks(script, ranks=None, **variables):
    done = launch("-c", ON_MOCKS + script, ranks=ranks, **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.serial
def test_each_call_runs_on_its_objects_gpu_and_leaves_the_users_current():
    run_on_mocks("""
def tour(ctx):
    A = psbd.Matrix.from_global(S, ctx=ctx)
    desc = A.row_desc
    b = psbd.Vector.from_global(ones, desc)
    b.local = ones
    solver = psbd.Solver(A, "cg", "jacobi")
    with ctx.profile():
        x = solver.solve(b).x
    assert np.allclose(x.gather(), exact) and np.allclose((A.T @ x - b).norm(), 0, atol=1e-6)
    assert psbd.dots((b, b))[0] == 12 and len(psbd.MultiVector.from_vectors([x, b]).gather()) == 12
    assert A.halo.begin(x).end().size == 0 and A.traits and (psbd.Jacobi().set_up(A) @ b).sum() == 6
    builder, entries = psbd.MatrixBuilder(desc), S.tocoo()
    builder.add(entries.row, entries.col, entries.data)
    B = builder.assemble()
    B.updater(entries.row, entries.col).set(2 * entries.data)
    assert B.triangular_solver().solve(b).max() > 0 and B.overlap(1).extend(b).size == 12
    assert psbd.solve(*psbd.gallery.problem("poisson3d:3", ctx), "cg", "jacobi").converged
    with pytest.raises(psbd.InputError):
        A @ psbd.Vector.zeros(psbd.Descriptor.block(5, ctx))
    return A, b

cuda.select(1)
two, three = psbd.Context(device="cuda:2"), psbd.Context(device="cuda:3")
(A, b), (_, other) = tour(two), tour(three)
assert (two.gpu, three.gpu, cuda.current()) == (2, 3, 1)
with pytest.raises(psbd.InputError, match="another communicator or device"):
    A @ other

in_thread(lambda: tour(two))
assert np.allclose(psbd.solve(S, ones, "cg", "jacobi", device="cuda:3").x, exact)
assert np.allclose(psbd.linalg.cg(S, ones, device="cuda:2")[0], exact)
F = psbd.formats.from_matrix(S, "csr", "cuda:3")
assert F.backend.gpu == 3 and np.allclose(F @ exact, ones)
assert psbd.Solver(S, "cg", "jacobi").ctx.gpu == psbd.Context().gpu == 1
assert (cuda.current(), cuda.contexts) == (1, {1, 2, 3})

with pytest.raises(psbd.InputError, match="no device 'cuda:4': this process sees the GPUs cuda:0 to cuda:3"):
    psbd.Context(device="cuda:4")

class OnGpuTwo:
    __dlpack_device__ = lambda self: (2, 2)
assert psbd.solvers.foreign.device_for(S, OnGpuTwo(), "auto") == "cuda:2"
""")


@pytest.mark.serial
def test_a_rank_under_srun_takes_its_own_gpu_in_every_thread_and_for_a_format():
    """Slurm's pmi2 gives no rank on the node. A format on GPU 0 does not draw later contexts there."""
    script = """
import os
from mpi4py import MPI
os.environ.update(PMI_SIZE="8", PMI_RANK="6", SLURM_STEP_NUM_TASKS="8", SLURM_PROCID="6", SLURM_LOCALID="2")
cuda.select(0)
assert psbd.formats.from_matrix(S, "csr", "cuda:0").backend.gpu == 0
assert psbd.formats.from_matrix(S, "csr", "cuda").backend.gpu == psbd.Solver(S, "cg", "jacobi").ctx.gpu == 2
assert cuda.current() == 0
assert psbd.Context(MPI.COMM_SELF).gpu == cuda.current() == 2
assert in_thread(lambda: psbd.Context(MPI.COMM_SELF).gpu) == 2
cuda.select(3)
assert psbd.Context(MPI.COMM_SELF).gpu == in_thread(lambda: psbd.Solver(S, "cg", "jacobi").ctx.gpu) == 3
"""
    run_on_mocks(script)


@pytest.mark.serial
def test_ranks_spread_over_the_gpus_unless_the_program_chooses():
    script = """
from mpi4py import MPI
rank = MPI.COMM_WORLD.rank
assert psbd.Context(MPI.COMM_SELF).gpu == psbd.Context().gpu == rank and cuda.contexts == {rank}
assert psbd.Context(device=f"cuda:{3 - rank}").gpu == 3 - rank and cuda.current() == rank
cuda.select(1 - rank)  # which on rank 1 looks like no choice at all
ctx = psbd.Context()
assert ctx.gpu == psbd.Context(MPI.COMM_SELF).gpu == 1 - rank and ctx.backend.sharers == 1
assert psbd.Context(device="cuda:2").backend.sharers == 2
"""
    run_on_mocks(script, ranks=2)


@pytest.mark.serial
def test_the_command_line_takes_a_gpus_number():
    script = """
from psbd.cli import main
assert main(["solve", "poisson3d:3", "--device", "cuda:2", "--json"]) == 0 and cuda.contexts == {2}
assert main(["solve", "poisson3d:3", "--device", "cuda:9"]) == 2
"""
    assert json.loads(run_on_mocks(script))["converged"]


def test_a_context_on_a_named_gpu_solves(ctx):
    if ctx.gpu is not None:
        named = psbd.Context(device=f"cuda:{ctx.gpu}")
        assert (named.device, named.gpu, named.backend) == ("cuda", ctx.gpu, ctx.backend)
        ctx = named
    assert psbd.solve(*psbd.gallery.problem("poisson3d:3", ctx), "cg", "jacobi").converged
    with pytest.raises(psbd.InputError, match=r"device is 'cuda:99', but the matrix is on '(cpu|cuda:\d)'"):
        psbd.Solver(psbd.Matrix.from_global(laplacian(4), ctx), device="cuda:99")


@pytest.mark.parametrize("name", ["cuda:", "cuda:N", "cuda:-1", "cuda:1.0", "cuda:1 ", "cpu:0", "auto:0", 1, None])
def test_a_malformed_device_is_refused(name):
    with pytest.raises(psbd.InputError, match="choose from auto, cpu, cuda, cuda:N"):
        Device.named(name)


def test_the_gpu_of_any_librarys_array_is_found():
    assert arrays.gpu_of(SimpleNamespace(__dlpack_device__=lambda: (2, 3))) == 3
    assert arrays.gpu_of(np.ones(2)) is arrays.gpu_of(laplacian(3)) is None


def test_every_class_of_distributed_objects_is_an_entry():
    kinds = [Distributed]
    for kind in kinds:
        kinds += kind.__subclasses__()
        is_base = kind.__module__ == Distributed.__module__
        assert is_base or issubclass(kind, tuple(BACKENDS)), f"{kind} needs a line in psbd.entries.BACKENDS"


def test_entries_look_like_plain_functions():
    assert pickle.loads(pickle.dumps(psbd.solve)) is psbd.solve
    assert "rtol" in inspect.signature(psbd.solve).parameters
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        psbd.linalg.gmres(laplacian(4), np.ones(4), callback=lambda _: None, device="cpu")
    assert [warning.filename for warning in caught] == [__file__]


CUDA_12, CUDA_13 = ([50, 60, 61, 70, 72, 75, 80, 86, 90], (12, 4)), ([75, 80, 86, 90, 100], (13, 0))


@pytest.mark.parametrize(("capability", "nvrtc", "target"), [(70, CUDA_12, 70), (75, CUDA_13, 75), (120, CUDA_12, 90)])
def test_the_newest_architecture_that_a_gpu_runs_is_taken(capability, nvrtc, target):
    assert architecture_for(capability, *nvrtc) == target


@pytest.mark.parametrize(
    ("capability", "nvrtc", "advice"),
    [
        (70, CUDA_13, "install psbd's extra `cuda12`"),
        (61, CUDA_12, "6.1, and psbd needs 7.0"),
        (60, CUDA_13, "6.0, and psbd needs 7.0"),
    ],
)
def test_an_old_gpu_is_never_sent_to_cuda_13(capability, nvrtc, advice):
    with pytest.raises(UnfitGpuError) as raised:
        architecture_for(capability, *nvrtc)
    message = str(GpuObstacle(raised.value))
    assert advice in message
    assert "extra `cuda13`" not in message


@pytest.mark.parametrize(("visible", "is_said"), [("7", True), ("", False), (None, False)])
def test_a_gpu_that_is_hidden_by_mistake_is_reported(visible, is_said, monkeypatch):
    monkeypatch.setattr(gpus, "has_nvidia_driver", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    obstacle = GpuObstacle(RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected"))
    assert obstacle.leaves_gpu_unused == ("CUDA_VISIBLE_DEVICES=7" in str(obstacle)) == is_said


@pytest.mark.serial
@pytest.mark.skipif(gpus.has_cupy(), reason="needs a machine without CuPy")
def test_without_cupy_no_folder_is_made_for_it(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "kernels"))
    assert isinstance(start_cuda().cause, ImportError)
    assert not any(tmp_path.iterdir())


# As CuPy does, it makes its folder as it is imported.
CUPY = """
import os
from tests.mock_gpus import MockCuda
folder = os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache"))
os.makedirs(folder, exist_ok=True)
cuda = MockCuda(1)
"""


@pytest.mark.serial
@pytest.mark.parametrize("is_name_taken", [False, True])
def test_without_a_home_both_devices_keep_kernels_in_a_temporary_folder(is_name_taken, tmp_path):
    script = """
import os, sys, psbd
from psbd.utils.folders import usable_cache_location
for name in ("CUPY_CACHE_DIR", "PSBD_CACHE_DIR", "XDG_CACHE_HOME"):
    os.environ.pop(name, None)
if sys.argv[1] == "True":
    os.symlink(os.getcwd(), f"psbd-kernels-{os.geteuid()}")
assert psbd.backend.start_cuda() is None and "CUPY_CACHE_DIR" not in os.environ
folder = sys.modules["cupy"].folder
assert folder == usable_cache_location("cpu")[0] == usable_cache_location("cuda")[0]
assert not os.path.islink(folder) and os.stat(folder).st_mode & 0o777 == 0o700
print(folder, end="")
"""
    (tmp_path / "cupy.py").write_text(CUPY)
    (tmp_path / "file").touch()
    done = launch("-c", script, is_name_taken, cwd=tmp_path, HOME=f"{tmp_path}/file/home", TMPDIR=str(tmp_path))
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"{tmp_path}/psbd-kernels-")
    assert (tmp_path / done.stdout).exists() != is_name_taken
