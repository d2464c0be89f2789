"""`psbd.torch.solve`."""

import gc
import weakref

import numpy as np
import pytest

import psbd
from tests.gradients.support import EXACTLY, KINDS, assert_near, differences, problem, told
from tests.support import assert_refused, convection, laplacian, neumann

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.serial, pytest.mark.filterwarnings("ignore:Sparse .*:UserWarning")]


@pytest.fixture
def tensor(device):
    """Makes tensors on the device. Each test starts without kept solvers."""
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    psbd.keep_solvers(psbd.keep_solvers(0))
    return lambda array, grad=False: torch.tensor(np.asarray(array), device=device, requires_grad=grad)


def sparse(S, values):
    """SciPy's pattern with a tensor's values."""
    if S.format == "coo":
        return torch.sparse_coo_tensor(np.stack(S.coords), values, S.shape, device=values.device)
    make = torch.sparse_csr_tensor if S.format == "csr" else torch.sparse_csc_tensor
    return make(*(torch.tensor(array, device=values.device) for array in (S.indptr, S.indices)), values, S.shape)


def numpy(tensor):
    return tensor.detach().cpu().resolve_conj().numpy()


@pytest.mark.parametrize(("kind", "format"), [*((kind, "coo") for kind in KINDS), ("real", "csr"), ("real", "csc")])
def test_gradients_agree_with_finite_differences(tensor, rng, kind, format):
    S, b, target = problem(rng, kind, columns=(2,) if format == "coo" else ())
    S = S.asformat(format)
    values, rhs = tensor(S.data, True), tensor(b, True)
    x = psbd.torch.solve(sparse(S, values), rhs, **EXACTLY)
    assert x.device == rhs.device
    assert_near(numpy(x), np.linalg.solve(S.toarray(), b))
    (x - tensor(target)).abs().square().sum().backward()
    for leaf, expected in zip((values, rhs), differences(S, b, target), strict=True):
        assert_near(numpy(leaf.grad), expected)


@pytest.mark.parametrize("format", ["coo", "csr"])
def test_only_the_gradient_for_b_can_be_differentiated(tensor, rng, format):
    S, b, _ = problem(rng, "real")
    S, inverse = S.asformat(format), np.linalg.inv(S.toarray())
    values, rhs = tensor(S.data, True), tensor(b, True)
    loss = psbd.torch.solve(sparse(S, values), rhs, **EXACTLY).square().sum() / 2
    with pytest.raises(psbd.InputError, match="create_graph"):
        torch.autograd.grad(loss, values, create_graph=True)

    loss = psbd.torch.solve(sparse(S, values), rhs, **EXACTLY).square().sum() / 2
    torch.autograd.grad(loss, rhs, create_graph=True)[0].sum().backward()
    x, y = inverse @ b, inverse.sum(1)  # that sum is y.dot(x)
    assert_near(numpy(rhs.grad), y @ inverse)
    of_entries = -np.outer(y @ inverse, x) - np.outer(x @ inverse, y)
    assert_near(numpy(values.grad), of_entries[S.tocoo().coords])


def test_duplicates_are_added(tensor, rng):
    S, b, _ = problem(rng, "complex", n=3)
    indices = np.tile(np.stack(S.tocoo().coords), 2)

    def solve(values, b):
        return psbd.torch.solve(torch.sparse_coo_tensor(indices, values, device=b.device), b, **EXACTLY)

    inputs = tensor(np.tile(S.data, 2), True), tensor(b, True)
    assert torch.autograd.gradcheck(solve, inputs)


@pytest.mark.parametrize("format", ["coo", "csr"])
@pytest.mark.parametrize("kind", ["real", "complex"])
def test_a_sparse_leaf_gets_a_sparse_gradient(tensor, rng, kind, format):
    S, b, target = problem(rng, kind)
    A = sparse(S.asformat(format), tensor(S.data)).requires_grad_()
    (psbd.torch.solve(A, tensor(b)) - tensor(target)).abs().square().sum().backward()
    assert A.grad.layout == A.layout
    assert_near(numpy(A.grad.to_dense())[S.nonzero()], differences(S, b, target)[0])


