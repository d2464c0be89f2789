// Sorts windows of rows by falling length, with a bitonic network in shared memory. Only a GPU runs this.

// A block takes WIDE rows, with a thread for every two. The narrow windows are in order on the way to the wide one.
// `shifts` takes the distance from each position to its row: n / 2 for the narrow windows, and as many for the wide.
template <int NARROW, int WIDE, class Offset>
DEVICE void sort_windows(const Offset* row_offsets, int16* shifts, int64 n, float64*) {
    constexpr int LONGEST = 0x7fffffff / WIDE;  // longer rows count as equal
    __shared__ int keys[WIDE];
    const int64 height = n / 2, first = int64(blockIdx.x) * WIDE;
    for (int k = threadIdx.x; k < WIDE; k += THREADS) {
        const int length = first + k < height ? row_offsets[first + k + 1] - row_offsets[first + k] : 0;
        keys[k] = (LONGEST - min(length, LONGEST)) * WIDE + k;
    }
#pragma unroll
    for (int size = 2; size <= WIDE; size *= 2) {
#pragma unroll
        for (int distance = size / 2; distance > 0; distance /= 2) {
            // Up to a distance of WARP, a warp keeps to its own keys.
            if (size == 2 || (distance >= WARP && size > 2 * WARP)) __syncthreads();
            else __syncwarp();
            const int low = 2 * threadIdx.x - (threadIdx.x & (distance - 1));
            const int high = low ^ (distance == size / 2 ? size - 1 : distance);
            const int a = keys[low], b = keys[high];
            keys[low] = min(a, b), keys[high] = max(a, b);
        }
        if (size == NARROW || size == WIDE) {
            __syncthreads();
            for (int k = threadIdx.x; k < WIDE && first + k < height; k += THREADS)
                shifts[(size == WIDE ? height : 0) + first + k] = keys[k] % WIDE - k;
        }
    }
}
