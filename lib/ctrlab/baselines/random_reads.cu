// The limits of a card's memory: each of `count` threads touches one random 64-byte line, and does nothing else.
typedef unsigned long long u64;

__device__ inline u64 thread_number() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }

__device__ inline uint4* random_line(uint4* memory, u64 lines) {
    u64 mixed = thread_number() * GOLDEN;
    mixed = (mixed ^ (mixed >> 32)) * MIX_A;
    return memory + 4 * ((mixed >> 32) * lines >> 32);
}

// No search of a table can be faster.
extern "C" __global__ void random_reads(uint4* memory, u64 lines, u64 count) {
    if (thread_number() >= count) return;
    const uint4 read = *random_line(memory, lines);
    if (read.x != read.y || read.z != read.w) memory[0] = read;  // never, but the compiler cannot know that
}

// No insert that goes straight to its slot can be faster. The memory starts as all ones.
extern "C" __global__ void random_swaps(uint4* memory, u64 lines, u64 count) {
    if (thread_number() >= count) return;
    u64* word = reinterpret_cast<u64*>(random_line(memory, lines)) + threadIdx.x % 8;
    if (atomicCAS(word, ~0ull, 0ull) == 1) *word = 2;  // never, but an insert too must wait for the answer
}
