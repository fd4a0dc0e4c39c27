"""One signed POST to a receiver, and never to a private address unless the settings allow it."""

import asyncio
import base64
import hashlib
import hmac
import socket
from ipaddress import IPv6Address, IPv6Network, ip_address

import httpx2

SECONDS = 10
_NAT64 = IPv6Network("64:ff9b::/96")


class Undeliverable(Exception):
    """Why not. The text never holds the URL, whose path is often a secret."""


def is_public(text: str) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address):  # an IPv4 address may travel inside it
        translated = ip_address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    site_local = isinstance(address, IPv6Address) and address.is_site_local
    return address.is_global and not (address.is_multicast or address.is_reserved or site_local)


def addresses(url: httpx2.URL, allow_private: bool) -> list[str]:
    try:
        found = [str(a[4][0]) for a in socket.getaddrinfo(url.raw_host, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        raise Undeliverable(f"The name {url.host} does not resolve.") from None
    if not allow_private and not all(map(is_public, found)):
        raise Undeliverable(
            f"{url.host} is a private address. To allow those, set TINYSHIP_PRIVATE_WEBHOOKS=true."
        )
    return found


def signed_headers(secret: bytes, message_id: str, now: float, body: bytes) -> dict[str, str]:
    timestamp = str(int(now))
    signature = hmac.digest(secret, f"{message_id}.{timestamp}.".encode() + body, hashlib.sha256)
    return {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


async def post(address: str, headers: dict[str, str], body: bytes, allow_private: bool) -> None:
    url = httpx2.URL(address)
    try:
        async with asyncio.timeout(SECONDS):
            status = await _post(url, await asyncio.to_thread(addresses, url, allow_private), headers, body)
    except (httpx2.HTTPError, TimeoutError) as error:
        raise Undeliverable(f"No answer from {url.host} ({type(error).__name__}).") from None
    if not 200 <= status < 300:
        raise Undeliverable(f"{url.host} answered {status}.")


async def _post(url: httpx2.URL, hosts: list[str], headers: dict[str, str], body: bytes) -> int:
    # To an address that was checked, since a second lookup could give another. No proxy, no redirect.
    try:
        async with (
            httpx2.AsyncClient(trust_env=False, timeout=httpx2.Timeout(None, connect=SECONDS / 3)) as client,
            client.stream(
                "POST",
                url.copy_with(host=hosts[0]),
                headers={**headers, "host": url.netloc.decode()},
                content=body,
                extensions={"sni_hostname": url.raw_host.decode()},
            ) as response,
        ):
            return response.status_code
    except (httpx2.ConnectError, httpx2.ConnectTimeout):
        if len(hosts) == 1:
            raise
        return await _post(url, hosts[1:], headers, body)
