// One thread a row, so one warp a hack. It loads 32 pieces' offsets and masks at a time, and passes them round.
template <class Sum, class Offset, class T, class X, class Visit>
DEVICE void hdia_rows(const Offset* hack_offsets, const int* offsets, const uint32* masks, const T* values, X x,
                      int64 n, const Visit& visit) {
    constexpr int BATCH = 4;  // pieces whose loads are all issued before the first is used
    const int lane = threadIdx.x % WARP;
    in_whole_warps(n, [&](unsigned row) {
        const Offset first = hack_offsets[row / WARP];
        const int width = hack_offsets[row / WARP + 1] - first;
        const T* value = values + int64(first) * WARP + lane;
        int own_offset = 0;
        uint32 own_mask = 0;
        Sum total = {};
#pragma unroll 1
        for (int piece = 0; piece < width; piece += BATCH) {
            if (piece % WARP == 0) {
                own_offset = piece + lane < width ? streamed(offsets + first + piece + lane) : 0;
                own_mask = piece + lane < width ? streamed(masks + first + piece + lane) : 0;
            }
            T batch_values[BATCH];
#pragma unroll
            for (int k = 0; k < BATCH; ++k) batch_values[k] = piece + k < width ? streamed(value + k * WARP) : T{};
#pragma unroll
            for (int k = 0; k < BATCH; ++k) {
                const int column = row + __shfl_sync(ALL_LANES, own_offset, piece + k);
                const bool is_entry = __shfl_sync(ALL_LANES, own_mask, piece + k) >> lane & 1;
                total = add_term(total, x, row, is_entry ? column : -1, batch_values[k]);
            }
            value += BATCH * WARP;
        }
        if (row < n) visit(row)(total);
    });
}
