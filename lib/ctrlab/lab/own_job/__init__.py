"""The reader's own loader and training step, timed in a process of their own.

There they have their own threads and their own GPU context, they are imported anew on each run of a cell, and neither a
crash nor a hang can take the notebook along. `process` is the notebook's side, and `worker` and `loop` are the other.
"""
