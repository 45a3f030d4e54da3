import pandas as pd
import pytest

from ctrlab.lab.measure import Comparison
from ctrlab.lab.studies import line_index as study


def timings(npy, hdf5=None, busy=False):
    """Plain Python reads text at a rate of 1, and ctrlab at 4."""
    rates = {"Python: text": [1, 1, 1], "ctrlab: text": [4, 4, 4], "numpy: .npy": npy}
    return Comparison.of(rates | ({"HDF5": hdf5} if hdf5 else {}), busy=busy)


@pytest.mark.parametrize(
    ("measured", "reader", "words"),
    [
        (timings([40, 40, 40], [8, 8, 8]), "numpy: .npy", "from `.npy` 10× (10 to 10) as fast"),
        (timings([8, 8, 8], [40, 40, 40]), "HDF5", "Convert the log to HDF5"),
        (timings([4, 4, 4]), "ctrlab: text", "no binary format was faster"),
        (timings([2, 2, 2]), "ctrlab: text", "no binary format was faster"),
        (timings([3, 20, 6]), "ctrlab: text", "cannot tell"),
        (timings([6, 6, 6], busy=True), "ctrlab: text", "cannot tell"),
    ],
)
def test_converting_is_advised_only_if_it_surely_beats_the_best_reader_of_text(measured, reader, words):
    advice = study.advise(measured, "9 synthetic rows")
    assert advice.reader == reader
    assert words in advice.text and "On 9 synthetic rows" in advice.text


@pytest.mark.parametrize(
    ("npy", "words"),
    [
        ([7, 7, 7], "As claimed, a binary format is 5 to 10 times as fast."),
        ([50, 50, 50], "throughout. Over plain Python, the gain runs from 6.0× (6.0 to 6.0) to 50× (50 to 50),"),
        ([2, 2, 2], "does not hold"),
        ([6, 30, 12], "cannot tell"),
    ],
)
def test_the_claim_is_judged_by_intervals(npy, words):
    verdict = study.judge_claim({"one way": timings([6, 6, 6]), "another": timings(npy)})
    assert words in verdict and ("cannot tell" in verdict) == (words == "cannot tell")


@pytest.mark.parametrize(
    ("wrong", "broken", "words"),
    [(0.25, 0.1, "25% of the rows came back silently wrong"), (0, 1e-4, "under 1%"), (0, 0, "by luck none did")],
)
def test_a_lucky_run_does_not_clear_the_shared_file(wrong, broken, words):
    finding = study.fork_finding(wrong, broken)
    assert finding.startswith("Never share") and words in finding


def test_the_notebook(rerun_notebook):
    results = rerun_notebook("03_line_index", python_rows=1500, repeats=2)
    tables = {name: pd.DataFrame(rows) for name, rows in results["tables"].items()}
    fork = tables["fork"].set_index("method")
    assert (fork.sum(axis=1) == 1500).all() and fork["right"].tolist()[1:] == [1500, 1500]
    assert results["values"]["silently_wrong"] == pytest.approx(fork["silently wrong"].iloc[0] / 1500)

    assert tables["formats"].groupby("pattern").size().tolist() == [4, 4, 4]
    compared = [(table, "Python: text") for _, table in tables["formats"].groupby("pattern")]
    for table, baseline in [*compared, (tables["building"], "numpy, on all cores")]:
        rates = table.set_index("method")["rate"]
        assert table["ratio"].tolist() == pytest.approx((rates / rates[baseline]).tolist())
        assert table["ratio"].between(table["ratio_low"], table["ratio_high"]).all()
