"""What the returned gradients tell of the labels, and two defences: randomised labels, and noise.

Both draw from a secret that only the leader holds, and never from the seed that the parties share.
"""

import hashlib
import math
import secrets
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ctrlab.errors import DataError, UsageError
from ctrlab.federated.frames import Name
from ctrlab.training.checkpoints import START_AFRESH
from ctrlab.training.metrics import auc
from ctrlab.util.files import remove_drafts, replacing

LARGEST_EPS = 100.0
SECRET_BYTES = 32  # the longest key that BLAKE2s takes


def checked_secret(secret: bytes | None) -> bytes | None:
    if secret is not None and (not isinstance(secret, bytes | bytearray) or len(secret) > SECRET_BYTES):
        raise UsageError(f"secret must be bytes, and at most {SECRET_BYTES} of them")
    return secret


def read_or_draw_secret(path: Path | None) -> bytes:
    """A run keeps its secret, because a second draw would spend `eps` again."""
    if path is None or not path.exists():
        return secrets.token_bytes(SECRET_BYTES)
    secret = path.read_bytes()
    if len(secret) != SECRET_BYTES:
        raise DataError(f"{path} is damaged: restore it, or {START_AFRESH}")
    return secret


def keep_secret(path: Path, secret: bytes) -> None:
    """In a file that only its owner can read. It is on disk before any label is sent under it."""
    if path.exists():
        return
    remove_drafts(path)
    with replacing(path, sync=True) as draft:
        draft.touch(mode=0o600)
        draft.write_bytes(secret)


def _flip_probability(eps: float, classes: int) -> float:
    """That a label becomes one particular other class."""
    return 1 / (math.exp(min(eps, LARGEST_EPS)) + classes - 1)


def _draws(rows: Tensor, secret: bytes) -> Tensor:
    """A number in [0, 1) for each row: a keyed hash, so that knowing some draws tells nothing of the others."""
    keyed = hashlib.blake2s(key=secret, digest_size=8)
    row_bytes = rows.numpy().astype("<i8").tobytes()
    digests = []
    for start in range(0, len(row_bytes), 8):
        row_hash = keyed.copy()
        row_hash.update(row_bytes[start : start + 8])
        digests.append(row_hash.digest())
    top_bits = np.frombuffer(b"".join(digests), "<u8") >> 11  # the 53 that a float64 holds
    return torch.from_numpy(top_bits / 2**53)


def randomise_labels(labels: Tensor, rows: Tensor, eps: float, secret: bytes) -> Tensor:
    """Randomised response on binary or one-hot labels. A row gets the same answer in every batch and epoch."""
    table = labels.reshape(len(labels), -1)
    is_binary = table.shape[1] == 1
    zeros_and_ones = ((table == 0) | (table == 1)).all()
    if labels.ndim > 2 or not zeros_and_ones or not (is_binary or (table.sum(1) == 1).all()):
        raise UsageError("label_dp needs labels that are 0 or 1, of shape [rows] or [rows, 1], or else one-hot")
    classes = max(2, table.shape[1])
    truth = table[:, 0].long() if is_binary else table.argmax(1)
    # [0, 1) starts with an interval for each shift to another class. The rest shifts by `classes`, back to the truth.
    intervals = (_draws(rows, secret) / _flip_probability(eps, classes)).clamp(max=classes - 1).long()
    answers = (truth + intervals + 1) % classes
    if not is_binary:
        answers = torch.nn.functional.one_hot(answers, classes)
    return answers.reshape(labels.shape).to(labels.dtype)


def undo_drift(probabilities: NDArray[np.float32], eps: float, classes: int) -> NDArray[np.float32]:
    """A model of randomised labels predicts nearer to even than the truth."""
    flip = _flip_probability(eps, classes)
    if classes * flip >= 1:  # at eps 0 there is no truth left to find
        return probabilities
    return ((probabilities - flip) / (1 - classes * flip)).clip(1e-3, 1 - 1e-3)


def add_noise(gradients: Mapping[Name, Tensor], ratio: float, secret: bytes, step: int) -> dict[Name, Tensor]:
    """Gaussian noise whose norm on each row is about `ratio` times the largest row's (Li et al.'s "iso")."""
    seed = hashlib.blake2s(f"noise {step}".encode(), key=secret).digest()
    random = np.random.default_rng(int.from_bytes(seed))
    noisy = {}
    for name, gradient in gradients.items():
        table = gradient.reshape(len(gradient), -1)
        deviation = ratio * table.norm(dim=1).max() / math.sqrt(table.shape[1])
        noisy[name] = gradient + deviation * torch.from_numpy(random.standard_normal(gradient.shape, np.float32))
    return noisy


def side_by_side(gradients: Mapping[Name, Tensor]) -> NDArray[np.float64]:
    """All that was returned for each row, as one vector."""
    return np.hstack([gradient.numpy().reshape(len(gradient), -1) for gradient in gradients.values()], dtype=np.float64)


def leak_scores(
    received: NDArray[np.float64], exact: NDArray[np.float64], labels: NDArray[np.float32]
) -> tuple[float, float] | None:
    """How well a batch's gradients rank its labels: by norm, and by cosine with one click's exact gradient.

    A reversed ranking tells as much, so neither is below 0.5. None unless the batch has both kinds of row.
    """
    norms = np.sqrt(np.einsum("ij,ij->i", received, received))
    known = exact[labels.argmax()]
    lengths = (norms * math.sqrt(known @ known)).clip(min=1e-300)
    cosines = (np.einsum("ij,j->i", received, known) / lengths).round(6)  # or float error would rank equal directions
    by_norm = auc(labels, norms)
    by_direction = auc(labels, cosines)
    if by_norm is None or by_direction is None:
        return None
    return max(by_norm, 1 - by_norm), max(by_direction, 1 - by_direction)
