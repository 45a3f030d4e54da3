"""Where a batch's tensors go: ordinary memory, page-locked memory or a GPU."""

import torch

from ctrlab.errors import UsageError
from ctrlab.loading.sharding import in_worker


def check_device(device: str | torch.device) -> str:
    """The name of a device that this process can use: "cpu", "pin", "cuda" or "cuda:N"."""
    name = str(device)
    kind, _, index = name.partition(":")
    if name not in ("cpu", "pin", "cuda") and not (kind == "cuda" and index.isdecimal()):
        raise UsageError(f'device must be "cpu", "pin" or "cuda", not {name!r}')
    if name != "cpu" and in_worker():
        raise UsageError(
            f'device="{name}" cannot be used in a DataLoader worker: use num_workers=0, as the dataset has threads of '
            'its own, or device="cpu" with DataLoader(pin_memory=True)'
        )
    if name != "cpu" and not (torch.cuda.is_available() and int(index or 0) < torch.cuda.device_count()):
        raise UsageError(f'device="{name}" needs a CUDA GPU, and torch finds no such GPU here: use device="cpu"')
    return name


class Placement:
    """Puts tensors on a device. Make one for each pass, on the consumer's thread, since the current GPU is per thread.

    `send` is for a prefetching thread. It copies on a CUDA stream of its own and waits there, so the copy overlaps the
    training step. The consumer passes what was sent through `receive` before using it.
    """

    def __init__(self, device: str | torch.device) -> None:
        self.device = check_device(device)
        if self.device != "cpu":
            self._gpu = int(self.device.partition(":")[2] or torch.cuda.current_device())
            self._stream = torch.cuda.Stream(self._gpu)

    def send(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.device == "cpu":
            return tensor
        with torch.cuda.device(self._gpu), torch.cuda.stream(self._stream):
            tensor = tensor.pin_memory()
            if self.device != "pin":
                tensor = tensor.to(f"cuda:{self._gpu}", non_blocking=True)
                self._stream.synchronize()
        return tensor

    def receive(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_cuda:
            # Or else a later copy could be given this memory while the step's kernels still read it.
            tensor.record_stream(torch.cuda.current_stream(self._gpu))
        return tensor
