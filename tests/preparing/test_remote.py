"""A log on a server gives the store of its local copy, and its credentials stay out of all that is written or said."""

import bz2
import gzip
import io
import json
import pickle
import subprocess
import sys
import traceback
import warnings
import zipfile
from pathlib import Path

import fsspec
import loopback
import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctrlab
from ctrlab import cli
from ctrlab.logs import parser
from ctrlab.logs.files import clients, find_logs, open_bytes, servers
from ctrlab.util.urls import Url, without_secrets

pytestmark = pytest.mark.filterwarnings("ignore::ctrlab.DataWarning")

ROLES = dict(label="click", dense=["price"], sparse=["user"], quiet=True, sync=False)
SECRET = "wJalr+t0p-Secret"


def text(rows, seed=0):
    numbers = np.random.default_rng(seed).integers(0, 2**40, rows)
    return b"click,price,user\n" + "".join(f"{n % 2},{n % 97}.5,u{n:x}\n" for n in numbers).encode()


def parquet(rows, seed=0, **more):
    numbers = np.random.default_rng(seed).integers(0, 2**40, rows)
    table = pa.table({**more, "click": numbers % 2, "price": numbers % 97 / 2, "user": numbers})
    file = io.BytesIO()
    pq.write_table(
        table, file, row_group_size=rows // 2, use_dictionary=False, write_batch_size=100, data_page_size=1 << 16
    )
    return file.getvalue()


def zipped(data):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("log.csv", data)
    return file.getvalue()


LONG = text(20_000)
FILES = {
    "long.csv": LONG,
    "packed/long.csv.gz": gzip.compress(LONG, 1),
    "packed/nameless": gzip.compress(text(20, 1)),
    "packed/short.bz2": bz2.compress(text(20, 2)),
    "packed/short.zip": zipped(text(20, 3)),
    "days/day_10.csv": text(20, 4),
    "days/day_2.csv": text(20, 5),
    "days/day_2.csv.gz": gzip.compress(text(20, 5)),
    "days/day 3.csv": text(20, 6),
    "days/_SUCCESS": b"",
    "days/_temporary/day_2.csv": text(20, 5),
    "hive/site=news/part-0.parquet": parquet(20_000, 7),
    "hive/site=a%2Fb/part-0.parquet": parquet(20, 8),
}
CASES = {
    "long.csv": {},
    "packed": {},
    "days/": {},
    "d*/day_*.csv": {},
    "**/part-0.parquet": {},
    "hive": {"sparse": ["user", "site"]},
}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(servers, "PAUSES", (0, 0))


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    for name, data in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


@pytest.fixture(scope="module")
def expected(local, tmp_path_factory):
    with warnings.catch_warnings(action="ignore"):
        stores = {
            log: ctrlab.prepare(f"{local}/{log}", tmp_path_factory.mktemp("store"), **ROLES | options)
            for log, options in CASES.items()
        }
    return {log: store.fingerprint for log, store in stores.items()}


@pytest.fixture(scope="module")
def running_s3():
    server = loopback.S3()
    with loopback.serving(server.server) as server.address:
        yield server


