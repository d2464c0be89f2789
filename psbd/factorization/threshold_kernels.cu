// ILUT, with a warp for each row. A warp takes the next row that none has taken, and waits only for earlier rows,
// which running warps hold. So all rows end, and the result does not depend on the schedule.
//
// The pivots and U start as zeros. Each of their words announces itself by a bit that is set, so no fence is needed.

constexpr float64 SMALLEST_PIVOT = 1e-4;
constexpr int GROUP = WARP * WARP;  // places under one word of a summary
constexpr int NO_COLUMN = -1;

DEVICE bool is_written(float64 a) { return __double_as_longlong(a) != 0; }
DEVICE bool is_written(complex128 a) { return is_written(a.real) && is_written(a.imag); }
DEVICE void publish(int* address, int value) { *static_cast<volatile int*>(address) = value; }
DEVICE void publish(float64* address, float64 value) {
    const int64 bits = __double_as_longlong(value), negative_zero = int64(1ULL << 63);
    *reinterpret_cast<volatile int64*>(address) = bits ? bits : negative_zero;
}
DEVICE void publish(complex128* address, complex128 value) {
    publish(&address->real, value.real);
    publish(&address->imag, value.imag);
}

DEVICE int lane_in_warp() { return threadIdx.x % WARP; }
DEVICE int count_before(unsigned lanes) { return __popc(lanes & ((1u << lane_in_warp()) - 1)); }
DEVICE unsigned lowest(unsigned bits) { return bits & -bits; }
DEVICE float64 from_lane(float64 a, int lane) { return __shfl_sync(ALL_LANES, a, lane); }
DEVICE complex128 from_lane(complex128 a, int lane) { return {from_lane(a.real, lane), from_lane(a.imag, lane)}; }

// A row's part of the band, dense. `words` has a bit for each place in use, and `summary` one for each word in use.
// All three are zero between rows.
template <class T> struct WorkingRow {
    T* values;
    uint32 *words, *summary;

    DEVICE void add(int place, T amount) const {
        const T before = values[place];
        const int word = place / WARP;
        if (!atomicOr(words + word, 1u << place % WARP)) atomicOr(summary + word / WARP, 1u << word % WARP);
        values[place] = before + amount;
    }

    // Return the first group in use from `group` on, or `end`.
    DEVICE int next_group(int group, int end) const {
        for (; group < end; group += WARP) {
            const int own = group + lane_in_warp();
            if (const unsigned used = __ballot_sync(ALL_LANES, own < end && summary[own])) return group + __ffs(used) - 1;
        }
        return end;
    }

    // Clear the bits of some groups, and return how many places were in use. They are listed in ascending order.
    DEVICE int take_places(int group, int end, int* places) const {
        int count = 0;
        for (; (group = next_group(group, end)) < end; ++group) {
            const int word = group * WARP + lane_in_warp();
            uint32 bits = words[word];
            words[word] = 0;
            if (lane_in_warp() == 0) summary[group] = 0;
            int up_to = __popc(bits);
            for (int distance = 1; distance < WARP; distance *= 2) {
                const int other = __shfl_up_sync(ALL_LANES, up_to, distance);
                up_to += lane_in_warp() >= distance ? other : 0;
            }
            for (int k = count + up_to - __popc(bits); bits; bits &= bits - 1) places[k++] = word * WARP + __ffs(bits) - 1;
            count += __shfl_sync(ALL_LANES, up_to, WARP - 1);
        }
        __syncwarp();
        return count;
    }
};

// Entries that a triangle's row may keep, in ascending order. A key is a magnitude's bits in single precision.
struct Candidates {
    int *places, *keys;
    int count;

    DEVICE void append(bool is_one, int place, float64 size) {
        const unsigned lanes = __ballot_sync(ALL_LANES, is_one);
        const int k = count + count_before(lanes);
        if (is_one) places[k] = place, keys[k] = __float_as_int(float32(size));
        count += __popc(lanes);
    }

    DEVICE int key_at(int first) const { return first + lane_in_warp() < count ? keys[first + lane_in_warp()] : -1; }

    // Call `visit(place, k)` for each. k numbers the `most` largest, and is negative for the others. Later ones win ties.
    template <class Visit> DEVICE int keep_largest(int most, const Visit& visit) const {
        __syncwarp();
        const int early_keys[] = {key_at(0), key_at(WARP)};
        int bound = 0, reaching = count;
        for (int bit = 1 << 30; bit && reaching > most; bit /= 2) {
            const auto tally = [&](int key) { return __popc(__ballot_sync(ALL_LANES, key >= (bound | bit))); };
            int found = tally(early_keys[0]) + tally(early_keys[1]);
            for (int first = 2 * WARP; first < count; first += WARP) found += tally(key_at(first));
            if (found >= most) bound |= bit, reaching = found;
        }
        int kept = 0, surplus = reaching - most;
        for (int first = 0; first < count; first += WARP) {
            const int key = key_at(first);
            const unsigned ties = __ballot_sync(ALL_LANES, key == bound);
            const bool stays = key > bound || (key == bound && count_before(ties) >= surplus);
            const unsigned staying = __ballot_sync(ALL_LANES, stays);
            if (key >= 0) visit(places[first + lane_in_warp()], stays ? kept + count_before(staying) : -1);
            kept += __popc(staying), surplus -= __popc(ties);
        }
        return kept;
    }
};

