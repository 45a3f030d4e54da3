import pandas as pd
import pytest


@pytest.mark.slow
def test_the_smoke_preset(run_notebook):
    results = run_notebook("08_vertical_federated")
    sides, bits, trades = (pd.DataFrame(results["tables"][name]) for name in ("sides", "bits", "trade_off"))
    assert results["values"]["largest_difference"] < 1e-4 and results["values"]["recovered"] == 1
    assert sides.method.tolist() == ["leader alone", "federated", "centralised"]
    assert (sides.auc > 0.5).all() and (sides.bytes > 0).tolist() == [False, True, False]
    assert bits.setting.tolist() == [1, 8, 32] and bits.bytes.is_monotonic_increasing and bits.leak_auc.min() > 0.9
    leaks = trades.set_index("name").leak_auc
    assert leaks["eps 1"] == pytest.approx(0.731, abs=0.04) and leaks["eps 4"] > 0.95
    assert leaks["ratio 4"] < 0.65 < leaks["ratio 0.25"]
