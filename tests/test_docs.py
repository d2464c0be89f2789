"""The programs in the README and the manual."""

import re

import numpy as np
import pytest
from scipy.sparse.linalg import spsolve

from tests.support import ROOT, grid, whole


def programs(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("code", [pytest.param(code, id=page.name) for page in PAGES for code in programs(page)])
def test_programs_run(code):
    """A program fails by its own assertions, or by the `ConvergenceError` that a solve raises."""
    for library in re.findall(r"^(?:import|from) (jax|petsc4py|torch)\b", code, re.MULTILINE):
        pytest.importorskip(library)
    exec(code, {})


def test_the_first_program_solves_its_system():
    """Each row of its matrix sums to 0.5 and b is 1, so x is 2."""
    names = {}
    exec(programs(ROOT / "README.md")[0], names)
    np.testing.assert_allclose(whole(names["result"].x), np.full(1000, 2.0), rtol=1e-6)


def test_the_tutorial_finds_the_steady_state_that_scipy_does():
    names = {}
    exec(programs(ROOT / "docs" / "tutorial.md")[0], names)
    n = names["n"]
    expected = spsolve(grid(n, n), np.full(n * n, 1 / n**2))
    np.testing.assert_allclose(whole(names["steady"]), expected, rtol=1e-5)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_the_scripts_that_a_page_names_exist(page):
    for name in re.findall(r"\b(?:scripts/[\w/]+|bench_\w+)\.py\b", page.read_text(encoding="utf-8")):
        assert (ROOT / name).exists() or (ROOT / "scripts" / "benchmarks" / name).exists(), name
