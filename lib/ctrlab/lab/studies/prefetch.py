"""What notebook 04 concludes from its race of loaders, and the words for it. `prefetch_figures` draws it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from ctrlab.lab import plots
from ctrlab.lab.loading import RECIPE_BATCH, Loaders
from ctrlab.lab.measure import Choice, Comparison
from ctrlab.lab.studies.supply import keeps_up, ratio_columns, speedup
from ctrlab.recipes.iterable import ROWS_AT_ONCE
from ctrlab.util.checks import whole_number
from ctrlab.util.threads import thread_count

MAP_STYLE = "recipe: map-style"
MENDED = "recipe: reservoir, mended"
AS_WRITTEN = "recipe: reservoir, as written"
OUR_MAP_STYLE = "ctrlab: map-style"
OUR_RESERVOIR = "ctrlab: reservoir"
ON_TEXT = "ctrlab: Batches on text"
ON_STORE = "ctrlab: Batches on a store"
NUMPY = "numpy: take"
USUAL_DEPTH = 2  # torch's default prefetch_factor
_IN_WORDS = {
    MAP_STYLE: "the map-style recipe",
    MENDED: "the mended reservoir",
    OUR_MAP_STYLE: "a loader with simulated stalls",  # only the experiment on stalls varies its settings
}


class Setting(NamedTuple):
    """One entrant of the race."""

    loader: str
    workers: int = 0
    prefetch_factor: int = 0  # without workers there is no queue
    batch: int = RECIPE_BATCH

    @property
    def label(self) -> str:
        workers = f", {_workers(self.workers)}" if self.workers else ""
        depth = f", prefetch_factor {self.prefetch_factor}" if self.prefetch_factor not in (0, USUAL_DEPTH) else ""
        return self.loader + workers + depth


def workers_for_depths(num_workers: Iterable[int]) -> int:
    """Depths are compared at one number of workers: the most that have a core each."""
    counts = [count for count in num_workers if count] or [2]
    return max((count for count in counts if count <= thread_count()), default=min(counts))


def sweep(loader: str, num_workers: Sequence[int], prefetch_factors: Sequence[int]) -> list[Setting]:
    """One knob at a time, from torch's defaults: the workers at the usual depth, and then the depths."""
    counts = [whole_number("each of num_workers", count, 0) for count in num_workers]
    depths = [whole_number("each of prefetch_factors", depth, 1) for depth in prefetch_factors]
    settings = {Setting(loader)}
    settings |= {Setting(loader, count, USUAL_DEPTH) for count in counts if count}
    settings |= {Setting(loader, workers_for_depths(counts), depth) for depth in [USUAL_DEPTH, *depths]}
    return sorted(settings)