def test_a_matrix_in_blocks(tensor, rng):
    S, b, _ = problem(rng, "real")
    A = tensor(S.toarray()).to_sparse_bsr((2, 2))
    assert_near(numpy(psbd.torch.solve(A, tensor(b), **EXACTLY)), np.linalg.solve(S.toarray(), b))


def test_a_large_csr_tensor_never_becomes_dense(tensor):
    """That would take 2 TB. The loss is homogeneous of degree -2 in the values, and uses them twice."""
    S = laplacian(500_000)
    values = tensor(np.where(S.data > 0, 4.0, -1.0), True)
    A = sparse(S, values)
    loss = psbd.torch.solve(A, psbd.torch.solve(A, tensor(np.ones(500_000)), **EXACTLY), **EXACTLY).sum()
    loss.backward()
    assert (values.grad @ values).item() == pytest.approx(-2 * loss.item())


def test_solves_that_share_a_set_up_may_be_differentiated_in_any_order(tensor, rng):
    S, b, target = problem(rng, "real")
    scaled = [S * rng.uniform(0.8, 1.2, S.shape[0]) for _ in range(3)]
    leaves = [tensor(each.tocsr().data, True) for each in scaled]
    with told() as count:
        solutions = [psbd.torch.solve(sparse(S, values), tensor(b), verbose=True, **EXACTLY) for values in leaves]
        for k in 2, 0, 1:
            (solutions[k] - tensor(target)).square().sum().backward()
            assert_near(numpy(leaves[k].grad), differences(scaled[k].tocsr(), b, target)[0])
            assert (count("refreshing") == 2) == (k == 2)  # the last solve's values are still in place
    assert (count("setting up"), count("converged")) == (1, 6)


def test_a_pattern_that_is_changed_in_place_is_noticed(tensor):
    A = torch.sparse_csr_tensor(tensor([0, 2, 3]), tensor([0, 1, 1]), tensor([1.0, 2.0, 4.0]), (2, 2))
    assert_near(numpy(psbd.torch.solve(A, tensor([3.0, 4.0]))), [1, 1])
    A.crow_indices()[1], A.col_indices()[1] = 1, 0
    assert_near(numpy(psbd.torch.solve(A, tensor([3.0, 4.0]))), [3, -0.5])


@pytest.mark.parametrize("format", ["coo", "csr"])
def test_values_that_change_before_the_backward_pass_give_no_wrong_gradient(tensor, format):
    values, b, i = tensor([2.0, 4.0]), tensor([1.0, 1.0], True), tensor([0, 1])
    if format == "coo":
        A = torch.sparse_coo_tensor(torch.stack([i, i]), values, is_coalesced=True)
    else:
        A = torch.sparse_csr_tensor(tensor([0, 1, 2]), i, values, (2, 2))
    loss = psbd.torch.solve(A, b).sum()
    values *= 2
    loss.backward()
    assert_near(numpy(b.grad), [0.5, 0.25])


def test_vmap_over_b_and_compile(tensor, rng):
    S, b, _ = problem(rng, "real")
    A, inverse = sparse(S, tensor(S.data)), np.linalg.inv(S.toarray())

    def solve(b):
        return psbd.torch.solve(A, 2 * b, **EXACTLY) / 2

    assert_near(numpy(torch.vmap(solve, 1, 1)(tensor(np.eye(12)))), inverse)
    assert_near(numpy(torch.compile(solve, backend="eager")(tensor(b))), inverse @ b)


def test_only_the_latest_solvers_are_kept(tensor):
    matrices = []

    class Noting(psbd.Jacobi):
        def analyse(self, A, definite):
            matrices.append(weakref.ref(A))
            return super().analyse(A, definite)

    for n in 5, 6, 7, 8, 5, 9, 5:
        psbd.torch.solve(sparse(laplacian(n), tensor(laplacian(n).data)), tensor(np.ones(n)), "cg", Noting())
    gc.collect()
    assert [A() and A().shape[0] for A in matrices] == [5, None, 7, 8, 9]
    psbd.keep_solvers(psbd.keep_solvers(0))
    gc.collect()
    assert not any(A() for A in matrices)


