"""The YAML file gives what the same arguments give, and a mistake in it is named with its line."""

import pytest

import ctrlab
from ctrlab.cli import main
from ctrlab.preparing.config import read_config

LOG = "click,no,101,007\n" + "".join(f"{row % 2},{row}.5,a{row % 7},b{row % 3}\n" for row in range(20))
ROLES = "label: click\ndense: [no]\nsparse:\n  - 101\n  - 007\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text(LOG)


def config(text, name="c.yaml"):
    with open(name, "wb") as file:
        file.write(text if isinstance(text, bytes) else text.encode())
    return name


def prepare(text, *args, **options):
    return ctrlab.prepare("log.csv", "store", *args, config=config(text), quiet=True, sync=False, **options)


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("", {}),
        ("# only a comment", {}),
        ("split: 8:1:1", {"split": "8:1:1"}),
        ("split: [0.8, 0.2]", {"split": ["0.8", "0.2"]}),
        (
            "split: {val: 2026-12-19, test: 2026-12-20 06:00}",
            {"split": {"val": "2026-12-19", "test": "2026-12-20 06:00"}},
        ),
        ("positive: yes\nheader: yes\nsync: False", {"positive": "yes", "header": True, "sync": False}),
        ("positive: 007\nseed: 007", {"positive": "007", "seed": 7}),
        ("label: no\ntime: 101\nweight: 1e6", {"label": "no", "time": "101", "weight": "1e6"}),
        ("dense: [null, 1.10, 'a,b', 0x1f]", {"dense": ["null", "1.10", "a,b", "0x1f"]}),
        ("time: null\nweight:\nlabel: 'null'\nsparse:", {"time": None, "weight": None, "label": "null", "sparse": []}),
        ("buckets: 1e6\nmin_count: {'*': 2, no: 4k}", {"buckets": 10**6, "min_count": {"*": 2, "no": 4000}}),
        ("bins: {101: 32, on: log_square}", {"bins": {"101": 32, "on": "log_square"}}),
        ("lists: [a, 5]", {"lists": ["a", "5"]}),
        (
            "lists:\n  a:\n  b: {sep: ' ', vocab: 101, last: 5e1}",
            {"lists": {"a": None, "b": {"sep": " ", "vocab": "101", "last": 50}}},
        ),
    ],
)
def test_a_scalar_is_text_until_its_key_says_otherwise(text, arguments):
    assert read_config(config(text)) == arguments


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(encoding):
    assert read_config(config("label: größe\r\nseed: 3\r\n".encode(encoding))) == {"label": "größe", "seed": 3}


def test_the_file_gives_the_store_that_arguments_give():
    store = prepare(f"{ROLES}split: 8:1:1\nsplit_by: row\nseed: 5\nmin_count: 3")
    roles = {"label": "click", "dense": ["no"], "sparse": ["101", "007"]}
    twin = ctrlab.prepare("log.csv", "twin", 3, None, "8:1:1", "row", 5, sync=False, **roles)
    assert store.sparse_names == ["101", "007"]
    assert store.manifest["recipe"] == twin.manifest["recipe"]


def test_an_argument_overrides_the_file_even_with_its_default():
    text = f"{ROLES}split: 8:1:1\nsplit_by: row\nseed: 5\nmin_count: 3"
    settings = prepare(text, 2, split_by="time", seed=0).manifest["settings"]
    assert (settings["min_count"], settings["split_by"], settings["seed"]) == (2, "time", 0)
    assert not prepare(f"{ROLES}split: 8:1:1", split=None).splits


@pytest.mark.parametrize(("flags", "seed"), [("", 5), ("--seed 0", 0)])
def test_only_flags_that_are_given_override_the_file(flags, seed):
    config(f"{ROLES}split: 8:1:1\nsplit_by: row\nseed: 5\nsync: no")
    assert main(f"prepare log.csv --out store --config c.yaml {flags}".split()) == 0
    settings = ctrlab.Store("store").manifest["settings"]
    assert (settings["split_by"], settings["seed"]) == ("row", seed)


