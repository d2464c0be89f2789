"""Vectors to and from other libraries, without a copy. PyTorch's and JAX's tests run where those are installed."""

import os

import numpy as np
import pytest

import psbd
from tests.support import assert_refused, definite_matrix, host, laplacian, whole

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

serial = pytest.mark.serial
CYCLES = 200_000_000  # of a kernel that outlasts the host's next calls


class OnlyDLPack:
    """An array of a library that offers nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture
def torch(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture
def jax_device(jax, device):
    if device == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    return jax.devices("gpu" if device == "cuda" else "cpu")[0]


@pytest.fixture
def cupy(device):
    if device != "cuda":
        pytest.skip("needs a GPU")
    return pytest.importorskip("cupy")


def address(array):
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


def delay(cupy):
    """Keep CuPy's current stream busy."""
    source = 'extern "C" __global__ void spin(long long n) { for (long long t = clock64(); clock64() - t < n;); }'
    cupy.RawKernel(source, "spin")((1,), (1,), (np.int64(CYCLES),))


def test_vectors_share_memory_in_both_directions(ctx):
    xp, desc = ctx.backend.xp, psbd.Descriptor.block(9, ctx)
    array = xp.asarray(desc.owned.astype(float))
    x = psbd.Vector.from_dlpack(OnlyDLPack(array), desc)
    array *= 2
    assert whole(x).tolist() == list(range(0, 18, 2))
    assert address(xp.from_dlpack(x)) == address(array)
    X = psbd.MultiVector.from_vectors([x, -x])
    assert address(xp.from_dlpack(X)) == address(X.local)
    assert host(xp.from_dlpack(X)).tolist() == [[2 * i, -2 * i] for i in desc.owned]


def test_what_cannot_be_shared_is_refused_on_every_rank(ctx):
    xp, desc, last = ctx.backend.xp, psbd.Descriptor.from_counts(3, ctx), ctx.rank == ctx.size - 1
    cases = [(xp.ones(6)[::2], "not contiguous"), (xp.ones(3, int), "its dtype is int64"), (xp.ones(4), "has shape")]
    cases += [(np.ones(3), "not on the context's device")] * (ctx.device == "cuda")
    cases += [(xp.ones(3, np.float32), "must be the same on all ranks")] * (ctx.size > 1)
    for array, message in cases:
        with pytest.raises(psbd.InputError, match=message):
            psbd.Vector.from_dlpack(array if last else xp.ones(3), desc)


@serial
def test_a_read_only_array_is_read_but_never_written():
    A, array = psbd.Matrix.from_global(laplacian(3), psbd.Context(device="cpu")), np.ones(3)
    array.flags.writeable = False
    x = psbd.Vector.from_dlpack(array, A.row_desc)
    y = A @ x
    assert y.local.tolist() == [1, 0, 1]
    writes = [lambda: x.axpby(1, y), lambda: A.apply(y, out=x), lambda: setattr(x, "local", y.local)]
    writes.append(lambda: psbd.Halo(x.desc, [0]).accumulate([1.0], x))
    assert_refused([(write, "read-only") for write in writes])


@serial
def test_torch_shares_memory(torch, ctx):
    tensor = torch.arange(5, dtype=torch.float64, device=ctx.device)
    x = psbd.Vector.from_dlpack(tensor, psbd.Descriptor.block(5, ctx))
    assert tensor.data_ptr() == address(x.local) == torch.from_dlpack(x).data_ptr()
    x.axpby(1, x)
    assert tensor.tolist() == [0, 2, 4, 6, 8]


@serial
def test_a_tensor_gives_a_tensor(torch, device, rng):
    S = definite_matrix(rng, 20, float)
    table = torch.tensor(rng.standard_normal((20, 2)) + 1j * rng.standard_normal((20, 2)), device=device)
    column = table[:, 0].contiguous()
    for b in (column, column.conj(), column.conj().imag, table.real[:, 1], torch.arange(20, device=device)):
        before = b.tolist()
        for x in (psbd.solve(S, b, "cg", "none", rtol=1e-12).x, psbd.linalg.cg(S, b, rtol=1e-12)[0]):
            assert (type(x), x.device) == (torch.Tensor, b.device)
            np.testing.assert_allclose(x.tolist(), np.linalg.solve(S.toarray(), before), atol=1e-9)
        assert b.tolist() == before
    with pytest.raises(psbd.InputError, match="detach"):
        psbd.solve(S, torch.ones(20, device=device, requires_grad=True), "cg", "none")