def test_a_failure_raises_or_gives_nan(tensor):
    S = neumann(4)
    values, b = tensor(S.data, True), np.arange(16.0)
    with pytest.raises(psbd.ConvergenceError, match="inconsistent"):
        psbd.torch.solve(sparse(S, values), tensor(b))
    with pytest.raises(psbd.ConvergenceError, match="adjoint solve"):
        psbd.torch.solve(sparse(S, values), tensor(b - 7.5))[0].backward()
    X = psbd.torch.solve(sparse(S, values), tensor(np.c_[b, b - 7.5, b * np.nan]), check=False)
    assert numpy(X.isnan().sum(0)).tolist() == [16, 0, 16]
    X[0, 1].backward()
    assert values.grad.isnan().all()


def test_single_precision_and_strided_operands(tensor, rng):
    S, B = convection(5), rng.standard_normal((25, 4)).astype(np.float32)
    x = psbd.torch.solve(sparse(S, tensor(S.data.astype(np.float32))), tensor(B)[:, ::2], "gmres", "jacobi")
    assert x.dtype == torch.float32
    assert_near(numpy(x), np.linalg.solve(S.toarray(), B[:, ::2]), 1e-4)


def test_work_on_another_stream_is_awaited(tensor, device):
    if device != "cuda":
        pytest.skip("the CPU has no streams")
    S, stream = convection(30), torch.cuda.Stream()
    values, b, square = tensor(S.data, True), tensor(np.zeros(900)), tensor(np.ones((4000, 4000)))
    psbd.torch.solve(sparse(S, values), b + 1, **EXACTLY).sum().backward()
    expected, values.grad = numpy(values.grad), None
    with torch.cuda.stream(stream):
        A, late = sparse(S, values), (square @ square @ square)[0, :900] / 4000**2
        x = psbd.torch.solve(A, late, **EXACTLY)
        x.register_hook(lambda gradient: gradient * (square @ square @ square)[0, :900] / 4000**2)
        x.sum().backward()
        assert_near(numpy(values.grad), expected)


def test_bad_input_is_refused(tensor):
    def csr(offsets, columns, values=(1.0, 1.0, 1.0), grad=False):
        return torch.sparse_csr_tensor(tensor(offsets), tensor(columns), tensor(values, grad), (2, 2))

    A, b, solve = csr([0, 2, 3], [0, 1, 1]), tensor([1.0, 1.0]), psbd.torch.solve
    assert_refused(
        [
            (lambda: solve(A.to_dense(), b), "must be a sparse tensor"),
            (lambda: solve(laplacian(2), b), "A must be a torch.Tensor"),
            (lambda: solve(A, b[:1]), r"shape \(2,\) or \(2, k\)"),
            (lambda: solve(tensor(np.ones((2, 3))).to_sparse(), b), "square"),
            (lambda: solve(A, b, "unknown"), "method"),
            (lambda: solve(A, b * np.inf), "infinity"),
            (lambda: solve(csr([0, 4, 3], [0, 1, 1]), b), "offsets"),
            (lambda: solve(csr([0, 2, 3], [0, 2, 1]), b), "column index"),
            (lambda: solve(csr([0, 2, 3], [1, 0, 1], grad=True), b), "must ascend"),
            (lambda: solve(csr([0, 2, 3], [0, 1, 1], [1.0, np.nan, 1.0]), b), "NaN"),
        ]
    )
    assert_near(numpy(solve(A, b)), [0, 1])


def test_torch_func_takes_first_derivatives_for_the_values_and_refuses_second_ones(tensor, rng):
    S, b, target = problem(rng, "real")
    S = S.tocoo()

    def loss(values):
        return (psbd.torch.solve(sparse(S, values), tensor(b), **EXACTLY) - tensor(target)).square().sum()

    assert_near(numpy(torch.func.grad(loss)(tensor(S.data))), differences(S, b, target)[0])
    with pytest.raises(psbd.InputError, match="create_graph"):
        torch.func.grad(lambda values: torch.func.grad(loss)(values).sum())(tensor(S.data))


def test_a_backward_pass_can_be_mapped(tensor, rng):
    S, b, _ = problem(rng, "real")
    rhs = tensor(b, True)
    x = psbd.torch.solve(sparse(S.tocsr(), tensor(S.tocsr().data, True)), rhs, **EXACTLY)
    jacobian = torch.vmap(lambda row: torch.autograd.grad(x, rhs, row, retain_graph=True)[0])(tensor(np.eye(b.size)))
    assert_near(numpy(jacobian), np.linalg.inv(S.toarray()))
