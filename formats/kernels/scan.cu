// Prefix sums in one pass, by decoupled look-back (Merrill and Garland, 2016). Only a GPU runs this.
// `states` starts as zeros. It holds a ticket, and then for each tile a sum above two bits that say which it is.

constexpr int PER_THREAD = 16;
constexpr int64 OF_TILE = 1, UP_TO_TILE = 2;

// Return the sum of all earlier tiles, to a whole warp. It waits only for blocks that have started.
DEVICE int64 look_back(volatile int64* tiles, int64 tile, int64 own) {
    const int lane = threadIdx.x % WARP;
    if (lane == 0) tiles[tile] = own << 2 | OF_TILE;
    int64 before = 0;
    for (int64 other = tile - 1 - lane;; other -= WARP) {
        int64 state = other < 0 ? UP_TO_TILE : 0;
        while (!state) state = tiles[other];
        const unsigned complete = __ballot_sync(ALL_LANES, state & UP_TO_TILE);
        const bool counts = !(complete & ((1u << lane) - 1));
        before += __shfl_sync(ALL_LANES, lane_sum(counts ? state >> 2 : 0), 0);
        if (complete) break;
    }
    if (lane == 0) tiles[tile] = (before + own) << 2 | UP_TO_TILE;
    return before;
}

// There are n offsets and n - 1 lengths. A warp takes PER_THREAD rows of 32.
template <class Length, class Offset>
DEVICE void prefix_sums(const Length* lengths, int64* states, Offset* offsets, int64 n, float64*) {
    __shared__ int64 of_warp[WARPS], earlier;
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const int64 tile = gridDim.x > 1 ? thread_by_arrival(reinterpret_cast<uint32*>(states)) / THREADS : 0;
    const int64 first = (tile * WARPS + warp) * WARP * PER_THREAD + lane;
    Offset sums[PER_THREAD], total = 0;
#pragma unroll
    for (int k = 0; k < PER_THREAD; ++k) sums[k] = first + k * WARP < n - 1 ? lengths[first + k * WARP] : 0;
#pragma unroll
    for (int k = 0; k < PER_THREAD; ++k) {
        Offset sum = sums[k];
        for (int distance = 1; distance < WARP; distance *= 2) {
            const Offset other = __shfl_up_sync(ALL_LANES, sum, distance);
            sum += lane >= distance ? other : 0;
        }
        sums[k] = total + sum - sums[k];
        total += __shfl_sync(ALL_LANES, sum, WARP - 1);
    }
    if (lane == 0) of_warp[warp] = total;
    __syncthreads();
    int64 before = 0, own = 0;
    for (int other = 0; other < WARPS; ++other) before += other < warp ? of_warp[other] : 0, own += of_warp[other];
    if (warp == 0) {
        const int64 sum = gridDim.x > 1 ? look_back(states + 1, tile, own) : 0;
        if (lane == 0) earlier = sum;
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < PER_THREAD; ++k)
        if (first + k * WARP < n) offsets[first + k * WARP] = earlier + before + sums[k];
}
