// The operations, each a thin kernel around probing.cu, which states the rules. Every scalar argument is 64 bits wide.
// `held` is the table's count of keys. `skipped` may be null; it starts false and is set where nothing changed.

// Blocks on a multiprocessor. Asking for this many holds a kernel to 32 registers, so that more reads are under way.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
constexpr int FULL_OCCUPANCY = 2048 / THREADS;
#else
constexpr int FULL_OCCUPANCY = 1024 / THREADS;
#endif

extern "C" __global__ void find(
    Pair* slots, u64 pages, u64 salt, const Key* keys, u64 count, i64 absent, Value* values) {
    const Answer answer = look_up({slots, pages, salt}, keys, count);
    if (answer.mine) values[thread_number() / 2] = answer.slot ? Value(answer.value) : Value(absent);
}

extern "C" __global__ void contains(Pair* slots, u64 pages, u64 salt, const Key* keys, u64 count, bool* found) {
    const Answer answer = look_up({slots, pages, salt}, keys, count);
    if (answer.mine) found[thread_number() / 2] = answer.slot != nullptr;
}

extern "C" __global__ void erase(
    Pair* slots, u64 pages, u64 salt, const Key* keys, u64 count, bool* skipped, u64* held) {
    const Table table = {slots, pages, salt};
    const Answer answer = look_up(table, keys, count);
    const bool erased = answer.slot && vacate(table, answer.slot);
    if (answer.mine && !erased && skipped) skipped[thread_number() / 2] = true;
    tally_votes(held, erased, -1);
}

template <bool CLEAN>
__device__ inline void insert_one(
    const Table& table, const Key* keys, const Value* values, u64 count, bool overwrite, bool* skipped, u64* held) {
    const u32 i = thread_number();  // a call has fewer than 2^31 keys, and a second register would spill
    bool added = false;
    if (i < count) {
        const Pair pair = {Word(keys[i]), Word(values[i])};
        added = (CLEAN ? claim_clean(table, pair, overwrite) : claim(table, pair, overwrite)).added;
        if (!added && skipped) skipped[i] = true;
    }
    tally_votes(held, added, 1);
}

extern "C" __global__ void __launch_bounds__(THREADS, FULL_OCCUPANCY) insert(
    Pair* slots, u64 pages, u64 salt, const Key* keys, const Value* values, u64 count, u64 overwrite, bool* skipped,
    u64* held) {
    insert_one<false>({slots, pages, salt}, keys, values, count, overwrite, skipped, held);
}

// A kernel of its own, since the registers that a kernel needs are those of its dearest branch.
extern "C" __global__ void __launch_bounds__(THREADS, FULL_OCCUPANCY) insert_clean(
    Pair* slots, u64 pages, u64 salt, const Key* keys, const Value* values, u64 count, u64 overwrite, bool* skipped,
    u64* held) {
    insert_one<true>({slots, pages, salt}, keys, values, count, overwrite, skipped, held);
}

// Numbering keys in order of first sight takes three kernels. Until the last, a new key's value is PENDING plus the
// position of its first occurrence, which as an unsigned word is above every id.
constexpr Word PENDING = ~(EMPTY >> 1);

extern "C" __global__ void __launch_bounds__(THREADS, FULL_OCCUPANCY) claim_positions(
    Pair* slots, u64 pages, u64 salt, const Key* keys, u64 count, u64* places, u64* held) {
    const u64 i = thread_number();
    Claim found = {nullptr, false};
    if (i < count) {
        found = claim({slots, pages, salt}, {Word(keys[i]), EMPTY}, false);
        places[i] = found.slot - slots;
        const Word position = PENDING + Word(i);
        if (found.slot->value > position) atomicMin(&found.slot->value, position);  // settles which repeat is first
    }
    tally_votes(held, found.added, 1);
}

// `ids` takes each key's id, or the complement of its first position, and `firsts` a one at each first position.
extern "C" __global__ void mark_firsts(const Pair* slots, const u64* places, u64 count, Value* ids, int* firsts) {
    const u64 i = thread_number();
    if (i >= count) return;
    const Word value = slots[places[i]].value;
    ids[i] = value < PENDING ? Value(value) : ~Value(value - PENDING);
    firsts[i] = value == PENDING + Word(i);
}

// `ranks` is the running sum of `firsts`.
extern "C" __global__ void number_firsts(
    Pair* slots, const u64* places, u64 count, const int* ranks, u64 next_id, Value* ids) {
    const u64 i = thread_number();
    if (i >= count || ids[i] >= 0) return;
    const u64 first = ~ids[i];
    ids[i] = Value(next_id + ranks[first] - 1);
    if (first == i) slots[places[i]].value = Word(ids[i]);
}

// Takes back a numbering, finished or not. One thread for each of the `count` slots, the spare buckets' included.
extern "C" __global__ void erase_ids_from(Pair* slots, u64 pages, u64 salt, u64 count, u64 first_id, u64* held) {
    const u64 i = thread_number();
    const bool is_new = i < count && !is_mark(slots[i].key) && slots[i].value >= first_id;
    tally_votes(held, is_new && vacate({slots, pages, salt}, slots + i), -1);
}

// One thread for each of the `count` slots. `cursor` starts at zero.
extern "C" __global__ void collect(const Pair* slots, u64 pages, u64 count, Key* keys, Value* values, u64* cursor) {
    __shared__ u32 taken;
    __shared__ u64 start;
    const u64 i = thread_number();
    const u64 spare = pages * PAGE_SLOTS;
    const Pair pair = i < count ? slots[i] : Pair{EMPTY, EMPTY};
    if (threadIdx.x == 0) taken = 0;
    __syncthreads();
    const u32 rank = is_mark(pair.key) ? 0 : atomicAdd(&taken, 1u);  // places within the block's run
    __syncthreads();
    if (threadIdx.x == 0) start = atomicAdd(cursor, u64(taken));  // runs within the output
    __syncthreads();
    if (is_mark(pair.key)) return;
    keys[start + rank] = i < spare ? Key(pair.key) : ~Key((i - spare) / BUCKET_SLOTS);
    values[start + rank] = Value(pair.value);
}
