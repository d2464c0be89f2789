"""Time assembly, new values, products with eight vectors and sparse products on one GPU, in float64 and `auto`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
from measuring import gpu_seconds, print_head, print_row, rounded, wall_seconds
from patterns import PATTERNS, mesh, random_values, rmat, with_random_values

import psbd


def check(actual: Any, expected: Any) -> None:
    if not cupy.allclose(actual, expected, rtol=1e-12, atol=0):
        raise SystemExit("a result is wrong")


def assembly_and_new_values(ctx: psbd.Context) -> None:
    S = with_random_values(PATTERNS["stencil7"](), float)
    coo, x, desc = S.tocoo(), random_values(S.shape[1], float), psbd.Descriptor.block(S.shape[0], ctx)
    csr_bytes = S.data.nbytes + S.indices.nbytes + S.indptr.nbytes
    orders = {
        "By row": cupy.arange(S.nnz),
        "By diagonal": cupy.argsort(coo.col - coo.row),
        "Shuffled": cupy.argsort(random_values(S.nnz, float)),
    }

    def assemble(*triplets: Any) -> psbd.Matrix:
        builder = psbd.MatrixBuilder(desc)
        builder.add(*triplets)
        return builder.assemble()

    print_head(
        ctx, "Order of stencil7's triplets", "Assembly", "Memory over CSR", "`set_values`", "The same, in products"
    )
    for name, order in orders.items():
        triplets = coo.row[order], coo.col[order], coo.data[order]
        before = cupy.get_default_memory_pool().used_bytes()
        A = assemble(*triplets)
        held = cupy.get_default_memory_pool().used_bytes() - before
        check((A @ psbd.Vector.from_local(x, desc)).local, S @ x)
        (assembly,) = wall_seconds([partial(assemble, *triplets)], ctx, runs=3)
        block = psbd.formats.from_triplets(*triplets, S.shape)
        update, product = gpu_seconds(partial(block.set_values, 2 * triplets[2])), gpu_seconds(partial(block.apply, x))
        check(block @ x, 2 * (S @ x))
        print_row(
            name, rounded(1e3 * assembly), f"{held / csr_bytes:.2f}", rounded(1e3 * update), f"{update / product:.1f}"
        )
        del A, block, triplets


def eight_vectors(ctx: psbd.Context) -> None:
    S = with_random_values(PATTERNS["stencil27"](), float)
    A, X = psbd.formats.from_matrix(S), random_values((S.shape[1], 8), float)
    one = gpu_seconds(partial(A.apply, X[:, 0].copy()))
    print_head(ctx, "Eight vectors on stencil27", "Product", "In products with one")
    for order, title in (("F", "Each vector contiguous"), ("C", "Each row contiguous")):
        x, y = X.copy(order), cupy.empty((S.shape[0], 8), order=order)
        eight = gpu_seconds(partial(A.apply, x, y))
        for k in range(8):
            check(y[:, k], S @ X[:, k].copy())
        print_row(title, rounded(1e3 * eight), f"{eight / one:.1f}")


def unstructured_algebra(ctx: psbd.Context) -> None:
    print_head(ctx, "Matrix", "`A @ A`", "CuPy's", "`A.transpose()`", "CuPy's")
    for name, pattern in (("mesh, of 600,000 points", mesh(600_000, block=1)), ("rmat, of scale 15", rmat(15))):
        print_row(name, *(rounded(1e3 * each) for each in algebra_seconds(with_random_values(pattern, float), ctx)))


def algebra_seconds(S: Any, ctx: psbd.Context) -> list[float]:
    A, x = psbd.Matrix.from_global(S, ctx), random_values(S.shape[0], float)
    calls: list[Callable[[], Any]] = [lambda: A @ A, lambda: S @ S, A.transpose, lambda: S.T.tocsr()]
    square, peers_square, transpose, peers_transpose = (call() for call in calls)
    check(square.matvec(x), peers_square @ x)
    check(transpose.matvec(x), peers_transpose @ x)
    return wall_seconds(calls, ctx, runs=5)


if __name__ == "__main__":
    context = psbd.Context(device="cuda")
    assembly_and_new_values(context)
    eight_vectors(context)
    unstructured_algebra(context)
