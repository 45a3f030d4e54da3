"""Modules that have moved stay importable under their released names, which users' notebooks and pickles hold."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "ctrlab.batches": "ctrlab.loading.batches",
    "ctrlab.gather": "ctrlab.store.gather",
    "ctrlab.progress": "ctrlab.util.progress",
    "ctrlab.textlog": "ctrlab.store.textlog",
    "ctrlab.tokens": "ctrlab.logs.tokens",
    "ctrlab.vocab": "ctrlab.store.vocab",
    "ctrlab.waiting": "ctrlab.loading.waiting",
    "ctrlab.widedeep.checkpoints": "ctrlab.training.checkpoints",
    "ctrlab.widedeep.metrics": "ctrlab.training.metrics",
    "ctrlab.widedeep.optimizers": "ctrlab.training.optimizers",
    "ctrlab.widedeep.rows": "ctrlab.training.rows",
}
SPLIT = {
    "ctrlab.epochs": ["ctrlab.loading.legs", "ctrlab.loading.old_pickles"],
    "ctrlab.manifest": ["ctrlab.store.manifest", "ctrlab.util.files"],
    "ctrlab.native": ["ctrlab.util.native", "ctrlab.util.threads"],
    "ctrlab.preparing.plan": ["ctrlab.preparing.settings", "ctrlab.preparing.sources"],
    "ctrlab.streams": [
        "ctrlab.loading.devices",
        "ctrlab.loading.sharding",
        "ctrlab.loading.steps",
        "ctrlab.util.checks",
        "ctrlab.util.threads",
    ],
}


class OldNames:
    """An entry of `sys.meta_path`, so that nothing is imported until an old name is asked for."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in MOVED or name in SPLIT:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """An ordinary empty module will do."""

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in MOVED:
            sys.modules[module.__name__] = import_module(MOVED[module.__name__])
            return
        for home in SPLIT[module.__name__]:
            for name, value in vars(import_module(home)).items():
                if not name.startswith("__"):
                    setattr(module, name, value)
