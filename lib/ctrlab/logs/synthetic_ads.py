"""A synthetic log of ads, with every role: times, two labels, a weight, a row id and two lists. It has no fault.

Users and ads are drawn from power laws, and there are more of both in a longer log. An ad keeps its campaign, tags and
price. A user keeps a country, a device and a history of ads. Clicks follow a logistic model of the user, the ad, its
tags and price, the position, and the ads in the history.
"""

from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyarrow import csv

from ctrlab.util.checks import whole_number
from ctrlab.util.files import PathLike, local_path, replacing

FIRST_DAY = date(2026, 3, 2)
# The arguments of `prepare` that describe it.
ADS_ROLES: dict[str, Any] = {
    "label": ["click", "conversion"],
    "time": "ts",
    "weight": "weight",
    "keep": ["impression_id"],
    "dense": ["price"],
    "sparse": ["request_id", "user_id", "item_id", "campaign_id", "country", "device", "position"],
    "lists": {"tags": {"sep": "|"}, "history": {"sep": "|", "vocab": "item_id", "last": 50}},
    "bins": {"price": 32},
}
_COUNTRIES = pa.array(["US", "IN", "BR", "DE", "MX", "ID", "PL", "KE"])
_DEVICES = pa.array(["android", "ios", "web"])
_TAGS = 200
_DAY_MILLISECONDS = 86_400_000

Integers = NDArray[np.int64]


def ads_days(rows: int, days: int = 7, seed: int = 0) -> Iterator[tuple[date, pa.Table]]:
    """Each day and its rows, in the order of their times."""
    rows = whole_number("rows", rows, 1)
    days = whole_number("days", days, 1, rows)
    world = _World(rows, np.random.default_rng([whole_number("seed", seed, 0), days]))
    for day in range(days):
        its_date = FIRST_DAY + timedelta(days=day)
        yield its_date, world.impressions(its_date, rows * day // days, rows * (day + 1) // days)


def write_ads(folder: PathLike, rows: int, days: int = 7, seed: int = 0, as_csv: bool = False) -> Path:
    """As `dt=DAY/part-0.parquet`, or as `DAY.csv`."""
    folder = local_path(folder)
    for day, table in ads_days(rows, days, seed):
        write_day(folder / (f"{day}.csv" if as_csv else f"dt={day}/part-0.parquet"), table)
    return folder


def write_day(file: Path, table: pa.Table) -> None:
    """In a CSV file, the items of a list are joined by `|`."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with replacing(file) as draft:
        if file.suffix == ".parquet":
            pq.write_table(table, draft)
            return
        columns = [pc.binary_join(column, "|") if pa.types.is_list(column.type) else column for column in table.columns]
        csv.write_csv(pa.table(columns, table.column_names), draft, csv.WriteOptions(quoting_style="none"))


class _World:
    def __init__(self, rows: int, random: np.random.Generator) -> None:
        self._random = random
        users = max(rows // 5, 20)
        ads = max(rows // 20, 10)
        campaigns = max(ads // 30, 3)

        self._ad_names = _named("ad_", np.arange(ads))
        self._campaigns = self._popular(campaigns, ads)
        self._prices = np.round(random.gamma(2, 15, ads) + 0.5, 2)
        self._tags, tag_effects = self._lists(random.binomial(5, 0.5, ads), _named("t", np.arange(_TAGS)))
        campaign_effects = random.normal(0, 0.3, campaigns)[self._campaigns]
        self._ad_effects = random.normal(0, 0.5, ads) + campaign_effects + tag_effects - self._prices / 80

        self._countries = self._popular(len(_COUNTRIES), users)
        self._devices = random.integers(len(_DEVICES), size=users)
        history_lengths = np.minimum(random.geometric(1 / 8, users) - 1, 60)
        self._histories, history_effects = self._lists(history_lengths, self._ad_names)
        self._user_effects = random.normal(0, 0.4, users) + history_effects

    def _popular(self, choices: int, count: int) -> Integers:
        """The chance of a choice falls as its rank to the power of 3/4."""
        return (choices * self._random.random(count) ** 4).astype(np.int64)

    def _lists(self, lengths: Integers, names: pa.Array) -> tuple[pa.Array, NDArray[np.float64]]:
        """Also what each list adds to the logit."""
        items = self._popular(len(names), int(lengths.sum()))
        item_effects = self._random.normal(0, 0.6, len(names))[items]
        sums = np.bincount(np.repeat(np.arange(len(lengths)), lengths), item_effects, len(lengths))
        offsets = pa.array(np.append(0, np.cumsum(lengths)), pa.int32())
        return pa.ListArray.from_arrays(offsets, names.take(items)), sums / np.sqrt(np.maximum(lengths, 1))

    def impressions(self, day: date, first_row: int, stop: int) -> pa.Table:
        """A request shows about three ads to one user."""
        random = self._random
        rows = stop - first_row
        starts_request = random.random(rows) < 1 / 3
        requests: Integers = np.cumsum(starts_request.astype(np.int64))
        users = self._popular(len(self._user_effects), rows + 1)[requests]
        milliseconds = np.sort(random.integers(_DAY_MILLISECONDS, size=requests[-1] + 1))[requests]
        ads = self._popular(len(self._ad_effects), rows)
        positions = random.integers(1, 7, rows)
        logits = self._user_effects[users] + self._ad_effects[ads] - 0.15 * positions - 1.1
        clicks = random.logistic(size=rows) < logits
        return pa.table(
            {
                "impression_id": 5 * 10**18 + np.arange(first_row, stop),
                "request_id": _named(f"{day:%m%d}-", requests),
                "ts": np.datetime64(day, "ms") + milliseconds.astype("timedelta64[ms]"),
                "user_id": 10**10 + 104_729 * users,
                "item_id": self._ad_names.take(ads),
                "campaign_id": self._campaigns[ads],
                "country": _COUNTRIES.take(self._countries[users]),
                "device": _DEVICES.take(self._devices[users]),
                "position": positions,
                "tags": self._tags.take(ads),
                "history": self._histories.take(users),
                "price": pa.array(self._prices[ads], mask=random.random(rows) < 0.02),
                "click": clicks.astype(np.int8),
                "conversion": (clicks & (random.random(rows) < 0.15)).astype(np.int8),
                "weight": np.where(self._countries[users] == 0, 2.0, 1.0),
            }
        )


def _named(prefix: str, numbers: Integers) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")
