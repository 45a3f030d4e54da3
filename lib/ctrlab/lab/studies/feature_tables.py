"""What notebook 07 concludes, and the tables that it shows."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from ctrlab.baselines.features import DECODE_ROWS
from ctrlab.features import RaggedTensor
from ctrlab.lab.measure import Comparison, Ratio
from ctrlab.lab.studies.phrases import counted, percent

DEFAULTS = {"read_threads_num": 4, "prefetch": 1}  # of ParquetDataset
Contests = Mapping[str, Comparison]  # by the columns that were read


def collisions(lists: Sequence[Sequence[str]], values: Sequence[int]) -> str:
    tokens_of = defaultdict(set)
    for token, bucket in zip(chain.from_iterable(lists), values, strict=True):
        tokens_of[bucket].add(f"`{token}`")
    shared = {bucket: sorted(tokens) for bucket, tokens in tokens_of.items() if len(tokens) > 1}
    sentences = [f"{' and '.join(tokens)} share bucket {bucket}." for bucket, tokens in shared.items()]
    return " ".join(sentences) or "No two of these tokens share a bucket."


def _parts(feature: Any) -> tuple[Any, Sequence[Any], Any]:
    """Values, levels of offsets and weights."""
    if isinstance(feature, RaggedTensor):
        return feature.values(), feature.offsets(), feature.weight()
    return feature, [], None


def kinds(stored: Mapping[str, Any], features: Mapping[str, Any]) -> pd.DataFrame:
    rows = []
    for name, feature in features.items():
        values, offsets, weights = _parts(feature)
        levels = " ".join(str(level.tolist()) for level in offsets)
        shown_weights = "" if weights is None else str(weights.tolist())
        rows.append([name, str(stored[name]), str(values.tolist()), levels, shown_weights])
    return pd.DataFrame(rows, columns=["feature", "stored rows", "values", "offsets", "weights"])


def batch_bytes(batch: Sequence[Mapping[str, Any]]) -> int:
    pieces = (_parts(feature) for group in batch for feature in group.values())
    return sum(values.nbytes + sum(level.nbytes for level in offsets) for values, offsets, _ in pieces)


def plain_batches(rows: int, batch_size: int) -> int:
    """The plain ways hash many batches at once. Stopping among those would charge them for rows that do not count."""
    at_once = max(1, DECODE_ROWS // batch_size)
    return at_once * max(1, math.ceil(rows / DECODE_ROWS))


def _best_peer(contest: Comparison) -> str:
    return contest.best(method for method in contest.runs if method != "ctrlab")


def _gain(contest: Comparison) -> Ratio:
    return contest.ratio("ctrlab", _best_peer(contest))


def speeds(contests: Contests) -> pd.DataFrame:
    tables = [contest.table(_best_peer(contest)).assign(case=case) for case, contest in contests.items()]
    return pd.concat(tables, ignore_index=True)


def speed_finding(contests: Contests) -> str:
    if "crosses" not in contests:
        return f"ctrlab reads numbers at {_gain(contests['numbers'])} the speed of decoding alone"
    return (
        f"ctrlab hashes crosses at {_gain(contests['crosses'])} the speed of the best plain way, "
        f"and histories at {_gain(contests['history'])}"
    )


def speed_note(contests: Contests, distinct: Mapping[str, float], batch_size: int) -> str:
    rounds = min(contest.rounds for contest in contests.values())
    runs = (
        f"Means of at least {rounds} runs in turn, with 95% intervals." if rounds > 1 else "One run gives no interval."
    )
    busy = " The machine was busy with other work." if any(contest.busy for contest in contests.values()) else ""
    shares = " and ".join(f"{percent(share)} of {name}" for name, share in distinct.items())
    hashing = f" pyfarmhash uses one thread. Distinct in a row group: {shares}." if "crosses" in contests else ""
    return f"The file is in memory. Batches of {counted(batch_size, 'row')}.{hashing} {runs}{busy}"


def reader_advice(contests: Contests, data: str, is_stand_in: bool) -> str:
    """`is_stand_in` says that synthetic rows were timed in place of the reader's log."""
    sentences = [f"On {data}, {speed_finding(contests)}."]
    if is_stand_in:
        sentences.append("Your log has too few rows or tokens to be timed itself.")
    hashed = [contest for case, contest in contests.items() if case != "numbers"]
    if not hashed:
        sentences.append("The plain ways of hashing were skipped, so lists were not compared.")
    elif not any(contest.choose(_best_peer(contest), ["ctrlab"]).is_default for contest in hashed):
        sentences.append("So read lists with `ParquetDataset`.")
    elif not any(contest.choose("ctrlab").is_default for contest in hashed):
        sentences.append("So the plain way is the faster one here.")
    else:
        sentences.append("This run cannot tell that either way is the faster for both kinds of list.")
    return " ".join(sentences)


