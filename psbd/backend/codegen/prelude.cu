// The names that generated CUDA kernels use. prelude.py defines the same ones for the CPU.
// THREADS, the size of a block, is defined before this text. So is SHARERS: see columns.cu.

#define DEVICE __device__ __forceinline__

constexpr int WARP = 32;
constexpr int WARPS = THREADS / WARP;
constexpr unsigned ALL_LANES = 0xffffffff;
constexpr decltype(nullptr) None = nullptr;

// Scalar types

template <class R> struct alignas(2 * sizeof(R)) Complex {
    R real, imag;
    DEVICE Complex conjugate() const { return {real, -imag}; }
};

using uint8 = unsigned char;
using int16 = short;
using uint16 = unsigned short;
using uint32 = unsigned;
using int32 = int;
using int64 = long long;
using float32 = float;
using float64 = double;
using complex64 = Complex<float>;
using complex128 = Complex<double>;

template <class R> DEVICE Complex<R> complex(R real, R imag) { return {real, imag}; }
template <class R> DEVICE Complex<R> operator-(Complex<R> a) { return {-a.real, -a.imag}; }
template <class R> DEVICE Complex<R> operator+(Complex<R> a, Complex<R> b) {
    return {a.real + b.real, a.imag + b.imag};
}
template <class R> DEVICE Complex<R> operator-(Complex<R> a, Complex<R> b) { return a + -b; }
template <class R> DEVICE Complex<R> operator*(R a, Complex<R> b) { return {a * b.real, a * b.imag}; }
template <class R> DEVICE Complex<R> operator*(Complex<R> a, R b) { return b * a; }
template <class R> DEVICE Complex<R> operator*(Complex<R> a, Complex<R> b) {
    return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}
template <class R> DEVICE R abs(Complex<R> a) { return hypot(a.real, a.imag); }
template <class R> DEVICE Complex<R> divide(Complex<R> numerator, Complex<R> denominator) {
    const R size = abs(denominator);
    const Complex<R> product = numerator * complex(denominator.real / size, -denominator.imag / size);
    return {product.real / size, product.imag / size};
}

template <class R> DEVICE R divide(R numerator, R denominator) { return numerator / denominator; }

template <class T> DEVICE T conjugate(T a) { return a; }
template <class R> DEVICE Complex<R> conjugate(Complex<R> a) { return a.conjugate(); }

template <class To> struct Convert {
    template <class From> static DEVICE To from(From a) { return To(a); }
};
// Subnormal floats are flushed to zero, as in CuPy's kernels. A residual must not lose them.
template <> template <> DEVICE double Convert<double>::from(float a) {
    double wide;
    asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(a));
    return wide;
}
template <class R> struct Convert<Complex<R>> {
    template <class From> static DEVICE Complex<R> from(From a) { return {Convert<R>::from(a), R(0)}; }
    template <class From> static DEVICE Complex<R> from(Complex<From> a) {
        return {Convert<R>::from(a.real), Convert<R>::from(a.imag)};
    }
};
#define as_int32 Convert<int32>::from
#define as_int64 Convert<int64>::from
#define as_float32 Convert<float32>::from
#define as_float64 Convert<float64>::from
#define as_complex64 Convert<complex64>::from
#define as_complex128 Convert<complex128>::from

template <class T> DEVICE T select(bool condition, T chosen, T otherwise) { return condition ? chosen : otherwise; }

// Matrix entries

// A load of data that is read once, so that it does not push the vectors out of the caches.
template <class T> DEVICE T streamed(const T* address) { return __ldcs(address); }
DEVICE complex64 streamed(const complex64* address) {
    const float2 parts = __ldcs(reinterpret_cast<const float2*>(address));
    return {parts.x, parts.y};
}
DEVICE complex128 streamed(const complex128* address) {
    const double2 parts = __ldcs(reinterpret_cast<const double2*>(address));
    return {parts.x, parts.y};
}

// Add one matrix entry's part in its row's result: of the product with x, or without x of the diagonal.
// A negative column marks padding, whose value is zero. It reads nothing of x.
template <class Sum, class X, class T> DEVICE Sum add_term(Sum total, const X* x, int64, int column, T value) {
    return total + Convert<Sum>::from(value) * Convert<Sum>::from(column < 0 ? X{} : x[column]);
}
template <class Sum, class T> DEVICE Sum add_term(Sum total, decltype(nullptr), int64 row, int column, T value) {
    return row == column ? total + Convert<Sum>::from(value) : total;
}

