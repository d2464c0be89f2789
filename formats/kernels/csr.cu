// `lanes` neighbouring threads share a row; it is a power of two up to 32.
template <class Sum, class Offset, class T, class X, class Visit>
DEVICE void csr_rows(const Offset* row_offsets, const int* columns, const T* values, int lanes, X x, int64 n,
                     const Visit& visit) {
    const int shift = __ffs(lanes) - 1, lane = threadIdx.x & (lanes - 1);
    // The bound is the same for a whole block, since every thread of a warp must take part in the shuffles.
    for (int64 first = int64(blockIdx.x) * THREADS; first >> shift < n; first += threads_in_grid()) {
        const int64 row = (first + threadIdx.x) >> shift;
        Sum total = {};
        if (row < n) {
            const int64 stop = row_offsets[row + 1];
#pragma unroll 4
            for (int64 k = int64(row_offsets[row]) + lane; k < stop; k += lanes)
                total = add_term(total, x, row, columns[k], values[k]);
        }
        total = lane_sum(total, lanes);
        if (row < n && lane == 0) visit(row)(total);
    }
}
