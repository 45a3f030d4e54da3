"""FarmHash Fingerprint64 and MurmurHash64A (seed 0) of every string in a buffer, bit for bit.

String `i` is `text[offsets[i]:offsets[i + 1]]`, as in Arrow, and no byte outside it is read. The arithmetic is on
int64, which wraps exactly as uint64 does; only shifts and the final remainder need to know about the sign.
One-letter names are those of FarmHash's description, and mean nothing more.
"""

import numpy as np
from numpy.typing import NDArray

from ctrlab.errors import UsageError
from ctrlab.util.checks import whole_number
from ctrlab.util.native import get, get_word, kernel, put, read_only, shift_right

# The algorithms' constants, as int64.
_K0 = 0xC3A5C85C97CB3127 - 2**64
_K1 = 0xB492B66FBE98F273 - 2**64
_K2 = 0x9AE16A3B2F90404F - 2**64
_MURMUR = 0xC6A4A7935BD1E995 - 2**64

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.integer]
Hashes = NDArray[np.int64]


def check_hash(hash_type: str, hash_bucket: int) -> int:
    """Returns `hash_bucket` as a plain int."""
    if hash_type not in ("farm", "murmur"):
        raise UsageError(f"hash_type must be 'farm' or 'murmur', not {hash_type!r}")
    return whole_number("hash_bucket", hash_bucket, -(2**63), 2**63 - 1)


def hash_bytes(text: Bytes, offsets: Offsets, hash_type: str, hash_bucket: int = 0) -> Hashes:
    """The unsigned hash modulo `hash_bucket`, or without buckets its 64 bits read as signed."""
    hash_bucket = check_hash(hash_type, hash_bucket)
    if not len(offsets) or offsets[0] < 0 or offsets[-1] > len(text) or (offsets[1:] < offsets[:-1]).any():
        raise UsageError(f"the offsets of strings must rise, and stay within their {len(text):,} bytes")
    hash_all = _farm_all if hash_type == "farm" else _murmur_all
    hashes = np.empty(len(offsets) - 1, np.int64)
    hash_all(read_only(np.ascontiguousarray(text)), read_only(np.ascontiguousarray(offsets)), hash_bucket, hashes)
    return hashes


@kernel
def _bucket(value: int, buckets: int) -> int:
    return np.int64(np.uint64(value) % np.uint64(buckets)) if buckets > 0 else value  # type: ignore[return-value]


@kernel
def _mix(word: int) -> int:
    return word ^ shift_right(word, 47)


@kernel
def _murmur_all(text: Bytes, offsets: Offsets, buckets: int, hashes: Hashes) -> None:
    for i in range(len(hashes)):
        at = get(offsets, i)
        size = get(offsets, i + 1) - at
        state = size * _MURMUR
        for word in range(size >> 3):
            mixed = _mix(get_word(text, at + 8 * word) * _MURMUR) * _MURMUR
            state = (state ^ mixed) * _MURMUR
        if size & 7:
            state = (state ^ _last_bytes(text, at, size)) * _MURMUR
        put(hashes, i, _bucket(_mix(_mix(state) * _MURMUR), buckets))


@kernel
def _last_bytes(text: Bytes, at: int, size: int) -> int:
    """The one to seven bytes that follow the whole words, from loads that may overlap."""
    if size > 8:
        return shift_right(get_word(text, at + size - 8), 64 - 8 * (size & 7))
    if size >= 4:
        return _half_word(text, at) | (_half_word(text, at + size - 4) << (8 * (size - 4)))
    middle = size >> 1
    last = size - 1
    return get(text, at) | (get(text, at + middle) << (8 * middle)) | (get(text, at + last) << (8 * last))


@kernel
def _farm_all(text: Bytes, offsets: Offsets, buckets: int, hashes: Hashes) -> None:
    for i in range(len(hashes)):
        at = get(offsets, i)
        size = get(offsets, i + 1) - at
        if size <= 16:
            value = _farm_to_16(text, at, size)
        elif size <= 64:
            value = _farm_to_64(text, at, size)
        else:
            value = _farm_long(text, at, size)
        put(hashes, i, _bucket(value, buckets))


