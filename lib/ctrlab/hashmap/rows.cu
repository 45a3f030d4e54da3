// Wide values: moving rows between the pool of rows.py and a caller's array, and sorting out the numbers of rows.
// A negative number stands for no row.

// A row is `width` units of up to 16 bytes, and has 2^lane_bits threads to move it.
struct Rows {
    void* rows;
    const int* numbers;
    void* values;
    const int* writers;
    u64 count;
    u32 width, lane_bits;
    bool scatter;
};

template <class Unit>
__device__ inline void move_units(const Rows& moving, Unit absent) {
    const u64 i = thread_number() >> moving.lane_bits;
    if (i >= moving.count) return;
    const int number = moving.numbers[i];
    if (moving.scatter && (number < 0 || (moving.writers && moving.writers[number] != int(i)))) return;
    Unit* rows = static_cast<Unit*>(moving.rows);
    Unit* value = static_cast<Unit*>(moving.values) + i * moving.width;
    const u32 lanes = 1u << moving.lane_bits;
    for (u32 unit = threadIdx.x % lanes; unit < moving.width; unit += lanes) {
        const u64 at = u64(number) * moving.width + unit;
        if (moving.scatter) {
            rows[at] = value[unit];
        } else {
            value[unit] = number < 0 ? absent : rows[at];
        }
    }
}

// Gathering reads `rows[numbers[i]]` into `values[i]`, or for no row the eight bytes of `absent` over and over.
// Scattering writes the other way. Where numbers repeat it needs the `writers` of elect_writers, and otherwise null.
extern "C" __global__ void move_rows(
    void* rows, const int* numbers, void* values, const int* writers, u64 count, u64 width, u64 unit_bytes,
    u64 lane_bits, u64 scatter, u64 absent) {
    const Rows moving = {rows, numbers, values, writers, count, u32(width), u32(lane_bits), scatter != 0};
    if (unit_bytes == 16) move_units(moving, uint4{u32(absent), u32(absent >> 32), u32(absent), u32(absent >> 32)});
    if (unit_bytes == 8) move_units(moving, absent);
    if (unit_bytes == 4) move_units(moving, u32(absent));
    if (unit_bytes == 2) move_units(moving, static_cast<unsigned short>(absent));
    if (unit_bytes == 1) move_units(moving, static_cast<unsigned char>(absent));
}

// Of the positions that name one row, whichever lands last is its writer, so that a row is never a mix.
extern "C" __global__ void elect_writers(const int* numbers, u64 count, int* writers) {
    const u64 i = thread_number();
    if (i < count && numbers[i] >= 0) writers[numbers[i]] = int(i);
}

// Moves each flagged number to `aside`, in any order, and leaves -1 in its place. `cursor` starts at zero.
extern "C" __global__ void set_aside(int* numbers, const bool* flags, u64 count, int* aside, u32* cursor) {
    const u64 i = thread_number();
    if (i >= count || !flags[i]) return;
    aside[atomicAdd(cursor, 1u)] = numbers[i];  // settles each number's place
    numbers[i] = -1;
}
