"""Running parties: both in this thread, or one here and one across mutual TLS. The frames are the same either way.

On a connection, each frame follows its length (4 bytes, big-endian). Each party accepts exactly one certificate, which
it was given beforehand, so no authority and no host name takes part.
"""

import re
import socket
import ssl
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, NamedTuple

from ctrlab.errors import DataError, Error, UsageError
from ctrlab.federated.errors import ConfigError, PeerError
from ctrlab.federated.event_roles import warn_of_weights_left_out
from ctrlab.federated.frames import LARGEST_FRAME, LENGTH_BYTES, Channel, stop_frame
from ctrlab.federated.party import Party
from ctrlab.federated.terms import check_fit
from ctrlab.util.files import PathLike, local_path
from ctrlab.util.progress import say

LOOPBACK = "127.0.0.1"
TIMEOUT = 60.0  # seconds
Address = tuple[str, int]
_PEM = re.compile("-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)
_TLS_RECORD = 2**14  # the most bytes that one read can give


def run_together(parties: Sequence[Party], wire: list[bytes] | None = None) -> dict[str, Any]:
    """The leader's metrics. A leader with no remote input can train alone. `wire` gets a copy of every frame."""
    _check_parties(parties)
    alone = len(parties) == 1
    inboxes: list[deque[Any]] = [deque([None]), deque([None])]  # None starts a generator
    results: dict[str, dict[str, Any]] = {}
    with ExitStack() as stack:
        runs = []
        for number, party in enumerate(parties):
            channel = Channel(send=inboxes[1 - number].append)
            runs.append(stack.enter_context(closing(party.run(channel, alone))))
        while len(results) < len(parties):
            number = 0 if inboxes[0] else 1  # the party that has a frame waiting
            frame = inboxes[number].popleft()
            if wire is not None and frame:
                wire.append(frame)
            try:
                runs[number].send(frame)
            except StopIteration as end:
                results[parties[number].role] = end.value
    return results["leader"]


def _check_parties(parties: Sequence[Party]) -> None:
    if len(parties) not in (1, 2):
        raise UsageError("there must be one party or two, though each can have several nets")
    terms = parties[0].terms
    if len(parties) == 2:
        check_fit(terms, parties[1].terms)
    elif terms.tensors:
        cause = "this needs the other party: give its configuration too, or --listen or --connect"
        raise ConfigError(f"{terms.place(terms.tensors[0])}: {cause}")


class Certificates(NamedTuple):
    """PEM files: this party's certificate and key, and the other party's certificate."""

    own: PathLike
    key: PathLike
    peer: PathLike

    def load(self, listens: bool) -> tuple[ssl.SSLContext, bytes]:
        """A context, and the one certificate that it should see."""
        own, key, peer = (local_path(path) for path in self)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if listens else ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname = False
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the certificate itself is trusted, whoever signed it
        try:
            context.load_cert_chain(own, key)
        except OSError as error:
            raise DataError(f"{own} and {key} are not a PEM certificate and its key: {error}") from None
        try:
            pem = _PEM.search(peer.read_text("latin-1"))
            expected = ssl.PEM_cert_to_DER_cert(pem[0] if pem else "")
            context.load_verify_locations(cadata=expected)
        except (ValueError, OSError):
            raise DataError(f"{peer} is missing or is not a PEM certificate: ask the other party for its own") from None
        return context, expected


class Connection:
    """Frames over mutual TLS. `timeout` bounds the wait for the other party, for the handshake, and for each frame."""

    def __init__(self, address: Address, listens: bool, certificates: Certificates, timeout: float = TIMEOUT) -> None:
        if not 0 < timeout < 1e9:
            raise UsageError(f"the timeout must be a number of seconds above 0, not {timeout}")
        self._timeout = timeout
        self._heard = False  # once a frame has come, a failure is no longer about certificates
        context, expected = certificates.load(listens)
        plain = _accept(address, timeout) if listens else _connect(address, timeout)
        with plain, self._explained():  # TLS takes the descriptor over, so `plain` closes it only on failure
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            plain.settimeout(timeout)
            self.is_local = plain.getpeername()[0] == plain.getsockname()[0]
            self._socket = context.wrap_socket(plain, server_side=listens)
        if self._socket.getpeercert(binary_form=True) != expected:
            self.close()
            raise PeerError(f"the other party's certificate is not the one in {certificates.peer}")

    def send(self, frame: bytes) -> None:
        with self._explained():
            self._socket.settimeout(self._timeout)
            self._socket.sendall(len(frame).to_bytes(LENGTH_BYTES) + frame)

    def receive(self, patience: float = 0) -> bytes:
        deadline = time.monotonic() + self._timeout + patience
        with self._explained():
            length = int.from_bytes(self._read(LENGTH_BYTES, deadline))
            self._heard = True
            if length > LARGEST_FRAME:
                raise PeerError(
                    f"an oversized frame was announced: {length:,} bytes, over the {LARGEST_FRAME:,} allowed"
                )
            return self._read(length, deadline)

    def hang_up(self, reason: str) -> None:
        """Say why, then read on for a moment: closing with frames unread could reset the connection and lose it."""
        self._timeout = min(self._timeout, 1.0)
        with suppress(PeerError), self._explained():
            self.send(stop_frame(reason))
            self._read(LARGEST_FRAME, time.monotonic() + self._timeout)

    def close(self) -> None:
        self._socket.close()

    def _read(self, length: int, deadline: float) -> bytes:
        data = bytearray()
        while len(data) < length:
            seconds_left = deadline - time.monotonic()
            if seconds_left <= 0:
                raise TimeoutError
            self._socket.settimeout(seconds_left)
            piece = self._socket.recv(min(length - len(data), _TLS_RECORD))
            if not piece:
                raise ConnectionResetError
            data += piece
        return bytes(data)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise PeerError(
                f"the other party was silent for {self._timeout:g} s: check it, or raise --timeout"
            ) from None
        except ssl.SSLCertVerificationError as error:
            cause = f"the other party's certificate was refused ({error.verify_message})"
            raise PeerError(f"{cause}: --peer-cert must be its current certificate") from None
        except OSError as error:
            if self._heard:
                raise PeerError("the other party closed the connection: start both again to continue") from None
            cause = f"the TLS connection failed ({getattr(error, 'reason', None) or 'closed'})"
            raise PeerError(f"{cause}: check that each party has the other's certificate as --peer-cert") from None


def _accept(address: Address, timeout: float) -> socket.socket:
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    try:
        server = socket.create_server(address, family=family)
    except OSError as error:
        raise UsageError(f"cannot listen on {address[0]}:{address[1]} ({error}): choose another address") from None
    with server:
        host, port = server.getsockname()[:2]
        say(f"listening on {host}:{port}")
        server.settimeout(timeout)
        try:
            return server.accept()[0]
        except TimeoutError:
            raise PeerError(
                f"nobody connected within {timeout:g} s: start the other party, or raise --timeout"
            ) from None


def _connect(address: Address, timeout: float) -> socket.socket:
    deadline = time.monotonic() + timeout
    while (left := deadline - time.monotonic()) > 0:
        try:
            return socket.create_connection(address, left)
        except (ConnectionRefusedError, TimeoutError):
            time.sleep(0.1)  # the other party may still be starting
        except OSError as error:
            raise PeerError(f"cannot reach {address[0]}:{address[1]}: {error}") from None
    raise PeerError(f"nobody listened on {address[0]}:{address[1]} within {timeout:g} s: start the other party")


def run_apart(party: Party, connection: Connection) -> dict[str, Any]:
    """This party's metrics, with the other party at the far end of the connection, which is then closed."""
    if party.role == "follower":
        warn_of_weights_left_out(party.store)
    with closing(connection), closing(party.run(Channel(connection.send))) as run:
        try:
            patience = next(run)
            while True:
                patience = run.send(connection.receive(patience))
        except StopIteration as end:
            return end.value
        except PeerError as error:
            connection.hang_up(str(error))
            raise
        except Error:
            connection.hang_up("it met an error of its own, which only it is shown")  # which may name files or columns
            raise
