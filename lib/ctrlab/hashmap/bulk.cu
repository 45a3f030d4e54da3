// Large inserts and rebuilds, which stream through memory where kernels.cu would jump about in it.
//
// Two passes sort the pairs into bins, first by group of pages and then by page, and each page is then built in shared
// memory and written out whole. Nothing is dropped. A pair whose bin is full is inserted directly, and a bin with a
// pair that its page cannot take is flagged, and inserted directly afterwards. Blocks have BULK_THREADS threads.

constexpr int TILE = PAGE_SLOTS, PER_THREAD = TILE / BULK_THREADS;

// `room` pairs for each bin. A count can run past `room`; the pairs beyond it went straight to the table.
struct Bins {
    Pair* pairs;
    u32* counts;
    u64 room;
};

// Deals up to a tile of pairs, `read(0)` to `read(count - 1)`, to bin `page >> shift`. The bins in play start at
// `first_bin`, and are no more than the threads. Sorting the tile in shared memory first turns its writes into runs.
template <class Read>
__device__ inline void deal(
    const Table& table, Read read, u32 count, u32 shift, u32 first_bin, Bins bins, bool overwrite, u32* touched,
    u64* held) {
    __shared__ Pair sorted[TILE];
    __shared__ unsigned short sorted_bin[TILE];
    __shared__ u32 in_tile[BULK_THREADS], in_bin[BULK_THREADS], total;
    Pair pairs[PER_THREAD];
    u32 ticket[PER_THREAD];  // a pair's bin above its rank in the bin's run: apart, they would spill from the registers
    in_tile[threadIdx.x] = 0;
    if (threadIdx.x == 0) total = 0;
#pragma unroll
    for (int j = 0; j < PER_THREAD; ++j) {
        if (j * BULK_THREADS + threadIdx.x < count) pairs[j] = read(j * BULK_THREADS + threadIdx.x);
    }
    __syncthreads();
#pragma unroll
    for (int j = 0; j < PER_THREAD; ++j) {
        if (j * BULK_THREADS + threadIdx.x < count) {
            const u32 bin = (page_of(table.hash(pairs[j].key), table.pages) >> shift) - first_bin;
            ticket[j] = atomicAdd(&in_tile[bin], 1u) + bin * TILE;  // places within the bin's run
        }
    }
    __syncthreads();
    // From here on each array holds where the bin's run starts.
    if (const u32 run = in_tile[threadIdx.x]) {
        in_bin[threadIdx.x] = atomicAdd(&bins.counts[first_bin + threadIdx.x], run);  // among the blocks' runs
        in_tile[threadIdx.x] = atomicAdd(&total, run);                                // among this block's runs
    }
    __syncthreads();
#pragma unroll
    for (int j = 0; j < PER_THREAD; ++j) {
        if (j * BULK_THREADS + threadIdx.x < count) {
            const u32 bin = ticket[j] / TILE;
            const u32 place = in_tile[bin] + ticket[j] % TILE;
            sorted[place] = pairs[j];
            sorted_bin[place] = bin;
        }
    }
    __syncthreads();
    int added = 0;
    for (u32 i = threadIdx.x; i < count; i += BULK_THREADS) {
        const Pair pair = sorted[i];
        const u32 own = sorted_bin[i];
        const u32 place = in_bin[own] + (i - in_tile[own]);
        if (place < bins.room) bins.pairs[(first_bin + own) * bins.room + place] = pair;
        // A key that equals a mark belongs in no page. Its copy in the bin reads as an unused slot.
        if (place >= bins.room || is_mark(pair.key)) added += claim(table, pair, overwrite).added;
        if (place >= bins.room) *touched = 1;
    }
    tally(held, added);
}

