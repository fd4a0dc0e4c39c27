"""The tokens that may call a server, and the webhooks that it calls."""

from tinyship.client.connection import Connection, Json, segment


class AccessClient(Connection):
    def create_token(self, name: str, role: str, expires_in: int | None = 90 * 86400) -> Json:
        return dict(
            self.request("POST", "/tokens", json={"name": name, "role": role, "expires_in": expires_in})
        )

    def tokens(self) -> list[Json]:
        return list(self.request("GET", "/tokens"))

    def revoke_token(self, name: str) -> Json:
        return dict(self.request("POST", f"/tokens/{segment(name)}/revoke"))

    def console_link(self) -> str:
        """An address that signs one browser in to the console as this token, within 15 minutes."""
        return f"{self.url}{self.request('POST', '/console/links')['path']}"

    def add_webhook(self, name: str, url: str) -> Json:
        return dict(self.request("POST", "/webhooks", json={"name": name, "url": url}))

    def webhooks(self) -> list[Json]:
        return list(self.request("GET", "/webhooks"))

    def remove_webhook(self, name: str) -> Json:
        return dict(self.request("DELETE", f"/webhooks/{segment(name)}"))