@pytest.fixture
def s3(running_s3, monkeypatch):
    """The dummy keys and AWS_EC2_METADATA_DISABLED come from conftest.py."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{running_s3.address}")
    running_s3.reset()
    for name, data in FILES.items():
        running_s3.put(name, data)
    running_s3.root = "s3://logs"
    return running_s3


@pytest.fixture
def web(local):
    server = loopback.web_server(local)
    with loopback.serving(server) as server.address:
        server.root = f"http://{server.address}"
        yield server


@pytest.fixture
def memory():
    class Memory:
        root = "memory://logs"
        files = fsspec.filesystem("memory")

        def put(self, name, data):
            self.files.pipe(f"logs/{name}", data)

    server = Memory()
    for name, data in FILES.items():
        server.put(name, data)
    yield server
    server.files.rm("logs", recursive=True)


def all_written(folder):
    return b"".join(file.read_bytes() for file in Path(folder).rglob("*") if file.is_file())


def failure(*args, **options):
    """With all that Python would print of it."""
    with pytest.raises(ctrlab.Error) as caught:
        ctrlab.prepare(*args, **ROLES | options)
    assert "t0p" not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@pytest.mark.parametrize("log", CASES)
@pytest.mark.parametrize("server", ["s3", "web", "memory"])
def test_a_remote_log_gives_the_store_of_its_local_copy(server, log, request, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(parser, "CHUNK_BYTES", 100_000)
    root = request.getfixturevalue(server).root
    store = ctrlab.prepare(f"{root}/{log}", tmp_path, **ROLES | CASES[log])
    assert store.fingerprint == expected[log]
    assert all(source["path"].startswith(f"{root}/") for source in store.manifest["sources"])


def test_other_spellings_of_a_place(local, memory, expected, tmp_path):
    chained = ctrlab.prepare("zip://*.csv::memory://logs/packed/short.zip", tmp_path / "a", **ROLES)
    assert chained.fingerprint == ctrlab.prepare(local / "packed/short.zip", tmp_path / "b", **ROLES).fingerprint
    mixed = [(local / "days/day 3.csv").as_uri(), "memory://logs/days/day_2.csv", local / "days/day_10.csv"]
    assert ctrlab.prepare(mixed, tmp_path / "c", **ROLES).fingerprint == expected["days/"]


def test_a_listing_is_followed_through_all_its_pages(s3):
    s3.page_keys = 4
    for part in range(11):
        s3.put(f"many/part-{part}.csv", text(2 + part))
    assert [file.name for file in find_logs("s3://logs/many")] == [f"part-{part}.csv" for part in range(11)]
    assert sum("continuation-token" in query for _, _, query, _ in s3.requests) == 2


def test_a_file_comes_in_pieces_and_only_its_needed_columns(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(parser, "CHUNK_BYTES", 50_000)
    ctrlab.prepare("s3://logs/long.csv", tmp_path / "text", **ROLES)
    assert max(s3.bytes_sent()) < len(LONG) / 3

    random = np.random.default_rng(0)
    wide = parquet(8_000, unread=[{"a": random.bytes(1000), "b": 1} for _ in range(8_000)])
    s3.put("wide.parquet", wide)
    s3.requests.clear()
    assert len(ctrlab.prepare("s3://logs/wide.parquet", tmp_path / "wide", **ROLES)) == 8_000
    assert sum(s3.bytes_sent()) < len(wide) / 2


@settings(max_examples=25)
@given(
    reads=st.lists(st.tuples(st.none() | st.integers(0, len(LONG) + 9), st.integers(0, 200_000)), max_size=6),
    wanted=st.builds(range, st.integers(0, len(LONG)), st.integers(0, len(LONG) + 9)),
)
def test_any_seeks_and_reads_give_what_a_file_gives(reads, wanted, memory):
    (path,) = find_logs("memory://logs/long.csv")
    remote = open_bytes(path, wanted)
    plain = io.BytesIO(LONG)
    for position, size in reads:
        if position is not None:
            assert remote.seek(position) == plain.seek(position)
        assert remote.read(size) == plain.read(size)


@pytest.mark.parametrize("server", ["s3", "memory"])
def test_an_unchanged_log_is_reused_and_an_edit_in_its_middle_is_seen(server, request, tmp_path):
    server = request.getfixturevalue(server)

    def prepared():
        store = ctrlab.prepare(f"{server.root}/long.csv", tmp_path, **ROLES)
        return store.manifest["clicks"], (tmp_path / "manifest.json").stat().st_ino

    clicks, manifest = prepared()
    assert prepared() == (clicks, manifest)
    middle = LONG.index(b"\n0,", len(LONG) // 2)
    server.put("long.csv", LONG[:middle] + b"\n1," + LONG[middle + 3 :])
    assert prepared()[0] == clicks + 1


@pytest.mark.parametrize("new", [LONG.replace(b"u1", b"u2"), LONG[:1000]], ids=["as long", "shorter"])
def test_a_file_that_is_replaced_meanwhile_is_an_error(new, s3, tmp_path, monkeypatch):
    monkeypatch.setattr(parser, "CHUNK_BYTES", 100_000)
    s3.before_answering = lambda path, size: size > 100_000 and s3.put("long.csv", new)
    assert failure("s3://logs/long.csv", tmp_path, threads=1).startswith("s3://logs/long.csv changed while")


@pytest.mark.parametrize("log", ["long.csv", "packed", "hive"])
def test_a_dropped_connection_is_tried_again(log, s3, expected, tmp_path):
    dropped = set()

    def drops_the_first_try(*answer):
        is_first = answer not in dropped
        dropped.add(answer)
        return is_first

    s3.drops = drops_the_first_try
    assert ctrlab.prepare(f"s3://logs/{log}", tmp_path, **ROLES | CASES[log]).fingerprint == expected[log]
    assert max(size for _, size in dropped) > 1 << 16


def test_so_it_is_over_http(web, expected, tmp_path):
    web.drops = [True, False, True, False, True]
    assert ctrlab.prepare(f"{web.root}/long.csv", tmp_path, **ROLES).fingerprint == expected["long.csv"]
    assert not web.drops


@pytest.mark.parametrize("log", ["long.csv", "packed/long.csv.gz", "hive"])
def test_a_connection_that_keeps_dropping_is_never_a_shorter_log(log, s3, tmp_path):
    s3.drops = lambda path, size: size > 1 << 16
    message = failure(f"s3://logs/{log}", tmp_path)
    assert message.startswith(f"s3://logs/{log}") and "could not be read" in message
    assert not (tmp_path / "manifest.json").exists()


@pytest.mark.parametrize("log", ["s3://logs/days/", "s3://logs/long.csv", f"s3://AKIAt0p:{SECRET}@logs/d*"])
def test_wrong_keys_are_named_as_the_cause_and_not_shown(log, s3, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIAt0p")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setattr("moto.settings.INITIAL_NO_AUTH_ACTION_COUNT", 0)
    message = failure(log, tmp_path)
    assert message.startswith("s3://logs/") and "access was denied" in message
    assert len(s3.requests) == 1


def test_keys_and_endpoint_may_be_in_the_url_and_may_change(s3, tmp_path, monkeypatch, capsys):
    s3.put("bad.csv", text(50) + b"1,2\n")
    query = f"?endpoint_override={s3.address}&scheme=http"
    stores = []
    for key in ("AKIAt0p1", "AKIAt0p2"):
        log = f"s3://{key}:se/c+ret-t0p@logs/ba?.csv{query}"
        assert failure(log, tmp_path).startswith("s3://logs/bad.csv, line 52")
        ctrlab.prepare(log, tmp_path, on_bad_row="skip", **ROLES | {"quiet": False})
        stores.append((tmp_path / "manifest.json").stat().st_ino)
    assert stores[0] == stores[1]
    assert s3.keys_used == {"AKIAt0p1", "AKIAt0p2"}
    assert b'"file": "s3://logs/bad.csv"' in all_written(tmp_path)
    assert b"t0p" not in all_written(tmp_path)
    assert "t0p" not in str(capsys.readouterr())


@pytest.mark.parametrize("form", ["http://reader:{}@{}/days/", "http://{1}/days/?signature={0}"])
def test_a_password_or_signature_over_http(form, web, expected, tmp_path, capsys):
    web.password = SECRET
    log = form.format(SECRET, web.address)
    config = str(tmp_path / "log.yaml")
    assert cli.main(["init", log, "--out", config]) == 0
    assert ctrlab.prepare(log, tmp_path / "store", **ROLES).fingerprint == expected["days/"]
    assert b"t0p" not in all_written(tmp_path)
    assert "t0p" not in str(capsys.readouterr()) + repr(find_logs(log))
    assert "access was denied" in failure(form.format("wr0ng-t0p", web.address), tmp_path)


@pytest.mark.parametrize("log", ["long.csv", "hive"])
def test_init_says_of_a_remote_log_what_it_says_of_the_local_one(log, s3, local, capsys):
    assert cli.main(["init", f"{local}/{log}"]) == 0
    of_local = capsys.readouterr().out
    assert cli.main(["init", f"s3://logs/{log}"]) == 0
    assert capsys.readouterr().out == of_local


def test_a_report_refuses_credentials_before_it_writes_anything(tmp_path, capsys):
    assert cli.main(["report", f"s3://key:{SECRET}@logs/days", "--out", str(tmp_path / "report")]) == 1
    message = capsys.readouterr().err
    assert "in the environment" in message and "t0p" not in message
    assert not (tmp_path / "report").exists()


def test_urls_that_differ_only_in_their_query_are_two_files(web, tmp_path):
    store = ctrlab.prepare([f"{web.root}/days/day_10.csv?day={day}" for day in (1, 2)], tmp_path, **ROLES)
    assert store.manifest["file_rows"] == [20, 20]


def test_a_worker_can_open_what_it_is_sent(s3):
    (path,) = find_logs("s3://logs/long.csv")
    sent = pickle.loads(pickle.dumps(path))
    assert sent == path
    assert open_bytes(sent).read() == LONG


def test_a_delta_table_with_replaced_rows_is_refused_here_too(s3, tmp_path):
    s3.put("hive/_delta_log/00000.json", json.dumps({"remove": {"path": "site=news/part-0.parquet"}}).encode())
    for log in ("s3://logs/hive", "s3://logs/hive/site=news"):
        assert failure(log, tmp_path).startswith("the Delta Lake table s3://logs/hive has replaced")


def test_what_may_hold_rows_is_passed_over_with_a_warning(memory):
    memory.put("days/_day_1.csv", text(5))
    with pytest.warns(ctrlab.DataWarning, match="passed over memory://logs/days/_day_1.csv"):
        assert len(find_logs("memory://logs/days")) == 3


MISTAKES = {
    "s3://logs/absent": "s3://logs/absent: no such file",
    "s3://absent/day_*": "s3://absent/day_*: no such file",
    "s3://logs/days/*.tsv": "s3://logs/days/*.tsv: no such file",
    "s3://logs/days?X-Amz-Signature=t0p": "the query of an S3 URL may set only",
    "s3://t0p@logs/days": "give both keys",
    "s4://key:t0p@logs/days": "knows no protocol called s4",
    Path("s3://key:t0p@logs/days"): "s3://logs/days is a URL",
}


@pytest.mark.parametrize("log", MISTAKES)
def test_a_mistake_is_named(log, s3, tmp_path):
    assert MISTAKES[log] in failure(log, tmp_path / "store")
    assert not (tmp_path / "store").exists()


def test_a_server_that_is_down_or_has_no_ranges(web, tmp_path):
    assert "could not be read" in failure("s3://logs/days", tmp_path)  # conftest.py's port, which answers nothing
    web.has_ranges = False
    assert "does not serve ranges" in failure(f"{web.root}/long.csv", tmp_path)


def test_only_aws_itself_is_asked_for_a_buckets_region(monkeypatch):
    made = []
    monkeypatch.setattr(pyarrow.fs, "resolve_s3_region", {"logs": "eu-west-3"}.get)
    monkeypatch.setattr(pyarrow.fs, "S3FileSystem", lambda **options: made.append(options) or pa.fs.LocalFileSystem())
    clients.connect(Url.parse("s3://logs"))
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    clients.connect(Url.parse("s3://logs"))
    clients.connect(Url.parse("s3://logs?region=ap-south-1"))
    assert [options["region"] for options in made] == [None, "eu-west-3", "ap-south-1"]


def test_without_fsspec_the_extra_is_named_and_s3_still_works(s3, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    assert '".[remote]"' in failure("memory://logs/days", tmp_path)
    assert len(ctrlab.prepare("s3://logs/days", tmp_path, **ROLES)) == 60


@pytest.mark.slow
def test_finding_and_reading_local_files_imports_no_client(local):
    program = (
        "import sys; from ctrlab.logs.files import find_logs, glances;"
        f"assert len(list(glances.glances(find_logs({str(local / 'days')!r}), 1))) == 3;"
        "assert not {'fsspec', 'aiohttp', 'pyarrow.fs'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://KEY:1/a+b@bucket/day=1/a@b.csv", "s3://bucket/day=1/a@b.csv"),
        ("s3://bucket/day_?/hour=1/*?region=x", "s3://bucket/day_?/hour=1/*"),
        ("https://me:p@ss@host:8443/a.csv?sig=a/b@c#top", "https://host:8443/a.csv"),
        ("https://token@host/a.csv", "https://host/a.csv"),
        ("http://host:8000/a@b.csv", "http://host:8000/a@b.csv"),
        ("http://[::1]:8000/a.csv?token", "http://[::1]:8000/a.csv"),
        ("abfs://logs@account.example/a?sv=1&sig=x", "abfs://logs@account.example/a"),
        ("zip://*.csv::ftp://me:secret@host/a.zip", "zip://*.csv::ftp://host/a.zip"),
        ("logs/me:you@here?.csv", "logs/me:you@here?.csv"),
    ],
)
def test_what_is_shown_of_a_url(url, shown):
    assert without_secrets(url) == shown


def test_another_librarys_message_loses_every_secret(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", "t0p-of-environment")
    url = Url.parse("sftp://me:t0p%2Fword@host/a?sig=t0p-signed")
    message = "t0p/word, t0p-signed and t0p-of-environment were refused by 'https://mirror/a?other=t0p'"
    assert url.scrubbed(message) == "…, … and … were refused by 'https://mirror/a'"
