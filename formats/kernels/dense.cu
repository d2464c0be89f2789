// `lanes` neighbouring threads share a row; it is a power of two up to 32.
template <class Sum, class T, class X, class Visit>
DEVICE void dense_rows(int width, int64 pitch, const T* values, int lanes, X x, int64 n, const Visit& visit) {
    in_whole_warps(n * lanes, [&](int64 thread) {
        const int64 row = thread / lanes;  // below the pitch, which is a multiple of 32
        Sum total = {};
#pragma unroll 8
        for (int64 column = thread % lanes; column < width; column += lanes)
            total = add_term(total, x, row, column, values[column * pitch + row]);
        total = lane_sum(total, lanes);
        if (row < n && thread % lanes == 0) visit(row)(total);
    });
}
