"""Seeded logs of many kinds, with all that is ordinary in a real one, and faults to plant in them."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import ctrlab

DEVICES = np.array(["android", "ios", "web", "tv"], object)


@dataclass
class Log:
    rows: pd.DataFrame  # `period` says which file a row goes to
    dense: list
    sparse: list
    settings: dict
    in_one_file: bool = False

    @property
    def periods(self):
        return int(self.rows["period"].max()) + 1

    def prepare(self, folder):
        (folder / "log").mkdir(parents=True)
        files = [(0, self.rows)] if self.in_one_file else self.rows.groupby("period")
        for period, rows in files:
            table = pa.Table.from_pandas(rows.drop(columns="period"), preserve_index=False)
            options = pyarrow.csv.WriteOptions(quoting_style="none")
            pyarrow.csv.write_csv(table, folder / f"log/part-{period:03d}.csv", options)
        roles = {"dense": self.dense, "sparse": self.sparse, "label": "click" if "click" in self.rows else None}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ctrlab.DataWarning)
            return ctrlab.prepare(folder / "log", folder / "store", quiet=True, sync=False, **roles, **self.settings)


def zipf(random, size, exponent, count):
    weights = 1 / np.arange(1, size + 1) ** exponent
    return random.choice(size, count, p=weights / weights.sum())


def clean_log(seed, rows=None, periods=None, calm=False):
    """Days or hours, with cycles, a trend, good and bad periods, ids that churn, and requests of several rows.

    A `calm` one has less of these, is labelled and keeps its tokens, so that a small fault can be asked of it.
    """
    random = np.random.default_rng(seed)
    periods = periods or int(random.choice([3, 5, 7, 7, 14, 24, 28, 48, 120]))
    rows = rows or int(random.choice([3000, 20_000, 60_000]))
    strength = 0.25 if calm else 1
    time = np.arange(periods)
    is_hourly = periods in (24, 48, 120)

    def wandering(spread):
        """By period: a daily cycle, a trend and noise, each of up to this size."""
        cycle = np.sin(2 * np.pi * (time / 24 + random.random())) * is_hourly
        parts = [cycle, time / periods - 0.5, random.normal(0, 0.25, periods)]
        return strength * spread * random.random(3) @ np.array(parts)

    weekend = ((time + random.integers(7)) % 7 >= 5) & (not is_hourly)
    traffic = np.exp(wandering(0.2) + strength * 0.8 * np.sin(2 * np.pi * time / 24) * is_hourly - 0.35 * weekend)
    period = np.sort(random.choice(periods, rows, p=traffic / traffic.sum()))
    request = np.cumsum(random.random(rows) < random.uniform(0.3, 1))
    user = zipf(random, int(random.choice([500, 20_000])), 0.7, rows + 1)[request]
    slot = zipf(random, 2000, random.uniform(0.8, 1.1), rows)
    lifetime = periods * random.uniform(0.5, 3)
    item = slot + 2000 * (period / lifetime + random.random(2000)[slot]).astype(int)
    device = DEVICES[zipf(random, 4, 1, 20_000)[user]]
    country = (zipf(random, 12, 1, rows) + (random.random(rows) < 0.2 + wandering(0.15)[period])) % 12
    price = np.round(random.lognormal(3, 0.8, 2000)[slot] * np.exp(random.normal(wandering(0.2)[period], 0.3)), 2)
    visits = random.poisson(random.lognormal(1 + wandering(0.3)[period], 1)).astype(float)
    logit = random.uniform(-3.5, -0.5) + wandering(0.2)[period] - 0.3 * (np.log(price) - 3)
    logit += random.normal(0, 0.7, 2000)[slot] + random.normal(0, 0.5, 20_000)[user]

    def with_gaps(values, share):
        return pd.Series(values).mask(random.random(rows) < share * np.exp(wandering(0.3)[period]))

    table = pd.DataFrame(
        {
            "period": period,
            "click": (random.random(rows) < 1 / (1 + np.exp(-logit))).astype(int),
            "price": with_gaps(price, 0.03),
            "visits": with_gaps(visits, random.uniform(0, 0.4)),
            "user_id": np.char.add("u", user.astype(str)),
            "item": np.char.add("ad_", item.astype(str)),
            "device": device,
            "country": with_gaps(np.array(list("ABCDEFGHIJKL"), object)[country], random.uniform(0, 0.2)),
        }
    )
    log = Log(table, ["price", "visits"], ["user_id", "item", "device", "country"], {})
    if calm:
        return log
    kinds = [{}, {"split": "8:1:1"}, {"split": "4:1", "split_by": "row"}, {"buckets": 1000}, {"min_count": 3}]
    log.settings = kinds[seed % len(kinds)]
    log.in_one_file = seed % 3 == 0
    if seed % 7 == 0:
        log.rows = table.drop(columns="click")
    if seed % 4 == 0:  # so few columns that rows often repeat by chance
        log.dense = ["visits"]
        log.sparse = ["item", "device", "country"]
    return log


def plant(kind, log, random):
    """A fault of a random place and size. Returns the column and the period of the alert that it deserves."""
    rows = log.rows
    count = len(rows)
    start = int(random.integers(2, log.periods - 1))
    lasts = kind not in ("volume", "repeated_rows") and random.random() < 0.5
    during = (rows["period"] >= start) if lasts else (rows["period"] == start)
    chance = random.random(count)
    column = random.choice(log.dense + log.sparse).item()

    def add(name, values, role):
        rows[name] = values
        role.append(name)
        return name, None

    if kind == "leak":
        noisy = np.where(chance < random.uniform(0, 0.03), 1 - rows["click"], rows["click"])
        leaks = [
            (np.where(rows["click"] == 1, random.lognormal(8, 1, count), np.nan), log.dense),
            (np.where(rows["click"] == 1, None, rows["device"]), log.sparse),
            (np.where(noisy == 1, "landing", "none"), log.sparse),
            (rows["click"] * (chance < random.uniform(0.1, 0.5)) * random.lognormal(2, 1, count), log.dense),
            (rows["click"] * random.uniform(2.5, 5) + random.normal(size=count), log.dense),
        ]
        return add("after", *leaks[random.integers(len(leaks))])
    if kind == "row_id":
        if random.random() < 0.5:
            return add("serial", np.arange(count), log.dense)
        return add("serial", np.char.add("r", random.permutation(count).astype(str)), log.sparse)
    if kind == "constant":
        return add("version", random.choice([3, np.nan]), log.dense if random.random() < 0.5 else log.sparse)
    if kind == "duplicate":
        if column in log.dense:
            return add("again", rows[column] * random.choice([1, 100]), log.dense)
        return add("again", rows[column].str[::-1], log.sparse)
    if kind == "unknown":
        log.settings = {"split": f"{log.periods - 1}:1", "split_by": "file"}
        return add("session", rows["period"].astype(str) + "-" + (chance * 300).astype(int).astype(str), log.sparse)

    if kind == "repeated_rows":
        copies = rows[during & (chance < random.choice([0.02, 0.1, 1]))]
        log.rows = pd.concat([rows, copies]).sort_index(kind="stable")
    elif kind == "volume":
        log.rows = rows[~during | (chance < random.uniform(0.05, 0.3))]
    elif kind == "click_rate":
        rows.loc[during & (chance < random.uniform(0.5, 1)), "click"] = 0
    if kind in ("repeated_rows", "volume", "click_rate"):
        return None, start

    if kind == "appears":
        rows[column] = rows[column].mask(rows["period"] < start)
    elif kind == "vanishes":
        rows[column] = rows[column].mask(during)
    elif kind == "missing":
        rows[column] = rows[column].mask(during & (chance < random.uniform(0.25, 0.8)))
    elif kind == "unit":
        column = random.choice(log.dense).item()
        rows.loc[during, column] *= random.choice([0.001, 0.01, 2.2, 60, 100])
    elif kind == "renamed":
        column = random.choice(["device", "user_id", "item"]).item()
        if column == "device":
            during &= rows[column] == random.choice(DEVICES)
        rows.loc[during, column] = "new" + rows.loc[during, column]
    return column, start


KINDS = [
    "leak", "row_id", "constant", "duplicate", "unknown", "repeated_rows", "volume", "click_rate", "appears",
    "vanishes", "missing", "unit", "renamed",
]  # fmt: skip
