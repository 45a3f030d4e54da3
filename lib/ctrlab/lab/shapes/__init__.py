"""The benchmark of `prepare` on every shape that logs come in. scripts/benchmark.py is its command.

Results are a table with a row for each shape and quantity: `value`, between `low` and `high` where it has an interval.
"""

from ctrlab.lab.shapes.measuring import Benchmark, measure_shapes
from ctrlab.lab.shapes.showing import draw, markdown, note

__all__ = ["Benchmark", "draw", "markdown", "measure_shapes", "note"]