// See RowTotals in fusion/twins.py.
template <class X> struct RowTotals { X x; };
template <class X> DEVICE RowTotals<X> row_totals(X x) { return {x}; }

template <class T> DEVICE float64 magnitude(T a) { return fabs(as_float64(a)); }
template <class R> DEVICE float64 magnitude(Complex<R> a) { return abs(as_complex128(a)); }
template <class X> DEVICE float64 magnitude_at(const X* x, int column) { return column < 0 ? 0 : magnitude(x[column]); }
DEVICE float64 magnitude_at(decltype(nullptr), int) { return 1; }

template <class X, class T> DEVICE complex128 add_term(complex128 total, RowTotals<X> x, int64, int column, T value) {
    return total + complex(as_complex128(value).real, magnitude(value) * magnitude_at(x.x, column));
}

// Products with several vectors: a row's sum is a Pack, and x is a Several.

template <class T, int COUNT> struct Pack { T of[COUNT]; };
template <class X> struct Several { const X* data; int64 row_step, vector_step; };
template <class X> DEVICE Several<X> several(const X* data, int64 row_step, int64 vector_step) {
    return {data, row_step, vector_step};
}

template <class T, int COUNT> DEVICE Pack<T, COUNT> operator+(Pack<T, COUNT> a, const Pack<T, COUNT>& b) {
#pragma unroll
    for (int k = 0; k < COUNT; ++k) a.of[k] = a.of[k] + b.of[k];
    return a;
}

template <class Sum, int COUNT, class X, class T>
DEVICE Pack<Sum, COUNT> add_term(Pack<Sum, COUNT> total, Several<X> x, int64 row, int column, T value) {
    const X* entries = x.data + column * x.row_step;
#pragma unroll
    for (int k = 0; k < COUNT; ++k)
        total.of[k] = add_term(total.of[k], entries + k * x.vector_step, row, min(column, 0), value);
    return total;
}

template <class Visit> struct VisitEach {
    int64 row_step, vector_step;
    const Visit& visit;
    DEVICE auto operator()(int64 row) const {
        return [this, row](const auto& totals) {
#pragma unroll
            for (int k = 0; k < sizeof(totals) / sizeof(totals.of[0]); ++k)
                visit(row * row_step + k * vector_step)(totals.of[k]);
        };
    }
};
template <class Visit> DEVICE VisitEach<Visit> visit_each(int64 row_step, int64 vector_step, const Visit& visit) {
    return {row_step, vector_step, visit};
}

template <int N> struct Size { static constexpr int value = N; };

// Call `work(Size<n>, left)` for `count` items, in batches of n of which the first `left` exist. All loads of a batch
// can be in flight at once, and only the last batch tests `left`.
template <int BATCH, class Work> DEVICE void in_batches(int count, const Work& work) {
#pragma unroll 1
    for (; count >= BATCH; count -= BATCH) work(Size<BATCH>{}, BATCH);
    if constexpr (BATCH > 1) {
        if (count > 0) work(Size<BATCH - 1>{}, count);
    }
}

// Add `count` entries of a row that lie `step` apart. The loads of BATCH entries are issued before the first is used.
template <int BATCH, class Sum, class X, class T, class Step, class Load>
DEVICE void add_entries(Sum& total, X x, int64 row, const int* columns, const T* values, Step step, int count,
                        const Load& load) {
#pragma unroll 1
    for (; count > 0; count -= BATCH, columns += BATCH * step, values += BATCH * step) {
        int batch_columns[BATCH];
        T batch_values[BATCH];
#pragma unroll
        for (int k = 0; k < BATCH; ++k) {
            batch_columns[k] = k < count ? load(columns + k * step) : -1;
            batch_values[k] = k < count ? load(values + k * step) : T{};
        }
#pragma unroll
        for (int k = 0; k < BATCH; ++k) total = add_term(total, x, row, batch_columns[k], batch_values[k]);
    }
}

// Loops. `visit(i)` loads what entry i needs, and returns a function that computes and stores.

// The threads that share a row's columns count as one here, and in `lane_sum`.
constexpr int THREADS_APART = THREADS / SHARERS;
DEVICE unsigned thread_in_block() { return threadIdx.x / SHARERS; }
DEVICE int64 thread_in_grid() { return int64(blockIdx.x) * THREADS_APART + thread_in_block(); }
DEVICE int64 threads_in_grid() { return int64(gridDim.x) * THREADS_APART; }

