import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

import ctrlab
from ctrlab.training.metrics import auc, logloss
from ctrlab.widedeep import Fields, Learner, WideDeep, fit, predict, score


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), max_size=30))
def test_auc_counts_pairs(rows):
    pairs = [(a > b) + (a == b) / 2 for click, a in rows if click for other, b in rows if not other]
    found = auc([click for click, _ in rows], [value for _, value in rows])
    assert found == (pytest.approx(np.mean(pairs)) if pairs else None)


def test_log_loss_is_finite_for_a_certain_mistake():
    assert logloss([1, 0], [0.8, 0.4]) == pytest.approx(-(np.log(0.8) + np.log(0.6)) / 2)
    assert 10 < logloss([1, 0], np.float32([0, 1])) < 20


def test_each_column_has_ids_of_its_own(store):
    batch = next(iter(ctrlab.Batches(store, 5)))
    fields = Fields(store, ["C2", "I3", "C1"])
    ids, weights = fields(batch)
    assert fields.names == ["I3", "C1", "C2"] and fields.ids == 1 + sum(store.vocab.sizes[:2])
    assert ids.tolist() == [[0, 1 + c1, 1 + store.vocab.sizes[0] + c2] for c1, c2 in batch.sparse[:, :2].tolist()]
    assert weights.tolist() == [[value, 1, 1] for value in batch.dense[:, 2].tolist()]
    with pytest.raises(ctrlab.UsageError, match="no column 'C99'"):
        Fields(store, ["C99"])


@pytest.mark.parametrize("kind", ["dense_names", "sparse_names"])
def test_it_learns_from_one_kind_of_column(store, kind):
    model = WideDeep(Fields(store, getattr(store, kind)))
    losses = fit(model, ctrlab.Batches(store.split("train"), 64))
    assert len(losses) == 38 and score(model, store.split("train")).auc > 0.55  # chance is 0.5, give or take 0.014
    chances = predict(model, store.split("test"))
    assert auc(store.split("test")[:].label, chances) == score(model, store.split("test")).auc


class Largest(TorchDispatchMode):
    """The most elements in any dense tensor that an operation makes or changes, but for the rows it names."""

    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and not result.is_sparse and "index_copy" not in str(function):
            self.elements = max(self.elements, result.numel())
        return result


def test_no_operation_of_a_step_covers_a_table(store):
    fields = Fields(store)
    fields.ids = 200_000
    learner, batch = Learner(WideDeep(fields, dim=2, hidden=[4])), next(iter(ctrlab.Batches(store, 16)))
    with Largest() as largest:
        learner.step(batch)
    assert 0 < largest.elements <= 16 * 39 * 2


def test_raw_dense_values_are_refused(store):
    with pytest.warns(ctrlab.DataWarning, match="logarithms"), pytest.raises(ctrlab.UsageError, match='dense="log"'):
        fit(WideDeep(Fields(store)), ctrlab.Batches(store, 256, dense="raw"))


def test_sizes_can_be_written_as_floats(store):
    typed = WideDeep(Fields(store), dim=4.0, hidden=[1e1], seed=1e3)
    torch.testing.assert_close(typed.state_dict(), WideDeep(Fields(store), 4, [10], 1000).state_dict(), rtol=0, atol=0)
    with pytest.raises(ctrlab.UsageError, match=r"such as \[128, 64\]"):
        WideDeep(Fields(store), hidden=64)


def test_a_pass_that_diverges_in_its_last_step_is_an_error(store):
    model = WideDeep(Fields(store), dim=2, hidden=[4])
    model.dense_biases[0].register_hook(lambda gradient: gradient * np.inf)
    with pytest.raises(ctrlab.UsageError, match=r"diverged, as the parameter dense_biases\.0"):
        fit(model, ctrlab.Batches(store, len(store)))
    with pytest.raises(ctrlab.UsageError, match="diverged, as a prediction"):
        predict(model, store)


@pytest.mark.parametrize("past_the_end", [False, True])
def test_an_id_outside_its_columns_vocabulary_is_named(store, past_the_end):
    batch = store[:5]
    batch.sparse[3, 1] = store.vocab.sizes[1] if past_the_end else -1
    with pytest.raises(ctrlab.DataError, match=r"column C2 .* `ctrlab verify`"):
        Fields(store)(batch)
