"""Stores that cannot be joined. test_views.py has those that can."""

import pytest
from store.days import PLAIN, day, prepare

import ctrlab
from ctrlab import UsageError


@pytest.fixture
def monday(tmp_path):
    return prepare(day(0), tmp_path / "monday", split="3:1", **PLAIN)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "ids of user stand for other tokens"),
        ({"buckets": 50}, "ids of user stand for other tokens"),
        ({"label": "buy"}, "labels: (buy against click|click against buy)"),
        ({"dense": ["price"]}, "dense columns: (age against price|price against age)"),
        ({"sparse": ["item", "user", "id"]}, "sparse columns: .*id"),
    ],
)
def test_a_difference_is_named_and_the_remedy_works(monday, tmp_path, changes, message):
    tuesday = prepare(day(1), tmp_path / "tuesday", **PLAIN | changes)
    with pytest.raises(UsageError, match=f"{message}.*vocab="):
        ctrlab.concat([monday, tuesday])
    tuesday = prepare(day(1), tmp_path / "tuesday", vocab=monday, **PLAIN)
    assert len(ctrlab.concat([monday, tuesday])) == 240


def test_two_extensions_of_one_vocabulary_do_not_fit_each_other(monday, tmp_path):
    one, other = (prepare(day(n), tmp_path / f"day{n}", vocab=monday, extend=True, **PLAIN) for n in (1, 5))
    assert ctrlab.concat([other, monday]).vocab.sizes == other.vocab.sizes
    with pytest.raises(UsageError, match="other tokens"):
        ctrlab.concat([monday, one, other])


def test_hashed_stores_fit_if_their_buckets_do(tmp_path):
    first, second, third = (
        prepare(day(n), tmp_path / f"day{n}", buckets=buckets, **PLAIN) for n, buckets in enumerate([50, 50, 60])
    )
    assert ctrlab.concat([first, second])[120:].sparse.tolist() == second[:].sparse.tolist()
    with pytest.raises(UsageError, match="other tokens"):
        ctrlab.concat([first, third])


def test_rows_without_a_split_are_not_left_out_in_silence(monday, tmp_path):
    tuesday = prepare(day(1), tmp_path / "tuesday", vocab=monday, **PLAIN)
    joined = ctrlab.concat([monday, ctrlab.concat([monday, tuesday])])
    assert joined.splits == []
    with pytest.raises(UsageError, match="tuesday has no split 'train': prepare it with --split"):
        joined.split("train")
