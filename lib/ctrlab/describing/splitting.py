"""How to split a log for training, which needs train, val and test: by its files' names, by date, or by shares."""

import itertools
from collections import defaultdict
from contextlib import suppress

from ctrlab.describing.columns import Column, Guess, Setting
from ctrlab.describing.sampling import LogSample
from ctrlab.logs.plain import BadRowError
from ctrlab.logs.samples import spread
from ctrlab.logs.times import as_iso, parse_time
from ctrlab.preparing.named_splits import splits_named

_DAY = 86_400 * 10**6
_MOST_TIMES = 3000
_ENOUGH_FILES = 4  # for their beginnings alone to show the log's days
_LEAST_TRAINING = 0.5
_LEAST_HELD_OUT = 0.03  # in each of val and test


def guess_split(sample: LogSample, times: dict[Column, Guess], clicks: list[bool]) -> list[Setting]:
    if by_file := _by_file(sample):
        return by_file
    if sample.rows < 3:
        return []
    shares = Setting("split", "8:1:1" if sample.rows >= 10 else "1:1:1", "train, val and test")
    for time, guess in times.items():
        if len(time.values) > 1:
            shares.comment += ", in time order; or where they begin, as {val: DATE, test: DATE}"
            return [_by_date(sample, time, guess.options.get("time_format")) or shares]
    if _are_sorted(clicks):
        return [shares, Setting("split_by", "row", "at random, since the rows seem to be sorted by their label")]
    shares.comment += ", in the order of the rows; for a random split, add split_by: row"
    return [shares]


def _by_file(sample: LogSample) -> list[Setting]:
    split_of = list(splits_named(sample.files).values())
    if None in split_of or "train" not in split_of or len(set(split_of)) == 1:
        return []
    if len(set(split_of)) == 3:
        return [Setting("split_by", "file", "the files' names say which split each is")]
    training = split_of.count("train")
    held_out = len(split_of) - training
    shares = Setting("split", f"{2 * training}:{held_out}:{held_out}", "val and test share the held-out files")
    return [shares, Setting("split_by", "file")]


def _by_date(sample: LogSample, time: Column, time_format: str | None) -> Setting | None:
    """At the midnights that come nearest to 8:1:1. None for a log of too few days, or one that was seen in part."""
    if len(sample.samples) < _ENOUGH_FILES and not all(file.is_spread for file in sample.samples):
        return None
    before = _share_before_each_day(sample, time, time_format)
    late = [day for day, share in before.items() if _LEAST_TRAINING <= share <= 1 - _LEAST_HELD_OUT]
    test = min(late, key=lambda day: abs(before[day] - 0.9), default=None)
    if test is None:
        return None
    early = [day for day in late if before[day] <= before[test] - _LEAST_HELD_OUT]
    val = min(early, key=lambda day: abs(before[day] - 0.8), default=None)
    if val is None:
        return None
    shares = f"{before[val]:.0%} train, {before[test] - before[val]:.0%} val, {1 - before[test]:.0%} test"
    dates = {"val": as_iso(val * _DAY)[:10], "test": as_iso(test * _DAY)[:10]}
    return Setting("split", dates, f"where each begins, in UTC: about {shares}. Or shares, as 8:1:1.")


def _share_before_each_day(sample: LogSample, time: Column, time_format: str | None) -> dict[int, float]:
    """Each file gave as many rows, so a row stands for more of the log the larger its file is."""
    weights = [file.size / len(file.rows) for file in sample.samples for _ in file.rows]
    by_day: dict[int, float] = defaultdict(float)
    for row in spread(range(sample.rows), _MOST_TIMES):
        with suppress(BadRowError):
            by_day[parse_time(str(time.cells[row]), time_format) // _DAY] += weights[row]
    days = sorted(by_day)
    sums = list(itertools.accumulate((by_day[day] for day in days), initial=0.0))
    return {day: total / sums[-1] for day, total in zip(days, sums, strict=False)}


def _are_sorted(clicks: list[bool]) -> bool:
    """Whether the label changes from row to row far more rarely than by chance."""
    changes = sum(earlier != later for earlier, later in itertools.pairwise(clicks))
    expected = 2 * sum(clicks) * (1 - sum(clicks) / len(clicks))
    return changes < expected / 10
