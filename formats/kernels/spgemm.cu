// The rows of C = A B. A team of neighbouring threads takes a row, and gathers its columns in a hash table.
// It takes A's entries in turn, and spreads each one's row of B over its threads. So no two threads add to one slot
// at once, and sums repeat bit for bit. The teams of a warp keep in step, or they would run one after another.
// The rows of B and C consist of runs of WIDTH consecutive columns. A run has one thread, and one slot under its first.

constexpr int EMPTY = 0x7fffffff;  // above every column
constexpr int KNOWN = 0, SORTED = 2;  // a result's columns

// Aligned, so that it moves in few instructions.
template <class T, int WIDTH> struct alignas(WIDTH * sizeof(T) % 16 == 0 ? 16 : WIDTH % 2 ? alignof(T) : 8) Run {
    T at[WIDTH];
};

struct Team {
    int lanes, lane, slots;  // lanes and slots are powers of two
    DEVICE Team(int lanes, int slots) : lanes(lanes), lane(threadIdx.x & (lanes - 1)), slots(slots) {}
    template <class T> DEVICE T of_lane(T value, int source) const {
        return __shfl_sync(ALL_LANES, value, source, lanes);
    }
    template <class R> DEVICE Complex<R> of_lane(Complex<R> value, int source) const {
        return {of_lane(value.real, source), of_lane(value.imag, source)};
    }
    // A bit for each of the team's lanes.
    DEVICE unsigned vote(bool choice) const {
        return __ballot_sync(ALL_LANES, choice) >> (threadIdx.x % WARP - lane) & ALL_LANES >> (WARP - lanes);
    }
};

// Return the column's slot, and whether this call has taken it; or -1 if the first `probes` slots hold others.
DEVICE int slot_of(int column, int* keys, int slots, int probes, bool& is_new) {
    for (int slot = __umulhi(column * 2654435761u, slots); probes--; slot = (slot + 1) & (slots - 1)) {
        int found = static_cast<volatile int*>(keys)[slot];
        if (found == EMPTY) found = atomicCAS(keys + slot, EMPTY, column);
        is_new = found == EMPTY;
        if (is_new || found == column) return slot;
    }
    return -1;
}

// Call `use(load(a), b)` for each entry a of A's row and each run b of B that it meets, until that returns false.
// Return whether it never did. A negative row has no entries.
template <int WIDTH, class A, class B, class Load, class Use>
DEVICE bool each_term(const Team& team, int row, const A* a_offsets, const int* a_columns, const B* b_offsets,
                      const Load& load, const Use& use) {
    A first = row < 0 ? 0 : a_offsets[row];
    bool goes_on = true;
    for (int left = row < 0 ? 0 : a_offsets[row + 1] - first; __any_sync(ALL_LANES, left > 0);) {
        B begin = 0;
        int length = 0;
        decltype(load(first)) own = {};
        if (team.lane < left) {
            const int middle = a_columns[first + team.lane];
            own = load(first + team.lane);
            begin = b_offsets[middle];
            length = b_offsets[middle + 1] - begin;
        }
        for (int k = 0; k < team.lanes && __any_sync(ALL_LANES, k < left); ++k) {
            const auto factor = team.of_lane(own, k);
            const B start = team.of_lane(begin, k);
            const int count = team.of_lane(length, k);
#pragma unroll 1
            for (unsigned b = WIDTH * team.lane; b < count && goes_on; b += WIDTH * team.lanes)
                goes_on = use(factor, start + b);
            __syncwarp();
        }
        goes_on = !team.vote(!goes_on);
        const int taken = min(left, team.lanes);
        first += taken;
        left = goes_on ? left - taken : 0;
    }
    return goes_on;
}

// Call `work(row, keys, sums)` for the team's rows, with an empty table in shared memory or in the stores.
template <class T, class Work>
DEVICE void each_row(const Team& team, const int* rows, int64 count, bool in_shared, int* key_store, T* sum_store,
                     const Work& work) {
    extern __shared__ int4 shared_words[];
    const int shift = __ffs(team.lanes) - 1;
    const auto with_table = [&](int* keys, T* sums) {
        in_whole_warps(count << shift, [&](int64 thread) {
            for (int slot = team.lane; slot < team.slots; slot += team.lanes) keys[slot] = EMPTY;
            __syncwarp();
            work(thread >> shift < count ? rows[thread >> shift] : -1, keys, sums);
            __syncwarp();
        });
    };
    if (in_shared) {
        const int pitch = team.slots + 4, own = (threadIdx.x >> shift) * pitch;  // the gap spreads teams over the banks
        int* keys = reinterpret_cast<int*>(shared_words);
        with_table(keys + own, reinterpret_cast<T*>(keys + (THREADS >> shift) * pitch) + own);
    } else {
        const int64 own = (thread_in_grid() >> shift) * team.slots;
        with_table(key_store + own, sum_store + own);
    }
}

