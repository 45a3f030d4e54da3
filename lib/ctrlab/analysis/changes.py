"""Finding where a figure, measured once a period, jumps.

A jump is a difference between the periods on the two sides of an edge. It has to clear three bars at once:

- chance: the figure's sampling error, times a margin that grows with the number of tests;
- wobble: how much more than chance the figure moves at its other edges. That allows for rows that are not independent,
  for trends and for slow cycles. With few edges it is poorly known, and gets a wider margin;
- size: the least jump that is worth a reader's time.

A cycle that has come round often enough is taken out first: `known_cycle` is for one whose length is known.
Where periods are too small to show a jump alone, several on each side of an edge are pooled.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]

_FALSE_ALARMS = 0.002  # in a log, for each kind of figure
_LEAST_ERRORS = 3.5  # between a share over a whole episode and over its usual periods
_LEAST_WOBBLES = 6  # a smooth curve's steepest edge is never this many times its others
_USUAL_CYCLES = (7, 24)  # periods: a week of days, and a day of hours
_FEWEST_CYCLES = 4  # to learn a cycle of any length
_FEWEST_KNOWN_CYCLES = 3  # so that a median can outvote a fault
_LONGEST_CYCLE = 200
_LEVEL_PERIODS = 6  # that show the level before a jump


@dataclass(frozen=True)
class Episode:
    """The periods from `start` up to `stop` are unlike the `usual` ones."""

    start: int
    stop: int
    usual: Indices
    is_higher: bool

    @property
    def during(self) -> slice:
        return slice(self.start, self.stop)


@dataclass(frozen=True)
class _Jump:
    size: float
    width: int  # the periods that were pooled on each side


def steadied(count: NDArray[np.number], total: NDArray[np.number]) -> tuple[Floats, Floats]:
    """Shares as angles, with their variances. An angle's sampling error is the same for any share, even 0."""
    rows: Floats = np.where(total > 0, total, np.nan)
    return 2 * np.arcsin(np.sqrt(np.minimum(count / rows, 1))), 1 / rows


def pooled(counts: NDArray[np.number], totals: NDArray[np.number], episode: Episode) -> tuple[float, float]:
    """A share during the episode, and in its usual periods."""
    during = counts[episode.during].sum() / totals[episode.during].sum()
    return during, counts[episode.usual].sum() / totals[episode.usual].sum()


def exceeds_chance(counts: NDArray[np.number], totals: NDArray[np.number], episode: Episode) -> bool:
    """Whether a share differs over the whole episode. Its edge alone may owe its jump to one small period with none."""
    sides = (episode.during, episode.usual)
    sums = np.array([counts[side].sum() for side in sides])
    rows = np.array([totals[side].sum() for side in sides])
    (during, usual), variances = steadied(sums, rows)
    return bool((during - usual) ** 2 > _LEAST_ERRORS**2 * variances.sum())


def against(episode: Episode, usual: str) -> str:
    return f"against {usual} {'before' if episode.usual[0] < episode.start else 'afterwards'}"


def apart_from(known: list[Episode], others: list[Episode]) -> list[Episode]:
    """Those others that touch no known one, and so have a cause of their own."""
    return [other for other in others if all(other.stop < one.start or one.stop < other.start for one in known)]


