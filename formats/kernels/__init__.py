"""Each format's loop over its rows, for the CPU and for CUDA.

A CPU twin writes rows `start` to `stop` into `out`; `start` is a multiple of `CHUNK`. A CUDA twin covers all `n`
rows with any number of blocks, and hands each row's sum to `visit(row)(sum)` exactly once. Both build a row's sum
with `add_term`, so one loop serves the product, the diagonal, and whatever vector code is fused behind them.
"""
