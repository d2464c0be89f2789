// The rows of C = A B. A team of neighbouring threads takes a row, and gathers its columns in a hash table.
// It takes A's entries in turn, and spreads each one's row of B over its threads. So no two threads add to one slot
// at once, and sums repeat bit for bit.

constexpr int EMPTY = 0x7fffffff;  // above every column, so empty slots sort last

struct Team {
    int lanes, lane, slots;  // lanes and slots are powers of two
    unsigned mask;
    DEVICE Team(int lanes, int slots)
        : lanes(lanes), lane(threadIdx.x & (lanes - 1)), slots(slots),
          mask(ALL_LANES >> (WARP - lanes) << (threadIdx.x % WARP - lane)) {}
    DEVICE void meet() const { __syncwarp(mask); }
    template <class T> DEVICE T of_lane(T value, int source) const { return __shfl_sync(mask, value, source, lanes); }
    template <class R> DEVICE Complex<R> of_lane(Complex<R> value, int source) const {
        return {of_lane(value.real, source), of_lane(value.imag, source)};
    }
};

// Return the column's slot, and whether this call has taken it.
DEVICE int slot_of(int column, int* keys, int slots, bool& is_new) {
    for (int slot = __umulhi(column * 2654435761u, slots);; slot = (slot + 1) & (slots - 1)) {
        const int found = atomicCAS(keys + slot, EMPTY, column);
        is_new = found == EMPTY;
        if (is_new || found == column) return slot;
    }
}

// Call `use(load(a), b)` for each entry a of A's row, and each entry b of B that it meets.
template <class A, class B, class Load, class Use>
DEVICE void each_term(const Team& team, int row, const A* a_offsets, const int* a_columns, const B* b_offsets,
                      const Load& load, const Use& use) {
    const int64 stop = a_offsets[row + 1];
    for (int64 first = a_offsets[row]; first < stop; first += team.lanes) {
        const int64 a = min(first + team.lane, stop - 1);
        const int middle = a_columns[a];
        const B begin = b_offsets[middle];
        const int length = b_offsets[middle + 1] - begin, taken = min(int64(team.lanes), stop - first);
        const auto own = load(a);
        for (int k = 0; k < taken; ++k) {
            const auto factor = team.of_lane(own, k);
            const int64 start = team.of_lane(begin, k), end = start + team.of_lane(length, k);
            for (int64 b = start + team.lane; b < end; b += team.lanes) use(factor, b);
            team.meet();
        }
    }
}

// Call `work(row, keys, sums)` for the team's rows, with an empty table in shared memory or in the stores.
template <class T, class Work>
DEVICE void each_row(const Team& team, const int* rows, int64 count, bool in_shared, int* key_store, T* sum_store,
                     const Work& work) {
    extern __shared__ int4 shared_words[];
    const int shift = __ffs(team.lanes) - 1;
    const auto with_table = [&](int* keys, T* sums) {
        for (int64 k = thread_in_grid() >> shift; k < count; k += threads_in_grid() >> shift) {
            for (int slot = team.lane; slot < team.slots; slot += team.lanes) keys[slot] = EMPTY;
            team.meet();
            work(rows[k], keys, sums);
            team.meet();
        }
    };
    if (in_shared) {
        int* keys = reinterpret_cast<int*>(shared_words);
        const int own = (threadIdx.x >> shift) * team.slots;
        with_table(keys + own, reinterpret_cast<T*>(keys + (THREADS >> shift) * team.slots) + own);
    } else {
        const int64 own = (thread_in_grid() >> shift) * team.slots;
        with_table(key_store + own, sum_store + own);
    }
}

template <class A, class B>
DEVICE void count_columns(const int* rows, int64 count, int lanes, int slots, int in_shared, int* key_store,
                          const A* a_offsets, const int* a_columns, const B* b_offsets, const int* b_columns,
                          int* lengths, int64, float64*) {
    const Team team(lanes, slots);
    each_row(team, rows, count, in_shared, key_store, key_store, [&](int row, int* keys, int*) {
        int length = 0;
        each_term(team, row, a_offsets, a_columns, b_offsets, [](int64) { return 0; }, [&](int, int64 b) {
            bool is_new;
            slot_of(b_columns[b], keys, slots, is_new);
            length += is_new;
        });
        for (int step = lanes / 2; step > 0; step /= 2) length += __shfl_down_sync(team.mask, length, step, lanes);
        if (team.lane == 0) lengths[row] = length;
    });
}

// Batcher's bitonic network.
template <class T> DEVICE void sort_table(const Team& team, int* keys, T* sums) {
    for (unsigned run = 2; run <= team.slots; run *= 2) {
        for (int distance = run / 2; distance > 0; distance /= 2) {
            for (int pair = team.lane; pair < team.slots / 2; pair += team.lanes) {
                const int low = 2 * pair - (pair & (distance - 1)), high = low + distance;
                const int first = keys[low], second = keys[high];
                if (first != second && (first > second) == !(low & run)) {
                    const T sum = sums[low];
                    keys[low] = second, keys[high] = first;
                    sums[low] = sums[high], sums[high] = sum;
                }
            }
            team.meet();
        }
    }
}

template <class A, class B, class C, class T>
DEVICE void multiply_rows(const int* rows, int64 count, int lanes, int slots, int in_shared, int* key_store,
                          const A* a_offsets, const int* a_columns, const B* b_offsets, const int* b_columns,
                          T* sum_store, const T* a_values, const T* b_values, const C* offsets, int* columns,
                          T* values, int64, float64*) {
    const Team team(lanes, slots);
    each_row(team, rows, count, in_shared, key_store, sum_store, [&](int row, int* keys, T* sums) {
        const auto load = [&](int64 a) { return a_values[a]; };
        each_term(team, row, a_offsets, a_columns, b_offsets, load, [&](T factor, int64 b) {
            const T term = factor * b_values[b];
            bool is_new;
            const int slot = slot_of(b_columns[b], keys, slots, is_new);
            sums[slot] = is_new ? term : sums[slot] + term;
        });
        sort_table(team, keys, sums);
        const int64 begin = offsets[row];
        const int length = offsets[row + 1] - begin;
        for (int k = team.lane; k < length; k += lanes) columns[begin + k] = keys[k], values[begin + k] = sums[k];
    });
}
