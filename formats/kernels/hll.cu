constexpr int HACK = 32;
constexpr int BATCH = 4;  // slots whose loads are all issued before the first is used

// One thread a row, so one warp a hack.
template <class Sum, class T, class X, class Visit>
DEVICE void hll_rows(const int64* hack_offsets, const int* columns, const T* values, X x, int64 n, const Visit& visit) {
    for (int64 row = thread_in_grid(); row < n; row += threads_in_grid()) {
        const int64 begin = hack_offsets[row / HACK];
        const int* column = columns + begin + threadIdx.x % HACK;
        const T* value = values + begin + threadIdx.x % HACK;
        Sum total = {};
        for (int left = (hack_offsets[row / HACK + 1] - begin) / HACK; left > 0; left -= BATCH) {
            int batch_columns[BATCH];
            T batch_values[BATCH];
#pragma unroll
            for (int k = 0; k < BATCH; ++k) {
                batch_columns[k] = k < left ? streamed(column + k * HACK) : -1;
                batch_values[k] = k < left ? streamed(value + k * HACK) : T{};
            }
#pragma unroll
            for (int k = 0; k < BATCH; ++k) total = add_term(total, x, row, batch_columns[k], batch_values[k]);
            column += BATCH * HACK;
            value += BATCH * HACK;
        }
        visit(row)(total);
    }
}