def runs_of(flags: Flags) -> list[list[int]]:
    """The start and stop of each run of true values."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()


def known_cycle(values: Floats, variances: Floats, lengths: Sequence[int]) -> Floats:
    """What cycles of these lengths add to each value, where they exceed chance. NaN is passed over."""
    added = np.zeros(len(values))
    for length in lengths:
        rounds = np.isfinite(values).sum() / length
        if len(values) < _FEWEST_KNOWN_CYCLES * length - 1 or not rounds:
            continue
        rest = np.append(values - added, np.full(-len(values) % length, np.nan))
        table = np.ma.masked_invalid(rest.reshape(-1, length))
        cycle = np.zeros(length)
        for _ in range(3):  # median polish: each round has its level, and each phase its part of the cycle
            levels = np.ma.median(table - cycle, axis=1)
            cycle = np.ma.median(table - levels[:, None], axis=0).filled(0)
        cycle[table.count(axis=0) < 2] = 0  # a value would explain itself
        if cycle.var() > 3 * np.nanmedian(variances) / rounds:
            added += np.resize(cycle - cycle.mean(), len(values))
    return added


def episodes(
    values: Floats, variances: Floats, least: float, tests: int = 1, faults_rise: bool = False
) -> list[Episode]:
    """A period whose value is NaN is passed over. `tests` is how many figures of this kind the log has.

    A jump near the start may be the end of a fault. It is taken so after one period, or if it falls and `faults_rise`.
    """
    periods = np.flatnonzero(np.isfinite(values) & np.isfinite(variances))
    if len(periods) < 2 or np.ptp(values[periods]) < least:
        return []
    variances = np.maximum(variances[periods], 1e-12)
    values = _without_cycle(values[periods], periods)
    margin = -NormalDist().inv_cdf(_FALSE_ALARMS / (2 * tests * len(periods)))
    jumps = _jumps(values, variances, periods, least, margin)

    found: list[Episode] = []
    is_usual = np.ones(len(values), bool)
    for start, stop, is_higher in _stretches(values, variances, jumps, faults_rise):
        is_usual[start:stop] = False
        before = np.flatnonzero(is_usual[:start])
        enough = max(_LEVEL_PERIODS, stop - start)
        usual = before[-enough:] if len(before) else np.arange(stop, len(values))[:enough]
        found.append(Episode(int(periods[start]), int(periods[stop - 1]) + 1, periods[usual], is_higher))
    return found


def _without_cycle(values: Floats, periods: Indices) -> Floats:
    """A cycle is learnt from the steps between periods, since a lasting jump disturbs only one of those."""
    steps = np.diff(values)
    lengths = range(2, min(len(steps) // _FEWEST_CYCLES, _LONGEST_CYCLE) + 1)
    if not lengths:
        return values
    misfits = np.array([_high(steps[length:] - steps[:-length]) for length in lengths])
    if misfits.min() >= 0.7 * _high(steps):  # without a cycle, each is 1.4 times that
        return values
    length = lengths[np.argmax(misfits <= 1.25 * misfits.min())]  # its multiples fit as well
    phases = periods[1:] % length
    cycle = np.zeros(length)
    for phase in np.unique(phases):
        cycle[phase] = np.median(steps[phases == phase])
    return values - np.cumsum(cycle - cycle.mean())[periods % length]


def _high(steps: Floats) -> float:
    """A size that a few jumps do not reach, though a weekend's two in seven do."""
    place = len(steps) * 4 // 5
    return float(np.partition(np.abs(steps), place)[place])


def _comes_round(edge: int, sizes: Floats, periods: Indices, width: int) -> bool:
    """Whether much the same step is taken a week or a day away, unless that is so near as to be pooled with it."""
    distances = np.abs(periods[1:] - periods[edge + 1])
    ratios = sizes[np.isin(distances, _USUAL_CYCLES) & (distances >= width)] / sizes[edge]
    return bool(((ratios > 0.7) & (ratios < 1.4)).any())


def _jumps(values: Floats, variances: Floats, periods: Indices, least: float, margin: float) -> dict[int, _Jump]:
    """By the place of the first value after each."""
    found: dict[int, _Jump] = {}
    walls: set[int] = set()  # with the steps of a cycle
    width = 1
    while True:
        sizes, errors, is_whole = _differences(values, variances, width, sorted(walls))
        for edge in _outliers(sizes, errors, is_whole, width, least, margin):
            if width > 1 and not _is_abrupt(values, variances, edge + 1, width):
                continue
            walls.add(edge + 1)
            if not _comes_round(edge, sizes, periods, width):
                found[edge + 1] = _Jump(sizes[edge], width)
        is_sharp_enough = margin * np.median(errors) < least / 2
        width *= 2
        if is_sharp_enough or 3 * width > len(values):
            return dict(sorted(found.items()))


def _is_abrupt(values: Floats, variances: Floats, edge: int, width: int) -> bool:
    """Whether a step fits the values around an edge clearly better than a slope, as pooling makes the two alike."""
    places = np.arange(max(edge - 2 * width, 0), min(edge + 2 * width, len(values)))
    weights = 1 / variances[places]

    def explained(shape: NDArray[np.number]) -> float:
        centred = shape - np.average(shape, weights=weights)
        return (weights * centred * values[places]).sum() ** 2 / (weights * centred**2).sum()

    return explained(np.sign(places - edge + 0.5)) > explained(places) + 6


def _differences(values: Floats, variances: Floats, width: int, jumps: list[int]) -> tuple[Floats, Floats, Flags]:
    """At each edge, the mean of `width` values after it less that of those before, and its sampling error.

    The flags mark the edges that have so many values on each side, short of the ends and of the known `jumps`.
    """
    edges = np.arange(1, len(values))
    if width == 1:
        return np.diff(values), np.sqrt(variances[1:] + variances[:-1]), np.ones(len(edges), bool)
    walls = np.array([0, *jumps, len(values)])
    starts = np.maximum(edges - width, walls[np.searchsorted(walls, edges, side="left") - 1])
    stops = np.minimum(edges + width, walls[np.searchsorted(walls, edges, side="left")].clip(edges + 1))
    weights = np.cumsum([0, *1 / variances])
    sums = np.cumsum([0, *values / variances])
    before = weights[edges] - weights[starts]
    after = weights[stops] - weights[edges]
    sizes = (sums[stops] - sums[edges]) / after - (sums[edges] - sums[starts]) / before
    return sizes, np.sqrt(1 / before + 1 / after), stops - starts == 2 * width