// Call `work` with consecutive numbers in consecutive threads, up to n and on to the end of that warp.
template <class Work> DEVICE void in_whole_warps(int64 n, const Work& work) {
    for (int64 i = thread_in_grid(); i - threadIdx.x % WARP / SHARERS < n; i += threads_in_grid()) work(i);
}

// Visit COUNT entries with all their loads in flight before the first store.
template <int COUNT, class Visit> DEVICE void visit_together(int64 i, const Visit& visit) {
    const auto finish = visit(i);
    if constexpr (COUNT > 1) visit_together<COUNT - 1>(i + THREADS_APART, visit);
    finish(0);
}

template <int COUNT, class Visit> DEVICE void each_entry(int64 n, const Visit& visit) {
    const int64 first = int64(blockIdx.x) * THREADS_APART * COUNT + thread_in_block();
    for (int64 i = first; i < n; i += threads_in_grid() * COUNT) {
        if (i + (COUNT - 1) * THREADS_APART < n) {
            visit_together<COUNT>(i, visit);
        } else {
#pragma unroll 1
            for (int64 last = i; last < n; last += THREADS_APART) visit_together<1>(last, visit);
        }
    }
}

// In a graph a kernel is launched as the blocks of the one before it end: programmatic dependent launch. It waits here
// until their results can be seen. Letting it start still earlier, by `launch_dependents`, slows short kernels down.
DEVICE void await_earlier_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Kernels in which rows wait for other rows.

// `thread_in_grid` with the blocks numbered in the order in which they start, so that a thread can wait for any
// earlier one. The ticket is zero before and after a launch.
DEVICE int64 thread_by_arrival(uint32* ticket) {
    __shared__ uint32 block;
    if (threadIdx.x == 0) block = atomicInc(ticket, gridDim.x - 1);
    __syncthreads();
    return int64(block) * THREADS + threadIdx.x;
}

// Another block's result, which must not come from this multiprocessor's cache.
template <class R> DEVICE R fresh(const R* address) { return *static_cast<const volatile R*>(address); }
template <class R> DEVICE Complex<R> fresh(const Complex<R>* address) {
    return {fresh(&address->real), fresh(&address->imag)};
}

// A loop in two kernels: see Split in kernel.py.

template <class T, class Visit> DEVICE auto early_rows(const uint32* marks, T* held, const Visit& visit) {
    const uint2* pairs = reinterpret_cast<const uint2*>(marks);
    return [pairs, held, &visit](const uint32 row) {
        return [held, bit = 1u << row % WARP, mark = pairs[row / WARP], finish = visit(row)](const T product) {
            if (mark.x & bit) held[mark.y + __popc(mark.x & (bit - 1))] = product;
            else finish(product);
        };
    };
}

template <class T, class Visit>
DEVICE auto late_rows(const int* rows, const T* held, const T* addends, const Visit& visit) {
    return [=, &visit](const int64 k) {
        return [product = held[k] + addends[k], finish = visit(rows[k])](int) { finish(product); };
    };
}

// Sums. They are added in a fixed order, without floating-point atomics, so a run repeats bit for bit.

template <class T> DEVICE T shuffle_down(T a, int lanes) { return __shfl_down_sync(ALL_LANES, a, lanes); }
template <class R> DEVICE Complex<R> shuffle_down(Complex<R> a, int lanes) {
    return {shuffle_down(a.real, lanes), shuffle_down(a.imag, lanes)};
}

template <class T, int COUNT> DEVICE Pack<T, COUNT> shuffle_down(Pack<T, COUNT> a, int lanes) {
#pragma unroll
    for (int k = 0; k < COUNT; ++k) a.of[k] = shuffle_down(a.of[k], lanes);
    return a;
}

// The sum over each group of `lanes` neighbours, in the group's first lane. The whole warp must call it.
template <class T> DEVICE T lane_sum(T value, int lanes = WARP) {
    for (int distance = lanes / 2; distance > 0; distance /= 2) value = value + shuffle_down(value, distance * SHARERS);
    return value;
}

