// One thread a row.
template <class Sum, class T, class X, class Visit>
DEVICE void ell_rows(int width, int64 pitch, const int* columns, const T* values, X x, int64 n, const Visit& visit) {
    for (int64 row = thread_in_grid(); row < n; row += threads_in_grid()) {
        Sum total = {};
        add_entries<4>(total, x, row, columns + row, values + row, pitch, width,
                       [](const auto* address) { return streamed(address); });
        visit(row)(total);
    }
}