def settings(sweeps: Sequence[Comparison]) -> pd.DataFrame:
    """A row for each value of each setting, with its ratio to that setting's default."""
    tables = []
    for sweep in sweeps:
        table = sweep.table(DEFAULTS[str(sweep.by)]).rename(columns={sweep.by: "value"})
        tables.append(table.assign(setting=sweep.by, is_default=table["value"] == DEFAULTS[str(sweep.by)]))
    return pd.concat(tables, ignore_index=True)


def threads_finding(by_threads: Comparison) -> str:
    default = DEFAULTS["read_threads_num"]
    return f"The default of {default} threads reads at {by_threads.ratio(default, 1)} the speed of one"


def settings_advice(sweeps: Sequence[Comparison]) -> str:
    sentences = []
    kept = defaultdict(list)  # by verdict
    for sweep in sweeps:
        choice = sweep.choose(DEFAULTS[str(sweep.by)])
        setting = f"`{sweep.by}={choice.pick}`"
        if choice.is_default:
            kept[choice.verdict].append(setting)
        else:
            sentences.append(f"Set {setting}, for {choice.gain} the speed of the default.")
    reasons = {"no gain": "no other value gains", "cannot tell": "this run cannot tell whether another value gains"}
    sentences += [f"Keep {' and '.join(names)}: {reasons[verdict]}." for verdict, names in kept.items()]
    return " ".join(sentences)


def hashing_advice(hashing: Comparison) -> str:
    choice = hashing.choose("while reading")
    if choice.verdict == "better":
        gain = f"with no training step, that runs at {choice.gain} the speed of hashing while reading"
        return f"Hash after reading if the training loop has time to spare: {gain}."
    if choice.verdict == "no gain":
        return f"Hash while reading: hashing afterwards runs at {choice.gain} of that speed."
    return f"Hash while reading: this run cannot tell whether hashing afterwards gains, at {choice.gain} the speed."


def sharing_finding(sharing: Comparison, sizes: pd.DataFrame, request_rows: int) -> str:
    flat, compressed = sizes.to_dict("records")
    speed = sharing.ratio("compressed", "flat")
    doubt = ", which this run cannot tell from no change" if speed.includes(1) else ""
    return (
        f"With {counted(request_rows, 'row')} a request, a compressed table takes "
        f"{compressed['file_bytes'] / flat['file_bytes']:.0%} of the space and reads at {speed} the speed{doubt}"
    )


def saving_advice(by_interval: Comparison) -> str:
    advice = {
        "better": "Set it only if that is worth the price.",
        "no gain": "So set it.",
        "cannot tell": "This run cannot tell whether it slows the reading.",
    }[by_interval.choose(1).verdict]
    speed = f"It reads at {by_interval.ratio(1, 100)} the speed of the default, 100."
    return f"With `save_interval=1`, a restart repeats no row. {speed} {advice}"


def training(losses: Sequence[float], rows: int, data: str) -> str:
    return (
        f"Over {counted(len(losses), 'step')} on {counted(rows, 'row')}, taken from {data}, the log loss of batches "
        f"not yet seen goes from {losses[0]:.3f} to {np.mean(losses[-8:]):.3f}. That shows only that the parts fit: "
        "a made-up history predicts nothing."
    )