def test_a_vocabulary_is_found_from_the_file(tmp_path):
    (tmp_path / "team").mkdir()
    first = ctrlab.prepare("log.csv", "team/first", config=config(f"{ROLES}min_count: 4"), sync=False)
    second = ctrlab.prepare("log.csv", "second", config=config(f"{ROLES}vocab: first", "team/c.yaml"), sync=False)
    assert second.vocab.sizes == first.vocab.sizes == [2, 5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("min-count: 2", "line 6: the file takes no key 'min-count'. Did you mean 'min_count'?"),
        ("Split: 8:2", "line 6: the file takes no key 'Split'. Did you mean 'split'?"),
        ("zzz: 2", "line 6: the file takes no key 'zzz'. It takes label, "),
        ("out: here", "line 6: out cannot be set in the file"),
        ("\ndense: []", "line 7: 'dense' is also set on line 2"),
        ("lists:\n  tags:\n    seps: x", "line 8: the list tags takes no key 'seps'. Did you mean 'sep'?"),
        ("lists:\n  tags:\n    sep: |\n", "line 8: YAML takes the value of sep for its own notation"),
        ("split: {valid: 2026-01-01}", "line 6: split takes no key 'valid'. Did you mean 'val'?"),
        ("min_count:\n  a: 2\n  a: 3", "line 8: 'a' is also set on line 7"),
        ("min_count: 2.5", "line 6: min_count must be a whole number"),
        ("min_count: 0", "line 6: min_count must be 1 or more"),
        ("header: maybe", "line 6: header must be true or false"),
        ("split: 8-1-1", "line 6: split takes the proportions"),
        ("split_by: rows", "line 6: split_by must be one of"),
        ("delimiter: ab", "line 6: the delimiter must be"),
        ("time: [a, b]", "line 6: time must be a single value"),
        ("positive: !=0", "line 6: YAML takes the value of positive for its own notation"),
        ("positive: >=4", "line 6: this is not valid YAML"),
        ("time: 'ts\nseed: 1\n", "line 6: this is not valid YAML"),
        ("lists:\n\ttags:", "line 7: this is not valid YAML"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, message):
    with pytest.raises(ctrlab.Error) as raised:
        prepare(ROLES + text)
    assert str(raised.value).startswith(f"c.yaml, {message}")


@pytest.mark.parametrize(
    ("text", "line", "role", "wrong", "right"),
    [
        ("label: clikc\nsparse: [101]", 1, "label", "clikc", "click"),
        ("label:\n  - click\n  - noo\nsparse: [101]", 3, "label", "noo", "no"),
        ("sparse: [\n  101,\n  0007,\n  ]\nlabel: click", 3, "sparse", "0007", "007"),
        ("label: click\ndense: 101,noo", 2, "dense", "noo", "no"),
        (f"{ROLES}ignore:\n  - nno", 7, "ignore", "nno", "no"),
        (f"{ROLES}time: noo", 6, "time", "noo", "no"),
        (f"{ROLES}weight: noo", 6, "weight", "noo", "no"),
        (f"{ROLES}keep: [clik]", 6, "keep", "clik", "click"),
        (f"{ROLES}bins:\n  no: 4\n  noo: 4", 8, "bins", "noo", "no"),
        (f"{ROLES}min_count:\n  '*': 2\n  1011: 4", 8, "min_count", "1011", "101"),
        (f"{ROLES}buckets:\n  1011: 4", 7, "buckets", "1011", "101"),
        ("label: click\nsparse: [101]\nlists:\n  noo: {}", 4, "lists", "noo", "no"),
        ("label: click\nsparse: [101]\nlists:\n  007:\n    vocab: 1011", 5, "it", "1011", "101"),
    ],
)
def test_a_wrong_column_is_named_with_its_line_and_the_nearest(text, line, role, wrong, right):
    with pytest.raises(ctrlab.Error) as raised:
        prepare(text)
    message = str(raised.value)
    assert message.startswith(f"c.yaml, line {line}: ") and "log.csv" not in message
    assert f" {role} names '{wrong}'" in message and message.endswith(f"Did you mean '{right}'?")


@pytest.mark.parametrize(
    ("text", "lines"), [(f"{ROLES}  - no", "lines 2 and 6"), (f"{ROLES}lists:\n  101:", "lines 4 and 7")]
)
def test_a_column_that_was_copied_and_not_moved(text, lines):
    with pytest.raises(ctrlab.Error, match=f"^c.yaml, {lines}: .* Give it one role"):
        prepare(text)


def test_a_wrong_argument_is_not_blamed_on_the_file():
    with pytest.raises(ctrlab.UsageError, match=r"^min_count must be"):
        prepare(f"{ROLES}min_count: 2", min_count=0)
    with pytest.raises(ctrlab.Error, match=r"^log\.csv, line 1: --dense names 'noo'"):
        prepare(ROLES, dense="noo")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(LOG, "name: value"), (LOG * 10_000, "over 1 MiB"), (b"PAR1\x00\xff", "not YAML"), ("[" * 2000, "not YAML")],
    ids=["a log", "a long log", "binary", "nested"],
)
def test_another_kind_of_file_is_refused(content, cause):
    with pytest.raises(ctrlab.UsageError, match=cause):
        prepare(content)


def test_a_file_that_is_missing_points_to_init():
    with pytest.raises(ctrlab.UsageError, match=r"cannot read absent\.yaml.*ctrlab init"):
        read_config("absent.yaml")
