"""Two synthetic weeks of an ads log, a file a day, and faults to plant in them. Notebook 00 shows these without a log.

Even the sound weeks are not steady: weekends are quiet, ads come and go, and shares and rates wander from day to day.
"""

from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from ctrlab.preparing import prepare
from ctrlab.store import Store
from ctrlab.util.files import replacing

DAYS = 14
_FIRST_DAY = date(2026, 3, 2)  # a Monday
_FEWEST_ROWS_A_DAY = 100
_DENSE = ("price", "visits", "seconds_on_page")
_USERS = 50_000
_ADS = 3_000
_SITES = 400
_AD_LIFETIME = 20  # days
_DAY_SECONDS = 86_400


@dataclass(frozen=True)
class Fault:
    """With the alert that it deserves. Days count from 0."""

    kind: str
    column: str | None
    day: int | None
    description: str


_LEAK = Fault("leak", "seconds_on_page", None, "is filled in only after a click")
_ROW_ID = Fault("row_id", "impression", None, "names the row")
_APPEARS = Fault("appears", "slot", 2, "is logged only from this day on")
_REPEATS = Fault("repeated_rows", None, 4, "5% of the rows are logged twice")
_LOST_ROWS = Fault("volume", None, 8, "an outage loses 70% of the rows")
_LOST_CLICKS = Fault("click_rate", None, 8, "and 60% of the clicks in the rest")
_LOST_VALUES = Fault("missing", "country", 8, "and half of this column")
_UNIT = Fault("unit", "price", 10, "is in cents from this day on")
_RENAMED = Fault("renamed", "device", 11, '"tablet" is "Tablet" from this day on')
FAULTS = (_LEAK, _ROW_ID, _APPEARS, _REPEATS, _LOST_ROWS, _LOST_CLICKS, _LOST_VALUES, _UNIT, _RENAMED)


def date_of(day: int) -> date:
    return _FIRST_DAY + timedelta(day)


def _popular(random: np.random.Generator, choices: int, rows: int) -> NDArray[np.int64]:
    """By Zipf's law."""
    weights = 1 / np.arange(1, choices + 1)
    return random.choice(choices, rows, p=weights / weights.sum())


def _sound_day(day: int, usual_rows: float, seed: int) -> pd.DataFrame:
    world = np.random.default_rng([seed, 0])  # the same on every day
    ad_effects = world.normal(0, 0.6, _ADS)
    ad_prices = world.lognormal(3, 0.8, _ADS)
    ad_ages = world.integers(_AD_LIFETIME, size=_ADS)
    site_effects = world.normal(0, 0.4, _SITES)

    random = np.random.default_rng([seed, 1, day])
    traffic = 0.8 if date_of(day).weekday() >= 5 else 1.08
    rows = round(usual_rows * traffic * random.normal(1, 0.02))
    ad = _popular(random, _ADS, rows)
    site = _popular(random, _SITES, rows)
    slot = _popular(random, 4, rows)
    visits = random.poisson(random.lognormal(1, 1, rows))
    logit = random.normal(-2.2, 0.03) + ad_effects[ad] + site_effects[site] - 0.25 * slot + 0.2 * np.log1p(visits)

    def with_gaps(values: NDArray[np.generic], share: float) -> pd.Series:
        return pd.Series(values).mask(random.random(rows) < share * random.normal(1, 0.08))

    seconds = np.sort(np.random.default_rng([seed, 3, day]).integers(_DAY_SECONDS, size=rows))
    countries = np.array(["US", "IN", "BR", "DE", "JP", "GB", "FR", "MX"])
    return pd.DataFrame(
        {
            "time": np.datetime64(date_of(day), "s") + seconds,
            "click": (random.random(rows) < 1 / (1 + np.exp(-logit))).astype(int),
            "price": with_gaps((ad_prices[ad] * random.lognormal(0, 0.3, rows)).round(2), 0.03),
            "visits": with_gaps(visits, 0.2),
            "user_id": _popular(random, _USERS, rows),
            "ad_id": ad + _ADS * ((ad_ages[ad] + day) // _AD_LIFETIME),
            "site_id": site,
            "country": with_gaps(countries[_popular(random, len(countries), rows)], 0.05),
            "device": np.array(["phone", "desktop", "tablet"])[_popular(random, 3, rows)],
            "slot": np.array(["top", "feed", "side", "footer"])[slot],
        }
    )


def _with_faults(sound: pd.DataFrame, day: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng([seed, 2, day])

    def some(share: float) -> NDArray[np.bool_]:
        return random.random(len(sound)) < share

    def has_begun(fault: Fault) -> bool:
        return day >= (fault.day or 0)

    rows = sound.copy()
    if day == _LOST_CLICKS.day:
        rows.loc[some(0.6), "click"] = 0
    if day == _LOST_VALUES.day:
        rows["country"] = rows["country"].mask(some(0.5))
    if not has_begun(_APPEARS):
        rows["slot"] = None
    if has_begun(_UNIT):
        rows["price"] = (100 * rows["price"]).round()
    if has_begun(_RENAMED):
        rows["device"] = rows["device"].replace("tablet", "Tablet")
    rows["seconds_on_page"] = np.where(rows["click"], random.lognormal(3, 1, len(rows)).round(1), np.nan)
    rows["impression"] = np.arange(len(rows)) * DAYS + day
    if day == _LOST_ROWS.day:
        return rows[~some(0.7)]
    if day == _REPEATS.day:
        return pd.concat([rows, rows[some(0.05)]]).sort_index(kind="stable")
    return rows


def two_weeks(scratch: Path, rows: int, seed: int, has_faults: bool) -> Store:
    """Of about so many rows. The files are written once."""
    folder = scratch / f"timed-weeks-{'faulty' if has_faults else 'sound'}-{rows}-{seed}"
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{date_of(day)}.csv" for day in range(DAYS)]
    for day, file in enumerate(files):
        if file.exists():
            continue
        table = _sound_day(day, max(rows / DAYS, _FEWEST_ROWS_A_DAY), seed)
        if has_faults:
            table = _with_faults(table, day, seed)
        with replacing(file) as draft:
            options = pyarrow.csv.WriteOptions(quoting_style="none")
            pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), draft, options)
    features = pd.read_csv(files[0], nrows=0).columns.drop(["time", "click"])
    dense = [name for name in features if name in _DENSE]
    sparse = [name for name in features if name not in _DENSE]
    roles: dict[str, Any] = {"label": "click", "time": "time", "dense": dense, "sparse": sparse}
    return prepare(files, folder / "store", **roles, quiet=True, sync=False)
