"""The Python client, which every remote command uses. Results are the API's JSON, as plain dicts."""

from tinyship.client.access import AccessClient
from tinyship.client.audit import AuditClient
from tinyship.client.fleet import FleetClient
from tinyship.client.keys import KeysClient
from tinyship.client.releases import ReleasesClient
from tinyship.client.rollouts import RolloutsClient


class Client(ReleasesClient, FleetClient, RolloutsClient, AuditClient, KeysClient, AccessClient):
    """A tinyship server, as `Client(url, token)`."""
