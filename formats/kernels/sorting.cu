// Sorts the rows of a transpose, with a bitonic network in shared memory. Only a GPU runs this.

// A team of `lanes` threads takes a row of up to `room` keys. A key has an entry's old row above its old place.
// The network only ever moves the larger key up, so the places past a row's end need not exist.
template <class Offset>
DEVICE void sort_rows(int64 height, int lanes, int room, const Offset* starts, const int64* keys, int* rows,
                      Offset* places, int64, float64*) {
    extern __shared__ int64 shared_keys[];
    const int shift = __ffs(lanes) - 1, lane = threadIdx.x & (lanes - 1);
    int64* const own = shared_keys + (threadIdx.x >> shift) * room;
    in_whole_warps(height << shift, [&](int64 thread) {
        const int64 row = thread >> shift;
        const Offset begin = row < height ? starts[row] : 0;
        const int length = row < height ? starts[row + 1] - begin : 0;
        __syncwarp();
        for (int k = lane; k < length; k += lanes) own[k] = keys[begin + k];
        __syncwarp();
        for (int size = 2; __any_sync(ALL_LANES, size < 2 * length); size *= 2) {
            for (int distance = size / 2; distance > 0; distance /= 2) {
                for (int pair = lane, low; (low = 2 * pair - (pair & (distance - 1))) < length; pair += lanes) {
                    const int high = low ^ (distance == size / 2 ? size - 1 : distance);
                    if (high >= length) continue;
                    const int64 a = own[low], b = own[high];
                    if (b < a) own[low] = b, own[high] = a;
                }
                __syncwarp();
            }
        }
        for (int k = lane; k < length; k += lanes) rows[begin + k] = own[k] >> 32, places[begin + k] = uint32(own[k]);
    });
}
