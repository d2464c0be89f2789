"""Time y = A x on one GPU beside cuSPARSE's CSR and sliced ELL, with random values, and check every result.

float64 is timed in every format that stores at most 4 values a nonzero, and the other types in `auto`.
The last table has the speed-up of `auto` over the faster of cuSPARSE's two.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import cusparse
from measuring import gpu_seconds, print_head, print_row
from patterns import PATTERNS, random_values, with_random_values

import psbd
from psbd.formats import FORMATS


def measure(S: Any, all_formats: bool) -> dict[str, Any]:
    """Return the seconds of each contender, and what `auto` chose and moves."""
    x, y = random_values(S.shape[1], S.dtype), cupy.empty(S.shape[0], S.dtype)
    expected = S.astype(cupy.promote_types(S.dtype, float)) @ x

    def seconds(product: Any) -> float:
        y.fill(cupy.nan)
        time = gpu_seconds(product)
        if not (abs(y - expected) <= 200 * cupy.finfo(S.dtype).eps * abs(expected)).all():
            raise SystemExit(f"{product} gave a wrong result")
        return time

    times = {
        "cuSPARSE CSR": min(map(seconds, cusparse.csr_products(S, x, y))),
        "cuSPARSE sliced ELL": seconds(cusparse.sliced_ell_product(S, x, y)),
    }
    csr = psbd.formats.from_matrix(S, "csr").to_csr()
    for name, kind in FORMATS.items() if all_formats else ():
        if kind.allocation(csr) <= 4 * S.nnz:
            times[name] = seconds(partial(csr.convert(name).apply, x, y))
    A = csr.convert("auto")
    times["auto"] = seconds(partial(A.apply, x, y))
    return {"seconds": times, "auto": A.name, "nonzeros": S.nnz, "bytes": A.nbytes, "vector_bytes": x.nbytes + y.nbytes}


def print_tables(ctx: psbd.Context, results: dict[str, Any], bandwidth: float) -> None:
    def milliseconds(result: dict[str, Any], names: list[str]) -> list[str]:
        return [f"{result['seconds'][name] * 1e3:.3f}" if name in result["seconds"] else "" for name in names]

    peers, ours = ["cuSPARSE CSR", "cuSPARSE sliced ELL"], [name for name in FORMATS if name != "dense"]
    print(f"Milliseconds. A device copy moves {bandwidth / 1e9:,.0f} GB/s.")
    titles = "Format", "Speed-up over CSR", "Bytes a nonzero", "Share of copy bandwidth"
    print_head(ctx, "Matrix", *peers, "psbd `auto`", *titles)
    for name, result in results["float64"].items():
        time, size = result["seconds"]["auto"], result["bytes"]
        figures = f"{result['seconds'][peers[0]] / time:.2f}", f"{size / result['nonzeros']:.1f}"
        share = (size + result["vector_bytes"]) / time / bandwidth
        print_row(name, *milliseconds(result, [*peers, "auto"]), f"`{result['auto']}`", *figures, f"{share:.0%}")
    print_head(ctx, "Matrix", *(f"`{name}`" for name in ours))
    for name, result in results["float64"].items():
        print_row(name, *milliseconds(result, ours))
    print_head(ctx, "Matrix", *results)
    for name in results["float64"]:
        all_times = [of_type[name]["seconds"] for of_type in results.values()]
        print_row(name, *(f"{min(times[peer] for peer in peers) / times['auto']:.2f}" for times in all_times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matrices", nargs="*", default=list(PATTERNS), help=", ".join(PATTERNS))
    parser.add_argument("--json", type=Path, help="also write the results here, for plot_spmv.py")
    options = parser.parse_args()
    ctx, source = psbd.Context(device="cuda"), random_values(2**28, float)
    bandwidth = 2 * source.nbytes / gpu_seconds(partial(cupy.copyto, cupy.empty_like(source), source))
    results: dict[str, Any] = {dtype: {} for dtype in psbd.utils.dtypes.SCALAR_TYPES}
    for name in options.matrices:
        pattern = PATTERNS[name]()
        for dtype, of_type in results.items():
            of_type[name] = measure(with_random_values(pattern, dtype), all_formats=dtype == "float64")
    print_tables(ctx, results, bandwidth)
    if options.json:
        options.json.write_text(json.dumps({"device": ctx.device_name, "results": results}, indent=1))


if __name__ == "__main__":
    main()
