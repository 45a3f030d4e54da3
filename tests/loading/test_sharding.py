import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ctrlab import UsageError
from ctrlab.loading import devices, sharding
from ctrlab.loading.sharding import find_rank
from ctrlab.loading.steps import Steps


@settings(max_examples=400)
@given(rows=st.integers(0, 90), size=st.integers(1, 9), ranks=st.integers(1, 7), drop_last=st.booleans())
def test_steps_are_equal_on_all_ranks_or_impossible(rows, size, ranks, drop_last):
    possible = [steps for steps in range(rows + 1) if steps * ranks <= rows <= steps * ranks * size]
    if not possible and not drop_last:
        with pytest.raises(UsageError, match="drop_last"):
            Steps(rows, size, ranks)
        return
    steps = Steps(rows, size, ranks, drop_last)
    batches = [range(*steps.dealt(step, rank)) for step in range(len(steps)) for rank in range(ranks)]
    kept = rows - rows % (size * ranks) if drop_last else rows
    assert [row for batch in batches for row in batch] == list(range(kept))
    assert len(steps) == (rows // (size * ranks) if drop_last else possible[0])
    assert all(1 <= len(batch) <= size for batch in batches)
    assert all(len(batch) == size for batch in batches[: None if drop_last else -2 * ranks])


def test_the_rank_comes_from_arguments_then_the_group_then_the_environment(monkeypatch, tmp_path):
    assert find_rank() == (0, 1)
    with pytest.raises(UsageError, match="rank is unknown"):
        find_rank(world_size=2)
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert [find_rank(), find_rank(1, 5), find_rank(world_size=1)] == [
        (2, 3),
        (1, 5),
        (0, 1),
    ]
    with pytest.raises(UsageError, match="below world_size"):
        find_rank(3)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 6)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 8)
    assert [find_rank(), find_rank(0, 2), find_rank(world_size=1)] == [
        (6, 8),
        (0, 2),
        (0, 1),
    ]


def test_a_copy_has_integers_of_its_own():
    shared = sharding.SharedIntegers(2)
    shared.values[0] = 5
    other = copy.deepcopy(shared)
    other.values[1] = 7
    assert np.array_equal([shared.values, other.values], [[5, 0], [5, 7]])


@pytest.mark.parametrize("device", ["pin", "cuda", "cuda:1", torch.device("cuda")])
def test_a_missing_gpu_is_named(device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UsageError, match="needs a CUDA GPU"):
        devices.check_device(device)
