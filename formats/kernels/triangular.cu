// Row order[p] has the entries begins[p] to ends[p], and depends only on rows that come before it.
//
// A result announces itself, so no memory fence is needed: until it is written, all its bits are set.

DEVICE bool is_unsolved(int32 a) { return a == -1; }
DEVICE bool is_unsolved(float32 a) { return __float_as_int(a) == -1; }
DEVICE bool is_unsolved(float64 a) { return __double_as_longlong(a) == -1; }
template <class R> DEVICE bool is_unsolved(Complex<R> a) { return is_unsolved(a.real) || is_unsolved(a.imag); }

template <class R> DEVICE void publish(R* address, R value) {
    const R another_nan = R(__int_as_float(0x7fc00000));
    *static_cast<volatile R*>(address) = is_unsolved(value) ? another_nan : value;
}
template <class R> DEVICE void publish(Complex<R>* address, Complex<R> value) {
    publish(&address->real, value.real);
    publish(&address->imag, value.imag);
}

template <class T> DEVICE void mark_unsolved(T* results, int64 n, float64*) {
    int32* words = reinterpret_cast<int32*>(results);
    for (int64 i = thread_in_grid(); i < n * int64(sizeof(T) / 4); i += threads_in_grid()) words[i] = -1;
}

// Give each row `lanes` threads. `start(row)` loads what a row needs, and returns the function from its total to its
// result. The total is the `join` of the results in the row's columns, each times its entry's `factor_of(k)`.
// COUNT neighbouring teams take the same row, each with its own `results`, whose entries lie COUNT apart.
template <int COUNT, class Offset, class T, class Start, class Factor, class Join>
DEVICE void in_dependency_order(const int* order, const Offset* begins, const Offset* ends, const int* columns,
                                int lanes, uint32* ticket, T* results, int64 n, const Start& start,
                                const Factor& factor_of, const Join& join) {
    const int64 position = thread_by_arrival(ticket) >> (__ffs(lanes * COUNT) - 1);
    if (!n) return;
    const int lane = threadIdx.x & (lanes - 1);
    const unsigned team = ALL_LANES >> (WARP - lanes) << (threadIdx.x % WARP - lane);
    bool is_waiting = position < n;
    const int row = order[is_waiting ? position : 0];
    const int64 stop = is_waiting ? ends[position] : 0;
    int64 k = is_waiting ? int64(begins[position]) + lane : 0;
    const auto finish = start(row);
    int column = k < stop ? columns[k] : 0;
    T factor = k < stop ? factor_of(k) : T{}, total = {};
    // No thread spins alone, since the row that it needs may be in its own warp.
    while (__any_sync(ALL_LANES, is_waiting)) {
        while (k < stop) {
            const T result = fresh(results + int64(column) * COUNT);
            if (is_unsolved(result)) break;
            total = join(total, factor * result);
            k += lanes;
            if (k < stop) column = columns[k], factor = factor_of(k);
        }
        const bool is_complete = !(__ballot_sync(ALL_LANES, k < stop) & team) && is_waiting;
        if (!__any_sync(ALL_LANES, is_complete)) continue;
        T of_team = total;
        for (int distance = lanes / 2; distance > 0; distance /= 2)
            of_team = join(of_team, shuffle_down(of_team, distance));
        if (is_complete && lane == 0) publish(results + int64(row) * COUNT, finish(of_team));
        is_waiting &= !is_complete;
    }
}

template <class Offset>
DEVICE void find_levels(const int* order, const Offset* begins, const Offset* ends, const int* columns, int lanes,
                        uint32* ticket, int* levels, int64 n, float64*) {
    in_dependency_order<1>(
        order, begins, ends, columns, lanes, ticket, levels, n, [](int) { return [](int most) { return most + 1; }; },
        [](int64) { return 1; }, [](int a, int b) { return max(a, b); });
}

template <class X> DEVICE auto over(decltype(nullptr), int) {
    return [](X a) { return a; };
}
template <class X, class T> DEVICE auto over(const T* diagonal, int row) {
    return [entry = Convert<X>::from(diagonal[row])](X a) { return divide(a, entry); };
}

// b and x hold COUNT columns, side by side in each row. Each column has its own team of threads.
template <int COUNT, class Offset, class T, class Diagonal, class B, class X>
DEVICE void substitute(const int* order, const Offset* begins, const Offset* ends, const int* columns, int lanes,
                       uint32* ticket, const T* values, Diagonal diagonal, const B* b, X alpha, X* x, int64 n,
                       float64*) {
    const int own = threadIdx.x >> (__ffs(lanes) - 1) & (COUNT - 1);
    b += own, x += own;
    const auto start = [&](int row) {
        return [given = alpha * Convert<X>::from(b[int64(row) * COUNT]), divided = over<X>(diagonal, row)](X total) {
            return divided(given - total);
        };
    };
    in_dependency_order<COUNT>(
        order, begins, ends, columns, lanes, ticket, x, n, start, [&](int64 k) { return Convert<X>::from(values[k]); },
        [](X a, X b) { return a + b; });
}