// Replace each of the values by its sum over the block, in thread 0.
template <class T, int COUNT> DEVICE void block_sums(T (&values)[COUNT]) {
    __shared__ T of_warp[COUNT][WARPS];
#pragma unroll
    for (int k = 0; k < COUNT; ++k) {
        const T total = lane_sum(values[k]);
        if (threadIdx.x % WARP == 0) of_warp[k][threadIdx.x / WARP] = total;
    }
    __syncthreads();
    if (threadIdx.x < WARP) {
#pragma unroll
        for (int k = 0; k < COUNT; ++k) values[k] = lane_sum(of_warp[k][threadIdx.x % WARPS], WARPS);
    }
    __syncthreads();
}

// Each warp of an early kernel leaves its sums for the late kernel to add. So the early kernel needs no last block,
// and its blocks are short-lived, which lets the kernels of a halo exchange start beside it.
template <int COUNT> DEVICE void leave_sums(const float64 (&values)[COUNT], float64* carried, int64 warps) {
#pragma unroll
    for (int k = 0; k < COUNT; ++k) {
        const float64 total = lane_sum(values[k]);
        if (threadIdx.x % WARP == 0) carried[k * warps + thread_in_grid() / WARP] = total;
    }
}

template <int COUNT> DEVICE void take_sums(float64 (&values)[COUNT], const float64* carried, int64 warps) {
#pragma unroll 4
    for (int64 warp = thread_in_grid(); warp < warps; warp += threads_in_grid()) {
#pragma unroll
        for (int k = 0; k < COUNT; ++k) values[k] += carried[k * warps + warp];
    }
}

// A kernel's scratch array starts as zeros. It holds a count of finished blocks, and then the blocks' sums.
template <class T> DEVICE T* partial_sums(float64* scratch) { return reinterpret_cast<T*>(scratch + 2); }

// Count one of `expected` threads in. The last gets true, sees what the others wrote before, and leaves the count zero.
DEVICE bool arrives_last(uint32* count, uint32 expected) {
    uint32 before;
    asm volatile("atom.release.gpu.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(count), "r"(expected - 1) : "memory");
    if (before == expected - 1) asm volatile("fence.acq_rel.gpu;" ::: "memory");
    return before == expected - 1;
}

// True in the block that gets here last. That block sees what thread 0 of every other block wrote before.
DEVICE bool is_last_block(float64* scratch) {
    __shared__ bool last;
    __syncthreads();
    if (threadIdx.x == 0) last = arrives_last(reinterpret_cast<uint32*>(scratch), gridDim.x);
    __syncthreads();
    return last;
}

// Replace each of the values by its sum over the grid, in thread 0 of the one block that gets true.
//
// Memory fences would be a tenth of a small system's iteration, so each block's sum announces itself instead. It is
// stored XOR a signalling NaN, which no addition gives, so it is never zero. The last block waits for words that are
// not zero, all of which are already on their way, and clears them for the next launch.
template <int COUNT> DEVICE bool grid_sums(float64 (&values)[COUNT], float64* scratch) {
    constexpr int64 NO_SUM = 0x7ff0000000000001;
    volatile int64* partials = partial_sums<int64>(scratch);
    __shared__ bool last;
    block_sums(values);
    if (threadIdx.x == 0) {
#pragma unroll
        for (int k = 0; k < COUNT; ++k) partials[k * gridDim.x + blockIdx.x] = __double_as_longlong(values[k]) ^ NO_SUM;
        last = atomicInc(reinterpret_cast<uint32*>(scratch), gridDim.x - 1) == gridDim.x - 1;
    }
    __syncthreads();
    if (!last) return false;
    constexpr int BATCH = COUNT > 2 ? 1 : 4;  // blocks whose sums a thread loads together
#pragma unroll
    for (int k = 0; k < COUNT; ++k) values[k] = 0;
    for (int first = threadIdx.x; first < gridDim.x; first += BATCH * THREADS) {
        const auto word = [&](int j) { return partials + j % COUNT * gridDim.x + first + j / COUNT * THREADS; };
        const auto exists = [&](int j) { return first + j / COUNT * THREADS < gridDim.x; };
        int64 words[BATCH * COUNT];
#pragma unroll
        for (int j = 0; j < BATCH * COUNT; ++j) words[j] = exists(j) ? *word(j) : NO_SUM;
#pragma unroll
        for (int j = 0; j < BATCH * COUNT; ++j) {
            while (!words[j]) words[j] = *word(j);
            values[j % COUNT] += __longlong_as_double(words[j] ^ NO_SUM);
            if (exists(j)) *word(j) = 0;
        }
    }
    block_sums(values);
    return true;
}
