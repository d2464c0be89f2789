// Row p of the strict triangle is row order[p] of the matrix, and depends only on rows that come before it.

// Give each thread a row. It calls `take(k)` for the row's entries in turn, each as soon as `marks` is set at its
// column, and then sets the row's own mark to what `finish(row)` returns. Marks and ticket start at zero.
template <class Offset, class Take, class Finish>
DEVICE void in_dependency_order(const int* order, const Offset* row_offsets, const int* columns, volatile int* marks,
                                int* ticket, int64 n, const Take& take, const Finish& finish) {
    // Blocks take their rows in the order in which they start, so none waits for a block that is not running.
    __shared__ int block;
    if (threadIdx.x == 0) block = atomicAdd(ticket, 1);
    __syncthreads();
    const int64 position = int64(block) * THREADS + threadIdx.x;
    bool is_waiting = position < n;
    Offset k = is_waiting ? row_offsets[position] : 0;
    const Offset stop = is_waiting ? row_offsets[position + 1] : 0;
    // No thread spins alone, since the row that it needs may be in its own warp.
    while (__any_sync(ALL_LANES, is_waiting)) {
        if (!is_waiting) continue;
        Offset ready = k;
        while (ready < stop && marks[columns[ready]]) ++ready;
        if (ready > k) __threadfence();
        for (; k < ready; ++k) take(k);
        if (k == stop) {
            const int row = order[position], mark = finish(row);
            __threadfence();
            marks[row] = mark;
            is_waiting = false;
        }
    }
}

template <class Offset>
DEVICE void find_levels(const int* order, const Offset* row_offsets, const int* columns, int* ticket,
                        volatile int* levels, int64 n, float64*) {
    int highest = 0;
    in_dependency_order(order, row_offsets, columns, levels, ticket, n,
                        [&](Offset k) { highest = max(highest, int(levels[columns[k]])); },
                        [&](int) { return highest + 1; });
}

// Another block's result, which must not come from this multiprocessor's cache.
template <class R> DEVICE R fresh(const R* address) { return *static_cast<const volatile R*>(address); }
template <class R> DEVICE Complex<R> fresh(const Complex<R>* address) {
    return {fresh(&address->real), fresh(&address->imag)};
}
template <class R> DEVICE void publish(R* address, R value) { *static_cast<volatile R*>(address) = value; }
template <class R> DEVICE void publish(Complex<R>* address, Complex<R> value) {
    publish(&address->real, value.real);
    publish(&address->imag, value.imag);
}
template <class R> DEVICE R divide(R numerator, R denominator) { return numerator / denominator; }

template <class Offset, class T, class B, class X>
DEVICE void substitute(const int* order, const Offset* row_offsets, const int* columns, const T* values,
                       const T* diagonal, const B* b, X alpha, int* flags, X* x, int64 n, float64*) {
    X total = {};
    in_dependency_order(
        order, row_offsets, columns, flags, flags + n, n,
        [&](Offset k) { total = total + Convert<X>::from(values[k]) * fresh(x + columns[k]); },
        [&](int row) {
            publish(x + row, divide(alpha * Convert<X>::from(b[row]) - total, Convert<X>::from(diagonal[row])));
            return 1;
        });
}
