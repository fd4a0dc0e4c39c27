"""HTTP and TLS, with a bound on every wait and on every byte that is not asked for."""

import http.client
import io
import ipaddress
import socket
import ssl
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Protocol
from urllib.parse import SplitResult, urljoin, urlsplit

from tinyship_device.errors import DeviceError, NetworkError

PATIENCE = 30.0  # seconds of silence
MIN_RATE = 64  # bytes a second: a slower trickle uses up the patience too
MAX_OVERHEAD = 2**17  # bytes of headers and framing for each read of the body
MAX_REDIRECTS = 3
REDIRECTS = (301, 302, 303, 307, 308)
NO_CERTIFICATE = "the CA file holds no certificate in PEM form"
STOPPING = "the agent is stopping"
X509_V_FLAG_NO_CHECK_TIME = 0x200000
X509_V_ERR_CERT_NOT_YET_VALID = 9
USER_AGENT = {"user-agent": "tinyship-device"}  # web firewalls turn away requests that have none

Addresses = Sequence[tuple[Any, ...]]


class Body(Protocol):
    def read(self, size: int, /) -> bytes:
        """Up to `size` bytes, and none at the end. Raises `NetworkError` at a cut."""


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: Mapping[str, str]  # names in lower case
    body: Body


class Transport(Protocol):
    def __call__(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes | None, /
    ) -> AbstractContextManager[Response]: ...


