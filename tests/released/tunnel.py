"""The least of an ODPS tunnel that pyodps will download one table from, on loopback."""

import json
import os
import socketserver
import struct
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

import pyarrow as pa

COLUMNS = [{"name": "id", "type": "bigint"}, {"name": "tags", "type": "array<string>"}]


def numbered(start, stop):
    ids = range(start, stop)
    return pa.table({"id": ids, "tags": [[f"tag{i}"] * (i % 3) for i in ids]})


class Tunnel(BaseHTTPRequestHandler):
    def do_GET(self):
        from odps.tunnel.checksum import Checksum

        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        if url.path.endswith("/tunnel"):
            body = "{}:{}".format(*self.server.server_address).encode()
        elif "data" in query:
            start, count = map(int, query["rowrange"].strip("()").split(","))
            data = numbered(start, start + count).to_batches()[0].serialize().to_pybytes()
            checksum = Checksum()
            checksum.update(data)
            body = struct.pack("!I", 1 << 20) + data + struct.pack("!I", checksum.getvalue())
        else:
            session = {"DownloadID": "d1", "Status": "normal", "RecordCount": self.server.rows}
            body = json.dumps(session | {"Schema": {"columns": COLUMNS, "partitionKeys": []}}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving(rows):
    """While it is open, the environment names this tunnel and no other endpoint or proxy."""
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel)
    server.rows = rows
    environment = {
        name: value for name, value in os.environ.items() if "ODPS" not in name and not name.lower().endswith("_proxy")
    }
    environment |= {
        "PYODPS_DIR": os.getcwd(),
        "ODPS_ENDPOINT": "http://{}:{}".format(*server.server_address),
        "ALIBABA_CLOUD_ACCESS_KEY_ID": "made-up-access-id",
        "ALIBABA_CLOUD_ACCESS_KEY_SECRET": "made-up-secret",
    }
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server, mock.patch.dict(os.environ, environment, clear=True):
        try:
            yield
        finally:
            server.shutdown()