def _outliers(sizes: Floats, errors: Floats, is_whole: Flags, width: int, least: float, margin: float) -> list[int]:
    """Jumps could hide each other in the wobble, so the likeliest are set aside before it is measured."""
    is_other = is_whole.copy()
    is_large = (np.abs(sizes) >= least) & (np.abs(sizes) >= margin * errors)
    strength = np.abs(sizes) if width == 1 else np.abs(sizes) / errors
    suspects: list[int] = []
    accepted = 0
    while (is_large & is_other).any() and len(suspects) < 8 + len(sizes) // 25:
        edge = int(np.argmax(strength * (is_large & is_other)))
        suspects.append(edge)
        is_other[max(edge - width + 1, 0) : edge + width] = False
        if len(sizes) <= 3:  # too few to show their wobble
            allowance = 2.5 * least
        elif is_other.sum() < max(2, is_whole.sum() / 4):
            break
        else:
            allowance = _allowance(sizes[is_other], errors[is_other], width, least, margin)
        if abs(sizes[edge]) >= math.hypot(margin * errors[edge], allowance):
            accepted = len(suspects)
    return suspects[:accepted]


def _allowance(sizes: Floats, errors: Floats, width: int, least: float, margin: float) -> float:
    """How large a difference the wobble of these others can explain."""
    freedom = max(len(sizes) / width, 1)
    excess = np.sort(sizes**2 - errors**2)
    wobble = excess.mean()
    if len(excess) >= 4:  # one lesser step, such as a weekend's, shall not hide a fault
        wobble = min(wobble, 2 * max(excess[:-1].mean(), 0))
    student = math.sqrt(freedom * math.expm1(min(margin**2 / (freedom - 0.5), 50)))  # Wallace's bound on that margin
    wobbles = min(max(student, _LEAST_WOBBLES), max(10, 40 / freedom))
    largest = math.sqrt(max(excess[-1], 0))
    allowance = min(wobbles * math.sqrt(max(wobble, 0)), max(5, 15 / freedom) * largest)
    # However poorly the others show the wobble, it does not explain a jump that is both far above them and large.
    large = 2 * least if largest < least else 5 * least
    allowance = min(allowance, max(3 * largest, large))
    return max(allowance, 2 * math.sqrt(max(excess[-1] - 9 * errors.max() ** 2, 0)))


def _stretches(
    values: Floats, variances: Floats, jumps: dict[int, _Jump], faults_rise: bool
) -> list[tuple[int, int, bool]]:
    """Start, stop and whether it is higher. The jump back, and a jump across two edges, have the same cause."""
    stretches: list[tuple[int, int, bool]] = []
    for edge, jump in jumps.items():
        size = jump.size
        if stretches:
            _, stop, was_higher = stretches[-1]
            if edge < stop or (edge <= stop + 1 and (size > 0) != was_higher):
                continue
        if edge + 1 in jumps and jumps[edge + 1].size * size > 0:
            size += jumps[edge + 1].size
        is_higher = bool(size > 0)
        # How far each later value lies beyond the middle of the jump, in the jump's direction.
        beyond = (values - np.median(values[max(edge - 3 * jump.width, 0) : edge])) / size - 0.5
        if jump.width == 1 and not -0.75 <= beyond[edge - 1] <= -0.25:
            beyond = (values - values[edge - 1]) / size - 0.5
        returns = [later for later in jumps if later > edge and jumps[later].size * size < 0 and beyond[later] < 0]
        end = min(returns, default=len(values))
        stop = edge + 1 + int(np.argmax(np.cumsum(beyond[edge:end] / variances[edge:end])))
        is_the_rule = not stretches and stop - edge > max(len(values) / 2, 2)
        if is_the_rule and (edge == 1 or (faults_rise and not is_higher)):
            stretches.append((0, edge, not is_higher))
        else:
            stretches.append((edge - _began_earlier(values, variances, edge, size), stop, is_higher))
    return stretches


def _began_earlier(values: Floats, variances: Floats, edge: int, size: float) -> bool:
    """Whether the last period before the jump already had a part of it."""
    if edge < 3:
        return False
    steps = np.diff(values[max(edge - 1 - _LEVEL_PERIODS, 0) : edge]) * np.sign(size)
    error = math.sqrt(variances[edge - 1] + variances[edge - 2])
    return bool(steps[-1] > max(4 * error, 4 * np.abs(steps[:-1]).max(), abs(size) / 20))
