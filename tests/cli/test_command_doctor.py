"""`psbd doctor`, on this machine and on broken ones."""

import json
import os
import re

import pytest

from psbd.cli import doctor
from psbd.cli.doctor import Place
from psbd.halo.mpi import Staged
from tests.support import launch

SOUND_LAUNCHER = "echo '<size 2>'; echo '<size 2>'"


def by_topic(out):
    return {finding["topic"]: finding for finding in json.loads(out)["findings"]}


@pytest.fixture
def put_launcher(tmp_path, monkeypatch):
    """Make a shell script the first mpiexec on the path."""

    def put(script):
        (tmp_path / "mpiexec").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "mpiexec").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    return put


def test_a_sound_job_passes(ctx, command, put_launcher):
    put_launcher(SOUND_LAUNCHER)
    status, out, _ = command("--json", name="doctor")
    report = json.loads(out)
    assert (status, report["ok"], report["ranks"], report["device"]) == (0, True, ctx.size, ctx.device)
    assert [place["rank"] for place in report["binding"]] == list(range(ctx.size))
    assert report["binding"][ctx.rank]["cores"] == sorted(os.sched_getaffinity(0))
    assert (report["binding"][0]["gpu"] is None) == (ctx.device == "cpu")
    assert command(name="doctor")[1].count("transport ok       staged passed") == 1
    if ctx.device == "cpu":
        status, out, _ = command("--json", "--transport", "nccl", name="doctor")
        assert (status, by_topic(out)["transport"]["status"]) == (1, "problem")


def test_an_exchange_that_sends_stale_numbers_is_noticed(ctx):
    class Stale(Staged):
        def transfer(self, outgoing, incoming):
            return super().transfer(outgoing._replace(array=outgoing.array.copy()), incoming)

    sound = doctor.try_exchange(ctx.link)
    assert sound.status == "ok"
    assert re.search(r"passed 1.* in [\d.]+ ms, and took a sum in [\d.]+ ms", sound.detail)
    assert doctor.try_exchange(Stale(ctx.comm, ctx.backend)).status == "problem"


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ([("a", [0], "x"), ("a", [1], "y")], ["a core and a GPU for each rank"]),
        ([("a", [0, 1], "x"), ("a", [2, 3], "y"), ("b", [0, 1], "x")], ["a core and a GPU for each rank"]),
        ([("a", [0, 1], "x"), ("b", [0], "x")], ["rank 1 has one core"]),
        ([("a", [0, 1], None), ("a", [0], None), ("a", [1], None)], ["3 ranks share 2 cores on a"]),
        ([("a", [3], "x"), ("a", [3], "x")], ["2 ranks share 1 core on a", "2 ranks share GPU x on a"]),
    ],
)
def test_shared_cores_and_cards_are_noticed(places, expected):
    findings = doctor.examine_binding([Place(rank, *place) for rank, place in enumerate(places)])
    assert all(words in finding.detail for finding, words in zip(findings, expected, strict=True))


@pytest.mark.serial
@pytest.mark.parametrize(
    ("script", "status", "words"),
    [
        (SOUND_LAUNCHER, "ok", "reach each other"),
        ('shift 2; "$@"', "problem", "belongs to a different MPI"),
        ("echo not on a login node >&2; exit 1", "warning", "not on a login node"),
    ],
)
def test_the_launcher_on_the_path_is_tried(put_launcher, script, status, words):
    put_launcher(script)
    finding = doctor.try_launcher("some MPI")
    assert (finding.status, words in finding.detail) == (status, True)


@pytest.mark.serial
def test_it_says_what_to_install_without_mpi_and_cupy(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    script = """
import sys
sys.modules["mpi4py.MPI"] = sys.modules["cupy"] = None
from psbd.cli import main
print(main(["doctor", "--json"]), main(["doctor", "--json", "--device", "cuda"]))
"""
    usual, on_cuda, statuses = launch("-c", script).stdout.splitlines()
    assert statuses == "0 1"
    assert [by_topic(usual)[topic]["status"] for topic in ("mpi", "gpu", "transport")] == ["warning", "warning", "ok"]
    assert "pip install 'mpich" in by_topic(usual)["mpi"]["remedy"]
    assert "pip install 'cupy" in by_topic(on_cuda)["gpu"]["remedy"]


@pytest.mark.serial
def test_a_launcher_of_another_mpi_is_a_problem():
    run = launch("-m", "psbd", "doctor", "--json", OMPI_COMM_WORLD_SIZE="4", OMPI_COMM_WORLD_RANK="0")
    assert run.returncode == 1
    assert "belongs to a different MPI" in by_topic(run.stdout)["mpi"]["detail"]
    assert "Use that library's mpiexec" in by_topic(run.stdout)["mpi"]["remedy"]
