"""A server's signing keys, and the trust documents that name them. No private key passes through here."""

import time
from base64 import b64encode

from tinyship.client.connection import Connection, Json
from tinyship.errors import Refused, TinyshipError


class KeysClient(Connection):
    def keys(self) -> Json:
        """The trust document in force, and every key that any version has named."""
        return dict(self.request("GET", "/keys"))

    def create_key(self, role: str, timeout: float = 60) -> Json:
        """Have the process that signs in this role make a key, for a trust document to name."""
        return self._outcome("/keys/requests", {"role": role}, timeout)

    def import_trust(self, signed: bytes, distrust_from: int | None = None, timeout: float = 300) -> Json:
        """Put the next trust document in force. Releases signed from entry `distrust_from` on are revoked."""
        body = {"document": b64encode(signed).decode(), "distrust_from": distrust_from}
        return self._outcome("/keys/imports", body, timeout)

    def _outcome(self, path: str, body: Json, timeout: float) -> Json:
        asked: Json = self.request("POST", path, json=body)
        deadline = time.monotonic() + timeout
        while not asked["done"]:
            if time.monotonic() > deadline:
                raise TinyshipError(
                    f"The coordinator has not answered in {timeout:g} s. It will act when it runs: "
                    "see its log, and then `tinyship keys list`."
                )
            time.sleep(0.1)
            asked = self.request("GET", f"{path}/{asked['id']}")
        if asked["trouble"]:
            raise Refused(asked["trouble"])
        return asked
