"""A `TextLog` gives what the store of its vocabulary gives, or is refused."""

import numpy as np
import pytest
from store.days import EVENTS, PLAIN, day, prepare

import ctrlab


@pytest.mark.parametrize(
    "options",
    [{}, {"dense": ["age"], "label": "buy"}, {"keep": ["id"]}, {"min_count": {"user": 15}, "buckets": {"item": 5}}],
    ids=str,
)
def test_the_roles_come_with_the_vocabulary(tmp_path, options):
    first = prepare(day(0), tmp_path / "first", **PLAIN | options)
    first.encoder.save(tmp_path / "encoder")
    frame = day(1)
    for columns in (frame.columns[::-1], frame.columns.drop(first.label_names)):
        expected = prepare(frame[columns], tmp_path / "second", vocab=first)
        for vocab in (first.sample(5), tmp_path / "encoder"):
            text = ctrlab.TextLog(tmp_path / "second.csv", vocab)
            np.testing.assert_equal(tuple(text[:]), expected[:][:4])


@pytest.mark.parametrize(
    ("options", "role"),
    [
        ({"label": ["click", "buy"]}, "several labels"),
        ({"positive": 0}, "positive"),
        ({"time": "ts"}, "a time"),
        ({"weight": "w"}, "a weight"),
        ({"lists": EVENTS["lists"]}, "lists"),
        ({"bins": {"price": 4}}, "bins"),
    ],
)
def test_a_role_that_it_cannot_read_is_named_and_the_remedy_works(tmp_path, options, role):
    store = prepare(day(0), tmp_path / "store", **PLAIN | options)
    with pytest.raises(ctrlab.UsageError, match=f"was prepared with {role}. Use") as refusal:
        ctrlab.TextLog(tmp_path / "store.csv", store, **PLAIN)
    remedy = str(refusal.value).partition("Use ")[2].removesuffix(" instead.")
    assert eval(remedy, {"ctrlab": ctrlab, "folder": tmp_path / "again"}).to_pandas().equals(store.to_pandas())
