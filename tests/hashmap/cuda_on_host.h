// Enough of CUDA to run the hash map's kernels on host threads.
//
// Each host thread runs whole blocks, so blocks truly race. A block's threads are coroutines that give way before every
// atomic and at every barrier or ballot, and resume in a shuffled order: that opens the window between reading a slot
// and claiming it far wider than a GPU does. A barrier or ballot that some threads never reach fails the launch.
#include <pthread.h>
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

#include <utility>

#define __global__
#define __device__
#define __shared__ static thread_local
#define __launch_bounds__(...)

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};
struct alignas(16) ulonglong2 {
    unsigned long long x, y;
};
struct Index {
    unsigned x;
};
static thread_local Index threadIdx, blockIdx;
static Index blockDim;

namespace host {

constexpr int HOST_THREADS = 2, MOST_THREADS = 1024, STACK_BYTES = 64 * 1024;

struct Meeting {
    unsigned arrived, round, votes, result;
};
struct Coroutine {
    jmp_buf place;
    bool started, done;
    const Meeting* waits_at;
    unsigned waits_in_round;
};
struct Worker {
    Coroutine threads[MOST_THREADS];
    Meeting block, warps[MOST_THREADS / 32];
    jmp_buf scheduler;
    alignas(64) char stacks[MOST_THREADS][STACK_BYTES];
};

static Worker workers[HOST_THREADS];
static thread_local Worker* worker;
static void (*kernel)();
static const unsigned long long* arguments;
static unsigned blocks, next_block, seed;
static bool stuck;

// swapcontext would do, but makes a system call each time.
[[gnu::noinline]] static void give_way() {
    if (!_setjmp(worker->threads[threadIdx.x].place)) _longjmp(worker->scheduler, 1);
}

// Waits for `size` threads, and returns the sum of their votes.
static unsigned meet(Meeting& meeting, unsigned size, unsigned votes) {
    meeting.votes += votes;
    if (++meeting.arrived == size) {
        meeting = {0, meeting.round + 1, 0, meeting.votes};
    } else {
        worker->threads[threadIdx.x].waits_at = &meeting;
        worker->threads[threadIdx.x].waits_in_round = meeting.round;
        give_way();
    }
    return meeting.result;
}

// Not inlined, or the address of a thread_local would be kept for the next launch, which has other host threads.
[[gnu::noipa]] static void run_kernel() {
    kernel();
    worker->threads[threadIdx.x].done = true;
    give_way();
}

// A coroutine serves one launch after another, since starting it takes two system calls.
static void run_thread() {
    for (;;) run_kernel();
}

[[gnu::noinline]] static void resume(unsigned thread) {
    threadIdx.x = thread;
    if (_setjmp(worker->scheduler)) return;
    if (std::exchange(worker->threads[thread].started, true)) _longjmp(worker->threads[thread].place, 1);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {worker->stacks[thread], 0, STACK_BYTES};
    context.uc_link = nullptr;
    makecontext(&context, run_thread, 0);
    setcontext(&context);
}

static bool run_block(unsigned random) {
    for (unsigned thread = 0; thread < blockDim.x; ++thread) worker->threads[thread].done = false;
    for (;;) {
        bool moved = false, finished = true;
        const unsigned first = rand_r(&random), step = rand_r(&random) | 1;  // blocks are powers of two
        for (unsigned turn = 0; turn < blockDim.x; ++turn) {
            const unsigned thread = (first + turn * step) % blockDim.x;
            Coroutine& next = worker->threads[thread];
            finished &= next.done;
            if (next.done || (next.waits_at && next.waits_at->round == next.waits_in_round)) continue;
            next.waits_at = nullptr;
            resume(thread);
            moved = true;
        }
        if (!moved) return finished;
    }
}

static void* run_blocks(void* own) {
    worker = static_cast<Worker*>(own);
    while (!stuck && (blockIdx.x = __sync_fetch_and_add(&next_block, 1)) < blocks) {
        if (!run_block(seed + blockIdx.x)) stuck = true;
    }
    return nullptr;
}

// A launch that got stuck leaves coroutines in the middle of its kernel.
static void abandon_launch() {
    for (Worker& each : workers) {
        for (Coroutine& thread : each.threads) thread = {};
        for (Meeting& warp : each.warps) warp = {};
        each.block = {};
    }
}

template <class... Parameter, size_t... AT>
void call(void (*function)(Parameter...), std::index_sequence<AT...>) {
    static_assert(((sizeof(Parameter) == 8) && ...), "CuPy passes addresses and Python ints in 64 bits");
    function((Parameter)arguments[AT]...);
}

template <class... Parameter>
constexpr size_t arity(void (*)(Parameter...)) {
    return sizeof...(Parameter);
}

// Returns what went wrong, or null.
template <auto FUNCTION>
const char* launch(unsigned grid, unsigned block, const unsigned long long* given, unsigned count) {
    if (count != arity(FUNCTION)) return "wrong number of arguments";
    kernel = [] { call(FUNCTION, std::make_index_sequence<arity(FUNCTION)>()); };
    arguments = given;
    blocks = grid;
    blockDim.x = block;
    next_block = 0;
    stuck = false;
    seed += grid;
    pthread_t threads[HOST_THREADS];
    const unsigned busy = grid < HOST_THREADS ? grid : HOST_THREADS;
    for (unsigned i = 1; i < busy; ++i) pthread_create(threads + i, nullptr, run_blocks, workers + i);
    run_blocks(workers);
    for (unsigned i = 1; i < busy; ++i) pthread_join(threads[i], nullptr);
    if (stuck) abandon_launch();
    return stuck ? "some threads wait at a barrier or ballot that others never reach" : nullptr;
}

}  // namespace host

#define LAUNCHER(name)                                                                                              \
    extern "C" const char* launch_##name(unsigned grid, unsigned block, unsigned long long* given, unsigned count) { \
        return host::launch<name>(grid, block, given, count);                                                       \
    }

inline void __syncthreads() { host::meet(host::worker->block, blockDim.x, 0); }
inline int __syncthreads_count(bool vote) { return host::meet(host::worker->block, blockDim.x, vote); }
inline unsigned __ballot_sync(unsigned mask, bool vote) {
    host::Meeting& warp = host::worker->warps[threadIdx.x / 32];
    return host::meet(warp, __builtin_popcount(mask), unsigned(vote) << threadIdx.x % 32);
}
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline int __ffs(int word) { return __builtin_ffs(word); }
inline int __clz(int word) { return __builtin_clz(word); }
inline ulonglong2 __ldca(const ulonglong2* address) {
    return {__atomic_load_n(&address->x, __ATOMIC_RELAXED), __atomic_load_n(&address->y, __ATOMIC_RELAXED)};
}

template <class T>
T min(T a, T b) {
    return a < b ? a : b;
}
template <class T>
T atomicCAS(T* address, T expected, T value) {
    host::give_way();
    const T old = __sync_val_compare_and_swap(address, expected, value);
    host::give_way();  // between claiming a key and storing its value
    return old;
}
template <class T>
T atomicAdd(T* address, T value) {
    host::give_way();
    return __sync_fetch_and_add(address, value);
}
template <class T>
T atomicExch(T* address, T value) {
    host::give_way();
    return __atomic_exchange_n(address, value, __ATOMIC_RELAXED);
}
template <class T>
T atomicMin(T* address, T value) {
    host::give_way();
    T seen = __atomic_load_n(address, __ATOMIC_RELAXED);
    while (value < seen && !__sync_bool_compare_and_swap(address, seen, value)) seen = *address;
    return seen;
}
