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

DEVICE float64 sum_in_all_lanes(float64 value) {
#pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}
DEVICE complex128 sum_in_all_lanes(complex128 a) { return {sum_in_all_lanes(a.real), sum_in_all_lanes(a.imag)}; }

// A thread holds its entries of w and of the last vector in registers while the basis streams by, so each vector is
// read once. Lane k of every warp keeps the sums of vector k; a longer basis takes several passes.
template <class T, class Wide>
DEVICE void project(const T* vectors, int64 pitch, int count, const T* w, Wide* products, int64 n, float64* scratch) {
    constexpr int ENTRIES = 64 / sizeof(Wide);
    __shared__ Wide of_warp[WARPS][2 * WARP];
    const int lane = threadIdx.x % WARP;
    Wide* partials = partial_sums<Wide>(scratch);
    for (int first = 0; first == 0 || first < count; first += WARP) {
        const int members = min(WARP, count - first);
        Wide kept_w = {}, kept_last = {}, with_itself[1] = {};
        for (int64 tile = int64(blockIdx.x) * THREADS * ENTRIES; tile < n; tile += threads_in_grid() * ENTRIES) {
            const int64 start = tile + threadIdx.x;
            const int left = min(n - start, int64(THREADS * ENTRIES));
            const auto load = [&](const T* vector, Wide (&entries)[ENTRIES]) {
#pragma unroll
                for (int e = 0; e < ENTRIES; ++e)
                    entries[e] = Convert<Wide>::from(e * THREADS < left ? vector[start + e * THREADS] : T{});
            };
            Wide of_w[ENTRIES], of_last[ENTRIES];
            load(w, of_w);
            load(count ? vectors + (count - 1) * pitch : w, of_last);
#pragma unroll
            for (int e = 0; e < ENTRIES; ++e) with_itself[0] = with_itself[0] + conjugate(of_w[e]) * of_w[e];
            for (int k = members - 1; k >= 0; --k) {
                Wide entries[ENTRIES], with_w = {}, with_last = {};
                load(vectors + (first + k) * pitch, entries);
#pragma unroll
                for (int e = 0; e < ENTRIES; ++e) {
                    with_w = with_w + conjugate(entries[e]) * of_w[e];
                    with_last = with_last + conjugate(entries[e]) * of_last[e];
                }
                with_w = sum_in_all_lanes(with_w), with_last = sum_in_all_lanes(with_last);
                if (lane == k) kept_w = kept_w + with_w, kept_last = kept_last + with_last;
            }
        }
        of_warp[threadIdx.x / WARP][2 * lane] = kept_w;
        of_warp[threadIdx.x / WARP][2 * lane + 1] = kept_last;
        block_sums(with_itself);
        if (threadIdx.x == 0) partials[blockIdx.x] = with_itself[0];
        if (threadIdx.x < 2 * members) {
            Wide total = {};
            for (int warp = 0; warp < WARPS; ++warp) total = total + of_warp[warp][threadIdx.x];
            partials[int64(1 + 2 * first + threadIdx.x) * gridDim.x + blockIdx.x] = total;
            __threadfence();
        }
        __syncthreads();
    }
    if (!is_last_block(scratch)) return;
    for (int k = threadIdx.x / WARP; k <= 2 * count; k += WARPS) {
        Wide total = {};
#pragma unroll 4
        for (int block = threadIdx.x % WARP; block < gridDim.x; block += WARP)
            total = total + partials[int64(k) * gridDim.x + block];
        total = lane_sum(total);
        if (threadIdx.x % WARP == 0) products[k] = total;
    }
}
