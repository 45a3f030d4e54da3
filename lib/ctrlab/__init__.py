"""A lab for click logs too large for memory. Names load on first use, so preparing a log never imports torch."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ctrlab.errors import DataError, DataWarning, Error, UsageError
from ctrlab.old_names import MOVED, SPLIT, OldNames

if TYPE_CHECKING:
    from ctrlab.analysis.pricing import what_if
    from ctrlab.analysis.profiling import profile
    from ctrlab.loading.batches import Batches
    from ctrlab.loading.waiting import timed
    from ctrlab.logs.synthetic import synth
    from ctrlab.preparing import prepare, verify
    from ctrlab.store import Batch, EventBatch, Store, concat
    from ctrlab.store.serving.encoder import Encoder
    from ctrlab.store.textlog import TextLog
    from ctrlab.store.vocab import Vocab

__version__ = "0.2.0"
__all__ = [
    "Batch",
    "Batches",
    "DataError",
    "DataWarning",
    "Encoder",
    "Error",
    "EventBatch",
    "Store",
    "TextLog",
    "UsageError",
    "Vocab",
    "concat",
    "prepare",
    "profile",
    "synth",
    "timed",
    "verify",
    "what_if",
]

_HOMES = {
    "Batch": "store",
    "Batches": "loading.batches",
    "Encoder": "store.serving.encoder",
    "EventBatch": "store",
    "Store": "store",
    "TextLog": "store.textlog",
    "Vocab": "store.vocab",
    "concat": "store",
    "prepare": "preparing",
    "profile": "analysis.profiling",
    "synth": "logs.synthetic",
    "timed": "loading.waiting",
    "verify": "preparing",
    "what_if": "analysis.pricing",
}
_MODULES = {"baselines", "features", "federated", "hashmap", "logs", "recipes", "shuffle", "widedeep"}

sys.meta_path.append(OldNames())


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"ctrlab.{_HOMES[name]}"), name)
    if name in _MODULES or f"ctrlab.{name}" in MOVED | SPLIT:
        return import_module(f"ctrlab.{name}")
    raise AttributeError(f"module 'ctrlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES})
