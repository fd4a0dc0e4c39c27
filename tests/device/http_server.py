"""A mock server's answers over real HTTP or TLS, on a free loopback port."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serving(answer, tls=None):
    """`answer(path, headers, body)` gives a status, headers and a body. Yields the address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            headers = {name.lower(): value for name, value in self.headers.items()}
            status, fields, body = answer(
                self.path, headers, self.rfile.read(int(headers.get("content-length", 0)))
            )
            with suppress(OSError):
                self.send_response(status)
                length = {"content-length": len(body)} if isinstance(body, bytes) else {}
                for name, value in (length | fields).items():
                    self.send_header(name, value)
                self.end_headers()
                for piece in [body] if length else iter(lambda: body.read(4096), b""):
                    self.wfile.write(piece)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # a client that is killed, or that refuses the certificate
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
