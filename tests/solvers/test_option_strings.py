"""Methods and preconditioners with options, as the command line and PETSc's options spell them."""

import re

import pytest

import psbd
from psbd.krylov import METHODS
from psbd.precond import PRECONDITIONERS
from psbd.solvers import option_strings

pytestmark = pytest.mark.serial

TABLE = METHODS | PRECONDITIONERS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cg", psbd.CG()),
        ("gmres:restart=50", psbd.GMRES(restart=50)),
        ("auto:lu=False,memory=2e9", psbd.Auto(lu=False, memory=2e9)),
        ("ilu:fill=1, sweeps=none", psbd.ILU(fill=1)),
        ("lu:max-entries=5e6", psbd.LU(max_entries=5_000_000)),
        ("chebyshev:bounds=0.1,2,degree=3", psbd.Chebyshev(degree=3, bounds=(0.1, 2.0))),
        ("amg:cycle=W,smoother=l1-jacobi", psbd.AMG(cycle="W", smoother="l1-jacobi")),
        ("schwarz:solver.fill=2", psbd.Schwarz(solver=psbd.ILU(fill=2))),
        ("schwarz:solver.drop=1e-4,overlap=2,solver=ilut", psbd.Schwarz(2, psbd.ILUT(drop=1e-4))),
    ],
)
def test_options_are_read(text, expected):
    assert option_strings.parse(text, TABLE, "choice") == expected
    assert option_strings.parse(option_strings.spelled(expected), TABLE, "choice") == expected


@pytest.mark.parametrize("name", TABLE)
def test_every_option_of_every_choice_can_be_set(name):
    assert option_strings.parse(option_strings.spelled(TABLE[name]()), TABLE, "choice") == TABLE[name]()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gmers:restart=5", "unknown choice 'gmers': choose from auto, cg"),
        ("cg:restart=5", "cg has no options"),
        ("ilu:level=1", "unknown option 'level'; ilu has the options fill=0, sweeps=none"),
        ("gmres:50", "not of the form OPTION=VALUE; gmres has the options restart=30"),
        ("gmres:restart=5,restart=6", "given twice"),
        ("gmres:restart=2.5", "restart must be an integer, not '2.5'"),
        ("gmres:restart=1e999", "restart must be an integer"),
        ("gmres:restart=2*3", "restart must be an integer"),
        ("gmres:restart=0", "restart must be an integer"),
        ("gmres:restart.x=1", "unknown option 'restart.x'"),
        ("auto:lu=maybe", "lu must be true or false"),
        ("chebyshev:bounds=1", "bounds must be a number and a number joined by a comma, or none"),
        ("amg:cycle=F", "choose from V, W"),
        ("schwarz:solver=cg", "solver must be one of none, jacobi, l1-jacobi, chebyshev, ilu, ic,"),
        ("schwarz:solver=lu,solver.fill=1", "lu has the options max_entries"),
    ],
)
def test_a_bad_option_is_refused_with_what_is_valid(text, message):
    with pytest.raises(psbd.InputError, match=re.escape(message)):
        option_strings.parse(text, TABLE, "choice")
