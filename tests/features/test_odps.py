"""The real pyodps client against a stand-in for the tunnel on loopback. No other address is even looked up."""

import json
import logging
import os
import pickle
import signal
import socket
import socketserver
import struct
import threading
import time
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from itertools import islice, repeat
from urllib.parse import parse_qsl, urlsplit

import pytest
from features.helpers import declare, flat, ids, numbered
from torch.utils.data import DataLoader

from ctrlab import DataError, UsageError
from ctrlab.features import OdpsDataset

ACCESS_ID, SECRET, TOKEN = "made-up-access-id", "made-up-secret", "made-up-token"
TABLES = {("clicks", "day=1,hour=2"): numbered(0, 23), ("more", None): numbered(23, 30), ("none", None): numbered(0, 0)}
COLUMNS = [{"name": "id", "type": "bigint"}, {"name": "tags", "type": "array<string>"}]
PATHS = ["odps://ads/tables/clicks/day=1/hour=2", "odps://ads/tables/none", "odps://ads/tables/more"]
PATIENCE = 30  # seconds after which a hang ends by itself, so that a broken test fails and does not block


class Tunnel(BaseHTTPRequestHandler):
    """A mishap is a status, "short", "cut", "hang", or "stall" in the middle of the body."""

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        table = TABLES.get((url.path.removeprefix("/projects/ads/tables/"), query.get("partition")))
        if "/tables/" in url.path:
            step = "data" if "data" in query else "session"
        else:
            step = "lookup" if url.path == "/projects/ads/tunnel" else "other"
        mishap = next(server.mishaps, None) if step == server.step_with_mishaps else None
        server.requests.append(step)
        if mishap == "hang":
            self.hang()
        if not self.is_authorised():
            self.refuse(403, "NoPermission")
        elif isinstance(mishap, int):
            self.refuse(mishap, "Refused")
        elif step == "lookup":
            self.reply(200, "{}:{}".format(*server.server_address).encode())
        elif table is None:
            self.refuse(404, "NoSuchObject")
        elif step == "session":
            server.sessions += "downloads" in query
            session = {"DownloadID": "d1", "Status": "normal", "RecordCount": len(table)}
            self.reply(200, json.dumps(session | {"Schema": {"columns": server.columns, "partitionKeys": []}}).encode())
        else:
            start, count = map(int, query["rowrange"].strip("()").split(","))
            server.reads.append((start, count, query["columns"]))
            rows = table.select([name for name in table.column_names if name in query["columns"].split(",")])
            body = self.framed(rows.slice(start, count - 1 if mishap == "short" else count))
            self.reply(200, body[:-9] if mishap == "cut" else body, stall=mishap == "stall")

    def is_authorised(self):
        if self.headers["x-odps-bearer-token"]:
            return self.headers["x-odps-bearer-token"] == self.server.token
        has_key = ACCESS_ID in (self.headers["Authorization"] or "")
        return has_key and self.headers["authorization-sts-token"] == self.server.token

    def hang(self):
        self.server.is_waited_on.set()
        self.server.released.wait(PATIENCE)
        self.server.released.set()

    do_POST = do_GET

    def framed(self, rows):
        from odps.tunnel.checksum import Checksum

        data, checksum = b"".join(batch.serialize().to_pybytes() for batch in rows.to_batches(3)), Checksum()
        checksum.update(data)
        return struct.pack("!I", 1 << 20) + data + struct.pack("!I", checksum.getvalue())

    def refuse(self, status, code):
        """As indiscreet as a server could be."""
        message = f"{self.headers['Authorization']} {SECRET} {self.headers['authorization-sts-token']}"
        self.reply(status, json.dumps({"Code": code, "Message": message}).encode())

    def reply(self, status, body, stall=False):
        with suppress(ConnectionError):  # the client may have given up
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:10])
            if stall:
                self.hang()
            self.wfile.write(body[10:])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def tunnel(monkeypatch, tmp_path):
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel)
    vars(server).update(sessions=0, reads=[], requests=[], columns=COLUMNS, token=None)
    vars(server).update(mishaps=iter(()), step_with_mishaps="data")
    vars(server).update(is_waited_on=threading.Event(), released=threading.Event())
    strays, lookup = [], socket.getaddrinfo

    def only_the_stand_in(host, port, *args, **kwargs):
        if (host, port) != server.server_address:
            strays.append((host, port))
            raise OSError("only the stand-in may be contacted")
        return lookup(host, port, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_the_stand_in)
    for name in [name for name in os.environ if "ODPS" in name or "ALIBABA" in name or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PYODPS_DIR", str(tmp_path))
    monkeypatch.setenv("ODPS_ENDPOINT", "http://{}:{}".format(*server.server_address))
    monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_ID", ACCESS_ID)
    monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_SECRET", SECRET)
    pytest.importorskip("odps")
    monkeypatch.setattr("odps.tunnel.retry.RetryPolicy.wait_for_next_retry", lambda *_: time.sleep(0.01))
    monkeypatch.setattr("odps.tunnel.base._endpoint_cache", {})
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    with server:
        yield server
        release(server)
        server.shutdown()
    assert not strays


def release(server):
    """Ends every hang, and waits for the calls that were left behind in one."""
    server.released.set()
    for thread in threading.enumerate():
        if thread.name == "ctrlab-odps":
            thread.join()


def client_of(account):
    from odps import ODPS

    return ODPS(account=account, project="other", endpoint=os.environ["ODPS_ENDPOINT"], overwrite_global=False)


def tables(paths=PATHS, **settings):
    dataset = declare(OdpsDataset(4, worker_slice_batch_num=2, save_interval=1, **settings))
    dataset.add_paths(paths)
    return dataset


def test_workers_ask_only_for_their_own_rows(tunnel):
    first, second = (tables(worker_idx=worker, worker_num=2) for worker in range(2))
    assert first.get_table_size() == [23, 0, 7]
    assert flat(first) == list(range(15))
    assert sorted(tunnel.reads) == [(0, 8, "id,tags"), (8, 7, "id,tags")]
    assert flat(second) == list(range(15, 30))


def test_a_row_range_and_a_client_of_ones_own():
    from odps.accounts import CloudAccount

    dataset = tables([PATHS[0] + "?start=3&end=20"], client=client_of(CloudAccount(ACCESS_ID, SECRET)))
    assert flat(dataset) == flat(pickle.loads(pickle.dumps(dataset))) == list(range(3, 20))
    assert SECRET not in json.dumps(dataset.dump_io_state())
    with pytest.raises(UsageError, match="has 23 rows"):
        tables([PATHS[0] + "?end=24"])


def test_a_restart_does_not_download_finished_slices(tunnel):
    first, second = tables(), tables()
    head = ids(islice(first, 5))
    tunnel.reads.clear()
    second.load_io_state(first.dump_io_state())
    assert [row for batch in head for row in batch] + flat(second) == list(range(30))
    assert sum(count for _, count, _ in tunnel.reads) == 14


@pytest.mark.slow
def test_dataloader_workers_join_the_sessions(tunnel):
    loader = DataLoader(tables(), None, num_workers=2, multiprocessing_context="fork")
    assert sorted(flat(loader)) == list(range(30))
    assert tunnel.sessions == len(PATHS)


def test_passing_failures_cost_no_row(tunnel):
    tunnel.mishaps = iter([429, "cut", 503])
    assert flat(tables()) == list(range(30))


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        (429, "rows 0 to 6: .*still failing after 0.5 s: .*Refused"),
        (403, "'id', 'tags', rows 0 to 6"),
        ("short", "row 6: .*end early"),
    ],
)
def test_lasting_failures_end_and_leak_no_credentials(tunnel, caplog, monkeypatch, mishap, message):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "odps")
    monkeypatch.setenv("ALIBABA_CLOUD_SECURITY_TOKEN", TOKEN)
    tunnel.token = TOKEN
    dataset = tables(PATHS[2:], timeout_seconds=0.5 if mishap == 429 else PATIENCE)
    tunnel.mishaps = repeat(mishap)
    with pytest.raises(DataError, match=f"odps://ads/tables/more.*{message}") as caught:
        list(dataset)
    assert caught.value.__context__ is None
    seen = [
        *traceback.format_exception(caught.value),
        caplog.text,
        str(dataset.dump_io_state()),
        str(pickle.dumps(dataset)),
    ]
    assert "Tunnel session created" in caplog.text
    assert not any(secret in text for text in seen for secret in (ACCESS_ID, SECRET, TOKEN))


