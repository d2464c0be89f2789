// Messages and sums between the ranks of a node, by stores into each other's memory. channels.py launches them.
//
// A rank has a mailbox for each rank of its node, itself included. It stores into the others' mailboxes and loads only
// from its own, so no wait polls across a link. All of a rank's launches are ordered, on one stream.
//
// A message is cut into chunks, which take turns on a mailbox's lanes. A lane is a ring buffer with one writer and one
// reader. Its counters run in bytes and never wrap.
//
// Why it is right on separate GPUs, in the terms of PTX's memory consistency model
//
// 1. Each word that is polled has one writing rank. All accesses to it are strong, aligned, of 64 bits and of scope
//    `sys`, so they are morally strong with each other and never torn. None is a read-modify-write, which PCIe may lack.
// 2. A chunk is read after it is written. The sender's threads store it and meet at a barrier, and then one of them
//    stores `posted` with release. A thread of the receiver reads that value, or a later one, with acquire, and then its
//    block meets at a barrier and loads the chunk. Barriers synchronise, and so does a release with the acquire that
//    observes it. Causality order is transitive, so each store precedes each load in it, whichever threads made them.
// 3. A chunk is overwritten after it is read. This is the same chain the other way: the receiver's loads, a barrier or the
//    end of the kernel, a release of `freed`, the sender's acquire, a barrier, the sender's stores. It needs no message
//    in return, so it holds where the coupling is one-way.
// 4. A sum orders nothing. Each word holds half a number together with its round, so by 1 a word that shows the round has
//    the right half. Rounds alternate between two sets of words, and each writes a whole set, so no stale word shows the
//    present round. A rank writes round r + 2 only after it has read r + 1 from all, which they write only after a
//    barrier behind their loads of r. So no word is lost.
//
// Why it cannot deadlock, if the ranks launch in the same order
//
// Order the work by launch, then by round, then sends before receives. Each block works in that order. A receive waits
// for the send of its own round. A send waits at most for the receive of the lane's previous chunk to begin: see
// `FREE_STEP`. So the first unfinished item can always finish, once its block runs. channels.py launches so few blocks
// that all do, and that other kernels still find empty multiprocessors. One launch both sends and receives, so it needs
// nothing more of its own host, which may then block in loading a module or in freeing memory.

constexpr int MOST_RANKS = 16, MOST_LANES = 64;
constexpr int RING_BYTES = 1 << 18, CHUNK_BYTES = 1 << 16, CHUNK_ALIGNMENT = 128;
constexpr int SUM_WORDS = 64;
constexpr int POLLS_BETWEEN_ALARMS = 1024;

// A release costs a fence, so a receiver reports its progress only in steps of this size.
constexpr int FREE_STEP = RING_BYTES / 4;
static_assert(FREE_STEP + 2 * CHUNK_BYTES <= RING_BYTES, "a send must fit once the receive before it has begun");

struct alignas(64) Lane {
    int64 posted, freed;  // by the other rank: how far it has written here, and how far it has read from this rank
    int64 sent, received, reported;  // this rank's own
};

struct alignas(4096) Mailbox {
    Lane lanes[MOST_LANES];
    int64 sums[2][SUM_WORDS];
    int64 sum_rounds;  // in a rank's mailbox for itself

    // The rings follow. Each has room behind it, so that a chunk never wraps.
    DEVICE char* chunk(int lane, int64 position) {
        return reinterpret_cast<char*>(this + 1) + lane * (RING_BYTES + CHUNK_BYTES) + (position & (RING_BYTES - 1));
    }
};

// In host memory: see alarm.py.
struct Alarm {
    uint32 mutex[16], is_raised[16], waits_for[MOST_RANKS];
};

