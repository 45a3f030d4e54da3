"""Seeded logs with times, lists and weights, with all that is ordinary in a real one, and faults to plant in them."""

import warnings

import numpy as np
import pandas as pd
from analysis import faulty_logs
from analysis.faulty_logs import DEVICES, zipf

import ctrlab

MONDAY = pd.Timestamp("2026-03-02")
LISTS = {"tags": {}, "history": {"vocab": "item"}}


class TimedLog(faulty_logs.Log):
    """A row's `period` is its day, and decides no file."""

    def prepare(self, folder):
        folder.mkdir(exist_ok=True)
        self.rows.to_parquet(folder / "log.parquet", index=False)
        roles = {"label": "click", "time": "ts", "dense": self.dense, "sparse": self.sparse, "lists": LISTS}
        with warnings.catch_warnings(action="ignore", category=ctrlab.DataWarning):
            return ctrlab.prepare(
                folder / "log.parquet", folder / "store", quiet=True, sync=False, **roles | self.settings
            )


def timed_log(seed, rows=None, days=None, calm=False):
    """It begins and ends at any hour, has daily and weekly cycles and a trend, and may rest at night.

    A `calm` one has whole days from a Monday, milder cycles and plain settings, so that a fault can be asked of it.
    """
    random = np.random.default_rng([3, seed])
    days = days or int(random.choice([2, 4, 7, 7, 14, 30]))
    rows = rows or int(random.choice([2000, 10_000, 30_000]))
    strength = 0.25 if calm else 1
    first, last = (0, 24 * days) if calm else random.integers(7 * 24) + np.array([0, 24 * days + random.integers(24)])
    hours = np.arange(first, last)
    local = hours + random.integers(-8, 9)

    def wandering(spread):
        """By hour: a daily cycle, a trend and noise, each of up to this size."""
        parts = [np.sin(2 * np.pi * (local / 24 + random.random())), np.linspace(-0.5, 0.5, len(hours))]
        return strength * spread * random.random(3) @ np.array([*parts, random.normal(0, 0.25, len(hours))])

    traffic = np.exp(wandering(0.2) - strength * random.uniform(0, 1.3) * np.cos(2 * np.pi * (local - 3) / 24))
    traffic *= np.where(local // 24 % 7 >= 5, random.uniform(0.35, 1.3) ** strength, 1)
    if seed % 5 == 4 and days > 2 and not calm:
        traffic *= local % 24 >= 6
    request = np.cumsum(random.random(rows) < random.uniform(0.3, 1))
    requests = request[-1] + 1
    time = np.sort(random.choice(len(hours), requests, p=traffic / traffic.sum()) + random.random(requests))[request]
    hour = time.astype(int)
    user = zipf(random, int(random.choice([500, 20_000])), 0.6, requests)[request]
    slot = zipf(random, 2000, random.uniform(0.8, 1.1), rows)
    lifetime = len(hours) * random.uniform(0.5, 3)
    item = np.char.add("ad_", (slot + 2000 * (time / lifetime + random.random(2000)[slot]).astype(int)).astype(str))
    logit = random.uniform(-3.5, -0.5) + wandering(0.3)[hour]
    logit += random.normal(0, 0.7, 2000)[slot] + random.normal(0, 0.5, 20_000)[user]
    click = random.random(rows) < 1 / (1 + np.exp(-logit))

    tag_numbers = zipf(random, 200, 0.9, (2000, 5))
    tags = [[f"t{tag}" for tag in set(each[: random.integers(6)])] for each in tag_numbers.tolist()]
    pasts = zipf(random, 2000, 0.9, (500, 12)).tolist()
    pasts = [[f"ad_{number}" for number in each[: random.integers(13)]] for each in pasts]
    seen = {}
    history = []
    for its_user, its_item, is_click in zip(user.tolist(), item.tolist(), click.tolist(), strict=True):
        history.append(seen.get(its_user, pasts[its_user % 500]))
        if is_click:
            seen[its_user] = [*history[-1][-11:], its_item]

    price = random.lognormal(3, 0.8, 2000)[slot] * np.exp(random.normal(wandering(0.2)[hour], 0.3))
    table = pd.DataFrame(
        {
            "period": (first + hour) // 24 - first // 24,
            "ts": MONDAY + pd.to_timedelta((3600 * (first + time)).astype(int), "s"),
            "id": np.char.add("e", np.arange(rows).astype(str)),
            "click": click.astype(int),
            "shared": (random.random(rows) < 0.03).astype(int),
            "weight": np.where(user % 3, 1.0, 4.0),
            "price": np.where(random.random(rows) < 0.05 * np.exp(wandering(0.3)[hour]), np.nan, price.round(2)),
            "user_id": np.char.add("u", user.astype(str)),
            "item": item,
            "device": DEVICES[zipf(random, 4, 1, 20_000)[user]],
            "tags": [tags[each] for each in slot],
            "history": history,
        }
    )
    log = TimedLog(table, ["price"], ["user_id", "item", "device"], {"bins": {"price": 16}})
    if calm:
        return log
    kinds = [{}, {"split": "8:1:1"}, {"buckets": {"item": 1000}}, {"min_count": 3}]
    log.settings |= kinds[seed % len(kinds)]
    if seed % 2:
        log.settings |= {"weight": "weight", "label": ["click", "shared"]}
    if seed % 3 == 1:
        log.settings |= {"keep": ["id"]}
    if seed % 3 == 0:
        log.rows = table.sample(frac=1, random_state=seed)
    return log


def plant(kind, log, random):
    """A fault of a random place and size. Returns the kind, the column and the day of the alert that it deserves."""
    rows = log.rows
    day = int(random.integers(2, log.periods - 1))
    during = (rows["period"] >= day) if random.random() < 0.5 else (rows["period"] == day)
    chance = random.random(len(rows))
    column = random.choice(list(LISTS)).item()

    def change(where, how):
        rows[column] = [how(items) if chosen else items for items, chosen in zip(rows[column], where, strict=True)]

    if kind == "gap":
        start = MONDAY + pd.Timedelta(days=day, hours=int(random.integers(24)))
        log.rows = rows[~rows["ts"].between(start, start + pd.Timedelta(hours=int(random.integers(2, 24))))]
        return kind, None, day
    if kind == "second label":
        implying = rows["click"] * (chance < random.uniform(0.03, 0.5))
        rows["after"] = implying if random.random() < 0.5 else rows["click"] | (chance < random.uniform(0.05, 0.6))
        (log.dense if random.random() < 0.5 else log.sparse).append("after")
        return "leak", "after", None
    if kind == "telling item":
        change((rows["click"] == 1) & (chance < random.uniform(0.1, 1)), lambda items: [*items, "bought"])
        return "leak", column, None
    if kind == "late history":
        added = zip(rows["history"], rows["item"], rows["click"], strict=True)
        rows["history"] = [items + [item] * click for items, item, click in added]
        return "leak", "history", None
    if kind == "list vanishes":
        change(during, lambda _: [])
    elif kind == "list missing":
        change(during & (chance < random.uniform(0.3, 0.8)), lambda _: [])
    elif kind == "list length":
        change(during, lambda items: items[-1:])
    elif kind == "list renamed":
        change(during, lambda items: [item.upper() for item in items])
    else:
        return kind, *faulty_logs.plant(kind, log, random)
    return kind.removeprefix("list "), column, day


KINDS = [
    "gap", "second label", "telling item", "late history", "list vanishes", "list missing", "list length",
    "list renamed", "repeated_rows", "volume", "click_rate", "appears", "missing", "unit", "renamed",
]  # fmt: skip
