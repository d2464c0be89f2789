// CUDA kernels of Basis. Vector k starts at vectors[k * pitch].

template <class Sum, class T, class Wide, class Visit>
DEVICE void combine_rows(const T* vectors, int64 pitch, int count, const Wide* coefficients, int64 n,
                         const Visit& visit) {
    for (int64 i = thread_in_grid(); i < n; i += threads_in_grid()) {
        const auto finish = visit(i);
        Sum total = {};
#pragma unroll 8
        for (int k = 0; k < count; ++k)
            total = total + Convert<Sum>::from(coefficients[k]) * streamed(vectors + k * pitch + i);
        finish(total);
    }
}

template <class T, class Wide>
DEVICE void project(const T* vectors, int64 pitch, int count, const T* w, Wide* products, int64 n, float64* scratch) {
    constexpr int GROUP = 8;  // vectors whose sums fit in registers; w and the last vector are read once a group
    Wide* partials = partial_sums<Wide>(scratch);
    for (int first = 0; first < count; first += GROUP) {
        Wide sums[2 * GROUP] = {};
        for (int64 i = thread_in_grid(); i < n; i += threads_in_grid()) {
            T entries[GROUP];
#pragma unroll
            for (int k = 0; k < GROUP; ++k) entries[k] = first + k < count ? vectors[(first + k) * pitch + i] : T{};
            const Wide of_w = Convert<Wide>::from(w[i]);
            const Wide of_last = Convert<Wide>::from(vectors[(count - 1) * pitch + i]);
#pragma unroll
            for (int k = 0; k < GROUP; ++k) {
                const Wide entry = conjugate(Convert<Wide>::from(entries[k]));
                sums[2 * k] = sums[2 * k] + entry * of_w;
                sums[2 * k + 1] = sums[2 * k + 1] + entry * of_last;
            }
        }
        block_sums(sums);
#pragma unroll
        for (int k = 0; k < 2 * GROUP; ++k)
            if (threadIdx.x == 0 && 2 * first + k < 2 * count)
                partials[int64(2 * first + k) * gridDim.x + blockIdx.x] = sums[k];
    }
    if (!is_last_block(scratch)) return;
    for (int k = threadIdx.x / WARP; k < 2 * count; k += WARPS) {
        Wide total = {};
#pragma unroll 4
        for (int block = threadIdx.x % WARP; block < gridDim.x; block += WARP)
            total = total + partials[int64(k) * gridDim.x + block];
        total = lane_sum(total);
        if (threadIdx.x % WARP == 0) products[k] = total;
    }
}
