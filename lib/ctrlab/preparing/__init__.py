"""From log files to a store, in three steps whose memory follows the vocabulary and not the rows.

`matching` first finds one description for all the files. `cutting` makes parts of about equal work from them, and
`chunks` says how threads read one by rows.

1. `parse`: each part of the log is parsed once, and saved with provisional ids and its own tokens and counts.
2. `merge`: each column's tokens are gathered from all parts, and given their final ids.
3. `rewrite`: each part is renumbered into its place in the store.

The steps talk through files, so a stopped run keeps its finished parts, and a cluster can run them as they are.
Start reading at `run`, which calls them in order. `verifying` checks a store against what a run recorded.
"""

from ctrlab.preparing.run import prepare
from ctrlab.preparing.verifying import verify

__all__ = ["prepare", "verify"]
