"""psbd as the `solver` of scikit-fem's `solve`, beside its default, which is SuperLU."""

import numpy as np
import pytest

import psbd

skfem = pytest.importorskip("skfem")
poisson = pytest.importorskip("skfem.models.poisson")

pytestmark = pytest.mark.serial


@pytest.mark.parametrize("constrain", ["condense", "enforce", "penalize"])
def test_each_way_to_set_boundary_values(device, constrain):
    basis = skfem.Basis(skfem.MeshTri().refined(4), skfem.ElementTriP2())
    A, b = poisson.laplace.assemble(basis), poisson.unit_load.assemble(basis)
    system = getattr(skfem, constrain)(A, b, x=1 + basis.doflocs[0], D=basis.get_dofs())
    x = skfem.solve(*system, solver=lambda A, b: psbd.solve(A, b, device=device).x)
    np.testing.assert_allclose(x, skfem.solve(*system), rtol=1e-6)
