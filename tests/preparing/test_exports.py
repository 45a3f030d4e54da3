"""Logs as databases and data frames export them."""

import gzip
import uuid
import warnings

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import ctrlab
from ctrlab import cli

ROWS = 300
QUICK = {"quiet": True, "sync": False}


def frame(**more):
    rows = range(ROWS)
    basic = {"click": [int(row % 4 == 0) for row in rows], "price": [row % 9 + 0.5 for row in rows]}
    return pd.DataFrame(basic | {"site": [f"s{row % 5}" for row in rows]} | more)


def cycled(*values):
    return [values[row % len(values)] for row in range(ROWS)]


def init(log):
    assert cli.main(["init", str(log), "--out", str(log.parent / "log.yaml")]) == 0
    return yaml.safe_load((log.parent / "log.yaml").read_text())


def as_csv(tmp_path, table):
    table.to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "log.csv"


def test_the_label_may_be_the_name_of_folders(tmp_path):
    frame().to_parquet(tmp_path / "log", partition_cols=["click"])
    init(tmp_path / "log")
    store = ctrlab.prepare(tmp_path / "log", tmp_path / "store", config=tmp_path / "log.yaml", **QUICK)
    assert store[:].label.tolist() == [0] * 225 + [1] * 75
    again = ctrlab.prepare(tmp_path / "log", tmp_path / "again", vocab=store, **QUICK)
    assert again[:].label.tolist() == store[:].label.tolist()


def test_a_later_label_that_positive_makes_constant_is_named(tmp_path):
    with pytest.warns(ctrlab.DataWarning, match=r"the label click is constant: 0 .*positive \(>=4\)"):
        ctrlab.prepare(frame(rating=cycled(1, 5)), tmp_path, label=["rating", "click"], positive=">=4", sparse="site")


def test_versions_and_numbers_among_words_are_no_times(tmp_path):
    bids = [str(row) if row % 3 == 0 else "unknown" for row in range(ROWS)]
    config = init(as_csv(tmp_path, frame(app=cycled("5.2.10", "5.3.11", "6.10.14"), bid=bids)))
    assert "time" not in config and {"app", "bid"} <= set(config["sparse"])


def test_the_arrays_of_postgres_are_lists(tmp_path):
    log = as_csv(tmp_path, frame(kinds=cycled("{a,b}", "{}", '{"c d"}'), extra=cycled('{"a": 1, "b": 2}', "{}")))
    assert init(log)["lists"] == {"kinds": {"sep": ","}}
    store = ctrlab.prepare(log, tmp_path / "store", config=tmp_path / "log.yaml", **QUICK)
    assert store.to_pandas(slice(3))["kinds"].tolist() == [["a", "b"], [], ["c d"]]


def test_init_shortens_a_list_that_no_store_holds(tmp_path):
    log = as_csv(tmp_path, frame(tags=["|".join(["t"] * 70_000), *cycled("a|b", "c")[1:]]))
    init(log)
    assert len(ctrlab.prepare(log, tmp_path / "store", config=tmp_path / "log.yaml", **QUICK)) == ROWS


def test_a_uuid_is_its_text(tmp_path):
    users = cycled(uuid.UUID(int=1 << 127), None, uuid.UUID(int=0xABC << 8))
    table = pa.Table.from_pandas(frame()).append_column("user_id", pa.array(users, pa.uuid()))
    pq.write_table(table, tmp_path / "log.parquet", row_group_size=100)
    assert "user_id" in init(tmp_path / "log.parquet")["sparse"]
    store = ctrlab.prepare(tmp_path / "log.parquet", tmp_path / "store", dense="price", **QUICK)
    assert store.to_pandas()["user_id"].fillna("None").tolist() == list(map(str, users))
    for rows in (table[1:], table[1:].to_pylist()):
        assert store.encoder(rows).sparse.tolist() == store[1:].sparse.tolist()