@serial
def test_we_wait_for_torchs_stream_and_torch_waits_for_ours(torch, cupy, ctx):
    desc, solver = psbd.Descriptor.block(1000, ctx), psbd.Solver(2 * np.eye(1000), "cg", "none", device="cuda")
    tensor, theirs = torch.zeros(1000, dtype=torch.float64, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()

    def late(value):
        torch.cuda._sleep(CYCLES)
        return tensor.fill_(value)

    with torch.cuda.stream(theirs), cupy.cuda.Stream(non_blocking=True):
        for value in (1.0, 2.0, 3.0):  # the first round compiles, which would hide a race
            assert psbd.Vector.from_local(late(-value), desc).sum() == -1000 * value
            assert solver.solve(late(4 * value)).x.tolist() == pytest.approx([2 * value] * 1000)
            x = psbd.Vector.from_dlpack(late(value), desc)
            assert x.sum() == 1000 * value

            delay(cupy)
            x.axpby(4, x)
            assert torch.from_dlpack(x).sum().item() == 5000 * value

            # Once a copying call has returned, the tensor is the caller's again.
            delay(cupy)
            copy = psbd.Vector.from_local(tensor, desc)
            tensor.zero_()
            assert copy.sum() == 5000 * value


@serial
def test_jax_shares_memory(jax, jax_device, ctx):
    array = jax.device_put(np.arange(64, dtype=np.float32), jax_device)
    x = psbd.Vector.from_dlpack(array, psbd.Descriptor.block(64, ctx))
    assert address(x.local) == array.unsafe_buffer_pointer()
    y = x + x
    back = jax.dlpack.from_dlpack(y)
    assert back.tolist() == list(range(0, 128, 2))
    assert ctx.device == "cpu" or back.unsafe_buffer_pointer() == address(y.local)  # on the host JAX may realign


@serial
@pytest.mark.parametrize("has_double", [False, True])
def test_a_jax_array_gives_one_that_meets_the_tolerance(has_double, jax, jax_device, rng):
    S = definite_matrix(rng, 20, float)
    with jax.enable_x64(has_double):
        b = jax.device_put(rng.standard_normal(20), jax_device)
        before = np.array(b, float)
        result, (x, info) = psbd.solve(S, b), psbd.linalg.cg(S, b, rtol=1e-11)
        assert isinstance(result.x, jax.Array)
        assert (result.x.dtype, result.x.devices(), x.dtype) == (b.dtype, b.devices(), b.dtype)
        errors = [np.linalg.norm(before - S @ np.array(y, float)) / np.linalg.norm(before) for y in (result.x, x)]
        assert errors[0] <= (1e-8 if has_double else 1e-5)
        assert (info == 0) == (errors[1] <= 1e-11) == has_double
        assert b.tolist() == before.tolist()


@serial
def test_we_wait_for_jax_and_jax_waits_for_us(jax, jax_device, cupy, ctx):
    desc, ones = psbd.Descriptor.block(1024, ctx), jax.device_put(np.ones((1024, 1024), np.float32), jax_device)

    @jax.jit
    def late(matrix, value):
        return jax.lax.fori_loop(0, 200, lambda _, product: product @ matrix / 1024, matrix)[0] * value

    with cupy.cuda.Stream(non_blocking=True):
        for value in (1.0, 2.0, 3.0):  # the first round compiles, which would hide a race
            x = psbd.Vector.from_dlpack(late(ones, value), desc).copy()
            assert x.sum() == 1024 * value
            delay(cupy)
            x.axpby(4, x)
            assert float(jax.dlpack.from_dlpack(x).sum()) == 5 * 1024 * value


def test_numpy_does_not_take_a_vector_for_one_object(ctx):
    with pytest.raises(TypeError, match="gather"):
        np.asarray(psbd.Vector.zeros(psbd.Descriptor.block(3, ctx)))
