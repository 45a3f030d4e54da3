"""All that crosses between the parties. A frame is the length of a JSON header (4 bytes, big-endian), that header, and
the bytes of its tensors in order. Nothing in one is trusted before it is checked, and nothing is pickled.

A party is a generator that yields whenever it waits for a frame. So the same code runs in a process of its own, and
in turn with the other party in one thread.
"""

import math
import warnings
from collections.abc import Callable, Collection, Generator, Mapping
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError
from torch import Tensor

from ctrlab.errors import UsageError
from ctrlab.federated.compression import Compressed, Compression, Method, compress, expand
from ctrlab.federated.errors import ConfigWarning, PeerError
from ctrlab.training.loop import diverged

LARGEST_FRAME = 2**28  # bytes, both as sent and once expanded
LARGEST_HEADER = 2**18
LENGTH_BYTES = 4
_Result = TypeVar("_Result")
_Facts = TypeVar("_Facts", bound=BaseModel)
Waiting = Generator[float, bytes, _Result]  # yields the seconds to wait beyond the usual timeout
Name = tuple[str, str]  # of a tensor, and of the output whose gradient for that tensor this is, or else ""
Text = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]  # safe to print
_DTYPES = {torch.float32: "<f4", torch.float64: "<f8", torch.int32: "<i4", torch.int64: "<i8", torch.uint8: "u1"}


