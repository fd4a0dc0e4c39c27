"""A link that loses requests, answers and the ends of downloads."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from tinyship_device.errors import NetworkError
from tinyship_device.transport import Body, Response, Transport


class LossyTransport:
    def __init__(self, transport: Transport, chance: random.Random) -> None:
        self._transport, self._chance = transport, chance
        self.loss = 0.0  # the chance of each of the three

    @contextmanager
    def __call__(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes | None
    ) -> Iterator[Response]:
        if self._strikes():
            raise NetworkError("the request was lost")
        with self._transport(method, path, headers, body) as response:
            if self._strikes():
                raise NetworkError("the answer was lost")
            if self._strikes():
                size = int(response.headers.get("content-length", 4096))
                response = replace(response, body=CutBody(response.body, self._chance.randint(0, size)))
            yield response

    def _strikes(self) -> bool:
        return self._chance.random() < self.loss


class CutBody:
    def __init__(self, body: Body, size: int) -> None:
        self._body, self._left = body, size

    def read(self, size: int) -> bytes:
        if not self._left:
            raise NetworkError("the connection was cut")
        data = self._body.read(min(size, self._left))
        self._left -= len(data)
        return data