class HttpTransport:
    def __init__(self, url: str, ca: str | None = None, allow_http: bool = False) -> None:
        self._url = url.rstrip("/")
        if ca is not None and "CERTIFICATE-----" not in ca:  # an empty one would select the system's CAs
            raise DeviceError(NO_CERTIFICATE)
        self._ca = ca and ca.encode("ascii", "ignore").decode()  # bundles have comments in any script
        self._allow_http = allow_http
        self._contexts: dict[tuple[bool, bool], ssl.SSLContext] = {}
        self._look_up: SimpleQueue[Addresses | Exception] = SimpleQueue()
        self._socket: socket.socket | None = None
        self._aborted = False
        parts = self._parse(self._url)
        if parts.query or parts.fragment or parts.username:
            raise NetworkError("give the server's address alone, as in https://updates.example.com")

    def abort(self) -> None:
        """From any thread: end the present request at once, and refuse later ones."""
        self._aborted = True
        self._look_up.put(ConnectionAbortedError(STOPPING))
        if self._socket:
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    @contextmanager
    def __call__(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes | None
    ) -> Iterator[Response]:
        url = self._url + path
        for _ in range(MAX_REDIRECTS + 1):
            with self._exchange(method, url, headers, body) as response:
                if method != "GET" or response.status not in REDIRECTS:
                    yield response
                    return
            url = self._follow(url, response.headers.get("location", ""))
            if urlsplit(url)[:2] != urlsplit(self._url)[:2]:
                headers = {name: value for name, value in headers.items() if name != "authorization"}
        raise NetworkError(f"the server redirected more than {MAX_REDIRECTS} times")

    def _follow(self, url: str, location: str) -> str:
        with _explained(urlsplit(url).netloc):
            target = urljoin(url, location)
        # Loopback is trusted as the operator's choice, never as a distant server's.
        if _is_loopback(self._parse(target)) and not _is_loopback(urlsplit(self._url)):
            raise NetworkError("refused a redirect to this device's own loopback address")
        return target

    def _parse(self, url: str) -> SplitResult:
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise NetworkError(
                f"{url.partition('?')[0]!r} is not an address like https://updates.example.com"
            )
        if parts.scheme == "http" and not self._allow_http and not _is_loopback(parts):
            raise NetworkError(
                f"plain HTTP to {parts.hostname} is not private: use https, or enrol with --allow-http"
            )
        return parts

    def _tls(self, own_server: bool, dates: bool) -> ssl.SSLContext:
        """A private CA is the only one for the server. A CDN may also use the system's."""
        if (own_server, dates) not in self._contexts:
            try:
                context = ssl.create_default_context(cadata=self._ca if own_server else None)
                if self._ca and not own_server:
                    context.load_verify_locations(cadata=self._ca)
            except (ssl.SSLError, TypeError, ValueError):
                raise DeviceError(NO_CERTIFICATE) from None
            if not dates:
                context.verify_flags |= X509_V_FLAG_NO_CHECK_TIME
            self._contexts[own_server, dates] = context
        return self._contexts[own_server, dates]

    @contextmanager
    def _exchange(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Iterator[Response]:
        parts = urlsplit(url)
        with ExitStack() as stack:
            with _explained(parts.netloc):
                connection = http.client.HTTPConnection(parts.netloc)
                connection.sock = self._connect(parts, stack)
                target = parts._replace(scheme="", netloc="").geturl()
                connection.request(method, target, body, {**USER_AGENT, **headers})
                reply = _Reply(connection.sock, parts.netloc)
            with reply.response:
                fields = {name.lower(): value for name, value in reply.response.getheaders()}
                yield Response(reply.response.status, fields, reply)

    def _connect(self, parts: SplitResult, stack: ExitStack) -> socket.socket:
        try:
            return self._open(parts, stack, dates=True)
        except ssl.SSLCertVerificationError as error:
            if error.verify_code != X509_V_ERR_CERT_NOT_YET_VALID:
                raise
        # A trusted CA has signed a later date than this clock shows, as after months in a box.
        return self._open(parts, stack, dates=False)

    def _open(self, parts: SplitResult, stack: ExitStack, dates: bool) -> socket.socket:
        """By hand, so that `abort` also reaches a look-up, a connection or a handshake that hangs."""
        secure = parts.scheme == "https"
        found = self._resolve(parts.hostname, parts.port or (443 if secure else 80))
        for family, kind, protocol, _, address in found:
            try:
                connected = self._watch(socket.socket(family, kind, protocol), stack)
                connected.connect(address)
                break
            except OSError:
                if address is found[-1][-1]:
                    raise
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if not secure:
            return connected
        context = self._tls(parts.netloc == urlsplit(self._url).netloc, dates)
        wrapped = context.wrap_socket(
            connected, server_hostname=parts.hostname, do_handshake_on_connect=False
        )
        self._watch(wrapped, stack)
        wrapped.do_handshake()
        return wrapped

    def _resolve(self, host: str | None, port: int) -> Addresses:
        """On a thread of its own, since the resolver takes no time limit and cannot be interrupted."""
        answers = self._look_up = SimpleQueue()
        if self._aborted:
            raise ConnectionAbortedError(STOPPING)

        def ask() -> None:
            try:
                answers.put(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
            except (OSError, ValueError) as error:
                answers.put(error)

        threading.Thread(target=ask, name="tinyship-look-up", daemon=True).start()
        try:
            answer = answers.get(timeout=PATIENCE)
        except Empty:
            raise TimeoutError("looking up its name timed out") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _watch(self, opened: socket.socket, stack: ExitStack) -> socket.socket:
        self._socket = stack.enter_context(opened)
        if self._aborted:
            raise ConnectionAbortedError(STOPPING)
        opened.settimeout(PATIENCE)
        return opened


class _PacedSocket(io.RawIOBase):
    """A timeout for each read would let a server drip one byte at a time for ever."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._patience = PATIENCE
        self.allowance = MAX_OVERHEAD

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._patience <= 0:
            raise TimeoutError("the answer came too slowly")
        if self.allowance <= 0:
            raise http.client.HTTPException("the answer's headers never end")
        self._socket.settimeout(self._patience)
        started = time.monotonic()
        count = self._socket.recv_into(buffer)
        self._patience = min(PATIENCE, self._patience - (time.monotonic() - started) + count / MIN_RATE)
        self.allowance -= count
        return count


class _Reply:
    def __init__(self, connected: socket.socket, host: str) -> None:
        paced: Any = _PacedSocket(connected)  # as much of a socket as a response needs
        self._paced = paced
        self._host = host
        self.response = http.client.HTTPResponse(paced)
        self.response.begin()

    def read(self, size: int) -> bytes:
        self._paced.allowance = MAX_OVERHEAD + size
        with _explained(self._host):
            data = self.response.read1(size)
            if not data and self.response.length:
                raise ConnectionError("the answer was cut short")
            return data


@contextmanager
def _explained(host: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        raise NetworkError(
            f"cannot trust the certificate of {host} ({error.verify_message}): "
            f"check the address and the clock ({time.strftime('%F')}), or enrol with --ca for a private CA"
        ) from None
    except (OSError, http.client.HTTPException, ValueError) as error:
        why = getattr(error, "strerror", None) or str(error)[:100].strip() or type(error).__name__
        raise NetworkError(
            f"cannot reach {host} ({why}): check the address and that the server is up"
        ) from None


def _is_loopback(parts: SplitResult) -> bool:
    try:
        return parts.hostname == "localhost" or ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return False
