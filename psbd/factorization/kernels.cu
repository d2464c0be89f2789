// Eliminations on a fixed pattern, in place. `lanes` threads share a row, and all of a warp's rows move in step.

// Subtract from the entry in `column`, if there is one among those from `begin` to `end`.
template <class T> DEVICE void subtract_at(int column, T amount, const int* columns, int64 begin, int64 end, T* values) {
    while (begin < end) {
        const int64 middle = (begin + end) / 2;
        const int found = columns[middle];
        if (found == column) {
            values[middle] = values[middle] - amount;
            return;
        }
        if (found < column) begin = middle + 1;
        else end = middle;
    }
}

template <class T> DEVICE T taken(const T* earlier, const T*, int64 k) { return earlier[k]; }
template <class T> DEVICE T taken(decltype(nullptr), const T* values, int64 k) { return fresh(values + k); }
DEVICE int row_at(const int* order, int64 position) { return order[position]; }
DEVICE int row_at(decltype(nullptr), int64 position) { return position; }

// Without `earlier`, the rows go in `order` and wait for each other's flags. A last flag is the ticket.
template <class Offset, class Order, class Earlier, class T>
DEVICE void eliminate(const Offset* offsets, const int* columns, const Offset* diagonals, int lanes, int64 size,
                      Order order, uint32* flags, Earlier earlier, T* values, int64, float64*) {
    const bool waits = earlier == nullptr;
    const int64 position = (waits ? thread_by_arrival(flags + size) : thread_in_grid()) >> (__ffs(lanes) - 1);
    const int lane = threadIdx.x & (lanes - 1);
    bool is_open = position < size;
    const int row = is_open ? row_at(order, position) : 0;
    const int64 diagonal = is_open ? diagonals[row] : 0, end = is_open ? offsets[row + 1] : 0;
    int64 k = is_open ? offsets[row] : 0;
    while (__any_sync(ALL_LANES, is_open)) {
        const int above = k < diagonal ? columns[k] : 0;
        const bool is_ready = __shfl_sync(ALL_LANES, k < diagonal && (!waits || fresh(flags + above)), 0, lanes);
        T factor = {};
        if (is_ready) {
            if (waits) __threadfence();
            const int64 pivot = diagonals[above], stop = offsets[above + 1];
            factor = divide(values[k], taken(earlier, values, pivot));
            for (int64 j = pivot + 1 + lane; j < stop; j += lanes)
                subtract_at(columns[j], factor * taken(earlier, values, j), columns, k + 1, end, values);
        }
        __syncwarp();
        if (is_ready && lane == 0) values[k] = factor;
        k += is_ready;
        const bool is_done = is_open && k == diagonal;
        if (waits && is_done) __threadfence();
        __syncwarp();
        if (waits && is_done && lane == 0) *static_cast<volatile uint32*>(flags + row) = 1;
        is_open &= !is_done;
    }
}

template <class Offset, class NOffset, class T>
DEVICE void invert(const Offset* offsets, const int* columns, int lanes, int64 size, bool is_lower,
                   const NOffset* n_offsets, const int* n_columns, const T* n_values, T* values, int64, float64*) {
    const int64 row = thread_in_grid() >> (__ffs(lanes) - 1);
    const int64 begin = row < size ? offsets[row] : 0, end = row < size ? offsets[row + 1] : 0;
    for (int64 done = 0; __any_sync(ALL_LANES, done < end - begin); ++done) {
        if (done < end - begin) {
            const int64 k = is_lower ? end - 1 - done : begin + done;
            const T factor = values[k];
            const int64 stop = n_offsets[columns[k] + 1];
            for (int64 j = int64(n_offsets[columns[k]]) + (threadIdx.x & (lanes - 1)); j < stop; j += lanes)
                subtract_at(n_columns[j], factor * n_values[j], columns, begin, end, values);
        }
        __syncwarp();
    }
}
