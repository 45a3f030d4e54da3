// How a key finds its slot. cuda_source.py joins the .cu files, this one first. It defines the signed types KEY and
// VALUE, the unsigned WORD that is as wide as the wider of them, and the constants of layout.py and of `Tuning`.
//
// Layout:      as in layout.py. An empty slot has the key -1 and an erased one -2. Either is vacant, and has the
//              value -1. A table is clean if it has no erased slot, and inserts into it then have less to check.
// Capacity:    the host leaves some slots empty, and no search reads more than LOCAL_PROBES plus all the buckets.
// Duplicates:  of a key's repeats in one launch, one adds or erases it, and the value is that of one of them.
// Overlap:     none; launches on a table run one after another. So within a launch keys change one way only, from
//              vacant or to erased. A stale read is then harmless: an atomic has the last word.
//
// Blocks are whole warps, and no thread returns ahead of a ballot or a barrier that others of its block reach.

typedef long long i64;
typedef unsigned long long u64;
typedef unsigned int u32;
typedef KEY Key;
typedef VALUE Value;
typedef WORD Word;

struct alignas(2 * sizeof(Word)) Pair {
    Word key, value;
};

constexpr Word EMPTY = ~Word(0), ERASED = EMPTY - 1;
constexpr Word STAND_IN = 0;  // how the keys -1 and -2 are stored, in their spare buckets
constexpr int BUCKET_SLOTS = 64 / sizeof(Pair), QUARTER_SLOTS = BUCKET_SLOTS / 4;
constexpr int PAGE_SLOTS = PAGE_BUCKETS * BUCKET_SLOTS;
constexpr u32 WHOLE_WARP = 0xffffffffu;

// A quarter of a bucket, which is the most that one instruction loads.
union Quarter {
    uint4 bits;
    ulonglong2 halves;
    Pair pairs[QUARTER_SLOTS];
};

// 128-bit loads and atomics need CUDA 12.4.
#define HAS_B128 (__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204)

// A vector load is atomic only element by element, so the elements are 64 bits wide. A key read half before and half
// after another thread stored it would pass for some other key, and be added a second time.
//
// Where values go unused, the compiler turns a vector load into a load for each key. With 16-byte slots that is still
// one load. With 8-byte slots it is two, unless the quarter is asked for as one 128-bit word.
__device__ inline Quarter load(const Quarter* address) {
    Quarter quarter;
#if __CUDA_ARCH__ >= 700 && HAS_B128 && WHOLE_LOADS
    if constexpr (QUARTER_SLOTS > 1) {
        asm volatile("{ .reg .b128 whole; ld.relaxed.cta.global.b128 whole, [%2]; mov.b128 {%0, %1}, whole; }"
                     : "=l"(quarter.halves.x), "=l"(quarter.halves.y)
                     : "l"(address));
    } else
#endif
    {
        quarter.halves = __ldca(&address->halves);
    }
    return quarter;
}

// Kernels take these three as their first arguments.
struct Table {
    Pair* slots;
    u64 pages, salt;

    __device__ u32 buckets() const { return u32(pages) * PAGE_BUCKETS; }

    __device__ u64 hash(Word key) const {  // SplitMix64's finaliser
        u64 mixed = key ^ salt;
        mixed = (mixed ^ (mixed >> 30)) * MIX_A;
        mixed = (mixed ^ (mixed >> 27)) * MIX_B;
        return mixed ^ (mixed >> 31);
    }
};

__device__ inline u32 page_of(u64 hash, u64 pages) { return __umulhi(u32(hash >> 32), u32(pages)); }
__device__ inline bool is_mark(Word key) { return key >= ERASED; }
__device__ inline u64 thread_number() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }

// The buckets of one key, in order.
struct Probe {
    Word key;  // as it is stored
    u32 bucket, stride, probes = 0;

    __device__ Probe(const Table& table, Word given) {
        const u64 hash = table.hash(given);
        const u32 home = page_of(hash, table.pages) * PAGE_BUCKETS + u32(hash) % PAGE_BUCKETS;
        key = is_mark(given) ? STAND_IN : given;
        bucket = is_mark(given) ? table.buckets() + u32(~given) : home;
        stride = u32(hash >> 9) | 1;
    }

    // Moves on, unless that would mean leaving the page.
    __device__ bool next_in_page() {
        if (++probes >= LOCAL_PROBES) return false;
        bucket = bucket - bucket % PAGE_BUCKETS + (bucket + stride) % PAGE_BUCKETS;
        return true;
    }