// Add a multiple of a row of U. One that does not fill its slots is padded with NO_COLUMN, to a whole batch.
template <class T>
DEVICE void add_multiple(const WorkingRow<T>& work, int origin, T factor, const int* columns, const T* values, int slots) {
    for (int k = lane_in_warp();; k += WARP) {
        int column = k < slots ? 0 : NO_COLUMN;
        T value = {};
        const auto is_missing = [&] { return column != NO_COLUMN && !(column && is_written(value)); };
        while (__any_sync(ALL_LANES, is_missing()))
            if (is_missing()) column = fresh(columns + k), value = fresh(values + k);
        if (column != NO_COLUMN) work.add(column - origin, factor * value);
        if (__any_sync(ALL_LANES, column == NO_COLUMN)) break;
    }
    __syncwarp();
}

// A row's diagonal has the place `left` among `width`, both of them whole groups. Each warp has `width` of `rows`,
// twice that of `lists`, and its bits in `bitmaps` or, without those, in shared memory.
template <class Offset, class T>
DEVICE void threshold_pattern(const Offset* offsets, const int* columns, const T* values, float64 drop,
                              const int64* lower_starts, const int64* upper_starts, int left, int width, T* rows,
                              int* lists, uint32* bitmaps, int64 bitmaps_size, uint32* ticket, int* lower_columns,
                              int* upper_columns, T* upper_values, T* pivots, int* lower_lengths, int* lengths, int64 n,
                              float64*) {
    extern __shared__ uint32 shared_bitmaps[];
    const int lane = lane_in_warp(), bitmap_size = width / WARP + width / GROUP;
    const int64 warp = thread_in_grid() / WARP;
    uint32* bitmap = bitmaps_size ? bitmaps + warp * bitmap_size : shared_bitmaps + threadIdx.x / WARP * bitmap_size;
    for (int k = lane; k < bitmap_size; k += WARP) bitmap[k] = 0;
    const WorkingRow<T> work = {rows + warp * width, bitmap, bitmap + width / WARP};
    int *const places = lists + 2 * warp * width, *const keys = places + width;

    for (;;) {
        __syncwarp();
        const uint32 row = __shfl_sync(ALL_LANES, lane == 0 ? atomicAdd(ticket, 1u) : 0, 0);
        if (row >= n) return;
        const int origin = int(row) - left;  // the column at place 0
        const int64 lower_start = lower_starts[row], upper_start = upper_starts[row];
        const int lower_slots = lower_starts[row + 1] - lower_start, upper_slots = upper_starts[row + 1] - upper_start;
        for (int64 k = int64(offsets[row]) + lane; k < offsets[row + 1]; k += WARP) work.add(columns[k] - origin, values[k]);
        __syncwarp();

        // Each round looks at the first word in use, drops its entries up to a large one, and eliminates that.
        Candidates lower = {places, keys, 0};
        for (int group = 0; (group = work.next_group(group, left / GROUP)) < left / GROUP;) {
            const uint32 used_words = work.summary[group];
            const int word = group * WARP + __ffs(used_words) - 1, place = word * WARP + lane;
            const uint32 bits = work.words[word];
            const bool is_used = bits >> lane & 1;
            const T value = is_used ? work.values[place] : T{};
            const int64 start = is_used ? upper_starts[origin + place] : 0;
            const int64 stop = is_used ? upper_starts[origin + place + 1] : 0;
            T factor = {};
            float64 size = 0;
            unsigned waiting = bits, large = 0;
            while (lowest(waiting | large) & waiting) {
                bool waits = waiting >> lane & 1;
                if (waits) {
                    const T pivot = fresh(pivots + origin + place);
                    waits = !is_written(pivot);
                    if (!waits) factor = divide(value, pivot), size = fmax(magnitude(factor), magnitude(value));
                }
                waiting = __ballot_sync(ALL_LANES, waits), large = __ballot_sync(ALL_LANES, size > drop);
            }
            const int last = large ? __ffs(large) - 1 : WARP - 1;
            if (is_used && lane <= last) work.values[place] = T{};
            if (lane == 0) {
                const uint32 rest = bits & ~(ALL_LANES >> (WARP - 1 - last));
                work.words[word] = rest;
                if (!rest) work.summary[group] = used_words & (used_words - 1);
            }
            __syncwarp();
            if (!large) continue;
            lower.append(lane == last, place, size);
            const int64 first = __shfl_sync(ALL_LANES, start, last);
            const int slots = __shfl_sync(ALL_LANES, int(stop - start), last);
            add_multiple(work, origin, -from_lane(factor, last), upper_columns + first, upper_values + first, slots);
        }

        // Other rows wait for the pivot and for U, so L comes last.
        const T diagonal = work.values[left];
        const T pivot = magnitude(diagonal) > SMALLEST_PIVOT ? diagonal : Convert<T>::from(SMALLEST_PIVOT);
        if (lane == 0) publish(pivots + row, pivot);
        const float64 least = drop * fmin(1.0, magnitude(pivot));
        Candidates upper = {places + left, keys + left, 0};
        const int used = work.take_places(left / GROUP, width / GROUP, upper.places);
        for (int first = 0; first < used; first += WARP) {
            const int place = first + lane < used ? upper.places[first + lane] : left;
            const float64 size = place > left ? magnitude(work.values[place]) : 0;
            if (first + lane < used && !(size > least)) work.values[place] = T{};
            __syncwarp();
            upper.append(size > least, place, size);
        }
        const int upper_length = upper.keep_largest(upper_slots, [&](int place, int k) {
            if (k >= 0) {
                publish(upper_columns + upper_start + k, origin + place);
                publish(upper_values + upper_start + k, work.values[place]);
            }
            work.values[place] = T{};
        });
        if (upper_length + lane < upper_slots) publish(upper_columns + upper_start + upper_length + lane, NO_COLUMN);
        const int lower_length = lower.keep_largest(lower_slots, [&](int place, int k) {
            if (k >= 0) lower_columns[lower_start + k] = origin + place;
        });
        if (lane == 0) lower_lengths[row] = lower_length, lengths[row] = lower_length + 1 + upper_length;
    }
}
