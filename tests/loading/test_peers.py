"""The peers that batches with lists are timed against do the same work."""

import pytest
from store.days import EVENTS, PLAIN, day, prepare

from ctrlab import Batches
from ctrlab.baselines import loaders
from ctrlab.baselines.loaders import TakeEvents, arrow_take, numpy_take, require_rows_of


@pytest.fixture(scope="module", params=[EVENTS, PLAIN | {"lists": ["tags"]}], ids=["every role", "a list"])
def store(request, tmp_path_factory):
    return prepare(day(0), tmp_path_factory.mktemp("peers") / "store", **request.param)


@pytest.mark.parametrize("make_take", [arrow_take, numpy_take])
def test_a_peer_gives_the_batches_of_the_store(store, make_take, monkeypatch):
    monkeypatch.setattr(loaders, "JOB_ROWS", 50)
    batches = list(TakeEvents(make_take(store[:]), len(store), 16))
    require_rows_of(store, batches)
    assert [len(batch.row) for batch in batches] == [16] * 7 + [8]


def test_a_side_that_does_other_work_is_found_out(store):
    batches = list(Batches(store, 16, dense="raw"))
    require_rows_of(store, batches)
    with pytest.raises(AssertionError, match="every row once"):
        require_rows_of(store, batches[1:])
    batches[3].lists["tags"].values()[-1] += 1
    with pytest.raises(AssertionError, match="differs"):
        require_rows_of(store, batches)
