"""Python imports this in each process that a test starts: conftest.py puts the folder on PYTHONPATH.

A quarter of the time that a process takes to import torch and end goes on searching its modules for garbage.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
