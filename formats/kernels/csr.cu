// `lanes` neighbouring threads share a row; it is a power of two up to 32.
template <class Sum, class Offset, class T, class X, class Visit>
DEVICE void csr_rows(const Offset* row_offsets, const int* columns, const T* values, int lanes, X x, int64 n,
                     const Visit& visit) {
    const int shift = __ffs(lanes) - 1, lane = threadIdx.x & (lanes - 1);
    in_whole_warps(n << shift, [&](int64 thread) {
        const int64 row = thread >> shift;
        Sum total = {};
        if (row < n) {
            const Offset begin = row_offsets[row];
            const int length = row_offsets[row + 1] - begin;
            add_entries<4>(total, x, row, columns + begin + lane, values + begin + lane, lanes,
                           (length - lane + lanes - 1) >> shift, [](const auto* address) { return *address; });
        }
        total = lane_sum(total, lanes);
        if (row < n && lane == 0) visit(row)(total);
    });
}
