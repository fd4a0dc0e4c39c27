"""One connection to a server. Every failure becomes a `TinyshipError` that says what to do next."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self
from urllib.parse import quote

import httpx2

from tinyship.errors import Refused, TinyshipError

DEFAULT_URL = "http://127.0.0.1:8470"

Json = dict[str, Any]


def segment(text: object) -> str:
    """A name as one part of a path, whatever it holds."""
    if not str(text).strip(".") or "/" in str(text):
        raise TinyshipError(f"{text!r} is not a valid name.")
    return quote(str(text), safe="")


class Connection:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        """Both default to TINYSHIP_URL and TINYSHIP_TOKEN. SSL_CERT_FILE names a private CA."""
        self.url = (url or os.environ.get("TINYSHIP_URL") or DEFAULT_URL).strip().rstrip("/")
        token = (token or os.environ.get("TINYSHIP_TOKEN", "")).strip()
        if not self.url.lower().startswith(("http://", "https://")):
            raise TinyshipError(
                f"{self.url!r} is not a server's address. Set TINYSHIP_URL like {DEFAULT_URL}."
            )
        if not token:
            raise TinyshipError(
                "There is no token. Set TINYSHIP_TOKEN: the first is in the server's admin.token."
            )
        if not (token.isascii() and token.isprintable()):
            raise TinyshipError("The token holds characters that no token has. Copy it again.")
        try:
            self._http = httpx2.Client(
                base_url=f"{self.url}/api/v1",
                headers={"Authorization": f"Bearer {token}"},
                timeout=httpx2.Timeout(120, connect=5),
                # Loading the system's CAs is slow, so plain HTTP gets a context that trusts no one.
                verify=self.url.lower().startswith("https://") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            )
        except httpx2.InvalidURL as error:
            raise TinyshipError(f"{self.url!r} is not a server's address: {error}.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def stream(
        self, method: str, path: str, params: Json | None = None, **body: Any
    ) -> Iterator[httpx2.Response]:
        """A successful response, not yet read. `body` is `json=` or `content=`."""
        given = {name: value for name, value in (params or {}).items() if value is not None}
        try:
            with self._http.stream(method, path, params=given, **body) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except httpx2.TransportError as error:
            advice = "Start the server with `tinyship serve`, or set TINYSHIP_URL."
            if "[SSL" in str(error):
                advice = "`tinyship serve` speaks http:// only, and a private CA needs SSL_CERT_FILE."
            raise TinyshipError(
                f"No answer from {self.url} ({str(error) or 'timed out'}). {advice}"
            ) from None

    def request(self, method: str, path: str, params: Json | None = None, **body: Any) -> Any:
        with self.stream(method, path, params, **body) as response:
            response.read()
        try:
            return response.json()
        except ValueError:
            raise TinyshipError(
                f"{self.url} does not answer like a tinyship server. Check TINYSHIP_URL."
            ) from None

    def pages(self, path: str, params: Json, limit: int | None = None) -> Iterator[Json]:
        """The items of a paged listing: all of them, or the first `limit`."""
        params = dict(params)
        while limit is None or limit > 0:
            page = self.request("GET", path, {**params, "limit": min(limit or 1000, 1000)})
            yield from page["items"]
            if page["next"] is None:
                return
            params["after"] = page["next"]
            limit = None if limit is None else limit - len(page["items"])

    def _refusal(self, response: httpx2.Response) -> TinyshipError:
        response.read()
        try:
            detail = str(response.json()["detail"])
        except (ValueError, KeyError, TypeError):
            detail = response.reason_phrase
        if detail == response.reason_phrase:  # no route of the API has answered
            detail = (
                f"{self.url} answered {response.status_code} {response.reason_phrase}. Check TINYSHIP_URL."
            )
        return Refused(detail) if response.status_code in (409, 413) else TinyshipError(detail)
