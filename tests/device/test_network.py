import datetime
import ipaddress
import socket
import ssl
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.device.http_server import serving
from tinyship_device import enrolment, pacing, transport
from tinyship_device.errors import DeviceError, NetworkError
from tinyship_device.folder import Folder, Settings
from tinyship_device.hooks import Hooks
from tinyship_device.link import Link, read_up_to
from tinyship_device.runtime import Host
from tinyship_device.transport import HttpTransport
from tinyship_device.updater import Updater
from tinyship_protocol.documents import Runtime
from tinyship_protocol.messages import Phase


def hello(path, headers, body):
    return 200, {}, b"hello"


def fetch(url, **options):
    return Link(HttpTransport(url, **options), bytes(32)).release(bytes(32))


def certified(folder, address="127.0.0.1", days_ahead=0):
    """A server's TLS context and its certificate, which is its own CA."""
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(1)
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC) + days_ahead * day
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]), False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "tls.pem").write_bytes(
        certificate + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "tls.pem")
    return context, certificate.decode()


def test_tls_is_verified_and_a_private_ca_can_be_named(tmp_path):
    context, ca = certified(tmp_path)
    with serving(hello, context) as url:
        assert fetch(url, ca=ca) == fetch(url, ca="# Tést\n" + ca.replace("\n", "\r\n")) == b"hello"
        for other in None, certified(tmp_path)[1]:
            with pytest.raises(NetworkError, match="cannot trust the certificate"):
                fetch(url, ca=other)
        for broken in "", ca[:200]:
            with pytest.raises(DeviceError, match="no certificate in PEM form"):
                fetch(url, ca=broken)


def test_clock_that_is_behind_waives_the_dates_and_nothing_else(tmp_path):
    context, ca = certified(tmp_path, days_ahead=200)
    with serving(hello, context) as url:
        assert fetch(url, ca=ca) == b"hello"
        with pytest.raises(NetworkError, match="cannot trust the certificate"):
            fetch(url, ca=certified(tmp_path, days_ahead=200)[1])
    context, ca = certified(tmp_path, "127.0.0.2", days_ahead=200)
    with serving(hello, context) as url, pytest.raises(NetworkError, match="mismatch"):
        fetch(url, ca=ca)


def test_expired_certificate_is_refused(tmp_path):
    context, ca = certified(tmp_path, days_ahead=-3)
    with serving(hello, context) as url, pytest.raises(NetworkError, match=r"expired.*the clock \(2"):
        fetch(url, ca=ca)


def test_requests_name_their_agent():
    with serving(lambda path, headers, body: (200, {}, headers["user-agent"].encode())) as url:
        assert fetch(url) == b"tinyship-device"


def test_plain_http_needs_loopback_or_a_choice():
    with pytest.raises(NetworkError, match="--allow-http"):
        HttpTransport("http://updates.invalid")
    HttpTransport("http://updates.invalid", allow_http=True)


@pytest.mark.parametrize(
    "url", ["", "updates.invalid", "ftp://updates.invalid", "https://", "https://a:b", "http://["]
)
def test_what_is_no_address_is_refused(url):
    with pytest.raises(NetworkError, match="is not an address"):
        HttpTransport(url)


def test_redirect_to_another_host_gets_no_credential():
    seen = []

    def cdn(path, headers, body):
        seen.append((path, headers.get("authorization"), headers["range"]))
        return 206, {"content-range": "bytes 2-4/5"}, b"llo"

    with serving(cdn) as far, serving(lambda *_: (307, {"location": f"{far}/m?signed=1"}, b"")) as url:
        with Link(HttpTransport(url), bytes(32)).blob(bytes(32), 2) as body:
            assert read_up_to(body, 9) == b"llo"
        assert seen == [("/m?signed=1", None, "bytes=2-")]


def test_redirects_end():
    with (
        serving(lambda *_: (302, {"location": "/again"}, b"")) as url,
        pytest.raises(NetworkError, match="redirected"),
    ):
        fetch(url)


def test_trickle_is_given_up(monkeypatch):
    class Trickle:
        def read(self, size):
            time.sleep(0.05)
            return b"x"

    monkeypatch.setattr(transport, "PATIENCE", 0.2)
    with (
        serving(lambda *_: (200, {}, Trickle())) as url,
        pytest.raises(NetworkError, match=r"slowly|timed out"),
    ):
        fetch(url)


def test_abort_ends_a_request_that_hangs():
    released = threading.Event()

    def hang(*_):
        http.abort()
        released.wait()
        return hello(*_)

    with serving(hang) as url:
        http = HttpTransport(url)
        with pytest.raises(NetworkError):
            Link(http).release(bytes(32))
        released.set()


def test_abort_ends_a_handshake_that_hangs():
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        http = HttpTransport(f"https://127.0.0.1:{listener.getsockname()[1]}")
        request = pool.submit(Link(http).profile)
        with listener.accept()[0] as accepted:
            accepted.recv(1)
            http.abort()
            assert isinstance(request.exception(transport.PATIENCE / 2), NetworkError)


@pytest.mark.parametrize("why", ["stopping", "timed out"])
def test_look_up_that_hangs_is_aborted_or_given_up(monkeypatch, why):
    released, http = threading.Event(), HttpTransport("https://updates.invalid")

    def hang(*_, **__):
        if why == "stopping":
            http.abort()
        released.wait(60)
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", hang)
    monkeypatch.setattr(transport, "PATIENCE", 60 if why == "stopping" else 0.01)
    with pytest.raises(NetworkError, match=why):
        Link(http).profile()
    released.set()


@pytest.mark.parametrize("value", ["120", "Thu, 01 Jan 2099 00:02:00 GMT"])
def test_retry_after_is_honoured_without_the_devices_clock(server, value):
    server.bend["profile"] = lambda _: (
        503,
        {"retry-after": value, "date": "Thu, 01 Jan 2099 00:00:00 GMT"},
        b"",
    )
    with pytest.raises(NetworkError) as caught:
        Link(server).profile()
    assert (
        120 <= pacing.after_failures(1, caught.value, 0) < pacing.after_failures(1, caught.value, 0.99) < 150
    )


def test_back_off_grows_with_jitter_to_a_bound():
    waits = [pacing.after_failures(count, NetworkError(""), 0.5) for count in (1, 2, 3, 10, 10**6)]
    assert waits == [1.5, 3, 6, 450, 450]
    assert pacing.after_failures(1, NetworkError("", 503, 10**12), 0) == pacing.MAX_WAIT


def test_servers_words_cannot_drive_the_terminal(server):
    server.bend["profile"] = lambda _: (403, {}, b'{"detail": "no\\u001b[2J\\nway"}')
    with pytest.raises(NetworkError, match=r"403: no\?\[2J way"):
        Link(server).profile()


def test_memory_does_not_grow_with_the_download(server, tmp_path):
    server.stage_only = True
    server.roll_out(server.publish(bytes(8 * 2**20), "1"))
    with serving(server.answer) as url, Folder(tmp_path).storage(Settings()) as storage:
        enrolment.enroll(storage, server, server.token, "device-1", [*Runtime])
        updater = Updater(storage, HttpTransport(url), Host(), Hooks())
        updater.boot()
        tracemalloc.start()
        try:
            assert updater.sync().orders["wakeword"].phase is Phase.STAGED
            assert tracemalloc.get_traced_memory()[1] < 2**20
        finally:
            tracemalloc.stop()
