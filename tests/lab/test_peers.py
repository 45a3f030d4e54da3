"""A ratio means something only if the peer does the same work."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from features.helpers import plain_hash

import ctrlab
from ctrlab.baselines import features, lines, vocabularies
from ctrlab.logs import Layout

LAYOUT = Layout.plain(True, ("price",), ("site", "ad", "unused"))
# Ties in count, missing values, a column of nothing else, and tokens that begin with 0 or have their top bit set.
ROWS = [
    ("0", "1.5", "ffffffff", "00000000", ""),
    ("1", "", "0000000a", "80000000", ""),
    ("0", "-2", "", "80000000", ""),
    ("1", "3", "80000001", "7fffffff", ""),
    ("0", "4", "80000001", "00000000", ""),
]
IDS = [[4, 2, 0], [3, 3, 0], [0, 3, 0], [2, 4, 0], [2, 2, 0]]


@pytest.fixture
def text(tmp_path):
    (tmp_path / "log.tsv").write_text("".join("\t".join(row) + "\n" for row in ROWS))
    return tmp_path / "log.tsv"


@pytest.mark.parametrize(
    ("peer", "options"),
    [
        ("loops", {}),
        ("pandas", {}),
        ("pyarrow", {}),
        ("polars", {"hex_tokens": True}),
        ("polars", {"hex_tokens": False}),
    ],
)
def test_each_peer_saves_the_ids_and_numbers_that_prepare_does(text, tmp_path, peer, options):
    if peer == "polars":
        pytest.importorskip("polars")
    out = tmp_path / "peer"
    assert getattr(vocabularies, f"with_{peer}")(text, LAYOUT, out, **options) == len(ROWS)
    assert vocabularies.saved_ids(out, LAYOUT).tolist() == IDS
    numbers = np.column_stack([np.load(file) for file in sorted(out.glob("numbers*.npy"))])
    np.testing.assert_equal(numbers.T, [[0, 1, 0, 1, 0], [1.5, np.nan, -2, 3, 4]])
    if peer != "loops":
        sites = pa.ipc.open_file(out / "tokens-0.arrow").read_all().to_pydict()
        tokens = [token.to_bytes(8).decode() if options.get("hex_tokens") else token for token in sites["token"]]
        assert (tokens, sites["count"]) == (["80000001", "0000000a", "ffffffff"], [2, 1, 1])


@pytest.mark.filterwarnings("ignore::ctrlab.DataWarning")
def test_prepare_gives_those_ids(text, tmp_path):
    assert vocabularies.with_ctrlab(text, LAYOUT, tmp_path / "store") == len(ROWS)
    assert ctrlab.Store(tmp_path / "store")[:].sparse.tolist() == IDS


def test_numpys_line_index_across_its_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "_PIECE_BYTES", 4)
    (tmp_path / "text").write_bytes(b"one\ntwo three\n\nfour\n")
    assert lines.index_with_numpy(tmp_path / "text", tmp_path / "index.npy").tolist() == [0, 4, 14, 15]


@pytest.mark.parametrize("dictionary", [True, False])
def test_the_plain_ways_to_hash_lists(tmp_path, dictionary):
    pq.write_table(pa.table({"x": [["a", "b"], [], ["a"]]}), tmp_path / "x.parquet")
    batches = features.hashed_lists(tmp_path / "x.parquet", "x", 2, 1000, dictionary)
    a, b = (plain_hash(text, "farm", 1000) for text in "ab")
    assert [(ids.tolist(), offsets.tolist()) for ids, offsets in batches] == [([a, b], [0, 2, 2]), ([a], [0, 1])]
