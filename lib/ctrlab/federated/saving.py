"""A party's checkpoints: `<ckpt_path>/<train_net.name>_step_<n>.ckpt`, shared by nets that have the same name.

The last two steps are kept. Neither party can get a whole checkpoint ahead of the other, so after a kill at any moment
they have one of those in common.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from torch import Tensor

from ctrlab.federated.nets import Net
from ctrlab.training import checkpoints


class Saves:
    def __init__(self, nets: Sequence[Net], out: Path | None) -> None:
        """A relative `ckpt_path` is taken from `out`. Without an `out`, nothing is kept."""
        self._nets: dict[Path, list[Net]] = {}
        for net in nets if out else ():
            folder = Path(out or "", Path(net.config.ckpt_path).expanduser())
            self._nets.setdefault(folder / (net.config.model.train_net.name or net.config.role), []).append(net)
        self.folder = next((stem.parent for stem in self._nets), None)
        self.run: dict[str, Any] = {}  # the data and settings that a checkpoint must be from

    def claim(self) -> ExitStack:
        with ExitStack() as held:
            for stem in self._nets:
                held.enter_context(checkpoints.claim(stem.parent, stem.name))
            return held.pop_all()

    def steps(self) -> list[int]:
        """Where this party could continue from. The start counts as one of the last two."""
        found = [self._on_disk(stem) for stem in self._nets]
        for files in found:
            for path in files.values():
                checkpoints.read_header(path, self.run)
        whole = [step for step in sorted(found[0]) if all(step in files for files in found)] if found else []
        return [0, *whole][-2:]

    def save(self, step: int, header: Mapping[str, Any]) -> None:
        for stem in self._nets:
            checkpoints.save(stem.with_name(f"{stem.name}_step_{step}.ckpt"), self.run, header, self._tensors(stem))
        for stem in self._nets:
            for _, path in sorted(self._on_disk(stem).items())[:-2]:
                path.unlink()

    def restore(self, step: int) -> dict[str, Any]:
        """Go back to a step, forget any later one, and return its header. The start has an empty one."""
        header = {}
        for stem in self._nets:
            files = self._on_disk(stem)
            if step:
                header = checkpoints.read_header(files[step], self.run)
                checkpoints.restore(files[step], self._tensors(stem))
            for later in [path for saved, path in files.items() if saved > step]:
                later.unlink()
        return header

    def _on_disk(self, stem: Path) -> dict[int, Path]:
        pattern = re.compile(rf"{re.escape(stem.name)}_step_([0-9]+)\.ckpt")
        return {int(match[1]): path for path in stem.parent.iterdir() if (match := pattern.fullmatch(path.name))}

    def _tensors(self, stem: Path) -> dict[str, Tensor]:
        return {f"{i}/{name}": t for i, net in enumerate(self._nets[stem]) for name, t in net.tensors().items()}