class Checked(BaseModel):
    """What arrives from the other party: no unknown key, and no NaN."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Entry(Checked):
    """Describes one tensor of a frame."""

    name: Text
    of: Text = ""
    shape: Annotated[list[Annotated[int, Field(ge=0, le=LARGEST_FRAME)]], Field(max_length=8)]
    dtype: Literal["<f4", "<f8", "<i4", "<i8", "u1"] = "<f4"
    method: Method = "no_compress"
    bits: Annotated[int, Field(ge=1, le=8)] = 8
    low: float = 0.0
    high: float = 0.0

    def expanded_size(self) -> int:
        item_bytes = int(self.dtype[-1])
        return math.prod(self.shape) * item_bytes

    def size(self) -> int:
        if self.method == "no_compress":
            return self.expanded_size()
        return (math.prod(self.shape) * self.bits + 7) // 8


class Header(Checked):
    phase: Text
    step: NonNegativeInt = 0
    rows: Text = ""  # a digest of the batch's rows
    facts: dict[str, Any] = {}
    tensors: list[Entry] = []


class _Stop(Checked):
    reason: Text


def encode(header: Header, tensors: Mapping[Name, Tensor], compression: Mapping[str, Compression]) -> bytes:
    entries = []
    payloads = []
    for (name, of), tensor in tensors.items():
        if tensor.dtype not in _DTYPES:
            raise UsageError(f"{name!r} is {tensor.dtype}, and only {', '.join(map(str, _DTYPES))} can be sent")
        values = tensor.detach().numpy()
        if not np.isfinite(values).all():
            raise diverged(f"{name!r} of step {header.step:,}")
        wanted = compression.get(name, Compression())
        method, low, high, data = compress(values, wanted)
        if method != wanted.method:
            _warn_of_raw(name, wanted)
        layout = {"shape": values.shape, "dtype": _DTYPES[tensor.dtype], "method": method, "bits": wanted.bits}
        entries.append(Entry.model_validate({"name": name, "of": of, "low": low, "high": high, **layout}))
        payloads.append(data)
    text = header.model_copy(update={"tensors": entries}).model_dump_json(exclude_defaults=True).encode()
    if LENGTH_BYTES + len(text) + sum(entry.expanded_size() for entry in entries) > LARGEST_FRAME:
        raise UsageError(f"a step's tensors exceed a frame's {LARGEST_FRAME:,} bytes: use a smaller batch_size")
    return b"".join([len(text).to_bytes(LENGTH_BYTES), text, *payloads])


def _warn_of_raw(name: str, wanted: Compression) -> None:
    """The text does not name the step, so Python shows it once."""
    takes = (
        "floats" if wanted.method == "min_max" else f"floats that are whole numbers within a range of {2**wanted.bits}"
    )
    message = f"compress_type has no effect on {name!r}, which is sent raw: {wanted.method} takes only {takes}"
    warnings.warn(message, ConfigWarning, stacklevel=1)


def decode(frame: bytes) -> tuple[Header, dict[Name, Tensor]]:
    start = LENGTH_BYTES + int.from_bytes(frame[:LENGTH_BYTES])
    if start > min(len(frame), LARGEST_HEADER):
        raise _malformed("its header is longer than the frame or than the limit")
    try:
        header = Header.model_validate_json(frame[4:start])
    except ValidationError as error:
        raise _malformed(f"its header is not valid ({error.errors()[0]['type']})") from None
    if sum(entry.expanded_size() for entry in header.tensors) > LARGEST_FRAME:
        raise PeerError(f"an oversized frame arrived: its tensors exceed {LARGEST_FRAME:,} bytes")
    if start + sum(entry.size() for entry in header.tensors) != len(frame):
        raise _malformed("its length is not that of its tensors")
    tensors = {}
    for entry in header.tensors:
        compressed = Compressed(entry.method, entry.low, entry.high, frame[start : start + entry.size()])
        try:
            with np.errstate(all="ignore"):
                values = expand(compressed, math.prod(entry.shape), entry.bits, entry.dtype).reshape(entry.shape)
        except (ValueError, OverflowError):
            raise _malformed(f"{entry.name!r} is not what the header says") from None
        if not np.isfinite(values).all():
            raise _malformed(f"{entry.name!r} is not finite")
        tensors[entry.name, entry.of] = torch.from_numpy(values)
        start += entry.size()
    return header, tensors


def _malformed(cause: str) -> PeerError:
    return PeerError(f"a malformed frame arrived: {cause}. Check that both parties run the same version of ctrlab")


def _read_facts(header: Header, kind: type[_Facts]) -> _Facts:
    try:
        return kind.model_validate(header.facts)
    except ValidationError as error:
        raise _malformed(f"its facts are not valid ({error.errors()[0]['type']})") from None


def stop_frame(reason: str) -> bytes:
    return encode(Header(phase="stop", facts={"reason": reason[:1000]}), {}, {})


class Channel:
    """Frames to and from the other party, each checked to be the one that is due."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send
        self.sent = self.received = 0  # bytes of frames with tensors

    def send(
        self, header: Header, tensors: Mapping[Name, Tensor], compression: Mapping[str, Compression] | None = None
    ) -> bytes:
        frame = encode(header, tensors, compression or {})
        self._send(frame)
        if tensors:
            self.sent += len(frame)
        return frame

    def receive(self, due: Header, names: Collection[Name], patience: float = 0) -> Waiting[dict[Name, Tensor]]:
        frame = yield patience
        _, tensors = self._checked(frame, due)
        if tensors.keys() != set(names):
            raise _malformed(f"it holds {sorted(tensors)}, not {sorted(names)}")
        if tensors:
            self.received += len(frame)
        return tensors

    def exchange(self, phase: str, ours: _Facts) -> Waiting[_Facts]:
        """Tell the other party some facts, and hear its own."""
        self.send(Header(phase=phase, facts=ours.model_dump()), {})
        frame = yield 0
        header, _ = self._checked(frame, Header(phase=phase))
        return _read_facts(header, type(ours))

    def _checked(self, frame: bytes, due: Header) -> tuple[Header, dict[Name, Tensor]]:
        header, tensors = decode(frame)
        if header.phase == "stop":
            raise PeerError(f"the other party stopped: {_read_facts(header, _Stop).reason}")
        if (header.phase, header.step) != (due.phase, due.step):
            raise PeerError(
                f"the parties are out of step: {header.phase!r} of step {header.step:,} arrived, "
                f"where {due.phase!r} of step {due.step:,} was due"
            )
        if header.rows != due.rows:
            raise PeerError(
                f"the parties' rows are out of step at step {due.step:,}: prepare both stores from the same rows in "
                "the same order, with the same --split, --split-by and --seed, or align them with --ids"
            )
        return header, tensors
