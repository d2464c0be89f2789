// What the CUDA form of a row kernel uses. See rowwise.py.

// Neighbouring threads that share a row. Their number is a power of two up to 32.
struct Team {
    int lanes, lane;
    unsigned members;
    template <class T> DEVICE T of_partner(T value, int distance) const {
        return __shfl_xor_sync(members, value, distance);
    }
    DEVICE complex128 of_partner(complex128 value, int distance) const {
        return {of_partner(value.real, distance), of_partner(value.imag, distance)};
    }
};

template <class Work> DEVICE void each_team(int lanes, int64 n, const Work& work) {
    const int shift = __ffs(lanes) - 1, lane = threadIdx.x & (lanes - 1);
    const Team team = {lanes, lane, ALL_LANES >> (WARP - lanes) << (threadIdx.x % WARP - lane)};
    for (int64 i = thread_in_grid() >> shift; i < n; i += threads_in_grid() >> shift) work(team, i);
}

template <class T> DEVICE T larger(T a, T b) { return a < b ? b : a; }
template <class T> DEVICE T smaller(T a, T b) { return b < a ? b : a; }

template <class T> DEVICE T team_sum(const Team& team, T value) {
    for (int distance = 1; distance < team.lanes; distance *= 2) value = value + team.of_partner(value, distance);
    return value;
}
template <class T> DEVICE T team_max(const Team& team, T value) {
    for (int distance = 1; distance < team.lanes; distance *= 2) value = larger(value, team.of_partner(value, distance));
    return value;
}

template <class T> DEVICE int64 wide(T a) { return a; }
DEVICE float64 wide(float32 a) { return as_float64(a); }
DEVICE float64 wide(float64 a) { return a; }
template <class R> DEVICE complex128 wide(Complex<R> a) { return as_complex128(a); }
template <class T> DEVICE auto zero(const T*) { return wide(T{}); }
template <class T, class V> DEVICE void store(T* array, int64 place, V value) { array[place] = Convert<T>::from(value); }

// CuPy compiles with subnormal floats flushed to zero. A copy of a matrix must not lose them.
DEVICE float32 narrow(float64 a) {
    float32 result;
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(result) : "d"(a));
    return result;
}
template <class V> DEVICE void store(float32* array, int64 place, V value) { array[place] = narrow(value); }
template <class V> DEVICE void store(complex64* array, int64 place, V value) {
    const complex128 both = as_complex128(value);
    array[place] = {narrow(both.real), narrow(both.imag)};
}

DEVICE float64 real(float64 a) { return a; }
DEVICE float64 real(complex128 a) { return a.real; }
DEVICE complex128 operator+(complex128 a, float64 b) { return {a.real + b, a.imag}; }
