"""The steps of gpu_check.py that are not tests. Each is a process of its own, which can crash or be stopped."""

import json
import sys
from pathlib import Path

import ctrlab
from ctrlab.util.files import write_json


def describe_card() -> None:
    """This needs CuPy alone, so a machine with no card hears of that before anything else."""
    import cupy

    runtime = cupy.cuda.runtime
    card = {
        "card": runtime.getDeviceProperties(0)["name"].decode(),
        "stand_in": hasattr(cupy, "IS_STAND_IN"),
        "architecture": cupy.cuda.Device().compute_capability,
        "driver": runtime.driverGetVersion(),
        "cupy": cupy.__version__,
    }
    print(json.dumps(card))


def build(architecture: str) -> None:
    from ctrlab.baselines import cuco

    try:
        libraries = cuco.build(architecture)
    except cuco.CucoError as error:
        sys.exit(f"cuCollections: {error}")
    print(f"{len(libraries)} configurations of cuCollections")


def race(architecture: str, slots: str, repeats: str, results: str) -> None:
    """Writes the results anew as each race ends."""
    import torch  # noqa: F401  (the races pass tensors too if it is loaded)

    from ctrlab.baselines import cuco, gpu_races
    from ctrlab.baselines.hashmaps import Bench
    from ctrlab.hashmap import cuda

    gpu = Bench("cuda")
    size = min(int(slots), gpu.release() // gpu_races.BYTES_PER_SLOT)
    cuda.BULK_KEYS = min(cuda.BULK_KEYS, size // 4)  # a small race takes the roads of a full one
    libraries = cuco.built(architecture)
    runs = []
    failures = []
    for outcome in gpu_races.Races(gpu, libraries, size, int(repeats)):
        runs += outcome.runs
        failures += outcome.failures
        write_json(Path(results), {"slots": size, "runs": runs})
        print(f"{len(runs)} timings so far", *outcome.failures, sep="\n")
    if failures:
        sys.exit(f"{len(failures)} failures, first {failures[0]}")
    print(f"{size:,} slots, beside {len(libraries)} of {len(cuco.CONFIGURATIONS)} configurations of cuCollections")


def print_ratios(record: str) -> None:
    from ctrlab.baselines import gpu_races

    table = gpu_races.medians(json.loads(Path(record).read_bytes())["runs"])
    for heading, rows in (
        ("Times as fast as the best of cuCollections", gpu_races.ratios(table)),
        ("Other forms of our kernels, times as fast as those that ship", gpu_races.forms(table)),
    ):
        if len(rows):
            print(f"\n{heading}:\n{rows.to_string(index=False, float_format='%.2f')}")


if __name__ == "__main__":
    try:
        globals()[sys.argv[1]](*sys.argv[2:])
    except ctrlab.Error as error:
        sys.exit(str(error))
