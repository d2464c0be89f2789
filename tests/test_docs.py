import re

import pytest

from tests.support import ROOT

EXAMPLES = [
    pytest.param(code, id=page.name)
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for code in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_examples_run_and_their_solves_converge(code):
    names = {}
    exec(code, names)
    assert "result" not in names or names["result"].converged
