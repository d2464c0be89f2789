"""Time assembly, new values and products with eight vectors on one GPU, in float64 and `auto`, and check them."""

from functools import partial
from typing import Any

import cupy
from measuring import gpu_seconds, print_head, print_row, wall_seconds
from patterns import PATTERNS, random_values, with_random_values

import psbd


def check(actual: Any, expected: Any) -> None:
    if not cupy.allclose(actual, expected, rtol=1e-13, atol=0):
        raise SystemExit("a result is wrong")


def assembly_and_new_values(ctx: psbd.Context) -> None:
    S = with_random_values(PATTERNS["stencil7"](), float)
    coo, x, desc = S.tocoo(), random_values(S.shape[1], float), psbd.Descriptor.block(S.shape[0], ctx)
    csr_bytes = S.data.nbytes + S.indices.nbytes + S.indptr.nbytes
    orders = {
        "by row": cupy.arange(S.nnz),
        "by diagonal": cupy.argsort(coo.col - coo.row),
        "shuffled": cupy.argsort(random_values(S.nnz, float)),
    }

    def assemble(*triplets: Any) -> psbd.Matrix:
        builder = psbd.MatrixBuilder(desc)
        builder.add(*triplets)
        return builder.assemble()

    print_head(ctx, "stencil7, triplets", "Assembly, s", "Memory against CSR", "New values, ms", "In products")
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
        print_row(name, f"{assembly:.3f}", f"{held / csr_bytes:.2f}", f"{update * 1e3:.2f}", f"{update / product:.1f}")
        del A, block, triplets


def eight_vectors(ctx: psbd.Context) -> None:
    S = with_random_values(PATTERNS["stencil27"](), float)
    A, X = psbd.formats.from_matrix(S), random_values((S.shape[1], 8), float)
    one = gpu_seconds(partial(A.apply, X[:, 0].copy()))
    print_head(ctx, "stencil27, eight vectors", "ms", "In products with one")
    for order in "FC":
        x, y = X.copy(order), cupy.empty((S.shape[0], 8), order=order)
        eight = gpu_seconds(partial(A.apply, x, y))
        for k in range(8):
            check(y[:, k], S @ X[:, k].copy())
        print_row(f"order {order}", f"{eight * 1e3:.3f}", f"{eight / one:.1f}")


if __name__ == "__main__":
    context = psbd.Context(device="cuda")
    assembly_and_new_values(context)
    eight_vectors(context)
