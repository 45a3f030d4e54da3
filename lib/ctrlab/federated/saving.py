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

from ctrlab.errors import UsageError
from ctrlab.federated.config import Config
from ctrlab.federated.nets import Net
from ctrlab.training import checkpoints
from ctrlab.training.runs import Run
from ctrlab.util.files import local_path

KEPT_STEPS = 2


def checkpoint_stem(config: Config, out: Path) -> Path:
    """The path of a net's checkpoints, up to `_step_`. A relative `ckpt_path` is taken from `out`."""
    try:
        folder = out / local_path(config.ckpt_path)
    except UsageError as error:
        raise config.error(("ckpt_path",), str(error)) from None
    return folder / (config.model.train_net.name or config.role)


def saved_steps(stem: Path) -> dict[int, Path]:
    pattern = re.compile(rf"{re.escape(stem.name)}_step_([0-9]+)\.ckpt")
    files = {}
    for path in stem.parent.glob("*.ckpt"):
        if match := pattern.fullmatch(path.name):
            files[int(match[1])] = path
    return files


class Saves:
    """Without an `out`, nothing is kept."""

    def __init__(self, nets: Sequence[Net], out: Path | None) -> None:
        self._nets: dict[Path, list[Net]] = {}  # by the stem of their files
        if out is not None:
            for net in nets:
                self._nets.setdefault(checkpoint_stem(net.config, out), []).append(net)
        self.folder = next((stem.parent for stem in self._nets), None)

    def claim(self) -> ExitStack:
        with ExitStack() as held:
            for stem, nets in self._nets.items():
                try:
                    held.enter_context(checkpoints.claim(stem.parent, stem.name))
                except UsageError as error:
                    cause = f"{error}. If it is the other party, give the two parties' nets different names"
                    raise nets[0].config.error(("model", "train_net", "name"), cause) from None
            return held.pop_all()

    def newest(self) -> Path | None:
        """The file of the latest step that any net has."""
        files: dict[int, Path] = {}
        for stem in self._nets:
            files |= saved_steps(stem)
        return files[max(files)] if files else None

    def steps(self, run: Run) -> list[int]:
        """Where this party could continue from. The start counts as one of the last two."""
        files_by_stem = [saved_steps(stem) for stem in self._nets]
        if not files_by_stem:
            return [0]
        for files in files_by_stem:
            for path in files.values():
                checkpoints.read_header(path, run.facts)  # refuses another run's
        complete = [step for step in sorted(files_by_stem[0]) if all(step in files for files in files_by_stem)]
        return [0, *complete][-KEPT_STEPS:]

    def save(self, run: Run, step: int, header: Mapping[str, Any]) -> None:
        for stem in self._nets:
            path = stem.with_name(f"{stem.name}_step_{step}.ckpt")
            checkpoints.save(path, run.facts, {**header, **run.header()}, self._tensors(stem))
        for stem in self._nets:  # only now, so that there is always a step that all the nets have
            for _, path in sorted(saved_steps(stem).items())[:-KEPT_STEPS]:
                path.unlink()

    def restore(self, step: int) -> dict[str, Any]:
        """Go back to a step, forget any later one, and return its header. The start has an empty one."""
        header = {}
        for stem in self._nets:
            files = saved_steps(stem)
            if step:
                header = checkpoints.read_header(files[step])
                checkpoints.restore(files[step], self._tensors_in(files[step], stem))
            for saved_step, path in files.items():
                if saved_step > step:
                    path.unlink()
        return header

    def _tensors(self, stem: Path) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for number, net in enumerate(self._nets[stem]):
            tensors |= checkpoints.prefixed(str(number), net.tensors())
        return tensors

    def _tensors_in(self, path: Path, stem: Path) -> dict[str, Tensor]:
        """In 0.1.0 an optimizer with `params: []` had no parameters, so its checkpoints have no slots for it."""
        tensors = self._tensors(stem)
        absent = tensors.keys() - checkpoints.tensor_names(path)
        for net_number, net in enumerate(self._nets[stem]):
            for number, opt in enumerate(net.config.opts):
                slots = [name for name in absent if name.startswith(f"{net_number}/opts/{number}/")]
                if slots and opt.params == []:
                    cause = f"0.1.0 trained nothing with this up to {path}. To train it from the first step, "
                    net.config.warn(("opts", number, "params"), cause + checkpoints.START_AFRESH)
                    for name in slots:
                        del tensors[name]
        return tensors
