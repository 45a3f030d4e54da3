import collections
import os
import pickle

import numpy as np
import pytest
import torch
from logs_by_hand import criteo_rows, write_log
from torch.utils.data import DataLoader

import ctrlab
from ctrlab import recipes
from ctrlab.baselines import recipes as plain

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
ROWS = [[row[0], str(i), *row[2:-2], row[-2] and row[-2] + "-long", row[-1]] for i, row in enumerate(criteo_rows(410))]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("criteo")
    write_log(root / "train.txt", [*ROWS[:200], [""], *ROWS[200:]])
    write_log(root / "val.txt", criteo_rows(30, seed=1))
    for kind in ("train", "val"):
        recipes.segment(root, kind, lines=100)
    recipes.build_word2id(root / "segmented_train", root / "word2id.pkl")
    return root


def dataset(root, **options):
    files = sorted((root / "segmented_train").iterdir())
    return recipes.IterableCriteoDataset(
        files, 16, recipes.load_word2id(root / "word2id.pkl"), **{"buffer_size": 50} | options
    )


def numbers(rows):
    return [int(x[0]) for x, _ in rows]


def test_segment_writes_the_recipes_files(root):
    assert sorted(os.listdir(root / "segmented_train")) == [f"train_{i}.txt" for i in range(5)]
    train, test = recipes.split_train_test(root / "segmented_train")
    assert (len(train), len(test)) == (4, 1) and sorted(train + test) == sorted(
        map(str, root.glob("segmented_train/*"))
    )
    assert (train, test) == recipes.split_train_test(root / "segmented_train")


def test_word2id_is_numbered_in_order_of_first_sight(root):
    first_sight = dict.fromkeys(token or "***" for row in ROWS for token in row[14:])
    assert pickle.loads((root / "word2id.pkl").read_bytes()) == {token: i for i, token in enumerate(first_sight)}


def test_loading_word2id_runs_no_code(tmp_path):
    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for content in (pickle.dumps({"a": Folder()}), pickle.dumps(["a"]), pickle.dumps({"a": 1})[:-3], b"text"):
        (tmp_path / "w.pkl").write_bytes(content)
        with pytest.raises(ctrlab.Error):
            recipes.load_word2id(tmp_path / "w.pkl")
    assert not (tmp_path / "made").exists()
    (tmp_path / "w.pkl").write_bytes(pickle.dumps(collections.defaultdict(int, a=0, b=1)))
    assert recipes.load_word2id(tmp_path / "w.pkl") == {"a": 0, "b": 1}


def test_rows_equal_the_plain_recipes_and_unseen_tokens_get_the_next_id(root):
    train, val, word2id, dense = recipes.create_iterable_criteo_dataset(root, shuffle=False)
    assert (len(train), len(val), dense) == (410, 30, 13)
    for (x, y), (plain_x, plain_y) in zip(
        val, plain.IterableCriteoDataset([root / "val.txt"], 1, word2id, False), strict=True
    ):
        assert x.dtype == y.dtype == torch.float32 and y.shape == () and torch.equal(x, plain_x) and y == plain_y
    assert max(x[13:].max() for x, _ in val) == len(word2id)
    assert [x[13:].tolist() for x, _ in train] == [[word2id[token or "***"] for token in row[14:]] for row in ROWS]


def test_the_order_follows_the_seed_and_the_epoch(root):
    rows = dataset(root)
    first = numbers(rows)
    assert sorted(first) == list(range(410)) != first and first == numbers(rows) == numbers(dataset(root))
    rows.set_epoch(1)
    assert first != numbers(rows) == numbers(dataset(root, epoch=1)) != numbers(dataset(root, seed=6))


@pytest.mark.parametrize(("start", "workers"), [("fork", 4), ("spawn", 1)])
@pytest.mark.slow
def test_each_row_once_with_persistent_workers(root, start, workers):
    rows, epochs = dataset(root), []
    loader = DataLoader(
        rows, batch_size=16, num_workers=workers, multiprocessing_context=start, persistent_workers=True
    )
    for epoch in range(2):
        rows.set_epoch(epoch)
        epochs.append([number for x, _ in loader for number in x[:, 0].tolist()])
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(410)) and epochs[0] != epochs[1]


@pytest.mark.parametrize(("equal_ranks", "counts"), [(False, {102, 103}), (True, {102})])
def test_ranks_share_the_rows(root, monkeypatch, equal_ranks, counts):
    monkeypatch.setenv("WORLD_SIZE", "4")
    shares = []
    for rank in range(4):
        monkeypatch.setenv("RANK", str(rank))
        rows = dataset(root, distributed=True, equal_ranks=equal_ranks)
        shares.append(numbers(rows))
        assert len(rows) == len(shares[-1])
    every = [number for share in shares for number in share]
    assert set(map(len, shares)) == counts and len(set(every)) == len(every) == 410 - 2 * equal_ranks


def test_an_id_is_never_rounded(tmp_path):
    log = write_log(tmp_path / "log", [["1", "23159457", *[""] * 12, *["4be07c9a"] * 26]])
    with pytest.raises(ctrlab.Error, match=r"dtype=torch\.float64"):
        recipes.IterableCriteoDataset([log], 1, {"4be07c9a": 2**24 + 1})
    ((x, _),) = recipes.IterableCriteoDataset([log], 1, {"4be07c9a": 2**24 + 1}, dtype=torch.float64)
    assert x.tolist() == [23159457] + [0] * 12 + [2**24 + 1] * 26


