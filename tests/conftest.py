"""Every test runs on each device that is present, and on however many ranks pytest was started on."""

import os
import subprocess
import sys
import time
from contextlib import nullcontext

import numpy as np
import pytest
from mpi4py import MPI

import psbd
from psbd.halo import TRANSPORTS
from psbd.utils.dtypes import SCALAR_TYPES
from tests import nvrtc

WORLD = MPI.COMM_WORLD
MOST_RANKS = {"serial": 1, "two_ranks_suffice": 2}  # that a test with the marker runs on


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "cuda"], help="test only this device, and fail if it is missing")
    parser.addoption("--transport", default="auto", choices=TRANSPORTS, help="the transport of the GPU's contexts")
    parser.addoption("--rounds", type=int, default=1000, help="of fresh values, in the long test of `peer`")
    parser.addoption("--no-pool", action="store_true", help="give each GPU array its own allocation, for memcheck")


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    config.devices = [config.option.device] if config.option.device else sorted({"cpu", psbd.Context().device})
    if config.option.no_pool:
        psbd.Context(device="cuda").backend.xp.cuda.set_allocator(None)
    if WORLD.size > 1:
        config.pluginmanager.register(AbortOnFailure(config))
    if WORLD.rank > 0:
        config.get_terminal_writer()._file = open(os.devnull, "w")  # noqa: PTH123, SIM115


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """Open MPI has added this process's identity to the environment. Workers that inherit it cannot run mpiexec."""
    inherited = subprocess.check_output([sys.executable, "-c", "import os; print(*os.environ)"], text=True)
    for name in set(inherited.split()) - set(os.environ):
        os.unsetenv(name)


def pytest_report_header(config):
    return f"psbd: {WORLD.size} rank(s), devices {', '.join(config.devices)}, transport {config.option.transport}"


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", metafunc.config.devices)


def pytest_collection_modifyitems(config, items):
    unfit = [marker for marker, most in MOST_RANKS.items() if WORLD.size > most]
    kept, left_out = [], []
    for item in items:
        (left_out if any(map(item.get_closest_marker, unfit)) else kept).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=left_out)


class AbortOnFailure:
    """A rank that fails alone would leave the others waiting, so it prints its traceback and ends the run."""

    def __init__(self, config):
        self.config = config

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        report = yield
        self.pytest_collectreport(report)
        return report

    def pytest_collectreport(self, report):
        if report.failed:
            with self.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
                print(f"\nFAILED on rank {WORLD.rank}: {report.nodeid}\n{report.longreprtext}", file=sys.stderr)
                sys.stderr.flush()
                time.sleep(1)  # lets the launcher pass the text on
                WORLD.Abort(1)


@pytest.fixture(scope="session", autouse=True)
def cuda_twins_compile(request):
    """Without a GPU, compile the CUDA form of every kernel that any test runs on the CPU."""
    is_wanted = "cuda" not in request.config.devices and nvrtc.AVAILABLE and WORLD.rank == 0
    with nvrtc.shadowing_the_cpu(request.config.cache.mkdir("nvrtc")) if is_wanted else nullcontext():
        yield


@pytest.fixture
def ctx(device, pytestconfig):
    """Afterwards all ranks must have counted the same communications, or a rank's exit could end a sound job."""
    ctx = psbd.Context(device=device, transport=pytestconfig.option.transport if device == "cuda" else "auto")
    yield ctx
    assert len(set(WORLD.allgather(ctx.comm.communications))) == 1


@pytest.fixture(params=SCALAR_TYPES)
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture(params=list(psbd.formats.FORMATS))
def format(request):
    return request.param


@pytest.fixture(params=list(psbd.krylov.METHODS))
def method(request):
    return request.param


@pytest.fixture(params=list(psbd.precond.PRECONDITIONERS))
def preconditioner(request):
    return request.param


@pytest.fixture
def rng():
    """The same random numbers on every rank."""
    return np.random.default_rng(2024)


@pytest.fixture
def folder(tmp_path):
    """One temporary folder for all ranks."""
    return WORLD.bcast(tmp_path)
