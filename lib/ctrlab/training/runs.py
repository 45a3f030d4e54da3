"""What makes two invocations one run: the same settings, on the same rows. A run only replaces files of its own.

A run is described once, when it starts. Every continuation takes that description over from a checkpoint, so that all
the run's files carry the same one. It may continue on a store that has the same rows with the columns in another
order, or with more columns. Such a store has another fingerprint, so a sample of its rows is compared.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from ctrlab.errors import UsageError
from ctrlab.store import EventBatch, Store
from ctrlab.training import checkpoints
from ctrlab.training.schema import Schema
from ctrlab.util.files import digest, remove_drafts, write_json

METRICS = "metrics.json"
SAMPLED_ROWS = 4096  # of each split
_FACTS_OF_THE_STORE = ("vocabulary", "data", "columns")  # these change when its columns are rearranged
Splits = Mapping[str, Any]  # sources of rows by name, each with the store's columns


@dataclass(frozen=True)
class Run:
    facts: dict[str, Any]  # settings and fingerprints, which a continuation must match
    schema: Schema | None  # None where the caller makes its own features, whose columns are unknown
    arrangement: str = ""  # a digest of the store's columns, in order
    sample: str = ""  # a digest of some rows of the schema's columns

    @classmethod
    def start(cls, facts: dict[str, Any], schema: Schema | None, store: Store, splits: Splits) -> Self:
        if schema is None:
            return cls(facts, None)
        return cls(facts, schema, _arrangement(store), _sample(schema, store, splits))

    @classmethod
    def read(cls, checkpoint: Path) -> Self:
        """A checkpoint of 0.1.0 has no schema."""
        header = checkpoints.read_header(checkpoint)
        if "schema" not in header:
            return cls(header["run"], None)
        return cls(header["run"], Schema.from_json(header["schema"]), header["arrangement"], header["sample"])

    def continuing(self, checkpoint: Path, store: Store, splits: Splits) -> Self:
        """The checkpoint's run if this one continues it, and otherwise an error that says what differs."""
        saved = self.read(checkpoint)
        if saved.schema is None or self.schema is None:
            checkpoints.read_header(checkpoint, self.facts)
            return self
        saved.check_columns(checkpoint, store)
        facts = self.facts
        if not saved.began_on_columns_of(store) and _sample(saved.schema, store, splits) == saved.sample:
            facts = {name: value for name, value in facts.items() if name not in _FACTS_OF_THE_STORE}
        checkpoints.read_header(checkpoint, facts)
        return saved

    def check_columns(self, checkpoint: Path, store: Store) -> None:
        """Names a column of the run that the store lacks, or has with another vocabulary."""
        if self.schema is None:
            return
        try:
            self.schema.locate(store)
        except UsageError as error:
            raise UsageError(f"{checkpoint} cannot continue on {store.path}: {error}") from None

    def began_on_columns_of(self, store: Store) -> bool:
        """Whether its first store had just these columns, in this order."""
        return self.arrangement == _arrangement(store)

    def header(self) -> dict[str, Any]:
        """What a checkpoint holds of the run besides its facts."""
        if self.schema is None:
            return {}
        header = {"schema": self.schema.to_json(), "arrangement": self.arrangement, "sample": self.sample}
        return header if self.schema.fits_format_1 else header | {"format": checkpoints.FORMAT_WITH_LISTS}


def _arrangement(store: Store) -> str:
    further = [store.list_names, store.label_names] if store.list_names or len(store.label_names) > 1 else []
    return digest(store.dense_names, store.sparse_names, *further)


def _sample(schema: Schema, store: Store, splits: Splits) -> str:
    """The same for any store with these rows and splits, wherever it has the schema's columns."""
    dense, sparse = schema.locate(store)
    sample = hashlib.sha256()
    for name, split in sorted(splits.items()):
        if not len(split):
            continue
        rows = np.linspace(0, len(split) - 1, min(len(split), SAMPLED_ROWS)).astype(np.int64)
        batch = EventBatch(*split.take(rows))
        labels = None if batch.label is None else schema.labels_of(batch.label, store.label_names)
        fields = [batch.row, labels, batch.dense[:, dense], batch.sparse[:, sparse], batch.weight]
        for list_name in schema.list_names:
            fields += [batch.lists[list_name].values(), *batch.lists[list_name].offsets()]
        sample.update(f"{name} {len(split)}".encode())
        for field in fields:
            if field is not None:
                sample.update(field.tobytes())
    return sample.hexdigest()[:16]


def read_metrics(path: Path) -> dict[str, Any] | None:
    """None if there is no such file. One that is not a JSON object gives {}, which matches no run."""
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        return {}
    return content if isinstance(content, dict) else {}


def foreign_metrics(path: Path) -> UsageError:
    return UsageError(f"{path} holds the results of another run: choose another --out, or move that file away")


def write_metrics(path: Path, metrics: Mapping[str, Any]) -> None:
    """For the process that has claimed the file."""
    remove_drafts(path)
    write_json(path, {"format": checkpoints.FORMAT, **metrics}, sync=True)