    // Moves on, unless every bucket has been read.
    __device__ bool next(const Table& table) {
        if (next_in_page()) return true;
        // An odd stride visits every number below a power of two, and so every bucket.
        const u32 mask = ~0u >> __clz(table.buckets() - 1);
        do bucket = (bucket + stride) & mask;
        while (bucket >= table.buckets());
        return probes < LOCAL_PROBES + table.buckets();
    }
};

// Puts the pair in the slot if that still has this mark, and returns the key that was there.
// Each compare-and-swap settles which of the threads that saw the slot vacant gets it.
template <bool IN_PAGE>
__device__ inline Word take(Pair* slot, Word mark, Pair pair) {
    if constexpr (sizeof(Pair) == 8) {
        return Word(atomicCAS(reinterpret_cast<u64*>(slot), ~0ull << 32 | mark, u64(pair.value) << 32 | pair.key));
    }
#if __CUDA_ARCH__ >= 900 && HAS_B128
    else if constexpr (!IN_PAGE) {
        u64 key, value;
        asm volatile(
            "{ .reg .b128 vacant, pair, old;\n"
            "mov.b128 vacant, {%2, %3}; mov.b128 pair, {%4, %5};\n"
            "atom.relaxed.gpu.cas.b128 old, [%6], vacant, pair;\n"
            "mov.b128 {%0, %1}, old; }"
            : "=l"(key), "=l"(value)
            : "l"(u64(mark)), "l"(~0ull), "l"(u64(pair.key)), "l"(u64(pair.value)), "l"(slot)
            : "memory");
        return Word(key);
    }
#endif
    else {
        const Word key = atomicCAS(&slot->key, mark, pair.key);
        // All ones is there already, and storing it could undo the atomicMin of claim_positions.
        if (key == mark && pair.value != EMPTY) slot->value = pair.value;
        return key;
    }
}

// What one thread saw in a bucket, a bit for each slot.
struct Seen {
    u32 key, empty, erased;
};

template <bool IN_PAGE>
__device__ inline Seen scan(const Pair* bucket, Word key) {
    Seen seen = {0, 0, 0};
#pragma unroll
    for (int turn = 0; turn < 4; ++turn) {
        const int part = IN_PAGE ? turn ^ threadIdx.x % 4 : turn;  // neighbours read different banks of shared memory
        const Quarter* address = reinterpret_cast<const Quarter*>(bucket) + part;
        const Quarter quarter = IN_PAGE ? *address : load(address);
#pragma unroll
        for (int i = 0; i < QUARTER_SLOTS; ++i) {
            const u32 bit = 1u << (part * QUARTER_SLOTS + i);
            if (quarter.pairs[i].key == key) seen.key |= bit;
            if (quarter.pairs[i].key == EMPTY) seen.empty |= bit;
            if (quarter.pairs[i].key == ERASED) seen.erased |= bit;
        }
    }
    return seen;
}

struct Claim {
    Pair* slot;  // where the key is now, or null if there was no room
    bool added;
};

// Finds the key or adds the pair, with one thread. `slots` is the table's, or if IN_PAGE its page in shared memory.
template <bool IN_PAGE>
__device__ inline Claim claim_along(const Table& table, Pair* slots, Probe probe, Word value, bool overwrite) {
    const u32 within = IN_PAGE ? PAGE_BUCKETS - 1 : ~0u;
    const auto bucket = [&] { return slots + u64(probe.bucket & within) * BUCKET_SLOTS; };
    const auto advance = [&] { return IN_PAGE ? probe.next_in_page() : probe.next(table); };

    // The key may lie beyond an erased slot, so the search goes on to an empty one before any is taken.
    const u32 home = probe.bucket;
    bool passed_erased = false;
    Seen seen = scan<IN_PAGE>(bucket(), probe.key);
    while (!seen.key && !seen.empty) {
        passed_erased |= seen.erased != 0;
        if (!advance()) return {nullptr, false};
        seen = scan<IN_PAGE>(bucket(), probe.key);
    }
    if (!seen.key && passed_erased) {
        probe.bucket = home;
        probe.probes = 0;
        seen = scan<IN_PAGE>(bucket(), probe.key);
    }

    // Vacant slots are tried in order, and one that is taken stays so, so all of a key's threads end at one slot.
    while (!seen.key) {
        if (const u32 vacant = seen.empty | seen.erased) {
            const u32 first = vacant & -vacant;
            const Word mark = seen.empty & first ? EMPTY : ERASED;
            Pair* slot = bucket() + __ffs(first) - 1;
            const Word key = take<IN_PAGE>(slot, mark, {probe.key, value});
            if (key == mark) return {slot, true};
            seen = {key == probe.key ? first : 0, seen.empty & ~first, seen.erased & ~first};
        } else {
            if (!advance()) return {nullptr, false};
            seen = scan<IN_PAGE>(bucket(), probe.key);
        }
    }
    Pair* slot = bucket() + __ffs(seen.key) - 1;
    if (overwrite) slot->value = value;
    return {slot, false};
}

