extern __shared__ __align__(16) unsigned char shared_memory[];

// Reads x by an entry's code. This one, for several vectors or the diagonal, looks the popular columns up.
template <class X, bool ALL_HELD> struct Gather {
    static constexpr bool STAGED = false;
    X x;
    const int* popular;

    DEVICE Gather(X x, const int* popular, int, void*) : x(x), popular(popular) {}
    template <class Sum, class T> DEVICE Sum add(Sum total, int row, bool is_entry, int code, T value) const {
        return add_term(total, x, row, !is_entry ? -1 : code < 0 ? popular[~code] : code, value);
    }
};

// For one vector, the block first copies x at the `held` most popular columns into shared memory.
template <class X, bool ALL_HELD> struct Gather<const X*, ALL_HELD> {
    static constexpr bool STAGED = true;
    const X* x;
    const int* popular;
    unsigned held;
    X* table;

    DEVICE Gather(const X* x, const int* popular, int held, void* room)
        : x(x), popular(popular), held(held), table(static_cast<X*>(room)) {
#pragma unroll 4
        for (int k = threadIdx.x; k < held; k += THREADS) table[k] = x[popular[k]];
    }
    DEVICE X at(bool is_entry, int code) const {
        const bool is_held = ALL_HELD ? code < 0 : unsigned(~code) < held;
        if (!ALL_HELD && code < 0 && !is_held) code = popular[~code];
        X entry = is_entry && !is_held ? x[code] : X{};
        if (is_held) entry = table[~code];
        return entry;
    }
    template <class Sum, class T> DEVICE Sum add(Sum total, int, bool is_entry, int code, T value) const {
        return total + Convert<Sum>::from(value) * Convert<Sum>::from(at(is_entry, code));
    }
};

// Load a warp's next TILE entries, or the `left` that remain, and pass each to `use`.
template <int TILE, class T, class Use>
DEVICE void with_tile(const int* codes, const T* values, int left, const Use& use) {
    constexpr int BATCH = TILE / WARP;
    const int lane = threadIdx.x % WARP;
    int batch_codes[BATCH];
    T batch_values[BATCH];
#pragma unroll
    for (int k = 0; k < BATCH; ++k) {
        const int place = k * WARP + lane;
        batch_codes[k] = place < left ? streamed(codes + place) : 0;
        batch_values[k] = place < left ? streamed(values + place) : T{};
    }
#pragma unroll
    for (int k = 0; k < BATCH; ++k) use(k, k * WARP + lane < left, batch_codes[k], batch_values[k]);
}

// Leave the sum of one piece of a row. The warp that does so last adds all pieces, in their order, and gets true.
template <class Sum> DEVICE bool join_pieces(Sum& total, int piece, int pieces, Sum* partials, uint32* arrivals) {
    const int lane = threadIdx.x % WARP;
    bool is_last = false;
    if (lane == 0) {
        partials[piece] = total;
        is_last = arrives_last(arrivals, pieces);
    }
    __syncwarp();
    if (!__shfl_sync(ALL_LANES, is_last, 0)) return false;
    total = {};
    for (int k = lane; k < pieces; k += WARP) total = total + partials[k];
    total = lane_sum(total);
    return true;
}

template <class Offset> struct alignas(16) Task { Offset first_row, rows, begin, count; };

// One warp a task. A block has every gridDim-th task, and its warps take the next of those as they become free.
template <class Sum, int TILE, int PIECE, bool ALL_HELD, class Offset, class T, class Scalar, class X, class Visit>
DEVICE void adaptive_rows(const Offset* row_offsets, const int* codes, const T* values, const int* popular, int held,
                          int task_count, const Offset* tasks, Scalar* partials, uint32* arrivals, X x, int64,
                          const Visit& visit) {
    constexpr int BATCH = TILE / WARP;
    const int lane = threadIdx.x % WARP;
    Sum* staged = reinterpret_cast<Sum*>(shared_memory) + threadIdx.x / WARP * TILE;
    const Gather<X, ALL_HELD> gather(x, popular, held, reinterpret_cast<Sum*>(shared_memory) + WARPS * TILE);
    __shared__ int taken;
    if (threadIdx.x == 0) taken = 0;
    __syncthreads();

    const auto take = [&] {
        const int turn = __shfl_sync(ALL_LANES, lane == 0 ? atomicAdd(&taken, 1) : 0, 0);
        const int task = blockIdx.x + turn * gridDim.x;
        return task < task_count ? reinterpret_cast<const Task<Offset>*>(tasks)[task] : Task<Offset>{-1};
    };

    // While a warp works on one task, the description of its next is on the way.
    for (Task<Offset> next = take(); next.first_row >= 0;) {
        const int first_row = next.first_row, rows = next.rows, count = next.count;
        const Offset begin = next.begin;
        next = take();

        if (rows <= 1) {  // one row, or a piece of one
            Sum total = {};
#pragma unroll 1
            for (int done = 0; done < count; done += TILE) {
                const Offset at = begin + done;
                with_tile<TILE>(codes + at, values + at, count - done, [&](int, bool is_entry, int code, T value) {
                    total = gather.add(total, first_row, is_entry, code, value);
                });
            }
            total = lane_sum(total);
            if (rows <= 0) {
                const Offset row_begin = row_offsets[first_row];
                const int piece = (begin - row_begin) / PIECE;
                const int pieces = (row_offsets[first_row + 1] - row_begin - 1) / PIECE + 1;
                Sum* of_row = reinterpret_cast<Sum*>(partials) - rows;
                if (!join_pieces(total, piece, pieces, of_row, arrivals - rows)) continue;
            }
            if (lane == 0) visit(first_row)(total);
            continue;
        }

        // Short rows. The warp multiplies their entries in storage order, and then groups of lanes sum the rows.
        if constexpr (decltype(gather)::STAGED) {
            Sum products[BATCH];
            with_tile<TILE>(codes + begin, values + begin, count, [&](int k, bool is_entry, int code, T value) {
                products[k] = gather.add(Sum{}, 0, is_entry, code, value);
            });
            __syncwarp();  // the last task's sums have been read
#pragma unroll
            for (int k = 0; k < BATCH; ++k) staged[k * WARP + lane] = products[k];
            __syncwarp();
        }
        const int shift = max(0, __clz(rows - 1) - __clz(WARP - 1)), lanes = 1 << shift;
        for (int done = 0; done < rows; done += WARP >> shift) {
            const bool has_row = done + (lane >> shift) < rows;
            const int row = first_row + (has_row ? done + (lane >> shift) : 0);
            const int stop = has_row ? row_offsets[row + 1] - begin : 0;
            Sum total = {};
            for (int k = row_offsets[row] - begin + (lane & (lanes - 1)); k < stop; k += lanes) {
                if constexpr (decltype(gather)::STAGED) total = total + staged[k];
                else total = gather.add(total, row, true, codes[begin + k], values[begin + k]);
            }
            total = lane_sum(total, lanes);
            if (has_row && (lane & (lanes - 1)) == 0) visit(row)(total);
        }
    }
}
