"""Shows the races of the GPU maps on a notebook's page: those just run, or those that `make gpu-check` recorded.

Whatever comes from a record says so in its title, its sentence and its name, and names the card. A rehearsal's record,
made on the stand-in for CuPy, is drawn too, so that drawing is rehearsed. It is never quoted as a result.
"""

import json
import math
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from IPython.display import Image, display

from ctrlab.baselines import cuco, gpu_races
from ctrlab.baselines.hashmaps import Bench
from ctrlab.errors import DataError
from ctrlab.lab import plots
from ctrlab.lab.measure import Comparison, Ratio
from ctrlab.lab.page import Page

RECORD = "06_gpu_check.json"
FORMAT = 1
_BEST = "cuCollections at its best"
_DATA = "synthetic uniform keys"

Case = tuple[Any, ...]  # the values of gpu_races.CASE


class Source(NamedTuple):
    """Where timings come from."""

    where: str  # begins each title
    hardware: str | None = None  # this machine's, if None
    prefix: str = ""  # of the names of figures and tables


_REHEARSAL = Source("In a rehearsal with NO GPU", "a stand-in for a GPU, so the times mean nothing")


def measured_on(gpu: Bench) -> Source:
    return _REHEARSAL if hasattr(gpu.xp, "IS_STAND_IN") else Source("On this GPU")