// `claim` for a clean table, where the key's place is the first slot on its way that has it or is empty.
__device__ inline Claim claim_clean(const Table& table, Pair pair, bool overwrite) {
    Probe probe(table, pair.key);
    do {
        Pair* bucket = table.slots + u64(probe.bucket) * BUCKET_SLOTS;
        u32 first = BUCKET_SLOTS;
#pragma unroll
        for (int part = 3; part >= 0; --part) {
            const Quarter quarter = load(reinterpret_cast<const Quarter*>(bucket) + part);
#pragma unroll
            for (int i = QUARTER_SLOTS - 1; i >= 0; --i) {
                const Word key = quarter.pairs[i].key;
                if (key == probe.key || key == EMPTY) first = part * QUARTER_SLOTS + i;
            }
        }
#pragma unroll 1
        for (Pair* slot = bucket + first; first < BUCKET_SLOTS; ++first, ++slot) {
            Word key = slot->key;  // from the cache: a key that is there already needs no atomic
            if (key == EMPTY) key = take<false>(slot, EMPTY, {probe.key, pair.value});
            if (key == probe.key && overwrite) slot->value = pair.value;
            if (key == probe.key || key == EMPTY) return {slot, key == EMPTY};
        }
    } while (probe.next(table));
    return {nullptr, false};
}

__device__ inline Claim claim(const Table& table, Pair pair, bool overwrite) {
    return claim_along<false>(table, table.slots, Probe(table, pair.key), pair.value, overwrite);
}

// Empties a slot that had a key, and says whether this thread was the one that did.
__device__ inline bool vacate(const Table& table, Pair* slot) {
    // No search passes through a spare bucket, so it needs no mark, and a table stays clean when it is rebuilt.
    const Word mark = slot < table.slots + table.pages * PAGE_SLOTS ? ERASED : EMPTY;
    if (is_mark(atomicExch(&slot->key, mark))) return false;  // settles which repeat of a key is counted
    slot->value = EMPTY;
    return true;
}

struct Answer {
    Pair* slot;  // null if the key is absent
    Word value;
    bool mine;  // of the key's two threads, this is the one that has the answer
};

// Looks for keys[thread_number() / 2], with each of two threads reading half of a bucket. The whole warp must call it.
__device__ inline Answer look_up(const Table& table, const Key* keys, u64 count) {
    const bool has_key = thread_number() / 2 < count;
    const u32 half = threadIdx.x % 2;
    const u32 both = 3u << (threadIdx.x % 32 - half);  // the key's two threads, in a ballot
    Probe probe(table, has_key ? Word(keys[thread_number() / 2]) : 0);
    Answer answer = {nullptr, 0, false};
    bool searching = has_key;
    do {
        if (searching) {
            Pair* slots = table.slots + u64(probe.bucket) * BUCKET_SLOTS + half * 2 * QUARTER_SLOTS;
            const Quarter* address = reinterpret_cast<const Quarter*>(slots);
            const Quarter quarters[2] = {load(address), load(address + 1)};
#pragma unroll
            for (int i = 0; i < 2 * QUARTER_SLOTS; ++i) {
                const Pair pair = quarters[i / QUARTER_SLOTS].pairs[i % QUARTER_SLOTS];
                if (pair.key == probe.key) answer = {slots + i, pair.value, true};
            }
            searching = !answer.slot && quarters[1].pairs[QUARTER_SLOTS - 1].key != EMPTY;
        }
        const u32 unsettled = __ballot_sync(WHOLE_WARP, searching);
        searching = (unsettled & both) == both && probe.next(table);
    } while (__ballot_sync(WHOLE_WARP, searching));
    if (!(__ballot_sync(WHOLE_WARP, answer.mine) & both)) answer.mine = has_key && half == 0;
    return answer;
}

// Adds the block's sum to the total. The whole block must call it, once.
__device__ inline void tally(u64* total, int mine) {
    __shared__ int sum;
    if (threadIdx.x == 0) sum = 0;
    __syncthreads();
    if (mine) atomicAdd(&sum, mine);  // among the block's threads
    __syncthreads();
    if (threadIdx.x == 0 && sum) atomicAdd(total, u64(i64(sum)));  // among the blocks
}

// The same for threads that each add `step` or nothing, which takes one barrier.
__device__ inline void tally_votes(u64* total, bool vote, int step) {
    const int votes = __syncthreads_count(vote);
    if (threadIdx.x == 0 && votes) atomicAdd(total, u64(i64(votes * step)));  // among the blocks
}
