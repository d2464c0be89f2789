// From HLL to CSR through shared memory, so that a warp reads and writes whole sectors. Only a GPU runs this.

constexpr int WIDE = 1, IN_RUNS = 2;  // the bits of a hack's kind
constexpr int TILE = 16;              // slots of each row that a warp moves at a time

// A thread reads the row at one position. Then each half of its warp writes one row after the other.
template <class Offset, class T>
DEVICE void decode_hacks(int size, int run, int window, int64 height, const int* hacks, const int16* shifts,
                         const uint16* steps, const T* stored, const Offset* offsets, int* columns, T* values, int64,
                         float64*) {
    __shared__ int all_columns[WARPS][WARP][TILE + 1];
    __shared__ T all_values[WARPS][WARP][TILE + 1];
    const int lane = threadIdx.x % WARP;
    if (thread_in_grid() - lane >= height) return;
    const auto tile_columns = all_columns[threadIdx.x / WARP];
    const auto tile_values = all_values[threadIdx.x / WARP];

    const unsigned position = thread_in_grid(), place = position % size;
    const int4 hack = reinterpret_cast<const int4*>(hacks)[position / size];
    Offset begin = 0;
    int length = 0;
    if (position < height) {
        const int row = position + (window ? shifts[position] : 0);
        begin = offsets[row];
        length = offsets[row + 1] - begin;
    }
    const bool is_wide = hack.w & WIDE;
    const int entries = hack.w & IN_RUNS ? run : 1;
    const uint16* word = steps + int64(hack.y) * size + (place << is_wide);
    const T* value = stored + int64(hack.x) * size + place;
    int column = hack.z, inside = 0;  // of the run

    for (int first = 0; __any_sync(ALL_LANES, first < length); first += TILE) {
        int batch_steps[TILE];
        T batch_values[TILE];
#pragma unroll
        for (int k = 0; k < TILE; ++k) {
            const bool is_entry = first + k < length;
            batch_values[k] = is_entry ? value[k * size] : T{};
            batch_steps[k] = 1;
            if (is_entry && inside == 0) batch_steps[k] = is_wide ? *reinterpret_cast<const int*>(word) : *word;
            word += inside == 0 ? size << is_wide : 0;
            inside = inside + 1 < entries ? inside + 1 : 0;
        }
        value += TILE * size;
#pragma unroll
        for (int k = 0; k < TILE; ++k) {
            column += first + k < length ? batch_steps[k] : 0;
            tile_columns[lane][k] = column, tile_values[lane][k] = batch_values[k];
        }
        __syncwarp();
#pragma unroll 4
        for (int turn = 0; turn < TILE; ++turn) {
            const int other = turn * (WARP / TILE) + lane / TILE, k = lane % TILE;
            const int64 at = int64(__shfl_sync(ALL_LANES, begin, other)) + first + k;
            if (first + k < __shfl_sync(ALL_LANES, length, other))
                columns[at] = tile_columns[other][k], values[at] = tile_values[other][k];
        }
        __syncwarp();
    }
}
