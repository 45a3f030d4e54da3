import pandas as pd
import pytest


def test_the_smoke_preset(rerun_notebook):
    results = rerun_notebook("08_vertical_federated")
    toy, sides, bits, trades = (
        pd.DataFrame(results["tables"][name]) for name in ("toy_step", "sides", "bits", "trade_off")
    )
    assert toy.returned.tolist() == pytest.approx([-0.269, 0.119, 0.5, 0.076, -0.731], abs=1e-3)
    assert results["values"]["largest_difference"] < 1e-4 and results["values"]["recovered"] == 1
    assert results["values"]["flipped"] == pytest.approx(0.269, abs=0.02)
    assert results["decision"].startswith("On 6,000 synthetic rows")

    assert sides.method.tolist() == ["leader alone", "federated", "centralised"]
    assert (sides.auc > 0.5).all() and (sides.bytes > 0).tolist() == [False, True, False]
    assert bits.setting.tolist() == [1, 8, 32] and bits.bytes.is_monotonic_increasing and bits.leak_auc.min() > 0.9
    for table, baseline in ((sides, sides.auc[0]), (bits, sides.auc[1]), (trades, sides.auc[0])):
        assert table.gain.tolist() == pytest.approx((table.auc - baseline).tolist(), abs=1e-9)
        assert table.gain.between(table.low, table.high).all()
    leaks = trades.set_index("name").leak_auc
    assert leaks["eps 1"] == pytest.approx(0.731, abs=0.04) and leaks["eps 4"] > 0.95
    assert leaks["ratio 4"] < 0.65 < leaks["ratio 0.25"]
