import numpy as np
import pandas as pd

import ctrlab
from ctrlab.baselines.ads_peer import with_polars
from ctrlab.logs.synthetic_ads import ADS_ROLES, write_ads


def test_the_peer_gives_the_result_of_prepare(tmp_path):
    roles = ADS_ROLES | {"lists": ADS_ROLES["lists"] | {"history": {"vocab": "item_id", "last": 5}}}
    split = {"val": "2026-03-07", "test": "2026-03-08"}
    log = write_ads(tmp_path / "log", 3000)
    store = ctrlab.prepare(log, tmp_path / "store", split=split, quiet=True, **roles)
    with_polars(log, tmp_path / "peer", roles, split)

    rows = store[:]
    columns = {"ts": rows.time, "weight": rows.weight, "price": rows.dense[:, 0]}
    columns |= zip([*store.label_names, *store.sparse_names], [*rows.label.T, *rows.sparse.T], strict=True)
    for name, lists in rows.lists.items():
        columns |= {name: lists.values(), f"{name}_offsets": lists.offsets()[0]}
    columns["split"] = np.repeat([0, 1, 2], [len(store.split(name)) for name in store.splits])
    for name, values in columns.items():
        np.testing.assert_array_equal(np.load(tmp_path / f"peer/{name}.npy"), values, name)
    assert (
        pd.read_feather(tmp_path / "peer/item_id.arrow")["count"].tolist() == store.vocab["item_id"].counts[2:].tolist()
    )
    assert pd.read_feather(tmp_path / "peer/kept.arrow").equals(store.to_pandas()[["impression_id"]])