def test_an_offset_may_follow_a_space(tmp_path):
    store = ctrlab.prepare(frame(ts="2026-03-01 00:11:01.000 -0800"), tmp_path, time="ts", dense="price", **QUICK)
    assert store.to_pandas()["ts"][0] == pd.Timestamp("2026-03-01 08:11:01Z")


def test_ignore_overrides_a_list_but_not_a_vocabulary(tmp_path):
    log = frame(tags="a|b")
    store = ctrlab.prepare(log, tmp_path / "store", dense="price", lists=["tags"], ignore="tags", **QUICK)
    assert (store.sparse_names, store.list_names) == (["site"], [])
    with pytest.raises(ctrlab.UsageError, match="Take that out of --ignore"):
        ctrlab.prepare(log, tmp_path / "day", vocab=store, ignore="site", **QUICK)


def test_a_key_in_another_case_does_not_rename_its_column(tmp_path):
    with pytest.raises(ctrlab.Error, match="min_count names 'SITE'"):
        ctrlab.prepare(frame(), tmp_path, sparse=["site"], min_count={"SITE": 2}, **QUICK)


def test_skipping_is_not_advised_where_an_archive_goes_bad_later(tmp_path):
    prices = ["?" if row == 10 else "$3" if row > 10_000 else "3" for row in range(40_000)]
    text = pd.DataFrame({"click": [0, 1] * 20_000, "price": prices, "site": "s"}).to_csv(index=False)
    (tmp_path / "log.gz").write_bytes(gzip.compress(text.encode()))
    with pytest.raises(ctrlab.DataError, match=r"7\d% of the rows sampled") as error:
        ctrlab.prepare(tmp_path / "log.gz", tmp_path / "store", dense="price", **QUICK)
    assert "on-bad-row" not in str(error.value)


def test_skipping_is_not_advised_where_it_loses_the_clicks(tmp_path):
    lines = ["1,2.5,a,b" if row % 100 == 50 else f"0,{row}.5,s{row % 3}" for row in range(1000)]
    (tmp_path / "log.csv").write_text("\n".join(["click,price,site", *lines]))
    with pytest.raises(ctrlab.DataError, match="the bad ones may hold all"):
        ctrlab.prepare(tmp_path / "log.csv", tmp_path / "store", dense="price", **QUICK)
    assert init(tmp_path / "log.csv")["on_bad_row"] == "error"


@pytest.mark.parametrize("trained_on_text", [True, False])
def test_an_encoder_follows_a_log_that_spells_its_values_otherwise(tmp_path, trained_on_text):
    table = frame(new=cycled(True, False, False), zip=cycled(2139, 10001), level=cycled(1.0, 2.0, None))
    logs = [as_csv(tmp_path, table.assign(zip=table["zip"].map("{:05}".format))), table]
    first, second = logs if trained_on_text else logs[::-1]
    store = ctrlab.prepare(first, tmp_path / "store", dense="price", **QUICK)
    store.encoder.save(tmp_path / "encoder")
    with pytest.warns(ctrlab.DataWarning, match="they were taken for those") as caught:
        encoded = ctrlab.prepare(second, tmp_path / "encoded", vocab=tmp_path / "encoder", **QUICK)
    assert len(caught) == 3
    assert encoded[:].sparse.tolist() == store[:].sparse.tolist()
    with pytest.warns(ctrlab.DataWarning) as caught:
        ctrlab.prepare(second, tmp_path / "day", vocab=store, **QUICK)
    assert [str(warning.message).split()[0] for warning in caught] == ["new", "zip", "level"]


def test_one_new_token_is_not_taken_for_another_spelling(tmp_path):
    ctrlab.prepare(frame(zip="7"), tmp_path / "store", dense="price", **QUICK).encoder.save(tmp_path / "encoder")
    day = frame(zip=["007", *["7"] * (ROWS - 1)])
    encoded = ctrlab.prepare(day, tmp_path / "day", vocab=tmp_path / "encoder", **QUICK)
    assert encoded.to_pandas()["zip"].tolist() == ["<unknown>", *["7"] * (ROWS - 1)]