@pytest.mark.parametrize(("start", "workers"), [(None, 0), ("fork", 4), ("spawn", 1)])
@pytest.mark.slow
def test_large_text_in_a_loader(tmp_path, start, workers):
    table = np.column_stack([np.arange(2000), np.random.default_rng(0).normal(size=(2000, 7))])
    np.savetxt(tmp_path / "rows.txt", table)
    rows = recipes.LargeTxtDataset(
        tmp_path / "rows.txt", recipes.build_line_index(tmp_path / "rows.txt", tmp_path / "i.npy")
    )
    assert rows[-1].tolist() == table[-1].astype(np.float32).tolist()
    found = torch.cat(list(DataLoader(rows, 256, shuffle=True, num_workers=workers, multiprocessing_context=start)))
    assert torch.equal(found[found[:, 0].argsort()], torch.tensor(table, dtype=torch.float32))


@pytest.mark.parametrize(
    ("text", "delimiter"),
    [("1,2\r\n3,4\r\n5,6\r\n7,8", ","), ("\ufeff1 2 \n 3  4\n5 6 \n7 8 \n", " "), ("1, 2\n3, 4\n5, 6\n7, 8\n", ", ")],
)
def test_large_text_as_people_save_it(tmp_path, text, delimiter):
    (tmp_path / "rows").write_bytes(text.encode())
    index = recipes.build_line_index(tmp_path / "rows", tmp_path / "i.npy")
    rows = recipes.LargeTxtDataset(
        tmp_path / "rows", index[::-1], delimiter, transform=lambda row: row.astype(float) * 2
    )
    (batch,) = DataLoader(rows, 4)
    assert batch.dtype == torch.float32 and batch.tolist() == [[14, 16], [10, 12], [6, 8], [2, 4]]


def test_large_text_errors(tmp_path):
    (tmp_path / "rows").write_text("1 2\n3 x\n5 6\n7 8\n")
    rows = recipes.LargeTxtDataset(tmp_path / "rows", recipes.build_line_index(tmp_path / "rows", tmp_path / "i.npy"))
    with pytest.raises(ctrlab.Error, match="line 2: field 2: 'x'"):
        list(DataLoader(rows, 4))
    with pytest.raises(IndexError):
        rows[4]
    with pytest.raises(ctrlab.Error, match="does not fit"):
        recipes.LargeTxtDataset(tmp_path / "rows", [0, 5, 4000])[1]


class Doubled(recipes.IterableCriteoDataset):
    def process_line(self, line):
        x, y = super().process_line(line)
        assert line.endswith("\n") and line.count("\t") == 39 and self.word2id
        return 2 * x, y


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "multiprocessing_context": "fork"}])
def test_a_subclass_makes_its_own_items_of_the_same_lines(root, workers):
    usual = dataset(root)
    doubled = pickle.loads(pickle.dumps(Doubled(usual.file_list, 16, usual.word2id, buffer_size=50)))
    for (x, y), (usual_x, usual_y) in zip(DataLoader(doubled, None, **workers), usual, strict=True):
        assert torch.equal(x, 2 * usual_x) and x.dtype == y.dtype == torch.float32 and y == usual_y


def test_one_segment_cannot_be_split_and_the_remedies_work(tmp_path):
    write_log(tmp_path / "train.txt", ROWS)
    recipes.segment(tmp_path, "train")
    recipes.build_word2id(tmp_path / "train.txt", tmp_path / "word2id.pkl")
    with pytest.raises(ctrlab.UsageError, match=r"lines=N.* train_percent=1"):
        recipes.create_iterable_criteo_dataset(tmp_path)
    assert len(recipes.create_iterable_criteo_dataset(tmp_path, train_percent=1)[0]) == 410
    recipes.segment(tmp_path, "train", lines=41)
    assert list(map(len, recipes.create_iterable_criteo_dataset(tmp_path)[:2])) == [369, 41]


def test_what_has_no_effect_or_comes_twice_is_named(root):
    with pytest.warns(ctrlab.DataWarning, match="train_percent has no effect"):
        recipes.create_iterable_criteo_dataset(root, train_percent=0.5)
    with pytest.warns(ctrlab.DataWarning, match="listed twice"):
        recipes.IterableCriteoDataset([root / "val.txt"] * 2, 1, {})


@pytest.mark.parametrize(
    ("transform", "dtype", "first"),
    [
        (lambda row: row.astype(np.int64) + 2**40, torch.int64, [2**40 + 1, 2**40 + 2]),
        (lambda row: torch.tensor(row).int(), torch.int32, [1, 2]),
        (lambda row: [int(value) for value in row], torch.int64, [1, 2]),
        (lambda row: row.astype(np.float64) / 2, torch.float32, [0.5, 1]),
        (lambda row: [1, 0.5], torch.float32, [1, 0.5]),
    ],
)
def test_a_transforms_integers_keep_their_type(tmp_path, transform, dtype, first):
    (tmp_path / "rows").write_text("1 2\n" * 5)
    rows = recipes.LargeTxtDataset(tmp_path / "rows", range(0, 20, 4), transform=transform)
    (batch,) = DataLoader(rows, 5)
    assert batch.dtype == rows[0].dtype == dtype and batch[0].tolist() == first


def test_a_transform_that_raises_stop_iteration_does_not_end_the_epoch(tmp_path):
    (tmp_path / "rows").write_text("1 2\n")
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(DataLoader(recipes.LargeTxtDataset(tmp_path / "rows", [0], transform=lambda row: next(iter(())))))