class _Races:
    """The runs of each case, as a `Comparison` of rates. Methods took turns, so their runs pair up in order."""

    def __init__(self, runs: list[gpu_races.Run]) -> None:
        rates: dict[Case, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._keys = {}
        for run in runs:
            rates[_case(run)][run["method"]].append(1e3 * run["keys"] / run["ms"])
            self._keys[_case(run)] = run["keys"]
        self._cases = {case: Comparison.of(methods) for case, methods in rates.items()}

    def table(self) -> pd.DataFrame:
        """As `gpu_races.medians` gives, but of means between the ends of their intervals."""
        tables = [
            race.table().assign(**dict(zip(gpu_races.CASE, case, strict=True)), keys=self._keys[case])
            for case, race in self._cases.items()
        ]
        table = pd.concat(tables, ignore_index=True)
        table["ms"] = 1e3 * table["keys"] / table["rate"]
        return table[[*gpu_races.CASE, "method", "keys", "ms", "rate", "low", "high", "repeats"]]

    def ratio(self, case: Case, method: str, baseline: str) -> Ratio:
        return self._cases[case].ratio(method, baseline)

    def against_the_best(self) -> pd.DataFrame:
        ratios = gpu_races.ratios(self.table())
        found = [self.ratio(_case(row), row["ours"], row["method"]) for row in ratios.to_dict("records")]
        return ratios.assign(
            ratio_low=[ratio.low if ratio.is_bounded else math.nan for ratio in found],
            ratio_high=[ratio.high if ratio.is_bounded else math.nan for ratio in found],
        )

    def forms(self) -> pd.DataFrame:
        """A column for each other form of the kernels, with its ratio to the shipped one as text."""
        rows = []
        for case, race in self._cases.items():
            forms = [form for form in gpu_races.FORMS if form in race.runs and gpu_races.WARM in race.runs]
            if forms:
                ratios = {form: str(race.ratio(form, gpu_races.WARM)) for form in forms}
                rows.append(dict(zip(gpu_races.CASE, case, strict=True)) | ratios)
        return pd.DataFrame(rows)


def _case(row: gpu_races.Run) -> Case:
    return tuple(row[key] for key in gpu_races.CASE)


def show_races(page: Page, runs: list[gpu_races.Run], slots: int, source: Source) -> str:
    """Returns a sentence about the result, or nothing if the first race had not ended."""
    if not runs:
        return ""
    races = _Races(runs)
    table = races.table()
    page.table(f"{source.prefix}gpu_races", table, show=False)
    main_case = table[(table.type == "int64") & (table.load == 0.8)]
    finishers = set(main_case.method[main_case.operation == "find"])
    if gpu_races.OURS not in finishers or finishers.isdisjoint([gpu_races.SORTING, *cuco.CONFIGURATIONS]):
        return ""
    repeats = table.repeats.max()
    spread = f"Means of {repeats} runs in turn, with 95% intervals" if repeats > 1 else "One run of each"
    note = f"{slots:,} slots. {spread}, by the wall clock."
    if configurations := set(table.method) & cuco.CONFIGURATIONS.keys():
        note += f" cuCollections ran in {len(configurations)} of {len(cuco.CONFIGURATIONS)} configurations."
    sentence = _show_peers(page, races, main_case, source, note)
    ratios = races.against_the_best()
    if len(ratios):
        _show_ratios(page, ratios, source, note)
    forms = races.forms()
    if len(forms):
        page.say(f"{source.where}, other forms of our kernels. Above 1, a form is faster than the one that ships.")
        page.table(f"{source.prefix}gpu_forms", forms)
    return sentence


def _show_peers(page: Page, races: _Races, table: pd.DataFrame, source: Source, note: str) -> str:
    best = gpu_races.best_of_cuco(table)
    shown = pd.concat([table, best.assign(method=_BEST)]).set_index(["operation", "method"])
    peer = _BEST if len(best) else gpu_races.SORTING
    inserts, finds = (shown.rate[operation, gpu_races.OURS] for operation in ("insert", "find"))
    rivals = dict(zip(best.operation, best.method, strict=True))
    insert_gain, find_gain = (
        races.ratio(("int64", 0.8, operation), gpu_races.OURS, rivals.get(operation, gpu_races.SORTING))
        for operation in ("insert", "find")
    )
    title = f"{source.where}, ctrlab inserts {insert_gain} and finds {find_gain} as fast as {peer}"

    methods = [gpu_races.OURS, _BEST, cuco.DEFAULT, gpu_races.SORTING]
    limits = {"insert": "random compare-and-swaps", "find": "random reads", "miss": "random reads"}
    figure, panels = plots.canvas(title, panels=3, height=3.4, sharey=True)
    for axes, (operation, limit) in zip(panels, limits.items(), strict=True):
        rows = [*((operation, method) for method in methods), ("limit", limit)]
        bars = shown.reindex(rows).reset_index(drop=True).assign(method=[*methods, "limit of random accesses"])
        plots.draw_bars(axes, bars, "rate", f"{operation}, keys a second", room=1.6)
        axes.locator_params("x", nbins=2)
    note += " The limit is one compare-and-swap for a direct insert and one read for a search."
    data = "synthetic int64 keys at a load of 0.8"
    page.figure(f"{source.prefix}gpu_peers", figure, shown.reset_index(), note, data, source.hardware)
    if copied := shown.rate.get(("limit", "pairs copied")):
        speed = f"a bare copy moves {plots.short(copied)} pairs a second"
        page.say(f"{source.where}, {speed}. A large insert moves each pair three times.")
    return (
        f"{source.where}, `StaticMap` does {plots.short(inserts)} inserts and {plots.short(finds)} finds a second at "
        f"a load of 0.8, on synthetic keys: {insert_gain} and {find_gain} the rates of {peer}."
    )


def _show_ratios(page: Page, ratios: pd.DataFrame, source: Source, note: str) -> None:
    ours = ratios[ratios.ours == gpu_races.OURS]
    wins = (ours.ratio_low > 1).sum()
    losses = (ours.ratio_high < 1).sum()
    title = (
        f"{source.where}, ctrlab is faster than the best of cuCollections in {wins} of {len(ours)} races "
        f"and slower in {losses}"
    )
    if wins + losses < len(ours):
        title += f"; {len(ours) - wins - losses} cannot be told from a tie"
    form = ratios.ours.str.removeprefix(gpu_races.OURS)
    labelled = ratios.assign(race=ratios.operation + form + ", load " + ratios.load.astype(str))
    races = labelled.sort_values("load", kind="stable").race.unique()
    figure, panels = plots.canvas(title, panels=2, height=1.9 + 0.24 * len(races), sharey=True)
    for axes, dtype in zip(panels, ("int64", "int32"), strict=True):
        bars = labelled[labelled.type == dtype].set_index("race").reindex(races).reset_index()
        gains = bars[["race"]].assign(gain=bars.ratio, low=bars.ratio_low, high=bars.ratio_high)
        plots.draw_bars(axes, gains, "gain", f"{dtype}: times as fast", by="race")
        for bar in axes.patches:
            bar.set_color(plots.BLUE)
        axes.set_xlim(0, 1.25 * max(1, ratios.ratio_high.fillna(ratios.ratio).max()))
        axes.axvline(1, color="#CCCCCC", linewidth=1.5, zorder=0)
    note += " The grey line is the fastest configuration of cuCollections in that race."
    page.figure(f"{source.prefix}gpu_ratios", figure, ratios, note, _DATA, source.hardware)


def show_record(page: Page, folder: Path) -> str:
    """Returns a sentence about the result, or nothing if the folder has none from a card."""
    if not (folder / RECORD).exists():
        return _show_notebook_record(page, folder)
    record = _read(folder / RECORD)
    if record["stand_in"]:
        source = _REHEARSAL._replace(prefix="rehearsed_")
    else:
        source = Source(f"Recorded on {record['card']}", f"{record['card']}, recorded on {record['date']}", "recorded_")
    page.say(f"{source.where}, on {record['date']}, and not measured by this notebook. The steps of the check were:")
    page.table(f"{source.prefix}gpu_steps", pd.DataFrame(record["steps"]))
    sentence = show_races(page, record["runs"], record["slots"], source)
    if record["stand_in"]:
        return ""
    sentence = sentence or f"{source.where}, the check has no race to show."
    unpassed = [f"{step['step']} ({step['outcome']})" for step in record["steps"] if step["outcome"] != "passed"]
    return f"{sentence} Not every step of that check passed: {', '.join(unpassed)}." if unpassed else sentence


def _read(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise DataError(f"{path} is damaged ({error}): delete it, or run `make gpu-check` again") from None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise DataError(f"{path} is not a GPU check of format {FORMAT}: delete it, or run `make gpu-check` again")
    return record


def _show_notebook_record(page: Page, folder: Path) -> str:
    """Version 0.1.0 recorded the notebook's own results and pictures."""
    path = folder / "06_gpu_results.json"
    if not path.exists():
        return ""
    earlier = json.loads(path.read_bytes())
    sentence = f"Recorded earlier, not measured here: {earlier['values']['hardware']}. {earlier['decision']}"
    page.say(sentence)
    for name in ("gpu_ratios", "static_uniform", "dynamic_uniform", "wide_ratios"):
        if name in earlier["tables"]:
            page.say(f"Recorded: `{name}`.")
            page.table(f"recorded_{name}", pd.DataFrame(earlier["tables"][name]))
    for picture in sorted(folder.glob("06_gpu_*.png")):
        display(Image(picture, width=760, alt=f"Recorded: {picture.stem}"))
    return sentence