extern "C" __global__ void __launch_bounds__(BULK_THREADS, BULK_BLOCKS) deal_to_groups(
    Pair* slots, u64 pages, u64 salt, const Key* keys, const Value* values, u64 count, u64 group_bits, Pair* groups,
    u32* group_counts, u64 group_room, u64 overwrite, u32* touched, u64* held) {
    const u64 start = u64(blockIdx.x) * TILE;
    const auto read = [=](u32 i) { return Pair{Word(keys[start + i]), Word(values[start + i])}; };
    const u32 here = count - start < TILE ? count - start : TILE;
    deal({slots, pages, salt}, read, here, group_bits, 0, {groups, group_counts, group_room}, overwrite, touched, held);
}

// `group_room` is a whole number of tiles, and each tile has a block.
extern "C" __global__ void __launch_bounds__(BULK_THREADS, BULK_BLOCKS) deal_to_pages(
    Pair* slots, u64 pages, u64 salt, const Pair* groups, const u32* group_counts, u64 group_room, u64 group_bits,
    Pair* bins, u32* bin_counts, u64 bin_room, u64 overwrite, u32* touched, u64* held) {
    const u32 tiles = group_room / TILE;
    const u32 group = blockIdx.x / tiles;
    const u32 start = blockIdx.x % tiles * TILE;
    if (start >= group_counts[group]) return;
    const auto read = [=](u32 i) { return groups[u64(blockIdx.x) * TILE + i]; };
    const u32 here = min(group_counts[group] - start, u32(TILE));
    const Bins by_page = {bins, bin_counts, bin_room};
    deal({slots, pages, salt}, read, here, 0, group << group_bits, by_page, overwrite, touched, held);
}

__device__ inline u32 pairs_in(const u32* bin_counts, u32 bin, u64 bin_room) {
    return bin_counts ? min(bin_counts[bin], u32(bin_room)) : u32(bin_room);
}

// `claim_clean` in a page in shared memory, where instructions are the cost. So places are counted in bytes from the
// page's start, and one number is both where to read and what to remember.
__device__ inline Claim claim_in_clean_page(Pair* page, const Probe& probe, Word value, bool overwrite) {
    constexpr u32 BUCKET_BYTES = 4 * sizeof(Quarter), PAGE_BYTES = PAGE_BUCKETS * BUCKET_BYTES;
    char* bytes = reinterpret_cast<char*>(page);
    // Neighbours start at different quarters, which lie in different banks.
    u32 start = probe.bucket * BUCKET_BYTES + threadIdx.x % 4 * u32(sizeof(Quarter));
#pragma unroll 1
    for (int probes = 0; probes < LOCAL_PROBES; ++probes, start += probe.stride * BUCKET_BYTES) {
        u32 first = PAGE_BYTES;
#pragma unroll
        for (u32 turn = 0; turn < 4; ++turn) {
            const u32 at = start % PAGE_BYTES ^ turn * u32(sizeof(Quarter));
            const Quarter quarter = *reinterpret_cast<const Quarter*>(bytes + at);
#pragma unroll
            for (u32 i = 0; i < QUARTER_SLOTS; ++i) {
                const Word key = quarter.pairs[i].key;
                if (key == probe.key || key == EMPTY) first = min(first, at + i * u32(sizeof(Pair)));
            }
        }
        if (first == PAGE_BYTES) continue;
        do {
            Pair* slot = reinterpret_cast<Pair*>(bytes + first);
            const Word key = take<true>(slot, EMPTY, {probe.key, value});
            if (key == probe.key && overwrite) slot->value = value;
            if (key == probe.key || key == EMPTY) return {slot, key == EMPTY};
            first += sizeof(Pair);
        } while (first % BUCKET_BYTES);
    }
    return {nullptr, false};
}

