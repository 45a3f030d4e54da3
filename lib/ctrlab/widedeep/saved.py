"""Loading the best model of a run, for any source that has its columns, and the run's encoder.

A model saved by 0.1.0 has only the fingerprints of its vocabulary and its store. The vocabulary gives the sparse
columns. The dense ones are known only if that store can be found; otherwise their number is all that can be checked.
"""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from ctrlab.errors import DataError, DataWarning, UsageError
from ctrlab.logs.layout import few
from ctrlab.store import Store
from ctrlab.store.manifest import NAME as MANIFEST
from ctrlab.store.serving.encoder import Encoder
from ctrlab.store.vocab import as_vocab
from ctrlab.training import checkpoints
from ctrlab.training.runs import Run
from ctrlab.training.schema import Schema
from ctrlab.util.files import PathLike, local_path
from ctrlab.widedeep.model import Fields, WideDeep

MODEL = "model.npz"  # the best epoch's weights
CHECKPOINT = "checkpoint.npz"  # all that continuing needs
ENCODER = "encoder"  # a folder
_GIVE_STORE = "give the store that it was trained on as --store"
_RECORD_NAMES = "To record the names, repeat the `ctrlab train` command that made it, on the store that it used"


def load(out: PathLike, source: Any) -> WideDeep:
    """The best model of the run in `out`, for a Store, a TextLog or an Encoder that has its columns, in any order."""
    path = local_path(out) / MODEL
    run = Run.read(path)
    try:
        fields = Fields.from_schema(run.schema or _recover_schema(path, run.facts, source), source)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    model = WideDeep(fields, run.facts["dim"], run.facts["hidden"])
    checkpoints.restore(path, model.state_dict())
    return model


def load_with_encoder(out: PathLike, store: Store | PathLike | None = None) -> tuple[WideDeep, Encoder]:
    """The best model of the run in `out`, and the run's encoder, or the store's if one is given."""
    folder = local_path(out)
    if not (folder / MODEL).is_file():
        raise DataError(f"{folder} has no {MODEL}: give the folder of a `ctrlab train` that has finished an epoch")
    if store is not None:
        encoder = (store if isinstance(store, Store) else Store(store)).encoder
    elif (folder / ENCODER).exists():
        encoder = Encoder.load(folder / ENCODER)
    else:
        raise UsageError(
            f"the run in {folder} was saved without its encoder: {_GIVE_STORE}. "
            "To add the encoder, repeat the `ctrlab train` command that made it"
        )
    try:
        return load(folder, encoder), encoder
    except UsageError as error:  # its remedy is for a log, and here the log plays no part
        raise UsageError(
            f"the model in {folder} has other columns or tokens than {encoder.vocab.path}: {_GIVE_STORE}"
        ) from error


def has_encoder_for(out: Path, schema: Schema) -> bool:
    """Whether there is a sound one. Another run's is refused."""
    folder = out / ENCODER
    foreign = UsageError(f"{folder} is not this run's encoder: choose another --out, or move that away")
    if folder.is_file():
        raise foreign
    try:
        schema.locate(Encoder.load(folder))
    except DataError:
        return False
    except UsageError:
        raise foreign from None
    return True


def _recover_schema(path: Path, facts: dict[str, Any], source: Any) -> Schema:
    if store := _training_store(facts["data"], path.parent, source.vocab.path):
        return Schema.of(store)
    if source.vocab.fingerprint != facts["vocabulary"]:
        raise UsageError(
            f"its vocabulary is {facts['vocabulary']}, not {source.vocab.fingerprint}, and it was saved without the "
            f"names of its columns. Give the store that it was trained on as --vocab. {_RECORD_NAMES}"
        )
    sparse = list(as_vocab(source.vocab))
    fields = checkpoints.shape_of(path, "dense_weights.0")[0] // facts["dim"]
    dense = fields - len(sparse)
    if dense != len(source.dense_names):
        raise UsageError(
            f"the model has {dense} dense columns, and the data has {len(source.dense_names)}. "
            f"It was saved without their names. {_RECORD_NAMES}"
        )
    if dense > 1:
        warnings.warn(
            f"{path} was saved without the names of its dense columns. They are taken to be "
            f"{few(source.dense_names, 40)}, in this order, and its predictions are wrong if not. {_RECORD_NAMES}",
            DataWarning,
            stacklevel=3,
        )
    return Schema.from_vocab(list(source.dense_names), sparse, source.vocab)


def _training_store(fingerprint: str, run_folder: Path, vocab_folder: Path) -> Store | None:
    """The store with this fingerprint, if it holds the source's vocabulary, or lies beside that store or the run."""
    folders = [vocab_folder]
    for parent in {vocab_folder.parent, run_folder.absolute().parent}:
        with suppress(OSError):
            folders += [manifest.parent for manifest in parent.glob(f"*/{MANIFEST}")]
    for folder in folders:
        with suppress(DataError, OSError):
            store = Store(folder)
            if store.fingerprint == fingerprint:
                return store
    return None