def test_mistakes_are_named(monkeypatch):
    with pytest.raises(DataError, match=r"odps://ads/tables/absent: .*NoSuchObject"):
        tables(["odps://ads/tables/absent"])
    with pytest.raises(UsageError, match="has the form") as caught:
        tables([f"odps://{ACCESS_ID}:{SECRET}@ads/tables/more"])
    assert SECRET not in str(caught.value)
    dataset = tables()
    dataset.varlen_feature("tag")
    with pytest.raises(DataError, match="hour=2, column 'tag', row 0: there is no such column"):
        list(dataset)
    monkeypatch.setattr("odps.ODPS", lambda *_, **__: pytest.fail("a client was made without an endpoint"))
    monkeypatch.delenv("ODPS_ENDPOINT")
    with pytest.raises(UsageError, match="ODPS_ENDPOINT"):
        tables()


@pytest.mark.parametrize("kind", ["sts", "bearer"])
def test_a_pickled_client_keeps_its_token(tunnel, kind):
    from odps.accounts import BearerTokenAccount, CloudAccount, StsAccount

    tunnel.token = TOKEN
    with pytest.raises(DataError, match="NoPermission"):
        tables(client=client_of(CloudAccount(ACCESS_ID, SECRET)))
    account = StsAccount(ACCESS_ID, SECRET, TOKEN) if kind == "sts" else BearerTokenAccount(TOKEN)
    copy = pickle.loads(pickle.dumps(tables(PATHS[:1], client=client_of(account))))
    copy = pickle.loads(pickle.dumps(copy))
    copy.add_path(PATHS[2])
    assert flat(copy) == list(range(30)) and tunnel.sessions == 2


