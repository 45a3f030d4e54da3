import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ctrlab.training.optimizers import FTRL, RULES, Adam, Optimizer
from ctrlab.training.rows import distinct, sum_by_row

FIRST = torch.randn(6, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
GRADIENTS = torch.randn(5, 6, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


def trained(rule, gradients=GRADIENTS, first=FIRST):
    weight = first.clone()
    optimizer = Optimizer(rule, {"w": weight})
    for gradient in gradients:
        optimizer.step({"w": gradient})
    return weight


def plain(kind, o, w, gradients):
    """One weight, by the formulas in MindSpore's documentation."""
    n = o.get("initial_accum", o.get("accum", 1.0))
    m = v = z = peak = 0.0
    lr = o["learning_rate"]
    for t, g in enumerate(gradients, 1):
        g = g / o["loss_scale"] + (0 if kind == "AdamWeightDecay" else o["weight_decay"] * w)
        if kind == "FTRL":
            p, before, n = -o["lr_power"], n, n + g * g
            z += g - (n**p - before**p) * w / lr
            w = (math.copysign(o["l1"], z) - z) / (n**p / lr + 2 * o["l2"]) if abs(z) > o["l1"] else 0.0
        elif "Adam" in kind:
            b1, b2 = o["beta1"], o["beta2"]
            m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * g * g
            peak = max(peak, v) if o.get("use_amsgrad") else v
            move = (b1 * m + (1 - b1) * g if o.get("use_nesterov") else m) / (math.sqrt(peak) + o["eps"])
            w -= lr * (move + o["weight_decay"] * w if "Decay" in kind else move * math.sqrt(1 - b2**t) / (1 - b1**t))
        elif kind in ("SGD", "Momentum"):
            v = g if t == 1 else o["momentum"] * v + (1 - o.get("dampening", 0)) * g
            w -= lr * (g + o["momentum"] * v if o.get("nesterov") or o.get("use_nesterov") else v)
        elif kind == "Adagrad":
            n += g * g * o["update_slots"]
            w -= lr * g / math.sqrt(n)
        elif kind == "RMSProp":
            n, m = o["decay"] * n + (1 - o["decay"]) * g * g, o["decay"] * m + (1 - o["decay"]) * g
            v = o["momentum"] * v + lr * g / math.sqrt(n - m * m * o["centered"] + o["epsilon"])
            w -= v
        else:
            v = o["rho"] * v + (1 - o["rho"]) * g * g
            move = math.sqrt(m + o["epsilon"]) / math.sqrt(v + o["epsilon"]) * g
            m = o["rho"] * m + (1 - o["rho"]) * move * move
            w -= lr * move
    return w


CASES = [
    ("FTRL", {}),
    ("FTRL", {"l1": 0.3, "l2": 0.2, "lr_power": -0.7, "initial_accum": 0.0}),
    ("Adam", {}),
    ("Adam", {"use_nesterov": True, "use_amsgrad": True, "beta2": 0.5, "eps": 0.1}),
    ("LazyAdam", {"beta1": 0.5}),
    ("AdamWeightDecay", {}),
    ("SGD", {}),
    ("SGD", {"momentum": 0.8, "dampening": 0.3}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("Momentum", {"momentum": 0.9}),
    ("Momentum", {"momentum": 0.9, "use_nesterov": True}),
    ("Adagrad", {}),
    ("Adagrad", {"update_slots": False}),
    ("RMSProp", {}),
    ("RMSProp", {"centered": True, "momentum": 0.5}),
    ("Adadelta", {}),
]


@pytest.mark.parametrize(("kind", "settings"), CASES)
@pytest.mark.parametrize("scaling", [{}, {"loss_scale": 8.0, "weight_decay": 0.1}])
def test_a_rule_follows_its_formula(kind, settings, scaling):
    rule = RULES[kind](learning_rate=0.05, **settings, **scaling)
    columns = zip(FIRST.flatten().tolist(), GRADIENTS.flatten(1).T.tolist(), strict=True)
    expected = [plain(kind, rule.model_dump(), first, gradients) for first, gradients in columns]
    assert trained(rule).flatten().tolist() == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(("kind", "settings"), CASES)
def test_a_sparse_gradient_updates_its_rows_as_a_dense_one_does_and_no_others(kind, settings):
    rule, rows = RULES[kind](learning_rate=0.05, weight_decay=0.1, **settings), torch.tensor([4, 1, 4, 4, 1, 0])
    sparse = [torch.sparse_coo_tensor(rows[None], values, FIRST.shape, check_invariants=True) for values in GRADIENTS]
    lazy, dense = trained(rule, sparse), trained(rule, [gradient.to_dense() for gradient in sparse])
    torch.testing.assert_close(lazy[rows], dense[rows])
    assert torch.equal(lazy[[2, 3, 5]], FIRST[[2, 3, 5]])


def test_ftrl_gives_the_worked_example():
    rule = FTRL(learning_rate=0.05, initial_accum=1, l1=1e-8, l2=1e-8)
    first, gradients = torch.tensor([0.5], dtype=torch.float64), torch.tensor([[0.2], [-0.1]], dtype=torch.float64)
    assert trained(rule, gradients[:1], first).item() == pytest.approx(-9.61441e-5, rel=1e-5)
    assert trained(rule, gradients, first).item() == pytest.approx(0.00478336, rel=1e-5)


def test_a_zero_gradient_on_an_empty_accumulator_is_no_division_by_zero():
    assert not trained(FTRL(initial_accum=0), GRADIENTS * 0).any()
    assert torch.equal(trained(RULES["Adagrad"](accum=0), GRADIENTS * 0), FIRST)


def test_a_parameter_without_a_gradient_is_left_alone():
    weights = {"a": torch.ones(2), "b": torch.ones(2)}
    Optimizer(Adam(), weights).step({"a": torch.ones(2), "elsewhere": torch.ones(2)})
    assert (weights["a"] < 1).all() and (weights["b"] == 1).all()


@given(st.lists(st.integers(0, 20) | st.integers(0, 2**62), max_size=200), st.integers(1, 3))
def test_rows_are_summed_as_a_dict_would(ids, width):
    values = np.arange(len(ids) * width, dtype=np.float32).reshape(len(ids), width)
    expected = {}
    for row, value in zip(ids, values, strict=True):
        expected[row] = expected.get(row, 0) + value
    rows, sums = sum_by_row(torch.tensor(ids, dtype=torch.int64), torch.from_numpy(values))
    assert rows.tolist() == list(expected) == distinct(torch.tensor(ids, dtype=torch.int64)).tolist()
    assert sums.tolist() == [value.tolist() for value in expected.values()]
