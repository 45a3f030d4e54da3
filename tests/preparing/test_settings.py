"""Every setting has its effect, or says that it has none."""

import gzip
import json

import pandas as pd
import pytest
from logs_by_hand import HEADER, as_text, criteo_rows, write_log

import ctrlab
from ctrlab.logs import CRITEO

pytestmark = pytest.mark.filterwarnings("error::ctrlab.DataWarning")

ROWS = criteo_rows(60)


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "day_0", ROWS)


def prepare(log, name="store", **options):
    return ctrlab.prepare(log, log.with_name(name), sync=False, **options)


@pytest.mark.parametrize(
    ("idle", "others"),
    [
        ({"split_by": "row"}, {}),
        ({"split_by": "file"}, {}),
        ({"seed": 1}, {}),
        ({"seed": 1}, {"split": "8:1:1"}),
        ({"segment_rows": 5}, {"split": "8:1:1", "split_by": "row"}),
        ({"ignore": "C1"}, {"layout": CRITEO}),
        ({"header": False}, {"layout": CRITEO}),
    ],
    ids=str,
)
def test_a_setting_without_effect_says_so(log, idle, others):
    (name,) = idle
    with pytest.warns(ctrlab.DataWarning, match=f"^{name} has no effect"):
        store = prepare(log, **idle, **others)
    assert store.fingerprint == prepare(log, "without", **others).fingerprint


def test_limits_that_an_existing_vocabulary_outweighs(tmp_path, log):
    base = prepare(log, "base", min_count=2)
    later = write_log(tmp_path / "day_1", criteo_rows(60, seed=1))
    assert prepare(later, vocab=base, min_count=2).vocab.sizes == base.vocab.sizes
    with pytest.warns(ctrlab.DataWarning, match="min_count has no effect"):
        assert prepare(later, vocab=base, min_count=1).vocab.sizes == base.vocab.sizes
    with pytest.warns(ctrlab.DataWarning, match="max_size has no effect on ids that exist"):
        assert prepare(later, vocab=base, extend=True, max_size=3).vocab.sizes == base.vocab.sizes
    with pytest.warns(ctrlab.DataWarning, match="ignore has no effect"):
        assert len(ctrlab.TextLog(log, base, CRITEO, ignore="C1").sparse_names) == 26


@pytest.mark.parametrize("idle", [{"on_bad_row": "pad"}, {"delimiter": ","}, {"header": False}], ids=str)
def test_options_for_text_have_no_effect_on_parquet(tmp_path, idle):
    pd.DataFrame(ROWS, columns=HEADER).to_parquet(tmp_path / "log.parquet")
    with pytest.warns(ctrlab.DataWarning, match="has no effect on Parquet"):
        prepare(tmp_path / "log.parquet", **idle)


@pytest.mark.parametrize("counts", [{"min_count": 2, "max_size": 1000}, {"buckets": 1000}])
def test_a_count_may_be_written_as_a_float(log, counts):
    counts = {"seed": 1, "segment_rows": 5, "threads": 2, "part_bytes": 10_000, **counts}
    floats = {name: float(count) for name, count in counts.items()}
    stores = [
        prepare(log, str(i), split="1:1", split_by="segment", **given) for i, given in enumerate([counts, floats])
    ]
    assert json.dumps(stores[0].manifest) == json.dumps(stores[1].manifest)


@pytest.mark.parametrize("rows", [3, 60])
@pytest.mark.parametrize("change", ["grown", "packed", "unpacked"])
def test_extending_with_rows_that_were_counted_in_another_file(tmp_path, change, rows):
    rows = [ROWS[0], *([str(i % 2), *row[1:]] for i, row in enumerate(ROWS[1:rows]))]
    plain = write_log(tmp_path / "monday", rows)
    packed = tmp_path / "copy.gz"
    packed.write_bytes(gzip.compress(as_text(rows).encode()))
    base = prepare(packed if change == "unpacked" else plain, "base")
    base = prepare(write_log(tmp_path / "tuesday", criteo_rows(60, seed=1)), "week", vocab=base, extend=True)
    if change == "grown":
        write_log(plain, [*rows, ROWS[0]])
    with pytest.warns(ctrlab.DataWarning, match="begins with the same rows .* counted twice"):
        prepare(packed if change == "packed" else plain, vocab=base, extend=True)


def test_a_vocabulary_of_the_first_release_knows_its_files_by_name(tmp_path, log):
    base = prepare(log, "base")
    old = {key: value for key, value in base.manifest.items() if key not in ("crc32", "manifest_crc32", "beginnings")}
    (base.path / "manifest.json").write_text(json.dumps(old, indent=1))
    packed = tmp_path / "day_0.gz"
    packed.write_bytes(gzip.compress(log.read_bytes()))
    with pytest.warns(ctrlab.DataWarning, match="named like a file .* counted twice"):
        prepare(packed, vocab=base.path, extend=True)
