"""A log as files, from a path to columns of numbers and tokens. Read the modules in this order:

- `files`: which files a user means, and their bytes.
- `streams`: a frame or a query as one such file.
- `layout`: how one file is written, which all the rest follows.
- `detect`: makes it from the first lines, with `dialect` (how they are written), `known_logs` (Criteo and Avazu) and
  `roles` (the columns that the user names). `alike` spares it for files that are written as an earlier one is.
- `plain`: what a line means. `parser` does the same quickly with the loops in `scan`, and `parquet` for Parquet.
- `description`: what the whole log's columns mean. `events` applies it, with `labels`, `times` and `lists`.
- `tokens`: the table that numbers a column's tokens.
- `lines`, `rows` and `segments`: where lines start, any rows by number, and a log cut into equal runs.
- `synthetic` and `synthetic_ads`: made-up logs.
"""

from ctrlab.logs.detect import detect_layout
from ctrlab.logs.layout import CRITEO, Layout
from ctrlab.logs.lines import line_index
from ctrlab.logs.segments import SEGMENT_LINES, Segment, segments, write_segments
from ctrlab.logs.synthetic import synth

__all__ = [
    "CRITEO",
    "SEGMENT_LINES",
    "Layout",
    "Segment",
    "detect_layout",
    "line_index",
    "segments",
    "synth",
    "write_segments",
]
