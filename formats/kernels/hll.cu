// One thread a row. A warp loads the headers of 32 slots at a time, and passes them round by shuffles.
template <class Sum, class Offset, class Length, class T, class X, class Visit>
DEVICE void hll_rows(unsigned hack_size, const Offset* slot_offsets, const Offset* plane_offsets, const Length* lengths,
                     int window, const int16* shifts, const int* headers, const uint16* planes, const T* values, X x,
                     int64 n, const Visit& visit) {
    constexpr int BATCH = 4;  // slots whose loads are all issued before the first is used
    in_whole_warps(n, [&](unsigned position) {
        const unsigned hack = position / hack_size, lane = position % hack_size;
        const Offset first = slot_offsets[hack];
        const int width = slot_offsets[hack + 1] - first, length = lengths[position];
        const int row = position + (window && position < n ? shifts[position] : 0);
        const uint16* plane = planes + int64(plane_offsets[hack]) * hack_size + lane;
        const T* value = values + int64(first) * hack_size + lane;
        unsigned column = row;
        int own_header = 0;
        Sum total = {};
#pragma unroll 1
        for (int slot = 0; slot < width; slot += BATCH) {
            if (slot % WARP == 0) {
                const int own_slot = slot + threadIdx.x % WARP;
                own_header = own_slot < width ? streamed(headers + first + own_slot) : 0;
            }
            T batch_values[BATCH];
            unsigned bases[BATCH], low[BATCH], high[BATCH];
#pragma unroll
            for (int k = 0; k < BATCH; ++k) batch_values[k] = slot + k < length ? streamed(value + k * hack_size) : T{};
#pragma unroll
            for (int k = 0; k < BATCH; ++k) {
                const int header = __shfl_sync(ALL_LANES, own_header, slot + k), count = header & 3;
                bases[k] = header >> 2;
                low[k] = count > 0 ? streamed(plane) : 0;
                high[k] = count > 1 ? streamed(plane + hack_size) : 0;
                plane += count * hack_size;
            }
#pragma unroll
            for (int k = 0; k < BATCH; ++k) {
                column += bases[k] + low[k] + (high[k] << 16);
                total = add_term(total, x, row, slot + k < length ? int(column) : -1, batch_values[k]);
            }
            value += BATCH * hack_size;
        }
        if (position < n) visit(row)(total);
    });
}