@pytest.mark.parametrize("way", ["sts", "sts file", "bearer"])
def test_the_environment_may_hold_a_temporary_account(tunnel, monkeypatch, tmp_path, way):
    monkeypatch.delenv("ALIBABA_CLOUD_ACCESS_KEY_ID")
    with pytest.raises(UsageError, match=r"ALIBABA_CLOUD_ACCESS_KEY_ID.*ODPS_STS_"):
        tables()
    account = tmp_path / "account.json"
    account.write_text(json.dumps({"accessKeyId": ACCESS_ID, "accessKeySecret": SECRET, "securityToken": TOKEN}))
    ways = {
        "sts": {"ODPS_STS_ACCESS_KEY_ID": ACCESS_ID, "ODPS_STS_ACCESS_KEY_SECRET": SECRET, "ODPS_STS_TOKEN": TOKEN},
        "sts file": {"ODPS_STS_ACCOUNT_FILE": str(account)},
        "bearer": {"ODPS_BEARER_TOKEN": TOKEN},
    }
    for name, value in ways[way].items():
        monkeypatch.setenv(name, value)
    tunnel.token = TOKEN
    assert flat(tables()) == list(range(30))


def test_a_json_column_matters_only_if_it_is_declared(tunnel):
    tunnel.columns = [COLUMNS[0], {"name": "extra", "type": "json"}, COLUMNS[1]]
    dataset = tables()
    assert flat(dataset) == flat(pickle.loads(pickle.dumps(dataset))) == list(range(30))
    dataset.varlen_feature("extra", "farm")
    with pytest.raises(DataError, match=r"(?i)column 'extra', row 0: values of type json cannot be read"):
        list(dataset)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "mishap"), [("lookup", "hang"), ("session", "hang"), ("data", "hang"), ("data", "stall")]
)
def test_a_silent_server_is_waited_for_once(tunnel, monkeypatch, step, mishap):
    monkeypatch.setattr("odps.tunnel.retry.RetryPolicy.wait_for_next_retry", lambda *_: tunnel.released.wait(PATIENCE))
    tunnel.step_with_mishaps, tunnel.mishaps = step, repeat(mishap)
    with pytest.raises(DataError, match="still failing after 1 s"):
        list(tables(PATHS[2:], timeout_seconds=1))
    assert not tunnel.released.is_set()
    release(tunnel)
    assert 1 <= tunnel.requests.count(step) <= 2  # pyodps alone would ask five times


@pytest.mark.parametrize("prefetch", [0, 1])
@pytest.mark.parametrize("mishap", [429, "hang"])
def test_ctrl_c_does_not_wait_for_a_back_off_or_an_answer(tunnel, monkeypatch, mishap, prefetch):
    def back_off(*_):
        tunnel.is_waited_on.set()
        tunnel.released.wait(PATIENCE)
        tunnel.released.set()

    def interrupt():
        if tunnel.is_waited_on.wait(PATIENCE):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr("odps.tunnel.retry.RetryPolicy.wait_for_next_retry", back_off)
    dataset = tables(PATHS[2:], prefetch=prefetch)
    tunnel.mishaps = repeat(mishap)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores the signal
    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt).start()
        list(dataset)
    signal.signal(signal.SIGINT, before)
    assert not tunnel.released.is_set()
    release(tunnel)
    assert tunnel.requests.count("data") == 1


def test_a_table_as_release_0_1_0_pickled_it_joins_its_session(tunnel):
    dataset = tables(PATHS[:1])
    (table,) = dataset._tables
    released = {name: getattr(table, name) for name in ("name", "identity", "segments", "schema", "_first")}
    released |= {"_client": None, "_timeout": 300, "_session_id": "d1", "_sessions": {}, "_secrets": []}
    released |= {"_project": "ads", "_table": "clicks", "_partition": "day=1,hour=2"}
    vars(table).clear()
    table.__setstate__(released)
    dataset._client = None
    dataset.add_path(PATHS[2])
    assert flat(dataset) == list(range(30)) and tunnel.sessions == 2