def steady_part(setting: Setting, loaders: Loaders) -> dict[str, Any]:
    """What `steady_rate` must know of a loader, so that it counts no row that was made outside its window."""
    if setting.loader == OUR_RESERVOIR:
        return {"cycle": ROWS_AT_ONCE // setting.batch}
    if setting.loader in (MENDED, AS_WRITTEN):
        return {"steady_rows": loaders.inputs.rows - max(1, setting.workers) * loaders.buffer_size}
    return {}


def _settings_of(race: Comparison, loader: str) -> list[Setting]:
    return sorted(setting for setting in race.runs if setting.loader == loader and setting.batch == RECIPE_BATCH)


def by_workers(race: Comparison, loader: str) -> list[Setting]:
    return [setting for setting in _settings_of(race, loader) if setting.prefetch_factor in (0, USUAL_DEPTH)]


def by_depth(race: Comparison, loader: str) -> list[Setting]:
    settings = [setting for setting in _settings_of(race, loader) if setting.workers]
    varied = next((setting for setting in settings if setting.prefetch_factor != USUAL_DEPTH), settings[0])
    return [setting for setting in settings if setting.workers == varied.workers]


def fastest(race: Comparison, loader: str) -> Setting:
    """A peer is met at its best."""
    return race.best(_settings_of(race, loader))


def choose_workers(race: Comparison, loader: str) -> Choice:
    return race.choose(Setting(loader), by_workers(race, loader))


def choose_depth(race: Comparison, loader: str) -> Choice:
    settings = by_depth(race, loader)
    deeper = [setting for setting in settings if setting.prefetch_factor > USUAL_DEPTH]
    return race.choose(settings[0]._replace(prefetch_factor=USUAL_DEPTH), deeper)


def faster_recipe(race: Comparison) -> str:
    map_style = fastest(race, MAP_STYLE)
    reservoir = fastest(race, MENDED)
    if not race.choose(map_style, [reservoir]).is_default:
        return "reservoir"
    return "cannot tell" if race.choose(reservoir, [map_style]).is_default else "map-style"


def grid(race: Comparison) -> pd.DataFrame:
    """Every setting of the two recipes."""
    table = race.table().drop(columns="batch")
    return table[table.loader.isin([MAP_STYLE, MENDED, AS_WRITTEN])]


def _rates(race: Comparison, settings: Sequence[Setting], baseline: Setting | None = None) -> pd.DataFrame:
    table = race.table(baseline).iloc[[list(race.runs).index(setting) for setting in settings]]
    table = table.drop(columns=list(Setting._fields)).reset_index(drop=True)
    table.insert(0, "method", [setting.label for setting in settings])
    return table


def side_by_side(race: Comparison) -> pd.DataFrame:
    """Each loader at its fastest setting, slowest first, against the mended reservoir."""
    loaders = dict.fromkeys(setting.loader for setting in race.runs)
    return _rates(race, [fastest(race, loader) for loader in loaders], fastest(race, MENDED)).sort_values("rate")


def speedups(race: Comparison) -> pd.DataFrame:
    """Each loader beside the peer that does the same work."""
    pairs = [
        (Setting(ON_TEXT), fastest(race, MENDED)),
        (Setting(ON_TEXT), Setting(AS_WRITTEN)),
        (Setting(OUR_RESERVOIR), fastest(race, MENDED)),
        (Setting(OUR_MAP_STYLE), fastest(race, MAP_STYLE)),
    ]
    pairs += [(peer._replace(loader=ON_STORE), peer) for peer in race.runs if peer.loader == NUMPY]
    rows = [
        {"loader": ours.label, "peer": peer.label, "batch": ours.batch} | speedup(race, ours, peer)
        for ours, peer in pairs
    ]
    return pd.DataFrame(rows)


def waiting(race: Comparison, demand: float) -> pd.DataFrame:
    """The least share of its time, in percent, that a model which could take `demand` rows a second would wait."""
    rates = _rates(race, [fastest(race, loader) for loader in (MAP_STYLE, MENDED, ON_TEXT, ON_STORE)])
    percent = (100 * (1 - rates[["rate", "low", "high"]] / demand)).clip(lower=0)
    return pd.DataFrame({"method": rates.method, "waiting": percent.rate, "low": percent.high, "high": percent.low})


def _workers(count: int) -> str:
    return "1 worker" if count == 1 else f"{count} workers"


def _cannot_tell(race: Comparison) -> str:
    """On a busy machine even a narrow interval is not trusted."""
    return "but on a busy machine that cannot tell" if race.busy else "which cannot tell"


def workers_finding(race: Comparison, loader: str) -> str:
    choice = choose_workers(race, loader)
    found = f"With {_workers(choice.challenger.workers)}, {_IN_WORDS[loader]} runs at {choice.gain} its rate with none"
    if choice.verdict == "better":
        return f"{found}, so use {_workers(choice.pick.workers)}."
    if choice.verdict == "no gain":
        return f"{found}, so workers do not help here."
    return f"{found}, {_cannot_tell(race)} whether workers help, so keep the default of none."


def depth_finding(race: Comparison, loader: str) -> str:
    choice = choose_depth(race, loader)
    depth = choice.challenger.prefetch_factor
    if depth == USUAL_DEPTH:
        return f"No `prefetch_factor` above {USUAL_DEPTH} was tried on {_IN_WORDS[loader]}."
    found = f"At `prefetch_factor` {depth}, {_IN_WORDS[loader]} runs at {choice.gain} its rate at {USUAL_DEPTH}"
    if choice.verdict == "better":
        condition = " if your source stalls" if loader == OUR_MAP_STYLE else ""
        return f"{found}, so raise it to {choice.pick.prefetch_factor}{condition}."
    if choice.verdict == "no gain":
        return f"{found}, so a deeper queue does not help: keep {USUAL_DEPTH}."
    return f"{found}, {_cannot_tell(race)} whether a deeper queue helps, so keep {USUAL_DEPTH}."


def recipes_finding(race: Comparison) -> str:
    ratio = race.ratio(fastest(race, MAP_STYLE), fastest(race, MENDED))
    found = f"Each at its best, the map-style recipe runs at {ratio} the rate of the mended reservoir"
    endings = {
        "map-style": "so it is the faster, and it also shuffles the whole log",
        "reservoir": "so the reservoir is the faster, though it shuffles only nearby rows",
        "cannot tell": f"{_cannot_tell(race)} the faster, so prefer the map-style one for its full shuffle",
    }
    return f"{found}, {endings[faster_recipe(race)]}."


def mending_finding(race: Comparison) -> str:
    ratio = race.ratio(Setting(MENDED), Setting(AS_WRITTEN))
    return f"Without workers, the mended reservoir runs at {ratio} the rate of the one as written."


def recipe_findings(race: Comparison) -> list[str]:
    knobs = [f"{workers_finding(race, loader)} {depth_finding(race, loader)}" for loader in (MAP_STYLE, MENDED)]
    return [*knobs, mending_finding(race), recipes_finding(race)]


@dataclass(frozen=True)
class Advice:
    """All that the notebook advises. `demand` is the rows a second that the user's model could take."""

    race: Comparison
    stalls: Comparison
    demand: float

    @property
    def _change_of_loader(self) -> Choice:
        return self.race.choose(fastest(self.race, MENDED), [Setting(ON_TEXT)])

    @property
    def _plain_keeps_up(self) -> str:
        best = self.race.best([fastest(self.race, MAP_STYLE), fastest(self.race, MENDED)])
        return keeps_up(self.race.mean(best), self.demand, self.race.busy)

    @property
    def _knobs(self) -> dict[str, tuple[Choice, str]]:
        """Each choice, and the field of `Setting` that it is about."""
        return {
            "workers": (choose_workers(self.race, MAP_STYLE), "workers"),
            "prefetch_factor": (choose_depth(self.race, MAP_STYLE), "prefetch_factor"),
            "reservoir_workers": (choose_workers(self.race, MENDED), "workers"),
            "reservoir_prefetch_factor": (choose_depth(self.race, MENDED), "prefetch_factor"),
            "stalling_prefetch_factor": (choose_depth(self.stalls, OUR_MAP_STYLE), "prefetch_factor"),
        }

    def tuning(self) -> pd.DataFrame:
        """The ratios that the sentences on the recipes quote."""
        rows = [
            {"change": name, "to": getattr(choice.challenger, field)} | ratio_columns(choice.gain)
            for name, (choice, field) in self._knobs.items()
        ]
        mending = self.race.ratio(Setting(MENDED), Setting(AS_WRITTEN))
        map_style = self.race.ratio(fastest(self.race, MAP_STYLE), fastest(self.race, MENDED))
        rows.append({"change": "mending"} | ratio_columns(mending))
        rows.append({"change": "reservoir_to_map_style"} | ratio_columns(map_style))
        return pd.DataFrame(rows)

    def values(self) -> dict[str, Any]:
        """Two runs are opposed if a verdict is "better" in one and "no gain" in the other, or "yes" and "no", or if
        they name different recipes as the faster. "cannot tell" opposes nothing.
        """
        values: dict[str, Any] = {}
        for name, (choice, field) in self._knobs.items():
            values[f"advice_{name}"] = getattr(choice.pick, field)
            values[f"verdict_{name}"] = choice.verdict
        return values | {
            "verdict_faster_recipe": faster_recipe(self.race),
            "verdict_batches": self._change_of_loader.verdict,
            "verdict_plain_keeps_up": self._plain_keeps_up,
        }

    def decision(self, data: str) -> str:
        change = self._change_of_loader
        endings = {
            "better": "so change the loader before tuning it",
            "no gain": "so it is no reason to change the loader",
            "cannot tell": f"{_cannot_tell(self.race)} whether to change the loader",
        }
        if change.verdict == "better" and self._plain_keeps_up == "yes":
            endings["better"] = "but at your step time plain Python keeps up, so you need not change"
        rate = plots.short(self.race.mean(Setting(ON_TEXT)).value)
        sentences = [
            f"On {data}, `ctrlab.Batches` reads raw text at {change.gain} the rate of the usual reservoir shuffle in "
            f"Python with its waste mended, {endings[change.verdict]}.",
            f"That is {rate} rows a second.",
            workers_finding(self.race, MAP_STYLE),
            depth_finding(self.race, MAP_STYLE),
            depth_finding(self.stalls, OUR_MAP_STYLE),
            recipes_finding(self.race),
        ]
        return " ".join(sentences)
