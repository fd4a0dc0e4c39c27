"""A transport from real agents to a bench."""

import io
from contextlib import contextmanager

from tinyship_device.transport import Response


class Wire:
    """Calls the application itself, since an HTTP client would take more time than agents and server."""

    def __init__(self, bench):
        self.bench, self.blobs = bench, []

    @contextmanager
    def __call__(self, method, path, headers, body):
        self.blobs += [path] * ("/blobs/" in path)
        fields = [(name.encode(), value.encode()) for name, value in headers.items()]
        scope = {"type": "http", "method": method, "path": path, "query_string": b"", "headers": fields}
        scope["asgi"] = {"spec_version": "2.4"}
        sent = []

        async def receive():
            return {"type": "http.request", "body": body or b""}

        async def send(message):
            sent.append(message)

        self.bench.api.portal.call(self.bench.app, scope, receive, send)
        start, *parts = sent
        answered = {name.decode(): value.decode() for name, value in start["headers"]}
        yield Response(start["status"], answered, io.BytesIO(b"".join(part["body"] for part in parts)))
