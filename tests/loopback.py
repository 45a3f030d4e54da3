"""Servers that the tests start on loopback: moto's S3, which can be made to misbehave, and a folder over HTTP."""

import base64
import functools
import io
import logging
import random
import re
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode


def free_port():
    """Below those that the system hands out, so that no other test is given it before a slow process binds it."""
    for port in random.SystemRandom().sample(range(20_000, 32_768), 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("No port is free on loopback")


@contextmanager
def serving(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield f"127.0.0.1:{server.server_address[1]}"
    finally:
        server.shutdown()
        thread.join()
        server.server_close()


class S3:
    """moto, behind a layer that shortens its pages, notes what it sends, and cuts connections."""

    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app
        from moto.s3.models import s3_backends
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._app = create_backend_app("s3")
        self._backend = s3_backends["123456789012"]["aws"]
        self._one_at_a_time = threading.Lock()
        self.server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.reset()

    def reset(self):
        self._backend.reset()
        self._backend.create_bucket("logs", "us-east-1")
        self.page_keys = 1000
        self.requests = []  # method, path, query, and the bytes of the answer
        self.keys_used = set()
        self.drops = lambda path, size: False
        self.before_answering = lambda path, size: None

    def put(self, key, data):
        self._backend.put_object("logs", key, data)

    def bytes_sent(self):
        return [size for method, _, query, size in self.requests if method == "GET" and not query]

    def _serve(self, environ, start_response):
        query = dict(parse_qsl(environ["QUERY_STRING"], keep_blank_values=True))
        if "list-type" in query:
            query["max-keys"] = min(int(query.get("max-keys", 1000)), self.page_keys)
            environ["QUERY_STRING"] = urlencode(query)
        path = environ["PATH_INFO"]
        self.keys_used.update(re.findall("Credential=([^/]+)", environ.get("HTTP_AUTHORIZATION", "")))
        with self._one_at_a_time:
            body = b"".join(self._app(environ, start_response))
            self.requests.append((environ["REQUEST_METHOD"], path, query, len(body)))
            self.before_answering(path, len(body))
            is_dropped = bool(body) and self.drops(path, len(body))
        if is_dropped:
            yield body[: len(body) // 2]
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        else:
            yield body


class _Handler(SimpleHTTPRequestHandler):
    """Python's own, with ranges and a password if its server has them."""

    def send_head(self):
        if not self._is_allowed():
            return self.send_error(401)
        file = Path(self.translate_path(self.path))
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not (wanted and self.server.has_ranges and file.is_file()):
            return super().send_head()
        data = file.read_bytes()[int(wanted[1]) : int(wanted[2]) + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        is_dropped = self.server.drops and self.server.drops.pop()
        return io.BytesIO(data[: len(data) // 2] if is_dropped else data)

    def _is_allowed(self):
        password = self.server.password
        if password is None:
            return True
        basic = base64.b64encode(f"reader:{password}".encode()).decode()
        return self.headers.get("Authorization") == f"Basic {basic}" or f"signature={password}" in self.path

    def log_message(self, *_):
        pass


def web_server(folder):
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Handler, directory=folder))
    server.socket.listen(64)
    server.handle_error = lambda *_: None  # a client may hang up once it has what it wants
    server.has_ranges = True
    server.password = None
    server.drops = []  # for each of the next ranges, last first: whether it is cut short
    return server
