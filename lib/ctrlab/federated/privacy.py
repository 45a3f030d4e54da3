"""What the returned gradients tell of the labels, and two defences: randomised labels, and noise.

Both draw from a secret that only the leader holds, and never from the seed that the parties share.
"""

import hashlib
import math
import os
import secrets
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ctrlab.errors import DataError, UsageError
from ctrlab.federated.frames import Name
from ctrlab.training.metrics import auc

LARGEST_EPS = 100.0
SECRET_BYTES = 32


def kept_secret(path: Path) -> bytes:
    """The secret in a file that only its owner can read, made on first use. A second draw would spend `eps` again."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.partial")
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(secrets.token_bytes(SECRET_BYTES))
        draft.replace(path)
    secret = path.read_bytes()
    if len(secret) != SECRET_BYTES:
        raise DataError(f"{path} is damaged: restore it, or start afresh in another folder")
    return secret


def _chance_of_each_other(eps: float, classes: int) -> float:
    return 1 / (math.exp(min(eps, LARGEST_EPS)) + classes - 1)


def _draws(rows: Tensor, secret: bytes) -> Tensor:
    """A number in [0, 1) for each row: a keyed hash, so that knowing some draws tells nothing of the others."""
    keyed, words, digests = hashlib.blake2s(key=secret, digest_size=8), rows.numpy().astype("<i8").tobytes(), []
    for start in range(0, len(words), 8):
        one = keyed.copy()
        one.update(words[start : start + 8])
        digests.append(one.digest())
    return torch.from_numpy((np.frombuffer(b"".join(digests), "<u8") >> 11) / 2**53)


def randomise_labels(labels: Tensor, rows: Tensor, eps: float, secret: bytes) -> Tensor:
    """Randomised response on binary or one-hot labels. A row gets the same answer in every batch and epoch."""
    table = labels.reshape(len(labels), -1)
    binary = table.shape[1] == 1
    if labels.ndim > 2 or not ((table == 0) | (table == 1)).all() or not (binary or (table.sum(1) == 1).all()):
        raise UsageError("label_dp needs labels that are 0 or 1, of shape [rows] or [rows, 1], or else one-hot")
    classes = max(2, table.shape[1])
    shifts = (_draws(rows, secret) / _chance_of_each_other(eps, classes)).clamp(max=classes - 1).long() + 1
    answers = ((table[:, 0].long() if binary else table.argmax(1)) + shifts) % classes
    return (answers if binary else torch.nn.functional.one_hot(answers, classes)).reshape(labels.shape).to(labels.dtype)


def undo_drift(chances: NDArray[np.float32], eps: float, classes: int) -> NDArray[np.float32]:
    """A model of randomised labels predicts nearer to even than the truth. At eps 0 there is no truth left to find."""
    other = _chance_of_each_other(eps, classes)
    return ((chances - other) / (1 - classes * other)).clip(1e-3, 1 - 1e-3) if classes * other < 1 else chances


def add_noise(gradients: Mapping[Name, Tensor], ratio: float, secret: bytes, step: int) -> dict[Name, Tensor]:
    """Gaussian noise whose norm on each row is about `ratio` times the largest row's (Li et al.'s "iso")."""
    random = np.random.default_rng(int.from_bytes(hashlib.blake2s(f"noise {step}".encode(), key=secret).digest()))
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
    by_norm, by_direction = auc(labels, norms), auc(labels, cosines)
    if by_norm is None or by_direction is None:
        return None
    return max(by_norm, 1 - by_norm), max(by_direction, 1 - by_direction)
