"""Notebook 07: its advice on made-up timings, and its values in a real run."""

import inspect

import pandas as pd
import pyarrow as pa
import pytest

from ctrlab.features import ParquetDataset
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.measure import Comparison
from ctrlab.lab.studies import feature_tables as study
from ctrlab.lab.studies.feature_tables_data import Requests, has_tokens

STEADY = [100, 101, 99, 100]
NOISY = [60, 300, 90, 200]  # faster on average, but not surely
FAST = [300, 303, 297, 301]
SLOW = [30, 31, 29, 30]


def test_the_defaults_are_the_datasets_own():
    parameters = inspect.signature(ParquetDataset).parameters
    assert {name: parameters[name].default for name in study.DEFAULTS} == study.DEFAULTS


@pytest.mark.parametrize(
    ("ours", "advice"),
    [
        (FAST, "So read lists with `ParquetDataset`."),
        (SLOW, "So the plain way is the faster one here."),
        (NOISY, "cannot tell"),
        (STEADY, "cannot tell"),
        (FAST[:1], "cannot tell"),
    ],
)
def test_the_reader_is_set_against_the_best_plain_way(ours, advice):
    contest = Comparison.of({"ctrlab": ours, "worst": [1] * len(ours), "best": STEADY[: len(ours)]})
    decision = study.reader_advice({"crosses": contest, "history": contest}, "9 synthetic rows", is_stand_in=True)
    assert decision.startswith(f"On 9 synthetic rows, ctrlab hashes crosses at {contest.ratio('ctrlab', 'best')}")
    assert advice in decision and "Your log has too few rows" in decision


@pytest.mark.parametrize(
    ("rows", "batch_size", "batches"), [(65_536, 4096, 16), (5000, 4096, 16), (524_288, 3000, 168), (0, 100_000, 1)]
)
def test_the_plain_ways_get_credit_for_all_that_they_hash(rows, batch_size, batches):
    assert study.plain_batches(rows, batch_size) == batches


def test_without_pyfarmhash_nothing_is_said_of_lists():
    numbers = Comparison.of({"ctrlab": FAST, "pyarrow": STEADY})
    assert study.reader_advice({"numbers": numbers}, "rows", is_stand_in=False).endswith("lists were not compared.")


@pytest.mark.parametrize(
    ("other", "threads", "hashing"),
    [
        (FAST, "Set `read_threads_num=1`, for 3.0× (", "Hash after reading"),
        (NOISY, "Keep `read_threads_num=4`: this run cannot tell", "Hash while reading: this run cannot tell"),
        (STEADY, "Keep `read_threads_num=4`: no other value gains", "Hash while reading: hashing afterwards runs"),
        (SLOW, "Keep `read_threads_num=4`: no other value gains", "Hash while reading: hashing afterwards runs"),
    ],
)
def test_a_default_is_left_only_for_a_clear_gain(other, threads, hashing):
    assert study.settings_advice([Comparison.of({1: other, 4: STEADY}, by="read_threads_num")]).startswith(threads)
    assert study.hashing_advice(Comparison.of({"while reading": STEADY, "afterwards": other})).startswith(hashing)


@pytest.mark.parametrize(("other", "is_unclear"), [(FAST, False), (NOISY, True)])
def test_noise_is_called_noise(other, is_unclear):
    sharing = Comparison.of({"flat": STEADY, "compressed": other})
    finding = study.sharing_finding(sharing, pd.DataFrame({"file_bytes": [10, 4]}), 8)
    assert "40% of the space" in finding and ("cannot tell" in finding) == is_unclear


@pytest.mark.parametrize(
    ("default", "advice"), [(FAST, "only if that is worth the price"), (STEADY, "So set it."), (NOISY, "cannot tell")]
)
def test_saving_at_every_step_is_advised_outright_only_if_it_is_shown_to_be_free(default, advice):
    assert advice in study.saving_advice(Comparison.of({1: STEADY, 100: default}))


def test_a_request_shares_a_history_of_items_so_far():
    rows = pa.table(Requests(3, 4, seed=0).columns(pa.array([f"{number:02}" for number in range(20)]))).to_pylist()
    assert any(row["history"] for row in rows)
    for number, row in enumerate(rows):
        first = rows[number // 3 * 3]
        assert row["history"] == first["history"] and all(item <= first["item"] for item in row["history"])
        assert row["crosses"] == [f"{item}_{row['item']}" for item in row["history"]]


@pytest.mark.filterwarnings("ignore::ctrlab.DataWarning")
@pytest.mark.parametrize("site", ["news", ""])
def test_a_column_of_empty_fields_gives_no_history(tmp_path, site):
    (tmp_path / "log.csv").write_text(f"click,site\n0,\n1,{site}\n")
    inputs = Inputs(str(tmp_path / "log.csv"), tmp_path, 100, layout={"label": "click", "sparse": ["site"]})
    assert has_tokens(inputs) == bool(site)


def test_the_notebook(rerun_notebook):
    results = rerun_notebook("07_feature_tables", repeats=2)
    tables = {name: pd.DataFrame(rows) for name, rows in results["tables"].items()}
    assert results["decision"].startswith("On 6,000 synthetic rows")
    assert "With `save_interval=1`, a restart repeats no row. It reads at" in results["decision"]
    kinds = tables["kinds"].set_index("feature")[["values", "offsets"]]
    assert kinds.loc["ids"].tolist() == ["[7, 8, 9]", "[0, 2, 2, 3, 3]"]
    toy = [str(results["values"][name]) for name in ("toy_values", "toy_offsets")]
    assert kinds.loc["history"].tolist() == toy == ["[4, 9, 1, 4, 3, 4]", "[0, 2, 2, 5, 6]"]

    cases = tables["speed"].groupby("case")
    assert cases.size().to_dict() == {"numbers": 2, "crosses": 3, "history": 3}
    for _, table in cases:
        best_peer = table.set_index("method")["rate"].drop("ctrlab").max()
        assert table["ratio"].tolist() == pytest.approx((table["rate"] / best_peer).tolist())
        assert table["ratio"].between(table["ratio_low"], table["ratio_high"]).all()
    assert tables["threads"].query("is_default")["ratio"].tolist() == [1, 1]

    flat_bytes, compressed_bytes = tables["compressed"]["batch_bytes"]
    assert compressed_bytes < flat_bytes / 2
    restarts = tables["restarts"]
    since_save = restarts["crash_after"] % restarts["save_interval"]
    assert since_save.any() and restarts["rows_repeated"].tolist() == (20 * since_save).tolist()  # 20 rows a batch
    losses = tables["training"]["log_loss"]
    assert losses.iloc[-1] < losses.iloc[0]
