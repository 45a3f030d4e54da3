"""With this folder on its paths, a process gets stand-ins for CuPy and the CUDA tools: `gpu_check.py --rehearse`."""

import sys

from hashmap import cupy_on_host

sys.modules["cupy"] = cupy_on_host
