import itertools
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ctrlab import UsageError
from ctrlab.federated import ConfigWarning, PeerError
from ctrlab.federated.compression import Compression, compress, pack, unpack
from ctrlab.federated.frames import Channel, Header, decode, encode

VECTOR = np.float32(
    [
        0.03356021,
        -0.01842778,
        -0.009684053,
        0.025363436,
        -0.027571501,
        0.0077043395,
        0.016391572,
        -0.03598478,
        -0.0009508357,
    ]
)
BITS = st.integers(1, 8)


def across(values, method, bits):
    """The values as they arrive, and the bytes that they took."""
    frame = encode(Header(phase="p"), {("x", ""): torch.as_tensor(values)}, {"x": Compression(method, bits)})
    return decode(frame)[1]["x", ""].numpy(), len(frame) - 4 - int.from_bytes(frame[:4])


def test_the_published_vectors():
    integers = [3, -4, 3, -2, 3, -2, -4, 0, 1, 3]
    assert pack(np.int8(integers), 3).hex() == "71e7a02c"
    assert compress(np.float32(integers), Compression("bit_pack", 3)).data.hex() == "71e7a02c"
    eight = compress(VECTOR, Compression("min_max", 8)).data
    assert np.frombuffer(eight, np.int8).tolist() == [127, -64, -32, 97, -97, 32, 64, -128, 0]
    assert compress(VECTOR, Compression("min_max", 6)).data.hex() == "7f0e18a083e000"


def test_halves_round_away_from_zero():
    data = compress(np.float32([0, 3.5, 4.5, 1.5, 6.5, 7]), Compression("min_max", 3)).data
    assert unpack(data, 6, 3).tolist() == [-4, -1, 1, -3, 3, 3]


@given(BITS, st.data())
def test_packing_equals_writing_out_the_bits(bits, data):
    integers = data.draw(st.lists(st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1), max_size=40))
    text = "".join(format(value % 2**bits, f"0{bits}b") for value in integers)
    expected = bytes(int(text[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(text), 8))
    assert pack(np.int8(integers), bits) == expected
    assert unpack(expected, len(integers), bits).tolist() == integers


@given(BITS, st.lists(st.floats(-1e6, 1e6, width=32), min_size=1, max_size=40))
def test_min_max_is_within_half_a_step(bits, values):
    values = np.float32(values).reshape(-1, 1)
    arrived, size = across(values, "min_max", bits)
    assert size == -(-values.size * bits // 8) and arrived.shape == values.shape and arrived.dtype == np.float32
    assert np.abs(arrived - values).max() <= np.ptp(values) / (2**bits - 1) / 2 + 1e-6 * np.abs(values).max() + 1e-9


@pytest.mark.filterwarnings("ignore:compress_type has no effect")
@given(
    BITS, st.integers(-1000, 1000), st.lists(st.integers(0, 300) | st.sampled_from([0, 1, 0.5]), min_size=1, max_size=9)
)
def test_bit_pack_never_loses_anything(bits, least, steps):
    values = np.float32(steps) + least
    arrived, size = across(values, "bit_pack", bits)
    fits = 0.5 not in steps and np.ptp(values) < 2**bits
    assert arrived.tolist() == values.tolist() and size == (-(-len(steps) * bits // 8) if fits else 4 * len(steps))


def test_integers_are_not_compressed():
    with pytest.warns(ConfigWarning, match="min_max takes only floats"):
        arrived, size = across(np.int64([1, 2**40]), "min_max", 1)
    assert arrived.tolist() == [1, 2**40] and size == 16


def test_a_diverged_tensor_is_not_sent():
    with pytest.raises(UsageError, match="not finite"):
        across(np.float32([1, np.nan]), "min_max", 4)


def framed(tensor, data=b""):
    header = json.dumps({"phase": "p", "tensors": [{"name": "x"} | tensor]}).encode()
    return len(header).to_bytes(4) + header + data


@pytest.mark.parametrize(
    ("frame", "said"),
    [
        (b"", "malformed"),
        (b"\0\0\0\2{}", "malformed"),
        (b"\0\0\0\3\x80\x04.", "malformed"),
        (framed({"shape": [2]}, bytes(7)), "its length"),
        (framed({"shape": [2]}, bytes(9)), "its length"),
        (framed({"shape": [-1]}), "malformed"),
        (framed({"shape": [1], "dtype": "O"}, bytes(8)), "malformed"),
        (framed({"shape": [1], "name": "\x1b[2J"}, bytes(4)), "malformed"),
        (framed({"shape": [1]}, np.float32("inf").tobytes()), "not finite"),
        (framed({"shape": [1], "method": "min_max", "high": 1e300}, b"\x7f"), "not finite"),
        (framed({"shape": [0, *[2**28] * 7]}), "malformed"),
        (framed({"shape": [2**20, 2**20], "method": "min_max", "bits": 1}), "oversized"),
    ],
)
def test_a_bad_frame_is_refused(frame, said):
    with pytest.raises(PeerError, match=said):
        decode(frame)


def test_a_damaged_frame_is_refused_or_gives_finite_values():
    frame = encode(Header(phase="p"), {("x", "y"): torch.from_numpy(VECTOR)}, {"x": Compression("min_max", 5)})
    refused = 0
    for place, byte in itertools.product(range(len(frame)), b'\x00\xff9e-"'):
        try:
            _, tensors = decode(frame[:place] + bytes([byte]) + frame[place + 1 :])
        except PeerError:
            refused += 1
        else:
            assert [tensor.isfinite().sum() for tensor in tensors.values()] == [len(VECTOR)]
    assert 3 * len(frame) < refused < 6 * len(frame)


@pytest.mark.parametrize(
    ("change", "name", "said"),
    [({"step": 4}, "x", "step 4 arrived"), ({"rows": "b"}, "x", "rows are out of step"), ({}, "y", "it holds")],
)
def test_only_the_frame_that_is_due_is_taken(change, name, said):
    due = Header(phase="p", step=3, rows="a")
    waiting = Channel(print).receive(due, [("x", "")])
    next(waiting)
    with pytest.raises(PeerError, match=said):
        waiting.send(encode(due.model_copy(update=change), {(name, ""): torch.ones(1)}, {}))
