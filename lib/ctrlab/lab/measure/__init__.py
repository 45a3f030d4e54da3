"""Measuring, for every notebook. A speed is a ratio to a baseline that ran in turn with it, and has an interval.

result = measure.compare({"plain": plain, "fast": fast}, repeats=5, seconds=3)
result.ratio("fast", "plain")    # 2.4× (2.1 to 2.7)
result.choose(default="plain")   # "fast" only if the interval supports it
"""

from ctrlab.lab.measure.comparison import Choice, Comparison
from ctrlab.lab.measure.intervals import Estimate, Ratio, mean_of, ratio_of
from ctrlab.lab.measure.load import was_busy, watching
from ctrlab.lab.measure.machine import (
    allow_any_number_of_workers,
    any_number_of_workers,
    describe_hardware,
    forget_file,
    hardware,
    read_through,
    versions,
)
from ctrlab.lab.measure.memory import PeakMemory, peak_memory_alone, private_bytes
from ctrlab.lab.measure.turns import Measurement, compare, in_turns, race, seconds, summarise

__all__ = [
    "Choice",
    "Comparison",
    "Estimate",
    "Measurement",
    "PeakMemory",
    "Ratio",
    "allow_any_number_of_workers",
    "any_number_of_workers",
    "compare",
    "describe_hardware",
    "forget_file",
    "hardware",
    "in_turns",
    "mean_of",
    "peak_memory_alone",
    "private_bytes",
    "race",
    "ratio_of",
    "read_through",
    "seconds",
    "summarise",
    "versions",
    "was_busy",
    "watching",
]