// A block for each page. The source is `bin_total` bins that divide the hashes as pages do: those of deal_to_pages, or
// the pages of a table that is being rebuilt, which have no counts. Unless `*touched`, the pages start out empty
// without being read.
template <bool CLEAN>
__device__ inline void build_page(
    const Table& table, const Pair* bins, const u32* bin_counts, u64 bin_room, u64 bin_total, bool overwrite,
    const u32* touched, bool* flagged, u64* held) {
    __shared__ Quarter page[PAGE_BUCKETS * 4];
    Pair* page_slots = reinterpret_cast<Pair*>(page);
    uint4* stored = reinterpret_cast<uint4*>(table.slots + u64(blockIdx.x) * PAGE_SLOTS);
    const bool blank = !*touched;
    for (int i = threadIdx.x; i < PAGE_BUCKETS * 4; i += BULK_THREADS) {
        page[i].bits = blank ? uint4{~0u, ~0u, ~0u, ~0u} : stored[i];
    }
    // The page's hashes begin at `lowest` and end before `beyond`, in their high halves. One thread pays for dividing.
    __shared__ u32 first_bin, last_bin;
    if (threadIdx.x == 0) {
        const u64 lowest = ((u64(blockIdx.x) << 32) + table.pages - 1) / table.pages;
        const u64 beyond = ((u64(blockIdx.x + 1) << 32) + table.pages - 1) / table.pages;
        first_bin = page_of(lowest << 32, bin_total);
        last_bin = page_of((beyond - 1) << 32, bin_total);
    }
    __syncthreads();

    int added = 0;
    for (u32 bin = first_bin; bin <= last_bin; ++bin) {
        const u32 count = pairs_in(bin_counts, bin, bin_room);
        const Pair* pairs = bins + bin * bin_room;
        const auto read = [=](u32 i) { return i < count ? pairs[i] : Pair{EMPTY, EMPTY}; };
        Pair coming = read(threadIdx.x);
        for (u32 i = threadIdx.x; i < count; i += BULK_THREADS) {
            const Pair pair = coming;
            coming = read(i + BULK_THREADS);  // on its way while this pair is placed
            if (is_mark(pair.key)) continue;
            const Probe probe(table, pair.key);
            if (probe.bucket / PAGE_BUCKETS != blockIdx.x) {
                // A key that had strayed from its own page is not seen by the block that builds its new one.
                if (page_of(table.hash(pair.key), bin_total) != bin) flagged[bin] = true;
                continue;
            }
            const Claim found = CLEAN ? claim_in_clean_page(page_slots, probe, pair.value, overwrite)
                                      : claim_along<true>(table, page_slots, probe, pair.value, overwrite);
            if (!found.slot) flagged[bin] = true;
            added += found.added;
        }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < PAGE_BUCKETS * 4; i += BULK_THREADS) stored[i] = page[i].bits;
    tally(held, added);
}

// Its longer search would spill from the registers if three blocks shared them.
extern "C" __global__ void __launch_bounds__(BULK_THREADS, 2) build_pages(
    Pair* slots, u64 pages, u64 salt, const Pair* bins, const u32* bin_counts, u64 bin_room, u64 bin_total,
    u64 overwrite, const u32* touched, bool* flagged, u64* held) {
    build_page<false>({slots, pages, salt}, bins, bin_counts, bin_room, bin_total, overwrite, touched, flagged, held);
}

extern "C" __global__ void __launch_bounds__(BULK_THREADS, BULK_BLOCKS) build_pages_clean(
    Pair* slots, u64 pages, u64 salt, const Pair* bins, const u32* bin_counts, u64 bin_room, u64 bin_total,
    u64 overwrite, const u32* touched, bool* flagged, u64* held) {
    build_page<true>({slots, pages, salt}, bins, bin_counts, bin_room, bin_total, overwrite, touched, flagged, held);
}

// A block of any size for each bin. The pairs that build_pages did place are found, and not added again.
extern "C" __global__ void insert_flagged(
    Pair* slots, u64 pages, u64 salt, const Pair* bins, const u32* bin_counts, u64 bin_room, u64 overwrite,
    const bool* flagged, u64* held) {
    if (!flagged[blockIdx.x]) return;
    int added = 0;
    for (u32 i = threadIdx.x; i < pairs_in(bin_counts, blockIdx.x, bin_room); i += blockDim.x) {
        const Pair pair = bins[blockIdx.x * bin_room + i];
        if (!is_mark(pair.key)) added += claim({slots, pages, salt}, pair, overwrite).added;
    }
    tally(held, added);
}