// A row whose table gets crowded has the length EMPTY.
template <int WIDTH, class A, class B>
DEVICE void count_columns(const int* rows, int64 count, int lanes, int slots, int in_shared, int* key_store,
                          const A* a_offsets, const int* a_columns, const B* b_offsets, const int* b_columns,
                          int probes, int* lengths, int64, float64*) {
    const Team team(lanes, slots);
    const auto nothing = [](A) { return 0; };
    each_row(team, rows, count, in_shared, key_store, key_store, [&](int row, int* keys, int*) {
        int length = 0;
        const bool fits = each_term<WIDTH>(team, row, a_offsets, a_columns, b_offsets, nothing, [&](int, B b) {
            bool is_new;
            const int slot = slot_of(b_columns[b], keys, slots, probes, is_new);
            length += is_new;
            return slot >= 0;
        });
        length = lane_sum(length, lanes);
        if (row >= 0 && team.lane == 0) lengths[row] = fits ? WIDTH * length : EMPTY;
    });
}

// Move a table's entries to its front, and return their number. Behind them come at least three empty slots.
template <class T> DEVICE int compact(const Team& team, int* keys, T* sums) {
    int length = 0;
    for (int slot = team.lane; slot < team.slots; slot += team.lanes) {
        const int key = keys[slot];
        const T sum = key != EMPTY ? sums[slot] : T{};
        const unsigned taken = team.vote(key != EMPTY);
        const int place = length + __popc(taken & ((1u << team.lane) - 1));
        __syncwarp();
        if (key != EMPTY) keys[place] = key, sums[place] = sum;
        length += __popc(taken);
    }
    for (int k = team.lane; k < 3; k += team.lanes) keys[length + k] = EMPTY;
    __syncwarp();
    return length;
}

// Only tables in shared memory, which are small, may fill up and can come out sorted.
template <int WIDTH, class A, class B, class C, class T, class U, class V>
DEVICE void multiply_rows(const int* rows, int64 count, int lanes, int slots, int in_shared, int* key_store,
                          const A* a_offsets, const int* a_columns, const B* b_offsets, const int* b_columns,
                          T* sum_store, const U* a_values, const V* b_values, int pattern, const C* offsets,
                          int* columns, T* values, int64, float64*) {
    const Team team(lanes, slots);
    const bool sorts = in_shared && pattern == SORTED;
    const auto factor_at = [&](A a) { return Convert<T>::from(a_values[a]); };
    using Sums = Run<T, WIDTH>;
    Sums* const stored = reinterpret_cast<Sums*>(sum_store);
    each_row(team, rows, count, in_shared, key_store, stored, [&](int row, int* keys, Sums* sums) {
        const C begin = offsets[max(row, 0)], end = offsets[row + 1];
        bool is_new;
        each_term<WIDTH>(team, row, a_offsets, a_columns, b_offsets, factor_at, [&](T factor, B b) {
            const auto run = *reinterpret_cast<const Run<V, WIDTH>*>(b_values + b);
            const int slot = slot_of(b_columns[b], keys, slots, slots, is_new);
            Sums sum = is_new ? Sums{} : sums[slot];
            for (int j = 0; j < WIDTH; ++j) sum.at[j] = sum.at[j] + factor * Convert<T>::from(run.at[j]);
            sums[slot] = sum;
            return true;
        });
        if (pattern == KNOWN) {
            for (int k = team.lane; k < end - begin; k += lanes) {
                const int j = k % WIDTH;
                values[begin + k] = sums[slot_of(columns[begin + k] - j, keys, slots, slots, is_new)].at[j];
            }
            return;
        }
        const int length = compact(team, keys, sums);
        for (int k = team.lane; k < length; k += lanes) {
            const int key = keys[k];
            int place = sorts ? 0 : k;
            for (int other = 0; sorts && other < length; other += 4) {
                const int4 four = *reinterpret_cast<const int4*>(keys + other);
                place += (four.x < key) + (four.y < key) + (four.z < key) + (four.w < key);
            }
            const C first = begin + WIDTH * place;
            for (int j = 0; j < WIDTH; ++j) columns[first + j] = key + j, values[first + j] = sums[k].at[j];
        }
    });
}
