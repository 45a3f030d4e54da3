"""The text that NVRTC compiles. It is apart from cuda.py so that it can be compiled where there is no CuPy."""

from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from ctrlab.hashmap.layout import LOCAL_PROBES, PAGE_BUCKETS
from ctrlab.util import splitmix

OPTIONS = ("--std=c++17",)
THREADS = 256  # in a block
BULK_THREADS = 512  # in a block of bulk.cu, and so the most bins of one pass
_FILES = ("probing.cu", "kernels.cu", "rows.cu", "bulk.cu")
_TYPES = {1: "signed char", 2: "short", 4: "int", 8: "long long"}


class Tuning(NamedTuple):
    """Choices that only a card can settle, and that change only the speed. The GPU check times both sides of each."""

    whole_loads: bool = True  # read a bucket 16 bytes at a time, or let the compiler split that into its keys
    bulk_blocks: int = 3  # blocks of bulk.cu on a multiprocessor; more leave each fewer registers
    clean_kernels: bool = True  # use the shorter search where a table has no erased slots
    by_page: bool = True  # sort a large insert by page, or insert it directly


DEFAULT_TUNING = Tuning()


def source(key: np.dtype[Any], value: np.dtype[Any], tuning: Tuning = DEFAULT_TUNING) -> str:
    definitions = {
        "KEY": _TYPES[key.itemsize],
        "VALUE": _TYPES[value.itemsize],
        "WORD": f"unsigned {_TYPES[max(key.itemsize, value.itemsize)]}",
        "PAGE_BUCKETS": PAGE_BUCKETS,
        "LOCAL_PROBES": LOCAL_PROBES,
        "MIX_A": f"{splitmix.MIX_A % 2**64}ull",
        "MIX_B": f"{splitmix.MIX_B % 2**64}ull",
        "THREADS": THREADS,
        "BULK_THREADS": BULK_THREADS,
        "BULK_BLOCKS": tuning.bulk_blocks,
        "WHOLE_LOADS": int(tuning.whole_loads),
    }
    lines = [f"#define {name} {meaning}" for name, meaning in definitions.items()]
    for name in _FILES:
        lines += [f'#line 1 "{name}"', resources.files("ctrlab.hashmap").joinpath(name).read_text(encoding="utf-8")]
    return "\n".join(lines)
