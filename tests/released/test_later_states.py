"""Loader states that gained keys, or first appeared, after release 0.1.0. Their file is never written again."""

import json
from pathlib import Path

import pytest
from released import scenarios

FROZEN = Path(__file__).with_name("later-states.json")
DATASETS = {
    "recipe": scenarios.criteo_recipe,
    "parquet with contents": lambda: scenarios.table("parquet", shuffle=True),
    "drop_last turned on": lambda: scenarios.batches(shuffle="block", drop_last=True, rank=1, world_size=2),
}


def items_of(name, dataset):
    return [float(x.sum()) for x, _ in dataset] if name == "recipe" else scenarios.row_numbers(dataset)


@pytest.mark.parametrize("name", DATASETS)
def test_a_state_gives_the_rest(frozen, name):
    case = json.loads(FROZEN.read_text())[name]
    dataset = DATASETS[name]()
    dataset.load_state_dict(case["state"])
    assert items_of(name, dataset) == case["rest"]