#ifdef __CUDA_ARCH__  // tests that run this file on a CPU bring their own
DEVICE int64 load_acquire(const int64* word) {
    int64 value;
    asm volatile("ld.acquire.sys.global.b64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}
DEVICE int64 load_relaxed(const int64* word) {
    int64 value;
    asm volatile("ld.relaxed.sys.global.b64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}
DEVICE void store_release(int64* word, int64 value) {
    asm volatile("st.release.sys.global.b64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}
DEVICE void store_relaxed(int64* word, int64 value) {
    asm volatile("st.relaxed.sys.global.b64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}
#endif

// Wait for a rank, however slow it is, unless the host raises the alarm or has died. Return whether `is_there` held.
template <class Test> DEVICE bool await_rank(volatile Alarm* alarm, int rank, const Test& is_there) {
    constexpr uint32 OWNER_DIED = 0x40000000;  // Linux's FUTEX_OWNER_DIED
    for (uint32 polls = 1; !is_there(); ++polls) {
        if (polls % POLLS_BETWEEN_ALARMS == 0) {
            alarm->waits_for[rank] = 1;
            if (alarm->is_raised[0] || alarm->mutex[0] & OWNER_DIED) return false;
        }
    }
    return true;
}

// Messages

struct Message {
    char* data;  // for a send that gathers, the positions of its entries
    int64 bytes;
    Mailbox *own, *other;  // this rank's mailbox for the other, and the other's for this one
    int32 chunk_bytes;
    int16 rank, is_send;
};

// At most one send to each rank, and then at most one receive from each. A task is one lane of one message.
struct Messages {
    const char* source;  // what the sends gather from, or null
    Alarm* alarm;
    int32 entry_bytes, lanes, rounds, tasks;
    uint16 task_ends[2 * MOST_RANKS];
    Message of[2 * MOST_RANKS];
};

template <class T, class Load> DEVICE void store_each(char* target, int count, const Load& load) {
    constexpr int BATCH = 8;
#pragma unroll 1
    for (int first = threadIdx.x; first < count; first += BATCH * THREADS) {
        T values[BATCH];
#pragma unroll
        for (int k = 0; k < BATCH; ++k) values[k] = first + k * THREADS < count ? load(first + k * THREADS) : T{};
#pragma unroll
        for (int k = 0; k < BATCH; ++k)
            if (first + k * THREADS < count) reinterpret_cast<T*>(target)[first + k * THREADS] = values[k];
    }
}

template <class T> DEVICE void copy_as(char* target, const char* source, int bytes) {
    store_each<T>(target, bytes / sizeof(T), [=](int i) { return __ldcg(reinterpret_cast<const T*>(source) + i); });
#pragma unroll 1
    for (int i = bytes - bytes % sizeof(T) + threadIdx.x; i < bytes; i += THREADS) target[i] = __ldcg(source + i);
}

DEVICE void copy_chunk(char* target, const char* source, int bytes) {
    const int64 addresses = reinterpret_cast<int64>(target) | reinterpret_cast<int64>(source);
    if (addresses % 16 == 0) copy_as<uint4>(target, source, bytes);
    else if (addresses % 8 == 0) copy_as<int64>(target, source, bytes);
    else if (addresses % 4 == 0) copy_as<uint32>(target, source, bytes);
    else copy_as<uint8>(target, source, bytes);
}

template <class T> DEVICE void gather_as(char* target, const char* source, const char* positions, int64 first, int bytes) {
    const int32* places = reinterpret_cast<const int32*>(positions) + first / sizeof(T);
    const T* entries = reinterpret_cast<const T*>(source);
    store_each<T>(target, bytes / sizeof(T), [=](int i) { return __ldcg(entries + __ldcg(places + i)); });
}

DEVICE int64 padded(int bytes) { return (bytes + CHUNK_ALIGNMENT - 1) & -CHUNK_ALIGNMENT; }

// This and `receive_chunk` return whether the other rank has been given up. `is_lost` says that it was so before.
DEVICE bool send_chunk(const Messages& all, const Message& message, int lane, int64 first, int bytes, bool is_lost) {
    __shared__ bool has_room;
    Lane& own = message.own->lanes[lane];
    const int64 start = own.sent, end = start + padded(bytes);
    if (threadIdx.x == 0) {
        const auto is_free = [&] { return load_acquire(&own.freed) >= end - RING_BYTES; };
        has_room = !is_lost && await_rank(all.alarm, message.rank, is_free);
    }
    __syncthreads();
    is_lost = !has_room;
    if (!is_lost) {
        char* target = message.other->chunk(lane, start);
        if (threadIdx.x == 0) own.sent = end;
        if (!all.source) copy_chunk(target, message.data + first, bytes);
        else if (all.entry_bytes == 4) gather_as<uint32>(target, all.source, message.data, first, bytes);
        else if (all.entry_bytes == 8) gather_as<int64>(target, all.source, message.data, first, bytes);
        else gather_as<uint4>(target, all.source, message.data, first, bytes);
    }
    __syncthreads();
    if (threadIdx.x == 0 && !is_lost) store_release(&message.other->lanes[lane].posted, end);
    return is_lost;
}

// A chunk that does not come reads as NaN.
DEVICE bool receive_chunk(const Messages& all, const Message& message, int lane, int64 first, int bytes, bool is_lost) {
    __shared__ bool has_come;
    Lane& own = message.own->lanes[lane];
    const int64 start = own.received, end = start + padded(bytes);
    // The earlier chunks are freed only now, by another warp than the one that polls, so the wait hides the fence.
    if (threadIdx.x == THREADS - 1 && start - own.reported >= FREE_STEP) {
        own.reported = start;
        store_release(&message.other->lanes[lane].freed, start);
    }
    if (threadIdx.x == 0) {
        const auto is_posted = [&] { return load_acquire(&own.posted) >= end; };
        has_come = !is_lost && await_rank(all.alarm, message.rank, is_posted);
    }
    __syncthreads();
    is_lost = !has_come;
    if (threadIdx.x == 0) own.received = end;
    if (is_lost) store_each<uint8>(message.data + first, bytes, [](int) { return uint8(0xff); });
    else copy_chunk(message.data + first, message.own->chunk(lane, start), bytes);
    __syncthreads();
    return is_lost;
}

template <int TABLE, int MAILBOX, int RING, int CHUNK> DEVICE void peer_messages(const Messages& all, int64, float64*) {
    static_assert(TABLE == sizeof(all) && MAILBOX == sizeof(Mailbox) && RING == RING_BYTES && CHUNK == CHUNK_BYTES);
    bool is_lost = false;
    for (int round = 0; round < all.rounds; ++round) {
        for (int task = blockIdx.x, k = 0; task < all.tasks; task += gridDim.x) {
            while (task >= all.task_ends[k]) ++k;
            const Message& message = all.of[k];
            const int lane = task - (k ? all.task_ends[k - 1] : 0);
            const int64 first = (int64(round) * all.lanes + lane) * message.chunk_bytes;
            if (first >= message.bytes) continue;
            const int bytes = min(int64(message.chunk_bytes), message.bytes - first);
            if (message.is_send) is_lost = send_chunk(all, message, lane, first, bytes, is_lost);
            else is_lost = receive_chunk(all, message, lane, first, bytes, is_lost);
        }
    }
}

// Sums

struct Sums {
    const uint32* local;  // doubles, as halves
    float64* total;
    Alarm* alarm;
    int32 rank, ranks;
    Mailbox *own[MOST_RANKS], *other[MOST_RANKS];
};

// One block. Every rank adds the same numbers in the order of the ranks, so all get the same bits in every run.
template <int TABLE> DEVICE void peer_sums(const Sums& all, int64 n, float64*) {
    static_assert(TABLE == sizeof(all));
    constexpr int AT_ONCE = SUM_WORDS / 2;
    __shared__ uint32 halves[MOST_RANKS][SUM_WORDS];
    int64& rounds = all.own[all.rank]->sum_rounds;
    int64 round = rounds;
#pragma unroll 1
    for (int64 first = 0; first < n; first += AT_ONCE) {
        const uint32 tag = ++round;
#pragma unroll 1
        for (int i = threadIdx.x; i < all.ranks * SUM_WORDS; i += THREADS) {
            const int word = i % SUM_WORDS;
            const uint32 half = 2 * first + word < 2 * n ? all.local[2 * first + word] : 0;
            store_relaxed(&all.other[i / SUM_WORDS]->sums[tag % 2][word], 1ull * tag << 32 | half);
        }
#pragma unroll 1
        for (int i = threadIdx.x; i < all.ranks * SUM_WORDS; i += THREADS) {
            const int rank = i / SUM_WORDS, word = i % SUM_WORDS;
            const int64* place = &all.own[rank]->sums[tag % 2][word];
            int64 value;
            const auto is_of_round = [&] { return uint32((value = load_relaxed(place)) >> 32) == tag; };
            halves[rank][word] = await_rank(all.alarm, rank, is_of_round) ? uint32(value) : 0xffffffff;  // or NaN
        }
        __syncthreads();
#pragma unroll 1
        for (int k = threadIdx.x; k < AT_ONCE && first + k < n; k += THREADS) {
            const auto term = [&](int rank) {
                return __longlong_as_double(1ull * halves[rank][2 * k + 1] << 32 | halves[rank][2 * k]);
            };
            float64 total = term(0);
            for (int rank = 1; rank < all.ranks; ++rank) total += term(rank);
            all.total[first + k] = total;
        }
        __syncthreads();
    }
    if (threadIdx.x == 0) rounds = round;
}
