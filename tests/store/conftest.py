import numpy as np
import pytest
from store.days import EVENTS, PLAIN, day, prepare


@pytest.fixture(scope="session", params=["plain", "events"])
def week(request, tmp_path_factory):
    """Three days as (store, twin, each row's split). Each vocabulary extends the one before."""
    folder = tmp_path_factory.mktemp("week")
    roles = PLAIN if request.param == "plain" else EVENTS
    days = []
    for number, split in enumerate([{"split_by": "row"}, {"split_by": "file"}, {"split_by": "segment"}]):
        frame = day(number)
        options = roles | split | {"split": "3:1" if number else "3:1:1"}
        if number:
            options |= {"vocab": days[-1][0], "extend": True}
        if number == 1:
            frame = frame[frame.columns[::-1]]
            options |= {"dense": ["age", "price"], "sparse": ["item", "user"]}
        store = prepare(frame, folder / f"day{number}", **options)
        splits = np.empty(len(frame), object)
        for name in store.splits:
            splits[store.split(name)[:].row] = name
        days.append((store, _as_stored(frame, store), splits))
    return days


def _as_stored(frame, store):
    if not store.list_names:
        frame = frame[["click", "price", "age", "user", "item"]]

    def known(name, token):
        return token if not isinstance(token, str) or store.vocab[name].encode([token])[0] > 1 else "<unknown>"

    tokens = {name: [known(name, token) for token in frame[name]] for name in store.sparse_names}
    lists = {name: [[known(name, token) for token in row] for row in frame[name]] for name in store.list_names}
    return frame.assign(**tokens, **lists)