@kernel
def _rotate(word: int, bits: int) -> int:
    return shift_right(word, bits) | (word << (64 - bits))


@kernel
def _half_word(text: Bytes, at: int) -> int:
    return get(text, at) | get(text, at + 1) << 8 | get(text, at + 2) << 16 | get(text, at + 3) << 24


@kernel
def _merge(first: int, second: int, factor: int) -> int:
    return _mix((second ^ _mix((first ^ second) * factor)) * factor) * factor


@kernel
def _farm_to_16(text: Bytes, at: int, size: int) -> int:
    factor = _K2 + size * 2
    if size >= 8:
        head = get_word(text, at) + _K2
        tail = get_word(text, at + size - 8)
        return _merge(_rotate(tail, 37) * factor + head, (_rotate(head, 25) + tail) * factor, factor)
    if size >= 4:
        return _merge(size + (_half_word(text, at) << 3), _half_word(text, at + size - 4), factor)
    if size > 0:
        head = get(text, at) + (get(text, at + (size >> 1)) << 8)
        tail = size + (get(text, at + size - 1) << 2)
        return _mix((head * _K2) ^ (tail * _K0)) * _K2
    return _K2


@kernel
def _farm_to_64(text: Bytes, at: int, size: int) -> int:
    factor = _K2 + size * 2
    end = at + size
    a = get_word(text, at) * (_K1 if size <= 32 else _K2)
    b = get_word(text, at + 8)
    c = get_word(text, end - 8) * factor
    d = get_word(text, end - 16) * _K2
    sum_of_ends = _rotate(a + b, 43) + _rotate(c, 30) + d
    hash_of_ends = _merge(sum_of_ends, a + _rotate(b + _K2, 18) + c, factor)
    if size <= 32:
        return hash_of_ends
    e = get_word(text, at + 16) * factor
    f = get_word(text, at + 24)
    g = (sum_of_ends + get_word(text, end - 32)) * factor
    h = (hash_of_ends + get_word(text, end - 24)) * factor
    return _merge(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, factor)


@kernel
def _absorb_32(text: Bytes, at: int, a: int, b: int) -> tuple[int, int]:
    last = get_word(text, at + 24)
    first = a + get_word(text, at)
    total = first + get_word(text, at + 8) + get_word(text, at + 16)
    return total + last, _rotate(b + first + last, 21) + _rotate(total, 44) + first


@kernel
def _farm_long(text: Bytes, at: int, size: int) -> int:
    """Rounds of 64 bytes. The last takes the string's final 64, overlapping the one before, with other factors."""
    x = 81 * _K2 + get_word(text, at)
    y = 81 * _K1 + 113
    z = _mix(y * _K2 + 113) * _K2
    v0 = v1 = w0 = w1 = 0
    factor = _K1
    weight = 1
    for start in range(at, at + size, 64):
        if start + 64 >= at + size:
            start = at + size - 64
            factor = _K1 + ((z & 0xFF) << 1)
            weight = 9
            w0 += (size - 1) & 63
            v0 += w0
            w0 += v0
        x = (_rotate(x + y + v0 + get_word(text, start + 8), 37) * factor) ^ (w1 * weight)
        y = _rotate(y + v1 + get_word(text, start + 48), 42) * factor + v0 * weight + get_word(text, start + 40)
        z = _rotate(z + w0, 33) * factor
        v0, v1 = _absorb_32(text, start, v1 * factor, x + w0)
        w0, w1 = _absorb_32(text, start + 32, z + w1, y + get_word(text, start + 16))
        x, z = z, x
    return _merge(_merge(v0, w0, factor) + _mix(y) * _K0 + z, _merge(v1, w1, factor) + x, factor)