def test_a_new_version_is_not_taken_for_an_old_one(tmp_path):
    first = ctrlab.prepare(frame(app=cycled("2.1", "2.9")), tmp_path / "store", dense="price", **QUICK)
    first.encoder.save(tmp_path / "encoder")
    day = frame(app=cycled("2.10", "2.9"))
    encoded = ctrlab.prepare(day, tmp_path / "day", vocab=tmp_path / "encoder", **QUICK)
    assert encoded.to_pandas()["app"][:2].tolist() == ["<unknown>", "2.9"]
    assert encoded[:].sparse.tolist() == first.encoder(day).sparse.tolist()


def test_prices_of_one_scale_are_no_versions(tmp_path):
    first = ctrlab.prepare(frame(tier=cycled(0.5, 9.99, 2)), tmp_path / "store", dense="price", **QUICK)
    first.encoder.save(tmp_path / "encoder")
    day = frame(tier=cycled("0.50", "9.99", "2.00"))
    with pytest.warns(ctrlab.DataWarning, match="taken for those"):
        encoded = ctrlab.prepare(day, tmp_path / "day", vocab=tmp_path / "encoder", **QUICK)
    assert encoded[:].sparse.tolist() == first[:].sparse.tolist()


def test_a_whole_number_is_not_taken_for_a_fraction_that_float32_rounds_to_it(tmp_path):
    store = ctrlab.prepare(frame(x=cycled("20000000.5", "1.5e-50")), tmp_path, dense="price", **QUICK)
    ids = store.encoder([{"x": 20_000_000}, {"x": 0}]).sparse[:, store.sparse_names.index("x")]
    assert store.vocab["x"].decode(ids) == ["<unknown>"] * 2


def test_a_float32_token_is_served_as_pythons_float(tmp_path):
    table = pa.Table.from_pandas(frame()).append_column("x", pa.array(cycled(0.1, 2.7, 3), pa.float32()))
    store = ctrlab.prepare(table, tmp_path, dense="price", **QUICK)
    assert store.encoder(table.to_pylist()).sparse.tolist() == store[:].sparse.tolist()


def test_lists_in_brackets_bring_a_warning_unless_commas_part_them(tmp_path):
    log = as_csv(tmp_path, frame(tags=cycled(["a", "b"], ["c"])))
    with pytest.warns(ctrlab.DataWarning, match="tags has lists in brackets.*the sep ','"):
        ctrlab.prepare(log, tmp_path / "store", dense="price", lists=["tags"], **QUICK)
    store = ctrlab.prepare(log, tmp_path / "store", dense="price", lists={"tags": {"sep": ","}}, **QUICK)
    assert not store.manifest["warnings"] and store.to_pandas()["tags"][0] == ["a", "b"]


@pytest.mark.parametrize(
    ("cell", "is_list"),
    [(cell, True) for cell in ("[1,2]", "[1 2]", '["a"]', "[a, b]", "[ True False]", "[1e-05   nan]")]
    + [(cell, False) for cell in ("[no tag]", "[18-24]")],
)
def test_brackets_are_a_list_only_if_they_hold_items(tmp_path, cell, is_list):
    with warnings.catch_warnings(action="ignore", category=ctrlab.DataWarning):
        store = ctrlab.prepare(frame(tags=cell), tmp_path, dense="price", lists=["tags"], **QUICK)
    assert ("has lists in brackets" in str(store.manifest["warnings"])) == is_list


def test_sparks_backslash_is_named(tmp_path):
    (tmp_path / "log.csv").write_text('click,title\n0,plain\n1,"5\\" disk"\n')
    with pytest.raises(ctrlab.DataError, match=r"line 3: .*in Spark, write with escape"):
        ctrlab.prepare(tmp_path / "log.csv", tmp_path / "store", sparse="title", **QUICK)
